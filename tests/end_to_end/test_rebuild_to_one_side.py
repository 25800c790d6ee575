"""A rebuild moves the branch once, keeps the order, and takes out only a task's broken commit."""

import pytest

from tests.end_to_end.test_rebuild import assert_verifies, extended, landed, own_tasks, rebuild, starts
from tests.support.project import BRANCH
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded

RESOLVES = (
    "me=$LANEWAY_TASK_ID; if grep -qs main $me.txt; then raise $me; wait_for {}; fi; echo $me > $me.txt"
)


def moves(project):
    return project.git("reflog", "--format=%H", BRANCH, "--").split()


@pytest.mark.extended
def test_a_red_main_leaves_the_branch_and_pays_no_agent_for_a_conflict(project):
    old = landed(project, "ab", guard_checks=["test ! -f red"])
    base = project.git("rev-parse", "main")
    project.commit({"red": "", "b.txt": "main\n"})
    ran = rebuild(project, "sync")
    assert (ran.ending, ran.json["head"], ran.json["base_head"]) == ((3, "base_broken"), old, base)
    status = project.status().json
    assert (moves(project)[0], status["head"]) == (old, old)
    shown = [(task["state"], task["commit"]) for task in status["children"]]
    assert shown == [("committed", project.git("rev-parse", name)) for name in (f"{old}~", old)]
    assert (rebuild(project, "sync", base).status, project.landed(), starts(project)) == (0, ["a", "b"], "11")


@extended
def test_a_red_main_that_has_all_the_tasks_is_not_moved_to(project):
    old = landed(project, "a", guard_checks=["test ! -f red"])
    project.git("merge", "-q", BRANCH)
    project.commit({"red": ""})
    assert (rebuild(project, "sync").ending, moves(project)[0]) == ((3, "base_broken"), old)


@pytest.mark.extended
def test_conflicts_are_repaired_side_by_side_and_land_in_their_old_places_with_one_move(project):
    project.add("a", RESOLVES.format("c"))
    project.add("b")
    project.add("c", f"test -f b.txt; {RESOLVES.format('a')}")
    old = landed(project)
    project.commit({"a.txt": "main\n", "c.txt": "main\n"})
    project.laneway("sync")
    ran = project.run("--max-parallel", 2)
    assert (ran.status, own_tasks(project), starts(project)) == (0, ["a", "b", "c"], "212")
    assert moves(project)[:2] == [ran.json["head"], old]
    assert_verifies(project)


@extended
def test_a_commit_that_a_person_adds_during_a_rebuild_is_carried(project):
    project.add("a", checks=[project.shell("if raised slow; then raise busy; wait_for go; fi")])
    landed(project, "ab")
    project.commit({"news.txt": ""})
    project.laneway("sync")
    project.raise_flag("slow")
    runner = project.spawn()
    project.wait_for("busy")
    project.commit_to_batch({"mine.txt": ""})
    project.raise_flag("go")
    assert project.finish(runner).status == 0
    assert project.files() >= {"news.txt", "mine.txt", "a.txt", "b.txt"}


@extended
@pytest.mark.parametrize("whose", ["task", "person"])
def test_the_prompt_names_whose_lines_must_not_come_back(project, whose):
    project.commit({"list": "core\n"})
    project.add("first", "echo first >> list; touch first.txt", scope=["list", "first.txt"])
    landed(project, "")
    name = project.commit_to_batch({"list": "core\nfirst\nmine\n"}) if whose == "person" else "first"
    project.add(
        "last",
        'cat > "$FLAGS/prompt"; sed -i.x "/^[<=>]/d" list; rm list.x; echo last >> list',
        scope=["list"],
        checks=["true"],
    )
    landed(project, "")
    rebuild(project, "drop", name)
    [line] = [line for line in (project.flags / "prompt").read_text().splitlines() if "was dropped" in line]
    assert line.startswith(f"- {name[:12]}")


@pytest.mark.extended
def test_every_task_that_the_sweep_finds_broken_leaves_the_branch(project):
    project.configure(final_checks=["test ! -f b.txt", "test ! -f d.txt"], repair_rounds=0)
    for task_id in "abcd":
        project.add(task_id)
    ran = project.run()
    assert (ran.ending, project.landed(), starts(project)) == ((3, "children_parked"), ["a", "c"], "1111")
    assert {ran[task_id]["reason"] for task_id in "bd"} == {"batch_integration_check_failed"}
    assert_verifies(project)


@extended
def test_a_broken_commit_stays_if_a_persons_commit_stands_on_it(project):
    landed(project, "a", repair_rounds=0)
    mine = project.commit_to_batch({"a.txt": "mine\n"})
    project.configure(repair_rounds=0, final_checks=["test ! -f a.txt"])
    ran = project.run()
    assert (ran.ending, moves(project)[0]) == ((3, "commit_not_carried"), mine)
    assert "laneway sync work" in ran.json["recovery_action"]
    assert (rebuild(project, "sync").ending, project.landed()) == ((3, "commit_not_carried"), [])


def coin(file, failing="0"):
    toss = 'echo >> "$FLAGS/tosses"; toss=$(($(wc -l < "$FLAGS/tosses") % 4))'
    return f"test ! -f {file} || {{ {toss}; case $toss in {failing}) false;; esac; }}"


@extended
@pytest.mark.parametrize("failing", ["0", "2|3|0"], ids=["now and then", "several times in a row"])
@pytest.mark.sample(extended=1)
def test_a_check_that_fails_at_random_is_charged_only_to_the_task_that_brought_it(project, failing):
    project.configure(guard_checks=[coin("b.txt", failing)])
    for task_id in "abcdef":
        project.add(task_id)
    ran = project.run()
    assert (project.landed(), starts(project)) == (list("acdef"), "121111")
    assert "fails at random" in ran["b"]["detail"]


@extended
def test_a_check_that_fails_at_random_on_the_base_is_charged_to_nobody(project):
    suite = coin("README.md", "1|2")
    project.configure(guard_checks=[suite])
    for task_id in "abc":
        project.add(task_id, checks=[suite])
    ran = project.run()
    assert (ran.status, starts(project)) == (0, "111")
    assert any("traced to no task" in text for text in ran.json["warnings"])


@extended
def test_an_amend_during_a_rebuild_does_not_undo_a_drop(project):
    landed(project, "abc", max_parallel=1)
    project.commit_to_batch({"mine": ""})
    project.laneway("drop", "b")
    project.finish(project.spawn(prepare=Tripwire("after journal batch RebuildStarted #1")))
    amended = project.git("commit-tree", f"{BRANCH}^{{tree}}", "-p", f"{BRANCH}~", "-m", "Better words")
    project.git("branch", "--force", BRANCH, amended)
    assert project.run().ending == (3, "batch_head_lineage_broken")
    assert (rebuild(project, "sync").status, project.landed()) == (0, ["a", "c"])
    assert "mine" in project.files()


@extended
def test_a_task_that_is_revised_by_its_text_runs_although_main_has_its_old_change(project):
    landed(project, "a")
    project.git("merge", "-q", BRANCH)
    project.add("a", "echo new > a.txt", goal="Do it differently.")
    project.laneway("revise", "a")
    project.laneway("sync")
    assert (project.run().status, project.read("a.txt")) == (0, "new")
