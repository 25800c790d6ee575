"""A plan that changes during a run."""

import pytest

from tests.support.project import eventually

pytestmark = pytest.mark.preloaded


def busy(task_id):
    return f"raise {task_id}; wait_for go; echo done > {task_id}.txt"


def test_apply_disturbs_only_the_children_whose_tasks_changed(project):
    project.add("same", busy("same"))
    first = "echo old > edited.txt; raise edited; wait_for never"
    project.add("edited", f"if grep -q teal; then echo teal >> edited.txt; else {first}; fi")
    project.add("removed", "raise removed; wait_for never")
    runner = project.spawn("--max-parallel", 3)
    project.wait_for("same", "edited", "removed")
    project.tasks["edited"]["goal"] = "In teal."
    del project.tasks["removed"]
    project.add("new")
    assert project.laneway("apply", "--json").ending == (2, "plan_changed")
    assert project.laneway("apply", "--yes").status == 0
    eventually(lambda: sorted(project.landed()) == ["edited", "new"])
    project.raise_flag("go")
    ran = project.finish(runner)
    assert (ran.status, list(ran.outcomes), project.starts("same")) == (0, ["same", "edited", "new"], 1)
    assert (
        project.read("edited.txt").split() == ["old", "teal"] and "Files in your checkout" not in ran.stderr
    )
    assert project.laneway("report", "--format", "markdown").status == 0
    assert project.run(yes=False).status == 0


@pytest.mark.parametrize("edit", ["goal", pytest.param("fault", marks=pytest.mark.extended)])
def test_a_waiting_task_does_not_start_with_replaced_text(project, edit):
    project.add("first", busy("first"))
    project.add("next", blocked_by=["first"])
    runner = project.spawn()
    project.wait_for("first")
    project.tasks["next"][edit] = "Something else."
    project.save_plan()
    project.raise_flag("go")
    ran = project.finish(runner)
    assert (ran.ending, project.landed(), project.starts("next")) == ((3, "plan_changed"), ["first"], 0)
    assert "laneway apply work" in project.status()["next"]["detail"]


@pytest.mark.extended
def test_a_plan_that_has_gone_from_the_checkout_holds_nothing_up(project):
    project.add("first", busy("first"))
    project.add("next", blocked_by=["first"])
    runner = project.spawn()
    project.wait_for("first")
    (project.root / "docs/initiatives/work.toml").unlink()
    project.raise_flag("go")
    assert project.finish(runner).status == 0


@pytest.mark.extended
def test_a_running_batch_does_not_pretend_to_take_up_a_setting(project):
    project.add("first", busy("first"))
    runner = project.spawn()
    project.wait_for("first")
    project.configure(guard_checks=["true"])
    refused = project.laneway("apply", "--yes", "--json")
    project.raise_flag("go")
    assert (refused.ending, project.finish(runner).status) == ((2, "batch_active"), 0)
