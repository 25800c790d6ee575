"""Object operations through pygit2: the fast path."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, ObjectType, RepositoryOpenFlag

from kernel.evidence import Change, Node
from lanes.git.objects import TREE
from lanes.git.program import GitError


class LibgitObjects:
    def __init__(self, common_dir: Path) -> None:
        """Raises `GitError` for a repository that libgit2 cannot open."""
        self._lock = threading.Lock()
        with self._turn():
            flags = RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE
            self._repository = pygit2.Repository(str(common_dir), flags)

    def read_blob(self, blob: str) -> bytes:
        with self._turn():
            return self._repository[blob].read_raw()

    def write_blob(self, data: bytes) -> str:
        with self._turn():
            return str(self._repository.create_blob(data))

    def tree_of(self, commit: str) -> str:
        with self._turn():
            return str(self._repository[commit].peel(pygit2.Commit).tree_id)

    def write_commit(self, data: bytes) -> str:
        with self._turn():
            return str(self._repository.odb.write(ObjectType.COMMIT, data))

    def find(self, tree: str, path: str) -> Node | None:
        with self._turn():
            root = self._tree(tree)
            try:
                entry = root[path]
            except KeyError:
                return None
            return Node(int(entry.filemode), str(entry.id))

    def compare(self, old: str | None, new: str | None) -> list[Change]:
        with self._turn():
            before, after = self._entries(old), self._entries(new)
        names = {name for name, _ in before.items() ^ after.items()}
        return [Change(os.fsdecode(name), _node(before.get(name)), _node(after.get(name))) for name in names]

    def amend(self, tree: str | None, nodes: Mapping[str, Node | None]) -> str | None:
        with self._turn():
            if not all(map(str.isprintable, nodes)):
                return self._amend_bytes(tree, nodes)
            builder = (
                self._repository.TreeBuilder(self._tree(tree)) if tree else self._repository.TreeBuilder()
            )
            for name, node in nodes.items():
                if node:
                    builder.insert(name, pygit2.Oid(hex=node.id), FileMode(node.mode))
                else:
                    builder.remove(name)
            return str(builder.write()) if len(builder) else None

    def write_empty_tree(self) -> str:
        with self._turn():
            return str(self._repository.TreeBuilder().write())

    def _amend_bytes(self, tree: str | None, nodes: Mapping[str, Node | None]) -> str | None:
        """pygit2's builder takes only names that are UTF-8."""
        entries = {name: _node(entry) for name, entry in self._entries(tree).items()}
        entries |= {os.fsencode(name): node for name, node in nodes.items()}
        # git sorts a folder as if its name ended in a slash.
        rows = {
            name + b"/" * (node.mode == TREE): b"%o %s\0%s" % (node.mode, name, bytes.fromhex(node.id))
            for name, node in entries.items()
            if node
        }
        data = b"".join(rows[key] for key in sorted(rows))
        return str(self._repository.odb.write(ObjectType.TREE, data)) if data else None

    def _tree(self, tree: str) -> pygit2.Tree:
        return self._repository[tree].peel(pygit2.Tree)

    def _entries(self, tree: str | None) -> dict[bytes, tuple[int, pygit2.Oid]]:
        entries = self._tree(tree) if tree else ()
        return {entry.raw_name or b"": (entry.filemode, entry.id) for entry in entries}

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One thread at a time: libgit2 does not promise more for one repository."""
        with self._lock:
            try:
                yield
            except (pygit2.GitError, KeyError, ValueError) as error:
                raise GitError(f"cannot use the object database: {error}") from error


def _node(entry: tuple[int, pygit2.Oid] | None) -> Node | None:
    return Node(int(entry[0]), str(entry[1])) if entry else None
