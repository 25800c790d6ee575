"""What to expect of a plan: what can run together, and why the rest cannot. This is `plan --json`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal

from coordinator.actions.rehearsal import Rehearsal
from coordinator.plan import Task
from coordinator.plan_graph import Clash, PlanGraph
from coordinator.preparation.preflight import is_finished, obstacles
from coordinator.preparation.prepared_run import PreparedRun
from coordinator.preparation.typos import TypoFinder
from coordinator.preparation.warnings import plan_warnings
from coordinator.settings import AUTHORIZED
from coordinator.views.graph_layout import Graph
from kernel.intent import Risk
from kernel.scope import Entry

CLASHES_NAMED = 3
_PATHS_NAMED = 5
_CHOICES = frozenset({"host", "model", "effort", "reviewer_host", "reviewer_model", "reviewer_effort"})
_OUTWARD = frozenset({"check_cluster", "close_issues"})
SHOWN_SETTINGS = AUTHORIZED | _CHOICES | _OUTWARD | {"overlap"}

Standing = Literal["landed", "new", "changed"]


@dataclass(frozen=True)
class TaskForecast:
    task_id: str
    goal: str
    scope: tuple[str, ...]
    checks: tuple[str, ...]
    risk: Risk
    """With the repository's floors applied."""
    blocked_by: tuple[str, ...]
    standing: Standing | None
    """Compared with the plan that the batch has been running."""
    round: int
    clashes: tuple[Clash, ...]
    """The first few tasks that go before it only because their scopes overlap."""
    clash_count: int
    meets: tuple[Clash, ...]
    """With `overlap = "merge"`: the first few earlier tasks that overlap it and may run beside it."""
    meet_count: int
    grow: bool
    """False if the plan holds it to its scope, whatever `grow_into` allows."""
    prove: bool = True
    manual: bool = False
    ticks: tuple[str, ...] = ()


@dataclass(frozen=True)
class TemplateForecast:
    id: str
    """As written."""
    for_each: tuple[str, ...]
    matching: str | None
    task_ids: tuple[str, ...]


@dataclass(frozen=True)
class Parallelism:
    max_parallel: int
    rounds: int
    """With `max_parallel` slots, if every task took equally long."""
    fewest_rounds: int
    """With a slot for every task."""
    widest: int
    longest_chain: int


@dataclass(frozen=True)
class Bottleneck:
    path: str
    delayed_tasks: int


@dataclass(frozen=True)
class Meeting:
    path: str
    task_ids: tuple[str, ...]


@dataclass(frozen=True)
class Forecast:
    initiative: str
    title: str
    context: str
    plan_digest: str
    base_head: str
    settings: Mapping[str, object]
    """Where not the default: what the digest covers, the agents, and what reaches other machines."""
    children: tuple[TaskForecast, ...]
    rounds: Sequence[Sequence[str]]
    parallelism: Parallelism
    parallelism_with_merge: Parallelism | None
    """What `overlap = "merge"` would give. None if it is set, or if no task waits for an overlap."""
    bottlenecks: tuple[Bottleneck, ...]
    meetings: tuple[Meeting, ...]
    """The paths that most of the tasks' `meets` name."""
    warnings: tuple[str, ...]
    strictness: Mapping[str, object]
    """How the batch is judged and bounded, with defaults."""
    recorded_flags: tuple[str, ...]
    """The settings that come from the flags of an earlier run."""
    templates: tuple[TemplateForecast, ...] = ()
    rehearsal: Rehearsal | None = None


def forecast_of(prepared: PreparedRun) -> Forecast:
    """Blocking."""
    plan, slots = prepared.plan, prepared.settings.max_parallel
    graph = PlanGraph(plan.tasks, prepared.policy)
    rounds = graph.rounds(len(plan.tasks))
    overlaps = _Overlaps(plan.tasks, graph, rounds)
    tasks = tuple(_task_forecast(prepared, task, overlaps) for task in plan.tasks)
    chosen = prepared.settings.model_dump(mode="json", exclude_defaults=True)
    merging = PlanGraph(plan.tasks, replace(prepared.policy, overlap=True))
    has_waits = any(task.clashes for task in tasks)
    return Forecast(
        initiative=plan.slug,
        title=plan.title,
        context=plan.context,
        plan_digest=prepared.digest,
        base_head=prepared.base,
        settings={key: value for key, value in chosen.items() if key in SHOWN_SETTINGS},
        children=tasks,
        rounds=rounds,
        parallelism=_parallelism(graph, slots),
        parallelism_with_merge=_parallelism(merging, slots) if has_waits else None,
        bottlenecks=_bottlenecks(tasks, overlaps.round_of),
        meetings=_meetings(tasks),
        warnings=tuple(_warnings(prepared, tasks)),
        strictness=prepared.strictness,
        recorded_flags=prepared.recorded_flags,
        templates=tuple(
            TemplateForecast(template.written.id, template.for_each, template.matching, template.task_ids)
            for template in plan.templates
        ),
    )


def _parallelism(graph: PlanGraph, slots: int) -> Parallelism:
    rounds, longest = graph.rounds(len(graph.bits)), max(graph.chains.values())
    return Parallelism(slots, len(graph.rounds(slots)), len(rounds), max(map(len, rounds)), longest)


class _Overlaps:
    """Sets of tasks are the graph's masks, so that a large plan is not compared pair by pair."""

    def __init__(self, tasks: Sequence[Task], graph: PlanGraph, rounds: list[list[str]]) -> None:
        self._graph = graph
        self._ids = [task.id for task in tasks]
        self.round_of = {task_id: number for number, task_ids in enumerate(rounds, 1) for task_id in task_ids}
        self._in_round = [0, *map(graph.mask, rounds)]
        self._until_round = [0]
        for mask in self._in_round[1:]:
            self._until_round.append(self._until_round[-1] | mask)
        drawing = Graph(tasks)
        self._ancestors: dict[str, int] = {}
        for task_id in drawing.depths:
            self._ancestors[task_id] = graph.mask(drawing.blockers[task_id])
            for blocker in drawing.blockers[task_id]:
                self._ancestors[task_id] |= self._ancestors[blocker]

    def clashes(self, task_id: str) -> tuple[tuple[Clash, ...], int]:
        """The first few overlaps with earlier tasks that it does not need, and their count.

        Those of its own round and the previous one come first: they meet it, or delay it.
        """
        before = self.round_of[task_id] - 1
        beside = self._in_round[before + 1] & (self._graph.bits[task_id] - 1)
        rivals = self._graph.overlaps[task_id] & ~self._ancestors[task_id]
        earlier = rivals & (self._until_round[before] | beside)
        latest = earlier & (self._in_round[before] | beside)
        others = islice(chain(self._named(latest), self._named(earlier ^ latest)), CLASHES_NAMED)
        found = (self._graph.clash(task_id, other) for other in others)
        return tuple(filter(None, found)), earlier.bit_count()

    def _named(self, mask: int) -> Iterator[str]:
        while mask:
            yield self._ids[(lowest := mask & -mask).bit_length() - 1]
            mask ^= lowest


def _task_forecast(prepared: PreparedRun, task: Task, overlaps: _Overlaps) -> TaskForecast:
    intent, found, none = task.intent, overlaps.clashes(task.id), ((), 0)
    return TaskForecast(
        task.id,
        intent.goal,
        intent.scope,
        tuple(map(str, intent.descriptors)),
        prepared.policy.risk(intent),
        task.blocked_by,
        _standing(prepared, task),
        overlaps.round_of[task.id],
        *(none if prepared.policy.overlap else found),
        *(found if prepared.policy.overlap else none),
        intent.grow,
        intent.prove,
        intent.manual,
        intent.ticks.items if intent.ticks else (),
    )


def _standing(prepared: PreparedRun, task: Task) -> Standing | None:
    if prepared.recorded is None:
        return None
    if task.id not in prepared.recorded.plan.by_id:
        return "new"
    part = prepared.recorded.tasks[task.id]
    while part.continued_in:
        part = prepared.recorded.tasks[part.continued_in]
    return "changed" if prepared.recorded.plan.by_id[task.id] != task else "landed" if part.commit else None


def _bottlenecks(tasks: Sequence[TaskForecast], round_of: Mapping[str, int]) -> tuple[Bottleneck, ...]:
    delays: Counter[str] = Counter()
    for task in tasks:
        if task.clashes and task.round > 1 + max(map(round_of.__getitem__, task.blocked_by), default=0):
            delays[min(task.clashes[0].other_entry, task.clashes[0].entry, key=_literal_length)] += 1
    return tuple(Bottleneck(*delay) for delay in delays.most_common(_PATHS_NAMED))


def _meetings(tasks: Sequence[TaskForecast]) -> tuple[Meeting, ...]:
    task_ids: dict[str, dict[str, None]] = defaultdict(dict)
    for task in tasks:
        for clash in task.meets:
            narrower = max(clash.entry, clash.other_entry, key=_literal_length)
            task_ids[narrower] |= dict.fromkeys((clash.other, task.task_id))
    busiest = sorted(task_ids, key=lambda path: -len(task_ids[path]))[:_PATHS_NAMED]
    return tuple(Meeting(path, tuple(task_ids[path])) for path in busiest)


def _literal_length(text: str) -> int:
    """Of two entries that overlap, the one with fewer literal characters covers more."""
    path = Entry.parse(text).path
    return len(path) - path.count("*") - path.count("?")


def _warnings(prepared: PreparedRun, tasks: Sequence[TaskForecast]) -> Iterator[str]:
    if is_finished(prepared):
        return
    for refusal in obstacles(prepared):
        detail = refusal.detail.rstrip(".")
        yield f"A run would be refused ({refusal.reason}): {detail}. {refusal.recovery_action}"
    yield from plan_warnings(prepared)
    resumed = prepared.tip if prepared.batch and not prepared.starts_at_head else None
    typos = TypoFinder(prepared.repository.tracked_files(resumed or prepared.head))
    # What a template makes from its files is meant, however like another name it looks.
    made = {name for template in prepared.plan.templates for name in template.task_ids}
    for task, expected in zip(prepared.plan.tasks, tasks, strict=True):
        if expected.standing != "landed" and task.id not in made:
            yield from (f"{task.id}: {warning}" for warning in typos.warnings(task.intent))
