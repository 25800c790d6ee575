"""Joining a list's units with the tasks of an earlier import that must stay as they are. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

from coordinator.importing.graph import AcyclicGraph
from coordinator.importing.plan_file import OldPlan, OldTask
from coordinator.importing.tasks import ImportedTask, TaskWriter
from coordinator.importing.units import Unit, rank_of
from integration_guard.task_list import Item


@dataclass(frozen=True)
class Merged:
    tasks: list[ImportedTask | OldTask]
    """Each after those that it waits for."""
    left_out: list[Item]
    """Open items that a person has taken out of the plan."""


def merge(writer: TaskWriter, old: OldPlan, kept: Sequence[OldTask]) -> Merged:
    units, source = writer.units, writer.source

    def items(task: OldTask) -> list[Item]:
        return list(filter(None, map(source.find, task.keys)))

    earlier = {item: task for task in old.tasks for item in items(task)}
    keeper = {item: task.id for task in kept for item in items(task)}
    imported = {source.find(key) for key in old.hashes if key.startswith("#")}
    left_out = [step for unit in units.units for step in unit.steps if step in imported - earlier.keys()]
    writer.told.update(keeper)

    tasks: dict[str, ImportedTask | OldTask] = {task.id: task for task in kept}
    taken, reserved = {task.id.lower() for task in kept}, {task.id.lower() for task in old.tasks}
    own: dict[Unit, str] = {}
    first: dict[str, Item] = {}
    for unit in units.units:
        if steps := [step for step in unit.steps if step not in keeper and step not in left_out]:
            task = writer.task(unit, steps)
            # It keeps its id, and so its lane and attempts, as long as it has one of its items.
            shares = Counter(earlier[step].id for step in steps if step in earlier)
            before = (name for name, _ in shares.most_common())
            fresh = chain([task.id], (f"{task.id}-{number}" for number in count(2)))
            names = chain(before, (name for name in fresh if name not in reserved))
            task.id = own[unit] = next(name for name in names if name.lower() not in taken)
            taken.add(task.id.lower())
            tasks[task.id] = task
        for step in unit.steps:
            if name := keeper.get(step, own.get(unit)):
                first.setdefault(name, step)

    places = {item: index for index, item in enumerate(source.items)}
    graph = AcyclicGraph(sorted(tasks, key=lambda name: places[first[name]] if name in first else -1))
    for other in kept:
        graph.link(other.id, filter(tasks.__contains__, other.blocked_by))
    stand_ins: dict[Unit, list[str]] = {}
    for unit in units.graph.in_order(lambda _: 0):
        waits = [name for blocker in units.graph.blockers(unit) for name in stand_ins[blocker]]
        waits += [keeper[step] for step in unit.steps if step in keeper]
        if unit in own:
            graph.link(own[unit], waits)
        stand_ins[unit] = list(dict.fromkeys([*waits, *([own[unit]] if unit in own else [])]))
    for name, each_task in tasks.items():
        if isinstance(each_task, ImportedTask):
            each_task.blocked_by = graph.blockers(name)
    order = graph.in_order(lambda name: rank_of(first[name]) if name in first else 0)
    return Merged([tasks[name] for name in order], left_out)
