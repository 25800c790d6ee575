"""The batch that an opinion is about, as it was when the question was asked, and its reviewer."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jinja2 import ChoiceLoader, PackageLoader

from coordinator.actions.read_only_agent import Material, ReadOnlyAgent, open_read_only_agent
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import open_batch
from coordinator.batch.opinions import Opinion, opinions_folder, read_opinions
from coordinator.batch.report import Report
from coordinator.batch.state import BatchState, BatchTask
from coordinator.batch.tasks import read_record
from coordinator.plan import Task
from coordinator.preparation.hosts import first_reviewer, listed_agents
from coordinator.readers.settings import read_settings
from coordinator.settings import Settings
from coordinator.views.history import History
from coordinator.views.terminal.summary import report_now
from integration_guard.audit import trailer
from kernel.audit import AUDIT_ROOT
from kernel.record import TaskRecord
from lanes.commit_message import TASK_TRAILER
from lanes.git.repository import Commit, Repository
from lanes.review import legible_diff
from lanes.templating import templates_in

TEMPLATES = templates_in("coordinator.opinions").overlay(
    loader=ChoiceLoader([PackageLoader("coordinator.opinions"), PackageLoader("lanes")])
)


@dataclass(frozen=True)
class BatchUnderReview:
    """Its methods block, and raise what `errors.explain` knows."""

    layout: Layout
    repository: Repository
    history: History
    report: Report
    settings: Settings
    head: str
    """The branch's commit, which may be a person's that no run has seen."""
    earlier: list[Opinion]

    @property
    def state(self) -> BatchState:
        return self.history.state

    @cached_property
    def commits(self) -> dict[str, Commit]:
        """Each task's own commit, in the branch's order. A task whose change the base had has none."""
        log, tasks = self.repository.log(f"{self.state.base_head}..{self.head}"), self.state.tasks
        named = ((trailer(commit, TASK_TRAILER) or "", commit) for commit in log)
        return {name: commit for name, commit in named if name in tasks and tasks[name].commit == commit.id}

    def has_moved_from(self, head: str) -> bool:
        """Whether the branch is elsewhere by now."""
        return head != (self.repository.resolve(self.layout.ref) or self.state.head)

    def record(self, task: BatchTask) -> TaskRecord:
        return read_record(self.layout, task)

    def files_of(self, record: TaskRecord) -> tuple[str, str]:
        """The commits before and after a task's change: as it landed, or else as its lane last had it."""
        if commit := self.commits.get(record.intent.task_id):
            return commit.parents[0], commit.id
        if (files := record.snapshot) and self.repository.has_objects_of(files.commit, files.base):
            return files.base, files.commit
        return self.head, self.head

    def diff(self, old: str, new: str) -> Material:
        return Material("change.diff", legible_diff(self.repository, old, new, f":(exclude){AUDIT_ROOT}/"))

    def new_logs_folder(self, purpose: str) -> Path:
        return (
            opinions_folder(self.layout)
            / f"{time.strftime('%Y%m%d-%H%M%S')}-{purpose}-{secrets.token_hex(2)}"
        )

    def open_reviewer(
        self, task: Task | None, logs: Path, say: Callable[[str], None]
    ) -> AbstractAsyncContextManager[ReadOnlyAgent]:
        """The task's reviewer, or else the batch's. If only tasks name agents, it is the first of theirs."""
        reviewer = first_reviewer(self.settings, (task, *self.state.plan.tasks), os.environ)
        agents = (reviewer, *listed_agents(self.settings, "fallback", os.environ))
        return open_read_only_agent(self.layout, os.environ, self.settings, agents, logs, say)


def read_batch(slug: str, flags: Settings) -> BatchUnderReview:
    """The plan is the batch's own, so its file may be in any state. Blocking; raises `Refusal`."""
    history = History()
    with open_batch(slug, None, history.on_event) as journal:
        report = report_now(journal, history)
        layout, state = journal.layout, journal.state
        settings = read_settings(layout.location.root, [flags.given(), state.recorded_flags], os.environ)
        repository = layout.open_repository()
        head = repository.resolve(layout.ref) or state.head
        return BatchUnderReview(layout, repository, history, report, settings, head, read_opinions(layout))


def reviewer_variables(purpose: str, task_id: str | None, angle: str = "") -> dict[str, str]:
    """What tells a reviewer command which question it has been asked."""
    return {"LANEWAY_OPINION": purpose, "LANEWAY_TASK_ID": task_id or "", "LANEWAY_REVIEW_ANGLE": angle}
