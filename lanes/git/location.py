"""Finding the repository that a folder belongs to, and the worktrees that git has registered for it."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from lanes.git.errors import GitError
from lanes.git.program import Git

OLDEST_GIT = (2, 31)
INSTALL_GIT = "Install git {}.{} or later.".format(*OLDEST_GIT)
HOW_BARE = "`git init` does that when it is run with a worktree's GIT_DIR, as by a test in a hook."
UNDO_BARE = "Run `git config core.bare false`."
PRIVATE_FOLDER = "laneway-git"
"""In a worktree's own folder in the repository: the git folder that its jobs see."""
_POINTER_BYTES = 16_384


class UnsupportedRepository(Exception):
    def __init__(self, detail: str, remedy: str) -> None:
        super().__init__(detail)
        self.remedy = remedy


@dataclass(frozen=True)
class Location:
    root: Path
    """The user's checkout."""
    common_dir: Path

    @property
    def checkouts(self) -> tuple[Path, ...]:
        """`root` and, if that is a linked worktree, the main checkout."""
        main = self.common_dir.parent if self.common_dir.name == ".git" else self.root
        return tuple(dict.fromkeys((self.root, main)))


def current_folder() -> Path:
    """Raises `UnsupportedRepository`."""
    try:
        return Path.cwd()
    except FileNotFoundError as error:
        remedy = "Change to a folder of your repository with `cd`."
        raise UnsupportedRepository("The current folder has been deleted.", remedy) from error


def require_git(env: Mapping[str, str]) -> None:
    """Raises `UnsupportedRepository`."""
    if shutil.which("git", path=env.get("PATH")) is None:
        raise UnsupportedRepository("There is no git on PATH.", INSTALL_GIT)


def git_version(cwd: Path, env: Mapping[str, str]) -> str:
    """Raises `UnsupportedRepository`."""
    require_git(env)
    return Git.at(cwd, env).text("version")


def is_too_old(version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT


def locate(cwd: Path, env: Mapping[str, str], *, despite_bare: bool = False) -> Location:
    """Raises `UnsupportedRepository`. `despite_bare` accepts a checkout in which someone set `core.bare`."""
    require_git(env)
    git = Git.at(cwd, env)
    try:
        found = git.text("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    except GitError as error:
        git_dir = Path(git.text("rev-parse", "--absolute-git-dir", ok=(0, 128)))
        is_checkout = git_dir.name == ".git" and (git_dir / "index").exists()
        if is_checkout and git.text("config", "--type=bool", "core.bare", ok=(0, 1)) == "true":
            if despite_bare:
                return Location(git_dir.resolve().parent, git_dir.resolve())
            detail = f"core.bare is true in {git_dir / 'config'}, so git refuses to work in your checkout."
            raise UnsupportedRepository(f"{detail} {HOW_BARE}", UNDO_BARE) from error
        raise UnsupportedRepository(
            f"{cwd} is not in a work tree that git can use: {error.complaint}",
            "Run this in a checkout of your repository, or make one with `git init` and a first commit.",
        ) from error
    lines = found.split("\n")
    if lines[0].startswith("--"):  # git echoes an option that it does not know, and this is the newest one.
        version = git.text("--version")
        raise UnsupportedRepository(f"{version} is too old.", INSTALL_GIT)
    if len(lines) != 2:
        raise UnsupportedRepository("The repository's path has a line break.", "Move or rename its folder.")
    return Location(Path(lines[0]).resolve(), Path(lines[1]).resolve())


def is_linked_worktree(folder: Path) -> bool:
    """Whether it is one of any repository, even of one that has forgotten it."""
    git_dir = linked_git_dir(folder)
    return git_dir is not None and git_dir.parent.name == "worktrees"


def read_pointer(file: str) -> str:
    """One of git's files that hold a path or a ref, or "" if it cannot be read.

    Each task reads dozens. `Path.read_bytes` makes three times the system calls, each of which lets another
    thread take Python's lock.
    """
    try:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            return os.fsdecode(os.read(descriptor, _POINTER_BYTES)).rstrip("\n")
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def linked_git_dir(root: Path) -> Path | None:
    """Where the `.git` file in `root` leads, whether or not a job is running there."""
    link = read_pointer(f"{root}/.git")
    link = link.removeprefix("gitdir: ").removesuffix(f"/{PRIVATE_FOLDER}")
    return (root / link).resolve() if link else None


def git_dir_of(common_dir: Path, path: Path) -> Path | None:
    """None unless `path` is the root of a linked worktree of this very repository."""
    if other_owner(common_dir, path):
        return None
    registry, linked = common_dir / "worktrees", linked_git_dir(path)
    likely = [linked] if linked and linked.parent == registry.resolve() else []
    for git_dir in chain(likely, registry.glob("*")):  # An agent may have deleted the link.
        if registered_path(git_dir) == path.resolve() and (git_dir / "commondir").exists():
            return git_dir
    return None


def other_owner(common_dir: Path, path: Path) -> Path | None:
    """The common directory of another repository, if the worktree at `path` is that one's.

    A copy of a repository has a copy of its registry, so the worktree's own link decides. After a rename
    that link leads nowhere, and the registry decides.
    """
    linked = linked_git_dir(path)
    if linked is None or registered_path(linked) != path.resolve():
        return None
    is_ours = (common_dir / "worktrees").is_dir() and linked.parent.samefile(common_dir / "worktrees")
    return None if is_ours else linked.parent.parent


def registered_path(git_dir: Path) -> Path | None:
    link = read_pointer(f"{git_dir}/gitdir")
    return (git_dir / link).parent.resolve() if link else None


def registry_of(common_dir: Path) -> list[str]:
    """Each linked worktree's own folder in the repository. Raises `OSError`."""
    try:
        return [f"{common_dir}/worktrees/{name}" for name in os.listdir(f"{common_dir}/worktrees")]  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []
