"""Checking a candidate, and finding out whose fault it is if a check fails."""

from collections.abc import Collection
from dataclasses import dataclass

from integration_guard.check_runner import CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector, Landing
from integration_guard.duties import Duties
from integration_guard.errors import BaseBroken
from kernel.audit import Delivery
from kernel.digest import digest
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor


@dataclass(frozen=True)
class BrokenEarlier:
    """An earlier task's check fails on the parent too, since a commit after that task broke it."""

    check: Descriptor


@dataclass(frozen=True)
class FixedSince:
    """A suspended check passes on the parent, so the candidate must pass it after all."""

    check: Descriptor


@dataclass(frozen=True)
class Suspected:
    """A check fails on the last commit of a rollup, and first on the rider at `place`.

    That blames nobody. The rider must run the check itself, and is then judged as any candidate is.
    """

    check: Descriptor
    place: int


Fault = Failure | BaseBroken | BrokenEarlier | FixedSince | Suspected


@dataclass(frozen=True)
class Candidate:
    delivery: Delivery
    commit: str
    parent: str
    duties: Duties
    ahead: tuple[Landing, ...]
    """What `parent` holds that had not landed when it was built."""


async def find_fault(
    check_runner: CheckRunner, selector: CheckSelector, candidate: Candidate, to_fix: Collection[str]
) -> Fault | None:
    """None if it may land. `to_fix` are the guard checks that have not passed in this run yet."""
    duties, task_id = candidate.duties, candidate.delivery.task_id
    changed = set(candidate.delivery.snapshot.paths)
    failed = await check_runner.failures(
        candidate.commit, duties.checks, task_id, first_only=True, changed=changed
    )
    if failed:
        suspected = await _suspect(check_runner, selector, candidate, failed[0].descriptor)
        return suspected or await _judge(check_runner, selector, candidate, failed[0], to_fix)
    base = duties.riders[0].parent if duties.riders else candidate.parent
    for check in duties.suspended:
        is_known = check in check_runner.failing(base)
        if not is_known and (await check_runner.run_check(base, check, task_id)).passed:
            return FixedSince(check)
    return None


async def _suspect(
    check_runner: CheckRunner, selector: CheckSelector, candidate: Candidate, check: Descriptor
) -> Suspected | None:
    """The rider on which `check` begins to fail. None if that is the candidate itself."""
    riders = candidate.duties.riders
    if not (riders and selector.origin(check, candidate.ahead)):
        return None
    # A rider that runs it answers for it, and before a task has landed its check need not pass.
    ran_it = (n for n, each in enumerate(riders, 1) if str(check) in map(str, each.duties.checks))
    first = max(ran_it, default=0)
    commits = [*(each.landing.commit for each in riders[first:]), candidate.commit]
    place = first + await check_runner.first_failure(commits, check, candidate.delivery.task_id)
    return Suspected(check, place) if place < len(riders) else None


async def _judge(
    check_runner: CheckRunner,
    selector: CheckSelector,
    candidate: Candidate,
    failed: FailedCheck,
    to_fix: Collection[str],
) -> Fault:
    delivery, parent, check = candidate.delivery, candidate.parent, failed.descriptor
    origin = selector.origin(check, candidate.ahead)
    is_guard_check = str(check) in map(str, selector.guard_checks)
    is_own = delivery.intent.has_command(check)

    async def passes_on(commit: str, changed: Collection[str] = ()) -> bool:
        # Run it again: what broke it may lie outside the repository, and be newer than an earlier pass.
        return (
            await check_runner.run_check(commit, check, delivery.task_id, force=True, changed=changed)
        ).passed

    async def is_to_fix_it() -> bool:
        return is_own and not await passes_on(delivery.snapshot.base)

    if origin or is_guard_check or failed.verdict.setup_failed:
        before = await check_runner.run_check(parent, check, delivery.task_id, force=True)
        broken = BaseBroken(parent, before.detail)
        if before.setup_failed and not check.prepare:
            return broken
        if not before.passed and is_guard_check:
            if not (str(check) in to_fix and await is_to_fix_it()):
                return broken
        elif not before.passed and origin:
            if not await passes_on(origin.commit):  # No commit broke it, so it says nothing about any.
                return broken
            if not await is_to_fix_it():
                return BrokenEarlier(check)
    is_alone = parent == delivery.snapshot.base
    # Its own checks passed in its lane, and those of a task that its lane lacks cannot pass there.
    is_in_lane = origin and origin.intent.task_id in selector.landed_by(delivery.snapshot.base)
    if (is_guard_check or is_in_lane) and not (is_alone or is_own):
        is_alone = not await passes_on(delivery.snapshot.commit, delivery.snapshot.paths)
    return _failure(failed, origin.intent.task_id if origin and not is_own else None, is_alone=is_alone)


def _failure(failed: FailedCheck, owner: str | None, *, is_alone: bool) -> Failure:
    summary, _, output = failed.verdict.detail.partition("\n")
    where = "in a clean checkout" if is_alone else "on top of what landed since its lane began"
    whose = f" It is a check of {owner}." if owner else ""
    detail = f"{summary.removesuffix('.')} {where}.{whose}\n{output}".strip()
    return Failure(Cause.INTEGRATION_CHECK_FAILED, detail, failed.verdict.log, (digest(failed.descriptor),))
