"""The final sweep: every check on the final head, and for a failure the commit that broke it."""

from collections.abc import Collection
from dataclasses import dataclass

import trio

from integration_guard.check_runner import CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector
from kernel.intent import Descriptor


@dataclass(frozen=True)
class Breakage:
    failed: list[FailedCheck]
    culprit: str
    """The first of `failed` fails on this commit."""
    passed_before: bool
    """On the head before `culprit`. If not, `culprit` is the first head that was meant to pass it."""


async def sweep(
    check_runner: CheckRunner, selector: CheckSelector, changed: Collection[str] = ()
) -> Breakage | None:
    """Run every check on the head, in new checkouts. Returns None if all pass, or else bisects a failure.

    `changed` are the batch's paths. No commit has met the final checks, which may not rewrite these.
    """
    head, checks = selector.head, selector.all_checks()
    final = [check for check in checks if check in selector.final_checks]
    failed: list[FailedCheck] = []

    async def run(checks: list[Descriptor], changed: Collection[str]) -> None:
        failed.extend(await check_runner.failures(head, checks, cold=True, changed=changed))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, [check for check in checks if check not in final], ())
        nursery.start_soon(run, final, changed)
    failed.sort(key=lambda each: checks.index(each.descriptor))
    if not failed:
        return None
    check = failed[0].descriptor
    # It passed when it landed, but a change outside the repository may have broken it there too.
    heads = selector.heads[selector.first_head_with(check) :]
    bad = await check_runner.first_failure(heads, check, cold=True, changed=changed if check in final else ())
    return Breakage(failed, heads[bad], passed_before=bad > 0)
