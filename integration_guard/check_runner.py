"""Running checks on commits. A failed check is run again, and a check that has passed is not."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from kernel.coverage import Caveats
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
        """`cold` gives each commit a new checkout, if `checker` does not."""
        self._checker = checker
        self._cold = cold or checker
        self._logs = logs
        self._notify = notify
        self._verdicts: dict[str, dict[Descriptor, Verdict]] = {}
        """For each commit, the latest verdict of each check."""
        self._second_tries: dict[str, set[Descriptor]] = {}

    async def run_check(
        self,
        commit: str,
        descriptor: Descriptor,
        task_id: str | None = None,
        *,
        force: bool = False,
        cold: bool = False,
        changed: Collection[str] = (),
    ) -> Verdict:
        """Run a check, and if it fails, once more in a new checkout.

        With `force`, an earlier pass does not count. With `cold`, nothing that was kept or remembered does.
        A check that rewrites one of the `changed` paths has failed.
        """
        known = self._verdicts.get(commit, {}).get(descriptor)
        if known and not (force or cold) and known.for_change(descriptor, changed).passed:
            return known
        name = f"{commit[:12]}-{task_id or 'batch'}-{digest(descriptor)[-8:]}{'-cold' * cold}"

        async def run(checker: Checker, name: str) -> Verdict:
            verdict = await checker.check(commit, descriptor, self._logs / f"{name}.log")
            return verdict.for_change(descriptor, changed)

        first = await run(self._cold if cold else self._checker, name)
        verdict = first if first.passed else await run(self._cold, f"{name}-again")
        self._verdicts.setdefault(commit, {})[descriptor] = verdict
        if flaky := verdict.passed and not first.passed:
            self._second_tries.setdefault(commit, set()).add(descriptor)
        log, modified = first.log if flaky else verdict.log, verdict.modified if verdict.passed else ()
        passed, seconds, may_be_stale = verdict.passed, verdict.seconds, flaky and first.is_warm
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
        changed: Collection[str] = (),
    ) -> list[FailedCheck]:
        """Run all of `checks` at once. With `first_only`, the first failure ends the others."""
        order = {descriptor: place for place, descriptor in enumerate(checks)}
        failed = []

        async def run_one(descriptor: Descriptor) -> None:
            verdict = await self.run_check(commit, descriptor, task_id, cold=cold, changed=changed)
            if not verdict.passed:
                failed.append(FailedCheck(descriptor, verdict))
                if first_only:
                    nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for descriptor in order:
                nursery.start_soon(run_one, descriptor)
        return sorted(failed, key=lambda each: order[each.descriptor])

    async def first_failure(
        self,
        commits: Sequence[str],
        check: Descriptor,
        task_id: str | None = None,
        *,
        cold: bool = False,
        changed: Collection[str] = (),
    ) -> int:
        """Bisect. The place in `commits` from which `check` fails, given that it fails on the last."""
        good, bad = -1, len(commits) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            if (await self.run_check(commits[middle], check, task_id, cold=cold, changed=changed)).passed:
                good = middle
            else:
                bad = middle
        return bad

    def failing(self, commit: str) -> set[Descriptor]:
        """The checks that failed on `commit` when they last ran there."""
        return {check for check, verdict in self._verdicts.get(commit, {}).items() if not verdict.passed}

    def caveats(self, commit: str) -> Caveats:
        """Return which checks passed on `commit` in a warm checkout, and which only at the second try."""
        verdicts = self._verdicts.get(commit, {}).items()
        warm = (digest(check) for check, verdict in verdicts if verdict.passed and verdict.is_warm)
        return Caveats(tuple(sorted(warm)), tuple(sorted(map(digest, self._second_tries.get(commit, ())))))

    def forget(self, commit: str) -> None:
        self._verdicts.pop(commit, None)
        self._second_tries.pop(commit, None)
