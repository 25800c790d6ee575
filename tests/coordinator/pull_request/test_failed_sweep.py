from types import SimpleNamespace

import pytest

from coordinator.batch.events import RunEnded, SweepPassed, SweepStarted
from coordinator.pull_request.failed_sweep import FailedSweeps
from coordinator.refusal import Reason, State
from kernel.eventlog import Entry
from lanes.events import CheckEnded

FAILED = RunEnded(State.NEEDS_HUMAN, Reason.FINAL_CHECK_FAILED, "It broke.")
STOPPED = RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED)


def fails_on(commit):
    return CheckEnded(None, "make test", False, 1, None, commit)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        pytest.param(["one", SweepStarted("one", 1), STOPPED], None, id="stopped in a sweep"),
        pytest.param(["one", fails_on("one")], None, id="no sweep"),
        pytest.param(["one", SweepStarted("one", 1), fails_on("one")], "one", id="killed while bisecting"),
        pytest.param(["one", FAILED, SweepStarted("one", 1), STOPPED], "one", id="stopped in the next sweep"),
        pytest.param(["one", FAILED, "two", STOPPED], "one", id="more has landed"),
        pytest.param(["one", FAILED, SweepPassed("one", "")], None, id="the cause lay outside"),
        pytest.param(["one", FAILED, "two", SweepPassed("two", ""), "three"], None, id="fixed"),
        pytest.param(["one", FAILED, "two", SweepPassed("two", ""), "one"], "one", id="the fix is dropped"),
        pytest.param(["two", FAILED, "one", RunEnded(State.COMPLETED)], None, id="back on a swept commit"),
    ],
)
def test_a_failure_stands_until_a_sweep_passes(history, expected):
    """A string in `history` is a new head."""
    sweeps, state = FailedSweeps(), SimpleNamespace()
    for step in history:
        if isinstance(step, str):
            state.head = step
        else:
            sweeps.on_event(Entry(0, 0, step), state)
    failure = sweeps.against(state.head)
    assert (failure and failure.commit) == expected
