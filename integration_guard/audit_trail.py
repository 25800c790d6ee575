"""The audit trail: a verdict on every commit of a batch's branch, from git alone. Blocking."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from integration_guard.audit import Audited, Mismatch, has_batch_trailer, read_claimed, trailer
from integration_guard.audit_branch import AuditBranches
from integration_guard.candidate import Batch
from integration_guard.coverage_audit import coverage_faults, describe_coverage
from integration_guard.lineage import (
    Landings,
    audit_root,
    changed_folders,
    changed_records,
    claimed_receipts,
    latest_batch,
    where_records_are,
    with_trailer,
)
from kernel.audit import AUDIT_ROOT, RECEIPT_FILE, RECORD_FILE, AuditRecord, Receipt, audit_folder, decode
from kernel.finding import Status
from kernel.intent import Risk
from kernel.policy import Policy
from lanes.commit_message import BATCH_TRAILER, TASK_TRAILER
from lanes.git.objects import Objects, is_regular
from lanes.git.repository import AGENT_EMAIL, Commit, Repository
from lanes.text import listed, one_line

REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{40,64})\b", re.MULTILINE)


class CommitVerdict(StrEnum):
    VERIFIED = "verified"
    PERSON = "person"
    """A person's commit. The trail says nothing about its change."""
    OTHER_BATCH = "other_batch"
    """Another batch's commit, which a person merged in."""
    FAULT = "fault"


@dataclass(frozen=True)
class AuditedCommit:
    commit: str
    subject: str
    verdict: CommitVerdict
    task_id: str | None = None
    detail: str | None = None
    """A verified commit's evidence, what a person's commit does to a landing, or what is wrong."""
    reverted: bool = False
    """It is a landing that the branch no longer holds."""


def batch_of(repository: Repository, initiative: str, branch: str, tip: str) -> Batch | None:
    """The batch of `initiative` whose audit record was written last under `tip`, whatever trailers say."""
    objects = repository.objects

    def receipts() -> Iterator[tuple[Commit, Receipt]]:
        for commit in reversed(repository.log("--full-history", "--no-merges", tip, paths=[AUDIT_ROOT])):
            before = audit_root(objects, commit.parents[0] if commit.parents else None)
            for _, old, new in changed_folders(objects, before, audit_root(objects, commit.id)):
                found = (_receipt_in(objects, run) for _, _, run in changed_folders(objects, old, new))
                yield from ((commit, receipt) for receipt in found if receipt)

    # Each has the newest first. The setting may have changed, so either may have the later batch.
    sources = receipts(), claimed_receipts(repository, tip)
    in_tree, claimed = (latest_batch(repository, initiative, branch, source) for source in sources)
    if in_tree and claimed and in_tree != claimed:
        last = with_trailer(repository, tip, claimed.id)[-1]
        with suppress(Mismatch):
            has_later_records = any(change.new for change in changed_records(objects, in_tree, last.id, tip))
            if not (has_later_records or read_claimed(repository, last).is_in_tree):
                return claimed
    return in_tree or claimed


def recorded_intents(repository: Repository, batch: Batch, tip: str, known: dict[str, str]) -> dict[str, str]:
    """`known`, and the intent's hash of each other task that `tip` has landed. Raises `Mismatch`."""
    hashes, branches = dict(known), AuditBranches(repository)
    for task_id in set(recorded_tasks(repository, batch, tip)) - set(known):
        data = repository.read_file(tip, f"{audit_folder(task_id, batch.id)}/{RECORD_FILE}")
        try:
            hashes[task_id] = decode(AuditRecord, data or b"").intent_hash
        except (ValueError, RecursionError) as error:
            raise Mismatch(f"The audit record of {task_id} in {tip[:12]} is unreadable.") from error
    for commit in reversed(with_trailer(repository, tip, batch.id)):
        if trailer(commit, TASK_TRAILER) in hashes or not has_batch_trailer(commit, batch):
            continue
        try:
            record = read_claimed(repository, commit, branches).record
        except Mismatch as mismatch:
            detail = f"{commit.id[:12]} bears this batch's trailer, but {mismatch}."
            raise Mismatch(f"{detail} {where_records_are(batch.initiative)}") from mismatch
        hashes[record.task_id] = record.intent_hash
    return hashes


def recorded_tasks(repository: Repository, batch: Batch, commit: str) -> list[str]:
    """The tasks for which `commit` holds an audit record of `batch`."""
    return [record.path for record in changed_records(repository.objects, batch, None, commit)]


def verify_commits(repository: Repository, batch: Batch, tip: str, rules: Policy) -> Iterator[AuditedCommit]:
    """Each commit from the batch's base to `tip`, parents first."""
    first_parents = {commit.id for commit in repository.log("--first-parent", f"{batch.base}..{tip}")}
    landings = Landings(repository, batch, batch.base, tip, rules)
    records = _Records(repository, batch, landings)
    at_base, at_tip = (set(recorded_tasks(repository, batch, revision)) for revision in (batch.base, tip))
    commits = repository.log(f"{batch.base}..{tip}")
    reverts = _reverts_by_message(commits, batch, landings)
    reverted = dict(reverts.values())
    task_ids = {trailer(commit, TASK_TRAILER) for commit in commits if has_batch_trailer(commit, batch)}
    uncovered = coverage_faults([landing for task_id in task_ids if (landing := landings.of(task_id))])
    for commit in commits:
        link = partial(AuditedCommit, commit.id, one_line(commit.subject))
        task_id = trailer(commit, TASK_TRAILER) if has_batch_trailer(commit, batch) else None
        try:
            if commit.committer_email == AGENT_EMAIL and commit.id in first_parents:
                raise Mismatch("it is an agent's unchecked work")
            if not has_batch_trailer(commit, batch):
                standing = (
                    CommitVerdict.OTHER_BATCH if trailer(commit, BATCH_TRAILER) else CommitVerdict.PERSON
                )
                yield link(standing, None, records.describe(commit) or _described(reverts.get(commit.id)))
            elif (landing := landings.judge(commit)) is None:
                copied = (
                    records.describe(commit)
                    or _described(reverts.get(commit.id))
                    or f"it copies the landing of {task_id}"
                )
                yield link(CommitVerdict.PERSON, None, copied)
            elif commit.id in uncovered:
                raise Mismatch(uncovered[commit.id])
            elif at_base and not landing.receipt.base_has_records:  # So the batch did not begin there.
                raise Mismatch(f"it names the base {batch.base[:12]}, which holds records of its own batch")
            else:
                is_gone = task_id not in at_tip if landing.is_in_tree else reverted.get(task_id, False)
                yield link(CommitVerdict.VERIFIED, task_id, _evidence(landing), reverted=is_gone)
        except Mismatch as mismatch:
            yield link(CommitVerdict.FAULT, task_id, one_line(str(mismatch), 2000))


def _reverts_by_message(
    commits: list[Commit], batch: Batch, landings: Landings
) -> dict[str, tuple[str | None, bool]]:
    """The commits that revert (True) or restore (False) a task whose records are on the audit branch.

    Such a commit deletes no record, so only the message that `git revert` writes tells it from other changes.
    """
    found: dict[str, tuple[str | None, bool]] = {}
    known: dict[str, tuple[str | None, bool]] = {}
    for commit in commits:
        task_id = trailer(commit, TASK_TRAILER) if has_batch_trailer(commit, batch) else None
        if task_id and (landing := landings.of(task_id)) and not landing.is_in_tree:
            known[commit.id] = task_id, False
            if (task_id, True) in found.values():
                found[commit.id] = task_id, False
        elif (named := REVERTS.search(commit.message)) and named[1] in known:
            task_id, was_revert = known[named[1]]
            found[commit.id] = known[commit.id] = task_id, not was_revert
    return found


def _described(revert: tuple[str | None, bool] | None) -> str | None:
    return f"it {'reverts' if revert[1] else 'restores'} the landing of {revert[0]}" if revert else None


class _Records:
    """What people's commits do to the batch's audit records. Call `describe` on parents first."""

    def __init__(self, repository: Repository, batch: Batch, landings: Landings) -> None:
        self._repository, self._batch, self._landings = repository, batch, landings
        self._reverts: dict[str, list[str]] = defaultdict(list)

    def describe(self, commit: Commit) -> str | None:
        """Which landings `commit` reverts, restores or copies, in words. Raises `Mismatch`."""
        objects, batch, landings = self._repository.objects, self._batch, self._landings
        sides = [changed_records(objects, batch, parent, commit.id) for parent in commit.parents or [None]]
        changes = [change for side in sides for change in side]
        is_merge, deleted = len(sides) > 1, sorted({change.path for change in changes if not change.new})
        faulty = {change.path for change in changes if change.old and change.new}
        if is_merge:  # It may bring a revert from either side, but not drop a record itself.
            faulty.update(task_id for task_id in deleted if not self._is_reverted(task_id, commit))
        elif deleted and not landings.is_reverted_by(commit, deleted):
            faulty.update(deleted)
        if faulty:
            folders = listed([audit_folder(task_id, batch.id) for task_id in sorted(faulty)])
            raise Mismatch(f"it changes or deletes the audit record in {folders}")
        added = [change for change in sides[0] if change.new and all(change in side for side in sides)]
        if made := [change.path for change in added if not landings.is_original(change.path, change.new)]:
            raise Mismatch(f"it adds the audit record of {listed(made)} without this batch's trailer")
        if is_merge:
            return None
        actions: dict[str, list[str]] = {"reverts": deleted, "restores": [], "copies": []}
        for change in added:
            actions["restores" if self._is_reverted(change.path, commit) else "copies"].append(change.path)
        for task_id in deleted:
            self._reverts[task_id].append(commit.id)
        phrases = (f"it {verb} the landing of {listed(ids)}" for verb, ids in actions.items() if ids)
        return "; ".join(phrases) or None

    def _is_reverted(self, task_id: str, commit: Commit) -> bool:
        return any(self._repository.is_ancestor(revert, commit.id) for revert in self._reverts[task_id])


def _evidence(landing: Audited) -> str:
    record = landing.record
    parts = [str(record.risk), f"checks passed: {len(record.checks)}", *describe_coverage(landing)]
    if record.proven_by:
        parts.append(f"proven by check {record.checks.index(record.proven_by) + 1}")
    if (old_tests := record.qa.old_tests) and old_tests.paths:
        parts.append(f"old tests {'fail' if old_tests.failed else 'pass'}: {listed(old_tests.paths)}")
    if record.review:
        parts.append(f"reviewed: {listed(record.review.angles)}")
    if record.risk is Risk.CRITICAL or (record.protected and not record.review):
        parts.append("approved by a person")
    if waived := [finding.id for finding in record.findings if finding.waived]:
        parts.append(f"waived: {listed(waived)}")
    if refuted := [finding.id for finding in record.findings if finding.status is Status.REFUTED]:
        parts.append(f"refuted: {listed(refuted)}")
    if grown := landing.landing.grown:
        parts.append(f"grew into: {listed(grown)}")
    if merged := [change.path for change in landing.receipt.merged if change.old != change.new]:
        parts.append(f"merged: {listed(merged)}")
    return "; ".join(parts)


def _receipt_in(objects: Objects, folder: str | None) -> Receipt | None:
    node = objects.find(folder, RECEIPT_FILE) if folder else None
    if node and is_regular(node):
        with suppress(ValueError, RecursionError):  # Immune-Brain keeps its own records here too.
            return decode(Receipt, objects.read_blob(node.id))
    return None
