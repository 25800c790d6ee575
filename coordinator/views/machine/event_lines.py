"""`--events`: one line of JSON for each event. The journal may change its form; these names stay."""

import json
from datetime import UTC, datetime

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

# For each kind of event its public name, and the fields that are public.
SHAPES: dict[type[Event], tuple[str, tuple[str, ...]]] = {
    events.BatchOpened: ("batch_opened", ("batch_id", "base_head")),
    events.PlanAuthorized: ("plan_authorized", ("digest",)),
    events.RunStarted: ("run_started", ("max_parallel",)),
    events.BaseCheckStarted: ("base_check_started", ("commit", "checks")),
    events.TaskStarted: ("child_started", ()),
    lanes_events.StepEntered: ("step_entered", ("step", "attempt", "log", "agent")),
    lanes_events.AgentActive: ("agent_active", ("activity",)),
    lanes_events.Spent: ("spent", ("cost_usd", "input_tokens", "output_tokens", "agent")),
    lanes_events.CheckEnded: (
        "check_ended",
        ("command", "passed", "flaky", "seconds", "commit", "log", "modified"),
    ),
    lanes_events.AttemptFailed: ("attempt_failed", ("reason", "detail", "log")),
    events.ScopeChanged: ("scope_changed", ("grown", "exclusive")),
    events.TaskRanAhead: ("child_ran_ahead", ("needs",)),
    events.TaskSettled: ("child_settled", ("commit",)),
    CandidateBuilt: ("candidate_built", ("commit", "parent", "checks")),
    events.TaskEvicted: ("child_evicted", ("reason", "detail", "log", "paths", "is_free")),
    TaskLanded: ("child_landed", ("commit", "grown", "merged")),
    lanes_events.TaskEscalated: ("child_escalated", ("rung", "reason")),
    events.TaskParked: ("child_parked", ("reason", "detail", "log")),
    events.TaskSkipped: ("child_skipped", ()),
    events.PersonDecided: ("person_decided", ("verb", "note", "as_is")),
    events.TaskFound: ("child_found", ("commit",)),
    events.RebuildStarted: ("rebuild_started", ("old_head", "head", "base")),
    events.RebuildFinished: ("rebuild_finished", ("head",)),
    CommitsLanded: ("commits_landed", ("name", "commits")),
    events.BranchRefused: ("branch_refused", ("name", "reason", "detail", "log")),
    events.TasksHeld: ("tasks_held", ("task_ids",)),
    HeadAdopted: ("head_adopted", ("commit",)),
    RollupFailed: ("rollup_failed", ("command", "commit")),
    CheckSuspended: ("check_suspended", ("command", "commit")),
    lanes_events.HostsPaused: ("hosts_paused", ("seconds", "detail", "agent", "stand_in")),
    events.SweepStarted: ("sweep_started", ("commit", "checks")),
    events.Warned: ("warned", ("text",)),
    events.RunEnded: ("run_ended", ("state", "reason", "detail", "recovery_action")),
}


def event_line(entry: Entry[Event]) -> str:
    """With its line break. Empty for an event that is only Laneway's own bookkeeping."""
    event = entry.event
    if type(event) not in SHAPES:
        return ""
    name, keys = SHAPES[type(event)]
    values = fields_of(event)
    for part in ("usage", "decision", "failure"):
        values |= fields_of(values[part]) if part in values else {}
    if isinstance(failure := values.get("failure"), Failure):
        values["reason"] = failure.cause
    for field, key in (("by", "agent"), ("stand_in", "stand_in")):
        values[key] = values[field].agent if values.get(field) else None
    time = datetime.fromtimestamp(entry.at, UTC).isoformat(timespec="milliseconds")
    common = {"serial": entry.serial, "time": time, "event": name, "task_id": values.get("task_id")}
    return json.dumps(common | {key: values[key] for key in keys}) + "\n"
