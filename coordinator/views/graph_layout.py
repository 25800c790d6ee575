"""The dependency graph, laid out for drawing and written as Mermaid."""

import re
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter

from coordinator.plan import Task
from coordinator.plan_graph import Clash
from lanes.text import one_line


class Graph:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.blockers = {task.id: task.blocked_by for task in tasks}
        self.depths: dict[str, int] = {}
        """Ordered with dependencies first."""
        for task_id in TopologicalSorter(self.blockers).static_order():
            self.depths[task_id] = max(
                (self.depths[blocker] + 1 for blocker in self.blockers[task_id]), default=0
            )
        self.parents = {
            task.id: max(task.blocked_by, key=self.depths.__getitem__) for task in tasks if task.blocked_by
        }
        self.beneath: dict[str, list[str]] = {task.id: [] for task in tasks}
        for task_id, parent in self.parents.items():
            self.beneath[parent].append(task_id)
        linked = {need for task in tasks for need in task.blocked_by} | self.parents.keys()
        self.loose = [task.id for task in tasks if task.id not in linked]
        """Those that need no task, and that no task needs."""
        self.roots = [task.id for task in tasks if task.id in linked and not task.blocked_by]

    def walk(self, root: str) -> Iterator[str]:
        """`root` and all that hangs under it, depth first. A chain may be deeper than Python's stack."""
        stack = [root]
        while stack:
            yield (task_id := stack.pop())
            stack += reversed(self.beneath[task_id])

    def components(self) -> list[list[str]]:
        """The roots, grouped by the connected part of the graph that they belong to."""
        neighbours = {task_id: list(blockers) for task_id, blockers in self.blockers.items()}
        for task_id, blockers in self.blockers.items():
            for blocker in blockers:
                neighbours[blocker].append(task_id)
        first_roots: dict[str, str] = {}
        components: dict[str, list[str]] = {}
        for root in self.roots:
            stack = [root]
            while stack:
                if (task_id := stack.pop()) not in first_roots:
                    first_roots[task_id] = root
                    stack += neighbours[task_id]
            components.setdefault(first_roots[root], []).append(root)
        return list(components.values())


def mermaid(
    tasks: Sequence[Task],
    *,
    clashes: Mapping[str, Sequence[Clash]] | None = None,
    fills: Mapping[str, str] | None = None,
) -> str:
    """An arrow leads from a task to one that needs it, and a dotted line joins two that share a path."""
    # A task's own id could be a keyword, such as `end`.
    nodes = {task.id: f"t{number}" for number, task in enumerate(tasks, 1)}
    lines = [f"{node}[{_label(task_id)}]" for task_id, node in nodes.items()]
    lines += [f"{nodes[blocker]} --> {nodes[task.id]}" for task in tasks for blocker in task.blocked_by]
    for task_id, found in (clashes or {}).items():
        lines += [f"{nodes[clash.other]} -.-|{_label(clash.entry)}| {nodes[task_id]}" for clash in found]
    lines += [f"style {nodes[task_id]} fill:{fill},color:#fff" for task_id, fill in (fills or {}).items()]
    return "\n    ".join(["flowchart LR", *lines])


def _label(text: str) -> str:
    """Even between quotes Mermaid reads HTML and Markdown, so whatever could be either is an entity."""
    return '"' + re.sub(r"[^A-Za-z0-9./-]", lambda found: f"#{ord(found[0])};", one_line(text)) + '"'
