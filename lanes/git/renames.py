"""Finding the files that a change has renamed, also to names that git ignores. Blocking."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from posixpath import basename, dirname

from lanes.git.files import folders_of, is_tool_cache
from lanes.git.objects import diff, find_file
from lanes.git.program import nul_joined
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree

_MOST_OTHER_FILES = 20
"""An ignored folder with more files than these and the deleted ones was filled by a build or an install."""
_MAX_FILE_BYTES = 100 * 2**20


def renames(repository: Repository, old: str, new: str) -> dict[str, str]:
    """Return the new name of each file that git takes for renamed between two trees."""
    return {source: target for _, source, target in _pairs(repository, old, new, "--no-rename-empty")}


def with_moved_files(
    worktree: Worktree, base: str, snapshot: Callable[[Collection[str]], str], made: Callable[[], set[str]]
) -> str:
    """Return the worktree's files as a tree, with those of the tree `base` that now have ignored names.

    `snapshot` takes the files, and the ignored ones that it is given. `made` gives what `setup` has made.
    """
    repository, since = worktree.repository, worktree.last_seen_at
    tree = snapshot(())

    def was_moved_here(path: str) -> bool:
        status = (
            worktree.path / path
        ).lstat()  # `mv` keeps the time of the content, and a tool's write does not.
        return status.st_mtime_ns <= since <= status.st_ctime_ns

    deleted = {change.path for change in diff(repository.objects, base, tree) if not change.new}
    deleted.difference_update(renames(repository, base, tree) if deleted else ())
    if not (deleted and (folders := _candidates(worktree, deleted, made(), was_moved_here))):
        return tree
    moved, built = set[str](), set[str]()
    for status, source, target in _pairs(repository, base, snapshot(folders), "--find-copies-harder"):
        if target not in folders:
            continue
        if not (worktree.path / target).lstat().st_size:  # Empty files are alike, but for their names.
            moved |= {target} if basename(target) in map(basename, deleted) else set()
        elif source in deleted:
            moved.add(target)
        elif status == "C":  # A folder that also has a copy of a file that stays is a build's output.
            built.add(folders[target])
    moved = {path for path in moved if folders[path] not in built or was_moved_here(path)}
    return snapshot(moved - _newly_ignored(worktree, base, moved))


def _candidates(
    worktree: Worktree, deleted: Collection[str], made: Collection[str], was_moved_here: Callable[[str], bool]
) -> dict[str, str]:
    """Return the ignored files that may be among the `deleted`, each with its ignored folder or its own."""
    ignored = {name.removesuffix("/") for name in worktree.ignored()}
    found = {
        path: next((folder for folder in folders_of(path) if folder in ignored), "")
        for path in worktree.untracked(made).difference(deleted)
        if not (path.endswith("/") or is_litter(path))
    }
    old = set(filter(was_moved_here, found))
    # Installers keep old times too, so those files are counted, apart from the others.
    sizes = Counter((folder, path in old) for path, folder in found.items())
    return {
        path: folder or dirname(path)
        for path, folder in found.items()
        if (sizes[folder, path in old] <= len(deleted) + _MOST_OTHER_FILES if folder else path in ignored)
        if (worktree.path / path).lstat().st_size <= _MAX_FILE_BYTES
    }


def is_litter(path: str) -> bool:
    """Return whether only a tool would write `path`. A `node_modules` inside a folder may be a fixture."""
    return is_tool_cache(path.replace("/node_modules/", "/"))


def _newly_ignored(worktree: Worktree, base: str, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that a rule of the change's own ignores: it means to stop tracking them."""
    repository, asked = worktree.repository, nul_joined(f"./{path}" for path in paths)
    git = repository.git_in(worktree.path, worktree.git_dir)
    fields = git.text("check-ignore", "-zv", "--no-index", "--stdin", stdin=asked, ok=(0, 1, 128)).split("\0")
    return {
        path.removeprefix("./")
        for source, pattern, path in zip(fields[0::4], fields[2::4], fields[3::4], strict=False)
        if basename(source) == ".gitignore" and not source.startswith("/")
        if pattern not in _lines(repository, base, source)
    }


def _lines(repository: Repository, tree: str, path: str) -> list[str]:
    entry = find_file(repository.objects, tree, path)
    text = os.fsdecode(repository.objects.read_blob(entry.id)) if entry else ""
    return [line.strip() for line in text.splitlines()]


def _pairs(repository: Repository, old: str, new: str, *options: str) -> Iterator[tuple[str, str, str]]:
    """Yield `R` or `C`, the old path and the new one, for each rename or copy."""
    listing = ("diff-tree", "-r", "-z", "--name-status", "-M", "--diff-filter=RC", *options, old, new)
    fields = repository.git.fields(*listing)
    return zip((status[0] for status in fields[0::3]), fields[1::3], fields[2::3], strict=True)
