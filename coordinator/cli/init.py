"""`laneway init`."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from coordinator.cli.flags import agent_flags, given_settings, tries_option
from coordinator.cli.output import json_option, show_json
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.starter.first_files import EXAMPLE, FirstFiles, SuitePlace, write_first_files
from coordinator.starter.refining import Refined, Refiner
from coordinator.views.terminal.streams import has_person, say, show
from coordinator.views.wording import cost_note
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
@click.option(
    "--refine",
    is_flag=True,
    help="Have an agent propose setup and the checks, and put those that pass in a new checkout into"
    " laneway.toml.",
)
@tries_option("With --refine: how often the agent may answer.")
@json_option
@agent_flags
def init(suite: SuitePlace | None, refine: bool, tries: int, as_json: bool, **flags: object) -> None:
    """Write a commented laneway.toml that fits this repository, and an example plan.

    It knows the usual tools of Python, Node, Rust, Go and Java, and make. Without --refine it overwrites
    nothing, and runs nothing.
    """
    given, cwd = given_settings(flags), current_folder()
    if given.given() and not refine:
        raise click.UsageError("The agent's flags are for --refine. Pass that too, or leave them out.")
    can_ask = not (suite or as_json or refine) and has_person()
    files = write_first_files(cwd, os.environ, _ask if can_ask else lambda _: suite or "commit")
    if not as_json:
        _show_files(files, is_refining=refine)
    refined = Refiner(given, cwd, os.environ, tries=tries, say=say).refine(suite) if refine else None
    if as_json:
        show_json(dataclasses.asdict(files) | {"refined": refined})
        return
    if refined:
        show("\n".join(_refined_lines(refined)))
    show(f"Next: read {SETTINGS_FILE}, then run `laneway doctor` and `laneway plan {EXAMPLE} --rehearse`.")


def _show_files(files: FirstFiles, *, is_refining: bool) -> None:
    for name in files.written:
        fit = f", fitted to {' and '.join(files.toolchains)}" if files.toolchains else ""
        show(f"Wrote {os.path.relpath(Path(files.root, name))}{fit if name == SETTINGS_FILE else ''}")
    for name in files.kept:
        if not (is_refining and name == SETTINGS_FILE):
            show(f"Kept {os.path.relpath(Path(files.root, name))}, which was there already")
    for warning in files.warnings:
        if not (is_refining and "--refine" in warning):
            say(f"warning: {warning}")


def _refined_lines(refined: Refined) -> Iterator[str]:
    yield f"These passed in a new checkout, and are in {SETTINGS_FILE}{cost_note(refined.cost_usd)}:"
    setup = (refined.setup,) if refined.setup else ()
    kept = {"setup": setup, "guard_checks": refined.guard_checks, "final_checks": refined.final_checks}
    for key, commands in kept.items():
        yield from (f"  {key:12}  {one_line(command)}" for command in commands)
    yield from (f"Left left: {left.why.splitlines()[0]}" for left in refined.left_out)
    yield from (f"No longer a check: {one_line(command)}" for command in refined.removed)
    yield from (f"Note: {note}" for note in refined.notes)


def _ask(commands: Sequence[str]) -> SuitePlace:
    say(f"Where should the whole test suite run? It is: {one_line(' && '.join(commands), 200)}")
    for name, meaning in _PLACES.items():
        say(f"  {name:6}  {meaning}")
    place: SuitePlace = click.prompt("Suite", "commit", type=click.Choice(list(_PLACES)), err=True)
    return place
