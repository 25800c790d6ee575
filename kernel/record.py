"""A task's state machine. docs/architecture.md shows its transitions as a table."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import assert_never

from kernel import events
from kernel.digest import digest
from kernel.events import Absent, Decision, Event, Verb
from kernel.evidence import Approval, Binding, CheckEvidence, FileChange, ReviewEvidence, Snapshot
from kernel.failure import ESCALATED, Cause, Failure
from kernel.finding import Finding, after_refutation, after_review, after_waiver, disputed_items
from kernel.intent import Intent
from kernel.usage import Session


class Phase(StrEnum):
    WORKING = "working"
    """The executor is next."""
    JUDGING = "judging"
    """The files are ready for the scope check, its checks and its review."""
    SETTLED = "settled"
    PARKED = "parked"


class InvalidTransition(Exception):
    pass


@dataclass(frozen=True)
class TaskRecord:
    intent: Intent
    phase: Phase = Phase.WORKING
    started: bool = False
    """It has had a slot since it last waited for a person, so a resumed batch takes it up first."""
    skipped: bool = False
    """A person gave it up. It keeps its phase, in which a retry finds it."""
    snapshot: Snapshot | None = None
    delivered: str | None = None
    """The commit on its lane's branch with which it last settled."""
    landed_as: str | None = None
    """It was reopened and has not settled since, so its evidence is the audit record of this commit."""
    first_base: str = ""
    """The batch's head when it first began. It must pass the checks of all that has landed since."""
    failed_checks: frozenset[str] = frozenset()
    """The hash of every check that it ever failed. It must pass these too, wherever the branch has them."""
    flaky_checks: frozenset[str] = frozenset()
    """The hashes of the checks that its change made fail at random. These must pass many times in a row."""
    absent: tuple[Absent, ...] = ()
    interruptions: int = 0
    """How many of people's decisions have called off whatever was under way."""
    protected_lines: tuple[FileChange, ...] = ()
    left_out: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    disturbed: bool = False
    behind: bool = False
    """The lane is to be moved onto the batch's head before anything else."""
    is_ahead: bool = False
    """Its lane stands on files that had not been checked, and so is not judged where it is."""
    failure_ahead: Failure | None = None
    """How its attempt on those files failed, which may be their fault."""
    attempts: int = 0
    failures: int = 0
    repairs: int = 0
    exclusive: bool = False
    """It has paid for one conflict of overlap or growth. From now on it has its paths to itself."""
    rung: int = 0
    """How often it has been escalated: 0 for the executor, 1 for the first agent of `escalation`."""
    told: bool = False
    """A person told it something after its last attempt began, so that attempt's result does not count."""
    as_is: bool = False
    """Its files are a person's. Where an executor would get them, it is parked instead."""
    is_unrevised: bool = False
    """It had landed and was sent back, and no file of it has changed since."""
    parked_in: Phase = Phase.WORKING
    """The phase that the last `Parked` interrupted."""
    was_parked: bool = False
    """It has waited for a person with a lane, in which their shell or editor may still be."""
    failure: Failure | None = None
    failure_when_taken: Failure | None = None
    notes: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    """For each note, the executor's question that it answers, or nothing."""
    session: Session | None = None
    remark: str = ""
    message: str = ""
    """What the executor wrote for its commit."""
    agents_notes: str = ""
    """What the executor wants the person and later tasks to know."""
    rest: str = ""
    """What remains of the goal, in the executor's words. With a rest, its change lands as a part."""
    is_edited: bool = False
    """Its task has changed since the executor last finished."""
    has_new_conflicts: bool = False
    """The executor has not finished since `conflicts` arose."""
    lacks_only_proof: bool = False
    """Its files failed as `unproven`, and nothing has happened since that the executor should act on."""
    qa: CheckEvidence | None = None
    old_tests_failure: str = ""
    """How a check failed with the tests as they were. It has output, which `qa` must not publish."""
    review: ReviewEvidence | None = None
    review_rounds: int = 0
    rounds_before_retry: int = 0
    findings: tuple[Finding, ...] = ()
    approvals: tuple[Approval, ...] = ()

    @property
    def files(self) -> Snapshot:
        """The snapshot of a task that has a lane."""
        if self.snapshot is None:
            raise InvalidTransition(f"{self.intent.task_id} has no lane yet")
        return self.snapshot

    @property
    def parked_for(self) -> Cause | None:
        return self.failure.cause if self.phase is Phase.PARKED and self.failure else None

    @property
    def is_reopened(self) -> bool:
        """Whether its old commit is to be delivered again as it is."""
        return self.phase is Phase.SETTLED and self.landed_as is not None

    @cached_property
    def binding(self) -> Binding:
        return Binding.of(self.intent, self.files)

    @property
    def qa_passed(self) -> bool:
        if self.qa is None or self.qa.binding != self.binding:
            return False
        return set(map(digest, self.intent.descriptors)) <= set(self.qa.passed)

    @property
    def failing_old_tests(self) -> tuple[str, ...]:
        """The edited tests, and files that decide how they run, if a check fails with them as they were."""
        old_tests = (
            self.qa.old_tests if self.qa and self.snapshot and self.qa.binding == self.binding else None
        )
        return old_tests.paths if old_tests and old_tests.failed else ()

    @property
    def protected(self) -> tuple[FileChange, ...]:
        """The changes that need a review or an approval."""
        paths = set(self.failing_old_tests)
        edits = (change for change in self.files.changes if change.path in paths) if paths else ()
        return tuple(dict.fromkeys((*self.protected_lines, *edits)))

    @property
    def reviewed(self) -> bool:
        return self.review is not None and self.review.binding == self.binding

    def reviewed_from(self, angles: Iterable[str]) -> bool:
        return self.review is not None and self.reviewed and set(angles) <= set(self.review.angles)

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
    if isinstance(event, events.Failed | events.Evicted):
        record = replace(record, lacks_only_proof=event.failure.cause is Cause.UNPROVEN and not record.told)
        record = replace(record, failed_checks=record.failed_checks.union(event.failure.checks))
        if event.failure.is_random:
            record = replace(record, flaky_checks=record.flaky_checks.union(event.failure.checks))
    if record.phase is Phase.PARKED and record.snapshot and not isinstance(event, events.Escalated):
        record = replace(record, was_parked=True)
    match event:
        case events.Enrolled(intent):
            if replace(intent, prove=record.intent.prove) != record.intent:
                record = replace(record, is_edited=record.attempts > 0, lacks_only_proof=False)
            return _edited(replace(_sent_back(record), intent=intent, qa=None, review=None, rung=0))
        case events.Started(""):
            return replace(record, started=True)
        case events.Started(head):
            return replace(record, started=True, is_ahead=True, first_base=record.first_base or head)
        case events.Moved(snapshot, conflicts):
            # A conflict may leave no markers. Judged as it is, the lane's side would replace what landed.
            phase = Phase.WORKING if conflicts and not record.as_is else record.phase
            record = replace(record, first_base=record.first_base or snapshot.base)
            record = replace(record, has_new_conflicts=bool(conflicts))
            return replace(
                record, phase=phase, snapshot=snapshot, conflicts=conflicts, disturbed=True, behind=False
            )
        case events.Disturbed():
            return replace(record, disturbed=True)
        case events.Restored():
            return replace(record, disturbed=False)
        case events.FilesLost():
            record = replace(record, snapshot=None, protected_lines=(), conflicts=(), disturbed=False)
            record = replace(record, behind=False, as_is=False, session=None, qa=None, review=None)
            return replace(record, phase=Phase.WORKING, failure=None)
        case events.AttemptStarted():
            record = replace(record, lacks_only_proof=False)
            return replace(record, attempts=record.attempts + 1, told=False, qa=None, review=None)
        case events.SessionBegan(session):
            return replace(record, session=session)
        case events.Described(message, notes, rest):
            return replace(record, message=message, agents_notes=notes, rest=rest)
        case events.AttemptEnded(finished, session, remark):
            if finished:
                record = replace(record, is_edited=False, has_new_conflicts=False, lacks_only_proof=False)
            phase = Phase.JUDGING if finished and not record.told else Phase.WORKING
            return replace(record, phase=phase, session=session or record.session, remark=remark)
        case events.Snapshotted(snapshot, protected, left_out):
            is_unrevised = record.is_unrevised and snapshot.tree == record.files.tree
            record = replace(record, snapshot=snapshot, protected_lines=protected, left_out=left_out)
            return replace(record, is_unrevised=is_unrevised)
        case events.Checked(evidence, old_tests_failure):
            return replace(record, qa=evidence, old_tests_failure=old_tests_failure)
        case events.Reviewed(review, claims, complete):
            number = record.review_rounds + 1
            findings = after_review(record.findings, claims, number, review.binding, complete=complete)
            if not complete:
                return replace(record, findings=findings)
            return replace(record, review=review, review_rounds=number, findings=findings)
        case events.Failed(failure) if record.is_ahead:
            return replace(record, failure_ahead=failure)
        case events.Failed(failure) if record.told:
            return replace(record, phase=Phase.WORKING, failure=failure)
        case events.Failed(failure, limit):
            phase = Phase.PARKED if record.failures + 1 >= limit or record.as_is else Phase.WORKING
            return replace(record, phase=phase, failure=failure, failures=record.failures + 1)
        case events.Parked(failure) if record.parked_for is Cause.TAKEN:
            return replace(record, failure_when_taken=failure)
        case events.Parked(failure):
            return replace(record, phase=Phase.PARKED, failure=failure, parked_in=record.phase)
        case events.Settled():
            if record.disturbed or not record.qa_passed or record.blockers:
                raise InvalidTransition("Settled without fresh evidence")
            record = replace(record, delivered=record.files.commit, landed_as=None)
            return replace(record, phase=Phase.SETTLED, failure=None, conflicts=())
        case events.OthersLeft(commits):
            return replace(record, absent=commits)
        case events.Reopened(commit, snapshot, is_unasked):
            repairs, as_is = (record.repairs, record.as_is) if is_unasked else (0, False)
            record = replace(_restarted(record), repairs=repairs, as_is=as_is, flaky_checks=frozenset())
            record = replace(record, snapshot=snapshot, landed_as=commit, skipped=False)
            record = replace(record, failure=None, conflicts=(), told=False, qa=None, review=None)
            record = replace(record, first_base=record.first_base or commit)  # A clone's record has none.
            return replace(record, phase=Phase.SETTLED, disturbed=True, behind=True, is_unrevised=False)
        case events.Unsettled():
            return replace(record, phase=Phase.JUDGING)
        case events.Outdated():
            phase = Phase.JUDGING if record.phase is Phase.SETTLED else record.phase
            return replace(record, phase=phase, behind=True, is_ahead=False, failure_ahead=None)
        case events.Unparked():
            return replace(_judged_again(record), behind=True)
        case events.Evicted(failure) if record.as_is:
            return replace(record, phase=Phase.PARKED, failure=failure)
        case events.Evicted(failure, is_free=True):
            return replace(record, phase=Phase.WORKING, failure=failure, exclusive=True, behind=True)
        case events.Evicted(failure, rounds):
            if record.repairs >= rounds:
                return replace(record, phase=Phase.PARKED, failure=failure)
            repairs = record.repairs + 1
            return replace(record, phase=Phase.WORKING, failure=failure, repairs=repairs, behind=True)
        case events.Escalated():
            if record.as_is or record.parked_for is Cause.TAKEN:
                raise InvalidTransition("Escalated although its files are a person's")
            return replace(_restarted(record), started=record.started, rung=record.rung + 1)
        case events.Decided(decision):
            record = replace(record, interruptions=record.interruptions + decision.interrupts)
            return _decided(record, decision)
        case _:
            assert_never(event)


_ACTIVE = (Phase.WORKING, Phase.JUDGING)
_ALLOWED_IN: dict[type[Event], tuple[Phase, ...]] = {
    events.Moved: _ACTIVE,
    events.AttemptStarted: (Phase.WORKING,),
    events.AttemptEnded: (Phase.WORKING,),
    events.Snapshotted: _ACTIVE,
    events.Checked: (Phase.JUDGING,),
    events.Reviewed: (Phase.JUDGING,),
    events.Failed: _ACTIVE,
    events.Settled: (Phase.JUDGING,),
    events.Unsettled: (Phase.SETTLED,),
    events.Evicted: (Phase.SETTLED,),
    events.Escalated: (Phase.PARKED,),
    events.Unparked: (Phase.PARKED,),
}


def or_escalated(record: TaskRecord, event: Event, rungs: int) -> tuple[Event, ...]:
    """`event`, and `Escalated` if it parks the task for what the next of `rungs` agents could change."""
    is_next = record.rung < rungs and not record.as_is and apply(record, event).parked_for in ESCALATED
    return (event, events.Escalated()) if is_next else (event,)


def _restarted(record: TaskRecord) -> TaskRecord:
    # The executor is told of the last failure, and a missing approval is not one that it can fix.
    awaited_approval = record.failure and record.failure.cause is Cause.CRITICAL_RISK
    return replace(
        record,
        failure=None if awaited_approval else record.failure,
        phase=Phase.WORKING,
        started=False,
        behind=record.snapshot is not None,
        as_is=False,
        failure_ahead=None,
        failures=0,
        repairs=0,
        rounds_before_retry=record.review_rounds,
    )


def _sent_back(record: TaskRecord) -> TaskRecord:
    return replace(record, is_unrevised=record.is_unrevised or record.is_reopened)


def _edited(record: TaskRecord) -> TaskRecord:
    """Editing the plan gives no executor a lane that a person has, or has handed back as it is."""
    if record.parked_for is Cause.TAKEN:
        return record
    return _as_is(record) if record.as_is else _restarted(record)


def _as_is(record: TaskRecord) -> TaskRecord:
    return replace(_restarted(record), phase=Phase.JUDGING, as_is=True, told=False)


def _decided(record: TaskRecord, decision: Decision) -> TaskRecord:
    cause = record.parked_for
    match decision.verb:
        case Verb.SKIP:
            return replace(record, skipped=True)
        case Verb.TAKE:
            earlier = record.failure_when_taken if cause is Cause.TAKEN else record.failure
            taken = Failure(Cause.TAKEN, "A person has taken over its lane.")
            return replace(record, phase=Phase.PARKED, failure=taken, failure_when_taken=earlier)
        case Verb.TELL if decision.is_for_all and (cause or record.skipped or record.as_is):
            return _noted(record, decision.note, is_answer=False)
        case Verb.TELL if cause is None:
            return replace(_noted(record, decision.note), phase=Phase.WORKING, told=True, as_is=False)
        case Verb.RETRY | Verb.TELL:
            return _retried(replace(record, skipped=False, started=False), decision)
        case Verb.APPROVE:
            return _approved(record, decision, cause)
        case Verb.WAIVE:
            return _answered(record, after_waiver(record.findings, decision.finding_id), cause)
        case Verb.REFUTE:
            findings = after_refutation(record.findings, decision.finding_id, decision.binding)
            return _answered(record, findings, cause)


def _retried(record: TaskRecord, decision: Decision) -> TaskRecord:
    # A task that was skipped while it ran goes on where it was, unless it is told something.
    if record.phase is not Phase.PARKED and not (decision.note or decision.as_is):
        return record
    # It was the reviewer that failed, so the executor has nothing to do unless it is told something.
    review_again = record.parked_for is Cause.REVIEW_INCOMPLETE and not decision.note
    if record.parked_for is Cause.TAKEN:
        record = replace(record, failure=record.failure_when_taken, failure_when_taken=None)
    if decision.as_is or (review_again and record.as_is):
        return _as_is(record)
    record = _restarted(_noted(record, decision.note) if decision.note else record)
    return replace(record, phase=Phase.JUDGING) if review_again else record


def _noted(record: TaskRecord, note: str, *, is_answer: bool = True) -> TaskRecord:
    is_answer = is_answer and record.parked_for is Cause.QUESTION
    asked = record.failure.detail if record.failure and is_answer else ""
    record = replace(_sent_back(record), lacks_only_proof=False)
    return replace(record, notes=(*record.notes, note), questions=(*record.questions, asked))


def _approved(record: TaskRecord, decision: Decision, cause: Cause | None) -> TaskRecord:
    approval = Approval(decision.intent_hash or record.intent.hash, not decision.changes, decision.changes)
    if approval not in record.approvals:
        record = replace(record, approvals=(*record.approvals, approval))
    if cause is not (Cause.CRITICAL_RISK if approval.critical else Cause.PROTECTED_CHANGE):
        return record
    has_its_change = record.qa is not None or record.as_is or record.parked_in is Phase.JUDGING
    return _judged_again(record) if has_its_change else _restarted(record)


def _answered(record: TaskRecord, findings: tuple[Finding, ...], cause: Cause | None) -> TaskRecord:
    record = replace(record, findings=findings)
    if cause in (Cause.REVIEW_BLOCKED, Cause.REPLAN_REQUIRED) and not record.blockers:
        return _judged_again(record)
    return record


def _judged_again(record: TaskRecord) -> TaskRecord:
    """The lane stays on its base, since the decision is about the files as they are."""
    return replace(record, phase=Phase.JUDGING, started=False, failure=None, failures=0)
