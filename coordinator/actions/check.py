"""`laneway check`: running the landed tasks's checks on any commit, such as a merge with main."""

from dataclasses import dataclass
from pathlib import Path

import trio
from trio.to_thread import run_sync

from coordinator.actions.audit import find_commit
from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.errors import refusing
from coordinator.parts import with_parts
from coordinator.plan import run_command
from coordinator.preparation.preflight import check_landed_unchanged
from coordinator.preparation.prepared_run import PreparedRun, prepare_run
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from integration_guard.audit import Mismatch
from integration_guard.audit_trail import batch_of, recorded_intents
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.lineage import lacks_records, where_records_are
from kernel.intent import Check, Intent
from lanes.events import CheckEnded


@dataclass(frozen=True)
class CheckResult:
    command: str
    task_ids: tuple[str, ...]
    """The tasks that name it. Empty for one of `guard_checks` or `final_checks` alone."""
    passed: bool
    flaky: bool
    detail: str | None
    log: str | None
    modified: tuple[str, ...] = ()
    """The tracked files that it changed."""
    is_final: bool = False
    """It is one of `final_checks`."""


@dataclass(frozen=True)
class CheckReport:
    passed: bool
    initiative: str
    ref: str
    commit: str
    setup_failure: str | None
    """If `setup` failed, no check ran."""
    checks: tuple[CheckResult, ...]


async def check_commit(
    slug: str, ref: str | None = None, settings: Settings | None = None, *, cwd: Path | None = None
) -> CheckReport:
    """Run the checks of the final sweep on `ref`, by default the batch's branch. Raises `Refusal`."""
    with refusing(slug):
        prepared = await run_sync(prepare_run, slug, settings, cwd)
        ref, commit = await run_sync(find_commit, prepared.repository, prepared.layout, ref)
        landed = await run_sync(_landed, prepared, commit)
        selector = CheckSelector(commit, prepared.guard_checks, prepared.final_checks)
        for intent in landed:
            selector.advance(commit, intent)
        checks = selector.all_checks()
        results: dict[Check, CheckResult] = {}

        async def run_check(check: Check) -> None:
            ended: list[CheckEnded] = []
            runner = CheckRunner(scratch.checker, scratch.logs, ended.append)
            verdict = await runner.run_check(commit, check)
            owners = tuple(intent.task_id for intent in landed if check in intent.descriptors)
            end, detail = ended[0], verdict.detail or None
            is_final = check in selector.final_checks
            results[check] = CheckResult(
                str(check), owners, verdict.passed, end.flaky, detail, end.log, end.modified, is_final
            )

        async with open_scratch_checks(prepared) as scratch, trio.open_nursery() as nursery:
            if not (setup := await scratch.set_up(commit)).passed:
                return CheckReport(False, slug, ref, commit, setup.detail, ())
            for check in checks:
                nursery.start_soon(run_check, check)
    passed = all(result.passed for result in results.values())
    return CheckReport(passed, slug, ref, commit, None, tuple(results[check] for check in checks))


def _landed(prepared: PreparedRun, commit: str) -> list[Intent]:
    """Returns the landed tasks: from the journal and the batch's branch, or else from `commit`."""
    repository, layout, recorded = prepared.repository, prepared.layout, prepared.recorded
    hashes = recorded.landed if recorded else {}
    tip = prepared.tip or commit
    if batch := prepared.batch or batch_of(repository, layout.slug, layout.branch, tip):
        try:
            hashes = recorded_intents(repository, batch, tip, hashes)
            if unplanned := hashes.keys() - {task.id for task in with_parts(prepared.plan.tasks, (), hashes)}:
                # A task that the base has may leave the plan.
                for task_id in unplanned & recorded_intents(repository, batch, batch.base, {}).keys():
                    del hashes[task_id]
        except Mismatch as mismatch:
            action = f"laneway audit verify {layout.slug}"
            raise Refusal(Reason.INVALID_REQUEST, str(mismatch), action) from mismatch
    if not hashes and lacks_records(repository, tip):
        detail = f"The commits of {tip[:12]} have no audit records here."
        raise Refusal(Reason.INVALID_REQUEST, detail, where_records_are(layout.slug))
    if not hashes:
        raise Refusal(
            Reason.INVALID_REQUEST,
            f"No task of {layout.slug} has landed, so there are no checks to run.",
            f"Run it with `{run_command(layout.slug)}`, or fetch {layout.branch}.",
        )
    check_landed_unchanged(prepared, hashes)
    return [task.intent for task in with_parts(prepared.plan.tasks, (), hashes) if task.id in hashes]
