from dataclasses import replace

import pytest

from coordinator.batch import events
from coordinator.refusal import Reason, State
from coordinator.views.documents.render import markdown
from coordinator.views.terminal.summary import summary
from coordinator.views.wording import dollars, duration
from kernel.failure import Cause, Failure
from lanes.events import CheckEnded
from tests.support.chronicle import Chronicle, commit_of, large_batch, task


def text_of(batch, **options):
    return summary(batch.report, batch.history, **options)


def test_a_table_shows_only_the_first_paragraph_of_a_goal():
    plain = task("a")
    batch = Chronicle([replace(plain, intent=replace(plain.intent, goal="Add\nit.\n\nThis is from a list."))])
    batch.start("a")
    batch.settle("a")
    batch.land("a")
    for text in (text_of(batch), markdown(batch.report_data)):
        assert ("Add it." in text, "This is from" in text) == (True, False)


def test_a_completed_batch_says_what_it_cost_and_how_to_merge_it():
    batch = Chronicle([task("a"), task("b")])
    batch.start("a", "b")
    batch.settle("b", after=90)
    batch.tell(events.TaskEvicted("b", Failure(Cause.INTEGRATION_CONFLICT, "It conflicts in x.py")))
    batch.tell(events.Warned("Mind this."), CheckEnded("a", "make e2e", True, 1, None, "c", flaky=True))
    for name in "ab":
        batch.settle(name)
        batch.land(name)
    batch.end(State.COMPLETED, None)
    assert text_of(batch).splitlines() == [
        "Landed",
        f"  a  {commit_of('a')[:7]}  1m 30s  $0.25  Do the work.",
        f"  b  {commit_of('b')[:7]}  1m 30s  $0.50  Do the work.",
        "",
        "Turned down by the queue",
        "  b: It conflicts in x.py. Repaired, and landed.",
        "",
        "warning: Mind this.",
        "warning: A flaky check passed only the second time: make e2e",
        "",
        "work: completed, 2 of 2 tasks landed, $0.75",
        "  time  1m 30s, about 1m 30s less than one task at a time",
        "  spent agents 3m 00s, setup 0.0s, checks 0.0s, waiting 0.0s",
        "  read  laneway report work -o report.html",
        "  look  git log -p bbbbbbbbbbbb..imm-batch/work -- :/ ':/!.imm'",
        "  merge git merge imm-batch/work",
        "  then  laneway clean work",
    ]


def test_of_a_thousand_tasks_only_the_parked_take_room():
    text = text_of(large_batch(1000))
    for number in range(3, 1000, 50):
        name = f"port-module-{number}"
        assert (
            f"{name} is parked (qa_failed), after 1 attempt\n  It failed.\n  │ the end of its output\n"
            f"  lane  /lanes/{name}\n  log   /logs/{name}.log\n  next  laneway retry work {name}\n"
        ) in text
    assert len(text.splitlines()) < 20 * 7 + 32
    assert "work: needs you, 960 of 1,000 tasks landed, 20 parked, 20 blocked, $240.00" in text


def test_a_question_is_shown_whole_and_a_log_by_its_end():
    batch = Chronicle([task("asks"), task("fails")])
    batch.park("asks", "\n".join(f"ask {number}" for number in range(30)), Cause.QUESTION)
    batch.park("fails", "\n".join(f"out {number}" for number in range(30)))
    text = text_of(batch)
    assert all(f"ask {number}\n" in text for number in range(30))
    assert "out 0\n  │ …\n  │ out 18\n" in text


def test_a_batch_that_was_stopped_says_why_and_what_is_left():
    batch = Chronicle([task("a"), task("b", "a")])
    batch.start("a")
    assert "Running 1\n  a  agent" in text_of(batch) and "  b  needs a\n" in text_of(batch)
    batch.end(State.NEEDS_HUMAN, Reason.BASE_BROKEN, "`make lint` fails.\nline 3")
    assert "Unfinished 1\n  a\nWaiting 1\n  b\n" in text_of(batch)
    assert "needs you (base_broken), 0 of 2 tasks landed, 1 unfinished, 1 waiting\n  `make lint`" in text_of(
        batch
    )


def test_the_only_escapes_are_those_of_its_own_colours():
    batch = Chronicle([task("a", goal="\x1b]0;title\x07Go"), task("b")])
    batch.land("a")
    batch.park("b", "\x1b[2JFailed\n\x1b[8mhidden\x9b1m")
    assert "\x1b" not in text_of(batch)
    coloured = text_of(batch, colour=True)
    assert "\x1b[31m" in coloured and not any(each in coloured for each in ("[2J", "[8m", "]0;", "\x9b"))


@pytest.mark.parametrize(
    ("seconds", "text"), [(-1, "0.0s"), (9.94, "9.9s"), (9.96, "10s"), (59.6, "1m 00s"), (3599.7, "1h 00m")]
)
def test_a_duration_carries_over(seconds, text):
    assert duration(seconds) == text


def test_a_cost_that_is_unknown_or_tiny_is_not_shown_as_nothing_spent():
    assert [dollars(each) for each in (None, 0, 0.001, 1234.5)] == ["", "$0.00", "<$0.01", "$1,234.50"]
