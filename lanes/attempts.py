"""The attempt loop: executor, scope, checks and review, until the task is settled or parked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel import events
from kernel.failure import ESCALATED, Cause, Failure
from kernel.record import Phase, TaskRecord, or_escalated
from lanes import objections
from lanes.checks import Guard, LaneChecks
from lanes.events import AgentName, Step, StepEntered
from lanes.executor import attempt_folder, execute
from lanes.git.name_clashes import CLASH, name_clashes
from lanes.hosts.protocol import HostUnavailable
from lanes.lane import Lane
from lanes.objections import links_out
from lanes.pause import Caller, NoAgent
from lanes.review import Review
from lanes.roster import Agent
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


@dataclass
class Slot:
    """A task's share of `max_parallel`."""

    is_held: bool
    is_for_agent_only: bool
    """With `run_ahead`, it is given up for the checks."""
    on_release: Callable[[TaskRecord], None]

    def agent_has_finished(self, record: TaskRecord) -> None:
        """Say that the files in `record` are fit to be checked."""
        if self.is_for_agent_only:
            self.is_held = False
            self.on_release(record)


@dataclass(frozen=True)
class Attempts:
    lane: Lane
    hosts: TaskHosts
    folder: Path
    """For prompts and logs."""
    scratch: Path
    """For reviewers' checkouts."""
    checkers: Checkers
    guard: Guard
    slot: Slot
    reviews: trio.CapacityLimiter
    """For the tasks that are reviewed at once, since they may have given up their slots."""

    @property
    def record(self) -> TaskRecord:
        return self.lane.store.record

    async def run(self) -> None:
        """Go on from where the record is until the task settles or parks, or must wait or be moved.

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
            await store.apply(events.Failed(failure, 1) if self.record.is_ahead else events.Parked(failure))
        while self._can_go_on():
            if self.record.phase is Phase.WORKING:
                failure = await self._work()
            elif self.record.is_ahead:
                if not await run_sync(self._inspect_files):
                    self.slot.agent_has_finished(self.record)
                return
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

    def _can_go_on(self) -> bool:
        record = self.record
        is_active = record.phase is Phase.JUDGING or (record.phase is Phase.WORKING and self.slot.is_held)
        return is_active and not (record.behind or record.failure_ahead)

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
        if failure := await run_sync(self._inspect_files):
            return failure
        self.slot.agent_has_finished(self.record)
        return (
            await self._check()
            or objections.unapproved_risk(self.record, policy, self.record.files.paths)
            or await self._review()
            or objections.open_findings(self.record)
        )

    def _inspect_files(self) -> Failure | None:
        workspace = self.lane.workspace
        if failure := objections.unfit_to_push(self.record, workspace.worktree):
            return failure
        if failure := objections.out_of_scope(self.record, self.lane.policy):
            return failure
        objects, files = workspace.context.repository.objects, self.record.files
        if links := links_out(objects, files.changes):
            return Failure(Cause.SCOPE_ESCAPE, f"Symbolic links that leave the repository: {listed(links)}")
        if paths := name_clashes(objects, objects.tree_of(files.base), files.tree, files.changes):
            return Failure(Cause.SCOPE_ESCAPE, f"The change {CLASH}: {listed(paths)}\nKeep one spelling.")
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
        on_check = partial(self._enter, Step.CHECK)
        parts = self.lane, self.hosts, self.checkers, self.guard, self._logs, on_check
        return await LaneChecks(*parts, proves_at_once=self.slot.is_for_agent_only).run()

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
        async with self.reviews:
            result = await review.run()
        if isinstance(result, NoAgent):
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
