"""What the merge queue tells whoever watches it. These become events of the batch's journal."""

from kernel.audit import AuditRecord
from kernel.eventlog import stored_as
from kernel.evidence import OldTests
from lanes.events import CheckEnded


@stored_as("CandidateBuilt")
class CandidateBuilt:
    task_id: str
    commit: str
    parent: str
    checks: int


@stored_as("ChildLanded")
class TaskLanded:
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
    changed_tests: tuple[str, ...] = ()
    """The existing tests that it changes or deletes, and the files that decide how they run."""
    old_tests_fail: bool = False
    """A check fails with those files as they were, and a reviewer or a person has accepted that."""
    notes: str = ""
    rest: str = ""
    """What remains of its goal, for the next part."""
    is_reviewed: bool | None = None
    """None in older journals."""

    @classmethod
    def of(
        cls,
        record: AuditRecord,
        commit: str,
        grown: tuple[str, ...],
        merged: tuple[str, ...],
        is_inside_rollup: bool,
    ) -> "TaskLanded":
        old_tests = record.qa.old_tests or OldTests()
        receipt = record.proven_by, old_tests.paths, bool(old_tests.failed)
        said, is_reviewed = (record.notes, record.rest), record.review is not None
        return cls(record.task_id, commit, grown, merged, is_inside_rollup, *receipt, *said, is_reviewed)


@stored_as("HeadAdopted")
class HeadAdopted:
    """A person put commits on the batch branch, and `commit` is the last of them."""

    commit: str


@stored_as("CommitsLanded")
class CommitsLanded:
    """The head has the change of these commits, which people made. `name` is that of their `Change`."""

    name: str
    commits: tuple[str, ...]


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


LineEvent = TaskLanded | HeadAdopted | CommitsLanded
"""What changes the line of commits."""
Notice = CandidateBuilt | CheckEnded | CheckSuspended | RollupFailed
