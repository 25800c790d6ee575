"""The agents that may work on a task and review it, with their settings."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from lanes.briefing import NO_BRIEFING, Briefing
from lanes.events import Notice
from lanes.roster import Agent, Roster


async def _no_briefing() -> Briefing:
    return NO_BRIEFING


@dataclass(frozen=True)
class TaskHosts:
    executors: tuple[Agent, ...]
    """The executor, then the agents of `fallback`."""
    escalation: tuple[Agent, ...]
    reviewers: tuple[Agent, ...]
    """The reviewer, then the agents of `fallback`. Empty if no reviewer is set."""
    roster: Roster
    notify: Callable[[Notice], None]
    host_timeout: float
    idle_timeout: float | None
    failure_limit: int
    angles: tuple[str, ...]
    directive: str | None = None
    guard_checks: tuple[str, ...] = ()
    """Named to the executor, so that it can run them before the guard does."""
    briefing: Callable[[], Awaitable[Briefing]] = _no_briefing
    """Returns what the agents are told of the plan, as it stands at that moment."""

    def escalated_to(self, rung: int) -> Agent | None:
        """The last one, if the list has become shorter since the task was escalated."""
        return self.escalation[:rung][-1] if rung and self.escalation else None
