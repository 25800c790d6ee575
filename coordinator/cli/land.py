"""`laneway land`."""

import click

from coordinator.actions.land import land as offer_branches
from coordinator.cli.arguments import slug_argument
from coordinator.cli.next_run import carry_on, run_option
from coordinator.cli.output import json_option
from lanes.text import listed


@click.command(epilog="Example: laneway land parser fix-typos add-docs --run")
@slug_argument
@click.argument("branches", nargs=-1, required=True, metavar="BRANCH...")
@click.option("--yes", is_flag=True, help="With --run, authorize a changed plan or setting without a prompt.")
@run_option
@json_option
def land(slug: str, branches: tuple[str, ...], yes: bool, start: bool, as_json: bool) -> int:
    """Check each BRANCH on top of the batch's branch, and land it there. It needs no plan and no agent."""
    report = offer_branches(slug, branches)
    return carry_on(report, f"In line to land: {listed(branches)}.", start=start, as_json=as_json, yes=yes)
