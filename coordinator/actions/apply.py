"""`laneway apply`: authorizing an edited plan, which a running batch then takes up."""

from dataclasses import replace
from pathlib import Path

from coordinator.actions.decisions import open_for_decisions
from coordinator.batch.lookup import current_report
from coordinator.batch.report import Report
from coordinator.batch.runner_lock import has_runner
from coordinator.plan import run_command
from coordinator.preparation.preflight import authorization, authorize, hosts_for_plan
from coordinator.preparation.prepared_run import prepare_run
from coordinator.refusal import Reason, Refusal


def apply(
    slug: str, *, yes: bool = False, approve_digest: str | None = None, cwd: Path | None = None
) -> Report:
    """Authorize the plan as it is now, with `yes` or by its digest, as `run_batch` does. Raises `Refusal`.

    A child whose task has changed starts again with its files. The others are not disturbed.
    """
    with open_for_decisions(slug, cwd) as journal:
        prepared, state = prepare_run(slug, None, cwd), journal.state
        if has_runner(journal.layout) and replace(prepared, plan=state.plan).digest != state.digest:
            detail = "A setting has changed too, and a running batch keeps the settings that it started with."
            action = (
                f"Stop it with `laneway stop {slug}`, which loses no work. Then run `{run_command(slug)}`."
            )
            raise Refusal(Reason.BATCH_ACTIVE, detail, action)
        hosts_for_plan(prepared)
        authorize(prepared, yes=yes, digest=approve_digest, head=None)
        if events := authorization(prepared, state):
            journal.append(*events)
        return current_report(journal)
