import json
from dataclasses import replace

import pytest

from coordinator.batch import events
from coordinator.refusal import State
from coordinator.views.documents.render import markdown
from coordinator.views.terminal.summary import summary
from coordinator.views.time_spent import biggest_saving, describe_time_spent
from integration_guard.events import TaskLanded
from kernel.intent import Acceptance
from lanes.events import CheckEnded, Step, StepEntered
from tests.support.chronicle import CHECK, Chronicle, commit_of, task
from tests.support.yard import check


def with_own_check(name, inputs=None, *blocked_by, **options):
    plain = task(name, *blocked_by, **options)
    acceptance = (Acceptance("A1", check(name, inputs=inputs)),)
    return replace(plain, intent=replace(plain.intent, acceptance=acceptance))


def one_by_one(**how):
    return batch_one_by_one(**how).history


def batch_one_by_one(
    *, slots=4, setup=0, agent=10, qa=0, guard=(), inputs=None, scope=None, recheck="affected", **run
):
    """Six tasks, each after the other. `guard` has each check on a candidate, with its seconds.

    They are a chain, unless one slot or a common scope keeps them apart.
    """
    before = {} if slots == 1 or scope else dict(zip("bcdef", "abcde", strict=True))
    batch = Chronicle([with_own_check(name, inputs, *before.get(name, ""), scope=scope) for name in "abcdef"])
    strictness = json.dumps({"recheck": recheck, "guard_checks": ["lint", "suite"]})
    run = {"settings": '{"run_ahead": true}'} | run
    batch.tell(replace(batch.run_started, max_parallel=slots, strictness=strictness, **run))
    for name in "abcdef":
        batch.tell(StepEntered(name, Step.SETUP, 0))
        batch.tell(StepEntered(name, Step.AGENT, 1), after=setup)
        batch.tell(StepEntered(name, Step.CHECK, 1), after=agent)
        batch.settle(name, after=qa)
        for command, seconds in guard:
            batch.tell(CheckEnded(name, command, True, seconds, None, commit_of(name)), after=seconds)
        batch.tell(TaskLanded(name, commit_of(name)))
    return batch


def test_each_second_of_a_task_counts_once_though_its_checks_run_side_by_side():
    batch = Chronicle([task("a")])
    batch.tell(StepEntered("a", Step.SETUP, 0))
    batch.tell(StepEntered("a", Step.AGENT, 1), after=3)
    batch.tell(StepEntered("a", Step.CHECK, 1), after=40)
    batch.settle("a", after=5)
    batch.tell(CheckEnded("a", "short", True, 2, None, "c"), after=7)
    batch.tell(CheckEnded("a", "long", True, 9, None, "c"), after=3)
    batch.tell(TaskLanded("a", "c"), events.SweepStarted("c", 1), after=6)
    batch.tell(events.SweepPassed("c", ""), after=10)
    assert describe_time_spent(batch.history) == "agents 40s, setup 3.0s, checks 24s, waiting 7.0s"


@pytest.mark.parametrize(
    ("how", "start"),
    [
        ({"setup": 60}, "Set `reuse_lanes = true`"),
        ({"guard": [("a", 30)]}, "Give checks `inputs`"),  # No two wait together, as a rollup needs.
        ({"guard": [("a", 30)], "recheck": "rollup"}, "Give checks `inputs`"),
        ({"guard": [("lint", 9), ("suite", 60), ("a", 30)]}, "Move `suite` from `guard_checks`"),
        ({"qa": 10, "settings": "{}"}, "Set `run_ahead = true`: agents waited while checks took 50s."),
        ({"qa": 60, "slots": 1, "settings": '{"run_ahead": false}'}, "Set `run_ahead = true`"),
        ({"slots": 1}, "Raise `max_parallel` from 1"),
        ({"scope": "src/"}, 'Set `overlap = "merge"`'),
    ],
)
def test_the_hint_names_the_setting_for_what_took_longest(how, start):
    assert biggest_saving(one_by_one(**how)).startswith(start)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"setup": 60, "reuses_lanes": True},
        {"qa": 60},
        {"qa": 600, "settings": "{}"},
        {"qa": 60, "slots": 1},
        {"scope": "src/", "slots": 1, "qa": 60},
        {"guard": [("a", 30)], "inputs": ("src/",)},
        {"guard": [("suite", 0.2)], "agent": 0.1},
    ],
)
def test_there_is_no_hint_for_what_is_set_already_or_would_save_little(how):
    assert biggest_saving(one_by_one(**how)) == ""


def test_rollups_are_for_candidates_that_wait_together():
    batch = Chronicle([with_own_check(name) for name in "abcd"], slots=3)
    batch.start("a")
    batch.settle("a")
    batch.land("a")
    batch.start(*"bcd")
    for name in "bcd":
        batch.settle(name)
    for name in "bcd":
        batch.tell(CheckEnded(name, "a", True, 60, None, commit_of(name)), after=60 * (name == "b"))
    batch.tell(*(TaskLanded(name, commit_of(name)) for name in "bcd"))
    assert biggest_saving(batch.history).startswith('Set `recheck = "rollup"`')


def test_a_check_that_ran_beside_a_longer_one_is_not_worth_moving():
    batch = Chronicle([task("a")])
    batch.tell(replace(batch.run_started, strictness=json.dumps({"guard_checks": ["lint", CHECK]})))
    batch.start("a")
    batch.settle("a")
    batch.tell(CheckEnded("a", "lint", True, 50, None, commit_of("a")), after=50)
    batch.tell(CheckEnded("a", CHECK, True, 60, None, commit_of("a")), TaskLanded("a", "c"), after=10)
    assert biggest_saving(batch.history) == ""


def test_time_that_the_longest_chain_hides_is_not_worth_saving():
    batch = Chronicle([task("long"), task("short")])
    batch.tell(replace(batch.run_started, strictness=json.dumps({"guard_checks": ["suite"]})))
    batch.start("long", "short")
    batch.settle("short")
    batch.tell(CheckEnded("short", "suite", True, 90, None, "c"), TaskLanded("short", "c"), after=90)
    batch.settle("long", after=10)
    batch.land("long")
    assert biggest_saving(batch.history) == ""


def test_a_check_that_ran_while_the_next_agent_worked_is_not_worth_moving():
    names = "abcdefgh"
    batch = Chronicle([task(name, *names[:n][-1:]) for n, name in enumerate(names)], slots=1)
    batch.tell(replace(batch.run_started, strictness=json.dumps({"guard_checks": ["suite"]})))
    batch.start("a")
    batch.tell(after=50)
    for n, name in enumerate(names):
        batch.settle(name, after=50)
        batch.start(*names[n + 1 : n + 2])
        batch.tell(
            CheckEnded(name, "suite", True, 50, None, "c"), TaskLanded(name, commit_of(name)), after=50
        )
    assert biggest_saving(batch.history) == ""


def test_more_slots_do_not_help_a_chain():
    batch = Chronicle([task("a"), task("b", "a"), task("c", "b")], slots=1)
    for name in "abc":
        batch.start(name)
        batch.settle(name, after=100)
        batch.land(name)
    assert biggest_saving(batch.history) == ""


def test_with_nothing_landed_nothing_was_saved_and_no_setting_would_save_more():
    batch = Chronicle([task(name) for name in "abcdef"], slots=2)
    for pair in ("ab", "cd", "ef"):
        batch.start(*pair)
        batch.park(pair[0], after=320)
        batch.park(pair[1])
    batch.end()
    assert "  time  16m 00s\n" in summary(batch.report, batch.history)
    assert biggest_saving(batch.history) == ""


def test_work_under_earlier_settings_says_nothing_of_the_present_ones():
    batch = batch_one_by_one(slots=1)
    batch.tell(batch.state.run)
    assert biggest_saving(batch.history).startswith("Raise `max_parallel` from 1")
    batch.tell(replace(batch.state.run, max_parallel=2))
    assert biggest_saving(batch.history) == ""


def test_a_batch_that_has_not_begun_has_nothing_to_say():
    history = Chronicle([task("a")]).history
    assert (describe_time_spent(history), biggest_saving(history)) == ("", "")


def test_the_hint_is_for_the_terminal_and_not_for_a_pull_request():
    batch = batch_one_by_one(setup=60)
    batch.end(State.COMPLETED, None)
    assert "reuse_lanes" in summary(batch.report, batch.history)
    assert "reuse_lanes" not in markdown(batch.report_data)
