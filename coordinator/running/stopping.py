"""What stops a run from outside: a signal, `laneway stop`, or `--max-time`."""

import math
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import trio
from trio.to_thread import run_sync

from coordinator.batch.events import RunEnded
from coordinator.batch.state import BatchState
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.journal_writer import JournalWriter
from lanes.git.cancellation import limited_cleanup

T = TypeVar("T")

signalled = threading.Event()
"""A stop signal has come, even if too late to change the ending."""


@contextmanager
def stop_signals(wanted: bool) -> Iterator[AsyncIterator[int] | None]:
    """While this is open, no such signal cuts short the cleaning up after the first."""
    if not wanted:
        yield None
        return
    # Under nohup, a hang-up is meant to change nothing.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    numbers = (signal.SIGINT, signal.SIGTERM, *hang_up)
    with ExitStack() as handlers:
        # As it closes, the receiver passes on the signals that nobody took. They must not end the program.
        for number in numbers:
            handlers.callback(signal.signal, number, signal.signal(number, lambda *_: signalled.set()))
        with trio.open_signal_receiver(*numbers) as signals:
            yield signals


async def _next_signal(signals: AsyncIterator[int]) -> signal.Signals:
    number = await anext(signals)
    signalled.set()
    return signal.Signals(number)


async def unless_signalled(work: Callable[[], Awaitable[T]]) -> T | None:
    """Do `work`. None if a signal has cancelled it, so that it leaves no process and no checkout."""

    async def await_signal(signals: AsyncIterator[int]) -> None:
        await _next_signal(signals)
        nursery.cancel_scope.cancel()

    with stop_signals(True) as signals:
        assert signals
        async with trio.open_nursery() as nursery:
            nursery.start_soon(await_signal, signals)
            async with limited_cleanup():
                result = await work()
            nursery.cancel_scope.cancel()
            return result
    return None


async def within_max_time(work: Callable[[], T], slug: str, max_time: float | None) -> T:
    """Do blocking `work` that comes before the run. Raises `Refusal` if a git in it uses up `max_time`."""
    with trio.move_on_after(max_time or math.inf):
        return await run_sync(work)
    detail = f"The {max_time:g} s of --max-time were over before git had looked at your checkout."
    action = f"See whether `git status` ends, since a filter may hang. Then run `{run_command(slug)}`."
    raise Refusal(Reason.BUDGET_REACHED, detail, action, state=State.BUDGET_STOPPED)


def interrupted(slug: str, by: str) -> RunEnded:
    return RunEnded(State.INTERRUPTED, None, f"It was stopped by {by}.", run_command(slug))


async def until_stopped(
    work: Callable[[], Awaitable[RunEnded]],
    journal: JournalWriter,
    signals: AsyncIterator[int] | None,
    max_time: float | None,
    earlier: BatchState | None,
) -> RunEnded:
    """Do `work`, and meanwhile read what people append to the journal. The first ending counts.

    `earlier` was read before the runner's lock was taken, so every `laneway stop` since is for this run.
    """
    slug, endings = journal.layout.slug, []

    def end(ending: RunEnded) -> None:
        endings.append(ending)
        nursery.cancel_scope.cancel()

    def check_for_stop(*_: object) -> None:
        if journal.state.stop_requests > (earlier.stop_requests if earlier else 0):
            end(interrupted(slug, "`laneway stop`"))

    async def await_signal(signals: AsyncIterator[int]) -> None:
        end(interrupted(slug, (await _next_signal(signals)).name))

    async def await_deadline(seconds: float) -> None:
        await trio.sleep(seconds)
        detail = f"The {seconds:g} s of --max-time are over."
        end(RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED, detail, run_command(slug)))

    async with trio.open_nursery() as nursery:
        journal.listeners.append(check_for_stop)
        check_for_stop()
        nursery.start_soon(journal.follow)
        if signals:
            nursery.start_soon(await_signal, signals)
        if max_time:
            nursery.start_soon(await_deadline, max_time)
        async with limited_cleanup():
            end(await work())
    return endings[0]
