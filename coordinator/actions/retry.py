"""`laneway retry`: letting a parked or skipped task run again."""

from functools import partial
from pathlib import Path

from coordinator.actions.decisions import decide, lane_of, open_for_decisions, wrong_state
from coordinator.batch.journal import Journal
from coordinator.batch.lookup import current_report, own_state, read_states, task_named
from coordinator.batch.report import Report, next_step
from coordinator.batch.state import ChildState
from coordinator.batch.tasks import read_records, state_of
from coordinator.refusal import Reason, Refusal
from kernel.events import Decision, Verb
from kernel.failure import Cause
from kernel.record import TaskRecord
from lanes.text import listed

MAX_NOTE_LENGTH = 20_000
_RETRYABLE = (ChildState.NEEDS_HUMAN, ChildState.SKIPPED)


def retry(
    slug: str, task_id: str | None = None, *, note: str = "", as_is: bool = False, cwd: Path | None = None
) -> Report:
    """Let a parked or skipped task run again, or with no `task_id` every parked one. Raises `Refusal`.

    This starts nothing. It writes the decision to the task's record, and the running batch or the next run
    takes the task up. A parked task keeps its files, moves onto the batch's head, and has all its attempts
    and repair rounds again. `note` reaches the executor's prompt. The effect on the record is `_decided`
    in `kernel/record.py`. With `as_is` no executor runs: the lane's files go to the checks, and the task is
    parked again if they fail. A task that a person has taken is retried only by name.
    """
    check_note(note)
    if as_is and (note or task_id is None):
        detail = "--as-is is for one task, and no agent would read a note."
        raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway retry {slug} {task_id or 'TASK'} --as-is")
    with open_for_decisions(slug, cwd) as journal:
        decision = Decision(Verb.RETRY, without_secrets(journal, note), as_is=as_is)
        if task_id is not None:
            decide(journal, task_id, partial(_retry_by_name, journal, decision))
        else:
            for name in _parked(journal):
                decide(journal, name, lambda record: [decision] if _is_among_all(record) else [])
        return current_report(journal)


def _retry_by_name(journal: Journal, decision: Decision, record: TaskRecord) -> list[Decision]:
    slug, task_id = journal.layout.slug, record.intent.task_id
    if journal.state.tasks[task_id].commit or state_of(record) not in _RETRYABLE:
        if blocker := _blocker_of(journal, task_id):
            detail = f"{task_id} waits for {blocker}, and runs once that has landed."
            raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway retry {slug} {blocker}")
        raise wrong_state(journal, task_id, "a parked or skipped task can be retried")
    if decision.as_is:
        lane_of(journal, task_id, f"laneway retry {slug} {task_id}")
        if record.disturbed:
            detail = f"The lane of {task_id} is not as its record has it: a run left it half-changed."
            action = f"`laneway take {slug} {task_id}` puts it right. Make your changes after that."
            raise Refusal(Reason.INVALID_REQUEST, detail, action)
    return [decision]


def without_secrets(journal: Journal, note: str) -> str:
    """Return a person's note with each secret's name in its place. The agent has the value already."""
    if not note:
        return note
    from coordinator.preparation.prepared_run import setup_and_secrets  # It is slow to import.

    return setup_and_secrets(journal.layout.open_repository(), journal.state)[1].mask(note)


def check_note(note: str) -> None:
    """Raises `Refusal`."""
    if len(note) > MAX_NOTE_LENGTH:
        action = "Put the rest into a file, and name that."
        raise Refusal(Reason.INVALID_REQUEST, f"A note may have {MAX_NOTE_LENGTH} characters.", action)


def _is_among_all(record: TaskRecord) -> bool:
    return record.parked_for not in (None, Cause.TAKEN) and not record.skipped


def _parked(journal: Journal) -> list[str]:
    slug, records = journal.layout.slug, read_records(journal.layout, journal.state)
    if chosen := [task_id for task_id, record in records.items() if _is_among_all(record)]:
        return chosen
    if not (
        taken := [task_id for task_id, record in records.items() if record.parked_for and not record.skipped]
    ):
        raise Refusal(Reason.INVALID_REQUEST, "No task is parked.", f"laneway status {slug}")
    detail = f"--all leaves out the tasks that a person has taken: {listed(taken)}"
    raise Refusal(Reason.INVALID_REQUEST, detail, next_step(slug, taken[0], Cause.TAKEN))


def _state(journal: Journal, task_id: str) -> ChildState:
    return own_state(journal.layout, journal.state, task_named(journal.state, task_id))


def _blocker_of(journal: Journal, task_id: str) -> str | None:
    """Returns a parked or skipped task that this one depends on, however indirectly."""
    states = read_states(journal.layout, journal.state)
    if states[task_id] not in (ChildState.SKIPPED_BLOCKED, ChildState.SKIPPED):
        return None
    stuck = (ChildState.SKIPPED_BLOCKED, *_RETRYABLE)
    while _state(journal, task_id) not in _RETRYABLE:
        task_id = next(need for need in journal.state.tasks[task_id].blocked_by if states[need] in stuck)
    return task_id
