"""Rehearsing a plan: `setup` and every check on the base, before any agent is paid."""

from dataclasses import dataclass
from enum import StrEnum

import trio
from trio.to_thread import run_sync

from coordinator.actions.missing_programs import missing_dependency, names_in
from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.errors import refusing
from coordinator.preparation.check_warnings import red_shared_check, shared_checks
from coordinator.preparation.prepared_run import PreparedRun
from kernel.intent import Check
from lanes.text import listed, one_line
from lanes.verdict import Verdict


class CheckOutcome(StrEnum):
    PASSES = "passes"
    FAILS = "fails"
    CANNOT_START = "cannot_start"


@dataclass(frozen=True)
class RehearsedCheck:
    task_id: str | None
    """None for one of `guard_checks` or `final_checks`."""
    command: str
    outcome: CheckOutcome
    seconds: float
    detail: str | None
    log: str | None
    modified: tuple[str, ...] = ()
    """The tracked files that it changed."""
    is_final: bool = False
    missing: str | None = None
    """The package or the program for want of which it failed."""

    @property
    def owner(self) -> str:
        return self.task_id or ("final_checks" if self.is_final else "guard_checks")


@dataclass(frozen=True)
class Rehearsal:
    base: str
    setup_failure: str | None
    """If `setup` failed, no check ran."""
    checks: tuple[RehearsedCheck, ...]
    warnings: tuple[str, ...]


async def rehearse(prepared: PreparedRun) -> Rehearsal:
    """Raises `Refusal`."""
    base = prepared.base
    final = [check for check in prepared.final_checks if str(check) not in map(str, prepared.guard_checks)]
    checks: list[tuple[str | None, Check]] = [(None, check) for check in (*prepared.guard_checks, *final)]
    checks += [(task.id, check) for task in prepared.plan.tasks for check in task.intent.descriptors]
    verdicts: dict[Check, Verdict] = {}

    async def run(descriptor: Check) -> None:
        verdicts[descriptor] = await scratch.check(base, descriptor)

    with refusing(prepared.layout.slug):
        async with open_scratch_checks(prepared) as scratch, trio.open_nursery() as nursery:
            if not (setup := await scratch.set_up(base)).passed:
                warning = f"Set-up fails on the base, so no task can start. {setup.refusal}".strip()
                return Rehearsal(base, setup.detail, (), (warning,))
            for descriptor in dict.fromkeys(descriptor for _, descriptor in checks):
                nursery.start_soon(run, descriptor)
        tracked = await run_sync(prepared.repository.tracked_files, base)
    intents = [task.intent for task in prepared.plan.tasks]
    own_names = names_in([*tracked, *(entry for own in intents for entry in own.scope)])
    rehearsed = tuple(
        _rehearsed(task_id, check, verdicts[check], check in final, own_names) for task_id, check in checks
    )
    shared = shared_checks(prepared.plan).items()
    red = (red_shared_check(str(check), tasks) for check, tasks in shared if not verdicts[check].passed)
    fixable = {
        str(check) for check in prepared.guard_checks if any(own.has_command(check) for own in intents)
    }
    refused = (
        f"`{one_line(str(check))}`: {verdict.refusal}"
        for check, verdict in verdicts.items()
        if verdict.refusal
    )
    return Rehearsal(base, None, rehearsed, (*sorted(refused), *red, *_warnings(rehearsed, fixable)))


def _rehearsed(
    task_id: str | None, check: Check, verdict: Verdict, is_final: bool, own_names: set[str]
) -> RehearsedCheck:
    outcome = CheckOutcome.PASSES if verdict.passed else CheckOutcome.FAILS
    missing = missing_dependency(verdict.detail.partition("\n")[2], own_names)
    if verdict.not_started or verdict.setup_failed or missing:
        outcome = CheckOutcome.CANNOT_START
    detail, seconds, log = verdict.detail or None, verdict.seconds, verdict.log
    return RehearsedCheck(
        task_id, str(check), outcome, seconds, detail, log, verdict.modified, is_final, missing
    )


def _warnings(checks: tuple[RehearsedCheck, ...], fixable: set[str]) -> tuple[str, ...]:
    """`fixable` has the guard checks that a task has as its own, and so may fix."""
    with_failing_check = {check.task_id for check in checks if check.outcome is not CheckOutcome.PASSES}
    warnings = []
    for check in checks:
        command, task_id = f"`{one_line(check.command)}`", check.task_id
        lack = f" It lacks {check.missing}: have `setup` install that." if check.missing else ""
        if check.modified:
            warnings.append(
                f"{check.owner}: {command} changes {listed(check.modified, 5)}. Its changes are"
                " thrown away, so it can pass on code that it had to fix. Make it only check."
            )
        if task_id is None:
            if check.is_final and check.outcome is not CheckOutcome.PASSES:
                warnings.append(
                    f"final_checks: {command} fails on the base. Unless a task fixes that, the batch will"
                    " fail at its very end."
                )
            elif check.outcome is not CheckOutcome.PASSES:
                result = "the batch would stop at once"
                if check.command in fixable:
                    result = "the task that has it as its own check runs first, alone"
                warnings.append(f"guard_checks: {command} fails on the base, so {result}.{lack}")
        elif check.outcome is CheckOutcome.CANNOT_START:
            warnings.append(
                f"{task_id}: {command} cannot start. It never will, unless a task adds what it needs.{lack}"
            )
        elif check.outcome is CheckOutcome.PASSES:
            meaning = "shows only that nothing broke"
            if task_id not in with_failing_check:
                meaning = "does every check of this task: nothing shows that it gets done"
            warnings.append(f"{task_id}: {command} already passes, and so {meaning}.")
    return tuple(warnings)
