"""The audit branch, which keeps records out of the commits that they are about. Blocking.

It shares no history with the project, and only grows. The records of the commit `abcdef…` are in the folder
`ab/cdef…/`, so no tree gets large, and a commit that was rebuilt keeps those of its earlier form.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernel.evidence import TreeEntry
from kernel.policy import audit_branch
from lanes.git.durability import flush_commit
from lanes.git.objects import FILE, Objects, diff, edit, folder_id
from lanes.git.repository import Repository
from lanes.text import listed

_EVERY_BRANCH = (
    f"refs/heads/{audit_branch('*')}",
    "refs/heads/imm-abandoned/*/*/audit",
    f"refs/remotes/**/{audit_branch('*')}",
)
_LANDING = re.compile(r"^([0-9a-f]{40,64}) is (\S+) of the batch (\S+)$", re.MULTILINE)
_LANDING_OR_DROP = re.compile(r"^(?:\w+ is|(Dropped)) (\S+) of the batch (\S+)$", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    """A candidate's records. They stay in memory until it lands, where `git gc` cannot take them."""

    commit: str
    batch_id: str
    task_id: str
    files: Mapping[str, bytes]


class AuditBranches:
    """Reads every plan's audit branch, here and as fetched from any remote, as it is when first needed."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def folder_of(self, commit: str) -> str | None:
        """The tree with the records of exactly this commit."""
        objects = self._repository.objects
        found = (objects.find(objects.tree_of(tip), _folder(commit)) for tip in self._tips)
        return next(filter(None, map(folder_id, found)), None)

    def landings_of(self, batch_id: str, task_id: str) -> list[str]:
        """Each commit as which the task was recorded, oldest first. They may have left the repository."""
        return self._landings.get((batch_id, task_id), [])

    def dropped(self, batch_id: str) -> list[str]:
        """Return the tasks that a person has dropped, and that have not landed since."""
        messages = (commit.message for commit in self._repository.log(*self._tips)) if self._tips else ()
        lines = _LANDING_OR_DROP.findall("\n".join(messages))
        last = {task_id: is_drop for is_drop, task_id, batch in lines if batch == batch_id}
        return [task_id for task_id, is_drop in last.items() if is_drop]

    @cached_property
    def _tips(self) -> list[str]:
        return list(dict.fromkeys(self._repository.refs(*_EVERY_BRANCH).values()))

    @cached_property
    def _landings(self) -> dict[tuple[str, str], list[str]]:
        landings = defaultdict(list)
        for other in self._repository.log(*self._tips) if self._tips else ():
            for commit, task_id, batch_id in _LANDING.findall(other.message):
                landings[batch_id, task_id].append(commit)
        return landings


def append(repository: Repository, initiative: str, entries: Sequence[Entry]) -> None:
    """When it returns, the records are on disk. Raises `GitError` or `SigningFailed`."""
    objects = repository.objects
    files = {
        f"{_folder(entry.commit)}/{name}": TreeEntry(FILE, objects.write_blob(data))
        for entry in entries
        for name, data in entry.files.items()
    }
    subject = f"Record {listed([entry.task_id for entry in entries], 3)}" if entries else "Join the records"
    lines = "".join(f"{entry.commit} is {entry.task_id} of the batch {entry.batch_id}\n" for entry in entries)
    _commit(repository, initiative, files, f"{subject}\n\n{lines}")


def record_drop(repository: Repository, initiative: str, batch_id: str, task_id: str) -> None:
    """Record that a task was dropped, so that no other clone runs it again. Raises as `append` does."""
    _commit(repository, initiative, {}, f"Drop {task_id}\n\nDropped {task_id} of the batch {batch_id}\n")


def _commit(repository: Repository, initiative: str, files: Mapping[str, TreeEntry], message: str) -> None:
    objects, branch = repository.objects, audit_branch(initiative)
    ref = f"refs/heads/{branch}"
    while True:
        # It descends from what other clones have pushed, so pushing it never needs force.
        tips = repository.refs(ref, f"refs/remotes/**/{branch}")
        parents = _independent(repository, list(dict.fromkeys(tips.values())))
        tree = edit(objects, _union(objects, parents), files, force=True)
        commit = repository.commit(tree, parents, message)
        flush_commit(repository, commit, parents[0] if parents else None)
        if repository.swap_ref(ref, commit, tips.get(ref)):
            return


def _independent(repository: Repository, commits: list[str]) -> list[str]:
    """Those that none of the others descends from."""
    if len(commits) < 2:
        return commits
    return sorted(repository.git.text("merge-base", "--independent", *commits).split(), key=commits.index)


def _union(objects: Objects, commits: Sequence[str]) -> str:
    tree, *others = [objects.tree_of(commit) for commit in commits] or [objects.write_empty_tree()]
    for other in others:
        lacking = {change.path: change.new for change in diff(objects, tree, other) if not change.old}
        tree = edit(objects, tree, lacking, force=True)
    return tree


def fetch_command(initiative: str) -> str:
    """It works in a clone of a single branch too."""
    branch = audit_branch(initiative)
    return f"git fetch origin {branch}:refs/remotes/origin/{branch}"


def _folder(commit: str) -> str:
    return f"{commit[:2]}/{commit[2:]}"
