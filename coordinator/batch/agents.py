"""What each agent of a batch has done and spent, and until when it is limited. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from coordinator.batch.events import Event, PersonDecided, RunStarted
from kernel.eventlog import Entry
from kernel.usage import Usage
from lanes.events import EXECUTOR, REVIEWER, AgentName, HostsPaused, Spent, Step, StepEntered

PERSON = AgentName("person")


@dataclass(frozen=True)
class AgentReport:
    agent: str
    """`executor`, `fallback N`, `escalation N`, `reviewer`, or `person` for what was retried as it is."""
    program: str | None
    """Its program, model and effort. Null for a command."""
    landed: int
    """How many tasks landed whose last attempt it made."""
    attempts: int
    """How often it was started, also if it then met a rate limit."""
    cost_usd: float | None
    """What it has reported as its cost."""
    limited_until: str | None
    """While the batch runs and this agent is paused: when it is next tried, in ISO 8601."""


@dataclass(frozen=True)
class Limit:
    until: float
    paused: HostsPaused


@dataclass
class _Totals:
    attempts: int = 0
    usage: Usage = field(default_factory=Usage)


class Agents:
    def __init__(self) -> None:
        self.last: dict[str, AgentName] = {}
        """For each task, who made its last attempt."""
        self._as_is: set[str] = set()
        self._in_review: set[str] = set()
        self._limits: dict[AgentName, Limit] = {}
        self._totals: defaultdict[AgentName, _Totals] = defaultdict(_Totals)

    def apply(self, entry: Entry[Event]) -> None:
        """Older journals name no agent. They had only the executor and the reviewer."""
        match event := entry.event:
            case RunStarted():
                self._limits.clear()
            case HostsPaused(seconds, _, by):
                self._limits[by or EXECUTOR] = Limit(entry.at + seconds, event)
            case StepEntered(task_id, Step.AGENT | Step.REPAIR, by=by):
                self.last[task_id] = by or EXECUTOR
                self._totals[by or EXECUTOR].attempts += 1
                self._as_is.discard(task_id)
                self._in_review.discard(task_id)
            case StepEntered(task_id, Step.REVIEW):
                self._in_review.add(task_id)
            case Spent(task_id, usage, by):
                self._totals[by or (REVIEWER if task_id in self._in_review else EXECUTOR)].usage += usage
            case PersonDecided(task_id, decision) if decision.as_is:
                self._as_is.add(task_id)

    def limits(self, now: float) -> dict[AgentName, Limit]:
        return {name: limit for name, limit in self._limits.items() if limit.until > now}

    def paused_until(self, now: float) -> float | None:
        """When the next agent may start, if some work has no agent until then."""
        limits = self.limits(now)
        has_none = any(limit.paused.stand_in is None for limit in limits.values())
        return min(limit.until for limit in limits.values()) if has_none else None

    def report(self, landed: Iterable[str], now: float | None) -> tuple[AgentReport, ...]:
        """`landed` are task ids. Without `now`, no batch is running, and nobody is limited."""
        authors = Counter(PERSON if task_id in self._as_is else self.last.get(task_id) for task_id in landed)
        limits = self.limits(now) if now else {}
        return tuple(
            AgentReport(
                name.agent,
                name.program or None,
                authors[name],
                (totals := self._totals.get(name, _Totals())).attempts,
                totals.usage.cost_usd,
                iso_time(limits[name].until) if name in limits else None,
            )
            for name in sorted({*self._totals, *limits, *filter(None, authors)}, key=_place)
        )


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


def _place(name: AgentName) -> tuple[int, int, str]:
    kind, _, number = name.agent.partition(" ")
    kinds = (EXECUTOR.agent, "fallback", "escalation", PERSON.agent, REVIEWER.agent)
    return kinds.index(kind), int(number or 0), name.program
