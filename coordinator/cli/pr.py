"""`laneway pr`."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from coordinator.actions.status import status
from coordinator.batch.lookup import lacks_commits, open_batch, whole_id
from coordinator.cli.arguments import slug_argument
from coordinator.cli.next_run import carry_on, run_option
from coordinator.cli.output import json_option, show_json, show_result
from coordinator.refusal import Reason, Refusal
from coordinator.views.terminal.streams import has_person, say, show
from coordinator.views.wording import count
from lanes.text import listed, one_line

if TYPE_CHECKING:
    from coordinator.pull_request.feedback import FeedbackList
    from coordinator.pull_request.publish import Published

_VERBS = {
    "opened": "Opened",
    "updated": "Updated",
    "unchanged": "Up to date:",
    "merged": "Merged already:",
    "closed": "Closed",
}


def _by_id(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = {key: value for key, _, value in (pair.partition("=") for pair in given)}
    if not all(pairs.values()):
        raise click.BadParameter(f"It takes {option.metavar}, with an id from the list of feedback.")
    return pairs


@click.command(epilog="Example: laneway pr parser --draft")
@slug_argument
@click.option("--remote", default="origin", metavar="NAME", show_default=True, help="Where to push.")
@click.option("--base", metavar="BRANCH", help="What to merge into. By default, what the batch began from.")
@click.option(
    "--stack/--no-stack",
    default=None,
    help="One pull request for each task, or back to one for all. Later calls keep to that.",
)
@click.option("--draft", is_flag=True, help="Open it as a draft.")
@click.option(
    "--overwrite",
    multiple=True,
    metavar="COMMIT",
    help="Replace someone else's push, which ends at this commit.",
)
@click.option("--allow-failed-sweep", is_flag=True, help="Push even though the final sweep has failed.")
@click.option(
    "--feedback", is_flag=True, help="Push nothing. Turn review threads and failed CI into revisions."
)
@click.option(
    "--assign", multiple=True, metavar="ID=TASK", callback=_by_id, help="Give this feedback to TASK."
)
@click.option(
    "--bisect",
    multiple=True,
    metavar="ID=CMD",
    callback=_by_id,
    help="Give it to the task that makes CMD fail.",
)
@click.option("--dry-run", is_flag=True, help="Only show the feedback.")
@click.option("--yes", is_flag=True, help="Take the feedback without a prompt, whatever it is.")
@click.option("--approve-digest", metavar="DIGEST", help="Take only the feedback with this digest.")
@run_option
@json_option
def pr(
    slug: str,
    remote: str,
    base: str | None,
    stack: bool | None,
    draft: bool,
    overwrite: tuple[str, ...],
    allow_failed_sweep: bool,
    feedback: bool,
    assign: dict[str, str],
    bisect: dict[str, str],
    dry_run: bool,
    yes: bool,
    approve_digest: str | None,
    start: bool,
    as_json: bool,
) -> int:
    """Push the batch, and open or update its pull request. It never merges, approves or resolves."""
    if feedback and (base or stack is not None or draft or overwrite or allow_failed_sweep):
        raise click.UsageError(
            "--feedback pushes nothing, so it takes no --base, --stack, --draft, --overwrite or"
            " --allow-failed-sweep."
        )
    if not feedback and (assign or bisect or dry_run or yes or approve_digest or start):
        raise click.UsageError(
            "--assign, --bisect, --dry-run, --yes, --approve-digest and --run need --feedback."
        )
    if not feedback:
        from coordinator.pull_request.publish import publish

        done = publish(
            slug,
            remote,
            stack=stack,
            base=base,
            draft=draft,
            overwrite=overwrite,
            allow_failed_sweep=allow_failed_sweep,
        )
        _show_published(done, as_json)
        return 0
    from coordinator.pull_request.feedback import read_feedback, revise_with

    assign = {key: whole_id(slug, name) for key, name in assign.items()}
    found = read_feedback(slug, remote, assign=assign, bisect=bisect)
    (say if as_json else show)("\n".join(_feedback_lines(found)))
    for warning in found.warnings:
        say(f"warning: {warning}")
    if found.notes and not dry_run:
        _authorize(found, yes, approve_digest)
        found = revise_with(found)
    with open_batch(slug, None) as journal:
        is_unfinished = start and not dry_run and lacks_commits(journal.layout, journal.state)
    if is_unfinished or (found.revised and (start or not as_json)):
        _forget_tokens(slug)
        news = f"\nTo be revised: {listed(found.revised)}." if found.revised else "\nA rebuild is unfinished."
        return carry_on(status(slug), news, start=start, as_json=as_json)
    if as_json:
        show_json(found)
    return 0


def _show_published(done: "Published", as_json: bool) -> None:
    if done.pushed:
        say(f"Pushed {listed(done.pushed) if done.stack else ' and '.join(done.pushed)} to {done.remote}.")
    for warning in done.warnings:
        say(f"warning: {warning}")
    if done.stack and done.pull_request:
        lines = [f"{_VERBS[pull.pull_request or '']} {pull.url}  {pull.title}" for pull in done.stack]
        if done.url not in (pull.url for pull in done.stack):
            lines.append(f"{_VERBS[done.pull_request]} {done.url}  {done.title}")
        show_result(as_json, done, lines)
    elif done.stack:
        say(f"{done.remote} is not on GitHub. Open or update these there. --json has their bodies.\n")
        show_result(as_json, done, [f"{pull.branch} into {pull.base}: {pull.title}" for pull in done.stack])
    elif not done.pull_request and not done.body:
        show_result(as_json, done, ["The stack has no pull request left."])
    elif done.pull_request:
        show_result(as_json, done, [f"{_VERBS[done.pull_request]} {done.url}"])
    else:
        say(f"{done.remote} is not on GitHub. Open or update the request there with this title and body.\n")
        show_result(as_json, done, [done.title, "", done.body.rstrip()])


def _forget_tokens(slug: str) -> None:
    """Agents and checks would inherit it, and could push or print it. Only a plan on GitHub needs it."""
    from coordinator.github.client import TOKEN_VARIABLES

    with open_batch(slug, None) as journal:
        plan = journal.state.plan
        # A plan that was imported from issues names their repository, but is read from its own file.
        is_on_github = plan.github_repository and not any(source.endswith(".toml") for source in plan.sources)
        for name in () if is_on_github else TOKEN_VARIABLES:
            os.environ.pop(name, None)


def _feedback_lines(found: "FeedbackList") -> Iterator[str]:
    yield from found.urls
    groups = {
        f"For {name}": [feedback for feedback in found.feedback if name in feedback.task_ids]
        for name in found.notes
    }
    groups["For no task"] = [feedback for feedback in found.feedback if not feedback.task_ids]
    for heading, items in groups.items():
        if items:
            yield f"\n{heading}:"
        for item in items:
            source = "failed in CI" if item.kind == "ci" else f"by {item.author}"
            yield f"  {item.id}  {item.where}, {source}"
            details = (item.summary, item.why_not and f"({item.why_not})", one_line(item.url, 300))
            yield from (f"            {detail}" for detail in details if detail)
    if not found.feedback:
        yield "No new feedback."
    if any(item.text and not item.task_ids for item in found.feedback):
        yield "\n`--assign ID=TASK` gives one of these to a task. `--bisect ID=CMD` finds who made CMD fail."
    if found.checks_running:
        yield f"\nNot finished in CI: {count(found.checks_running, 'check')}."


def _authorize(found: "FeedbackList", yes: bool, digest: str | None) -> None:
    action = f"Read the list, then pass --approve-digest {found.digest} or --yes."
    if digest is not None and digest != found.digest:
        detail = f"The feedback has the digest {found.digest}, not the one that was approved."
        raise Refusal(Reason.NOT_AUTHORIZED, detail, action)
    if yes or digest:
        return
    if not has_person():
        raise Refusal(Reason.NOT_AUTHORIZED, "Nobody has authorized these revisions.", action)
    if not click.confirm(f"\nRevise {count(len(found.notes), 'task')}?", err=True):
        action = "Resolve on GitHub the threads that no agent should get, and run this again."
        raise Refusal(Reason.NOT_AUTHORIZED, "You declined.", action)
