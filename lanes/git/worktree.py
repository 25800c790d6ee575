"""A linked worktree: filling it, taking its files, and putting it back. Blocking."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import final

from kernel.locks import file_lock
from lanes.git.errors import GitError
from lanes.git.files import beneath, delete_tree, is_tool_cache
from lanes.git.location import (
    Location,
    git_dir_of,
    linked_git_dir,
    other_owner,
    read_pointer,
    registered_path,
    registry_of,
)
from lanes.git.objects import EXECUTABLE, FILE
from lanes.git.own_index import Choices, OwnIndex
from lanes.git.private import PrivateGit
from lanes.git.program import nul_joined
from lanes.git.repair import WHOLE, leave_sparse_checkout, repair_worktree
from lanes.git.repository import Repository
from lanes.git.special_files import special_files_in
from lanes.git.submodules import Submodules

_MOST_PATHS = 200


@final
class Worktree:
    """Every method raises `GitError` or `OSError`."""

    def __init__(
        self, repository: Repository, path: Path, git_dir: Path, sources: Sequence[Location] = ()
    ) -> None:
        self.repository = repository
        self.path = path
        self.git_dir = git_dir
        self._git = repository.git_in(path, git_dir)
        """git on the real index, as a person runs it."""
        self._index = OwnIndex(repository, self._git, git_dir)
        self.private = PrivateGit(repository, self._git, git_dir)
        self._sources = sources or [Location(root, repository.common_dir) for root in repository.checkouts]

    @classmethod
    def create(cls, repository: Repository, path: Path, commit: str) -> "Worktree":
        """A worktree with no files yet: `point_at` brings them."""
        path.parent.mkdir(parents=True, exist_ok=True)
        # git fails now and then when worktrees are added at the same time, by this process or another.
        with file_lock(repository.common_dir):
            # Forced twice, it takes the place of one whose folder has gone, or that a crash left locked.
            add = ("worktree", "add", "--force", "--force", "--no-checkout", "--detach")
            repository.git.run(*WHOLE, *add, str(path), commit)
        if (git_dir := linked_git_dir(path)) is None:
            raise GitError(f"git made no worktree at {path}")
        made = cls(repository, path, git_dir)
        leave_sparse_checkout(made._git, made.git_dir)
        return made

    @classmethod
    def open(cls, repository: Repository, path: Path) -> "Worktree | None":
        """None unless `path` is the root of a linked worktree of `repository`."""
        git_dir = git_dir_of(repository.common_dir, path) if path.is_dir() else None
        if git_dir is None:
            return None
        (found := cls(repository, path, git_dir)).private.take_back()
        return found

    @property
    def is_filled(self) -> bool:
        return self._index.file.exists()

    @property
    def last_seen_at(self) -> int:
        """Return when Laneway last wrote or took these files, in nanoseconds by the files' clock."""
        return self._index.file.stat().st_mtime_ns if self.is_filled else 0

    @property
    def submodules(self) -> "Submodules[Worktree]":
        return Submodules(self, self._git, self._index, self._sources)

    @property
    def lock_reason(self) -> str | None:
        """None unless someone ran `git worktree lock`. A killed `git worktree add` leaves a lock too."""
        lock = self.git_dir / "locked"
        reason = lock.read_text(errors="replace").strip() if lock.exists() else None
        return None if reason == "initializing" else reason

    def inner(self, root: Path, git_dir: Path, sources: Sequence[Location]) -> "Worktree":
        """The worktree of a submodule."""
        return Worktree(self.repository.inner(root, git_dir), root, git_dir, sources)

    def take_over_index(self) -> None:
        """Start Laneway's index for a worktree whose files someone else checked out."""
        self.repair()
        self._index.on_files("read-tree", "--reset", "-u", "HEAD")

    def point_at(self, commit: str, branch: str | None = None, *, is_untouched: bool = False) -> None:
        """Make the tracked files those of `commit`, and HEAD too: through `branch`, or else detached.

        With `is_untouched`, only the files in which `commit` differs from the last one are written.
        """
        self.repair()
        self._index.check_out(commit, is_untouched=is_untouched)
        self.set_head(commit, branch)
        if has_lfs_files_to_fill(self.repository):
            self._index.git.run("lfs", "checkout")  # It goes by HEAD, and downloads nothing.
            self.set_head(commit, branch)
        self.submodules.fill()

    def set_head(self, commit: str, branch: str | None) -> None:
        """Set HEAD and the real index to `commit`, whose files are here already."""
        if branch:
            ref = f"refs/heads/{branch}"
            self.repository.set_ref(ref, commit)
            self._write_head(f"ref: {ref}", "symbolic-ref", "HEAD", ref)
        else:
            self._write_head(commit, "update-ref", "--no-deref", "HEAD", commit)
        # With its time kept, git still knows which entries are too recent to be trusted.
        shutil.copy2(self._index.file, lock := self.git_dir / "index.lock")
        index = lock.replace(self.git_dir / "index")
        if tree := self.repository.index_trees.tree_in(self._index.file):
            self.repository.index_trees.remember(index, tree)

    def snapshot(
        self,
        base: str,
        leave_out: Collection[str] = (),
        *,
        repair: bool = True,
        choose: Callable[[list[str]], Collection[str]] | None = None,
    ) -> str:
        """Return a tree of the files that are here, less ignored files, tool caches and `leave_out`.

        What was staged counts too: an ignored file, a mode, or that an ignored file is tracked no more.
        `choose` gets the new files that are staged, and returns those to take whatever would leave them out.
        Without `repair`, a merge or the like that is under way here is left alone.
        """
        if repair:
            self.repair()
        else:
            self.private.take_back()
        staged = self._staged_modes(base)
        if repair and staged:
            self._apply_staged_modes(staged)
        added = [path for path, (old, _) in staged.items() if not old]
        plain = [path for path in added if path not in leave_out and not is_tool_cache(path)]
        removed = [path for path, (_, new) in staged.items() if not new and (self.path / path).is_file()]
        modes = {path: new for path, (old, new) in staged.items() if {old or FILE, new} == {FILE, EXECUTABLE}}
        wanted = choose(added) if choose else plain
        choices = Choices(wanted, self.ignored_among(removed), modes)
        self._index.reset(base)
        gitlinks = self.submodules.snapshot(leave_out, repair=repair)
        return self._index.take_files(base, leave_out, gitlinks, choices)

    def _staged_modes(self, tree: str) -> dict[str, tuple[int, int]]:
        """Return the paths in which the real index differs from `tree`, with both modes. 0 is no file."""
        index, objects = self.git_dir / "index", self.repository.objects
        if not index.exists() or self.repository.index_trees.tree_in(index) == objects.tree_of(tree):
            return {}
        try:
            fields = self._git.fields(*WHOLE, "diff-index", "-z", "--cached", "--no-renames", tree, "--")
        except GitError:  # An agent may have spoiled the index.
            return {}
        rows = zip((field[1:].split() for field in fields[::2]), fields[1::2], strict=True)
        return {path: (int(old, 8), int(new, 8)) for (old, new, *_, how), path in rows if how != "U"}

    def unmerged(self) -> set[str]:
        """Return the paths in which a merge, a rebase or a stash of someone's own has left a conflict."""
        self.private.take_back()
        index = self.git_dir / "index"
        if index.exists() and not self.repository.index_trees.tree_in(index):
            with suppress(GitError):  # An agent may have spoiled the index.
                return {line.partition("\t")[2] for line in self._git.fields("ls-files", "-z", "--unmerged")}
        return set()

    def _apply_staged_modes(self, staged: Mapping[str, tuple[int, int]]) -> None:
        """Do to the files what `git add --chmod` has done to the real index alone since the last snapshot."""
        modes = {path: new for path, (_, new) in staged.items() if new in (FILE, EXECUTABLE)}
        files = {path: self.path / path for path in modes if (self.path / path).is_file()}
        differing = [
            path
            for path, file in files.items()
            if bool(file.lstat().st_mode & stat.S_IXUSR) != (modes[path] == EXECUTABLE)
            and file.resolve() == self.path.resolve() / path
        ]
        lines = self._index.on_files("ls-files", "-zs") if differing else ()
        before = {line.partition("\t")[2]: int(line.split()[0], 8) for line in lines}
        for path in differing:
            if modes[path] != before.get(path, FILE):
                files[path].chmod(stat.S_IMODE(modes[path]))

    def ignored_among(self, paths: Collection[str]) -> list[str]:
        """Return those of `paths` that git's own rules ignore, tracked or not."""
        if not paths:
            return []
        asked = nul_joined(f"./{path}" for path in paths)  # So that no name is taken for pathspec magic.
        found = self._git.text("check-ignore", "-z", "--no-index", "--stdin", stdin=asked, ok=(0, 1, 128))
        return [path.removeprefix("./") for path in found.split("\0")[:-1]]

    def modified_files(self) -> list[str]:
        """The tracked files that were changed or deleted since `point_at`."""
        found = self._index.on_files("ls-files", "-z", "--modified")
        for path, worktree in self.submodules.checked_out().items():
            found += [f"{path}/{name}" for name in worktree.modified_files()]
        return found

    def touched(self) -> list[str]:
        """Return the tracked files that may not be as `point_at` left them, by their times and sizes."""
        found = self._index.touched()
        for path, worktree in self.submodules.checked_out().items():
            found += [f"{path}/{name}" for name in worktree.touched()]
        return found

    def patch(self, paths: Sequence[str]) -> str:
        """Return what has changed in these tracked files since `point_at`, for reading."""
        command = (
            "-c",
            "core.quotePath=false",
            "--literal-pathspecs",
            "diff-files",
            "-p",
            "--no-color",
            "--",
        )
        return self._index.git.run(*WHOLE, *command, *paths[:_MOST_PATHS]).stdout.decode(errors="replace")

    def modes_to_write(self, commit: str) -> dict[str, int]:
        """The paths that `point_at(commit)` would change, each with its new mode, or 0 if it would go."""
        self.repair()
        fields = self._index.on_files("diff-index", "-z", "--ignore-submodules=untracked", commit, "--")
        modes = (int(field.split()[0].removeprefix(":"), 8) for field in fields[::2])
        return dict(zip(fields[1::2], modes, strict=True))

    def touch(self, name: str) -> None:
        """Give a file the present time, unless it is missing or is reached through a link."""
        path = self.path / name
        if path.is_file() and path.resolve() == self.path.resolve() / name:
            os.utime(path)

    def ignored(self) -> list[str]:
        """The untracked files and whole folders that git ignores, and the tool caches."""
        found = self._index.untracked("--ignored", *self._index.ignore_rules())
        for path, worktree in self.submodules.checked_out().items():
            found += [f"{path}/{name}" for name in worktree.ignored()]
        return found

    def untracked(self, but: Collection[str] = ()) -> set[str]:
        """All that is here and not tracked, ignored or not, named as `beneath` does.

        What is at or beneath the names in `but` is left out.
        """
        found = set(self._index.untracked())
        found = found.union(special_files_in(self.path).find(but=found)).difference(but)
        for folder in [path for path in found if path.endswith("/")]:
            found.update(beneath(self.path, folder))
        for path, worktree in self.submodules.checked_out().items():
            found.update(f"{path}/{name}" for name in worktree.untracked())
        folders = tuple(name for name in but if name.endswith("/"))
        return {name for name in found.difference(but) if not name.startswith(folders)}

    def delete(self, paths: Iterable[str]) -> None:
        """Delete these untracked files, and these folders once they are empty."""
        for name in sorted(paths, reverse=True):
            path = self.path / name
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(0o755)  # Go's module cache, for one, is read-only.
            if not name.endswith("/"):
                delete_tree(path)
            elif not any(path.iterdir()):
                path.rmdir()

    def nested(self) -> list["Worktree"]:
        """The worktrees that someone added inside this one, as agents do for their subagents."""
        return worktrees_under(self.repository, self.path) + self._added_by_jobs()

    def _added_by_jobs(self) -> list["Worktree"]:
        if not registry_of(self.private.folder):
            return []
        own = Repository(Location(self.path, self.private.folder), self.repository.git.env)
        return worktrees_under(own, self.path)

    def set_aside(self, base: str) -> list[str]:
        """Return the paths that jobs have changed in a stash, on other branches or in worktrees inside."""
        found = self.private.set_aside(base)
        for other in self._added_by_jobs():
            with suppress(GitError, OSError):  # Its folder may have gone.
                found += other.status()
        return found

    def head(self) -> tuple[str | None, str]:
        """Return the branch that is checked out, if any, and its commit."""
        self.private.take_back()
        commit = self._git.text("rev-parse", "--verify", "HEAD")
        name = self._git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
        return name.removeprefix("refs/heads/") or None, commit

    def is_at(self, branch: str, commit: str) -> bool:
        """Return True if HEAD is plainly `branch` at `commit`. It seldom starts a process."""
        self.private.take_back()
        is_on_it = read_pointer(f"{self.git_dir}/HEAD") == f"ref: refs/heads/{branch}"
        return is_on_it and self.repository.objects.read_ref(f"refs/heads/{branch}") == commit

    def status(self) -> list[str]:
        """The paths that `git status` shows a person here."""
        return self._git.status("--untracked-files=normal", "--ignore-submodules=none")

    def staged(self, head: str) -> list[str]:
        """`head` is the commit that is checked out."""
        if self.repository.index_trees.tree_in(self.git_dir / "index") == self.repository.objects.tree_of(
            head
        ):
            return []
        return self._git.fields("diff-index", "-z", "--cached", "--name-only", head, "--")

    def repair(self) -> None:
        self.private.take_back()
        repair_worktree(self._git, self.git_dir)
        copy_crypt_keys(self._sources, self.git_dir)

    def remove(self) -> None:
        """Delete the worktree, whatever it holds. One that is another repository's is only forgotten."""
        if not other_owner(self.repository.common_dir, self.path):
            delete_tree(self.path)
            for nested in self.nested():
                nested.remove()
        self.repository.require_in_place()
        with file_lock(self.repository.common_dir):
            delete_tree(self.git_dir)
            with suppress(OSError):
                self.git_dir.parent.rmdir()  # With the last worktree, as git does.

    def _write_head(self, text: str, *command: str) -> None:
        """`text` is what git's `command` would write to the file HEAD, where refs are files."""
        head = f"{self.git_dir}/HEAD"
        if self.repository.has_reftable:
            self._index.git.run(*command)
        elif read_pointer(head) != text:
            (lock := self.git_dir / "HEAD.lock").write_bytes(os.fsencode(f"{text}\n"))
            lock.replace(head)


def worktrees(repository: Repository, through: str = "") -> list[Worktree]:
    """The linked worktrees that git knows of, whether or not they are still there.

    `through` is a folder's name that their paths must have. git stores them with no link in them.
    """
    found = (
        git_dir
        for git_dir in registry_of(repository.common_dir)
        if through in read_pointer(f"{git_dir}/gitdir")
    )
    places = ((git_dir, registered_path(git_dir)) for git_dir in map(Path, found))
    return [Worktree(repository, path, git_dir) for git_dir, path in places if path]


def worktrees_under(repository: Repository, folder: Path) -> list[Worktree]:
    inside = folder.resolve()
    return [worktree for worktree in worktrees(repository, inside.name) if inside in worktree.path.parents]


def registered_at(repository: Repository, path: Path) -> list[Worktree]:
    real = path.resolve()
    return [worktree for worktree in worktrees(repository) if worktree.path == real]


_KEYS = "git-crypt/keys"


def copy_crypt_keys(checkouts: Sequence[Location], git_dir: Path) -> None:
    """git-crypt looks for them in each worktree's own git folder.

    They are not linked, since `git-crypt lock` in a lane would then delete the user's.
    """
    sources = ((linked_git_dir(location.root) or location.common_dir) / _KEYS for location in checkouts)
    if (source := next(filter(Path.is_dir, sources), None)) and not (git_dir / _KEYS).exists():
        draft = git_dir / f"{_KEYS}.draft"
        delete_tree(draft)
        shutil.copytree(source, draft)
        draft.rename(git_dir / _KEYS)


def has_lfs_files_to_fill(repository: Repository) -> bool:
    """Whether LFS has content here, and is set to leave pointers in its place at a checkout."""
    configuration = repository.configuration
    commands = [configuration.get(f"filter.lfs.{key}", "") for key in ("process", "smudge")]
    skips = (
        any("--skip" in command for command in commands)
        or repository.git.env.get("GIT_LFS_SKIP_SMUDGE", "").lower() in ("1", "true", "on", "yes", "t")
        or not configuration.keys().isdisjoint(("lfs.fetchinclude", "lfs.fetchexclude"))
    )
    storage = repository.common_dir / configuration.get("lfs.storage", "lfs")
    return skips and any(commands) and any(storage.glob("objects/*/*/*"))
