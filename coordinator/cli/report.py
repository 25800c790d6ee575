"""`laneway report`."""

import os
import sys
from pathlib import Path

import click

from coordinator.batch.lookup import open_batch
from coordinator.cli.arguments import slug_argument
from coordinator.faces.documents import html_page, markdown
from coordinator.faces.history import History
from coordinator.faces.junit import junit
from coordinator.faces.story import story_of
from coordinator.faces.streams import say, send
from coordinator.faces.summary import report_now
from coordinator.refusal import Reason, Refusal
from lanes.git.program import Git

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
    with open_batch(slug, None, history.hear) as journal:
        git = Git.at(journal.layout.location.root, os.environ)
        story = story_of(journal.layout, git, report_now(journal, history), history)
        match kind:
            case "html":
                text = html_page(story, git)
            case "junit":
                text = junit(story)
            case _:
                text = markdown(story)
    if output is None or output == Path("-"):
        send(sys.stdout.buffer, text.encode())
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        detail = f"{output} cannot be written: {error.strerror}."
        raise Refusal(Reason.IO_ERROR, detail, "Name a file in a folder that you can write to.") from error
    say(f"Wrote {output}")
