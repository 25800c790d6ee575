"""Replaying a lane's changes onto a newer commit, in the object database alone."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kernel.evidence import Change, Node
from lanes.git.objects import FILE, PathClash, edit, find_file, is_regular
from lanes.git.program import nul_joined
from lanes.git.repository import Repository

OURS = "this task"
THEIRS = "batch branch"
_MERGE_FILE_STATUSES = range(256)  # The number of conflicts, or 255 for a binary file.


@dataclass(frozen=True)
class Replay:
    tree: str
    """Where there is a conflict it holds conflict markers, or else the lane's side."""
    merged: tuple[Change, ...]
    """The changes as they are on the new commit, for the paths that had changed there too."""
    conflicts: tuple[str, ...]


def replay(
    repository: Repository, changes: Iterable[Change], onto: str, may_merge: Callable[[str], bool]
) -> Replay:
    """Apply `changes` to the commit `onto`. A path that changed there too conflicts, unless it may merge."""
    objects = repository.objects
    tree = objects.tree_of(onto)
    files: dict[str, Node | None] = {}
    merged, conflicts = [], []
    for change in changes:
        files[change.path] = change.new
        present = find_file(objects, tree, change.path)
        if present == change.old:
            continue
        clean = False
        if may_merge(change.path):
            files[change.path], clean = _merge(repository, tree, change, present)
            merged.append(Change(change.path, present, files[change.path]))
        if not clean:
            conflicts.append(change.path)
    try:
        tree = edit(objects, tree, files)
    except PathClash as clash:
        conflicts.append(clash.path)
        tree = edit(objects, tree, files, force=True)
    return Replay(tree, tuple(merged), tuple(conflicts))


def has_conflict_markers(data: bytes) -> bool:
    return f"<<<<<<< {OURS}".encode() in data or f">>>>>>> {THEIRS}".encode() in data


def _merge(
    repository: Repository, tree: str, change: Change, present: Node | None
) -> tuple[Node | None, bool]:
    """The merged file, and whether the merge was clean."""
    if present == change.new:
        return present, True
    if not (present and change.new and all(map(is_regular, filter(None, (present, change.new, change.old))))):
        return change.new, False
    objects = repository.objects
    with tempfile.TemporaryDirectory(prefix="laneway-merge-") as folder:
        driver = _merge_driver(repository, tree, change.path, Path(folder))
        if driver in ("unset", "binary", "lfs"):
            return change.new, False
        sides = {THEIRS: present, "base": change.old, OURS: change.new}
        if driver != "union":  # A union keeps the order of its sides, and what landed first comes first.
            sides = dict(reversed(sides.items()))
        for name, node in sides.items():
            Path(folder, name).write_bytes(objects.read_blob(node.id) if node else b"")
        labels = [part for name in sides for part in ("-L", name)]
        options = ["--union"] if driver == "union" else []
        paths = [str(Path(folder, name)) for name in sides]
        done = repository.git.run("merge-file", "-p", *options, *labels, *paths, ok=_MERGE_FILE_STATUSES)
    if done.returncode > 127:
        return change.new, False
    mode = present.mode if change.new.mode == (change.old.mode if change.old else FILE) else change.new.mode
    return Node(mode, objects.write_blob(done.stdout)), done.returncode == 0


def _merge_driver(repository: Repository, tree: str, path: str, scratch: Path) -> str:
    """The `merge` attribute of `path` as `tree` has it, through an index that holds only what decides it."""
    names = (str(folder / ".gitattributes") for folder in Path(path).parents)
    nodes = ((name, find_file(repository.objects, tree, name)) for name in names)
    entries = [f"{node.mode:o} {node.id}\t{name}" for name, node in nodes if node]
    git = repository.git.using(GIT_INDEX_FILE=str(scratch / "index"))
    whole = ("-c", "core.sparseCheckout=false")
    git.run(*whole, "update-index", "-z", "--index-info", stdin=nul_joined(entries))
    return git.fields(*whole, "check-attr", "-z", "--cached", "merge", "--", path)[2]
