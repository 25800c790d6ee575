"""The paths and commands that an item's text names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from integration_guard.task_list import Form, Item
from kernel.scope import Entry, InvalidScope, escaped
from lanes.text import one_line

_LABELS = {
    "description": "",
    "details": "",
    "testStrategy": "To test it: ",
    "acceptanceCriteria": "It is done when: ",
}
_BOOKKEEPING = ("id", "title", "name", "status", "priority", "dependencies", "dependsOn", "subtasks")
_LOG = re.compile(r"<info added on [^>\n]*>.*?(?:</info added on [^>\n]*>|\Z)", re.DOTALL)
_MAX_LINE = 2000
_FENCE = re.compile(r"[\s>]*+(?:[-*+]\s+)?(`{3,}+(?!.*`)|~{3,}+)(.*)")
_CODE_OR_STRUCK = re.compile(r"(`[^`]*`)|~~[^~]+~~ ?|<(del|s|strike)>[^<]*</\2> ?")
_FILES_LABEL = re.compile(r"(?i)[\s#*_]*+files[*_]*+(?::[*_]*+(.*))?")
_FILE_TO_READ = re.compile(r"(?i)\W*+(?:reference|read|inspect|keep|see|check|verif)[\w ]*[*_]*:")


def details_of(item: Item) -> list[str]:
    """What the list says beneath the item's title. Taskmaster's logs of earlier work are left out."""
    margin = min((len(line) - len(line.lstrip()) for line in item.details if line), default=0)
    said = [line for key in {**_LABELS, **item.fields} for line in _field(item, key)]
    return list(without_struck([*said, *(line[margin:] for line in item.details)]))


def _field(item: Item, key: str) -> list[str]:
    value, label = item.fields.get(key), _LABELS.get(key, f"{key}: ")
    if key in _BOOKKEEPING:
        return []
    if isinstance(value, list):
        entries = [f"- {line}" for line in value if isinstance(line, str)]
        return [*label.strip().splitlines(), *entries] if entries else []
    # Under a key that is not known, one word is a date, a number or a name.
    if not isinstance(value, str) or not (key in _LABELS or " " in value.strip()):
        return []
    return [] if (text := _LOG.sub("", value).strip()) in ("", item.title) else (label + text).splitlines()


def title_of(item: Item) -> str:
    """Return its title without struck words, or the end of an emphasis that began before its number."""
    title = next(without_struck([item.title]), "").strip() or item.title
    return "".join(title.rsplit("**", 1)) if title.count("**") % 2 and "**" in item.line[:3] else title


def label_of(item: Item) -> str:
    """Return what a message calls the item."""
    return one_line(f"{item.id} {item.title.replace('**', '')}", 70)


def without_struck(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines without what their author has struck out. A line that was all struck goes."""
    for line, is_code in _with_code_marked(lines):
        rest = line if is_code else _CODE_OR_STRUCK.sub(lambda found: found[1] or "", line)
        if rest == line or re.search(r"[^\W\d]", rest):
            yield rest


def prose_of(item: Item) -> Iterator[str]:
    """Its title and details, without fenced code."""
    yield title_of(item)[:_MAX_LINE]
    yield from (line[:_MAX_LINE] for line, is_code in _with_code_marked(details_of(item)) if not is_code)


def _with_code_marked(lines: Iterable[str]) -> Iterator[tuple[str, bool]]:
    fences: list[str] = []
    for line in lines:
        fence = _FENCE.match(line)
        if fence and fences and fence[1].startswith(fences[-1]) and not fence[2].strip():
            fences.pop()
        elif fence and (not fences or fence[1].startswith(fences[-1])):
            fences.append(fence[1])
        yield line, bool(fence or fences)


def declared_files(item: Item) -> list[str] | None:
    """Return the lines of a task's `**Files:**` that name what it changes. None if it has no such list."""
    if item.form is Form.FILE:
        files = item.fields.get("modified_files")
        return [f"`{path}`" for path in files] if files and isinstance(files, list) else None
    lines = iter(prose_of(item) if item.form is Form.HEADING else ())
    if not (label := next(filter(None, map(_FILES_LABEL.fullmatch, lines)), None)):
        return None
    entries = [label[1] or ""]
    for line in filter(str.strip, lines):
        if not re.match(r"\s*[-*+]\s+(?!\[.\])", line):
            break
        entries.append(line)
    return [entry for entry in entries if not _FILE_TO_READ.match(entry)]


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
        self._folders = {path[:end] for path in tracked for end, char in enumerate(path) if char == "/"}
        self._finished = {path for item in items if not item.is_open for path in self._written(item)}
        self._by_name: dict[str, set[str]] = defaultdict(set)
        # A list gives a new file's whole path once, and from then on only its name.
        named = {path for item in items for path in self._written(item) if "/" in path}
        for path in (*tracked, *named):
            self._by_name[posixpath.basename(path)].add(path)

    def paths(self, item: Item) -> list[str]:
        """The paths and globs that `item` names. A name that could be several files gives none."""
        if declared_files(item) is not None:
            return list(dict.fromkeys(map(self._declared, self._written(item))))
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
        declared = declared_files(item)
        for line in prose_of(item) if declared is None else declared:
            # The first path of each line is a file, whatever its suffix.
            first = re.match(r"[^`]*`([\w.-]+(?:/[\w.@+-]+)*)(?::[\d,-]+)?`", line) if declared else None
            if first and re.search(r"[./]", first[1]):
                with suppress(InvalidScope):
                    yield self._entry(first[1], is_quoted=True) or Entry.parse(first[1]).text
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

    def _declared(self, path: str) -> str:
        """A list of files gives whole paths, unless only one tracked file can be meant."""
        return longer if (longer := self._resolved(path)) and longer in self.tracked else path

    def _resolved(self, path: str) -> str | None:
        if path in ("README", "CHANGELOG"):
            return next(
                (page for page in (f"{path}.md", f"{path}.rst") if page in self.tracked), f"{path}.md"
            )
        if path in self.tracked or path.endswith("/") or path.partition("/")[0] in self._folders:
            return path
        beside, is_document = f"{self._beside}/{path}", path in (*DOCUMENTS, "quickstart.md", "research.md")
        if beside in self.tracked or (self._beside and is_document):
            return beside
        longer = [known for known in self._by_name[posixpath.basename(path)] if known.endswith(f"/{path}")]
        longer = [known for known in longer if known in self.tracked] or longer
        return None if longer[1:] else next(iter(longer), path)


def _spelled_out(word: str) -> list[str]:
    """`src/{a,b}.py` is two paths."""
    if found := _ALTERNATIVES.search(word):
        return [
            word[: found.start()] + choice.strip() + word[found.end() :] for choice in found[1].split(",")
        ]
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
