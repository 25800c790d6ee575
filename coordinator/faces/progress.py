"""One timestamped line for each event that a person would want to see."""

import time

from coordinator.batch import events
from coordinator.batch.events import Event
from coordinator.batch.state import BatchState
from coordinator.faces.figures import count
from coordinator.faces.ink import Ink, Line, Tone, render
from coordinator.refusal import State
from integration_guard.notices import CandidateBuilt, ChildLanded, HeadAdopted
from kernel.eventlog import Entry
from lanes.notices import AttemptFailed, CheckEnded, HostsPaused, Step, StepEntered
from lanes.text import one_line


def progress_line(entry: Entry[Event], state: BatchState) -> str | None:
    news = _news(entry.event) or _routine(entry.event, state)
    return render([_stamped(entry, news)]) if news else None


def lasting_line(entry: Entry[Event]) -> Line | None:
    """Only what is worth keeping above the live view, which shows the rest while it holds."""
    news = _news(entry.event)
    return _stamped(entry, news) if news else None


def _stamped(entry: Entry[Event], news: Ink) -> Line:
    subject = getattr(entry.event, "task_id", None) or "batch"
    stamp = Ink(time.strftime("%H:%M:%S ", time.localtime(entry.at)), Tone.FAINT)
    return [stamp, f"{subject}: ", Ink(one_line(news.text, 2000), news.tone)]


def _news(event: Event) -> Ink | None:
    match event:
        case AttemptFailed(_, failure):
            return Ink(f"attempt failed ({failure.cause}): {failure.summary}", Tone.WARY)
        case CheckEnded(flaky=True):
            return Ink(f"flaky check, passed only the second time: {event.command}", Tone.WARY)
        case events.ChildEvicted(_, failure):
            return Ink(f"turned down by the guard: {failure.summary}", Tone.WARY)
        case ChildLanded(_, commit):
            return Ink(f"landed as {commit[:12]}", Tone.GOOD)
        case events.ChildParked(_, failure):
            return Ink(f"parked ({failure.cause}): {failure.summary}", Tone.BAD)
        case events.ChildSkipped():
            return Ink("skipped")
        case events.PersonDecided(_, decision):
            return Ink(f"a person decided: {decision.verb}")
        case events.OfferRefused(_, detail):
            return Ink(f"offered lane refused: {detail}", Tone.WARY)
        case HeadAdopted(commit):
            return Ink(f"adopted a person's commit {commit[:12]}")
        case HostsPaused(seconds, detail):
            return Ink(f"hosts pause for {seconds:g} s: {detail}", Tone.WARY)
        case events.Warned(text):
            return Ink(f"warning: {text}", Tone.WARY)
        case events.RunEnded(ending, reason):
            tone = Tone.GOOD if ending is State.COMPLETED else Tone.WARY
            return Ink(f"{ending} ({reason})" if reason else ending, tone)
    return None


def _routine(event: Event, state: BatchState) -> Ink | None:
    match event:
        case events.RunStarted(max_parallel):
            tasks = count(len(state.children), "task")
            return Ink(f"{tasks} from {state.head[:12]}, at most {max_parallel} at once")
        case StepEntered(_, step, attempt) if step in (Step.AGENT, Step.REPAIR):
            return Ink(f"{step} started, attempt {attempt}")
        case StepEntered(_, step) if step in (Step.SETUP, Step.REVIEW):
            return Ink(f"{step} started")
        case events.ChildSettled():
            return Ink("passed in its lane")
        case CandidateBuilt(_, commit, _, checks):
            return Ink(f"guard runs {count(checks, 'check')} on {commit[:12]}")
        case events.SweepStarted(commit, checks):
            return Ink(f"final sweep of {count(checks, 'check')} on {commit[:12]}")
    return None
