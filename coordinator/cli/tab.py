"""The program in a window of `laneway tabs`: `python -I -m coordinator.cli.tab SLUG TASK`.

With an empty TASK it shows the live view, and opens the windows of children that start later.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import click
import trio

from coordinator.batch.journal import Journal
from coordinator.batch.lookup import child_named, current_report, open_batch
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
        lane = _follow_child(journal, tabs, task_id)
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
                    run, known = journal.state.run, {each for each in known if each.is_parked}
                    run_started.set()
                # A window that the person has closed stays closed.
                if new := [each for each in wanted if each not in known]:
                    tabs.open(new)
                known = set(wanted)
                await wakeup_pipe.wait()


def _follow_child(journal: Journal, tabs: Tabs, task_id: str) -> str | None:
    """Show its logs for as long as it runs. Returns its lane, if it is then parked and needs a shell."""
    child_named(journal.state, task_id)
    while True:
        ran = subprocess.run([*_LANEWAY, "logs", journal.layout.slug, task_id, "--follow"])
        report = current_report(journal)
        if ran.returncode or Window(task_id) not in tabs.wanted(journal.state):
            break
        click.clear()  # It was retried at once.
    child = next((each for each in report.children if each.task_id == task_id), None)
    if not (child and child.state is ChildState.NEEDS_HUMAN and child.lane and Path(child.lane).is_dir()):
        return None
    if not tabs.become_parked(task_id):
        return None
    show(f"\n{task_id} is parked: {child.reason}\n{child.detail or ''}\nNext: {child.recovery_action}")
    show("This shell is in its lane. What you change here is a part of its next attempt.")
    return child.lane


if __name__ == "__main__":
    sys.exit(run_program(_tab, "laneway"))
