"""`laneway audit`."""

from collections.abc import Iterator

import click

from coordinator.actions.audit import AuditReport, verify_audit
from coordinator.cli.arguments import slug_argument
from coordinator.cli.opinions import conduct
from coordinator.cli.output import json_option, show_result
from integration_guard.audit_trail import CommitVerdict
from lanes.text import listed, one_line

_WORDS = {
    CommitVerdict.VERIFIED: "verified",
    CommitVerdict.PERSON: "a person's",
    CommitVerdict.OTHER_BATCH: "other batch",
    CommitVerdict.FAULT: "FAULT",
}


@click.group(epilog="Example: laneway audit verify parser")
def audit() -> None:
    """Verify a batch's commits against their audit records, or have its agents' conduct graded."""


audit.add_command(conduct)


@audit.command(epilog="Example: laneway audit verify parser")
@slug_argument
@click.argument("ref", required=False)
@json_option
def verify(slug: str, ref: str | None, as_json: bool) -> int:
    """Compare each commit with its audit record, using only git.

    REF is by default the batch's branch, or origin's. Exits with 0 if no commit has a fault, or else 1.
    """
    report = verify_audit(slug, ref)
    show_result(as_json, report, _lines(report))
    return 0 if report.verified else 1


def _lines(report: AuditReport) -> Iterator[str]:
    for link in report.commits:
        yield f"{link.commit[:12]}  {_WORDS[link.verdict]:11}  {link.subject}"
        if link.detail:
            yield f"{'':27}{link.detail}"
    if not report.verified:
        yield f"{one_line(report.ref)} is not verified. {report.detail}"
        return
    yield f"{one_line(report.ref)} is verified."
    if reverted := [link.task_id for link in report.commits if link.reverted and link.task_id]:
        yield f"Landed and then reverted: {listed(reverted)}."
    if others := sum(link.verdict is not CommitVerdict.VERIFIED for link in report.commits):
        yield f"Commits that are not this batch's, and that no record of it vouches for: {others}."
