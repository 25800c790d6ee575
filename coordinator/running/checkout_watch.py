"""Telling the user what changed in their checkout during a run that is not confined."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from trio.to_thread import run_sync

from coordinator.batch.events import Warned
from coordinator.batch.journal import Journal
from lanes.git import user_checkout
from lanes.git.errors import GitError
from lanes.git.repository import Repository
from lanes.text import listed, one_line


@asynccontextmanager
async def watching_checkout(journal: Journal, repository: Repository, digest: str) -> AsyncIterator[None]:
    """Warns when the block ends, however it ends. If the repository has moved, raises `RepositoryMoved`.

    `digest` is that of the plan with which the run began. An edit that a person has applied since is no news.
    """
    is_protected = journal.state.run and journal.state.run.confinement
    before = None if is_protected else await run_sync(user_checkout.stamps, repository)
    try:
        yield
    finally:
        repository.require_in_place()  # It is the cause of whatever else went wrong.
        if before is not None:
            with trio.CancelScope(shield=True):
                await _warn(journal, repository, digest, before)


async def _warn(
    journal: Journal, repository: Repository, digest: str, before: dict[str, user_checkout.Stamp]
) -> None:
    try:
        after = await run_sync(user_checkout.stamps, repository)
    except (GitError, OSError) as error:
        journal.append(Warned(f"Your checkout could not be read after the run: {one_line(str(error))}"))
        return
    applied = journal.state.plan.sources if journal.state.digest != digest else ()
    if changed := sorted({path for path, _ in before.items() ^ after.items()}.difference(applied)):
        text = f"Files in your checkout changed during the run, by you or by an agent: {listed(changed)}"
        journal.append(Warned(text))
