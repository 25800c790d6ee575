"""What the guard tells whoever watches it. These become events of the batch's journal."""

from kernel.eventlog import stored_as
from lanes.events import CheckEnded


@stored_as("CandidateBuilt")
class CandidateBuilt:
    task_id: str
    commit: str
    parent: str
    checks: int


@stored_as("ChildLanded")
class ChildLanded:
    task_id: str
    commit: str
    grown: tuple[str, ...] = ()
    """The paths beyond its scope that the commit changes."""
    merged: tuple[str, ...] = ()
    """The paths in which its change was merged with one that had landed meanwhile."""
    is_inside_rollup: bool = False
    """It landed together with the next commit. The branch never pointed to it, and never may."""
    proven_by: str | None = None
    """The hash of the check that fails without its change."""


@stored_as("HeadAdopted")
class HeadAdopted:
    """A person put commits on the batch branch, and `commit` is the last of them."""

    commit: str


@stored_as("CheckSuspended")
class CheckSuspended:
    """An earlier task's check already fails on the head, `commit`. Until it is fixed, others skip it."""

    command: str
    commit: str


@stored_as("RollupFailed")
class RollupFailed:
    """A check fails on a rollup from this task's `commit` on. That does not blame the task yet."""

    task_id: str
    command: str
    commit: str


Notice = CandidateBuilt | ChildLanded | HeadAdopted | CheckEnded | CheckSuspended | RollupFailed
