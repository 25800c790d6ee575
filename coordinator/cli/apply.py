"""`laneway apply`."""

import click

from coordinator.actions.apply import apply_changes, flags_for_apply
from coordinator.cli.arguments import slug_argument
from coordinator.cli.flags import CommandWithSettings, given_settings, setting_flags
from coordinator.cli.next_run import carry_on, run_option
from coordinator.cli.output import json_option
from coordinator.cli.run import approve_digest_option, ask_instead, yes_option
from coordinator.refusal import Refusal
from coordinator.settings import LIVE


@click.command(cls=CommandWithSettings, epilog="Example: laneway apply parser --max-parallel 4")
@slug_argument
@yes_option
@approve_digest_option
@run_option
@json_option
@setting_flags(*sorted(LIVE), "unset")
def apply(
    slug: str, yes: bool, approve_digest: str | None, start: bool, as_json: bool, **flags: object
) -> int:
    """Authorize the plan and the settings as they are now. A running batch takes them up.

    It shows only what differs, and disturbs only the changed tasks.
    """
    settings = given_settings(flags)
    try:
        applied = apply_changes(slug, settings, yes=yes, approve_digest=approve_digest)
    except Refusal as refusal:
        has_answer = bool(yes or approve_digest)
        shown = ask_instead(refusal, slug, flags_for_apply(slug, settings), has_answer=has_answer)
        applied = apply_changes(slug, settings, approve_digest=shown.digest)
    said = ["The plan is authorized as it is now."]
    if applied.taken_up:
        said.append(f"The running batch takes up {', '.join(applied.taken_up)}.")
    if applied.deferred:
        said.append(f"Only the next run can use the new {', '.join(applied.deferred)}.")
    return carry_on(applied.report, " ".join(said), start=start, as_json=as_json)
