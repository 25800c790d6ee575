"""What Laneway asks of an agent program, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from kernel.usage import Session, Usage

if TYPE_CHECKING:  # Reading a log needs these names, but not trio.
    from lanes.processes.confinement.rules import Confinement
    from lanes.processes.supervisor import Supervisor


class HostUnavailable(Exception):
    """No task can be done with this host until a person acts. No task is to blame."""

    def __init__(self, detail: str, remedy: str) -> None:
        super().__init__(detail)
        self.remedy = remedy


class InvalidChoice(ValueError):
    """A host, model or effort that cannot be used. The message says what can."""


@dataclass(frozen=True)
class HostChoice:
    name: str
    model: str | None = None
    effort: str | None = None
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class Assignment:
    prompt: Path
    cwd: Path
    env: Mapping[str, str]
    log: Path
    timeout: float
    on_activity: Callable[[str], None]
    """Gets one line that says what the agent is doing now."""
    session: Session | None = None
    """The conversation to resume. If the host no longer has it, it starts a new one."""
    idle_timeout: float | None = None
    on_session: Callable[[Session], object] = lambda _: None
    """Gets the conversation as soon as it has an id, since the run may be cut short."""
    confinement: "Confinement | None" = None
    """The host adds its program's own state."""

    @property
    def outbox(self) -> Path | None:
        """The folder beside `cwd` in which an executor must be able to write."""
        return Path(file).parent if (file := self.env.get("LANEWAY_QUESTION_FILE")) else None


class Ending(StrEnum):
    DONE = "done"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    BUSY = "busy"
    """A temporary fault, such as a rate limit."""
    DENIED = "denied"
    """A fault that only a person can fix, such as a failed login or an unknown model."""
    UNEXPLAINED = "unexplained"
    """An error of no known kind. After the model has done some work, it counts as FAILED."""


@dataclass(frozen=True)
class HostResult:
    ending: Ending
    detail: str = ""
    """For people: what went wrong, with the end of the output."""
    answer: str = ""
    """What `Host.answer` was asked for. Nothing has validated it."""
    usage: Usage = field(default_factory=Usage)
    """Of this run alone."""
    session: Session | None = None
    retry_after: float | None = None
    """For BUSY: the seconds until the limit lifts, if the host said."""


class Host(Protocol):
    name: str
    reports_cost: bool

    async def execute(self, supervisor: "Supervisor", assignment: Assignment) -> HostResult:
        """Have the agent edit the files in `assignment.cwd`."""

    async def answer(self, supervisor: "Supervisor", assignment: Assignment, schema: str) -> HostResult:
        """Have the agent read, change nothing, and reply with JSON that fits the JSON Schema `schema`."""
