"""What a lane tells whoever watches it. These become events of the batch's journal."""

from dataclasses import dataclass
from enum import StrEnum

from kernel.eventlog import stored_as
from kernel.failure import Cause, Failure
from kernel.finding import Claim, Status
from kernel.usage import Usage


class Step(StrEnum):
    PROVISION = "provision"
    SETUP = "setup"
    AGENT = "agent"
    REPAIR = "repair"
    CHECK = "qa"
    REVIEW = "review"
    WAITING = "waiting"
    QUEUE = "guard"


@dataclass(frozen=True)
class AgentName:
    agent: str
    """Its place in the settings: `executor`, `reviewer`, `fallback 1`, `escalation 2`."""
    program: str = ""
    """Its host, model and effort. Empty for a command."""

    def __str__(self) -> str:
        return f"{self.agent} ({self.program})" if self.program else self.agent


EXECUTOR, REVIEWER = AgentName("executor"), AgentName("reviewer")


@stored_as("StepEntered")
class StepEntered:
    task_id: str
    step: Step
    attempt: int
    log: str | None = None
    by: AgentName | None = None
    """Who makes the attempt, or whom it waits for."""


@stored_as("AgentActive")
class AgentActive:
    task_id: str
    activity: str


@stored_as("Spent")
class Spent:
    task_id: str
    usage: Usage
    by: AgentName | None = None


@stored_as("CheckEnded")
class CheckEnded:
    task_id: str | None
    """The task for whose sake it ran. None for the base and the final sweep."""
    command: str
    passed: bool
    seconds: float
    log: str | None
    commit: str | None = None
    """None for a check of the lane's files."""
    flaky: bool = False
    """It passed only when it was run once more."""
    modified: tuple[str, ...] = ()
    """The tracked files that it changed. The change is undone, so a fault that it fixed would land."""
    may_be_stale_cache: bool = False
    """It is `flaky`, and only the run that failed had kept caches."""


@stored_as("AttemptFailed")
class AttemptFailed:
    task_id: str
    failure: Failure


@dataclass(frozen=True)
class FindingSummary:
    id: str
    claim: Claim
    status: Status
    review_round: int
    waived: bool = False


@stored_as("FindingsChanged")
class FindingsChanged:
    task_id: str
    findings: tuple[FindingSummary, ...]


@stored_as("HostsPaused")
class HostsPaused:
    seconds: float
    detail: str
    by: AgentName | None = None
    """The agent that is limited."""
    stand_in: AgentName | None = None
    """The agent that gets its work meanwhile."""


@stored_as("ChildEscalated")
class TaskEscalated:
    task_id: str
    rung: int
    reason: Cause


Notice = (
    StepEntered
    | AgentActive
    | Spent
    | CheckEnded
    | AttemptFailed
    | FindingsChanged
    | HostsPaused
    | TaskEscalated
)
