"""Object operations through pygit2: the fast path."""

import os
import re
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, ObjectType, RepositoryOpenFlag

from kernel.evidence import FileChange, TreeEntry
from lanes.git.errors import error_for
from lanes.git.objects import EXECUTABLE, FILE, TREE

_ROW = re.compile(rb"[^\0]+\0.{20}", re.DOTALL)


class LibgitObjects:
    def __init__(self, common_dir: Path) -> None:
        """Raises `GitError` for a repository that libgit2 cannot open."""
        self._common_dir = common_dir
        self._lock = threading.Lock()
        self._rows = lru_cache(maxsize=64)(self._read_rows)  # Each move of a checkout compares the same few.
        with self._locked():
            flags = RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE
            self._repository = pygit2.Repository(str(common_dir), flags)

    def read_blob(self, blob: str) -> bytes:
        with self._locked():
            return self._repository[blob].read_raw()

    def write_blob(self, data: bytes) -> str:
        with self._locked():
            return str(self._repository.create_blob(data))

    def tree_of(self, commit: str) -> str:
        with self._locked():
            return str(self._repository[commit].peel(pygit2.Commit).tree_id)

    def read_ref(self, ref: str) -> str | None:
        with self._locked():
            found = self._repository.references.get(ref)
            return None if found is None else str(found.resolve().target)

    def write_ref(self, ref: str, commit: str) -> None:
        log = Path(self._repository.path, "logs", ref)
        with self._locked():
            log.parent.mkdir(parents=True, exist_ok=True)
            log.touch()  # libgit2 adds to a log that is there, whatever core.logAllRefUpdates says.
            self._repository.create_reference_direct(ref, commit, True, message="laneway")

    def write_commit(self, data: bytes) -> str:
        with self._locked():
            return str(self._repository.odb.write(ObjectType.COMMIT, data))

    def find(self, tree: str, path: str) -> TreeEntry | None:
        with self._locked():
            root = self._tree(tree)
            try:
                found = root[path]
            except KeyError:
                return None
            return TreeEntry(int(found.filemode), str(found.id))

    def compare(self, old: str | None, new: str | None) -> list[FileChange]:
        with self._locked():
            before, after = self._rows(old), self._rows(new)
        gone, come = dict(map(_entry, before - after)), dict(map(_entry, after - before))
        names = (name for name in gone | come if gone.get(name) != come.get(name))
        return [FileChange(os.fsdecode(name), gone.get(name), come.get(name)) for name in names]

    def amend(self, tree: str | None, entries: Mapping[str, TreeEntry | None]) -> str | None:
        with self._locked():
            if not all(map(str.isprintable, entries)):
                return self._amend_bytes(tree, entries)
            new_builder = self._repository.TreeBuilder
            builder = new_builder(self._tree(tree)) if tree else new_builder()
            for name, entry in entries.items():
                if entry:
                    builder.insert(name, pygit2.Oid(hex=entry.id), FileMode(entry.mode))
                else:
                    builder.remove(name)
            return str(builder.write()) if len(builder) else None

    def write_empty_tree(self) -> str:
        with self._locked():
            return str(self._repository.TreeBuilder().write())

    def _amend_bytes(self, tree: str | None, entries: Mapping[str, TreeEntry | None]) -> str | None:
        """pygit2's builder takes only names that are UTF-8."""
        merged: dict[bytes, TreeEntry | None] = dict(map(_entry, self._rows(tree)))
        merged |= {os.fsencode(name): entry for name, entry in entries.items()}
        # git sorts a folder as if its name ended in a slash.
        rows = {
            name + b"/" * (entry.mode == TREE): b"%o %s\0%s" % (entry.mode, name, bytes.fromhex(entry.id))
            for name, entry in merged.items()
            if entry
        }
        data = b"".join(rows[key] for key in sorted(rows))
        return str(self._repository.odb.write(ObjectType.TREE, data)) if data else None

    def _tree(self, tree: str) -> pygit2.Tree:
        return self._repository[tree].peel(pygit2.Tree)

    def _read_rows(self, tree: str | None) -> frozenset[bytes]:
        """A tree's entries as git stores them. pygit2 would make an object of each, at ten times the cost."""
        return frozenset(_ROW.findall(self._repository.odb.read(tree)[1]) if tree else ())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """One thread at a time: libgit2 does not promise more for one repository."""
        with self._lock:
            try:
                yield
            except (pygit2.GitError, KeyError, ValueError) as error:
                raise error_for("cannot use the object database", str(error), self._common_dir) from error


def _entry(row: bytes) -> tuple[bytes, TreeEntry]:
    digits, _, name = row[:-21].partition(b" ")
    mode = int(digits, 8)
    if stat.S_ISREG(mode):  # Early gits stored more of a file's permissions.
        mode = EXECUTABLE if mode & stat.S_IXUSR else FILE
    return name, TreeEntry(mode, row[-20:].hex())
