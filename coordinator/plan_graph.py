"""What a plan alone says about its tasks: whose scopes overlap, and how long their chains are. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

from coordinator.plan import Task
from kernel.policy import Policy
from kernel.scope import Scope, overlap_masks


@dataclass(frozen=True)
class Clash:
    """Why a task cannot run beside `other`: an entry of its scope, and one of the other's."""

    other: str
    entry: str
    other_entry: str

    def __str__(self) -> str:
        if self.entry == self.other_entry:
            return f"{self.other}, which also has {self.entry}"
        return f"{self.other}, whose {self.other_entry} overlaps {self.entry}"


class PlanGraph:
    """Each part is worked out when it is first needed, since most commands need none."""

    def __init__(self, tasks: Sequence[Task], policy: Policy) -> None:
        self._tasks = tasks
        self._policy = policy
        self._claimants: dict[str, int] = {}

    @cached_property
    def bits(self) -> dict[str, int]:
        return {task.id: 1 << index for index, task in enumerate(self._tasks)}

    @cached_property
    def claims(self) -> dict[str, Scope]:
        return {task.id: self._policy.claim(task.intent) for task in self._tasks}

    @cached_property
    def overlaps(self) -> dict[str, int]:
        """For each task, the `mask` of those whose scopes overlap its own."""
        return dict(zip(self.claims, overlap_masks(list(self.claims.values())), strict=True))

    @cached_property
    def neighbours(self) -> dict[str, int]:
        """For each task, the `mask` of itself, its dependencies, and the tasks that depend on it."""
        masks = dict(self.bits)
        for task in self._tasks:
            for blocker in task.blocked_by:
                masks[task.id] |= self.bits[blocker]
                masks[blocker] |= self.bits[task.id]
        return masks

    @cached_property
    def chains(self) -> dict[str, int]:
        """For each task, the most tasks that must still run one after another, itself included."""
        blockers = {task.id: task.blocked_by for task in self._tasks}
        lengths = dict.fromkeys(blockers, 1)
        for task_id in reversed(list(TopologicalSorter(blockers).static_order())):
            for blocker in blockers[task_id]:
                lengths[blocker] = max(lengths[blocker], lengths[task_id] + 1)
        return lengths

    @cached_property
    def by_priority(self) -> list[Task]:
        """The longest chain first, then the plan's order."""
        return sorted(self._tasks, key=lambda task: -self.chains[task.id])

    def mask(self, task_ids: Collection[str]) -> int:
        """A set of tasks as a number: bit `n` stands for the plan's task `n`."""
        return sum(self.bits[task_id] for task_id in task_ids)

    def claimants(self, path: str) -> int:
        """The `mask` of the tasks that have `path` in their scope."""
        if path not in self._claimants:
            self._claimants[path] = self.mask(
                [task_id for task_id, claim in self.claims.items() if claim.covers(path)]
            )
        return self._claimants[path]

    def rounds(self, slots: int) -> list[list[str]]:
        """What the scheduler would start, round by round, if every task took equally long and landed."""
        return self._merging_rounds(slots) if self._policy.overlap else self._waiting_rounds(slots)

    def _merging_rounds(self, slots: int) -> list[list[str]]:
        place = {task.id: index for index, task in enumerate(self.by_priority)}
        order = TopologicalSorter({task.id: task.blocked_by for task in self._tasks})
        order.prepare()
        rounds: list[list[str]] = []
        ready: list[str] = []
        while ready := sorted((*ready, *order.get_ready()), key=place.__getitem__):
            started, held = dict[str, None](), 0
            for task_id in ready:
                if len(started) == slots:
                    break
                if not held & self.overlaps[task_id]:
                    started[task_id], held = None, held | self.bits[task_id]
            others = [task_id for task_id in ready if task_id not in started]
            free = slots - len(started)
            rounds.append([*started, *others[:free]])
            order.done(*rounds[-1])
            ready = others[free:]
        return rounds

    def _waiting_rounds(self, slots: int) -> list[list[str]]:
        """A task's priority is below its dependencies', so one pass gives each the first round with room."""
        rounds: list[list[str]] = []
        held: list[int] = []
        placed: dict[str, int] = {}
        tried: dict[tuple[int, int], int] = {}  # Rounds only fill up, so like tasks need not try them again.
        first_open = 0
        for task in self.by_priority:
            rivals = self.overlaps[task.id]
            earliest = max((placed[need] + 1 for need in task.blocked_by), default=0)
            kind = (rivals | self.bits[task.id], earliest)
            number = max(tried.get(kind, earliest), first_open)
            while number < len(rounds) and (held[number] & rivals or len(rounds[number]) == slots):
                number += 1
            if number == len(rounds):
                rounds.append([])
                held.append(0)
            rounds[number].append(task.id)
            held[number] |= self.bits[task.id]
            placed[task.id] = tried[kind] = number
            while first_open < len(rounds) and len(rounds[first_open]) == slots:
                first_open += 1
        return rounds

    def clash(self, task_id: str, other: str) -> Clash | None:
        if not self.overlaps[task_id] & self.bits[other]:
            return None
        entries = self.claims[task_id].overlap(self.claims[other])
        return Clash(other, entries[0].text, entries[1].text) if entries else None
