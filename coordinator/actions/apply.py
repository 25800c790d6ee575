"""`laneway apply`: authorizing an edited plan and changed settings, which a running batch then takes up."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from coordinator.actions.decisions import open_for_decisions
from coordinator.batch.events import PlanAuthorized, RunStarted
from coordinator.batch.journal import Journal
from coordinator.batch.lookup import current_report, open_batch
from coordinator.batch.report import Report
from coordinator.batch.runner_lock import has_runner
from coordinator.plan import run_command
from coordinator.preparation.changed_settings import budget_flags, changed_settings, stored_settings
from coordinator.preparation.preflight import authorization, authorize, hosts_for_plan
from coordinator.preparation.prepared_run import PreparedRun, prepare_run
from coordinator.refusal import Reason, Refusal
from coordinator.settings import AUTHORIZED, LIVE, Settings
from lanes.text import listed


@dataclass(frozen=True)
class Applied:
    report: Report
    taken_up: tuple[str, ...] = ()
    """The settings that the running batch has changed."""
    deferred: tuple[str, ...] = ()
    """The changed settings that only the next run can use."""


def apply(
    slug: str,
    settings: Settings | None = None,
    *,
    yes: bool = False,
    approve_digest: str | None = None,
    cwd: Path | None = None,
) -> Report:
    """Authorize the plan as it is now, with `yes` or by its digest, as `run_batch` does. Raises `Refusal`.

    A task whose task has changed starts again with its files. The others are not disturbed. `settings` act
    as flags do.
    """
    return apply_changes(slug, settings, yes=yes, approve_digest=approve_digest, cwd=cwd).report


def apply_changes(
    slug: str,
    settings: Settings | None,
    *,
    yes: bool = False,
    approve_digest: str | None = None,
    cwd: Path | None = None,
) -> Applied:
    """Do as `apply` does, and also return what became of the settings."""
    with open_for_decisions(slug, cwd) as journal:
        prepared, state = prepare_run(slug, _with_budgets(journal, settings), cwd), journal.state
        changed, is_running = changed_settings(prepared), has_runner(journal.layout)
        deferred = _deferred(prepared, changed) if is_running else ()
        hosts_for_plan(prepared)
        authorize(prepared, yes=yes, digest=approve_digest, head=None)
        events = authorization(prepared, state)
        taken_up = tuple(key for key in changed or () if key not in deferred)
        if state.run and (taken_up or (settings and settings.given())):
            run = _with_settings(state.run, prepared, deferred)
            events = [PlanAuthorized(prepared.plan, prepared.digest, policy=prepared.policy, run=run)]
        if events:
            journal.append(*events)
        return Applied(current_report(journal), taken_up if is_running else (), deferred)


def flags_for_apply(slug: str, settings: Settings) -> Settings:
    """Return the flags with which `apply` reads the settings. Raises `Refusal`."""
    with open_batch(slug, None) as journal:
        return _with_budgets(journal, settings)


def _with_budgets(journal: Journal, given: Settings | None) -> Settings:
    """Add the running batch's budgets, which are the only flags that a batch does not keep."""
    given, run = given or Settings(), journal.state.run
    budgets = json.loads(run.budgets) if run and has_runner(journal.layout) else {}
    lifted = {key.lstrip("-").replace("-", "_") for key in given.unset} | given.given().keys()
    return given.model_copy(update={key: value for key, value in budgets.items() if key not in lifted})


def _deferred(prepared: PreparedRun, changed: Collection[str] | None) -> tuple[str, ...]:
    """Return the changed settings that a running batch cannot take up.

    Raises `Refusal` if the digest covers one, since the batch would not run as it was authorized.
    """
    slug, state = prepared.layout.slug, prepared.recorded
    deferred = tuple(key for key in changed or () if key not in LIVE)
    names = [f"`{key}`" for key in deferred if key in AUTHORIZED]
    if changed is None and state and replace(prepared, plan=state.plan).digest != state.digest:
        names = ["its settings"]  # An older release runs it.
    if names:
        action = f"Stop it with `laneway stop {slug}`, which loses no work. Then run `{run_command(slug)}`."
        raise Refusal(Reason.BATCH_ACTIVE, f"A running batch cannot change {listed(names)}.", action)
    return deferred


def _with_settings(run: RunStarted, prepared: PreparedRun, deferred: Collection[str]) -> RunStarted:
    """Return the last run's record from now on. Its `strictness` stays, for the next run's warnings."""
    kept = {key: value for key, value in json.loads(run.settings or "{}").items() if key in deferred}
    return replace(
        run,
        max_parallel=prepared.settings.max_parallel,
        flags=json.dumps(prepared.flags),
        settings=json.dumps(json.loads(stored_settings(prepared)) | kept),
        budgets=budget_flags(prepared),
    )
