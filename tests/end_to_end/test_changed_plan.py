"""A plan that changes between two runs of its batch."""

from pathlib import Path

import pytest

from tests.support.cases import extended

pytestmark = pytest.mark.preloaded


def remove(project, task_id):
    del project.tasks[task_id]
    project.save_plan()


@pytest.mark.extended
def test_a_change_is_named_and_needs_authorizing(project):
    project.add("landed")
    project.add("edited", "echo work >> edited.txt", checks=["false"])
    project.add("removed", "echo work > removed.txt", checks=["false"])
    first = project.run("--qa-failure-limit", 1)
    project.add("new", blocked_by=["landed"])
    project.add("edited", "echo more >> edited.txt")
    remove(project, "removed")
    refused = project.run(yes=False)
    assert refused.ending == (2, "plan_changed")
    assert refused.json["detail"].endswith("New: new. Edited: edited. Removed: removed.")
    assert project.status().json == first.json
    digest = refused.json["recovery_action"].partition("--approve-digest ")[2].split()[0]
    ran = project.run("--approve-digest", digest, yes=False)
    assert ran.outcomes == dict.fromkeys(("landed", "edited", "new"), "committed")
    assert (project.read("edited.txt"), project.starts("landed")) == ("work\nmore", 1)
    assert Path(first["removed"]["lane"], "removed.txt").exists()


def test_a_changed_command_in_the_settings_needs_authorizing(project):
    project.add("a")
    project.run("--max-children", 0)
    project.configure(setup="true")
    refused = project.run(yes=False)
    assert (refused.ending, refused.json["detail"][:9]) == ((2, "plan_changed"), "A setting")


def test_a_widened_scope_keeps_the_files_and_withdraws_the_objection(project):
    project.add("a", "echo a > a.txt; echo needed > extra.txt")
    assert project.run("--qa-failure-limit", 1).outcomes == {"a": "scope_escape"}
    project.add("a", '! grep -i "outside the task" "$LANEWAY_PROMPT_FILE"', scope=["a.txt", "extra.txt"])
    assert (project.run().status, project.read("extra.txt")) == (0, "needed")


def test_an_edit_voids_the_evidence_of_a_child_that_had_passed(project):
    project.configure(audit="tree")  # So that its lane is not checked as its candidate.
    project.add("a", checks=[project.shell("if holds; then raise checking; sleep 600; fi")])
    runner = project.spawn()
    project.wait_for("checking")
    runner.terminate()
    assert project.finish(runner)["a"]["state"] == "settled"
    project.add("a", "true", checks=["grep -q other a.txt"])
    assert (project.run().outcomes, project.landed()) == ({"a": "qa_failed"}, [])


def test_a_landed_task_can_be_neither_edited_nor_dropped(project):
    project.add("a")
    project.add("b")
    first = project.run("--max-children", 1)
    for change in (lambda: project.add("a", goal="Something else."), lambda: remove(project, "a")):
        change()
        refused = project.run()
        assert refused.ending == (2, "plan_changed")
        assert refused.json["detail"].endswith("changes or drops them: a")
    assert project.status().json == first.json


@pytest.mark.parametrize("step", [extended("agent"), "guard"])
@pytest.mark.extended
def test_a_new_dependency_moves_the_lane_onto_it(project, step):
    stall = "raised stopped || { raise busy; sleep 600; }"
    project.configure(audit="tree")  # So that its lane is not checked as its candidate.
    project.add(
        "b",
        f"echo work >> b.txt; {stall if step == 'agent' else ''}",
        checks=[project.shell(f"if holds; then {stall}; elif raised stopped; then test -f a.txt; fi")],
    )
    runner = project.spawn("--qa-failure-limit", 1)
    project.wait_for("busy")
    runner.terminate()
    project.finish(runner)
    project.raise_flag("stopped")
    project.tasks["b"]["blocked_by"] = ["a"]
    project.add("a", "raised fixed; echo a > a.txt")
    assert project.run().outcomes == {"a": "host_failed", "b": "dependency_not_committed"}
    project.raise_flag("fixed")
    project.laneway("retry", "a")
    ran = project.run()
    assert (ran.status, project.landed()) == (0, ["a", "b"])
    assert project.git("rev-parse", "imm-lane/work/b^") == ran["a"]["commit"]
    assert project.read("b.txt").split() == ["work"] * (2 if step == "agent" else 1)
