"""Each task's record, in its own kernel store, and the copy of it that the journal holds for the views.

Only `copy_for_views` makes that copy, and nothing decides from it. Whoever changes a record passes the change
through it, and each run starts by bringing the copy up to date. Blocking; raises `StoreCorrupt`.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from coordinator.batch import events
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState, Child, ChildState
from coordinator.plan import Task
from kernel import events as task
from kernel.eventlog import StoreCorrupt
from kernel.policy import Policy
from kernel.record import Phase, TaskRecord
from kernel.store import TaskStore
from lanes.events import AttemptFailed, ChildEscalated, FindingsChanged, FindingSummary

_STATES = {Phase.PARKED: ChildState.NEEDS_HUMAN, Phase.SETTLED: ChildState.SETTLED}


def open_store(layout: Layout, child: Child) -> TaskStore:
    path = layout.store(child.task.id)
    if child.attempts and not child.commit and not path.exists():
        raise StoreCorrupt(path, "has gone, and with it what the lane's files are based on")
    return TaskStore(path, child.task.intent)


def open_to_skip(layout: Layout, child: Child) -> TaskStore:
    """A store that is damaged is put aside, so that the rest of the batch can go on without its task."""
    try:
        return open_store(layout, child)
    except StoreCorrupt as error:
        if error.newer:
            raise
        path = layout.store(child.task.id)
        for each in path.parent.glob(f"{path.name}*"):
            each.rename(each.with_name(f"damaged-{time.time_ns()}-{each.name}"))
        return TaskStore(path, child.task.intent)


def read_record(layout: Layout, child: Child) -> TaskRecord:
    with closing(open_store(layout, child)) as store:
        return store.record


def read_records(layout: Layout, state: BatchState) -> dict[str, TaskRecord]:
    """Those of the children that have not landed."""
    return {task_id: read_record(layout, each) for task_id, each in state.children.items() if not each.commit}


def lift_old_skips(layout: Layout, new_tasks: Iterable[Task]) -> None:
    """A task that comes back into the plan is not skipped, although its store may say so."""
    for each in new_tasks:
        with closing(TaskStore(layout.store(each.id), each.intent)) as store:
            if store.record.skipped:
                store.apply(task.Decided(task.Decision(task.Verb.RETRY)))


def delivered(layout: Layout, child: Child) -> str | None:
    """The commit on its lane's branch with which a child landed."""
    return read_record(layout, child).delivered if child.commit else None


def state_of(record: TaskRecord) -> ChildState:
    """Of a task that has not landed, whatever became of its dependencies."""
    if record.skipped:
        return ChildState.SKIPPED
    if record.phase is Phase.PARKED or record.started:
        return _STATES.get(record.phase, ChildState.ENROLLED)
    return ChildState.PENDING


def states_of(state: BatchState, record_of: Callable[[str], TaskRecord]) -> dict[str, ChildState]:
    """Each child's state, from the line of commits, its record and its dependencies."""
    return state.with_dependencies(
        lambda child: ChildState.COMMITTED if child.commit else state_of(record_of(child.task.id))
    )


def grown_by(record: TaskRecord, policy: Policy) -> tuple[str, ...]:
    files = record.snapshot
    return policy.grown(record.intent, files.paths, files.rewritten) if files else ()


def copy_for_views(
    before: TaskRecord | Child, changes: Sequence[task.Event], record: TaskRecord, policy: Policy
) -> Iterator[events.Progress]:
    """What tells the views of `changes`, and takes them from `before` to `record`."""
    task_id, state = record.intent.task_id, state_of(record)
    if isinstance(before, Child):
        shown, shown_findings, shown_growth = before.shown_state, before.findings, before.grown
    else:
        shown, shown_findings, shown_growth = state_of(before), _findings(before), grown_by(before, policy)
    for change in changes:
        match change:
            case task.Started(ahead_on, needs):
                yield events.ChildStarted(task_id)
                if ahead_on:
                    yield events.ChildRanAhead(task_id, needs)
                shown = ChildState.ENROLLED
            case task.Failed(failure) if not record.is_ahead:
                yield AttemptFailed(task_id, failure)
            case task.Evicted(failure, _, is_free):
                yield events.ChildEvicted(task_id, failure, is_free)
            case task.Escalated() if record.failure:
                yield ChildEscalated(task_id, record.rung, record.failure.cause)
            case task.Decided(decision) if decision.verb is not task.Verb.SKIP:
                yield events.PersonDecided(task_id, decision)
    if (findings := _findings(record)) != shown_findings:
        yield FindingsChanged(task_id, findings)
    if record.agents_notes != (before.notes if isinstance(before, Child) else before.agents_notes):
        yield events.ChildNoted(task_id, record.agents_notes)
    grown = grown_by(record, policy)
    if (grown, record.exclusive) != (shown_growth, before.exclusive):
        yield events.ScopeChanged(task_id, grown, record.exclusive)
    if state is shown and (state is not ChildState.NEEDS_HUMAN or record.failure == before.failure):
        return
    if state is ChildState.PENDING or shown is ChildState.SKIPPED:
        yield events.ChildQueued(task_id)
    if state is ChildState.SKIPPED:
        yield events.ChildSkipped(task_id)
    elif state is ChildState.NEEDS_HUMAN and record.failure:
        yield events.ChildParked(task_id, record.failure)
    elif state is ChildState.SETTLED:
        yield events.ChildSettled(task_id, record.files.commit)
    elif state is ChildState.ENROLLED and not any(isinstance(each, task.Evicted) for each in changes):
        yield events.ChildStarted(task_id)


def _findings(record: TaskRecord) -> tuple[FindingSummary, ...]:
    return tuple(
        FindingSummary(each.id, each.claim, each.status(record.binding), each.review_round, each.waived)
        for each in record.findings
        if record.snapshot
    )
