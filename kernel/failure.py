"""Why a task did not get further."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    QA_FAILED = "qa_failed"
    SCOPE_ESCAPE = "scope_escape"
    NO_CHANGES = "no_changes"
    UNPROVEN = "unproven"
    HOST_FAILED = "host_failed"
    HOST_TIMEOUT = "host_timeout"
    QUESTION = "question"
    SETUP_FAILED = "setup_failed"
    REVIEW_BLOCKED = "review_blocked"
    REVIEW_INCOMPLETE = "review_incomplete"
    REPLAN_REQUIRED = "replan_required"
    PROTECTED_CHANGE = "protected_change"
    CRITICAL_RISK = "critical_risk"
    INTEGRATION_CONFLICT = "batch_integration_conflict"
    INTEGRATION_CHECK_FAILED = "batch_integration_check_failed"
    DEPENDENCY_NOT_COMMITTED = "dependency_not_committed"
    TAKEN = "taken"
    MANUAL = "manual"
    UNFINISHED = "unfinished"


ESCALATED = frozenset(
    {Cause.QA_FAILED, Cause.UNPROVEN, Cause.SCOPE_ESCAPE, Cause.NO_CHANGES}
    | {Cause.HOST_FAILED, Cause.HOST_TIMEOUT, Cause.REVIEW_BLOCKED, Cause.REPLAN_REQUIRED}
    | {Cause.INTEGRATION_CONFLICT, Cause.INTEGRATION_CHECK_FAILED}
)
"""What a stronger agent could change."""


@dataclass(frozen=True)
class Failure:
    cause: Cause
    detail: str
    """For people and for the executor: a first line that sums it up, then the evidence."""
    log: str | None = None
    checks: tuple[str, ...] = ()
    """The hashes of the checks that failed."""
    paths: tuple[str, ...] = ()
    """Those that conflict."""
    is_random: bool = False
    """The checks fail only some of the time."""

    @property
    def summary(self) -> str:
        return self.detail.partition("\n")[0]
