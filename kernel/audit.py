"""Audit records: what a landed commit says about itself, and whether that is enough for what it changes.

They are published with the commit. So they hold hashes in place of commands, goals and reviewers' words,
any of which may name a path of the machine or a secret.
"""

import json
import re
from dataclasses import dataclass
from typing import TypeVar

from kernel.coverage import NO_CAVEATS, NO_COVERAGE, Caveats, Coverage
from kernel.digest import digest, plain
from kernel.eventlog import from_plain
from kernel.evidence import (
    CLAIMED_INTENT,
    Approval,
    Binding,
    CheckEvidence,
    FileChange,
    ReviewEvidence,
    Snapshot,
    approves_critical,
    unapproved,
)
from kernel.finding import Severity, Status
from kernel.intent import Intent, Listing, Risk, Ticks, raised
from kernel.policy import Policy
from kernel.record import TaskRecord
from kernel.scope import Scope

AUDIT_ROOT = ".imm/audit"
RECORD_FILE = "task-record.json"
RECEIPT_FILE = "terminal-proof.json"
_BATCH_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass(frozen=True)
class AuditedFinding:
    id: str
    anchor: str
    severity: Severity
    status: Status
    acceptance_id: str | None = None
    waived: bool = False


@dataclass(frozen=True)
class AuditRecord:
    """What was shown in the lane."""

    task_id: str
    intent_hash: str
    scope: tuple[str, ...]
    checks: tuple[str, ...]
    risk: Risk
    attempts: int
    base: str
    tree: str
    changes: tuple[FileChange, ...]
    qa: CheckEvidence
    shared: tuple[str, ...] = ()
    protected: tuple[FileChange, ...] = ()
    review: ReviewEvidence | None = None
    findings: tuple[AuditedFinding, ...] = ()
    approvals: tuple[Approval, ...] = ()
    grown: tuple[str, ...] = ()
    """The paths beyond its scope that `grow_into` allowed."""
    message: str = ""
    """What the executor wrote for the commit, from which a rebuilt commit gets its message too."""
    prove: tuple[str, ...] = ()
    """The tests, if a change to anything else had to be proven."""
    ticks: Ticks | None = None
    """What the guard marks as done in the task list."""
    listings: tuple[Listing, ...] = ()
    notes: str = ""
    rest: str = ""
    """The executor's words, like `message`. From a rest, a clone knows that the task has another part."""

    @classmethod
    def of(cls, record: TaskRecord, policy: Policy) -> "AuditRecord":
        """`record` is settled."""
        assert record.qa
        intent, files = record.intent, record.files
        findings = tuple(
            AuditedFinding(f.id, f.claim.anchor, f.claim.severity, status, f.claim.acceptance_id, f.waived)
            for f in record.findings
            for status in [f.status(record.binding)]
        )
        return cls(
            task_id=intent.task_id,
            intent_hash=intent.hash,
            scope=intent.scope,
            checks=tuple(map(digest, intent.descriptors)),
            risk=policy.risk(intent, files.paths),
            attempts=record.attempts,
            base=files.base,
            tree=files.tree,
            changes=files.changes,
            qa=record.qa,
            shared=tuple(
                path for path in files.paths if policy.is_shared(path) and path not in files.rewritten
            ),
            grown=policy.grown(intent, files.paths, files.rewritten),
            protected=record.protected,
            review=record.review if record.reviewed else None,
            findings=findings,
            approvals=record.approvals,
            message=record.message,
            prove=policy.tests_for(intent),
            ticks=None if record.rest else intent.ticks,
            notes=record.agents_notes,
            rest=record.rest,
            listings=intent.listings,
        )

    @property
    def proven_by(self) -> str | None:
        """The hash of the check that fails without the change."""
        return self.qa.proven.check if self.qa.proven else None

    def shortfalls(self, rules: Policy, receipt: "Receipt | None" = None) -> list[str]:
        """What is missing for this change to land, under the floors and forbidden paths of `rules`.

        With `receipt`, the paths to which a merge took the change count too. Raises `InvalidScope`.
        """
        binding = Binding(self.intent_hash, self.tree, digest(self.changes))
        merged = receipt.merged if receipt else ()
        allowed = {*self.shared, *self.grown, *(receipt.shared + receipt.grown if receipt else ())}
        scope, paths = Scope(self.scope), dict.fromkeys(change.path for change in self.changes + merged)
        risk = raised(self.risk, rules.floors, scope, paths)
        review = self.review
        reviewed = bool(review and review.binding == binding and CLAIMED_INTENT in review.angles)
        found = [
            f"{path} is outside its scope"
            for path in paths
            if rules.is_forbidden(path) or not (scope.covers(path) or path in allowed)
        ]
        if self.qa.binding != binding:
            found.append("the evidence of its checks is for another change")
        if not self.checks or not set(self.checks) <= set(self.qa.passed):
            found.append("not all of its checks passed")
        if self.qa.unproven(self.prove, self.changes) or self.proven_by not in (None, *self.checks):
            found.append("none of its checks was seen to fail without its change")
        if risk is not Risk.ROUTINE and not reviewed:
            found.append(f"it is {risk} and has no review of this change")
        if risk is Risk.CRITICAL and not approves_critical(self.approvals, self.intent_hash):
            found.append("it is critical and has no approval")
        if not reviewed and unapproved(self.protected, self.approvals, self.intent_hash):
            found.append("it changes protected lines with no review or approval")
        return found + [
            f"the blocking finding {finding.id} is open"
            for finding in self.findings
            if finding.status is Status.OPEN and finding.severity is not Severity.MINOR
        ]


@dataclass(frozen=True)
class Receipt:
    """What the guard made of it. The commit lands only if every check in `rechecked` passes on it."""

    batch_id: str
    initiative: str
    batch_base: str
    parent: str
    record_hash: str
    rechecked: tuple[str, ...]
    merged: tuple[FileChange, ...] = ()
    """Where the commit differs from the record, since another commit changed or renamed a file first."""
    shared: tuple[str, ...] = ()
    """The shared paths in `merged` that the record does not name."""
    grown: tuple[str, ...] = ()
    """The paths in `merged` that the record does not name, and that `grow_into` allowed."""
    coverage: Coverage = NO_COVERAGE
    is_merged_again: bool = False
    """It was rebuilt from a commit that was itself a merge, so its parent need not explain `merged`."""
    found: tuple[str, ...] = ()
    """The tasks that count as landed with no commit of their own, since the base has their change."""
    base_has_records: bool = False
    """The batch was moved onto a base that already holds some of its records."""
    caveats: Caveats = NO_CAVEATS
    rests: tuple[tuple[str, str], ...] = ()
    """Those of `found` that are only a part, each with its rest."""

    def changes(self, record: AuditRecord) -> list[FileChange]:
        """All that the commit changes, beside its audit files."""
        changes = {change.path: change for change in record.changes + self.merged}
        return [change for change in changes.values() if change.old != change.new]


Document = TypeVar("Document", AuditRecord, Receipt)
_CONTRACTS = {AuditRecord: "laneway/task_record/v1", Receipt: "laneway/terminal_proof/v1"}


def audit_folder(task_id: str, batch_id: str) -> str:
    return f"{AUDIT_ROOT}/{task_id}/{batch_id}"


def encode(document: AuditRecord | Receipt) -> bytes:
    fields = plain(document)
    assert isinstance(fields, dict)
    return json.dumps({"contract": _CONTRACTS[type(document)], **fields}, indent=2).encode() + b"\n"


def decode(kind: type[Document], data: bytes) -> Document:
    """Raises `ValueError`."""
    fields = json.loads(data)
    if not isinstance(fields, dict) or fields.pop("contract", None) != _CONTRACTS[kind]:
        raise ValueError(f"it is no {_CONTRACTS[kind]}")
    document = from_plain(kind, fields)
    # These become arguments of git and parts of paths, and anyone may have written the file.
    if isinstance(document, Receipt) and not (
        _BATCH_ID.fullmatch(document.batch_id)
        and all(map(_COMMIT.fullmatch, (document.batch_base, document.parent)))
    ):
        raise ValueError("it names no batch or no commit")
    return document


@dataclass(frozen=True)
class Delivery:
    intent: Intent
    snapshot: Snapshot
    audit: AuditRecord
    first_base: str
    failed_checks: frozenset[str] = frozenset()
    flaky_checks: frozenset[str] = frozenset()
    message: str = ""
    """The commit's whole message, if hooks have had their say."""

    @classmethod
    def of(cls, record: TaskRecord, policy: Policy) -> "Delivery":
        audit = AuditRecord.of(record, policy)
        failed = record.failed_checks, record.flaky_checks
        return cls(record.intent, record.files, audit, record.first_base, *failed)

    @property
    def task_id(self) -> str:
        return self.intent.task_id
