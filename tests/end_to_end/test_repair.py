"""When a check fails after the lane: who is blamed, who repairs it, and the way on."""

import signal

import pytest

from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded


def prompt(project, task_id, attempt):
    return (project.state / f"tasks/{task_id}/attempt-{attempt}/prompt.md").read_text()


def late_caller(project, agent):
    """`caller` starts beside `rename`, and delivers after that has landed."""
    project.commit({"name": "old\n"})
    project.add("rename", "wait_for started; echo new > name", scope=["name"], checks=["grep new name"])
    project.add(
        "caller", f"raise started; eventually landed rename; {agent}", checks=["diff name caller.txt"]
    )
    project.configure(max_parallel=2, qa_failure_limit=1)


def test_an_evicted_child_repairs_on_the_new_head_with_both_trees_pinned(project):
    late_caller(project, "cp name caller.txt")
    ran = project.run()
    assert (ran.status, ran["caller"]["attempts"], project.read("caller.txt")) == (0, 2, "new")
    assert "diff name caller.txt" in prompt(project, "caller", 2)
    assert "> old" in prompt(project, "caller", 2)
    pins = project.git("for-each-ref", "--format=%(refname)", "refs/laneway/work/caller").split()
    held = {pin.partition("-")[2]: project.git("show", f"{pin}:name", f"{pin}:caller.txt") for pin in pins}
    assert held == {"before-move": "old\nold", "after-move": "new\nold"}


@pytest.mark.extended
def test_with_no_repair_round_it_parks_and_a_retry_moves_its_lane(project):
    late_caller(project, "cp name caller.txt")
    ran = project.run("--repair-rounds", 0)
    assert ran.outcomes == {"rename": "committed", "caller": "batch_integration_check_failed"}
    assert ran["caller"]["recovery_action"] == "laneway retry work caller"
    project.laneway("retry", "caller")
    assert (project.run().status, project.read("caller.txt")) == (0, "new")


@pytest.mark.extended
def test_repair_rounds_are_counted_apart_and_start_again_on_retry(project):
    project.configure(guard_checks=["test ! -f a.txt"])
    project.add("a")
    ran = project.run("--repair-rounds", 2, "--qa-failure-limit", 1)
    assert (ran["a"]["reason"], ran["a"]["attempts"]) == ("batch_integration_check_failed", 3)
    assert "in a clean checkout" in ran["a"]["detail"]
    project.laneway("retry", "a")
    assert project.run()["a"]["attempts"] == 6


@pytest.mark.extended
def test_children_that_conflict_on_a_shared_path_each_need_one_repair(project):
    project.commit({"LOG": "start\n"})
    project.configure(shared_paths=["LOG"], max_parallel=4)
    for each in "abcd":
        agent = f"""
        raise {each}; wait_for a b c d; echo > {each}.txt
        {{ grep -v '^[<=>{each}]' LOG; echo {each}; }} > "$TMPDIR/LOG"; cp "$TMPDIR/LOG" LOG"""
        project.add(each, agent)
    ran = project.run()
    assert ran.status == 0
    assert sorted(project.read("LOG").split()) == [*"abcd", "start"]
    assert sorted(child["attempts"] for child in ran.json["children"]) == [1, 2, 2, 2]


def test_a_flaky_check_is_run_once_more_and_reported(project):
    project.configure(audit="tree")  # So that its lane is not checked as its candidate.
    project.add("a", checks=[project.shell("holds || exit 0; raised once && exit; raise once; exit 1")])
    ran = project.run("--repair-rounds", 0)
    assert (ran.status, project.starts("a")) == (0, 1)
    assert "flaky check" in ran.stderr and "stale cache" not in ran.stderr


@pytest.mark.extended
def test_guard_checks_turn_down_only_the_child_that_breaks_them(project):
    project.configure(guard_checks=["! grep -l TODO *.txt"], max_parallel=2, repair_rounds=0)
    project.add("sloppy", "echo TODO > sloppy.txt")
    project.add("tidy")
    ran = project.run()
    assert ran.outcomes == {"sloppy": "batch_integration_check_failed", "tidy": "committed"}
    assert "grep -l TODO" in ran["sloppy"]["detail"]


def broken_base(project):
    project.configure(guard_checks=["test -f fixed"])
    project.add("a")
    ran = project.run()
    assert (ran.ending, project.starts("a")) == ((3, "base_broken"), 0)
    assert "test -f fixed" in ran.json["detail"]


@pytest.mark.extended
@pytest.mark.parametrize("way", ["HEAD", "HEAD, amended", "the batch", "guard_checks"])
@pytest.mark.sample(extended=2)
def test_a_broken_base_costs_nothing_and_has_ways_out(project, way):
    broken_base(project)
    if way == "the batch":
        project.commit_to_batch({"fixed": ""})
    elif way == "guard_checks":
        project.configure(guard_checks=["true"])
    else:
        if "amended" in way:
            project.git("commit", "--quiet", "--amend", "--message", "Start otherwise")
        project.commit({"fixed": ""})
    ran = project.run(yes=way == "guard_checks")
    assert (ran.status, ran.json["base_head"]) == (0, project.git("rev-parse", "main"))


@pytest.mark.extended
def test_a_kill_while_the_base_moves_to_a_fixed_head_is_harmless(project):
    broken_base(project)
    project.git("commit", "--quiet", "--amend", "--message", "Start otherwise")
    project.commit({"fixed": ""})
    kill = Tripwire("before journal batch BatchOpened #1")
    assert project.finish(project.spawn(prepare=kill)).status == -signal.SIGKILL
    assert project.run(yes=False).status == 0


@pytest.mark.extended
def test_anothers_check_that_fails_without_the_child_blames_no_child(project):
    project.add("a", checks=[project.shell("! raised outage")])
    project.add("b", "echo b > b.txt; raise outage", blocked_by=["a"])
    ran = project.run("--recheck", "all")
    assert (ran.ending, ran["b"]["state"]) == ((3, "base_broken"), "settled")
    (project.flags / "outage").unlink()
    assert (project.run(yes=False).status, project.starts("b")) == (0, 1)


def distant_breakage(project, **keys):
    project.add("a", checks=["test ! -s culprit.txt"])
    project.add("b", blocked_by=["a"])
    project.add("culprit", blocked_by=["b"], **keys)
    project.add("z", blocked_by=["culprit"])


@pytest.mark.extended
def test_the_sweep_sends_the_culprit_back_and_what_stood_on_it_follows_its_repair(project):
    distant_breakage(project)
    project.script("culprit", "if grep -q 'final sweep'; then : > culprit.txt; else echo x > culprit.txt; fi")
    ran = project.run()
    assert (ran.status, project.landed()) == (0, ["a", "b", "culprit", "z"])
    assert (project.starts("culprit"), project.starts("z")) == (2, 1)
    assert "culprit was taken off the branch" in ran.json["warnings"][0]


@pytest.mark.extended
def test_the_sweep_blames_no_commit_for_a_change_outside_the_repository(project):
    project.add("a", checks=[project.shell("! raised outage")])
    project.add("b", "echo b > b.txt; raise outage", blocked_by=["a"])
    ran = project.run()
    assert ran.ending == (3, "final_check_failed")
    assert "may lie outside the repository" in ran.json["detail"]
    (project.flags / "outage").unlink()
    assert project.run(yes=False).status == 0


@pytest.mark.extended
def test_recheck_all_stops_the_culprit_before_it_lands(project):
    distant_breakage(project)
    ran = project.run("--recheck", "all", "--repair-rounds", 0)
    assert (ran["culprit"]["reason"], project.landed()) == ("batch_integration_check_failed", ["a", "b"])


@pytest.mark.extended
def test_a_superseded_check_is_retired_in_the_guard_and_the_sweep(project):
    distant_breakage(project, supersedes=["a"])
    assert project.run("--recheck", "all").status == 0
    assert project.landed() == ["a", "b", "culprit", "z"]
