"""Task lists in Markdown: boxes, and headings that name a task.

The text is scanned here and not by a library. A tick needs its box's exact place, and `audit verify` must
find the same boxes in years to come.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

from integration_guard.task_list.front_matter import FRONT_MATTER, file_item
from integration_guard.task_list.items import (
    MAX_DEPTH,
    Contents,
    Form,
    Item,
    Line,
    NoTaskList,
    Section,
    words,
)

_LINE = re.compile(r"(?:\A\ufeff)?([^\r\n]*)(?:\r\n?|\n|\Z)")
_QUOTE = re.compile(r"(\s*+)(?:> ?)++")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_FENCE = re.compile(r"\s*+(?:[-*+]\s+)?(`{3,}+(?!.*`)|~{3,}+)\s*+(\S*)")
_TICKS = "xX✓✔✅☑"
_AFTER_MARK = r"\\?\](?!\()(?P<optional>\\?\*(?=\s))?(?P<line>.*)"
_FIRST_BOX = re.compile(
    rf"\s*(?:[-*+]|(?P<number>\d+)[.)])\s+\\?\[(?P<mark>\s*+[xX✓✔✅~/-]?\s*+){_AFTER_MARK}"
)
# Any one character makes a box, except in `[1]`, a citation, and `[P]`, the legend of spec-kit.
_BOX = re.compile(
    r"[\s>]*+(?:(?:[-*+•\u2013]|(?P<number>\d++|[a-z])[.)])\s*+|(?=\[[ xX]\]\s))"
    rf"\\?\[(?P<mark>\s*+(?:[^\]\\\dP]\ufe0f?)?\s*+){_AFTER_MARK}"
)
_LIKE_A_BOX = re.compile(r"`[^`]*`|((?<![\w\]])\[ \](?!\()|[☐⬜])")
_ID = re.compile(
    r"[*`\[]*(?:(?:Task|Step) +(?=\d))?"
    r"(?P<id>T-?\d+[a-z]?(?:[.-]\d+)*|\d+(?:\.\d+)+[a-z]?|\d+[a-z]?(?=[.):]))[*`\].):]*(?:\s+(?:[-:]\s+)?|$)"
)
_MARKERS = re.compile(r"(?:\**\[(?:P\d?|US\d+\w?)\]\**\s*)*")
_TASK_HEADING = re.compile(
    r"(?:[^\w\[]|\[[ xX]\]|_|<(?:del|s)>)*+"
    r"(?:(?P<word>(?i:task|step|iteration|任务|タスク))[ #-]*+"
    r"(?P<number>[A-Z]?\d++(?:\.\d++)*+[a-z]?|[A-Z](?=:))"
    r"|(?P<id>(?:T-?|US-)\d++))(?!\w)[\s*_:.)\uff1a\u2013\u2014-]*+(?P<title>.*)"
)
_OF_ONE_TASK = re.compile(r"(?i)\W*(?:(?:acceptance|success) criteria|acceptance|done when)\W*")
_OF_THE_RESULT = re.compile(r"(?i)criteria|definition of done|verification|validation|acceptance")
_BOX_IN_HEADING = re.compile(r"(?<=\s)\[([ xX])\](?=\s|$)")
_STRUCK = re.compile(r"[\s*_]*+(?:~~.+~~|~[^~\s][^~]*+~[\s*_]*$|<(?:del|s|strike)>)")
_LABEL = re.compile(r"(?:\*\*|__|<summary>).*(?:\*\*|__|</summary>):?|.*[:\uff1a]")
_BULLET = re.compile(r"\s*+(?:[-*+]|\d++[.)])\s+")
_UNDERLINED = -2
"""The indent of a label that is an underlined heading."""


def read_markdown(text: str, first_rules: bool) -> Contents:
    """Raises `NoTaskList`."""
    if first_rules:
        return _Scanner(text, first_rules=True, nests=False).contents
    scanner = _Scanner(text, first_rules=False, nests=True)
    plain = _Scanner(text, first_rules=False, nests=False) if scanner.has_nested else scanner
    if scanner.hidden:  # The fences are not balanced, so they were not meant to nest.
        scanner = plain
    contents = scanner.contents
    # A box that GitHub shows must not vanish on a guess.
    boxes = {item.mark for item in contents.items}
    starts = {line.item: line.number for line in reversed(plain.contents.lines)}
    contents.unread += [
        starts[item] for item in plain.contents.items if item.is_open and item.mark not in boxes
    ]
    contents.title = next((section.title for section in contents.sections if section.level == 1), "")
    headings = _task_headings(contents, scanner.heading_boxes)
    has_tasks = any(item.line.lower().startswith("task") for item in headings.values())
    front_matter = FRONT_MATTER.match(text)
    if front_matter and (whole := file_item(front_matter, contents.sections[0], has_task_headings=has_tasks)):
        for box in contents.items:
            box.parent = box.parent or whole
        contents.items.insert(0, whole)
        contents.title, contents.unread = whole.title, []
    else:
        _put_under(headings, contents)
    return contents


def is_struck(text: str) -> bool:
    """Return whether a title starts with words that are struck out."""
    return bool(_STRUCK.match(text[:2000]))


@dataclass
class _Hidden:
    """A code fence or a comment that is open."""

    name: str
    closer: re.Pattern[str]
    is_code: bool = False
    is_quoted: bool = False
    owner: Item | None = None
    nests: bool = False
    """Agents quote Markdown that has fences of its own, and do not make the outer fence longer."""
    depth: int = 1


class _Scanner:
    def __init__(self, text: str, *, first_rules: bool, nests: bool) -> None:
        self.contents = Contents()
        self.heading_boxes: dict[Section, tuple[int, str]] = {}
        """The place and the mark of a box that stands in a heading."""
        self.hidden: _Hidden | None = None
        self.has_nested = False
        self._first_rules, self._nests, self._box = first_rules, nests, _FIRST_BOX if first_rules else _BOX
        self._open: list[tuple[int, Item]] = []
        """The items that the next line may belong to, with their indents."""
        self._labels: list[tuple[int, str]] = []
        """Each holds for the boxes that are indented further than it."""
        self._has_list = False
        """Whether a list has begun since the last label."""
        self._by_id: dict[str, Item] = {}
        self._follows_item = False
        front_matter = None if first_rules else FRONT_MATTER.match(text)
        lines = list(_LINE.finditer(text))
        self._texts = ["", *(found[1].strip() for found in lines), ""]
        for number, found in enumerate(lines, 1):
            if not (front_matter and found.start() < front_matter.end()):
                self._scan(number, found[1], found.start(1))

    def _scan(self, number: int, raw: str, offset: int) -> None:
        whole = raw.expandtabs(4).rstrip()
        quote = None if self._first_rules else _QUOTE.match(whole)
        line = quote[1] + whole[quote.end() :] if quote else whole
        indent, follows_item = len(line) - len(line.lstrip()), self._follows_item
        self._follows_item = False
        if self.hidden and self.hidden.is_quoted and not quote:
            self.hidden = self.contents.unclosed = None
        if hidden := self.hidden:
            if hidden.is_code:
                self._add(number, raw, hidden.owner, is_code=True)
            self._scan_hidden(hidden, number, line if hidden.is_quoted else whole)
        elif fence := _FENCE.match(line):
            closer, owner = re.compile(rf"\s*{fence[1]}{fence[1][0]}*"), self._holder(indent)
            nests = self._nests and fence[2].lower() in ("markdown", "md")
            self.hidden = _Hidden(f"code fence on line {number}", closer, True, bool(quote), owner, nests)
            self._add(number, raw, owner, is_code=True)
        elif line.lstrip().startswith("<!--"):
            if "-->" not in line:
                self.hidden = _Hidden(f"comment on line {number}", re.compile(".*-->.*"))
        elif heading := _HEADING.match(whole):
            section = self._start_section(len(heading[1]), words(heading[2].rstrip("#")))
            self.contents.lines.append(Line(number, whole, section, is_heading=True))
            if box := _BOX_IN_HEADING.search(raw):
                self.heading_boxes[section] = (offset + box.start(1), box[1])
        elif (box := self._box.match(raw)) and box["line"].strip():
            if not (indent or self._texts[number - 1]) and any(label[0] == 0 for label in self._labels):
                self._end_list()  # Boxes that stand apart from plain bullets are another list.
            item, self._has_list = self._start_item(box, offset, indent), True
            self.contents.lines.append(Line(number, raw.rstrip(), item.section, item))
            self._follows_item = True
        elif line.strip(" -*_"):
            is_wrapped = follows_item and line.lstrip()[0].isalnum()
            owner = self._open[-1][1] if is_wrapped else self._holder(indent)
            self._add(number, raw, owner)
            if not owner or _BULLET.match(line):
                self._note_label(line, indent)
            if any(_LIKE_A_BOX.findall(line[:2000])):
                self.contents.unread.append(number)
        else:
            last = self.contents.lines[-1] if self.contents.lines else None
            if line.strip().startswith("---") and last and last.text and not (last.item or last.is_code):
                self._labels = [(_UNDERLINED, last.text.strip())]
            self.contents.lines.append(Line(number, "", self.contents.sections[-1]))

    def _scan_hidden(self, hidden: _Hidden, number: int, line: str) -> None:
        heading = _HEADING.match(line)
        if self._box.match(line) or (heading and _TASK_HEADING.match(heading[2])):
            self.contents.unclosed = hidden.name
        is_bare, before, after = (
            hidden.closer.fullmatch(line),
            self._texts[number - 1],
            self._texts[number + 1],
        )
        # A fence with no language opens a block if it stands apart from the text above it only.
        opens = not is_bare or (hidden.depth == 1 and after and before.rstrip("*_")[-1:] in ":")
        if hidden.nests and opens and hidden.closer.match(line) and _FENCE.match(line):
            hidden.depth, self.has_nested = hidden.depth + 1, True
        elif is_bare:
            hidden.depth -= 1
        if not hidden.depth:
            self.hidden = self.contents.unclosed = None

    def _note_label(self, line: str, indent: int) -> None:
        if bullet := _BULLET.match(line):
            self._has_list = True
            self._labels = [
                *(label for label in self._labels if label[0] < indent),
                (indent, line[bullet.end() :]),
            ]
        elif not line.strip(" =") and len(self.contents.lines) > 1:
            self._labels = [(_UNDERLINED, self.contents.lines[-2].text.strip())]
        elif len(line) < 200 and _LABEL.fullmatch(line.strip()):
            self._labels, self._has_list = [(-1, line.strip())], False
        elif line.strip() == "</details>":
            self._labels = []
        elif not indent and self._has_list and not self._texts[self.contents.lines[-1].number - 1]:
            self._end_list()

    def _end_list(self) -> None:
        """A label introduces one list. An underlined heading holds until the next."""
        self._labels = [label for label in self._labels if label[0] == _UNDERLINED]

    def _holder(self, indent: int) -> Item | None:
        while self._open and self._open[-1][0] >= indent:
            self._open.pop()
        return self._open[-1][1] if self._open else None

    def _add(self, number: int, raw: str, owner: Item | None, *, is_code: bool = False) -> None:
        section = self.contents.sections[-1]
        (owner.details if owner else section.prose).append(raw.expandtabs(4).rstrip())
        self.contents.lines.append(Line(number, raw.rstrip(), section, owner, is_code))

    def _start_section(self, level: int, title: str) -> Section:
        parent = self.contents.sections[-1]
        while parent.parent and parent.level >= level:
            parent = parent.parent
        self.contents.sections.append(section := Section(title, level, parent))
        self._open, self._labels, self._by_id = [], [], {}
        return section

    def _start_item(self, box: re.Match[str], offset: int, indent: int) -> Item:
        line = box["line"].replace("\t", " ").strip()
        numbered = _ID.match(line, _markers_end(line, 0))
        name, start = (numbered["id"], numbered.end()) if numbered else ("", 0)
        holder = self._holder(indent)
        # Kiro does not always indent `2.1` under `2.`.
        parent = self._by_id.get(name.rpartition(".")[0]) or holder
        if parent and len(parent.ancestors) >= MAX_DEPTH:
            raise NoTaskList(f"has items that are nested deeper than the limit of {MAX_DEPTH}")
        self._labels = [label for label in self._labels if label[0] < indent]
        title, mark = line[_markers_end(line, start) :] or line, box["mark"].strip()
        item = Item(
            id=name,
            title=title,
            line=line,
            is_open=not mark or mark[0] not in _TICKS,
            mark=(offset + box.start("mark"), offset + box.end("mark")),
            section=self.contents.sections[-1],
            parent=parent,
            is_numbered=bool(name or box["number"]),
            is_optional=bool(box["optional"]),
            is_struck=is_struck(title),
            labels=tuple(text for _, text in self._labels),
        )
        self.contents.items.append(item)
        self._open.append((indent, item))
        if name:
            self._by_id[name] = item
        return item


def _markers_end(line: str, start: int) -> int:
    return found.end() if (found := _MARKERS.match(line, start)) else start


def _task_headings(contents: Contents, heading_boxes: dict[Section, tuple[int, str]]) -> dict[Section, Item]:
    """Return an item for each heading that names one task, and not a group of tasks or a step of one."""
    named = {
        section: found
        for section in contents.sections
        if (found := _TASK_HEADING.match(section.title[:2000]))
    }
    boxes: dict[Section, list[Item]] = defaultdict(list)
    for box in contents.items:
        for section in box.section.path:
            boxes[section].append(box)
    steps = {section for section, found in named.items() if (found["word"] or "").lower() == "step"}
    groups = {above for section in named.keys() - steps for above in section.path[:-1]}
    groups.update(section for section in named if any(box.id.startswith("T") for box in boxes[section]))
    # A heading with no box may be a note on an item, or a step of a how-to beside the list.
    ids = {box.id for box in contents.items if box.line.startswith(box.id)}
    with_boxes = {(section.parent, found["word"]) for section, found in named.items() if boxes[section]}
    has_other_items = bool(named.keys() - steps) or not _only_verify(contents, steps)
    names: dict[Section, tuple[str, str]] = {}
    for section, found in named.items():
        name = found["number"] or found["id"]
        is_note = name in ids or (section in steps and has_other_items)
        if boxes[section] or (section.parent, found["word"]) in with_boxes or not is_note:
            names[section] = name, found["title"]
    if not named:
        names = {
            section: ("", section.title)
            for section, its in boxes.items()
            if section.level > 1 and all(_is_criterion_of(section, box) for box in its)
        }
    headings: dict[Section, Item] = {}
    for section, (name, rest) in names.items():
        if section in groups or any(other in headings for other in section.path):
            continue
        place, mark = heading_boxes.get(section, (0, ""))
        is_done = mark.lower() == "x" or (not mark and any(tick in section.title for tick in _TICKS[2:]))
        is_open = any(box.is_open for box in boxes[section]) if boxes[section] and not mark else not is_done
        title = words(_BOX_IN_HEADING.sub("", f" {rest}")) or section.title
        item = Item(name, title, section.title, is_open, (place, place + len(mark)), section, None, True)
        item.form, item.is_struck = Form.HEADING, is_struck(section.title) or is_struck(title)
        headings[section] = item
    return headings


def _only_verify(contents: Contents, steps: set[Section]) -> bool:
    """Return whether all boxes come after `steps`, and only say how to verify their result."""
    first = next((line.number for line in contents.lines if line.item), 0)
    is_after = not first or all(line.number < first for line in contents.lines if line.section in steps)
    return is_after and all(
        any(_OF_THE_RESULT.search(section.title) for section in box.section.path if section.level > 1)
        for box in contents.items
    )


def _is_criterion_of(section: Section, box: Item) -> bool:
    """Return whether a label or a heading directly under `section` makes `box` one of its criteria."""
    below = box.section.path[len(section.path) :]
    return any(map(_OF_ONE_TASK.fullmatch, [below[0].title] if below else box.labels))


def _put_under(headings: dict[Section, Item], contents: Contents) -> None:
    """Add the headings' items to `contents`, each as the parent of its boxes."""
    items: dict[Item, None] = {}
    names = {item.id for item in headings.values()}
    for line in contents.lines:
        if line.is_heading and line.section in headings:
            items[headings[line.section]] = None
        elif line.is_heading and "[ ]" in line.text:
            contents.unread.append(line.number)
        elif line.is_code and headings and (heading := _HEADING.match(line.text)):
            # A fence that was closed in the wrong place can swallow a whole task.
            found = _TASK_HEADING.match(heading[2])
            if found and (found["word"] or "").lower() == "task" and found["number"] not in {*names, "N"}:
                contents.unread.append(line.number)
        elif (box := line.item) and box not in items:
            box.parent = box.parent or next(filter(None, map(headings.get, box.section.path)), None)
            items[box] = None
    contents.items = list(items)
    contents.unread.sort()
