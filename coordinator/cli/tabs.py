"""`laneway tabs`."""

import os
import shlex
import sys

import click

from coordinator.batch.lookup import open_batch
from coordinator.cli.arguments import slug_argument
from coordinator.cli.output import json_option, show_result
from coordinator.views.terminal.tabs import MAX_PARKED, Tabs, Window
from coordinator.views.wording import count
from lanes.text import listed


@click.command(epilog="Example: laneway tabs parser")
@slug_argument
@json_option
def tabs(slug: str, as_json: bool) -> None:
    """Open a tmux window for the live view, and one for each task that is running or parked.

    While the live view's window is open, tasks that start later get theirs too. Windows only show, so
    closing one changes nothing. Outside tmux, they open in a session of their own.
    """
    with open_batch(slug, None) as journal:
        windows = Tabs.for_caller(journal.layout)
        opened = windows.open([Window(None), *windows.wanted(journal.state)])
        left_out = windows.parked(journal.state)[MAX_PARKED:]
    lines = [f"Opened {listed(opened)}." if opened else "Every window is open already."]
    if left_out:
        lines.append(f"{count(len(left_out), 'more parked task')} got no window: {listed(left_out, 5)}")
    attach = None if os.environ.get("TMUX") else ["tmux", "attach-session", "-t", windows.session]
    if attach and not as_json and sys.stdin.isatty() and sys.stdout.isatty():
        os.execvp(attach[0], attach)
    command = attach and shlex.join(attach)
    lines += [f"To see them: {command}"] if command else []
    show_result(as_json, {"opened": opened, "attach_command": command}, lines)
