"""`laneway retry`, `approve`, `skip`, `stop` and `abandon`."""

import click

from coordinator.actions import decisions
from coordinator.actions.retry import retry as retry_tasks
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.next_run import carry_on
from coordinator.cli.output import json_option, show_result
from coordinator.plan import batch_branch
from coordinator.views.terminal.streams import show


@click.command(epilog="Example: laneway retry parser cli-carets --note 'Columns count from 1.'")
@slug_argument
@task_argument("task", required=False)
@click.option("--all", "everything", is_flag=True, help="Every parked task.")
@click.option("--note", default="", help="Text for the agent: a hint, or the answer to its question.")
@click.option("--as-is", is_flag=True, help="Check the lane's files as they are, and start no agent.")
@json_option
def retry(slug: str, task: str | None, everything: bool, note: str, as_is: bool, as_json: bool) -> None:
    """Let a parked task, and those that wait for it, run again. Its lane keeps its files."""
    if everything == (task is not None):
        raise click.UsageError("Name one task, or pass --all.")
    report = retry_tasks(slug, task, note=note, as_is=as_is)
    done = "goes to the checks as it is" if as_is else "can run again"
    carry_on(report, f"{task or 'Every parked task'} {done}.", as_json=as_json)


@click.command(epilog="Example: laneway approve parser migrate-schema")
@slug_argument
@task_argument("task")
@json_option
def approve(slug: str, task: str, as_json: bool) -> None:
    """Let a critical task run, or let a task's change to protected lines land."""
    carry_on(decisions.approve(slug, task), f"{task} is approved.", as_json=as_json)


@click.command(epilog="Example: laneway skip parser cli-carets")
@slug_argument
@task_argument("task")
@json_option
def skip(slug: str, task: str, as_json: bool) -> None:
    """Give up a task and its dependents. Its lane stays, and `retry` brings it back."""
    carry_on(decisions.skip(slug, task), f"{task} is skipped, with whatever depends on it.", as_json=as_json)


@click.command(epilog="Example: laneway stop parser")
@slug_argument
@json_option
def stop(slug: str, as_json: bool) -> None:
    """Stop a running batch, and wait until it has ended. Half-done work stays in its lanes."""
    report = decisions.stop(slug)
    show(report.to_json() if as_json else f"{slug} is not running: {report.state}.")


@click.command(epilog="Example: laneway abandon parser")
@slug_argument
@json_option
def abandon(slug: str, as_json: bool) -> None:
    """Retire a batch, so that SLUG can start again. Its branches are renamed, and its lanes stay."""
    from coordinator.actions.abandon import abandon

    abandoned = abandon(slug)
    lines = [f"{old} is now {new}" for old, new in abandoned.branches.items()]
    lines.append(f"Its journal and logs are in {abandoned.state}\n{slug} can start again.")
    if kept := abandoned.branches.get(branch := batch_branch(slug)):
        lines.append(f"To carry on from what has landed instead, first run: git branch {branch} {kept}")
    show_result(as_json, abandoned, lines)
