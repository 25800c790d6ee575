"""Other tools' task lists: their items, and where each says whether it is done. Pure."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from integration_guard.task_list.items import STATUS_ARROW, Form, Item, Line, NoTaskList, Section, words
from integration_guard.task_list.markdown import read_markdown
from integration_guard.task_list.records import read_records

__all__ = ["MAX_LIST_BYTES", "Form", "Item", "Line", "NoTaskList", "Section", "TaskList", "name_key"]

MAX_LIST_BYTES = 4 * 1024 * 1024
_CRITERIA = ("acceptance criteria", "definition of done")
"""The sections of a file of Backlog.md whose boxes are ticked with it."""


class TaskList:
    def __init__(self, text: str, *, first_rules: bool = False) -> None:
        """Raises `NoTaskList`.

        The `first_rules` know fewer kinds of item. Commits were ticked by them, and must still verify.
        """
        self.text, self._first_rules = text, first_rules
        self.is_json = bool(re.match(r"\ufeff?\s*(\{|\[\s*\{)", text))
        self.contents = (read_records if self.is_json else read_markdown)(text, first_rules)
        self.items = self.contents.items
        self._named: dict[str, list[Item]] = defaultdict(list)
        for item in self.items:
            if item.parent:
                item.parent.children.append(item)
        # Headings and files are named apart, so that they make no box's name ambiguous.
        wholes = (Form.HEADING, Form.FILE)
        self._name([item for item in self.items if item.form not in wholes])
        plain_names = set(self._named)
        self._name([item for item in self.items if item.form in wholes], plain_names)

    def _name(self, items: list[Item], taken: Iterable[str] = ()) -> None:
        titles, taken = Counter(words(item.title) for item in items), set(taken)
        seen: Counter[tuple[str, ...]] = Counter()
        for item in items:
            above = item.parent.title if item.parent and item.parent.form is item.form else ""
            title = words(item.title)
            place = (title, *(" ".join(re.findall(r"\w+", text)) for text in (item.section.title, above)))
            seen[place] += 1
            # It answers to both, so that its name still holds when its twin is deleted.
            alone, among_twins = _hash(title), _hash(*place, str(seen[place]))
            if item.form is Form.HEADING:
                alone, among_twins = _hash("heading", alone), _hash("heading", among_twins)
            elif item.form is Form.FILE:
                alone = among_twins = _hash("file", item.id.lower())
            item.key = alone if titles[title] == 1 else among_twins
            for name in {f"#{alone}", f"#{among_twins}", item.id, title} - taken:
                self._named[name].append(item)

    def find(self, name: str) -> Item | None:
        """The item with this `Item.name`, id or title. None unless there is exactly one."""
        found = self._named.get(name_key(name), [])
        return found[0] if len(found) == 1 else None

    def ticked(self, names: Iterable[str]) -> str:
        """The text with these items done, except any that still has a required item open beneath it."""
        given = {item: name for name in names if (item := self.find(name)) and item.is_open}
        named = set(given)
        boxes = (descendant for item in named if item.form is Form.FILE for descendant in item.descendants)
        criteria = [
            box for box in boxes if any(section.title.lower() in _CRITERIA for section in box.section.path)
        ]
        named.update(item for item in criteria if item.is_open and not item.is_struck)

        def is_settled(item: Item) -> bool:
            if (item.is_optional or item.is_struck) and not self._first_rules:
                return True
            return (item in named or not item.is_open) and all(map(is_settled, item.children))

        whole = (item for item in named if item.form is Form.FILE or all(map(is_settled, item.children)))
        due = [item for item in whole if any(item.mark)]
        text = self.text
        for item in sorted(due, key=lambda item: item.mark, reverse=True):
            text = text[: item.mark[0]] + _done_mark(item, given.get(item, "")) + text[item.mark[1] :]
        return text


def _done_mark(item: Item, name: str) -> str:
    status = name.rpartition(" #")[0].partition(STATUS_ARROW)[2] if item.form is Form.FILE else ""
    is_plain_yaml = re.fullmatch(r"(?:[^\W\d][\w ]*)?", status)
    return (status if is_plain_yaml else json.dumps(status, ensure_ascii=False)) or item.done_mark


def name_key(name: str) -> str:
    """The part of an item's name that counts."""
    return found[0] if (found := re.search(r"#[0-9a-f]{8}$", name)) else words(name)


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]
