"""A batch's state without a journal on disk."""

from coordinator.batch import events
from coordinator.batch.state import BatchState
from coordinator.plan import Plan
from kernel.eventlog import Entry


def batch_of(tasks, policy):
    state = BatchState()
    state.apply(Entry(1, 0, events.PlanAuthorized(Plan("work", "", tuple(tasks)), "", policy=policy)))
    return state
