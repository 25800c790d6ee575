"""The build caches that `keep` names, and keeping them honest when the files around them change. Blocking.

make, cargo and many others rebuild only what is older than its sources.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kernel.scope import Scope
from lanes.git.files import beneath, delete_tree, folders_of
from lanes.git.objects import SUBMODULE, SYMLINK
from lanes.git.program import nul_joined
from lanes.git.worktree import Worktree
from lanes.workspaces.setup import is_project_bytecode

_CLOCK_SECONDS = 2.5
"""The longest wait for the file system's clock. Some count in steps of two seconds."""


class Caches:
    """Every method raises `GitError` or `OSError`. Without entries, none of them does any work."""

    def __init__(self, worktree: Worktree, entries: Iterable[str]) -> None:
        self._worktree = worktree
        self._scope = Scope(entries)
        self._started = worktree.git_dir / "laneway-command-started"
        self.roots: frozenset[str] = frozenset()
        """What `find` last found."""

    @property
    def are_kept(self) -> bool:
        return bool(self._scope.entries)

    def find(self) -> frozenset[str]:
        """The topmost paths that `keep` covers and git ignores, named as `beneath` does."""
        if self.are_kept:
            found = {root for name in self._worktree.ignored() for root in self._covered(name)}
            self.roots = frozenset(
                name for name in found if not any(f"{folder}/" in found for folder in folders_of(name[:-1]))
            )
        return self.roots

    def delete(self) -> None:
        for name in self.find():
            delete_tree(self._worktree.path / name)
        self.roots = frozenset()

    def command_starts(self) -> None:
        if self.are_kept:
            self._delete_unfinished()
            self._started.write_bytes(nul_joined(self.find()))

    def command_has_succeeded(self) -> None:
        """Otherwise what it wrote to them goes. It may be half a file, which is newer than its source."""
        self._started.unlink(missing_ok=True)

    def prepare_for(self, commit: str) -> None:
        """Call it before `commit` is checked out, so that no cache looks newer than what changes."""
        if not (self.are_kept and self._worktree.is_filled):
            return
        self._delete_unfinished()
        if not (self.find() and (modes := self._worktree.modes_to_write(commit))):
            return
        # Through a link, a tool sees the time of a file that git does not write.
        if {SYMLINK, SUBMODULE} & set(modes.values()) or not self._wait_until_old():
            self.delete()
        elif deleted := [path for path, mode in modes.items() if not mode]:
            # A file that has gone has no time. So git is made to write those beside it again.
            for path in _neighbours(deleted, self._worktree.repository.tracked_files(commit)):
                self._worktree.touch(path)

    def _covered(self, name: str) -> Iterator[str]:
        entries = self._scope.entries
        if self._scope.covers(name.removesuffix("/")):
            names: Iterable[str] = [name]
        elif name.endswith("/") and any(entry.is_glob or entry.path.startswith(name) for entry in entries):
            inside = beneath(self._worktree.path, name)
            names = (name for name in inside if self._scope.covers(name.removesuffix("/")))
        else:
            return
        # A link may lead to a cache that another checkout writes to.
        root = self._worktree.path
        yield from (name for name in names if not (is_project_bytecode(name) or (root / name).is_symlink()))

    def _times(self) -> Iterator[tuple[str, int]]:
        top = self._worktree.path
        for root in self.roots:
            for name in (root, *(beneath(top, root) if root.endswith("/") else ())):
                with suppress(OSError):
                    yield name, os.lstat(f"{top}/{name}").st_mtime_ns

    def _delete_unfinished(self) -> None:
        if self._started.exists():
            since = self._started.stat().st_mtime_ns
            # A new cache goes whole, since what was linked or unpacked into it has old times.
            for name in self.find().difference(os.fsdecode(self._started.read_bytes()).split("\0")):
                delete_tree(self._worktree.path / name)
            self.find()
            self._worktree.delete([name for name, written in self._times() if written >= since])
            self._started.unlink()

    def _wait_until_old(self) -> bool:
        """Wait for the next whole second, which is all that some tools see. False if that is too far off."""
        newest = max((written for _, written in self._times()), default=0) // 10**9
        probe, deadline = self._worktree.git_dir / "gitdir", time.monotonic() + _CLOCK_SECONDS
        while True:
            os.utime(probe)  # The file system's clock need not be this machine's.
            if (seconds := newest + 1 - probe.stat().st_mtime) <= 0:
                return True
            if time.monotonic() + seconds > deadline:
                return False
            time.sleep(seconds + 0.005)


def _neighbours(deleted: Iterable[str], files: list[str]) -> set[str]:
    """The files of the nearest folder that stays, or if it has only folders, all that is beneath it."""
    remaining = {folder for path in files for folder in folders_of(path)}
    nearest = {next((folder for folder in folders_of(path) if folder in remaining), "") for path in deleted}
    found = {path for path in files if path.rpartition("/")[0] in nearest}
    empty = nearest - {path.rpartition("/")[0] for path in found}
    return found | {path for path in files if not empty.isdisjoint(("", *folders_of(path)))}
