"""The object database: its interface, a version on git's plumbing, and comparing and editing trees."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from kernel.evidence import FileChange, TreeEntry
from lanes.git.program import Git, nul_joined

TREE = 0o040000
FILE = 0o100644
EXECUTABLE = 0o100755
SYMLINK = 0o120000
SUBMODULE = 0o160000


class Objects(Protocol):
    """Blocking, safe to share between threads, and every method raises `GitError`."""

    def read_blob(self, blob: str) -> bytes: ...

    def write_blob(self, data: bytes) -> str: ...

    def tree_of(self, commit: str) -> str: ...

    def read_ref(self, ref: str) -> str | None:
        """What the ref with this full name points to, if it exists."""

    def write_ref(self, ref: str, commit: str) -> None:
        """Point a ref of Laneway's own at `commit`. Its log keeps the commits before from `git gc`."""

    def write_commit(self, data: bytes) -> str:
        """Store a commit that is given in git's own format."""

    def find(self, tree: str, path: str) -> TreeEntry | None: ...

    def compare(self, old: str | None, new: str | None) -> list[FileChange]:
        """The names directly in two trees that differ. None is the empty tree."""

    def amend(self, tree: str | None, entries: Mapping[str, TreeEntry | None]) -> str | None:
        """`tree` with these names set, or removed where the entry is None. None if it is empty."""

    def write_empty_tree(self) -> str: ...


class PathClash(Exception):
    """A file stands where a folder is needed, or the other way round."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path


def diff(objects: Objects, old: str, new: str) -> tuple[FileChange, ...]:
    """The files that differ between two trees, by path."""
    return tuple(sorted(_diff(objects, old, new, ""), key=lambda change: change.path))


def edit(objects: Objects, tree: str, files: Mapping[str, TreeEntry | None], *, force: bool = False) -> str:
    """`tree` with these files set, or deleted where the entry is None.

    Raises `PathClash`, unless `force` lets a file replace a folder or a folder a file.
    """
    return _edit(objects, tree, files, "", force) or objects.write_empty_tree()


def find_file(objects: Objects, tree: str, path: str) -> TreeEntry | None:
    return _file(objects.find(tree, path))


def is_regular(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.mode in (FILE, EXECUTABLE)


def _file(entry: TreeEntry | None) -> TreeEntry | None:
    return entry if entry and entry.mode != TREE else None


def folder_id(entry: TreeEntry | None) -> str | None:
    return entry.id if entry and entry.mode == TREE else None


def _diff(objects: Objects, old: str | None, new: str | None, prefix: str) -> Iterator[FileChange]:
    if old == new:
        return
    for change in objects.compare(old, new):
        if _file(change.old) or _file(change.new):
            yield FileChange(prefix + change.path, _file(change.old), _file(change.new))
        yield from _diff(objects, folder_id(change.old), folder_id(change.new), f"{prefix}{change.path}/")


def _edit(
    objects: Objects, tree: str | None, files: Mapping[str, TreeEntry | None], prefix: str, force: bool
) -> str | None:
    here: dict[str, TreeEntry | None] = {}
    below: dict[str, dict[str, TreeEntry | None]] = {}
    for path, entry in files.items():
        name, slash, rest = path.partition("/")
        if slash:
            below.setdefault(name, {})[rest] = entry
        else:
            here[name] = entry
    entries: dict[str, TreeEntry | None] = {}
    for name in here.keys() | below.keys():
        present = objects.find(tree, name) if tree else None
        file, folder = here.get(name, _file(present)), folder_id(present)
        if name in below:
            folder = _edit(objects, folder, below[name], f"{prefix}{name}/", force)
        if file and folder and not force:
            raise PathClash(prefix + name)
        entry = TreeEntry(TREE, folder) if folder and not here.get(name) else file
        if entry != present:
            entries[name] = entry
    return objects.amend(tree, entries) if entries else tree


_TYPES = {TREE: "tree", SUBMODULE: "commit"}


class PlumbingObjects:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._entries = lru_cache(maxsize=256)(self._list)

    def read_blob(self, blob: str) -> bytes:
        return self._git.run("cat-file", "blob", blob).stdout

    def write_blob(self, data: bytes) -> str:
        return self._git.text("hash-object", "-w", "--stdin", stdin=data)

    def tree_of(self, commit: str) -> str:
        return self._git.text("rev-parse", "--verify", f"{commit}^{{tree}}")

    def read_ref(self, ref: str) -> str | None:
        return self._git.text("rev-parse", "-q", "--verify", "--end-of-options", ref, ok=(0, 1)) or None

    def write_ref(self, ref: str, commit: str) -> None:
        self._git.run("update-ref", "--create-reflog", "-m", "laneway", ref, commit)

    def write_commit(self, data: bytes) -> str:
        return self._git.text("hash-object", "-t", "commit", "-w", "--stdin", stdin=data)

    def find(self, tree: str, path: str) -> TreeEntry | None:
        name, _, rest = path.partition("/")
        entry = self._entries(tree).get(name)
        if not rest:
            return entry
        return self.find(entry.id, rest) if entry and entry.mode == TREE else None

    def compare(self, old: str | None, new: str | None) -> list[FileChange]:
        before, after = self._entries(old), self._entries(new)
        names = {name for name, _ in before.items() ^ after.items()}
        return [FileChange(name, before.get(name), after.get(name)) for name in names]

    def amend(self, tree: str | None, entries: Mapping[str, TreeEntry | None]) -> str | None:
        lines = [
            f"{entry.mode:o} {_TYPES.get(entry.mode, 'blob')} {entry.id}\t{name}"
            for name, entry in {**self._entries(tree), **entries}.items()
            if entry
        ]
        # A partial clone lacks blobs, and need not fetch them to name them.
        return self._git.text("mktree", "-z", "--missing", stdin=nul_joined(lines)) if lines else None

    def write_empty_tree(self) -> str:
        return self._git.text("mktree")

    def _list(self, tree: str | None) -> dict[str, TreeEntry]:
        return list_tree(self._git, tree) if tree else {}


def list_tree(git: Git, *arguments: str) -> dict[str, TreeEntry]:
    """What `git ls-tree` lists, by name."""
    entries = {}
    for line in git.fields("ls-tree", "-z", "--full-tree", *arguments):
        details, _, name = line.partition("\t")
        mode, _, object_id = details.split()
        entries[name] = TreeEntry(int(mode, 8), object_id)
    return entries


_CHECKSUM_BYTES = 20


class IndexTrees:
    """Which tree each index holds. It goes by the index's checksum, so no other writer can mislead it."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[bytes, str]] = {}

    def remember(self, index: Path, tree: str) -> None:
        self._known[index] = _checksum(index), tree

    def tree_in(self, index: Path) -> str | None:
        checksum, tree = self._known.get(index, (b"", ""))
        # With index.skipHash it is all zeros, and tells nothing.
        return tree if any(checksum) and checksum == _checksum(index) else None


def differing_parts(objects: Objects, old: str, new: str) -> tuple[str, str]:
    """The two trees, less all that they have in common. Given both, `git read-tree` leaves the rest alone."""
    changes, empty = diff(objects, old, new), objects.write_empty_tree()
    return (
        edit(objects, empty, {change.path: change.old for change in changes if change.old}),
        edit(objects, empty, {change.path: change.new for change in changes if change.new}),
    )


def _checksum(index: Path) -> bytes:
    try:
        with index.open("rb", buffering=0) as file:
            file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
            return file.read()
    except OSError:
        return b""
