"""`laneway check`."""

from collections.abc import Iterator
from functools import partial

import click

from coordinator.actions.check import CheckReport, check_commit
from coordinator.batch.warnings import describe_modification
from coordinator.cli.arguments import slug_argument
from coordinator.cli.flags import given_settings
from coordinator.cli.output import json_option, show_result
from coordinator.cli.scratch_checks import check_flags, evidence, until_signal
from lanes.text import listed, one_line


@click.command(epilog="Example: git merge imm-batch/parser && laneway check parser HEAD")
@slug_argument
@click.argument("ref", required=False)
@json_option
@check_flags
def check(slug: str, ref: str | None, as_json: bool, **flags: object) -> int:
    """Run the landed tasks' checks, guard_checks and final_checks on REF: by default the batch's branch.

    They run in scratch checkouts, also while the batch runs. Exits with 0 if all pass, and else with 1.
    """
    report = until_signal(partial(check_commit, slug, ref, given_settings(flags)))
    show_result(as_json, report, _lines(report))
    return 0 if report.passed else 1


def _lines(report: CheckReport) -> Iterator[str]:
    where = f"{one_line(report.ref)} ({report.commit[:12]})"
    if report.setup_failure:
        yield from (f"Set-up fails on {where}, so no check ran.", *evidence(report.setup_failure))
        return
    for result in report.checks:
        word = "flaky" if result.flaky else "passed" if result.passed else "FAILED"
        owners = listed(result.task_ids, 3) or ("final_checks" if result.is_final else "guard_checks")
        yield f"{word:6}  {owners}: {one_line(result.command)}"
        if result.flaky or not result.passed:
            yield from evidence(result.detail, result.log)
        if result.modified:
            yield from evidence(f"Warning: {describe_modification(result.command, result.modified)}")
    total, failed = len(report.checks), sum(not result.passed for result in report.checks)
    yield f"Failed on {where}: {failed} of {total}." if failed else f"Passed on {where}: {total} of {total}."
