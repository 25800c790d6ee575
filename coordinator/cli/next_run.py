"""What follows a decision: the running batch carries it out, or the next run, which `--run` starts."""

import click

from coordinator.batch.report import Report
from coordinator.plan import run_command
from coordinator.refusal import State
from coordinator.views.terminal.streams import say, show

run_option = click.option(
    "--run", "start", is_flag=True, help="Start the run at once, unless one is running."
)


def carry_on(
    report: Report, done: str, *, start: bool = False, as_json: bool = False, yes: bool = False
) -> int:
    """Say what was done and how the batch continues, or continue it. Returns the exit status."""
    slug, is_running = report.initiative or "", report.state is State.RUNNING
    if start and not is_running:
        say(done)
        return start_run(slug, as_json=as_json, yes=yes)
    next_step = "The running batch takes it from here." if is_running else f"Next: {run_command(slug)}"
    show(report.to_json() if as_json else f"{done}\n{next_step}")
    return 0


def start_run(slug: str, *, as_json: bool, yes: bool) -> int:
    """Do as `laneway run` does, and return its exit status."""
    from coordinator.cli.run import run

    parent = click.get_current_context()
    with run.make_context("run", [slug, *["--json"] * as_json, *["--yes"] * yes], parent) as context:
        return int(run.invoke(context))
