"""What the commands that run checks outside a batch share."""

import textwrap
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click
import trio

from coordinator.cli.flags import setting_flags
from coordinator.running.stopping import unless_signalled

T = TypeVar("T")

check_flags = setting_flags(
    *("setup", "setup_timeout", "copy_files", "guard_checks", "sandbox", "check_jobs", "lanes_dir"),
    *("check_cluster", "cluster_wait", "copy_to_cluster", "final_checks", "final_timeout"),
)


def until_signal(work: Callable[[], Awaitable[T]]) -> T:
    """Do `work`, unless SIGINT, SIGTERM or SIGHUP comes first."""
    result: T | None = trio.run(unless_signalled, work)
    if result is None:
        raise click.Abort
    return result


def evidence(detail: str | None, log: str | None = None) -> list[str]:
    """The lines to show under a check that failed."""
    return [textwrap.indent(text, "    ") for text in (detail, log and f"Log: {log}") if text]
