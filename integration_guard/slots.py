"""The limit on checks that run at once, and the order in which waiting checks start."""

import heapq
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import psutil
import trio

_SAMPLE_SECONDS = 0.1
_goes_first = ContextVar("goes_first", default=False)


@contextmanager
def going_first() -> Iterator[None]:
    """Give the checks that this block starts the next free slots, since a landing waits for them."""
    token = _goes_first.set(True)
    try:
        yield
    finally:
        _goes_first.reset(token)


class Slots:
    """After the checks that are `going_first`, those of the commit that asked first get the free slots."""

    def __init__(self, size: int, size_when_idle: int = 0) -> None:
        """Beyond `size`, checks start one by one, and only while the machine is mostly idle."""
        self._size, self._size_when_idle = size, size_when_idle
        self._taken = 0
        self._ranks: dict[str, int] = {}
        self._serials = itertools.count()
        self._waiting: list[tuple[bool, int, int, trio.CancelScope]] = []
        self._sampling = trio.Lock()

    @asynccontextmanager
    async def take(self, commit: str) -> AsyncIterator[None]:
        """Wait for a slot, and hold it during the block."""
        waiting = trio.CancelScope()
        rank = self._ranks.setdefault(commit, len(self._ranks))
        request = not _goes_first.get(), rank, next(self._serials), waiting
        heapq.heappush(self._waiting, request)
        self._grant(self._size)
        try:
            with waiting:
                if self._size_when_idle > self._size:
                    await self._grant_while_idle()
                await trio.sleep_forever()
            yield
        finally:
            if waiting.cancel_called:
                self._taken -= 1
            else:
                self._waiting.remove(request)
                heapq.heapify(self._waiting)
            self._grant(self._size)

    def _grant(self, limit: int) -> None:
        while self._taken < limit and self._waiting:
            self._taken += 1
            heapq.heappop(self._waiting)[-1].cancel()

    async def _grant_while_idle(self) -> None:
        async with self._sampling:  # One of the waiting checks does this for all.
            while True:
                if await is_machine_idle():
                    self._grant(min(self._taken + 1, self._size_when_idle))


async def is_machine_idle() -> bool:
    """Watch the machine for a moment. Returns whether half of its processors and its memory were free."""
    before = psutil.cpu_times().idle
    started = trio.current_time()
    await trio.sleep(_SAMPLE_SECONDS)
    idle_processors = (psutil.cpu_times().idle - before) / (trio.current_time() - started)
    return idle_processors > (psutil.cpu_count() or 1) / 2 and psutil.virtual_memory().percent < 50
