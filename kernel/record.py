"""One task's truth, and the rules `(record, event) → record` by which it changes."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import assert_never

from kernel import events
from kernel.digest import digest
from kernel.events import Decision, Event, Verb
from kernel.evidence import Approval, Binding, Change, QaEvidence, ReviewEvidence, Snapshot
from kernel.failure import Cause, Failure
from kernel.finding import Finding, after_review, disputed_items
from kernel.intent import Intent
from kernel.usage import Session


class Phase(StrEnum):
    WORKING = "working"
    """The executor is next."""
    JUDGING = "judging"
    """The files are ready for the scope check, QA and review."""
    SETTLED = "settled"
    PARKED = "parked"


class InvalidTransition(Exception):
    pass


@dataclass(frozen=True)
class TaskRecord:
    intent: Intent
    phase: Phase = Phase.WORKING
    snapshot: Snapshot | None = None
    protected: tuple[Change, ...] = ()
    conflicts: tuple[str, ...] = ()
    disturbed: bool = False
    behind: bool = False
    """The lane is to be moved onto the batch's head before anything else."""
    attempts: int = 0
    failures: int = 0
    repairs: int = 0
    failure: Failure | None = None
    notes: tuple[str, ...] = ()
    session: Session | None = None
    remark: str = ""
    qa: QaEvidence | None = None
    review: ReviewEvidence | None = None
    review_rounds: int = 0
    rounds_before_retry: int = 0
    findings: tuple[Finding, ...] = ()
    approvals: tuple[Approval, ...] = ()
    serial: int = 0

    @property
    def files(self) -> Snapshot:
        """The snapshot of a task that has a lane."""
        if self.snapshot is None:
            raise InvalidTransition(f"{self.intent.task_id} has no lane yet")
        return self.snapshot

    @cached_property
    def binding(self) -> Binding:
        return Binding.of(self.intent, self.files)

    @property
    def qa_passed(self) -> bool:
        if self.qa is None or self.qa.binding != self.binding:
            return False
        return set(map(digest, self.intent.descriptors)) <= set(self.qa.passed)

    @property
    def reviewed(self) -> bool:
        return self.review is not None and self.review.binding == self.binding

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks(self.binding)]

    @property
    def disputed_items(self) -> list[str]:
        return disputed_items(self.findings, self.binding, self.rounds_before_retry)


def apply(record: TaskRecord | None, event: Event) -> TaskRecord:
    """Raises `InvalidTransition`."""
    if record is None:
        if not isinstance(event, events.Enrolled):
            raise InvalidTransition(f"{type(event).__name__} before the task was enrolled")
        return TaskRecord(event.intent)
    allowed = _ALLOWED_IN.get(type(event))
    if allowed and record.phase not in allowed:
        raise InvalidTransition(f"{type(event).__name__} while the task is {record.phase}")
    match event:
        case events.Enrolled(intent):
            return replace(_anew(record), intent=intent, qa=None, review=None)
        case events.Moved(snapshot, conflicts):
            return replace(record, snapshot=snapshot, conflicts=conflicts, disturbed=True, behind=False)
        case events.Disturbed():
            return replace(record, disturbed=True)
        case events.Restored():
            return replace(record, disturbed=False)
        case events.AttemptStarted():
            return replace(record, attempts=record.attempts + 1, qa=None, review=None)
        case events.AttemptEnded(finished, session, remark):
            phase = Phase.JUDGING if finished else Phase.WORKING
            return replace(record, phase=phase, session=session or record.session, remark=remark)
        case events.Snapshotted(snapshot, protected):
            return replace(record, snapshot=snapshot, protected=protected)
        case events.Checked(evidence):
            return replace(record, qa=evidence)
        case events.Reviewed(review, claims):
            number = record.review_rounds + 1
            findings = after_review(record.findings, claims, number, review.binding)
            return replace(record, review=review, review_rounds=number, findings=findings)
        case events.Failed(failure, limit):
            phase = Phase.PARKED if record.failures + 1 >= limit else Phase.WORKING
            return replace(record, phase=phase, failure=failure, failures=record.failures + 1)
        case events.Parked(failure):
            return replace(record, phase=Phase.PARKED, failure=failure)
        case events.Settled():
            if record.disturbed or not record.qa_passed or record.blockers:
                raise InvalidTransition("Settled without fresh evidence")
            return replace(record, phase=Phase.SETTLED, failure=None, conflicts=())
        case events.Unsettled():
            return replace(record, phase=Phase.JUDGING)
        case events.Outdated():
            phase = Phase.JUDGING if record.phase is Phase.SETTLED else record.phase
            return replace(record, phase=phase, behind=True)
        case events.Evicted(failure, rounds):
            if record.repairs >= rounds:
                return replace(record, phase=Phase.PARKED, failure=failure)
            return replace(
                record, phase=Phase.WORKING, failure=failure, repairs=record.repairs + 1, behind=True
            )
        case events.Decided(serial, decision):
            return record if serial <= record.serial else replace(_decided(record, decision), serial=serial)
        case _:
            assert_never(event)


_AT_WORK = (Phase.WORKING, Phase.JUDGING)
_ALLOWED_IN: dict[type[Event], tuple[Phase, ...]] = {
    events.Moved: _AT_WORK,
    events.AttemptStarted: (Phase.WORKING,),
    events.AttemptEnded: (Phase.WORKING,),
    events.Snapshotted: _AT_WORK,
    events.Checked: (Phase.JUDGING,),
    events.Reviewed: (Phase.JUDGING,),
    events.Failed: _AT_WORK,
    events.Settled: (Phase.JUDGING,),
    events.Unsettled: (Phase.SETTLED,),
    events.Evicted: (Phase.SETTLED,),
}


def _anew(record: TaskRecord) -> TaskRecord:
    return replace(
        record,
        phase=Phase.WORKING,
        behind=record.snapshot is not None,
        failures=0,
        repairs=0,
        rounds_before_retry=record.review_rounds,
    )


def _decided(record: TaskRecord, decision: Decision) -> TaskRecord:
    cause = record.failure.cause if record.phase is Phase.PARKED and record.failure else None
    match decision.verb:
        case Verb.RETRY:
            # A task that was skipped at work goes on where it was, unless it is told something.
            if cause is None and not decision.note:
                return record
            notes = (*record.notes, decision.note) if decision.note else record.notes
            # It was the reviewer that failed, so the executor has nothing to do unless it is told something.
            review_again = cause is Cause.REVIEW_INCOMPLETE and not decision.note
            return replace(_anew(record), notes=notes, phase=Phase.JUDGING if review_again else Phase.WORKING)
        case Verb.APPROVE:
            return _approved(record, decision.intent_hash or record.intent.hash, cause)
        case Verb.WAIVE | Verb.REFUTE:
            record = replace(record, findings=tuple(_answered(each, decision) for each in record.findings))
            if cause in (Cause.REVIEW_BLOCKED, Cause.REPLAN_REQUIRED) and not record.blockers:
                return replace(record, phase=Phase.JUDGING, failure=None)
            return record


def _approved(record: TaskRecord, intent_hash: str, cause: Cause | None) -> TaskRecord:
    if cause is Cause.PROTECTED_CHANGE:
        approval = Approval(intent_hash, changes=record.protected)
    else:
        approval = Approval(intent_hash, critical=True)
    record = replace(record, approvals=(*record.approvals, approval))
    if cause not in (Cause.PROTECTED_CHANGE, Cause.CRITICAL_RISK):
        return record
    # A task is parked for its change once QA has passed, and for its intent before the executor runs.
    if record.qa is not None:
        return replace(record, phase=Phase.JUDGING, failure=None)
    return replace(_anew(record), failure=None)


def _answered(finding: Finding, decision: Decision) -> Finding:
    if finding.id != decision.finding_id:
        return finding
    if decision.verb is Verb.WAIVE:
        return replace(finding, waived=True)
    return replace(finding, refuted_for=decision.binding) if finding.claim.acceptance_id else finding
