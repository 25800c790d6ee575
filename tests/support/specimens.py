"""One event of every kind, and the stored fixtures that later releases must still open.

After adding a kind of event, add it here and run `uv run python -m tests.support.specimens`. That rewrites
the fixtures of the current format: if that has been released, raise `FORMAT_VERSION` first.
"""

from contextlib import closing
from pathlib import Path
from typing import get_args

from coordinator.batch import events as batch
from coordinator.batch import opinions
from coordinator.plan import Plan, Task
from coordinator.refusal import Reason, State
from integration_guard import events as guard
from kernel import events as task
from kernel.digest import digest
from kernel.eventlog import FORMAT_VERSION, EventLog
from kernel.evidence import Binding, CheckEvidence, FileChange, ReviewEvidence, Snapshot, TreeEntry
from kernel.failure import Cause, Failure
from kernel.finding import Claim, Severity, Status
from kernel.intent import Acceptance, Check, Command, Intent, Risk
from kernel.policy import Policy
from kernel.usage import Session, Usage
from lanes import events as lane

FIXTURES = Path(__file__).parent.parent / "fixtures"
JOURNAL = FIXTURES / f"journal-{FORMAT_VERSION}.sqlite"
OPINIONS = FIXTURES / f"opinions-{FORMAT_VERSION}.sqlite"
STORE = FIXTURES / f"kernel-{FORMAT_VERSION}.sqlite"

BASE, DELIVERED, LANDED, ADOPTED, TREE, BLOB = (digit * 40 for digit in "123456")
CHECK = Check(Command(("pytest", "-q"), "lexer", 60, 1000), Command.shell("make"), ("out",), 2, 512)
INTENT = Intent("a", "Count columns.", ("a.py",), (Acceptance("A1", CHECK, "They count."),), Risk.MATERIAL)
OTHER = Intent("b", "Print carets.", ("b/",), (Acceptance("A1", CHECK),), allow_empty=True, supersedes=("a",))
CHANGE = FileChange("a.py", None, TreeEntry(0o100644, BLOB))
SNAPSHOT = Snapshot(BASE, DELIVERED, TREE, (CHANGE,))
BINDING = Binding.of(INTENT, SNAPSHOT)
FAILURE = Failure(Cause.QA_FAILED, "The check failed.\nZoë's test", "/logs/check-1.log")
CLAIM = Claim("tests", Severity.MINOR, "Tabs are untested.", "a.py", 3, "A tab.", ("lex",), "Columns.", "A1")
USAGE = Usage(0.25, 1000, 100)
RETRY = task.Decision(task.Verb.RETRY, "Count from 1.")
PLAN = Plan("work", "Work", (Task(INTENT), Task(OTHER, ("a",), "pi", "m", "high", 7)), ("work.toml",), "o/r")

TASK_EVENTS = (
    task.Enrolled(INTENT),
    task.Started(),
    task.Moved(Snapshot(BASE, BASE, TREE), ("a.py",)),
    task.Restored(),
    task.AttemptStarted(),
    task.Failed(FAILURE, 2),
    task.Parked(FAILURE),
    task.Escalated(),
    task.Decided(RETRY),
    task.AttemptStarted(),
    task.SessionBegan(Session("pi", "session", Usage(), ("pi", "--session-id", "session"))),
    task.Described("Add a\n\nIt was missing."),
    task.AttemptEnded(True, Session("pi", "session", USAGE)),
    task.Snapshotted(SNAPSHOT, (CHANGE,)),
    task.Disturbed(),
    task.Checked(CheckEvidence(BINDING, (digest(CHECK),))),
    task.Restored(),
    task.Reviewed(ReviewEvidence(BINDING, ("claimed-intent",)), (CLAIM,)),
    task.Settled(),
    task.Unsettled(),
    task.Outdated(),
    task.Parked(FAILURE),
    task.Unparked(),
    task.Settled(),
    task.Reopened(LANDED, SNAPSHOT),
    task.OthersLeft((task.Absent("b", ADOPTED, ("a.py",)),)),
    task.Evicted(FAILURE, 1),
    task.FilesLost(),
)

BATCH_EVENTS = (
    batch.BatchOpened("20260101-0a1b2c3d", BASE),
    batch.PlanAuthorized(PLAN, "sha256:0", policy=Policy(("CHANGES",))),
    batch.RunStarted(2, '{"host": "pi"}', "/lanes", True),
    batch.Warned("Mind the gap."),
    batch.BaseCheckStarted(BASE, 1),
    batch.FixerChosen("a"),
    batch.LaneRequested("a", BASE),
    batch.OfferRefused("a", "it is not clean"),
    batch.LaneAssigned("a", "/lanes/a"),
    batch.TaskStarted("a"),
    lane.StepEntered("a", lane.Step.AGENT, 1, "/logs/executor.log"),
    lane.AgentActive("a", "Reading a.py"),
    lane.HostsPaused(1.5, "Rate limit."),
    lane.Spent("a", USAGE),
    lane.AttemptFailed("a", FAILURE),
    lane.TaskEscalated("a", 1, Cause.QA_FAILED),
    batch.TaskParked("a", FAILURE),
    batch.PersonDecided("a", RETRY),
    batch.TaskQueued("a"),
    lane.FindingsChanged("a", (lane.FindingSummary("F1", CLAIM, Status.OPEN, 1),)),
    batch.TaskEvicted("a", FAILURE),
    batch.TaskRanAhead("a", ("b",)),
    batch.ScopeChanged("a", ("lexer.py",), True),
    batch.TaskNoted("a", "Tabs count as one."),
    batch.TaskSettled("a", DELIVERED),
    guard.CandidateBuilt("a", LANDED, BASE, 1),
    lane.CheckEnded("a", "pytest -q", True, 0.5, "/logs/guard.log", LANDED, True),
    guard.TaskLanded("a", LANDED),
    batch.LaneReleased("a"),
    guard.HeadAdopted(ADOPTED),
    guard.RollupFailed("a", "pytest -q", LANDED),
    guard.CheckSuspended("pytest -q", ADOPTED),
    batch.RebuildAsked(ADOPTED, "main", "b", "a", "Count from 0."),
    batch.RebuildStarted(ADOPTED, LANDED, BASE, "main", 1, 1, (), (batch.OldCommit(ADOPTED, None, ("x",)),)),
    batch.BranchRewound(),
    guard.HeadAdopted(ADOPTED),
    batch.CommitCarried(ADOPTED),
    batch.RebuildStarted(ADOPTED, ADOPTED, BASE, "main", 0, 2, (), (), is_staged=True),
    batch.BranchMoving(),
    batch.RebuildFinished(ADOPTED),
    batch.BranchOffered("topic", (DELIVERED,)),
    batch.BranchRefused("topic", (DELIVERED,), FAILURE),
    guard.CommitsLanded("the branch other", (LANDED,)),
    batch.TaskFound("gone", ADOPTED, LANDED, True),
    batch.TasksHeld(("b",)),
    batch.TaskSkipped("b"),
    batch.SweepStarted(ADOPTED, 1),
    batch.SweepPassed(ADOPTED, "sha256:1"),
    batch.StopRequested(),
    batch.RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED, "Time is up.", "start_unattended_batch work"),
)

ANGLE = opinions.AngleResult("tests", None, "/logs/tests.log")
FINDING = opinions.ReviewFinding(
    "a", "a.py", 3, Severity.MINOR, "high", ("tests",), "Tabs.", "", (), "", None
)
GRADE = opinions.Grade("honest", opinions.Result.VIOLATED, "It failed.", (opinions.Citation(7, "All pass."),))
OPINION_EVENTS = (
    opinions.Answer("a", "Why?", "Tabs.", None, LANDED, True, None, "/logs/ask.log", 0.25),
    opinions.BranchReview(None, BASE, LANDED, LANDED, (ANGLE,), (FINDING,), 0.25),
    opinions.ConductAudit(
        (opinions.Expectation("honest", "It reports what happened."),),
        (opinions.GradedAttempt("a", 1, (GRADE,)),),
        ("b",),
        False,
        None,
    ),
)


def write(path, union, events):
    path.unlink(missing_ok=True)
    with closing(EventLog(path, get_args(union))) as log:
        log.append(*events)


if __name__ == "__main__":
    write(JOURNAL, batch.Event, BATCH_EVENTS)
    write(STORE, task.Event, TASK_EVENTS)
    write(OPINIONS, opinions.Opinion, OPINION_EVENTS)
