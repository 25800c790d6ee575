"""`laneway status`. Unless it watches, it loads none of trio, rich and pydantic."""

import sys
from functools import partial

import click

from coordinator.actions.status import all_statuses
from coordinator.batch.journal import Journal, Listener
from coordinator.batch.lookup import current_report, open_batch
from coordinator.batch.merged import with_merge
from coordinator.cli.arguments import optional_slug_argument
from coordinator.cli.output import (
    events_option,
    json_option,
    may_be_live,
    refuse_both,
    show_json,
    with_events,
)
from coordinator.refusal import State
from coordinator.views.branch_facts import branch_facts
from coordinator.views.history import History
from coordinator.views.styles import render, wants_colour
from coordinator.views.terminal.background_output import write_in_background
from coordinator.views.terminal.streams import send
from coordinator.views.terminal.summary import can_push, headline, report_now, summary


@click.command(epilog="Example: laneway status parser --watch")
@optional_slug_argument
@click.option("--watch", is_flag=True, help="Show the live view until the run ends. Ctrl-C ends only this.")
@events_option
@json_option
def status(slug: str | None, watch: bool, events: bool, as_json: bool) -> None:
    """Show where the batch SLUG stands, or list the repository's batches."""
    refuse_both(events, as_json)
    if slug is None:
        if watch or events:
            raise click.UsageError("--watch and --events need a SLUG. `laneway status` lists the batches.")
        _list_batches(as_json)
        return
    if watch:
        write_in_background()
    history = History()
    with open_batch(slug, None, with_events(history.on_event) if events else history.on_event) as journal:
        if watch and current_report(journal).state is State.RUNNING:
            _watch(journal, history, events)
        report = with_merge(journal.layout, journal.state, report_now(journal, history))
    if as_json:
        send(sys.stdout, f"{report.to_json()}\n")
    elif not events:
        facts, offer_pr = branch_facts(journal.layout, journal.state), can_push(journal, report)
        text = summary(report, history, facts, colour=wants_colour(sys.stdout), offer_pr=offer_pr)
        send(sys.stdout, f"{text}\n")


def _list_batches(as_json: bool) -> None:
    reports = all_statuses()
    if as_json:
        show_json({"batches": reports})
    else:
        text = render(map(headline, reports), colour=wants_colour(sys.stdout))
        send(sys.stdout, f"{text or 'No batch has been started in this repository.'}\n")


def _watch(journal: Journal, history: History, events: bool) -> None:
    import trio

    from coordinator.views.terminal.watch import follow, with_progress

    async def work(listener: Listener) -> None:
        await follow(journal, with_events(listener) if events else listener)

    trio.run(partial(with_progress, work, history, may_be_live=may_be_live(events)))
