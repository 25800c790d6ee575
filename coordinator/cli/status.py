"""`laneway status`."""

import dataclasses
import json

import click

from coordinator.cli.endings import json_option, optional_slug_argument, show
from coordinator.faces.summary import headline, summary
from coordinator.status import all_statuses
from coordinator.status import status as read_status


@click.command(epilog="Example: laneway status parser --json")
@optional_slug_argument
@json_option
def status(slug: str | None, as_json: bool) -> None:
    """Show where the batch SLUG stands, or list the repository's batches."""
    if slug:
        report = read_status(slug)
        show(report.to_json() if as_json else summary(report))
    elif as_json:
        show(json.dumps({"batches": [dataclasses.asdict(report) for report in all_statuses()]}, indent=2))
    else:
        show("\n".join(map(headline, all_statuses())) or "No batch has been started in this repository.")
