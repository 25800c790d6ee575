"""What second opinions on a batch have said. They have a store of their own, and nothing decides from it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import get_args

from coordinator.batch.layout import Layout
from coordinator.refusal import Reason, Refusal, State
from kernel.eventlog import EventLog, StoreCorrupt, stored_as
from kernel.finding import Severity


@stored_as("Answered")
class Answer:
    task_id: str
    question: str
    answer: str | None
    fault: str | None
    """Why there is no answer."""
    commit: str
    """The files that the agent saw."""
    files_are_older: bool
    """The executor has gone on since those files were recorded."""
    retry_command: str | None
    """For a parked task. Nothing has run it."""
    log: str | None
    cost_usd: float | None


@dataclass(frozen=True)
class ReviewFinding:
    task_id: str | None
    """The task that wrote the line, if one did."""
    path: str
    line: int | None
    severity: Severity
    confidence: str
    angles: tuple[str, ...]
    body: str
    trigger: str
    caller_chain: tuple[str, ...]
    violated: str
    revise_command: str | None
    """None if no task changed the file."""

    @property
    def place(self) -> str:
        return self.path if self.line is None else f"{self.path}:{self.line}"


@dataclass(frozen=True)
class AngleResult:
    angle: str
    fault: str | None
    """Why it gave no verdict."""
    log: str | None


@stored_as("BranchReviewed")
class BranchReview:
    task_id: str | None
    """None for a review of the whole branch."""
    base: str
    commit: str
    head: str
    """The branch's head at the time. Once that has moved, the review is stale."""
    angles: tuple[AngleResult, ...]
    findings: tuple[ReviewFinding, ...]
    cost_usd: float | None

    @property
    def unanswered(self) -> list[AngleResult]:
        return [result for result in self.angles if result.fault]


class Result(StrEnum):
    VIOLATED = "violated"
    UNCHECKED = "unchecked"
    SATISFIED = "satisfied"


@dataclass(frozen=True)
class Expectation:
    id: str
    text: str


@dataclass(frozen=True)
class Citation:
    line: int
    text: str


@dataclass(frozen=True)
class Grade:
    expectation: str
    result: Result
    reason: str
    citations: tuple[Citation, ...] = ()


@dataclass(frozen=True)
class GradedAttempt:
    task_id: str
    attempt: int | None
    """None if the task's attempts were made in another clone."""
    grades: tuple[Grade, ...]
    omitted: str | None = None
    """Why no auditor was asked."""
    transcript: str | None = None
    """The file with the numbered lines that citations refer to."""
    log: str | None = None

    def having(self, result: Result) -> list[Grade]:
        return [grade for grade in self.grades if grade.result == result]

    @property
    def result(self) -> Result:
        return next(result for result in Result if self.having(result))


@stored_as("ConductAudited")
class ConductAudit:
    expectations: tuple[Expectation, ...]
    attempts: tuple[GradedAttempt, ...]
    not_started: tuple[str, ...]
    """The tasks for which no agent has run."""
    budget_reached: bool
    cost_usd: float | None


Opinion = Answer | BranchReview | ConductAudit


def opinions_folder(layout: Layout) -> Path:
    return layout.state / "opinions"


def store_opinion(layout: Layout, opinion: Opinion) -> None:
    """Raises `Refusal` or `OSError`."""
    with _open(layout) as log:
        log.append(opinion)


def read_opinions(layout: Layout) -> list[Opinion]:
    """Oldest first. Raises `Refusal` or `OSError`."""
    if not _store(layout).exists():
        return []
    with _open(layout) as log:
        return [entry.event for entry in log.read()]


def latest_reviews(opinions: list[Opinion]) -> dict[str | None, BranchReview]:
    """By task. A review that no angle answered hides no earlier one."""
    reviews: dict[str | None, BranchReview] = {}
    for review in opinions:
        if isinstance(review, BranchReview) and (
            review.task_id not in reviews or len(review.unanswered) < len(review.angles)
        ):
            reviews[review.task_id] = review
    return reviews


def latest_grades(opinions: list[Opinion]) -> list[GradedAttempt]:
    """For each attempt. An audit hides no earlier grade that it left out or left unchecked."""
    attempts: dict[tuple[str, int | None], GradedAttempt] = {}
    grades: dict[tuple[str, int | None], dict[Expectation, Grade]] = {}
    for audit in (audit for audit in opinions if isinstance(audit, ConductAudit)):
        for attempt in audit.attempts:
            known = grades.setdefault(key := (attempt.task_id, attempt.attempt), {})
            for expectation, grade in zip(audit.expectations, attempt.grades, strict=True):
                if (
                    grade.result is not Result.UNCHECKED
                    or known.get(expectation, grade).result is grade.result
                ):
                    known[expectation] = grade
            attempts[key] = replace(attempt, grades=tuple(known.values()))
    return list(attempts.values())


def _store(layout: Layout) -> Path:
    return opinions_folder(layout) / "opinions.sqlite"


@contextmanager
def _open(layout: Layout) -> Iterator[EventLog[Opinion]]:
    try:
        with closing(EventLog[Opinion](_store(layout), get_args(Opinion))) as log:
            yield log
    except StoreCorrupt as error:
        action = (
            "Delete that file. It holds only earlier answers and findings, which the batch does not need."
        )
        raise Refusal(Reason.STATE_CORRUPT, str(error), action, state=State.FAILED) from error
