"""Candidates: a delivery on top of a commit, with its audit record, built with no work tree. Blocking."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernel.audit import PROOF_FILE, RECORD_FILE, Delivery, Proof, audit_folder, encode
from kernel.coverage import NO_COVERAGE, Coverage
from kernel.digest import digest
from kernel.evidence import Change, TreeEntry
from kernel.intent import Descriptor
from kernel.policy import Policy
from lanes.git.merge import merge_onto
from lanes.git.objects import FILE, Objects, edit, find_file
from lanes.git.repository import Repository
from lanes.objections import links_out, weakens
from lanes.text import listed, one_line, printable

BATCH_TRAILER = "Immune-Brain-Batch"
TASK_TRAILER = "Laneway-Task"
_SUBJECT_WIDTH = 72


@dataclass(frozen=True)
class Batch:
    id: str
    initiative: str
    branch: str
    base: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"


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
    changes: tuple[Change, ...]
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


def merge(repository: Repository, delivery: Delivery, parent: str, policy: Policy) -> Merged | Conflict:
    """Raises `GitError`."""
    merged = merge_onto(repository, delivery.snapshot, parent, union=policy.is_union)
    if merged.conflicts:
        return Conflict(merged.conflicts)
    own, named = set(delivery.snapshot.changes), set(delivery.snapshot.paths)
    unseen = [change for change in merged.changes if change not in own]
    paths = [change.path for change in merged.changes]
    if unseen and (escapes := policy.escapes(delivery.intent, paths)):
        return Conflict(tuple(escapes), "changes a path outside its scope")
    if conflict := _broken_rule(repository.objects, delivery, unseen, policy):
        return conflict
    shared = (change.path for change in unseen if change.path not in named and policy.is_shared(change.path))
    grown, combined = policy.grown(delivery.intent, paths), tuple(change.path for change in unseen)
    return Merged(parent, merged.tree, merged.changes, tuple(shared), grown, combined)


def _broken_rule(
    objects: Objects, delivery: Delivery, unseen: list[Change], policy: Policy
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
    checks: Sequence[Descriptor],
    coverage: Coverage = NO_COVERAGE,
) -> str:
    """The candidate commit. Raises `GitError` or `SigningFailed`."""
    objects, parent = repository.objects, merged.parent
    differing = [*set(merged.changes) - set(delivery.snapshot.changes)]
    for path in set(delivery.snapshot.paths) - set(merged.paths):
        node = find_file(objects, merged.tree, path)
        differing.append(Change(path, node, node))
    proof = Proof(
        batch.id,
        batch.initiative,
        batch.base,
        parent,
        record_hash=digest(delivery.audit),
        rechecked=tuple(map(digest, checks)),
        merged=tuple(sorted(differing, key=lambda change: change.path)),
        shared=merged.shared,
        grown=tuple(path for path in merged.grown if path not in delivery.audit.grown),
        coverage=coverage,
    )
    folder = audit_folder(delivery.task_id, batch.id)
    audit = {
        f"{folder}/{RECORD_FILE}": TreeEntry(FILE, objects.write_blob(encode(delivery.audit))),
        f"{folder}/{PROOF_FILE}": TreeEntry(FILE, objects.write_blob(encode(proof))),
    }
    tree = edit(objects, merged.tree, audit, force=True)
    return repository.commit(tree, parent, _message(batch, delivery))


def _message(batch: Batch, delivery: Delivery) -> str:
    goal = printable(delivery.intent.goal).strip()
    prefix = f"imm({delivery.task_id}): "
    start = one_line(goal.partition("\n")[0], max(_SUBJECT_WIDTH - len(prefix), 30))
    # Quoted, no line of the goal can pass for a trailer, or for the `---` after which git looks for none.
    body = "" if start == goal else "".join(f"> {line}".rstrip() + "\n" for line in goal.splitlines()) + "\n"
    return f"{prefix}{start}\n\n{body}{BATCH_TRAILER}: {batch.id}\n{TASK_TRAILER}: {delivery.task_id}\n"
