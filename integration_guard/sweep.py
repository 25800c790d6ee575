"""The final sweep: every check on the final head, and for a failure the commit that broke it."""

from dataclasses import dataclass

from integration_guard.examiner import Examiner, FailedCheck
from integration_guard.ledger import Ledger
from kernel.descriptor import Descriptor


@dataclass(frozen=True)
class Breakage:
    failed: list[FailedCheck]
    culprit: str
    """The first of `failed` fails on this commit, and passed on the head before it."""


async def sweep(examiner: Examiner, ledger: Ledger) -> Breakage | None:
    failed = await examiner.failures(ledger.head, ledger.all_checks())
    return Breakage(failed, await _bisect(examiner, ledger, failed[0].descriptor)) if failed else None


async def _bisect(examiner: Examiner, ledger: Ledger, descriptor: Descriptor) -> str:
    heads = ledger.heads
    # It passed when it landed, but a change outside the repository may have broken it there too.
    good, bad = ledger.first_head_with(descriptor) - 1, len(heads) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        if (await examiner.examine(heads[middle], descriptor)).passed:
            good = middle
        else:
            bad = middle
    return heads[bad]
