"""The journal during a run. It is written from a thread, so that the event loop never waits for the disk."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

import trio

from coordinator.batch.events import Event, Progress
from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from kernel.usage import Usage
from lanes.events import AgentActive, Spent, StepEntered

_SECONDS_BETWEEN_ACTIVITIES = 1.0
_SECONDS_TO_GATHER = 0.05
"""Progress that comes within this time is written together."""


class JournalWriter(Journal):
    """An event that anything rests on can only be stored by `record`, which waits until `state` has it."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.spent = Usage()
        """What agents have used in this run, whether or not that is stored yet."""
        self._queue: list[Event] = []
        self._activities: dict[str, AgentActive] = {}
        """Only each agent's latest is written, at a pace that a chatty one cannot raise."""
        self._activities_due = 0.0
        self._has_news = trio.Event()
        self._writing = trio.Lock()
        self._thread = trio.CapacityLimiter(1)  # Its own, since stuck gits may hold all the others.

    def append(self, *events: Progress) -> None:  # type: ignore[override]
        """Queue events whose writing nothing has to wait for."""
        for event in events:
            if isinstance(event, AgentActive):
                self._activities[event.task_id] = event
                continue
            if isinstance(event, Spent):
                if event.usage == Usage():
                    continue
                self.spent += event.usage
            if isinstance(event, StepEntered):
                self._activities.pop(event.task_id, None)
            self._queue.append(event)
        self._has_news.set()

    async def record(self, *events: Event) -> None:
        """Store `events` after all that is queued, and take in what others have appended. Not cancellable."""
        self._queue += events
        with trio.CancelScope(shield=True):
            async with self._writing:
                queued = self._queue[:]
                entries = await trio.to_thread.run_sync(self.exchange, queued, limiter=self._thread)
                del self._queue[: len(queued)]
                self.apply(entries)

    async def follow(self) -> NoReturn:
        """Write events as they are queued, and read those of others, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            with self.wakeup_pipe() as wakeup_pipe:
                while True:
                    await self.record()
                    await wakeup_pipe.wait()
        raise AssertionError("unreachable")

    async def _write(self) -> NoReturn:
        while True:
            with trio.move_on_at(self._activities_due if self._activities else float("inf")):
                await self._has_news.wait()
            await trio.sleep(_SECONDS_TO_GATHER)
            self._has_news = trio.Event()
            if self._activities and trio.current_time() >= self._activities_due:
                self._queue += self._activities.values()
                self._activities = {}
                self._activities_due = trio.current_time() + _SECONDS_BETWEEN_ACTIVITIES
            if self._queue:
                await self.record()


@asynccontextmanager
async def open_journal(layout: Layout) -> AsyncIterator[JournalWriter]:
    """What is still queued is written when the block ends."""
    journal = await trio.to_thread.run_sync(JournalWriter, layout)
    try:
        await journal.record()
        yield journal
    finally:
        with trio.CancelScope(shield=True):
            try:
                await journal.record()
            finally:
                await trio.to_thread.run_sync(journal.close)
