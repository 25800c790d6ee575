"""`laneway sync`, `drop` and `revise`. Each asks for a rebuild, which the running batch or the next run does.

Each raises `Refusal`.
"""

from functools import partial
from pathlib import Path

from coordinator.actions.decisions import open_for_decisions, refuse_while_replayed
from coordinator.actions.retry import check_note, without_secrets
from coordinator.batch.base_branch import began_from, branch_named, tip_of
from coordinator.batch.events import RebuildAsked
from coordinator.batch.journal import Journal
from coordinator.batch.lookup import (
    current_report,
    own_state,
    persons_commits,
    read_states,
    returning,
    task_named,
)
from coordinator.batch.report import Report
from coordinator.batch.state import BatchState, ChildState
from coordinator.batch.tasks import read_record
from coordinator.parts import with_parts
from coordinator.plan import run_command
from coordinator.preparation.prepared_run import prepare_run
from coordinator.readers.rules import read_floors, read_no_touch
from coordinator.refusal import Reason, Refusal
from kernel.record import TaskRecord
from lanes.text import listed, one_line

_IDLE = (ChildState.NEEDS_HUMAN, ChildState.SKIPPED)


def sync(slug: str, ref: str | None = None, *, cwd: Path | None = None) -> Report:
    """Rebuild the batch on `ref` as it is now: by default, the branch that the batch began from."""
    with open_for_decisions(slug, cwd) as journal:
        layout, state = journal.layout, journal.state
        repository = layout.open_repository()
        ref = ref or state.base_ref or began_from(repository, layout)
        onto, action = ref and tip_of(repository, ref), f"Name a branch, as in `laneway sync {slug} main`."
        if not (ref and onto):
            detail = f"git knows no commit {one_line(ref)}." if ref else "The batch began from no branch."
            raise Refusal(Reason.INVALID_REQUEST, detail, action)
        branch = branch_named(repository, ref)
        if branch and branch.endswith(layout.branch):
            raise Refusal(Reason.INVALID_REQUEST, f"{branch} is the batch's own branch.", action)
        if not repository.merge_base(onto, state.base_head):
            detail = f"{one_line(ref)} has no history in common with the batch."
            more = " This clone is shallow: run `git fetch --unshallow`." if repository.is_shallow else ""
            raise Refusal(Reason.INVALID_REQUEST, detail, action + more)
        # No run could start on a base whose rules are faulty.
        for read_rules in (read_floors, read_no_touch):
            read_rules(partial(repository.read_file, onto))
        repository.set_ref(layout.pins("_onto"), onto)  # The branch may be rewritten before a run comes.
        return _ask(journal, RebuildAsked(onto, branch))


def drop(slug: str, task_id: str, *, with_dependents: bool = False, cwd: Path | None = None) -> Report:
    """Take a landed task off the branch. It becomes skipped. `task_id` may also name a person's commit."""
    with open_for_decisions(slug, cwd) as journal:
        state = journal.state
        if task_id not in state.tasks and (commit := _persons_commit(journal, task_id)):
            return _ask(journal, RebuildAsked(dropped=commit))
        if (record := _taken_off(journal, task_id)) and record.skipped:
            return current_report(journal)  # The same command again, as after a kill.
        landed, skip = _landed_dependents(journal, task_id), f"laneway skip {slug} {task_id}"
        if landed:
            skip = f"`{skip}` gives it up, and with it these tasks that had landed: {listed(landed, 20)}"
        _check_has_commit(journal, task_id, skip)
        if landed and not with_dependents:
            detail = f"These tasks have landed, and depend on {task_id}: {listed(landed, 20)}"
            raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway drop {slug} {task_id} --with-dependents")
        return _ask(journal, RebuildAsked(dropped=task_id))


def revise(slug: str, task_id: str, *, note: str = "", cwd: Path | None = None) -> Report:
    """Send a landed task back to its executor, with its files and `note`, or with its edited text alone."""
    check_note(note)
    with open_for_decisions(slug, cwd) as journal:
        note = without_secrets(journal, note)
        is_idle = own_state(journal.layout, journal.state, task_named(journal.state, task_id)) in _IDLE
        if record := _taken_off(journal, task_id):
            refuse_while_replayed(journal, record)
            if not is_idle and note in record.notes[-1:]:
                return current_report(journal)  # The same command again, as after a kill.
        otherwise = f"retry {slug} {task_id} --note" if is_idle else f"tell {slug} {task_id}"
        _check_has_commit(journal, task_id, f"laneway {otherwise} 'YOUR NOTE'")
        if any(request.dropped == task_id for request in journal.state.rebuilds):
            action = f"Run `{run_command(slug)}`, then `laneway retry {slug} {task_id} --note 'YOUR NOTE'`."
            raise Refusal(Reason.INVALID_REQUEST, f"{task_id} is about to be dropped.", action)
        if not note.strip() and not _is_edited(journal.state, task_id, cwd):
            action = "Pass --note with what to change, or first edit the task in the plan."
            raise Refusal(Reason.INVALID_REQUEST, f"Nothing says how {task_id} is to change.", action)
        return _ask(journal, RebuildAsked(revised=task_id, note=note))


def _taken_off(journal: Journal, task_id: str) -> TaskRecord | None:
    """Its record, if a rebuild has taken it off the branch."""
    is_off = any(old.task_id == task_id for old in journal.state.reopened)
    return read_record(journal.layout, journal.state.tasks[task_id]) if is_off else None


def _ask(journal: Journal, request: RebuildAsked) -> Report:
    journal.append(request)
    return current_report(journal)


def _is_edited(state: BatchState, task_id: str, cwd: Path | None) -> bool:
    tasks = with_parts(prepare_run(state.plan.slug, None, cwd).plan.tasks, (), state.tasks)
    planned = {task.id: task.intent for task in tasks}
    return planned.get(task_id) != state.tasks[task_id].intent


def _check_has_commit(journal: Journal, task_id: str, otherwise: str) -> None:
    state = journal.state
    if (task := task_named(state, task_id)).is_found:
        detail = f"{task_id} has no commit on the batch branch: the base has its change."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Add a task to the plan that changes or undoes it.")
    if not task.commit:
        where = "has not landed again since a rebuild" if _taken_off(journal, task_id) else "has not landed"
        detail = f"{task_id} {where}. It is {read_states(journal.layout, state)[task_id]}."
        raise Refusal(Reason.INVALID_REQUEST, detail, otherwise)


def _landed_dependents(journal: Journal, task_id: str) -> list[str]:
    state = journal.state
    needy, gone = {task_id}, {request.dropped for request in state.rebuilds}
    for task in state.graph.by_priority:  # Each comes after those that it depends on.
        if not needy.isdisjoint(task.blocked_by):
            needy.add(task.id)
    landed = {key for key, batch_task in state.tasks.items() if batch_task.commit and not batch_task.is_found}
    needy &= landed | {old.task_id for old in returning(journal.layout, state)}
    return [name for name in state.tasks if name in needy - gone - {task_id}]


def _persons_commit(journal: Journal, name: str) -> str | None:
    state, repository = journal.state, journal.layout.open_repository()
    on_branch = {commit.id for commit in persons_commits(repository, state)}
    waiting = {old.commit for old in state.reopened if old.task_id is None}
    commit = repository.resolve(name)
    return commit if commit in on_branch | waiting else None
