"""What a list says in so many words about which item needs which."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from coordinator.importing.mentions import prose_of
from integration_guard.task_list import Form, Item, Section

_STORY = r"(?:User Story |US ?-?|用户故事 ?|ユーザーストーリー ?)(\d+)"
_REFERENCE = re.compile(rf"(?<![A-Za-z])(?:{_STORY}|(T\d+[a-z]?)(?: ?(?:-|\u2013|\.\.|to|through) ?(T\d+))?)")
_NEEDS = r"depends? (?:up)?on|dependent on|blocked by|requires?|needs?|after|dependencies|deps|依赖于?|依存"
_CLAUSE = re.compile(
    rf"(?i)(?<!no )(?<!not )(?<![a-z])(?:{_NEEDS})(?![a-z])(.*?)(?= - |[.;] |\bbut\b|\bparallel|$)"
)
_NUMBERS = re.compile(
    r"(?i)(?:depends on|dependencies|blocked by|(?:after|requires)(?= tasks? ))[:*_ ]*"
    r"((?:(?:tasks? |and |[#, ])*+\d++(?:\.\d++)*+)+)(?![\w-]| [a-z])"
)
_COMES_FIRST = re.compile(r"(?i)\b(?:blocks?|before)\b|→|-+>|在(?=.*之前)")
_ABOUT_ORDER = re.compile(r"(?i)dependenc|依赖|依存")

Need = tuple[Sequence[Item], Sequence[Item]]
"""Items, and those that they wait for."""


def is_under_task_heading(item: Item) -> bool:
    """Return whether the item is a task's heading, or one of its steps."""
    return [*item.ancestors, item][0].form is Form.HEADING


def numbers_needed(line: str) -> list[str]:
    """Return the numbers in words such as `Depends on #3 and #4`."""
    return re.findall(r"\d{1,9}(?:\.\d+)*", " ".join(_NUMBERS.findall(line[:2000])))


def story_of(item: Item) -> str | None:
    """The number of the user story that the item's heading names."""
    if is_under_task_heading(item):
        return None
    found = (re.search(_STORY, section.title) for section in item.section.path if section.level > 1)
    return next((match[1] for match in found if match), None)


def _dependencies(item: Item) -> list[str]:
    names = value if isinstance(value := item.fields.get("dependencies"), list) else []
    return [str(name).removesuffix(".0") for name in names]


class StatedOrder:
    def __init__(self, items: Sequence[Item], sections: Sequence[Section]) -> None:
        self._items, self._sections = items, sections
        self._by_id: dict[str, list[Item]] = defaultdict(list)
        self._stories: dict[str | None, list[Item]] = defaultdict(list)
        for item in items:
            if not (item.parent and is_under_task_heading(item)):  # Each task has a step 1.
                self._by_id[item.id].append(item)
            self._stories[story_of(item)].append(item)
        self._places = {item: index for index, item in enumerate(items)}

    def needs(self) -> Iterator[Need]:
        for item in self._items:
            yield [item], self.needed_by(item)
        for section in self._sections:
            if any(_ABOUT_ORDER.search(other.title) for other in section.path if other.level > 1):
                for line in section.prose:
                    yield from self._in_line(line[:1000])

    def needed_by(self, item: Item) -> list[Item]:
        if item.fields:
            return [other for name in _dependencies(item) for other in self._named(item, name)]
        found = []
        for line in prose_of(item):
            found += [item for clause in _CLAUSE.findall(line) for item in self._references(clause)]
            found += [item for name in numbers_needed(line) for item in self._by_id[name]]
        return found

    def unknown(self) -> Iterator[tuple[Item, str]]:
        """Yield each open record with a dependency that is not in the list, and that one's name."""
        for item in (item for item in self._items if item.is_open and item.form is Form.RECORD):
            yield from ((item, name) for name in _dependencies(item) if not self._named(item, name))

    def waves(self) -> dict[Item, int]:
        """Kiro's groups of items that can run together, numbered in their order."""
        for section in self._sections:
            for block in re.findall(r"^ *```json\n(.*?)^ *```", "\n".join(section.prose), re.S | re.M):
                with suppress(ValueError, RecursionError, LookupError, TypeError):
                    waves = enumerate(json.loads(block, parse_float=str, parse_int=str)["waves"])
                    return {
                        item: n for n, wave in waves for name in wave["tasks"] for item in self._by_id[name]
                    }
        return {}

    def _named(self, item: Item, name: str) -> list[Item]:
        """In a subtask of Taskmaster's, a plain number is a sibling's."""
        siblings = self._by_id[f"{item.parent.id}.{name}"] if item.parent and "." not in name else []
        return siblings or self._by_id[name]

    def _in_line(self, line: str) -> Iterator[Need]:
        if "←" in line:
            yield from pairwise(map(self._references, line.split("←")))
        elif clause := _CLAUSE.search(line):
            subject = self._references(re.split(r"[:\uff1a]", line[: clause.start()])[0])
            yield subject, [item for text in _CLAUSE.findall(line) for item in self._references(text)]
        else:
            for first, then in pairwise(map(self._references, _COMES_FIRST.split(line))):
                yield then, first

    def _references(self, text: str) -> list[Item]:
        found: list[Item] = []
        for story, first, last in _REFERENCE.findall(text):
            if story:
                found += self._stories[story]
            elif last and self._by_id[first] and self._by_id[last]:
                start, end = (self._places[self._by_id[name][0]] for name in (first, last))
                found += self._items[start : end + 1]
            else:
                found += self._by_id[first]
        return found
