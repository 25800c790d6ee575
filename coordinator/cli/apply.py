"""`laneway apply`."""

import click

from coordinator.actions.apply import apply as apply_plan
from coordinator.cli.arguments import slug_argument
from coordinator.cli.next_run import carry_on, run_option
from coordinator.cli.output import json_option
from coordinator.cli.run import approve_digest_option, ask_instead, yes_option
from coordinator.refusal import Refusal


@click.command(epilog="Example: laneway apply parser")
@slug_argument
@yes_option
@approve_digest_option
@run_option
@json_option
def apply(slug: str, yes: bool, approve_digest: str | None, start: bool, as_json: bool) -> int:
    """Authorize the plan as it is now. A running batch takes it up, and disturbs only the changed tasks."""
    try:
        report = apply_plan(slug, yes=yes, approve_digest=approve_digest)
    except Refusal as refusal:
        shown = ask_instead(refusal, slug, None, has_answer=bool(yes or approve_digest))
        report = apply_plan(slug, approve_digest=shown.digest)
    return carry_on(report, "The plan is authorized as it is now.", start=start, as_json=as_json)
