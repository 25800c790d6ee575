"""`laneway ask`, `laneway review` and `laneway audit conduct`."""

import dataclasses
from functools import partial
from pathlib import Path

import click

from coordinator.batch.opinions import ConductAudit, Result, latest_reviews
from coordinator.cli.arguments import slug_argument, task_argument
from coordinator.cli.flags import given_settings, setting_flags
from coordinator.cli.output import json_option, show_result
from coordinator.cli.scratch_checks import until_signal
from coordinator.opinions.ask import ask as ask_about
from coordinator.opinions.batch_under_review import read_batch
from coordinator.opinions.conduct import audit_conduct
from coordinator.opinions.expectations import read_expectations
from coordinator.opinions.review import review as review_branch
from coordinator.refusal import Reason, Refusal, State
from coordinator.views.terminal.opinions import answer_lines, conduct_lines, review_lines
from coordinator.views.terminal.streams import say

_NO_ANSWER = State.NEEDS_HUMAN.exit_status
_REVIEWER = (
    *("reviewer_host", "reviewer_model", "reviewer_effort", "reviewer_args", "reviewer_command"),
    *("host_timeout", "idle_timeout", "max_wait"),
)


@click.command(epilog="Example: laneway ask parser cli-carets 'Why did you give up?'")
@slug_argument
@task_argument("task")
@click.argument("question")
@json_option
@setting_flags(*_REVIEWER)
def ask(slug: str, task: str, question: str, as_json: bool, **flags: object) -> int:
    """Have the reviewer answer a question about a task, from its goal, diff and logs.

    The task's own agent is not disturbed, and nothing changes. Exits with 3 if there is no answer.
    """
    batch = read_batch(slug, given_settings(flags))
    answer = until_signal(partial(ask_about, batch, task, question, say))
    show_result(as_json, answer, answer_lines(answer, batch.report))
    return _NO_ANSWER if answer.fault else 0


@click.command(epilog="Example: laneway review parser")
@slug_argument
@task_argument("task", required=False)
@click.option("--last", is_flag=True, help="Show the last review again, and ask nobody.")
@json_option
@setting_flags(*_REVIEWER, "review_angles", "review_directive")
def review(slug: str, task: str | None, last: bool, as_json: bool, **flags: object) -> int:
    """Have the whole branch, or TASK's commit, reviewed from every angle. It blocks nothing.

    Exits with 0 if every angle answered, whatever they found, and else with 3.
    """
    batch = read_batch(slug, given_settings(flags))
    reviews = latest_reviews(batch.earlier)
    done = reviews.get(task) if last else until_signal(partial(review_branch, batch, task, say))
    if done is None:
        again = " ".join(filter(None, ("laneway review", slug, task)))
        raise Refusal(Reason.INVALID_REQUEST, f"{task or 'The branch'} has had no such review.", again)
    is_stale = batch.has_moved_from(done.head)
    show_result(as_json, {**dataclasses.asdict(done), "stale": is_stale}, review_lines(done, is_stale))
    return _NO_ANSWER if done.unanswered else 0


@click.command(epilog="Example: laneway audit conduct parser --expect docs/conduct.md --max-cost 5")
@slug_argument
@task_argument("tasks", metavar="[TASK]...", nargs=-1)
@click.option(
    "--expect",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="More expectations: one to a line, or a Markdown list.",
)
@click.option("--max-cost", type=float, metavar="USD", help="Start no auditor that would go beyond this.")
@click.option("--max-parallel", type=int, metavar="N", help="Most auditors at once. By default the batch's.")
@json_option
@setting_flags(*_REVIEWER)
def conduct(slug: str, tasks: tuple[str, ...], expect: Path | None, as_json: bool, **flags: object) -> int:
    """Have the reviewer grade how each attempt's agent behaved, from its transcript.

    Exits with 1 for a violation. Otherwise with 4 if --max-cost left something out, with 3 if anything else
    is unchecked, and with 0 if all is satisfied.
    """
    expectations = read_expectations(expect)
    batch = read_batch(slug, given_settings(flags))
    audit = until_signal(partial(audit_conduct, batch, tasks, expectations, say))
    show_result(as_json, audit, conduct_lines(audit))
    return _exit_status(audit)


def _exit_status(audit: ConductAudit) -> int:
    results = {attempt.result for attempt in audit.attempts}
    if Result.VIOLATED in results:
        return 1
    if audit.budget_reached:
        return State.BUDGET_STOPPED.exit_status
    return _NO_ANSWER if Result.UNCHECKED in results else 0
