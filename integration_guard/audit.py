"""Comparing a commit with its audit record, from git alone. Blocking."""

import re
from dataclasses import dataclass

from integration_guard.audit_branch import AuditBranches
from integration_guard.candidate import Batch, message
from integration_guard.events import TaskLanded
from integration_guard.ticks import has_only_ticks
from kernel.audit import RECEIPT_FILE, RECORD_FILE, AuditRecord, Receipt, audit_folder, decode
from kernel.digest import digest
from kernel.intent import Intent
from kernel.policy import CommitStyle, Policy
from lanes.commit_message import BATCH_TRAILER, TASK_TRAILER
from lanes.git.objects import Objects, diff, find_file, folder_id, is_regular
from lanes.git.repository import Commit, Repository
from lanes.text import listed, one_line

NO_RULES = Policy()


class Mismatch(Exception):
    """A commit is not what its audit record says. The message says how."""


class NoRecord(Mismatch):
    """It may be on an audit branch that has not been fetched."""


@dataclass(frozen=True)
class Audited:
    commit: str
    record: AuditRecord
    receipt: Receipt
    is_in_tree: bool = True
    """Otherwise the records are on the audit branch."""

    @property
    def landing(self) -> TaskLanded:
        changed = {change.path for change in self.receipt.changes(self.record)}
        grown = sorted(changed.intersection(self.record.grown + self.receipt.grown))
        merged = (change.path for change in self.receipt.merged if change.path in changed)
        is_inside_rollup = self.receipt.coverage.is_inside_rollup
        return TaskLanded.of(self.record, self.commit, tuple(grown), tuple(merged), is_inside_rollup)


def trailers(commit: Commit, name: str) -> list[str]:
    """A squash may have those of many commits."""
    return re.findall(rf"^{name}: *(\S+) *\r?$", commit.message, re.MULTILINE | re.IGNORECASE)


def trailer(commit: Commit, name: str) -> str | None:
    return next(reversed(trailers(commit, name)), None)


def has_batch_trailer(commit: Commit, batch: Batch) -> bool:
    return trailer(commit, BATCH_TRAILER) == batch.id


def read_audit(repository: Repository, commit: Commit, branches: AuditBranches | None = None) -> Audited:
    """The records of exactly this commit, unverified. Raises `Mismatch`.

    To read many, pass the same `branches` each time.
    """
    objects = repository.objects
    path = audit_folder(trailer(commit, TASK_TRAILER) or "?", trailer(commit, BATCH_TRAILER) or "?")
    own, *earlier = (
        objects.find(objects.tree_of(revision), path) for revision in (commit.id, *commit.parents[:1])
    )
    # A record that the parent has too is of an earlier landing, which came back through main.
    if own and own not in earlier:
        return _read(objects, commit.id, folder_id(own), is_in_tree=True)
    return _read(objects, commit.id, (branches or AuditBranches(repository)).folder_of(commit.id))


def read_claimed(repository: Repository, commit: Commit, branches: AuditBranches | None = None) -> Audited:
    """The records of `commit`, or else of the last landing that its trailers name. Raises `Mismatch`.

    A commit that a person has picked, rebased or amended takes records along only if they are in its tree.
    """
    branches = branches or AuditBranches(repository)
    try:
        return read_audit(repository, commit, branches)
    except NoRecord:
        names = trailer(commit, BATCH_TRAILER) or "?", trailer(commit, TASK_TRAILER) or "?"
        if not (landings := branches.landings_of(*names)):
            raise
        return _read(repository.objects, landings[-1], branches.folder_of(landings[-1]))


def branch_with_change(repository: Repository, commit: str, base: str, other_than: str) -> str | None:
    """A branch to which a squash or a rebase took the change of a landing that has its records elsewhere.

    `other_than` is a glob of branches. The commit itself may have been pruned.
    """
    try:
        audited = _read(repository.objects, commit, AuditBranches(repository).folder_of(commit))
    except Mismatch:
        return None
    files = [file for change in audited.receipt.changes(audited.record) if (file := change.new or change.old)]
    where = f"--exclude={other_than}", "--branches", "--remotes", f"^{base}"
    wanted = [f"--find-object={file.id}" for file in files[:100]]
    found = wanted and repository.git.text(
        "log", "-1", "--format=%S", "-s", *wanted, *where, "--", ok=(0, 128)
    )
    return found or None


def _read(objects: Objects, commit: str, folder: str | None, *, is_in_tree: bool = False) -> Audited:
    def content(name: str) -> bytes:
        file = objects.find(folder, name) if folder else None
        if not (file and is_regular(file)):
            raise NoRecord("it has no audit record")
        return objects.read_blob(file.id)

    record, receipt = content(RECORD_FILE), content(RECEIPT_FILE)
    try:
        return Audited(commit, decode(AuditRecord, record), decode(Receipt, receipt), is_in_tree)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"its audit record is unreadable: {one_line(str(error))}") from error


def is_in_style(
    repository: Repository, batch: Batch, commit: Commit, audited: Audited, intent: Intent, style: CommitStyle
) -> bool:
    """Whether a landing has its message and its records as it would if it landed now."""
    is_in_place = audited.is_in_tree != style.audit_branch
    due = message(repository, batch, intent, audited.record.message, style)
    has_all_lines = set(due.splitlines()) <= set(commit.message.splitlines())
    return is_in_place and (has_all_lines if style.hooks else commit.message == due)


def verify(
    repository: Repository,
    batch: Batch,
    commit: Commit,
    rules: Policy = NO_RULES,
    branches: AuditBranches | None = None,
) -> Audited:
    """Raises `Mismatch` unless `commit` is what its records say, and they have the evidence that it needs."""
    audited = read_claimed(repository, commit, branches)
    record, receipt = audited.record, audited.receipt
    claimed = receipt.batch_id, receipt.initiative, receipt.batch_base, record.task_id
    if claimed != (batch.id, batch.initiative, batch.base, trailer(commit, TASK_TRAILER)):
        raise Mismatch("its audit record is of another batch or task")
    if commit.parents != (receipt.parent,):
        raise Mismatch(f"it was checked on top of {receipt.parent[:12]}, which is not its parent")
    if receipt.record_hash != digest(record):
        raise Mismatch("its task record was changed")
    objects, folder = repository.objects, audit_folder(record.task_id, batch.id)
    parent_tree, tree = objects.tree_of(receipt.parent), objects.tree_of(commit.id)
    audit_files = (f"{folder}/{RECORD_FILE}", f"{folder}/{RECEIPT_FILE}") if audited.is_in_tree else ()
    the_guards = (*audit_files, record.ticks.path) if record.ticks else audit_files
    if record.ticks and not has_only_ticks(objects, tree, parent_tree, record.ticks):
        raise Mismatch(f"its change to {one_line(record.ticks.path)} is not the ticks of its task")
    actual = {change for change in diff(objects, parent_tree, tree) if change.path not in the_guards}
    if differing := sorted({change.path for change in actual ^ set(receipt.changes(record))}):
        raise Mismatch(f"its change differs from its record in {listed(differing)}")
    if audited.commit != commit.id:
        raise Mismatch(f"it is not {audited.commit[:12]}, the commit that was checked")
    if unexplained := _unexplained_merges(repository, record, receipt):
        raise Mismatch(f"it claims a merge in {listed(unexplained)}, where there was nothing to merge")
    if not set(record.checks) <= set(receipt.rechecked):
        raise Mismatch("the queue did not rerun all of its checks")
    try:
        shortfalls = record.shortfalls(rules, receipt)
    except ValueError as error:
        raise Mismatch(f"its audit record is unreadable: {error}") from error
    if shortfalls:
        raise Mismatch("; ".join(shortfalls))
    return audited


def _unexplained_merges(repository: Repository, record: AuditRecord, receipt: Receipt) -> list[str]:
    """The paths in `receipt.merged` that no merge with the commit's parent can have changed.

    The merge cannot be repeated: a clone does not have the lane's version of a merged file.
    """
    if not receipt.merged or receipt.is_merged_again:
        return []
    objects, named = repository.objects, {change.path: change for change in record.changes}
    parent = objects.tree_of(receipt.parent)
    present = {
        change.path: find_file(objects, parent, change.path) for change in record.changes + receipt.merged
    }
    contested = [change for change in record.changes if present[change.path] != change.old]
    # Each file that one side removed, and the other changed, explains one file under a new name.
    renamed_here = sum(change.new is None for change in contested)
    renamed_there = sum(present[change.path] is None for change in contested)
    base = repository.resolve(record.base) if record.base.isalnum() else None
    unexplained = []
    for change in receipt.merged:
        if own := named.get(change.path):
            if present[change.path] != own.old:
                continue
            renamed_here -= 1
            is_explained = own.old is None and renamed_here >= 0
        else:
            renamed_there -= 1
            was_there = base and find_file(objects, objects.tree_of(base), change.path)
            is_explained = change.old is not None and not was_there and renamed_there >= 0
        if not is_explained:
            unexplained.append(change.path)
    return unexplained
