"""A commit's CI results, and what the failed ones printed. Everything raises `GitHubError`."""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic import AliasPath, BaseModel, Field

from coordinator.github.client import GitHub, GitHubError

MAX_LOG_BYTES = 2_000_000
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)


class _CheckRun(BaseModel):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None
    app: str | None = Field(None, validation_alias=AliasPath("app", "slug"))
    title: str | None = Field(None, validation_alias=AliasPath("output", "title"))
    summary: str | None = Field(None, validation_alias=AliasPath("output", "summary"))
    text: str | None = Field(None, validation_alias=AliasPath("output", "text"))
    annotations: int = Field(0, validation_alias=AliasPath("output", "annotations_count"))


class _CheckRuns(BaseModel):
    check_runs: list[_CheckRun]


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


def results_of(github: GitHub, repository: str, commit: str) -> list[CiResult]:
    """The latest of each check run, and of each status, as which older CI systems report."""
    path, results = f"repos/{repository}/commits/{commit}", []
    for runs in github.each_page(f"{path}/check-runs", _CheckRuns, filter="latest"):
        for run in runs.check_runs:
            results.append(
                CiResult(
                    run.name,
                    _outcome(run.conclusion or "pending"),
                    run.html_url or "",
                    "\n".join(filter(None, (run.title, run.summary, run.text))),
                    annotated_run=run.id if run.annotations else None,
                    actions_job=run.id if run.app == "github-actions" else None,
                )
            )
    for page in github.each_page(f"{path}/status", _Statuses):
        for each in page.statuses:
            results.append(
                CiResult(each.context, _outcome(each.state), each.target_url or "", each.description or "")
            )
    return results


def output_of(github: GitHub, repository: str, result: CiResult) -> str:
    """Its summary, the log of the step that failed, and its annotations as `path:line: message`."""
    parts = [result.summary]
    if result.actions_job:
        path = f"repos/{repository}/actions/jobs/{result.actions_job}/logs"
        try:
            parts.append(_failed_step(github.download_end(path, MAX_LOG_BYTES)))
        except GitHubError as error:
            # Anything else may pass, and the failure is handled only once.
            if error.status not in (404, 410):
                raise
            parts.append("[GitHub no longer has this job's log.]")
    if result.annotated_run:
        path = f"repos/{repository}/check-runs/{result.annotated_run}/annotations"
        failures = (
            each for each in github.pages(path, list[_Annotation]) if each.annotation_level == "failure"
        )
        parts += (f"{each.path}:{each.start_line}: {each.message or ''}" for each in failures)
    return github.without_token("\n".join(filter(None, parts)))


def _outcome(state: str) -> Literal["failed", "running", "other"]:
    if state in ("failure", "error", "timed_out"):
        return "failed"
    return "running" if state == "pending" else "other"


def _failed_step(log: str) -> str:
    """A job's log goes on with its clean-up, so its end is not where it failed."""
    steps = re.split(r"^(?=##\[group\]Run |Post job cleanup\.)", _TIMESTAMP.sub("", log), flags=re.MULTILINE)
    return "".join([step for step in steps if "##[error]" in step] or steps)
