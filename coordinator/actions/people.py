"""What a person can do to a batch, while it runs or between runs. Each raises `Refusal`."""

import os
from functools import partial
from pathlib import Path

from coordinator.batch.decisions import decide, foreseen
from coordinator.batch.events import ChildSkipped, PersonDecided, StopRequested
from coordinator.batch.journal import Journal
from coordinator.batch.lock import has_runner, wait_for_runner
from coordinator.batch.lookup import child_named, current_report, open_batch
from coordinator.batch.report import Report
from coordinator.batch.state import DONE, BatchState, ChildState
from coordinator.readers.rules import read_floors
from coordinator.refusal import Reason, Refusal
from kernel.events import Decision, Verb
from kernel.failure import Cause
from kernel.intent import Intent
from kernel.risk import Risk, raised
from lanes.git.repository import Repository

MAX_NOTE_LENGTH = 20_000
_RETRYABLE = (ChildState.NEEDS_HUMAN, ChildState.SKIPPED)


def retry(slug: str, task_id: str | None = None, *, note: str = "", cwd: Path | None = None) -> Report:
    """Make a parked or skipped child runnable again, or with no `task_id` every parked one.

    `note` reaches the executor's prompt.
    """
    if len(note) > MAX_NOTE_LENGTH:
        action = "Put the rest into a file, and name that."
        raise _unfit(f"A note may have {MAX_NOTE_LENGTH} characters.", action)
    with open_batch(slug, cwd) as journal:
        children = journal.state.children
        if task_id is None:
            chosen = [each for each, child in children.items() if child.own_state is ChildState.NEEDS_HUMAN]
            if not chosen:
                raise _unfit("No child is parked.", f"laneway status {slug}")
        elif child_named(journal.state, task_id).own_state in _RETRYABLE:
            chosen = [task_id]
        elif cause := _held_up_by(journal.state, task_id):
            detail = f"{task_id} waits for {cause}, and runs once that has landed."
            raise _unfit(detail, f"laneway retry {slug} {cause}")
        else:
            raise _not_now(journal, task_id, "a parked or skipped child can be retried")
        journal.append(*(PersonDecided(each, Decision(Verb.RETRY, note), unparks=True) for each in chosen))
        return current_report(journal)


def skip(slug: str, task_id: str, *, cwd: Path | None = None) -> Report:
    """Give up a child and its dependents. If it is at work it is stopped. Its lane stays."""
    with open_batch(slug, cwd) as journal:
        if child_named(journal.state, task_id).commit:
            raise _not_now(journal, task_id, "a child that has not landed can be skipped")
        journal.append(ChildSkipped(task_id))
        return current_report(journal)


def approve(slug: str, task_id: str, *, cwd: Path | None = None) -> Report:
    """Let a critical child run, or let the change to protected lines land for which a child is parked.

    It holds for the task as it was last authorized, and for a protected change only as it is now.
    """
    with open_batch(slug, cwd) as journal:
        child = child_named(journal.state, task_id)
        cause, intent = child.failure and child.failure.cause, child.task.intent
        if child.own_state in DONE:
            raise _not_now(journal, task_id, "a child that is still to land can be approved")
        if cause is Cause.PROTECTED_CHANGE:
            changes = foreseen(journal, child).protected
        elif cause is Cause.CRITICAL_RISK or (cause is None and _is_critical(journal, intent)):
            changes = ()
        else:
            raise _not_now(journal, task_id, "a critical child, or a protected change, needs approval")
        decide(journal, child, Decision(Verb.APPROVE, intent_hash=intent.hash, changes=changes))
        return current_report(journal)


def stop(slug: str, *, cwd: Path | None = None) -> Report:
    """Stop the batch if it is running, and wait until its agents and checks have ended."""
    with open_batch(slug, cwd) as journal:
        if has_runner(journal.layout):
            journal.append(StopRequested())
            wait_for_runner(journal.layout)
        return current_report(journal)


def _held_up_by(state: BatchState, task_id: str) -> str | None:
    """A parked or skipped child that this one depends on, however indirectly."""
    standings, child = state.standings(), state.children[task_id]
    if standings[task_id] not in (ChildState.SKIPPED_BLOCKED, ChildState.SKIPPED):
        return None
    stuck = (ChildState.SKIPPED_BLOCKED, *_RETRYABLE)
    while child.own_state not in _RETRYABLE:
        child = next(state.children[each] for each in child.task.blocked_by if standings[each] in stuck)
    return child.task.id


def _is_critical(journal: Journal, intent: Intent) -> bool:
    repository = Repository(journal.layout.location, os.environ)
    floors = read_floors(partial(repository.read_file, journal.state.base_head))
    return raised(intent.risk, floors, intent.paths) is Risk.CRITICAL


def _not_now(journal: Journal, task_id: str, rule: str) -> Refusal:
    state = journal.state.standings()[task_id]
    return _unfit(f"{task_id} is {state}. Only {rule}.", f"laneway status {journal.layout.slug}")


def _unfit(detail: str, action: str) -> Refusal:
    return Refusal(Reason.INVALID_REQUEST, detail, action)
