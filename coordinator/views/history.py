"""A batch's history, from its events. Times are on the batch's own clock, which stops between runs."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from coordinator.batch import events
from coordinator.batch.events import Event
from coordinator.batch.state import BatchState
from coordinator.views.wording import count, dollars, duration
from integration_guard.events import CandidateBuilt, TaskLanded
from kernel.eventlog import Entry
from kernel.failure import Cause, Failure
from kernel.usage import Usage
from lanes.events import AttemptFailed, CheckEnded, FindingsChanged, Spent, Step, StepEntered
from lanes.text import one_line

SETUP_STEPS = (Step.PROVISION, Step.SETUP)
# These may come long after a runner was killed, so they are no sign that it still ran.
_FROM_OTHERS = (
    *(events.BatchOpened, events.PlanAuthorized, events.RunStarted, events.LaneReleased),
    *(events.PersonDecided, events.TaskQueued, events.TaskSkipped, events.StopRequested, FindingsChanged),
    *(events.RebuildAsked, events.BranchOffered),
)
_ENDS_BATCH_CHECKS = (
    *(events.SweepPassed, events.SweepStarted, events.TaskStarted, events.RunEnded, events.RunStarted),
)
"""After any of these, a base check or a final sweep that was running is over."""


@dataclass(frozen=True)
class CheckRun:
    command: str
    start: float
    end: float


@dataclass
class Span:
    step: Step
    attempt: int
    start: float
    end: float | None = None
    failed: bool = False
    is_rework: bool = False
    """It came after the queue had turned the task down."""
    checks_ended: int = 0
    """Counts the task's own checks alone."""
    check_runs: list[CheckRun] = field(default_factory=list)
    """Every check that ran for the task, whoever's it was."""
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class FailedAttempt:
    attempt: int
    failure: Failure
    by_queue: bool
    repairs: list[Span] = field(default_factory=list)
    """The agent runs that followed, if the queue turned it down."""

    @property
    def is_conflict(self) -> bool:
        return self.by_queue and self.failure.cause is Cause.INTEGRATION_CONFLICT


@dataclass
class TaskTimeline:
    """The steps, checks and failures of one task."""

    spans: list[Span] = field(default_factory=list)
    checks: list[CheckEnded] = field(default_factory=list)
    failed_attempts: list[FailedAttempt] = field(default_factory=list)
    candidates: set[str] = field(default_factory=set)


def describe_rejection(failure: Failure) -> str:
    """Whole sentences. The further lines of a conflict name the other tasks; those of a check are its log."""
    lines = failure.detail.splitlines() if failure.paths else [failure.summary]
    return " ".join(f"{one_line(line, 300).removesuffix('.')}." for line in lines)


def describe_base_check(event: events.BaseCheckStarted) -> str:
    setup = f"setup (`{one_line(event.setup, 60)}`) and " if event.setup else ""
    return f"{setup}{count(event.checks, 'guard check')} on {event.commit[:12]}"


class History:
    """Give `on_event` to a journal as a listener."""

    def __init__(self) -> None:
        self.state = BatchState()
        self.timelines: dict[str, TaskTimeline] = defaultdict(TaskTimeline)
        self.base_check: events.BaseCheckStarted | None = None
        """The one that is running."""
        self.base_checks_passed = 0
        self.sweeps: list[Span] = []
        self.run_starts: list[float] = []
        self.settings_since = 0.0
        """When the first run with the present settings began."""
        self.began_at = 0.0
        """In seconds since the epoch."""
        self.seconds = 0.0
        self._clock_at: float | None = None
        self._open: dict[str, Span] = {}
        self._outside_lanes = 0.0
        self._run: events.RunStarted | None = None

    def on_event(self, entry: Entry[Event], state: BatchState) -> None:
        self.state, event = state, entry.event
        is_taken = isinstance(event, events.TaskParked) and event.failure.cause is Cause.TAKEN
        if not (is_taken or isinstance(event, _FROM_OTHERS)):
            self.advance(entry.at)
        if isinstance(event, _ENDS_BATCH_CHECKS):
            self.base_check = None
            if self.is_sweeping:
                self.sweeps[-1].end = self.seconds
        match event:
            case _ if (task_id := getattr(event, "task_id", None)) and task_id not in state.tasks:
                self._close(task_id)  # It was running when it left the plan.
            case events.PlanAuthorized():
                self._close(*(self._open.keys() - state.tasks.keys()))
            case events.BaseCheckStarted():
                self.base_check, self.base_checks_passed = event, 0
            case events.SweepStarted():
                self.sweeps.append(Span(Step.QUEUE, 0, self.seconds))
            case events.RunStarted():
                self._close(*self._open)
                self._clock_at, self.began_at = entry.at, self.began_at or entry.at
                self.run_starts.append(self.seconds)
                if event != self._run:
                    self._run, self.settings_since = event, self.seconds
            case events.RunEnded():
                self._close(*self._open)
                self._clock_at = None
            case StepEntered():
                self._enter(event)
            case CandidateBuilt(task_id, commit):
                self.timelines[task_id].candidates.add(commit)
            case Spent(task_id, usage) if task_id in self._open:
                self._open[task_id].usage += usage
            case CheckEnded():
                self._note_check(event)
            case AttemptFailed(task_id, failure) | events.TaskEvicted(task_id, failure):
                attempt, by_queue = state.tasks[task_id].attempts, type(event) is events.TaskEvicted
                self.timelines[task_id].failed_attempts.append(FailedAttempt(attempt, failure, by_queue))
                self._close(task_id, failed=True)
            case events.TaskParked(task_id):
                self._close(task_id, failed=not is_taken)
            case TaskLanded(task_id) | events.TaskFound(task_id) | events.TaskSkipped(task_id):
                self._close(task_id)

    def advance(self, now: float) -> None:
        """Bring the clock up to `now`, if a run is in progress."""
        if self._clock_at is not None and (passed := now - self._clock_at) > 0:
            self.seconds, self._clock_at = self.seconds + passed, now
            self._outside_lanes += 0 if self._open else passed

    @property
    def is_sweeping(self) -> bool:
        return bool(self.sweeps) and self.sweeps[-1].end is None

    def rejections(self) -> list[tuple[str, FailedAttempt]]:
        """The attempts that passed in a lane and failed in the queue, each with its task's id."""
        failed = (
            (i, attempt) for i, timeline in self.timelines.items() for attempt in timeline.failed_attempts
        )
        return [(task_id, attempt) for task_id, attempt in failed if attempt.by_queue]

    def describe_repair(self, failed: FailedAttempt) -> str:
        """What a rejection by the queue has cost, as a sentence. Empty if no agent has run since."""
        return f"Its agent ran again: {self._cost(failed.repairs)}." if failed.repairs else ""

    def cost_of_conflicts(self) -> str:
        """`2 more agent runs for 2 conflicts: 41s, $0.30`. Empty if there were none."""
        conflicts = [attempt for _, attempt in self.rejections() if attempt.is_conflict]
        if not (runs := [span for attempt in conflicts for span in attempt.repairs]):
            return ""
        extra = count(len(runs), "more agent run")
        return f"{extra} for {count(len(conflicts), 'conflict')}: {self._cost(runs)}"

    def _cost(self, spans: Collection[Span]) -> str:
        cost = sum((span.usage for span in spans), Usage()).cost_usd
        return ", ".join(filter(None, (duration(sum(map(self.length, spans))), dollars(cost))))

    def warnings(self) -> list[str]:
        return self.state.warning_texts

    def length(self, span: Span) -> float:
        return (self.seconds if span.end is None else span.end) - span.start

    def seconds_of(self, task_id: str) -> float:
        return sum(map(self.length, self.timelines[task_id].spans))

    @property
    def serial_seconds(self) -> float:
        """Return a low estimate of the time for the tasks that have landed, one at a time.

        Work that runs side by side slows itself down, so each check and each step of setup counts as long as
        its quickest run. Waits and repairs do not count.
        """
        landed = self.landed_timelines()
        quickest: dict[str, float] = {}
        for timeline in landed.values():
            runs = [(check.command, check.seconds) for check in timeline.checks if check.passed]
            runs += [(span.step, self.length(span)) for span in timeline.spans if span.step in SETUP_STEPS]
            for name, seconds in runs:
                quickest[name] = min(seconds, quickest.get(name, seconds))
        total = self._outside_lanes
        for task_id, timeline in landed.items():
            spans = [span for span in timeline.spans if not span.is_rework]
            checks = map(str, self.state.tasks[task_id].intent.descriptors)
            once = {*checks, *(span.step for span in spans if span.step in SETUP_STEPS)}
            total += sum(quickest.get(name, 0) for name in once)
            total += sum(self.length(span) for span in spans if span.step in (Step.AGENT, Step.REVIEW))
        return total

    def landed_timelines(self) -> dict[str, TaskTimeline]:
        """Return those of the tasks whose work is on the branch, by id."""
        return {task_id: self.timelines[task_id] for task_id, task in self.state.tasks.items() if task.commit}

    @property
    def seconds_saved(self) -> float:
        return max(self.serial_seconds - self.seconds, 0)

    def _enter(self, event: StepEntered) -> None:
        task_id, span = event.task_id, self._open.get(event.task_id)
        if span is None or (span.step, span.attempt) != (event.step, event.attempt):
            self._close(task_id)
            timeline = self.timelines[task_id]
            rejections = [attempt for attempt in timeline.failed_attempts if attempt.by_queue]
            span = Span(event.step, event.attempt, self.seconds, is_rework=bool(rejections))
            self._open[task_id] = span
            timeline.spans.append(span)
            if rejections and event.step is Step.REPAIR:
                rejections[-1].repairs.append(span)

    def _note_check(self, event: CheckEnded) -> None:
        if self.base_check and event.passed:
            self.base_checks_passed += 1
        if event.task_id:
            self.timelines[event.task_id].checks.append(event)
            intent = self.state.tasks[event.task_id].intent
            if span := self._open.get(event.task_id):
                span.check_runs.append(CheckRun(event.command, self.seconds - event.seconds, self.seconds))
            if span and event.command in map(str, intent.descriptors):
                span.checks_ended += 1

    def _close(self, *task_ids: str, failed: bool = False) -> None:
        for task_id in task_ids:
            if span := self._open.pop(task_id, None):
                span.end, span.failed = self.seconds, failed
