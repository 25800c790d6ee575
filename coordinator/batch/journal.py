"""The journal: a batch's events, which the runner and people's commands append and every view reads."""

import errno
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, get_args

from coordinator.batch.events import Event, TaskCopy
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState
from integration_guard.events import CandidateBuilt
from kernel.eventlog import Entry, EventLog
from lanes.events import AgentActive, CheckEnded, StepEntered


@dataclass(frozen=True)
class WakeupPipe:
    path: Path
    descriptor: int

    async def wait(self) -> None:
        """Returns once someone has called `wake`, now or since the last wait."""
        import trio  # Commands that only call `wake` start faster without it.

        await trio.lowlevel.wait_readable(self.descriptor)
        with suppress(BlockingIOError):
            os.read(self.descriptor, 65536)


@contextmanager
def open_wakeup_pipe(folder: Path) -> Iterator[WakeupPipe]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{secrets.token_hex(8)}.bell"
    # Under its own name it must have a reader from the start, or it would be taken for a dead one.
    os.mkfifo(draft := path.with_suffix(".new"))
    descriptor = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
    try:
        draft.rename(path)
        yield WakeupPipe(path, descriptor)
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


def wake(folder: Path, *, but: WakeupPipe | None = None) -> None:
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.suffix != ".bell" or (but and path == but.path):
            continue
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # Its reader was killed.
                path.unlink(missing_ok=True)
            continue
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(descriptor, b"!")
        os.close(descriptor)


# Most of a batch's events are these. No decision rests on them, so none is worth a wait for the disk.
_PROGRESS = (StepEntered, AgentActive, CheckEnded, CandidateBuilt, *get_args(TaskCopy))

Listener = Callable[[Entry[Event], BatchState], None]
"""Gets each new entry, and the state with that entry applied."""


class Journal:
    """Every method raises `StoreCorrupt` or `OSError`."""

    def __init__(self, layout: Layout) -> None:
        """Creates the journal if there is none. `state` is empty until the first `catch_up`."""
        self.layout = layout
        self.state = BatchState()
        self.listeners: list[Listener] = []
        self._log: EventLog[Event] = EventLog(layout.journal, get_args(Event), fleeting=_PROGRESS)
        self.state.format_version = self._log.version
        self._serial = 0
        self._wakeup_pipe: WakeupPipe | None = None

    def append(self, *events: Event) -> None:
        """All of `events` are stored when this returns, or none is."""
        self.apply(self.exchange(events))

    def catch_up(self) -> None:
        """Read what other processes have appended."""
        self.apply(self.exchange(()))

    @contextmanager
    def wakeup_pipe(self) -> Iterator[WakeupPipe]:
        """Wakes when another process appends. Call `catch_up` once inside, and after each wake-up."""
        with open_wakeup_pipe(self.layout.wakeup_pipes) as self._wakeup_pipe:
            yield self._wakeup_pipe

    async def follow(self) -> NoReturn:
        """Read what other processes append, until cancelled."""
        with self.wakeup_pipe() as wakeup_pipe:
            while True:
                self.catch_up()
                await wakeup_pipe.wait()

    def close(self) -> None:
        self._log.close()

    def exchange(self, events: Sequence[Event]) -> list[Entry[Event]]:
        """Store `events`, and return all the entries that `state` lacks."""
        if events:
            entries = self._log.append(*events)
            wake(self.layout.wakeup_pipes, but=self._wakeup_pipe)
            if entries[0].serial == self._serial + 1:
                return entries
        return list(self._log.read(self._serial))

    def apply(self, entries: Sequence[Entry[Event]]) -> None:
        for entry in entries:
            self._serial = entry.serial
            self.state.apply(entry)
            for listener in self.listeners:
                listener(entry, self.state)


def read_state(layout: Layout) -> BatchState | None:
    """None if this repository has no state for the batch."""
    if not layout.journal.exists():
        return None
    with closing(Journal(layout)) as journal:
        journal.catch_up()
    return journal.state if journal.state.batch_id else None
