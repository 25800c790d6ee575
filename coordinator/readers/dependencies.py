"""What must hold between a plan's tasks, whichever carrier they came from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from coordinator.input_faults import Faults, shown

_MAX_CYCLES = 10


@dataclass(frozen=True)
class TaskLinks:
    """A task's place in the graph. A faulty task has one too, so that all faults are found at once."""

    id: str
    where: str
    blocked_by: tuple[str, ...] = ()
    supersedes: tuple[str, ...] = ()


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def check_graph(tasks: Sequence[TaskLinks], faults: Faults) -> None:
    by_id = _unique(tasks, faults)
    for task in tasks:
        for key, names in (("blocked_by", task.blocked_by), ("supersedes", task.supersedes)):
            for name in names:
                if name not in by_id:
                    hint = faults.hint(name, by_id)
                    faults.add(task.where, f"{key}: {shown(name)} is not a task of this plan{hint}")
    order = _order(by_id, faults)
    if order and any(task.supersedes for task in tasks):
        _check_supersedes([by_id[name] for name in order], faults)


def _unique(tasks: Sequence[TaskLinks], faults: Faults) -> dict[str, TaskLinks]:
    folded: dict[str, TaskLinks] = {}
    for task in tasks:
        first = folded.setdefault(task.id.lower(), task)
        if first is not task:
            clash = "is used twice" if first.id == task.id else f"differs from {first.id!r} by case alone"
            faults.add(task.where, f"id: {shown(task.id)} {clash}")
    return {task.id: task for task in tasks}


def _order(by_id: dict[str, TaskLinks], faults: Faults) -> list[str] | None:
    """The ids with dependencies first, or None if there is a cycle."""
    edges = {name: [need for need in task.blocked_by if need in by_id] for name, task in by_id.items()}
    for found in range(_MAX_CYCLES):
        try:
            order = list(TopologicalSorter(edges).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            path = cycle if len(cycle) <= 12 else [*cycle[:6], "…", *cycle[-5:]]
            faults.add(by_id[cycle[0]].where, f"blocked_by: forms a cycle: {' -> '.join(path)}")
            for name, blocker in pairwise(cycle):
                edges[name] = [edge for edge in edges[name] if edge != blocker]
        else:
            return None if found else order
    return None


def _check_supersedes(order: Sequence[TaskLinks], faults: Faults) -> None:
    position = {task.id: index for index, task in enumerate(order)}
    ancestors: dict[str, int] = {}
    for task in order:
        mask = 0
        for name in task.blocked_by:
            if name in position:
                mask |= ancestors[name] | 1 << position[name]
        ancestors[task.id] = mask
        for name in task.supersedes:
            if name in position and not mask >> position[name] & 1:
                message = f"supersedes: {name!r} is not a task that this one depends on; add it to blocked_by"
                faults.add(task.where, message)
