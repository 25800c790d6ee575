"""Checking a lane's files: the task's own checks, its old tests and its proof, side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import trio
from trio.to_thread import run_sync

from kernel import events
from kernel.digest import digest
from kernel.evidence import CheckEvidence, OldTests, Proven
from kernel.failure import Cause, Failure
from kernel.intent import Check
from kernel.record import TaskRecord
from lanes.events import CheckEnded
from lanes.lane import Lane
from lanes.local_paths import LocalPathsRun
from lanes.objections import describe_left_out, need_of_review
from lanes.old_tests import OldTestsRun
from lanes.proof import ProofRun
from lanes.suite import SuiteEdits
from lanes.task_hosts import TaskHosts
from lanes.verdict import Checker, Checkers, Verdict

_FAILURES_SHOWN = 3


class Guard(Protocol):
    """What a lane's checks need of the merge queue."""

    async def commit_to_check(self, record: TaskRecord) -> str:
        """Return the commit that would land if the head stays as it is, or else the lane's own."""

    def count_pass(self, commit: str, check: Check, verdict: Verdict) -> None:
        """Let this pass serve the queue too, should `commit` become a candidate."""

    async def check_early(self, record: TaskRecord, commit: str) -> None:
        """Run the other checks that `commit` needs, if it is likely to be the next to land."""

    def other_checks(self, record: TaskRecord) -> Sequence[Check]:
        """Return the checks beside its own that should pass on a task's files."""

    async def passes_again(self, record: TaskRecord, commit: str, check: Check) -> bool:
        """Try a failed check again, if another task may have made it fail at random."""


@dataclass
class LaneChecks:
    lane: Lane
    hosts: TaskHosts
    checkers: Checkers
    guard: Guard
    logs: Path
    on_check: Callable[[Path], None]
    proves_at_once: bool
    """The two runs of a proof go side by side, and go on during the second try of a failed check."""
    _old_tests: tuple[OldTests, str] | None = None
    _proof: Proven | Failure | None = None
    _verdicts: dict[Check, Verdict] = field(default_factory=dict)
    _beside: trio.CancelScope = field(default_factory=trio.CancelScope)
    """Around the runs that count only if the task's own checks pass."""

    async def run(self) -> Failure | None:
        """Add what the record's evidence lacks. Raises `GitError` or `OSError`."""
        try:
            return await self._run()
        except ExceptionGroup as group:
            error: Exception = group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error from None  # Callers tell errors apart by their type.

    async def _run(self) -> Failure | None:
        record, policy = self._record, self.lane.policy
        commit, edits = await self.guard.commit_to_check(record), self._suite_edits()
        if record.qa and record.qa_passed:
            qa, checks = record.qa, tuple[Check, ...]()
        else:
            checks = record.intent.descriptors
            runner_files = await run_sync(lambda: tuple(sorted({*edits.runner_files, *edits.settings_files})))
            qa = CheckEvidence(record.binding, tuple(map(digest, checks)), runner_files=runner_files)
        paths = qa.unproven(policy.tests_for(record.intent), record.files.changes)
        earlier = self.checkers.proof_failures if self.proves_at_once else set()
        proof = ProofRun(self.lane, commit, paths, self.logs, self.on_check, earlier) if paths else None
        needs_old_tests = policy.runs_old_tests(record.intent) and qa.old_tests is None

        async def run_old_tests() -> None:
            if needs_old_tests and not self._old_tests:
                parts = self.checkers, self.lane.place, self.logs, self.on_check
                self._old_tests = await OldTestsRun(edits, record.intent, *parts).run()

        async def prove(is_last_chance: bool = False) -> None:
            # With kept caches, a proof in new checkouts costs a whole build, so it is not begun on a bet.
            if proof and not self._proof and (is_last_chance or not self.checkers.keeps_caches):
                checker = self.checkers.cold if self.checkers.keeps_caches else self.checkers.clean
                self._proof = await proof.run(checker, both_at_once=self.proves_at_once)

        async def run_the_rest() -> None:
            with self._beside:
                async with trio.open_nursery() as beside:
                    beside.start_soon(run_old_tests)
                    (nursery if self.proves_at_once else beside).start_soon(prove)
                    beside.start_soon(self.guard.check_early, record, commit)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_the_rest)
            await self._try_checks(commit, checks, proof)
            if failure := await self._failure_of(commit, checks):
                nursery.cancel_scope.cancel()
                return failure
        local_paths = LocalPathsRun(self.lane, self.checkers, self.logs, self.on_check)
        if checks and (failure := await local_paths.run(commit, edits.checks)):
            return failure
        await run_old_tests()
        old_tests, old_failure = self._old_tests or (qa.old_tests, record.old_tests_failure * (not checks))
        await self._keep(replace(qa, old_tests=old_tests), old_failure)
        # With no reviewer, a failure of the old tests waits for a person at once.
        is_for_a_person = self._record.failing_old_tests and not (self.hosts.reviewers or record.reviewed)
        if is_for_a_person and (failure := need_of_review(self._record, policy)):
            return failure
        await prove(is_last_chance=True)
        if isinstance(self._proof, Proven):
            await self._keep(replace(qa, old_tests=old_tests, proven=self._proof), old_failure)
        return self._proof if isinstance(self._proof, Failure) else None

    async def _try_checks(self, commit: str, checks: Sequence[Check], proof: ProofRun | None) -> None:
        """Give each check its first try. With kept caches, the proof follows in the same checkout."""
        checkers = self.checkers
        if not (proof and checkers.keeps_caches and checkers.one_checkout):
            async with trio.open_nursery() as nursery:
                for check in checks:
                    nursery.start_soon(self._try, checkers.clean, commit, check)
                    await trio.lowlevel.checkpoint()  # So that they ask for slots in their order.
            return
        # What a stale cache breaks, it breaks with the change too. So one checkout serves all runs.
        async with checkers.one_checkout(commit) as checkout:
            for check in self._record.intent.descriptors:
                await self._try(checkout, commit, check)
            if all(verdict.passed for verdict in self._verdicts.values()):
                result = await proof.run(checkout)
                # A stale cache can make a check pass, so only new checkouts can deny the proof.
                self._proof = result if isinstance(result, Proven) else None

    async def _try(self, checker: Checker, commit: str, check: Check) -> None:
        self.on_check(log := self._log_of(check))
        verdict = await checker.check(commit, check, log)
        self._verdicts[check] = verdict
        if not self._judged(verdict, check).passed:
            self._beside.cancel()
            return
        self.guard.count_pass(commit, check, verdict)
        self._report(check, verdict)

    async def _failure_of(self, commit: str, checks: Sequence[Check]) -> Failure | None:
        """Give failed checks their second tries, and return all that stay failed as one failure."""
        failed: dict[str, Verdict] = {}
        for check in checks:
            if self._judged(verdict := self._verdicts[check], check).passed:
                continue
            if not verdict.passed and verdict.is_warm:  # The executor could not mend a stale cache.
                verdict = await self.checkers.cold.check(commit, check, self._log_of(check))
            verdict = self._judged(verdict, check)
            may_be_chance = not (verdict.passed or verdict.setup_failed or verdict.was_cut_short)
            flaky = may_be_chance and await self.guard.passes_again(self._record, commit, check)
            self._report(check, replace(verdict, passed=verdict.passed or flaky), flaky=flaky)
            if not (verdict.passed or flaky):
                failed[digest(check)] = verdict
            if verdict.setup_failed:
                break
        if not failed:
            return None
        verdicts = list(failed.values())
        details = [verdict.detail for verdict in verdicts[:_FAILURES_SHOWN]]
        details += [verdict.detail.partition("\n")[0] for verdict in verdicts[_FAILURES_SHOWN:]]
        details += filter(None, [describe_left_out(self._record)])
        cause = Cause.SETUP_FAILED if verdicts[0].setup_failed else Cause.QA_FAILED
        return Failure(cause, "\n\n".join(details), verdicts[0].log, tuple(failed))

    async def _keep(self, qa: CheckEvidence, old_tests_failure: str) -> None:
        if qa != self._record.qa:
            await self.lane.store.apply(events.Checked(qa, old_tests_failure))

    def _judged(self, verdict: Verdict, check: Check) -> Verdict:
        return verdict.for_change(check, set(self._record.files.paths))

    def _report(self, check: Check, verdict: Verdict, *, flaky: bool = False) -> None:
        ended = partial(CheckEnded, self._record.intent.task_id, str(check), verdict.passed, verdict.seconds)
        modified = verdict.modified if verdict.passed and not flaky else ()
        self.hosts.notify(ended(verdict.log, flaky=flaky, modified=modified))

    def _log_of(self, check: Check) -> Path:
        return self.logs / f"check-{self._record.intent.descriptors.index(check) + 1}.log"

    def _suite_edits(self) -> SuiteEdits:
        record, repository = self._record, self.lane.workspace.context.repository
        checks = {
            str(check): check for check in (*self.guard.other_checks(record), *record.intent.descriptors)
        }
        return SuiteEdits(repository, record.files, tuple(checks.values()), self.lane.policy.tests)

    @property
    def _record(self) -> TaskRecord:
        return self.lane.store.record
