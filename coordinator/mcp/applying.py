"""The tool that gives a batch its edited plan. As for a start, only the client's dialog can consent."""

from functools import partial
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Resolve
from trio.to_thread import run_sync

from coordinator.actions.apply import apply as apply_plan
from coordinator.actions.status import status
from coordinator.batch.report import Report
from coordinator.mcp.starting import Consent, Question, Slug, ask, check_consent, question_for
from coordinator.preparation.preflight import hosts_for_plan
from coordinator.preparation.prepared_run import prepare_run
from coordinator.settings import Settings
from lanes.git.location import current_folder


def _question(slug: str) -> Question | None:
    status(slug)  # Refuses a batch that has not been started.
    prepared = prepare_run(slug)
    if prepared.is_authorized:
        return None
    hosts_for_plan(prepared)
    return question_for(
        prepared, Settings(), current_folder(), "Apply the edited plan to", f"laneway apply {slug}"
    )


_Asked = Annotated[Question | None, Resolve(_question)]


def _ask(question: _Asked, context: Context) -> Elicit[Consent] | None:
    return ask(question, context)


async def apply(
    slug: Slug, question: _Asked, answer: Annotated[ElicitationResult[Consent], Resolve(_ask)]
) -> Report:
    """After you have edited a running batch's plan, have it take the plan up. The user must confirm.

    Tasks that did not change are not disturbed. Until this is called, edited tasks do not start.
    """
    if question is None:
        return await run_sync(status, slug)
    check_consent(question, answer)
    return await run_sync(partial(apply_plan, slug, approve_digest=question.request.digest))
