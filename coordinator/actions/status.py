"""`laneway status`: the reports of batches."""

from pathlib import Path

from coordinator.batch.lookup import current_report, find_repository, open_batch, slugs_in
from coordinator.batch.merged import with_merge
from coordinator.batch.report import Report, refusal_report
from coordinator.refusal import Refusal


def status(slug: str, *, cwd: Path | None = None) -> Report:
    """The report of a batch, during a run or after it. Raises `Refusal`."""
    with open_batch(slug, cwd) as journal:
        return with_merge(journal.layout, journal.state, current_report(journal))


def all_statuses() -> list[Report]:
    """A report for each batch of the repository. If a batch cannot be read, its report says why."""
    reports = []
    for slug in slugs_in(find_repository(None)):
        try:
            reports.append(status(slug))
        except Refusal as refusal:
            reports.append(refusal_report(refusal, slug))
    return reports
