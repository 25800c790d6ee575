"""The final sweep: every check on the final head, and for a failure the commit that broke it."""

from dataclasses import dataclass

from integration_guard.check_runner import CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector


@dataclass(frozen=True)
class Breakage:
    failed: list[FailedCheck]
    culprit: str
    """The first of `failed` fails on this commit."""
    passed_before: bool
    """On the head before `culprit`. If not, `culprit` is the first head that was meant to pass it."""


async def sweep(check_runner: CheckRunner, selector: CheckSelector) -> Breakage | None:
    """None if every check passes. Otherwise the first failure is bisected."""
    failed = await check_runner.failures(selector.head, selector.all_checks(), cold=True)
    if not failed:
        return None
    check = failed[0].descriptor
    # It passed when it landed, but a change outside the repository may have broken it there too.
    heads = selector.heads[selector.first_head_with(check) :]
    bad = await check_runner.first_failure(heads, check, cold=True)
    return Breakage(failed, heads[bad], passed_before=bad > 0)
