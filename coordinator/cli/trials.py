"""What the commands that run checks outside a batch share."""

import textwrap
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import click
import trio

from coordinator.cli.flags import some_setting_flags
from coordinator.stopping import stop_signals

T = TypeVar("T")

trial_flags = some_setting_flags(
    "setup",
    "setup_timeout",
    "copy_files",
    "guard_checks",
    "sandbox",
    "check_jobs",
    "lanes_dir",
    "check_cluster",
    "cluster_wait",
    "copy_to_cluster",
)


def until_signal(work: Callable[[], Awaitable[T]]) -> T:
    """Do `work`. SIGINT, SIGTERM or SIGHUP cancels it, so that it leaves no process and no checkout."""

    async def main() -> T:
        async def await_signal(signals: AsyncIterator[int]) -> None:
            await anext(signals)
            nursery.cancel_scope.cancel()

        with stop_signals(True) as signals:
            assert signals
            async with trio.open_nursery() as nursery:
                nursery.start_soon(await_signal, signals)
                result = await work()
                nursery.cancel_scope.cancel()
                return result
        raise click.Abort

    return trio.run(main)


def evidence(detail: str | None, log: str | None = None) -> list[str]:
    """The lines that stand beneath a check that failed."""
    return [textwrap.indent(each, "    ") for each in (detail, log and f"Log: {log}") if each]
