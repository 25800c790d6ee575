import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from kernel import events
from kernel.digest import plain
from kernel.eventlog import from_plain
from kernel.events import Decided, Decision, Verb
from kernel.evidence import Approval, CheckEvidence, approves_critical, unapproved
from kernel.failure import Cause, Failure
from kernel.finding import Severity
from kernel.record import InvalidTransition, Phase, TaskRecord, apply
from tests.support.records import EDITED, INTENT, after, checked, claim, decided, enrolled, files, reviewed
from tests.support.specimens import TASK_EVENTS

FAILED = Failure(Cause.QA_FAILED, "it fails")
SNAPSHOTS = st.sampled_from([files("1"), files("2")])
CLAIMS = st.builds(claim, st.sampled_from("xy"), st.sampled_from([None, "A1"]), st.sampled_from(Severity))


def parked(record, cause):
    return apply(record, events.Parked(Failure(cause, "why")))


class Life(RuleBasedStateMachine):
    """Any order of events, beside a model that only remembers what was said about which files."""

    def __init__(self):
        super().__init__()
        self.record = enrolled()
        self.passed = None
        self.objections, self.waived, self.refuted = set(), set(), set()

    def happen(self, *happenings):
        with suppress(InvalidTransition):
            self.record = after(self.record, *happenings)

    @precondition(lambda self: self.record.phase in (Phase.WORKING, Phase.JUDGING))
    @rule(snapshot=SNAPSHOTS, claims=st.lists(CLAIMS, max_size=2), complete=st.booleans())
    def work_and_review(self, snapshot, claims, complete):
        self.happen(events.Failed(FAILED, 99))
        self.record = reviewed(checked(self.record, snapshot), *claims, complete=complete)
        self.passed = self.record.binding
        self.objections |= {(each.identity, self.passed) for each in claims if each.is_blocking}

    @rule(snapshot=SNAPSHOTS)
    def change_files(self, snapshot):
        self.happen(events.Snapshotted(snapshot))

    @rule(intent=st.sampled_from([INTENT, EDITED]))
    def edit_the_plan(self, intent):
        snapshot = self.record.snapshot
        self.happen(events.Enrolled(intent))
        assert (self.record.snapshot, self.record.qa_passed, self.record.reviewed) == (snapshot, False, False)

    @rule(event=st.sampled_from([events.Settled(), events.Unsettled(), events.Evicted(FAILED, 1)]))
    def meet_the_guard(self, event):
        self.happen(event)

    @rule(cause=st.sampled_from([Cause.REVIEW_BLOCKED, Cause.CRITICAL_RISK, Cause.REVIEW_INCOMPLETE]))
    def park(self, cause):
        self.record = parked(self.record, cause)

    @rule(verb=st.sampled_from(Verb), number=st.integers(1, 4))
    def decide(self, verb, number):
        before = self.record
        event = Decided(Decision(verb, finding_id=f"F{number}", binding=before.binding))
        self.record = apply(before, event)
        for each in before.findings[number - 1 : number]:
            if verb is Verb.WAIVE:
                self.waived.add(each.claim.identity)
            elif verb is Verb.REFUTE and each.claim.acceptance_id:
                self.refuted.add((each.claim.identity, before.binding))

    def unanswered(self):
        """It is a review of these files that takes up again what an earlier one held against them."""
        if not self.record.reviewed:
            return set()
        standing = self.objections - self.refuted
        return {what for what, about in standing if about == self.record.binding} - self.waived

    @invariant()
    def an_objection_blocks_its_files_until_a_person_answers_it(self):
        blocking = [each.claim.identity for each in self.record.blockers]
        assert self.unanswered() <= set(blocking)
        assert self.waived.isdisjoint(blocking)
        assert len(blocking) == len(set(blocking))

    @invariant()
    def only_checked_files_with_no_objection_can_settle(self):
        with suppress(InvalidTransition):
            apply(self.record, events.Settled())
            assert self.passed == self.record.binding and not self.unanswered()

    @invariant()
    def a_parked_task_says_why_and_ids_stay(self):
        record = self.record
        assert record.phase is not Phase.PARKED or record.failure
        assert [each.id for each in record.findings] == [f"F{n + 1}" for n in range(len(record.findings))]

    def teardown(self):
        assert from_plain(TaskRecord, json.loads(json.dumps(plain(self.record)))) == self.record


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=100, stateful_step_count=25)


def test_settling_takes_every_check_on_undisturbed_files():
    ready = checked(enrolled(), files("1"))
    assert apply(ready, events.Settled()).phase is Phase.SETTLED
    partial = events.Checked(CheckEvidence(ready.binding, ready.qa.passed[:1]))
    for spoiler in (partial, events.Disturbed(), events.Snapshotted(files("2"))):
        with pytest.raises(InvalidTransition):
            after(ready, spoiler, events.Settled())


def test_nothing_comes_before_enrolment_and_no_agent_runs_on_settled_files():
    with pytest.raises(InvalidTransition, match="before the task was enrolled"):
        apply(None, events.AttemptStarted())
    with pytest.raises(InvalidTransition, match="while the task is settled"):
        after(checked(enrolled(), files("1")), events.Settled(), events.AttemptStarted())


def test_failures_and_repairs_are_counted_apart_and_a_retry_starts_both_again():
    record = checked(after(enrolled(), events.Failed(FAILED, 2)), files("1"))
    record = after(record, events.Settled(), events.Evicted(FAILED, 1))
    assert (record.phase, record.failures, record.repairs, record.behind) == (Phase.WORKING, 1, 1, True)
    assert after(checked(record, files("2")), events.Settled(), events.Evicted(FAILED, 1)).phase == "parked"
    record = apply(record, events.Failed(FAILED, 2))
    assert record.phase is Phase.PARKED
    record = decided(record, Verb.RETRY, note="Mind the gap.")
    assert (record.phase, record.failures, record.repairs) == (Phase.WORKING, 0, 0)
    assert (record.notes, record.failure) == (("Mind the gap.",), FAILED)


def test_after_an_incomplete_review_only_a_note_brings_the_executor_back():
    record = parked(checked(enrolled(), files("1")), Cause.REVIEW_INCOMPLETE)
    assert decided(record, Verb.RETRY).phase is Phase.JUDGING
    assert decided(record, Verb.RETRY, note="Also this.").phase is Phase.WORKING


def test_approval_of_a_critical_task_is_for_the_intent_that_the_person_saw():
    waiting = parked(apply(None, events.Enrolled(INTENT)), Cause.CRITICAL_RISK)
    approved = decided(waiting, Verb.APPROVE, intent_hash=INTENT.hash)
    assert (approved.phase, approved.failure) == (Phase.WORKING, None)
    assert approves_critical(approved.approvals, INTENT.hash)
    late = decided(apply(waiting, events.Enrolled(EDITED)), Verb.APPROVE, intent_hash=INTENT.hash)
    assert not approves_critical(late.approvals, EDITED.hash)
    assert late.failure is None


def test_approval_of_a_protected_change_is_for_that_change_and_for_nothing_else():
    changes = files("1").changes
    waiting = parked(checked(enrolled(), files("1"), changes), Cause.PROTECTED_CHANGE)
    assert decided(waiting, Verb.APPROVE).phase is Phase.PARKED
    approved = decided(waiting, Verb.APPROVE, changes=changes)
    assert (approved.phase, approved.approvals) == (Phase.JUDGING, (Approval(INTENT.hash, False, changes),))
    assert not unapproved(changes, approved.approvals, INTENT.hash)
    assert unapproved(files("2").changes, approved.approvals, INTENT.hash)
    assert unapproved(changes, approved.approvals, EDITED.hash)
    overtaken = after(waiting, events.Enrolled(EDITED), events.Enrolled(INTENT))
    assert not approves_critical(decided(overtaken, Verb.APPROVE, changes=changes).approvals, INTENT.hash)


def test_the_manuals_table_has_every_event_with_the_phases_that_allow_it():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    rows = [
        row.split("|")[1:3] for row in page.partition("| Event | In |")[2].split("\n\n")[0].splitlines()[2:]
    ]
    told = {name: phases.strip() for names, phases in rows for name in re.findall(r"\w+", names)}
    ready = checked(enrolled(), files("1"))
    for event in TASK_EVENTS:
        allowed = []
        for phase in Phase:
            with suppress(InvalidTransition):
                apply(replace(ready, phase=phase), event)
                allowed.append(phase)
        assert told[type(event).__name__] == ("any" if allowed == list(Phase) else ", ".join(allowed))
    assert len(told) == len(get_args(events.Event))
