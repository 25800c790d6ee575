"""Commits that are to be made again elsewhere, and their changes. Blocking."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from integration_guard.audit import Audited, Mismatch, read_claimed, trailer, verify
from integration_guard.audit_trail import REVERTS
from integration_guard.candidate import Batch
from kernel.audit import AUDIT_ROOT, Delivery
from kernel.events import Described, Enrolled, Reopened, Unsettled
from kernel.evidence import FileChange, Snapshot, TreeEntry
from kernel.policy import Policy
from kernel.record import TaskRecord
from lanes.commit_message import TASK_TRAILER
from lanes.git.errors import GitError
from lanes.git.merge import UnionPaths, merge_onto
from lanes.git.objects import diff, edit, find_file
from lanes.git.repository import AGENT_EMAIL, Commit, Repository
from lanes.text import one_line


def commit_named(repository: Repository, commit: str) -> Commit:
    return repository.log("-1", commit)[0]


def changes_between(repository: Repository, old: str, new: str) -> tuple[FileChange, ...]:
    """Without audit records."""
    objects = repository.objects
    changes = diff(objects, objects.tree_of(old), objects.tree_of(new))
    return tuple(change for change in changes if not _is_record(change))


def change_between(repository: Repository, old: str, new: str) -> Snapshot:
    """Return the change between any two commits, without audit records, in the form that a merge takes."""
    objects, changes = repository.objects, changes_between(repository, old, new)
    tree = edit(objects, objects.tree_of(old), {change.path: change.new for change in changes}, force=True)
    return Snapshot(old, new, tree, changes)


def paths_of(repository: Repository, commit: Commit) -> tuple[str, ...]:
    return tuple(change.path for change in changes_between(repository, commit.parents[0], commit.id))


def files_of(repository: Repository, commit: Commit, task_list: str | None = None) -> Snapshot:
    """The change of `commit` to its first parent as a lane would hold it: without audit records and ticks."""
    changes = changes_between(repository, commit.parents[0], commit.id)
    kept = [change for change in changes if not is_in_task_list(change.path, task_list)]
    return _snapshot(repository, commit, commit.parents[0], kept)


def is_in_task_list(path: str, task_list: str | None) -> bool:
    """Return whether `path` is the plan's task list, or a file of one that is a folder."""
    return task_list is not None and f"{path}/".startswith(f"{task_list}/")


def _snapshot(repository: Repository, commit: Commit, base: str, changes: Collection[FileChange]) -> Snapshot:
    objects = repository.objects
    tree = edit(objects, objects.tree_of(base), {change.path: change.new for change in changes}, force=True)
    message = f"lane: the files of {commit.id[:12]}\n"
    files = repository.commit_unchecked(tree, base, message) if changes else base
    return Snapshot(base, files, tree, tuple(changes))


def pick(repository: Repository, batch: Batch, commit: Commit, head: str) -> str | tuple[str, ...]:
    """A person's commit made again on `head`, or `head` if that has its change, or the paths in conflict."""
    if commit.parents == (head,) and commit.committer_email != AGENT_EMAIL:
        return commit.id
    objects, files = repository.objects, files_of(repository, commit)
    merged = merge_onto(repository, files, head)
    if merged.conflicts:
        return merged.conflicts
    # A revert takes a record out of the tree, or puts it back. That is another file by now.
    records = {
        change.path: _last_record(repository, change.path, head) if change.new and is_own else change.new
        for change in filter(
            _is_record, diff(objects, objects.tree_of(files.base), objects.tree_of(commit.id))
        )
        for is_own in [f"/{batch.id}/" in change.path]
    }
    tree = edit(objects, merged.tree, records)
    sides = [parent for parent in commit.parents[1:] if not repository.is_ancestor(parent, head)]
    if tree == objects.tree_of(head) and files.changes:
        return head

    def renamed(named: re.Match[str]) -> str:
        return named[0].replace(named[1], _successor(repository, named[1], batch.base, head))

    return repository.commit_again(commit.id, tree, [head, *sides], REVERTS.sub(renamed, commit.message))


def by_hand(repository: Repository, merge: Commit) -> tuple[Commit | None, tuple[str, ...]]:
    """What a merge changes beyond what git made of it, as a commit. And the conflicts that it resolves."""
    objects, (ours, theirs, *more) = repository.objects, merge.parents
    if more or not (base := repository.merge_base(ours, theirs)):
        return None, ()
    result, tree = objects.tree_of(merge.id), objects.tree_of(ours)
    merged = merge_onto(
        repository, Snapshot(base, ours, tree, diff(objects, objects.tree_of(base), tree)), theirs
    )
    resolved = {path: find_file(objects, result, path) for path in merged.conflicts}
    tree = edit(objects, merged.tree, resolved, force=True)
    if all(map(_is_record, diff(objects, tree, result))):
        return None, merged.conflicts
    parent = repository.commit_unchecked(tree, merge.id, f"lane: {merge.id[:12]} as git merges it\n")
    message = f"Keep what the merge {merge.id[:12]} changed by hand\n"
    return commit_named(
        repository, repository.commit_again(merge.id, result, [parent], message)
    ), merged.conflicts


def _last_record(repository: Repository, path: str, head: str) -> TreeEntry | None:
    added = repository.log("--diff-filter=A", "-s", head, paths=[path])
    return find_file(repository.objects, repository.objects.tree_of(added[-1].id), path) if added else None


def _successor(repository: Repository, old: str, base: str, head: str) -> str:
    """The commit that a rebuild has made of `old`, or else `old`."""

    def name(commit: Commit) -> str:
        return trailer(commit, TASK_TRAILER) or commit.subject

    if not repository.resolve(old) or repository.is_ancestor(old, head):
        return old
    wanted, line = name(commit_named(repository, old)), repository.log("--first-parent", f"{base}..{head}")
    return next((commit.id for commit in reversed(line) if name(commit) == wanted), old)


def is_picked(repository: Repository, batch: Batch, commit: Commit, head: str, union: UnionPaths) -> bool:
    """Return whether `head` has a pick of `commit`, perhaps with conflicts that a person has resolved."""
    paths = set(paths_of(repository, commit))
    [identity] = identities(repository, "-1", commit.id)

    def namesakes(*revisions: str) -> list[Commit]:
        found = (commit_named(repository, copy) for copy in identities(repository, *revisions)[identity])
        changed = ((commit, paths_of(repository, commit)) for commit in found if commit.parents)
        return [commit for commit, theirs in changed if not theirs or not paths.isdisjoint(theirs)]

    # A script makes many commits with one subject in one second, and the earlier ones were carried first.
    earlier = namesakes(commit.parents[0], f"^{head}")
    copies = namesakes(head, f"^{batch.base}", f"^{commit.id}")[len(earlier) :]
    return any(is_copy(repository, commit, copy.id, union) for copy in copies)


def is_copy(repository: Repository, commit: Commit, copy: str, union: UnionPaths) -> bool:
    """Whether `copy` has all of the change of `commit`, except in files where a pick had to be resolved.

    It says nothing of what those files hold, so `copy` must have the identity of `commit` too.
    """
    files = change_between(repository, commit.parents[0], commit.id)
    merged = merge_onto(repository, files, copy, union=union)
    differing = {*merged.conflicts, *(change.path for change in merged.changes)}
    if differing and (parents := commit_named(repository, copy).parents):
        differing.difference_update(merge_onto(repository, files, parents[0], union=union).conflicts)
    return not differing


def identities(repository: Repository, *revisions: str) -> dict[str, list[str]]:
    """The commits, by what a pick or a rebase keeps of each. Tasks may share a subject and a second."""
    layout, found = f"--format=%H %ae %at %s %(trailers:key={TASK_TRAILER},valueonly)", defaultdict(list)
    for line in repository.git.fields("log", "-z", layout, *revisions, "--"):
        commit, _, identity = line.partition(" ")
        found[identity].append(commit)
    return found


def is_rebased(
    repository: Repository, old: Commit, new: Commit, task_list: str | None, union: UnionPaths
) -> bool:
    """Whether `new` is what a merge makes of `old`, with nothing changed by hand."""
    merged = merge_onto(repository, files_of(repository, old, task_list), new.parents[0], union=union)
    return not merged.conflicts and merged.tree == files_of(repository, new, task_list).tree


def title_of(commit: Commit) -> str:
    """Return the short id and the subject, for a message."""
    return f'{commit.id[:12]} ("{one_line(commit.subject, 60)}")'


def _is_record(change: FileChange) -> bool:
    return change.path.startswith(f"{AUDIT_ROOT}/")


def reopening(repository: Repository, commit: Commit) -> tuple[Reopened, Described]:
    """What tells a task's record of its old commit. In a clone, that record knows nothing yet."""
    try:
        audited = read_claimed(repository, commit)
    except Mismatch:
        return Reopened(commit.id, files_of(repository, commit)), Described("")
    record = audited.record
    files = files_of(repository, commit, record.ticks.path if record.ticks else None)
    if audited.receipt.merged and set(files.changes) == set(audited.receipt.changes(record)):
        files = _as_delivered(repository, commit, audited) or files
    return Reopened(commit.id, files), Described(record.message, record.notes, record.rest)


def _as_delivered(repository: Repository, commit: Commit, audited: Audited) -> Snapshot | None:
    """The lane's own files, if git still has them. The commit lacks any edit that its parent had already."""
    record = audited.record
    with suppress(GitError):
        if record.base.isalnum() and repository.resolve(record.base):
            files = _snapshot(repository, commit, record.base, record.changes)
            return files if repository.has_objects_of(files.commit, files.base) else None
    return None


def has_change(repository: Repository, files: Snapshot, head: str, union: UnionPaths) -> bool:
    merged = merge_onto(repository, files, head, union=union)
    return not (merged.changes or merged.conflicts)


def delivery_of(
    repository: Repository, batch: Batch, policy: Policy, record: TaskRecord, head: str
) -> Delivery | Unsettled | Enrolled:
    """Return a reopened task's old commit with its old evidence, or else the event that sends the task back.

    It must pass every check that it had to pass before, whether or not that ran on it.
    """
    assert record.landed_as
    commit = commit_named(repository, record.landed_as)
    try:
        audited = read_claimed(repository, commit)
        if audited.record.intent_hash != record.intent.hash:
            return Enrolled(record.intent)
        verify(repository, replace(batch, base=audited.receipt.batch_base), commit, policy)
    except Mismatch:
        return Unsettled()
    coverage = audited.receipt.coverage
    unchanged = (unchanged.check for unchanged in coverage.unchanged)
    not_run = (*coverage.deferred, *coverage.excused, *coverage.suspended, *unchanged)
    required = record.failed_checks.union(audited.receipt.rechecked, not_run)
    return Delivery(record.intent, record.files, audited.record, head, required)
