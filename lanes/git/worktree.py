"""A linked worktree: filling it, taking its files, and putting it back. Blocking.

Laneway keeps an index of its own in each. Whatever an agent does to the real one, or to HEAD, therefore
changes nothing about what Laneway sees.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lanes.git.objects import FILE, find_file
from lanes.git.program import Git, GitError, nul_joined
from lanes.git.repository import Repository

TOOL_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".venv"),
    *("*.egg-info", "node_modules", ".eslintcache", ".parcel-cache", ".turbo", ".gradle", ".DS_Store"),
)
_IN_TOOL_CACHE = re.compile(
    "(?:^|/)(?:{})(?:/|$)".format("|".join(map(re.escape, TOOL_CACHES)).replace(r"\*", "[^/]*"))
)
_HALF_DONE = (
    *("index.lock", "HEAD.lock", "laneway-index.lock", "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG"),
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "rebase-merge", "rebase-apply", "sequencer"),
)
# A check must see the whole tree, and a file outside a sparse cone must not look deleted.
_WHOLE = ("-c", "core.sparseCheckout=false", "-c", "index.sparse=false")


class Worktree:
    """Every method raises `GitError` or `OSError`."""

    def __init__(self, repository: Repository, path: Path, git_dir: Path) -> None:
        self.repository = repository
        self.path = path
        self.git_dir = git_dir
        self._index = git_dir / "laneway-index"
        self._theirs = Git(path, repository.git.env).using(GIT_DIR=str(git_dir), GIT_WORK_TREE=str(path))
        self._git = self._theirs.using(GIT_INDEX_FILE=str(self._index))

    @classmethod
    def create(cls, repository: Repository, path: Path, commit: str) -> "Worktree":
        """A worktree with no files yet: `point_at` brings them."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with _registry_lock(repository):
            # Forced twice, it takes the place of one whose folder has gone, or that a crash left locked.
            add = ("worktree", "add", "--force", "--force", "--no-checkout", "--detach")
            repository.git.run(*_WHOLE, *add, str(path), commit)
        made = cls.open(repository, path)
        if made is None:
            raise GitError(f"git made no worktree at {path}")
        return made

    @classmethod
    def open(cls, repository: Repository, path: Path) -> "Worktree | None":
        """None unless `path` is the root of a linked worktree of `repository`."""
        if not path.is_dir():
            return None
        for git_dir in _likely_git_dirs(repository, path):
            if _registered_path(git_dir) == path.resolve() and (git_dir / "commondir").exists():
                return cls(repository, path, git_dir)
        return None

    @property
    def is_filled(self) -> bool:
        return self._index.exists()

    @property
    def lock_reason(self) -> str | None:
        """None unless someone ran `git worktree lock`. A killed `git worktree add` leaves a lock too."""
        lock = self.git_dir / "locked"
        reason = lock.read_text(errors="replace").strip() if lock.exists() else None
        return None if reason == "initializing" else reason

    def take_over_index(self) -> None:
        """Start Laneway's index for a worktree whose files someone else checked out."""
        self._git.run(*_WHOLE, "read-tree", "--reset", "-u", "HEAD")

    def point_at(self, commit: str, branch: str | None = None) -> None:
        """Make the tracked files those of `commit`, and HEAD too: through `branch`, or else detached."""
        self._mend()
        self._git.run(*_WHOLE, "read-tree", "--reset", "-u", commit)
        self.declare(commit, branch)
        objects = self.repository.objects
        if find_file(objects, objects.tree_of(commit), ".gitmodules"):
            # `--init` would write the repository's shared configuration.
            update = ("submodule", "update", "--force", "--recursive", "--checkout")
            self._theirs.run("-c", "submodule.active=.", *update)

    def declare(self, commit: str, branch: str | None) -> None:
        """Set HEAD and the real index to `commit`, whose files are here already."""
        if branch:
            self._git.run("update-ref", "--create-reflog", "-m", "laneway", f"refs/heads/{branch}", commit)
            if not self._head_file_is(f"ref: refs/heads/{branch}"):
                self._git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        elif not self._head_file_is(commit):
            self._git.run("update-ref", "--no-deref", "HEAD", commit)
        # With its time kept, git still knows which entries are too recent to be trusted.
        shutil.copy2(self._index, self.git_dir / "index.lock")
        (self.git_dir / "index.lock").replace(self.git_dir / "index")

    def snapshot(self, base: str, leave_out: Collection[str] = (), *, mend: bool = True) -> str:
        """A tree of the files that are here, less ignored files, tool caches and new files in `leave_out`.

        Without `mend`, a merge or the like that is under way here is left alone.
        """
        if mend:
            self._mend()
        self._git.run(*_WHOLE, "read-tree", "--reset", base)
        paths = self._differing()
        while nested := [path for path in paths if path.endswith("/") and path not in leave_out]:
            # git does not look into a repository that an agent made, unless the index has a path in it.
            blob = self.repository.objects.write_blob(b"")
            entries = (f"{FILE:o} {blob}\t{folder}.laneway-way-in" for folder in nested)
            self._git.run(*_WHOLE, "update-index", "-z", "--index-info", stdin=nul_joined(entries))
            paths = self._differing()
        new = {path for path, how in paths.items() if not how and path not in leave_out}
        # What lies beneath a new symbolic link is gone, whatever is found through the link.
        gone = {path for path, how in paths.items() if how == "R" or not new.isdisjoint(_folders_of(path))}
        changed = [path for path, how in paths.items() if how and path not in gone]
        # In this order, a new file can stand where an old one, or its folder, was.
        for group, options in (
            (gone, ["--force-remove"]),
            ([*changed, *new], ["--add", "--remove", "--replace"]),
        ):
            if group:
                self._git.run(*_WHOLE, "update-index", *options, "-z", "--stdin", stdin=nul_joined(group))
        return self._git.text(*_WHOLE, "write-tree")

    def has_modified_files(self) -> bool:
        return bool(self._git.fields(*_WHOLE, "ls-files", "-z", "--modified"))

    def untracked(self) -> set[str]:
        """All that is here and not tracked, ignored or not. A folder ends in a slash."""
        found = set(self._git.fields(*_WHOLE, "ls-files", "-z", "--others", "--directory"))
        folders = [path for path in found if path.endswith("/")]
        while folders:
            folder = folders.pop()
            with os.scandir(self.path / folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}{entry.name}/")
                        found.add(folders[-1])
                    else:
                        found.add(folder + entry.name)
        return found

    def delete(self, paths: Iterable[str]) -> None:
        """Delete these untracked files, and these folders once they are empty."""
        for name in sorted(paths, reverse=True):
            path = self.path / name
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(0o755)  # Go's module cache, for one, is read-only.
            if not name.endswith("/"):
                path.unlink(missing_ok=True)
            elif not any(path.iterdir()):
                path.rmdir()

    def head(self) -> tuple[str | None, str]:
        """The branch that is checked out, if any, and its commit."""
        commit, name = self._theirs.text("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split("\n")
        return (name.removeprefix("refs/heads/") if name != "HEAD" else None), commit

    def status(self) -> list[str]:
        """The paths that `git status` shows a person here."""
        lines = self._theirs.fields("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal")
        return [line[3:] for line in lines]

    def staged(self) -> list[str]:
        return self._theirs.fields("diff-index", "-z", "--cached", "--name-only", "HEAD", "--")

    def remove(self) -> None:
        """Delete the worktree, whatever it holds."""
        delete_tree(self.path)
        with _registry_lock(self.repository):
            delete_tree(self.git_dir)

    def _differing(self) -> dict[str, str]:
        """The paths that differ from Laneway's index: R if removed, C if changed, and empty if new."""
        caches = (f"--exclude={pattern}" for pattern in TOOL_CACHES)
        listing = ("ls-files", "-z", "-t", "--deleted", "--modified", "--others", "--exclude-standard")
        paths: dict[str, str] = {}
        for line in self._git.fields(*_WHOLE, *listing, *caches):
            paths.setdefault(line[2:], line[0].strip("?"))
        return paths

    def _head_file_is(self, text: str) -> bool:
        return (self.git_dir / "HEAD").read_bytes() == os.fsencode(text + "\n")

    def _mend(self) -> None:
        """Undo what a killed git or a careless agent left. Nothing else runs here at this time."""
        for name in set(_HALF_DONE).intersection(os.listdir(self.git_dir)):  # noqa: PTH208
            delete_tree(self.git_dir / name)
        if _linked_git_dir(self.path) != self.git_dir.resolve():
            delete_tree(self.path / ".git")
            (self.path / ".git").write_bytes(os.fsencode(f"gitdir: {self.git_dir}\n"))


def worktrees_under(repository: Repository, folder: Path) -> list[Worktree]:
    """The worktrees that git knows of beneath `folder`, whether or not they are still there."""
    places = ((git_dir, _registered_path(git_dir)) for git_dir in repository.common_dir.glob("worktrees/*"))
    inside = folder.resolve()
    return [
        Worktree(repository, path, git_dir) for git_dir, path in places if path and inside in path.parents
    ]


def is_tool_cache(path: str) -> bool:
    return _IN_TOOL_CACHE.search(path) is not None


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


def _folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _registered_path(git_dir: Path) -> Path | None:
    try:
        link = os.fsdecode((git_dir / "gitdir").read_bytes())
    except OSError:
        return None
    return (git_dir / link.rstrip("\n")).parent.resolve()


def _linked_git_dir(path: Path) -> Path | None:
    try:
        link = os.fsdecode((path / ".git").read_bytes())
    except OSError:
        return None
    return (path / link.removeprefix("gitdir: ").rstrip("\n")).resolve()


def _likely_git_dirs(repository: Repository, path: Path) -> Iterator[Path]:
    registry = repository.common_dir / "worktrees"
    if (linked := _linked_git_dir(path)) and linked.parent == registry.resolve():
        yield linked
    yield from registry.glob("*")  # An agent may have deleted the link.


@contextmanager
def _registry_lock(repository: Repository) -> Iterator[None]:
    """git fails now and then when worktrees are added at the same time, by this process or another."""
    descriptor = os.open(repository.common_dir, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
