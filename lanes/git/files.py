"""The files of a worktree, as far as they are handled without git. Blocking."""

import errno
import hashlib
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernel.evidence import TreeEntry
from lanes.git.objects import EXECUTABLE, is_regular

MAX_DEPTH = 200
"""How many folders deep a path may be. Much that walks a tree recurses, in Laneway and in other tools."""
_MAX_PATH_BYTES = os.pathconf("/", "PC_PATH_MAX")
_MAX_NAME_BYTES = 256
TOOL_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".venv"),
    *("*.egg-info", "node_modules", ".eslintcache", ".parcel-cache", ".turbo", ".gradle", ".DS_Store"),
    ".laneway-build",
)
_ANY_NAME = "|".join(map(re.escape, TOOL_CACHES)).replace(r"\*", "[^/]*")
_IN_TOOL_CACHE = re.compile(f"(?:^|/)(?:{_ANY_NAME})(?:/|$)")


def is_too_deep(root: Path, name: str) -> bool:
    """Whether the folder of `name` is nested too deeply, or its path leaves no room for every file name."""
    folder = name.rpartition("/")[0]
    return (
        name.count("/") > MAX_DEPTH
        or len(os.fsencode(f"{root}/{folder}/")) + _MAX_NAME_BYTES > _MAX_PATH_BYTES
    )


def delete_tree(path: Path) -> None:
    """Delete a file or a folder, if it is there, read-only and very deep folders included."""
    if not is_real_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        make_accessible(path)
        # POSIX has rm descend to any depth. Python recurses, with an open file for each level.
        done = subprocess.run(
            ["rm", "-rf", "--", path], capture_output=True, start_new_session=True, check=False
        )
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[-300:]
            raise OSError(errno.EACCES, f"Cannot delete it ({complaint})", str(path)) from None


def write_whole(path: Path, text: str) -> None:
    """Write the file atomically: a kill leaves the old text or the new."""
    draft = path.with_suffix(".new")
    draft.write_text(text)
    draft.replace(path)


def make_accessible(path: Path) -> None:
    """Let the owner read all that is at `path`, and write its folders. git stores none of these bits."""
    paths = [path]
    while paths:
        path = paths.pop()
        with suppress(OSError):
            mode = path.lstat().st_mode
            needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR if stat.S_ISREG(mode) else 0
            if mode & needed != needed:
                path.chmod(stat.S_IMODE(mode) | needed)
            if stat.S_ISDIR(mode):
                paths += path.iterdir()


def beneath(root: Path, folder: str, *, may_open: bool = True) -> Iterator[str]:
    """All that is in `folder`, which ends in a slash like the folders found, as paths from `root`.

    A folder that is too deep to enter is named like a file.
    """
    folders = [folder]
    while folders:
        folder = folders.pop()
        if may_open and not os.access(f"{root}/{folder}", os.R_OK | os.X_OK):
            make_accessible(root / folder)
        # What belongs to another user, such as a container's database, may stay closed.
        with (
            suppress(PermissionError, FileNotFoundError, NotADirectoryError),
            os.scandir(f"{root}/{folder}") as entries,
        ):
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and not is_too_deep(root, f"{folder}{entry.name}/"):
                    folders.append(f"{folder}{entry.name}/")
                    yield folders[-1]
                else:
                    yield folder + entry.name


def files_in(folder: Path) -> Iterator[str]:
    """The files and links beneath a folder that is only to be read."""
    return (name for name in beneath(folder, "", may_open=False) if not name.endswith("/"))


def folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def is_verbatim(path: Path, entry: TreeEntry | None) -> bool:
    """Whether the file has the very bytes and mode of `entry`, whatever git's filters would make of them."""
    if entry is None or not is_regular(entry):
        return False
    status = path.lstat()
    is_executable = bool(status.st_mode & stat.S_IXUSR)
    if not stat.S_ISREG(status.st_mode) or is_executable != (entry.mode == EXECUTABLE):
        return False
    start = hashlib.new("sha1" if len(entry.id) == 40 else "sha256", b"blob %d\0" % status.st_size)
    with suppress(PermissionError), path.open("rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest() == entry.id
    return False


def is_tool_cache(path: str) -> bool:
    return _IN_TOOL_CACHE.search(path) is not None
