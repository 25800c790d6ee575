"""The result of one check, and the interface through which the guard and a cluster run it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kernel.intent import Descriptor

QUICK_SECONDS = 0.1
"""A check that takes less is quick. Such times are mostly noise."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str = ""
    """For a failure: the command and how it ended, and on further lines the end of its output."""
    seconds: float = 0
    log: str | None = None
    setup_failed: bool = False
    """The check never ran, since `setup` or its `prepare` failed."""
    not_started: bool = False
    """Its program or its folder is not there, or cannot be run."""
    modified: tuple[str, ...] = ()
    """The tracked files that the check changed."""
    was_cut_short: bool = False
    """It ran out of time, or was killed as for lack of memory."""

    @property
    def is_quick_pass(self) -> bool:
        return self.passed and self.seconds < QUICK_SECONDS


RunCheck = Callable[[Descriptor, Path], Awaitable[Verdict]]
"""Runs one check in a given place, with its log at the path."""


class Checker(Protocol):
    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        """Run one check in a clean checkout of `commit`. Cancelling it ends the check's processes."""


OneCheckout = Callable[[str], AbstractAsyncContextManager[Checker]]
"""Lends a single checkout, which had best be at the given commit."""
