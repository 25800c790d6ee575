"""What stops a run from outside: a signal, `laneway stop`, or `--max-time`."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from coordinator.events import Event, RunEnded, StopRequested
from coordinator.journal import Journal
from coordinator.refusal import Reason, State
from coordinator.report import run_command
from coordinator.state import BatchState
from kernel.eventlog import Entry


@contextmanager
def stop_signals(wanted: bool) -> Iterator[AsyncIterator[int] | None]:
    """While this is open, no such signal cuts short the cleaning up after the first."""
    if not wanted:
        yield None
        return
    # Under nohup, a hang-up is meant to change nothing.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hang_up) as signals:
        yield signals


def interrupted(slug: str, by: str) -> RunEnded:
    return RunEnded(State.INTERRUPTED, None, f"It was stopped by {by}.", run_command(slug))


async def until_stopped(
    work: Callable[[], Awaitable[RunEnded]],
    journal: Journal,
    signals: AsyncIterator[int] | None,
    max_time: float | None,
) -> RunEnded:
    """Do `work`, and meanwhile take in what people append to the journal. The first ending counts."""
    slug, endings = journal.layout.slug, []

    def end(ending: RunEnded) -> None:
        endings.append(ending)
        nursery.cancel_scope.cancel()

    def hear(entry: Entry[Event], state: BatchState) -> None:
        if isinstance(entry.event, StopRequested):
            end(interrupted(slug, "`laneway stop`"))

    async def follow_journal() -> None:
        with journal.doorbell() as doorbell:
            while True:
                journal.catch_up()
                await doorbell.wait()

    async def await_signal(signals: AsyncIterator[int]) -> None:
        end(interrupted(slug, signal.Signals(await anext(signals)).name))

    async def await_deadline(seconds: float) -> None:
        await trio.sleep(seconds)
        detail = f"The {seconds:g} s of --max-time are over."
        end(RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED, detail, run_command(slug)))

    async with trio.open_nursery() as nursery:
        journal.listeners.append(hear)
        nursery.start_soon(follow_journal)
        if signals:
            nursery.start_soon(await_signal, signals)
        if max_time:
            nursery.start_soon(await_deadline, max_time)
        end(await work())
    return endings[0]
