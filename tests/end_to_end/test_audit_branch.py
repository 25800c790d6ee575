"""A batch with `audit = "branch"`, through the commands."""

import contextlib

import pytest

from integration_guard.audit_branch import fetch_command
from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, SLUG
from tests.support.tripwire import Tripwire
from tests.support.worktrees import shell

pytestmark = [pytest.mark.preloaded, pytest.mark.extended]

AUDIT = f"imm-audit/{SLUG}"


def plan(project):
    project.configure(audit="branch")
    project.add("a")
    project.add("b", blocked_by=["a"])


def test_a_clone_says_what_to_fetch_and_then_resumes_verifies_and_checks(tmp_path):
    origin, clone = (
        PreloadedProject(tmp_path / name, init_options=["--object-format=sha256"]) for name in ("one", "two")
    )
    with contextlib.closing(origin), contextlib.closing(clone):
        plan(origin)
        origin.run("--max-children", 1)
        clone.git("remote", "add", "--track", BRANCH, "--track", "main", "--fetch", "origin", origin.root)
        clone.git("reset", "--hard", "origin/main")
        plan(clone)
        for ran in (clone.run(), clone.laneway("check"), clone.laneway("audit verify")):
            assert ran.status in (1, 2) and fetch_command(SLUG) in ran.stdout + ran.stderr
        shell(clone, fetch_command(SLUG))
        assert len(clone.laneway("check", "--json").json["checks"]) == 1
        assert clone.run().ending == (0, None) and (clone.starts("a"), clone.landed()) == (0, ["a", "b"])
        clone.git("push", "--quiet", "origin", AUDIT, BRANCH)
        assert origin.laneway("audit verify").status == 0


def test_abandon_puts_the_records_aside_with_the_commits(project):
    plan(project)
    project.run("--max-children", 1)
    renamed = project.laneway("abandon", "--json").json["branches"]
    assert renamed[AUDIT] == renamed[BRANCH].replace("/batch", "/audit")
    assert project.run().ending == (0, None) and project.starts("a") == 2
    for ref in (BRANCH, renamed[BRANCH]):
        assert project.laneway("audit verify", ref).status == 0


def test_a_batch_that_was_squashed_and_deleted_is_still_complete(project):
    plan(project)
    project.run()
    shell(project, f"git merge -q --squash {BRANCH}; git commit -qm Squashed; git branch -qD {BRANCH}")
    status = project.status().json
    assert status["state"] == "completed" and "Its work is in main" in status["detail"]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_on_either_side_of_the_record_lands_each_task_once(project, moment):
    plan(project)
    assert project.finish(project.spawn(prepare=Tripwire(f"{moment} git repo update-ref #2"))).status < 0
    assert project.landed() == [] and bool(project.git("branch", "--list", AUDIT)) == (moment == "after")
    assert project.run().ending == (0, None) and project.laneway("audit verify").status == 0
    assert (project.landed(), project.starts("a")) == (["a", "b"], 1)
