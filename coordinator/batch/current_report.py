"""A batch as it is now. The journal has the last run's view of the branch, which anyone may have moved since.

Blocking, and writes nothing.
"""

import os
from contextlib import closing
from dataclasses import replace

from coordinator.batch import events
from coordinator.batch.base_branch import with_distance
from coordinator.batch.events import Event, RunEnded
from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from coordinator.batch.report import Report, batch_report
from coordinator.batch.state import DONE, BatchState
from coordinator.errors import explain
from coordinator.plan import run_command
from coordinator.refusal import Reason, State
from integration_guard.errors import BranchCheckedOut, LineageBroken
from integration_guard.events import HeadAdopted, TaskLanded
from kernel.eventlog import Entry
from lanes.git.repository import Repository
from lanes.text import printable

_ABOUT_THE_BRANCH = (Reason.LINEAGE_BROKEN, Reason.BRANCH_CHECKED_OUT)
_ABOUT_THE_HEAD = (Reason.FINAL_CHECK_FAILED, Reason.BASE_BROKEN)
_WORK = (events.PlanAuthorized, events.TaskStarted, events.SweepStarted, TaskLanded, HeadAdopted)


def report_as_it_is_now(layout: Layout, state: BatchState, *, is_running: bool) -> Report:
    """Raises `GitError`, or what a journal raises."""
    repository = layout.open_repository()
    return with_distance(repository, _report(repository, layout, state, is_running))


def _report(repository: Repository, layout: Layout, state: BatchState, is_running: bool) -> Report:
    tip = _tip(repository, layout, state)
    if tip != state.branch_head or (state.ending and state.ending.reason in _ABOUT_THE_BRANCH):
        state = _read_again(layout)
        tip = _tip(repository, layout, state)  # After the journal, which a runner writes second.
    report = batch_report(layout, state, is_running=is_running)
    if state.rebuild:
        return _with_note(
            replace(report, head=tip), f"{layout.branch} stays as it is until its rebuild is done."
        )
    if (
        tip is None
        and report.state is State.COMPLETED
        and (branch := _branch_with_work(repository, layout, state))
    ):
        return _with_note(report, f"{layout.branch} has been deleted. Its work is in {branch}.")
    if tip != state.head and not (state.next_base or state.rewinding):
        try:
            report = _with_new_commits(repository, layout, state, tip, is_running)
        except LineageBroken as error:
            return _stopped_by(report, error)
    has_work = any(task.state not in DONE for task in report.children)
    if has_work and (path := repository.checked_out_at(layout.branch)):
        in_use = BranchCheckedOut(layout.branch, path)
        # What needs a person comes first. They may have checked the branch out to fix it.
        if report.state is State.NEEDS_HUMAN:
            return _with_note(report, str(in_use))
        return _stopped_by(report, in_use)
    return report


def _tip(repository: Repository, layout: Layout, state: BatchState) -> str | None:
    """A branch that held nothing is not missed: the next run makes it again."""
    return repository.resolve(layout.ref) or (None if state.line else state.head)


def _read_again(layout: Layout) -> BatchState:
    """Returns a private copy of the state, without an ending that only told how the branch was then."""
    last_ending: RunEnded | None = None

    def on_event(entry: Entry[Event], _: BatchState) -> None:
        nonlocal last_ending
        if isinstance(entry.event, _WORK):
            last_ending = None
        elif isinstance(entry.event, RunEnded) and entry.event.reason not in _ABOUT_THE_BRANCH:
            last_ending = entry.event

    with closing(Journal(layout)) as journal:
        journal.listeners.append(on_event)
        journal.catch_up()
    state = journal.state
    if state.ending and state.ending.reason in _ABOUT_THE_BRANCH:
        now = (
            "no longer checked out" if state.ending.reason is Reason.BRANCH_CHECKED_OUT else "in order again"
        )
        state.ending = last_ending or _resumable(layout, f"It stopped for {layout.branch}, which is {now}.")
    return state


def _with_new_commits(
    repository: Repository, layout: Layout, state: BatchState, tip: str | None, is_running: bool
) -> Report:
    """Applies the branch's new commits to `state`, as the next run will. Raises `LineageBroken`."""
    # Here, since `status` seldom needs them and they are slow to import.
    from integration_guard.audit import Audited
    from integration_guard.candidate import Batch
    from integration_guard.lineage import trace

    steps = trace(
        repository, Batch(state.batch_id, layout.slug, layout.branch, state.base_head), state.head, tip
    )
    for step in steps:
        event = step.landing if isinstance(step, Audited) else step
        state.apply(Entry(0, 0, event))
    if state.ending and state.ending.reason in _ABOUT_THE_HEAD:
        state.ending = _resumable(layout, "It stopped for a check that failed on an earlier commit.")
    report = batch_report(layout, state, is_running=is_running)
    if steps and isinstance(steps[-1], HeadAdopted):
        note = f"{layout.branch} has a person's commits, up to {state.head[:12]}, that no run has checked."
        report = _with_note(report, note)
    if report.state is State.COMPLETED:
        report = replace(report, recovery_action=run_command(layout.slug))
    return report


def _branch_with_work(repository: Repository, layout: Layout, state: BatchState) -> str | None:
    """A branch that has the batch's work: its head, or after a squash or a rebase its last audit record."""
    from integration_guard.audit import branch_with_change
    from kernel.audit import audit_folder

    git, namespaces = repository.git, ("refs/heads", "refs/remotes")

    def branches(*options: str) -> list[str]:
        names = git.text("for-each-ref", "--format=%(refname:short)", *options, *namespaces).splitlines()
        return [name for name in names if not name.startswith(f"{layout.lane_branches}/")]

    if repository.resolve(state.head) and (merged := branches("--contains", state.head)):
        return merged[0]
    for step in reversed(state.line):
        if isinstance(step, TaskLanded):
            names, folder = branches(), audit_folder(step.task_id, state.batch_id)
            asked = os.fsencode("".join(f"{name}:{folder}\n" for name in names))
            kinds = git.text("cat-file", "--batch-check=%(objecttype)", stdin=asked).splitlines()
            with_record = (name for name, kind in zip(names, kinds, strict=True) if kind == "tree")
            lanes = f"{layout.lane_branches}/*"
            return next(with_record, None) or branch_with_change(
                repository, step.commit, state.base_head, lanes
            )
    return None


def _resumable(layout: Layout, detail: str) -> RunEnded:
    return RunEnded(State.INTERRUPTED, None, detail, run_command(layout.slug))


def _with_note(report: Report, note: str) -> Report:
    return replace(report, detail="\n".join(filter(None, (report.detail, printable(note)))))


def _stopped_by(report: Report, error: Exception) -> Report:
    """Returns the report with which a run would stop. A running batch finds out at its next landing."""
    slug = report.initiative or ""
    refusal = explain(error, slug, f"`{run_command(slug)}`")
    if refusal is None or report.state is State.RUNNING:
        return _with_note(report, str(error))
    return replace(
        report,
        state=refusal.state,
        reason=refusal.reason,
        detail=printable(refusal.detail),
        recovery_action=refusal.recovery_action,
    )
