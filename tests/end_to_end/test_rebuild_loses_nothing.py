"""A rebuild leaves out only what the base certainly has, says so, and forgets no check."""

import pytest

from tests.end_to_end.test_rebuild import (
    TEAL,
    assert_verifies,
    extended,
    landed,
    on_branch,
    own_tasks,
    rebuild,
    stacked,
    starts,
)
from tests.support.project import BRANCH, eventually

pytestmark = pytest.mark.preloaded

HANDLERS = "def read():\n    load()\n    show()\n\n\ndef delete():\n    find()\n    remove()\n"


def guarded(name):
    return HANDLERS.replace(f"def {name}():\n", f"def {name}():\n    authorize()\n")


def said(ran):
    return " ".join(ran.stderr.split())


def on_main(project, script):
    ran = project.call("sh", "-c", script)
    assert ran.status == 0, ran.stdout + ran.stderr


def squash(project, commit=BRANCH):
    on_main(project, f"git merge -q --squash {commit} && git commit -qm Squash")


@pytest.mark.parametrize("whose", ["task", pytest.param("person", marks=extended)])
def test_the_same_line_in_another_place_on_main_is_another_change(project, whose):
    project.commit({"api.py": HANDLERS})
    if whose == "task":
        project.write({"../guarded": guarded("delete")})
        project.add("a", f"cp {project.root}/../guarded api.py", scope=["api.py"], checks=["true"])
    landed(project, "a")
    if whose == "person":
        project.commit_to_batch({"api.py": guarded("delete")})
    project.commit({"api.py": guarded("read")})
    ran = rebuild(project, "sync")
    assert (ran.status, project.read("api.py").count("authorize"), starts(project)) == (0, 2, "1")
    assert "new base" not in said(ran)


@extended
def test_a_squash_is_known_with_more_in_it_and_after_main_has_changed_its_lines(project):
    stacked(project)
    mine = project.commit_to_batch({"mine.txt": "mine\n"}, "Add mine")
    on_main(project, f"git merge -q --squash {BRANCH} && touch more && git add more && git commit -qm All")
    project.commit({"line": "newer\n", "mine.txt": "newer\n"})
    ran = rebuild(project, "sync")
    assert (ran.status, ran.json["head"], starts(project)) == (0, project.git("rev-parse", "main"), "111")
    assert f"""same change: a, b, c, a person's commit {mine[:12]} ("Add mine")""" in said(ran)


@extended
def test_a_squash_of_a_side_branch_does_not_stand_for_the_tasks_beside_it(project):
    landed(project, max_parallel=1)
    project.git("switch", "-qc", "side", project.status()["a"]["commit"])
    project.commit({"theirs.txt": "theirs\n"})
    on_branch(project, "git merge -q --no-edit side")
    squash(project, "side")
    assert (rebuild(project, "sync").status, own_tasks(project)) == (0, ["b", "c"])


@extended
def test_a_pick_whose_conflict_was_resolved_is_known_by_its_trailer(project):
    landed(project, "a")
    project.commit({"a.txt": "main\n"})
    on_main(project, f"git cherry-pick {BRANCH}; echo both > a.txt; git commit -qa --no-edit")
    assert (rebuild(project, "sync").status, project.read("a.txt"), starts(project)) == (0, "both", "1")


@extended
def test_a_trailer_does_not_stand_for_what_its_commit_lacks(project):
    project.add("a", "echo a > a.txt; echo more > more.txt", scope=["a.txt", "more.txt"])
    landed(project, "a")
    on_main(project, f"git cherry-pick {BRANCH} && git rm -q more.txt && git commit -q --amend --no-edit")
    ran = rebuild(project, "sync")
    assert (ran.status, project.read("more.txt"), starts(project)) == (0, "more", "1")
    assert "part of the change of a too, in a.txt." in said(ran)


@extended
def test_a_pick_from_before_a_revision_does_not_stand_for_the_revision(project):
    project.add("a", TEAL)
    landed(project, "a")
    project.commit({"news.txt": "news\n"})
    project.git("cherry-pick", BRANCH)
    assert rebuild(project, "revise", "a", "--note", "In teal.").status == 0
    project.script("a", "printf 'done\\nteal\\n' > a.txt")
    assert (rebuild(project, "sync").status, project.read("a.txt").split()) == (0, ["done", "teal"])


@extended
@pytest.mark.parametrize("syncs_between", [False, True])
def test_a_task_that_main_takes_out_of_a_squash_amid_other_work_lands_again(project, syncs_between):
    landed(project, "ab")
    squash(project)
    if syncs_between:
        assert (rebuild(project, "sync").status, own_tasks(project)) == (0, [])
    on_main(project, "git rm -q a.txt && touch more && git add more && git commit -qm Tidy")
    ran = rebuild(project, "sync")
    assert (ran.status, own_tasks(project), starts(project)) == (0, ["a"], "11")
    assert "had the change of a, and" in said(ran)
    assert_verifies(project)


@extended
def test_a_revert_that_main_has_reverted_takes_nothing_out(project):
    stacked(project)
    squash(project)
    on_main(project, "git revert --no-edit HEAD && git revert --no-edit HEAD")
    project.commit({"line": "newer\n"})
    assert (rebuild(project, "sync").status, own_tasks(project), starts(project)) == (0, [], "111")


@extended
def test_a_version_bump_that_main_has_made_too_is_named(project):
    project.commit({"setup.cfg": "version = 1\n\n\n\nname = x\n"})
    bump = r"printf 'version = 2\n\n\n\nname = y\n' > setup.cfg"
    project.add("a", bump, scope=["setup.cfg"], checks=["true"])
    landed(project, "a")
    project.commit({"setup.cfg": "version = 2\n\n\n\nname = x\n"})
    ran = rebuild(project, "sync")
    assert (ran.status, own_tasks(project)) == (0, ["a"])
    assert "part of the change of a too, in setup.cfg." in said(ran)


@extended
def test_a_persons_commit_that_a_drop_makes_empty_is_named(project):
    project.add("a", "echo Changed. > README.md", scope=["README.md"], checks=["true"])
    before = (project.root / "README.md").read_text()
    landed(project, "a")
    mine = project.commit_to_batch({"README.md": before}, "Put it back")
    ran = rebuild(project, "drop", "a")
    assert (ran.status, f'{mine[:12]} ("Put it back") is left out' in said(ran)) == (0, True)


@extended
def test_a_persons_commit_is_not_taken_for_another_with_its_subject_and_date(project):
    project.env["GIT_AUTHOR_DATE"] = "2026-01-01T00:00:00Z"
    project.commit({"api.py": HANDLERS})
    landed(project, "a")
    project.commit_to_batch({"api.py": guarded("read")}, "Fix")
    landed(project, "ab")
    second = project.commit_to_batch({"api.py": guarded("read").replace("remove", "mine")}, "Fix")
    project.commit({"api.py": HANDLERS.replace("remove", "theirs")})
    ran = rebuild(project, "sync")
    assert (ran.ending, second[:12] in ran.json["detail"]) == ((3, "commit_not_carried"), True)


@pytest.mark.parametrize(
    ("recheck", "reason"),
    [("affected", "final_check_failed"), pytest.param("all", "base_broken", marks=extended)],
)
@pytest.mark.extended
def test_a_check_that_main_fails_counts_until_its_task_leaves_the_plan(project, recheck, reason):
    project.add("a")
    project.add("b", blocked_by=["a"])
    landed(project, "ab", recheck=recheck)
    project.git("cherry-pick", project.status()["a"]["commit"])
    on_main(project, "git mv a.txt renamed.txt && git commit -qm Rename")
    ran = rebuild(project, "sync")
    assert (ran.status != 0, ran.json["reason"], "remove a from the plan" in said(ran)) == (
        True,
        reason,
        True,
    )
    assert reason == "base_broken" or "remove a from the plan" in ran.json["recovery_action"]
    del project.tasks["a"]
    project.add("b")
    assert (project.run().status, own_tasks(project), "a.txt" in project.files()) == (0, ["b"], False)
    assert starts(project) == "1"


@extended
def test_a_clone_holds_the_branch_to_the_checks_of_a_task_that_main_has(project):
    landed(project, "ab", max_parallel=1)
    squash(project, project.status()["a"]["commit"])
    assert rebuild(project, "sync").status == 0
    project.git("clone", "-q", "--no-local", ".", clone := project.folder / "clone")
    project.root = clone
    project.save_plan()
    project.configure()
    project.add("c", "git rm -q a.txt; touch c.txt", scope=["a.txt", "c.txt"])
    assert (project.run().status, "a.txt" in project.files()) == (3, True)


NEEDS_FIX = "test -f t.txt && { test ! -f breaks.txt || test -f fixes.txt; }"


@extended
def test_after_a_drop_a_commit_must_pass_the_check_that_it_left_to_its_rollup(project):
    hold = "if test ! -f breaks.txt && raised t-done; then raise busy; wait_for go; fi"
    project.add(
        "t",
        "wait_for b; wait_for f; touch t.txt",
        checks=[project.shell(f"{hold}; raise t-done; {NEEDS_FIX}")],
    )
    project.add("breaks", "raise b; wait_for busy; touch breaks.txt")
    project.add("fixes", "raise f; wait_for second; touch fixes.txt")
    project.configure(recheck="rollup", max_parallel=3, audit="tree")  # So that the queue checks `t` too.
    runner = project.spawn()
    project.wait_for("busy")
    eventually(lambda: project.status()["breaks"]["state"] == "settled")
    project.raise_flag("second")
    eventually(lambda: project.status()["fixes"]["state"] == "settled")
    project.raise_flag("go")
    assert (project.finish(runner).status, project.landed()) == (0, ["t", "breaks", "fixes"])
    ran = rebuild(project, "drop", "fixes")
    assert (project.landed(), ran["breaks"]["state"]) == (["t"], "needs_human")


@extended
def test_after_a_drop_a_commit_must_pass_the_check_that_was_suspended(project):
    project.add("t", "wait_for began; touch t.txt", checks=["test -f t.txt && ! ls *.bad"])
    project.add("late", "raise began; wait_for go; touch late.bad", scope=["late.bad"], checks=["true"])
    runner = project.spawn("--max-parallel", 2)
    eventually(lambda: project.call("git", "cat-file", "-e", f"{BRANCH}:t.txt").status == 0)
    mine = project.commit_to_batch({"mine.bad": ""})
    project.raise_flag("go")
    assert (project.finish(runner).ending, project.landed()) == ((3, "final_check_failed"), ["t", "late"])
    ran = rebuild(project, "drop", mine)
    assert (project.landed(), ran["late"]["state"]) == (["t"], "needs_human")


@extended
def test_after_a_sync_a_commit_must_pass_the_check_whose_inputs_it_had_not_changed(project):
    check = {"run": "test ! -f news.txt || test ! -f b.txt", "inputs": ["a.txt", "news.txt"]}
    project.add("a", checks=[check])
    landed(project, "ab", recheck="all", max_parallel=1)
    project.commit({"news.txt": "news\n"})
    ran = rebuild(project, "sync")
    assert (own_tasks(project), ran["b"]["state"]) == (["a"], "needs_human")
