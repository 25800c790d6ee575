"""A repository's refs as they are now, in the form of a `packed-refs` file. Blocking.

Every job gets a copy. git would take 100 ms to list 10,000 loose refs, so only what has changed is read.
"""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from lanes.git.location import read_pointer
from lanes.git.program import Git

LANE_BRANCHES = "imm-lane"
"""A job sees none of these but its own, since a batch may have thousands."""
_NOT_COPIED = (
    *("refs/stash", "refs/laneway/", "refs/bisect/", "refs/worktree/", "refs/rewritten/"),
    f"refs/heads/{LANE_BRANCHES}/",
)
_PACKED = re.compile(r"^([0-9a-f]{40,64}) (refs/.*)$", re.MULTILINE)
_VALUE = re.compile(r"[0-9a-f]{40,64}|ref: refs/.*")
_SETTLING_NANOSECONDS = 2 * 10**9
"""A second change within one step of the file system's clock would not show in a file's times."""

T = TypeVar("T")


@dataclass(frozen=True)
class RefCopy:
    values: dict[str, str]
    """By full name: an object's id, or `ref: NAME`."""
    packed: bytes
    symbolic: dict[str, str]
    """Those that a `packed-refs` file cannot hold."""


class RefCopies:
    def __init__(self, common_dir: Path, git: Git) -> None:
        self._common_dir, self._git = common_dir, git
        self._lock = threading.Lock()
        self._known: dict[str, tuple[object, object]] = {}
        self._last: tuple[list[dict[str, str]], RefCopy] | None = None

    def now(self, own: str | None = None) -> RefCopy:
        """Return the refs for a job whose branch is the ref `own`. Raises `GitError` or `OSError`."""
        with self._lock:
            if (self._common_dir / "reftable").exists():
                tip, parts = "", [self._cached("reftable/tables.list", self._ask_git) or {}]
            else:
                # In this order, a ref that `git pack-refs` moves meanwhile is in one or the other.
                tip, loose = self._read_ref(own) if own else "", self._loose("refs")
                parts = [self._cached("packed-refs", self._read_packed) or {}, *loose]
            if self._last is None or self._last[0] != parts:
                self._last = parts, _joined(parts)
            shared = self._last[1]
        if not own or own in shared.values or not (tip := tip or parts[0].get(own, "")):
            return shared
        packed = shared.packed + os.fsencode(f"{tip} {own}\n")
        return RefCopy({**shared.values, own: tip}, packed, shared.symbolic)

    def _cached(self, name: str, read: Callable[[str], T]) -> T | None:
        """Return `read(name)`, which is called again only if that file or folder has changed."""
        try:
            status = os.stat(f"{self._common_dir}/{name}")  # noqa: PTH116
            stamp = status.st_ino, status.st_mtime_ns, status.st_size
            if (known := self._known.get(name)) and known[0] == stamp:
                return known[1]  # type: ignore[return-value]
            is_settled = time.time_ns() - status.st_mtime_ns > _SETTLING_NANOSECONDS
            value = read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        self._known[name] = stamp if is_settled else None, value
        return value

    def _loose(self, folder: str) -> list[dict[str, str]]:
        values, folders = self._cached(folder, self._read_folder) or ({}, [])
        return [values, *(ref for name in folders for ref in self._loose(name))]

    def _read_folder(self, folder: str) -> tuple[dict[str, str], list[str]]:
        """git writes a ref by a rename, which changes the time of its folder."""
        values, folders = {}, []
        with os.scandir(f"{self._common_dir}/{folder}") as entries:
            for entry in entries:
                name = f"{folder}/{entry.name}"
                if f"{name}/".startswith(_NOT_COPIED) or name.endswith(".lock") or entry.name[0] == ".":
                    continue
                if entry.is_dir():
                    folders.append(name)
                elif value := self._cached(name, self._read_ref):
                    values[name] = value
        return values, folders

    def _read_ref(self, name: str) -> str:
        value = read_pointer(f"{self._common_dir}/{name}")
        return value if _VALUE.fullmatch(value) else ""

    def _read_packed(self, name: str) -> dict[str, str]:
        return read_packed(self._common_dir / name)

    def _ask_git(self, _: str) -> dict[str, str]:
        layout = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        rows = (line.partition(" ") for line in self._git.text("for-each-ref", layout).splitlines())
        return {name: value for name, _, value in rows}


def read_packed(file: Path) -> dict[str, str]:
    """Return the refs in a `packed-refs` file, which need not exist."""
    with suppress(FileNotFoundError, IsADirectoryError):
        return {name: value for value, name in _PACKED.findall(os.fsdecode(file.read_bytes()))}
    return {}


def _joined(parts: list[dict[str, str]]) -> RefCopy:
    values = {
        name: value for part in parts for name, value in part.items() if not name.startswith(_NOT_COPIED)
    }
    symbolic = {name: value for name, value in values.items() if value[0] == "r"}
    # With no header, git takes the lines in any order, and peels tags itself.
    lines = [f"{value} {name}\n" for name, value in values.items() if value[0] != "r"]
    return RefCopy(values, os.fsencode("".join(lines)), symbolic)
