"""What can be held against a task from its record alone, in words for the executor and for people."""

from kernel.evidence import approves_critical, unapproved
from kernel.failure import Cause, Failure
from kernel.finding import Finding
from kernel.policy import Policy
from kernel.record import TaskRecord
from kernel.risk import Risk
from lanes.text import listed


def out_of_scope(record: TaskRecord, policy: Policy) -> Failure | None:
    if escapes := policy.escapes(record.intent, record.files.paths):
        return Failure(Cause.SCOPE_ESCAPE, f"Changed outside the task's scope: {listed(escapes, 50)}")
    if not record.files.changes and not record.intent.allow_empty:
        return Failure(
            Cause.NO_CHANGES, f"No file was changed. Ignored files do not count.\n{record.remark}".strip()
        )
    return None


def unapproved_risk(record: TaskRecord, policy: Policy, changed: tuple[str, ...] = ()) -> Failure | None:
    intent = record.intent
    if policy.risk(intent, changed) is not Risk.CRITICAL or approves_critical(record.approvals, intent.hash):
        return None
    if changed:
        return Failure(
            Cause.CRITICAL_RISK, "Its change falls under a critical risk floor, and needs approval."
        )
    return Failure(Cause.CRITICAL_RISK, "It is a critical task, and does not start without approval.")


def need_of_review(record: TaskRecord, policy: Policy) -> Failure | None:
    """What the task is parked for, if it needs a review and there is no reviewer."""
    risk = policy.risk(record.intent, record.files.paths)
    if risk is not Risk.ROUTINE:
        return Failure(Cause.REVIEW_INCOMPLETE, f"Its change makes it {risk}, and no reviewer is set.")
    if changes := unapproved(record.protected, record.approvals, record.intent.hash):
        paths = listed([change.path for change in changes])
        return Failure(
            Cause.PROTECTED_CHANGE, f"It changes, deletes or switches off protected lines in {paths}"
        )
    return None


def open_findings(record: TaskRecord) -> Failure | None:
    if not (blockers := record.blockers):
        return None
    findings = "\n".join(map(_described, blockers))
    if items := record.disputed_items:
        return Failure(Cause.REPLAN_REQUIRED, f"A second review objects to {listed(items)}.\n{findings}")
    return Failure(
        Cause.REVIEW_BLOCKED, f"The review objects: {listed([f.id for f in blockers])}.\n{findings}"
    )


def _described(finding: Finding) -> str:
    claim = finding.claim
    against = f", against {claim.acceptance_id}" if claim.acceptance_id else ""
    return (
        f"{finding.id} ({claim.severity}{against}) {claim}\n"
        f"  trigger: {claim.trigger}\n  through: {' > '.join(claim.caller_chain)}\n"
        f"  violates: {claim.violated}"
    )
