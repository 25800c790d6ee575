"""The jobs that the batch loop starts. Each takes one change one step: to the queue, and through it."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace

from trio.to_thread import run_sync

from coordinator.batch.events import BranchRefused, Warned
from coordinator.batch.state import BatchTask
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.landing_order import LandingOrder, RebuildItem
from coordinator.running.lane_work import Lanes
from coordinator.running.rebuild import Rebuild
from coordinator.running.records import Records
from coordinator.running.run_ahead import RunAhead
from coordinator.settings import Settings
from integration_guard.blame import BrokenEarlier
from integration_guard.change import AlreadyThere, Change, Landed, Outcome, SentBack
from integration_guard.events import CommitsLanded
from integration_guard.hooks import Hooks
from integration_guard.merge_queue import MergeQueue
from integration_guard.old_commits import commit_named, delivery_of, has_change
from integration_guard.path_locks import PathLocks
from kernel import events
from kernel.audit import Delivery
from kernel.failure import Cause, Failure
from kernel.policy import Policy
from kernel.record import Phase, TaskRecord, or_escalated
from lanes.attempts import Slot
from lanes.events import Step, StepEntered
from lanes.lane import Recorder
from lanes.objections import describe_left_out, rules_have_changed, unapproved_risk
from lanes.text import listed, one_line


@dataclass(frozen=True)
class Jobs:
    journal: JournalWriter
    settings: Settings
    records: Records
    queue: MergeQueue
    order: LandingOrder
    rebuild: Rebuild
    run_ahead: RunAhead
    lanes: Lanes
    hooks: Hooks | None
    on_submit: Callable[[], None]
    """Called when a change has joined the queue, so that the next may follow."""
    _path_locks: PathLocks = field(default_factory=PathLocks)

    async def run_task(self, task: BatchTask, slot: Slot, *, is_new_start: bool, is_ahead: bool) -> bool:
        """Work in the lane until the task settles, then land it. Returns False if it found no free agent.

        With `is_ahead`, only its agent works.
        """
        async with self.records.open(task) as store, AsyncExitStack() as locks:
            if store.record.skipped or store.record.phase is Phase.PARKED:
                return True
            await self._start_again_if_lost(task, store)
            if is_ahead:
                return await self._work_ahead(task, store, slot)
            if is_new_start or not store.record.started:
                await store.apply(events.Started())
            if store.record.is_ahead:
                await self.run_ahead.catch_up(store)
                if _phase(store) is Phase.PARKED:
                    return True
            await self._reconsider(task, store)
            rules = self._policy
            if is_alone := _needs_its_paths_alone(store.record):
                self._enter(store.record, Step.WAITING)
                await locks.enter_async_context(self._lock_alone(store.record))
                if store.record.phase is Phase.WORKING and not store.record.behind:
                    await store.apply(events.Outdated())  # More may have landed while it had no lock.
            if _phase(store) is not Phase.SETTLED:
                await self._work(task, store, slot)
            if _phase(store) is not Phase.SETTLED or store.record.skipped:
                return not _lacks_agent(store.record, slot)
            if not is_alone:
                self._enter(store.record, Step.QUEUE)
                await locks.enter_async_context(self._path_locks.take(store.record.files.paths))
            if rules != self._policy and rules_have_changed(store.record, self._policy, self.settings.angles):
                return True  # After an `apply`. Its next job judges it again.
            await self._land_task(task, store, Delivery.of(store.record, self._policy))
        return True

    async def land_old_commit(self, task: BatchTask) -> None:
        """Land a task's old commit again with its old evidence, or send it to its lane if that is stale."""
        branch = self.queue.branch
        async with self.records.open(task) as store:
            if store.record.skipped or not store.record.is_reopened:
                return
            record, head = store.record, await self.queue.head()
            delivery = await run_sync(
                delivery_of, branch.repository, branch.batch, branch.policy, record, head
            )
            if isinstance(delivery, Delivery):
                await store.apply(events.Started())
                await self._land_task(task, store, delivery)
            elif (
                isinstance(delivery, events.Unsettled)  # An edited task has more to do than its old commit.
                and record.files.changes
                and not self.queue.names
                and await run_sync(has_change, branch.repository, record.files, head, branch.policy.is_union)
            ):
                await self._record_found(record)
            else:
                await store.apply(delivery)

    async def land_old_commits_of_people(self, place: RebuildItem) -> None:
        """Land people's commits again after a rebuild."""
        if (turns := self.order.turns()).next == place:
            commits = tuple(old.commit for old in place.commits)
            change = Change(place.name, commits=commits, needs=turns.needs, has_landed_before=True)
            if failure := await self._land_commits(change):
                repository = self.queue.branch.repository
                parents = await run_sync(lambda: [commit_named(repository, c).parents for c in commits])
                self.order.record_failure(place, failure, has_merge=any(len(own) > 1 for own in parents))

    async def land_branch(self, name: str, commits: tuple[str, ...]) -> None:
        """Land a branch that `laneway land` has offered."""
        if failure := await self._land_commits(Change(f"the branch {name}", commits=commits)):
            await self.journal.record(BranchRefused(name, commits, failure))

    async def turn_down(self, task: BatchTask, failure: Failure) -> None:
        """Send an old commit to its repair before its turn, since it is known to conflict."""
        async with self.records.open(task) as store:
            if store.record.is_reopened:
                await self._evict(store, failure)

    async def _work_ahead(self, task: BatchTask, store: Recorder, slot: Slot) -> bool:
        if not (base := await self.run_ahead.begin(store)):
            return True
        await self.lanes.work(task, store, base, slot)
        if _phase(store) is not Phase.PARKED:
            self._enter(store.record, Step.WAITING)
        return not _lacks_agent(store.record, slot)

    async def _work(self, task: BatchTask, store: Recorder, slot: Slot) -> None:
        if failure := unapproved_risk(store.record, self._policy):
            await store.apply(events.Parked(failure))
            return
        turns = self.order.turns()
        if (absent := await self.rebuild.absent_from(store.record, turns)) != store.record.absent:
            await store.apply(events.OthersLeft(absent))
        with self.queue.expecting():
            await self.lanes.work(task, store, await self.rebuild.base_for(task.id, turns), slot)

    async def _land_task(self, task: BatchTask, store: Recorder, delivery: Delivery) -> None:
        if hooks := self.hooks:
            place = self.order.turns().places.get(task.id)
            judged = await hooks.judge(
                self.queue.branch, delivery, place.commits[0].commit if place else None
            )
            if isinstance(judged, Failure):
                await self._evict(store, judged)
                return
            delivery = judged
        record, task_id, turns = store.record, task.id, self.order.turns()
        tasks = self.journal.state.tasks
        is_old = task_id in turns.places
        has_dependencies = is_old or all(n in tasks and tasks[n].commit for n in task.blocked_by)
        if not (turns.may_join(task_id) and has_dependencies):
            self._enter(record, Step.WAITING)
            return
        if not record.is_reopened:
            self.journal.append(*map(Warned, _warnings_about(record)))
        self._enter(record, Step.QUEUE)
        needs = turns.needs if is_old else ()
        match outcome := await self._submit(Change(task_id, delivery, (), needs, record.is_reopened)):
            case Failure():
                await self._evict(store, outcome)
            case AlreadyThere():
                await self._record_found(record)
            case BrokenEarlier(check):
                self.order.blocked[task_id] = check
                self._enter(record, Step.WAITING)
            case SentBack():
                self._enter(record, Step.WAITING)

    async def _land_commits(self, change: Change) -> Failure | None:
        outcome = await self._submit(change)
        if isinstance(outcome, AlreadyThere):
            await self.journal.record(CommitsLanded(change.name, change.commits))
        for title in outcome.left_out if isinstance(outcome, Landed | AlreadyThere) else ():
            self.journal.append(Warned(f"A person's commit {title} is left out: it has landed before."))
        return outcome if isinstance(outcome, Failure) else None

    async def _submit(self, change: Change) -> Outcome:
        ticket = self.queue.submit(change)
        self.on_submit()
        return await self.queue.outcome(ticket)

    async def _record_found(self, record: TaskRecord) -> None:
        found = await self.rebuild.record_found(record.intent.task_id, record.landed_as)
        await self.rebuild.warn_if_failing(found)

    async def _evict(self, store: Recorder, failure: Failure) -> None:
        """Send a task back to its agent. Its first conflict is free if the settings let two tasks meet."""
        record, policy, is_free = store.record, self._policy, False
        paths = [path for path in failure.paths if not policy.is_shared(path)]
        if not record.is_reopened and (others := self.queue.selector.owners_since(record.files.base, paths)):
            failure = replace(failure, detail=f"{failure.detail}\nThe other side: {listed(others)}")
            is_free = bool(policy.overlap or policy.grow_into) and not record.exclusive
        eviction = events.Evicted(failure, self.settings.repair_rounds, is_free)
        await store.apply(*or_escalated(record, eviction, len(self.settings.escalation)))

    async def _start_again_if_lost(self, task: BatchTask, store: Recorder) -> None:
        if store.record.snapshot and await self.lanes.has_lost_files(task, store.record):
            text = f"The lane of {task.id} has gone, and git has pruned its files. It starts again."
            self.journal.append(Warned(text))
            await store.apply(events.FilesLost())

    async def _reconsider(self, task: BatchTask, store: Recorder) -> None:
        """Update the record if the rules or the task's dependencies have changed."""
        record = store.record
        if record.snapshot is None:
            return
        is_settled, angles = record.phase is Phase.SETTLED, self.settings.angles
        if record.is_reopened or (is_settled and rules_have_changed(record, self._policy, angles)):
            await store.apply(events.Unsettled())
        in_lane = self.queue.selector.landed_by(record.files.base)
        if not record.behind and not in_lane >= set(task.blocked_by):
            await store.apply(events.Outdated())

    def _lock_alone(self, record: TaskRecord) -> AbstractAsyncContextManager[None]:
        """Lock its scope and its changed files, but no union path, for which every task would wait."""
        conflicts = record.failure.paths if record.failure else ()
        paths = (path for path in record.files.paths if not self._policy.is_union(path))
        return self._path_locks.take((*paths, *conflicts), self._policy.claim(record.intent))

    def _enter(self, record: TaskRecord, step: Step) -> None:
        self.journal.append(StepEntered(record.intent.task_id, step, record.attempts))

    @property
    def _policy(self) -> Policy:
        return self.journal.state.policy


def _phase(store: Recorder) -> Phase:
    return store.record.phase


def _lacks_agent(record: TaskRecord, slot: Slot) -> bool:
    """Return whether attempts that ended with `record` did so for want of an executor or a reviewer."""
    if record.behind or record.skipped or record.failure_ahead:
        return False
    return (
        slot.is_held
        if record.phase is Phase.WORKING
        else record.phase is Phase.JUDGING and not record.is_ahead
    )


def _warnings_about(record: TaskRecord) -> list[str]:
    task_id, texts = record.intent.task_id, []
    # That is no failure: the note may be about its commit message, or need no change after all.
    if record.is_unrevised and not record.as_is:
        said = f" It said: {one_line(record.remark, 400)}" if record.remark else ""
        texts.append(f"{task_id} was sent back to be revised, and its agent changed no file.{said}")
    if left_out := describe_left_out(record):
        texts.append(f"{task_id}: {left_out}")
    return texts


def _needs_its_paths_alone(record: TaskRecord) -> bool:
    """Return whether it is resolving a conflict, so that nothing may overtake it into a second one."""
    is_in_conflict = record.failure is not None and record.failure.cause is Cause.INTEGRATION_CONFLICT
    return record.snapshot is not None and (record.exclusive or is_in_conflict)
