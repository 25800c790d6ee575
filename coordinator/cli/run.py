"""`laneway run`, which is also `start_unattended_batch`."""

import gc
import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from coordinator.batch.journal import Listener
from coordinator.batch.lookup import open_batch
from coordinator.batch.report import Report
from coordinator.cli.arguments import slug_argument
from coordinator.cli.flags import CommandWithSettings, given_settings, setting_flags
from coordinator.cli.output import events_option, json_option, may_be_live, refuse_both, with_events
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from coordinator.views.branch_facts import branch_facts
from coordinator.views.history import History
from coordinator.views.styles import render, wants_colour
from coordinator.views.terminal.background_output import give_up_on_readers_after, write_in_background
from coordinator.views.terminal.progress import opening_line
from coordinator.views.terminal.streams import has_person, say, send
from coordinator.views.terminal.summary import can_push, headline, summary

if TYPE_CHECKING:
    from coordinator.preparation.prepared_run import PreparedRun


yes_option = click.option("--yes", is_flag=True, help="Authorize the plan without a prompt, whatever it is.")
approve_digest_option = click.option(
    "--approve-digest", metavar="DIGEST", help="Authorize only the plan with this digest."
)


@click.command(
    cls=CommandWithSettings, epilog="Example: laneway run parser --max-parallel 4 --host claude-code"
)
@slug_argument
@yes_option
@approve_digest_option
@click.option("--lane-offers", type=Path, metavar="FILE", help="The lanes that an external steward has made.")
@events_option
@json_option
@setting_flags()
def run(
    slug: str,
    yes: bool,
    approve_digest: str | None,
    lane_offers: Path | None,
    events: bool,
    as_json: bool,
    **flags: object,
) -> int:
    """Start the batch for the plan docs/initiatives/SLUG.toml, or resume it.

    It shows the plan and asks once. After `laneway init`, it needs no flag. `laneway run` and
    `start_unattended_batch` are the same command.
    """
    write_in_background()
    _end_as_on_ctrl_c()
    refuse_both(events, as_json)
    settings = given_settings(flags)
    say(opening_line())
    # Only now, since importing these takes as long as all that came before.
    import trio

    from coordinator.running.run import run_batch
    from coordinator.running.stopping import signalled
    from coordinator.views.terminal.watch import with_progress

    gc.freeze()  # What the imports made stays, so the collector need not search it.
    give_up_on_readers_after(signalled)

    async def start(digest: str | None, head: str | None, listener: Listener) -> Report:
        return await run_batch(
            slug,
            settings,
            yes=yes,
            approve_digest=digest,
            approve_head=head,
            lane_offers=lane_offers,
            on_event=with_events(listener) if events else listener,
            stop_on_signals=True,
        )

    watched = partial(with_progress, history=History(), may_be_live=may_be_live(events))
    try:
        report: Report = trio.run(watched, partial(start, approve_digest, None))
    except Refusal as refusal:
        shown = ask_instead(refusal, slug, settings, has_answer=bool(yes or approve_digest))
        # Everything is read again, and must still be what was shown.
        report = trio.run(watched, partial(start, shown.digest, shown.head))
    if as_json:
        send(sys.stdout, f"{report.to_json()}\n")
    elif not events:
        _show_summary(slug, report)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        _add_to_step_summary(slug, report, Path(path))
    return report.exit_status


def _end_as_on_ctrl_c() -> None:
    """Until the batch handles SIGTERM and SIGHUP itself, make them end with 130 and a report too."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                # Through SIGINT, whose KeyboardInterrupt trio delivers only where it is safe.
                signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


def ask_instead(refusal: Refusal, slug: str, settings: Settings | None, *, has_answer: bool) -> "PreparedRun":
    """Show the plan and ask, if a person is there and a yes would lift `refusal`. Otherwise raise that."""
    can_ask = has_person() and not has_answer
    if not (can_ask and refusal.reason in (Reason.NOT_AUTHORIZED, Reason.PLAN_CHANGED)):
        raise refusal
    from coordinator.preparation.preflight import check_plan
    from coordinator.preparation.prepared_run import prepare_run
    from coordinator.views.terminal.plan_text import changes_text, plan_text

    prepared = prepare_run(slug, settings)
    check_plan(prepared)
    colour = wants_colour(sys.stderr)
    click.echo(changes_text(prepared, colour=colour) or plan_text(prepared, colour=colour), err=True)
    say("")
    if not click.confirm("Run it unattended?", err=True):
        raise Refusal(Reason.NOT_AUTHORIZED, "You declined.", "Change the plan, and run this again.")
    return prepared


def _show_summary(slug: str, report: Report) -> None:
    history = History()  # From the journal's start: earlier runs are part of the batch.
    colour = wants_colour(sys.stdout)
    try:
        with open_batch(slug, None, history.on_event) as journal:
            facts, offer_pr = branch_facts(journal.layout, journal.state), can_push(journal, report)
            text = summary(report, history, facts, colour=colour, offer_pr=offer_pr)
    except Refusal:
        # `abandon` may have moved the journal, or the current folder may have gone. The result still holds.
        text = render([headline(report)], colour=colour)
    send(sys.stdout, f"\n{text}\n")


def _add_to_step_summary(slug: str, report: Report, path: Path) -> None:
    """A failure here is only a warning, and does not change the exit status."""
    from coordinator.views.documents.render import markdown
    from coordinator.views.documents.report_data import report_data_of

    history = History()
    try:
        with open_batch(slug, None, history.on_event) as journal, path.open("ab") as file:
            file.write(f"\n{markdown(report_data_of(journal.layout, report, history))}".encode())
    except Refusal as refusal:
        say(f"warning: GITHUB_STEP_SUMMARY did not get the report: {refusal.detail}")
