"""The steward: making lanes, admitting those that others made, reusing and removing them. Blocking."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lanes.git.errors import GitError
from lanes.git.files import beneath, delete_tree, is_tool_cache
from lanes.git.location import other_owner
from lanes.git.objects import diff
from lanes.git.repository import Repository
from lanes.git.submodules import has_unpublished
from lanes.git.worktree import Worktree, registered_at
from lanes.text import listed, one_line
from lanes.workspaces.setup import IgnoredFiles, SetupFiles


@dataclass(frozen=True)
class Place:
    """A lane's folder and refs."""

    path: Path
    branch: str
    pins: str
    """The refs beneath this one hold whatever the lane held before Laneway replaced it."""
    is_handed_over: bool = False
    """`hand_over` has just freed it, so git has said that its tracked files are unchanged."""

    def pin(self, repository: Repository, commit: str, label: str) -> None:
        repository.set_ref(f"{self.pins}/{time.time_ns()}-{label}", commit)


def find_filled(repository: Repository, path: Path) -> Worktree | None:
    """The worktree at `path`, if Laneway has ever finished filling it."""
    worktree = Worktree.open(repository, path)
    return worktree if worktree and worktree.is_filled else None


def provision(repository: Repository, place: Place, commit: str) -> Worktree:
    """The worktree at `place`, made if there is none, and ready to be pointed at `commit`."""
    if owner := other_owner(repository.common_dir, place.path):
        raise GitError(f"{place.path} is a worktree of another repository, {owner}; pass another --lanes-dir")
    if earlier := repository.objects.read_ref(f"refs/heads/{place.branch}"):
        elsewhere = repository.checked_out_at(place.branch)
        if elsewhere and elsewhere.exists() and elsewhere.resolve() != place.path.resolve():
            if not other_owner(repository.common_dir, elsewhere):
                raise GitError(
                    f"{place.branch} is checked out at {elsewhere}; switch to another branch there"
                )
            for stale in registered_at(repository, elsewhere):
                stale.remove()  # This is a copy of the repository, and the lane stays the original's.
        if earlier != commit and repository.resolve(earlier):
            place.pin(repository, earlier, "before-provision")
    if worktree := Worktree.open(repository, place.path):
        return worktree
    if place.path.exists() and any(place.path.iterdir()):
        # git has forgotten it, but the files may be someone's work.
        place.path.rename(place.path.with_name(f"{place.path.name}.kept-{time.time_ns()}"))
    return Worktree.create(repository, place.path, commit)


def prepare_offer(repository: Repository, place: Place, commit: str) -> None:
    """Make a worktree that `admit` will take. One that anyone has finished checking out stays as it is."""
    found = Worktree.open(repository, place.path)
    if not (found and (found.git_dir / "index").exists()):
        provision(repository, place, commit).point_at(commit, place.branch)


def admit(repository: Repository, path: Path, branch: str, base: str) -> str | None:
    """Accept a worktree that someone else made as a lane. Returns the reason if it cannot be one."""
    if path.resolve() == repository.root:
        return f"{path} is your own checkout"
    worktree = Worktree.open(repository, path)
    if worktree is None:
        return f"{path} is no linked worktree of this repository"
    found_branch, commit = worktree.head()
    if found_branch != branch:
        return f"{path} is on {found_branch or 'no branch'}, not on {branch}"
    if commit != base:
        return f"{path} is at {commit[:12]}, not at {base[:12]}"
    if changed := worktree.status():
        return f"{path} is not clean: {listed(changed)}"
    worktree.take_over_index()
    IgnoredFiles(worktree).save()
    return None


def hand_over(repository: Repository, path: Path, landed: str) -> bool:
    """Free a landed lane for the next task. False if it has gone, or holds later work."""
    worktree = find_filled(repository, path)
    try:
        if worktree is None or later_work(worktree, landed) or _later_ignored_files(worktree):
            return False
    except (GitError, OSError):
        return False  # What is wrong with this lane is no reason to park the next task.
    vacate(worktree)
    return True


def vacate(worktree: Worktree) -> None:
    """Give up what its last task left beside the commit. It must hold no `later_work`."""
    for nested in worktree.nested():
        nested.remove()
    worktree.private.reset("setup")
    IgnoredFiles(worktree).clear()


def later_work(worktree: Worktree, landed: str) -> str | None:
    """Why the lane is still needed. None if nobody uses it, and it holds only the commit `landed`."""
    repository = worktree.repository
    if worktree.path.resolve() == repository.root:
        return "this command was started inside it"
    if (reason := worktree.lock_reason) is not None:
        return f"it is locked ({one_line(reason) or 'no reason given'}): see `git worktree unlock`"
    tree = worktree.snapshot(landed, SetupFiles(worktree).kept, repair=False)
    if changes := diff(repository.objects, repository.objects.tree_of(landed), tree):
        return f"changed since it landed: {listed([change.path for change in changes])}"
    if worktree.head()[1] != landed:
        return "it has other commits checked out than it landed with"
    if staged := worktree.staged(landed):
        return f"staged since it landed: {listed(staged)}"
    if paths := list(_submodules_with_commits(worktree)):
        return f"these submodules have commits or stashes that exist nowhere else: {listed(paths)}"
    if nested := [str(other.path) for other in worktree.nested() if _holds_work(other)]:
        return f"these worktrees inside it are locked, or have work that is on no branch: {listed(nested)}"
    return None


def why_kept(repository: Repository, path: Path, landed: str) -> str | None:
    """Why the lane that delivered the commit `landed` must stay. None if removing it loses nothing."""
    worktree = Worktree.open(repository, path)
    if worktree is None:
        if owner := other_owner(repository.common_dir, path):
            return f"it belongs to another copy of the repository, {owner}"
        if os.path.lexists(path):
            return "git no longer knows it as a worktree"
        is_locked = any(worktree.lock_reason is not None for worktree in registered_at(repository, path))
        return "it is locked, and its folder is away: see `git worktree unlock`" if is_locked else None
    try:
        return later_work(worktree, landed) or _later_ignored_files(worktree)
    except (GitError, OSError) as error:
        return f"it cannot be read: {one_line(str(error))}"


def remove(repository: Repository, path: Path) -> None:
    """Delete the lane and what git keeps for it. After a kill, the next call finishes the work."""
    # Half deleted under its own name, it would look like later work for ever.
    trash = path.with_name(f".{path.name}.released")
    delete_tree(trash)
    registered = registered_at(repository, path)
    if path.exists():
        path.resolve().rename(trash)
    delete_tree(trash)
    for worktree in registered:
        worktree.remove()


def remove_empty_folders(lanes_folder: Path) -> None:
    """Remove the batch's folder and the repository's, if they are empty."""
    for folder in (lanes_folder, lanes_folder.parent):
        with suppress(OSError):
            folder.rmdir()


def disk_use(repository: Repository, path: Path) -> int:
    """Bytes in the lane and in what git keeps for it."""
    tops = (path, *(worktree.git_dir for worktree in registered_at(repository, path)))
    return blocks_of(f"{top}/{name}" for top in tops for name in (".", *beneath(top, "", may_open=False)))


def blocks_of(paths: Iterable[str]) -> int:
    """The bytes that these take on disk. A file with several names counts once."""
    blocks = {}
    for path in paths:
        with suppress(OSError):  # An agent may be running here.
            status = os.lstat(path)
            blocks[status.st_dev, status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def _holds_work(worktree: Worktree) -> bool:
    if not worktree.path.exists():
        return False
    on_no_branch = worktree.repository.git.text(
        "rev-list", "-n1", worktree.head()[1], "--not", "--branches", "--remotes", "--"
    )
    return worktree.lock_reason is not None or bool(on_no_branch or worktree.status())


def _submodules_with_commits(worktree: Worktree) -> Iterator[str]:
    """A submodule's repository goes with the lane, unlike the lane's branches."""
    for path, inner in worktree.submodules.checked_out().items():
        if has_unpublished(inner.repository.git, "--branches", "--glob=refs/stash*", "^HEAD"):
            yield path
        yield from (f"{path}/{commit}" for commit in _submodules_with_commits(inner))


def _later_ignored_files(worktree: Worktree) -> str | None:
    """Nothing of Laneway's writes in a lane after its last snapshot, so what is newer is a person's."""
    since = IgnoredFiles(worktree).saved_at
    files = (name for name in worktree.untracked() if not name.endswith("/") and not is_tool_cache(name))
    later = sorted(name for name in files if (worktree.path / name).lstat().st_ctime_ns > since)
    return f"ignored files were written since it landed: {listed(later)}" if later else None
