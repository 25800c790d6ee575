"""Candidates: a delivery on top of a commit, with its audit record, built with no work tree. Blocking."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from integration_guard.audit_branch import Entry
from integration_guard.ticks import with_ticks
from kernel.audit import (
    AUDIT_ROOT,
    RECEIPT_FILE,
    RECORD_FILE,
    Delivery,
    Receipt,
    audit_folder,
    encode,
)
from kernel.coverage import NO_CAVEATS, Caveats, Coverage
from kernel.digest import digest
from kernel.evidence import FileChange, TreeEntry
from kernel.intent import Check, Intent
from kernel.policy import CommitStyle, Policy
from kernel.record import TaskRecord
from lanes.commit_message import BATCH_TRAILER, TASK_TRAILER, commit_message, harmless
from lanes.git.name_clashes import CLASH, name_clashes
from lanes.git.objects import FILE, Objects, edit, find_file, folder_id
from lanes.git.repository import Repository
from lanes.objections import links_out, weakens
from lanes.snapshots import merge_into_batch
from lanes.text import listed


@dataclass(frozen=True)
class Batch:
    id: str
    initiative: str
    branch: str
    base: str
    found: tuple[str, ...] = field(default=(), compare=False)
    """The tasks that count as landed with no commit of their own, since the base has their change."""
    rests: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Those of `found` that are only a part, each with its rest."""

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"


@dataclass(frozen=True)
class Draft:
    """A candidate that is built before its task has settled."""

    commit: str
    content: tuple[str, str, str]
    """Its tree, its parent and its message."""

    @property
    def parent(self) -> str:
        return self.content[1]


@dataclass(frozen=True)
class Conflict:
    paths: tuple[str, ...]
    rule: str | None = None
    """If git could merge them: what the merged change would break."""

    @property
    def detail(self) -> str:
        if self.rule:
            return f"Merged with what landed since its lane began, it {self.rule}: {listed(self.paths)}"
        return f"It conflicts with what landed since its lane began, in {listed(self.paths)}"


@dataclass(frozen=True)
class Merged:
    """A delivery's change on top of `parent`, without its audit record."""

    parent: str
    tree: str
    changes: tuple[FileChange, ...]
    """Against `parent`. Where a rename was followed, these name paths that the delivery does not."""
    shared: tuple[str, ...] = ()
    """The shared paths among those that the delivery does not name."""
    grown: tuple[str, ...] = ()
    """The paths beyond the task's scope, whether the delivery names them or not."""
    combined: tuple[str, ...] = ()
    """The paths whose change is not the lane's, since git merged it with another."""

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(change.path for change in self.changes)


def merge(
    repository: Repository, batch: Batch, delivery: Delivery, parent: str, policy: Policy
) -> Merged | Conflict:
    """Merge `delivery` into `parent`. Raises `GitError`."""
    merged = merge_into_batch(repository, batch.id, policy, delivery.snapshot, parent)
    rewritten = delivery.snapshot.rewritten
    if merged.conflicts:
        return Conflict(merged.conflicts)
    own, named = set(delivery.audit.changes), {change.path for change in delivery.audit.changes}
    unseen = [change for change in merged.changes if change not in own]
    paths = [change.path for change in merged.changes]
    if unseen and (escapes := policy.escapes(delivery.intent, paths, rewritten)):
        return Conflict(tuple(escapes), "changes a path outside its scope")
    if conflict := _broken_rule(repository.objects, delivery, unseen, policy):
        return conflict
    objects = repository.objects
    if clashes := name_clashes(objects, objects.tree_of(parent), merged.tree, merged.changes):
        return Conflict(tuple(clashes), CLASH)
    shared = (change.path for change in unseen if change.path not in named and policy.is_shared(change.path))
    grown, combined = policy.grown(delivery.intent, paths, rewritten), tuple(change.path for change in unseen)
    return Merged(parent, merged.tree, merged.changes, tuple(shared), grown, combined)


def _broken_rule(
    objects: Objects, delivery: Delivery, unseen: list[FileChange], policy: Policy
) -> Conflict | None:
    """The first rule that the merge's own changes break. No lane saw them, so there is no new evidence."""
    intent, record = delivery.intent, delivery.audit
    paths, judged = [change.path for change in unseen], {change.path for change in record.protected}
    guarded = (change for change in unseen if policy.is_protected(change.path) and change.path not in judged)
    broken = {
        "falls under a higher risk floor": [
            path for path in paths if record.risk.at_least(policy.risk(intent, [path])) is not record.risk
        ],
        "changes protected lines": [change.path for change in guarded if weakens(objects, change)],
        "has a link that leaves the repository": links_out(objects, unseen),
    }
    return next((Conflict(tuple(found), rule) for rule, found in broken.items() if found), None)


def commit(
    repository: Repository,
    batch: Batch,
    delivery: Delivery,
    merged: Merged,
    checks: Sequence[Check],
    coverage: Coverage,
    style: CommitStyle,
    caveats: Caveats = NO_CAVEATS,
    drafted: Draft | None = None,
) -> tuple[str, Entry | None]:
    """Return the candidate, and its records if they are for the audit branch.

    It is the `drafted` commit, if that has the same content. Raises `GitError` or `SigningFailed`.
    """
    objects, parent = repository.objects, merged.parent
    record = replace(delivery.audit, message=harmless(delivery.audit.message))
    differing = [*set(merged.changes) - set(record.changes)]
    for path in {change.path for change in record.changes} - set(merged.paths):
        node = find_file(objects, merged.tree, path)
        differing.append(FileChange(path, node, node))
    receipt = Receipt(
        batch.id,
        batch.initiative,
        batch.base,
        parent,
        record_hash=digest(record),
        rechecked=tuple(map(digest, checks)),
        merged=tuple(sorted(differing, key=lambda change: change.path)),
        shared=merged.shared,
        grown=tuple(path for path in merged.grown if path not in record.grown),
        coverage=coverage,
        is_merged_again=bool(differing) and set(delivery.snapshot.changes) != set(record.changes),
        found=batch.found,
        base_has_records=_base_has_records(repository, batch),
        caveats=caveats,
        rests=batch.rests,
    )
    files = {RECORD_FILE: encode(record), RECEIPT_FILE: encode(receipt)}
    text = delivery.message or message(repository, batch, delivery.intent, record.message, style)
    tree = with_ticks(objects, merged.tree, record.ticks)
    if style.audit_branch:
        candidate = _written(repository, (tree, parent, text), drafted).commit
        return candidate, Entry(candidate, batch.id, delivery.task_id, files)
    folder = audit_folder(delivery.task_id, batch.id)
    blobs = {f"{folder}/{name}": TreeEntry(FILE, objects.write_blob(data)) for name, data in files.items()}
    tree = edit(objects, tree, blobs, force=True)
    return repository.commit(tree, parent, text), None


def draft(
    repository: Repository,
    batch: Batch,
    record: TaskRecord,
    head: str,
    style: CommitStyle,
    last: Draft | None,
) -> Draft | None:
    """Return the commit that a lane's files would land as on `head`, if they need no merge for that.

    None also if its records go into its tree, since those tell of its checks. Raises as `commit` does.
    """
    objects, files, intent = repository.objects, record.files, record.intent
    if not style.audit_branch or objects.tree_of(head) != objects.tree_of(files.base):
        return None
    text = message(repository, batch, intent, harmless(record.message), style)
    return _written(repository, (with_ticks(objects, files.tree, intent.ticks), head, text), last)


def _written(repository: Repository, content: tuple[str, str, str], drafted: Draft | None) -> Draft:
    if drafted and drafted.content == content and repository.resolve(drafted.commit):
        return drafted
    return Draft(repository.commit(*content), content)


def message(repository: Repository, batch: Batch, intent: Intent, written: str, style: CommitStyle) -> str:
    trailers = [(BATCH_TRAILER, batch.id), (TASK_TRAILER, intent.task_id)]
    if style.sign_off:
        trailers.append(("Signed-off-by", repository.committer))
    return commit_message(style.subject, intent, written, trailers)


@lru_cache(maxsize=1)
def _base_has_records(repository: Repository, batch: Batch) -> bool:
    objects = repository.objects
    root = folder_id(objects.find(objects.tree_of(batch.base), AUDIT_ROOT))
    folders = (folder_id(change.new) for change in objects.compare(None, root))
    return any(objects.find(folder, batch.id) for folder in folders if folder)
