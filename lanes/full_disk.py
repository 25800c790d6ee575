"""Telling a full disk from a child's fault. Programs that fail on one do not always say so."""

import shutil
from contextlib import suppress
from pathlib import Path

_LOW_BYTES = 1_000_000


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _LOW_BYTES
    return False
