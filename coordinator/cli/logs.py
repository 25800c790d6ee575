"""`laneway logs`."""

import json
import sys
from dataclasses import asdict, dataclass

import click

from coordinator.batch.lookup import open_batch, task_named
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.output import json_option
from coordinator.views.history import History, TaskTimeline
from coordinator.views.styles import Styled, Tone, render, wants_colour
from coordinator.views.terminal.logs import Log, LogReader, logs_of, transcript
from coordinator.views.terminal.streams import say, send


@dataclass(frozen=True)
class ShownLog:
    kind: str
    attempt: int | None
    title: str
    path: str
    text: str = ""


@dataclass(frozen=True)
class ShownLogs:
    task_id: str
    logs: tuple[ShownLog, ...] = ()


@click.command(epilog="Example: laneway logs parser cli-carets -f")
@slug_argument
@task_argument("task")
@click.option("-f", "--follow", is_flag=True, help="Go on until the task lands or parks, or the run ends.")
@json_option
def logs(slug: str, task: str, follow: bool, as_json: bool) -> None:
    """Show what a task's agent, checks and reviewers printed, in its lane and in the queue."""
    if follow and as_json:
        raise click.UsageError("--json is one document, which cannot follow. Try `laneway status --events`.")
    history = History()
    with open_batch(slug, None, history.on_event) as journal:
        task_named(journal.state, task)
        timeline, colour = history.timelines[task], wants_colour(sys.stdout)
        try:
            if as_json:
                _write_json(task, logs_of(journal.layout, task), timeline)
                return
            for item in transcript(journal, task, timeline, follow=follow):
                if isinstance(item, Log):
                    title = Styled(f"==> {item.title(timeline)}", Tone.BUSY)
                    print(render([[title]], colour=colour), flush=follow)
                else:
                    print(item, flush=follow)
            sys.stdout.flush()
        except BrokenPipeError:
            send(sys.stdout, "\n")  # `head` or a pager has read enough, which is no error.
        if not logs_of(journal.layout, task):
            say(f"{task} has no logs: nothing has run for it in this clone.")


def _write_json(task: str, found: list[Log], timeline: TaskTimeline) -> None:
    """Write it piece by piece, since a task's logs together can be far larger than one."""
    write = sys.stdout.write
    write(json.dumps(asdict(ShownLogs(task))).removesuffix("]}"))
    for number, log in enumerate(found):
        about = json.dumps(asdict(ShownLog(log.kind, log.attempt, log.title(timeline), str(log.path))))
        write(f"{',' * bool(number)}\n  " + about.removesuffix('"}'))
        for line in LogReader().lines(log):
            write(json.dumps(f"{line}\n")[1:-1])
        write('"}')
    print("\n]}", flush=True)
