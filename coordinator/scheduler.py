"""The scheduler: which children may start now. Pure."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from coordinator.batch.state import AT_WORK, ChildState
from coordinator.plan import Task
from kernel.policy import Policy
from kernel.scope import overlap_masks


@dataclass(frozen=True)
class Clash:
    """Why a task cannot run beside `other`: an entry of its scope, and one of the other's."""

    other: str
    entry: str
    other_entry: str


class Scheduler:
    def __init__(self, tasks: Sequence[Task], policy: Policy) -> None:
        self._tasks = {task.id: task for task in tasks}
        self._ids = list(self._tasks)
        self._claims = {task.id: policy.claim(task.intent) for task in tasks}
        self._bits = {task.id: 1 << index for index, task in enumerate(tasks)}
        self.overlaps = dict(zip(self._ids, overlap_masks(list(self._claims.values())), strict=True))
        """For each task, the `mask` of those whose scopes overlap its own."""
        self.chains = _chain_lengths(tasks)
        """For each task, the most tasks that must still run one after another, itself included."""
        self._by_priority = sorted(tasks, key=lambda task: -self.chains[task.id])

    def pick(
        self,
        standings: Mapping[str, ChildState],
        running: Collection[str],
        slots: int,
        may_start: Callable[[str], bool] = lambda _: True,
    ) -> list[str]:
        """The children to start beside `running`, so that at most `slots` run.

        Those that an earlier run left at work go first, then the longest chain, then the plan's order.
        """
        held = self.mask(running)
        picked: list[str] = []
        for states in (AT_WORK, (ChildState.PENDING,)):
            for task in self._by_priority:
                if len(running) + len(picked) >= slots:
                    return picked
                if (
                    standings[task.id] in states
                    and not held & (self.overlaps[task.id] | self._bits[task.id])
                    and not self.missing_dependencies(task.id, standings)
                    and may_start(task.id)
                ):
                    picked.append(task.id)
                    held |= self._bits[task.id]
        return picked

    def missing_dependencies(self, task_id: str, standings: Mapping[str, ChildState]) -> list[str]:
        blockers = self._tasks[task_id].blocked_by
        return [each for each in blockers if standings[each] is not ChildState.COMMITTED]

    def mask(self, task_ids: Collection[str]) -> int:
        """A set of tasks as a number: bit `n` stands for the plan's task `n`."""
        return sum(self._bits[task_id] for task_id in task_ids)

    def rounds(self, slots: int) -> list[list[str]]:
        """What `pick` would start, round by round, if every task took equally long and landed.

        A task's priority is below its dependencies', so one pass can give each the first round with room.
        """
        rounds: list[list[str]] = []
        held: list[int] = []
        placed: dict[str, int] = {}
        tried: dict[tuple[int, int], int] = {}  # Rounds only fill up, so like tasks need not try them again.
        first_open = 0
        for task in self._by_priority:
            rivals = self.overlaps[task.id]
            earliest = max((placed[each] + 1 for each in task.blocked_by), default=0)
            kind = (rivals | self._bits[task.id], earliest)
            number = max(tried.get(kind, earliest), first_open)
            while number < len(rounds) and (held[number] & rivals or len(rounds[number]) == slots):
                number += 1
            if number == len(rounds):
                rounds.append([])
                held.append(0)
            rounds[number].append(task.id)
            held[number] |= self._bits[task.id]
            placed[task.id] = tried[kind] = number
            while first_open < len(rounds) and len(rounds[first_open]) == slots:
                first_open += 1
        return rounds

    def clash(self, task_id: str, other: str) -> Clash | None:
        if not self.overlaps[task_id] & self._bits[other]:
            return None
        entries = self._claims[task_id].overlap(self._claims[other])
        return Clash(other, entries[0].text, entries[1].text) if entries else None


def _chain_lengths(tasks: Sequence[Task]) -> dict[str, int]:
    blockers = {task.id: task.blocked_by for task in tasks}
    lengths = dict.fromkeys(blockers, 1)
    for task_id in reversed(list(TopologicalSorter(blockers).static_order())):
        for blocker in blockers[task_id]:
            lengths[blocker] = max(lengths[blocker], lengths[task_id] + 1)
    return lengths
