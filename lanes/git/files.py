"""The files of a worktree, as far as they are handled without git. Blocking."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernel.evidence import Node
from lanes.git.objects import EXECUTABLE, FILE


def delete_tree(path: Path) -> None:
    """Delete a file or a folder, if it is there, read-only folders included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for child in path.iterdir():
            delete_tree(child)
        path.rmdir()


def write_whole(path: Path, text: str) -> None:
    """Write all of it or, if killed, none."""
    draft = path.with_suffix(".new")
    draft.write_text(text)
    draft.replace(path)


def open_up(path: Path) -> None:
    """Let the owner read all that is at `path`, and write its folders. git stores none of these bits."""
    with suppress(OSError):
        mode = path.lstat().st_mode
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR if stat.S_ISREG(mode) else 0
        if mode & needed != needed:
            path.chmod(stat.S_IMODE(mode) | needed)
        if stat.S_ISDIR(mode):
            for child in path.iterdir():
                open_up(child)


def beneath(root: Path, folder: str, *, may_open: bool = True) -> Iterator[str]:
    """All that is in `folder`, which ends in a slash like the folders found, as paths from `root`."""
    folders = [folder]
    while folders:
        folder = folders.pop()
        if may_open and not os.access(f"{root}/{folder}", os.R_OK | os.X_OK):
            open_up(root / folder)
        # What belongs to another user, such as a container's database, may stay closed.
        with suppress(PermissionError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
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


def is_verbatim(path: Path, node: Node | None) -> bool:
    """Whether the file has the very bytes and mode of `node`, whatever git's filters would make of them."""
    if node is None or node.mode not in (FILE, EXECUTABLE):
        return False
    status = path.lstat()
    is_executable = bool(status.st_mode & stat.S_IXUSR)
    if not stat.S_ISREG(status.st_mode) or is_executable != (node.mode == EXECUTABLE):
        return False
    start = hashlib.new("sha1" if len(node.id) == 40 else "sha256", b"blob %d\0" % status.st_size)
    with suppress(PermissionError), path.open("rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest() == node.id
    return False


def linked_git_dir(root: Path) -> Path | None:
    """Where the `.git` file in `root` leads."""
    try:
        link = os.fsdecode((root / ".git").read_bytes())
    except OSError:
        return None
    return (root / link.removeprefix("gitdir: ").rstrip("\n")).resolve()
