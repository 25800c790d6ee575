"""How a run ends when no task can start: the final sweep, and what is left for a person."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import dropwhile

import trio

from coordinator.batch.events import RebuildAsked, RunEnded, SweepPassed, SweepStarted, Warned
from coordinator.batch.state import DONE, BatchState, ChildState
from coordinator.errors import how_to_commit
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.landing_order import RebaseFailed
from integration_guard.blame import random_failure, sweep_failure
from integration_guard.check_runner import FailedCheck
from integration_guard.hidden_failures import HiddenFailures
from integration_guard.merge_queue import MergeQueue
from integration_guard.sweep import Breakage, FlakeTracer, bisect, sweep
from kernel.digest import digest
from kernel.failure import Cause, Failure
from kernel.intent import Check, Intent
from kernel.record import TaskRecord
from lanes.text import listed, one_line


class FinalChecks:
    """Finds what is broken on the head, and has the task's commit that broke it taken out."""

    def __init__(self, journal: JournalWriter, queue: MergeQueue, setup_hash: str) -> None:
        self._journal, self._queue, self._setup_hash = journal, queue, setup_hash
        self._tracer = FlakeTracer(queue.check_runner, queue.selector)
        self._hidden = HiddenFailures(queue)
        self._broken_heads: set[str] = set()
        """The heads that had a commit which this run has taken out."""

    async def sweep(self) -> RunEnded | None:
        """Run the final sweep if it is due. Returns an ending if it fails, and no task is to blame."""
        journal, state = self._journal, self._journal.state
        selector, runner = self._queue.selector, self._queue.check_runner
        checks = selector.all_checks()
        passed = SweepPassed(selector.head, digest((checks, self._setup_hash)))
        if not state.line or (state.swept == passed and not runner.failing(selector.head)):
            return None
        await journal.record(SweepStarted(selector.head, len(checks)))
        changed = await self._queue.branch.changed_paths(selector.head)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._hidden_failures, selector.head, checks)
            failed = await sweep(runner, selector, changed)
        await self.trace_flakes()
        breakages = []
        for failure in failed if not state.rebuilds else ():
            if breakage := await bisect(runner, selector, failure, changed):
                breakages.append(breakage)
                if task_id := self._task_at_fault(breakage):
                    await self._take_out(task_id, sweep_failure(failure, selector, task_id))
                    break
        if failed and not state.rebuilds:
            await self.trace_flakes()
        if not (breakages or state.rebuilds):
            await self._take_out_hidden_failure(checks)
        if state.rebuilds:
            return None
        if breakages:
            return self._failed_sweep(breakages[0], [breakage.failed for breakage in breakages])
        await journal.record(passed)
        return None

    async def sweep_early(self, commit: str, coming: Iterable[Intent]) -> None:
        """Begin the final sweep on `commit`, which will be the head if the `coming` tasks land."""
        checks = self._queue.selector.all_checks(coming)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._hidden_failures, commit, checks)
            await self._queue.check_runner.try_in_order(commit, checks)

    async def _hidden_failures(self, commit: str, checks: Sequence[Check]) -> list[FailedCheck]:
        is_wanted = any(map(self._must_pass_old_tests, self._journal.state.tasks))
        return await self._hidden.on(commit, checks) if is_wanted else []

    async def _take_out_hidden_failure(self, checks: Sequence[Check]) -> None:
        selector = self._queue.selector
        for failure in await self._hidden_failures(selector.head, checks):
            task_id = self._task_at_fault(await self._hidden.bisect(failure))
            if task_id and self._must_pass_old_tests(task_id):
                await self._take_out(task_id, sweep_failure(failure, selector, task_id))
                return

    def _must_pass_old_tests(self, task_id: str) -> bool:
        """Return False if that is turned off, or a reviewer or a person has accepted their failure."""
        task = self._journal.state.tasks[task_id]
        return self._queue.branch.policy.runs_old_tests(task.intent) and not task.old_tests_fail

    async def is_fixed_for(self, record: TaskRecord) -> bool:
        """Return whether a task was parked for a check that others had broken, and the swept head passes."""
        selector, state = self._queue.selector, self._journal.state
        if record.parked_for is not Cause.QA_FAILED or record.skipped or state.has_open_rebuild:
            return False
        failed, base = record.failure.checks if record.failure else (), record.files.base
        if base in self._broken_heads and base not in selector.heads:
            return True
        # Guard checks have passed on every lane's base.
        others = set(selector.all_checks()).difference(selector.guard_checks)
        checks = [check for check in record.intent.descriptors if check in others and digest(check) in failed]
        task_id = record.intent.task_id
        return base != selector.head and bool(await self._queue.check_runner.failures(base, checks, task_id))

    def has_flakes(self) -> bool:
        """Return whether `trace_flakes` has something to do."""
        return self._tracer.has_work()

    def recall_flakes(self) -> None:
        """Have the random failures traced that an earlier run saw, and may not have finished with."""
        state = self._journal.state
        intents = (task.intent for task in state.planned_tasks)
        for check in self._queue.selector.all_checks(intents) if state.flakes else ():
            for task_id in state.flakes.get(str(check), ()):
                self._queue.check_runner.note_flake(check, task_id)

    async def trace_flakes(self) -> None:
        """Trace the checks that have been seen to fail at random."""
        for breakage in await self._tracer.trace():
            check = breakage.failed.descriptor
            if task_id := self._task_at_fault(breakage):
                await self._take_out(task_id, random_failure(breakage.failed))
                continue
            self._tracer.give_up(check)
            text = (
                f"The check `{one_line(str(check), 300)}` fails at random on {breakage.culprit[:12]}."
                " That was traced to no task, so nobody is charged, and its failures are tried again."
            )
            self._journal.append(Warned(text))

    async def _take_out(self, task_id: str, failure: Failure) -> None:
        culprit, heads = self._journal.state.tasks[task_id].commit, self._queue.selector.heads
        self._broken_heads.update(dropwhile(lambda head: head != culprit, heads))
        text = f"The commit of {task_id} was taken off the branch. {failure.summary}"
        await self._journal.record(Warned(text), RebuildAsked(revised=task_id, failure=failure))

    def _task_at_fault(self, breakage: Breakage) -> str | None:
        return self._task_of(breakage.culprit) if breakage.is_culprits_fault else None

    def _task_of(self, commit: str) -> str | None:
        tasks = self._journal.state.tasks.items()
        return next((name for name, task in tasks if task.commit == commit and not task.is_found), None)

    def _failed_sweep(self, breakage: Breakage, failed: Sequence[FailedCheck]) -> RunEnded:
        layout, selector, output = self._journal.layout, self._queue.selector, breakage.failed.verdict.detail
        commit = f"{breakage.culprit[:12]} ({self._task_of(breakage.culprit) or 'no task of this plan'})"
        detail = f"{commit} broke a check.\n{output}"
        if not breakage.is_culprits_fault:
            detail = (
                f"A check fails even on {commit}, where it should pass."
                f" The cause may lie outside the repository.\n{output}"
            )
        other = "add a task to the plan that fixes or supersedes the check"
        tasks = (task for task in self._journal.state.tasks.values() if task.is_found)
        if found := [task.id for task in tasks if breakage.failed.descriptor in task.intent.descriptors]:
            detail = (
                f"{breakage.culprit[:12]} has the change of {listed(found)}, but fails its check.\n{output}"
            )
            other = f"if the check is obsolete, remove {listed(found)} from the plan and any `blocked_by`"
        if others := [f"`{failure.descriptor}`" for failure in failed[1:]]:
            detail += f"\nThese fail too: {listed(others, 5)}"
        if any(failure.descriptor in selector.guard_checks for failure in failed):
            other = "correct guard_checks, or add a task that has the failing ones as its own checks"
        elif any(failure.descriptor in selector.final_checks for failure in failed):
            other = "add a task that fixes it, or correct final_checks"
        again = run_command(layout.slug)
        action = f"{how_to_commit(layout.branch)} and run `{again}`. Or {other}, and run `{again} --yes`."
        return RunEnded(State.NEEDS_HUMAN, Reason.FINAL_CHECK_FAILED, detail, action)


def what_stops_a_rebuild(
    journal: JournalWriter, states: Mapping[str, ChildState], rebase_failed: RebaseFailed | None
) -> RunEnded | None:
    """Return the ending for what a person must settle before the final sweep means anything."""
    state, slug = journal.state, journal.layout.slug
    if rebase_failed:
        return _rebase_failed(journal, states, rebase_failed)
    if held := [task_id for task_id in state.held if states[task_id] is ChildState.PENDING]:
        detail = f"The plan's file has changed, so these did not start with their old text: {listed(held)}"
        action = f"Read it with `laneway plan {slug}`, then run `{run_command(slug)} --yes`."
        return RunEnded(State.NEEDS_HUMAN, Reason.PLAN_CHANGED, detail, action)
    if state.rebuild:
        waiting = listed([old.task_id or old.commit[:12] for old in state.not_dropped(states)])
        detail = (
            f"The rebuild has not finished, so {journal.layout.branch} is as it was. Still to land: {waiting}"
        )
        return RunEnded(State.INTERRUPTED, None, detail, run_command(slug))
    return None


def what_is_left(journal: JournalWriter, states: Mapping[str, ChildState]) -> RunEnded:
    """Return the ending of a run whose head has passed the final sweep."""
    slug, refused = journal.layout.slug, journal.state.refused
    if refused:
        detail = "\n".join(f"The branch {name} did not land: {why.detail}" for name, why in refused.items())
        action = f"Fix that, then run `laneway land {slug} {' '.join(refused)} --run`."
        return RunEnded(State.NEEDS_HUMAN, Reason.BRANCH_NOT_LANDED, detail, action)
    if all(state in DONE for state in states.values()):
        return RunEnded(State.COMPLETED)
    return RunEnded(State.NEEDS_HUMAN, Reason.CHILDREN_PARKED)


def awaiting_lanes(slug: str, task_ids: Sequence[str]) -> RunEnded:
    again = run_command(slug)
    action = f"lane-steward provision {slug} --json > offers.json && {again} --lane-offers offers.json"
    return RunEnded(State.AWAITING_LANES, None, f"Lanes are needed for {listed(task_ids)}.", action)


def stopped_by(refusal: Refusal, state: BatchState) -> RunEnded:
    action, slug, rebuild = refusal.recovery_action, state.plan.slug, state.rebuild
    if refusal.reason is Reason.BASE_BROKEN and rebuild and rebuild.old_base != state.base_head:
        action = (
            f"The branch is as it was. Once {state.base_ref or 'the base'} is fixed, run"
            f" `laneway sync {slug} --run`. Or stay on the old base:"
            f" `laneway sync {slug} {rebuild.old_base[:12]} --run`."
        )
    return RunEnded(refusal.state, refusal.reason, refusal.detail, action)


def _rebase_failed(journal: JournalWriter, states: Mapping[str, ChildState], why: RebaseFailed) -> RunEnded:
    slug, branch = journal.layout.slug, journal.layout.branch
    names = [old.commit[:12] for old in why.place.commits]
    drop = f"`laneway drop {slug} {names[0] if len(names) == 1 else 'COMMIT'}`"
    detail = f"On the rebuilt branch, a person's work does not land ({listed(names)}): {why.failure.detail}"
    pick = f"git cherry-pick {'-m1 ' * why.has_merge}{' '.join(names)}"
    action = (
        f"Pick it yourself (`git switch {branch}`, `{pick}`, `git switch -`),"
        f" or leave it out with {drop}. Then run `{run_command(slug)}`."
    )
    if parked := [task_id for task_id in why.missing if states[task_id] is ChildState.NEEDS_HUMAN]:
        action = (
            f"It may need the parked tasks that stood before it: {listed(parked)}. Get those landed, or"
            f" skip them, as `laneway status {slug}` says. The next run tries the commit again."
        )
    if journal.state.rebuild:
        detail = (
            f"A broken commit cannot be taken out without a person's, so {branch} is as it was.\n{detail}"
        )
        action = (
            f"{action} " * bool(parked) + f"To move the branch without it, run `laneway sync {slug} --run`."
        )
    return RunEnded(State.NEEDS_HUMAN, Reason.COMMIT_NOT_CARRIED, detail, action)
