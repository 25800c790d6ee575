"""`laneway tell` and `take`: a person steps in while a task's agent works. Each raises `Refusal`."""

from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coordinator.actions.decisions import (
    decide,
    lane_of,
    open_for_decisions,
    refuse_while_replayed,
    wrong_state,
)
from coordinator.actions.retry import check_note, without_secrets
from coordinator.batch.journal import Journal
from coordinator.batch.lookup import current_report
from coordinator.batch.report import Report, next_step
from coordinator.batch.runner_lock import has_runner, runner_lock
from coordinator.batch.state import ChildState
from coordinator.batch.task_lock import lock_task
from coordinator.batch.tasks import open_store
from coordinator.refusal import Reason, Refusal
from kernel.events import Decision, Restored, Verb
from kernel.failure import Cause
from kernel.record import TaskRecord


@dataclass(frozen=True)
class Taken:
    task_id: str
    lane: str
    conversation: tuple[str, ...]
    """The command that opens the agent's conversation, when run in the lane. Empty if it has none."""
    recovery_action: str
    manual: bool = False
    """The plan gives it to no agent."""


def tell(slug: str, task_id: str, text: str, *, cwd: Path | None = None) -> Report:
    """End the task's attempt, which counts as no failure, and give `text` to all its later ones.

    A task that is being checked, or is parked, goes back to its agent.
    """
    _check_text(text, f"laneway tell {slug} {task_id} 'TEXT'")
    with open_for_decisions(slug, cwd) as journal:
        decide(journal, task_id, partial(_telling, journal, without_secrets(journal, text)))
        return _unless_landed(journal, task_id)


def tell_all(slug: str, text: str, *, cwd: Path | None = None) -> Report:
    """Give `text` to every task that has not landed, as `tell` does.

    One that is parked or skipped stays so, and hears it when it is retried.
    """
    _check_text(text, f"laneway tell {slug} --all 'TEXT'")
    with open_for_decisions(slug, cwd) as journal:
        state, decision = journal.state, Decision(Verb.TELL, without_secrets(journal, text), is_for_all=True)
        heard = []

        def telling(record: TaskRecord) -> list[Decision]:
            task_id = record.intent.task_id
            if state.tasks[task_id].commit or record.is_reopened or record.intent.manual:
                return []
            heard.append(task_id)
            return [] if decision.note in record.notes[-1:] else [decision]  # Again, as after a kill.

        # One that lands in part meanwhile has a next part, which a second round finds.
        seen: set[str] = set()
        while left := [name for name, task in state.tasks.items() if not (task.commit or name in seen)]:
            for task_id in left:
                if task_id in state.tasks:
                    decide(journal, task_id, telling)
            seen.update(left)
        if not heard:
            action = f"laneway revise {slug} TASK --note 'TEXT'"
            raise Refusal(Reason.INVALID_REQUEST, "No task is left that an agent will work on.", action)
        return current_report(journal)


def _check_text(text: str, usage: str) -> None:
    check_note(text)
    if not text.strip():
        raise Refusal(Reason.INVALID_REQUEST, "The text is empty.", usage)


def _telling(journal: Journal, text: str, record: TaskRecord) -> list[Decision]:
    slug, task_id = journal.layout.slug, record.intent.task_id
    _require_still_to_land(journal, record, "told something")
    if record.intent.manual:
        action = f"Do it yourself, then `{next_step(slug, task_id, Cause.MANUAL)}`."
        detail = f"{task_id} is marked `manual`, so no agent is given it."
        raise Refusal(Reason.INVALID_REQUEST, detail, action)
    if record.parked_for is Cause.TAKEN:
        action = f"To give it back to the agent: laneway retry {slug} {task_id} --note 'TEXT'"
        raise Refusal(Reason.INVALID_REQUEST, f"A person has taken {task_id}.", action)
    return [Decision(Verb.TELL, text)]


def take(slug: str, task_id: str, *, cwd: Path | None = None) -> Taken:
    """Park the task as `taken`, and wait until nothing of Laneway's runs or writes in its lane."""
    with open_for_decisions(slug, cwd) as journal:
        instead = f"laneway tell {slug} {task_id} 'TEXT'"

        def taking(record: TaskRecord) -> list[Decision]:
            _require_still_to_land(journal, record, "taken")
            lane_of(journal, task_id, instead)
            return [] if record.parked_for is Cause.TAKEN else [Decision(Verb.TAKE)]

        decide(journal, task_id, taking)
        _end_orphans(journal)
        with lock_task(journal.layout, task_id):
            _unless_landed(journal, task_id)
            lane = lane_of(journal, task_id, instead)
            record = _tidy(journal, task_id, lane)
        if record.parked_for is not Cause.TAKEN:
            detail = f"{task_id} was retried while this command waited, so its lane is not yours."
            raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway take {slug} {task_id}")
        conversation = record.session.command if record.session else ()
        action = next_step(slug, task_id, Cause.TAKEN)
        return Taken(task_id, str(lane), conversation, action, record.intent.manual)


def _require_still_to_land(journal: Journal, record: TaskRecord, deed: str) -> None:
    task_id = record.intent.task_id
    _unless_landed(journal, task_id)
    if record.skipped:
        raise wrong_state(journal, task_id, f"a task that is still to land can be {deed}")
    refuse_while_replayed(journal, record)


def _unless_landed(journal: Journal, task_id: str) -> Report:
    """The branch decides, since a landing may be too far on to be called back."""
    report = current_report(journal)
    if any(task.task_id == task_id and task.state is ChildState.COMMITTED for task in report.children):
        action = f"laneway revise {journal.layout.slug} {task_id} --note 'TEXT'"
        raise Refusal(Reason.INVALID_REQUEST, f"{task_id} has landed.", action)
    return report


def _end_orphans(journal: Journal) -> None:
    """End the agents that a killed runner has left."""
    from lanes.processes.marks import batch_mark, end_marked

    if not (journal.state.ending or has_runner(journal.layout)):
        with suppress(Refusal), runner_lock(journal.layout):  # A runner that has just started ends them.
            end_marked(batch_mark(journal.layout.key))


def _tidy(journal: Journal, task_id: str, lane: Path) -> TaskRecord:
    """Undo what a killed `setup`, check or move left, or the next run would undo the person's work too."""
    layout = journal.layout
    with closing(open_store(layout, journal.state.tasks[task_id])) as store:
        if store.record.disturbed:
            # Here, since they are seldom needed and slow to import.
            from coordinator.running.lane_allocation import place_at
            from lanes.lane import restore_unopened

            restore_unopened(layout.open_repository(), place_at(layout, task_id, lane), store.record)
            store.apply(Restored())
        return store.record
