"""Where a batch stands, as text. The verdict comes last, so that it stays on the screen."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence

from coordinator.batch.journal import Journal
from coordinator.batch.lookup import current_report
from coordinator.batch.report import ChildReport, Report
from coordinator.plan import run_command
from coordinator.refusal import Reason, State
from coordinator.views.attention import Topic, topics_of
from coordinator.views.branch_facts import NO_FACTS, BranchFacts
from coordinator.views.history import History, describe_rejection
from coordinator.views.styles import Line, Styled, Tone, render, wrapped
from coordinator.views.terminal.board import Board
from coordinator.views.time_spent import biggest_saving, describe_time_spent
from coordinator.views.wording import (
    ChildOutcome,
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
from lanes.git.program import Git
from lanes.text import listed, one_line

_WIDTH = 80
_ROWS = 12
_OUTPUT_LINES = 24
"""Shared among the parked children, each of which gets at least two."""
_ACTIVITY_LINES = 24


def report_now(journal: Journal, history: History) -> Report:
    """The current report. Also advances `history`, which listens to `journal`, to the same moment."""
    report = current_report(journal)
    if report.state is State.RUNNING:
        history.advance(time.time())
    return report


def can_push(journal: Journal, report: Report) -> bool:
    """Whether the batch has completed, and `laneway pr` has a remote for it. Blocking."""
    git = Git.at(journal.layout.location.root, os.environ)
    return report.state is State.COMPLETED and "origin" in git.text("remote").splitlines()


def headline(report: Report) -> Line:
    facts = (report.children and tally(report), dollars(report.cost_usd))
    figures = "".join(f", {each}" for each in facts if each)
    return [Styled(f"{report.initiative}: ", Tone.STRONG), verdict(report), figures]


def summary(
    report: Report,
    history: History,
    facts: BranchFacts = NO_FACTS,
    *,
    colour: bool = False,
    offer_pr: bool = False,
) -> str:
    groups: dict[ChildOutcome, list[ChildReport]] = {outcome: [] for outcome in ChildOutcome}
    for child in report.children:
        groups[ChildOutcome.of(child.state)].append(child)
    parked, is_running = groups[ChildOutcome.PARKED], report.state is State.RUNNING
    idle = [ChildOutcome.BLOCKED, ChildOutcome.SKIPPED]
    idle += [] if is_running else [ChildOutcome.UNFINISHED, ChildOutcome.WAITING]
    sections: list[Iterable[Line]] = [
        _landed(groups[ChildOutcome.LANDED], history, facts),
        *map(_topic, topics_of(history.state, facts)),
        _agents(report),
        _growth_and_merges(report, history),
        _rejections(history),
        _warnings(history),
        Board(history).activity(time.time(), _ACTIVITY_LINES) if is_running else (),
        *(_parked(child, min(max(_OUTPUT_LINES // len(parked), 2), 12)) for child in parked),
        (line for outcome in idle for line in _idle(outcome, groups[outcome])),
        _ending(report, history, offer_pr),
    ]
    return "\n\n".join(filter(None, (render(section, colour=colour) for section in sections)))


def time_taken(history: History) -> str:
    runs = f" in {len(history.run_starts)} runs" if len(history.run_starts) > 1 else ""
    saved = history.seconds_saved
    saving = f", about {duration(saved)} less than one task at a time" if saved >= 1 else ""
    return f"{duration(history.seconds)}{runs}{saving}"


def _prose(*line: str | Styled) -> Iterator[Line]:
    return wrapped(line, _WIDTH, 4)


def _fact(label: str, text: str) -> Line:
    return [Styled(f"  {label:6}", Tone.FAINT), text]


def _landed(children: Sequence[ChildReport], history: History, facts: BranchFacts) -> Iterator[Line]:
    if not children:
        return
    places = {step.commit: place for place, step in enumerate(history.state.line)}
    latest = sorted(children, key=lambda child: places.get(child.commit or "", -1))[-_ROWS:]
    more = f" {len(children):,}, of which the last {_ROWS}" if len(children) > _ROWS else ""
    yield [Styled("Landed", Tone.GOOD), Styled(more, Tone.FAINT)]
    width = max(len(child.task_id) for child in latest)
    has_costs = any(child.cost_usd is not None for child in latest)
    for child in latest:
        cost = f"{dollars(child.cost_usd):>7}" if has_costs else ""
        seconds = history.seconds_of(child.task_id)
        figures = f"  {(child.commit or 'in base')[:7]} {duration(seconds) if seconds else '':>7}{cost}  "
        known = history.state.children[child.task_id]
        goal = (f"({part}) " if (part := part_label(known)) else "") + title_of(known, facts.subjects)
        room = max(_WIDTH - 2 - width - len(figures), 20)
        yield [f"  {child.task_id:{width}}", Styled(figures, Tone.FAINT), one_line(goal, room)]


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
    for name, each in agents:
        landed = f"{each.landed:,} landed" if each.attempts or each.landed else ""
        figures = (landed, count(each.attempts, "attempt") if each.attempts else "", dollars(each.cost_usd))
        yield [f"  {name:{width}}  ", ", ".join(filter(None, figures))]


def _growth_and_merges(report: Report, history: History) -> Iterator[Line]:
    if children := grown_or_merged(report, history.state):
        yield [Styled("Grown or merged", Tone.STRONG)]
    for child in children[:_ROWS]:
        yield from _prose(f"  {child.task_id}: {growth_and_merges(child.grown, child.merged)}")
    if len(children) > _ROWS:
        yield [Styled(f"  and {len(children) - _ROWS:,} more", Tone.FAINT)]


def _rejections(history: History) -> Iterator[Line]:
    rejections = history.guard_rejections()
    if rejections:
        yield [Styled("Turned down by the guard", Tone.WARNING)]
    for task_id, failed in rejections[:_ROWS]:
        child = history.state.children.get(task_id)
        repaired = Styled(" Repaired, and landed." if child and child.commit else "", Tone.GOOD)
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


def _parked(child: ChildReport, output_lines: int) -> Iterator[Line]:
    first, *output = (child.detail or "").splitlines() or [""]
    tries = f", after {count(child.attempts, 'attempt')}" if child.attempts else ""
    tries += f", the last by {child.agent}" if child.agent not in (None, EXECUTOR.agent) else ""
    spent = f", {dollars(child.cost_usd)}" if child.cost_usd is not None else ""
    yield [Styled(child.task_id, Tone.STRONG), Styled(f" is parked ({child.reason})", Tone.BAD), tries, spent]
    yield from _prose(f"  {one_line(first, 2000)}")
    output = [line for line in output if line.strip()]
    if child.reason is Cause.QUESTION:
        output_lines = len(output)  # Unlike a log, it cannot be answered from its end.
    if len(output) > output_lines:
        yield [Styled("  │ …", Tone.FAINT)]
    for line in output[-output_lines:]:
        yield [Styled("  │ ", Tone.FAINT), line if child.reason is Cause.QUESTION else line[:400]]
    facts = {"lane": child.lane, "log": child.log, "next": child.recovery_action}
    yield from (_fact(label, text) for label, text in facts.items() if text)


def _idle(outcome: ChildOutcome, children: Sequence[ChildReport]) -> Iterator[Line]:
    if not children:
        return
    tone = Tone.WARNING if outcome is ChildOutcome.BLOCKED else Tone.STRONG
    explained = [child for child in children if child.detail][: _ROWS // 2]
    rest = [child.task_id for child in children if child not in explained]
    yield [Styled(outcome.capitalize(), tone), Styled(f" {len(children):,}", Tone.FAINT)]
    yield from ([f"  {child.task_id}: {one_line(child.detail or '', 400)}"] for child in explained)
    if rest:
        yield [f"  {listed(rest, 5)}"]


def _ending(report: Report, history: History, offer_pr: bool) -> Iterator[Line]:
    slug, branch = report.initiative or "", report.branch
    yield headline(report)
    yield from ([f"  {line}"] for line in detail_lines(report))
    if proven := sum(bool(child.proven_by) for child in report.children):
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
    if report.behind and not history.state.next_base:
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
    if report.state is State.COMPLETED and report.releasable_lanes:
        yield _fact("tidy", f"lane-steward release {slug}")
    if action := report.recovery_action:
        again = run_command(slug)
        then = f", and then {again}" if report.reason is Reason.CHILDREN_PARKED and action != again else ""
        yield [Styled("Next: ", Tone.STRONG), action, Styled(then, Tone.FAINT)]
