"""Which Laneway this is. A verdict from any other might have been reached by other rules."""

import hashlib
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

_RUN_ON_WORKERS = ("integration_guard", "kernel", "lanes")


@cache
def edition() -> str:
    """The version, and a hash of the source, since builds between two releases share a version."""
    source = hashlib.sha256()
    for package in _RUN_ON_WORKERS:
        for path in sorted(Path(str(files(package))).rglob("*.py")):
            source.update(path.read_bytes())
    return f"{version('laneway')} (source {source.hexdigest()[:12]})"
