"""`laneway run`, which is also `start_unattended_batch`."""

import os
import sys
from functools import partial
from pathlib import Path

import click
import trio

from coordinator.api import Reason, Refusal, run_batch
from coordinator.cli.endings import json_option, say, show, slug_argument
from coordinator.cli.flags import given_settings, setting_flags
from coordinator.faces.plan_text import plan_text
from coordinator.faces.progress import progress_line
from coordinator.faces.summary import summary
from coordinator.proposal import make_proposal


@click.command(epilog="Example: start_unattended_batch parser --max-parallel 4 --host claude-code")
@slug_argument
@click.option("--yes", is_flag=True, help="Authorize the plan without a prompt, whatever it is.")
@click.option("--approve-digest", metavar="DIGEST", help="Authorize only the plan with this digest.")
@click.option("--lane-offers", type=Path, metavar="FILE", help="The lanes that an external steward has made.")
@json_option
@setting_flags
def run(
    slug: str, yes: bool, approve_digest: str | None, lane_offers: Path | None, as_json: bool, **flags: object
) -> int:
    """Start the batch for the plan docs/initiatives/SLUG.toml, or resume it."""
    settings = given_settings(flags)
    start = partial(
        run_batch,
        slug,
        settings,
        lane_offers=lane_offers,
        on_event=lambda entry, state: say(line) if (line := progress_line(entry, state)) else None,
        stop_on_signals=True,
    )
    try:
        report = trio.run(partial(start, yes=yes, approve_digest=approve_digest))
    except Refusal as refusal:
        can_ask = sys.stdin.isatty() and sys.stderr.isatty() and not (yes or approve_digest)
        if not (can_ask and refusal.reason in (Reason.NOT_AUTHORIZED, Reason.PLAN_CHANGED)):
            raise
        proposal = make_proposal(slug, settings, Path.cwd(), os.environ)
        say(plan_text(proposal))
        if not click.confirm("Run it unattended?", err=True):
            raise Refusal(
                Reason.NOT_AUTHORIZED, "You declined.", "Change the plan, and run this again."
            ) from None
        # Everything is read again, and must still be what was shown.
        report = trio.run(partial(start, approve_digest=proposal.digest, approve_head=proposal.head))
    show(report.to_json() if as_json else summary(report))
    return report.exit_status
