"""Which programs and scripts a check runs, and which settings those read.

A tool's settings are named after it, as in `ruff.toml`, `.eslintignore` and `[tool.mypy]`, or are given to it
in an option. So no tool needs to be known.
"""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from posixpath import basename, normpath
from typing import Any

import tomlkit

LINTERS = (
    r"ruff|flake8|black|isort|mypy|pyright|prettier|biome|tsc|shellcheck|clippy|vet"
    r"|\w*lint\w*|\w*fmt|type-?check"
)
"""Programs and tasks that read files and run no test."""
MANIFESTS = ("package.json", "composer.json", "pyproject.toml", "Cargo.toml", "setup.cfg")
"""These also list dependencies, which the new code may need. So only parts of them are put back."""
TASK_FILES = ("package.json", "composer.json", "Makefile", "justfile")

_LINTER = re.compile(rf"(?<![a-z])(?:{LINTERS}|tsconfig)(?:rc|ignore|config)?(?![a-z])", re.IGNORECASE)
_ANY_LINTER = re.compile(r"\b(?:lint|fmt|format|type-?check|pre-commit|tox|nox)\b")
"""A word that does not say which linter runs."""
_BUILDS = re.compile(r"\b(?:build|compile|bundle(?! exec)|generate|migrate|upgrade|install|up|start)\b(?!/)")
"""New code may well need a change to the settings of such a command."""
_NO_TOOL = re.compile(
    r"p?npm|yarn|bun|deno|node|python|uv|poetry|pdm|hatch|cargo|composer|env|run|test|check"
)
_SHELL_COMMAND = re.compile(r"\s*(?:#|(?:echo|printf|cd|cp|mv|rm|mkdir|cat|e?grep|jq|test|\[+|for|set)\s)")
_SETTINGS = re.compile(
    r"\.(?!env).*|\w+rc|.*[.-](?:conf|config|ignore)(?:\..+)?"
    r"|.*\.(?:toml|ini|cfg|json[c5]?|ya?ml|xml|neon)(?:\.dist)?"
)
_TASK = re.compile(r'"([^"\n]+)"\s*:\s*"((?:[^"\\\n]|\\.)*)"|^([^\s{:=]+)(.*(?:\n+[ \t].*)*)', re.MULTILINE)
"""A package script, a variable of a Makefile, or a target with its recipe."""
_OUTPUT_JUDGED = re.compile(r"\$\([^()]*\)|[^;&|()\n]+(?:2>&1 *)?\|(?= *(?:e?grep|diff|cmp|jq)\b)")
_INTERPRETER = re.compile(r"(?:.*/)?(?:\w*sh|python[\d.]*|node|tsx|bun|run|ruby|perl|php|exec)")
_READS_ONLY = {"-m", "-c", "-n", "--check"}
"""After one of these options, an interpreter does not run the file that follows."""


@dataclass(frozen=True)
class Tools:
    names: frozenset[str]
    files: frozenset[str]
    """The names of the files that they are told to read."""

    @classmethod
    def of(
        cls, command: str, tasks: list[tuple[str, str]], read: Callable[[str], str], folders: Collection[str]
    ) -> "Tools":
        """Find the tools of `command`. `read` gives a script's text, and `folders` are the project's own."""
        names, files, own = set[str](), set[str](), {*map(basename, folders)}
        for label, text in _reached(command, tasks, read):
            words = set(re.findall(r"[\w.-]+", re.sub(r"(?m)^\s*#.*", "", text)))
            names |= {found[0] for word in (label, *words) if (found := _ANY_LINTER.search(word))}
            names |= {name.lower() for name in _LINTER.findall(" ".join(words))}
            files |= words if _LINTER.search(label) else set(filter(_LINTER.search, words))
            is_shell = "." not in label or label.endswith("sh")
            for step in re.split(r"[;&|()\n]+", unjudged(text)) if is_shell else ():
                if not (_SHELL_COMMAND.match(step) or _BUILDS.search(f"{label} {step}")):
                    found_here = re.findall(r"(?:^|\s)@?(?:\S*bin/)?([a-z][\w-]+)(?!\S)", step)
                    names |= set(found_here) - own - {name for name, _ in tasks if name != label}
                    files |= set(map(basename, re.findall(r"""\s--?[\w-]+[= ]["']?([\w./-]+)""", step)))
        names |= {name.partition("-")[0] for name in names} | ({"tsconfig"} if "tsc" in names else set())
        return cls(frozenset(name for name in names if not _NO_TOOL.fullmatch(name)), frozenset(files))

    @property
    def has_linter(self) -> bool:
        return any(_LINTER.search(name) or _ANY_LINTER.fullmatch(name) for name in self.names)

    def reads_file(self, path: str) -> bool:
        name = basename(path)
        if not (may_be_settings(path) and not path.startswith(".github/workflows/")):
            return False
        return (
            name in self.files
            or self._is_named(name.lstrip("."))
            or (self.has_linter and name == ".editorconfig")
        )

    def reads_key(self, key: str) -> bool:
        """Return whether they read this dotted key of a manifest, or this section of `setup.cfg`."""
        name = re.sub(r"^(?:tool[.:]|workspace\.)", "", key)
        return self.has_linter if name == "lints" else "." not in name and self._is_named(name)

    def _is_named(self, name: str) -> bool:
        name = name.lower()
        if _LINTER.match(name) and any(map(_ANY_LINTER.fullmatch, self.names)):
            return True
        return any(re.match(rf"{re.escape(tool)}(?:rc|ignore|config)?(?![a-z])", name) for tool in self.names)


def may_be_settings(path: str) -> bool:
    return bool(_SETTINGS.fullmatch(basename(path)))


def tasks_in(path: str, text: str) -> list[tuple[str, str]]:
    """Return the name and the commands of each package script or target in one of `TASK_FILES`."""
    if path.endswith(".json"):
        text = "".join(re.findall(r'"scripts"\s*:\s*\{((?:"(?:[^"\\]|\\.)*"|[^"}])*)', text)).replace(
            "\n", " "
        )
        text = f" {text}"
    found = _TASK.findall(text)
    return [
        (script or target, re.sub(r'\\?"|\t@', " ", line or recipe)) for script, line, target, recipe in found
    ]


def _reached(command: str, tasks: list[tuple[str, str]], read: Callable[[str], str]) -> list[tuple[str, str]]:
    """Return `command` and the tasks and scripts that it leads to, each with its name."""
    found = [("", command)]
    for _, text in found:
        words = set(re.findall(r"[\w:.-]+", text))
        words |= {f"{when}{word}" for word in words for when in ("pre", "post")}
        prefixes = tuple(word for word in words if word.endswith(":") and len(word) > 1)  # As in `lint:*`.
        takes_any = bool(re.search(r"\b(?:make|just)(?: -\S+)*\s*(?:$|[;&|])", text))
        called = [task for task in tasks if takes_any or task[0] in words or task[0].startswith(prefixes)]
        called += ((basename(script), read(script)) for script in scripts_in(unjudged(text)))
        found += [program for program in dict.fromkeys(called) if program not in found]
    return found


def unjudged(text: str) -> str:
    """Return shell commands without those whose output they judge, which run the product."""
    return _OUTPUT_JUDGED.sub(" ", text)


def scripts_in(text: str) -> Iterator[str]:
    """Yield the files that the shell commands in `text` run, by themselves or through an interpreter."""
    for command in re.split(r"[;&|()\n]+", text):
        words = [word for word in re.findall(r"""[^\s'"<>]+""", command) if not re.match(r"\w+=", word)]
        runs_next = bool(words) and "/" in words[0]
        for word in words:
            if word.startswith("-"):
                runs_next = runs_next and word not in _READS_ONLY
                continue
            if runs_next:
                yield normpath(word.removeprefix("$PWD/"))
            runs_next = bool(_INTERPRETER.fullmatch(word))


def with_old_keys(path: str, old: str, new: str, is_wanted: Callable[[str], object]) -> str:
    """Return the manifest `new` with the wanted keys as `old` has them. Raises `ValueError`."""
    if path.endswith(".cfg"):
        parts = [re.split(r"(?m)^(?=\[)", text) for text in (old, new)]
        before, after = (
            [section for section in part if is_wanted(section[1:].partition("]")[0])] for part in parts
        )
        is_same = [*map(str.strip, before)] == [*map(str.strip, after)]
        return new if is_same else "\n".join([part for part in parts[1] if part not in after] + before)
    parse = json.loads if path.endswith(".json") else tomllib.loads
    tables = [parse(text) if text else {} for text in (old, new)]
    if (table := _put_back("", tables[0], tables[1], is_wanted)) == tables[1]:
        return new
    return json.dumps(table, indent=2) + "\n" if path.endswith(".json") else tomlkit.dumps(table)


def _put_back(key: str, old: Any, new: Any, is_wanted: Callable[[str], object]) -> Any:
    """Return the value `new` of a dotted key, with what is wanted at or beneath it taken from `old`."""
    if key and is_wanted(key):
        if key == "features.default" and isinstance(new, list) and isinstance(old or [], list):
            return new + [name for name in old or () if name not in new]  # New code may need new features.
        return old
    if old == new or not isinstance(new or {}, dict) or not isinstance(old or {}, dict):
        return new
    before, after = old or {}, new or {}
    names = {name: f"{key}.{name}" if key else name for name in (*after, *before)}
    table = {
        name: _put_back(full, before.get(name), after.get(name), is_wanted) for name, full in names.items()
    }
    table = {name: value for name, value in table.items() if value is not None or after.get(name, 0) is None}
    return new if table == after else table
