"""The batch loop: start what is ready, wait for a change, and end when nothing more can run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from coordinator.batch.events import (
    BaseCheckStarted,
    ChildQueued,
    ChildSkipped,
    Event,
    FixerChosen,
    PersonDecided,
    RunEnded,
    SweepPassed,
    SweepStarted,
)
from coordinator.batch.state import DONE, BatchState, ChildState
from coordinator.batch.tasks import grown_by, states_of
from coordinator.errors import how_to_commit
from coordinator.plan import run_command
from coordinator.refusal import Reason, State
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.task_runner import TaskRunner
from coordinator.scheduler import Schedule
from coordinator.settings import Settings
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.errors import BaseBroken
from integration_guard.sweep import Breakage, sweep
from kernel.digest import digest
from kernel.eventlog import Entry
from lanes.git.cancellation import limited_cleanup
from lanes.pause import SlotReleased
from lanes.text import listed


@dataclass
class BatchLoop:
    journal: JournalWriter
    settings: Settings
    tasks: TaskRunner
    selector: CheckSelector
    check_runner: CheckRunner
    _running: dict[str, trio.CancelScope] = field(default_factory=dict)
    _started: int = 0
    _gave_way: set[str] = field(default_factory=set)
    _decided: set[str] = field(default_factory=set)
    """The children whose records a person has changed since they were read."""
    _changed: trio.Event = field(default_factory=trio.Event)

    async def run(self) -> RunEnded:
        """Raises what `errors.explain` knows."""
        self.journal.listeners.append(self._on_event)
        await self.tasks.read_records()
        guard, allocator = self.tasks.guard, self.tasks.allocator
        broken = await self._try_guard_checks() if self._ready() else None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(guard.run)
            while True:
                await self._run_children(nursery)
                head = await guard.head()
                if not (ready := self._ready()) and broken and self.journal.state.fixer:
                    if self.check_runner.failing(head):
                        raise broken
                    broken = await self._try_guard_checks()  # A person may have fixed them.
                    continue
                if not ready:
                    ending = await self._sweep() or self._conclusion()
                elif budget := self._spent_budget():
                    ending = RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED, budget, self._again)
                else:
                    await allocator.request([self.tasks.records[each] for each in ready], head)
                    ending = self._awaiting(ready)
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
            while self._decided:
                await self.tasks.read_record(self._decided.pop())
            self._start(nursery)
            if self._gave_way and len(self._running) < self.settings.max_parallel:
                self._gave_way.clear()  # Nobody else wants the slot.
                self._start(nursery)
            if not self._running:
                return
            await self._changed.wait()

    def _start(self, nursery: trio.Nursery) -> None:
        def can_start(task_id: str) -> bool:
            has_lane = self.tasks.allocator.can_provide(self.tasks.records[task_id])
            return has_lane and task_id not in self._gave_way and self._can_land(task_id)

        for task_id in self._starts(self.settings.max_parallel, can_start):
            if not self._spent_budget():
                self._started += 1
                self._running[task_id] = trio.CancelScope()
                nursery.start_soon(self._run_child, task_id)

    async def _run_child(self, task_id: str) -> None:
        with self._running[task_id]:
            async with limited_cleanup():
                try:
                    await self.tasks.run(self.journal.state.children[task_id])
                except SlotReleased:
                    self._gave_way.add(task_id)
                    self._started -= 1
        await self.journal.flush()
        await self.tasks.read_record(task_id)
        del self._running[task_id]
        self._changed.set()

    def _on_event(self, entry: Entry[Event], _: BatchState) -> None:
        if isinstance(event := entry.event, PersonDecided | ChildSkipped | ChildQueued):
            self._decided.add(event.task_id)
            self._changed.set()
            if isinstance(event, ChildSkipped) and event.task_id in self._running:
                self._running[event.task_id].cancel()  # Its record says whether it starts again.

    def _states(self) -> dict[str, ChildState]:
        return states_of(self.journal.state, self.tasks.records)

    def _starts(self, slots: int, can_start: Callable[[str], bool]) -> list[str]:
        state, records = self.journal.state, self.tasks.records
        exclusive = {task_id for task_id, record in records.items() if record.exclusive}

        def grown(task_id: str) -> tuple[str, ...]:
            return grown_by(records[task_id], state.policy)

        return Schedule(state, self._states(), self._running, slots, can_start, grown, exclusive).starts()

    def _ready(self) -> list[str]:
        return self._starts(self.settings.max_parallel, self._can_land)

    def _can_land(self, task_id: str) -> bool:
        """A delivery whose own check someone else broke waits for another head."""
        return self.tasks.blocked.get(task_id) not in self.check_runner.failing(self.selector.head)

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

    async def _sweep(self) -> RunEnded | None:
        await self.journal.flush()
        checks = self.selector.all_checks()
        passed = SweepPassed(self.selector.head, digest(checks))
        is_swept = self.journal.state.swept == passed and not self.check_runner.failing(self.selector.head)
        if not self.journal.state.line or is_swept:
            return None
        self.journal.append(SweepStarted(self.selector.head, len(checks)))
        if breakage := await sweep(self.check_runner, self.selector):
            return self._broken(breakage)
        self.journal.append(passed)
        return None

    def _broken(self, breakage: Breakage) -> RunEnded:
        state, first = self.journal.state, breakage.failed[0]
        by = next((i for i, child in state.children.items() if child.commit == breakage.culprit), None)
        commit = f"{breakage.culprit[:12]} ({by or 'no task of this plan'})"
        detail = f"{commit} broke a check.\n{first.verdict.detail}"
        if not breakage.passed_before:
            detail = (
                f"A check fails even on {commit}, where it should pass."
                f" The cause may lie outside the repository.\n{first.verdict.detail}"
            )
        if others := [f"`{each.descriptor}`" for each in breakage.failed[1:]]:
            detail += f"\nThese fail too: {listed(others, 5)}"
        branch = self.journal.layout.branch
        other = "add a task to the plan that fixes or supersedes the check"
        if any(each.descriptor in self.selector.guard_checks for each in breakage.failed):
            other = "correct guard_checks, or add a task that has the failing ones as its own checks"
        elif any(each.descriptor in self.selector.final_checks for each in breakage.failed):
            other = "add a task that fixes it, or correct final_checks"
        action = (
            f"{how_to_commit(branch)} and run `{self._again}`. Or {other}, and run `{self._again} --yes`."
        )
        return RunEnded(State.NEEDS_HUMAN, Reason.FINAL_CHECK_FAILED, detail, action)

    def _conclusion(self) -> RunEnded:
        if all(each in DONE for each in self._states().values()):
            return RunEnded(State.COMPLETED)
        return RunEnded(State.NEEDS_HUMAN, Reason.CHILDREN_PARKED)

    def _awaiting(self, task_ids: list[str]) -> RunEnded:
        slug = self.journal.layout.slug
        action = (
            f"lane-steward provision {slug} --json > offers.json && {self._again} --lane-offers offers.json"
        )
        return RunEnded(State.AWAITING_LANES, None, f"Lanes are needed for {listed(task_ids)}.", action)

    @property
    def _again(self) -> str:
        return run_command(self.journal.layout.slug)
