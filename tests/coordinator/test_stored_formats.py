"""Stores that an earlier release wrote still open, and mean what they meant."""

import shutil
from contextlib import closing
from typing import get_args

import pytest

from coordinator.batch import events, opinions
from coordinator.batch.lookup import has_work, open_batch, read_states
from coordinator.batch.report import batch_report
from kernel import events as task_events
from kernel import store
from kernel.eventlog import EventLog
from kernel.record import Phase
from tests.support import specimens


@pytest.mark.parametrize(
    ("fixture", "union", "expected"),
    [
        (specimens.JOURNAL, events.Event, specimens.BATCH_EVENTS),
        (specimens.STORE, task_events.Event, specimens.TASK_EVENTS),
        (specimens.OPINIONS, opinions.Opinion, specimens.OPINION_EVENTS),
    ],
    ids=["journal", "kernel", "opinions"],
)
def test_the_fixture_holds_every_kind_of_event(tmp_path, fixture, union, expected):
    shutil.copy(fixture, tmp_path / "copy")
    with closing(EventLog(tmp_path / "copy", get_args(union))) as log:
        stored = tuple(entry.event for entry in log.read())
    assert set(map(type, stored)) == set(get_args(union)), specimens.__doc__
    assert stored == expected


def test_a_journal_of_format_1(project):
    project.state.mkdir(parents=True)
    shutil.copy(specimens.FIXTURES / "journal-1.sqlite", project.state / "journal.sqlite")
    with open_batch("work", project.root) as opened:
        report = batch_report(opened.layout, opened.state, is_running=False)
    assert (report.state, report.head, report.cost_usd) == ("budget_stopped", specimens.ADOPTED, 0.25)
    assert [(each.state, each.commit) for each in report.children] == [
        ("committed", specimens.LANDED),
        ("skipped", None),
    ]


@pytest.mark.parametrize(
    ("name", "union"),
    [("journal", events.Event), ("kernel", task_events.Event), ("opinions", opinions.Opinion)],
)
def test_every_event_of_format_2_is_still_read(tmp_path, name, union):
    shutil.copy(specimens.FIXTURES / f"{name}-2.sqlite", tmp_path / "copy")
    with closing(EventLog(tmp_path / "copy", get_args(union))) as log:
        assert log.version == 2 and len(list(log.read())) > 2


def test_the_damaged_store_of_a_task_that_format_1_skipped_holds_nothing_up(project):
    project.state.mkdir(parents=True)
    shutil.copy(specimens.FIXTURES / "journal-1.sqlite", project.state / "journal.sqlite")
    (project.state / "tasks/b").mkdir(parents=True)
    (project.state / "tasks/b/kernel.sqlite").write_text("damaged")
    with open_batch("work", project.root) as opened:
        assert read_states(opened.layout, opened.state)["b"] == "skipped"
        assert not has_work(opened.layout, opened.state)


def test_a_kernel_store_of_format_1(tmp_path):
    shutil.copy(specimens.FIXTURES / "kernel-1.sqlite", tmp_path / "copy")
    with closing(store.TaskStore(tmp_path / "copy", specimens.INTENT)) as opened:
        record = opened.record
    assert (record.phase, record.attempts, record.repairs) == (Phase.WORKING, 2, 1)
    assert (record.notes, record.files) == (("Count from 1.",), specimens.SNAPSHOT)
    # The stored evidence is bound by hashes, so this fails if a release computes them otherwise.
    assert record.qa_passed
    assert record.reviewed
