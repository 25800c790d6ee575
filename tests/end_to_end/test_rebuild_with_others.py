"""Rebuilds, together with the other features and with what people do in git."""

import tomllib

import pytest

from tests.end_to_end.test_rebuild import (
    TEAL,
    assert_verifies,
    landed,
    on_branch,
    own_tasks,
    rebuild,
    stacked,
    starts,
)
from tests.support.project import BRANCH

pytestmark = [pytest.mark.preloaded, pytest.mark.extended]


def commit_of(project, task_id):
    return project.status()[task_id]["commit"]


def reverted(project):
    ran = project.laneway("audit verify", "--json")
    assert ran.status == 0, ran.stdout
    return [each["task_id"] for each in ran.json["commits"] if each["reverted"]]


def test_an_edit_that_two_tasks_made_stays_when_one_is_dropped(project):
    for task_id, wait in (("a", "wait_for began"), ("b", "raise began; eventually landed a")):
        project.add(task_id, f"{wait}; echo Both. > README.md; touch {task_id}.txt")
    landed(project, "ab", shared_paths=["README.md"], max_parallel=2)
    assert (rebuild(project, "drop", "a").status, starts(project)) == (0, "11")
    assert (project.read("README.md"), own_tasks(project)) == ("Both.", ["b"])
    assert_verifies(project)


def test_a_dropped_tasks_line_leaves_the_changelog(project):
    project.commit({"CHANGES": "Changes\n"})
    for task_id in "abc":
        project.add(task_id, f"echo {task_id} >> CHANGES; touch {task_id}.txt")
    landed(project, union_paths=["CHANGES"], max_parallel=1)
    assert (rebuild(project, "drop", "a").status, starts(project)) == (0, "111")
    assert project.read("CHANGES").split() == ["Changes", "b", "c"]
    assert_verifies(project)


@pytest.mark.parametrize("how", ["--squash", "--no-ff"])
def test_the_changelog_is_still_joined_once_main_has_merged_the_first_task(project, how):
    project.commit({"CHANGES": "Changes\n"})
    for task_id, wait in (("a", "wait_for began"), ("b", "raise began; eventually landed a")):
        project.add(task_id, f"{wait}; echo {task_id} >> CHANGES; touch {task_id}.txt")
    landed(project, "ab", union_paths=["CHANGES"], max_parallel=2)
    project.git("merge", how, "--no-commit", commit_of(project, "a"))
    project.git("commit", "-m", "Add a (#1)")
    assert (rebuild(project, "sync").status, starts(project)) == (0, "11")
    assert project.read("CHANGES").split() == ["Changes", "a", "b"]
    assert_verifies(project)


def test_a_pick_of_one_task_is_not_taken_for_another_with_its_subject(project):
    project.env["GIT_AUTHOR_DATE"] = "2026-01-01T00:00:00Z"
    for task_id in "ab":
        project.add(task_id, subject="Use built-in generics")
    landed(project, "ab")
    project.commit({"news.txt": "news\n"})
    project.git("cherry-pick", commit_of(project, "a"))
    assert (rebuild(project, "sync").status, own_tasks(project)) == (0, ["b"])


@pytest.mark.parametrize(
    ("take", "revert", "audit"),
    [
        ("cherry-pick {a}", "HEAD", "tree"),
        ("merge --no-ff -m Merge {b}", "-m1 HEAD", "tree"),
        ("merge --no-ff -m Merge {b}", "{a}", "branch"),
        ("merge --squash {b}", "HEAD", "branch"),
    ],
)
@pytest.mark.sample(extended=2)
def test_what_main_took_and_reverted_lands_again(project, take, revert, audit):
    landed(project, "ab", audit=audit, max_parallel=1)
    commits = {task_id: commit_of(project, task_id) for task_id in "ab"}
    project.commit({"news.txt": "news\n"})
    project.git(*take.format(**commits).split())
    project.call("git", "commit", "-qm", "Squash")
    project.git("revert", "--no-edit", *revert.format(**commits).split())
    ran = rebuild(project, "sync")
    assert (ran.status, project.files() >= {"a.txt", "b.txt"}, starts(project)) == (0, True, "11")
    assert_verifies(project)


def test_a_squash_from_before_a_drop_does_not_stand_for_a_later_task(project):
    landed(project, max_parallel=1)
    project.git("merge", "--squash", commit_of(project, "b"))
    project.git("commit", "-qm", "Squash")
    assert rebuild(project, "drop", "b").status == 0
    assert (rebuild(project, "sync").status, own_tasks(project), starts(project)) == (0, ["c"], "111")


@pytest.mark.sample(extended=1)
@pytest.mark.parametrize("audit", ["tree", "branch"])
def test_a_squash_after_a_merge_of_main_has_the_whole_batch_and_more_can_follow(project, audit):
    stacked(project, audit=audit)
    project.commit({"news.txt": "news\n"})
    on_branch(project, "git merge -q --no-edit main")
    project.git("merge", "--squash", BRANCH)
    project.git("commit", "-q", "--no-edit")
    assert (rebuild(project, "sync").status, own_tasks(project), starts(project)) == (0, [], "111")
    assert "no commit of its own" in project.laneway("audit verify", "--json").json["detail"]
    project.add("d", blocked_by=["c"])
    assert (project.run().status, own_tasks(project)) == (0, ["d"])
    assert_verifies(project)


@pytest.mark.parametrize(
    "merge", ["git merge -q --no-edit side", "git reset -q --hard side; git merge -q --no-edit @{1}"]
)
def test_a_colleagues_branch_off_the_batch_is_carried_without_the_old_commits(project, merge):
    landed(project, max_parallel=1)
    project.git("switch", "-qc", "side", commit_of(project, "a"))
    project.commit({"theirs.txt": "theirs\n"}, "Add theirs")
    on_branch(project, merge)
    ran = rebuild(project, "drop", "a")
    assert (ran.status, own_tasks(project)) == (0, ["b", "c"]), ran.json["detail"]
    assert project.files() == {"README.md", "b.txt", "c.txt", "theirs.txt"}
    assert "Add theirs" in project.git("log", "--format=%s", BRANCH)
    assert_verifies(project)


def test_a_persons_change_of_white_space_alone_is_kept(project):
    landed(project, "a", audit="branch")
    on_branch(project, "echo '    done' > a.txt; git commit -qa --amend --no-edit")
    assert (rebuild(project, "sync").status, project.read("a.txt"), starts(project)) == (0, "    done", "1")
    assert_verifies(project)


@pytest.mark.parametrize(
    ("audit", "then"),
    [("branch", "true"), ("tree", "git revert --no-edit HEAD"), ("tree", "git cherry-pick HEAD~2")],
)
@pytest.mark.sample(extended=2)
def test_a_persons_revert_means_the_same_after_a_sync(project, audit, then):
    project.add("a", checks=["true"])
    landed(project, "ab", audit=audit, max_parallel=1)
    on_branch(project, "git revert --no-edit HEAD~", then)
    before = reverted(project), "a.txt" in project.files()
    project.commit({"news.txt": "news\n"})
    ran = rebuild(project, "sync")
    assert ran.status == 0, ran.json["detail"]
    assert (reverted(project), "a.txt" in project.files()) == before


def test_the_commit_that_sync_named_outlasts_git_gc(project):
    landed(project, "a")
    project.commit({"news.txt": "news\n"})
    project.laneway("sync")
    project.git("commit", "-q", "--amend", "-m", "Reworded")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    assert (project.run().status, "news.txt" in project.files()) == (0, True)


def test_a_red_main_names_the_way_back(project):
    landed(project, "ab", guard_checks=["test ! -f red"])
    green = project.git("rev-parse", "main")
    project.commit({"red": ""})
    ran = rebuild(project, "sync")
    assert (ran.json["reason"], "laneway sync work" in ran.json["recovery_action"]) == ("base_broken", True)
    assert (rebuild(project, "sync", green).status, len(own_tasks(project)), starts(project)) == (0, 2, "11")


def test_a_clone_without_the_records_does_not_start_a_merged_batch_again(project):
    landed(project, "a", audit="branch")
    project.git("merge", "-q", BRANCH)
    project.git("clone", "-q", "--no-local", ".", clone := project.folder / "clone")
    project.root = clone
    project.git("branch", "-qrd", "origin/imm-audit/work")
    project.save_plan()
    ran = project.run()
    assert (ran.status, starts(project)) == (2, "1")
    assert "git fetch origin imm-audit/work" in ran.json["recovery_action"]


def test_ticks_follow_a_drop_and_a_list_that_main_has_edited(project):
    items = "".join(f"- [ ] Write `{each}.txt`\n" for each in "abc")
    project.commit({"TODO.md": f"# Work\n\n{items}"})
    assert project.call("laneway", "import", "TODO.md", "--slug", "work", "--check", "true").status == 0
    ids = [t["id"] for t in tomllib.loads((project.root / "docs/initiatives/work.toml").read_text())["task"]]
    for task_id, name in zip(ids, "abc", strict=True):
        project.script(task_id, f"touch {name}.txt")
    project.configure(audit="branch")
    assert project.run().status == 0
    project.commit({"TODO.md": f"# Work\n\n- [ ] New\n{items.replace('[ ]', '[x]', 1)}"})
    assert rebuild(project, "sync").status == 0
    assert rebuild(project, "drop", ids[2]).status == 0
    assert [line[3] for line in project.read("TODO.md").splitlines()[2:]] == [" ", "x", "x", " "]
    assert_verifies(project)


def test_superseded_checks_stay_retired_and_come_back_with_a_drop(project):
    project.add("a", TEAL)
    project.add("b", "mv a.txt b.txt", scope=["a.txt", "b.txt"], supersedes=["a"], blocked_by=["a"])
    landed(project, "ab", reuse_lanes=True)
    ran = rebuild(project, "revise", "a", "--note", "In teal.")
    assert (ran.status, project.read("b.txt").split(), starts(project)) == (0, ["done", "teal"], "21")
    assert_verifies(project)
    assert (rebuild(project, "drop", "b").status, "a.txt" in project.files()) == (0, True)
    project.laneway("retry", "b")
    assert project.run().status == 0
    project.git("merge", "-q", BRANCH)
    ran = rebuild(project, "sync")
    assert (ran.status, "fails its check" in ran.stderr) == (0, False)


def test_a_clone_with_released_lanes_revises_a_task_that_grew(project):
    project.add("a", f"{TEAL}; echo more >> grown.txt")
    settings = {"audit": "branch", "grow_into": ["grown.txt"], "reuse_lanes": True, "recheck": "rollup"}
    landed(project, **settings)
    project.git("clone", "-q", "--no-local", ".", clone := project.folder / "clone")
    project.root = clone
    project.save_plan()
    project.configure(**settings)
    assert project.run().status == 0
    ran = rebuild(project, "revise", "a", "--note", "In teal.")
    assert (ran.status, ran["a"]["grown"], starts(project)) == (0, ["grown.txt"], "211")
    assert_verifies(project)
    assert project.laneway("abandon").status == 0
    assert (project.run().status, starts(project)) == (0, "322")


def test_what_a_merge_of_main_changed_by_hand_is_carried_and_its_resolutions_are_named(project):
    landed(project, "ab")
    project.commit({"a.txt": "main\n"})
    on_branch(project, "git merge main; echo both | tee a.txt >> b.txt; git commit -qam Merge")
    project.commit({"news.txt": "news\n"})
    ran = rebuild(project, "sync")
    assert (ran.status, project.read("b.txt").split(), starts(project)) == (0, ["done", "both"], "21")
    assert "resolved the conflicts in a.txt" in " ".join(ran.stderr.split())
    assert not project.git("log", "--merges", BRANCH)
    assert_verifies(project)


def test_a_task_that_main_has_may_leave_the_plan(project):
    landed(project, "ab")
    project.git("merge", "-q", BRANCH)
    assert rebuild(project, "sync").status == 0
    project.add("a", goal="Write it again.")
    assert project.run().json["recovery_action"].startswith("Put them back")
    del project.tasks["a"]
    project.add("c")
    assert project.run().status == 0
    project.commit({"news.txt": "news\n"})
    assert (rebuild(project, "sync").outcomes, own_tasks(project)) == (
        dict.fromkeys("bc", "committed"),
        ["c"],
    )
    assert project.laneway("check").status == 0


def test_a_branch_of_immune_brains_is_not_said_to_lack_records(project):
    project.git("branch", BRANCH)
    project.commit_to_batch({"x": ""}, "Do it\n\nImmune-Brain-Batch: 20260101-abcd")
    project.add("a")
    ran = project.run()
    assert (ran.status, "git fetch" in ran.json["recovery_action"]) == (2, False)


@pytest.mark.parametrize(("deed", "task_id"), [("skip", "a"), ("skip", "b"), ("edit", "a"), ("remove", "a")])
@pytest.mark.sample(extended=2)
def test_what_a_person_decides_during_a_replay_holds(project, deed, task_id):
    """`a` is with the guard, and `b` waits behind it."""
    project.add("a", TEAL, checks=[project.shell("if raised slow; then raise busy; wait_for go; fi")])
    landed(project, "ab", max_parallel=1)
    project.commit({"news.txt": "news\n"})
    project.laneway("sync")
    project.raise_flag("slow")
    runner = project.spawn()
    project.wait_for("busy")
    if deed == "skip":
        assert project.laneway("skip", task_id).status == 0
    else:
        task = project.tasks.pop(task_id)
        project.tasks |= {task_id: task | {"goal": "Write it in teal."}} if deed == "edit" else {}
        project.save_plan()
        assert project.laneway("apply", "--yes").status == 0
    project.raise_flag("go")
    assert project.finish(runner).status == 0
    assert project.call("git", "show", f"{BRANCH}:{task_id}.txt").stdout == "done\nteal\n" * (deed == "edit")
    assert_verifies(project)
