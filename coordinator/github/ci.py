"""A commit's CI results, and what the failed ones printed. Everything raises `GitHubError`."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import AliasPath, BaseModel, Field

from coordinator.github.client import GitHub, GitHubError

Page = TypeVar("Page")

MAX_LOG_BYTES = 2_000_000
_ACTIONS = "github-actions"
_INCONCLUSIVE = ("cancelled", "skipped", "stale", "action_required")
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)


class _CheckRun(BaseModel):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None
    suite: int | None = Field(None, validation_alias=AliasPath("check_suite", "id"))
    app: str | None = Field(None, validation_alias=AliasPath("app", "slug"))
    title: str | None = Field(None, validation_alias=AliasPath("output", "title"))
    summary: str | None = Field(None, validation_alias=AliasPath("output", "summary"))
    text: str | None = Field(None, validation_alias=AliasPath("output", "text"))
    annotations: int = Field(0, validation_alias=AliasPath("output", "annotations_count"))


class _CheckRuns(BaseModel):
    check_runs: list[_CheckRun]


class _Jobs(BaseModel):
    jobs: list[_CheckRun]
    """A job of Actions is a check run, with the same id."""


class _WorkflowRun(BaseModel):
    id: int
    workflow_id: int
    event: str
    check_suite_id: int | None = None


class _WorkflowRuns(BaseModel):
    workflow_runs: list[_WorkflowRun]


class _Status(BaseModel):
    context: str
    state: str
    description: str | None
    target_url: str | None


class _Statuses(BaseModel):
    statuses: list[_Status]


class _Annotation(BaseModel):
    path: str
    start_line: int
    annotation_level: str | None
    message: str | None


@dataclass(frozen=True)
class CiResult:
    name: str
    outcome: Literal["failed", "running", "other"]
    """A check that was cancelled or skipped, or waits for approval, says nothing about the code."""
    url: str
    summary: str
    annotated_run: int | None = None
    actions_job: int | None = None


class Ci:
    """Reads as much of a repository's CI as the token may. No fine-grained token is sure to get it all."""

    def __init__(self, github: GitHub, repository: str) -> None:
        self._github, self._root = github, f"repos/{repository}"
        self._denied: dict[str, None] = {}

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the token was not allowed to read so far, and what to do about it."""
        if not self._denied:
            return ()
        return (
            f"The token may not read {', '.join(self._denied)}, so feedback from CI may be missing."
            " Give it read access to Actions, Checks and Commit statuses, or use a classic token, such as"
            " `gh auth token` prints.",
        )

    def results_of(self, commit: str) -> list[CiResult]:
        """Return the latest of each check run, and of each status, as which older CI systems report."""
        results = [
            CiResult(
                run.name,
                _outcome(run.conclusion or "pending"),
                run.html_url or "",
                "\n".join(filter(None, (run.title, run.summary, run.text))),
                annotated_run=run.id if run.annotations else None,
                actions_job=run.id if run.app == _ACTIONS else None,
            )
            for run in self._check_runs(commit)
        ]
        for page in self._pages("commit statuses", f"commits/{commit}/status", _Statuses) or ():
            results += (
                CiResult(
                    status.context, _outcome(status.state), status.target_url or "", status.description or ""
                )
                for status in page.statuses
            )
        return results

    def output_of(self, result: CiResult) -> str:
        """Return its summary, the log of the step that failed, and its annotations as `path:line: text`."""
        parts = [result.summary]
        if result.actions_job:
            parts.append(self._log(result.actions_job))
        if result.annotated_run:
            path = f"check-runs/{result.annotated_run}/annotations"
            for page in self._pages("annotations", path, list[_Annotation]) or ():
                failures = (annotation for annotation in page if annotation.annotation_level == "failure")
                parts += (
                    f"{annotation.path}:{annotation.start_line}: {annotation.message or ''}"
                    for annotation in failures
                )
        return self._github.without_token("\n".join(filter(None, parts)))

    def _check_runs(self, commit: str) -> list[_CheckRun]:
        pages = self._pages("check runs", f"commits/{commit}/check-runs", _CheckRuns, filter="latest")
        runs = [run for page in pages or () for run in page.check_runs]
        needs_actions = pages is None or any(run.app == _ACTIONS for run in runs)
        workflow_runs = self._workflow_runs(commit) if needs_actions else []
        if pages is None:
            runs = [job for workflow_run in workflow_runs for job in self._jobs(workflow_run)]
        return _latest(runs, {run.check_suite_id: (run.workflow_id, run.event) for run in workflow_runs})

    def _workflow_runs(self, commit: str) -> list[_WorkflowRun]:
        try:
            pages = self._pages("workflow runs", "actions/runs", _WorkflowRuns, head_sha=commit)
        except GitHubError as error:
            if error.status == 404:  # An Enterprise Server may have Actions turned off.
                return []
            raise
        return [run for page in pages or () for run in page.workflow_runs]

    def _jobs(self, run: _WorkflowRun) -> Iterator[_CheckRun]:
        for page in self._pages("jobs", f"actions/runs/{run.id}/jobs", _Jobs, filter="latest") or ():
            for job in page.jobs:
                yield job.model_copy(update={"app": _ACTIONS, "suite": run.check_suite_id})

    def _log(self, job: int) -> str:
        path = f"{self._root}/actions/jobs/{job}/logs"
        try:
            return _failed_step(self._github.download_end(path, MAX_LOG_BYTES))
        except GitHubError as error:
            if error.status in (404, 410):
                return "[GitHub no longer has this job's log.]"
            if error.status == 403:
                self._denied["the logs of jobs"] = None
                return "[The token may not read this job's log.]"
            raise  # Anything else may pass, and the failure is handled only once.

    def _pages(self, what: str, path: str, shape: type[Page], **query: str) -> list[Page] | None:
        """Return None if the token may not read them."""
        try:
            return list(self._github.each_page(f"{self._root}/{path}", shape, **query))
        except GitHubError as error:
            if error.status != 403:
                raise
            self._denied[what] = None
            return None


def _latest(runs: Sequence[_CheckRun], workflows: Mapping[int | None, Hashable]) -> list[_CheckRun]:
    """Leave out the runs that a later one has replaced. `workflows` has each suite's workflow and event.

    GitHub's own filter does that only within a check suite, and each start of a workflow is a new suite.
    Jobs of one name in two workflows, or in one suite, are different checks.
    """

    def check_of(run: _CheckRun) -> Hashable:
        return run.app, workflows.get(run.suite), run.name

    in_order = sorted(runs, key=lambda run: (run.conclusion not in _INCONCLUSIVE, run.id))
    last_suite = {check_of(run): run.suite for run in in_order}
    return [run for run in runs if run.suite == last_suite[check_of(run)]]


def _outcome(state: str) -> Literal["failed", "running", "other"]:
    if state in ("failure", "error", "timed_out"):
        return "failed"
    return "running" if state == "pending" else "other"


def _failed_step(log: str) -> str:
    """A job's log goes on with its clean-up, so its end is not where it failed."""
    steps = re.split(r"^(?=##\[group\]Run |Post job cleanup\.)", _TIMESTAMP.sub("", log), flags=re.MULTILINE)
    return "".join([step for step in steps if "##[error]" in step] or steps)
