"""A task goes to a stronger agent, or to a person and back."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel import events
from kernel.events import Decided, Decision, Verb
from kernel.failure import Cause, Failure
from kernel.record import InvalidTransition, Phase, apply, or_escalated
from tests.support.records import EDITED, after, checked, decided, enrolled, files

FAILED = Failure(Cause.QA_FAILED, "it fails")
CONFLICT = Failure(Cause.INTEGRATION_CONFLICT, "it conflicts")
SETTLED = apply(checked(enrolled(), files("1")), events.Settled())


def meets(record, event, rungs=2):
    return after(record, *or_escalated(record, event, rungs))


def test_each_rung_has_fresh_counts_and_the_last_parks():
    record, seen = apply(checked(enrolled(), files("1")), events.Started()), []
    while record.phase is not Phase.PARKED:
        seen.append(record.rung)
        record = meets(record, events.Failed(FAILED, 2))
    assert seen == [0, 0, 1, 1, 2, 2]
    assert (record.files, record.failure, record.started) == (files("1"), FAILED, True)
    assert (decided(record, Verb.RETRY).rung, apply(record, events.Enrolled(EDITED)).rung) == (2, 0)


def test_a_failed_repair_is_escalated_onto_the_head():
    record = meets(SETTLED, events.Evicted(CONFLICT, 0))
    assert (record.phase, record.rung, record.behind, record.failure) == (Phase.WORKING, 1, True, CONFLICT)


@pytest.mark.parametrize(
    "cause", ["question", "setup_failed", "review_incomplete", "protected_change", "critical_risk", "manual"]
)
def test_what_no_agent_can_change_is_not_escalated(cause):
    record = meets(enrolled(), events.Parked(Failure(Cause(cause), "why")))
    assert (record.parked_for, record.rung) == (cause, 0)


@pytest.mark.parametrize("late", [events.AttemptEnded(True), events.Failed(FAILED, 1)])
def test_an_attempt_that_ends_just_after_a_tell_neither_counts_nor_loses_the_text(late):
    told = decided(apply(enrolled(), events.AttemptStarted()), Verb.TELL, note="Teal.")
    record = meets(told, late)
    assert (record.phase, record.failures, record.rung, record.notes) == (Phase.WORKING, 0, 0, ("Teal.",))
    assert after(record, events.AttemptStarted(), events.AttemptEnded(True)).phase is Phase.JUDGING


def test_a_delivery_that_is_told_something_goes_back_to_its_agent():
    assert decided(SETTLED, Verb.TELL, note="Teal.").phase is Phase.WORKING


def test_an_agent_that_gets_a_taken_task_back_hears_of_what_came_before():
    asked = apply(enrolled(), events.Parked(Failure(Cause.QUESTION, "Which colour?")))
    record = decided(decided(decided(asked, Verb.TAKE), Verb.TAKE), Verb.RETRY, note="Teal.")
    assert (record.phase, record.failure) == (Phase.WORKING, asked.failure)
    assert (record.questions, record.notes) == (("Which colour?",), ("Teal.",))
    assert decided(decided(enrolled(), Verb.TAKE), Verb.RETRY).phase is Phase.WORKING


HAPPENINGS = st.sampled_from(
    [
        *(events.Enrolled(EDITED), events.Started(), events.Moved(files("1"), ("src/a.py",))),
        *(events.Restored(), events.Checked(SETTLED.qa), events.Settled(), events.Unsettled()),
        *(events.Outdated(), events.Failed(FAILED, 9), events.Parked(FAILED), events.Escalated()),
        *(events.Evicted(CONFLICT, 9), events.Evicted(CONFLICT, 9, is_free=True)),
        events.Parked(Failure(Cause.CRITICAL_RISK, "why")),
        events.Parked(Failure(Cause.REVIEW_BLOCKED, "why")),
        *(Decided(Decision(verb, finding_id="F1")) for verb in (Verb.APPROVE, Verb.WAIVE, Verb.TAKE)),
        Decided(Decision(Verb.RETRY, as_is=True)),
    ]
)


@given(st.lists(HAPPENINGS, max_size=12))
def test_no_agent_gets_a_persons_files_until_the_person_gives_them_back(happenings):
    record = decided(SETTLED, Verb.TAKE)
    for event in happenings:
        with suppress(InvalidTransition):
            record = meets(record, event)
        assert record.phase is not Phase.WORKING
    assert decided(decided(record, Verb.TAKE), Verb.RETRY).phase is Phase.WORKING
