"""The start of a run: opening the batch or finding it again, and catching up with its branch."""

import json
import secrets
import time

from trio.to_thread import run_sync

from coordinator.batch.base_branch import began_from
from coordinator.batch.events import (
    BatchOpened,
    BranchRewound,
    ChildFound,
    Event,
    RunStarted,
)
from coordinator.batch.lookup import has_work
from coordinator.batch.state import BatchState
from coordinator.preparation.preflight import (
    authorization,
    check_landed_unchanged,
)
from coordinator.preparation.prepared_run import PreparedRun
from coordinator.refusal import Reason, Refusal
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.rewinder import batch_of
from integration_guard.audit import Audited
from integration_guard.errors import BranchCheckedOut, LineageBroken
from integration_guard.events import HeadAdopted
from integration_guard.lineage import landed_in, trace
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
    batch_id = state.batch_id or (prepared.batch.id if prepared.batch else _new_batch_id())
    if not state.batch_id:
        events.append(BatchOpened(batch_id, prepared.base, await run_sync(began_from, repository, layout)))
    elif prepared.starts_at_head and await run_sync(_move_base, repository, prepared):
        events.append(BatchOpened(batch_id, prepared.head, await run_sync(began_from, repository, layout)))
    elif state.rewinding and state.rewinding.head == prepared.tip:
        events.append(BranchRewound())  # A run was killed just after it had moved the branch.
    events += await run_sync(authorization, prepared, state)
    if prepared.batch and not state.batch_id:
        events += (ChildFound(task_id, prepared.base) for task_id in prepared.batch.found)
    lanes = str(layout.lanes_folder(prepared.lanes_dir, batch_id))
    is_external = settings.steward == "external"
    flags, strictness = json.dumps(prepared.flags), json.dumps(prepared.strictness)
    reuse = settings.reuse_lanes, bool(settings.keep)
    confinement = await run_sync(lambda: prepared.confinement)
    events.append(
        RunStarted(settings.max_parallel, flags, lanes, is_external, strictness, *reuse, confinement)
    )
    if prepared.recorded is None and prepared.tip:
        # The local branch comes before the journal, so that a crash in between leaves nothing to mistake.
        await run_sync(repository.swap_ref, layout.ref, prepared.tip, None)
    journal.append(*events)
    await journal.flush()
    await run_sync(lambda: state.graph.overlaps)  # For a large plan, this takes a while.


async def reconcile(journal: JournalWriter, prepared: PreparedRun, repository: Repository) -> None:
    """Add the branch's new commits to the journal. Raises `LineageBroken` or `BranchCheckedOut`."""
    state, batch = journal.state, batch_of(journal)
    tip = await run_sync(repository.resolve, batch.ref)
    if tip is None and not state.line:
        await run_sync(repository.swap_ref, batch.ref, batch.base, None)
        tip = await run_sync(repository.resolve, batch.ref)
    steps: list[Audited | HeadAdopted] = []
    try:
        steps = await run_sync(trace, repository, batch, state.head, tip)
    except LineageBroken:
        if not state.next_base:
            raise
    check_landed_unchanged(prepared, landed_in(steps))
    journal.append(*(step.landing if isinstance(step, Audited) else step for step in steps))
    await journal.flush()
    path = await run_sync(repository.checked_out_at, batch.branch)
    if path is not None and await run_sync(has_work, journal.layout, state):
        raise BranchCheckedOut(batch.branch, path)


def _move_base(repository: Repository, prepared: PreparedRun) -> bool:
    layout = prepared.layout
    if prepared.tip is None or repository.checked_out_at(layout.branch):
        return False
    return repository.swap_ref(layout.ref, prepared.head, prepared.tip)


def _new_batch_id() -> str:
    return f"{time.strftime('%Y%m%d', time.gmtime())}-{secrets.token_hex(4)}"
