"""The program in a window of `laneway tabs`: `python -I -m coordinator.cli.tab SLUG TASK`.

With an empty TASK it shows the live view, and opens the windows of tasks that start later.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import click
import trio

from coordinator.batch.journal import Journal
from coordinator.batch.lookup import current_report, open_batch, task_named
from coordinator.batch.state import ChildState
from coordinator.cli.error_handler import run_program
from coordinator.views.terminal.streams import show
from coordinator.views.terminal.tabs import Tabs, Window

_LANEWAY = (sys.executable, "-I", "-c", "from coordinator.cli.main import laneway; laneway()")


@click.command
@click.argument("slug")
@click.argument("task_id")
def _tab(slug: str, task_id: str) -> None:
    with open_batch(slug, None) as journal:
        tabs = Tabs.for_caller(journal.layout)
        if not task_id:
            trio.run(_live_view, journal, tabs)
        lane = _follow_task(journal, tabs, task_id)
    if lane:
        os.chdir(lane)
        shell = os.environ.get("SHELL") or "/bin/sh"
        os.execvp(shell, [shell])


async def _live_view(journal: Journal, tabs: Tabs) -> NoReturn:
    """It shows each run in turn, and the summary in between."""
    run_started = trio.Event()

    async def show_runs() -> NoReturn:
        nonlocal run_started
        while True:
            run_started = trio.Event()
            click.clear()
            await trio.run_process(
                [*_LANEWAY, "status", journal.layout.slug, "--watch"], stdin=None, check=False
            )
            show("This window shows the next run too. Ctrl-C closes it.")
            await run_started.wait()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(show_runs)
        with journal.wakeup_pipe() as wakeup_pipe:
            run, known = journal.state.run, set[Window]()
            while True:
                journal.catch_up()
                wanted = tabs.wanted(journal.state)
                if journal.state.run is not run:
                    run, known = journal.state.run, {window for window in known if window.is_parked}
                    run_started.set()
                # A window that the person has closed stays closed.
                if new := [window for window in wanted if window not in known]:
                    tabs.open(new)
                known = set(wanted)
                await wakeup_pipe.wait()


def _follow_task(journal: Journal, tabs: Tabs, task_id: str) -> str | None:
    """Show its logs for as long as it runs. Returns its lane, if it is then parked and needs a shell."""
    task_named(journal.state, task_id)
    while True:
        ran = subprocess.run([*_LANEWAY, "logs", journal.layout.slug, task_id, "--follow"])
        report = current_report(journal)
        if ran.returncode or Window(task_id) not in tabs.wanted(journal.state):
            break
        click.clear()  # It was retried at once.
    task = next((task for task in report.children if task.task_id == task_id), None)
    if not (task and task.state is ChildState.NEEDS_HUMAN and task.lane and Path(task.lane).is_dir()):
        return None
    if not tabs.become_parked(task_id):
        return None
    show(f"\n{task_id} is parked: {task.reason}\n{task.detail or ''}\nNext: {task.recovery_action}")
    show("This shell is in its lane. What you change here is a part of its next attempt.")
    return task.lane


if __name__ == "__main__":
    sys.exit(run_program(_tab, "laneway"))
