"""The figures of `run_ahead`, from events at known times."""

from coordinator.batch.bets import Bets, RunAheadReport
from coordinator.batch.events import TaskRanAhead, TaskSkipped
from integration_guard.events import TaskLanded
from kernel.eventlog import Entry
from kernel.usage import Usage
from lanes.events import Spent, Step, StepEntered


def report(events):
    """`b` runs ahead of `a`, and its agent works from second 10 to second 15."""
    start = {9: TaskRanAhead("b", ("a",)), 10: step(Step.AGENT), 15: step(Step.WAITING)}
    bets = Bets()
    for at, event in sorted((start | events).items()):
        bets.apply(Entry(serial=at, at=at, event=event))
    return bets.report()


def step(name):
    return StepEntered("b", name, 1)


def test_the_saving_ends_when_the_dependency_lands():
    assert report({12: TaskLanded("a", "1"), 16: step(Step.CHECK)}) == RunAheadReport(1, 2, 0, 0, None)


def test_the_time_after_the_agent_has_exited_is_no_saving():
    assert report({60: TaskLanded("a", "1"), 61: step(Step.CHECK)}) == RunAheadReport(1, 5, 0, 0, None)


def test_a_run_that_is_repeated_before_any_check_is_wasted():
    events = {14: Spent("b", Usage(0.5)), 60: TaskLanded("a", "1"), 61: step(Step.AGENT)}
    assert report(events) == RunAheadReport(1, 0, 1, 5, 0.5)


def test_a_run_is_wasted_if_its_dependency_is_given_up():
    assert report({60: TaskSkipped("a")}) == RunAheadReport(1, 0, 1, 5, None)
