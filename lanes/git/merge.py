"""Merging a lane's change into a newer commit, by git's own merge and with no checkout. Blocking."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernel.evidence import FileChange, Snapshot, TreeEntry
from lanes.git.errors import GitError
from lanes.git.files import files_in, folders_of
from lanes.git.objects import Objects, PathClash, diff, edit, find_file, folder_id, is_regular
from lanes.git.program import Git, nul_joined
from lanes.git.renames import renames
from lanes.git.repository import AGENT_EMAIL, LANEWAY_NAME, Repository
from lanes.git.union import join, misplaced_lines

_BRANCH_LABEL = b"batch branch"
_TASK_LABEL = b"this task"
_MISPLACED = (
    b"it added this under another heading. If that was released since, move this to the next release."
)
_MARKER = re.compile(rb"^(?:<+|>+) (?:%s|%s)(?::|\r?$)" % (_BRANCH_LABEL, _TASK_LABEL), re.MULTILINE)
_BASE_STAGE, _LANE_STAGE = "1", "3"
_USAGE_ERROR = 129
_SETTINGS = (
    "core.sparseCheckout=false",
    "merge.renames=true",
    # git's default. Only the task can tell whether its new file belongs in a folder that was renamed.
    "merge.directoryRenames=conflict",
)

UnionPaths = Callable[[str], bool]
"""Selects the paths in which lines that the lane only added are kept, beside whatever the other side did."""


def no_union(path: str) -> bool:
    return False


@dataclass(frozen=True)
class MergedTree:
    tree: str
    """Where there is a conflict it holds conflict markers, or else the lane's side."""
    changes: tuple[FileChange, ...]
    """Against the commit that it was merged into."""
    conflicts: tuple[str, ...] = ()


def merge_onto(
    repository: Repository,
    files: Snapshot,
    onto: str,
    *,
    union: UnionPaths = no_union,
    is_new: Callable[[FileChange], bool] = lambda _: False,
) -> MergedTree:
    """Merge the change of `files` into the commit `onto`, by that commit's `.gitattributes`.

    `is_new` says whether `onto` is known to lack what the lane adds to a union, whatever lines it has.
    """
    if onto == files.base:
        return MergedTree(files.tree, files.changes)
    objects = repository.objects
    base, landed = objects.tree_of(files.base), objects.tree_of(onto)
    if applied := _apply(objects, files, base, landed):
        return MergedTree(applied, files.changes)
    with tempfile.TemporaryDirectory(prefix="laneway-merge-") as scratch:
        tree, conflicts = _merge(repository, files, base, landed, Path(scratch))
        unions = [
            (change, theirs)
            for change, theirs, old_name in _both_sides(repository, files, base, landed, conflicts)
            if old_name in files.paths and all(map(union, {old_name, change.path}))
        ]
        joined = {
            change.path: entry
            for change, theirs in (*unions, *_unions_by_attribute(repository, files, landed, Path(scratch)))
            if (entry := join(repository, change, theirs, Path(scratch), is_new=is_new(change)))
        }
    tree = edit(objects, tree, joined)
    return MergedTree(tree, diff(objects, landed, tree), tuple(p for p in conflicts if p not in joined))


def _unions_by_attribute(
    repository: Repository, files: Snapshot, landed: str, scratch: Path
) -> list[tuple[FileChange, TreeEntry | None]]:
    """Return the lane's changes that git's own union has merged, losing lines, each with the landed file."""
    sides = ((change, find_file(repository.objects, landed, change.path)) for change in files.changes)
    both = {own.path: (own, theirs) for own, theirs in sides if theirs not in (None, own.old, own.new)}
    command = ("check-attr", "-z", "--stdin", "merge")
    found = _git_in(repository, scratch).text(*command, stdin=nul_joined(both)).split("\0") if both else []
    return [both[path] for path, driver in zip(found[::3], found[2::3], strict=False) if driver == "union"]


def _both_sides(
    repository: Repository, files: Snapshot, base: str, landed: str, conflicts: Sequence[str]
) -> Iterator[tuple[FileChange, TreeEntry | None, str]]:
    """Yield for each conflict the lane's change, the landed file, and the name that it has in the base."""
    find, trees = partial(find_file, repository.objects), (files.tree, landed)
    old_names: dict[str, str] = {}
    if not all(find(tree, path) for path in conflicts for tree in trees):
        old_names = {new: old for tree in trees for old, new in renames(repository, base, tree).items()}
    for path in conflicts:
        name = old_names.get(path, path)
        own, theirs = (find(tree, path) or find(tree, name) for tree in trees)
        yield FileChange(path, find(base, name), own), theirs, name


def with_misplaced_entries(
    objects: Objects, files: Snapshot, onto: str, merged: MergedTree, paths: Collection[str]
) -> MergedTree:
    """Return `merged` with a conflict around the lines of `paths` that it has put under other headings."""
    own, entries = {change.path: change for change in files.changes}, dict[str, TreeEntry | None]()
    for change in (c for c in merged.changes if c.path in paths and c.path not in merged.conflicts):
        if change.new and (places := misplaced_lines(objects, own[change.path], change)):
            lines = objects.read_blob(change.new.id).splitlines(keepends=True)
            lines[places[0]] = b"<<<<<<< %s\n=======\n%s" % (_BRANCH_LABEL, lines[places[0]])
            lines[places[-1]] += b"" if lines[places[-1]].endswith(b"\n") else b"\n"
            lines[places[-1]] += b">>>>>>> %s: %s\n" % (_TASK_LABEL, _MISPLACED)
            entries[change.path] = TreeEntry(change.new.mode, objects.write_blob(b"".join(lines)))
    if not entries:
        return merged
    tree = edit(objects, merged.tree, entries)
    return MergedTree(tree, diff(objects, objects.tree_of(onto), tree), (*merged.conflicts, *entries))


def has_conflict_markers(data: bytes) -> bool:
    return _MARKER.search(data) is not None


def _apply(objects: Objects, files: Snapshot, base: str, landed: str) -> str | None:
    """The tree `landed` with the lane's files, if there is nothing to merge. It starts no merge process."""
    if any(find_file(objects, landed, change.path) != change.old for change in files.changes):
        return None
    try:
        applied = edit(objects, landed, {change.path: change.new for change in files.changes})
    except PathClash:
        return None
    # A folder that one side removed, and the other added to, may have been renamed.
    added_or_deleted = (change.path for change in files.changes if not (change.old and change.new))
    for folder in {folder for path in added_or_deleted for folder in folders_of(path)}:
        is_in = partial(_has_folder, objects, folder)
        if not (is_in(landed) and is_in(files.tree)) and is_in(base) and is_in(applied):
            return None
    return applied


def _has_folder(objects: Objects, folder: str, tree: str) -> bool:
    return folder_id(objects.find(tree, folder)) is not None


def _git_in(repository: Repository, scratch: Path) -> Git:
    git = repository.git_in(scratch / "tree", repository.common_dir)
    return git.using(GIT_INDEX_FILE=str(scratch / "index")).setting(*_SETTINGS)


def _merge(
    repository: Repository, files: Snapshot, base: str, landed: str, scratch: Path
) -> tuple[str, tuple[str, ...]]:
    """Return the merged tree and its conflicts. What landed is the first side."""
    objects, paths = repository.objects, set(files.paths)
    if any(change.old and not find_file(objects, landed, change.path) for change in files.changes):
        paths |= {change.path for change in diff(objects, base, landed) if not change.old}  # New names.
    git = _git_in(repository, scratch)
    if "merge.lfs.driver" not in repository.configuration:  # git would write markers into the pointer.
        git = git.setting("merge.lfs.driver=false")
    git.cwd.mkdir()
    _write_rules(objects, landed, paths, git.cwd)
    # Commits of their own give the two sides this very base, whatever the history is.
    root = _commit(objects, base)
    first, second = _commit(objects, landed, root), _commit(objects, files.tree, root)
    command = ("merge-tree", "--write-tree", "-z", "--no-messages", first, second)
    done = git.run(*command, ok=(0, 1, _USAGE_ERROR))
    if done.returncode == _USAGE_ERROR:
        tree, stages, is_clean = _merge_recursive(git, root, first, second)
    elif done.stdout:
        tree, *stages = os.fsdecode(done.stdout).rstrip("\0").split("\0")
        is_clean = done.returncode == 0
    else:
        raise GitError(f"`git merge-tree` failed: {done.stderr.decode(errors='replace').strip()}")
    if not stages:  # A new file in a folder that was split in two is a conflict of no one path.
        return tree, () if is_clean else files.paths
    return _mark_conflicts(objects, tree, stages, {first: _BRANCH_LABEL, second: _TASK_LABEL})


def _merge_recursive(git: Git, root: str, first: str, second: str) -> tuple[str, list[str], bool]:
    """What `merge-tree --write-tree` gives, for a git older than 2.38: the tree, the stages, and if clean."""
    # This merge writes out the lane's files. No filter should download or decrypt them for that.
    filters = git.text("config", "--name-only", "--get-regexp", r"^filter\.", ok=(0, 1)).splitlines()
    git = git.setting("core.autocrlf=false", *(f"{key}=" for key in filters))
    git.run("read-tree", first)
    git.run("checkout-index", "-fu", "-z", "--stdin", stdin=nul_joined(files_in(git.cwd)))
    is_clean = git.run("merge-recursive", root, "--", first, second, ok=(0, 1)).returncode == 0
    stages = git.fields("ls-files", "-z", "--unmerged")
    paths = {line.partition("\t")[2] for line in stages}
    written = (path for path in paths if (git.cwd / path).is_file())
    for action, chosen in (("--force-remove", paths), ("--add", written)):
        git.run("update-index", action, "--replace", "-z", "--stdin", stdin=nul_joined(chosen))
    return git.text("write-tree", "--missing-ok"), stages, is_clean


def _mark_conflicts(
    objects: Objects, tree: str, stages: Iterable[str], labels: dict[str, bytes]
) -> tuple[str, tuple[str, ...]]:
    """Give the markers readable labels, and take the lane's side where git could set no markers."""
    sides: dict[str, dict[str, TreeEntry]] = defaultdict(dict)
    for line in stages:
        details, _, path = line.partition("\t")
        mode, object_id, stage = details.split()
        sides[path][stage] = TreeEntry(int(mode, 8), object_id)
    entries: dict[str, TreeEntry | None] = {}
    conflicts = set()
    for name, versions in sides.items():
        # git moves a file aside, to NAME~COMMIT, if the other side has a folder or a link there.
        path = re.sub(f"~(?:{'|'.join(labels)})$", "", name)
        conflicts.add(path)
        entry = find_file(objects, tree, name)
        data = labelled = objects.read_blob(entry.id) if entry and is_regular(entry) else b""
        for commit, label in labels.items():
            labelled = labelled.replace(commit.encode(), label)
        if path != name or _BASE_STAGE in versions:
            entries.setdefault(name, None)
        if entry and labelled != data:
            entries[path] = TreeEntry(entry.mode, objects.write_blob(labelled))
        elif _LANE_STAGE in versions:
            entries[path] = versions[_LANE_STAGE]
    return edit(objects, tree, entries, force=True), tuple(sorted(conflicts))


def _write_rules(objects: Objects, tree: str, paths: set[str], work_tree: Path) -> None:
    """Write the files of `tree` that decide how git merges `paths`."""
    folders = {folder for path in paths for folder in folders_of(path)}
    for name in (".gitmodules", ".gitattributes", *(f"{folder}/.gitattributes" for folder in folders)):
        if (entry := find_file(objects, tree, name)) and is_regular(entry):
            (work_tree / name).parent.mkdir(parents=True, exist_ok=True)
            (work_tree / name).write_bytes(objects.read_blob(entry.id))


def _commit(objects: Objects, tree: str, parent: str | None = None) -> str:
    person = f"{LANEWAY_NAME} <{AGENT_EMAIL}> 1000000000 +0000"
    header = f"tree {tree}\nparent {parent}" if parent else f"tree {tree}"
    return objects.write_commit(f"{header}\nauthor {person}\ncommitter {person}\n\nFor a merge\n".encode())
