"""The batch loop: start what is ready, wait for a change, and end when nothing more can run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import trio

from coordinator.batch.events import (
    BaseCheckStarted,
    ChildQueued,
    ChildSkipped,
    Event,
    FixerChosen,
    PersonDecided,
    PlanAuthorized,
    RebuildAsked,
    RunEnded,
)
from coordinator.batch.state import BatchState, ChildState
from coordinator.batch.tasks import grown_by, states_of
from coordinator.plan import Task, run_command
from coordinator.refusal import Reason, State
from coordinator.running.endings import awaiting_lanes, conclusion
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.plan_watch import PlanWatch
from coordinator.running.replay import Replay
from coordinator.running.task_runner import TaskRunner
from coordinator.scheduler import Schedule
from coordinator.settings import Settings
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.errors import BaseBroken
from kernel.eventlog import Entry
from kernel.record import Phase, TaskRecord
from lanes.git.cancellation import limited_cleanup
from lanes.pause import SlotReleased


@dataclass(frozen=True)
class _Running:
    task: Task
    """As it was when it started."""
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)


@dataclass
class BatchLoop:
    journal: JournalWriter
    settings: Settings
    tasks: TaskRunner
    selector: CheckSelector
    check_runner: CheckRunner
    replay: Replay
    plan_watch: PlanWatch
    _running: dict[str, _Running] = field(default_factory=dict)
    _started: int = 0
    _gave_way: set[str] = field(default_factory=set)
    _decided: set[str] = field(default_factory=set)
    """The children whose records a person has changed since they were read."""
    _changed: trio.Event = field(default_factory=trio.Event)

    async def run(self) -> RunEnded:
        """Raises what `errors.explain` knows."""
        self.journal.listeners.append(self._on_event)
        await self.tasks.read_records()
        guard, allocator, slug = self.tasks.guard, self.tasks.allocator, self.journal.layout.slug
        async with trio.open_nursery() as nursery:
            nursery.start_soon(guard.run)
            await self._catch_up()
            await self.replay.take_in_done_tasks()
            broken = await self._try_guard_checks() if self._ready() else None
            while True:
                await self._run_children(nursery)
                head = await guard.head()
                if not (ready := self._ready()) and broken and self.journal.state.fixer:
                    if self.check_runner.failing(head):
                        raise broken
                    broken = await self._try_guard_checks()  # A person may have fixed them.
                    continue
                if not ready:
                    ending = self.replay.not_carried or await self._conclusion()
                elif budget := self._spent_budget():
                    ending = RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED, budget, run_command(slug))
                else:
                    await allocator.request([self.tasks.records[each] for each in ready], head)
                    ending = awaiting_lanes(slug, ready)
                # A person may have acted in the meantime.
                has_moved = await guard.head() != head
                await self.tasks.read_records()
                if not (has_moved or self._changed.is_set()) and self._ready() == ready:
                    nursery.cancel_scope.cancel()
                    return ending
        raise AssertionError("unreachable")

    async def _run_children(self, nursery: trio.Nursery) -> None:
        while True:
            self._changed = trio.Event()
            await self._catch_up()
            self._start(nursery, paused := self.tasks.without_agent())
            if (self._gave_way or paused) and len(self._running) < self.settings.max_parallel:
                self._gave_way.clear()  # Nobody else wants the slot.
                self._start(nursery)
            if not self._running:
                return
            await self._changed.wait()

    async def _catch_up(self) -> None:
        """Take in what people have done: decisions, a rebuild, an edit of the plan."""
        while True:
            if self.journal.state.rebuilds:
                await self._rewind()
            await self.plan_watch.look()
            await self.replay.land_what_can()
            if not (self._decided or self.journal.state.rebuilds):
                return
            while self._decided:
                await self.tasks.read_record(self._decided.pop())

    async def _rewind(self) -> None:
        """Agents go on. Only the deliveries that are with the guard are called back."""
        self.tasks.is_replaying = True
        await self._call_back(lambda task_id: self.tasks.records[task_id].phase is Phase.SETTLED)
        await self.replay.rewind()
        await self._call_back(lambda task_id: task_id in self.journal.state.landed)  # The new base has them.

    async def _call_back(self, is_meant: Callable[[str], bool]) -> None:
        chosen = [running for task_id, running in self._running.items() if is_meant(task_id)]
        for running in chosen:
            self._interrupt(running)
        for running in chosen:
            await running.ended.wait()

    def _interrupt(self, running: _Running) -> None:
        """If it starts again, that does not count as another start."""
        self._started -= not running.scope.cancel_called
        running.scope.cancel()

    def _start(self, nursery: trio.Nursery, paused: Collection[str] = ()) -> None:
        def can_start(task_id: str) -> bool:
            has_lane = self.tasks.allocator.can_provide(self.tasks.records[task_id])
            return has_lane and task_id not in self._gave_way and self._can_run(task_id)

        for task_id in self._starts(self.settings.max_parallel, can_start, paused):
            if not self._spent_budget():
                self._started += 1
                self._running[task_id] = _Running(self.journal.state.children[task_id].task)
                nursery.start_soon(self._run_child, task_id)

    async def _run_child(self, task_id: str) -> None:
        running, child = self._running[task_id], self.journal.state.children[task_id]
        with running.scope:
            async with limited_cleanup():
                try:
                    await self.tasks.run(child)
                except SlotReleased:
                    self._gave_way.add(task_id)
                    self._started -= 1
        await self.journal.flush()
        await self.tasks.read_record(task_id)
        await self.tasks.undo_if_outdated(running.task)
        self._running.pop(task_id).ended.set()
        self._changed.set()

    def _on_plan(self, state: BatchState) -> None:
        records, guard = self.tasks.records, self.tasks.guard
        guard.branch = replace(guard.branch, policy=state.policy)
        for task_id, child in state.children.items():
            if not child.commit and (task_id not in records or records[task_id].intent != child.task.intent):
                records.setdefault(task_id, TaskRecord(child.task.intent))
                self._decided.add(task_id)  # Nothing starts before that is read.
        for task_id, running in self._running.items():
            if task_id not in state.children or state.children[task_id].task != running.task:
                self._interrupt(running)
        self.replay.call_back(
            lambda task: task.id not in state.children or state.children[task.id].task != task
        )

    def _on_event(self, entry: Entry[Event], state: BatchState) -> None:
        if isinstance(entry.event, PlanAuthorized):
            self._on_plan(state)
        if isinstance(entry.event, PlanAuthorized | RebuildAsked):
            self._changed.set()
        if isinstance(event := entry.event, PersonDecided | ChildSkipped | ChildQueued):
            self._decided.add(event.task_id)
            self._changed.set()
            if isinstance(event, ChildSkipped):
                self.replay.call_back(lambda task: task.id == event.task_id)
            # Its record says whether it starts again.
            if (running := self._running.get(event.task_id)) and isinstance(event, ChildSkipped):
                running.scope.cancel()
            elif running and isinstance(event, PersonDecided) and event.decision.interrupts:
                self._interrupt(running)

    def _states(self) -> dict[str, ChildState]:
        return states_of(self.journal.state, self.tasks.records)

    def _starts(
        self, slots: int, can_start: Callable[[str], bool], paused: Collection[str] = ()
    ) -> list[str]:
        state, records = self.journal.state, self.tasks.records
        exclusive = {task_id for task_id, record in records.items() if record.exclusive}

        def grown(task_id: str) -> tuple[str, ...]:
            return grown_by(records[task_id], state.policy)

        running = self._running.keys() & state.children.keys()
        return Schedule(state, self._states(), running, slots, can_start, grown, exclusive, paused).starts()

    def _ready(self) -> list[str]:
        return self._starts(self.settings.max_parallel, self._can_run)

    def _can_run(self, task_id: str) -> bool:
        """An old commit that is to land again as it is needs no lane: the replay delivers it."""
        in_replay = (old.task_id == task_id for old in self.journal.state.reopened)
        is_old = self.tasks.records[task_id].is_reopened and any(in_replay)
        return self.tasks.can_land(task_id) and not is_old

    async def _conclusion(self) -> RunEnded:
        await self.journal.flush()
        changed = await self.tasks.guard.branch.changed_paths(self.selector.head)
        setup = self.tasks.context.setup_spec
        return await conclusion(
            self.journal, self._states(), self.selector, self.check_runner, setup, changed
        )

    def _spent_budget(self) -> str | None:
        max_children, max_cost = self.settings.max_children, self.settings.max_cost
        cost = self.journal.state.run_usage.cost_usd or 0
        if max_children is not None and self._started >= max_children:
            return f"This run has started as many children as --max-children allows ({max_children})."
        if max_cost is not None and cost >= max_cost:
            return f"This run has spent ${cost:.2f}, and --max-cost is ${max_cost:.2f}."
        return None

    async def _try_guard_checks(self) -> BaseBroken | None:
        """Raises `BaseBroken` if some fail, unless a child that is ready has all of them as its own."""
        head, children = self.selector.head, self.journal.state.children
        if checks := self.selector.guard_checks:
            self.journal.append(BaseCheckStarted(head, len(checks), self.settings.setup or ""))
        await self.journal.flush()
        if not (failed := await self.tasks.guard.try_guard_checks()):
            return None

        def fixes(task_id: str) -> bool:
            return all(children[task_id].task.intent.has_command(each.descriptor) for each in failed)

        broken = BaseBroken(head, failed[0].verdict.detail)
        fixers = self._starts(1, fixes)
        if not fixers or failed[0].verdict.setup_failed:
            raise broken
        self.journal.append(FixerChosen(fixers[0]))
        await self.journal.flush()
        return broken
