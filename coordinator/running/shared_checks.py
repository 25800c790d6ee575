"""Trying the suite that a new batch's tasks share, before any agent is paid."""

from coordinator.batch.state import BatchState
from coordinator.preparation.check_warnings import red_shared_check, shared_checks
from coordinator.preparation.prepared_run import PreparedRun
from kernel.digest import digest
from lanes.verdict import Checker


async def red_shared_checks(prepared: PreparedRun, state: BatchState, checker: Checker) -> list[str]:
    """Return a warning for each shared check that fails on the base, unless an agent has started already.

    The batch goes on, since its first task may be the one that makes the check pass.
    """
    if prepared.settings.max_children == 0 or any(c.attempts or c.commit for c in state.children.values()):
        return []
    warnings = []
    for check, tasks in shared_checks(prepared.plan).items():
        if str(check) not in map(str, prepared.guard_checks):  # The batch loop tries those.
            log = prepared.layout.guard_logs / f"{prepared.base[:12]}-shared-{digest(check)[-8:]}.log"
            verdict = await checker.check(prepared.base, check, log)
            if not (verdict.passed or verdict.setup_failed):
                warnings.append(f"{red_shared_check(str(check), tasks)} Log: {log}")
    return warnings
