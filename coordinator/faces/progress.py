"""One plain line for each event that a person would want to see."""

import time

from coordinator import events
from coordinator.events import Event
from coordinator.state import BatchState
from integration_guard.notices import CandidateBuilt, ChildLanded, HeadAdopted
from kernel.eventlog import Entry
from lanes.notices import AttemptFailed, CheckEnded, HostsPaused, Step, StepEntered
from lanes.text import one_line


def progress_line(entry: Entry[Event], state: BatchState) -> str | None:
    text = _describe(entry.event, state)
    if text is None:
        return None
    subject = getattr(entry.event, "task_id", None) or "batch"
    return f"{time.strftime('%H:%M:%S', time.localtime(entry.at))} {subject}: {one_line(text, 2000)}"


def _describe(event: Event, state: BatchState) -> str | None:
    match event:
        case events.RunStarted(max_parallel):
            return f"{len(state.children)} tasks from {state.head[:12]}, at most {max_parallel} at once"
        case StepEntered(_, step, attempt) if step in (Step.AGENT, Step.REPAIR):
            return f"{step} started, attempt {attempt}"
        case StepEntered(_, step) if step in (Step.SETUP, Step.REVIEW):
            return f"{step} started"
        case AttemptFailed(_, failure):
            return f"attempt failed ({failure.cause}): {failure.summary}"
        case events.ChildSettled():
            return "passed in its lane"
        case CandidateBuilt(_, commit, _, checks):
            return f"guard runs {checks} check{'s' * (checks != 1)} on {commit[:12]}"
        case CheckEnded(flaky=True):
            return f"flaky check, passed only the second time: {event.command}"
        case events.ChildEvicted(_, failure):
            return f"turned down by the guard: {failure.summary}"
        case ChildLanded(_, commit):
            return f"landed as {commit[:12]}"
        case events.ChildParked(_, failure):
            return f"parked ({failure.cause}): {failure.summary}"
        case events.ChildSkipped():
            return "skipped"
        case events.PersonDecided(_, decision):
            return f"a person decided: {decision.verb}"
        case events.OfferRefused(_, detail):
            return f"offered lane refused: {detail}"
        case HeadAdopted(commit):
            return f"adopted a person's commit {commit[:12]}"
        case HostsPaused(seconds, detail):
            return f"hosts pause for {seconds:g} s: {detail}"
        case events.SweepStarted(commit, checks):
            return f"final sweep of {checks} check{'s' * (checks != 1)} on {commit[:12]}"
        case events.Warned(text):
            return f"warning: {text}"
        case events.RunEnded(ending, reason):
            return f"{ending} ({reason})" if reason else str(ending)
    return None
