"""`laneway skip`, `approve` and `stop`, and how any decision is stored. Each raises `Refusal`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from coordinator.batch.events import StopRequested
from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import current_report, open_batch, read_states, task_named, upgrade
from coordinator.batch.report import Report
from coordinator.batch.runner_lock import has_runner, wait_for_runner
from coordinator.batch.state import BatchTask
from coordinator.batch.tasks import copy_for_views, open_store, open_to_skip, read_record
from coordinator.readers.rules import read_floors
from coordinator.refusal import Reason, Refusal
from kernel.events import Decided, Decision, Verb
from kernel.failure import Cause
from kernel.intent import Intent, Risk, raised
from kernel.locks import file_lock
from kernel.record import TaskRecord
from kernel.store import TaskStore


def skip(slug: str, task_id: str, *, cwd: Path | None = None) -> Report:
    """Give up a task and its dependents. If it is running it is stopped. Its lane stays."""
    with open_for_decisions(slug, cwd) as journal:

        def open_unless_landed(layout: Layout, task: BatchTask) -> TaskStore:
            if task.commit:
                raise wrong_state(journal, task_id, "a task that has not landed can be skipped")
            return open_to_skip(layout, task)

        decide(journal, task_id, lambda _: [Decision(Verb.SKIP)], opener=open_unless_landed)
        return current_report(journal)


def approve(slug: str, task_id: str, *, cwd: Path | None = None) -> Report:
    """Let a critical task run, or let the change to protected lines land for which a task is parked.

    It holds for the task as it was last authorized, and for a protected change only as it is now.
    """
    with open_for_decisions(slug, cwd) as journal:
        decide(journal, task_id, partial(_approval, journal))
        return current_report(journal)


def _approval(journal: Journal, record: TaskRecord) -> list[Decision]:
    cause, intent, task_id = record.parked_for, record.intent, record.intent.task_id
    if journal.state.tasks[task_id].commit or record.skipped:
        raise wrong_state(journal, task_id, "a task that is still to land can be approved")
    if cause is Cause.PROTECTED_CHANGE:
        changes = record.protected
    elif cause is Cause.CRITICAL_RISK or (cause is None and _is_critical(journal, intent)):
        changes = ()
    else:
        raise wrong_state(journal, task_id, "a critical task, or a protected change, needs approval")
    return [Decision(Verb.APPROVE, intent_hash=intent.hash, changes=changes)]


def stop(slug: str, *, cwd: Path | None = None) -> Report:
    """Stop the batch if it is running, and wait until its agents and checks have ended."""
    with open_batch(slug, cwd) as journal:
        if has_runner(journal.layout):
            journal.append(StopRequested())
            wait_for_runner(journal.layout)
        return current_report(journal)


@contextmanager
def open_for_decisions(slug: str, cwd: Path | None) -> Iterator[Journal]:
    """Opens the batch's journal, and first migrates a batch that an older release stored."""
    with open_batch(slug, cwd) as journal:
        upgrade(journal)  # A runner of an older Laneway would not see decisions.
        yield journal


def decide(
    journal: Journal,
    task_id: str,
    choose: Callable[[TaskRecord], Sequence[Decision]],
    *,
    opener: Callable[[Layout, BatchTask], TaskStore] = open_store,
) -> TaskRecord:
    """Store the decisions that `choose` makes from the task's record, and return the new record.

    They are stored only on the very record that `choose` saw. If that has changed meanwhile, `choose` is
    called again, and may raise `Refusal`. The journal's copy wakes the runner, if there is one.
    """
    layout = journal.layout
    # Without the lock, two commands could write their copies in another order than their decisions.
    with file_lock(layout.journal.with_name("decisions.lock")):
        journal.catch_up()
        while True:
            task = task_named(journal.state, task_id)
            seen = task.planned, task.commit
            with closing(opener(layout, task)) as store:
                journal.catch_up()
                task = task_named(journal.state, task_id)
                if (task.planned, task.commit) != seen:
                    continue
                if not (changes := list(map(Decided, choose(store.record)))):
                    return store.record
                if store.apply_if_current(*changes):
                    journal.append(*copy_for_views(task, changes, store.record, journal.state.policy))
                    return store.record


def lane_of(journal: Journal, task_id: str, instead: str) -> Path:
    """Raises `Refusal`, with the action `instead`, if the task has no lane."""
    task = journal.state.tasks[task_id]
    if not (task.lane and read_record(journal.layout, task).snapshot):
        raise Refusal(Reason.INVALID_REQUEST, f"{task_id} has no lane yet.", instead)
    if not Path(task.lane).is_dir():
        raise Refusal(Reason.INVALID_REQUEST, f"The lane of {task_id}, {task.lane}, has gone.", instead)
    return Path(task.lane)


def _is_critical(journal: Journal, intent: Intent) -> bool:
    repository = journal.layout.open_repository()
    floors = read_floors(partial(repository.read_file, journal.state.base_head))
    return raised(intent.risk, floors, intent.paths) is Risk.CRITICAL


def refuse_while_replayed(journal: Journal, record: TaskRecord) -> None:
    task_id = record.intent.task_id
    is_due = record.is_reopened and not record.skipped
    if is_due and any(old.task_id == task_id for old in journal.state.reopened):
        detail = f"{task_id} has landed before, and its commit is about to land again with no agent."
        action = f"Once it has: laneway revise {journal.layout.slug} {task_id} --note 'TEXT'"
        raise Refusal(Reason.INVALID_REQUEST, detail, action)


def wrong_state(journal: Journal, task_id: str, rule: str) -> Refusal:
    slug, task = journal.layout.slug, journal.state.tasks[task_id]
    detail = f"{task_id} is {read_states(journal.layout, journal.state)[task_id]}. Only {rule}."
    action = f"laneway status {slug}"
    if task.commit and not task.is_found:
        action = (
            f"To change it: `laneway revise {slug} {task_id} --note 'WHAT TO CHANGE'`."
            f" To take it off the branch: `laneway drop {slug} {task_id}`."
        )
    return Refusal(Reason.INVALID_REQUEST, detail, action)
