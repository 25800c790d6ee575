"""Immune-Brain's GitHub carrier: a parent issue, with one sub-issue for each task."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from coordinator.github.client import GitHub, GitHubError, connect
from coordinator.github.repository_name import find_repository
from coordinator.input_faults import Fault, Faults, shown
from coordinator.plan import Plan
from coordinator.readers.task_intent import Slice, read_tasks
from kernel.intent import Floor
from lanes.text import listed

_PROTOCOL = "<!-- immune-brain-tracker:v1 -->"
_MARKER = re.compile(r"<!-- immune-brain:([a-z-]{1,32})=(\S{0,200}) -->")
_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")


class _Reference(BaseModel):
    id: int
    """Unique on all of GitHub, whereas a number is unique only in its repository."""
    number: int | None = None


class _User(BaseModel):
    login: str


class _Summary(BaseModel):
    total: int


class _Issue(BaseModel):
    id: int
    number: int
    title: str = ""
    body: str | None = None
    state: str = "open"
    state_reason: str | None = None
    """None on an issue that was closed before GitHub had reasons."""
    pull_request: object = None
    user: _User | None = None
    author_association: str | None = None
    sub_issues_summary: _Summary | None = None

    @property
    def may_be_from_outside(self) -> bool:
        """Also true for a bot's issue, and for that of a member whose membership is private."""
        return self.author_association not in (None, *_INSIDERS)

    @cached_property
    def markers(self) -> list[tuple[str, str]]:
        return _MARKER.findall(self.body or "")

    def values(self, key: str) -> list[str]:
        return [value for name, value in self.markers if name == key]

    def one(self, key: str) -> str:
        values = self.values(key)
        if len(values) != 1:
            raise Fault(f"must have the marker <!-- immune-brain:{key}=… --> once, not {len(values)} times")
        return values[0]

    def check_identity(self, kind: str, repository_id: int, slug: str) -> None:
        if (self.body or "").count(_PROTOCOL) != 1:
            raise Fault(f"must have the marker {_PROTOCOL} once")
        for key, wanted in (("kind", kind), ("repo-id", str(repository_id)), ("initiative-id", slug)):
            if self.one(key) != wanted:
                raise Fault(f"{key}: must be {wanted!r}, not {shown(self.one(key))}")


def read_github_plan(
    root: Path,
    slug: str,
    faults: Faults,
    *,
    floors: tuple[Floor, ...],
    env: Mapping[str, str],
    origin_urls: Callable[[], list[str]],
) -> Plan:
    """Raises `GitHubError` if GitHub cannot be read, or has not exactly one issue for the initiative."""
    repository = find_repository(env, origin_urls)
    with connect(env) as github:
        tracker = _Tracker(github, repository, slug, faults)
        parent = tracker.parent()
        slices = tracker.slices(parent)
    tasks, sources = read_tasks(root, slices, floors, faults)
    return Plan(slug, parent.title or slug, tasks, sources, repository)


class _Tracker:
    def __init__(self, github: GitHub, repository: str, slug: str, faults: Faults) -> None:
        self._github, self._repository, self._slug, self._faults = github, repository, slug, faults
        self._repository_id = github.get(f"repos/{repository}", _Reference).id
        listing = github.pages(f"repos/{repository}/issues", list[_Issue], state="all")
        # By id, since an issue that is opened meanwhile moves another onto a second page.
        self._issues = {issue.id: issue for issue in listing if issue.pull_request is None}

    def parent(self) -> _Issue:
        initiatives = self._of_kind("initiative")
        parents = [issue for issue in initiatives if self._slug in issue.values("initiative-id")]
        if not parents:
            slugs = [slug for issue in initiatives for slug in issue.values("initiative-id")]
            hint = self._faults.hint(self._slug, slugs)
            detail = f"no issue of {self._repository} is this initiative{hint}"
            raise GitHubError(detail, "Check the slug, or publish the initiative with Immune-Brain.")
        if len(parents) > 1:
            parents = list(filter(self._is_trusted, parents)) or parents
        if len(parents) > 1:
            detail = f"{listed([self._name(issue) for issue in parents])} all claim to be this initiative"
            raise GitHubError(detail, "Remove the markers from all but one of these issues.")
        with self._faults.at(self._name(parents[0])):
            parents[0].check_identity("initiative", self._repository_id, self._slug)
        return parents[0]

    def slices(self, parent: _Issue) -> list[Slice]:
        tasks = self._children(parent)
        task_ids = {task.id: name for task in tasks for name in task.values("task-id")}
        for other in self._of_kind("task"):
            is_ours = not other.may_be_from_outside or (other.user and other.user == parent.user)
            if is_ours and other.id not in task_ids:
                for name in set(other.values("task-id")).intersection(task_ids.values()):
                    self._faults.add(self._name(other), f"task-id: {shown(name)} is also that of a sub-issue")
        slices = []
        for task in tasks:
            with self._faults.at(self._name(task)):
                task.check_identity("task", self._repository_id, self._slug)
                slices.append(
                    Slice(
                        id=task.one("slice-id"),
                        task_id=task.one("task-id"),
                        where=self._name(task),
                        blocked_by=self._blockers(task, task_ids),
                        issue=task.number,
                        intent_hash=task.one("intent-hash") if task.values("intent-hash") else None,
                        is_completed=task.state == "closed" and task.state_reason in (None, "completed"),
                    )
                )
        return slices

    def _is_trusted(self, issue: _Issue) -> bool:
        """Anyone can copy the markers into an issue, but adding a sub-issue takes the triage role."""
        if not issue.may_be_from_outside:
            return True
        summary = issue.sub_issues_summary
        return bool(summary.total if summary else self._related(issue, "sub_issues"))

    def _children(self, parent: _Issue) -> list[_Issue]:
        references = self._related(parent, "sub_issues")
        if not references:
            self._faults.add(self._name(parent), "has no sub-issues, so the initiative has no task")
        for reference in references:
            if reference.id not in self._issues:
                self._faults.add(
                    self._name(parent), f"its sub-issue #{reference.number} is in another repository"
                )
        return [self._issues[reference.id] for reference in references if reference.id in self._issues]

    def _blockers(self, task: _Issue, task_ids: Mapping[int, str]) -> tuple[str, ...]:
        blockers = self._related(task, "dependencies/blocked_by")
        for reference in blockers:
            if reference.id not in task_ids:
                message = f"is blocked by an issue #{reference.number} that is no task of this initiative"
                self._faults.add(self._name(task), message)
        # Sorted, because GitHub promises no order and the plan's digest must not change by itself.
        return tuple(sorted(task_ids[reference.id] for reference in blockers if reference.id in task_ids))

    def _related(self, issue: _Issue, relation: str) -> list[_Reference]:
        path = f"repos/{self._repository}/issues/{issue.number}/{relation}"
        try:
            return self._github.pages(path, list[_Reference])
        except GitHubError as error:
            if error.status != 404:
                raise
            # The issue was just listed, so the token is not at fault. To assume no blockers would be a guess.
            raise GitHubError(
                f"{error}. This server seems to lack sub-issues or issue dependencies.",
                "Use GitHub Enterprise Server 3.19 or later, or keep the plan in a local file.",
            ) from None

    def _of_kind(self, kind: str) -> list[_Issue]:
        return [issue for issue in self._issues.values() if kind in issue.values("kind")]

    def _name(self, issue: _Issue) -> str:
        return f"{self._repository}#{issue.number}"
