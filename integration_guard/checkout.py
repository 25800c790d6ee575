"""One checkout of a pool. Each check finds it as a fresh clone would be after `setup`, but for `keep`."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import trio
from trio.to_thread import run_sync

from integration_guard.kept_checkouts import unseal
from kernel.intent import Check, Command
from lanes.git.durability import is_whole
from lanes.git.errors import GitError
from lanes.git.files import delete_tree, is_verbatim
from lanes.git.objects import find_file
from lanes.git.worktree import Worktree
from lanes.processes.ports import Reservation
from lanes.verdict import Verdict
from lanes.workspaces.context import Context
from lanes.workspaces.workspace import Workspace

_MAX_PATCH_CHARACTERS = 200_000
_cache_group: ContextVar[object | None] = ContextVar("cache_group", default=None)


@contextmanager
def sharing_caches(group: object) -> Iterator[None]:
    """Let a check of this block use the build caches that one of `group` has left in a cold checkout."""
    token = _cache_group.set(group)
    try:
        yield
    finally:
        _cache_group.reset(token)


class Checkout:
    """It runs one check at a time. Its worktree is made for the first."""

    def __init__(
        self,
        context: Context,
        folder: Path,
        reservation: Reservation,
        inherited: Worktree | None = None,
        *,
        is_cold: bool = False,
    ) -> None:
        """`inherited` is from an earlier run. With `is_cold`, each commit gets a new worktree."""
        self.workspace: Workspace | None = None
        self.commit: str | None = None
        self.tree: str | None = None
        self.has_started = trio.Event()
        self.seconds_to_start = 0.0
        """How long it took to get the files for its first check, once it `has_started`."""
        self.is_spoiled = False
        """A check may have left something in the worktree that cleaning does not remove."""
        self._context, self._folder, self._reservation = context, folder, reservation
        self._inherited = inherited
        self._is_cold = is_cold
        self._cache_group: object | None = None
        self._prepared: Command | None = None
        """The `prepare` that has run on `tree`, and made the files in `_prepared_files`."""
        self._prepared_files: Collection[str] = ()
        self._edits: dict[str, int | None] = {}
        """The tracked files that `setup` and `prepare` have changed, each with its time of change."""
        self._is_untouched = False
        """git has said that the tracked files are those of `tree`, but for `_edits`."""
        self._failures: defaultdict[Check, set[str]] = defaultdict(set)
        """The commits on which each check has failed here since it last passed."""

    async def check(self, commit: str, check: Check, log: Path) -> Verdict:
        """Run a check on `commit`. Raises `GitError` or `OSError` where the machine is at fault."""
        asked_at = trio.current_time()
        try:
            workspace, needs_setup = await run_sync(self._bring_to, commit, check.prepare)
        except GitError as error:
            if not await run_sync(is_whole, self._context.repository, commit):
                raise
            # The commit may be at fault: it can name a submodule's commit that only its lane has.
            return Verdict(False, f"{commit[:12]} cannot be checked out.\n{error}", setup_failed=True)
        if not self.has_started.is_set():
            self.seconds_to_start = trio.current_time() - asked_at
            self.has_started.set()
        is_warm = bool(workspace.caches.roots)
        if not needs_setup and self._context.setup_spec.setup:
            is_warm |= workspace.setup_files.made_from not in (None, self.tree)
        verdict = await self._set_up(workspace, commit, check.prepare, log, needs_setup)
        if verdict.passed:
            verdict = await self._run(workspace, check, log)
            modified, patch = await run_sync(self._what_it_changed, workspace.worktree)
            verdict = replace(verdict, modified=modified, patch=patch)
        if verdict.passed:
            self._failures.pop(check, None)
        else:
            self._failures[check].add(commit)
        return replace(verdict, is_warm=is_warm)

    async def _run(self, workspace: Workspace, check: Check, log: Path) -> Verdict:
        """Run the check. If it changes a submodule's refs, settings or hooks, the checkout is given up."""
        worktree = workspace.worktree
        if not worktree.submodules.exist:
            return await workspace.check(check, log)
        before = await run_sync(worktree.private.submodule_state)
        self.is_spoiled = True
        verdict = await workspace.check(check, log)
        self.is_spoiled = await run_sync(worktree.private.submodule_state) != before
        return verdict

    def _bring_to(self, commit: str, prepare: Command | None) -> tuple[Workspace, bool]:
        """Return a clean workspace at `commit`, and whether it needs `setup`. Blocking."""
        if inherited := self._inherited:
            self._inherited = None
            try:
                unseal(inherited)
                self.workspace = Workspace(self._context, inherited, self._reservation)
                return self.workspace, self._clean(self.workspace, commit, prepare)
            except (GitError, OSError, ValueError):  # Whatever was done to it is no fault of the commit's.
                self.workspace = None
                inherited.remove()
        if self.workspace and not self._can_serve(self.workspace.worktree, commit):
            worktree, self.workspace = self.workspace.worktree, None
            worktree.remove()
        if self.workspace is None:
            # Never an earlier one's name, under which a process of a killed run might still write.
            path = self._folder / f"check-{secrets.token_hex(4)}"
            worktree = Worktree.create(self._context.repository, path, commit)
            self.workspace = Workspace(self._context, worktree, self._reservation)
            self.tree, self._is_untouched, self.is_spoiled = None, False, False
            self._failures.clear()
        return self.workspace, self._clean(self.workspace, commit, prepare)

    def _can_serve(self, worktree: Worktree, commit: str) -> bool:
        # A check may delete the very folder that it runs in.
        exists = worktree.path.is_dir() and worktree.git_dir.is_dir()
        return exists and not self.is_spoiled and (commit == self.commit or not self._is_cold)

    def _clean(self, workspace: Workspace, commit: str, prepare: Command | None) -> bool:
        """Leave no trace of the last check. Returns whether the checkout needs `setup`."""
        tree, setup_files = self._context.repository.objects.tree_of(commit), workspace.setup_files
        is_same = (self.tree, self._prepared) == (tree, prepare)
        keeps_edits = bool(self._edits) and is_same and self._is_untouched
        is_untouched = self._is_untouched and (keeps_edits or not self._edits)
        if not is_same or (self._edits and not keeps_edits):
            self._prepared, self._prepared_files, self._edits = None, (), {}
        self.commit, self.tree, self._is_untouched = commit, tree, False
        delete_tree(self._reservation.tmp)
        last_group, self._cache_group = self._cache_group, _cache_group.get()
        may_keep_caches = not self._is_cold or (last_group and last_group is self._cache_group)
        # A cache that has gone bad fails a check on one commit after another.
        is_bad = any(len(commits) > 1 and commit not in commits for commits in self._failures.values())
        if is_bad or (not may_keep_caches and workspace.worktree.is_filled):
            workspace.caches.delete()
            self._failures.clear()
        workspace.restore(commit, self._prepared_files, is_untouched=is_untouched)
        is_current = keeps_edits or setup_files.is_up_to_date(self._context.setup_spec, tree)
        if is_current and setup_files.is_untouched():
            workspace.worktree.private.reset("prepare" if self._prepared else "setup")
            return False
        if self._prepared or self._edits:
            self._prepared, self._prepared_files, self._edits = None, (), {}
            workspace.restore(commit)
        return True

    async def _set_up(
        self, workspace: Workspace, commit: str, prepare: Command | None, log: Path, needs_setup: bool
    ) -> Verdict:
        """Run `setup` and `prepare`, where they are due. Their edits of tracked files stay, as in a clone."""
        worktree = workspace.worktree
        if needs_setup:
            if not (verdict := await workspace.run_setup(commit, log)).passed:
                return verdict
            self._edits = await run_sync(_touched, worktree)
            if await run_sync(lambda: self._differing(worktree, self._edits)):
                await run_sync(workspace.setup_files.expire)  # The next reset undoes a part of its work.
        if prepare and self._prepared is None:
            if not (verdict := await workspace.set_up(prepare, log)).passed:
                return verdict
            self._edits = await run_sync(_touched, worktree)
            self._prepared_files = await run_sync(lambda: worktree.untracked(but=workspace.caches.find()))
            await run_sync(worktree.private.save, "prepare")
            self._prepared = prepare
        return Verdict(passed=True)

    def _what_it_changed(self, worktree: Worktree) -> tuple[tuple[str, ...], str]:
        """Return the tracked files that the last check changed, and their patch. Blocking."""
        with suppress(GitError, OSError):  # A check may delete the very folder that it runs in.
            touched = _touched(worktree)
            self._is_untouched = touched == self._edits
            names = self._differing(worktree, dict(touched.items() - self._edits.items()))
            patch = worktree.patch(names)[:_MAX_PATCH_CHARACTERS] if names else ""
            return names, self._context.secrets.mask(patch)
        return (), ""

    def _differing(self, worktree: Worktree, touched: Collection[str]) -> tuple[str, ...]:
        """Return those of the touched files whose content or mode has changed. Blocking."""

        def differs(name: str) -> bool:
            assert self.tree
            # A file that was committed with other line ends than its attributes ask for looks changed.
            path, entry = worktree.path / name, find_file(worktree.repository.objects, self.tree, name)
            return name in touched and not (path.exists() and is_verbatim(path, entry))

        return tuple(filter(differs, worktree.modified_files())) if touched else ()


def _touched(worktree: Worktree) -> dict[str, int | None]:
    """Return the tracked files that may not be as git wrote them, each with its time of change."""
    times: dict[str, int | None] = dict.fromkeys(worktree.touched())
    for name in times:
        with suppress(OSError):
            times[name] = (worktree.path / name).lstat().st_ctime_ns
    return times
