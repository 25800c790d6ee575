"""Looking at the user's checkout, which Laneway never writes."""

import os

from lanes.git.repository import Repository

Stamp = tuple[int, int] | None


def uncommitted(repository: Repository) -> list[str]:
    """The tracked files that have changes, staged or not."""
    return _status(repository, "--untracked-files=no", "--ignore-submodules=untracked")


def stamps(repository: Repository) -> dict[str, Stamp]:
    """Size and time of each file that differs from HEAD or is untracked, for `changed_between`."""
    found: dict[str, Stamp] = {}
    for path in _status(repository, "--untracked-files=all"):
        try:
            status = os.lstat(repository.root / path)
            found[path] = status.st_size, status.st_mtime_ns
        except OSError:
            found[path] = None
    return found


def changed_between(before: dict[str, Stamp], after: dict[str, Stamp]) -> list[str]:
    return sorted({path for path, _ in before.items() ^ after.items()})


def _status(repository: Repository, *options: str) -> list[str]:
    return [
        line[3:] for line in repository.git.fields("status", "--porcelain", "-z", "--no-renames", *options)
    ]
