"""Parts: the further tasks in which a goal is finished, when its agent has left a rest. Pure.

A part is its task under another id. The rest is not in its intent, since only an agent wrote that. So a part
needs no authorization, and follows from the plan alone in any clone.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import count

from coordinator.plan import Task


def with_parts(
    tasks: Sequence[Task], have_rests: Collection[str] = (), have_commits: Collection[str] = ()
) -> tuple[Task, ...]:
    """Return `tasks`, each followed by its parts. Dependents and the task's issue wait for the last part.

    A part exists if the one before it is among `have_rests`, or if it is among `have_commits` itself.
    """
    if not (have_rests or have_commits):
        return tuple(tasks)
    # Folders and branches are named after tasks, and some file systems ignore letter case.
    taken = {task.id.lower() for task in tasks}

    def goes_on(last: str, following: str) -> bool:
        return last in have_rests or following in have_commits

    chains = [_parts_of(task, taken, goes_on) for task in tasks]
    last = {chain[0].id: chain[-1].id for chain in chains if len(chain) > 1}
    for chain in chains:
        if not last.keys().isdisjoint(needs := chain[0].blocked_by):
            chain[0] = replace(chain[0], blocked_by=tuple(last.get(name, name) for name in needs))
    return tuple(part for chain in chains for part in chain)


def _parts_of(task: Task, taken: Collection[str], goes_on: Callable[[str, str], bool]) -> list[Task]:
    parts = [task]
    for name in (f"{task.id}.{number}" for number in count(2)):
        if name.lower() in taken:  # An imported plan may have the tasks 1 and 1.2.
            continue
        if not goes_on(parts[-1].id, name):
            break
        intent = replace(task.intent, task_id=name, part_of=task.id, part=len(parts) + 1)
        parts[-1] = replace(parts[-1], issue=None)
        parts.append(replace(task, intent=intent, blocked_by=(parts[-1].id,)))
    return parts
