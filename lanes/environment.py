"""Keeping the user's checkout out of the search paths of what runs in a worktree."""

import os
from collections.abc import Mapping
from pathlib import Path

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH")


def repointed(env: Mapping[str, str], checkout: Path, worktree: Path) -> dict[str, str]:
    """The search paths of `env` that lead into `checkout`, with the same folders of `worktree` before them.

    Otherwise a check would test the user's code, and pass on a broken lane.
    """
    changed = {}
    for name in _SEARCH_PATHS:
        entries = [Path(entry) for entry in env.get(name, "").split(os.pathsep) if entry.startswith("/")]
        if own := [
            worktree / entry.relative_to(checkout) for entry in entries if entry.is_relative_to(checkout)
        ]:
            changed[name] = os.pathsep.join([*map(str, own), env[name]])
    return changed
