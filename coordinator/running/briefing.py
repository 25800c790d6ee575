"""Choosing what a task's agents hear of the other tasks. Its size does not grow with the plan."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from trio.to_thread import run_sync

from coordinator.batch.layout import Layout
from coordinator.batch.state import RUNNING, BatchState, BatchTask, ChildState
from coordinator.batch.tasks import read_record
from coordinator.plan import Task
from integration_guard.old_commits import commit_named, paths_of
from kernel.eventlog import StoreCorrupt
from lanes.briefing import Briefing, Delivered, OtherTask
from lanes.git.repository import Repository
from lanes.text import listed, one_line, shortened

_MOST_OTHERS = 24
_MOST_DELIVERED = 6
_STATES = {
    ChildState.PENDING: "not started",
    ChildState.ENROLLED: "under way",
    ChildState.SETTLED: "about to land",
    ChildState.COMMITTED: "landed",
    ChildState.NEEDS_HUMAN: "waits for a person",
    ChildState.SKIPPED_BLOCKED: "not started",
    ChildState.SKIPPED: "given up",
}


async def briefing_for(task: Task, state: BatchState, layout: Layout, repository: Repository) -> Briefing:
    """Return the facts as they are now. Raises `GitError` or `OSError`."""
    plan, planned_id = state.plan, task.intent.planned_id
    parts = [batch_task for batch_task in state.tasks.values() if batch_task.intent.planned_id == planned_id]
    earlier, later = parts[: task.intent.part - 1], parts[task.intent.part :]
    others, left_out = _outline(task, state)
    built_on = list(islice(_dependencies(task, state.tasks), _MOST_DELIVERED))
    handed_on = state.rest_before(task)
    begun = (task.id for task in later[:1] if task.attempts or task.id in state.have_commits)
    continued_in, base = next(begun, None), state.base_head

    def read() -> Briefing:
        delivered = tuple(_delivered(batch_task, layout, repository) for batch_task in built_on)
        notes = tuple(
            dict.fromkeys(note for batch_task in earlier for note in _persons_notes(batch_task, layout))
        )
        return Briefing(plan.context, others, left_out, delivered, handed_on, notes, continued_in, base)

    return await run_sync(read)


def _outline(task: Task, state: BatchState) -> tuple[tuple[OtherTask, ...], int]:
    """Return the tasks that matter most to this one, in the plan's order, and how many are left out."""
    states, own = state.shown_states(), task.intent.planned_id
    places = {task.id: place for place, task in enumerate(state.plan.tasks)}
    last_parts = {batch_task.intent.planned_id: name for name, batch_task in state.tasks.items()}
    needs = state.plan.by_id.get(own, task).blocked_by

    def distance(other: Task) -> tuple[bool, bool, int]:
        is_linked = own in other.blocked_by or other.id in needs
        is_running = states[last_parts[other.id]] in RUNNING
        return not is_linked, not is_running, abs(places[other.id] - places.get(own, 0))

    def described(other: Task) -> OtherTask:
        last = last_parts[other.id]
        words = _STATES[states[last]]
        if last != other.id and states[last] is not ChildState.COMMITTED:
            words = f"landed in part, rest: {words}"
        if own in other.blocked_by:
            words += ", waits for yours"
        return OtherTask(other.id, words, one_line(other.intent.goal.strip().partition("\n\n")[0], 200))

    others = [task for task in state.plan.tasks if task.id != own]
    nearest = sorted(sorted(others, key=distance)[:_MOST_OTHERS], key=lambda task: places[task.id])
    return tuple(map(described, nearest)), len(others) - len(nearest)


def _dependencies(task: Task, tasks: Mapping[str, BatchTask]) -> Iterator[BatchTask]:
    """Yield the tasks that `task` needs, and then those that they need."""
    queue, seen = list(task.blocked_by), set(task.blocked_by)
    for name in queue:
        if batch_task := tasks.get(name):
            yield batch_task
            queue += (need for need in batch_task.blocked_by if need not in seen)
            seen.update(batch_task.blocked_by)


def _delivered(task: BatchTask, layout: Layout, repository: Repository) -> Delivered:
    """Blocking."""
    message, paths = "", tuple[str, ...]()
    if (landed := task.commit) and not task.is_found:
        commit = commit_named(repository, landed)
        message, paths = commit.message, paths_of(repository, commit)
    else:
        with suppress(StoreCorrupt):  # Its own job reports that.
            record = read_record(layout, task)
            message, paths = record.message, record.snapshot.paths if record.snapshot else ()
    ticks = task.intent.ticks
    files = listed([one_line(path, 100) for path in paths if not (ticks and path == ticks.path)], 10)
    subject = one_line(message.partition("\n")[0], 120)
    return Delivered(task.id, subject, shortened(files, 500), shortened(task.notes, 800))


def _persons_notes(task: BatchTask, layout: Layout) -> list[tuple[str, str]]:
    """Blocking."""
    try:
        record = read_record(layout, task)
    except StoreCorrupt:  # A task that has landed needs no store.
        return []
    return list(zip(record.questions, record.notes, strict=True))
