"""Where a batch's time went, and which setting would save most. Times are added up over the tasks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from graphlib import TopologicalSorter

from coordinator.views.history import History, Span
from coordinator.views.wording import duration
from lanes.events import Step
from lanes.text import one_line

_KINDS = {
    **dict.fromkeys((Step.AGENT, Step.REPAIR, Step.REVIEW), "agents"),
    **dict.fromkeys((Step.PROVISION, Step.SETUP), "setup"),
    Step.QA: "checks",
}
_WORTH_SAYING = 0.1
"""Of the batch's time."""
_NOISE_SECONDS = 2


def time_spent(history: History) -> dict[str, float]:
    """In the guard, a task's time counts as checks while one runs for it, and otherwise as waiting."""
    spent = dict.fromkeys(("agents", "setup", "checks", "waiting"), 0.0)
    spent["checks"] += sum(map(history.length, history.sweeps))
    for span in _spans(history):
        checking = _seconds_checking(span) if span.step is Step.GUARD else 0
        spent["checks"] += checking
        spent[_KINDS.get(span.step, "waiting")] += history.length(span) - checking
    return spent


def describe_time_spent(history: History) -> str:
    """`agents 12m 05s, setup 40s, checks 3m 10s, waiting 12s`. Empty if no task has run."""
    spent = time_spent(history)
    return (
        ", ".join(f"{kind} {duration(each)}" for kind, each in spent.items()) if any(spent.values()) else ""
    )


def biggest_saving(history: History) -> str:
    """The setting that would save most, and why, as a sentence. Empty if none would save much."""
    total = sum(time_spent(history).values())
    share, advice = max(_savings(history, total) if total else (), default=(0.0, ""))
    return advice if share >= _WORTH_SAYING and share * history.seconds >= _NOISE_SECONDS else ""


def _savings(history: History, total: float) -> Iterator[tuple[float, str]]:
    """A rough guess at the share of the time that each setting would save."""
    for seconds, advice in (*_on_setup(history), *_on_checks(history)):
        yield seconds / total, advice
    yield from _on_scheduling(history, total)


def _on_setup(history: History) -> Iterator[tuple[float, str]]:
    run = history.state.run
    lanes = sum(bool(each.spans) for each in history.timelines.values())
    if run and not (run.reuses_lanes or run.external_steward) and lanes > run.max_parallel:
        seconds = _seconds_in(history, Step.PROVISION, Step.SETUP)
        advice = f"Set `reuse_lanes = true`: making and setting up {lanes:,} lanes took {duration(seconds)}."
        yield seconds * (1 - run.max_parallel / lanes), advice


def _on_checks(history: History) -> Iterator[tuple[float, str]]:
    run = history.state.run
    strictness = json.loads(run.strictness or "{}") if run else {}
    intents = {task_id: child.task.intent for task_id, child in history.state.children.items()}
    undeclared = {str(each) for intent in intents.values() for each in intent.descriptors if not each.inputs}
    on_every_commit: dict[str, float] = defaultdict(float)
    own = again = in_guard = 0.0
    for task_id, intent in intents.items():
        commands = set(map(str, intent.descriptors))
        for check in history.timelines[task_id].checks:
            in_guard += check.seconds if check.commit else 0
            if check.command in commands:
                own += check.seconds if check.commit else 0
            elif check.command in strictness.get("guard_checks", ()):
                on_every_commit[check.command] += check.seconds
            elif check.command in undeclared:
                again += check.seconds
    # Checks run side by side, so the tasks' time in the guard is shared out among them.
    weight = _seconds_in(history, Step.GUARD) / in_guard if in_guard else 0
    why = f"running other tasks' checks again took {duration(again)}."
    if strictness.get("recheck") == "rollup":
        yield again * weight, f"Give checks `inputs`: {why}"
    else:
        yield again * weight * 0.7, f'Set `recheck = "rollup"`, or give checks `inputs`: {why}'
    for command, seconds in on_every_commit.items():
        why = f"running it on every candidate took {duration(seconds)}."
        yield seconds * weight, f"Move `{one_line(command, 60)}` from `guard_checks` to `final_checks`: {why}"
    if run and not run.keeps_caches:
        in_lanes = _seconds_in(history, Step.QA)
        why = f"the tasks' own checks took {duration(in_lanes + own)}."
        yield (in_lanes + own * weight) * 0.3, f"If checks build something, name its cache in `keep`: {why}"


def _on_scheduling(history: History, total: float) -> Iterator[tuple[float, str]]:
    state = history.state
    if not (state.run and history.seconds):
        return
    ends: dict[str, float] = {}
    before = {task_id: child.task.blocked_by for task_id, child in state.children.items()}
    for task_id in TopologicalSorter(before).static_order():
        ends[task_id] = history.seconds_of(task_id) + max((ends[each] for each in before[task_id]), default=0)
    chain, slots = max(ends.values(), default=0), state.run.max_parallel
    in_lanes = history.seconds - sum(map(history.length, history.sweeps))
    # Only agents run faster side by side: checks and setup share this machine.
    share = min(in_lanes - chain, in_lanes / 2) / history.seconds * time_spent(history)["agents"] / total
    why = f"the longest chain of tasks took only {duration(chain)}."
    if sum(map(history.seconds_of, before)) >= 0.7 * slots * in_lanes:
        if sum(map(bool, ends.values())) > slots:
            yield share, f"Raise `max_parallel` from {slots}: {why}"
    elif not state.policy.overlap and any(state.graph.overlaps.values()):
        yield share, f'Set `overlap = "merge"`, or narrow the scopes that overlap: {why}'


def _spans(history: History) -> Iterator[Span]:
    return (span for timeline in history.timelines.values() for span in timeline.spans)


def _seconds_in(history: History, *steps: Step) -> float:
    return sum(history.length(span) for span in _spans(history) if span.step in steps)


def _seconds_checking(span: Span) -> float:
    """For how long at least one check ran."""
    seconds, reached = 0.0, span.start
    for start, end in sorted(span.check_times):
        seconds, reached = seconds + max(end - max(start, reached), 0), max(reached, end)
    return seconds
