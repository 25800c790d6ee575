"""Where `LANEWAY_PORT_BASE` and `TMPDIR` come from.

Each lane and checkout reserves a range of ports and a temporary folder that nothing else in the batch has.
"""

import errno
import os
import tempfile
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from lanes.git.files import delete_tree

PORTS_PER_RANGE = 100
_PORT_BASES = range(10000, 65400, PORTS_PER_RANGE)
_FIRST_CHOICES = 160  # Starting among these, a batch of usual width stays below the ephemeral ports.


@dataclass(frozen=True)
class Reservation:
    port_base: int
    """The first of `PORTS_PER_RANGE` ports."""
    tmp: Path

    @property
    def environment(self) -> dict[str, str]:
        return {"LANEWAY_PORT_BASE": str(self.port_base), "TMPDIR": str(self.tmp)}


class PortRanges:
    def __init__(self, folder: Path, first: int) -> None:
        self.folder = folder
        self._free = [*_PORT_BASES[first:], *_PORT_BASES[:first]][::-1]

    @asynccontextmanager
    async def reserve(self) -> AsyncIterator[Reservation]:
        """Take a free range, with an empty folder that is deleted afterwards. Raises `OSError`."""
        if not self._free:
            raise OSError(errno.EADDRNOTAVAIL, "No range of ports is left; lower --max-parallel")
        base = self._free.pop()
        tmp = self.folder / str(base)
        try:
            tmp.mkdir(parents=True, exist_ok=True)
            yield Reservation(base, tmp)
        finally:
            try:
                tmp.rmdir()  # Usually it is empty, which needs no thread.
            except OSError:
                with trio.CancelScope(shield=True), suppress(OSError):
                    await trio.to_thread.run_sync(delete_tree, tmp)
            self._free.append(base)


def temporary_root() -> Path:
    """The system's temporary folder, as short as can be: a Unix socket's path may have about 100 bytes."""
    folder = tempfile.gettempdir()
    # The default of macOS takes half of them. A folder that the user chose is kept.
    is_macos_default = folder.removeprefix("/private").startswith("/var/folders/") and folder.endswith("/T")
    return Path("/tmp" if is_macos_default and os.access("/tmp", os.W_OK) else folder)


@contextmanager
def open_port_ranges(key: str) -> Iterator[PortRanges]:
    """Clears what a killed run with this `key` left, so only one may be open for a key. Blocking."""
    root, prefix = temporary_root(), f"laneway-{key}-"
    for leftover in root.glob(f"{prefix}*"):
        with suppress(OSError):
            if leftover.lstat().st_uid == os.getuid():
                delete_tree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=root, ignore_cleanup_errors=True) as folder:
        # Batches that run side by side start at different ports, most of the time.
        yield PortRanges(Path(folder), zlib.crc32(key.encode()) % _FIRST_CHOICES)
