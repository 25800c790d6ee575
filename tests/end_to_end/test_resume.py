"""Stopping a batch, and carrying it on: here, or in a clone that has only its branch."""

import os
import shutil
import signal
from functools import partial

import psutil
import pytest

from coordinator.batch.journal import read_state
from coordinator.batch.layout import Layout
from lanes.git.location import Location
from tests.support.cases import extended
from tests.support.project import BRANCH, SLUG, eventually, started_with
from tests.support.tripwire import Tripwire, hold, signal_self

pytestmark = pytest.mark.preloaded

TWO_HALVES = """
if [ -f a.txt ]; then echo second >> a.txt; exit; fi
echo first > a.txt
(detached sleep 600 &)
raise busy
sleep 600
"""


def busy_runner(project, agent=TWO_HALVES):
    project.add("a", agent)
    runner = project.spawn("--qa-failure-limit", 1)
    project.wait_for("busy")
    return runner


def assert_carries_on(project):
    ran = project.run(yes=False)
    assert (ran.status, project.read("a.txt")) == (0, "first\nsecond")


@pytest.mark.parametrize("name", ["SIGINT", extended("SIGTERM"), extended("SIGHUP")])
def test_a_signal_ends_everything_and_costs_no_attempt(project, name):
    runner = busy_runner(project)
    os.kill(runner.pid, signal.Signals[name])
    ran = project.finish(runner)
    assert (ran.status, ran.json["state"], project.processes()) == (130, "interrupted", [])
    assert name in ran.json["detail"]
    assert ran.json["recovery_action"] == "laneway run work"
    assert project.git("show", "imm-lane/work/a:a.txt") == "first"
    assert_carries_on(project)


def test_a_second_signal_does_not_cut_off_the_report(project):
    runner = busy_runner(
        project, "trap 'raise tidying; wait_for go; exit' TERM; raise busy; sleep 600 & wait"
    )
    runner.terminate()
    project.wait_for("tidying")
    runner.terminate()
    project.raise_flag("go")
    assert project.finish(runner).ending == (130, None)


def test_a_shutdown_that_ends_the_agent_first_costs_no_attempt(project):
    project.add("a", "if [ -f a.txt ]; then echo second >> a.txt; else echo first > a.txt; kill $$; fi")
    shutdown = Tripwire("before store a AttemptEnded #1", partial(signal_self, signal.SIGTERM))
    assert project.finish(project.spawn("--qa-failure-limit", 1, prepare=shutdown)).status == 130
    assert_carries_on(project)


def test_under_nohup_a_hang_up_changes_nothing(project):
    project.add("a", "raise busy; wait_for go; echo > a.txt")
    runner = project.spawn(prepare=partial(signal.signal, signal.SIGHUP, signal.SIG_IGN))
    project.wait_for("busy")
    os.kill(runner.pid, signal.SIGHUP)
    project.raise_flag("go")
    assert (project.finish(runner).status, project.starts("a")) == (0, 1)


@pytest.mark.extended
def test_after_a_kill_the_watchdog_ends_agents_and_checks(project):
    project.add("b", checks=[project.shell("raised checking && exit; raise checking; sleep 600")])
    project.configure(max_parallel=2)
    runner = busy_runner(project)
    project.wait_for("checking")
    runner.kill()
    assert project.finish(runner).status == -signal.SIGKILL
    eventually(lambda: not project.processes(), "the watchdog")
    report = project.status().json
    assert (report["state"], report["detail"]) == ("interrupted", "Its runner was killed.")
    assert_carries_on(project)
    assert project.starts("b") == 1


def test_a_killed_batchs_lane_is_a_worktree_again_once_it_is_abandoned(project):
    runner = busy_runner(project)
    runner.kill()
    project.finish(runner)
    lane = project.status()["a"]["lane"]
    assert project.laneway("abandon").status == 0
    assert project.git("-C", lane, "branch", "--show-current").startswith("imm-abandoned/")
    assert project.git("-C", lane, "status", "--porcelain") == "?? a.txt"


def test_with_the_watchdog_killed_too_the_next_run_ends_the_survivors(project):
    runner = busy_runner(project)
    [watchdog] = started_with("lanes.processes.watchdog", psutil.Process(runner.pid).children())
    watchdog.kill()
    runner.kill()
    project.finish(runner)
    assert project.processes()
    assert_carries_on(project)
    assert project.processes() == []


def test_there_is_one_runner_and_stop_waits_for_it(project):
    runner = busy_runner(project)
    second = project.run()
    assert second.ending == (2, "batch_active")
    assert "laneway stop work" in second.json["recovery_action"]
    assert project.status().json["state"] == "running"
    assert project.laneway("stop", "--json").json["state"] == "interrupted"
    assert project.processes() == []
    assert project.finish(runner).status == 130
    assert project.laneway("stop").status == 0
    assert_carries_on(project)


def test_a_stop_is_heard_by_a_runner_that_is_still_starting(project):
    project.add("a", "sleep 600")
    assert project.run("--max-children", 0).status == 4
    runner = project.spawn(
        prepare=Tripwire("before journal batch RunStarted #1", partial(hold, project.flags))
    )
    project.wait_for("held")
    stopper = project.start("laneway", "stop", SLUG)
    layout = Layout(Location(project.root, project.root / ".git"), SLUG)
    eventually(lambda: read_state(layout).stop_requests, "the request to stop")
    project.raise_flag("released")
    assert (project.finish(runner).status, project.finish(stopper).status) == (130, 0)


def test_of_runners_that_start_together_one_runs_the_batch(project):
    project.add("a", "wait_for go; echo > a.txt")
    runners = [project.spawn() for _ in range(3)]
    eventually(lambda: sum(each.is_alive() for each in runners) == 1, "two refusals")
    project.raise_flag("go")
    endings = sorted(project.finish(each).ending for each in runners)
    assert endings == [(0, None), (2, "batch_active"), (2, "batch_active")]
    assert (project.landed(), project.starts("a")) == (["a"], 1)


def test_two_batches_run_side_by_side_and_stop_apart(project):
    runner = busy_runner(project, "raise busy; wait_for go; echo work > a.txt")
    project.write({"docs/initiatives/other.toml": (project.root / "docs/initiatives/work.toml").read_text()})
    agent = project.shell("raise other; sleep 600")
    other = project.start(
        "laneway", "run", "other", "--yes", "--lanes-dir", project.lanes, "--host-command", agent
    )
    project.wait_for("other")
    assert project.call("laneway", "stop", "other").status == 0
    assert project.finish(other).status == 130
    project.raise_flag("go")
    assert (project.finish(runner).status, project.read("a.txt"), project.starts("a")) == (0, "work", 1)


def test_a_finished_batch_stays_finished_after_its_merge(project):
    project.add("a")
    first = project.run()
    project.git("merge", "--quiet", BRANCH)
    project.git("branch", "--delete", BRANCH)
    assert project.run(yes=False).json | {"detail": None} == first.json | {
        "recovery_action": "laneway clean work"
    }


@pytest.mark.parametrize("pruned", [False, extended(True)])
def test_a_deleted_lane_comes_back_with_its_files(project, pruned):
    runner = busy_runner(project)
    runner.terminate()
    shutil.rmtree(project.finish(runner)["a"]["lane"])
    if pruned:
        project.git("worktree", "prune")
    assert_carries_on(project)


# In a fresh clone


def clone_half_done(project, *options, colleague=False):
    """Land two tasks of three, and go on in a clone."""
    project.add("a")
    project.add("b", blocked_by=["a"])
    project.add("c", blocked_by=["b"], checks=["test -f a.txt -a -f c.txt"])
    project.git("add", "docs")
    project.git("commit", "--quiet", "--message", "Plan")
    first = project.run("--max-children", 2)
    if colleague:
        project.commit_to_batch({"note.txt": "mine\n"})
    project.git("clone", "--quiet", *options, project.root.as_uri(), project.folder / "clone")
    project.root = project.folder / "clone"
    return first


@pytest.mark.parametrize(
    "branch", [extended("local"), extended("origin's"), "origin's, with a person's commit"]
)
def test_a_fresh_clone_carries_on(project, branch):
    first = clone_half_done(project, colleague="person" in branch)
    tip = project.git("rev-parse", f"origin/{BRANCH}")
    if branch == "local":
        project.git("branch", BRANCH, tip)
    assert project.run(yes=False).ending == (2, "not_authorized")
    ran = project.run()
    assert (ran.status, ran.json["batch_id"]) == (0, first.json["batch_id"])
    assert (project.landed(), project.git("rev-parse", f"{BRANCH}^")) == (["a", "b", "c"], tip)
    assert [project.starts(each) for each in "abc"] == [1, 1, 1]


@pytest.mark.extended
@pytest.mark.parametrize("colleague", [False, True])
def test_a_shallow_clone_is_told_to_deepen(project, colleague):
    clone_half_done(project, "--depth=1", "--no-single-branch", colleague=colleague)
    refused = project.run()
    assert refused.ending == (2, "branch_exists")
    assert refused.json["recovery_action"].startswith("git fetch --unshallow && ")
    assert not project.state.exists()
    project.git("fetch", "--quiet", "--unshallow")
    assert (project.run().status, project.starts("a")) == (0, 1)


def test_a_fresh_clone_refuses_a_plan_that_edits_what_landed(project):
    clone_half_done(project)
    project.add("a", goal="Something else.")
    assert project.run().ending == (2, "plan_changed")
    assert project.git("branch", "--list", BRANCH) == ""


@pytest.mark.extended
def test_after_abandon_a_clone_does_not_resume_origins_branch(project):
    first = clone_half_done(project)
    assert project.laneway("abandon").status == 0
    ran = project.run()
    assert (ran.status, project.starts("a")) == (0, 2)
    assert ran.json["batch_id"] != first.json["batch_id"]


def test_a_strangers_branch_of_that_name_is_left_alone(project):
    project.add("a")
    project.git("branch", BRANCH)
    theirs = project.commit_to_batch({"theirs.txt": "x\n"})
    refused = project.run()
    assert refused.ending == (2, "branch_exists")
    assert "laneway abandon work" in refused.json["recovery_action"]
    renamed = project.laneway("abandon", "--json").json["branches"][BRANCH]
    assert (project.git("rev-parse", renamed), project.run().status) == (theirs, 0)
