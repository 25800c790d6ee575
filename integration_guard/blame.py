"""Checking a candidate, and finding out whose fault it is if a check fails."""

from collections.abc import Collection
from dataclasses import dataclass

from integration_guard.check_plan import CheckPlan
from integration_guard.check_runner import REPEATED_RUNS, CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector, Landing
from integration_guard.errors import BaseBroken
from kernel.audit import Delivery
from kernel.digest import digest
from kernel.failure import Cause, Failure
from kernel.intent import Check
from lanes.text import one_line


@dataclass(frozen=True)
class BrokenEarlier:
    """An earlier task's check fails on the parent too, since a commit after that task broke it."""

    check: Check


@dataclass(frozen=True)
class FixedSince:
    """A suspended check passes on the parent, so the candidate must pass it after all."""

    check: Check


@dataclass(frozen=True)
class Suspected:
    """A check fails on the last commit of a rollup, and first on its commit at `place`.

    That blames nobody. That candidate must run the check itself, and is then judged as any other.
    """

    check: Check
    place: int


Fault = Failure | BaseBroken | BrokenEarlier | FixedSince | Suspected


@dataclass(frozen=True)
class Candidate:
    delivery: Delivery | None
    """None for commits that people made."""
    commit: str
    parent: str
    plan: CheckPlan
    ahead: tuple[Landing, ...]
    """What `parent` holds that had not landed when it was built."""
    changed: Collection[str]
    """A check that rewrites one of these paths has failed."""

    @property
    def task_id(self) -> str | None:
        return self.delivery.task_id if self.delivery else None


async def find_fault(
    check_runner: CheckRunner, selector: CheckSelector, candidate: Candidate, to_fix: Collection[str]
) -> Fault | None:
    """Return None if it may land. `to_fix` are the guard checks that have not passed in this run yet."""
    plan, delivery, task_id = candidate.plan, candidate.delivery, candidate.task_id
    own = delivery.intent.descriptors if delivery else ()
    # Two failures say little of a check that another task may have made fail at random.
    shared = {
        check for check in plan.checks if check not in own or selector.is_shared(check, candidate.ahead)
    }
    while failed := await check_runner.failures(
        candidate.commit, plan.checks, task_id, first_only=True, changed=candidate.changed, confirm=shared
    ):
        suspected = await _suspect(check_runner, selector, candidate, failed[0].descriptor)
        if fault := suspected or await _judge(check_runner, selector, candidate, failed[0], to_fix):
            return fault
    base = plan.deferring[0].parent if plan.deferring else candidate.parent
    for check in plan.suspended:
        is_known = check in check_runner.failing(base)
        if not is_known and (await check_runner.run_check(base, check, task_id)).passed:
            return FixedSince(check)
    return await _fails_at_random(check_runner, candidate)


async def _fails_at_random(check_runner: CheckRunner, candidate: Candidate) -> Failure | None:
    """Repeat the checks that this task once made fail at random, since one pass says little of those."""
    flaky = candidate.delivery.flaky_checks if candidate.delivery else ()
    for check in (check for check in candidate.plan.checks if flaky and digest(check) in flaky):
        for number in range(REPEATED_RUNS):
            if not (verdict := await check_runner.repeat(candidate.commit, check, number)).passed:
                return random_failure(FailedCheck(check, verdict))
    return None


def random_failure(failed: FailedCheck) -> Failure:
    """Return the failure of a task with whose change a check fails at random."""
    detail = (
        f"With its change, `{one_line(str(failed.descriptor), 400)}` fails at random.\n"
        f"It must pass {REPEATED_RUNS} times in a row. One of the runs that failed:\n{failed.verdict.detail}"
    )
    checks = (digest(failed.descriptor),)
    return Failure(Cause.INTEGRATION_CHECK_FAILED, detail, failed.verdict.log, checks, is_random=True)


async def _suspect(
    check_runner: CheckRunner, selector: CheckSelector, candidate: Candidate, check: Check
) -> Suspected | None:
    """Return the commit of the rollup on which `check` begins to fail, or None if that is the last."""
    deferring = candidate.plan.deferring
    if not (deferring and selector.origin(check, candidate.ahead)):
        return None
    # Bisect only after the last candidate that ran this check itself.
    ran_it = (n for n, built in enumerate(deferring, 1) if str(check) in map(str, built.plan.checks))
    first = max(ran_it, default=0)
    commits = [*(built.landing.commit for built in deferring[first:]), candidate.commit]
    place = first + await check_runner.first_failure(commits, check, candidate.task_id)
    return Suspected(check, place) if place < len(deferring) else None


async def _judge(
    check_runner: CheckRunner,
    selector: CheckSelector,
    candidate: Candidate,
    failed: FailedCheck,
    to_fix: Collection[str],
) -> Fault | None:
    """Return whose fault a failed check is, or None if it passes after all."""
    delivery, parent, check = candidate.delivery, candidate.parent, failed.descriptor
    origin = selector.origin(check, candidate.ahead)
    is_guard_check = str(check) in map(str, selector.guard_checks)
    is_own, task_id = bool(delivery and delivery.intent.has_command(check)), candidate.task_id

    async def passes_on(commit: str, changed: Collection[str] = ()) -> bool:
        # Run it again: what broke it may lie outside the repository, and be newer than an earlier pass.
        return (await check_runner.run_check(commit, check, task_id, force=True, changed=changed)).passed

    async def is_to_fix_it() -> bool:
        return bool(delivery and is_own and not await passes_on(delivery.snapshot.base))

    is_final = check in selector.final_checks and not is_own
    if origin or is_guard_check or is_final or failed.verdict.setup_failed:
        before = await check_runner.run_check(parent, check, task_id, force=True, confirm=True)
        broken = BaseBroken(parent, before.detail)
        if before.setup_failed and not check.prepare:
            return broken
        if before.passed:  # An outage may have ended between the candidate's tries and the parent's.
            if await check_runner.passes_again(candidate.commit, check, task_id, candidate.changed):
                return None
        elif is_guard_check:
            if not (str(check) in to_fix and await is_to_fix_it()):
                return broken
        elif origin or is_final:
            if origin and not await passes_on(origin.commit):  # No commit broke it, so it blames none.
                return broken
            if not await is_to_fix_it():
                return BrokenEarlier(check)
    owner = origin.intent.task_id if origin and not is_own else None
    if delivery is None:
        return _failure(failed, owner, "on top of the batch's branch")
    is_alone = parent == delivery.snapshot.base
    # Its own checks passed in its lane, and those of a task that its lane lacks cannot pass there.
    is_in_lane = origin and origin.intent.task_id in selector.landed_by(delivery.snapshot.base)
    if (is_guard_check or is_in_lane) and not (is_alone or is_own):
        is_alone = not await passes_on(delivery.snapshot.commit, delivery.snapshot.paths)
    where = "in a clean checkout" if is_alone else "on top of what landed since its lane began"
    return _failure(failed, owner, where)


def sweep_failure(failed: FailedCheck, selector: CheckSelector, task_id: str) -> Failure:
    """Return the failure of a task to whose commit the final sweep has traced a check."""
    origin = selector.origin(failed.descriptor)
    owner = origin.intent.task_id if origin and origin.intent.task_id != task_id else None
    return _failure(failed, owner, "in the final sweep, from this task's commit on")


def _failure(failed: FailedCheck, owner: str | None, where: str) -> Failure:
    summary, _, output = failed.verdict.detail.partition("\n")
    whose = f" It is a check of {owner}." if owner else ""
    detail = f"{summary.removesuffix('.')} {where}.{whose}\n{output}".strip()
    return Failure(Cause.INTEGRATION_CHECK_FAILED, detail, failed.verdict.log, (digest(failed.descriptor),))
