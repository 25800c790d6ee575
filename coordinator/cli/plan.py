"""`laneway plan`."""

import json
import os
from pathlib import Path

import click

from coordinator.cli.endings import json_option, show, slug_argument
from coordinator.cli.flags import given_settings, setting_flags
from coordinator.faces.plan_text import plan_text
from coordinator.proposal import make_proposal
from coordinator.staffing import check_choices


@click.command(epilog="Example: laneway plan parser")
@slug_argument
@json_option
@setting_flags
def plan(slug: str, as_json: bool, **flags: object) -> None:
    """Validate a plan, and show its digest and what can run together. Writes nothing."""
    proposal = make_proposal(slug, given_settings(flags), Path.cwd(), os.environ)
    check_choices(proposal.settings, proposal.plan.tasks)
    children = [{"task_id": task.id} for task in proposal.plan.tasks]
    show(
        json.dumps({"plan_digest": proposal.digest, "children": children}) if as_json else plan_text(proposal)
    )
