"""A worktree's submodules: filling them, and taking their files. Blocking.

Each worktree has repositories of its own for them, so that nothing in one can move another's HEAD, or the
user's. They borrow the objects of the user's submodules, and so need neither the network nor the disk space.
"""

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar
from urllib.parse import quote

from lanes.git.errors import GitError
from lanes.git.files import beneath, delete_tree, is_real_folder
from lanes.git.location import Location, linked_git_dir
from lanes.git.objects import SUBMODULE
from lanes.git.own_index import OwnIndex
from lanes.git.program import Git
from lanes.git.repair import WHOLE
from lanes.git.repository import Repository

FETCH_TIMEOUT = 1800.0


class Checkout(Protocol):
    """What this module needs of a `Worktree`. A submodule is one too."""

    repository: Repository
    path: Path
    git_dir: Path

    @property
    def is_filled(self) -> bool: ...
    def inner(self, root: Path, git_dir: Path, sources: Sequence[Location]) -> Self: ...
    def point_at(self, commit: str) -> None: ...
    def set_head(self, commit: str, branch: str | None) -> None: ...
    def snapshot(self, base: str, leave_out: Collection[str], *, repair: bool) -> str: ...
    def repair(self) -> None: ...


W = TypeVar("W", bound=Checkout)


class Submodules(Generic[W]):
    """Every method raises `GitError` or `OSError`."""

    def __init__(self, parent: W, git: Git, index: OwnIndex, sources: Sequence[Location]) -> None:
        """`git` works on the real index of `parent`. `sources` are the user's copies of its repository."""
        self._parent = parent
        self._git = git
        self._index = index
        self._sources = sources
        self._root = parent.path
        self._git_dirs = parent.git_dir / "modules"

    @property
    def exist(self) -> bool:
        """Whether the worktree has submodules, or once had."""
        return (self._root / ".gitmodules").is_file() or self._git_dirs.exists()

    def checked_out(self) -> dict[str, W]:
        """The submodules that have a repository here, by path."""
        found = ((path, self._open(name, path)) for path, (name, _) in self._gitlinks().items() if name)
        return {path: inner for path, inner in found if inner.git_dir.exists() and is_real_folder(inner.path)}

    def fill(self) -> None:
        """Point each at the commit that the index names."""
        for path, (name, pinned) in self._gitlinks().items():
            if name:
                self._fill(name, path, pinned)

    def snapshot(self, leave_out: Collection[str], *, repair: bool) -> set[str]:
        """Enter in the index the commit that each one's files amount to. Returns their paths."""
        # A repository that was committed by accident has no `.gitmodules`, but its mode is in the index.
        if not (self.exist or SUBMODULE.to_bytes(4) in self._index.file.read_bytes()):
            return set()
        pinned = self._pinned()
        names, commits, dissolved = declared(self._index.git, self._root), {}, []
        for path in pinned.keys() | names.keys():
            root = self._root / path
            if root.resolve() != self._root.resolve() / path or ".." in Path(path).parts or not root.is_dir():
                continue
            inner = self._open(names[path], path) if path in names else None
            if inner and repair and not inner.git_dir.exists() and is_real_folder(root / ".git"):
                inner.git_dir.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(root / ".git", inner.git_dir)
            if inner and inner.git_dir.exists() and any(root.iterdir()):
                kept = {name.removeprefix(f"{path}/") for name in leave_out if name.startswith(f"{path}/")}
                commits[path] = _commit_of_files(inner, pinned.get(path), kept, repair)
            elif path in pinned and any(name not in leave_out for name in beneath(self._root, f"{path}/")):
                dissolved.append(path)  # With no repository behind it, it is a folder like any other.
        self._index.update(dissolved, "--force-remove")
        moved = [f"{SUBMODULE:o} {new}\t{path}" for path, new in commits.items() if new != pinned.get(path)]
        self._index.update(moved, "--index-info")
        return set(commits)

    def _gitlinks(self) -> dict[str, tuple[str | None, str]]:
        """For each submodule in the index: its name, if `.gitmodules` gives one, and its commit."""
        if not (self.exist and self._parent.is_filled):
            return {}
        names = declared(self._index.git, self._root)
        return {path: (names.get(path), commit) for path, commit in self._pinned().items()}

    def _pinned(self) -> dict[str, str]:
        entries = self._index.git.fields(*WHOLE, "ls-files", "-zs")
        found = (entry.partition("\t") for entry in entries if entry.startswith(f"{SUBMODULE:o}"))
        return {path: details.split()[1] for details, _, path in found}

    def _git_dir(self, name: str) -> Path:
        flat = self._flat_git_dir(name)
        return flat if flat.exists() else self._git_dirs / name

    def _flat_git_dir(self, name: str) -> Path:
        return self._git_dirs / quote(os.fsencode(name), safe="")

    def _open(self, name: str, path: str) -> W:
        root, git_dir = self._root / path, self._git_dir(name)
        sources = _sources_for(self._sources, name, path) or [Location(root, git_dir)]
        return self._parent.inner(root, git_dir, sources)

    def _fill(self, name: str, path: str, commit: str) -> None:
        git_dir = self._git_dir(name)
        if not git_dir.exists() and (sources := _sources_for(self._sources, name, path)):
            _borrow(self._git, sources, git_dir, self._root / path)
        inner = self._open(name, path)
        if git_dir.exists():
            inner.repair()
        if not (git_dir.exists() and inner.repository.resolve(commit)):
            # With extensions.submodulePathConfig, git clones only to where the configuration says.
            where = git_dir if git_dir.exists() else self._flat_git_dir(name)
            git = self._git if "=" in name else self._git.setting(f"submodule.{name}.gitdir={where}")
            _fetch(git, path, is_cloned=git_dir.exists())
            inner = self._open(name, path)
        if inner.git_dir.exists():
            inner.point_at(commit)


def declared(git: Git, root: Path) -> dict[str, str]:
    """The name of each submodule in the `.gitmodules` at `root`, by its path."""
    query = ("config", "-z", "--file", str(root / ".gitmodules"), "--get-regexp", r"^submodule\..*\.path$")
    names = {}
    for field in git.text(*query, ok=(0, 1, 128)).split("\0")[:-1]:
        key, _, path = field.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".path")
        # The name becomes a folder. git refuses the same ones.
        if name and not name.startswith("/") and ".." not in name.split("/"):
            names[path.rstrip("/")] = name
    return names


def has_unpublished(git: Git, *revisions: str) -> bool:
    """Whether `revisions` select a commit that no remote branch and no tag has."""
    return bool(git.text("rev-list", "-n1", "--not", "--remotes", "--tags", "--not", *revisions, "--"))


def _commit_of_files(
    submodule: Checkout, pinned: str | None, leave_out: Collection[str], repair: bool
) -> str:
    """The commit that a submodule's files amount to. Edits get a new one, so that they are not lost."""
    repository = submodule.repository
    head = repository.resolve("HEAD") or pinned
    if head is None:
        raise GitError(f"the submodule {submodule.path} has no commit")
    tree = submodule.snapshot(head, leave_out, repair=repair)
    was_edited = pinned and head != pinned and has_unpublished(repository.git, f"{head}^!")
    if pinned and was_edited and tree == repository.objects.tree_of(pinned):
        head = pinned
    elif tree != repository.objects.tree_of(head):
        head = repository.commit_unchecked(tree, head, "Edits that were made in a lane\n")
    if repair:
        if head != pinned:
            repository.set_ref(f"refs/laneway/{head}", head)
        submodule.set_head(head, None)
    return head


def _sources_for(parents: Sequence[Location], name: str, path: str) -> list[Location]:
    """The user's own copies of a submodule, given those of the repository that contains it."""
    found = {}
    for parent in parents:
        root = parent.root / path
        for git_dir in (linked_git_dir(root), root / ".git", parent.common_dir / "modules" / name):
            if git_dir and (git_dir / "objects").is_dir():
                found[git_dir] = Location(root, git_dir)
    return list(found.values())


def _borrow(git: Git, sources: Sequence[Location], git_dir: Path, root: Path) -> None:
    """Make the repository `git_dir` for the folder `root`, with the first source's remotes and tags."""
    source, draft = sources[0].common_dir, git_dir.with_name(f"{git_dir.name}.draft")
    # Given a work tree, git does not mind that a source's own has gone.
    theirs, made = (git.using(GIT_DIR=str(path), GIT_WORK_TREE=str(root)) for path in (source, draft))
    delete_tree(draft)
    draft.mkdir(parents=True)
    made.run("init", "--template=", f"--object-format={theirs.text('rev-parse', '--show-object-format')}")
    # Relative paths still hold when the repository has been renamed.
    made.run("config", "include.path", os.path.relpath(source.resolve() / "config", draft.resolve()))
    borrowed = (
        os.path.relpath(location.common_dir.resolve() / "objects", draft.resolve() / "objects")
        for location in sources
    )
    alternates = "".join(f"{folder}\n" for folder in borrowed)
    (draft / "objects/info/alternates").write_bytes(os.fsencode(alternates))
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", draft / "shallow")
    refs = theirs.run("for-each-ref", "--format=create %(refname) %(objectname)", "refs/remotes", "refs/tags")
    made.run("update-ref", "--stdin", stdin=refs.stdout)
    # `git submodule update` fetches nothing for a repository whose HEAD names no commit.
    if head := theirs.text("rev-parse", "-q", "--verify", "HEAD", ok=(0, 1)):
        made.run("update-ref", "--no-deref", "HEAD", head)
    draft.rename(git_dir)


def _fetch(git: Git, path: str, *, is_cloned: bool) -> None:
    """Have git get the commit that the index names for `path`, unless the user has turned that one off."""
    # `--init` would write the repository's shared configuration.
    update = ("-c", "submodule.active=.", "--literal-pathspecs", "submodule", "update", "--force")
    git.run(*update, *(["--checkout"] if is_cloned else []), "--", path, timeout=FETCH_TIMEOUT)
