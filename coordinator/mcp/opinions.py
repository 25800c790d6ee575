"""The tools that ask the batch's reviewer. Their docstrings are what the calling agent reads."""

from typing import Annotated

from pydantic import Field
from trio.to_thread import run_sync

from coordinator.batch.lookup import whole_id
from coordinator.batch.opinions import Answer, BranchReview
from coordinator.mcp.starting import Slug
from coordinator.opinions.ask import ask as ask_about
from coordinator.opinions.batch_under_review import BatchUnderReview, read_batch
from coordinator.opinions.review import review as review_branch
from coordinator.preparation.prepared_run import prepare_run
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from coordinator.views.terminal.streams import say


async def ask(slug: Slug, task: str, question: str) -> Answer:
    """Have the batch's reviewer answer a question about a task, from its goal, diff and logs.

    It costs an agent's run, and changes nothing. With no answer, `fault` says why.
    """
    task = await run_sync(whole_id, slug, task)
    return await ask_about(await run_sync(_authorized, slug), task, question, say)


async def review(
    slug: Slug, task: Annotated[str | None, Field(description="Leave it out for the whole branch.")] = None
) -> BranchReview:
    """Have what has landed reviewed from every angle. It blocks nothing, and may take minutes.

    It costs an agent's run for each angle. An angle with a `fault` gave no verdict, which is no pass.
    """
    task = task and await run_sync(whole_id, slug, task)
    return await review_branch(await run_sync(_authorized, slug), task, say)


def _authorized(slug: str) -> BatchUnderReview:
    """The reviewer may be a command from laneway.toml, which the calling agent can edit."""
    batch, prepared = read_batch(slug, Settings()), prepare_run(slug)
    style = {"audit", "commit_subject"}  # A batch keeps its own, and the authorization covers them.
    is_same = prepared.settings.model_dump(exclude=style) == batch.settings.model_dump(exclude=style)
    if not (prepared.is_authorized and is_same):
        detail = "The plan or the settings have changed since the user authorized them."
        action = (
            f"The user can run `laneway ask` or `laneway review` in a terminal, or `laneway apply {slug}`."
        )
        raise Refusal(Reason.NOT_AUTHORIZED, detail, action)
    return batch
