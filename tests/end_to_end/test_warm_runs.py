"""Lanes and guard checkouts that serve one run after another."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.project import SLUG

pytestmark = pytest.mark.preloaded

BUILD = "test -d cache && echo warm || { mkdir cache; touch -t 200001010000 cache; echo cold; }"


@pytest.fixture
def cached(project):
    project.commit({".gitignore": "cache/\n"})
    project.configure(keep=["cache/"], reuse_lanes=True)
    return project


def cold_builds(project, slug=SLUG):
    return sum(log.read_text() == "cold\n" for log in (project.state.parent / slug).rglob("*.log"))


def run_as(project, slug, *flags):
    """The same plan, as another batch."""
    plans = project.root / "docs/initiatives"
    shutil.copy(plans / f"{SLUG}.toml", plans / f"{slug}.toml")
    return project.call(*(slug if each == SLUG else each for each in project.run_argv(*flags)))


def steward(project, command, slug=SLUG):
    return project.call("lane-steward", command, slug, "--json").json


@pytest.mark.extended
@pytest.mark.parametrize("flags", [(), ["--sandbox"]])
def test_in_a_second_batch_only_the_final_sweep_checks_from_nothing(cached, flags):
    cached.configure(keep=["cache/"], reuse_lanes=True, prove=["tests/"])
    for name in "ab":
        cached.add(name, checks=[f"{BUILD}; test -f {name}.txt"])
    assert (cached.run(*flags).status, cold_builds(cached)) == (0, 2)
    assert (run_as(cached, "next", *flags).status, cold_builds(cached, "next")) == (0, 1)

    assert [each["task_id"] for each in steward(cached, "list")] == ["b", "_guard"]
    steward(cached, "release", "next")
    released = steward(cached, "release")
    assert [(each["task_id"], each["released"]) for each in released] == [("b", True)]
    assert not list(cached.lanes.iterdir())
    assert len(cached.git("worktree", "list").splitlines()) == 1


@pytest.mark.extended
@pytest.mark.parametrize("where", ["guard_checks", "final_checks"])
def test_no_second_try_passes_on_what_the_first_left_half_made(cached, where):
    build = "test ! -e a.txt -o -e cache/out || { mkdir -p cache; touch cache/out; false; }"
    cached.configure(keep=["cache/"], repair_rounds=0, **{where: [build]})
    cached.add("a")
    ran = cached.run()
    assert (ran.status, "flaky" in ran.stderr) == (3, False)
    assert cached.landed() == []


@pytest.mark.extended
def test_a_stale_cache_turns_no_sound_commit_down(cached):
    build = "if test -e a.txt; then test ! -e cache/deps; else mkdir -p cache; touch cache/deps; fi"
    cached.configure(keep=["cache/"], guard_checks=[build], check_jobs=1)
    cached.add("a")
    assert (cached.run().status, cached.starts("a")) == (0, 1)
    assert "stale cache" in cached.laneway("report").stdout


@pytest.mark.extended
def test_a_file_that_the_agent_moved_is_newer_than_its_lanes_cache(cached):
    moves = "touch -t 199001010000 old; mkdir cache; touch -t 200001010000 cache/out; mv old a.txt"
    cached.add("a", moves, checks=["test ! -e cache/out || test a.txt -nt cache/out"])
    assert cached.run("--qa-failure-limit", 1).status == 0


@pytest.mark.extended
def test_what_a_killed_agent_left_in_a_cache_fails_no_check(cached):
    builds = "raised building || { mkdir cache; touch cache/half; raise building; wait_for never; }"
    cached.add("a", f"{builds}; touch a.txt", checks=["test ! -e cache/half"])
    runner = cached.spawn()
    cached.wait_for("building")
    runner.kill()
    cached.finish(runner)
    assert cached.run("--qa-failure-limit", 1).status == 0


@pytest.mark.extended
def test_the_checkout_of_a_killed_run_is_not_used_again_and_abandon_removes_the_rest(cached):
    wait = "case $PWD in */_guard/*) raise building; wait_for go ;; esac"
    build = f"test ! -e cache/half || exit; mkdir -p cache; touch cache/half; {wait}; rm cache/half"
    cached.add("a", checks=[cached.shell(build)])
    runner = cached.spawn()
    cached.wait_for("building")
    [guard] = [each for each in steward(cached, "release") if each["task_id"] == "_guard"]
    assert guard["detail"] == "a running batch uses it"
    os.kill(runner.pid, signal.SIGKILL)
    cached.finish(runner)
    cached.raise_flag("go")
    assert cached.run().status == 0
    assert not Path(guard["path"]).exists()
    assert cached.laneway("abandon").status == 0
    assert not list(cached.lanes.glob("*/_guard"))


def test_a_reused_lane_is_named_after_no_task(cached):
    for name in "ab":
        cached.add(name, f'basename "$PWD" > {name}.txt')
    assert (cached.run().status, cached.read("a.txt"), cached.read("b.txt")) == (0, "_lane-1", "_lane-1")
