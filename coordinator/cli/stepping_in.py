"""`laneway tell` and `take`."""

import os
import shlex
import signal
import subprocess
import sys

import click

from coordinator.actions import stepping_in
from coordinator.batch.lookup import whole_id
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.next_run import carry_on, run_option
from coordinator.cli.output import json_option, show_result
from coordinator.views.terminal.streams import say, show
from lanes.git.program import without_repository


@click.command(epilog="Example: laneway tell parser cli-carets 'Use the lexer that is there already.'")
@slug_argument
@task_argument("task", required=False, callback=None)  # With --all it is the text.
@click.argument("text", required=False)
@click.option("--all", "to_all", is_flag=True, help="In place of TASK: every task that has not landed.")
@run_option
@json_option
def tell(slug: str, task: str | None, text: str | None, to_all: bool, start: bool, as_json: bool) -> int:
    """Interrupt a task's agent, and start it again with TEXT. It keeps its files, and has not failed."""
    if task is None or to_all == (text is not None):
        raise click.UsageError("Give TASK and TEXT, or --all and TEXT.")
    if text is None:
        report = stepping_in.tell_all(slug, text=task)
        said = "Every task that has not landed gets this. One that is parked stays so until it is retried."
    else:
        task = whole_id(slug, task)
        report, said = stepping_in.tell(slug, task, text), f"The next attempt of {task} starts with this."
    return carry_on(report, said, start=start, as_json=as_json)


@click.command(epilog="Example: laneway take parser cli-carets")
@slug_argument
@task_argument("task")
@json_option
def take(slug: str, task: str, as_json: bool) -> None:
    """Stop a task's agent, and on a terminal open its conversation in the lane. Other tasks go on."""
    taken = stepping_in.take(slug, task)
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        show_result(as_json, taken, [taken.lane])  # Nothing else, for `cd "$(laneway take …)"`.
        if as_json:
            return
    else:
        show(f"{task} is yours, in {taken.lane}")
        if taken.conversation:
            _converse(taken)
    if taken.conversation:
        say(f"Its conversation: cd {shlex.quote(taken.lane)} && {shlex.join(taken.conversation)}")
    say(f"To have your files checked and landed: {taken.recovery_action}")
    if not taken.manual:
        say(f"To give it back to the agent: laneway retry {slug} {task} --note 'TEXT'")


def _converse(taken: stepping_in.Taken) -> None:
    # Ctrl-C is for the agent. Unlike ignoring the signal, a handler is not inherited.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        env = {**without_repository(os.environ), "PWD": taken.lane}
        subprocess.run(taken.conversation, cwd=taken.lane, env=env, check=False)
    except OSError as error:
        say(f"`{taken.conversation[0]}` cannot be started: {error.strerror}")
    finally:
        signal.signal(signal.SIGINT, earlier)
