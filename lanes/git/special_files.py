"""Finding the pipes and sockets in a worktree, which git never lists. Blocking."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_SECOND_NS = 10**9


@lru_cache(maxsize=256)
def special_files_in(root: Path) -> "SpecialFiles":
    """A lane is opened again for each task, and what was read of it still holds."""
    return SpecialFiles(root)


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
        # Within a tick of its clock, the folder could change again unseen. One with fractions has 10 ms.
        tick = _SECOND_NS // 20 if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
        if status.st_ctime_ns < now - tick:
            self._read[folder] = stamp, names
        return names
