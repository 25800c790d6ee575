"""`laneway state`."""

from pathlib import Path

import click

from coordinator.actions.saved_state import restore_state, save_state
from coordinator.cli.arguments import slug_argument
from coordinator.views.terminal.streams import say, show


@click.group(epilog="Example: laneway state save parser parser.zip")
def state() -> None:
    """Move a batch to another clone, with its parked work, notes and approvals."""


@state.command(epilog="Example: laneway state save parser parser.zip")
@slug_argument
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def save(slug: str, file: Path) -> None:
    """Write a batch that is not running to FILE: its branches, records and logs."""
    save_state(slug, file)
    show(f"Wrote {file}")


@state.command(epilog="Example: laneway state restore parser parser.zip")
@slug_argument
@click.argument("file", type=click.Path(path_type=Path))
def restore(slug: str, file: Path) -> None:
    """Take a saved batch into this clone. FILE holds authorized commands, so it must be your own."""
    for warning in restore_state(slug, file).warnings:
        say(f"warning: {warning}")
    show(f"Restored {slug}.\nNext: laneway status {slug}")
