"""The kernel store: one task's record, kept as the events that made it."""

from functools import reduce
from pathlib import Path
from typing import get_args

from kernel.eventlog import EventLog, StoreCorrupt
from kernel.events import AttemptEnded, Checked, Enrolled, Event, Restored, Snapshotted, Started
from kernel.intent import Intent
from kernel.record import InvalidTransition, TaskRecord, apply

# No file of the lane is written on the strength of these alone, so a power cut may take the last of them.
_RESULTS = (Enrolled, Started, Restored, AttemptEnded, Snapshotted, Checked)


def open_log(path: Path) -> EventLog[Event]:
    return EventLog(path, get_args(Event), fleeting=_RESULTS)


class TaskStore:
    """The runner and people's commands may write one at the same time. Blocking; raises `StoreCorrupt`."""

    def __init__(self, path: Path, intent: Intent) -> None:
        """`record` is for `intent`. That is enrolled, and the file created, with the first write."""
        self.record = TaskRecord(intent)
        self.has_other_writers = False
        self._path = path
        self._log = open_log(path) if path.exists() else None
        self._stored: TaskRecord | None = None
        self._serial = 0
        try:
            self._catch_up()
        except BaseException:
            self.close()
            raise

    def apply(self, *events: Event) -> TaskRecord:
        """Store all of `events`, or none. Returns the record just before them. Raises `InvalidTransition`."""
        while True:
            before = self.record
            if self.apply_if_current(*events):
                return before

    def apply_if_current(self, *events: Event) -> bool:
        """Store `events` unless another writer has changed the record, and return whether they were stored.

        Either way, `record` is then up to date. Raises `InvalidTransition`.
        """
        self._log = self._log or open_log(self._path)
        after = reduce(apply, events, self.record)
        enrolment = () if self.record is self._stored else (Enrolled(self.record.intent),)
        if entries := self._log.append(*enrolment, *events, after=self._serial):
            self.record = self._stored = after
            self._serial = entries[-1].serial
        else:
            self.has_other_writers = True
            self._catch_up()
        return bool(entries)

    def close(self) -> None:
        if self._log:
            self._log.close()

    def _catch_up(self) -> None:
        for entry in self._log.read(self._serial) if self._log else ():
            try:
                self._stored, self._serial = apply(self._stored, entry.event), entry.serial
            except InvalidTransition as error:
                raise StoreCorrupt(self._path, f"is inconsistent at event {entry.serial}: {error}") from error
        stored, intent = self._stored, self.record.intent
        self.record = stored if stored and stored.intent == intent else apply(stored, Enrolled(intent))
