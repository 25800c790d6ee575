"""A person's decisions go into the journal. Only the runner writes a child's record, so it takes them in."""

from functools import reduce

from coordinator.batch.events import PersonDecided
from coordinator.batch.journal import Journal
from coordinator.batch.state import Child, ChildState
from kernel.events import Decided, Decision, Enrolled
from kernel.record import Phase, TaskRecord, apply
from kernel.store import read_record


def stored(journal: Journal, child: Child) -> TaskRecord:
    """The child's record as the runner would open it. Raises `StoreCorrupt`."""
    record, intent = read_record(journal.layout.store(child.task.id)), child.task.intent
    return record if record and record.intent == intent else apply(record, Enrolled(intent))


def foreseen(journal: Journal, child: Child) -> TaskRecord:
    """The child's record as it will be once the runner has taken in every decision."""
    return reduce(apply, child.decisions, stored(journal, child))


def decide(journal: Journal, child: Child, *decisions: Decision) -> None:
    """Record `decisions`. If they lift what the child is parked for, it can run again."""
    record = foreseen(journal, child)
    for decision in decisions:
        record = apply(record, Decided(record.serial + 1, decision))
    unparks = record.phase is not Phase.PARKED and child.own_state is not ChildState.SKIPPED
    journal.append(*(PersonDecided(child.task.id, decision, unparks) for decision in decisions))
