"""Where a batch's time went, and which setting would save most."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate, pairwise

from coordinator.batch.events import RunStarted
from coordinator.plan import MAX_PARALLEL
from coordinator.views.history import SETUP_STEPS, History, Span
from coordinator.views.wording import duration
from lanes.events import Step
from lanes.text import one_line

_KINDS = {
    **dict.fromkeys((Step.AGENT, Step.REPAIR, Step.REVIEW), "agents"),
    **dict.fromkeys(SETUP_STEPS, "setup"),
    Step.CHECK: "checks",
}
_ALWAYS_IN_A_SLOT = (*SETUP_STEPS, Step.AGENT, Step.REPAIR)
_WORTH_SAYING = 0.1
"""Of the batch's time."""
_NOISE_SECONDS = 2

_Cut = Callable[[str, Span], float]
"""Returns the seconds that a setting would take off one step of a task."""
_Hint = tuple[float, str]
"""The seconds by which the batch would end sooner, and the advice."""


def time_spent(history: History) -> dict[str, float]:
    """Add up the time of all tasks. In the queue, it counts as checks while one runs, and else as waiting."""
    spent = dict.fromkeys(("agents", "setup", "checks", "waiting"), 0.0)
    spent["checks"] += sum(map(history.length, history.sweeps))
    for span in (span for timeline in history.timelines.values() for span in timeline.spans):
        checking = _seconds_checking(span) if span.step is Step.QUEUE else 0
        spent["checks"] += checking
        spent[_KINDS.get(span.step, "waiting")] += history.length(span) - checking
    return spent


def describe_time_spent(history: History) -> str:
    """`agents 12m 05s, setup 40s, checks 3m 10s, waiting 12s`. Empty if no task has run."""
    spent = time_spent(history)
    parts = (f"{kind} {duration(seconds)}" for kind, seconds in spent.items())
    return ", ".join(parts) if any(spent.values()) else ""


def biggest_saving(history: History) -> str:
    """Return the setting that would end the batch soonest, and why. Empty if none would save much."""
    if not history.state.run:
        return ""
    work = _Work(history, history.state.run)
    seconds, advice = max((*_on_setup(work), *_on_checks(work), *_on_scheduling(work)), default=(0.0, ""))
    enough = max(_WORTH_SAYING * (history.seconds - history.settings_since), _NOISE_SECONDS)
    return advice if seconds >= enough else ""


class _Work:
    """The steps of the tasks that landed under the present settings, and what a change would make of them.

    A batch lasts as long as its longest chain of tasks, or as all its work shared among the slots. So time
    that a setting takes off one task counts only as far as it shortens the longer of those two.
    """

    def __init__(self, history: History, run: RunStarted) -> None:
        self.history, self.run = history, run
        steps = {
            task_id: [
                span
                for span in timeline.spans
                if span.start >= history.settings_since and span.step is not Step.WAITING
            ]
            for task_id, timeline in history.landed_timelines().items()
        }
        self.steps = dict(
            sorted(((i, spans) for i, spans in steps.items() if spans), key=lambda t: t[1][0].start)
        )
        self.dependencies = {task_id: history.state.tasks[task_id].blocked_by for task_id in self.steps}
        self.predecessors = self._with_overlaps()
        self.width = max(run.max_parallel, self._most_at_once())
        """With `run_ahead`, more tasks than `max_parallel` are under way."""
        self.seconds = self.estimate()

    def estimate(
        self,
        cut: _Cut = lambda *_: 0,
        *,
        predecessors: Mapping[str, Collection[str]] | None = None,
    ) -> float:
        """Return the batch's time with `cut` taken off its steps."""
        left = self._less(cut)
        in_slots = self.total(lambda task_id, span: left(task_id, span) * (span.step in _ALWAYS_IN_A_SLOT))
        shared = max(in_slots / self.run.max_parallel, self.total(left) / self.width)
        return max(self.longest_chain(cut, predecessors), shared)

    def longest_chain(
        self, cut: _Cut = lambda *_: 0, predecessors: Mapping[str, Collection[str]] | None = None
    ) -> float:
        """A step follows those steps of its task's predecessors that had really ended when it began.

        That is all of them, unless the task ran ahead.
        """
        left, longest = self._less(cut), 0.0
        ends: dict[str, list[tuple[float, float]]] = defaultdict(list)  # Each step's, real and estimated.
        for task_id, spans in self.steps.items():
            before = [pair for other in (predecessors or self.predecessors)[task_id] for pair in ends[other]]
            end = 0.0
            for span in spans:
                end = max([end, *(estimated for real, estimated in before if real <= span.start)])
                end += left(task_id, span)
                ends[task_id].append((self._end_of(span), end))
            longest = max(longest, end)
        return longest

    def total(self, seconds_of: _Cut) -> float:
        return sum(seconds_of(task_id, span) for task_id, spans in self.steps.items() for span in spans)

    def saving(self, cut: _Cut) -> float:
        return self.seconds - self.estimate(cut)

    def all_of(self, *steps: Step) -> _Cut:
        return lambda _, span: self.history.length(span) if span.step in steps else 0

    def _end_of(self, span: Span) -> float:
        return self.history.seconds if span.end is None else span.end

    def _most_at_once(self) -> int:
        spans = [span for spans in self.steps.values() for span in spans]
        changes = sorted(
            [*((span.start, 1) for span in spans), *((self._end_of(span), -1) for span in spans)]
        )
        return max(accumulate(change for _, change in changes), default=0)

    def _less(self, cut: _Cut) -> _Cut:
        return lambda task_id, span: max(self.history.length(span) - cut(task_id, span), 0)

    def _with_overlaps(self) -> Mapping[str, Collection[str]]:
        """Return each task's dependencies, and the last task before it whose scope kept it from starting."""
        if self.history.state.policy.overlap or not self.steps:
            return self.dependencies
        graph, found, earlier = self.history.state.graph, {}, list[tuple[str, int]]()
        for task_id in self.steps:
            overlaps = graph.overlaps[task_id]
            holder = next(([other] for other, mask in reversed(earlier) if overlaps & mask), [])
            found[task_id] = (*self.dependencies[task_id], *holder)
            earlier.append((task_id, graph.bits[task_id]))
        return found


def _on_setup(work: _Work) -> Iterator[_Hint]:
    run, lanes, setup = work.run, len(work.steps), work.all_of(*SETUP_STEPS)
    if not (run.reuses_lanes or run.external_steward) and lanes > run.max_parallel:
        first_lanes = set(list(work.steps)[: run.max_parallel])
        saving = work.saving(lambda task_id, span: 0 if task_id in first_lanes else setup(task_id, span))
        why = f"making and setting up {lanes:,} lanes took {duration(work.total(setup))}."
        yield saving, f"Set `reuse_lanes = true`: {why}"


def _on_checks(work: _Work) -> Iterator[_Hint]:
    strictness = json.loads(work.run.strictness or "{}")
    guard_checks, tasks = strictness.get("guard_checks", ()), work.history.state.tasks
    checks = {task_id: task.intent.descriptors for task_id, task in tasks.items()}
    own = {task_id: set(map(str, descriptors)) for task_id, descriptors in checks.items()}

    def without(commands: Collection[str]) -> _Cut:
        """A task's own checks stay. Checks that run side by side save only what outlasts the others."""

        def cut(task_id: str, span: Span) -> float:
            gone = {run.command for run in span.check_runs if run.command in commands} - own[task_id]
            return _seconds_checking(span) - _seconds_checking(span, gone) if gone else 0

        return cut

    for command in guard_checks:
        cut = without([command])
        why = f"running it on every candidate took {duration(work.total(cut))}."
        yield work.saving(cut), f"Move `{one_line(command, 60)}` from `guard_checks` to `final_checks`: {why}"

    undeclared = {str(check) for descriptors in checks.values() for check in descriptors if not check.inputs}
    again = without(undeclared.difference(guard_checks))
    why = f"running other tasks' checks again took {duration(work.total(again))}."
    # A candidate can leave its checks only to one that joins the queue while it waits there.
    queued = [span for spans in work.steps.values() for span in spans if span.step is Step.QUEUE]
    queued.sort(key=lambda span: span.start)
    followed = {id(a) for a, b in pairwise(queued) if b.start < a.start + work.history.length(a)}
    shareable = work.total(lambda task_id, span: again(task_id, span) * (id(span) in followed))
    if strictness.get("recheck") != "rollup" and shareable >= work.total(again) / 2:
        yield work.saving(again), f'Set `recheck = "rollup"`, or give checks `inputs`: {why}'
    else:
        yield work.saving(again), f"Give checks `inputs`: {why}"


def _on_scheduling(work: _Work) -> Iterator[_Hint]:
    slots = work.run.max_parallel
    if slots < min(len(work.steps), MAX_PARALLEL):
        # Only agents are sure to run faster side by side: checks and setup share this machine.
        agents = work.total(work.all_of(Step.AGENT, Step.REPAIR, Step.REVIEW))
        chain = work.longest_chain()
        saving = min(work.seconds - chain, agents / slots / 2)
        why = f"the longest chain of tasks took only {duration(chain)}."
        yield saving, f"Raise `max_parallel` from {slots}: {why}"
    if not json.loads(work.run.settings or "{}").get("run_ahead"):
        yield _on_running_ahead(work)
    if work.predecessors != work.dependencies:
        saving = work.seconds - work.estimate(predecessors=work.dependencies)
        chain = work.longest_chain(predecessors=work.dependencies)
        why = f"the longest chain of dependencies took only {duration(chain)}."
        yield saving, f'Set `overlap = "merge"`, or narrow the scopes that overlap: {why}'


def _on_running_ahead(work: _Work) -> _Hint:
    """Return the saving if agents worked during the checks that they waited for."""
    last_start = max((spans[0].start for spans in work.steps.values()), default=0)
    awaited = {task_id for task_id, spans in work.steps.items() if spans[-1].start <= last_start}
    checking, working = work.all_of(Step.CHECK, Step.QUEUE), work.all_of(*_ALWAYS_IN_A_SLOT)

    def hidden(task_id: str, span: Span) -> float:
        return checking(task_id, span) * (task_id in awaited)

    why = f"agents waited while checks took {duration(work.total(hidden))}."
    # The checks still take their time, so at best it is the agents' that goes.
    return min(work.saving(hidden), work.saving(working)), f"Set `run_ahead = true`: {why}"


def _seconds_checking(span: Span, left_out: Collection[str] = ()) -> float:
    """Return for how long at least one check ran, other than the commands in `left_out`."""
    seconds, reached = 0.0, span.start
    for start, end in sorted((run.start, run.end) for run in span.check_runs if run.command not in left_out):
        seconds, reached = seconds + max(end - max(start, reached), 0), max(reached, end)
    return seconds
