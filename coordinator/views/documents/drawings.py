"""Where things go in the page's two pictures: the timeline and the dependency graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from coordinator.views.documents.report_data import ReportData, TaskSection
from coordinator.views.graph_layout import Graph

MOST_NAMED_ROWS = 40
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400)
_MOST_TICKS = 8
_ROW, _GAP, _LETTER, _PADDING = 32, 36, 7.3, 20
NODE_HEIGHT = 24


@dataclass(frozen=True)
class Timeline:
    rows: list[list[TaskSection]]
    is_packed: bool
    """Many tasks share rows, one after another, as they shared the batch's slots."""
    ticks: range
    seconds: float

    def percent(self, seconds: float) -> str:
        return f"{100 * seconds / self.seconds:.2f}%"


def timeline_of(data: ReportData) -> Timeline:
    started = (section for section in data.sections if section.timeline.spans)
    worked = sorted(started, key=lambda c: c.timeline.spans[0].start)
    is_packed = len(worked) > MOST_NAMED_ROWS
    rows: list[list[TaskSection]] = []
    for section in worked:
        start = section.timeline.spans[0].start
        free = (row for row in rows if (end := row[-1].timeline.spans[-1].end) is not None and end <= start)
        if is_packed and (row := next(free, None)):
            row.append(section)
        else:
            rows.append([section])
    seconds = max(data.history.seconds, 0.001)
    step = next((tick for tick in _TICKS if seconds / tick <= _MOST_TICKS), int(seconds / _MOST_TICKS))
    return Timeline(rows, is_packed, range(0, int(seconds * 0.96) + 1, step), seconds)


@dataclass(frozen=True)
class Box:
    id: str
    x: int
    y: int
    width: int


@dataclass(frozen=True)
class Component:
    """A connected part of the graph. Dependencies are to the left."""

    nodes: list[Box]
    edges: list[str]
    """As SVG paths."""

    @property
    def size(self) -> tuple[int, int]:
        return max(n.x + n.width for n in self.nodes) + 1, max(n.y for n in self.nodes) + _ROW


def components_of(graph: Graph) -> Iterator[Component]:
    for roots in graph.components():
        order = [task_id for root in roots for task_id in graph.walk(root)]
        widths: dict[int, int] = {}
        for task_id in order:
            depth = graph.depths[task_id]
            widths[depth] = max(widths.get(depth, 0), round(len(task_id) * _LETTER) + _PADDING)
        lefts = list(accumulate((widths[depth] + _GAP for depth in range(len(widths))), initial=1))
        nodes, row = {}, 0
        for task_id in order:
            depth = graph.depths[task_id]
            nodes[task_id] = Box(task_id, lefts[depth], 1 + row * _ROW, widths[depth])
            row += not graph.beneath[task_id]  # A task shares its row with the first that hangs under it.
        edges = [
            _edge(nodes[blocker], nodes[task_id]) for task_id in order for blocker in graph.blockers[task_id]
        ]
        yield Component(list(nodes.values()), edges)


def _edge(source: Box, target: Box) -> str:
    """One that passes other columns runs between two rows, or it would seem to join the tasks in its way."""
    x, y = source.x + source.width, source.y + NODE_HEIGHT // 2
    path, last_gap = f"M{x} {y}", target.x - _GAP
    if x < last_gap:
        path += f"{_bend(x, y, y + _ROW // 2)}H{last_gap}"
        y += _ROW // 2
    return path + _bend(last_gap, y, target.y + NODE_HEIGHT // 2)


def _bend(x: int, start: int, end: int) -> str:
    return f"C{x + _GAP // 2} {start} {x + _GAP // 2} {end} {x + _GAP} {end}"
