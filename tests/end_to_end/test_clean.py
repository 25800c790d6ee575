"""`laneway clean`, and what `status` says of a merged batch."""

import shlex
from pathlib import Path

import pytest

from coordinator.actions.clean import clean
from tests.support.project import BRANCH, SLUG

pytestmark = pytest.mark.preloaded
CLEAN = f"laneway clean {SLUG}"


def traces(project):
    refs = project.git("for-each-ref", "--format=%(refname)", "refs/heads", "refs/laneway").split()
    return refs, len(project.git("worktree", "list").splitlines()), project.state.exists()


def squash(project):
    project.git("merge", "--quiet", "--squash", BRANCH)
    project.git("commit", "--quiet", "--message", "All of it")


def refusal(project):
    before, ran = traces(project), project.laneway("clean", "--yes", "--json")
    assert ran.status == 2 and traces(project) == before
    return ran.json["detail"]


@pytest.mark.extended
def test_only_a_batch_that_main_has_in_full_is_removed(project, monkeypatch):
    project.add("a")
    project.add("b", blocked_by=["a"])
    lane = Path(project.run()["b"]["lane"])
    project.git("merge", "--quiet", f"{BRANCH}^")
    assert "b.txt" in refusal(project) and project.status().json["recovery_action"] is None
    squash(project)
    said = project.laneway("status").stdout
    assert CLEAN in said and "laneway sync" not in said and "git merge" not in said
    assert project.status().json["recovery_action"] == project.run().json["recovery_action"] == CLEAN
    assert all(CLEAN in project.laneway("report", "--format", kind).stdout for kind in ("html", "markdown"))
    assert project.laneway("clean", "--json").ending == (2, "not_authorized")
    (lane / "mine.txt").write_text("Mine.")
    assert "mine.txt" in refusal(project)
    (lane / "mine.txt").unlink()

    theirs = project.git("commit-tree", "-p", BRANCH, "-m", "Theirs", f"{BRANCH}^^^{{tree}}")
    project.git("update-ref", f"refs/remotes/origin/{BRANCH}", BRANCH)
    project.git("update-ref", f"refs/remotes/origin/imm-stack/{SLUG}/b", theirs)
    project.git("branch", f"{BRANCH}-2")
    rename = Path.rename

    def killed_at_the_state(path, target):
        if path == project.state:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", killed_at_the_state)
    with pytest.raises(KeyboardInterrupt):
        clean(SLUG, lambda _: None, cwd=project.root)
    assert project.laneway("clean", "--yes").stdout.endswith(f"git push origin --delete {BRANCH}\n")
    assert traces(project) == ([f"refs/heads/{BRANCH}-2", "refs/heads/main"], 1, False)
    assert len(project.git("branch", "--remotes").split()) == 2 and not lane.parent.exists()
    assert project.laneway("clean", "--yes").status == 0


@pytest.mark.extended
def test_a_revert_and_the_work_of_a_skipped_task_keep_the_batch(project):
    project.add("a")
    project.add("b", checks=["false"])
    project.run("--qa-failure-limit", 1)
    project.git("merge", "--quiet", BRANCH)
    project.git("revert", "--no-edit", "HEAD")
    assert "main lacks" in refusal(project)
    project.git("reset", "--quiet", "--hard", "HEAD^")
    project.laneway("skip", "b")
    assert f"imm-lane/{SLUG}/b has work" in refusal(project)
    project.git("branch", "kept", f"imm-lane/{SLUG}/b")
    ran = project.laneway("clean", "--yes")
    assert ran.status == 0, ran.stderr
    assert traces(project) == (["refs/heads/kept", "refs/heads/main"], 1, False)


@pytest.mark.extended
def test_a_persons_commit_must_be_merged_too_and_a_sync_changes_nothing(project):
    project.add("a")
    project.run()
    squash(project)
    project.commit_to_batch({"theirs.txt": "Theirs.\n"}, "A late fix")
    assert "A late fix" in refusal(project) and f"Next: {CLEAN}" not in project.laneway("status").stdout
    project.git("cherry-pick", BRANCH)
    project.laneway("sync")
    assert project.run().status == 0 and f"Next: {CLEAN}" in project.laneway("status").stdout
    ran = project.laneway("clean", "--yes")
    assert ran.status == 0, ran.stderr
    assert traces(project) == (["refs/heads/main"], 1, False)


@pytest.mark.extended
@pytest.mark.parametrize("pushed", ["nothing", "some", "all"])
@pytest.mark.sample(extended=2)
def test_audit_records_that_no_remote_has_can_be_fetched_back(project, pushed):
    project.add("a")
    project.add("b", blocked_by=["a"])
    project.run()
    project.git("merge", "--quiet", BRANCH)
    audit = f"imm-audit/{SLUG}"
    if pushed != "nothing":
        project.git("update-ref", f"refs/remotes/origin/{audit}", audit + "^" * (pushed == "some"))
    said = project.laneway("clean", "--yes").stdout
    project.git("gc", "--quiet", "--prune=now")
    restoring = [shlex.split(line) for line in said.splitlines() if line.startswith("  git fetch")]
    assert len(restoring) == (pushed != "all") and traces(project) == (["refs/heads/main"], 1, False)
    for command in restoring:
        project.git(*command[1:])
    assert project.laneway("audit verify", "main").status == 0


@pytest.mark.extended
def test_an_agents_own_tick_is_no_work_that_keeps_its_lane(project):
    project.commit({"TODO.md": "- [ ] Tea\n"})
    project.add("a", "echo '- [x] Tea' > TODO.md; touch a.txt")
    project.tasks["a"]["ticks"] = ["Tea"]
    project.save_plan()
    plan = project.root / f"docs/initiatives/{SLUG}.toml"
    plan.write_text(f'task_list = "TODO.md"\n{plan.read_text()}')
    assert (project.run().status, project.read("TODO.md")) == (0, "- [x] Tea")
    squash(project)
    ran = project.laneway("clean", "--yes")
    assert ran.status == 0, ran.stderr
