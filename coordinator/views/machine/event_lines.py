"""`--events`: one line of JSON for each event. The journal may change its form; these names stay."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from coordinator.batch import events
from coordinator.batch.events import Event
from integration_guard.events import (
    CandidateBuilt,
    CheckSuspended,
    CommitsLanded,
    HeadAdopted,
    RollupFailed,
    TaskLanded,
)
from kernel.digest import fields_of
from kernel.eventlog import Entry
from kernel.failure import Failure
from lanes import events as lanes_events


class Shape(NamedTuple):
    """What is public of one kind of event."""

    name: str
    keys: str
    """With spaces between them."""
    meaning: str
    """For the manual."""


SHAPES: dict[type[Event], Shape] = {
    events.BatchOpened: Shape("batch_opened", "batch_id base_head", "The batch begins."),
    events.PlanAuthorized: Shape("plan_authorized", "digest", "A new or changed plan takes effect."),
    events.RunStarted: Shape("run_started", "max_parallel", "A run starts."),
    events.BaseCheckStarted: Shape(
        "base_check_started", "commit checks", "`setup` and `guard_checks` are tried on the base."
    ),
    events.TaskStarted: Shape("child_started", "", "Work on the task starts."),
    lanes_events.StepEntered: Shape(
        "step_entered",
        "step attempt log agent",
        "The step is `provision`, `setup`, `agent`, `repair`, `qa`, `review`, `waiting` or `guard`.",
    ),
    lanes_events.AgentActive: Shape(
        "agent_active", "activity", "The agent does something. At most once a second."
    ),
    lanes_events.Spent: Shape(
        "spent",
        "cost_usd input_tokens output_tokens agent",
        "An agent has ended. Add these up. Input tokens include cached ones.",
    ),
    lanes_events.CheckEnded: Shape(
        "check_ended",
        "command passed flaky seconds commit log modified",
        "`commit` is null for a task's own files. `modified` lists the tracked files that the check changed.",
    ),
    lanes_events.AttemptFailed: Shape("attempt_failed", "reason detail log", "An attempt has failed."),
    events.ScopeChanged: Shape(
        "scope_changed",
        "grown exclusive",
        "The task changes files outside its scope, or has its paths to itself after a conflict.",
    ),
    events.TaskRanAhead: Shape(
        "child_ran_ahead",
        "needs",
        "Its agent starts while these tasks, or the base, are still being checked.",
    ),
    events.TaskSettled: Shape("child_settled", "commit", "The task has passed its own checks."),
    CandidateBuilt: Shape(
        "candidate_built", "commit parent checks", "The queue starts this many checks on its commit."
    ),
    events.TaskEvicted: Shape(
        "child_evicted",
        "reason detail log paths is_free",
        "The queue has turned it down. `paths` conflict. `is_free` means that no repair round is used.",
    ),
    TaskLanded: Shape("child_landed", "commit grown merged", "The task has landed."),
    lanes_events.TaskEscalated: Shape(
        "child_escalated", "rung reason", "It goes to this agent of `escalation`, counting from 1."
    ),
    events.TaskParked: Shape("child_parked", "reason detail log", "The task is parked."),
    events.TaskSkipped: Shape("child_skipped", "", "The task is given up."),
    events.PersonDecided: Shape(
        "person_decided",
        "verb note as_is",
        "The verb is `retry`, `tell`, `take`, `approve`, `waive` or `refute`.",
    ),
    events.TaskFound: Shape("child_found", "commit", "That commit has the task's change already."),
    events.RebuildStarted: Shape(
        "rebuild_started",
        "old_head head base",
        "A rebuild starts from `head`. The branch stays at `old_head`.",
    ),
    events.RebuildFinished: Shape("rebuild_finished", "head", "The branch has moved to the rebuilt commits."),
    CommitsLanded: Shape(
        "commits_landed", "name commits", "People's commits have landed. These are their original ids."
    ),
    events.BranchRefused: Shape(
        "branch_refused", "name reason detail log", "A branch from `laneway land` does not land."
    ),
    events.TasksHeld: Shape("tasks_held", "task_ids", "These tasks were edited, and wait for authorization."),
    HeadAdopted: Shape("head_adopted", "commit", "A person has committed to the batch's branch."),
    RollupFailed: Shape(
        "rollup_failed", "command commit", "A check fails in a rollup, from this task's commit on."
    ),
    CheckSuspended: Shape(
        "check_suspended",
        "command commit",
        "An earlier task's check already fails, so the queue goes on without it.",
    ),
    lanes_events.HostsPaused: Shape(
        "hosts_paused", "seconds detail agent stand_in", "The agent pauses, and `stand_in` gets its work."
    ),
    events.SweepStarted: Shape("sweep_started", "commit checks", "The final sweep starts."),
    events.Warned: Shape("warned", "text", "There is a warning."),
    events.RunEnded: Shape(
        "run_ended", "state reason detail recovery_action", "A run ends, unless it is killed."
    ),
}


def event_line(entry: Entry[Event]) -> str:
    """With its line break. Empty for an event that is only Laneway's own bookkeeping."""
    event = entry.event
    if type(event) not in SHAPES:
        return ""
    name, keys, _ = SHAPES[type(event)]
    values = fields_of(event)
    for part in ("usage", "decision", "failure"):
        values |= fields_of(values[part]) if part in values else {}
    if isinstance(failure := values.get("failure"), Failure):
        values["reason"] = failure.cause
    for field, key in (("by", "agent"), ("stand_in", "stand_in")):
        values[key] = values[field].agent if values.get(field) else None
    time = datetime.fromtimestamp(entry.at, UTC).isoformat(timespec="milliseconds")
    common = {"serial": entry.serial, "time": time, "event": name, "task_id": values.get("task_id")}
    return json.dumps(common | {key: values[key] for key in keys.split()}) + "\n"
