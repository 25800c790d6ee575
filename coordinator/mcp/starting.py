"""The tool that starts a batch. The consent comes from the client's dialog, which no argument can fill in."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import AcceptedElicitation, Context, Elicit, ElicitationResult, Resolve
from pydantic import BaseModel, Field, StrictBool
from trio.to_thread import run_sync

from coordinator.actions.status import status
from coordinator.batch.report import Report
from coordinator.mcp.detached import StartRequest, launch
from coordinator.plan import run_command
from coordinator.preparation.preflight import is_finished, preflight
from coordinator.preparation.prepared_run import PreparedRun, prepare_run
from coordinator.readers.settings import flag_of, parse_flags
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from coordinator.views.forecast import SHOWN_SETTINGS
from coordinator.views.terminal.plan_text import plan_text
from lanes.git.location import current_folder
from lanes.templating import templates_in
from lanes.text import printable

MAX_QUESTION_LENGTH = 200_000

TEMPLATES = templates_in("coordinator.mcp")


@dataclass(frozen=True)
class Question:
    text: str
    request: StartRequest
    """What a yes starts."""
    command: str
    """Asks the same in a terminal."""


def question_about(slug: str, flags: Settings, cwd: Path) -> Question | None:
    """None if the batch is complete. Raises `Refusal` if it would not start whatever the answer. Blocking."""
    prepared = prepare_run(slug, flags, cwd)
    if is_finished(prepared):
        return None
    preflight(prepared)
    given = (part for key, value in flags.given().items() for part in (flag_of(key), str(value)))
    command = f"{run_command(slug)} {shlex.join(given)}".strip()
    return question_for(prepared, flags, cwd, "Resume" if prepared.batch else "Start", command)


def question_for(prepared: PreparedRun, flags: Settings, cwd: Path, verb: str, command: str) -> Question:
    """Raises `Refusal`."""
    slug = prepared.layout.slug
    request = StartRequest(slug=slug, flags=flags, cwd=cwd, digest=prepared.digest, head=prepared.head)
    chosen = prepared.settings.model_dump(mode="json", exclude_defaults=True)
    text = TEMPLATES.get_template("question.md").render(
        slug=slug,
        root=printable(str(prepared.repository.root)),
        verb=verb,
        plan=plan_text(prepared),
        limits=[f"{key} = {json.dumps(value)}" for key, value in chosen.items() if key not in SHOWN_SETTINGS],
    )
    if len(text) > MAX_QUESTION_LENGTH:
        raise cannot_ask(
            command, f"The plan is longer than the {MAX_QUESTION_LENGTH} characters of a dialog."
        )
    return Question(text.strip(), request, command)


def cannot_ask(command: str, why: str) -> Refusal:
    action = f"If the user wants it, they can run `{command}` in a terminal, which asks them there."
    return Refusal(Reason.NOT_AUTHORIZED, f"{why} Nothing was started.", action)


Slug = Annotated[str, Field(description="The plan's name: `parser` for docs/initiatives/parser.toml.")]


class Consent(BaseModel):
    # It has no default, so that a client which accepts without showing the form has not said yes.
    start: StrictBool = Field(title="Run it unattended")


def _question(
    slug: str,
    host: str | None,
    model: str | None,
    effort: str | None,
    max_parallel: int | None,
    max_children: int | None,
    max_cost: float | None,
    max_time: float | None,
) -> Question | None:
    agent = {"host": host, "model": model, "effort": effort, "max_parallel": max_parallel}
    budgets = {"max_children": max_children, "max_cost": max_cost, "max_time": max_time}
    return question_about(slug, parse_flags(agent | budgets), current_folder())


_Asked = Annotated[Question | None, Resolve(_question)]


def _ask(question: _Asked, context: Context) -> Elicit[Consent] | None:
    return ask(question, context)


def ask(question: Question | None, context: Context) -> Elicit[Consent] | None:
    if question is None:
        return None
    dialogs = context.client_capabilities.elicitation if context.client_capabilities else None
    if dialogs is None or (dialogs.url is not None and dialogs.form is None):
        raise cannot_ask(question.command, "This client cannot ask the user to confirm (MCP elicitation).")
    return Elicit(question.text, Consent)


def check_consent(question: Question, answer: ElicitationResult[Consent]) -> None:
    """Raises `Refusal` unless the user has said yes."""
    if answer.action == "cancel":
        raise cannot_ask(question.command, "The question was dismissed, or this session has nobody to ask.")
    if not (isinstance(answer, AcceptedElicitation) and answer.data.start):
        detail = "The user declined. Nothing was started."
        raise Refusal(Reason.NOT_AUTHORIZED, detail, "Ask them what they want.")


def _like_flag(name: str) -> object:
    return Field(description=Settings.model_fields[name].description)


async def start_unattended_batch(
    slug: Slug,
    question: _Asked,
    answer: Annotated[ElicitationResult[Consent], Resolve(_ask)],
    host: Annotated[str | None, _like_flag("host")] = None,
    model: Annotated[str | None, _like_flag("model")] = None,
    effort: Annotated[str | None, _like_flag("effort")] = None,
    max_parallel: Annotated[int | None, _like_flag("max_parallel")] = None,
    max_children: Annotated[int | None, _like_flag("max_children")] = None,
    max_cost: Annotated[float | None, _like_flag("max_cost")] = None,
    max_time: Annotated[float | None, _like_flag("max_time")] = None,
) -> Report:
    """Start a batch, or resume it. The user is shown its tasks and commands, and must confirm.

    Returns as soon as it is running; follow it with wait_for_change. What you leave out comes from
    laneway.toml. If the user declines, do not call this again unless they ask you to.
    """
    if question is None:
        return await run_sync(status, slug)
    check_consent(question, answer)
    # The digest leaves out settings such as the host and the sandbox, which were shown too.
    request = question.request
    if await run_sync(question_about, slug, request.flags, request.cwd) != question:
        detail = "The plan, its settings or HEAD changed while the user was being asked. Nothing was started."
        raise Refusal(Reason.NOT_AUTHORIZED, detail, "Call start_unattended_batch again.")
    return await launch(request)
