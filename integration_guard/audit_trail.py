"""The audit trail: a verdict on every commit of a batch's branch, from git alone. Blocking."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from integration_guard.audit import Mismatch, bears_trailer, trailer, verify
from integration_guard.candidate import BATCH_TRAILER, TASK_TRAILER, Batch
from kernel.audit import AUDIT_ROOT, PROOF_FILE, AuditRecord, Proof, audit_folder, decode
from kernel.finding import Status
from kernel.policy import Policy
from kernel.risk import Risk
from lanes.git.objects import Objects, folder_id, is_regular
from lanes.git.repository import AGENT_EMAIL, Commit, Repository
from lanes.text import listed, one_line


class Standing(StrEnum):
    VERIFIED = "verified"
    PERSON = "person"
    """A person's commit. The trail says nothing about its change."""
    OTHER_BATCH = "other_batch"
    """Another batch's commit, which a person merged in."""
    FAULT = "fault"


@dataclass(frozen=True)
class Link:
    commit: str
    subject: str
    verdict: Standing
    task_id: str | None = None
    detail: str | None = None
    """What a verified commit rests on, or what is wrong."""


def batch_of(repository: Repository, initiative: str, branch: str, tip: str) -> Batch | None:
    """The batch of `initiative` whose audit record was written last under `tip`, whatever trailers say."""
    objects = repository.objects
    for commit in reversed(repository.log("--full-history", "--no-merges", tip, paths=[AUDIT_ROOT])):
        parent = commit.parents[0] if commit.parents else None
        for _, old, new in _changed_folders(objects, _root(objects, parent), _root(objects, commit.id)):
            for _, _, run in _changed_folders(objects, old, new):
                if (proof := _proof_in(objects, run)) and proof.initiative == initiative:
                    return Batch(proof.batch_id, initiative, branch, proof.batch_base)
    return None


def recorded_tasks(repository: Repository, batch: Batch, commit: str) -> list[str]:
    """The tasks for which `commit` holds an audit record of `batch`."""
    return list(_changed_records(repository.objects, batch, None, commit))


def follow(repository: Repository, batch: Batch, tip: str, rules: Policy) -> Iterator[Link]:
    """Each commit from the batch's base to `tip`, parents first."""
    own_line = {commit.id for commit in repository.log("--first-parent", f"{batch.base}..{tip}")}
    # A record in the base itself means that the base is not where this batch began.
    landed = dict.fromkeys(recorded_tasks(repository, batch, batch.base), batch.base)
    for commit in repository.log(f"{batch.base}..{tip}"):
        subject = one_line(commit.message.partition("\n")[0])
        task_id = trailer(commit, TASK_TRAILER) if bears_trailer(commit, batch) else None
        try:
            if commit.committer_email == AGENT_EMAIL and commit.id in own_line:
                raise Mismatch("it is an agent's unchecked work")
            if not bears_trailer(commit, batch):
                _check_records_untouched(repository.objects, batch, commit)
                standing = Standing.OTHER_BATCH if trailer(commit, BATCH_TRAILER) else Standing.PERSON
                yield Link(commit.id, subject, standing)
                continue
            if task_id and (first := landed.setdefault(task_id, commit.id)) != commit.id:
                raise Mismatch(f"{task_id} had landed already, by {first[:12]}")
            record = verify(repository, batch, commit, rules).record
            if batch.base in landed.values():
                raise Mismatch(f"it names the base {batch.base[:12]}, which holds records of its own batch")
            yield Link(commit.id, subject, Standing.VERIFIED, task_id, _grounds(record))
        except Mismatch as mismatch:
            yield Link(commit.id, subject, Standing.FAULT, task_id, one_line(str(mismatch), 2000))


def _grounds(record: AuditRecord) -> str:
    grounds = [str(record.risk), f"checks passed: {len(record.checks)}"]
    if record.review:
        grounds.append(f"reviewed: {listed(record.review.angles)}")
    if record.risk is Risk.CRITICAL or (record.protected and not record.review):
        grounds.append("approved by a person")
    if waived := [finding.id for finding in record.findings if finding.waived]:
        grounds.append(f"waived: {listed(waived)}")
    if refuted := [finding.id for finding in record.findings if finding.status is Status.REFUTED]:
        grounds.append(f"refuted: {listed(refuted)}")
    return "; ".join(grounds)


def _check_records_untouched(objects: Objects, batch: Batch, commit: Commit) -> None:
    """A merge may bring records from either side, but neither drop nor make one. Raises `Mismatch`."""
    sides = [_changed_records(objects, batch, parent, commit.id) for parent in commit.parents or [None]]
    if changed := sorted({task_id for side in sides for task_id, existed in side.items() if existed}):
        folders = listed([audit_folder(task_id, batch.id) for task_id in changed])
        raise Mismatch(f"it changes or deletes the audit record in {folders}")
    if added := [task_id for task_id in sides[0] if all(task_id in side for side in sides)]:
        raise Mismatch(f"it adds the audit record of {listed(added)} without this batch's trailer")


def _changed_records(objects: Objects, batch: Batch, old: str | None, new: str) -> dict[str, bool]:
    """The tasks whose records of `batch` differ between two commits, and whether `old` had one."""
    changed = {}
    for task_id, *folders in _changed_folders(objects, _root(objects, old), _root(objects, new)):
        before, after = (objects.find(folder, batch.id) if folder else None for folder in folders)
        if before != after:
            changed[task_id] = before is not None
    return changed


def _changed_folders(
    objects: Objects, old: str | None, new: str | None
) -> list[tuple[str, str | None, str | None]]:
    changes = sorted(objects.compare(old, new), key=lambda change: change.path) if old != new else []
    return [(change.path, folder_id(change.old), folder_id(change.new)) for change in changes]


def _root(objects: Objects, commit: str | None) -> str | None:
    return folder_id(objects.find(objects.tree_of(commit), AUDIT_ROOT)) if commit else None


def _proof_in(objects: Objects, folder: str | None) -> Proof | None:
    node = objects.find(folder, PROOF_FILE) if folder else None
    if node and is_regular(node):
        with suppress(ValueError, RecursionError):  # Immune-Brain keeps its own records here too.
            return decode(Proof, objects.read_blob(node.id))
    return None
