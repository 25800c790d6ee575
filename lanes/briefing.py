"""What a task's agents are told of the plan around it. `coordinator/running/briefing.py` chooses it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OtherTask:
    task_id: str
    state: str
    """In words."""
    goal: str
    """Its start, on one line."""


@dataclass(frozen=True)
class Delivered:
    """The work of a task that this one builds on. Its subject and notes are an agent's words."""

    task_id: str
    subject: str
    files: str
    notes: str


@dataclass(frozen=True)
class Briefing:
    context: str = ""
    """The plan's text for every task."""
    others: tuple[OtherTask, ...] = ()
    others_left_out: int = 0
    delivered: tuple[Delivered, ...] = ()
    handed_on: str = ""
    """For a later part: what the agent of the part before it said remains."""
    earlier_notes: tuple[tuple[str, str], ...] = ()
    """What people told the earlier parts, each after the question that it answers, if any."""
    continued_in: str | None = None
    """The next part, if that has begun already."""
    base: str | None = None
    """The commit on which the batch builds."""


NO_BRIEFING = Briefing()
