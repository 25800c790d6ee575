"""Which of a batch's commits a new base has: merged, picked or squashed, and not reverted since. Blocking.

Only ancestry, a task's trailer and git's own merge decide. Two diffs that look alike prove nothing.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial

from integration_guard.audit import trailer
from integration_guard.old_commits import change_between, changes_between, has_change, identities, is_copy
from kernel.evidence import Snapshot
from lanes.commit_message import TASK_TRAILER
from lanes.git.merge import UnionPaths, merge_onto
from lanes.git.objects import find_file
from lanes.git.repository import Commit, Repository

_COMMITS_SEARCHED = 2000
"""An older pick or squash is still noticed if merging the task into the base itself changes nothing."""


@dataclass(frozen=True)
class _Range:
    """The change from the commit `old` to the commit `new`, which stands for the batch's commits `ids`."""

    old: str
    new: str
    ids: frozenset[str]


@dataclass
class Taken:
    """Each maps a commit of the batch to a commit of the base."""

    present: dict[str, str] = field(default_factory=dict)
    """The base has these, since that commit."""
    reverted: dict[str, str] = field(default_factory=dict)
    """The base had these, until that commit."""

    def add(self, ids: Collection[str], by: str) -> None:
        for commit in ids:
            self.present.setdefault(commit, by)
            self.reverted.pop(commit, None)

    def revert(self, ids: Collection[str], by: str) -> None:
        for commit in self.present.keys() & ids:
            del self.present[commit]
            self.reverted[commit] = by


class NewBase:
    def __init__(self, repository: Repository, old_base: str, new_base: str, union: UnionPaths) -> None:
        self._repository, self._old_base, self._base, self._union = repository, old_base, new_base, union
        self._revisions = f"--max-count={_COMMITS_SEARCHED}", f"{old_base}..{new_base}"
        self._change = cache(partial(change_between, repository))
        self._has, self._paths = cache(self._has_change), cache(self._find_paths)
        self._fork = cache(lambda commit: repository.merge_base(commit, new_base))

    def taken(self, commits: Sequence[Commit], old_head: str, in_old_base: Collection[str] = ()) -> Taken:
        """Return what the base has of `commits`, which are in order, and what it had and reverted.

        `old_head` may lack some of them, after an earlier rebuild. The old base had those in `in_old_base`.
        """
        taken, copies = Taken(), self._merged_or_picked(commits)
        taken.add(in_old_base, self._old_base)
        for copy, original in copies.items():
            taken.add([original], copy)
        chains = self._chains(commits)
        last_of = {commit.id: chain[-1].id for chain in chains for commit in chain}
        ranges = [_Range(commit.parents[0], commit.id, frozenset([commit.id])) for commit in commits]

        ends = [(commit.parents[0], commit.id) for commit in commits]
        ends += [(fork, old_head)] if (fork := self._fork(old_head)) else []
        own_paths = {path for old, new in ends for path in self._paths(old, new)}

        @lru_cache(maxsize=1)
        def runs_without(present: frozenset[str]) -> list[_Range]:
            return list(self._runs(chains, old_head, present))

        for theirs in (commit for commit in self._repository.log(*self._revisions) if commit.parents):
            if theirs.id in copies:
                taken.add(ids := {copies[theirs.id]}, theirs.id)
            elif all(own_paths.isdisjoint(self._paths(parent, theirs.id)) for parent in theirs.parents):
                ids = set()  # Most of the base's commits end here, which spares comparing them with each run.
            else:
                ids = self._squashed_in(theirs, runs_without(frozenset(taken.present)))
                taken.add(ids, theirs.id)
                for span in ranges:
                    if taken.present.keys() & span.ids and self._reverts(theirs, span, last_of):
                        taken.revert(span.ids, theirs.id)
            if len(theirs.parents) > 1:
                merged = {commit.id for commit in self._repository.log(f"{theirs.parents[0]}..{theirs.id}")}
                ids |= {commit for commit, by in taken.present.items() if by in merged}
            if ids and ids != {theirs.id}:
                ranges.append(_Range(theirs.parents[0], theirs.id, frozenset(ids)))
        return taken

    def overlap(self, commit: Commit) -> list[str]:
        """Return the paths in which the base has made some or all of the change of `commit` too."""
        repository, objects, parent = self._repository, self._repository.objects, commit.parents[0]
        fork, own = self._fork(parent), self._change(parent, commit.id)
        if not fork or set(own.paths).isdisjoint((theirs := self._change(fork, self._base)).paths):
            return []
        # The base's change is merged into both ends, since `commit` may need the commits before it.
        before, after = (
            merge_onto(repository, theirs, side, union=self._union) for side in (parent, commit.id)
        )
        was, left = self._sizes(parent, commit.id), self._sizes(before.tree, after.tree)
        renamed = {
            change.path
            for change in own.changes
            if change.new and not find_file(objects, after.tree, change.path)
        }
        both = set(theirs.paths).difference(before.conflicts, after.conflicts, renamed)
        return [path for path in own.paths if path in both and left.get(path, 0) < was[path]]

    def _merged_or_picked(self, commits: Sequence[Commit]) -> dict[str, str]:
        """Map each of the base's commits that is one of `commits`, or a copy of one, to that one."""
        repository, found = self._repository, {}
        candidates = identities(repository, *self._revisions)
        lacking = identities(repository, *(commit.id for commit in commits), f"^{self._base}")
        identity_of = {commit: identity for identity, ids in lacking.items() for commit in ids}
        for commit in commits:
            if commit.id not in identity_of:  # It is an ancestor of the base.
                found[commit.id] = commit.id
            elif trailer(commit, TASK_TRAILER):  # People use one subject for many commits.
                for copy in candidates.get(identity_of[commit.id], ()):
                    if is_copy(repository, commit, copy, self._union):
                        found[copy] = commit.id
        return found

    def _chains(self, commits: Sequence[Commit]) -> list[list[Commit]]:
        """Split `commits` into lists in which each commit is an ancestor of the next."""
        chains: list[list[Commit]] = []
        for commit in commits:
            for chain in chains:
                if chain[-1].id in commit.parents or self._repository.is_ancestor(chain[-1].id, commit.id):
                    chain.append(commit)
                    break
            else:
                chains.append([commit])
        return chains

    def _runs(
        self, chains: Sequence[Sequence[Commit]], old_head: str, present: frozenset[str]
    ) -> Iterator[_Range]:
        """Yield what a squash may hold: the whole branch, the first few commits not `present`, or one."""
        # A merge of main into the branch may have resolved conflicts, so that only the whole branch matches.
        if fork := self._fork(old_head):
            on_branch = frozenset(commit.id for commit in self._repository.log(f"{fork}..{old_head}"))
            whole = on_branch.intersection(commit.id for chain in chains for commit in chain)
            yield _Range(fork, old_head, whole - present)
        for chain in chains:
            left = [commit for commit in chain if commit.id not in present]
            ids = [commit.id for commit in left]
            for end in range(len(left), 1, -1):
                yield _Range(left[0].parents[0], ids[end - 1], frozenset(ids[:end]))
            for commit in left:
                yield _Range(commit.parents[0], commit.id, frozenset([commit.id]))

    def _squashed_in(self, theirs: Commit, runs: Sequence[_Range]) -> set[str]:
        """Return the commits whose change `theirs` has, and none of its parents."""
        ids: set[str] = set()
        for run in runs:
            if (
                not run.ids <= ids
                and self._changes_any_path(theirs, run)
                and self._results_in(theirs, run.old, run.new)
                and not any(self._has(parent, run.old, run.new) for parent in theirs.parents)
            ):
                ids |= run.ids
        return ids

    def _reverts(self, theirs: Commit, change: _Range, last_of: dict[str, str]) -> bool:
        """Whether `theirs` undoes `change`, and the batch's own later commits do not."""

        def is_undone_in(commit: str) -> bool:
            return self._has(commit, change.new, change.old)

        return (
            self._changes_any_path(theirs, change)
            and self._results_in(theirs, change.new, change.old)
            and not all(map(is_undone_in, theirs.parents))
            and not all(is_undone_in(last_of[commit_id]) for commit_id in change.ids)
        )

    def _changes_any_path(self, theirs: Commit, change: _Range) -> bool:
        paths = self._paths(change.old, change.new)
        return any(not paths.isdisjoint(self._paths(parent, theirs.id)) for parent in theirs.parents)

    def _find_paths(self, old: str, new: str) -> frozenset[str]:
        return frozenset(change.path for change in changes_between(self._repository, old, new))

    def _results_in(self, theirs: Commit, old: str, new: str) -> bool:
        """Whether `theirs` has the change from `old` to `new`, as it is or as rebased onto its parent."""
        files, parent = self._change(old, new), theirs.parents[0]
        if self._has(theirs.id, old, new):
            return True
        # Across many commits, git takes a deleted file for renamed if any similar file is new.
        if all(change.new for change in files.changes) or self._leaves_a_file_alone(theirs.id, files):
            return False
        merged = merge_onto(self._repository, files, parent, union=self._union)
        rebased = replace(files, base=parent, tree=merged.tree, changes=merged.changes)
        return bool(merged.changes) and not merged.conflicts and self._merges_to_nothing(rebased, theirs.id)

    def _has_change(self, commit: str, old: str, new: str) -> bool:
        return self._merges_to_nothing(self._change(old, new), commit)

    def _merges_to_nothing(self, files: Snapshot, commit: str) -> bool:
        is_ruled_out = self._leaves_a_file_alone(commit, files)
        return not is_ruled_out and has_change(self._repository, files, commit, self._union)

    def _leaves_a_file_alone(self, commit: str, files: Snapshot) -> bool:
        """Whether a file in `commit` is as before the change. That rules out most commits without a merge."""
        objects = self._repository.objects
        tree = objects.tree_of(commit)
        return any(find_file(objects, tree, change.path) == change.old for change in files.changes)

    def _sizes(self, old: str, new: str) -> dict[str, int]:
        """Return for each path that differs one more than its number of changed lines."""
        rows = self._repository.git.fields("diff-tree", "-r", "-z", "--numstat", old, new, "--")
        fields = (row.split("\t", 2) for row in rows)
        return {path: 1 + sum(int(count) for count in counts if count != "-") for *counts, path in fields}
