"""Laneway's Python API. These names keep working from release to release; no others are promised."""

from coordinator.abandoning import Abandoned, abandon
from coordinator.people import approve, retry, skip, stop
from coordinator.refusal import Reason, Refusal, State
from coordinator.report import ChildReport, Handoff, Report
from coordinator.settings import Settings
from coordinator.starting import run_batch
from coordinator.state import ChildState
from coordinator.status import status
from kernel.failure import Cause

__all__ = [
    "Abandoned",
    "Cause",
    "ChildReport",
    "ChildState",
    "Handoff",
    "Reason",
    "Refusal",
    "Report",
    "Settings",
    "State",
    "abandon",
    "approve",
    "retry",
    "run_batch",
    "skip",
    "status",
    "stop",
]
