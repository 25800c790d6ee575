"""The paths and commands that an item's text names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from integration_guard.task_list import Item
from kernel.scope import Entry, InvalidScope, escaped

_TEXT_FIELDS = {"description": "", "details": "", "testStrategy": "To test it: "}
_LOG = re.compile(r"<info added on [^>\n]*>.*?(?:</info added on [^>\n]*>|\Z)", re.DOTALL)
_MAX_LINE = 2000


def details_of(item: Item) -> list[str]:
    """What the list says beneath the item's title. Taskmaster's logs of earlier work are left out."""
    margin = min((len(line) - len(line.lstrip()) for line in item.details if line), default=0)
    lines = [line[margin:] for line in item.details]
    for key, label in reversed(_TEXT_FIELDS.items()):
        value = item.fields.get(key)
        text = "\n".join(map(str, value)) if isinstance(value, list) else value
        if isinstance(text, str) and (text := _LOG.sub("", text).strip()) not in ("", item.title):
            lines[:0] = (label + text).splitlines()
    return lines


def prose_of(item: Item) -> Iterator[str]:
    """Its title and details, without fenced code."""
    yield item.title[:_MAX_LINE]
    is_code = False
    for line in details_of(item):
        if line.lstrip().startswith(("```", "~~~")):
            is_code = not is_code
        elif not is_code:
            yield line[:_MAX_LINE]


_SUFFIXES = frozenset(
    """adoc astro bat bmp c cc cfg cjs cmake conf cpp cs csproj css csv dart erb ex exs feature gd go gradle
    graphql h hpp hs html ini ipynb iss java jinja js json jsx kt kts lock lua md mdx mjs mod mts php png
    prisma properties proto ps1 py pyi rb rs rst rtf sass scala scss sh sln sql svelte svg swift tf toml ts
    tscn tsx txt vue wxs xaml xml yaml yml zig""".split()  # noqa: SIM905
)
DOCUMENTS = (
    "proposal.md",
    "requirements.md",
    "bugfix.md",
    "spec.md",
    "design.md",
    "plan.md",
    "data-model.md",
)
"""What the tools keep beside a list, to be read before its work."""
_WHOLE_NAMES = re.compile(
    r"Dockerfile|Makefile|Gemfile|\.(git|docker|npm)ignore|\.editorconfig|\.env\.example|\.\w+rc"
)
_NO_FILE = re.compile(
    r"(?i)(node|next|nuxt|vue|react|express|chart|three|d3|nest|ember|p5)\.js|re[sq]\w*\.json"
)
# Chinese and Japanese put no space around a path, so their letters count only in a file's name after a slash.
_TOKEN = re.compile(
    r"`([^`]+)`|((?:[\w\u00c0-\u052f.@~*:/$+-]|\[[\w.]+\]|\{[\w.,-]+\}|(?<=/)\(\w+\)(?=/)"
    r"|(?<=/)[\u3040-\ud7af]+(?=\.\w))+)(\()?",
    re.ASCII,
)
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_CHANGES_IT = re.compile(r"(?i)\W*(update|add|edit|document|write|create|fix|translate|更新)")


class PathFinder:
    def __init__(self, tracked: Collection[str], items: Collection[Item], list_path: str) -> None:
        self.tracked = frozenset(tracked)
        self._beside = posixpath.dirname(list_path)
        self._folders = {path[:end] for path in tracked for end, each in enumerate(path) if each == "/"}
        self._finished = {path for item in items if not item.is_open for path in self._written(item)}
        self._by_name: dict[str, set[str]] = defaultdict(set)
        # A list gives a new file's whole path once, and from then on only its name.
        named = {path for item in items for path in self._written(item) if "/" in path}
        for path in (*tracked, *named):
            self._by_name[posixpath.basename(path)].add(path)

    def paths(self, item: Item) -> list[str]:
        """The paths and globs that `item` names. A name that could be several files gives none."""
        found = filter(None, map(self._resolved, self._written(item)))
        # The documents beside the list are named to be read, as a rule.
        beside = f"{self._beside}/" if not _CHANGES_IT.match(item.title) else "/"
        return list(dict.fromkeys(path for path in found if not path.startswith(beside)))

    def as_entry(self, path: str) -> str:
        """Return `path` as a scope entry. A `*` or `?` in a tracked file or folder is no wildcard."""
        real = path
        while real and real not in self.tracked and real not in self._folders:
            real = real.rpartition("/")[0]
        return escaped(real) + path[len(real) :]

    def is_new_file(self, path: str) -> bool:
        return not (path in self.tracked or path in self._finished or path.endswith("/") or "*" in path)

    def _written(self, item: Item) -> Iterator[str]:
        for line in prose_of(item):
            for quoted, bare, call in _TOKEN.findall(line.replace("\\*", "*").replace("\\_", "_")):
                word = quoted.strip() or re.sub(r"^\*\*(?!/)|(?<!/)\*\*$", "", bare.rstrip(".:"))
                if bare and word.endswith("_"):  # It ends a line in italics.
                    word = word.strip("_")
                word = re.sub(r"(:\d+(-\d+)?|::\w+|#\w+)+$", "", word).removeprefix("./")
                for path in () if call and "/" not in word else _spelled_out(word):
                    if entry := self._entry(path, is_quoted=bool(quoted)):
                        yield entry

    def _entry(self, path: str, *, is_quoted: bool) -> str | None:
        top, slash, _ = path.lstrip("/").partition("/")
        if top in self._folders and slash:
            path = path.lstrip("/")
        try:
            Entry.parse(path)
        except InvalidScope:
            return None
        if path in self.tracked and ("." in path or slash or is_quoted or path[0].isupper()):
            return path
        if re.search(r"[\s:$<>{}=\"'|,]|^[@~-]|\.\.\.(?!\w+\])", path) or _NO_FILE.fullmatch(path):
            return None
        if not is_quoted and re.fullmatch(r"[A-Z]\w*\.js", path):  # A library, such as Mermaid.js.
            return None
        stem, _, suffix = (name := posixpath.basename(path)).rpartition(".")
        is_file = (stem.strip("*") or slash) and suffix in _SUFFIXES and "." in name
        if re.fullmatch(r"[\w-]+\.(com|org|io|net|dev)", top) or (
            slash and top.rpartition(".")[2] in _SUFFIXES - {top}
        ):
            return None
        if is_file or _WHOLE_NAMES.fullmatch(name) or name in ("README", "CHANGELOG"):
            return path
        is_folder = path.endswith("/") or path in self._folders or (top in self._folders and is_quoted)
        return (path if "." in name else f"{path.rstrip('/')}/") if slash and is_folder else None

    def _resolved(self, path: str) -> str | None:
        if path in ("README", "CHANGELOG"):
            return next(
                (each for each in (f"{path}.md", f"{path}.rst") if each in self.tracked), f"{path}.md"
            )
        if path in self.tracked or path.endswith("/") or path.partition("/")[0] in self._folders:
            return path
        beside, is_document = f"{self._beside}/{path}", path in (*DOCUMENTS, "quickstart.md", "research.md")
        if beside in self.tracked or (self._beside and is_document):
            return beside
        longer = [each for each in self._by_name[posixpath.basename(path)] if each.endswith(f"/{path}")]
        longer = [each for each in longer if each in self.tracked] or longer
        return None if longer[1:] else next(iter(longer), path)


def _spelled_out(word: str) -> list[str]:
    """`src/{a,b}.py` is two paths."""
    if found := _ALTERNATIVES.search(word):
        return [word[: found.start()] + each.strip() + word[found.end() :] for each in found[1].split(",")]
    return [word]


_THROUGH = r"(?:(?:uv|poetry) run |python3? -m |npx |pnpm exec )*"
_SCRIPT = r"(?:npm|pnpm|yarn|bun)(?: run)? "
_RUNS_TESTS = re.compile(
    rf"(?:{_THROUGH}(?:pytest|unittest|jest|vitest run|mocha|tox|phpunit|rspec)|{_SCRIPT}test(?::[\w-]+)?"
    r"|(?:go|cargo|dotnet|mvn|gradle|\./gradlew|mix|swift|flutter|dart|deno|make) test|node --test"
    r"|(?:(?:ba)?sh |\./)[\w./-]*test[\w./-]*\.sh)(?: .*)?"
)
_INSPECTS = re.compile(
    rf"(?:{_THROUGH}(?:mypy|pyright|ruff check|flake8|tsc|eslint)|golangci-lint run"
    r"|go (?:vet|build)|dotnet build"
    rf"|(?:{_SCRIPT}|make )(?:lint|build|type-?check|check|quality)|cargo (?:check|clippy|build))(?: .*)?"
)
# More than one plain command, a placeholder, or a flag that rewrites files, waits or runs another program.
_NO_CHECK = re.compile(
    r"[^\w ./:=@,*'\"+-]|(?<!/)\.\.\.|watch|\bfix\b|--write|--update| -u\b|--ui|exec\b[ =]\S"
)
_ARGUMENT = r"(?: (?:-[\w.=/-]+|[\w.-]*/[\w./:-]*|\.|run|test|check))"
_BARE_COMMAND = re.compile(rf"(?:: |\b[Rr]un )([a-z][\w.]*{_ARGUMENT}+?)\.?$", re.ASCII)


def commands(item: Item) -> Iterator[str]:
    """Those that only run tests, a linter or a build. Prose also names commands that push or never end."""
    for line in prose_of(item):
        for command in (*re.findall(r"`([^`]+)`", line), *_BARE_COMMAND.findall(line)):
            is_known = runs_tests(command) or _INSPECTS.fullmatch(command)
            is_meant = " " in command or re.search(rf"(?i)\brun `{re.escape(command)}`", line)
            is_closed = not (command.count('"') % 2 or command.count("'") % 2)
            is_plain = is_closed and not _NO_CHECK.search(command.removeprefix("pnpm exec "))
            if is_known and is_meant and is_plain:
                yield command


def runs_tests(command: str) -> bool:
    return bool(_RUNS_TESTS.fullmatch(command))
