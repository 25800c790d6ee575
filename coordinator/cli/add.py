"""`laneway add`."""

import click

from coordinator.actions.apply import apply, flags_for_apply
from coordinator.batch.report import Report
from coordinator.cli.arguments import slug_argument
from coordinator.cli.next_run import carry_on, run_option, start_run
from coordinator.cli.output import json_option, show_result
from coordinator.cli.run import ask_instead, yes_option
from coordinator.importing.one_task import Added, take_back
from coordinator.importing.one_task import add as add_task
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from coordinator.views.terminal.streams import say
from lanes.text import one_line


@click.command(epilog='Example: laneway add parser "Give every lexer error a line number." --run')
@slug_argument
@click.argument("goal")
@click.option("--id", "task_id", metavar="ID", help="The task's id. By default, the goal's first words.")
@click.option("--scope", multiple=True, metavar="PATH", help="What it may change. Repeatable.")
@click.option("--check", "checks", multiple=True, metavar="CMD", help="What must pass. Repeatable.")
@click.option("--after", multiple=True, metavar="TASK", help="A task that must land first. Repeatable.")
@yes_option
@run_option
@json_option
def add(
    slug: str,
    goal: str,
    task_id: str | None,
    scope: tuple[str, ...],
    checks: tuple[str, ...],
    after: tuple[str, ...],
    yes: bool,
    start: bool,
    as_json: bool,
) -> int:
    """Add a task with this GOAL to the plan SLUG, which is made if there is none.

    Without --check, the project's test suite decides. Without --scope, the task grows into the paths of the
    setting grow_into. If the batch has been started, it asks as `apply` does, and a running batch takes the
    task up.
    """
    added = add_task(slug, goal, task_id=task_id, scope=scope, checks=checks, after=after)
    done = f"Added {added.task_id} to {added.path}."
    if not added.appended:
        done = f"{added.path} has this task already, as {added.task_id}. Another --id adds it again."
    elif added.checks and not checks:
        done += f" It must pass: {one_line('; '.join(added.checks), 400)}"
    if added.has_batch:
        return carry_on(_authorize(added, yes=yes), done, start=start, as_json=as_json)
    if start:
        say(done)
        return start_run(slug, as_json=as_json, yes=yes)
    show_result(as_json, added, [done, f"Next: {run_command(slug)}"])
    return 0


def _authorize(added: Added, *, yes: bool) -> Report:
    """Apply the plan. A task that is refused leaves the file, or the next --yes would authorize it unseen."""
    slug = added.initiative
    try:
        try:
            return apply(slug, yes=yes)
        except Refusal as refusal:
            shown = ask_instead(refusal, slug, flags_for_apply(slug, Settings()), has_answer=yes)
            return apply(slug, approve_digest=shown.digest)
    except click.Abort:
        take_back(added)
        raise
    except Refusal as refusal:
        if take_back(added):
            if refusal.reason is Reason.PLAN_CHANGED and "--approve-digest" in refusal.recovery_action:
                refusal.recovery_action = "Run this on a terminal, which asks, or pass --yes."
            refusal.recovery_action = f"Nothing was added. {refusal.recovery_action}"
        raise
