"""`sync`, `drop` and `revise`."""

import pytest

from tests.support.plans import command as descriptor_command
from tests.support.plans import version_2, write_intent
from tests.support.project import BRANCH, eventually

pytestmark = pytest.mark.preloaded
extended = pytest.mark.extended

TEAL = (
    'if grep -q teal; then echo teal >> "$LANEWAY_TASK_ID.txt"; else echo done > "$LANEWAY_TASK_ID.txt"; fi'
)


def landed(project, tasks="abc", **settings):
    project.configure(**settings)
    for task_id in tasks:
        if task_id not in project.tasks:
            project.add(task_id, TEAL)
    assert project.run().status == 0
    return project.git("rev-parse", BRANCH)


def stacked(project, **settings):
    """Each task replaces the line that the one before it wrote."""
    for before, task_id in zip(([], ["a"], ["b"]), "abc", strict=True):
        project.add(
            task_id,
            f"echo {task_id} > line; touch {task_id}.txt",
            scope=["line", f"{task_id}.txt"],
            blocked_by=before,
        )
    return landed(project, **settings)


def rebuild(project, command, *args):
    return project.laneway(command, *args, "--run", "--json")


def own_tasks(project):
    return project.git(
        "log", "--reverse", "--format=%(trailers:key=Laneway-Task,valueonly)", f"main..{BRANCH}"
    ).split()


def starts(project):
    return "".join(str(project.starts(each)) for each in project.tasks)


def assert_verifies(project):
    ran = project.laneway("audit verify")
    assert ran.status == 0, ran.stdout + ran.stderr


def on_branch(project, *commands):
    project.git("switch", "-q", BRANCH)
    for command in commands:
        project.call("sh", "-c", command)
    project.git("switch", "-q", "main")


@pytest.mark.sample(extended=1)
@pytest.mark.parametrize(
    "settings",
    [
        {"audit": "branch", "recheck": "rollup", "max_parallel": 3},
        pytest.param({"audit": "tree"}, marks=extended),
    ],
    ids=["rollups", "records in the tree"],
)
@pytest.mark.extended
def test_sync_keeps_the_order_and_a_persons_commit_and_runs_no_agent(project, settings):
    landed(project, "ab", **settings)
    mine = project.commit_to_batch({"mine.txt": "mine\n"})
    project.add("c", blocked_by=["a"])
    old = landed(project, **settings)
    subjects = project.git("log", "--format=%s %an %ad", f"main..{BRANCH}").splitlines()
    project.commit({"news.txt": "news\n"})
    assert (project.status().json["base_ref"], project.status().json["behind"]) == ("main", 1)
    assert "main has 1 new commit: laneway sync work" in project.laneway("status").stdout
    ran = rebuild(project, "sync")
    assert (ran.status, ran.json["behind"], starts(project)) == (0, 0, "111")
    now = project.git("log", "--format=%s %an %ad", f"main..{BRANCH}").splitlines()
    assert [each.split(" Tester")[0] for each in now] == [each.split(" Tester")[0] for each in subjects]
    assert project.git("log", "-1", "--format=%s %an %ad", mine) in now
    assert project.files() >= {"news.txt", "mine.txt", "a.txt", "b.txt", "c.txt"}
    assert old in project.git("for-each-ref", "refs/laneway/work/_old")
    assert project.status().json == ran.json
    assert project.call("lane-steward", "release", "work").status == 0
    assert not any(child["lane"] for child in project.status().json["children"])
    assert_verifies(project)


@extended
def test_sync_with_nothing_to_do_changes_no_commit_and_a_new_style_changes_all(project):
    old = landed(project, audit="tree")
    assert rebuild(project, "sync").json["head"] == old
    project.configure(audit="branch", commit_subject="feat: {goal}")
    project.laneway("sync")
    assert project.run().status == 0
    assert project.git("diff", "--name-only", "main", BRANCH).split() == ["a.txt", "b.txt", "c.txt"]
    assert project.git("log", "-1", "--format=%s", BRANCH).startswith("feat: Write c.txt")
    assert starts(project) == "111"
    assert_verifies(project)


@extended
@pytest.mark.parametrize("audit", ["tree", "branch"])
@pytest.mark.parametrize("how", ["merge --no-ff -m Merge {b}", "cherry-pick {a} {b}", "merge --squash {b}"])
@pytest.mark.sample(extended=1)
def test_sync_knows_what_main_has_taken_even_if_main_went_on_to_change_it(project, how, audit):
    stacked(project, audit=audit)
    commits = {task_id: project.status()[task_id]["commit"] for task_id in "ab"}
    project.commit({"news.txt": "news\n"})
    project.git(*how.format(**commits).split())
    project.git("commit", "-q", "--allow-empty", "-m", "Take some of it")
    project.commit({"a.txt": "changed since\n"})
    ran = rebuild(project, "sync")
    assert (ran.status, own_tasks(project), starts(project)) == (0, ["c"], "111")
    assert [(ran[each]["state"], ran[each]["commit"]) for each in "ab"] == [("committed", None)] * 2
    assert (project.read("line"), project.read("a.txt")) == ("c", "changed since")
    assert_verifies(project)
    assert project.laneway("report", "--format", "markdown").status == 0
    project.git("clone", "-q", ".", clone := project.folder / "clone")
    project.root = clone
    project.save_plan()
    project.configure(audit=audit)
    assert (project.run().status, starts(project)) == (0, "111")


@extended
def test_sync_takes_a_branch_that_a_person_has_rebased_and_checks_what_they_changed(project):
    project.add("c", checks=["test -s c.txt"])
    landed(project, audit="branch", max_parallel=1)
    project.commit({"news.txt": "news\n"})
    last = project.landed()[-1]
    on_branch(project, "git rebase -q main", f"echo by hand > {last}.txt; git commit -qa --amend --no-edit")
    assert "laneway sync work" in project.run().json["recovery_action"]
    ran = rebuild(project, "sync")
    assert (ran.status, project.read(f"{last}.txt"), starts(project)) == (0, "by hand", "111")
    assert_verifies(project)


@extended
def test_a_persons_commit_that_conflicts_waits_for_them(project):
    landed(project, "a")
    mine = project.commit_to_batch({"README.md": "Mine.\n"})
    project.add("b")
    landed(project, "ab")
    project.commit({"README.md": "Theirs.\n"})
    ran = rebuild(project, "sync")
    assert (ran.ending, own_tasks(project)) == ((3, "commit_not_carried"), ["a", "b"])
    assert f"git cherry-pick {mine[:12]}" in ran.json["recovery_action"]
    on_branch(project, f"git cherry-pick {mine}; echo Both. > README.md; git commit -qa --no-edit")
    assert (project.run().status, project.read("README.md")) == (0, "Both.")
    assert rebuild(project, "drop", project.git("rev-parse", BRANCH)).status == 0
    assert project.read("README.md") == "Theirs."


@pytest.mark.parametrize("recheck", ["affected", pytest.param("rollup", marks=extended)])
@pytest.mark.extended
def test_a_commit_that_needs_a_revised_one_waits_for_it_and_is_not_blamed(project, recheck):
    project.add("a", TEAL)
    project.add("b", checks=["test -f a.txt && test -f b.txt"])
    landed(project, recheck=recheck)
    ran = rebuild(project, "revise", "a", "--note", "In teal.")
    assert (ran.status, project.read("a.txt").split(), starts(project)) == (0, ["done", "teal"], "211")
    assert sorted(project.landed()) == ["a", "b", "c"] and "changed no file" not in ran.stderr
    assert_verifies(project)


@pytest.mark.extended
def test_a_revision_that_changes_nothing_does_not_land_in_silence(project):
    landed(project, "ab")
    project.commit({"news.txt": "news\n"})
    project.laneway("sync")
    ran = rebuild(project, "revise", "a", "--note", "In a colour that its agent does not know.")
    assert (ran.status, starts(project)) == (0, "21")
    report = project.laneway("report", "--format", "markdown").stdout
    assert report.count("changed no file") == report.count("a was sent back to be revised") == 1


@extended
def test_while_a_revision_is_parked_no_advice_loses_what_stood_on_it(project):
    project.add("a")
    project.add("b", blocked_by=["a"])
    landed(project, "ab")
    project.commit_to_batch({"a.txt": "mine\n"})
    project.script("a", 'echo "Which?" > "$LANEWAY_QUESTION_FILE"')
    ran = rebuild(project, "revise", "a", "--note", "Again.")
    assert ran.ending == (3, "commit_not_carried") and "before it: a." in ran.json["recovery_action"]
    assert "had landed: b" in project.laneway("drop", "a", "--json").json["recovery_action"]
    assert "about to land again" in project.laneway("revise", "b", "--note", "Too.").stderr
    project.script("a", "true")
    project.laneway("retry", "a", "--note", "That.")
    assert (project.run().status, project.read("a.txt"), project.starts("b")) == (0, "mine", 1)


@extended
def test_a_floor_that_sync_brings_needs_an_approval_and_no_agent(project):
    landed(project, "a", reviewer_command="echo '{\"findings\": []}'")
    floor = '{"contract": "assurance_kernel/risk_floor/v1", "critical": {"paths": ["a.txt"]}}'
    project.commit({".imm/risk-floor.json": floor})
    ran = rebuild(project, "sync")
    assert ran.outcomes == {"a": "critical_risk"} and "not in force" not in ran.stderr
    project.laneway("approve", "a")
    assert (project.run().status, starts(project)) == (0, "1")


@extended
def test_only_a_task_under_revision_may_be_edited(project):
    landed(project, "ab")
    project.add("a", TEAL, goal="Write a.txt in teal.")
    assert "laneway revise work a" in project.run().json["recovery_action"]
    assert project.laneway("revise", "a").status == 0
    assert (project.run().status, project.read("a.txt").split(), starts(project)) == (
        0,
        ["done", "teal"],
        "21",
    )


@extended
def test_a_dropped_task_comes_back_with_its_dependents_and_no_agent(project):
    stacked(project)
    refused = project.laneway("drop", "a")
    assert (refused.status, "b, c" in refused.stderr) == (2, True)
    ran = rebuild(project, "drop", "a", "--with-dependents")
    assert (ran.status, set(ran.outcomes.values()), project.landed()) == (0, {"skipped"}, [])
    project.laneway("retry", "a")
    assert (project.run().status, project.landed(), starts(project)) == (0, ["a", "b", "c"], "111")


@extended
def test_a_dropped_task_may_leave_the_plan(project):
    landed(project)
    project.laneway("drop", "b")
    del project.tasks["b"]
    project.save_plan()
    assert (project.run().status, project.landed()) == (0, ["a", "c"])


@pytest.mark.extended
def test_a_rebuild_during_a_run_disturbs_no_agent(project):
    project.add("a", TEAL)
    project.add("b")
    project.add("slow", "raise busy; wait_for go; echo slow > slow.txt", blocked_by=["a", "b"])
    runner = project.spawn("--max-parallel", 2)
    project.wait_for("busy")
    project.commit({"news.txt": "news\n"})
    project.laneway("sync")
    project.laneway("revise", "a", "--note", "In teal.")
    eventually(lambda: "teal" in project.call("git", "show", f"{BRANCH}:a.txt").stdout)
    project.raise_flag("go")
    assert (project.finish(runner).status, starts(project)) == (0, "211")
    assert project.files() >= {"news.txt", "a.txt", "b.txt", "slow.txt"}
    assert_verifies(project)


@extended
def test_a_running_dependent_of_a_dropped_task_does_not_land(project):
    project.add("a")
    project.add("slow", "raise busy; wait_for go; echo slow > slow.txt", blocked_by=["a"])
    runner = project.spawn()
    project.wait_for("busy")
    project.laneway("drop", "a")
    eventually(lambda: not project.landed())
    project.raise_flag("go")
    ran = project.finish(runner)
    assert (ran.status, ran.outcomes, project.landed()) == (0, {"a": "skipped", "slow": "skipped"}, [])


@extended
def test_a_request_that_does_not_fit_names_the_command_that_does(project):
    project.add("parked", "exit 1")
    project.add("a")
    project.run("--qa-failure-limit", 1)
    for command, advice in {
        "retry a": "laneway revise work a",
        "skip a": "laneway drop work a",
        "drop parked": "laneway skip work parked",
        "revise parked": "laneway retry work parked --note",
        "revise a": "Pass --note",
        "sync nowhere": "laneway sync work main",
        f"sync {BRANCH}": "laneway sync work main",
    }.items():
        ran = project.laneway(*command.split(), "--json")
        assert (ran.ending, advice in ran.json["recovery_action"]) == ((2, "invalid_request"), True), command


@extended
def test_a_task_that_immune_brain_has_done_needs_no_agent_if_its_checks_agree(project):
    carrier = "# Work\n"
    for task_id, needs in (("done", "nothing"), ("undone", "nothing"), ("next", "done")):
        check = version_2(descriptor_command("test", "-f", f"{task_id}.txt", timeout_ms=60_000))
        write_intent(
            project.root, task_id, check, folder="docs/plans" if task_id == "next" else "docs/plans/archive"
        )
        project.script(task_id, f"touch {task_id}.txt")
        carrier += f"\n## {task_id}: Do it\n\nTasks:\n- {task_id}\n\nBlocked by:\n- {needs}\n"
    project.commit({"docs/initiatives/work.md": carrier, "done.txt": ""})
    ran = project.run()
    assert (ran.status, sorted(project.landed())) == (0, ["next", "undone"]), ran.json["detail"]
    assert (ran["done"]["state"], ran["done"]["commit"], project.starts("done")) == ("committed", None, 0)
    assert_verifies(project)


@extended
def test_a_clone_leaves_out_a_dropped_task_but_not_one_that_has_landed_since(project):
    landed(project, "ab")
    project.laneway("drop", "a")
    project.laneway("drop", "b", "--run")
    project.laneway("retry", "b")
    project.run()
    project.git("clone", "-q", ".", clone := project.folder / "clone")
    project.root = clone
    project.save_plan()
    ran = project.run()
    assert (ran["a"]["state"], ran["b"]["state"], project.starts("a")) == ("skipped", "committed", 1)
