"""The folder in which a node keeps one repository's checkouts from run to run. Blocking.

A run takes it by renaming it, and gives it back in the same way. One that is killed gives nothing back.
"""

import itertools
import os
import secrets
import time
from pathlib import Path

from kernel.locks import file_lock
from lanes.git.files import delete_tree

_IDLE = ".idle"
_MAX_IDLE_SECONDS = 7 * 24 * 3600


def take(home: Path, name: str) -> Path:
    """Always under the same path, which builds write into their caches. It may be new and empty."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with file_lock(home):
        for idle in home.glob(f"*{_IDLE}"):
            if time.time() - idle.stat().st_mtime > _MAX_IDLE_SECONDS:
                idle.rename(home / f"{secrets.token_hex(8)}.old")  # Half deleted, it must not be taken.
        for old in home.glob("*.old"):
            delete_tree(old)
        folder = next(free for n in itertools.count(1) if not (free := home / f"{name}-{n}").exists())
        if (idle := folder.with_suffix(_IDLE)).exists():
            idle.rename(folder)
        folder.mkdir(exist_ok=True)
    return folder.resolve()


def give_back(folder: Path) -> None:
    with file_lock(folder.parent):
        os.utime(folder)
        folder.rename(folder.with_suffix(_IDLE))
