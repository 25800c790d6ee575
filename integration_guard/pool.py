"""The pool of clean checkouts: `(commit, descriptor) → verdict` on this machine."""

import itertools
from collections.abc import AsyncIterator, Collection
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel.descriptor import Command, Descriptor
from lanes.git.files import delete_tree
from lanes.git.program import GitError
from lanes.git.worktree import Worktree
from lanes.scratch import clear_scratch
from lanes.site import Site
from lanes.verdict import Verdict
from lanes.workspace import Workspace


@dataclass
class _Checkout:
    workspace: Workspace
    commit: str | None = None
    prepared: Command | None = None
    """The `prepare` that has run on `commit`, and made the files in `prepared_files`."""
    prepared_files: Collection[str] = field(default_factory=set)


class Pool:
    def __init__(self, site: Site, folder: Path, size: int, berths: ExitStack) -> None:
        self._site = site
        self._folder = folder
        self._berths = berths
        self._turns = trio.Semaphore(size)  # First come, first served: so is the train.
        self._idle: list[_Checkout] = []
        self._numbers = itertools.count(1)

    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        """Raises `GitError` or `OSError` where the machine is at fault."""
        async with self._turns:
            checkout = self._take_idle(commit) or await self._make(commit)
            try:
                verdict = await self._make_ready(checkout, commit, descriptor.prepare, log)
                return await checkout.workspace.check(descriptor, log) if verdict.passed else verdict
            finally:
                self._idle.append(checkout)

    def _take_idle(self, commit: str) -> _Checkout | None:
        if not self._idle:
            return None
        checkout = next((each for each in self._idle if each.commit == commit), self._idle[-1])
        self._idle.remove(checkout)
        return checkout

    async def _make(self, commit: str) -> _Checkout:
        path = self._folder / f"check-{next(self._numbers)}"
        worktree = await run_sync(Worktree.create, self._site.repository, path, commit)
        return _Checkout(
            Workspace(self._site, worktree, self._berths.enter_context(self._site.berths.take()))
        )

    async def _make_ready(
        self, checkout: _Checkout, commit: str, prepare: Command | None, log: Path
    ) -> Verdict:
        workspace = checkout.workspace
        if (checkout.commit, checkout.prepared) != (commit, prepare):
            checkout.commit, checkout.prepared, checkout.prepared_files = commit, None, ()
        try:
            furnished = await run_sync(self._clean, checkout, commit)
        except GitError as error:
            if error.disk_is_full:
                raise
            # The commit may be at fault: it can name a submodule's commit that only its lane has.
            return Verdict(False, f"{commit[:12]} cannot be checked out.\n{error}", setup_failed=True)
        if not furnished:
            checkout.prepared, checkout.prepared_files = None, ()
            if not (verdict := await workspace.furnish(commit, log)).passed:
                return verdict
        if prepare and checkout.prepared is None:
            if not (verdict := await workspace.set_up(prepare, log)).passed:
                return verdict
            # What it did to tracked files is lost when the checkout is cleaned, so then it must run again.
            if not await run_sync(workspace.worktree.has_modified_files):
                checkout.prepared_files = await run_sync(workspace.worktree.untracked)
                checkout.prepared = prepare
        return Verdict(passed=True)

    def _clean(self, checkout: _Checkout, commit: str) -> bool:
        """Leave no trace of the last check. False if the checkout needs furnishing."""
        workspace = checkout.workspace
        delete_tree(workspace.berth.tmp)
        workspace.restore(commit, checkout.prepared_files)
        tree = self._site.repository.objects.tree_of(commit)
        return workspace.inventory.serves(self._site.furnishing, tree) and workspace.inventory.is_untouched()


@asynccontextmanager
async def open_pool(site: Site, folder: Path, size: int) -> AsyncIterator[Pool]:
    """At most `size` checkouts in `folder`, made on demand. The folder is cleared before and after."""
    await run_sync(clear_scratch, site.repository, folder)
    with ExitStack() as berths:
        try:
            yield Pool(site, folder, size, berths)
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(clear_scratch, site.repository, folder)
