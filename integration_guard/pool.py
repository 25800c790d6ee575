"""The pool of clean checkouts: `(commit, descriptor) → verdict` on this machine."""

import math
import secrets
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import trio
from trio.to_thread import run_sync

from integration_guard.kept_checkouts import seal, sealed_in, unseal
from kernel.intent import Command, Descriptor
from lanes.git.durability import is_whole
from lanes.git.errors import GitError
from lanes.git.files import delete_tree, is_verbatim
from lanes.git.objects import find_file
from lanes.git.worktree import Worktree
from lanes.processes.ports import Reservation
from lanes.verdict import Checker, Verdict
from lanes.workspaces.context import Context
from lanes.workspaces.file_times import FileTimes
from lanes.workspaces.workspace import Workspace, clear_scratch

_QUICK_SECONDS = 0.1
"""A check that takes less is quick, however cheap a move is. Such times are mostly noise."""


@dataclass(eq=False)
class Slot:
    """A place for one checkout."""

    commit: str | None = None
    leased_at: float | None = None
    had_to_move: bool = False
    arrived_at: float = math.inf
    """When its checkout was at `commit` and clean, during this lease."""


class Leases:
    def __init__(self, size: int) -> None:
        self._slots = [Slot() for _ in range(size)]
        self._ranks: dict[str, int] = {}
        self._waiting: Counter[str] = Counter()
        self._queues: defaultdict[str, trio.StrictFIFOLock] = defaultdict(trio.StrictFIFOLock)
        """Only the first check in each commit's queue looks for a slot, so a long queue costs nothing."""
        self._changed = trio.Event()
        self._move_seconds = _QUICK_SECONDS
        """How long the last move took, or the least that is worth parallel work."""
        self._check_seconds = deque[float](maxlen=5)
        """The last few. By one alone, a moment's load would spread the checks, and so add to the load."""

    @asynccontextmanager
    async def borrow(self, commit: str) -> AsyncIterator[Slot]:
        """Call `arrived` once the slot's checkout is at `commit`."""
        slot = await self._take(commit)
        try:
            yield slot
            if slot.arrived_at < math.inf:
                self._check_seconds.append(trio.current_time() - slot.arrived_at)
        finally:
            slot.leased_at, slot.arrived_at = None, math.inf
            self._wake_waiters()

    def arrived(self, slot: Slot) -> None:
        slot.arrived_at = trio.current_time()
        if slot.had_to_move and slot.leased_at is not None:
            self._move_seconds = max(slot.arrived_at - slot.leased_at, _QUICK_SECONDS)
        self._wake_waiters()

    async def _take(self, commit: str) -> Slot:
        # Before the first await, so that the rerun of a failed check keeps the slot from those behind it.
        self._ranks.setdefault(commit, len(self._ranks))
        self._waiting[commit] += 1
        try:
            async with self._queues[commit]:
                while (slot := self._choose(commit, now := trio.current_time())) is None:
                    until = self._worth_waiting_until(commit)
                    with trio.move_on_at(until if until > now else math.inf):
                        await self._changed.wait()
                slot.had_to_move, slot.commit, slot.leased_at = slot.commit != commit, commit, now
                return slot
        finally:
            self._waiting[commit] -= 1
            if not self._waiting[commit]:
                del self._waiting[commit], self._queues[commit]
            self._wake_waiters()

    def _choose(self, commit: str, now: float) -> Slot | None:
        idle = [slot for slot in self._slots if slot.leased_at is None]
        in_order = sorted(self._waiting, key=self._ranks.__getitem__) if idle else []
        for each in in_order:
            there = next((slot for slot in idle if slot.commit == each), None)
            if there or self._worth_waiting_until(each) <= now:
                return (there or min(idle, key=self._cost_of_taking)) if each == commit else None
        return None

    def _cost_of_taking(self, slot: Slot) -> tuple[bool, bool]:
        return slot.commit in self._waiting, slot.commit is None

    def _worth_waiting_until(self, commit: str) -> float:
        """A check that has already run for as long as a move takes is no quick one after all."""
        rounds = max(1, self._waiting[commit] / len(self._slots) / 2)  # A long queue is better spread.
        recent = sorted(self._check_seconds) or [math.inf]
        if rounds * recent[(len(recent) - 1) // 2] >= self._move_seconds:
            return -math.inf
        arrivals = (s.arrived_at for s in self._slots if s.commit == commit and s.leased_at is not None)
        return min(arrivals, default=-math.inf) + self._move_seconds

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


_FILE_TIMES_LIMIT = 20_000
"""For more files and folders than this git is as quick, and does not hold Python's lock while it looks."""


@dataclass
class _Checkout:
    workspace: Workspace
    file_times: FileTimes
    """Taken when it is clean and set up, at `commit`."""
    commit: str | None = None
    prepared: Command | None = None
    """The `prepare` that has run on `commit`, and made the files in `prepared_files`."""
    prepared_files: Collection[str] = field(default_factory=set)
    environment: dict[str, str] | None = None
    """For a command in its root, valid as long as `file_times` shows no change."""
    is_clean: bool = False
    """It is as `file_times` recorded it, and no check has run since."""


class Pool:
    def __init__(
        self,
        context: Context,
        folder: Path,
        size: int,
        reservations: AsyncExitStack,
        *,
        is_cold: bool = False,
    ) -> None:
        """With `is_cold`, no build cache survives a move to another commit."""
        self._context = context
        self._folder = folder
        self._reservations = reservations
        self._leases = Leases(size)
        self._checkouts: dict[Slot, _Checkout] = {}
        self._is_cold = is_cold
        self._inherited: list[Worktree] = []

    def inherit(self) -> None:
        """Use the checkouts that an earlier run left in the folder, before any is made. Blocking."""
        self._inherited = sealed_in(self._context, self._folder)

    def leave(self) -> None:
        """Leave the checkouts for a later run. No check may be running. Blocking."""
        for checkout in self._checkouts.values():
            seal(self._context, checkout.workspace.worktree)

    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        """Raises `GitError` or `OSError` where the machine is at fault."""
        async with self._leases.borrow(commit) as slot:
            return await self.check_in(slot, commit, descriptor, log)

    @asynccontextmanager
    async def one_checkout(self, first_commit: str) -> AsyncIterator[Checker]:
        """Its checks, one at a time, all see the same build caches. No other check comes between them."""
        async with self._leases.borrow(first_commit) as slot:
            yield _InSlot(self, slot)

    async def check_in(self, slot: Slot, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        slot.commit = commit
        checkout = await self._checkout_in(slot, commit)
        is_same = (checkout.commit, checkout.prepared) == (commit, descriptor.prepare)
        is_ready = checkout.is_clean and is_same
        try:
            is_set_up = is_ready or await run_sync(self._clean, checkout, commit, descriptor.prepare)
        except GitError as error:
            if not await run_sync(is_whole, self._context.repository, commit):
                raise
            # The commit may be at fault: it can name a submodule's commit that only its lane has.
            return Verdict(False, f"{commit[:12]} cannot be checked out.\n{error}", setup_failed=True)
        finally:
            checkout.is_clean = False
        self._leases.arrived(slot)
        verdict = await self._set_up(checkout, commit, descriptor.prepare, log, is_set_up)
        if not verdict.passed:
            return verdict
        own = checkout.environment if descriptor.command.cwd == "." else None
        verdict = await checkout.workspace.check(descriptor, log, own)
        return replace(verdict, modified=await run_sync(self._after_check, checkout, commit))

    def _after_check(self, checkout: _Checkout, commit: str) -> tuple[str, ...]:
        """Delete what the check added, if that is all it did. Returns the tracked files that it changed."""
        if checkout.file_times.revert():
            delete_tree(checkout.workspace.reservation.tmp)
            checkout.is_clean = True
            return ()
        worktree, objects = checkout.workspace.worktree, self._context.repository.objects
        tree = objects.tree_of(commit)

        def differs(name: str) -> bool:
            # A file that was committed with other line ends than its attributes ask for looks changed.
            path = worktree.path / name
            return not (path.exists() and is_verbatim(path, find_file(objects, tree, name)))

        with suppress(GitError, OSError):  # A check may delete the very folder that it runs in.
            return tuple(filter(differs, worktree.modified_files()))
        return ()

    async def _checkout_in(self, slot: Slot, commit: str) -> _Checkout:
        old = self._checkouts.get(slot)
        # A check may delete the very folder that it runs in.
        if old and old.workspace.worktree.path.is_dir() and old.workspace.worktree.git_dir.is_dir():
            return old
        if old:
            reservation = old.workspace.reservation
        else:
            reservation = await self._reservations.enter_async_context(self._context.port_ranges.reserve())
        self._checkouts[slot] = await run_sync(self._open_checkout, reservation, commit)
        return self._checkouts[slot]

    def _open_checkout(self, reservation: Reservation, commit: str) -> _Checkout:
        def checkout_of(worktree: Worktree) -> _Checkout:
            workspace = Workspace(self._context, worktree, reservation)
            return _Checkout(
                workspace, FileTimes(worktree, _FILE_TIMES_LIMIT, workspace.caches, may_ask_git=True)
            )

        try:
            inherited = self._inherited.pop(0)
        except IndexError:
            pass
        else:
            try:
                unseal(inherited)
                checkout = checkout_of(inherited)
                checkout.is_clean = self._clean(checkout, commit, None)
                return checkout
            except (GitError, OSError, ValueError):  # Whatever was done to it is no fault of the commit's.
                inherited.remove()
        # Never an earlier one's name, under which a process of a killed run might still write.
        path = self._folder / f"check-{secrets.token_hex(4)}"
        return checkout_of(Worktree.create(self._context.repository, path, commit))

    def _clean(self, checkout: _Checkout, commit: str, prepare: Command | None) -> bool:
        """Leave no trace of the last check. False if the checkout needs `setup`."""
        workspace, file_times = checkout.workspace, checkout.file_times
        delete_tree(workspace.reservation.tmp)
        is_same = (checkout.commit, checkout.prepared) == (commit, prepare)
        if (is_intact := checkout.is_clean or file_times.revert()) and is_same:
            return True
        file_times.invalidate()
        checkout.environment = None
        is_clean = is_intact and not checkout.prepared_files
        if self._is_cold and checkout.commit not in (None, commit):
            workspace.caches.delete()
        if not is_same:
            checkout.commit, checkout.prepared, checkout.prepared_files = commit, None, ()
        workspace.restore(commit, checkout.prepared_files, is_clean=is_clean)
        tree = self._context.repository.objects.tree_of(commit)
        setup_files = workspace.setup_files
        if not (setup_files.is_up_to_date(self._context.setup_spec, tree) and setup_files.is_untouched()):
            return False
        checkout.environment = workspace.own_environment()  # It may write files, so it comes first.
        file_times.take()
        return True

    async def _set_up(
        self, checkout: _Checkout, commit: str, prepare: Command | None, log: Path, is_set_up: bool
    ) -> Verdict:
        """Run `setup` and `prepare`, where they are due."""
        workspace = checkout.workspace
        if not is_set_up:
            checkout.prepared, checkout.prepared_files = None, ()
            if not (verdict := await workspace.run_setup(commit, log)).passed:
                return verdict
        if prepare and checkout.prepared is None:
            checkout.file_times.invalidate()
            checkout.environment = None
            if not (verdict := await workspace.set_up(prepare, log)).passed:
                return verdict
            # What it did to tracked files is lost when the checkout is cleaned, so then it must run again.
            if not await run_sync(workspace.worktree.modified_files):
                checkout.prepared_files = await run_sync(
                    lambda: workspace.worktree.untracked(but=workspace.caches.find())
                )
                checkout.prepared = prepare
        return Verdict(passed=True)


@dataclass(frozen=True)
class _InSlot:
    pool: Pool
    slot: Slot

    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        return await self.pool.check_in(self.slot, commit, descriptor, log)


@asynccontextmanager
async def open_kept_pool(context: Context, folder: Path, size: int) -> AsyncIterator[Pool]:
    """A pool whose checkouts stay in `folder` for the next one. No other process may use the folder."""
    async with AsyncExitStack() as reservations:
        pool = Pool(context, folder, size, reservations)
        await run_sync(pool.inherit)
        try:
            yield pool
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(pool.leave)


@asynccontextmanager
async def open_pool(
    context: Context, folder: Path, size: int, *, is_cold: bool = False
) -> AsyncIterator[Pool]:
    """At most `size` checkouts in `folder`, made on demand. The folder is cleared before and after."""
    await run_sync(clear_scratch, context.repository, folder)
    async with AsyncExitStack() as reservations:
        try:
            yield Pool(context, folder, size, reservations, is_cold=is_cold)
        finally:
            with trio.CancelScope(shield=True):
                async with trio.open_nursery() as nursery:  # Side by side, since each may be large.
                    for checkout in await trio.Path(folder).glob("check-*"):
                        nursery.start_soon(run_sync, delete_tree, Path(checkout))
                await run_sync(clear_scratch, context.repository, folder)
