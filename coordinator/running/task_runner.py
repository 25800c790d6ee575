"""Running one task: through its lane to the guard, and back for repairs, until it lands or parks."""

import errno
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import trio
from trio.to_thread import run_sync

from coordinator.batch import tasks
from coordinator.batch.events import RebuildAsked, Warned
from coordinator.batch.layout import scratch_folder
from coordinator.batch.state import Child
from coordinator.batch.task_lock import lock_task
from coordinator.plan import Task
from coordinator.preparation.hosts import executor_keys, task_hosts
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.lane_allocation import LaneAllocator
from coordinator.settings import Settings
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.guard import Guard
from integration_guard.path_locks import PathLocks
from kernel import events
from kernel.audit import Delivery
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor
from kernel.policy import Policy
from kernel.record import InvalidTransition, Phase, TaskRecord, or_escalated
from lanes.attempts import Attempts
from lanes.events import Step, StepEntered
from lanes.git.errors import GitError
from lanes.lane import Lane, Recorder
from lanes.objections import describe_left_out, rules_have_changed, unapproved_risk
from lanes.pause import SlotReleased
from lanes.roster import Roster
from lanes.text import listed, one_line
from lanes.verdict import Checkers
from lanes.workspaces.context import Context

# What an agent can do to its own lane. Any other error of the system would hit the next child too.
_LANE_ERRORS = (
    errno.ENOENT,
    errno.EACCES,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)


@dataclass
class TaskRunner:
    """One serves all the tasks of a run."""

    journal: JournalWriter
    settings: Settings
    context: Context
    guard: Guard
    selector: CheckSelector
    check_runner: CheckRunner
    allocator: LaneAllocator
    roster: Roster
    checkers: Checkers
    path_locks: PathLocks = field(default_factory=PathLocks)
    records: dict[str, TaskRecord] = field(default_factory=dict)
    """Of the children that had not landed when the run began."""
    blocked: dict[str, Descriptor] = field(default_factory=dict)
    """The settled children that cannot land, each with its own check that someone else broke."""
    is_replaying: bool = False
    """Old commits are on their way back onto the branch, and new deliveries wait for them."""
    _reading: trio.Lock = field(default_factory=trio.Lock)

    async def read_records(self) -> None:
        """Also brings the views' copy up to date, which a kill may have left behind."""
        state = self.journal.state
        await self.journal.flush()
        for task_id, record in (await run_sync(tasks.read_records, self.journal.layout, state)).items():
            self.records[task_id] = record
            if child := state.children.get(task_id):  # An `apply` may have removed it meanwhile.
                self.journal.append(*tasks.copy_for_views(child, (), record, self._policy))
        await self.journal.flush()

    async def read_record(self, task_id: str) -> None:
        if (child := self.journal.state.children.get(task_id)) and not child.commit:
            async with self._reading:  # Or the older of two reads could end last.
                self.records[task_id] = await run_sync(tasks.read_record, self.journal.layout, child)

    def can_land(self, task_id: str) -> bool:
        """A delivery whose own check someone else broke waits for another head."""
        return self.blocked.get(task_id) not in self.check_runner.failing(self.selector.head)

    def without_agent(self) -> set[str]:
        """The children whose next job could only wait for a limit to lift."""

        def has_none(task_id: str, child: Child) -> bool:
            is_new = not (child.attempts or self.records[task_id].as_is)
            return self.roster.has_no_agent(
                task_id, executor_keys(self.settings, child.task) if is_new else ()
            )

        children = self.journal.state.children if self.roster.has_pause else {}
        return {task_id for task_id, each in children.items() if not each.commit and has_none(task_id, each)}

    async def run(self, child: Child) -> None:
        """Goes on from wherever the child's record is, until it lands, parks, or has to wait."""
        async with self.open_store(child) as store:
            await store.apply(events.Started())
            while not store.record.skipped and store.record.phase is not Phase.PARKED:
                await self._reconsider(child, store)
                rung = store.record.rung
                if await self._round(child, store):
                    return
                if store.record.rung > rung and await self._has_spent_budget():
                    raise SlotReleased  # To pay another agent is like starting another child.

    async def _has_spent_budget(self) -> bool:
        await self.journal.flush()
        cost, max_cost = self.journal.state.run_usage.cost_usd or 0, self.settings.max_cost
        return max_cost is not None and cost >= max_cost

    async def _round(self, child: Child, store: Recorder) -> bool:
        """Work until it settles or parks, then try the guard. True if it has landed, or must wait."""
        async with AsyncExitStack() as locks:
            if is_alone := _needs_its_paths_alone(store.record):
                self.enter(store.record, Step.WAITING)
                await locks.enter_async_context(self._lock_alone(store.record))
                if store.record.phase is Phase.WORKING and not store.record.behind:
                    await store.apply(events.Outdated())  # More may have landed while it had no lock.
            if store.record.phase is not Phase.SETTLED:
                with self.guard.expecting():
                    await self._work(child, store)
            if store.record.phase is not Phase.SETTLED or store.record.skipped:
                return False
            if self._is_out_of_turn(child):
                self.enter(store.record, Step.WAITING)
                raise SlotReleased
            if store.record.is_unrevised and not store.record.as_is:
                self.journal.append(Warned(_unrevised(store.record)))
            if left_out := describe_left_out(store.record):
                self.journal.append(Warned(f"{child.task.id}: {left_out}"))
            delivery = Delivery.of(store.record, self._policy)
            self.enter(store.record, Step.GUARD)
            if not is_alone:
                await locks.enter_async_context(self.path_locks.take(delivery.snapshot.paths))
            failure = await self.guard.integrate(delivery)
        if isinstance(failure, Failure):
            await self.evict(store, self._eviction(store.record, failure))
        elif failure:
            self.blocked[child.task.id] = failure.check
            self.enter(store.record, Step.WAITING)
        return not isinstance(failure, Failure)

    async def undo_if_outdated(self, task: Task) -> None:
        """A landing cannot be called back, so it may cross with an `apply` that edits or removes its task."""
        state = self.journal.state
        child = state.children.get(task.id)
        is_outdated = child is None or child.task.intent != task.intent
        if is_outdated and any(getattr(step, "task_id", None) == task.id for step in state.line):
            self.journal.append(RebuildAsked(revised=task.id) if child else RebuildAsked(dropped=task.id))
            await self.journal.flush()

    async def evict(self, store: Recorder, eviction: events.Evicted) -> None:
        await store.apply(*or_escalated(store.record, eviction, len(self.settings.escalation)))

    async def _work(self, child: Child, store: Recorder) -> None:
        if failure := unapproved_risk(store.record, self._policy):
            await store.apply(events.Parked(failure))
            return
        cause = Cause.SETUP_FAILED
        hosts = task_hosts(self.settings, child.task, self.context.env, self.roster, self.journal.append)
        self.enter(store.record, Step.PROVISION)
        head, batch_id = await self.guard.head(), self.journal.state.batch_id
        async with self.context.port_ranges.reserve() as reservation:
            try:
                place = await self.allocator.place_of(child, has_files=store.record.snapshot is not None)
                lane = await Lane.open(self.context, reservation, place, store, self._policy, batch_id, head)
                cause, folder = Cause.HOST_FAILED, self.journal.layout.task_folder(child.task.id)
                scratch = scratch_folder(self.allocator.folder)
                await Attempts(lane, hosts, folder, scratch, self.checkers, self._other_checks).run()
            except (GitError, OSError) as error:
                self.context.repository.require_in_place()
                if isinstance(error, OSError) and error.errno not in _LANE_ERRORS:
                    raise
                await trio.lowlevel.checkpoint()  # A signal that stops the batch may have ended git too.
                await store.apply(events.Parked(Failure(cause, f"Its lane cannot be used: {error}")))

    def _other_checks(self, record: TaskRecord) -> tuple[Descriptor, ...]:
        return self.selector.checks_on(record.files.base, record.intent, record.files.paths)

    def _is_out_of_turn(self, child: Child) -> bool:
        """Whether a rebuild has taken from the branch what its delivery may need."""
        state = self.journal.state
        needs = (state.children.get(each) for each in child.task.blocked_by)
        return self.is_replaying or bool(state.rebuilds) or not all(each and each.commit for each in needs)

    async def _reconsider(self, child: Child, store: Recorder) -> None:
        """Update the record if the child's lane, the rules or its dependencies have changed."""
        record = store.record
        if record.snapshot is None:
            return
        if await self.allocator.has_lost_files(child, record):
            text = f"The lane of {child.task.id} has gone, and git has pruned its files. It starts again."
            self.journal.append(Warned(text))
            await store.apply(events.FilesLost())
            return
        is_settled, angles = record.phase is Phase.SETTLED, self.settings.angles
        if record.is_reopened or (is_settled and rules_have_changed(record, self._policy, angles)):
            await store.apply(events.Unsettled())
        if not record.behind and not self.selector.landed_by(record.files.base) >= set(child.task.blocked_by):
            await store.apply(events.Outdated())

    @asynccontextmanager
    async def open_store(self, child: Child) -> AsyncIterator[Recorder]:
        store = await run_sync(tasks.open_store, self.journal.layout, child)
        try:
            with await run_sync(lock_task, self.journal.layout, child.task.id):
                yield Recorder(store, self._on_change)
        except InvalidTransition:
            if not store.has_other_writers:  # Otherwise a person has changed its course, and it starts again.
                raise
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(store.close)

    def _lock_alone(self, record: TaskRecord) -> AbstractAsyncContextManager[None]:
        """Its scope and its changed files. Not a changelog that merged, for which every task would wait."""
        conflicts = record.failure.paths if record.failure else ()
        paths = (path for path in record.files.paths if not self._policy.is_union(path))
        return self.path_locks.take((*paths, *conflicts), self._policy.claim(record.intent))

    def _eviction(self, record: TaskRecord, failure: Failure) -> events.Evicted:
        """A child's first conflict with another task is free if the settings let the two meet."""
        policy = self._policy
        paths = [path for path in failure.paths if not policy.is_shared(path)]
        if others := self.selector.owners_since(record.files.base, paths):
            failure = replace(failure, detail=f"{failure.detail}\nThe other side: {listed(others)}")
        is_free = bool(others and (policy.overlap or policy.grow_into)) and not record.exclusive
        return events.Evicted(failure, self.settings.repair_rounds, is_free)

    @property
    def _policy(self) -> Policy:
        return self.journal.state.policy

    def _on_change(self, before: TaskRecord, changes: Sequence[events.Event], record: TaskRecord) -> None:
        self.records[record.intent.task_id] = record
        self.journal.append(*tasks.copy_for_views(before, changes, record, self._policy))

    def enter(self, record: TaskRecord, step: Step) -> None:
        self.journal.append(StepEntered(record.intent.task_id, step, record.attempts))


def _unrevised(record: TaskRecord) -> str:
    """It is no failure: the note may be about its commit message, or need no change after all."""
    said = f" It said: {one_line(record.remark, 400)}" if record.remark else ""
    return f"{record.intent.task_id} was sent back to be revised, and its agent changed no file.{said}"


def _needs_its_paths_alone(record: TaskRecord) -> bool:
    """So that nothing overtakes it into a second conflict."""
    is_in_conflict = record.failure is not None and record.failure.cause is Cause.INTEGRATION_CONFLICT
    return record.snapshot is not None and (record.exclusive or is_in_conflict)
