"""`laneway init`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from coordinator.cli.output import json_option, show_json
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.starter.first_files import EXAMPLE, SuitePlace, write_first_files
from coordinator.views.terminal.streams import say, show
from lanes.git.location import current_folder
from lanes.text import one_line

_PLACES: dict[SuitePlace, str] = {
    "task": "in each task's checks: agents hear of a failure at once. For a suite of seconds.",
    "commit": "on every commit, before it lands. For a suite of up to a few minutes.",
    "final": "once, at the end. A failure is traced to its commit, which has landed by then.",
}


@click.command(epilog="Example: laneway init")
@click.option(
    "--suite",
    type=click.Choice(list(_PLACES)),
    help="Where the whole test suite runs: in each task's checks, on every commit, or in the final sweep."
    " A terminal is asked.  [default: commit]",
)
@json_option
def init(suite: SuitePlace | None, as_json: bool) -> None:
    """Write a commented laneway.toml that fits this repository, and an example plan.

    It knows the usual tools of Python, Node, Rust, Go and Java, and make. It overwrites nothing, and runs
    nothing.
    """
    can_ask = not (suite or as_json) and sys.stdin.isatty() and sys.stderr.isatty()
    files = write_first_files(current_folder(), os.environ, _ask if can_ask else lambda _: suite or "commit")
    if as_json:
        show_json(files)
        return
    for name in files.written:
        fit = f", fitted to {' and '.join(files.toolchains)}" if files.toolchains else ""
        show(f"Wrote {os.path.relpath(Path(files.root, name))}{fit if name == SETTINGS_FILE else ''}")
    for name in files.kept:
        show(f"Kept {os.path.relpath(Path(files.root, name))}, which was there already")
    for warning in files.warnings:
        say(f"warning: {warning}")
    show(f"Next: read {SETTINGS_FILE}, then run `laneway doctor` and `laneway plan {EXAMPLE}`.")


def _ask(commands: Sequence[str]) -> SuitePlace:
    say(f"Where should the whole test suite run? It is: {one_line(' && '.join(commands), 200)}")
    for name, meaning in _PLACES.items():
        say(f"  {name:6}  {meaning}")
    place: SuitePlace = click.prompt("Suite", "commit", type=click.Choice(list(_PLACES)), err=True)
    return place
