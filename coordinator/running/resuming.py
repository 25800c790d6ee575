"""The start of a run: opening the batch or finding it again, and catching up with its branch."""

import json
from contextlib import closing

from trio.to_thread import run_sync

from coordinator.batch.base_branch import began_from
from coordinator.batch.events import (
    BatchOpened,
    Event,
    RebuildFinished,
    RunStarted,
    TaskFound,
    Warned,
)
from coordinator.batch.layout import new_batch_id
from coordinator.batch.lookup import has_work
from coordinator.batch.state import BatchState
from coordinator.batch.tasks import open_store
from coordinator.preparation.changed_settings import budget_flags, stored_settings
from coordinator.preparation.preflight import (
    authorization,
    check_landed_unchanged,
)
from coordinator.preparation.prepared_run import PreparedRun
from coordinator.refusal import Reason, Refusal
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.rebuild import batch_of
from integration_guard.audit import Audited
from integration_guard.audit_branch import AuditBranches
from integration_guard.errors import BranchCheckedOut, LineageBroken
from integration_guard.events import HeadAdopted
from integration_guard.lineage import landed_in, trace
from kernel.events import Decided, Decision, Verb
from lanes.git.repository import Repository


async def record_start(journal: JournalWriter, prepared: PreparedRun, repository: Repository) -> None:
    """Record that this run has started, with what was authorized. The runner's lock must be held."""
    state, layout, settings = journal.state, prepared.layout, prepared.settings
    read = prepared.recorded or BatchState()
    if (state.batch_id, state.digest) != (read.batch_id, read.digest):
        detail = "Another command changed the batch while this one was starting."
        raise Refusal(Reason.BATCH_ACTIVE, detail, "Run the same command again.")
    if state.run and not state.ending:
        await run_sync(
            repository.clear_ref_locks, layout.ref, layout.audit_ref, layout.lane_refs, layout.pins("")
        )
    events: list[Event] = []
    batch_id = state.batch_id or (prepared.batch.id if prepared.batch else new_batch_id())
    if not state.batch_id:
        events.append(BatchOpened(batch_id, prepared.base, await run_sync(began_from, repository, layout)))
    elif prepared.starts_at_head and await run_sync(_move_base, repository, prepared):
        events.append(BatchOpened(batch_id, prepared.head, await run_sync(began_from, repository, layout)))
    events += await run_sync(authorization, prepared, state)
    if prepared.batch and not state.batch_id:
        rests = dict(prepared.batch.rests)
        events += (TaskFound(name, prepared.base, rest=rests.get(name)) for name in prepared.batch.found)
    lanes = str(layout.lanes_folder(prepared.lanes_dir, batch_id))
    is_external = settings.steward == "external"
    flags, strictness = json.dumps(prepared.flags), json.dumps(prepared.strictness)
    reuse = settings.reuse_lanes, bool(settings.keep)
    confinement = await run_sync(lambda: prepared.confinement)
    stored = stored_settings(prepared), budget_flags(prepared)
    events.append(
        RunStarted(settings.max_parallel, flags, lanes, is_external, strictness, *reuse, confinement, *stored)
    )
    if prepared.recorded is None and prepared.tip:
        # The local branch comes before the journal, so that a crash in between leaves nothing to mistake.
        await run_sync(repository.swap_ref, layout.ref, prepared.tip, None)
    await journal.record(*events)
    await run_sync(lambda: state.graph.overlaps)  # For a large plan, this takes a while.


async def reconcile(journal: JournalWriter, prepared: PreparedRun, repository: Repository) -> None:
    """Add the branch's new commits to the journal. Raises `LineageBroken` or `BranchCheckedOut`."""
    state, batch = journal.state, batch_of(journal)
    tip = await run_sync(repository.resolve, batch.ref)
    if await run_sync(_has_moved, repository, state, tip):
        await journal.record(RebuildFinished(state.head))
    if tip is None and not (state.line or state.rebuild):
        await run_sync(repository.swap_ref, batch.ref, batch.base, None)
        tip = await run_sync(repository.resolve, batch.ref)
    steps: list[Audited | HeadAdopted] = []
    try:
        # What people add to the branch during a rebuild is taken in at its end.
        steps = [] if state.rebuild else await run_sync(trace, repository, batch, state.head, tip)
    except LineageBroken:
        if not state.next_base:
            raise
    check_landed_unchanged(prepared, landed_in(steps))
    await journal.record(*(step.landing if isinstance(step, Audited) else step for step in steps))
    if prepared.recorded is None and prepared.batch:
        await journal.record(*await run_sync(_skip_dropped, journal, repository))
    path = await run_sync(repository.checked_out_at, batch.branch)
    if path is not None and await run_sync(has_work, journal.layout, state):
        raise BranchCheckedOut(batch.branch, path)


def _skip_dropped(journal: JournalWriter, repository: Repository) -> list[Warned]:
    """Skip the tasks that were dropped in another clone. Returns a warning for each. Blocking."""
    state, warnings = journal.state, []
    for task_id in AuditBranches(repository).dropped(state.batch_id):
        if (task := state.tasks.get(task_id)) and not task.commit:
            with closing(open_store(journal.layout, task)) as store:
                store.apply(Decided(Decision(Verb.SKIP)))
            retry = f"laneway retry {state.plan.slug} {task_id}"
            warnings.append(Warned(f"{task_id} is skipped, since it was dropped. `{retry}` brings it back."))
    return warnings


def _move_base(repository: Repository, prepared: PreparedRun) -> bool:
    layout = prepared.layout
    if prepared.tip is None or repository.checked_out_at(layout.branch):
        return False
    return repository.swap_ref(layout.ref, prepared.head, prepared.tip)


def _has_moved(repository: Repository, state: BatchState, tip: str | None) -> bool:
    """Return whether a run was killed just after it had moved the branch to the end of a rebuild."""
    if not (state.rebuild and state.rebuild.may_have_moved and tip):
        return False
    old, new, is_ancestor = state.branch_head, state.head, repository.is_ancestor
    return (
        tip != old
        and is_ancestor(new, tip)
        and (not old or is_ancestor(old, new) or not is_ancestor(old, tip))
    )
