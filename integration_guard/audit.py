"""Comparing a commit with the audit record in it, from git alone. Blocking."""

import re
from dataclasses import dataclass

from integration_guard.candidate import BATCH_TRAILER, TASK_TRAILER, Batch
from integration_guard.events import ChildLanded
from kernel.audit import PROOF_FILE, RECORD_FILE, AuditRecord, Proof, audit_folder, decode
from kernel.digest import digest
from kernel.policy import Policy
from lanes.git.objects import diff, find_file
from lanes.git.repository import Commit, Repository
from lanes.text import listed, one_line

NO_RULES = Policy()


class Mismatch(Exception):
    """A commit is not what its audit record says. The message says how."""


@dataclass(frozen=True)
class Audited:
    commit: str
    record: AuditRecord
    proof: Proof

    @property
    def landing(self) -> ChildLanded:
        changed = {change.path for change in self.proof.changes(self.record)}
        grown = sorted(changed.intersection(self.record.grown + self.proof.grown))
        merged = (change.path for change in self.proof.merged if change.path in changed)
        return ChildLanded(
            self.record.task_id,
            self.commit,
            tuple(grown),
            tuple(merged),
            self.proof.coverage.is_inside_rollup,
        )


def trailer(commit: Commit, name: str) -> str | None:
    values = re.findall(rf"^{name}: *(\S+) *$", commit.message, re.MULTILINE | re.IGNORECASE)
    return values[-1] if values else None


def has_batch_trailer(commit: Commit, batch: Batch) -> bool:
    return trailer(commit, BATCH_TRAILER) == batch.id


def read_audit(repository: Repository, commit: Commit) -> Audited:
    """The audit files that the trailers of `commit` point to, unverified. Raises `Mismatch`."""
    folder = audit_folder(trailer(commit, TASK_TRAILER) or "?", trailer(commit, BATCH_TRAILER) or "?")
    record, proof = (
        repository.read_file(commit.id, f"{folder}/{name}") for name in (RECORD_FILE, PROOF_FILE)
    )
    if record is None or proof is None:
        raise Mismatch("it has no audit record")
    try:
        return Audited(commit.id, decode(AuditRecord, record), decode(Proof, proof))
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"its audit record is unreadable: {one_line(str(error))}") from error


def verify(repository: Repository, batch: Batch, commit: Commit, rules: Policy = NO_RULES) -> Audited:
    """Raises `Mismatch` unless `commit` is what its records say, and they have the evidence that it needs."""
    audited = read_audit(repository, commit)
    record, proof = audited.record, audited.proof
    claimed = proof.batch_id, proof.initiative, proof.batch_base, record.task_id
    if claimed != (batch.id, batch.initiative, batch.base, trailer(commit, TASK_TRAILER)):
        raise Mismatch("its audit record is of another batch or task")
    if commit.parents != (proof.parent,):
        raise Mismatch(f"it was checked on top of {proof.parent[:12]}, which is not its parent")
    if proof.record_hash != digest(record):
        raise Mismatch("its task record was changed")
    objects, folder = repository.objects, audit_folder(record.task_id, batch.id)
    changes = diff(objects, objects.tree_of(proof.parent), objects.tree_of(commit.id))
    audit_files = f"{folder}/{RECORD_FILE}", f"{folder}/{PROOF_FILE}"
    actual = {each for each in changes if each.path not in audit_files}
    if differing := sorted({each.path for each in actual ^ set(proof.changes(record))}):
        raise Mismatch(f"its change differs from its record in {listed(differing)}")
    if unexplained := _unexplained_merges(repository, record, proof):
        raise Mismatch(f"it claims a merge in {listed(unexplained)}, where there was nothing to merge")
    if not set(record.checks) <= set(proof.rechecked):
        raise Mismatch("the guard did not rerun all of its checks")
    try:
        shortfalls = record.shortfalls(rules, proof)
    except ValueError as error:
        raise Mismatch(f"its audit record is unreadable: {error}") from error
    if shortfalls:
        raise Mismatch("; ".join(shortfalls))
    return audited


def _unexplained_merges(repository: Repository, record: AuditRecord, proof: Proof) -> list[str]:
    """The paths in `proof.merged` that no merge with the commit's parent can have changed.

    The merge cannot be repeated: a clone does not have the lane's version of a merged file.
    """
    if not proof.merged:
        return []
    objects, named = repository.objects, {change.path: change for change in record.changes}
    parent = objects.tree_of(proof.parent)
    present = {each.path: find_file(objects, parent, each.path) for each in record.changes + proof.merged}
    contested = [change for change in record.changes if present[change.path] != change.old]
    # Each file that one side removed, and the other changed, explains one file under a new name.
    renamed_here = sum(change.new is None for change in contested)
    renamed_there = sum(present[change.path] is None for change in contested)
    base = repository.resolve(record.base) if record.base.isalnum() else None
    unexplained = []
    for change in proof.merged:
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
