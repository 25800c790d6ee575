import time

import pytest

from coordinator.batch import events
from coordinator.views.styles import render
from coordinator.views.terminal.board import Board
from kernel.failure import Cause
from lanes.events import AgentActive, HostsPaused, Step, StepEntered
from tests.support.chronicle import Chronicle, task


def frame(batch, width=80, height=22):
    return render(Board(batch.history).frame(batch.now + 65, width, height)).splitlines()


def test_a_frame_says_who_works_who_waits_for_what_and_what_to_do():
    batch = Chronicle(
        [
            *(task(name) for name in ("done", "tests", "car", "ask", "idle")),
            task("edit", scope="src/"),
            task("later", "edit"),
            task("rival", scope="src/a.py"),
            task("stuck", "ask"),
        ],
        slots=3,
    )
    batch.start("done", "ask")
    batch.settle("done")
    batch.land("done")
    batch.park("ask", "Tabs or spaces?", Cause.QUESTION)
    batch.start("edit", "tests", "car")
    batch.settle("car")
    batch.tell(AgentActive("edit", "Edit \x1b[2Jsrc/b.py\nand more"), StepEntered("tests", Step.CHECK, 2))
    batch.tell(HostsPaused(95, "Rate limit"))
    until = time.strftime("%H:%M:%S", time.localtime(batch.now + 95))
    assert frame(batch)[1:] == [
        "work  ███▓▓▓▓▓▓▓▒▒▒▒▒▒▒▒▒░░░░░░░░░  1/9 landed  1 parked  1 blocked  1:05  $0.50",
        f"executor is paused until {until}, in 0:30: Rate limit",
        "Running 2",
        "  tests  check 2    1:05         make test",
        "  edit   agent      1:05         Edit src/b.py and more",
        "Queue 1",
        "  car    queue      1:05  $0.25  0 of 1 check passed",
        "Waiting 3",
        "  idle   needs a free slot",
        "  rival  after edit, whose src/ overlaps src/a.py",
        "  later  needs edit",
        "Parked 1",
        "  ask    question: Tabs or spaces?",
        "    next: laneway retry work ask --note 'YOUR ANSWER'",
    ]


@pytest.fixture(scope="module")
def crowd():
    names = [f"a-long-name-that-differs-only-at-its-end-{number}" for number in range(1000)]
    batch = Chronicle(map(task, names), slots=128)
    batch.start(*names[:228])
    for name in names[:100]:
        batch.park(name)
    for name in names[100:140]:
        batch.settle(name)
    return batch


def test_a_thousand_tasks_leave_room_for_each_section(crowd):
    lines = frame(crowd)
    titles = [line.partition(",")[0] for line in lines[2:] if not line.startswith(" ")]
    assert titles == ["Running 88", "Queue 40", "Waiting 772", "Parked 100"]
    assert len(lines) == 22 and len(lines[1]) <= 80
    assert lines[3].startswith("  a-long-name-…its-end-140  agent") and "next: laneway retry" in lines[-1]


@pytest.mark.parametrize(("width", "height"), [(1, 2), (20, 5), (40, 9), (200, 60)])
def test_no_frame_is_taller_than_its_screen(crowd, width, height):
    assert height - 1 <= len(frame(crowd, width, height)) <= height


def test_the_final_sweep_shows_while_it_runs():
    batch = Chronicle([task("a")])
    batch.tell(events.SweepStarted("b" * 40, 1))
    assert "Final sweep: every check on bbbbbbbbbbbb" in frame(batch)
    batch.tell(events.SweepPassed("b" * 40, ""))
    assert "Final sweep" not in "".join(frame(batch))
