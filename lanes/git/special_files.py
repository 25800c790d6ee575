"""Finding the pipes and sockets in a worktree, which git never lists. Blocking."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_TICK_NS = 2 * 10**9
"""The coarsest clock of a file system. A folder that changed within it could change again unseen."""


class SpecialFiles:
    """A new entry changes its folder's ctime, which no program can set. So unchanged folders are not read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._read: dict[str, tuple[tuple[int, int], list[str]]] = {}
        """By folder: its inode and ctime, and its entries that are no files or links."""

    def find(self, but: Collection[str]) -> Iterator[str]:
        """Yield their paths. No folder in `but` is entered."""
        folders = [""]
        for folder in folders:
            with suppress(OSError):
                for name in self._entries(folder):
                    if not name.endswith("/"):
                        yield name
                    elif name not in but:
                        folders.append(name)

    def _entries(self, folder: str) -> list[str]:
        now, status = time.time_ns(), os.stat(path := f"{self._root}/{folder}")  # noqa: PTH116
        stamp, known = (status.st_ino, status.st_ctime_ns), self._read.get(folder)
        if known and known[0] == stamp:
            return known[1]
        with os.scandir(path) as entries:
            others = [e for e in entries if not (e.is_file(follow_symlinks=False) or e.is_symlink())]
        names = [f"{folder}{entry.name}{'/' * entry.is_dir()}" for entry in others if entry.name != ".git"]
        if status.st_ctime_ns < now - _TICK_NS:
            self._read[folder] = stamp, names
        return names
