"""Every view says what grew, what was merged, and what a conflict cost."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from coordinator.batch import events
from coordinator.refusal import State
from coordinator.views.documents.junit import junit
from coordinator.views.documents.render import html_page, markdown
from coordinator.views.machine.event_lines import event_line
from coordinator.views.styles import render
from coordinator.views.terminal.board import Board
from coordinator.views.terminal.progress import Progress
from coordinator.views.terminal.summary import summary
from integration_guard.events import TaskLanded
from kernel.failure import Cause, Failure
from kernel.usage import Usage
from lanes.events import Spent, Step, StepEntered
from tests.support.chronicle import Chronicle, commit_of, task

ODD = "src/<b>|`@x`\x1b[2J\n#1.py"
CONFLICT = Failure(Cause.INTEGRATION_CONFLICT, "It conflicts in hot.py\nThe other side: a", paths=("hot.py",))


@pytest.fixture
def repairing():
    batch = Chronicle([task("a"), task("b")])
    batch.start("a", "b")
    batch.tell(events.ScopeChanged("b", (ODD,)))
    batch.settle("a", after=100)
    batch.settle("b")
    batch.land("a")
    batch.tell(events.TaskEvicted("b", CONFLICT, True), events.ScopeChanged("b", (ODD,), True))
    batch.tell(StepEntered("b", Step.WAITING, 1))
    batch.tell(StepEntered("b", Step.REPAIR, 2), after=7)
    return batch


@pytest.fixture
def batch(repairing):
    repairing.tell(Spent("b", Usage(0.4)), StepEntered("b", Step.REVIEW, 2), after=30)
    repairing.settle("b", after=5)
    repairing.tell(TaskLanded("b", commit_of("b"), (ODD,), ("NEWS",)))
    repairing.end(State.COMPLETED, None)
    return repairing


def test_the_live_view_says_why_a_child_runs_again(repairing):
    frame = render(Board(repairing.history).frame(repairing.now, 80, 24))
    assert "  b  repair 2   0:00  $0.25  conflict in hot.py  grew by 1 file" in frame


def test_a_conflict_costs_the_extra_run_and_not_the_first_a_wait_or_a_review(batch):
    text = " ".join(summary(batch.report, batch.history).split())
    assert "b: It conflicts in hot.py. The other side: a. Its agent ran again: 30s, $0.40." in text
    assert "extra 1 more agent run for 1 conflict: 30s, $0.40" in text
    assert "b: grew into src/<b>|`@x` #1.py; merged with other changes in NEWS" in text


def test_progress_and_events_tell_of_it_as_it_happens(batch):
    progress = Progress()
    lines = [line[9:] for entry in batch.entries for line in progress.lines(entry, batch.state)]
    assert lines.count("b: grew into src/<b>|`@x` #1.py") == 1
    assert lines[-2].endswith("#1.py; merged with other changes in NEWS")
    assert sum("uses no repair round" in line for line in lines) == 1
    last = {each["event"]: each for each in map(json.loads, filter(None, map(event_line, batch.entries)))}
    assert (last["child_evicted"]["paths"], last["child_evicted"]["is_free"]) == (["hot.py"], True)
    assert (last["child_landed"]["grown"], last["child_landed"]["merged"]) == ([ODD], ["NEWS"])


def test_the_reports_have_it_all_and_a_path_stays_text(batch):
    data = batch.report_data
    published = MarkdownIt("commonmark").enable("table").render(markdown(data))
    for page in (published, html_page(data, git=None)):
        assert "<code>src/&lt;b&gt;|`@x`" in page and "<code>NEWS</code>" in page
        assert "Its agent ran again: 30s, $0.40." in page
    output = ElementTree.fromstring(junit(data)).findtext(".//testcase[@name='b']/system-out")
    assert all(each in output for each in ("grew into src/<b>|", "in NEWS", "30s, $0.40"))
