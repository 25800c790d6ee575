from coordinator.batch import events
from coordinator.refusal import State
from integration_guard.events import TaskLanded
from kernel.events import Decision, Verb
from kernel.failure import Cause, Failure
from lanes.events import AgentActive, CheckEnded, Step, StepEntered
from tests.support.chronicle import CHECK, Chronicle, task

NIGHT = 8 * 3600


def test_time_saved_is_the_work_side_by_side_less_the_wait_in_the_train():
    batch = Chronicle([task("a"), task("b")])
    batch.start("a", "b")
    batch.settle("a", after=100)
    batch.settle("b")
    batch.land("a", after=10)
    batch.land("b", after=5)
    batch.tell(events.SweepStarted("c", 2))
    batch.tell(events.RunEnded(State.COMPLETED), after=7)
    history = batch.history
    assert (history.seconds, history.serial_seconds, history.seconds_saved) == (122, 217, 95)
    assert [history.length(each) for each in history.sweeps] == [7]


def test_a_repair_counts_as_time_taken_and_not_as_time_saved():
    batch = Chronicle([task("a"), task("b")])
    batch.start("a", "b")
    batch.settle("a", after=30)
    batch.land("a")
    batch.settle("b")
    batch.tell(events.TaskEvicted("b", Failure(Cause.INTEGRATION_CONFLICT, "It conflicts.")))
    batch.tell(StepEntered("b", Step.REPAIR, 2))
    batch.settle("b", after=20)
    batch.land("b")
    assert (batch.history.seconds, batch.history.seconds_saved) == (50, 10)
    assert [task_id for task_id, _ in batch.history.rejections()] == ["b"]


def test_checks_that_slowed_one_another_down_saved_nothing():
    batch = Chronicle([task(name) for name in "abc"])
    batch.start("a")
    batch.settle("a")
    batch.land("a", after=10)
    batch.start("b", "c")
    batch.settle("b")
    batch.settle("c")
    batch.land("b", after=20)
    batch.tell(CheckEnded("c", CHECK, True, 20, None, "c"), TaskLanded("c", "c"))
    assert (batch.history.seconds, batch.history.serial_seconds) == (30, 30)


def test_the_clock_stops_between_runs_whether_one_ended_or_was_killed():
    batch = Chronicle([task("a")])
    retry = events.PersonDecided("a", Decision(Verb.RETRY), True)
    batch.start("a")
    batch.park("a", after=10)
    batch.end()
    batch.tell(retry, batch.run_started, after=NIGHT)
    batch.start("a")
    batch.tell(AgentActive("a", "Reading"), after=20)
    batch.tell(retry, batch.run_started, after=NIGHT)
    batch.start("a")
    batch.park("a", after=40)
    history = batch.history
    assert [(span.start, span.end) for span in history.timelines["a"].spans] == [(0, 10), (10, 30), (30, 70)]
    assert (history.run_starts, history.seconds_saved) == ([0, 10, 30], 0)


def test_a_clock_that_is_set_back_takes_no_time_away():
    batch = Chronicle([task("a")])
    batch.start("a")
    batch.settle("a", after=10)
    batch.land("a", after=-3600)
    assert batch.history.seconds_of("a") == 10
