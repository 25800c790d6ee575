"""Budgets, and hosts that are unavailable for a while."""

from functools import partial

import pytest

from coordinator.batch.lookup import open_batch
from lanes.events import HostsPaused, Step, StepEntered
from tests.support.preloaded import price_each_attempt
from tests.support.project import SLUG, eventually

pytestmark = pytest.mark.preloaded


def entries(project, kind):
    found = []
    with open_batch(SLUG, project.root, lambda entry, _: found.append(entry)):
        return [entry for entry in found if isinstance(entry.event, kind)]


@pytest.mark.extended
def test_max_children_holds_for_one_run_and_lets_those_running_finish(project):
    for each in "abcde":
        project.add(each)
    ran = project.run("--max-children", 2, "--max-parallel", 4)
    assert (ran.ending, sorted(project.landed())) == ((4, "budget_reached"), ["a", "b"])
    assert "--max-children" in ran.json["detail"]
    assert ran.json["recovery_action"] == "laneway run work"
    assert [project.starts(each) for each in "cde"] == [0, 0, 0]
    assert project.run(yes=False).status == 0


def test_a_budget_that_is_just_enough_completes(project):
    project.add("a")
    assert project.run("--max-children", 1).ending == (0, None)


def test_max_cost_counts_what_this_run_has_spent(project):
    for each in "abcde":
        project.add(each)
    for landed in (2, 4):
        ran = project.finish(project.spawn("--max-cost", 1, prepare=partial(price_each_attempt, 0.6)))
        assert (ran.ending, len(project.landed())) == ((4, "budget_reached"), landed)
        assert "$1.20" in ran.json["detail"]
    assert ran.json["cost_usd"] == pytest.approx(2.4)


@pytest.mark.extended
def test_max_time_stops_as_a_signal_does(project):
    project.add("a", "echo work >> a.txt; raised later || sleep 600")
    ran = project.run("--max-time", 1, "--qa-failure-limit", 1)
    assert (ran.ending, project.processes()) == ((4, "budget_reached"), [])
    assert "--max-time" in ran.json["detail"]
    project.raise_flag("later")
    assert project.run(yes=False).status == 0


@pytest.mark.extended
def test_exit_75_is_no_failed_attempt_and_pauses_every_host(project):
    project.add("limited", "echo work >> limited.txt; raised once || { raise once; exit 75; }")
    project.add("first", "wait_for paused; echo > first.txt")
    project.add("second", blocked_by=["first"])
    runner = project.spawn("--max-parallel", 2, "--qa-failure-limit", 1)
    project.wait_for("once")
    pause = eventually(lambda: entries(project, HostsPaused), "the pause")[0]
    project.raise_flag("paused")
    assert (project.finish(runner).status, project.read("limited.txt")) == (0, "work\nwork")
    starts = [each for each in entries(project, StepEntered) if each.event.step is Step.AGENT]
    later = [each for each in starts if each.event.task_id == "second" or each.event.attempt == 2]
    assert len(later) == 2
    assert all(each.at > pause.at + pause.event.seconds / 2 for each in later)


def test_after_max_wait_the_batch_stops_and_no_child_is_charged(project):
    project.add("a", "raised lifted || { echo 'quota used up'; exit 75; }; echo > a.txt")
    ran = project.run("--max-wait", 0.05, "--qa-failure-limit", 1)
    assert (ran.ending, ran["a"]["state"]) == ((3, "host_unavailable"), "enrolled")
    assert "quota used up" in ran.json["detail"]
    assert "--max-wait" in ran.json["recovery_action"]
    project.raise_flag("lifted")
    assert project.run(yes=False).status == 0
