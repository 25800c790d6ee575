"""The pool of clean checkouts: `(commit, descriptor) → verdict` on this machine."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio
from trio.to_thread import run_sync

from integration_guard.checkout import Checkout
from integration_guard.kept_checkouts import seal, sealed_in
from integration_guard.slots import Slots
from kernel.intent import Check
from lanes.git.files import delete_tree
from lanes.git.worktree import Worktree
from lanes.verdict import Checker, Verdict
from lanes.workspaces.context import Context
from lanes.workspaces.workspace import clear_scratch


class Pool:
    def __init__(
        self, context: Context, folder: Path, slots: Slots, reservations: AsyncExitStack, *, is_cold: bool
    ) -> None:
        """With `is_cold`, each commit gets a new checkout and a new `setup`."""
        self._context = context
        self._folder = folder
        self._slots = slots
        self._reservations = reservations
        self._is_cold = is_cold
        self._idle: list[Checkout] = []
        """The one that has been idle longest comes first."""
        self._unclaimed = trio.Semaphore(0)
        """Counts the idle checkouts, and serves those who wait for one in order."""
        self._made: list[Checkout] = []
        self._inherited: list[Worktree] = []

    async def check(self, commit: str, check: Check, log: Path) -> Verdict:
        """Run a check in a clean checkout. Raises `GitError` or `OSError` where the machine is at fault."""
        async with self.one_checkout(commit) as checkout:
            return await checkout.check(commit, check, log)

    @asynccontextmanager
    async def one_checkout(self, first_commit: str) -> AsyncIterator[Checker]:
        """Lend a checkout for several checks in turn, which then all see the same build caches."""
        async with self._slots.take(first_commit):
            checkout = await self._take(first_commit)
            try:
                yield checkout
            finally:
                checkout.has_started.set()  # Even if it could not be filled, or ran no check.
                self._idle.append(checkout)
                self._unclaimed.release()

    def inherit(self) -> None:
        """Take over the checkouts that an earlier run left in the folder. Blocking."""
        self._inherited = sealed_in(self._context, self._folder)

    def leave(self) -> None:
        """Offer the checkouts to a later run. No check may be running. Blocking."""
        for checkout in self._idle:
            if checkout.workspace and not checkout.is_spoiled:
                seal(self._context, checkout.workspace.worktree)

    async def _take(self, commit: str) -> Checkout:
        tree = await run_sync(lambda: self._context.repository.objects.tree_of(commit))
        if await self._claim_idle():
            checkout = min(
                self._idle, key=lambda checkout: (checkout.tree != tree, checkout.commit != commit)
            )
            self._idle.remove(checkout)
            return checkout
        reservation = await self._reservations.enter_async_context(self._context.port_ranges.reserve())
        inherited = self._inherited.pop(0) if self._inherited else None
        checkout = Checkout(self._context, self._folder, reservation, inherited, is_cold=self._is_cold)
        self._made.append(checkout)
        return checkout

    async def _claim_idle(self) -> bool:
        """Claim an idle checkout. Returns False if another is to be filled instead.

        With one for each processor, more help only checks that sleep. So a check first waits for a busy one,
        for as long as filling one takes.
        """
        if self._unclaimed.value:
            self._unclaimed.acquire_nowait()
            return True
        if len(self._made) >= (os.cpu_count() or 1) and not self._inherited:
            await self._made[0].has_started.wait()
            with trio.move_on_after(self._made[0].seconds_to_start):
                await self._unclaimed.acquire()
                return True
        return False


@asynccontextmanager
async def open_kept_pool(context: Context, folder: Path, slots: Slots) -> AsyncIterator[Pool]:
    """Open a pool whose checkouts stay in `folder` for the next one. No other process may use the folder."""
    async with AsyncExitStack() as reservations:
        pool = Pool(context, folder, slots, reservations, is_cold=False)
        await run_sync(pool.inherit)
        try:
            yield pool
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(pool.leave)


@asynccontextmanager
async def open_pool(
    context: Context, folder: Path, slots: Slots, *, is_cold: bool = False
) -> AsyncIterator[Pool]:
    """Open a pool that makes its checkouts in `folder` on demand. The folder is cleared before and after."""
    await run_sync(clear_scratch, context.repository, folder)
    async with AsyncExitStack() as reservations:
        try:
            yield Pool(context, folder, slots, reservations, is_cold=is_cold)
        finally:
            with trio.CancelScope(shield=True):
                async with trio.open_nursery() as nursery:  # Side by side, since each may be large.
                    for checkout in await trio.Path(folder).glob("check-*"):
                        nursery.start_soon(run_sync, delete_tree, Path(checkout))
                await run_sync(clear_scratch, context.repository, folder)
