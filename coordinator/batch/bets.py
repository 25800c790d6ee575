"""What `run_ahead` has saved and cost, gathered from a batch's journal. Pure."""

from dataclasses import dataclass, field

from coordinator.batch import events
from integration_guard.events import TaskLanded
from kernel.eventlog import Entry
from kernel.usage import Usage
from lanes.events import AttemptFailed, CheckEnded, Spent, Step, StepEntered


@dataclass(frozen=True)
class RunAheadReport:
    agent_runs: int
    """How many agent runs began on files that were still being checked."""
    saved_seconds: float
    """How long agents had worked before they could otherwise have begun, if their work was used."""
    wasted_runs: int
    """How many runs had to be repeated before any check, or belong to a task that was given up."""
    wasted_seconds: float
    """How long the wasted runs took."""
    wasted_cost_usd: float | None
    """What the wasted runs cost."""


@dataclass
class _Bet:
    needs: set[str]
    """The dependencies that have not landed since it began."""
    is_on_base: bool
    started: float | None = None
    ended: float | None = None
    due: float | None = None
    """When what it ran ahead of had passed."""
    usage: Usage = field(default_factory=Usage)

    def seconds(self, *limits: float | None) -> float:
        end = min(moment for moment in (self.ended, *limits) if moment is not None)
        return max(end - (self.started or end), 0)


class Bets:
    def __init__(self) -> None:
        self._open: dict[str, _Bet] = {}
        self._runs = self._wasted_runs = 0
        self._saved = self._wasted = self._last_at = 0.0
        self._wasted_usage = Usage()

    def ahead_of(self, task_id: str) -> list[str]:
        """Return what a task is running ahead of: its dependencies, or the base's check."""
        if not (bet := self._open.get(task_id)) or (bet.due and not bet.is_on_base):
            return []
        return sorted(bet.needs) or ([] if bet.due else ["the base's check"])

    def report(self) -> RunAheadReport | None:
        figures = round(self._saved, 1), self._wasted_runs, round(self._wasted, 1)
        return RunAheadReport(self._runs, *figures, self._wasted_usage.cost_usd) if self._runs else None

    def apply(self, entry: Entry[events.Event]) -> None:
        event, now = entry.event, entry.at
        bet = self._open.get(task_id := getattr(event, "task_id", None) or "")
        match event:
            case events.TaskRanAhead(_, needs):
                self._lose(task_id, now)
                self._open[task_id] = _Bet(set(needs), is_on_base=not needs)
            case StepEntered(_, Step.AGENT | Step.REPAIR) if bet and bet.started is None:
                bet.started = now
                self._runs += 1
            case StepEntered(_, Step.AGENT | Step.REPAIR) | events.TaskSkipped():
                self._lose(task_id, now)
            case StepEntered(_, Step.CHECK) | AttemptFailed() if bet:
                self._saved += self._open.pop(task_id).seconds(bet.due, now)
            case StepEntered() | events.TaskParked() if bet and bet.started is not None:
                bet.ended = bet.ended or now
            case Spent(_, usage) if bet:
                bet.usage += usage
            case events.RunStarted():
                for bet in self._open.values():
                    bet.ended = bet.ended or self._last_at
        if isinstance(event, events.TaskSkipped):
            for name in [name for name, bet in self._open.items() if task_id in bet.needs]:
                self._lose(name, now)
        is_base_check = isinstance(event, CheckEnded) and not task_id
        for bet in self._open.values() if is_base_check or isinstance(event, TaskLanded) else ():
            if bet.needs == {task_id} or (is_base_check and bet.is_on_base):
                bet.due = now
            bet.needs.discard(task_id)
        if task_id and not isinstance(event, events.PersonDecided | events.TaskQueued):
            self._last_at = now

    def _lose(self, task_id: str, now: float) -> None:
        if (bet := self._open.pop(task_id, None)) and bet.started is not None:
            self._wasted_runs += 1
            self._wasted += bet.seconds(now)
            self._wasted_usage += bet.usage
