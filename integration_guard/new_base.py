"""Which of a batch's commits a new base has: merged, picked or squashed, and not reverted since. Blocking."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from hashlib import sha256

from integration_guard.audit import trailer
from integration_guard.old_commits import changes_between, identities
from kernel.audit import AUDIT_ROOT
from lanes.commit_message import TASK_TRAILER
from lanes.git.repository import Commit, Repository

_COMMITS_SEARCHED = 2000
"""An older pick or squash is still noticed if merging the task changes nothing."""

_Paths = frozenset[str]


class NewBase:
    def __init__(self, repository: Repository, old_base: str, new_base: str) -> None:
        self._repository, self._base = repository, new_base
        self._range = f"--max-count={_COMMITS_SEARCHED}", f"{old_base}..{new_base}"
        self._news = [each for each in repository.log(*self._range) if each.parents]
        self._paths, self._patch = cache(self._find_paths), cache(self._find_patch)

    def has(self, commits: Sequence[Commit], old_head: str) -> set[str]:
        """Which of `commits`, which are in order. `old_head` may lack some, after an earlier rebuild."""
        brought = self._merged_or_picked(commits)
        line = [each for each in commits if self._repository.is_ancestor(each.id, old_head)]
        found = {each for ids in brought.values() for each in ids}
        squashes = self._squashes(commits, line, found)
        # A squash of a branch into which main was merged has no run's patch, but it has the branch's files.
        tree_of = self._repository.objects.tree_of
        for theirs in (each for each in self._news if each.id not in brought):
            if tree_of(theirs.id) == tree_of(old_head) != tree_of(theirs.parents[0]):
                ids = {each.id for each in line}
            else:
                ids = self._squashed_in(theirs, squashes)
            if ids := ids - found:
                brought[theirs.id] = ids
                found |= ids
                squashes = self._squashes(commits, line, found)
        return found - self._reverted(brought) if found else found

    def _merged_or_picked(self, commits: Sequence[Commit]) -> dict[str, set[str]]:
        """For each of the base's commits that is one of `commits`, or a copy, which."""
        repository, brought = self._repository, {}
        copies = identities(repository, *self._range)
        for commit in commits:
            if repository.is_ancestor(commit.id, self._base):
                brought[commit.id] = {commit.id}
            elif trailer(commit, TASK_TRAILER):  # People use one subject for many commits.
                [identity] = identities(repository, "-1", commit.id)
                brought |= {copy: {commit.id} for copy in copies.get(identity, ())}
        return brought

    def _squashes(
        self, commits: Sequence[Commit], line: Sequence[Commit], found: set[str]
    ) -> dict[_Paths, list[list[Commit]]]:
        """By their paths. A squash holds the first few commits that the base lacked, or a single one."""
        left, runs = [each for each in line if each.id not in found], defaultdict(list)
        singles = ([each] for each in commits if each.id not in found)
        for run in (*(left[:end] for end in range(len(left), 1, -1)), *singles):
            runs[self._paths(run[0].parents[0], run[-1].id)].append(run)
        return {paths: each for paths, each in runs.items() if paths}

    def _squashed_in(self, theirs: Commit, squashes: dict[_Paths, list[list[Commit]]]) -> set[str]:
        change = theirs.parents[0], theirs.id
        for run in squashes.get(self._paths(*change), ()) if squashes else ():
            if self._patch(run[0].parents[0], run[-1].id) == self._patch(*change):
                return {each.id for each in run}
        return set()

    def _reverted(self, brought: dict[str, set[str]]) -> set[str]:
        """A revert is the exact opposite of a commit or a merge that brought them, or that took them out."""
        gone: set[str] = set()
        moves: dict[_Paths, list[tuple[Commit, set[str], bool]]] = defaultdict(list)
        for theirs in self._news:
            parent, is_removal = theirs.parents[0], False
            ids, alike = brought.get(theirs.id, set()), moves[self._paths(parent, theirs.id)]
            for earlier, moved, was_removal in () if ids else reversed(alike):
                if self._patch(theirs.id, parent) == self._patch(earlier.parents[0], earlier.id):
                    ids, is_removal = moved, not was_removal
                    break
            if not ids and len(theirs.parents) > 1:
                merged = self._repository.log(f"{parent}..{theirs.id}", in_order=False)
                ids = {each for commit in merged for each in brought.get(commit.id, ())} - gone
            if ids and self._paths(parent, theirs.id):
                alike.append((theirs, ids, is_removal))
                gone = gone | ids if is_removal else gone - ids
        return gone

    def _find_paths(self, old: str, new: str) -> _Paths:
        return frozenset(change.path for change in changes_between(self._repository, old, new))

    def _find_patch(self, old: str, new: str) -> bytes:
        """The same for the same lines, wherever in their files. `git patch-id` would ignore white space."""
        options, paths = ("-p", "-U0", "--no-color", "--binary"), f":(top,exclude){AUDIT_ROOT}"
        lines = self._repository.git.run("diff-tree", *options, old, new, "--", paths).stdout.split(b"\n")
        return sha256(b"\n".join(each for each in lines if not each.startswith((b"@@", b"index ")))).digest()
