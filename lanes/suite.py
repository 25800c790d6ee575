"""Which files are a project's tests, and which decide how its checks run. Blocking."""

import json
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tomlkit

from kernel.evidence import Change, Snapshot, TreeEntry
from kernel.intent import Command, Descriptor
from kernel.scope import Scope
from lanes.git.objects import EXECUTABLE, find_file, is_regular
from lanes.git.repository import Repository

TESTS = (
    *("tests/", "test/", "spec/", "**/tests/", "**/test/", "**/__tests__/", "Tests/", "**/*.Tests/", "e2e/"),
    *(
        "**/*_test.go",
        "**/test_*.py",
        "**/*_test.py",
        "**/tests.py",
        "**/tests.rs",
        "**/*_spec.rb",
        "**/*.bats",
    ),
    *(f"**/*.{kind}.{language}" for kind in ("test", "spec") for language in ("js*", "ts*", "?js", "?ts")),
    *(
        f"**/{name}.{language}"
        for name in ("test", "test-*", "test_*", "*-test", "*_test")
        for language in ("js", "ts", "?js", "py", "rb", "sh", "c", "cc", "cpp")
    ),
)
TEST_DATA = (
    *(
        "**/testdata/",
        "**/conftest.py",
        "**/__snapshots__/",
        "**/*.snap",
        "**/__mocks__/",
        "**/__fixtures__/",
    ),
    *("**/jest.setup.*", "**/vitest.setup.*", "**/setupTests.*"),
)
_INLINE_TESTS = re.compile(
    rb"^#\[cfg\(test\)\]\s*(?:#\[[^\n]*\s*)*(?:pub\S* )?mod (\w+)\s*"
    rb"(?:;|\{[^\n]*\}\r?$|\{.*?^\}(?=\s*\Z|\s+^(?:#\[|//|[a-z])))",
    re.MULTILINE | re.DOTALL,
)
"""A module of tests in a Rust source file, as rustfmt lays it out."""

_RUNNER_FILES = Scope(
    f"**/{name}"
    for name in (
        *("Makefile", "makefile", "GNUmakefile", "*.mk", "justfile", "Justfile", "Taskfile.y*ml", "Rakefile"),
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
        *("noxfile.py", ".coveragerc", "sitecustomize.py", ".mocharc*", ".taprc", ".c8rc*", ".nycrc*"),
        *(f"{tool}.config.*" for tool in ("jest", "vitest", "playwright", "cypress", "ava")),
        *("vitest.workspace.*", "karma.conf.*", "bunfig.toml", "turbo.json", "nx.json", ".npmrc"),
        *(".rspec", "phpunit.xml*", ".cargo/config*", ".config/nextest.toml"),
    )
)
_RUNNER_KEYS = {
    "package.json": ("scripts", "jest", "mocha", "ava", "tap", "c8", "nyc"),
    "composer.json": ("scripts",),
    "pyproject.toml": tuple(f"tool.{key}" for key in ("pytest", "coverage", "tox", "poe", "pdm.scripts")),
    "Cargo.toml": (
        "package.autotests",
        "lib.test",
        "lib.doctest",
        "lib.harness",
        "workspace.default-members",
    ),
}
"""A manifest also lists dependencies, which the new code may need. So only these keys are put back."""
_BUILD_FILES = Scope(
    f"**/{name}" for name in ("pom.xml", "*.gradle", "*.gradle.kts", "CMakeLists.txt", "vite.config.*")
)
"""These decide how tests run only in the lines that `_ABOUT_TESTS` matches."""
_ABOUT_TESTS = re.compile(rb"test|skip|exclude|include|ignore|surefire", re.IGNORECASE)
_SETUP_CFG_TESTS = re.compile(
    r"^\[(?:tool:pytest|pytest|coverage:|tox:|testenv).*?(?=^\[|\Z)", re.MULTILINE | re.DOTALL
)
_SOURCE_LISTS = Scope(
    f"**/{name}" for name in ("Makefile", "makefile", "GNUmakefile", "*.mk", "CMakeLists.txt")
)
_COMPILED = re.compile(r"\.(?:[chosSm]|cc|cu|[ch]pp|cxx|f90)$")
_TASK_FILES = ("package.json", "Makefile", "justfile")
_TASK = re.compile(r'"[^"\n]+"\s*:\s*"(?:[^"\\\n]|\\.)*"|^[^\s{].*(?:\n+[ \t].*)*', re.MULTILINE)
"""A package script, or a target with its recipe."""
_TOOLING = re.compile(r"(?:scripts?|tools?|ci|hack|\.\w+)/.*|.*\.(?:ba)?sh")
_OUTPUT_JUDGED = re.compile(r"\$\([^()]*\)|[^;&|()\n]+(?:2>&1 *)?\|(?= *(?:e?grep|diff|cmp|jq)\b)")
_TEST_SCRIPT = re.compile(r"(?<![a-z])(?:tests?|checks?|ci|lint|verify|suite|specs?)(?![a-z])", re.IGNORECASE)
_INTERPRETER = re.compile(r"(?:.*/)?(?:\w*sh|python[\d.]*|node|tsx|bun|run|ruby|perl|php|exec)")
_READS_ONLY = {"-m", "-c", "-n", "--check"}
"""After one of these options, an interpreter does not run the file that follows."""


@dataclass(frozen=True)
class SuiteEdits:
    """What a change does to the tests, and to the files that decide how they and the other checks run."""

    repository: Repository
    files: Snapshot
    checks: Sequence[Descriptor]
    test_paths: tuple[str, ...]
    """The setting `prove`. Without it, tests are known by their names."""

    @cached_property
    def runner_files(self) -> dict[str, TreeEntry | None]:
        """The changed files that decide how checks run, each as it is without that change."""
        found = ((change, self._before(change)) for change in self.files.changes)
        return {change.path: entry for change, entry in found if entry != change.new}

    @cached_property
    def old_runner_files(self) -> dict[str, TreeEntry | None]:
        """Those of `runner_files` that can reach the old tests: all that were there, and new settings."""
        new = {change.path for change in self.files.changes if change.old is None}
        return {
            path: entry
            for path, entry in self.runner_files.items()
            if path not in new or (not self._is_script(path) and self._has_old_tests(posixpath.dirname(path)))
        }

    @cached_property
    def old_files(self) -> dict[str, TreeEntry | None]:
        """The existing tests that the change edits or deletes, and `old_runner_files`, as they were."""
        edited = (change for change in self.files.changes if change.old and self.is_test(change.path))
        rust = (change for change in self.files.changes if change.path.endswith(".rs"))
        inline = {change.path: entry for change in rust if (entry := self._with_old_inline_tests(change))}
        return inline | {change.path: change.old for change in edited} | self.old_runner_files

    @cached_property
    def new_tests(self) -> list[str]:
        return [change.path for change in self.files.changes if not change.old and self.is_test(change.path)]

    def spoiled_tests(self) -> dict[str, TreeEntry | None]:
        """Return a file that no language accepts in place of each test, but not of those that run tests."""
        entry = TreeEntry(EXECUTABLE, self.repository.objects.write_blob(b"this test is spoiled (\n"))
        paths = filter(self.is_test, self.repository.tracked_files(self.files.commit))
        return {
            path: entry
            for path in paths
            if not (path in self.runner_files or _RUNNER_FILES.covers(path))
            if posixpath.basename(path) not in _RUNNER_KEYS
        }

    def is_test(self, path: str) -> bool:
        return self._tests.covers(path)

    def may_be_the_product(self, path: str) -> bool:
        """Return whether `path` is a script that a check runs, and is not named as a check would be."""
        is_named_so = self.is_test(path) or _TEST_SCRIPT.search(posixpath.basename(path))
        return self._is_script(path) and not is_named_so

    def text(self, entry: TreeEntry | None) -> str:
        data = self.repository.objects.read_blob(entry.id) if entry and is_regular(entry) else b""
        return data.decode("utf-8-sig", errors="replace")

    @cached_property
    def _tests(self) -> Scope:
        return Scope((*(self.test_paths or TESTS), *TEST_DATA))

    def _has_old_tests(self, folder: str) -> bool:
        paths = self.repository.tracked_files(self.files.base)
        return any(self.is_test(path) for path in paths if path.startswith(f"{folder}/" if folder else ""))

    def _with_old_inline_tests(self, change: Change) -> TreeEntry | None:
        """Return the new Rust file with its modules of tests as they were, if the change edits those."""
        if not (change.old and change.new and is_regular(change.old) and is_regular(change.new)):
            return None
        objects = self.repository.objects
        old, new = objects.read_blob(change.old.id), objects.read_blob(change.new.id)
        if not (edited := {each[1]: each[0] for each in _INLINE_TESTS.finditer(old) if each[0] not in new}):
            return None
        data = _INLINE_TESTS.sub(lambda module: edited.pop(module[1], module[0]), new)
        # Those that were deleted follow, each after one blank line, as `cargo fmt --check` wants it.
        data = b"\n\n".join((data.rstrip(), *edited.values())) + b"\n"
        return TreeEntry(change.new.mode, objects.write_blob(data))

    def _only_lists_sources(self, change: Change) -> bool:
        """Return whether all words that `change` adds or removes name source files that come or go too."""
        moved = (each.path for each in self.files.changes if not (each.old and each.new))
        sources = {_stem(path) for path in moved if _COMPILED.search(path) and not self.is_test(path)}
        texts = (self.text(each).replace("\\\n", " ") for each in (change.old, change.new))
        old, new = (
            [
                word
                for word in re.findall(r"\n|[^\s()]+", text)
                if not (_COMPILED.search(word) and _stem(word) in sources)
            ]
            for text in texts
        )
        return bool(change.old and change.new) and old == new

    def _before(self, change: Change) -> TreeEntry | None:
        """Return the changed file with whatever in it decides how checks run put back."""
        if _SOURCE_LISTS.covers(change.path) and self._only_lists_sources(change):
            return change.new
        if posixpath.basename(change.path) == "setup.cfg":
            return self._setup_cfg_before(change)
        if _RUNNER_FILES.covers(change.path) or self._is_script(change.path):
            return change.old
        if _BUILD_FILES.covers(change.path):
            old, new = ({*self.text(each).encode().splitlines()} for each in (change.old, change.new))
            return change.old if any(map(_ABOUT_TESTS.search, old ^ new)) else change.new
        if not (keys := _RUNNER_KEYS.get(posixpath.basename(change.path))):
            return change.new
        if change.new is None:
            return change.new  # A package that has gone takes its tests along, and those count.
        with suppress(ValueError, RecursionError):
            is_json = change.path.endswith(".json")
            parse = json.loads if is_json else tomllib.loads
            before, after = (parse(self.text(each)) if each else {} for each in (change.old, change.new))
            if not any([_put_back(key.split("."), before, after) for key in keys]):  # noqa: C419  All must run.
                return change.new
            text = json.dumps(after, indent=2) + "\n" if is_json else tomlkit.dumps(after)
            return TreeEntry(change.new.mode, self.repository.objects.write_blob(text.encode()))
        return change.old or change.new

    def _setup_cfg_before(self, change: Change) -> TreeEntry | None:
        before, text = _SETUP_CFG_TESTS.findall(self.text(change.old)), self.text(change.new)
        if [*map(str.strip, before)] == [*map(str.strip, _SETUP_CFG_TESTS.findall(text))]:
            return change.new
        if change.new is None:
            return change.old
        text = "\n".join((_SETUP_CFG_TESTS.sub("", text), *before))
        return TreeEntry(change.new.mode, self.repository.objects.write_blob(text.encode()))

    def _is_script(self, path: str) -> bool:
        return any(f"/{path}".endswith(f"/{script}") for script in self._scripts)

    @cached_property
    def _scripts(self) -> set[str]:
        """The files that checks run, less the product: a program whose output a check judges.

        Through a package script or a Makefile, only those that are named or kept as tooling is.
        """
        commands = [
            script_of(each) for check in self.checks for each in (check.prepare, check.command) if each
        ]
        objects, tree = self.repository.objects, self.repository.objects.tree_of(self.files.base)
        texts = (self.text(find_file(objects, tree, name)) for name in _TASK_FILES)
        lines = [line for text in texts for line in _TASK.findall(text)]
        for_tests = [line for line in lines if _TEST_SCRIPT.search(line.partition(":")[0])]

        def scripts(texts: Iterable[str]) -> Iterator[str]:
            return (script for text in texts for script in _scripts_in(text))

        def unjudged(text: str) -> str:
            return _OUTPUT_JUDGED.sub(" ", text)

        def commands_of(task: str) -> str:
            return re.sub(r'["@]', "\n", task)

        every = scripts((*commands, *map(commands_of, lines)))
        return {
            *(script for script in every if _TEST_SCRIPT.search(posixpath.basename(script))),
            *filter(_TOOLING.fullmatch, scripts(unjudged(commands_of(task)) for task in for_tests)),
            *scripts(map(unjudged, commands)),
        }


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def script_of(command: Command) -> str:
    """Return the command as a line for a shell, without its folder."""
    return str(Command(command.argv))


def _scripts_in(text: str) -> Iterator[str]:
    """Yield the files that the shell commands in `text` run, by themselves or through an interpreter."""
    for command in re.split(r"[;&|()\n]+", text):
        words = [word for word in re.findall(r"""[^\s'"<>]+""", command) if not re.match(r"\w+=", word)]
        runs_next = bool(words) and "/" in words[0]
        for word in words:
            if word.startswith("-"):
                runs_next = runs_next and word not in _READS_ONLY
                continue
            if runs_next:
                yield posixpath.normpath(word.removeprefix("$PWD/"))
            runs_next = bool(_INTERPRETER.fullmatch(word))


def _put_back(key: Iterable[str], before: Any, after: Any) -> bool:
    """Give the table `after` the value that `before` has at `key`. Returns whether that changed it."""
    name, *rest = key
    old = before.get(name) if isinstance(before, dict) else None
    if not isinstance(after, dict) or after.get(name) == old:
        return False
    if rest:
        return _put_back(rest, old, after.setdefault(name, {}))
    if old is None:
        del after[name]
    else:
        after[name] = old
    return True
