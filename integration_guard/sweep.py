"""Finding the commit that broke a check: for the final sweep, and for a check that fails at random."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from integration_guard.check_runner import REPEATED_RUNS, CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector
from kernel.intent import Check
from lanes.verdict import Verdict

LATER_COMMITS = 16
"""On how many of the commits after a culprit its check must fail too."""
SAMPLE_RUNS = 10
"""How often a check runs on each commit that a trace looks at."""
LEAST_FAILURES = 4
"""How many of `REPEATED_RUNS` must fail on a commit, and none on its parent, before it is charged."""
MOST_RUNS, MOST_SECONDS = 200, 1800.0
"""The budget for tracing one check, in one run of the batch."""


@dataclass(frozen=True)
class Breakage:
    failed: FailedCheck
    culprit: str
    """The first commit on which it fails."""
    is_culprits_fault: bool
    """If not, it fails where it has passed or was always meant to, so the cause may be outside git."""


async def sweep(runner: CheckRunner, selector: CheckSelector, changed: Collection[str]) -> list[FailedCheck]:
    """Run every check on the head, in new checkouts, and return those that fail.

    `changed` are the batch's paths. No commit has met the final checks, which may not rewrite these.
    """
    head, checks = selector.head, selector.all_checks()
    verdicts: dict[Check, Verdict] = {}

    async def finish(check: Check) -> None:
        paths = changed if check in selector.final_checks else ()
        verdicts[check] = await runner.run_check(head, check, cold=True, changed=paths, confirm=True)

    await runner.try_in_order(head, checks, finish)
    return [FailedCheck(check, verdicts[check]) for check in checks if not verdicts[check].passed]


async def bisect(
    runner: CheckRunner, selector: CheckSelector, failed: FailedCheck, changed: Collection[str]
) -> Breakage | None:
    """Return the commit from which a check of the sweep fails, or None if it passes on the head by now."""
    check, heads = failed.descriptor, selector.heads
    changed = changed if check in selector.final_checks else ()
    first, last = selector.heads_with(check)

    async def first_failure(start: int, end: int) -> int:
        return start + await runner.first_failure(heads[start:end], check, cold=True, changed=changed)

    # It passed when its last task landed. If it fails there now, a cache may have hidden an earlier fault.
    if (bad := await first_failure(last, len(heads))) == last:
        bad = await first_failure(first, last + 1)
    # One task may break a check for the next to fix. Then the culprit comes after both.
    later = range(len(heads) - 2, bad, -1)
    for place in later[:: math.ceil(len(later) / LATER_COMMITS) or 1]:
        if (await runner.repeat(heads[place], check, 0)).for_change(check, changed).passed:
            bad = await first_failure(place, len(heads))
            break
    if await runner.passes_again(heads[-1], check, None, changed):  # An outage may have ended meanwhile.
        return None
    is_at_fault = bad > first or (first > 0 and await runner.passes_only_warm(heads[first], check))
    return Breakage(failed, heads[bad], is_at_fault)


class _BudgetSpent(Exception):
    pass


class FlakeTracer:
    """Traces checks that fail at random to the commit that made them so, by repeated runs."""

    def __init__(self, runner: CheckRunner, selector: CheckSelector) -> None:
        self._runner, self._selector = runner, selector
        self._runs: Counter[Check] = Counter()
        self._seconds: defaultdict[Check, float] = defaultdict(float)
        self._given_up: set[Check] = set()
        self._verdicts: dict[str, list[Verdict]] = {}
        self._due: dict[Check, None] = {}
        """A check stays here until its trace has ended, which a rebuild may cut short."""

    def has_work(self) -> bool:
        """Take in the checks that have newly failed at random, and return whether any is to be traced."""
        seen = self._runner.take_flakes(lambda: self._selector.landed_by(self._selector.head))
        self._due |= dict.fromkeys(check for check in seen if check not in self._given_up)
        return bool(self._due)

    async def trace(self) -> list[Breakage]:
        """Return a breakage for each check that has been seen to fail at random, and does so again.

        One that is not its culprit's fault is as old as the base, or was not traced within the budget.
        """
        due = list(self._due) if self.has_work() else []
        found = [await self._trace(check) for check in due]
        self._due = {check: None for check in self._due if check not in due}
        return [breakage for breakage in found if breakage]

    def give_up(self, check: Check) -> None:
        """Trace `check` no more in this run, since no task is to blame."""
        self._given_up.add(check)
        self._due.pop(check, None)

    async def _trace(self, check: Check) -> Breakage | None:
        heads, self._verdicts = self._selector.heads, defaultdict(list)
        bad, is_certain = len(heads) - 1, False
        try:
            if not await self._is_flaky(heads[bad], check, SAMPLE_RUNS):
                return None
            while bad:
                good = -1
                while bad - good > 1:
                    middle = (good + bad) // 2
                    is_flaky = await self._is_flaky(heads[middle], check, SAMPLE_RUNS)
                    good, bad = (good, middle) if is_flaky else (middle, bad)
                if bad and not await self._is_flaky(heads[bad - 1], check, REPEATED_RUNS):
                    is_certain = await self._is_flaky(heads[bad], check, REPEATED_RUNS, LEAST_FAILURES)
                    break
                bad = max(bad - 1, 0)  # The sample was lucky, and the cause is older.
        except _BudgetSpent:
            self.give_up(check)
        failures = [verdict for verdict in self._verdicts[heads[bad]] if not verdict.passed]
        return Breakage(FailedCheck(check, failures[0]), heads[bad], is_certain) if failures else None

    async def _is_flaky(self, commit: str, check: Check, runs: int, failures: int = 1) -> bool:
        """Return whether `check` passes once and fails `failures` times, in at most `runs` runs."""
        verdicts = self._verdicts[commit]
        while not (failures <= sum(not verdict.passed for verdict in verdicts) < len(verdicts)):
            if len(verdicts) >= runs:
                return False
            if self._runs[check] >= MOST_RUNS or self._seconds[check] >= MOST_SECONDS:
                raise _BudgetSpent
            verdicts.append(await self._runner.repeat(commit, check, len(verdicts)))
            self._runs[check] += 1
            self._seconds[check] += verdicts[-1].seconds
        return True
