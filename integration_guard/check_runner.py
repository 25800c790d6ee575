"""Running checks on commits. A failed check is run again, and a check that has passed is not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from kernel.digest import digest
from kernel.intent import Descriptor
from lanes.events import CheckEnded
from lanes.verdict import Checker, Verdict


@dataclass(frozen=True)
class FailedCheck:
    descriptor: Descriptor
    verdict: Verdict


class CheckRunner:
    def __init__(
        self, checker: Checker, logs: Path, notify: Callable[[CheckEnded], None], cold: Checker | None = None
    ) -> None:
        """`cold` has checkouts without kept caches, if those of `checker` have any."""
        self._checker = checker
        self._cold = cold
        self._logs = logs
        self._notify = notify
        self._passes: dict[str, dict[Descriptor, bool]] = {}
        """For each commit, the latest result of each check."""

    async def run_check(
        self,
        commit: str,
        descriptor: Descriptor,
        task_id: str | None = None,
        *,
        force: bool = False,
        cold: bool = False,
        is_probe: bool = False,
    ) -> Verdict:
        """Run a check, and once more if it fails. With `force`, an earlier pass does not count.

        With `cold`, no kept cache has a part in the verdict. Nor has one in a failure, unless `is_probe`.
        """
        checker = (cold and self._cold) or self._checker
        if checker is self._checker and not force and self._passes.get(commit, {}).get(descriptor):
            return Verdict(passed=True)
        name = f"{commit[:12]}-{task_id or 'batch'}-{digest(descriptor)[-8:]}"
        name += "" if checker is self._checker else "-cold"
        first = verdict = await checker.check(commit, descriptor, self._logs / f"{name}.log")
        again = checker if is_probe else self._cold or checker
        if not first.passed:
            verdict = await again.check(commit, descriptor, self._logs / f"{name}-again.log")
        self._passes.setdefault(commit, {})[descriptor] = verdict.passed
        flaky = verdict.passed and not first.passed
        log = first.log if flaky else verdict.log
        passed, seconds, modified = verdict.passed, verdict.seconds, verdict.modified
        may_be_stale = flaky and again is not checker
        self._notify(
            CheckEnded(task_id, str(descriptor), passed, seconds, log, commit, flaky, modified, may_be_stale)
        )
        return verdict

    async def failures(
        self,
        commit: str,
        checks: Iterable[Descriptor],
        task_id: str | None = None,
        *,
        first_only: bool = False,
        cold: bool = False,
    ) -> list[FailedCheck]:
        """Run all of `checks` at once. With `first_only`, the first failure ends the others."""
        order = {descriptor: place for place, descriptor in enumerate(checks)}
        failed = []

        async def run_one(descriptor: Descriptor) -> None:
            if not (verdict := await self.run_check(commit, descriptor, task_id, cold=cold)).passed:
                failed.append(FailedCheck(descriptor, verdict))
                if first_only:
                    nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for descriptor in order:
                nursery.start_soon(run_one, descriptor)
        return sorted(failed, key=lambda each: order[each.descriptor])

    async def first_failure(
        self, commits: Sequence[str], check: Descriptor, task_id: str | None = None, *, cold: bool = False
    ) -> int:
        """Bisect. The place in `commits` from which `check` fails, given that it fails on the last."""
        good, bad = -1, len(commits) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            if (await self.run_check(commits[middle], check, task_id, cold=cold, is_probe=True)).passed:
                good = middle
            else:
                bad = middle
        return bad

    def failing(self, commit: str) -> set[Descriptor]:
        """The checks that failed on `commit` when they last ran there."""
        return {check for check, passed in self._passes.get(commit, {}).items() if not passed}

    def forget(self, commit: str) -> None:
        self._passes.pop(commit, None)
