"""Where a batch stands, as text. The verdict comes last, so that it stays on the screen."""

import time
from collections.abc import Iterable, Iterator, Sequence

from coordinator.batch.journal import Journal
from coordinator.batch.lookup import current_report
from coordinator.batch.merged import clean_command
from coordinator.batch.report import ChildReport, Report
from coordinator.plan import run_command
from coordinator.refusal import Reason, State
from coordinator.views.attention import Topic, topics_of
from coordinator.views.branch_facts import NO_FACTS, BranchFacts, git_of
from coordinator.views.history import History, describe_rejection
from coordinator.views.styles import Line, Styled, Tone, paragraphs, wrapped
from coordinator.views.terminal.board import Board
from coordinator.views.time_spent import biggest_saving, describe_time_spent
from coordinator.views.wording import (
    TaskOutcome,
    agents_to_compare,
    count,
    describe_bets,
    detail_lines,
    dollars,
    duration,
    grown_or_merged,
    growth_and_merges,
    part_label,
    tally,
    title_of,
    verdict,
)
from kernel.failure import Cause
from lanes.events import EXECUTOR
from lanes.text import listed, one_line

_WIDTH = 80
_ROWS = 12
_OUTPUT_LINES = 24
"""Shared among the parked tasks, each of which gets at least two."""
_ACTIVITY_LINES = 24


def report_now(journal: Journal, history: History) -> Report:
    """The current report. Also advances `history`, which listens to `journal`, to the same moment."""
    report = current_report(journal)
    if report.state is State.RUNNING:
        history.advance(time.time())
    return report


def can_push(journal: Journal, report: Report) -> bool:
    """Whether the batch has completed, and `laneway pr` has a remote for it. Blocking."""
    return report.state is State.COMPLETED and "origin" in git_of(journal.layout).text("remote").splitlines()


def headline(report: Report) -> Line:
    facts = (report.children and tally(report), dollars(report.cost_usd))
    figures = "".join(f", {fact}" for fact in facts if fact)
    return [Styled(f"{report.initiative}: ", Tone.STRONG), verdict(report), figures]


def summary(
    report: Report,
    history: History,
    facts: BranchFacts = NO_FACTS,
    *,
    colour: bool = False,
    offer_pr: bool = False,
) -> str:
    groups: dict[TaskOutcome, list[ChildReport]] = {outcome: [] for outcome in TaskOutcome}
    for task in report.children:
        groups[TaskOutcome.of(task.state)].append(task)
    parked, is_running = groups[TaskOutcome.PARKED], report.state is State.RUNNING
    idle = [TaskOutcome.BLOCKED, TaskOutcome.SKIPPED]
    idle += [] if is_running else [TaskOutcome.UNFINISHED, TaskOutcome.WAITING]
    sections: list[Iterable[Line]] = [
        _landed(groups[TaskOutcome.LANDED], history, facts),
        *map(_topic, topics_of(history.state, facts)),
        _agents(report),
        _growth_and_merges(report, history),
        _rejections(history),
        _warnings(history),
        Board(history).activity(time.time(), _ACTIVITY_LINES) if is_running else (),
        *(_parked(task, min(max(_OUTPUT_LINES // len(parked), 2), 12)) for task in parked),
        (line for outcome in idle for line in _idle(outcome, groups[outcome])),
        _ending(report, history, offer_pr),
    ]
    return paragraphs(sections, colour=colour)


def time_taken(history: History) -> str:
    runs = f" in {len(history.run_starts)} runs" if len(history.run_starts) > 1 else ""
    saved = history.seconds_saved
    saving = f", about {duration(saved)} less than one task at a time" if saved >= 1 else ""
    return f"{duration(history.seconds)}{runs}{saving}"


def _prose(*line: str | Styled) -> Iterator[Line]:
    return wrapped(line, _WIDTH, 4)


def _fact(label: str, text: str) -> Line:
    return [Styled(f"  {label:6}", Tone.FAINT), text]


def _landed(tasks: Sequence[ChildReport], history: History, facts: BranchFacts) -> Iterator[Line]:
    if not tasks:
        return
    places = {step.commit: place for place, step in enumerate(history.state.line)}
    latest = sorted(tasks, key=lambda task: places.get(task.commit or "", -1))[-_ROWS:]
    more = f" {len(tasks):,}, of which the last {_ROWS}" if len(tasks) > _ROWS else ""
    yield [Styled("Landed", Tone.GOOD), Styled(more, Tone.FAINT)]
    width = max(len(task.task_id) for task in latest)
    has_costs = any(task.cost_usd is not None for task in latest)
    for task in latest:
        cost = f"{dollars(task.cost_usd):>7}" if has_costs else ""
        seconds = history.seconds_of(task.task_id)
        figures = f"  {(task.commit or 'in base')[:7]} {duration(seconds) if seconds else '':>7}{cost}  "
        known = history.state.tasks[task.task_id]
        goal = (f"({part}) " if (part := part_label(known)) else "") + title_of(known, facts.subjects)
        room = max(_WIDTH - 2 - width - len(figures), 20)
        yield [f"  {task.task_id:{width}}", Styled(figures, Tone.FAINT), one_line(goal, room)]


def _topic(topic: Topic) -> Iterator[Line]:
    yield [Styled(topic.heading, Tone.WARNING)]
    for point in topic.points[:_ROWS]:
        text = " ".join(filter(None, (one_line(point.text, 600), one_line(listed(point.names, 10), 1000))))
        yield from _prose(f"  {one_line(listed(point.about, 5), 400)}: {text}")
        if point.command:
            yield [f"    {point.command}"]
    if len(topic.points) > _ROWS:
        yield [Styled(f"  and {len(topic.points) - _ROWS:,} more: `laneway report` has them", Tone.FAINT)]


def _agents(report: Report) -> Iterator[Line]:
    if agents := agents_to_compare(report):
        yield [Styled("Agents", Tone.STRONG)]
    width = max((len(name) for name, _ in agents), default=0)
    for name, agent in agents:
        landed = f"{agent.landed:,} landed" if agent.attempts or agent.landed else ""
        figures = (
            landed,
            count(agent.attempts, "attempt") if agent.attempts else "",
            dollars(agent.cost_usd),
        )
        yield [f"  {name:{width}}  ", ", ".join(filter(None, figures))]


def _growth_and_merges(report: Report, history: History) -> Iterator[Line]:
    if tasks := grown_or_merged(report, history.state):
        yield [Styled("Grown or merged", Tone.STRONG)]
    for task in tasks[:_ROWS]:
        yield from _prose(f"  {task.task_id}: {growth_and_merges(task.grown, task.merged)}")
    if len(tasks) > _ROWS:
        yield [Styled(f"  and {len(tasks) - _ROWS:,} more", Tone.FAINT)]


def _rejections(history: History) -> Iterator[Line]:
    rejections = history.rejections()
    if rejections:
        yield [Styled("Turned down by the queue", Tone.WARNING)]
    for task_id, failed in rejections[:_ROWS]:
        task = history.state.tasks.get(task_id)
        repaired = Styled(" Repaired, and landed." if task and task.commit else "", Tone.GOOD)
        text = f"  {task_id}: {describe_rejection(failed.failure)} {history.describe_repair(failed)}"
        yield from _prose(text.rstrip(), repaired)
    if len(rejections) > _ROWS:
        yield [Styled(f"  and {len(rejections) - _ROWS:,} more", Tone.FAINT)]


def _warnings(history: History) -> Iterator[Line]:
    warnings = history.warnings()
    for text in warnings[:_ROWS]:
        yield from _prose(Styled("warning: ", Tone.WARNING), one_line(text, 2000))
    if len(warnings) > _ROWS:
        more = count(len(warnings) - _ROWS, "more warning")
        yield [Styled(f"and {more}: `laneway report` has them", Tone.WARNING)]


def _parked(task: ChildReport, output_lines: int) -> Iterator[Line]:
    first, *output = (task.detail or "").splitlines() or [""]
    tries = f", after {count(task.attempts, 'attempt')}" if task.attempts else ""
    tries += f", the last by {task.agent}" if task.agent not in (None, EXECUTOR.agent) else ""
    spent = f", {dollars(task.cost_usd)}" if task.cost_usd is not None else ""
    yield [Styled(task.task_id, Tone.STRONG), Styled(f" is parked ({task.reason})", Tone.BAD), tries, spent]
    yield from _prose(f"  {one_line(first, 2000)}")
    output = [line for line in output if line.strip()]
    if task.reason is Cause.QUESTION:
        output_lines = len(output)  # Unlike a log, it cannot be answered from its end.
    if len(output) > output_lines:
        yield [Styled("  │ …", Tone.FAINT)]
    for line in output[-output_lines:]:
        yield [Styled("  │ ", Tone.FAINT), line if task.reason is Cause.QUESTION else line[:400]]
    facts = {"lane": task.lane, "log": task.log, "next": task.recovery_action}
    yield from (_fact(label, text) for label, text in facts.items() if text)


def _idle(outcome: TaskOutcome, tasks: Sequence[ChildReport]) -> Iterator[Line]:
    if not tasks:
        return
    tone = Tone.WARNING if outcome is TaskOutcome.BLOCKED else Tone.STRONG
    explained = [task for task in tasks if task.detail][: _ROWS // 2]
    rest = [task.task_id for task in tasks if task not in explained]
    yield [Styled(outcome.capitalize(), tone), Styled(f" {len(tasks):,}", Tone.FAINT)]
    yield from ([f"  {task.task_id}: {one_line(task.detail or '', 400)}"] for task in explained)
    if rest:
        yield [f"  {listed(rest, 5)}"]


def _ending(report: Report, history: History, offer_pr: bool) -> Iterator[Line]:
    slug, branch = report.initiative or "", report.branch
    yield headline(report)
    yield from ([f"  {line}"] for line in detail_lines(report))
    if proven := sum(bool(task.proven_by) for task in report.children):
        yield _fact("proof", f"{count(proven, 'task')} with a check that fails without the change")
    yield _fact("time", time_taken(history))
    if spent := describe_time_spent(history):
        yield _fact("spent", spent)
    if report.state is not State.RUNNING and (saving := biggest_saving(history)):
        yield from wrapped(_fact("hint", saving), _WIDTH, 8)
    if report.run_ahead:
        yield _fact("ahead", describe_bets(report.run_ahead))
    if cost := history.cost_of_conflicts():
        yield _fact("extra", cost)
    is_merged = report.recovery_action == clean_command(slug)
    if report.behind and not (history.state.next_base or is_merged):
        moved = f"{report.base_ref} has {count(report.behind, 'new commit')}"
        yield _fact("base", f"{one_line(moved)}: laneway sync {slug} --run")
    if report.state is State.RUNNING:
        yield _fact("watch", f"laneway status {slug} --watch")
        return
    yield _fact("read", f"laneway report {slug} -o report.html")
    # A completed batch has a detail only if its branch has gone, or has commits that nobody checked.
    is_unchanged = not (
        report.detail if report.state is State.COMPLETED else report.reason is Reason.LINEAGE_BROKEN
    )
    if report.head != report.base_head:
        end = branch if is_unchanged else (report.head or "")[:12]
        paths = "" if history.state.policy.style.audit_branch else " -- :/ ':/!.imm'"
        yield _fact("look", f"git log -p {(report.base_head or '')[:12]}..{end}{paths}")
        if report.state is State.COMPLETED and is_unchanged:
            if offer_pr:
                yield _fact("share", f"laneway pr {slug}")
            yield _fact("merge", f"git merge {branch}")
            yield _fact("then", clean_command(slug))
    if action := report.recovery_action:
        again = run_command(slug)
        then = f", and then {again}" if report.reason is Reason.CHILDREN_PARKED and action != again else ""
        yield [Styled("Next: ", Tone.STRONG), action, Styled(then, Tone.FAINT)]
