"""The makespan workload's plan, and what arithmetic says about its schedules."""

import heapq
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

from benchmarks.bench import Task, trivial_tasks

_SEED = 1
_SHARED_FOLDERS = 5


def random_plan(count: int) -> tuple[list[Task], dict[str, float]]:
    """Tasks with up to two earlier ones as dependencies, a quarter in shared folders; and their seconds."""
    rng, tasks = random.Random(_SEED), list[Task]()
    for task in trivial_tasks(count):
        blockers = rng.sample([task.id for task in tasks], min(len(tasks), rng.randint(0, 2)))
        folders = [f"shared{rng.randrange(_SHARED_FOLDERS)}/"] if rng.random() < 0.25 else []
        tasks.append(replace(task, scope=[*task.scope, *folders], blocked_by=blockers))
    return tasks, {task.id: round(rng.uniform(2, 6), 1) for task in tasks}


def lower_bound(tasks: Sequence[Task], seconds: Mapping[str, float], lanes: int) -> float:
    return max(*_finishing_times(tasks, seconds).values(), sum(seconds.values()) / lanes)


def in_waves(tasks: Sequence[Task]) -> list[Task]:
    """The same tasks, each waiting for all that lie one step less deep in the graph."""
    depth = _finishing_times(tasks, {task.id: 1 for task in tasks})
    return [replace(t, blocked_by=[i for i in depth if depth[i] == depth[t.id] - 1]) for t in tasks]


def best_schedule(tasks: Sequence[Task], seconds: Mapping[str, float], lanes: int) -> float:
    """The shortest that a seeded search finds, knowing every duration and with no overhead at all."""
    rng, order = random.Random(_SEED), list(tasks)
    best = _simulate(order, seconds, lanes)
    for _ in range(5000):
        changed = order.copy()
        changed.insert(rng.randrange(len(order)), changed.pop(rng.randrange(len(order))))
        if (length := _simulate(changed, seconds, lanes)) <= best:
            best, order = length, changed
    return best


def _simulate(order: Sequence[Task], seconds: Mapping[str, float], lanes: int) -> float:
    waiting, done, held = list(order), set[str](), set[str]()
    running: list[tuple[float, str, Sequence[str]]] = []
    now = 0.0
    while waiting or running:
        for task in waiting.copy():
            if len(running) < lanes and done.issuperset(task.blocked_by) and held.isdisjoint(task.scope):
                waiting.remove(task)
                held.update(task.scope)
                heapq.heappush(running, (now + seconds[task.id], task.id, task.scope))
        now, finished, scope = heapq.heappop(running)
        done.add(finished)
        held.difference_update(scope)
    return now


def _finishing_times(tasks: Sequence[Task], seconds: Mapping[str, float]) -> dict[str, float]:
    """With lanes for all and no overlaps. Dependencies come before their dependents in `tasks`."""
    ends: dict[str, float] = {}
    for task in tasks:
        ends[task.id] = seconds[task.id] + max((ends[need] for need in task.blocked_by), default=0)
    return ends
