"""Numbers, and what became of tasks and batches, in the words and colours that all views share."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum

from coordinator.batch.agents import AgentReport
from coordinator.batch.bets import RunAheadReport
from coordinator.batch.report import ChildReport, Report
from coordinator.batch.state import RUNNING, BatchState, BatchTask, ChildState
from coordinator.refusal import Reason, State
from coordinator.views.styles import Styled, Tone
from lanes.events import EXECUTOR, AgentName, Step
from lanes.text import listed, one_line


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def stopwatch(seconds: float) -> str:
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def clock_time(moment: float, now: float) -> str:
    """In local time, and with its day unless that is the day of `now`."""
    local = time.localtime(moment)
    return time.strftime("%H:%M:%S" if local[:3] == time.localtime(now)[:3] else "%a %d %b %H:%M", local)


def dollars(cost: float | None) -> str:
    """Empty where no host has reported a cost."""
    if cost is None:
        return ""
    return "<$0.01" if 0 < cost < 0.005 else f"${cost:,.2f}"


def cost_note(cost: float | None) -> str:
    """Return ` ($0.30)` for the end of a sentence, or nothing if it has cost nothing."""
    return f" ({dollars(cost)})" if cost else ""


def step_name(step: Step) -> str:
    """Return the word that people read. The step's own value is in the JSON and the journal."""
    return {Step.CHECK: "check", Step.QUEUE: "queue"}.get(step, step)


def grown_or_merged(report: Report, state: BatchState) -> list[ChildReport]:
    """Those that grew come first, since the plan did not say that. Then those with most merged paths.

    A task that names no path has no scope to go beyond.
    """
    unscoped = {task.id for task in state.planned_tasks if not task.intent.scope}
    shown = (replace(task, grown=()) if task.task_id in unscoped else task for task in report.children)
    kept = (task for task in shown if task.state is not ChildState.SKIPPED)
    found = (task for task in kept if task.grown or task.merged)
    return sorted(found, key=lambda task: (not task.grown, -len(task.merged)))


def agents_to_compare(report: Report) -> list[tuple[str, AgentReport]]:
    """Each with its name. Empty if the executor did all the work, as the batch's own figures then tell."""
    workers = [agent for agent in report.agents if agent.attempts or agent.landed]
    if len(workers) <= 1 and all(agent.agent == EXECUTOR.agent for agent in workers):
        return []
    active = (agent for agent in report.agents if agent in workers or agent.cost_usd is not None)
    return [(one_line(str(AgentName(agent.agent, agent.program or ""))), agent) for agent in active]


def describe_bets(bets: RunAheadReport) -> str:
    """Return a line such as `5 agent runs began early, by 14s in all; 1 wasted (3.0s, $0.10)`."""
    cost = ", ".join(filter(None, (duration(bets.wasted_seconds), dollars(bets.wasted_cost_usd))))
    wasted = f"{bets.wasted_runs:,} wasted ({cost})" if bets.wasted_runs else "none wasted"
    runs = count(bets.agent_runs, "agent run")
    return f"{runs} began early, by {duration(bets.saved_seconds)} in all; {wasted}"


def growth_and_merges(grown: Sequence[str], merged: Sequence[str] = (), limit: int = 5) -> str:
    """`grew into a.py; merged with other changes in NEWS`, on one line. Empty if neither happened."""
    facts = {"grew into": grown, "merged with other changes in": merged}
    found = (f"{verb} {listed(paths, limit)}" for verb, paths in facts.items() if paths)
    return one_line("; ".join(found), 400 * limit)


class TaskOutcome(StrEnum):
    """In the order in which they need a person's attention."""

    PARKED = "parked"
    BLOCKED = "blocked"
    UNFINISHED = "unfinished"
    WAITING = "waiting"
    SKIPPED = "skipped"
    LANDED = "landed"

    @classmethod
    def of(cls, state: ChildState) -> "TaskOutcome":
        return cls.UNFINISHED if state in RUNNING else _OUTCOMES[state]


_OUTCOMES = {
    ChildState.NEEDS_HUMAN: TaskOutcome.PARKED,
    ChildState.SKIPPED_BLOCKED: TaskOutcome.BLOCKED,
    ChildState.PENDING: TaskOutcome.WAITING,
    ChildState.SKIPPED: TaskOutcome.SKIPPED,
    ChildState.COMMITTED: TaskOutcome.LANDED,
}
_VERDICTS = {
    State.RUNNING: Styled("running", Tone.BUSY),
    State.COMPLETED: Styled("completed", Tone.GOOD),
    State.FAILED: Styled("failed", Tone.BAD),
    State.REJECTED: Styled("cannot be read", Tone.BAD),
    State.NEEDS_HUMAN: Styled("needs you", Tone.BAD),
    State.BUDGET_STOPPED: Styled("stopped at its budget", Tone.WARNING),
    State.AWAITING_LANES: Styled("waits for lanes", Tone.WARNING),
    State.INTERRUPTED: Styled("interrupted", Tone.WARNING),
}


def title_of(task: BatchTask, subjects: Mapping[str, str]) -> str:
    """Return the subject of a task's commit, or else the first paragraph of its goal."""
    subject = None if task.is_found else subjects.get(task.commit or "")
    return subject or task.intent.goal.partition("\n\n")[0]


def part_label(task: BatchTask) -> str:
    """Return `part 1` or `last part`, or nothing for a task that is whole."""
    if task.continued_in:
        return f"part {task.intent.part}"
    return "last part" if task.intent.part_of else ""


def verdict(report: Report) -> Styled:
    text, tone = _VERDICTS[report.state]
    is_obvious = report.reason in (None, Reason.CHILDREN_PARKED, Reason.BUDGET_REACHED)
    return Styled(text if is_obvious else f"{text} ({report.reason})", tone)


def detail_lines(report: Report) -> list[str]:
    """The lines of its detail, without the list of parked tasks, which have sections of their own."""
    return (report.detail or "").splitlines()[report.reason is Reason.CHILDREN_PARKED :]


def tally(report: Report) -> str:
    """`3 of 6 tasks landed, 2 parked, 1 blocked`. A task in parts counts as its last part does."""
    counts = Counter(TaskOutcome.of(task.state) for task in report.children if not task.continued_in)
    landed = f"{counts[TaskOutcome.LANDED]:,} of {count(counts.total(), 'task')} landed"
    others = (outcome for outcome in TaskOutcome if counts[outcome] and outcome is not TaskOutcome.LANDED)
    return ", ".join([landed, *(f"{counts[other]:,} {other}" for other in others)])
