"""`status` tells of the branch as it is now, and agrees with what the next run finds."""

import pytest

from tests.support.cases import extended
from tests.support.project import BRANCH
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded


def told(ran):
    return [ran.json[key] for key in ("state", "reason", "detail", "recovery_action", "head")]


@pytest.fixture
def completed(project):
    project.add("a")
    return project.run()


@pytest.mark.parametrize("deed", [("-f", BRANCH, "main"), extended(("-D", BRANCH))], ids=["reset", "deleted"])
def test_a_broken_branch_shows_at_once_and_so_does_putting_it_back(project, completed, deed):
    project.git("branch", *deed)
    broken = project.status()
    assert broken.ending == (0, "batch_head_lineage_broken")
    assert "git merge" not in project.laneway("status").stdout
    assert told(broken) == told(project.run())
    project.git("branch", "-f", BRANCH, completed.json["head"])
    assert project.status().json == completed.json


@pytest.mark.parametrize("how", [extended("--ff-only"), "--squash"])
def test_a_branch_that_was_merged_and_deleted_is_not_broken(project, completed, how):
    project.git("merge", "--quiet", how, BRANCH)
    project.git("commit", "--quiet", "--allow-empty", "--message", "Merge")
    project.git("branch", "-D", BRANCH)
    text = project.laneway("status").stdout
    assert "work: completed" in text and "Its work is in main." in text and "git merge" not in text


@pytest.mark.extended
def test_a_persons_commit_is_the_head_and_is_not_called_checked(project, completed):
    tip = project.commit_to_batch({"note.txt": "mine\n"})
    state, _, detail, action, head = told(project.status())
    assert (state, action, head) == ("completed", "laneway run work", tip)
    assert "that no run has checked" in detail and detail in project.laneway("report").stdout
    assert told(project.run()) == told(project.status()) == ["completed", None, None, None, tip]


@pytest.mark.extended
def test_a_failed_sweep_is_not_held_against_the_fix(project):
    project.add("a", checks=["test ! -f broken.txt -o -f fix.txt"])
    project.run()
    project.commit_to_batch({"broken.txt": ""})
    assert project.run().json["reason"] == project.status().json["reason"] == "final_check_failed"
    project.commit_to_batch({"fix.txt": ""})
    now = project.status().json
    assert (now["reason"], now["recovery_action"]) == (None, "laneway run work")


def test_a_checkout_of_the_branch_shows_only_while_it_lasts(project):
    project.add("a")
    stopped = project.run("--max-children", 0)
    project.git("switch", "--quiet", BRANCH)
    assert project.status().json["reason"] == "batch_branch_checked_out"
    assert told(project.status()) == told(project.run())
    project.git("switch", "--quiet", "main")
    assert told(project.status()) == told(stopped)


@pytest.mark.extended
def test_a_landing_that_a_kill_kept_from_the_journal_shows(project):
    project.add("a")
    project.finish(project.spawn(prepare=Tripwire("before journal a TaskLanded #1")))
    before, now = project.laneway("status", "--events").stdout, project.status()
    tip = project.git("rev-parse", BRANCH)
    assert (now.json["state"], now.json["head"], now["a"]["commit"]) == ("interrupted", tip, tip)
    assert "a.txt" in project.laneway("report", "--format", "html").stdout
    assert "child_landed" not in before and project.laneway("status", "--events").stdout == before
