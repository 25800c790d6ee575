"""Commits that are to be made again elsewhere: their changes, and whether a base has them. Blocking."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from integration_guard.audit import Mismatch, read_claimed, trailer, verify
from integration_guard.branch import Branch
from kernel.audit import AUDIT_ROOT, Delivery
from kernel.events import Described, Enrolled, Reopened, Unsettled
from kernel.evidence import Change, Snapshot
from kernel.intent import Ticks
from kernel.record import TaskRecord
from lanes.commit_message import TASK_TRAILER
from lanes.git.merge import UnionPaths, merge_onto
from lanes.git.objects import diff, edit
from lanes.git.repository import Commit, Repository

_COMMITS_SEARCHED = 2000
"""Of a new base. An older pick or squash is still noticed if merging the task changes nothing."""


def commit_named(repository: Repository, commit: str) -> Commit:
    return repository.log("-1", commit)[0]


def changes_between(repository: Repository, old: str, new: str) -> tuple[Change, ...]:
    """Without audit records."""
    objects = repository.objects
    changes = diff(objects, objects.tree_of(old), objects.tree_of(new))
    return tuple(change for change in changes if not _is_record(change))


def paths_of(repository: Repository, commit: Commit) -> tuple[str, ...]:
    return tuple(change.path for change in changes_between(repository, commit.parents[0], commit.id))


def files_of(repository: Repository, commit: Commit, ticks: Ticks | None = None) -> Snapshot:
    """The change of `commit` to its first parent as a lane would hold it: without audit records and ticks."""
    objects, parent = repository.objects, commit.parents[0]
    changes = changes_between(repository, parent, commit.id)
    changes = tuple(change for change in changes if not (ticks and change.path == ticks.path))
    tree = edit(objects, objects.tree_of(parent), {each.path: each.new for each in changes}, force=True)
    message = f"lane: the files of {commit.id[:12]}\n"
    return Snapshot(
        parent, repository.commit_unchecked(tree, parent, message) if changes else parent, tree, changes
    )


def pick(repository: Repository, commit: Commit, head: str, union: UnionPaths) -> str | tuple[str, ...]:
    """A person's commit made again on `head`, or `head` if that has its change, or the paths in conflict."""
    objects, files = repository.objects, files_of(repository, commit)
    merged = merge_onto(repository, files, head, union=union)
    if merged.conflicts:
        return merged.conflicts
    # A revert takes a record out of the tree. The record is another file by now, so git cannot merge that.
    changes = diff(objects, objects.tree_of(files.base), objects.tree_of(commit.id))
    tree = edit(
        objects, merged.tree, {each.path: None for each in changes if _is_record(each) and not each.new}
    )
    sides = [parent for parent in commit.parents[1:] if not repository.is_ancestor(parent, head)]
    if tree == objects.tree_of(head) and files.changes:
        return head
    return repository.commit_again(commit.id, tree, [head, *sides])


def is_picked(repository: Repository, commit: Commit, since: str, head: str) -> bool:
    """Whether a commit after `since` is a copy of `commit`, with whatever conflicts resolved."""
    return _identities(repository, "-1", commit.id) <= _identities(repository, f"{since}..{head}")


def has_same_change(repository: Repository, one: Commit, other: Commit) -> bool:
    return _patch_id(repository, one.parents[0], one.id) == _patch_id(repository, other.parents[0], other.id)


def found_in(repository: Repository, commits: Sequence[Commit], old_base: str, new_base: str) -> set[str]:
    """Those of `commits` that were merged, picked or squashed into `new_base`. They are in order."""
    news = (f"--max-count={_COMMITS_SEARCHED}", f"{old_base}..{new_base}")
    identities, found = _identities(repository, *news), set()
    for commit in commits:
        # People use one subject for many commits. A task's names that task.
        may_be_picked = (
            trailer(commit, TASK_TRAILER) and _identities(repository, "-1", commit.id) <= identities
        )
        if may_be_picked or repository.is_ancestor(commit.id, new_base):
            found.add(commit.id)

    @cache
    def paths(old: str, new: str) -> frozenset[str]:
        return frozenset(change.path for change in changes_between(repository, old, new))

    def squashes() -> dict[frozenset[str], list[list[Commit]]]:
        """By their paths. A squash holds the first few commits that the base lacked, or a single one."""
        left, runs = [each for each in commits if each.id not in found], defaultdict(list)
        for run in (*(left[:end] for end in range(len(left), 1, -1)), *([each] for each in left)):
            runs[paths(run[0].parents[0], run[-1].id)].append(run)
        return {changed: each for changed, each in runs.items() if changed}

    patch_id, runs = cache(partial(_patch_id, repository)), squashes()
    for theirs in (each for each in repository.log(*news) if each.parents and runs):
        for run in runs.get(paths(theirs.parents[0], theirs.id), ()):
            if patch_id(run[0].parents[0], run[-1].id) == patch_id(theirs.parents[0], theirs.id):
                found.update(each.id for each in run)
                runs = squashes()
                break
    return found


def _identities(repository: Repository, *revisions: str) -> set[str]:
    """What a pick or a rebase keeps of each commit."""
    return set(repository.git.fields("log", "-z", "--format=%ae %at %s", *revisions, "--"))


def _patch_id(repository: Repository, old: str, new: str) -> str:
    """The same for the same added and deleted lines, wherever in their files they are."""
    options = ("-p", "-U0", "--no-color", "--full-index")
    patch = repository.git.run("diff-tree", *options, old, new, "--", f":(top,exclude){AUDIT_ROOT}").stdout
    return repository.git.text("patch-id", "--stable", stdin=patch).partition(" ")[0]


def _is_record(change: Change) -> bool:
    return change.path.startswith(f"{AUDIT_ROOT}/")


def reopening(repository: Repository, commit: Commit) -> tuple[Reopened, Described]:
    """What tells a task's record of its old commit. In a clone, that record knows nothing yet."""
    ticks, message = None, ""
    with suppress(Mismatch):
        record = read_claimed(repository, commit).record
        ticks, message = record.ticks, record.message
    return Reopened(commit.id, files_of(repository, commit, ticks)), Described(message)


def has_change(branch: Branch, files: Snapshot, head: str) -> bool:
    merged = merge_onto(branch.repository, files, head, union=branch.policy.is_union)
    return not (merged.changes or merged.conflicts)


def delivery_of(branch: Branch, record: TaskRecord, head: str) -> Delivery | Unsettled | Enrolled:
    """A reopened task's old commit with its old evidence. If that does not hold, what sends the task back."""
    assert record.landed_as
    repository, commit = branch.repository, commit_named(branch.repository, record.landed_as)
    try:
        audited = read_claimed(repository, commit)
        if audited.record.intent_hash != record.intent.hash:
            return Enrolled(record.intent)
        verify(repository, replace(branch.batch, base=audited.proof.batch_base), commit, branch.policy)
    except Mismatch:
        return Unsettled()
    owed = record.failed_checks.union(audited.proof.rechecked)
    return Delivery(record.intent, record.files, audited.record, head, owed)
