"""The final sweep: every check on the final head, and for a failure the commit that broke it."""

from dataclasses import dataclass

from integration_guard.examiner import Examiner, FailedCheck
from integration_guard.ledger import Ledger


@dataclass(frozen=True)
class Breakage:
    failed: list[FailedCheck]
    culprit: str
    """The first of `failed` fails on this commit."""
    passed_before: bool
    """On the head before `culprit`. If not, `culprit` is the first head that was meant to pass it."""


async def sweep(examiner: Examiner, ledger: Ledger) -> Breakage | None:
    failed = await examiner.failures(ledger.head, ledger.all_checks())
    return await _bisect(examiner, ledger, failed) if failed else None


async def _bisect(examiner: Examiner, ledger: Ledger, failed: list[FailedCheck]) -> Breakage:
    heads, descriptor = ledger.heads, failed[0].descriptor
    first = ledger.first_head_with(descriptor)
    # It passed when it landed, but a change outside the repository may have broken it there too.
    good, bad = first - 1, len(heads) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        if (await examiner.examine(heads[middle], descriptor)).passed:
            good = middle
        else:
            bad = middle
    return Breakage(failed, heads[bad], passed_before=bad > first)
