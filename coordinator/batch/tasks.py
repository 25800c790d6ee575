"""Each task's record, in its own kernel store, and the copy of it that the journal holds for the views.

Only `copy_for_views` makes that copy, and nothing decides from it. Whoever changes a record passes the change
through it, and each run starts by bringing the copy up to date. Blocking; raises `StoreCorrupt`.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from coordinator.batch import events
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState, BatchTask, ChildState
from coordinator.plan import Task
from kernel import events as task_events
from kernel.eventlog import StoreCorrupt
from kernel.policy import Policy
from kernel.record import Phase, TaskRecord
from kernel.store import TaskStore
from lanes.events import AttemptFailed, FindingsChanged, FindingSummary, TaskEscalated

_STATES = {Phase.PARKED: ChildState.NEEDS_HUMAN, Phase.SETTLED: ChildState.SETTLED}


def open_store(layout: Layout, task: BatchTask) -> TaskStore:
    path = layout.store(task.id)
    if task.attempts and not task.commit and not path.exists():
        raise StoreCorrupt(path, "has gone, and with it what the lane's files are based on")
    return TaskStore(path, task.intent)


def open_to_skip(layout: Layout, task: BatchTask) -> TaskStore:
    """A store that is damaged is put aside, so that the rest of the batch can go on without its task."""
    try:
        return open_store(layout, task)
    except StoreCorrupt as error:
        if error.newer:
            raise
        path = layout.store(task.id)
        for file in path.parent.glob(f"{path.name}*"):
            file.rename(file.with_name(f"damaged-{time.time_ns()}-{file.name}"))
        return TaskStore(path, task.intent)


def read_record(layout: Layout, task: BatchTask) -> TaskRecord:
    with closing(open_store(layout, task)) as store:
        return store.record


def read_records(layout: Layout, state: BatchState) -> dict[str, TaskRecord]:
    """Those of the tasks that have not landed."""
    return {task_id: read_record(layout, task) for task_id, task in state.tasks.items() if not task.commit}


def lift_old_skips(layout: Layout, new_tasks: Iterable[Task]) -> None:
    """A task that comes back into the plan is not skipped, although its store may say so."""
    for other in new_tasks:
        with closing(TaskStore(layout.store(other.id), other.intent)) as store:
            if store.record.skipped:
                store.apply(task_events.Decided(task_events.Decision(task_events.Verb.RETRY)))


def delivered(layout: Layout, task: BatchTask) -> str | None:
    """The commit on its lane's branch with which a task landed."""
    return read_record(layout, task).delivered if task.commit else None


def state_of(record: TaskRecord) -> ChildState:
    """Of a task that has not landed, whatever became of its dependencies."""
    if record.skipped:
        return ChildState.SKIPPED
    if record.phase is Phase.PARKED or record.started:
        return _STATES.get(record.phase, ChildState.ENROLLED)
    return ChildState.PENDING


def states_of(state: BatchState, record_of: Callable[[str], TaskRecord]) -> dict[str, ChildState]:
    """Each task's state, from the line of commits, its record and its dependencies."""
    return state.with_dependencies(
        lambda task: ChildState.COMMITTED if task.commit else state_of(record_of(task.id))
    )


def grown_by(record: TaskRecord, policy: Policy) -> tuple[str, ...]:
    files = record.snapshot
    return policy.grown(record.intent, files.paths, files.rewritten) if files else ()


def copy_for_views(
    before: TaskRecord | BatchTask, changes: Sequence[task_events.Event], record: TaskRecord, policy: Policy
) -> Iterator[events.Progress]:
    """What tells the views of `changes`, and takes them from `before` to `record`."""
    task_id, state = record.intent.task_id, state_of(record)
    if isinstance(before, BatchTask):
        shown, shown_findings, shown_growth = before.shown_state, before.findings, before.grown
    else:
        shown, shown_findings, shown_growth = state_of(before), _findings(before), grown_by(before, policy)
    for change in changes:
        match change:
            case task_events.Started(ahead_on, needs):
                yield events.TaskStarted(task_id)
                if ahead_on:
                    yield events.TaskRanAhead(task_id, needs)
                shown = ChildState.ENROLLED
            case task_events.Failed(failure) if not record.is_ahead:
                yield AttemptFailed(task_id, failure)
            case task_events.Evicted(failure, _, is_free):
                yield events.TaskEvicted(task_id, failure, is_free)
            case task_events.Escalated() if record.failure:
                yield TaskEscalated(task_id, record.rung, record.failure.cause)
            case task_events.Decided(decision) if decision.verb is not task_events.Verb.SKIP:
                yield events.PersonDecided(task_id, decision)
    if (findings := _findings(record)) != shown_findings:
        yield FindingsChanged(task_id, findings)
    if record.agents_notes != (before.notes if isinstance(before, BatchTask) else before.agents_notes):
        yield events.TaskNoted(task_id, record.agents_notes)
    grown = grown_by(record, policy)
    if (grown, record.exclusive) != (shown_growth, before.exclusive):
        yield events.ScopeChanged(task_id, grown, record.exclusive)
    if state is shown and (state is not ChildState.NEEDS_HUMAN or record.failure == before.failure):
        return
    if state is ChildState.PENDING or shown is ChildState.SKIPPED:
        yield events.TaskQueued(task_id)
    if state is ChildState.SKIPPED:
        yield events.TaskSkipped(task_id)
    elif state is ChildState.NEEDS_HUMAN and record.failure:
        yield events.TaskParked(task_id, record.failure)
    elif state is ChildState.SETTLED:
        yield events.TaskSettled(task_id, record.files.commit)
    elif state is ChildState.ENROLLED and not any(
        isinstance(change, task_events.Evicted) for change in changes
    ):
        yield events.TaskStarted(task_id)


def _findings(record: TaskRecord) -> tuple[FindingSummary, ...]:
    return tuple(
        FindingSummary(
            finding.id, finding.claim, finding.status(record.binding), finding.review_round, finding.waived
        )
        for finding in record.findings
        if record.snapshot
    )
