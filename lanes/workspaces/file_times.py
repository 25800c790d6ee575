"""Telling without git that a check has changed nothing in a worktree, and removing what it added.

Every write to a file or a folder sets its change time, which no program can set back. Blocking.
"""

import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from lanes.git.files import delete_tree
from lanes.git.worktree import Worktree
from lanes.workspaces.caches import Caches

_CLOCK_TRIES = 12


class FileTimes:
    def __init__(self, worktree: Worktree, limit: int, caches: Caches | None = None) -> None:
        """With more than `limit` files and folders no times are kept, and `revert` always fails."""
        self._limit = limit
        self._roots = (worktree.path, worktree.git_dir)
        self._caches = caches or Caches(worktree, ())
        self._skipped: set[bytes] = set()
        """The caches, in which a check may write."""
        self._times: dict[bytes, int] = {}
        self._folders: dict[bytes, int] = {}
        """The mode of each folder."""
        self._is_too_large = False
        self._is_valid = False

    def take(self) -> None:
        """Record the present times. Nothing else may run in it."""
        self.invalidate()
        if self._is_too_large:
            return
        if (skipped := {os.fsencode(self._roots[0] / each) for each in self._caches.roots}) != self._skipped:
            self._times, self._folders, self._skipped = {}, {}, skipped
        try:
            changed = self._changed()
            # Through a link that has taken a folder's place, the paths beneath it could lead anywhere.
            if any(path in self._folders and os.path.islink(path) for path in changed):  # noqa: PTH114
                self._times, self._folders = {}, {}
            self._update(changed if self._times else map(os.fsencode, self._roots))
        except OSError:
            self._times, self._folders = {}, {}

    def invalidate(self) -> None:
        """Make `revert` fail until the next `take`, since what is written from now on must stay."""
        self._is_valid = False

    def revert(self) -> bool:
        """Delete what was added since `take`. False if more has changed: then git must restore it."""
        if not self._is_valid:
            return False
        changed = self._changed()
        try:
            folders = self._folders
            if any(path not in folders or os.lstat(path).st_mode != folders[path] for path in changed):
                return False
            added = [Path(os.fsdecode(path)) for folder in changed for path in self._unknown_in(folder)]
            # What is new in git's own folder may be a person's, such as a lock on the worktree.
            if any(path.is_relative_to(self._roots[1]) for path in added):
                return False
            if any(self._caches.may_be_in(str(path.relative_to(self._roots[0]))) for path in added):
                return False
            if any(map(os.path.islink, self._skipped)):
                return False
            for path in added:
                delete_tree(path)
            if changed:
                self._update(changed)
        except OSError:
            return False
        return True

    def _update(self, changed: Iterable[bytes]) -> None:
        self.invalidate()
        self._record(changed)
        self._is_valid = not self._is_too_large and self._clocks_have_moved_on()

    def _changed(self) -> list[bytes]:
        changed = []
        for path, recorded in self._times.items():
            try:
                if os.lstat(path).st_ctime_ns != recorded:
                    changed.append(path)
            except OSError:
                changed.append(path)
        return changed

    def _record(self, paths: Iterable[bytes]) -> None:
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
                pending += self._unknown_in(path)
            if len(self._times) + len(pending) > self._limit:
                self._times, self._folders, self._is_too_large = {}, {}, True
                return

    def _unknown_in(self, folder: bytes) -> list[bytes]:
        paths = (b"%s/%s" % (folder, name) for name in os.listdir(folder))  # noqa: PTH208
        return [path for path in paths if path not in self._times and path not in self._skipped]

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
