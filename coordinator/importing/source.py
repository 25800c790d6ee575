"""What is to be imported, in one form for a list, a folder of Backlog.md and GitHub's issues."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from integration_guard.task_list import Item, Section

MAX_ITEMS = 2_000


@dataclass(frozen=True)
class SetAside:
    """An open item that no task does."""

    item: str
    why: str


@dataclass(frozen=True)
class Issue:
    number: int
    is_by_writer: bool
    """False if someone who may write to the repository has only labelled it."""


@dataclass(frozen=True)
class Source:
    name: str
    """What messages call it."""
    items: Sequence[Item]
    """In order, with those that are finished, and without those that are set aside."""
    find: Callable[[str], Item | None]
    """Returns the item that a plan means by a name."""
    title: str = ""
    context: str = ""
    task_list: str | None = None
    github_repository: str | None = None
    tag: str | None = None
    """Which of Taskmaster's lists it is, where the file has several."""
    sections: Sequence[Section] = ()
    general: Collection[Section] = ()
    """The sections whose prose is the `context`."""
    files: Mapping[Item, str] = field(default_factory=dict)
    """Where `task_list` is a folder, the file that has each item."""
    issues: Mapping[Item, Issue] = field(default_factory=dict)
    documents: Sequence[str] = ()
    """The specifications beside the list."""
    checks: Sequence[str] = ()
    """The commands that the list gives for all of its tasks."""
    is_ordered: bool = False
    """Whether its items are done from top to bottom, even those with no number."""
    set_aside: Sequence[SetAside] = ()
    warnings: Sequence[str] = ()


def issue_key(number: int) -> str:
    """Return what stands for an issue where an item of a list has its hash."""
    return f"#{number:08x}"
