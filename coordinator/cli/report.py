"""`laneway report`."""

import sys
from pathlib import Path

import click

from coordinator.batch.lookup import open_batch
from coordinator.batch.merged import with_merge
from coordinator.cli.arguments import slug_argument
from coordinator.refusal import Reason, Refusal
from coordinator.views.branch_facts import git_of
from coordinator.views.documents.junit import junit
from coordinator.views.documents.render import html_page, markdown
from coordinator.views.documents.report_data import report_data_of
from coordinator.views.history import History
from coordinator.views.terminal.streams import say, send
from coordinator.views.terminal.summary import report_now

_BY_SUFFIX = {".html": "html", ".htm": "html", ".xml": "junit"}


@click.command(epilog="Example: laneway report parser --format html -o report.html")
@slug_argument
@click.option(
    "--format",
    "kind",
    type=click.Choice(["html", "markdown", "junit"]),
    help="By default html for a FILE that ends in .html, junit for .xml, and otherwise markdown.",
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Instead of standard output."
)
def report(slug: str, kind: str | None, output: Path | None) -> None:
    """Write up a batch, during a run or after it: as a page, as a pull request's body, or for CI."""
    kind = kind or _BY_SUFFIX.get(output.suffix.lower() if output else "", "markdown")
    history = History()
    with open_batch(slug, None, history.on_event) as journal:
        data = report_data_of(
            journal.layout, with_merge(journal.layout, journal.state, report_now(journal, history)), history
        )
        if kind == "html":
            text = html_page(data, git_of(journal.layout))
        else:
            text = junit(data) if kind == "junit" else markdown(data)
    if output is None or output == Path("-"):
        send(sys.stdout.buffer, text.encode())
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        detail = f"{output} cannot be written: {error.strerror}."
        raise Refusal(Reason.IO_ERROR, detail, "Name a file in a folder that you can write to.") from error
    say(f"Wrote {output}")
