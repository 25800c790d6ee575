"""A linked worktree: filling it, taking its files, and putting it back. Blocking.

Laneway keeps an index of its own in each. Whatever an agent does to the real one, or to HEAD, therefore
changes nothing about what Laneway sees.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from lanes.git import shortcuts, submodules
from lanes.git.files import beneath, delete_tree, folders_of, is_real_folder, is_verbatim, open_up
from lanes.git.location import Location
from lanes.git.mending import WHOLE, leave_sparse_checkout, mend_worktree
from lanes.git.objects import FILE, SUBMODULE, find_file
from lanes.git.plumbing import PlumbingObjects
from lanes.git.program import Git, GitError, nul_joined
from lanes.git.registry import git_dir_of, registered_path, registry_lock
from lanes.git.repository import Repository

TOOL_CACHES = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".venv"),
    *("*.egg-info", "node_modules", ".eslintcache", ".parcel-cache", ".turbo", ".gradle", ".DS_Store"),
)
_IN_TOOL_CACHE = re.compile(
    "(?:^|/)(?:{})(?:/|$)".format("|".join(map(re.escape, TOOL_CACHES)).replace(r"\*", "[^/]*"))
)


class Worktree:
    """Every method raises `GitError` or `OSError`."""

    def __init__(
        self, repository: Repository, path: Path, git_dir: Path, lenders: Sequence[Location] = ()
    ) -> None:
        self.repository = repository
        self.path = path
        self.git_dir = git_dir
        self._index = git_dir / "laneway-index"
        self._theirs = Git(path, repository.git.env).using(GIT_DIR=str(git_dir), GIT_WORK_TREE=str(path))
        self._git = self._theirs.using(GIT_INDEX_FILE=str(self._index))
        self._lenders = lenders or [Location(root, repository.common_dir) for root in repository.checkouts]
        self._ignored = os.fsencode("\n".join([*TOOL_CACHES, ""])) + repository.ignored_patterns

    @classmethod
    def create(cls, repository: Repository, path: Path, commit: str) -> "Worktree":
        """A worktree with no files yet: `point_at` brings them."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with registry_lock(repository.common_dir):
            # Forced twice, it takes the place of one whose folder has gone, or that a crash left locked.
            add = ("worktree", "add", "--force", "--force", "--no-checkout", "--detach")
            repository.git.run(*WHOLE, *add, str(path), commit)
        made = cls.open(repository, path)
        if made is None:
            raise GitError(f"git made no worktree at {path}")
        leave_sparse_checkout(made._theirs, made.git_dir)
        return made

    @classmethod
    def open(cls, repository: Repository, path: Path) -> "Worktree | None":
        """None unless `path` is the root of a linked worktree of `repository`."""
        git_dir = git_dir_of(repository.common_dir, path) if path.is_dir() else None
        return cls(repository, path, git_dir) if git_dir else None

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
        self._mend()
        self._on_files("read-tree", "--reset", "-u", "HEAD")

    def point_at(self, commit: str, branch: str | None = None, *, is_clean: bool = False) -> None:
        """Make the tracked files those of `commit`, and HEAD too: through `branch`, or else detached.

        `is_clean` vouches that no tracked file has been touched since the last call.
        """
        self._mend()
        objects, index_trees = self.repository.objects, self.repository.index_trees
        old, new = index_trees.recall(self._index), objects.tree_of(commit)
        if not (old and self._can_move_by_parts() and (is_clean or not self._touched())):
            self._on_files("read-tree", "--reset", "-u", commit)
        elif old != new:
            self._on_files("read-tree", "--reset", "-u", *shortcuts.differing_parts(objects, old, new))
        index_trees.note(self._index, new)
        self.declare(commit, branch)
        for path, (name, pinned) in self._gitlinks().items():
            if name:
                self._fill_submodule(name, path, pinned)

    def declare(self, commit: str, branch: str | None) -> None:
        """Set HEAD and the real index to `commit`, whose files are here already."""
        if branch:
            self._git.run("update-ref", "--create-reflog", "-m", "laneway", f"refs/heads/{branch}", commit)
            self._set_head(f"ref: refs/heads/{branch}", "symbolic-ref", "HEAD", f"refs/heads/{branch}")
        else:
            self._set_head(commit, "update-ref", "--no-deref", "HEAD", commit)
        # With its time kept, git still knows which entries are too recent to be trusted.
        shutil.copy2(self._index, self.git_dir / "index.lock")
        (self.git_dir / "index.lock").replace(self.git_dir / "index")

    def snapshot(self, base: str, leave_out: Collection[str] = (), *, mend: bool = True) -> str:
        """A tree of the files that are here, less ignored files, tool caches and new files in `leave_out`.

        Without `mend`, a merge or the like that is under way here is left alone.
        """
        if mend:
            self._mend()
        objects, index_trees = self.repository.objects, self.repository.index_trees
        tree = objects.tree_of(base)
        if index_trees.recall(self._index) != tree:
            self._git.run(*WHOLE, "read-tree", "--reset", base)
            index_trees.note(self._index, tree)
        gitlinks = self._snapshot_submodules(leave_out, mend)
        paths = self._differing()
        while self._clear_the_view(paths, leave_out, gitlinks):
            paths = self._differing()
        new = {path for path, how in paths.items() if not how and path not in leave_out}
        # What lies beneath a new symbolic link is gone, whatever is found through the link.
        gone = {path for path, how in paths.items() if how == "R" or not new.isdisjoint(folders_of(path))}
        changed = [path for path, how in paths.items() if how and path not in gone and path not in gitlinks]
        # A file that was committed with other line ends than its attributes ask for looks changed.
        changed = [p for p in changed if not is_verbatim(self.path / p, find_file(objects, tree, p))]
        # In this order, a new file can stand where an old one, or its folder, was.
        self._update_index(gone, "--force-remove")
        self._update_index([*changed, *new], "--add", "--remove", "--replace")
        tree = index_trees.recall(self._index) or self._git.text(*WHOLE, "write-tree")
        index_trees.note(self._index, tree)
        return tree

    def submodules(self) -> dict[str, "Worktree"]:
        """Those that are checked out, by path."""
        found = ((path, self._submodule(name, path)) for path, (name, _) in self._gitlinks().items() if name)
        return {path: each for path, each in found if each.git_dir.exists() and is_real_folder(each.path)}

    def has_modified_files(self) -> bool:
        inner = (each.has_modified_files() for each in self.submodules().values())
        return bool(self._on_files("ls-files", "-z", "--modified")) or any(inner)

    def untracked(self) -> set[str]:
        """All that is here and not tracked, ignored or not. A folder ends in a slash."""
        found = set(self._on_files("ls-files", "-z", "--others", "--directory"))
        for folder in [path for path in found if path.endswith("/")]:
            found.update(beneath(self.path, folder))
        for path, each in self.submodules().items():
            found.update(f"{path}/{name}" for name in each.untracked())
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
        everything = ("--untracked-files=normal", "--ignore-submodules=none")
        return [
            line[3:]
            for line in self._theirs.fields("status", "--porcelain", "-z", "--no-renames", *everything)
        ]

    def staged(self) -> list[str]:
        return self._theirs.fields("diff-index", "-z", "--cached", "--name-only", "HEAD", "--")

    def remove(self) -> None:
        """Delete the worktree, whatever it holds."""
        delete_tree(self.path)
        with registry_lock(self.repository.common_dir):
            delete_tree(self.git_dir)
            with suppress(OSError):
                self.git_dir.parent.rmdir()  # With the last worktree, as git does.

    def _on_files(self, *args: str, stdin: bytes = b"") -> list[str]:
        """Run git on the files and Laneway's index, and return its fields."""
        # The repository's setting describes the user's file system. Believed here, it could lose a file.
        case = ("-c", f"core.ignoreCase={os.path.lexists(self.path / '.GIT')}")
        done = self._git.run(*WHOLE, *case, *args, stdin=stdin, ok=(0, 128))
        # git passes over a folder that it may not read, with only a warning.
        if done.returncode or b"Permission denied" in done.stderr:
            open_up(self.path)
            done = self._git.run(*WHOLE, *case, *args, stdin=stdin)
        return os.fsdecode(done.stdout).split("\0")[:-1]

    def _can_move_by_parts(self) -> bool:
        # Through git's plumbing, finding the parts would cost a process for each folder.
        is_quick = not isinstance(self.repository.objects, PlumbingObjects)
        return is_quick and self._index.stat().st_size > shortcuts.LARGE_INDEX_BYTES

    def _touched(self) -> list[str]:
        """The tracked files that may not be as git wrote them."""
        return self._on_files("diff-files", "-z", "--name-only", "--ignore-submodules=dirty")

    def _update_index(self, lines: Collection[str], *options: str) -> None:
        if lines:
            source = [] if "--index-info" in options else ["--stdin"]
            self._on_files("update-index", "-z", *options, *source, stdin=nul_joined(lines))

    def _differing(self) -> dict[str, str]:
        """The paths that differ from Laneway's index: R if removed, C if changed, and empty if new."""
        (ignored := self.git_dir / "laneway-exclude").write_bytes(self._ignored)
        rules = (f"--exclude-from={ignored}", "--exclude-per-directory=.gitignore")
        paths: dict[str, str] = {}
        for line in self._on_files("ls-files", "-z", "-t", "--deleted", "--modified", "--others", *rules):
            paths.setdefault(line[2:], line[0].strip("?"))
        return paths

    def _clear_the_view(
        self, paths: dict[str, str], leave_out: Collection[str], gitlinks: Collection[str]
    ) -> bool:
        """Change the index where it keeps git from seeing plain files. False if there is no such place."""
        # A folder or a pipe that has taken a file's place.
        changed = (path for path, how in paths.items() if how == "C" and path not in gitlinks)
        odd = [
            path for path in changed if not ((self.path / path).is_symlink() or (self.path / path).is_file())
        ]
        self._update_index(odd, "--force-remove")
        # git does not look into a repository that an agent made, unless the index has a path in it.
        if nested := [path for path in paths if path.endswith("/") and path not in leave_out]:
            blob = self.repository.objects.write_blob(b"")
            self._update_index(
                [f"{FILE:o} {blob}\t{folder}.laneway-way-in" for folder in nested], "--index-info"
            )
        return bool(odd or nested)

    # Submodules

    def _gitlinks(self) -> dict[str, tuple[str | None, str]]:
        """For each submodule in Laneway's index: its name, if `.gitmodules` gives one, and its commit."""
        if not (self.has_submodules and self.is_filled):
            return {}
        names, entries = (
            submodules.declared(self._git, self.path),
            self._git.fields(*WHOLE, "ls-files", "-zs"),
        )
        found = (entry.partition("\t") for entry in entries if entry.startswith(f"{SUBMODULE:o}"))
        return {path: (names.get(path), details.split()[1]) for details, _, path in found}

    @property
    def has_submodules(self) -> bool:
        return (self.path / ".gitmodules").is_file() or (self.git_dir / "modules").exists()

    def _submodule(self, name: str, path: str) -> "Worktree":
        root, git_dir = self.path / path, self.git_dir / "modules" / name
        lenders = submodules.lenders_for(self._lenders, name, path) or [Location(root, git_dir)]
        return Worktree(self.repository.inner(root, git_dir), root, git_dir, lenders)

    def _fill_submodule(self, name: str, path: str, commit: str) -> None:
        git_dir = self.git_dir / "modules" / name
        if not git_dir.exists() and (lenders := submodules.lenders_for(self._lenders, name, path)):
            submodules.borrow(self._theirs, lenders, git_dir, self.path / path)
        inner = self._submodule(name, path)
        if git_dir.exists():
            inner._mend()
        if not (git_dir.exists() and inner.repository.resolve(commit)):
            submodules.fetch(self._theirs, path, is_cloned=git_dir.exists())
        if git_dir.exists():
            inner.point_at(commit)

    def _snapshot_submodules(self, leave_out: Collection[str], mend: bool) -> set[str]:
        """Enter in the index the commit that each submodule's files amount to. Returns their paths."""
        if not self.has_submodules:
            return set()
        pinned = {path: commit for path, (_, commit) in self._gitlinks().items()}
        names, commits, dissolved = submodules.declared(self._git, self.path), {}, []
        for path in pinned.keys() | names.keys():
            root = self.path / path
            if root.resolve() != self.path.resolve() / path or ".." in Path(path).parts or not root.is_dir():
                continue
            inner = self._submodule(names[path], path) if path in names else None
            if inner and mend and not inner.git_dir.exists() and is_real_folder(root / ".git"):
                inner.git_dir.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(root / ".git", inner.git_dir)
            if inner and inner.git_dir.exists() and any(root.iterdir()):
                kept = {name.removeprefix(f"{path}/") for name in leave_out if name.startswith(f"{path}/")}
                commits[path] = inner._commit_of_files(pinned.get(path), kept, mend)
            elif path in pinned and any(name not in leave_out for name in beneath(self.path, f"{path}/")):
                dissolved.append(path)  # With no repository behind it, it is a folder like any other.
        self._update_index(dissolved, "--force-remove")
        moved = [f"{SUBMODULE:o} {new}\t{path}" for path, new in commits.items() if new != pinned.get(path)]
        self._update_index(moved, "--index-info")
        return set(commits)

    def _commit_of_files(self, pinned: str | None, leave_out: Collection[str], mend: bool) -> str:
        """Of a submodule. Edits become a commit, so that they are neither overlooked nor lost."""
        repository = self.repository
        head = repository.resolve("HEAD") or pinned
        if head is None:
            raise GitError(f"the submodule {self.path} has no commit")
        tree = self.snapshot(head, leave_out, mend=mend)
        was_edited = pinned and head != pinned and submodules.has_unpublished(repository.git, f"{head}^!")
        if pinned and was_edited and tree == repository.objects.tree_of(pinned):
            head = pinned
        elif tree != repository.objects.tree_of(head):
            head = repository.commit_unchecked(tree, head, "Edits that were made in a lane\n")
        if mend:
            if head != pinned:
                repository.set_ref(f"refs/laneway/{head}", head)
            self.declare(head, None)
        return head

    def _set_head(self, text: str, *command: str) -> None:
        """`text` is what git's `command` would write to the file HEAD, where refs are files."""
        head, line = self.git_dir / "HEAD", os.fsencode(text + "\n")
        if (self.repository.common_dir / "reftable").exists():
            self._git.run(*command)
        elif head.read_bytes() != line:
            (self.git_dir / "HEAD.lock").write_bytes(line)
            (self.git_dir / "HEAD.lock").replace(head)

    def _mend(self) -> None:
        mend_worktree(self._theirs, self.git_dir)


def worktrees_under(repository: Repository, folder: Path) -> list[Worktree]:
    """The worktrees that git knows of beneath `folder`, whether or not they are still there."""
    places = ((git_dir, registered_path(git_dir)) for git_dir in repository.common_dir.glob("worktrees/*"))
    inside = folder.resolve()
    return [
        Worktree(repository, path, git_dir) for git_dir, path in places if path and inside in path.parents
    ]


def is_tool_cache(path: str) -> bool:
    return _IN_TOOL_CACHE.search(path) is not None
