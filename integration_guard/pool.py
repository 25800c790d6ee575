"""The pool of clean checkouts: `(commit, descriptor) → verdict` on this machine."""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import trio
from trio.to_thread import run_sync

from integration_guard.kept_checkouts import seal, sealed_in, unseal
from integration_guard.leases import Leases, Slot
from kernel.intent import Command, Descriptor
from lanes.git.durability import is_whole
from lanes.git.errors import GitError
from lanes.git.files import delete_tree, is_verbatim
from lanes.git.objects import find_file
from lanes.git.worktree import Worktree
from lanes.processes.ports import Reservation
from lanes.verdict import Checker, Verdict
from lanes.workspaces.context import Context
from lanes.workspaces.file_times import FileTimes, Trace
from lanes.workspaces.workspace import Workspace, clear_scratch

_FILE_TIMES_LIMIT = 20_000
"""For more files and folders than this git is as quick, and does not hold Python's lock while it looks."""
_LONGEST_SERIES = 16


@dataclass
class _Series:
    """Checks that ran in one checkout, one after the other, and share the scan for what they left there."""

    length: int = 0
    trace: Trace | None = None
    """None until the scan."""
    modified: tuple[str, ...] = ()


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
    series: _Series = field(default_factory=_Series)
    """The checks since the last scan."""
    may_go_on: bool = False
    """They are expected to have left nothing, so another light check may follow without a scan."""
    failures: defaultdict[Descriptor, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The commits on which each check has failed here since it last passed."""

    @property
    def may_be_stale(self) -> bool:
        """A cache that has gone bad fails a check on one commit after another."""
        return any(len(commits) > 1 for commits in self.failures.values())

    def scan(self) -> _Series:
        """End the series, and delete what it added, if that is all it did. Blocking."""
        series, trace = self.series, Trace.LEFT
        self.series, self.is_clean, self.may_go_on = _Series(), False, False
        try:
            if series.length and (trace := self.file_times.revert()) is Trace.LEFT:
                series.modified = self._modified_files()
        finally:
            series.trace = trace
        if trace is not Trace.LEFT:
            delete_tree(self.workspace.reservation.tmp)
            self.is_clean = True
        return series

    @property
    def exists(self) -> bool:
        """A check may delete the very folder that it runs in."""
        return self.workspace.worktree.path.is_dir() and self.workspace.worktree.git_dir.is_dir()

    def put_off_scan(self) -> bool:
        """Let another light check follow. False if the scan is due, or is sure to find a trace."""
        is_hopeful = self.series.length < _LONGEST_SERIES and self.file_times.is_valid and self.exists
        self.may_go_on = is_hopeful and _remove_if_empty(self.workspace.reservation.tmp)
        return self.may_go_on

    def _modified_files(self) -> tuple[str, ...]:
        assert self.commit
        worktree = self.workspace.worktree
        objects = worktree.repository.objects
        tree = objects.tree_of(self.commit)

        def differs(name: str) -> bool:
            # A file that was committed with other line ends than its attributes ask for looks changed.
            path = worktree.path / name
            return not (path.exists() and is_verbatim(path, find_file(objects, tree, name)))

        with suppress(GitError, OSError):  # A check may delete the very folder that it runs in.
            return tuple(filter(differs, worktree.modified_files()))
        return ()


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
        """Raises `GitError` or `OSError` where the machine is at fault.

        A scan of a large checkout takes longer than a light check, so those that wait together share one.
        If it shows a trace after all, all but the first may have seen it, and run again alone.
        """
        is_light = descriptor in self._context.light_checks
        verdict = await self._check(commit, descriptor, log, is_light=is_light)
        verdict = verdict or await self._check(commit, descriptor, log, is_light=False)
        assert verdict
        return verdict

    async def _check(
        self, commit: str, descriptor: Descriptor, log: Path, *, is_light: bool
    ) -> Verdict | None:
        """None if it shared a scan that found a trace."""
        async with self._leases.borrow(commit) as slot:
            verdict = await self._run(slot, commit, descriptor, log, may_follow=is_light)
            series = (checkout := self._checkouts[slot]).series
            if verdict.passed:
                checkout.failures.pop(descriptor, None)
            else:
                checkout.failures[descriptor].add(commit)
            is_first = series.length <= 1
            may_share = is_light and verdict.is_quick_pass and self._leases.is_wanted(slot)
            if not (may_share and checkout.put_off_scan()):
                await run_sync(checkout.scan)
        async with self._leases.borrow_again(slot, unless=lambda: series.trace is not None):
            if series.trace is None:
                await run_sync(checkout.scan)
        if verdict.is_quick_pass and series.trace is Trace.NONE:
            self._context.light_checks.add(descriptor)
        else:
            self._context.light_checks.discard(descriptor)
        is_in_doubt = series.modified or (series.trace is not Trace.NONE and not is_first)
        return None if series.length > 1 and is_in_doubt else replace(verdict, modified=series.modified)

    @asynccontextmanager
    async def one_checkout(self, first_commit: str) -> AsyncIterator[Checker]:
        """Its checks, one at a time, all see the same build caches. No other check comes between them."""
        async with self._leases.borrow(first_commit) as slot:
            yield _InSlot(self, slot)

    async def check_in(self, slot: Slot, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        """Run a check in a slot that is lent already."""
        slot.commit = commit
        verdict = await self._run(slot, commit, descriptor, log)
        return replace(verdict, modified=(await run_sync(self._checkouts[slot].scan)).modified)

    async def _run(
        self, slot: Slot, commit: str, descriptor: Descriptor, log: Path, *, may_follow: bool = False
    ) -> Verdict:
        """If the check gets to start, it is added to the checkout's series."""
        checkout = await self._checkout_in(slot, commit)
        is_same = (checkout.commit, checkout.prepared) == (commit, descriptor.prepare)
        follows = may_follow and checkout.may_go_on and is_same
        if checkout.series.length and not follows:
            await run_sync(checkout.scan)
        is_ready = follows or (checkout.is_clean and is_same)
        try:
            is_set_up = is_ready or await run_sync(self._clean, checkout, commit, descriptor.prepare)
        except GitError as error:
            if not await run_sync(is_whole, self._context.repository, commit):
                raise
            # The commit may be at fault: it can name a submodule's commit that only its lane has.
            return Verdict(False, f"{commit[:12]} cannot be checked out.\n{error}", setup_failed=True)
        finally:
            checkout.is_clean = checkout.may_go_on = False
        self._leases.arrived(slot)
        verdict = await self._set_up(checkout, commit, descriptor.prepare, log, is_set_up)
        if not verdict.passed:
            return verdict
        own = checkout.environment if descriptor.command.cwd == "." else None
        checkout.series.length += 1
        return await checkout.workspace.check(descriptor, log, own)

    async def _checkout_in(self, slot: Slot, commit: str) -> _Checkout:
        old = self._checkouts.get(slot)
        if old and old.exists:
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
        if (is_intact := checkout.is_clean or file_times.revert() is not Trace.LEFT) and is_same:
            return True
        file_times.invalidate()
        checkout.environment = None
        is_clean = is_intact and not checkout.prepared_files
        if (self._is_cold or checkout.may_be_stale) and checkout.commit not in (None, commit):
            workspace.caches.delete()
            checkout.failures.clear()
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


def _remove_if_empty(folder: Path) -> bool:
    try:
        folder.rmdir()
    except OSError:
        return False
    return True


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
