"""`laneway plan`."""

import sys
from dataclasses import replace
from functools import partial

import click

from coordinator.actions.rehearsal import CheckOutcome, Rehearsal, rehearse
from coordinator.cli.arguments import slug_argument
from coordinator.cli.flags import CommandWithSettings, given_settings, setting_flags
from coordinator.cli.output import json_option, show_json
from coordinator.cli.scratch_checks import evidence, until_signal
from coordinator.preparation.preflight import check_plan
from coordinator.preparation.prepared_run import PreparedRun, prepare_run
from coordinator.views.forecast import forecast_of
from coordinator.views.graph_layout import mermaid
from coordinator.views.styles import wants_colour
from coordinator.views.terminal.plan_text import plan_text
from coordinator.views.terminal.streams import say, send, show
from lanes.text import one_line

_LAST_LINES = 2
_NO_WARNING = "Every task's checks start, and fail. Read above whether that is only because it is not done."


@click.command(cls=CommandWithSettings, epilog="Example: laneway plan parser --max-parallel 4")
@slug_argument
@click.option("--mermaid", "as_mermaid", is_flag=True, help="Print only the dependency graph, for Mermaid.")
@click.option(
    "--rehearse", is_flag=True, help="Also run setup and every check on the base, in a scratch checkout."
)
@json_option
@setting_flags()
def plan(slug: str, as_mermaid: bool, rehearse: bool, as_json: bool, **flags: object) -> None:
    """Validate a plan, and show its digest, what can run together and why the rest cannot.

    It also says what `run` would refuse. It needs no host, and writes nothing to the repository.
    """
    if as_mermaid and (as_json or rehearse):
        other = "--json" if as_json else "--rehearse"
        raise click.UsageError(f"--mermaid and {other} both want standard output. Pass one of them.")
    prepared = prepare_run(slug, given_settings(flags))
    check_plan(prepared)
    if as_json:
        rehearsal = _rehearse(prepared) if rehearse else None
        show_json(replace(forecast_of(prepared), rehearsal=rehearsal))
    elif as_mermaid:
        tasks = prepared.plan.as_written()
        drawn = {task.id for task in tasks}
        clashes = {
            batch_task.task_id: [
                clash for clash in batch_task.clashes + batch_task.meets if clash.other in drawn
            ]
            for batch_task in forecast_of(prepared).children
            if batch_task.task_id in drawn
        }
        show(mermaid(tasks, clashes=clashes))
    else:
        send(sys.stdout, f"{plan_text(prepared, colour=wants_colour(sys.stdout))}\n")
        if rehearse:
            show(_rehearsal_text(_rehearse(prepared)))


def _rehearse(prepared: PreparedRun) -> Rehearsal:
    say("Rehearsing: set-up and every check run on the base, in a scratch checkout.")
    return until_signal(partial(rehearse, prepared))


def _rehearsal_text(rehearsal: Rehearsal) -> str:
    lines = ["", f"Rehearsal on {rehearsal.base[:12]}", *evidence(rehearsal.setup_failure)]
    for check in rehearsal.checks:
        outcome, owner = check.outcome.replace("_", " "), check.owner
        lines.append(f"  {outcome:12} {check.seconds:6.1f} s  {owner}: {one_line(check.command)}")
        is_failed_guard_check = check.outcome is CheckOutcome.FAILS and not check.task_id
        if is_failed_guard_check or check.outcome is CheckOutcome.CANNOT_START:
            lines += evidence(check.detail, check.log)
        elif check.outcome is CheckOutcome.FAILS:
            # Only a reader can tell whether it fails for the right reason.
            output = (check.detail or "").splitlines()[1:]
            lines += (f"    {one_line(line)}" for line in list(filter(str.strip, output))[-_LAST_LINES:])
    warnings = [f"Warning: {warning}" for warning in rehearsal.warnings]
    return "\n".join([*lines, *(warnings or [_NO_WARNING])])
