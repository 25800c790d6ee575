import os
import signal
from pathlib import Path

import pytest

from tests.support.project import BRANCH, eventually

pytestmark = pytest.mark.preloaded


def results(ran):
    return {each["command"]: (each["task_ids"], each["passed"]) for each in ran.json["checks"]}


@pytest.mark.extended
def test_the_landed_checks_run_on_the_batch_merged_with_a_newer_main(project):
    project.write({".env": "KEY=1\n"})
    needs = "test -f .env -a -f deps"
    project.configure(setup="test ! -e broken && touch deps", copy=[".env"], guard_checks=[needs])
    project.add("old", checks=["test ! -f new.txt"])
    project.add("new", blocked_by=["old"], supersedes=["old"], checks=["test -f new.txt", "test ! -f clash"])
    project.add("twin", blocked_by=["new"], checks=["test -f new.txt"])
    project.add("parked", checks=["false"])
    assert "No task of work has landed" in project.laneway("check", "HEAD").stderr
    project.run("--qa-failure-limit", 1)
    ran = project.laneway("check", "--json")
    assert (ran.status, ran.json["commit"]) == (0, project.git("rev-parse", BRANCH))
    assert results(ran) == {
        "test -f new.txt": (["new", "twin"], True),
        "test ! -f clash": (["new"], True),
        needs: ([], True),
    }

    project.commit({"clash": ""})
    project.git("merge", "--no-edit", BRANCH)
    ran = project.laneway("check", "HEAD")
    assert ran.status == 1 and "FAILED  new: test ! -f clash\n    The check" in ran.stdout
    assert ran.stdout.splitlines()[-1] == f"Failed on HEAD ({project.git('rev-parse', 'HEAD')[:12]}): 1 of 3."
    assert Path(ran.stdout.partition("Log: ")[2].splitlines()[0]).is_file()
    project.commit({"broken": ""})
    ran = project.laneway("check", "HEAD")
    assert ran.status == 1 and "Set-up fails on HEAD" in ran.stdout
    assert "names no commit" in project.laneway("check", "nowhere").stderr
    project.add("twin", blocked_by=["new"], checks=["true"])
    assert project.laneway("check", "--json").ending == (2, "plan_changed")


@pytest.mark.extended
def test_a_fresh_clone_needs_the_plan_and_the_batchs_commits_and_no_more(project):
    first_time_fails = project.shell("! raised shaky || { rm $FLAGS/shaky; false; }")
    project.add("a", checks=["test -f a.txt", first_time_fails])
    project.git("add", "docs")
    project.git("commit", "--message", "Plan")
    project.run()
    project.git("branch", "merged", BRANCH)
    clone, shallow = project.folder / "clone", project.folder / "shallow"
    project.git("clone", "--quiet", project.root, clone)
    project.git("clone", "--quiet", "--depth=1", "--branch=merged", project.root.as_uri(), shallow)
    project.raise_flag("shaky")
    ran = project.laneway("check", cwd=clone / "docs")
    assert ran.status == 0 and "flaky   a: " in ran.stdout and f"origin/{BRANCH}" in ran.stdout
    assert project.laneway("check", "HEAD", cwd=clone).status == 1
    assert "git fetch origin imm-audit/work" in project.laneway("check", "HEAD", cwd=shallow).stderr
    project.git("-C", shallow, "fetch", "--quiet", "origin", "imm-audit/work:refs/heads/imm-audit/work")
    assert project.laneway("check", "HEAD", cwd=shallow).status == 0
    assert not (clone / ".git/laneway").exists()


@pytest.mark.extended
def test_it_disturbs_no_batch_and_no_other_check_and_clears_up_however_it_ends(project):
    hold = project.shell('[ -z "$HOLD" ] || { raise "$HOLD"; wait_for never; }')
    project.add("a", checks=[hold])
    project.add("b", "raise working; wait_for go; echo b > b.txt", blocked_by=["a"])
    runner = project.spawn()
    project.wait_for("working")
    held = {}
    for name in ("killed", "stopped"):
        project.env["HOLD"] = name
        held[name] = project.start("laneway", "check", "work")
        project.wait_for(name)
    del project.env["HOLD"]
    assert project.laneway("check").status == 0
    assert all(process.is_alive() for process in held.values())
    os.kill(held["stopped"].pid, signal.SIGINT)
    assert project.finish(held["stopped"]).status == 130
    held["killed"].kill()
    project.finish(held["killed"])

    project.raise_flag("go")
    assert (project.finish(runner).ending, project.starts("b")) == ((0, None), 1)
    eventually(lambda: not project.processes())
    assert project.git("worktree", "list").count("_scratch") == 1
    assert project.laneway("check").status == 0
    assert "_scratch" not in project.git("worktree", "list")


def test_a_check_that_changes_a_tracked_file_is_pointed_out(project):
    project.add("a", checks=["test ! -f unformatted || echo fixed > unformatted"])
    project.run()
    project.commit_to_batch({"unformatted": "broken\n"})
    ran = project.laneway("check")
    assert ran.status == 0 and "changed unformatted." in ran.stdout
