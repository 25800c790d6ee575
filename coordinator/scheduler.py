"""The scheduler: which tasks start now, and why the others wait. A pure function of the present state."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from operator import or_

from coordinator.batch.state import RUNNING, BatchState, ChildState
from coordinator.plan import Task
from lanes.text import listed, one_line


class _Wait(Enum):
    DEPENDENCY = auto()
    EDITED = auto()
    FIXER = auto()
    SCOPE = auto()
    LANE = auto()
    SLOT = auto()


@dataclass(frozen=True)
class Ahead:
    """What `run_ahead` adds to a schedule. A task and its dependency may then overlap."""

    needs_slot: Callable[[str], bool]
    """False for a task that has begun, and whose agent has finished."""
    unchecked: Collection[str] = ()
    """Others may start on the files of these, although they have not landed."""
    may_run_ahead: Callable[[str], bool] = lambda _: False
    waiting: Collection[str] = ()
    """These have run ahead, and keep their scopes until they can be checked."""


@dataclass(frozen=True)
class Schedule:
    batch: BatchState
    states: Mapping[str, ChildState]
    running: Collection[str]
    slots: int
    can_start: Callable[[str], bool] = lambda _: True
    """False for a task that lacks something from outside the plan, such as a lane from the steward."""
    grown: Callable[[str], Collection[str]] = lambda _: ()
    """The paths beyond its scope that a task has changed. While it runs, they count as its scope."""
    exclusive: Collection[str] = ()
    """While one of these tasks runs, no task that overlaps it starts, whatever the policy is."""
    paused: Collection[str] = ()
    """These have no agent now. One that has begun keeps its scope, but not its slot."""
    ahead: Ahead | None = None

    def starts(self) -> list[str]:
        """Those that an earlier run left running go first, then those that a rebuild waits for.

        Then the longest chain, then the plan's order. Where the policy lets scopes overlap, such tasks get
        the slots that no disjoint one wants.
        """
        starts: list[str] = []
        taken = sum(map(self._needs_slot, self.running))
        for task, wait in self._decide():
            if taken >= self.slots and self.states[task.id] not in RUNNING:
                break
            if wait is None:
                starts.append(task.id)
                taken += self._needs_slot(task.id)
        return starts

    def waits(self, limit: int) -> dict[str, str]:
        """Why the first `limit` pending tasks wait. Those that are nearest to starting come first."""
        decided = list(self._decide())
        holders = [*self.running, *(task.id for task, wait in decided if wait is None)]
        pending = [(task, wait) for task, wait in decided if self.states[task.id] is ChildState.PENDING]
        pending.sort(key=lambda pair: self._distance(pair[0]))
        return {task.id: self._describe(task, wait, holders) for task, wait in pending[:limit]}

    def _decide(self) -> Iterator[tuple[Task, _Wait | None]]:
        graph, may_overlap = self.batch.graph, self.batch.policy.overlap
        overlapping = barred = 0  # Masks: those that overlap a running task, and those that may not.
        free = self.slots

        def hold(task_id: str, *, with_slot: bool = True) -> None:
            nonlocal overlapping, barred, free
            rivals = reduce(or_, map(graph.claimants, self.grown(task_id)), graph.overlaps[task_id])
            rivals &= ~graph.neighbours[task_id] if self.ahead else -1
            overlapping, free = overlapping | rivals, free - (with_slot and self._needs_slot(task_id))
            barred |= rivals if task_id in self.exclusive or not may_overlap else 0

        for task_id in self.running:
            hold(task_id)
        for task_id in (*self.paused, *(self.ahead.waiting if self.ahead else ())):
            if task_id not in self.running and self.states[task_id] in RUNNING:
                hold(task_id, with_slot=False)
        waiting = [task for task in graph.by_priority if task.id not in self.running]
        reopened = {old.task_id for old in self.batch.reopened}
        waiting.sort(key=lambda task: task.id not in reopened)
        resumed = (task for task in waiting if self.states[task.id] in RUNNING)
        queue = deque(
            (task, True) for task in sorted(resumed, key=lambda task: task.id not in self.exclusive)
        )
        queue.extend((task, False) for task in waiting if self.states[task.id] is ChildState.PENDING)
        while queue:
            task, is_due = queue.popleft()
            has_room = free > 0 or (is_due and not self._needs_slot(task.id))
            wait = self._obstacle(task, barred) or (None if has_room else _Wait.SLOT)
            if wait is None and not is_due and overlapping & graph.bits[task.id]:
                queue.append((task, True))
                continue
            if wait is None:
                hold(task.id)
            yield task, wait

    def _obstacle(self, task: Task, barred: int) -> _Wait | None:
        if task.id in self.batch.held and self.states[task.id] is ChildState.PENDING:
            return _Wait.EDITED
        if (missing := self._missing(task)) and not self._may_run_ahead(task.id, missing):
            return _Wait.DEPENDENCY
        if self.batch.fixer not in (None, task.id):
            return _Wait.FIXER
        if barred & self.batch.graph.bits[task.id]:
            return _Wait.SCOPE
        return None if task.id not in self.paused and self.can_start(task.id) else _Wait.LANE

    def _needs_slot(self, task_id: str) -> bool:
        return self.ahead is None or self.ahead.needs_slot(task_id)

    def _may_run_ahead(self, task_id: str, missing: list[str]) -> bool:
        ahead = self.ahead
        return bool(
            ahead and all(need in ahead.unchecked for need in missing) and ahead.may_run_ahead(task_id)
        )

    def _describe(self, task: Task, wait: _Wait | None, holders: list[str]) -> str:
        match wait:
            case _Wait.DEPENDENCY:
                return f"needs {listed(self._missing(task), 3)}"
            case _Wait.EDITED:
                return f"was edited, and needs `laneway apply {self.batch.plan.slug}`"
            case _Wait.FIXER:
                return f"after {self.batch.fixer}, which is to fix the guard checks"
            case _Wait.SCOPE:
                return one_line(f"after {next(self._clashes(task, holders))}")
            case _Wait.LANE:
                return "needs a lane from the steward"
            case _Wait.SLOT:
                return "needs a free slot"
        return "ready"

    def _clashes(self, task: Task, holders: list[str]) -> Iterator[str]:
        graph, may_overlap = self.batch.graph, self.batch.policy.overlap
        for other in (holder for holder in holders if holder in self.exclusive or not may_overlap):
            why = " and is resolving a conflict" if other in self.exclusive else ""
            if clash := graph.clash(task.id, other):
                yield f"{clash}{why}"
            for path in filter(graph.claims[task.id].covers, self.grown(other)):
                yield f"{other}, which grew into {path}{why}"

    def _missing(self, task: Task) -> list[str]:
        return [need for need in task.blocked_by if self.states[need] is not ChildState.COMMITTED]

    def _distance(self, task: Task) -> int:
        missing = self._missing(task)
        return bool(missing) + any(self.states[need] not in RUNNING for need in missing)


def shown_schedule(batch: BatchState) -> Schedule:
    """The schedule that follows from what the views know."""
    states, run = batch.shown_states(), batch.run
    running = [task_id for task_id, state in states.items() if state in RUNNING]

    def has_lane(task_id: str) -> bool:
        return not (run and run.external_steward) or batch.tasks[task_id].lane is not None

    exclusive = {task_id for task_id, task in batch.tasks.items() if task.exclusive}
    slots = run.max_parallel if run else 1
    return Schedule(
        batch, states, running, slots, has_lane, lambda task_id: batch.tasks[task_id].grown, exclusive
    )
