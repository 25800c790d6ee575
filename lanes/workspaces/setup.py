"""The `setup` and `copy` settings, and the lists of untracked files that a worktree keeps. Blocking."""

import json
import os
import re
import shutil
import stat
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernel.digest import digest
from kernel.intent import EVERY_FILE, Command
from kernel.scope import Scope
from lanes.git.errors import GitError
from lanes.git.files import (
    beneath,
    delete_tree,
    files_in,
    folders_of,
    is_real_folder,
    is_tool_cache,
    make_accessible,
    write_whole,
)
from lanes.git.objects import diff
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree
from lanes.workspaces.installs import installed_in, installs_folder


@dataclass(frozen=True)
class SetupSpec:
    setup: Command | None = None
    setup_inputs: tuple[str, ...] = EVERY_FILE
    copies: tuple[str, ...] = ()
    """The files to bring from the user's checkout: see `find_copies`."""
    copies_version: str = ""
    keep: tuple[str, ...] = ()
    """Scope entries for the build caches: see `Caches`."""

    @property
    def is_empty(self) -> bool:
        return not (self.setup or self.copies)

    @cached_property
    def hash(self) -> str:
        return digest(self)

    @cached_property
    def inputs(self) -> Scope:
        return Scope(self.setup_inputs)


class SetupFiles:
    """The files that `setup` and `copy` made in one worktree. They are kept, and are not the task's work."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._file = worktree.git_dir / "laneway-inventory.json"
        self._aside = worktree.git_dir / "laneway-aside"
        self._replaced = worktree.git_dir / "laneway-replaced"
        self._spec_hash: str | None = None
        self.made_from: str | None = None
        """The tree on which `setup` ran. None once that no longer tells whether its work is up to date."""
        self.kept: dict[str, list[int] | None] = {}
        self._installed: dict[str, int] = {}
        if self._file.exists():
            self._spec_hash, self.made_from, self.kept, *rest = json.loads(self._file.read_bytes())
            self._installed = rest[0] if rest else {}  # Older files lack it.

    def were_made_by(self, spec: SetupSpec) -> bool:
        return spec.is_empty if self._spec_hash is None else self._spec_hash == spec.hash

    def is_up_to_date(self, spec: SetupSpec, tree: str) -> bool:
        """Whether these files were made by `spec`, from the same inputs as `tree` has."""
        if self._spec_hash is None:
            return spec.is_empty
        # Installed scripts name their folder, so they break when the repository is moved.
        if not all(path.startswith(str(installs_folder(self._worktree))) for path in self._installed):
            return False
        if self._spec_hash != spec.hash or self.made_from is None:
            return False
        try:
            changes = diff(self._worktree.repository.objects, self.made_from, tree) if spec.setup else ()
        except GitError:  # `git gc` has pruned the old tree.
            return False
        return not any(spec.inputs.covers(change.path) for change in changes)

    def expire(self) -> None:
        """Make `setup` run again before its files are next used."""
        self._save(self._spec_hash, None, self.kept, self._installed)

    def is_untouched(self) -> bool:
        if installed_in(self._worktree) != self._installed:
            return False
        return all(self._stamp(path) == stamp for path, stamp in self.kept.items())

    def edited(self) -> list[str]:
        """Return the files that were written again since `setup`, other than installed ones."""
        files = (path for path in self.kept if not (path.endswith("/") or is_install(path)))
        return [path for path in files if self._stamp(path) not in (None, self.kept[path])]

    def delete(self, caches: Collection[str] = (), *, is_lane: bool = False) -> None:
        """Delete them with what was added to their folders, so that no half of an environment stays.

        In a lane, what someone has added or edited is only moved out of the way, until `put_back`.
        """

        def was_made(path: str) -> bool:
            return path in self.kept or any(f"{folder}/" in self.kept for folder in folders_of(path))

        paths = list(filter(was_made, self._worktree.untracked(but=caches))) if self.kept else []
        files = (path for path in paths if is_lane and not (path.endswith("/") or is_install(path)))
        own = [path for path in files if self.kept.get(path) != self._stamp(path)]
        for path in own:
            _move(self._worktree.path / path, (self._replaced if path in self.kept else self._aside) / path)
        self._worktree.delete(paths)
        # If `setup` fails, the next one must find these folders gone too.
        folders = {f"{folder}/" for path in own for folder in folders_of(path)}.intersection(self.kept)
        if folders:
            self._save("", None, {folder: [] for folder in folders}, {})
        else:
            self._file.unlink(missing_ok=True)
            self._spec_hash, self.kept, self._installed = None, {}, {}
        delete_tree(installs_folder(self._worktree))

    def put_back(self) -> None:
        """Return the files that `delete` moved out of the way, unless `setup` has taken their names."""
        root = self._worktree.path
        for path in list(files_in(self._aside)):
            _move(self._aside / path, (root if _prepare_target(root, path) else self._replaced) / path)
        delete_tree(self._aside)

    def record(self, spec: SetupSpec, tree: str, made: Iterable[str]) -> None:
        kept = {path: self._stamp(path) for path in made if not is_project_bytecode(path)}
        self._save(spec.hash, tree, kept, installed_in(self._worktree))

    def _save(
        self,
        spec_hash: str | None,
        tree: str | None,
        kept: dict[str, list[int] | None],
        installed: dict[str, int],
    ) -> None:
        # Saved first: files that are kept without a record would pass for the executor's in the next run.
        write_whole(self._file, json.dumps([spec_hash, tree, kept, installed]))
        self._spec_hash, self.made_from, self.kept, self._installed = spec_hash, tree, kept, installed

    def _stamp(self, path: str) -> list[int] | None:
        try:
            status = (self._worktree.path / path).lstat()
        except OSError:
            return None
        return [] if path.endswith("/") else [status.st_size, status.st_mtime_ns, status.st_mode]


def _move(file: Path, target: Path) -> None:
    """Move a file or a link over whatever has that name. A pipe or a socket holds nothing, and stays."""
    if file.is_symlink() or file.is_file():
        if not (nearest := next(filter(os.path.lexists, target.parents))).is_dir():
            nearest.unlink()
        target.parent.mkdir(parents=True, exist_ok=True)
        delete_tree(target)
        if not os.access(file.parent, os.W_OK):  # Go's module cache, for one, is read-only.
            make_accessible(file.parent)
        shutil.move(file, target)


def is_install(path: str) -> bool:
    """Return whether only a package manager or a tool writes at `path`."""
    return is_tool_cache(path) or "/site-packages/" in path


def is_project_bytecode(path: str) -> bool:
    # Python trusts it for a source file of the same size and second, which the next commit's may well be.
    return "__pycache__/" in path and "site-packages/" not in path


class IgnoredFiles:
    """A lane's own ignored files, as of its last snapshot. What `setup` adds later is known after a crash."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree = worktree
        self._file = worktree.git_dir / "laneway-belongings.json"

    def save(self, but: Collection[str] = ()) -> set[str]:
        """List what is untracked now, less what is at or beneath the names in `but`. Returns the list."""
        own = self._worktree.untracked(but)
        write_whole(self._file, json.dumps(list(own)))
        return own

    @property
    def saved_at(self) -> int:
        """In nanoseconds, by the clock that dates files."""
        return self._file.stat().st_mtime_ns if self._file.exists() else 0

    def load(self) -> list[str]:
        return list(json.loads(self._file.read_bytes())) if self._file.exists() else []

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)


_FROM_FIRST_WILDCARD = re.compile(r"[^/]*[*?].*", re.DOTALL)


def find_copies(repository: Repository, entries: Iterable[str]) -> tuple[str, ...]:
    """The untracked files and links that the scope entries `entries` cover."""
    scope, root = Scope(entries), repository.root
    if not scope.entries:
        return ()
    # git then walks only the folders in which an entry can match.
    starts = {_FROM_FIRST_WILDCARD.sub("", entry.path) or "." for entry in scope.entries}
    starts |= {unicodedata.normalize("NFD", start) for start in starts}
    listing = ("--literal-pathspecs", "ls-files", "-z", "-t", "--cached", "--others", "--", *starts)
    is_tracked = {line[2:]: line[0] != "?" for line in repository.git.fields(*listing)}
    found = {name for name, tracked in is_tracked.items() if not tracked}
    # git looks neither into a submodule nor through a link, but a file there can be named in full.
    found |= {start for start in starts if start not in is_tracked and (root / start).is_file()}
    for folder in [name for name in found if name.endswith("/")]:  # A repository inside this one.
        found.update(beneath(root, folder, may_open=False))
    return tuple(sorted(name for name in found if not name.endswith("/") and scope.covers(name)))


def version_of(copies: Iterable[str], checkout: Path) -> str:
    """A hash that changes when the user edits one of the files."""
    stamps = []
    for name in copies:
        with suppress(OSError):
            status = os.stat(f"{checkout}/{name}")  # noqa: PTH116
            if stat.S_ISREG(status.st_mode) and "__pycache__/" not in name:
                stamps.append((status.st_size, status.st_mtime_ns))
    return digest(stamps)


def copy_files_into(copies: Iterable[str], checkout: Path, worktree: Path) -> None:
    """Copy the files into `worktree`. None is replaced, and no write there reaches the user's files."""
    links = []
    for name in copies:
        if (checkout / name).is_symlink():
            links.append(name)
        elif (checkout / name).is_file() and _prepare_target(worktree, name):
            shutil.copy2(checkout / name, worktree / name)
    for name in links:  # Last, when what they lead to is there.
        if _prepare_target(worktree, name):
            _copy_link(checkout / name, worktree / name, checkout, worktree)


def _prepare_target(worktree: Path, name: str) -> bool:
    target = worktree / name
    if os.path.lexists(target):
        return False
    nearest = next(folder for folder in target.parents if os.path.lexists(folder))
    is_inside = nearest.is_dir() and nearest.resolve().is_relative_to(worktree.resolve())
    if not (is_inside and os.access(nearest, os.W_OK)):
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    return True


def _copy_link(link: Path, target: Path, checkout: Path, worktree: Path) -> None:
    real = Path(os.path.realpath(link))
    own = worktree / real.relative_to(checkout) if real.is_relative_to(checkout) else None
    # A package of a Node workspace must be the worktree's own, even if that is not built yet, or is deleted.
    if own and (own.exists() or "node_modules" in link.relative_to(checkout).parts[:-1]):
        target.symlink_to(os.path.relpath(own, target.parent.resolve()))
    elif own is None and real.is_file() and link.parent.name in ("bin", ".bin"):
        target.symlink_to(real)  # An interpreter finds its library from where it really is.
    elif real.is_file():
        shutil.copy2(real, target)
    elif is_real_folder(real) and not (checkout.is_relative_to(real) or link.is_relative_to(real)):
        target.mkdir()
        copy_files_into(list(files_in(real)), real, target)
