"""Making a command that only checks, and ends, from a script in `package.json`, which may fix or watch."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from coordinator.starter.catalog import Toolchain

FIXES, WATCHES = (
    "rewrites the code, so it would pass on a fault",
    "watches for changes, so it would never end",
)

_WORDS = r"[^;&|]*"
_END = r"""(?![^\s"';&|)])"""
# Each entry is what a script may do, how that shows, and what takes its place. None if nothing can.
_HABITS = tuple(
    (habit, re.compile(pattern), replacement)
    for habit, pattern, replacement in (
        (FIXES, rf"(\bprettier\b{_WORDS}) (?:--write|-w){_END}", r"\1 --check"),
        (
            FIXES,
            rf"(\b(?:jest|vitest|ava|playwright)\b{_WORDS}) (?:-u|--update(?:-?[sS]napshots?)?){_END}",
            r"\1",
        ),
        (FIXES, rf" --fix(?:-type[ =]\S+|-suggestions|-dangerously|=true)?{_END}", ""),
        (FIXES, rf" --(?:write|apply(?:-unsafe)?|unsafe)(?:=true)?{_END}", ""),
        (
            FIXES,
            rf"\b(?:lint-staged|pre-commit run|gts fix)\b|\b(?:dprint|deno) fmt\b(?!{_WORDS}--check)",
            None,
        ),
        (FIXES, rf"\bvue-cli-service lint\b(?!{_WORDS}--no-fix)", r"\g<0> --no-fix"),
        (WATCHES, rf" --watch(?:All|-all)?(?:=true)?{_END}(?! false)", ""),
        (WATCHES, rf"(\b(?:tsc|mocha|ava|vitest|tap|rollup|webpack)\b{_WORDS}) -w{_END}", r"\1"),
        (WATCHES, rf"\bvitest (?:watch|dev){_END}", "vitest run"),
        (WATCHES, rf"(\b(?:vitest|playwright)\b{_WORDS}) --ui{_END}", r"\1"),
        (WATCHES, rf"\bng test{_END}(?!{_WORDS}--(?:no-watch|watch[= ]false))", "ng test --watch=false"),
        (
            WATCHES,
            rf"\bkarma start{_END}(?!{_WORDS} --single-?[rR]un)([^;&|]*[^;&|\s])?",
            r"\g<0> --single-run",
        ),
        (WATCHES, rf"\bcypress open{_END}", "cypress run"),
        (WATCHES, rf"(?<![\w./-])(?:nodemon|chokidar|onchange|watchexec|tsc-watch|tsx watch){_END}", None),
    )
)
_WATCHES_OUTSIDE_CI = re.compile(
    rf"\b(?:react-scripts|craco|react-app-rewired|rescripts|razzle|tsdx) test\b"
    rf"|(?<![\w./:-])vitest{_END}(?! run\b|{_WORDS} --run\b)"
)

_MANAGERS = ("npm", "pnpm", "yarn", "bun", "node")
_SEQUENCERS = ("run-s", "run-p", "npm-run-all", "npm-run-all2", "concurrently")
_TASK_RUNNERS = ("turbo", "lerna", "nx")
_VERBS = ("run", "run-script", "workspaces", "foreach", "recursive")
_SELECTORS = ("--filter", "-F", "--workspace", "workspace", "--prefix", "--dir", "-C", "--cwd", "--include")
_EVERYWHERE = ("-r", "--recursive", "recursive", "-ws", "--workspaces", "workspaces")
_TAKE_A_VALUE = (
    *("--exclude", "--from", "--jobs", "-j"),
    *("--loglevel", "--reporter", "--workspace-concurrency"),
)


@dataclass(frozen=True, eq=False)
class Package:
    path: str
    """As in `Folder.path`."""
    name: str
    scripts: Mapping[str, str]


@dataclass(frozen=True)
class Step:
    """A script that a command runs."""

    package: Package
    name: str
    text: str


@dataclass(frozen=True)
class Scripts:
    toolchain: Toolchain
    packages: Sequence[Package]
    """All that a script may call."""

    def checking_command(self, package: Package, name: str) -> str | None:
        """Return a command for the package's folder that does the script's checks, and no more."""
        variants = (f"{name}:{suffix}" for suffix in ("check", "ci", "run", "once"))
        for script in (name, *variants, f"check:{name}"):
            if script in package.scripts and not self.habit(package, script):
                return self.in_ci(self.toolchain.run + script, self.steps(package, script))
        plain = _without_habits(package.scripts[name])
        steps = [Step(package, "", plain), *self._called(package, plain, set())]
        if _habit(steps) or package.scripts.keys() & {f"pre{name}", f"post{name}"}:
            return None
        plain = f"export CI=true; {plain}" if _WATCHES_OUTSIDE_CI.search(_joined(steps)) else plain
        return self.toolchain.shell.format(script=plain, quoted=shlex.quote(plain))

    def in_ci(self, command: str, steps: Sequence[Step]) -> str:
        """Return `command`, with `CI` set if one of its steps would watch without that."""
        return f"CI=true {command}" if _WATCHES_OUTSIDE_CI.search(_joined(steps)) else command

    def habit(self, package: Package, name: str) -> str | None:
        """Return `FIXES` or `WATCHES`, if the script or one that it calls does that."""
        return _habit(self.steps(package, name))

    def steps(self, package: Package, name: str) -> list[Step]:
        """Return the script with its `pre` and `post` scripts, and all that these call."""
        return list(self._steps(package, name, set()))

    def _steps(self, package: Package, pattern: str, seen: set[tuple[str, str]]) -> Iterator[Step]:
        for name in [name for name in package.scripts if _is_named(name, pattern)]:
            for script in (f"pre{name}", name, f"post{name}"):
                if script in package.scripts and (package.path, script) not in seen:
                    seen.add((package.path, script))
                    yield Step(package, script, package.scripts[script])
                    yield from self._called(package, package.scripts[script], seen)

    def _called(self, package: Package, script: str, seen: set[tuple[str, str]]) -> Iterator[Step]:
        for words in _commands(script):
            if words[0] == "cd" and words[1:]:
                package = next(iter(self._at(package, words[1])), package)
            for place, word in enumerate(words):
                rest = words[place + 1 :]
                if word in _SEQUENCERS:
                    for argument in rest:
                        name = re.sub(r"^(?:npm|pnpm|yarn|bun):", "", argument).partition(" ")[0]
                        yield from self._steps(package, name, seen)
                        yield from self._called(package, argument, seen) if " " in argument else ()
                elif word in _TASK_RUNNERS:
                    names = [name for argument in rest for name in re.split("[,=#]", argument)]
                    for member in self._others(package):
                        yield from (step for name in names for step in self._steps(member, name, seen))
                elif word in _MANAGERS and (word != "node" or "--run" in rest):
                    targets, name = self._call(package, word, rest)
                    yield from (step for package in targets for step in self._steps(package, name, seen))

    def _call(self, package: Package, manager: str, arguments: list[str]) -> tuple[list[Package], str]:
        """Return the packages in which a package manager runs a script, and that script's name."""
        name, selectors, is_everywhere = "", [], False
        # For pnpm, `-w` means the workspace's root.
        selecting = (*_SELECTORS, "-w") if manager == "npm" else _SELECTORS
        words = iter(arguments)
        for word in words:
            option, equals, value = word.partition("=")
            if word == "--" or (name and manager != "npm"):  # Only npm reads options after the name.
                break
            if option in (*selecting, *_TAKE_A_VALUE):
                value = value if equals else next(words, "")
                selectors += [value] if option in selecting else []
            elif option in _EVERYWHERE:
                is_everywhere = True
            elif not (name or word.startswith("-") or word in _VERBS):
                name = "test" if (manager, word) == ("npm", "t") else word
        if manager == "bun" and name in ("test", "build") and "run" not in arguments:  # Bun's own commands.
            return [], name
        if selectors:
            return [other for selector in selectors for other in self._selected(package, selector)], name
        return self._others(package) if is_everywhere else [package], name

    def _selected(self, package: Package, selector: str) -> list[Package]:
        """A selector that is not understood, such as `web...` or `!docs`, may mean any package."""
        named = [package for package in self.packages if fnmatchcase(package.name, selector)]
        return named or self._at(package, selector) or self._others(package)

    def _at(self, package: Package, glob: str) -> list[Package]:
        pattern = posixpath.normpath(posixpath.join(package.path, glob))
        return [
            package for package in self.packages if fnmatchcase(posixpath.normpath(package.path), pattern)
        ]

    def _others(self, package: Package) -> list[Package]:
        return [
            other for other in self.packages if other is not package and other.path.startswith(package.path)
        ]


def _commands(script: str) -> Iterator[list[str]]:
    """Yield the words of each simple command in a script."""
    lexer = shlex.shlex(script.replace("\n", ";"), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # A quote is left open.
        tokens = script.split()
    words: list[str] = []
    for token in (*tokens, ";"):
        if token.strip(";&|()"):
            words.append(token)
        elif words:
            yield words
            words = []


def _is_named(name: str, pattern: str) -> bool:
    """A pattern is a glob, as for npm-run-all, or a regular expression between slashes, as for pnpm."""
    if len(pattern) > 2 and pattern[0] == pattern[-1] == "/":
        try:
            return bool(re.search(pattern[1:-1], name))
        except re.error:
            return True
    # A single star does not reach past a colon.
    return fnmatchcase(name, pattern) and ("**" in pattern or name.count(":") == pattern.count(":"))


def _joined(steps: Sequence[Step]) -> str:
    return "; ".join(step.text for step in steps)


def _habit(steps: Sequence[Step]) -> str | None:
    text = _joined(steps)
    return next((habit for habit, pattern, _ in _HABITS if pattern.search(text)), None)


def _without_habits(script: str) -> str:
    for _, pattern, replacement in _HABITS:
        script = script if replacement is None else pattern.sub(replacement, script)
    return script
