"""Everything that can happen to one task. A kernel store is a list of these."""

from dataclasses import dataclass
from enum import StrEnum

from kernel.eventlog import stored_as
from kernel.evidence import Binding, CheckEvidence, FileChange, ReviewEvidence, Snapshot
from kernel.failure import Failure
from kernel.finding import Claim
from kernel.intent import Intent
from kernel.usage import Session


@stored_as("Enrolled")
class Enrolled:
    """Freezes the intent. A second one replaces it: the files stay and the evidence goes."""

    intent: Intent


@stored_as("Started")
class Started:
    """The scheduler gave it a slot."""

    ahead_on: str = ""
    """The head, if its agent is to run ahead: on that, and on the unchecked changes of `needs`."""
    needs: tuple[str, ...] = ()


@stored_as("Moved")
class Moved:
    """The lane is to hold `snapshot`, which has a new base. `conflicts` are the paths that did not merge."""

    snapshot: Snapshot
    conflicts: tuple[str, ...] = ()


@stored_as("Disturbed")
class Disturbed:
    """From here until `Restored`, what differs from the snapshot is not the executor's work."""


@stored_as("Restored")
class Restored:
    pass


@stored_as("FilesLost")
class FilesLost:
    """Its lane has gone and git has pruned its files, so it starts again from the head."""


@stored_as("AttemptStarted")
class AttemptStarted:
    pass


@stored_as("Described")
class Described:
    """The executor's commit message, notes and rest. Each stands until it changes that."""

    message: str
    notes: str = ""
    rest: str = ""


@stored_as("SessionBegan")
class SessionBegan:
    """Stored at once, so that the conversation is known even if the attempt is cut short."""

    session: Session


@stored_as("AttemptEnded")
class AttemptEnded:
    finished: bool
    """Whether the executor says that the files are ready."""
    session: Session | None = None
    remark: str = ""
    """Its last words. They decide nothing, but may tell a person why it changed no file."""


@stored_as("Snapshotted")
class Snapshotted:
    snapshot: Snapshot
    protected: tuple[FileChange, ...] = ()
    """The changes that alter or delete existing lines of protected files."""
    left_out: tuple[str, ...] = ()
    """Some of the files in its scope that are in the lane and not in the snapshot, such as ignored ones."""


@stored_as("Checked")
class Checked:
    evidence: CheckEvidence
    old_tests_failure: str = ""


@stored_as("Reviewed")
class Reviewed:
    evidence: ReviewEvidence
    claims: tuple[Claim, ...]
    complete: bool = True
    """If an angle gave no verdict, there is no evidence, but what the others found is kept."""


@stored_as("Failed")
class Failed:
    """A failed attempt. The task is parked if it is the `limit`th. It does not count if it ran ahead."""

    failure: Failure
    limit: int


@stored_as("Parked")
class Parked:
    failure: Failure


@stored_as("Settled")
class Settled:
    pass


@stored_as("Unsettled")
class Unsettled:
    """The rules have changed since the task settled, so its files are to be judged again."""


@stored_as("Outdated")
class Outdated:
    """The lane is to be moved: it lacks a dependency, or what it ran ahead of has passed."""


@stored_as("Unparked")
class Unparked:
    """The check that parked it had been broken by others, and is fixed. It is judged on the new head."""


@stored_as("Evicted")
class Evicted:
    """The guard turned the delivery down. The task is parked if it has had `rounds` repairs."""

    failure: Failure
    rounds: int
    is_free: bool = False
    """It conflicts with another task only because of overlap or growth. That counts as no repair."""


@stored_as("Reopened")
class Reopened:
    """The task had landed as `commit`, which is leaving the branch. `snapshot` is that commit's change."""

    commit: str
    snapshot: Snapshot
    is_unasked: bool = False
    """No person asked for the rebuild, so the task gets no new repair rounds."""


@dataclass(frozen=True)
class Absent:
    """A commit that has left the branch, and whose lines a lane may still hold."""

    name: str
    """Its task's id, or else its title."""
    commit: str
    paths: tuple[str, ...]


@stored_as("OthersLeft")
class OthersLeft:
    """These commits changed some of the task's files, and are not on the branch now."""

    commits: tuple[Absent, ...]


@stored_as("Escalated")
class Escalated:
    """It goes to the next agent of `escalation`. It is stored together with the event that parked it."""


class Verb(StrEnum):
    RETRY = "retry"
    SKIP = "skip"
    APPROVE = "approve"
    WAIVE = "waive"
    REFUTE = "refute"
    TELL = "tell"
    TAKE = "take"


@dataclass(frozen=True)
class Decision:
    verb: Verb
    note: str = ""
    finding_id: str | None = None
    binding: Binding | None = None
    """For a refutation: what the check passed on."""
    intent_hash: str | None = None
    """For an approval: the intent that the person saw."""
    changes: tuple[FileChange, ...] = ()
    """For an approval: the changes to protected lines. Without any, it is for the task's critical risk."""
    as_is: bool = False
    """For a retry: the lane's files go to the checks with no executor."""
    is_for_all: bool = False
    """For a `tell`: every task gets it, so it answers no question and lifts nothing that parked one."""

    @property
    def interrupts(self) -> bool:
        """Whether it ends the attempt under way."""
        return self.verb in (Verb.SKIP, Verb.TELL, Verb.TAKE)


@stored_as("Decided")
class Decided:
    decision: Decision
    serial: int = 0
    """Only format 1 numbered them."""


Event = (
    Enrolled
    | Started
    | Moved
    | Disturbed
    | Restored
    | FilesLost
    | AttemptStarted
    | Described
    | SessionBegan
    | AttemptEnded
    | Snapshotted
    | Checked
    | Reviewed
    | Failed
    | Parked
    | Settled
    | Unsettled
    | Outdated
    | Unparked
    | Evicted
    | Escalated
    | Reopened
    | OthersLeft
    | Decided
)
