"""What every kind of task list is read into: items, under sections."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

MAX_DEPTH = 20
STATUS_ARROW = " -> "
"""In `SHOP-1 -> Served #1a2b3c4d`, it gives the status that a project of Backlog.md has in place of Done."""


class NoTaskList(ValueError):
    """The message follows the file's name."""


class Form(Enum):
    """How the list writes an item."""

    BOX = auto()
    HEADING = auto()
    """Such as `### Task 1: Export`. The boxes beneath it are its steps."""
    FILE = auto()
    """A file of Backlog.md. Its criteria are ticked with it."""
    RECORD = auto()
    """An object in JSON."""


@dataclass(eq=False)
class Section:
    title: str = ""
    level: int = 0
    parent: "Section | None" = None
    prose: list[str] = field(default_factory=list)
    """Its lines that belong to no box."""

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
    form: Form = Form.BOX
    done_mark: str = "x"
    """What a tick writes at `mark`."""
    is_optional: bool = False
    is_struck: bool = False
    labels: tuple[str, ...] = ()
    """The lines that introduce it without being headings, such as `**Later**` or a bullet with no box."""
    details: list[str] = field(default_factory=list)
    children: list["Item"] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """Of a record or a file, under Taskmaster's names."""
    key: str = ""
    """A hash of its title: it stays when the item is moved or renumbered, but not when it is reworded."""

    @property
    def ancestors(self) -> list["Item"]:
        return [*self.parent.ancestors, self.parent] if self.parent else []

    @property
    def descendants(self) -> Iterator["Item"]:
        for task in self.children:
            yield task
            yield from task.descendants

    @property
    def name(self) -> str:
        """How a plan names it. The part before `#` is for people, but for a status after an arrow."""
        status = f"{STATUS_ARROW}{self.done_mark}" * (self.form is Form.FILE and self.done_mark != "Done")
        return f"{self.id or ' '.join(self.title.split()[:5])[:40].strip()}{status} #{self.key}"


@dataclass(frozen=True)
class Line:
    """A line of Markdown that is in no comment."""

    number: int
    text: str
    section: Section
    item: Item | None = None
    """The box that it starts or continues."""
    is_code: bool = False
    is_heading: bool = False


@dataclass
class Contents:
    items: list[Item] = field(default_factory=list)
    """In the file's order."""
    sections: list[Section] = field(default_factory=lambda: [Section()])
    lines: list[Line] = field(default_factory=list)
    title: str = ""
    unclosed: str | None = None
    """A fence or comment that is never closed, and hides items."""
    unread: list[int] = field(default_factory=list)
    """The lines that look like an open item, and are none."""


def words(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
