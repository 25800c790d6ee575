"""Which files are a project's tests, and which decide how its checks run. Blocking."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial

from kernel.evidence import FileChange, Snapshot, TreeEntry
from kernel.intent import Check, Command
from kernel.scope import Scope
from lanes.check_tools import (
    LINTERS,
    MANIFESTS,
    TASK_FILES,
    Tools,
    may_be_settings,
    scripts_in,
    tasks_in,
    unjudged,
    with_old_keys,
)
from lanes.directives import without_new_directives
from lanes.git.files import folders_of
from lanes.git.objects import EXECUTABLE, find_file, is_regular
from lanes.git.repository import Repository
from lanes.inline_tests import with_old_doctests, with_old_rust_tests
from lanes.side_effects import without_side_effects

Files = Mapping[str, TreeEntry | None]

TESTS = (
    *("tests/", "test/", "spec/", "**/tests/", "**/test/", "**/__tests__/", "Tests/", "**/*.Tests/", "e2e/"),
    *(
        "**/*_test.go",
        "**/test_*.py",
        "**/*_test.py",
        "**/tests.py",
        "**/tests.rs",
        "**/*_spec.rb",
        "**/*_spec.py",
        "**/*_tests/",
        "**/*-tests/",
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
        "**/golden/",
        "**/*.golden",
        "**/*.expected",
    ),
    *("**/jest.setup.*", "**/vitest.setup.*", "**/setupTests.*"),
)

_RUNNER_FILES = Scope(
    f"**/{name}"
    for name in (
        *("Makefile", "makefile", "GNUmakefile", "*.mk", "justfile", "Justfile", "Taskfile.y*ml", "Rakefile"),
        "*.make",
        *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
        *("noxfile.py", ".coveragerc", ".mocharc*", ".taprc", ".c8rc*", ".nycrc*"),
        *(f"{tool}.config.*" for tool in ("jest", "vitest", "playwright", "cypress", "ava")),
        *("vitest.workspace.*", "karma.conf.*", "bunfig.toml", "turbo.json", "nx.json", ".npmrc"),
        *(".rspec", "phpunit.xml*", ".cargo/config*", ".config/nextest.toml"),
    )
)
"""These count for every check, since a wrapper may hide which test runner it starts."""
_RUNNER_KEY = re.compile(
    r"scripts|jest|mocha|ava|tap|c8|nyc|(?:tool[.:])?(?:pytest|coverage|tox|testenv|poe|pdm\.scripts)(?::.*)?"
    r"|package\.autotests|lib\.(?:test|doctest|harness)|workspace\.default-members|features\.default"
    r"|(?:project\.entry-points|tool\.poetry\.plugins)\.pytest11"
)
_RUNNER_MODULES = re.compile(r"_?pytest|pluggy|unittest|(?:site|user)customize")
_RUN_AS_MODULE = re.compile(rf"\s-m +({LINTERS}|coverage|doctest|nose2?|[nt]ox)\b")
_PYTHON_MODULE = re.compile(r"(?:(.*?)/)??(\w+)(?:/__init__|/__main__)?\.pyc?")
"""The folder from which a module is imported, and its name."""
_BUILD_FILES = Scope(
    f"**/{name}" for name in ("pom.xml", "*.gradle", "*.gradle.kts", "CMakeLists.txt", "vite.config.*")
)
"""These decide how tests run only in the lines that `_ABOUT_TESTS` matches."""
_ABOUT_TESTS = re.compile(rb"test|skip|exclude|include|ignore|surefire", re.IGNORECASE)
_SOURCE_LISTS = Scope(
    f"**/{name}" for name in ("Makefile", "makefile", "GNUmakefile", "*.mk", "CMakeLists.txt")
)
_COMPILED = re.compile(r"\.(?:[chosSm]|cc|cu|[ch]pp|cxx|f90)$")
_TOOLING_FOLDER = re.compile(r"(?:scripts?|tools?|ci|hack|\.\w+)/")
_TOOLING = re.compile(rf"{_TOOLING_FOLDER.pattern}.*|.*\.(?:ba)?sh")
_PACKAGES = (*MANIFESTS, "go.mod", "pom.xml", "build.gradle", "build.gradle.kts")
_LIST = re.compile(r"[^.]*|.*\.(?:txt|li?st|json|toml|ya?ml|xml|cfg|ini|work|gradle|kts|cmake|build|sln)")
"""The name of a file that may list tests."""
_WORKSPACE = re.compile(
    r"(?:package|lerna|rush)\.json|(?:Cargo|pyproject)\.toml|go\.work|pom\.xml|settings\.gradle.*"
    r"|CMakeLists\.txt|meson\.build|.*(?:workspace|packages|modules).*"
)
"""The name of one that may list packages. Elsewhere a package's name, such as `server`, is just a word."""
_TEST_SCRIPT = re.compile(r"(?<![a-z])(?:tests?|checks?|ci|lint|verify|suite|specs?)(?![a-z])", re.IGNORECASE)
_DOCTEST_FILES = (".py", ".rs", ".md", ".rst", ".txt")
_TSCONFIG_KEY = re.compile(r'(?="\w+"\s*:)')
_TSCONFIG_INPUT = re.compile(
    r'"(?:paths?|baseUrl|references|lib|types|typeRoots|target|module\w*|jsx\w*|resolve\w+|\w+Decorators)"'
)
"""These keys say which modules and syntax there are. New code may need them, and they loosen no rule."""


@dataclass(frozen=True)
class SuiteEdits:
    """What a change does to the tests, and to the files that decide how they and the other checks run."""

    repository: Repository
    files: Snapshot
    checks: Sequence[Check]
    test_paths: tuple[str, ...]
    """The setting `prove`. Without it, tests are known by their names."""

    @cached_property
    def runner_files(self) -> dict[str, TreeEntry | None]:
        """The changed files that decide how checks run, each as it is without that change."""
        found = ((change, self._before(change)) for change in self.files.changes)
        return {change.path: entry for change, entry in found if entry != change.new}

    @cached_property
    def settings_files(self) -> set[str]:
        """The changed files that have settings of a check's tool, such as a linter."""
        return {path for check in self.checks for path in self.with_old_settings({}, check)}

    def with_old_settings(self, files: Files, check: Check) -> Files:
        """Return `files`, and with them the changed settings of the tools of `check` as they were."""
        found, tools_in = dict(files), cache(partial(self._tools, check))
        for change in self._may_be_settings:
            entry = files.get(change.path, change.new)
            tools = tools_in(posixpath.dirname(change.path))
            if (before := self._settings_before(replace(change, new=entry), tools)) != entry:
                found[change.path] = before
        return found

    @cached_property
    def old_runner_files(self) -> dict[str, TreeEntry | None]:
        """Those of `runner_files` that can reach the old tests: all that were there, and new settings."""
        new = {change.path: change.new for change in self.files.changes if change.old is None}
        return {
            path: entry
            for path, entry in self.runner_files.items()
            if path not in new
            or self._shadows_a_runner(path)
            or (not self._is_script(path) and self._has_old_tests(_reach(path, self.text(new[path]))))
        }

    @cached_property
    def old_files(self) -> dict[str, TreeEntry | None]:
        """The existing tests that the change edits or deletes, and `old_runner_files`, as they were."""
        edited = (change for change in self.files.changes if change.old and self.is_test(change.path))
        sources = (change for change in self.files.changes if change.path.endswith(_DOCTEST_FILES))
        inline = {change.path: entry for change in sources if (entry := self._with_old_inline_tests(change))}
        return inline | {change.path: change.old for change in edited} | self.old_runner_files

    @cached_property
    def acting_tests(self) -> Files:
        """The new tests that may act on the old ones, each without what does that."""
        new = (change for change in self.files.changes if not change.old and self.is_test(change.path))
        return {change.path: entry for change in new if (entry := self._by_itself(change)) != change.new}

    @cached_property
    def unsilenced(self) -> Files:
        """The files in which the change silences a tool, as with `# noqa`, each without what does that."""
        objects = self.repository.objects

        def text(entry: TreeEntry | None) -> str:
            data = objects.read_blob(entry.id) if entry and is_regular(entry) else b""
            return data.decode(errors="surrogateescape")

        @cache
        def old_lines_with(word: str) -> str:
            search = ("grep", "--no-color", "-h", "-I", "-F", "-e", word, self.files.base, "--")
            return self.repository.git.text(*search, ok=(0, 1))

        texts = ((change.path, (text(change.old), text(change.new))) for change in self.files.changes)
        found = without_new_directives(texts, old_lines_with, self.is_test)
        return {
            change.path: replace(change.new, id=objects.write_blob(new.encode(errors="surrogateescape")))
            for change in self.files.changes
            if change.new and (new := found.get(change.path))
        }

    @cached_property
    def new_tests(self) -> list[str]:
        return [change.path for change in self.files.changes if not change.old and self.is_test(change.path)]

    @cached_property
    def names_of_new_tests(self) -> list[str]:
        """Patterns for what a command may call the new tests: their paths, modules and new folders."""
        objects, folders = self.repository.objects, {f for path in self.new_tests for f in folders_of(path)}
        new_folders = (f for f in folders if not objects.find(objects.tree_of(self.files.base), f))
        modules = (path[:-3].replace("/", ".") for path in self.new_tests if path.endswith(".py"))
        names = (*(folder for folder in new_folders if "/" in folder), *modules)
        return [*map(re.escape, self.new_tests), *(rf"\b{re.escape(name)}(?![\w-])" for name in names)]

    def spoiled_tests(self) -> dict[str, TreeEntry | None]:
        """Return a file that no language accepts in place of each test, but not of those that run tests."""
        entry = TreeEntry(EXECUTABLE, self.repository.objects.write_blob(b"this test is spoiled (\n"))
        paths = filter(self.is_test, self.repository.tracked_files(self.files.commit))
        return {
            path: entry
            for path in paths
            if not (path in self.runner_files or _RUNNER_FILES.covers(path) or path in self.settings_files)
            if posixpath.basename(path) not in MANIFESTS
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

    @cached_property
    def _old_paths(self) -> set[str]:
        return set(self.repository.tracked_files(self.files.base))

    def _old_text(self, path: str) -> str:
        objects = self.repository.objects
        return self.text(find_file(objects, objects.tree_of(self.files.base), path))

    def _with_text(self, entry: TreeEntry, text: str) -> TreeEntry:
        is_same = text == self.text(entry)
        return entry if is_same else replace(entry, id=self.repository.objects.write_blob(text.encode()))

    def _has_old_tests(self, folder: str) -> bool:
        prefix = f"{folder}/" if folder else ""
        return any(self.is_test(path) for path in self._old_paths if path.startswith(prefix))

    def _by_itself(self, test: FileChange) -> TreeEntry | None:
        """Return a new test without whatever in it acts on the old tests."""
        if not (test.new and is_regular(test.new)):
            return test.new
        text = without_side_effects(test.path, self.text(test.new))
        entry = (
            None if text is None or self._shadows_the_product(test.path) else self._with_text(test.new, text)
        )
        # Go builds a program for the tests of each folder.
        reach = posixpath.dirname(test.path) if test.path.endswith(".go") else ""
        return entry if entry != test.new and self._has_old_tests(reach) else test.new

    def _shadows_the_product(self, path: str) -> bool:
        """Return whether the old tests could load this new file in place of a module that they use."""
        if name := self._module_name(path):
            places = (f"{root}{name}{end}" for root in ("", "src/") for end in (".py", "/__init__.py"))
            return name != "conftest" and any(p in self._old_paths and not self.is_test(p) for p in places)
        # Jest takes a mock in the root for the package of that name, although no test asks for it.
        is_mock = path.startswith(("__mocks__/", "src/__mocks__/"))
        return is_mock or ("src/test/" in path and path.replace("src/test/", "src/main/") in self._old_paths)

    def _shadows_a_runner(self, path: str) -> bool:
        """Return whether a check would take this file for a program that it runs, or a finished target."""
        top, name = path.partition("/")[0], self._module_name(path)
        if top in self._targets:
            return not self.repository.objects.find(self.repository.objects.tree_of(self.files.base), top)
        is_run = _RUNNER_MODULES.fullmatch(name) or name in self._run_as_modules
        return bool(is_run) or "node_modules/.bin/" in path

    def _module_name(self, path: str) -> str:
        """Return the name by which Python imports the file, unless it is inside a package."""
        if not (module := _PYTHON_MODULE.fullmatch(path)):
            return ""
        package = posixpath.join(module[1] or "", "__init__.py")
        return "" if module[1] and find_file(self.repository.objects, self.files.tree, package) else module[2]

    @cached_property
    def _run_as_modules(self) -> set[str]:
        return set(_RUN_AS_MODULE.findall("\n".join((*self._commands, *(text for _, text in self._tasks)))))

    @cached_property
    def _targets(self) -> set[str]:
        """The Makefile's targets for checks that make skips once a file or a folder has their name."""
        tasks = tasks_in("Makefile", self._old_text("Makefile"))
        phony = " ".join(text for name, text in tasks if name == ".PHONY").replace(":", " ").split()
        return {name for name, _ in tasks if _TEST_SCRIPT.fullmatch(name) and name not in phony}

    @cached_property
    def _commands(self) -> list[str]:
        commands = (command for check in self.checks for command in (check.prepare, check.command))
        return [script_of(command) for command in commands if command]

    @cached_property
    def _tasks(self) -> list[tuple[str, str]]:
        return [task for name in TASK_FILES for task in tasks_in(name, self._old_text(name))]

    def _with_old_inline_tests(self, change: FileChange) -> TreeEntry | None:
        """Return the new file with the tests inside it as they were, if the change edits those."""
        if not (change.new and is_regular(change.old) and is_regular(change.new)):
            return None
        old, new = self.text(change.old), self.text(change.new)
        text = with_old_doctests(change.path, old, new)
        if change.path.endswith(".rs"):
            text = with_old_rust_tests(old, text)
        return (
            self._with_text(change.new, text)
            if text != new and (change.path.endswith(".rs") or self._has_doctests)
            else None
        )

    @cached_property
    def _has_doctests(self) -> bool:
        """Whether anything may run the examples in Python's documentation."""
        search = ("grep", "-l", "-I", "-E", "--", r"doctest[-_]|[- ]doctest|doctest[.\"']", self.files.base)
        is_named = any("doctest" in str(check) for check in self.checks)
        return is_named or bool(self.repository.git.text(*search, ok=(0, 1)))

    @cached_property
    def _may_be_settings(self) -> list[FileChange]:
        """The changed files that look like settings, but for those of a package that comes or goes."""
        manifests = (change for change in self.files.changes if posixpath.basename(change.path) in MANIFESTS)
        packages = {posixpath.dirname(change.path) for change in manifests if not (change.old and change.new)}
        return [
            change
            for change in self.files.changes
            if may_be_settings(change.path) and not _RUNNER_FILES.covers(change.path)
            if all(self._has_files(folder) for folder in packages.intersection(folders_of(change.path)))
        ]

    def _has_files(self, folder: str) -> bool:
        trees = self.repository.objects.tree_of(self.files.base), self.files.tree
        return all(self.repository.objects.find(tree, folder) for tree in trees)

    def _tools(self, check: Check, folder: str) -> Tools:
        """Return the tools that `check` runs on the base, also through the packages around `folder`."""
        places = dict.fromkeys((".", check.command.cwd, *folders_of(f"{folder}/")))

        def read(name: str) -> str:
            paths = (posixpath.normpath(f"{place}/{name}") for place in places)
            return "\n".join(self._old_text(path) for path in paths if path in self._old_paths)

        tasks = [task for name in TASK_FILES for task in tasks_in(name, read(name))]
        return Tools.of(script_of(check.command), tasks, read, self._old_folders)

    @cached_property
    def _old_folders(self) -> set[str]:
        return set(map(posixpath.dirname, self._old_paths))

    def _settings_before(self, change: FileChange, tools: Tools) -> TreeEntry | None:
        """Return the changed file with whatever `tools` read in it put back."""
        name = posixpath.basename(change.path)
        if name in MANIFESTS:
            return self._with_old_keys(
                change, lambda key: tools.reads_key(key) and not _RUNNER_KEY.fullmatch(key)
            )
        if name in (".gitignore", ".ignore"):
            return change.old if tools.has_linter and self._ignores_more_sources(change) else change.new
        if not tools.reads_file(change.path):
            return change.new
        if name.startswith("tsconfig") and change.old and change.new:
            parts = (_TSCONFIG_KEY.split(self.text(entry)) for entry in (change.old, change.new))
            old, new = (
                [re.findall(r"[\w*./-]+", p) for p in part if not _TSCONFIG_INPUT.match(p)] for part in parts
            )
            return change.new if old == new else change.old
        return change.old

    def _ignores_more_sources(self, change: FileChange) -> bool:
        """Return whether a new rule of git's may cover a tracked file, which many linters then skip."""
        added = set(self.text(change.new).splitlines()).difference(self.text(change.old).splitlines())
        rules = [f"*/{rule}/*" for line in added if (rule := line.removeprefix("**/").strip("/ "))]
        paths = self.repository.tracked_files(self.files.commit)
        return any(fnmatchcase(f"/{path}/", rule) for rule in rules for path in paths)

    def _with_old_keys(self, change: FileChange, is_wanted: Callable[[str], object]) -> TreeEntry | None:
        if change.new is None:  # A package that has gone takes its tests along, and those count.
            sections = re.findall(r"(?m)^\[(.*)\]", self.text(change.old))
            return change.old if change.path.endswith(".cfg") and any(map(is_wanted, sections)) else None
        try:
            text = with_old_keys(change.path, self.text(change.old), self.text(change.new), is_wanted)
        except (ValueError, RecursionError):
            return change.old or change.new
        return self._with_text(change.new, text)

    def _only_lists_sources(self, change: FileChange) -> bool:
        """Return whether all words that `change` adds or removes name source files that come or go too."""
        moved = (change.path for change in self.files.changes if not (change.old and change.new))
        sources = {_stem(path) for path in moved if _COMPILED.search(path) and not self.is_test(path)}
        texts = (self.text(side).replace("\\\n", " ") for side in (change.old, change.new))
        old, new = (
            [
                word
                for word in re.findall(r"\n|[^\s()]+", text)
                if not (_COMPILED.search(word) and _stem(word) in sources)
            ]
            for text in texts
        )
        return bool(change.old and change.new) and old == new

    def _before(self, change: FileChange) -> TreeEntry | None:
        """Return the changed file with whatever in it decides how checks run put back."""
        if _SOURCE_LISTS.covers(change.path) and self._only_lists_sources(change):
            return change.new
        if (
            _RUNNER_FILES.covers(change.path)
            or self._is_script(change.path)
            or self._shadows_a_runner(change.path)
            or self._unlists_tests(change)
        ):
            return change.old
        if _BUILD_FILES.covers(change.path):
            old, new = ({*self.text(side).encode().splitlines()} for side in (change.old, change.new))
            return change.old if any(map(_ABOUT_TESTS.search, old ^ new)) else change.new
        is_manifest = posixpath.basename(change.path) in MANIFESTS
        return self._with_old_keys(change, _RUNNER_KEY.fullmatch) if is_manifest else change.new

    def _unlists_tests(self, change: FileChange) -> bool:
        """Return whether a file no longer names a test, or a package that may have some, which stays."""
        folder, name = posixpath.split(change.path)
        if not (change.old and change.new and _LIST.fullmatch(name)) or folder.startswith(".git"):
            return False
        old, new = ({*re.findall(r"[\w./-]+", self.text(entry))} for entry in (change.old, change.new))
        gone = {posixpath.normpath(posixpath.join(at, word)) for word in old - new for at in ("", folder)}
        named = {path for path in gone if path in self._old_paths and self.is_test(path)}
        if gone and _WORKSPACE.fullmatch(name):  # A package that is not beneath it is only a dependency.
            named.update(path for path in gone & self._packages if folder in ("", *folders_of(path)))
        return any(self.repository.objects.find(self.files.tree, path) for path in named)

    @cached_property
    def _packages(self) -> set[str]:
        """The base's packages, and the folders that hold those, as `libs/*` names them."""
        packages = {posixpath.dirname(p) for p in self._old_paths if posixpath.basename(p) in _PACKAGES}
        return {*packages, *map(posixpath.dirname, packages)}

    def _is_script(self, path: str) -> bool:
        return any(f"/{path}".endswith(f"/{script}") for script in self._scripts)

    @cached_property
    def _scripts(self) -> set[str]:
        """The files that checks run, less the product: a program whose output a check judges.

        Through a package script or a Makefile, only those that are named or kept as tooling is.
        """
        commands, tasks = self._commands, self._tasks
        for_tests = "\n".join(unjudged(text) for name, text in tasks if _TEST_SCRIPT.search(name))
        every = scripts_in("\n".join((*commands, *(text for _, text in tasks))))
        found = {
            *(script for script in every if _TEST_SCRIPT.search(posixpath.basename(script))),
            *filter(_TOOLING.fullmatch, scripts_in(for_tests)),
            *scripts_in("\n".join(map(unjudged, commands))),
        }
        # Those scripts may run or include others in turn.
        due = [path for path in found if path in self._old_paths and not self.is_test(path)]
        tooling = list(filter(_TOOLING_FOLDER.match, self._old_paths)) if due else []
        for path in due:
            words = set(re.findall(r"[\w.-]+", unjudged(re.sub(r"(?m)^\s*#.*", "", self._old_text(path)))))
            due += [other for other in tooling if posixpath.basename(other) in words and other not in due]
        return found.union(due)


def _reach(path: str, text: str) -> str:
    """Return the folder whose tests a runner's file affects. pytest's hooks act on the whole session."""
    return "" if "def pytest_" in text else posixpath.dirname(path)


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def script_of(command: Command) -> str:
    """Return the command as a line for a shell, without its folder."""
    return str(Command(command.argv))
