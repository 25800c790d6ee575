"""The result of one check, and the interface through which the guard and a cluster run it."""

import re
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from kernel.intent import Check
from lanes.text import listed, one_line, printable, shortened

FILE_PATCH = re.compile(r"^(?=diff --git )", re.MULTILINE)
"""Splits a patch by file."""
_PATCH_SHOWN = 6000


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
    patch: str = ""
    """What it did to the `modified` files."""
    is_warm: bool = False
    """Its checkout had build caches, or what `setup` had made for another commit."""
    refusal: str = ""
    """If it seems to have failed on its confinement: the path and the remedy."""

    def for_change(self, check: Check, paths: Collection[str]) -> "Verdict":
        """Return the verdict on a change to `paths`. A check that passes by rewriting one has failed."""
        if not (self.passed and (fixed := [path for path in self.modified if path in paths])):
            return self
        files = FILE_PATCH.split(self.patch)
        own = (file for file in files if any(path in file.partition("\n")[0] for path in fixed))
        detail = (
            f"The check `{one_line(str(check), 400)}` changed {listed(fixed, 5)}.\n"
            "What a check writes does not land, so the change itself must have these edits:\n"
            f"{shortened(printable(''.join(own)), _PATCH_SHOWN)}"
        )
        return replace(self, passed=False, detail=detail.strip())


@dataclass(frozen=True, kw_only=True)
class HookRun(Check):
    """A git hook, run as a check. It works in the checkout's git folder, so it is never in the sandbox."""

    name: str
    folder: Path
    """Holds the commit's message, which it may rewrite."""


class Checker(Protocol):
    async def check(self, commit: str, check: Check, log: Path) -> Verdict:
        """Run one check in a clean checkout of `commit`. Cancelling it ends the check's processes."""


OneCheckout = Callable[[str], AbstractAsyncContextManager[Checker]]
"""Lends a single checkout, which had best be at the given commit."""


@dataclass(frozen=True)
class Checkers:
    """Where checks run. Together they run at most `check_jobs` at once."""

    clean: Checker
    """It may keep what `keep` and `setup_inputs` allow."""
    cold: Checker
    """It gives each commit a new checkout and a new `setup`: for second tries and the final sweep."""
    keeps_caches: bool = False
    one_checkout: OneCheckout | None = None
    """Lends a checkout of `clean`, if those are on this machine."""
    local: Checker | None = None
    """One on this machine, if the others are not."""
    proof_failures: set[tuple[str, Check]] = field(default_factory=set)
