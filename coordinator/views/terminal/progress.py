"""One timestamped line for each event that a person would want to see."""

import time

from coordinator.batch import events
from coordinator.batch.events import Event
from coordinator.batch.state import BatchState
from coordinator.batch.warnings import describe_flake, describe_modification, describe_suspension
from coordinator.refusal import State
from coordinator.views.history import (
    describe_base_check,
    describe_rejection,
)
from coordinator.views.styles import Line, Styled, Tone, render
from coordinator.views.wording import clock_time, count, duration, growth_and_merges
from integration_guard.events import (
    CandidateBuilt,
    CheckSuspended,
    CommitsLanded,
    HeadAdopted,
    RollupFailed,
    TaskLanded,
)
from kernel.eventlog import Entry
from lanes.events import EXECUTOR, AttemptFailed, CheckEnded, HostsPaused, Step, StepEntered, TaskEscalated
from lanes.text import listed, one_line


def opening_line() -> str:
    """The line to show before a run has its first event."""
    return time.strftime("%H:%M:%S batch: reading the plan, and checking the repository and the agents")


class Progress:
    """Give one of its methods every entry, in order."""

    def __init__(self) -> None:
        self._modifications: set[tuple[str, frozenset[str]]] = set()
        self._base: str | None = None

    def lines(self, entry: Entry[Event], state: BatchState) -> list[str]:
        lines = self.lasting_lines(entry, state)
        if routine := self._base_check(entry.event) or _routine(entry.event, state):
            lines.append(_stamped(entry, routine))
        return [render([line]) for line in lines]

    def lasting_lines(self, entry: Entry[Event], state: BatchState) -> list[Line]:
        """The lines that stay above the live view. The view itself shows the rest."""
        return [
            _stamped(entry, piece)
            for piece in (_lasting(entry, state), self._modification(entry.event))
            if piece
        ]

    def _base_check(self, event: Event) -> Styled | None:
        """Little else happens in that time, so each check gets a line."""
        match event:
            case events.BaseCheckStarted(commit):
                self._base = commit
                return Styled(f"to try the base, a clean checkout runs {describe_base_check(event)}")
            case CheckEnded(None, command, passed, seconds) if self._base and event.commit == self._base:
                return Styled(f"{'passed' if passed else 'failed'} in {duration(seconds)}: {command}")
            case events.TaskStarted() | events.RunEnded():
                self._base = None
        return None

    def _modification(self, event: Event) -> Styled | None:
        """A check runs many times, and is likely to change the same files each time."""
        if not (isinstance(event, CheckEnded) and event.modified):
            return None
        if (key := (event.command, frozenset(event.modified))) in self._modifications:
            return None
        self._modifications.add(key)
        return Styled(f"warning: {describe_modification(event.command, event.modified)}", Tone.WARNING)


def _stamped(entry: Entry[Event], news: Styled) -> Line:
    subject = getattr(entry.event, "task_id", None) or "batch"
    stamp = Styled(time.strftime("%H:%M:%S ", time.localtime(entry.at)), Tone.FAINT)
    return [stamp, f"{subject}: ", Styled(one_line(news.text, 2000), news.tone)]


def _has_scope(task_id: str, state: BatchState) -> bool:
    """Return whether it names paths, without which it has nothing to grow beyond."""
    return task_id not in state.tasks or bool(state.tasks[task_id].intent.scope)


def _lasting(entry: Entry[Event], state: BatchState) -> Styled | None:
    match event := entry.event:
        case AttemptFailed(_, failure):
            return Styled(f"attempt failed ({failure.cause}): {failure.summary}", Tone.WARNING)
        case CheckEnded(flaky=True):
            return Styled(f"a {describe_flake(event)}", Tone.WARNING)
        case events.TaskEvicted(_, failure, is_free):
            then = " It runs again with its paths to itself, and uses no repair round." if is_free else ""
            return Styled(f"turned down by the queue: {describe_rejection(failure)}{then}", Tone.WARNING)
        case TaskLanded(task_id, commit, grown, merged):
            facts = (
                f"landed {'in part ' * bool(event.rest)}as {commit[:12]}",
                growth_and_merges(grown if _has_scope(task_id, state) else (), merged),
            )
            return Styled("; ".join(filter(None, facts)), Tone.GOOD)
        case events.TaskParked(_, failure):
            return Styled(f"parked ({failure.cause}): {failure.summary}", Tone.BAD)
        case events.FixerChosen():
            return Styled("goes first, to fix the guard checks that fail on the head", Tone.WARNING)
        case events.TaskSkipped():
            return Styled("skipped")
        case events.PersonDecided(_, decision):
            note = f": {one_line(decision.note, 200)}" if decision.note else ""
            return Styled(f"a person decided: {decision.verb}{' as it is' * decision.as_is}{note}")
        case events.OfferRefused(_, detail):
            return Styled(f"offered lane refused: {detail}", Tone.WARNING)
        case events.TaskFound(_, commit):
            return Styled(f"needs no commit: {commit[:12]} has its change already", Tone.GOOD)
        case events.RebuildStarted(old_head, head):
            stays = f"; the branch stays at {old_head[:12]} meanwhile" if old_head else ""
            return Styled(f"rebuilding on {head[:12]}{stays}")
        case events.RebuildFinished(head):
            return Styled(f"rebuilt: the branch is at {head[:12]}", Tone.GOOD)
        case CommitsLanded(name, commits):
            return Styled(f"landed {name}, with {count(len(commits), 'commit')}", Tone.GOOD)
        case events.BranchRefused(name, _, failure):
            return Styled(f"{name} does not land: {failure.summary}", Tone.BAD)
        case events.TasksHeld(task_ids) if task_ids:
            text = f"the plan's file has changed; these wait for `laneway apply`: {listed(task_ids)}"
            return Styled(text, Tone.WARNING)
        case HeadAdopted(commit):
            return Styled(f"adopted a person's commit {commit[:12]}")
        case RollupFailed(_, command):
            return Styled(
                f"is checked apart, since its rollup fails from its commit on: {command}", Tone.WARNING
            )
        case CheckSuspended():
            return Styled(f"warning: {describe_suspension(event)}", Tone.WARNING)
        case HostsPaused(seconds, detail, by, stand_in):
            until = f"for {duration(seconds)}, until {clock_time(entry.at + seconds, entry.at)}"
            meanwhile = f", and {stand_in} stands in" if stand_in else ""
            return Styled(f"{by or EXECUTOR} pauses {until}{meanwhile}: {detail}", Tone.WARNING)
        case TaskEscalated(_, rung, reason):
            return Styled(f"goes to escalation {rung} ({reason}), with its files", Tone.WARNING)
        case events.Warned(text):
            return Styled(f"warning: {text}", Tone.WARNING)
        case events.RunEnded(ending, reason):
            tone = Tone.GOOD if ending is State.COMPLETED else Tone.WARNING
            return Styled(f"{ending} ({reason})" if reason else ending, tone)
    return None


def _routine(event: Event, state: BatchState) -> Styled | None:
    match event:
        case events.RunStarted(max_parallel):
            tasks = count(len(state.tasks), "task")
            return Styled(f"{tasks} from {state.head[:12]}, at most {max_parallel} at once")
        case StepEntered(_, step, attempt, _, by) if step in (Step.AGENT, Step.REPAIR):
            other = f", by {by}" if by and by.agent != EXECUTOR.agent else ""
            return Styled(f"{step} started, attempt {attempt}{other}")
        case events.TaskRanAhead(_, needs):
            return Styled(f"runs ahead of the checks of {listed(needs) if needs else 'the base'}")
        case StepEntered(_, step) if step in (Step.SETUP, Step.REVIEW):
            return Styled(f"{step} started")
        case events.ScopeChanged(task_id, grown, exclusive=False) if grown and _has_scope(task_id, state):
            return Styled(growth_and_merges(grown))
        case events.TaskSettled(task_id) if all(old.task_id != task_id for old in state.reopened):
            return Styled("passed its checks")
        case CandidateBuilt(_, commit, _, checks):
            return Styled(f"the queue runs {count(checks, 'check')} on {commit[:12]}")
        case events.SweepStarted(commit, checks):
            return Styled(f"final sweep of {count(checks, 'check')} on {commit[:12]}")
    return None
