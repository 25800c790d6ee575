"""`laneway draft`."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import click

from coordinator.cli.arguments import slug_argument
from coordinator.cli.flags import agent_flags, given_settings, tries_option
from coordinator.cli.output import json_option, show_result
from coordinator.drafting.answer import Draft
from coordinator.drafting.drafter import Drafted, Drafter
from coordinator.drafting.questions import Questions, questions_file
from coordinator.drafting.recipes import TITLES, NothingStale
from coordinator.fields import MAX_TEXT
from coordinator.views.terminal.streams import say
from coordinator.views.wording import cost_note, count
from lanes.git.location import current_folder
from lanes.text import one_line


@dataclass(frozen=True)
class _Written:
    initiative: str
    path: str | None
    tries: int
    cost_usd: float | None


@dataclass(frozen=True)
class DraftedTask:
    task_id: str


@dataclass(frozen=True)
class DraftReport(_Written):
    title: str | None
    children: Sequence[DraftedTask]
    notes: Sequence[str]


@click.command(epilog="Example: laneway draft parser 'Give every parse error a line, a column and a caret.'")
@slug_argument
@click.argument("request", required=False)
@click.option(
    "--questions", is_flag=True, help="Write questions to a file for you to answer, and no plan yet."
)
@click.option("--answers", is_flag=True, help="Draft the plan from that file. It has the REQUEST.")
@click.option(
    "--recipe",
    type=click.Choice(list(TITLES)),
    help="Plan to bring the docs, or agents' instruction files, in line with the code. Needs no REQUEST.",
)
@tries_option("How often the agent may answer before Laneway gives up.")
@json_option
@agent_flags
def draft(
    slug: str,
    request: str | None,
    questions: bool,
    answers: bool,
    recipe: str | None,
    tries: int,
    as_json: bool,
    **flags: object,
) -> None:
    """Have an agent read the repository and write the plan docs/initiatives/SLUG.toml.

    REQUEST says what you want; with `-` it is read from standard input. No task or check is run.
    """
    if questions + answers + bool(recipe) > 1:
        raise click.UsageError("Pass only one of --questions, --answers and --recipe.")
    if request is None and not (answers or recipe):
        raise click.UsageError("Missing argument 'REQUEST'.")
    if request == "-":
        request = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace").read(MAX_TEXT + 1)
    if answers and request and os.path.isfile(request):  # noqa: PTH113  It may be too long for a path.
        raise click.UsageError(f"--answers takes no file. It reads {questions_file(slug)}.")
    drafter = Drafter(slug, given_settings(flags), current_folder(), os.environ, tries=tries, say=say)
    if questions:
        asked = drafter.questions(request or "")
        document = asked.draft.model_dump() | asdict(_about(slug, asked))
        show_result(as_json, document, _question_lines(slug, asked))
    elif recipe:
        _show_plan(slug, drafter.recipe(recipe, request), as_json)
    else:
        _show_plan(
            slug, drafter.plan_from_answers(request) if answers else drafter.plan(request or ""), as_json
        )


def _about(slug: str, drafted: Drafted[object]) -> _Written:
    return _Written(slug, str(drafted.path) if drafted.path else None, drafted.tries, drafted.usage.cost_usd)


def _show_plan(slug: str, drafted: Drafted[Draft | NothingStale], as_json: bool) -> None:
    plan = drafted.draft.plan if isinstance(drafted.draft, Draft) else None
    title, tasks = (plan.title, [DraftedTask(task.id) for task in plan.tasks]) if plan else (None, [])
    document = DraftReport(
        **asdict(_about(slug, drafted)), title=title, children=tasks, notes=drafted.draft.notes
    )
    notes = [f"Note: {note}" for note in drafted.draft.notes]
    if plan is None:
        show_result(
            as_json,
            document,
            [f"Nothing is stale, so no plan was written.{cost_note(drafted.usage.cost_usd)}", *notes],
        )
        return
    width = max(len(task.id) for task in plan.tasks)
    lines = [
        f"Wrote {os.path.relpath(drafted.path or '')}: {plan.title}{cost_note(drafted.usage.cost_usd)}",
        *(f"  {t.id:{width}}  {one_line(t.intent.goal.splitlines()[0], 80)}" for t in plan.tasks),
        *notes,
        f"Next: read the file, above all its checks. `laneway plan {slug} --rehearse` tries them.",
    ]
    show_result(as_json, document, lines)


def _question_lines(slug: str, asked: Drafted[Questions]) -> Iterator[str]:
    questions, cost = asked.draft.questions, cost_note(asked.usage.cost_usd)
    yield f"Wrote {os.path.relpath(asked.path or '')}: {count(len(questions), 'question')}{cost}"
    for number, question in enumerate(questions, 1):
        yield f"  {number}. {one_line(question.question, 300)}"
        yield f"     Recommended: {one_line(question.recommended, 300)}"
    first = "change any answer in that file, then " if questions else ""
    yield f"Next: {first}run `laneway draft {slug} --answers`."
