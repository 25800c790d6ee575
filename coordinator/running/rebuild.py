"""A rebuild: the line of commits is made again on a staging ref, and the branch then moves to it once.

`start` only edits the list of what is to land. The ordinary queue lands it. Until `finish`, the journal alone
says where the staging ref is, so a kill at any step loses nothing and leaves the branch as it was.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

from trio.to_thread import run_sync

from coordinator.batch.events import (
    BranchMoving,
    OldCommit,
    PlanAuthorized,
    RebuildFinished,
    RebuildStarted,
    TaskFound,
    Warned,
)
from coordinator.batch.state import BatchState
from coordinator.preparation.prepared_run import policy_of
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.landing_order import RebuildItem, RebuildOrder
from coordinator.running.rebuild_plan import RebuildPlanner
from coordinator.running.records import Records
from coordinator.settings import Settings
from integration_guard.audit_branch import record_drop
from integration_guard.branch import staging_ref
from integration_guard.candidate import Batch, Conflict
from integration_guard.check_selection import Landing
from integration_guard.errors import LineageBroken
from integration_guard.events import HeadAdopted, TaskLanded
from integration_guard.merge_queue import MergeQueue
from integration_guard.old_commits import commit_named, files_of, reopening, title_of
from kernel import events
from kernel.events import Absent, Decided, Decision, Verb
from kernel.failure import Cause, Failure
from kernel.record import TaskRecord, or_escalated
from kernel.store import TaskStore
from lanes.git.repository import Repository
from lanes.snapshots import merge_into_batch


def batch_of(journal: JournalWriter) -> Batch:
    state, layout = journal.state, journal.layout
    found = tuple(task_id for task_id, task in state.tasks.items() if task.is_found)
    rests = tuple((task_id, rest) for task_id in found if (rest := state.tasks[task_id].rest))
    return Batch(state.batch_id, layout.slug, layout.branch, state.base_head, found, rests)


@dataclass(frozen=True)
class Rebuild:
    journal: JournalWriter
    settings: Settings
    repository: Repository
    queue: MergeQueue
    records: Records

    async def resume(self) -> None:
        """Point the queue at the journal's line, at the start of a run."""
        async with self.queue.paused():
            await self._reset_queue()

    async def start(self) -> None:
        """Serve the requests, and take in what people have added to the branch. The queue must be empty."""
        journal, state = self.journal, self.journal.state
        await self.queue.branch.wait_until_free()
        try:
            await self.queue.head()
        except LineageBroken:
            if not state.next_base:
                raise
        await self.records.read_all()
        before = copy(state)
        returning = state.not_dropped(self.records.states())
        planner = RebuildPlanner(self.repository, batch_of(journal), before, returning)
        started = await run_sync(planner.plan)
        await run_sync(self._reopen, before, started)
        for found in started.found:
            await self.warn_if_failing(found)
        async with self.queue.paused():
            await journal.record(*map(Warned, sorted(planner.warnings)), started)
            await self._reset_queue()
        await self.records.read_all()

    async def finish(self) -> None:
        """Move the branch to the rebuilt line. If a person has moved it meanwhile, the rebuild goes on."""
        state = self.journal.state
        await self.queue.branch.wait_until_free()
        async with self.queue.paused():
            await self.journal.record(BranchMoving())
            if await self.queue.branch.publish(state.branch_head, state.head):
                await self.journal.record(RebuildFinished(state.head))
                await self._reset_queue()
                await run_sync(self.repository.git.run, "update-ref", "-d", self._staging_ref)
                return
        await self.start()

    async def record_found(self, task_id: str, old_commit: str | None = None) -> TaskFound:
        """Count a task as landed with no commit of its own, since the head has its change."""
        async with self.queue.paused():
            found = TaskFound(task_id, self.queue.selector.head, old_commit, rest=self.records[task_id].rest)
            await self.journal.record(found)
            await self._reset_queue()
        return found

    async def warn_if_failing(self, found: TaskFound) -> None:
        """Say what a person can do if a found task fails its checks. Only they may give those up."""
        state, task_id = self.journal.state, found.task_id
        is_superseded = any(task_id in task.intent.supersedes for task in state.plan.tasks)
        if is_superseded or not (batch_task := state.tasks.get(task_id)):
            return
        checks = batch_task.intent.descriptors
        if failed := await self.queue.check_runner.failures(found.commit, checks, task_id):
            text = (
                f"{found.commit[:12]} has the change of {task_id}, but fails its check"
                f" `{failed[0].descriptor}`, so the batch cannot complete. Fix that and sync again."
                f" If the check is out of date, remove {task_id} from the plan and from each `blocked_by`."
            )
            self.journal.append(Warned(text))

    async def known_conflicts(self, turns: RebuildOrder) -> dict[str, Failure]:
        """Return the old commits that conflict whatever becomes of those before them, by task."""
        conflicts: dict[str, Failure] = {}

        def look() -> None:
            changing: set[str] = set()
            for place, _, paths in self._merged_in_order(turns.places.values()):
                is_as_it_was = not place.task_id or self.records[place.name].is_reopened
                if paths and place.task_id and is_as_it_was and changing.isdisjoint(place.paths):
                    conflicts[place.name] = Failure(
                        Cause.INTEGRATION_CONFLICT, Conflict(paths).detail, paths=paths
                    )
                if paths or not is_as_it_was:
                    changing |= place.paths

        await run_sync(look)
        return conflicts

    async def base_for(self, task_id: str, turns: RebuildOrder) -> str:
        """Return the commit for a task's lane: the head, with the old commits that are to land before it."""
        base = await self.queue.head()
        if task_id in turns.places:
            earlier = list(turns.places.values())[: list(turns.places).index(task_id)]
            merged = await run_sync(lambda: [tip for _, tip, _ in self._merged_in_order(earlier)])
            return merged[-1] if merged else base
        return base

    async def absent_from(self, record: TaskRecord, turns: RebuildOrder) -> tuple[Absent, ...]:
        """Return the commits that changed a file of this task's, and have left the branch."""
        state, paths = self.journal.state, set(record.snapshot.paths if record.snapshot else ())
        waiting = (old for old in state.reopened if old.task_id and old.task_id not in turns.places)
        gone = {old.commit: old for old in (*state.dropped, *waiting) if old.task_id not in turns.places}
        found = []
        for old in gone.values():
            if old.task_id != record.intent.task_id and not paths.isdisjoint(old.paths):
                name = old.task_id or title_of(await run_sync(commit_named, self.repository, old.commit))
                found.append(Absent(name, old.commit, old.paths))
        return tuple(found)

    def _merged_in_order(
        self, places: Iterable[RebuildItem]
    ) -> Iterator[tuple[RebuildItem, str, tuple[str, ...]]]:
        """Yield each place, a commit with all that merges up to it, and its conflicts. Blocking."""
        state, repository, tip = self.journal.state, self.repository, self.queue.selector.head
        for place in places:
            record, conflicts = self.records[place.name] if place.task_id else None, tuple[str, ...]()
            for commit in (commit_named(repository, old.commit) for old in place.commits):
                is_as_it_was = record and record.is_reopened
                files = (
                    record.files
                    if record and is_as_it_was
                    else files_of(repository, commit, state.plan.task_list)
                )
                merged = merge_into_batch(repository, state.batch_id, state.policy, files, tip)
                conflicts += merged.conflicts
                if merged.changes and not merged.conflicts:
                    tip = repository.commit_unchecked(merged.tree, tip, commit.message)
            yield place, tip, conflicts

    @property
    def _staging_ref(self) -> str:
        return staging_ref(self.journal.layout.slug)

    async def _reset_queue(self) -> None:
        """Tell the queue, which must be paused, of the journal's line and of the rules at its base."""
        journal, state, queue = self.journal, self.journal.state, self.queue
        if state.base_head != queue.branch.batch.base:
            read = partial(self.repository.read_file, state.base_head)
            if (policy := await run_sync(policy_of, self.settings, state.plan, read)) != state.policy:
                await journal.record(PlanAuthorized(state.plan, state.digest, policy=policy))
        if state.rebuild:
            await run_sync(self.repository.set_ref, self._staging_ref, state.head)
        branch = replace(queue.branch, batch=batch_of(journal), policy=state.policy)
        queue.follow(replace(branch, is_staging=state.rebuild is not None), _line_of(state))

    def _reopen(self, state: BatchState, started: RebuildStarted) -> None:
        """Keep the old head, and tell each task's record. Nothing acts on that while it is landed."""
        layout = self.journal.layout
        for head in {state.head, started.old_head or state.head} - {started.head}:
            self.repository.git.run("-c", "core.fsync=reference", "update-ref", layout.old_head(head), head)
        for old in started.reopened:
            if old.task_id:
                intent = state.tasks[old.task_id].intent
                with closing(TaskStore(layout.store(old.task_id), intent)) as store:
                    self._reopen_record(store, old, state)
            else:  # What a merge changed by hand is a new commit, which no old head has.
                self.repository.set_ref(layout.pins(f"_carried/{old.commit[:12]}"), old.commit)

    def _reopen_record(self, store: TaskStore, old: OldCommit, state: BatchState) -> None:
        """Apply the reopening, and any drop or revision, to a task's record. It is safe to repeat."""
        if store.record.landed_as != old.commit and old not in state.reopened:
            reopened, described = reopening(self.repository, commit_named(self.repository, old.commit))
            pin = self.journal.layout.pins(f"{old.task_id}/reopened")
            self.repository.set_ref(pin, reopened.snapshot.commit)
            is_unasked = all(request.failure for request in state.rebuilds)
            store.apply(replace(reopened, is_unasked=is_unasked), described)
        for request in state.rebuilds:
            record = store.record
            if request.dropped == old.task_id:
                store.apply(Decided(Decision(Verb.SKIP)))
                if state.policy.style.audit_branch:
                    record_drop(self.repository, state.plan.slug, state.batch_id, record.intent.task_id)
            elif request.revised != old.task_id:
                continue
            elif request.failure and record.is_reopened:
                eviction = events.Evicted(request.failure, self.settings.repair_rounds)
                store.apply(*or_escalated(record, eviction, len(self.settings.escalation)))
            elif not request.failure and (record.is_reopened or request.note not in record.notes):
                store.apply(Decided(Decision(Verb.RETRY, request.note)))


def _line_of(state: BatchState) -> Iterator[Landing | str]:
    for step in state.line:
        if isinstance(step, HeadAdopted) or not (task := state.tasks.get(step.task_id)):
            yield step.commit
        else:
            yield Landing(task.intent, step.commit, step.grown if isinstance(step, TaskLanded) else ())
