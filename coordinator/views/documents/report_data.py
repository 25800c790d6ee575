"""The data of a written report, for all of its formats."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from coordinator.batch.layout import Layout
from coordinator.batch.lookup import persons_commits
from coordinator.batch.opinions import (
    BranchReview,
    GradedAttempt,
    Opinion,
    latest_grades,
    latest_reviews,
    read_opinions,
)
from coordinator.batch.report import ChildReport, Report
from coordinator.batch.state import BatchState, BatchTask
from coordinator.batch.tasks import read_record
from coordinator.refusal import Refusal
from coordinator.views.attention import Topic, topics_of
from coordinator.views.branch_facts import NO_FACTS, BranchFacts, branch_facts, git_of
from coordinator.views.history import History, TaskTimeline
from coordinator.views.wording import TaskOutcome
from integration_guard.events import HeadAdopted
from kernel.audit import AUDIT_ROOT
from kernel.eventlog import StoreCorrupt
from kernel.finding import Status
from kernel.usage import Usage
from lanes.events import CheckEnded, FindingSummary
from lanes.git.diffstat import FileStat, stats_of
from lanes.secrets import find_secrets
from lanes.text import shortened

LINE_WIDTH = 400


@dataclass(frozen=True)
class CheckSummary:
    command: str
    is_own: bool
    in_lane: CheckEnded | None
    in_queue: CheckEnded | None


@dataclass(frozen=True)
class TaskSection:
    """The part of a report that is about one task."""

    report: ChildReport
    state: BatchTask
    timeline: TaskTimeline
    seconds: float
    commit: str | None
    """The commit with its change: the one that landed, or else the last snapshot of its lane."""
    files: list[FileStat]

    @property
    def id(self) -> str:
        return self.report.task_id

    @property
    def goal(self) -> str:
        return self.state.intent.goal

    @property
    def outcome(self) -> TaskOutcome:
        return TaskOutcome.of(self.report.state)

    @property
    def added(self) -> int:
        return sum(file.added for file in self.files)

    @property
    def removed(self) -> int:
        return sum(file.removed for file in self.files)

    @cached_property
    def checks(self) -> list[CheckSummary]:
        """The latest results: of its own checks, and of the others that the queue ran on its candidates."""
        in_lane = {ended.command: ended for ended in self.timeline.checks if ended.commit is None}
        # An earlier candidate of a task that has landed may have failed for another task's fault.
        commits = {self.report.commit} - {None} if self.state.commit else self.timeline.candidates
        in_queue = {ended.command: ended for ended in self.timeline.checks if ended.commit in commits}
        own = [str(descriptor) for descriptor in self.state.intent.descriptors]
        return [
            CheckSummary(command, command in own, in_lane.get(command), in_queue.get(command))
            for command in dict.fromkeys([*own, *in_queue])
        ]


@dataclass(frozen=True)
class ReportData:
    report: Report
    history: History
    sections: list[TaskSection]
    """Those that need a person come first. Those that landed come last, in the order of their commits."""
    other_commits: list[tuple[str, str]] = field(default_factory=list)
    """The id and subject of each commit on the branch that no task made."""
    opinions: list[Opinion] = field(default_factory=list)
    facts: BranchFacts = NO_FACTS

    @cached_property
    def topics(self) -> list[Topic]:
        return topics_of(self.history.state, self.facts)

    @property
    def title(self) -> str:
        return self.history.state.plan.title

    @property
    def usage(self) -> Usage:
        return sum((section.state.usage for section in self.sections), Usage())

    @cached_property
    def reviews(self) -> list[BranchReview]:
        """The last of the whole branch, and then the last of each commit that has had one."""
        return sorted(latest_reviews(self.opinions).values(), key=lambda review: review.task_id or "")

    @cached_property
    def grades(self) -> list[GradedAttempt]:
        return latest_grades(self.opinions)

    @property
    def cost_of_opinions(self) -> float | None:
        """It is no part of the batch's cost, or of its budget."""
        return sum((Usage(opinion.cost_usd) for opinion in self.opinions), Usage()).cost_usd

    def unresolved_findings(self) -> list[tuple[str, FindingSummary]]:
        """The findings that nobody has fixed or refuted, each with its task's id."""
        found = ((section.id, finding) for section in self.sections for finding in section.state.findings)
        return [
            (task_id, finding)
            for task_id, finding in found
            if finding.waived or finding.status is Status.OPEN
        ]

    def having(self, *outcomes: str) -> list[TaskSection]:
        return [section for section in self.sections if section.outcome in outcomes]


def report_data_of(layout: Layout, report: Report, history: History) -> ReportData:
    """Raises `GitError` or `OSError`. Blocking."""
    state = history.state
    commits = dict(_commits(layout, history.state.tasks.values()))
    stats = stats_of(git_of(layout), list(commits.values()))
    sections = []
    for task in report.children:
        task_id, commit = task.task_id, commits.get(task.task_id)
        files = [stat for stat in stats.get(commit or "", []) if not stat.path.startswith(f"{AUDIT_ROOT}/")]
        timeline, seconds = history.timelines[task_id], history.seconds_of(task_id)
        sections.append(TaskSection(task, state.tasks[task_id], timeline, seconds, commit, files))
    ranks = {outcome: rank for rank, outcome in enumerate(TaskOutcome)}
    places = {step.commit: place for place, step in enumerate(state.line)}
    sections.sort(
        key=lambda section: (ranks[section.outcome], places.get(section.report.commit or "", len(places)))
    )
    opinions: list[Opinion] = []
    with suppress(Refusal):  # The commands that write that store say what to do about it.
        opinions = read_opinions(layout)
    others, facts = _other_commits(layout, state), branch_facts(layout, state)
    return ReportData(report, history, sections, others, opinions, facts)


def excerpt(detail: str, lines: int) -> str:
    """A failure's first line, which sums it up, and the end of what follows."""
    first, *rest = detail.splitlines() or [""]
    if len(rest) > lines:
        rest = [f"[{len(rest) - lines:,} lines left out]", *rest[-lines:]]
    return "\n".join([shortened(first, 5 * LINE_WIDTH), *(shortened(line, LINE_WIDTH) for line in rest)])


def _other_commits(layout: Layout, state: BatchState) -> list[tuple[str, str]]:
    if not any(isinstance(step, HeadAdopted) for step in state.line):
        return []
    from coordinator.preparation.prepared_run import setup_and_secrets  # It is slow to import.

    repository = layout.open_repository()
    try:
        secrets = setup_and_secrets(repository, state)[1]
    except Refusal:  # Faulty settings name no `copy` files, and must not cost the report.
        secrets = find_secrets(repository, os.environ, (), state.base_head)
    commits = persons_commits(repository, state, "--ignore-missing")
    return [(commit.id, secrets.mask(commit.message).partition("\n\n")[0]) for commit in commits]


def _commits(layout: Layout, tasks: Iterable[BatchTask]) -> Iterator[tuple[str, str]]:
    for task in tasks:
        if task.is_found:
            continue
        if task.commit:
            yield task.id, task.commit
        elif task.attempts:
            # One task's damaged store costs the report only that task's diff.
            with suppress(StoreCorrupt):
                if (files := read_record(layout, task).snapshot) and files.changes:
                    yield task.id, files.commit
