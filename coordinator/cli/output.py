"""How commands print: `--json`, `--events`, and when the live view has the terminal to itself."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

import click

from coordinator.batch.events import Event
from coordinator.batch.journal import Listener
from coordinator.batch.state import BatchState
from coordinator.views.machine.event_lines import event_line
from coordinator.views.terminal.streams import show, try_send
from kernel.eventlog import Entry

_HELP = "Print one JSON document and nothing else."
json_option = click.option("--json", "as_json", is_flag=True, help=_HELP)


def show_json(document: object) -> None:
    """A dataclass, wherever in `document` it is, becomes an object."""
    show(json.dumps(document, indent=2, default=dataclasses.asdict))


def show_result(as_json: bool, document: object, lines: Iterable[str]) -> None:
    """Print `document` for a program, or `lines` for a person."""
    if as_json:
        show_json(document)
    else:
        show("\n".join(lines))


events_option = click.option(
    "--events", is_flag=True, help="Print each event as a line of JSON, and nothing else."
)


def refuse_both(events: bool, as_json: bool) -> None:
    if events and as_json:
        raise click.UsageError("--events and --json both want standard output. Pass one of them.")


def with_events(listener: Listener) -> Listener:
    def on_event(entry: Entry[Event], state: BatchState) -> None:
        try_send(sys.stdout, event_line(entry))
        listener(entry, state)

    return on_event


def may_be_live(events: bool) -> bool:
    """Whether to draw the live view. It must not cover other output, or what someone is typing."""
    from coordinator.debug_log import is_verbose  # A plain `status` starts faster without it.

    with suppress(OSError):
        if os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp():
            return False
    return not (is_verbose() or (events and sys.stdout.isatty()))
