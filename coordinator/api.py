"""Laneway's Python API. These names keep working from release to release; no others are promised."""

from coordinator.actions.abandon import Abandoned, abandon
from coordinator.actions.apply import apply
from coordinator.actions.decisions import approve, skip, stop
from coordinator.actions.rebuild import drop, revise, sync
from coordinator.actions.retry import retry
from coordinator.actions.status import status
from coordinator.actions.stepping_in import Taken, take, tell, tell_all
from coordinator.batch.agents import AgentReport
from coordinator.batch.report import ChildReport, Handoff, Report
from coordinator.batch.state import ChildState
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.run import run_batch
from coordinator.settings import Settings
from kernel.failure import Cause

__all__ = [
    "Abandoned",
    "AgentReport",
    "Cause",
    "ChildReport",
    "ChildState",
    "Handoff",
    "Reason",
    "Refusal",
    "Report",
    "Settings",
    "State",
    "Taken",
    "abandon",
    "apply",
    "approve",
    "drop",
    "retry",
    "revise",
    "run_batch",
    "skip",
    "status",
    "stop",
    "sync",
    "take",
    "tell",
    "tell_all",
]
