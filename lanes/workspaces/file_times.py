"""Telling without git that a check has changed nothing in a worktree, and removing what it added.

Every write to a file or a folder sets its change time, which no program can set back. Blocking.
In a large worktree git looks at the tracked files, which it does faster, and the rest is done here.
"""

import os
import stat
import time
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path

from lanes.git.errors import GitError
from lanes.git.files import delete_tree
from lanes.git.worktree import Worktree
from lanes.workspaces.caches import Caches

_CLOCK_TRIES = 12
LARGE_INDEX_BYTES = 1_000_000
"""Some 12,000 files."""


class Trace(Enum):
    """What became of all that was written since the times were taken."""

    NONE = auto()
    """Nothing was written."""
    REMOVED = auto()
    """Files were only added, and have gone again."""
    LEFT = auto()
    """More may have changed, and git must restore it."""


class FileTimes:
    def __init__(
        self, worktree: Worktree, limit: int, caches: Caches | None = None, *, may_ask_git: bool = False
    ) -> None:
        """With more than `limit` files and folders no times are kept, and `revert` always fails.

        With `may_ask_git`, a large one's tracked files do not count. They must be as `point_at` left them.
        """
        self._worktree = worktree
        self._may_ask_git = may_ask_git
        self._asks_git = False
        self._limit = limit
        self._roots = (worktree.path, worktree.git_dir)
        self._caches = caches or Caches(worktree, ())
        self._skipped: set[bytes] = set()
        """The caches, in which a check may write."""
        self._times: dict[bytes, int] = {}
        self._folders: dict[bytes, int] = {}
        """The mode of each folder."""
        self._is_too_large = False
        self.is_valid = False

    def take(self) -> None:
        """Record the present times. Nothing else may run in it."""
        self.invalidate()
        if self._is_too_large:
            return
        skipped, worktree = (
            {os.fsencode(self._roots[0] / each) for each in self._caches.roots},
            self._worktree,
        )
        try:
            is_large = self._may_ask_git and worktree.index_bytes > LARGE_INDEX_BYTES
            asks_git = is_large and not worktree.submodules.exist
            if (skipped, asks_git) != (self._skipped, self._asks_git):
                self._times, self._folders, self._skipped, self._asks_git = {}, {}, skipped, asks_git
            changed = self._changed()
            # Through a link that has taken a folder's place, the paths beneath it could lead anywhere.
            if any(path in self._folders and os.path.islink(path) for path in changed):  # noqa: PTH114
                self._times, self._folders = {}, {}
            self._update(changed if self._times else map(os.fsencode, self._roots), self._left_to_git())
        except (GitError, OSError):
            self._times, self._folders = {}, {}

    def invalidate(self) -> None:
        """Make `revert` fail until the next `take`, since what is written from now on must stay."""
        self.is_valid = False

    def revert(self) -> Trace:
        """Delete what was added since `take`, if that is all that has changed."""
        if not self.is_valid:
            return Trace.LEFT
        try:
            changed, folders = self._changed(), self._folders
            if any(path not in folders or os.lstat(path).st_mode != folders[path] for path in changed):
                return Trace.LEFT
            if self._asks_git and self._worktree.is_touched():
                return Trace.LEFT
            tracked = self._left_to_git() if changed else set()
            added = [Path(os.fsdecode(path)) for each in changed for path in self._unknown_in(each, tracked)]
            # What is new in git's own folder may be a person's, such as a lock on the worktree.
            if any(path.is_relative_to(self._roots[1]) for path in added):
                return Trace.LEFT
            if any(self._caches.may_be_in(str(path.relative_to(self._roots[0]))) for path in added):
                return Trace.LEFT
            if any(map(os.path.islink, self._skipped)):
                return Trace.LEFT
            for path in added:
                delete_tree(path)
            if changed:
                self._update(changed, tracked)
        except (GitError, OSError):
            return Trace.LEFT
        # Laneway itself makes and deletes files in git's folder around a check.
        return Trace.NONE if set(changed) <= {os.fsencode(self._roots[1])} else Trace.REMOVED

    def _left_to_git(self) -> set[bytes]:
        """Read each time, since a list for each checkout would take much memory."""
        root = os.fsencode(self._roots[0]) + b"/"
        return {root + name for name in self._worktree.tracked_files()} if self._asks_git else set()

    def _update(self, changed: Iterable[bytes], tracked: set[bytes]) -> None:
        self.invalidate()
        self._record(changed, tracked)
        self.is_valid = not self._is_too_large and self._clocks_have_moved_on()

    def _changed(self) -> list[bytes]:
        changed, inside = [], os.fsencode(f"{self._roots[0]}/")
        root = os.open(inside, os.O_RDONLY)  # From here, the system need not walk the whole of each path.
        try:
            for path, recorded in self._times.items():
                try:
                    if os.lstat(path.removeprefix(inside), dir_fd=root).st_ctime_ns != recorded:
                        changed.append(path)
                except OSError:
                    changed.append(path)
        finally:
            os.close(root)
        return changed

    def _record(self, paths: Iterable[bytes], tracked: set[bytes]) -> None:
        """Record the times of `paths`, and of all that is new beneath them."""
        pending = list(paths)
        while pending:
            path = pending.pop()
            self._folders.pop(path, None)
            try:
                status = os.lstat(path)
            except (FileNotFoundError, NotADirectoryError):
                self._times.pop(path, None)
                continue
            self._times[path] = status.st_ctime_ns
            if stat.S_ISDIR(status.st_mode):
                self._folders[path] = status.st_mode
                pending += self._unknown_in(path, tracked)
            if len(self._times) + len(pending) > self._limit:
                self._times, self._folders, self._is_too_large = {}, {}, True
                return

    def _unknown_in(self, folder: bytes, tracked: set[bytes]) -> list[bytes]:
        paths = (b"%s/%s" % (folder, name) for name in os.listdir(folder))  # noqa: PTH208
        return [
            path for path in paths if not (path in tracked or path in self._times or path in self._skipped)
        ]

    def _clocks_have_moved_on(self) -> bool:
        """A write in the tick in which a time was recorded would not show. On some disks that is a second."""
        latest = max(self._times.values())
        probes = (self._roots[0] / ".git", self._roots[1] / "gitdir")
        return all(self._wait_for_tick(latest, os.fsencode(probe)) for probe in probes)

    def _wait_for_tick(self, latest: int, probe: bytes) -> bool:
        for _ in range(_CLOCK_TRIES):
            os.utime(probe)
            self._times[probe] = os.lstat(probe).st_ctime_ns
            if self._times[probe] > latest:
                return True
            time.sleep(0.001)
        return False
