"""What people and agents do to the batch branch, between runs and during one."""

import re
import shlex
import shutil

import pytest

from tests.support.cases import extended
from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded

both_times = pytest.mark.parametrize("when", [extended("between runs"), "during a run"])


def interfere(project, when, action):
    """Do `action` once `a` has landed: with no runner, or while the guard checks `b`. Then let `b` go on."""
    project.add("a")
    check = 'if holds b; then raise checking; wait_for go; git rev-parse HEAD >> "$FLAGS/passed"; fi'
    project.add("b", blocked_by=["a"], checks=[project.shell(check)])
    if when == "between runs":
        assert project.run("--max-children", 1).status == 4
        action(project)
        project.raise_flag("go")
        return project.run(yes=False)
    runner = project.spawn()
    project.wait_for("checking")
    action(project)
    project.raise_flag("go")
    return project.finish(runner)


def follow(project, ran):
    """Run the git command that the report recommends, and then the batch."""
    command = re.search(r"`(git [^`]+)`", ran.json["recovery_action"])[1]
    project.git(*shlex.split(command)[1:])
    return project.run(yes=False)


@both_times
def test_a_persons_commit_is_adopted_and_what_follows_is_checked_on_it(project, when):
    ran = interfere(project, when, lambda project: project.commit_to_batch({"note.txt": "mine\n"}))
    assert (ran.status, project.starts("b")) == (0, 1)
    assert project.git("log", "-1", "--format=%s", f"{BRANCH}^") == "Add a colleague's change"
    assert ran.json["head"] in (project.flags / "passed").read_text().split()
    assert "adopted a person's commit" in ran.stderr


def merge_main(project):
    project.commit({"news.txt": "from main\n"})
    project.git("switch", "--quiet", BRANCH)
    project.git("merge", "--quiet", "--no-edit", "main")
    project.git("switch", "--quiet", "-")


@pytest.mark.extended
def test_a_merge_of_main_is_adopted(project):
    assert interfere(project, "between runs", merge_main).status == 0
    assert {"a.txt", "b.txt", "news.txt"} <= project.files()


def reset(project):
    project.git("branch", "--force", BRANCH, "main")


def delete(project):
    project.git("branch", "--delete", "--force", BRANCH)


def forge(project):
    trailers = f"Immune-Brain-Batch: {project.status().json['batch_id']}\nLaneway-Task: b"
    project.commit_to_batch({"b.txt": "forged\n"}, f"imm(b): Write b.txt.\n\n{trailers}")


@both_times
@pytest.mark.parametrize(
    ("action", "words"),
    [
        (reset, "does not descend"),
        extended(delete, "was deleted"),
        (forge, "bears this batch's trailer, but"),
    ],
)
@pytest.mark.sample(plain=1, extended=2)
def test_a_broken_lineage_moves_nothing_and_says_how_to_fix_it(project, when, action, words):
    left = []

    def action_and_look(project):
        action(project)
        left.append(project.git("for-each-ref", f"refs/heads/{BRANCH}"))

    ran = interfere(project, when, action_and_look)
    assert ran.ending == (3, "batch_head_lineage_broken")
    assert words in ran.json["detail"]
    assert ran["b"]["commit"] is None
    assert [project.git("for-each-ref", f"refs/heads/{BRANCH}")] == left
    assert follow(project, ran).status == 0
    assert (project.landed(), project.read("b.txt"), project.starts("b")) == (["a", "b"], "b", 1)


def test_an_unconfined_agent_cannot_land_its_own_commit(project):
    reach = f'real_git fetch -q "$PWD" HEAD:{BRANCH}'
    project.add(
        "a", f"echo a > a.txt; git add a.txt; git commit -qm Done; git branch -f {BRANCH} HEAD; {reach}"
    )
    during = project.run("--no-confine")
    between = project.run()
    for ran in (during, between):
        assert ran.ending == (3, "batch_head_lineage_broken")
        assert "an agent's unchecked work" in ran.json["detail"]
    assert (follow(project, between).status, project.landed()) == (0, ["a"])


# During a run, the guard first waits some seconds for the person to leave.
@pytest.mark.parametrize("when", ["between runs", extended("during a run")])
def test_a_checked_out_branch_is_not_moved_under_its_work_tree(project, when):
    ran = interfere(project, when, lambda project: project.git("switch", "--quiet", BRANCH))
    assert ran.ending == (3, "batch_branch_checked_out")
    assert (project.landed(), project.git("status", "--porcelain", "--untracked-files=no")) == (["a"], "")
    assert project.laneway("abandon", "--json").json["reason"] == "batch_branch_checked_out"
    assert (follow(project, ran).status, project.starts("b")) == (0, 1)


@pytest.mark.extended
def test_a_deleted_worktree_of_the_branch_is_to_be_pruned(project):
    def visit(project):
        project.git("worktree", "add", "--quiet", project.folder / "visit", BRANCH)
        shutil.rmtree(project.folder / "visit")

    ran = interfere(project, "between runs", visit)
    assert ran.ending == (3, "batch_branch_checked_out")
    assert follow(project, ran).status == 0


@pytest.mark.extended
def test_a_persons_commit_on_a_finished_batch_is_swept(project):
    project.add("a")
    assert project.run().status == 0
    project.git("switch", "--quiet", BRANCH)
    project.git("rm", "--quiet", "a.txt")
    project.git("commit", "--quiet", "--message", "Tidy")
    ran = project.run(yes=False)
    assert ran.ending == (3, "final_check_failed")
    assert ran.json["detail"].startswith(f"{project.git('rev-parse', BRANCH)[:12]} (no task of this plan)")
