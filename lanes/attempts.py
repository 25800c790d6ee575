"""The attempt loop: executor, scope, QA and review, until the task is settled or parked."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel import events
from kernel.digest import digest
from kernel.evidence import QaEvidence
from kernel.failure import ESCALATED, Cause, Failure
from kernel.intent import Descriptor
from kernel.record import Phase, TaskRecord, or_escalated
from lanes import objections
from lanes.events import AgentName, CheckEnded, Step, StepEntered
from lanes.executor import attempt_folder, execute
from lanes.hosts.protocol import HostUnavailable
from lanes.lane import Lane
from lanes.objections import links_out
from lanes.old_tests import OldTestsRun
from lanes.pause import Caller, NoAgent
from lanes.proof import prove
from lanes.review import Review
from lanes.roster import Agent
from lanes.suite import SuiteEdits
from lanes.task_hosts import TaskHosts
from lanes.text import listed
from lanes.verdict import Checkers

# Another attempt would not help with these.
_FOR_A_PERSON = frozenset(
    {
        Cause.QUESTION,
        Cause.MANUAL,
        Cause.CRITICAL_RISK,
        Cause.PROTECTED_CHANGE,
        Cause.REVIEW_INCOMPLETE,
        Cause.REPLAN_REQUIRED,
    }
)
_FAILURES_SHOWN = 3


@dataclass(frozen=True)
class Attempts:
    lane: Lane
    hosts: TaskHosts
    folder: Path
    """For prompts and logs."""
    scratch: Path
    """For reviewers' checkouts."""
    checkers: Checkers
    other_checks: Callable[[TaskRecord], Sequence[Descriptor]]
    """Returns the checks beside its own that should pass on a task's files."""
    passes_again: Callable[[TaskRecord, Descriptor], Awaitable[bool]]
    """Tries a failed check again, if another task may have made it fail at random."""

    @property
    def record(self) -> TaskRecord:
        return self.lane.store.record

    async def run(self) -> None:
        """Go on from where the record is until the task settles or parks, must be moved, or has no agent.

        Raises `HostUnavailable`, `GitError` or `OSError`.
        """
        store = self.lane.store
        if self.record.phase is Phase.PARKED:
            return
        if self.record.attempts:
            await self.lane.snapshot()  # A crash or a person may have left more than the record knows.
        failure: Failure | NoAgent | None
        # Set-up that fails on a lane with changes may be the changes' fault, which the executor can fix.
        if not self.record.files.changes and (failure := await self._run_setup()):
            await store.apply(events.Parked(failure))
        while self.record.phase in (Phase.WORKING, Phase.JUDGING) and not self.record.behind:
            if self.record.phase is Phase.WORKING:
                failure = await self._work()
            elif not (failure := await self._judge()):
                await store.apply(events.Settled())
            if isinstance(failure, NoAgent):
                return
            if failure and failure.cause in _FOR_A_PERSON:
                await self._give_up(events.Parked(failure))
            elif failure:
                # A shutdown signals agents and checks as well as Laneway, and is no fault of the task's.
                await trio.lowlevel.checkpoint()
                await self._give_up(events.Failed(failure, self.hosts.failure_limit))

    async def _give_up(self, event: events.Failed | events.Parked) -> None:
        await self.lane.store.apply(*or_escalated(self.record, event, len(self.hosts.escalation)))

    async def _work(self) -> Failure | NoAgent | None:
        if self.record.intent.manual:
            return Failure(Cause.MANUAL, "It is marked `manual`, so no agent is given it.")
        if not (self.record.failure and self.record.failure.cause is Cause.SETUP_FAILED):
            await self._run_setup()  # If this fails, it fails again before the checks, and is reported there.
        if not isinstance(agent := await self._free_agent(), Agent):
            return agent
        failure = self.record.failure
        if failure and failure.cause is Cause.SCOPE_ESCAPE:
            # The scope may have been widened since, and then the executor must not be told to undo its work.
            failure = await run_sync(self._inspect_files)
        return await execute(self.lane, self.hosts, agent, self.folder, failure)

    async def _free_agent(self) -> Agent | NoAgent | None:
        """Wait for one. None if the task has been given up, since its stronger agent is unavailable."""
        roster, stronger = self.hosts.roster, self.hosts.escalated_to(self.record.rung)
        agents = (stronger,) if stronger else self.hosts.executors
        try:
            if not roster.first_free(agents):
                self._enter(Step.WAITING, by=agents[0].name)
                if roster.gives_way(Caller(task_id=self.record.intent.task_id), agents):
                    return NoAgent()  # Another task's agent may be free.
            return await roster.wait_for(agents)
        except HostUnavailable as error:
            if not stronger:
                raise
            # With no escalation only this task would have been parked, so the batch goes on.
            last, why = self.record.failure, f"{stronger.name} is unavailable. {error}"
            failure = Failure(Cause.HOST_FAILED, why)
            if last and last.cause in ESCALATED:
                failure = replace(last, detail=f"{last.detail}\n{why}")
            await self._give_up(events.Parked(failure))
            return None

    async def _judge(self) -> Failure | NoAgent | None:
        policy = self.lane.policy
        return (
            await run_sync(self._inspect_files)
            or await self._check()
            or await self._run_old_tests()
            or await self._prove()
            or objections.unapproved_risk(self.record, policy, self.record.files.paths)
            or await self._review()
            or objections.open_findings(self.record)
        )

    def _inspect_files(self) -> Failure | None:
        workspace = self.lane.workspace
        # First, since the other objections would name a path that may hold the secret.
        if failure := objections.unfit_to_push(self.record, workspace.worktree, workspace.context.secrets):
            return failure
        if failure := objections.out_of_scope(self.record, self.lane.policy):
            return failure
        if links := links_out(self.lane.workspace.context.repository.objects, self.record.files.changes):
            return Failure(Cause.SCOPE_ESCAPE, f"Symbolic links that leave the repository: {listed(links)}")
        if paths := list(self.lane.undeliverable()):
            detail = (
                f"Edits inside a submodule cannot be delivered: {listed(paths)}. They belong to another"
                " repository. A task may only move a submodule to a commit that its remote has."
            )
            return Failure(Cause.SCOPE_ESCAPE, detail)
        if paths := list(self.lane.unresolved()):
            return Failure(Cause.INTEGRATION_CONFLICT, f"Conflict markers are left in {listed(paths)}")
        return None

    async def _run_setup(self) -> Failure | None:
        if not await self.lane.needs_setup():
            return None
        log = self._logs / "setup.log"
        self._enter(Step.SETUP, log)
        verdict = await self.lane.run_setup(log)
        return None if verdict.passed else Failure(Cause.SETUP_FAILED, verdict.detail, verdict.log)

    async def _check(self) -> Failure | None:
        """Run all of the task's checks in a clean checkout, so that the executor hears of every failure."""
        record, failed = self.record, {}
        if record.qa_passed:
            return None
        for number, check in enumerate(record.intent.descriptors, 1):
            self._enter(Step.QA, log := self._logs / f"check-{number}.log")
            verdict = await self.checkers.clean.check(record.files.commit, check, log)
            if not verdict.passed and verdict.is_warm:  # The executor could not mend a stale cache.
                verdict = await self.checkers.cold.check(record.files.commit, check, log)
            verdict = verdict.for_change(check, set(record.files.paths))
            may_be_chance = not (verdict.passed or verdict.setup_failed or verdict.was_cut_short)
            if flaky := may_be_chance and await self.passes_again(record, check):
                verdict = replace(verdict, passed=True)
            result = verdict.passed, verdict.seconds, verdict.log
            self.hosts.notify(CheckEnded(record.intent.task_id, str(check), *result, flaky=flaky))
            if not verdict.passed:
                failed[digest(check)] = verdict
            if verdict.setup_failed:
                break
        if not failed:
            passed = tuple(map(digest, record.intent.descriptors))
            runner_files = await run_sync(lambda: tuple(self._suite_edits().runner_files))
            evidence = QaEvidence(record.binding, passed, runner_files=runner_files)
            await self.lane.store.apply(events.Checked(evidence))
            return None
        verdicts = list(failed.values())
        details = [each.detail for each in verdicts[:_FAILURES_SHOWN]]
        details += [each.detail.partition("\n")[0] for each in verdicts[_FAILURES_SHOWN:]]
        details += filter(None, [objections.describe_left_out(record)])
        cause = Cause.SETUP_FAILED if verdicts[0].setup_failed else Cause.QA_FAILED
        return Failure(cause, "\n\n".join(details), verdicts[0].log, tuple(failed))

    async def _run_old_tests(self) -> Failure | None:
        """Add their result to the evidence. With no reviewer, a failure waits for a person at once."""
        record, policy = self.record, self.lane.policy
        assert record.qa
        if policy.runs_old_tests(record.intent) and record.qa.old_tests is None:
            on_check = partial(self._enter, Step.QA)
            edits, place = self._suite_edits(), self.lane.place
            run = OldTestsRun(edits, record.intent, self.checkers, place, self._logs, on_check)
            old_tests, failure = await run.run()
            await self.lane.store.apply(events.Checked(replace(record.qa, old_tests=old_tests), failure))
        is_for_a_person = self.record.failing_old_tests and not (self.hosts.reviewers or self.record.reviewed)
        return objections.need_of_review(self.record, policy) if is_for_a_person else None

    def _suite_edits(self) -> SuiteEdits:
        record, repository = self.record, self.lane.workspace.context.repository
        checks = {str(check): check for check in (*self.other_checks(record), *record.intent.descriptors)}
        return SuiteEdits(repository, record.files, tuple(checks.values()), self.lane.policy.tests)

    async def _prove(self) -> Failure | None:
        on_check, checkers = partial(self._enter, Step.QA), self.checkers
        if not checkers.keeps_caches:
            return await prove(self.lane, checkers.clean, self._logs, on_check)
        # A build from nothing for each task would undo `keep`. But a stale cache can make a check pass.
        # One checkout serves all runs, so that a broken cache beside a sound one cannot pass for a proof.
        if checkers.one_checkout and objections.unproven_paths(self.record, self.lane.policy):
            async with checkers.one_checkout(self.record.files.commit) as checkout:
                if not await prove(self.lane, checkout, self._logs, on_check, is_warm=True):
                    return None
        return await prove(self.lane, checkers.cold, self._logs, on_check)

    async def _review(self) -> Failure | NoAgent | None:
        record, policy = self.record, self.lane.policy
        hosts = replace(self.hosts, angles=objections.review_angles(record, policy, self.hosts.angles))
        if not hosts.angles or record.reviewed_from(hosts.angles):
            return None
        if not hosts.reviewers:
            return None if record.reviewed else objections.need_of_review(record, policy)
        self._enter(Step.REVIEW)
        context, grown = self.lane.workspace.context, objections.grown(record, policy)
        review = Review(context, hosts, record, grown, self.scratch, self._logs)
        if isinstance(result := await review.run(), NoAgent):
            return result
        reviewed, failure = result
        await self.lane.store.apply(reviewed)
        return failure

    @property
    def _logs(self) -> Path:
        return attempt_folder(self.folder, self.record.attempts)

    def _enter(self, step: Step, log: Path | None = None, by: AgentName | None = None) -> None:
        record = self.record
        self.hosts.notify(
            StepEntered(record.intent.task_id, step, record.attempts, str(log) if log else None, by)
        )
