"""Looking at the user's checkout, which Laneway never writes."""

import os

from lanes.git.program import Git
from lanes.git.repository import Repository

Stamp = tuple[int, int] | None


def uncommitted(repository: Repository) -> list[str]:
    """The tracked files that have changes, staged or not."""
    return repository.git.status("--untracked-files=no", "--ignore-submodules=untracked")


def indexed(git: Git) -> set[str]:
    """The files that are tracked, or are staged to be. It needs no commit."""
    return set(git.fields("ls-files", "-z"))


def stamps(repository: Repository) -> dict[str, Stamp]:
    """Return the size and time of each file that differs from HEAD or is untracked."""
    found: dict[str, Stamp] = {}
    for path in repository.git.using(GIT_WORK_TREE=str(repository.root)).status("--untracked-files=all"):
        try:
            status = os.lstat(repository.root / path)
            found[path] = status.st_size, status.st_mtime_ns
        except OSError:
            found[path] = None
    return found


def only_in_checkout(repository: Repository, folder: str, tip: str | None = None) -> list[str]:
    """The files in `folder` that are untracked, ignored or edited, and so not in HEAD.

    With the `tip` of another branch, those that it lacks: also what was committed since it branched off.
    """
    git, root, folder = repository.git, repository.root, folder.rstrip("/")
    paths = set(git.status("--untracked-files=all", "--ignored", "--ignore-submodules=all", "--", folder))
    # git looks into neither a link to a folder nor another repository.
    inner = [file.relative_to(root) for path in paths for file in (root / path).rglob("*")]
    paths.update(str(file) for file in inner if ".git" not in file.parts)
    if tip and (fork := git.text("merge-base", tip, "HEAD", ok=(0, 1, 128))):
        paths.update(git.fields("diff-tree", "-r", "-z", "--name-only", fork, "HEAD", "--", folder))
    files = {path: root / path for path in sorted(paths)}
    return [
        path
        for path, file in files.items()
        if os.access(file, os.R_OK)
        and file.is_file()
        and not (tip and file.read_bytes() == repository.read_file(tip, path))
    ]
