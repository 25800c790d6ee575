"""Other tools' task lists: their items, and where each says whether it is done. Pure.

Markdown is scanned here and not by a library. A tick needs its box's exact place, and `audit verify` must
find the same boxes in years to come.
"""

import hashlib
import json
import re
import secrets
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

MAX_LIST_BYTES = 4 * 1024 * 1024
_MAX_DEPTH = 20


class NoTaskList(ValueError):
    """The message follows the file's name."""


@dataclass(eq=False)
class Section:
    title: str = ""
    level: int = 0
    parent: "Section | None" = None
    prose: list[str] = field(default_factory=list)
    """Its lines that belong to no item."""

    @cached_property
    def path(self) -> list["Section"]:
        """From the outermost heading to this one."""
        return [*self.parent.path, self] if self.parent else []


@dataclass(eq=False)
class Item:
    id: str
    """As the list numbers it, such as `T012` or `3.2`. May be empty."""
    title: str
    line: str
    """The title with its id and markers."""
    is_open: bool
    mark: tuple[int, int]
    """Where the text says whether it is done. Empty if it cannot be ticked."""
    section: Section
    parent: "Item | None" = None
    is_numbered: bool = False
    details: list[str] = field(default_factory=list)
    children: list["Item"] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """Taskmaster's."""
    key: str = ""
    """A hash of its title: it stays when the item is moved or renumbered, but not when it is reworded."""

    @property
    def ancestors(self) -> list["Item"]:
        return [*self.parent.ancestors, self.parent] if self.parent else []

    @property
    def descendants(self) -> Iterator["Item"]:
        for child in self.children:
            yield child
            yield from child.descendants

    @property
    def name(self) -> str:
        """How a plan names it. The part before `#` is for people."""
        return f"{self.id or ' '.join(self.title.split()[:5])[:40].strip()} #{self.key}"


class TaskList:
    def __init__(self, text: str) -> None:
        """Raises `NoTaskList`."""
        self.text = text
        self.is_json = bool(re.match(r"\ufeff?\s*(\{|\[\s*\{)", text))
        reader = _Taskmaster(text) if self.is_json else _Markdown(text)
        self.items, self.sections, self.unclosed = reader.items, reader.sections, reader.unclosed
        self._named: dict[str, list[Item]] = defaultdict(list)
        titles = Counter(_words(item.title) for item in self.items)
        seen: Counter[tuple[str, ...]] = Counter()
        for item in self.items:
            if item.parent:
                item.parent.children.append(item)
            title, above = _words(item.title), item.parent.title if item.parent else ""
            place = (title, *(" ".join(re.findall(r"\w+", each)) for each in (item.section.title, above)))
            seen[place] += 1
            # It answers to both, so that its name still holds when its twin is deleted.
            alone, among_twins = _hash(title), _hash(*place, str(seen[place]))
            item.key = alone if titles[title] == 1 else among_twins
            for name in {f"#{alone}", f"#{among_twins}", item.id, title}:
                self._named[name].append(item)

    def find(self, name: str) -> Item | None:
        """The item with this `Item.name`, id or title. None unless there is exactly one."""
        found = self._named.get(name_key(name), [])
        return found[0] if len(found) == 1 else None

    def ticked(self, names: Iterable[str]) -> str:
        """The text with these items done, except any that still has an open item beneath it."""
        named = {item for name in names if (item := self.find(name)) and item.is_open}
        due = (item for item in named if all(each in named or not each.is_open for each in item.descendants))
        text = self.text
        for start, end in sorted((item.mark for item in due if any(item.mark)), reverse=True):
            text = text[:start] + ('"done"' if self.is_json else "x") + text[end:]
        return text


def name_key(name: str) -> str:
    """The part of an item's name that counts."""
    return found[0] if (found := re.search(r"#[0-9a-f]{8}$", name)) else _words(name)


def _words(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]


_LINE = re.compile(r"(?:\A\ufeff)?([^\r\n]*)(?:\r\n?|\n|\Z)")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_FENCE = re.compile(r"\s*(?:[-*+]\s+)?(`{3,}(?!.*`)|~{3,})")
_BOX = re.compile(
    r"\s*(?:[-*+]|(?P<number>\d+)[.)])\s+\\?\[(?P<mark>\s*+[xX✓✔✅~/-]?\s*+)\\?\](?!\()(?:\\?\*(?=\s))?(?P<line>.*)"
)
_ID = re.compile(
    r"[*`\[]*(?:(?:Task|Step) +(?=\d))?"
    r"(?P<id>T-?\d+[a-z]?(?:[.-]\d+)*|\d+(?:\.\d+)+[a-z]?|\d+[a-z]?(?=[.):]))[*`\].):]*(?:\s+(?:[-:]\s+)?|$)"
)
_MARKERS = re.compile(r"(?:\**\[(?:P\d?|US\d+\w?)\]\**\s*)*")


class _Markdown:
    def __init__(self, text: str) -> None:
        self.items: list[Item] = []
        self.sections = [Section()]
        self.unclosed: str | None = None
        """A fence or comment that is never closed, and hides boxes."""
        self._open: list[tuple[int, Item]] = []
        """The items that the next line may belong to, with their indents."""
        self._by_id: dict[str, Item] = {}
        self._read(text)

    def _read(self, text: str) -> None:
        closer, opened, owner, follows_item = None, "", None, False
        for number, found in enumerate(_LINE.finditer(text), 1):
            line = found[1].expandtabs(4).rstrip()
            indent = len(line) - len(line.lstrip())
            if closer:
                self.unclosed = opened if _BOX.match(line) else self.unclosed
                if "fence" in opened:
                    self._add(owner, line)
                if closer.fullmatch(line):
                    closer = self.unclosed = None
            elif fence := _FENCE.match(line):
                closer, opened = re.compile(rf"\s*{fence[1]}{fence[1][0]}*"), f"code fence on line {number}"
                self._add(owner := self._holder(indent), line)
            elif line.lstrip().startswith("<!--"):
                if "-->" not in line:
                    closer, opened = re.compile(".*-->.*"), f"comment on line {number}"
            elif heading := _HEADING.match(line):
                self._start_section(len(heading[1]), _words(heading[2].rstrip("#")))
            elif (box := _BOX.match(found[1])) and box["line"].strip():
                self._start_item(box, found.start(1), indent)
                follows_item = True
                continue
            elif line.strip(" -*_"):
                is_wrapped = follows_item and line.lstrip()[0].isalnum()
                self._add(self._open[-1] if is_wrapped else self._holder(indent), line)
            follows_item = False

    def _holder(self, indent: int) -> tuple[int, Item] | None:
        while self._open and self._open[-1][0] >= indent:
            self._open.pop()
        return self._open[-1] if self._open else None

    def _add(self, owner: tuple[int, Item] | None, line: str) -> None:
        (owner[1].details if owner else self.sections[-1].prose).append(line)

    def _start_section(self, level: int, title: str) -> None:
        parent = self.sections[-1]
        while parent.parent and parent.level >= level:
            parent = parent.parent
        self.sections.append(Section(title, level, parent))
        self._open, self._by_id = [], {}

    def _start_item(self, box: re.Match[str], offset: int, indent: int) -> None:
        line = box["line"].replace("\t", " ").strip()
        numbered = _ID.match(line, _markers_end(line, 0))
        name, start = (numbered["id"], numbered.end()) if numbered else ("", 0)
        holder = self._holder(indent)
        # Kiro does not always indent `2.1` under `2.`.
        parent = self._by_id.get(name.rpartition(".")[0]) or (holder[1] if holder else None)
        if parent and len(parent.ancestors) >= _MAX_DEPTH:
            raise NoTaskList(f"has items that are nested deeper than the limit of {_MAX_DEPTH}")
        item = Item(
            id=name,
            title=line[_markers_end(line, start) :] or line,
            line=line,
            is_open=box["mark"].strip() in "~/-",
            mark=(offset + box.start("mark"), offset + box.end("mark")),
            section=self.sections[-1],
            parent=parent,
            is_numbered=bool(name or box["number"]),
        )
        self.items.append(item)
        self._open.append((indent, item))
        if name:
            self._by_id[name] = item


def _markers_end(line: str, start: int) -> int:
    return found.end() if (found := _MARKERS.match(line, start)) else start


_STRING = r'"(?:[^"\\]|\\.)*+"'
_STATUS = re.compile(rf'"status"\s*:\s*({_STRING})|{_STRING}')
_PLACE = secrets.token_hex(8)
"""A key that no file has."""
_CLOSED = ("done", "completed", "complete", "cancelled", "canceled")


class _Taskmaster:
    """Each tag is a section."""

    def __init__(self, text: str) -> None:
        self.items: list[Item] = []
        self.sections = [Section()]
        self.unclosed: str | None = None
        try:
            json.loads(text.removeprefix("\ufeff"))  # For a message with the file's own line and column.
            # A parser forgets where a value stood, so each status is given its place first. Numbers stay
            # text, since the subtask 10.10 is not 10.1.
            placed = _STATUS.sub(_with_place, text).removeprefix("\ufeff")
            data = json.loads(placed, object_hook=_as_place, parse_float=str, parse_int=str)
        except (ValueError, RecursionError) as error:
            raise NoTaskList(f"is not valid JSON: {error}") from None
        is_tagged = isinstance(data, dict) and not isinstance(data.get("tasks"), list)
        for tag, value in data.items() if is_tagged else [("master", data)]:
            tasks = value.get("tasks") if isinstance(value, dict) else value
            if isinstance(tasks, list):
                self.sections.append(Section(tag, 1, self.sections[0]))
                self._read(tasks, None)

    def _read(self, tasks: list[object], parent: Item | None) -> None:
        for number, fields in enumerate(tasks, 1):
            if isinstance(fields, str) and parent:
                parent.details.append(f"- {fields}")
            if not isinstance(fields, dict):
                continue
            name = str(fields.get("id", number)).removesuffix(".0")
            name = f"{parent.id}.{name}" if parent and not name.startswith(f"{parent.id}.") else name
            title = next(filter(None, map(fields.get, ("title", "name", "description", "details"))), None)
            if not isinstance(title, str) or not (parent or fields.keys() & {"id", "status"}):
                continue
            title, status = title.strip().partition("\n")[0], fields.get("status")
            start, end, status = status if isinstance(status, tuple) else (0, 0, "pending")
            fields["status"] = status = status.strip().lower()
            # Taskmaster leaves the subtasks as they are when it cancels a task.
            is_cancelled = bool(parent and parent.fields["status"].startswith("cancel"))
            is_open, mark = status not in _CLOSED and not is_cancelled, (int(start), int(end))
            item = Item(name, title, f"{name}: {title}", is_open, mark, self.sections[-1], parent, True)
            item.fields = fields
            self.items.append(item)
            if isinstance(subtasks := fields.get("subtasks"), list) and len(item.ancestors) < _MAX_DEPTH:
                self._read(subtasks, item)


def _with_place(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    return f'"status": {{"{_PLACE}": [{found.start(1)}, {found.end(1)}, {found[1]}]}}'


def _as_place(table: dict[str, Any]) -> object:
    return tuple(table[_PLACE]) if _PLACE in table else table
