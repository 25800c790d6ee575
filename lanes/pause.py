"""The pause after a host's fault that is not the task's: that agent gets no job until it has passed."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import trio

from lanes.events import HostsPaused
from lanes.hosts.protocol import Ending, HostResult, HostUnavailable
from lanes.text import one_line

FIRST_SECONDS = 1.0
LONGEST_SECONDS = 300.0
UNEXPLAINED_SECONDS = 60.0
"""How long an error of no known kind is waited on. Nothing says that it will ever pass."""
_FALSE_STARTS = 3
_FAR_SECONDS = 1e10  # Much further, and a time has no date.


@dataclass(frozen=True)
class NoAgent:
    """No agent can do a job just now. The attempts end, and so free their slot, with nobody blamed."""


@dataclass(frozen=True)
class Caller:
    """Who started a host."""

    host: str = ""
    task_id: str = ""
    angle: str | None = None
    """None for an executor."""


class _FalseStarts:
    """One agent's unexplained failures before any work, and what they say about who is at fault."""

    def __init__(self) -> None:
        self.waited = 0.0
        self._counts: Counter[Caller] = Counter()
        self._overtaken: set[Caller] = set()
        self._succeeded: set[str] = set()
        self._failing: set[str] = set()

    def succeeded(self, caller: Caller) -> None:
        del self._counts[caller]
        self.waited, self._overtaken, self._failing = 0.0, set(self._counts), set()
        self._succeeded.add(caller.task_id)

    def failed(self, caller: Caller) -> None:
        self._counts[caller] += 1
        self._failing.add(caller.task_id)

    def is_overtaken(self, caller: Caller) -> bool:
        """It keeps failing, although another has succeeded since it began to."""
        return caller in self._overtaken and self._counts[caller] >= _FALSE_STARTS

    def is_alone(self, caller: Caller) -> bool:
        """Other tasks succeeded earlier, and none has failed since."""
        return self._failing == {caller.task_id} and not self._succeeded <= self._failing


class Pause:
    def __init__(self, max_wait: float, notify: Callable[[HostsPaused], None]) -> None:
        self._max_wait = max_wait
        self._notify = notify
        self._until = self._until_by_wall_clock = float("-inf")
        self._waited = 0.0
        self._next = FIRST_SECONDS
        self._false_starts: defaultdict[tuple[str, bool], _FalseStarts] = defaultdict(_FalseStarts)
        self._fault: HostUnavailable | None = None
        self._is_stated = False

    @property
    def is_on(self) -> bool:
        return self.left > 0

    @property
    def lasting_fault(self) -> HostUnavailable | None:
        """What it was given up for, unless that has a stated end which has come within reach."""
        is_near = self._is_stated and self.left <= max(self._max_wait - self._waited, 0)
        return None if is_near else self._fault

    def give_up(self, fault: HostUnavailable, result: HostResult) -> None:
        """Pause although `on_result` raised `fault`. With no stated end, the agent is tried now and then."""
        stated = min(result.retry_after or 0, _FAR_SECONDS)
        # Jobs that were running when it was given up report the same fault.
        if not (self._fault and stated < self.left + FIRST_SECONDS):
            self._is_stated = stated > 0
            self._begin(max(stated if self._is_stated else LONGEST_SECONDS, self.left), result)
        self._fault = fault

    async def wait(self) -> None:
        while self.is_on:  # noqa: ASYNC110  The pause may have grown, or the machine may have slept.
            await trio.sleep_until(min(self._until, trio.current_time() + LONGEST_SECONDS))

    def on_result(self, result: HostResult, caller: Caller) -> HostResult:
        """Pause if the result calls for it. It comes back as FAILED if the caller is at fault.

        Raises `HostUnavailable` if waiting does not or did not help.
        """
        if not self.is_on:
            self._fault = None
        false_starts = self._false_starts[caller.host, caller.angle is None]
        match result.ending:
            case Ending.DENIED:
                remedy = "Log in to the agent program, or correct its model, key or spending limit"
                raise HostUnavailable(result.detail, remedy)
            case Ending.DONE:
                false_starts.succeeded(caller)
                self._waited, self._next = self.left, FIRST_SECONDS
            case Ending.BUSY:
                self._pause_for_limit(result)
            case Ending.UNEXPLAINED:
                false_starts.failed(caller)
                if false_starts.is_overtaken(caller):
                    return replace(result, ending=Ending.FAILED)
                if self.is_on:
                    return result
                if (left := min(UNEXPLAINED_SECONDS, self._max_wait) - false_starts.waited) > 0:
                    # It doubles by itself, or each success of another agent would shorten it again.
                    seconds = min(false_starts.waited + FIRST_SECONDS, left)
                    false_starts.waited += self._begin(seconds, result)
                elif false_starts.is_alone(caller):
                    return replace(result, ending=Ending.FAILED)
                else:
                    detail = f"The host kept failing before it did any work.\n{result.detail}"
                    raise HostUnavailable(detail, "Start the agent program yourself, and fix what it reports")
        return result

    @property
    def left(self) -> float:
        # Trio's clock stands still while the machine sleeps, and a limit's does not.
        return max(min(self._until - trio.current_time(), self._until_by_wall_clock - time.time()), 0)

    def _pause_for_limit(self, result: HostResult) -> None:
        stated, allowed = result.retry_after or 0, self._max_wait - self._waited + self.left
        # Hosts that were running when the pause began report the same fault, and do not lengthen it.
        if self.is_on and stated < self.left + FIRST_SECONDS:
            return
        if stated > max(allowed, 0):
            when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(time.time() + min(stated, _FAR_SECONDS)))
            detail = f"The host is limited until {when}, which is beyond --max-wait.\n{result.detail}"
            raise HostUnavailable(detail, f"Wait until {when}, or raise --max-wait")
        if allowed <= 0:
            detail = f"The host was still unavailable after {self._waited:g} s of waiting.\n{result.detail}"
            raise HostUnavailable(detail, "Wait until the limit has lifted, or raise --max-wait")
        self._waited -= self.left
        self._waited += self._begin(max(stated, min(self._next, allowed)), result)

    def _begin(self, seconds: float, result: HostResult) -> float:
        self._until, self._until_by_wall_clock = trio.current_time() + seconds, time.time() + seconds
        self._next = min(self._next * 2, LONGEST_SECONDS)
        self._notify(HostsPaused(seconds, one_line(result.detail)))
        return seconds
