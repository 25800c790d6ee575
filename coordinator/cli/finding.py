"""`laneway finding list`, `refute` and `waive`."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import click

from coordinator.actions import findings
from coordinator.actions.findings import FindingReport, TaskFindings
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.output import json_option, show_result
from coordinator.cli.scratch_checks import until_signal
from lanes.objections import described


@dataclass(frozen=True)
class FindingList:
    children: Sequence[TaskFindings]


@click.group(epilog="Example: laneway finding list parser")
def finding() -> None:
    """List what reviewers found, and refute or waive it."""


@finding.command("list", epilog="Example: laneway finding list parser cli-carets")
@slug_argument
@task_argument("task", required=False)
@json_option
def list_(slug: str, task: str | None, as_json: bool) -> None:
    """Show findings, and the commands that answer them. Without TASK, those of every task."""
    _show(findings.list_findings(slug, task), as_json)


@finding.command(epilog="Example: laneway finding refute parser cli-carets F1")
@slug_argument
@task_argument("task")
@click.argument("finding_id", metavar="ID")
@json_option
def refute(slug: str, task: str, finding_id: str, as_json: bool) -> None:
    """Run the check of the item that a finding is against. A pass refutes it, until the files change."""
    _show([until_signal(partial(findings.refute, slug, task, finding_id))], as_json)


@finding.command(epilog="Example: laneway finding waive parser cli-carets F1 F3")
@slug_argument
@task_argument("task")
@click.argument("finding_ids", metavar="ID...", nargs=-1, required=True)
@json_option
def waive(slug: str, task: str, finding_ids: tuple[str, ...], as_json: bool) -> None:
    """Let a task land in spite of these findings. Its audit record says that they were waived."""
    _show([findings.waive(slug, task, finding_ids)], as_json)


def _show(tasks: Sequence[TaskFindings], as_json: bool) -> None:
    text = "\n\n".join("\n".join(_lines(task)) for task in tasks)
    show_result(as_json, FindingList(tasks), [text or "No review has found anything."])


def _lines(task: TaskFindings) -> Iterator[str]:
    yield f"{task.task_id}: {task.reason or task.state}{'' if task.findings else ', with no finding'}"
    for report in task.findings:
        text = described(f"{report.id} {_label(report)}", report.claim)
        commands = (("Refute it", report.refute_command), ("Waive it", report.waive_command))
        text += "".join(f"\n  {verb}: {command}" for verb, command in commands if command)
        yield textwrap.indent(text, "  ")
    if task.recovery_action:
        has_choice = any(report.waive_command for report in task.findings)
        yield f"{'Or have the executor go on' if has_choice else 'Next'}: {task.recovery_action}"


def _label(finding: FindingReport) -> str:
    word = "waived" if finding.waived else "blocks" if finding.blocks else finding.status
    return f"[{word}; review {finding.review_round}, {finding.claim.angle}]"
