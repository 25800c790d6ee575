"""Running checks on commits. A failed check is run again, and a check that has passed is not."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from integration_guard.checkout import sharing_caches
from kernel.coverage import Caveats
from kernel.digest import digest
from kernel.intent import Check
from lanes.events import CheckEnded
from lanes.verdict import Checker, Verdict

MOST_TRIES, SECONDS_FOR_TRIES = 8, 120.0
"""A failure that may not be the commit's fault is confirmed by this many tries, or for this long."""
REPEATED_RUNS = 20
"""After this many passes in a row, a check is taken not to fail at random."""


@dataclass(frozen=True)
class FailedCheck:
    descriptor: Check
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
        self._verdicts: dict[str, dict[Check, Verdict]] = {}
        """For each commit, the latest verdict of each check."""
        self._second_tries: dict[str, set[Check]] = {}
        self._flakes: dict[Check, set[str | None]] = {}
        """The checks that have both failed and passed on one commit, each with the tasks that met this."""
        self._first_tries: dict[tuple[str, Check, bool], Verdict] = {}
        """Those that were made before the queue or the sweep asked, by commit, check and whether cold."""

    async def run_check(
        self,
        commit: str,
        check: Check,
        task_id: str | None = None,
        *,
        force: bool = False,
        cold: bool = False,
        changed: Collection[str] = (),
        confirm: bool = False,
    ) -> Verdict:
        """Run a check, and if it fails, once more in a new checkout.

        With `force`, an earlier pass does not count. With `cold`, nothing that was kept or remembered does.
        A check that rewrites one of the `changed` paths has failed. With `confirm`, or if the check is known
        to fail at random, it gets up to `MOST_TRIES`.
        """
        known = self._verdicts.get(commit, {}).get(check)
        if known and not (force or cold) and known.for_change(check, changed).passed:
            return known
        name = _log_name(commit, check, task_id, cold)

        async def run(checker: Checker, name: str) -> Verdict:
            verdict = await checker.check(commit, check, self._logs / f"{name}.log")
            return verdict.for_change(check, changed)

        if early := self._first_tries.pop((commit, check, cold), None):
            first = early.for_change(check, changed)
        else:
            first = await run(self._cold if cold else self._checker, name)
        verdict, deadline = first, trio.current_time() + SECONDS_FOR_TRIES
        for _ in range(0 if first.passed else MOST_TRIES - 1):
            verdict = await run(self._cold, f"{name}-again")
            is_settled = verdict.passed or verdict.setup_failed or verdict.was_cut_short
            if is_settled or not (confirm or self.is_flaky(check)) or trio.current_time() >= deadline:
                break
        self._keep(commit, check, task_id, first, verdict)
        return verdict

    def _keep(self, commit: str, check: Check, task_id: str | None, first: Verdict, last: Verdict) -> None:
        """Remember and report how a check ended, given its first and its last try."""
        self._verdicts.setdefault(commit, {})[check] = last
        if flaky := last.passed and not first.passed:
            self._second_tries.setdefault(commit, set()).add(check)
            self.note_flake(check, task_id)
        log, modified = first.log if flaky else last.log, last.modified if last.passed else ()
        passed, seconds, may_be_stale = last.passed, last.seconds, flaky and first.is_warm
        self._notify(
            CheckEnded(task_id, str(check), passed, seconds, log, commit, flaky, modified, may_be_stale)
        )

    def count_pass(self, commit: str, check: Check, verdict: Verdict) -> None:
        """Remember a pass at the first try, which a lane has got and reported."""
        self._verdicts.setdefault(commit, {})[check] = verdict

    async def try_early(self, commit: str, check: Check, task_id: str) -> None:
        """Run a check once on a draft. A failure is left to the queue, as that check's first try."""
        if check in self._verdicts.get(commit, {}) or (commit, check, False) in self._first_tries:
            return
        log = self._logs / f"{_log_name(commit, check, task_id, False)}.log"
        if (verdict := await self._checker.check(commit, check, log)).passed:
            self._keep(commit, check, task_id, verdict, verdict)
        else:
            self._first_tries[commit, check, False] = verdict

    async def try_in_order(
        self,
        commit: str,
        checks: Iterable[Check],
        then: Callable[[Check], Awaitable[None]] | None = None,
    ) -> None:
        """Make the first tries for the next `cold` runs on `commit`, as someone would in a fresh clone.

        They start in order, and each may find the build caches of an earlier one. `then` follows each try.
        """

        async def run(check: Check) -> None:
            if (commit, check, True) not in self._first_tries:
                log = self._logs / f"{_log_name(commit, check, None, True)}.log"
                with sharing_caches(nursery):
                    self._first_tries[commit, check, True] = await self._cold.check(commit, check, log)
            if then:
                await then(check)

        async with trio.open_nursery() as nursery:
            for check in checks:
                nursery.start_soon(run, check)
                await trio.lowlevel.checkpoint()  # Or trio would start them in any order.

    async def failures(
        self,
        commit: str,
        checks: Iterable[Check],
        task_id: str | None = None,
        *,
        first_only: bool = False,
        changed: Collection[str] = (),
        confirm: Collection[Check] = (),
    ) -> list[FailedCheck]:
        """Run all of `checks` at once. With `first_only`, the first failure ends the others."""
        order = {check: place for place, check in enumerate(checks)}
        failed = []

        async def run_one(check: Check) -> None:
            verdict = await self.run_check(commit, check, task_id, changed=changed, confirm=check in confirm)
            if not verdict.passed:
                failed.append(FailedCheck(check, verdict))
                if first_only:
                    nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for check in order:
                nursery.start_soon(run_one, check)
        return sorted(failed, key=lambda failure: order[failure.descriptor])

    async def first_failure(
        self,
        commits: Sequence[str],
        check: Check,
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

    async def repeat(self, commit: str, check: Check, number: int) -> Verdict:
        """Run `check` once more with nothing kept, to see whether it fails at random."""
        log = self._logs / f"{commit[:12]}-{digest(check)[-8:]}-run-{number + 1}.log"
        return await self._cold.check(commit, check, log)

    async def probe(self, commit: str, check: Check) -> Verdict:
        """Run `check` once with what was kept, and neither remember nor report that."""
        log = self._logs / f"{commit[:12]}-{digest(check)[-8:]}-warm.log"
        return await self._checker.check(commit, check, log)

    async def passes_only_warm(self, commit: str, check: Check) -> bool:
        """Return whether a check that has failed in a new checkout passes with what was kept."""
        verdict = await self.probe(commit, check)
        return verdict.passed and verdict.is_warm

    async def passes_again(
        self, commit: str, check: Check, task_id: str | None, changed: Collection[str], tries: int = 1
    ) -> bool:
        """Return whether a check that has failed on `commit` passes in one of a few more tries."""
        for number in range(tries):
            if (verdict := (await self.repeat(commit, check, number)).for_change(check, changed)).passed:
                if failure := self._verdicts.get(commit, {}).get(check):
                    self._keep(commit, check, task_id, failure, verdict)
                self.note_flake(check, task_id)
                return True
        return False

    def is_flaky(self, check: Check) -> bool:
        """Return whether `check` has both failed and passed on one commit in this run."""
        return check in self._flakes

    def note_flake(self, check: Check, task_id: str | None) -> None:
        """Remember that `check` has failed and then passed on the same files, which were this task's."""
        self._flakes.setdefault(check, set()).add(task_id)

    def take_flakes(self, landed: Callable[[], Collection[str]]) -> list[Check]:
        """Return the checks that failed at random on files that the head has by now, once for each time."""
        on_head = {None, *landed()} if any(self._flakes.values()) else set()
        due = [check for check, tasks in self._flakes.items() if tasks & on_head]
        for check in due:
            self._flakes[check] -= on_head
        return due

    def failing(self, commit: str) -> set[Check]:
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


def _log_name(commit: str, check: Check, task_id: str | None, cold: bool) -> str:
    return f"{commit[:12]}-{task_id or 'batch'}-{digest(check)[-8:]}{'-cold' * cold}"
