"""Whether a batch's final sweep has failed, and none has passed since. Pure."""

from dataclasses import dataclass, field

from coordinator.batch import events
from coordinator.batch.state import BatchState
from coordinator.refusal import Reason, State
from kernel.eventlog import Entry
from lanes.events import CheckEnded


@dataclass(frozen=True)
class FailedSweep:
    commit: str
    detail: str
    recovery_action: str | None = None
    """None if the run was cut short before it had found the cause."""


@dataclass
class FailedSweeps:
    """Collects them from the whole journal, since a later run may have ended before its own sweep."""

    _by_commit: dict[str, FailedSweep] = field(default_factory=dict)
    _latest: FailedSweep | None = None
    _sweeping: str | None = None

    def against(self, head: str) -> FailedSweep | None:
        """Return the failure that stands. A new commit does not clear one: only a sweep that passes does."""
        return self._by_commit.get(head) or self._latest

    def on_event(self, entry: Entry[events.Event], state: BatchState) -> None:
        match event := entry.event:
            case events.SweepStarted(commit):
                self._sweeping = commit
            case events.RunStarted() | events.RebuildStarted():
                self._sweeping = None
            case CheckEnded(passed=False, commit=str(commit)) if commit == self._sweeping:
                self._fail(FailedSweep(commit, f"`{event.command}` failed."))
            case events.RunEnded(reason=Reason.FINAL_CHECK_FAILED):
                self._fail(FailedSweep(state.head, event.detail or "", event.recovery_action))
            case events.SweepPassed(commit):
                self._pass(commit)
            # Such a run may have relied on an earlier sweep of the same commit.
            case (
                events.RunEnded(state=State.COMPLETED)
                | events.RunEnded(reason=Reason.CHILDREN_PARKED | Reason.BRANCH_NOT_LANDED)
            ):
                self._pass(state.head)

    def _fail(self, failure: FailedSweep) -> None:
        self._latest = self._by_commit[failure.commit] = failure

    def _pass(self, commit: str) -> None:
        self._by_commit.pop(commit, None)
        self._latest = self._sweeping = None
