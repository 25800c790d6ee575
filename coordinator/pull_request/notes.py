"""Feedback as a revision's note. The note names its ids, so one write revises and marks them handled."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from coordinator.batch import events
from coordinator.batch.state import BatchState
from kernel.eventlog import Entry
from lanes.templating import templates_in

Kind = Literal["thread", "review", "ci"]

_FIRST_LINE = re.compile(r"Feedback ((?:[0-9a-f]{8} )+)on pull request \d+\.\n")
_TEMPLATES = templates_in("coordinator.pull_request")


@dataclass(frozen=True, kw_only=True)
class Feedback:
    id: str
    """Of a thread, that of its last comment, so that a new reply is new feedback."""
    kind: Kind
    number: int = 0
    """Of its pull request."""
    where: str
    """`path:line`, or the name of a check."""
    author: str | None = None
    url: str
    summary: str
    text: str = ""
    """What the executor is shown."""
    task_ids: tuple[str, ...] = ()
    why_not: str | None = None
    """Why no task gets it now."""


def feedback_id(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:8]


def note_for(items: Sequence[Feedback]) -> str:
    return _TEMPLATES.get_template("note.md").render(items=items, number=items[0].number)


@dataclass
class HandledFeedback:
    """Collects from a journal the ids of the feedback that has become revisions."""

    ids: set[str] = field(default_factory=set)

    def on_event(self, entry: Entry[events.Event], _: BatchState) -> None:
        if isinstance(entry.event, events.RebuildAsked) and (found := _FIRST_LINE.match(entry.event.note)):
            self.ids.update(found[1].split())
