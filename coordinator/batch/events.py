"""The events of a batch's journal. Those that lanes and the guard report are defined beside them."""

from dataclasses import dataclass

from coordinator.plan import Plan
from coordinator.refusal import Reason, State
from integration_guard import events as guard
from kernel.eventlog import stored_as
from kernel.events import Decision
from kernel.failure import Failure
from kernel.policy import Policy
from lanes import events as lane


@dataclass(frozen=True)
class OldCommit:
    """A commit that a rebuild has taken off the branch."""

    commit: str
    task_id: str | None
    """None for a person's."""
    paths: tuple[str, ...]
    is_revised: bool = False
    """Its task is to change it, so a base that has this version does not have the task."""


@stored_as("BatchOpened")
class BatchOpened:
    batch_id: str
    base_head: str
    base_ref: str | None = None
    """The branch that it began from."""


@stored_as("RunStarted")
class RunStarted:
    max_parallel: int
    flags: str
    """As JSON: the flags that a resumed batch keeps."""
    lanes_folder: str
    external_steward: bool = False
    strictness: str = ""
    """As JSON: how strictly this run judges, from whichever source."""
    reuses_lanes: bool = False
    keeps_caches: bool = False
    confinement: str | None = None
    """The mechanism that confines its jobs."""
    settings: str = ""
    """As JSON: all of them. None holds a secret."""
    budgets: str = "{}"
    """As JSON: those that it was given as flags."""


@stored_as("PlanAuthorized")
class PlanAuthorized:
    plan: Plan
    digest: str
    shared_paths: tuple[str, ...] = ()
    """Format 1 had this in place of `policy`."""
    policy: Policy | None = None
    run: RunStarted | None = None
    """The last run's record from now on, if `apply` has changed its settings."""


@stored_as("RunEnded")
class RunEnded:
    state: State
    reason: Reason | None = None
    detail: str | None = None
    recovery_action: str | None = None


@stored_as("LaneRequested")
class LaneRequested:
    task_id: str
    base_head: str


@stored_as("OfferRefused")
class OfferRefused:
    task_id: str
    detail: str


@stored_as("LaneAssigned")
class LaneAssigned:
    """If `path` was a landed task's lane, it is so no longer."""

    task_id: str
    path: str


@stored_as("LaneReleased")
class LaneReleased:
    task_id: str


@stored_as("BaseCheckStarted")
class BaseCheckStarted:
    """`guard_checks` are tried on the head before any agent is paid."""

    commit: str
    checks: int
    setup: str = ""


@stored_as("SweepStarted")
class SweepStarted:
    commit: str
    checks: int


@stored_as("SweepPassed")
class SweepPassed:
    commit: str
    checks_hash: str


@stored_as("Warned")
class Warned:
    text: str
    is_repeated: bool = False
    """Each run gives it again for as long as it holds."""


@stored_as("FixerChosen")
class FixerChosen:
    """This task is to fix the guard checks that fail. In this run, no other starts until it has landed."""

    task_id: str


@stored_as("StopRequested")
class StopRequested:
    pass


@stored_as("TasksHeld")
class TasksHeld:
    """The plan's file has changed, so these do not start until it is authorized."""

    task_ids: tuple[str, ...] = ()


@stored_as("ChildFound")
class TaskFound:
    """The head, `commit`, has the task's change already. So it has landed, with no commit of its own."""

    task_id: str
    commit: str
    old_commit: str | None = None
    """The commit with which it had landed before."""
    is_retired: bool = False
    """Older journals have this. It is ignored: a found task's checks count as any other's."""
    rest: str | None = None
    """What remains of its goal. None if that is as when it last landed."""


@stored_as("RebuildAsked")
class RebuildAsked:
    """A person's `sync`, `drop` or `revise`, or the run's own request to take out a broken commit."""

    onto: str | None = None
    onto_ref: str | None = None
    dropped: str | None = None
    """A task, or a person's commit."""
    revised: str | None = None
    note: str = ""
    failure: Failure | None = None
    """Why the commit of `revised` is broken. None if a person has asked."""


@stored_as("RewindStarted")
class RebuildStarted:
    """The line goes back to `head`, which serves the first `requests`. The branch stays at `old_head`."""

    old_head: str | None
    """None if a person has deleted the branch."""
    head: str
    base: str
    base_ref: str | None
    requests: int
    kept: int
    """How many steps of the line stay."""
    found: tuple[TaskFound, ...]
    reopened: tuple[OldCommit, ...]
    """What is to land again, in order."""
    dropped: tuple[OldCommit, ...] = ()
    is_staged: bool = False
    """False in format 2, which moved the branch back at once and then wrote `BranchRewound`."""


@stored_as("BranchMoving")
class BranchMoving:
    """The branch is about to move to the end of the rebuilt line."""


@stored_as("RebuildFinished")
class RebuildFinished:
    """The branch has moved to the end of the rebuilt line."""

    head: str


@stored_as("BranchOffered")
class BranchOffered:
    """`laneway land` has put a branch in line. It replaces an earlier offer of that name."""

    name: str
    commits: tuple[str, ...]


@stored_as("BranchRefused")
class BranchRefused:
    name: str
    commits: tuple[str, ...]
    failure: Failure


@stored_as("BranchRewound")
class BranchRewound:
    """Only format 2 wrote this."""


@stored_as("CommitCarried")
class CommitCarried:
    """Format 2 had this in place of `CommitsLanded`."""

    commit: str


# The views' copy of what happened to a task's record: see `tasks.copy_for_views`.


@stored_as("ChildQueued")
class TaskQueued:
    task_id: str


@stored_as("ChildStarted")
class TaskStarted:
    task_id: str


@stored_as("ChildRanAhead")
class TaskRanAhead:
    """Its agent starts on the files of `needs`, or else on a base, that are still being checked."""

    task_id: str
    needs: tuple[str, ...] = ()


@stored_as("ChildSettled")
class TaskSettled:
    task_id: str
    commit: str
    """On its lane's branch."""


@stored_as("ChildEvicted")
class TaskEvicted:
    task_id: str
    failure: Failure
    is_free: bool = False
    """It is a conflict of overlap or growth, which uses up no repair round."""


@stored_as("ScopeChanged")
class ScopeChanged:
    task_id: str
    grown: tuple[str, ...] = ()
    exclusive: bool = False


@stored_as("ChildNoted")
class TaskNoted:
    task_id: str
    notes: str = ""


@stored_as("ChildParked")
class TaskParked:
    task_id: str
    failure: Failure


@stored_as("ChildSkipped")
class TaskSkipped:
    task_id: str


@stored_as("PersonDecided")
class PersonDecided:
    task_id: str
    decision: Decision
    unparks: bool = False
    """Format 1 had this in place of `TaskQueued`."""


TaskCopy = (
    TaskQueued | TaskStarted | TaskSettled | TaskEvicted | TaskParked | TaskSkipped | PersonDecided
) | (TaskRanAhead | ScopeChanged | TaskNoted | lane.AttemptFailed | lane.FindingsChanged)
Event = (
    (BatchOpened | PlanAuthorized | RunStarted | RunEnded | StopRequested | Warned)
    | (BaseCheckStarted | FixerChosen | SweepStarted | SweepPassed)
    | (TasksHeld | TaskFound | RebuildAsked | RebuildStarted | BranchMoving | RebuildFinished)
    | (BranchOffered | BranchRefused | BranchRewound | CommitCarried)
    | (LaneRequested | OfferRefused | LaneAssigned | LaneReleased)
    | TaskCopy
    | lane.Notice
    | guard.Notice
    | guard.LineEvent
)
Progress = TaskCopy | lane.Notice | guard.Notice | Warned | OfferRefused
"""The events that a kill may lose. They are written before any later event of another kind."""
