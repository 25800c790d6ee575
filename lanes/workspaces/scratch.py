"""Throw-away checkouts: for the guard, for reviewers, and for drafting."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from trio.to_thread import run_sync

from lanes.git.files import delete_tree
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree, worktrees_under
from lanes.workspaces.site import Site
from lanes.workspaces.workspace import Workspace


@asynccontextmanager
async def scratch_checkout(site: Site, path: Path, commit: str) -> AsyncIterator[Workspace]:
    """A detached worktree of `commit` at `path`, not furnished, and removed afterwards."""
    with site.berths.take() as berth:
        worktree = await run_sync(Worktree.create, site.repository, path, commit)
        try:
            await run_sync(worktree.point_at, commit)
            yield Workspace(site, worktree, berth)
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(worktree.remove)


def clear_scratch(repository: Repository, folder: Path) -> None:
    """Remove `folder` with every checkout in it, half-made ones too. Blocking."""
    for worktree in worktrees_under(repository, folder):
        worktree.remove()
    delete_tree(folder)
