"""`laneway land`."""

import os
import signal

import pytest

from coordinator.actions.land import land as offer
from coordinator.refusal import Refusal
from lanes import objections
from tests.support.project import BRANCH, SLUG, eventually
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded
extended = pytest.mark.extended


def branch(project, name, *commits):
    project.git("switch", "-qc", name, "main")
    for number, files in enumerate(commits, 1):
        project.commit(files, f"{name} {number}")
    project.git("switch", "-q", "main")


def land(project, *names):
    return project.laneway("land", *names, "--run", "--json")


def subjects(project):
    return project.git("log", "--reverse", "--first-parent", "--format=%s", f"main..{BRANCH}").splitlines()


def three_branches(project):
    project.configure(guard_checks=["test ! -f bad"], max_parallel=2, lanes_dir=str(project.lanes))
    branch(project, "one", {"one": "1\n"}, {"one": "2\n"})
    branch(project, "bad", {"fine": ""}, {"bad": ""})
    branch(project, "two", {"two": "1\n"}, {"two": "2\n"}, {"two": "1\n"})


LANDED = ["one 1", "one 2", "two 1", "two 2", "two 3"]


@pytest.mark.extended
def test_each_branch_lands_whole_or_is_named_with_its_cause(project):
    three_branches(project)
    ran = land(project, "one", "bad", "two")
    assert (ran.ending, subjects(project)) == ((3, "branch_not_landed"), LANDED)
    assert "bad did not land: " in ran.json["detail"] and "test ! -f bad" in ran.json["detail"]
    assert project.git("rev-parse", f"{BRANCH}~3") == project.git("rev-parse", "one")
    assert (land(project, "one", "two").status, subjects(project)) == (0, LANDED)


@extended
def test_a_branch_that_conflicts_is_named_and_one_with_a_merge_is_merged(project):
    branch(project, "first", {"README.md": "First.\n"})
    branch(project, "second", {"README.md": "Second.\n"})
    ran = land(project, "first", "second")
    assert (ran.status, "conflicts in README.md" in ran.json["detail"]) == (3, True)
    project.call(
        "sh", "-c", "git switch -q second; git merge first; echo Both. > README.md; git commit -qam Both"
    )
    project.git("switch", "-q", "main")
    assert (land(project, "second").status, project.read("README.md")) == (0, "Both.")


@extended
def test_a_plan_may_follow_and_the_branches_survive_a_sync(project):
    branch(project, "one", {"one": ""})
    assert land(project, "one").status == 0
    project.add("a")
    assert project.run(yes=False).ending == (2, "plan_changed")
    assert project.run().status == 0
    project.commit({"news": ""})
    assert project.laneway("sync", "--run").status == 0
    assert project.files() >= {"one", "a.txt", "news"}
    assert project.laneway("audit verify").status == 0


@extended
def test_a_running_batch_takes_a_branch_in(project):
    project.add("a", "raise busy; wait_for go; touch a.txt")
    branch(project, "one", {"one": ""})
    runner = project.spawn("--recheck", "rollup")
    project.wait_for("busy")
    assert project.laneway("land", "one").status == 0
    eventually(lambda: "one" in project.files())
    project.raise_flag("go")
    assert (project.finish(runner).status, project.landed()) == (0, ["a"])


@extended
def test_a_branch_lands_whole_again_after_its_commit_was_dropped(project):
    branch(project, "feature", {"one": ""})
    land(project, "feature")
    assert project.laneway("drop", project.git("rev-parse", BRANCH), "--run").status == 0
    project.git("switch", "-q", "feature")
    project.commit({"two": ""})
    project.git("switch", "-q", "main")
    assert (land(project, "feature").status, project.files()) == (0, {"README.md", "one", "two"})


@extended
def test_a_branch_must_pass_the_checks_of_a_task_that_main_has_merged(project):
    project.add("a", checks=["test -f a.txt -a ! -f veto"])
    project.run()
    project.git("merge", "-q", BRANCH)
    project.laneway("sync", "--run")
    branch(project, "bad", {"veto": ""})
    assert (land(project, "bad").ending, "veto" in project.files()) == ((3, "branch_not_landed"), False)


@extended
def test_a_branch_does_not_land_on_a_check_that_passes_by_rewriting_it(project):
    project.configure(guard_checks=["test ! -f messy || echo tidy > messy"])
    branch(project, "feature", {"messy": "messy\n"})
    assert land(project, "feature").ending == (3, "branch_not_landed")


@pytest.mark.parametrize("name", ["nowhere", "main"])
def test_a_name_with_nothing_to_land_begins_no_batch(project, name):
    assert (land(project, name).ending, project.state.exists()) == ((2, "invalid_request"), False)


def crash_and_resume(project, point, survey=None):
    three_branches(project)
    command = "laneway", "land", SLUG, "one", "bad", "two", "--run", "--json"
    first = project.finish(project.start(*command, prepare=Tripwire(point, survey=survey)))
    ran = project.call(*command)
    assert (ran.ending, subjects(project)) == ((3, "branch_not_landed"), LANDED), point
    project.git("fsck", "--no-dangling")
    return first.status == -signal.SIGKILL


@extended
@pytest.mark.parametrize("number", [1, 2])
def test_a_kill_between_the_landing_and_the_journal_lands_nothing_twice(project, number):
    assert crash_and_resume(project, f"before journal batch CommitsLanded #{number}")


@pytest.mark.timeout(0)
def test_every_step(request, project, tmp_path):
    if not request.config.getoption("--every-crash-point"):
        pytest.skip("takes minutes: pass --every-crash-point")
    crash_and_resume(project, None, tmp_path / "points")
    points, missed = (tmp_path / "points").read_text().splitlines(), []
    for place, point in enumerate(points):
        other = type(project)(tmp_path / f"kill-{place}")
        try:
            missed += [] if crash_and_resume(other, point) else [point]
        finally:
            other.close()
    print(f"Killed and resumed at {len(points) - len(missed)} of {len(points)} points. Not reached: {missed}")
    assert len(missed) < len(points) / 5


def test_a_branch_that_breaks_setup_does_not_land_although_there_is_no_check(project):
    project.commit({"setup.sh": "true\n"})
    project.configure(setup="sh setup.sh", lanes_dir=str(project.lanes))
    branch(project, "bad", {"setup.sh": "false\n"})
    assert (land(project, "bad").ending, subjects(project)) == ((3, "branch_not_landed"), [])


def test_a_branch_that_has_ever_held_too_large_a_file_is_refused(project, monkeypatch):
    branch(project, "large", {"data": "x" * (2**20 + 1)}, {"data": ""})
    monkeypatch.setattr(objections, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(os, "environ", project.env)
    with pytest.raises(Refusal, match="more than 1 MiB, which is too large to push: data in"):
        offer(SLUG, ["large"], cwd=project.root)


@extended
def test_a_tag_with_the_name_of_a_branch_is_not_taken_for_it(project):
    project.configure(lanes_dir=str(project.lanes))
    branch(project, "one", {"one": "1\n"}, {"one": "2\n"})
    project.git("tag", "one", "one~")
    project.git("tag", "main")
    land(project, "one")
    project.commit({"later": ""})
    assert project.laneway("sync", "--run").status == 0
    assert project.read("one") == "2" and "later" in project.files()
