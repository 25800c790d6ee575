"""Which check gets which checkout: the commit nearest the head first, with few moves between commits."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import trio

from lanes.verdict import QUICK_SECONDS


@dataclass(eq=False)
class Slot:
    """A place for one checkout."""

    commit: str | None = None
    leased_at: float | None = None
    had_to_move: bool = False
    arrived_at: float = math.inf
    """When its checkout was at `commit` and clean, during this lease."""


class Leases:
    def __init__(self, size: int) -> None:
        self._slots = [Slot() for _ in range(size)]
        self._ranks: dict[str, int] = {}
        self._waiting: Counter[str] = Counter()
        self._queues: defaultdict[str, trio.StrictFIFOLock] = defaultdict(trio.StrictFIFOLock)
        """Only the first check in each commit's queue looks for a slot, so a long queue costs nothing."""
        self._changed = trio.Event()
        self._move_seconds = QUICK_SECONDS
        """How long the last move took, or the least that is worth parallel work."""
        self._check_seconds = deque[float](maxlen=5)
        """The last few. By one alone, a moment's load would spread the checks, and so add to the load."""

    @asynccontextmanager
    async def borrow(self, commit: str) -> AsyncIterator[Slot]:
        """Call `arrived` once the slot's checkout is at `commit`."""
        slot = await self._take(commit)
        try:
            yield slot
            if slot.arrived_at < math.inf:
                self._check_seconds.append(trio.current_time() - slot.arrived_at)
        finally:
            self._give_back(slot)

    @asynccontextmanager
    async def borrow_again(self, slot: Slot, *, unless: Callable[[], bool]) -> AsyncIterator[None]:
        """Take `slot` once no check waits for its commit. As soon as `unless` holds, go on without it."""
        while not unless() and (slot.leased_at is not None or self.is_wanted(slot)):
            await self._changed.wait()
        if unless():
            yield
            return
        slot.leased_at = slot.arrived_at = trio.current_time()
        try:
            yield
        finally:
            self._give_back(slot)

    def is_wanted(self, slot: Slot) -> bool:
        """Whether a check waits for a checkout at its commit."""
        return slot.commit in self._waiting

    def arrived(self, slot: Slot) -> None:
        slot.arrived_at = trio.current_time()
        if slot.had_to_move and slot.leased_at is not None:
            self._move_seconds = max(slot.arrived_at - slot.leased_at, QUICK_SECONDS)
        self._wake_waiters()

    async def _take(self, commit: str) -> Slot:
        # Before the first await, so that the rerun of a failed check keeps the slot from those behind it.
        self._ranks.setdefault(commit, len(self._ranks))
        self._waiting[commit] += 1
        try:
            async with self._queues[commit]:
                while (slot := self._choose(commit, now := trio.current_time())) is None:
                    until = self._worth_waiting_until(commit)
                    with trio.move_on_at(until if until > now else math.inf):
                        await self._changed.wait()
                slot.had_to_move, slot.commit, slot.leased_at = slot.commit != commit, commit, now
                return slot
        finally:
            self._waiting[commit] -= 1
            if not self._waiting[commit]:
                del self._waiting[commit], self._queues[commit]
            self._wake_waiters()

    def _give_back(self, slot: Slot) -> None:
        slot.leased_at, slot.arrived_at = None, math.inf
        self._wake_waiters()

    def _choose(self, commit: str, now: float) -> Slot | None:
        idle = [slot for slot in self._slots if slot.leased_at is None]
        in_order = sorted(self._waiting, key=self._ranks.__getitem__) if idle else []
        for each in in_order:
            there = next((slot for slot in idle if slot.commit == each), None)
            if there or self._worth_waiting_until(each) <= now:
                return (there or min(idle, key=self._cost_of_taking)) if each == commit else None
        return None

    def _cost_of_taking(self, slot: Slot) -> tuple[bool, bool]:
        return self.is_wanted(slot), slot.commit is None

    def _worth_waiting_until(self, commit: str) -> float:
        """A check that has already run for as long as a move takes is no quick one after all."""
        rounds = max(1, self._waiting[commit] / len(self._slots) / 2)  # A long queue is better spread.
        recent = sorted(self._check_seconds) or [math.inf]
        if rounds * recent[(len(recent) - 1) // 2] >= self._move_seconds:
            return -math.inf
        arrivals = (s.arrived_at for s in self._slots if s.commit == commit and s.leased_at is not None)
        return min(arrivals, default=-math.inf) + self._move_seconds

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
