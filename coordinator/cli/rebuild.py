"""`laneway sync`, `drop` and `revise`."""

import click

from coordinator.actions import rebuild
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.next_run import carry_on, run_option
from coordinator.cli.output import json_option


@click.command(epilog="Example: laneway sync parser origin/main --run")
@slug_argument
@click.argument("ref", required=False)
@run_option
@json_option
def sync(slug: str, ref: str | None, start: bool, as_json: bool) -> int:
    """Rebuild the batch on REF, by default the branch that it began from. Every commit is checked again."""
    report = rebuild.sync(slug, ref)
    done = f"{slug} is to be rebuilt on {ref or report.base_ref or 'your branch'}."
    return carry_on(report, done, start=start, as_json=as_json)


@click.command(epilog="Example: laneway drop parser cli-carets --run")
@slug_argument
@task_argument("task")
@click.option("--with-dependents", is_flag=True, help="Also take off the landed tasks that depend on it.")
@run_option
@json_option
def drop(slug: str, task: str, with_dependents: bool, start: bool, as_json: bool) -> int:
    """Take a landed task, or a commit of your own, off the branch. `retry` brings a task back."""
    report = rebuild.drop(slug, task, with_dependents=with_dependents)
    return carry_on(report, f"{task} is to be dropped.", start=start, as_json=as_json)


@click.command(epilog="Example: laneway revise parser cli-carets --note 'Count columns from 1.' --run")
@slug_argument
@task_argument("task")
@click.option(
    "--note", default="", help="What to change. Leave it out if you have edited the task in the plan."
)
@run_option
@json_option
def revise(slug: str, task: str, note: str, start: bool, as_json: bool) -> int:
    """Send a landed task back to its agent. It ends as one commit again."""
    report = rebuild.revise(slug, task, note=note)
    done = f"{task} is to be revised." + (
        "" if note else f" Authorize its new text with `laneway apply {slug}`."
    )
    return carry_on(report, done, start=start, as_json=as_json)
