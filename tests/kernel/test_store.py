from contextlib import closing
from dataclasses import replace

import pytest

from kernel import events
from kernel.eventlog import StoreCorrupt
from kernel.record import InvalidTransition
from kernel.store import FORMAT_VERSION, TaskStore, read_record
from tests.support.specimens import INTENT, SNAPSHOT, TASK_EVENTS, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kernel.sqlite"


def test_after_every_event_a_reader_has_the_writers_record(path):
    with closing(TaskStore(path, INTENT)) as store:
        for event in TASK_EVENTS[1:]:
            store.apply(event)
            assert read_record(path) == store.record
    with closing(TaskStore(path, INTENT)) as again:
        assert again.record == store.record


def test_reading_creates_nothing(path):
    assert read_record(path) is None
    assert not path.exists()


def test_events_of_which_one_is_not_allowed_are_not_stored(path):
    with closing(TaskStore(path, INTENT)) as store:
        with pytest.raises(InvalidTransition):
            store.apply(events.AttemptStarted(), events.Settled())
        assert store.record.attempts == read_record(path).attempts == 0


def test_another_intent_keeps_the_files_and_voids_the_evidence(path):
    write(path, events.Event, FORMAT_VERSION, TASK_EVENTS)
    edited = replace(INTENT, goal="Count lines.")
    TaskStore(path, edited).close()
    record = read_record(path)
    assert (record.intent, record.files, record.qa, record.review) == (edited, SNAPSHOT, None, None)


@pytest.mark.parametrize("history", [[events.Settled()], [events.Enrolled(INTENT), events.Settled()]])
def test_a_history_that_breaks_the_rules_is_corrupt(path, history):
    write(path, events.Event, FORMAT_VERSION, history)
    with pytest.raises(StoreCorrupt, match=f"inconsistent at event {len(history)}"):
        TaskStore(path, INTENT)
