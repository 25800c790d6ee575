"""Whether a commit's objects are all there, and making them outlast a power cut. Blocking."""

import errno
import fcntl
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lanes.git.errors import GitError
from lanes.git.objects import SUBMODULE, Objects, folder_id
from lanes.git.repository import Repository

_FLUSHERS = ThreadPoolExecutor(8)
"""A file system serves the flushes that wait together with one write of its journal."""


def is_whole(repository: Repository, commit: str) -> bool:
    """Whether a checkout of `commit` would find every object, here or at a partial clone's remote."""
    command = ("rev-list", "--objects", "--quiet", "--no-walk", "--missing=allow-promisor", commit, "--")
    return repository.git.run(*command, ok=(0, 128)).returncode == 0


def flush_commit(repository: Repository, commit: str, parent: str | None) -> None:
    """Put on disk what `commit` has and `parent` lacks. Raises `GitError` if some of it has gone.

    Neither git nor libgit2 flushes a loose object, so a ref that is flushed could outlast what it names.
    """
    objects, store = repository.objects, repository.common_dir / "objects"
    old = objects.tree_of(parent) if parent else None
    new = {commit, *_new_objects(objects, old, objects.tree_of(commit))}
    files = {store / name[:2] / name[2:]: name for name in new}
    paths = [*files, *{path.parent for path in files}, store]
    flushed = dict(zip(paths, _FLUSHERS.map(_flush, paths), strict=True))
    _flush_drive(store)
    # The rest should be in packs, which git flushes as it writes them.
    if packed := "".join(f"{name}\n" for path, name in files.items() if not flushed[path]):
        found = repository.git.text("cat-file", "--batch-check", stdin=packed.encode())
        if " missing" in found:
            raise GitError(f"objects of {commit[:12]} were deleted before it could land, as by `git prune`")


def _new_objects(objects: Objects, old: str | None, new: str) -> Iterator[str]:
    yield new
    for change in objects.compare(old, new):
        if folder := folder_id(change.new):
            yield from _new_objects(objects, folder_id(change.old), folder)
        elif change.new and change.new.mode != SUBMODULE:
            yield change.new.id


def _flush(path: Path) -> bool:
    """False if there is no such file or folder."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)
    return True


def _flush_drive(folder: Path) -> None:
    """On macOS, `fsync` only hands data to the drive. One full flush then stores all that it was handed."""
    if full_flush := getattr(fcntl, "F_FULLFSYNC", None):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.fcntl(descriptor, full_flush)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # Not every file system can.
                raise
        finally:
            os.close(descriptor)
