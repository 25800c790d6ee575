"""A plan that changes during a run."""

import pytest

from coordinator.preparation.prepared_run import prepare_run
from coordinator.views.terminal.plan_text import changes_text
from tests.support.project import BRANCH, eventually

pytestmark = pytest.mark.preloaded


def busy(task_id):
    return f"raise {task_id}; wait_for go; echo done > {task_id}.txt"


@pytest.mark.extended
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
def test_a_running_batch_takes_up_settings_and_disturbs_nobody(project):
    project.add("first", busy("first"))
    project.add("second", "echo x > second.txt; echo x > NEWS")
    project.add("third")
    runner = project.spawn("--max-children", 2)
    project.wait_for("first")
    project.configure(shared_paths=["NEWS"], guard_checks=[project.shell("raise guarded")], recheck="all")
    assert project.laneway("apply", "--json").ending == (2, "plan_changed")
    applied = project.laneway("apply", "--yes", "--max-parallel", 2)
    said = applied.stdout + applied.stderr
    assert "takes up max_parallel, shared_paths, guard_checks." in said and "the new recheck." in said
    eventually(lambda: project.landed() == ["second"])
    project.raise_flag("go")
    assert (project.finish(runner).ending, project.starts("first")) == ((4, "budget_reached"), 1)
    assert (project.flags / "guarded").exists() and project.run(yes=False).status == 0


def test_a_stricter_rule_holds_for_a_task_that_is_running(project):
    project.add(
        "first", "raise first; wait_for go; echo new > README.md", scope=["README.md"], checks=["true"]
    )
    runner = project.spawn()
    project.wait_for("first")
    assert project.laneway("apply", "--yes", "--protect", "README.md").status == 0
    project.raise_flag("go")
    assert project.finish(runner).outcomes == {"first": "protected_change"}


@pytest.mark.extended
def test_a_running_batch_does_not_pretend_to_take_up_its_setup(project):
    project.add("first", busy("first"))
    runner = project.spawn()
    project.wait_for("first")
    project.configure(setup="true")
    refused = project.laneway("apply", "--yes", "--json")
    project.raise_flag("go")
    assert (refused.ending, project.finish(runner).status) == ((2, "batch_active"), 0)
    assert "`setup`" in refused.json["detail"]


def test_a_second_authorization_shows_only_what_differs(project, monkeypatch):
    for name in ("same", "edited", "removed"):
        project.add(name)
    project.configure(guard_checks=["true"], final_checks=["true"])
    project.run("--max-children", 0)
    del project.tasks["removed"]
    project.add("edited", goal="In teal.")
    project.configure(guard_checks=["true", "make lint"], final_checks=["true"])
    monkeypatch.setenv("HOME", project.env["HOME"])
    text = changes_text(prepare_run("work", None, project.root))
    for expected in (
        "In teal.",
        "Removed\n         removed",
        "guard_checks\n  gained make lint",
        "Unchanged: 1 task",
    ):
        assert expected in text
    assert "same" not in text and "final_checks" not in text


def test_another_agent_needs_authorizing_only_once_it_would_run(project):
    project.add("a")
    project.run()
    other = ("--host-command", "echo other > a.txt")
    assert project.run(*other, yes=False, scripted=False).status == 0
    assert project.run(*other, "--guard-checks", "true", yes=False, scripted=False).ending == (
        2,
        "plan_changed",
    )
    project.laneway("revise", "a", "--note", "Again.")
    assert project.run(*other, yes=False, scripted=False).ending == (2, "plan_changed")


@pytest.mark.extended
def test_a_guard_check_that_is_added_holds_for_a_change_that_is_in_the_queue_already(project):
    waits = project.shell("test ! -f a.txt || { raise queued; wait_for go; }")
    project.configure(audit="tree", check_jobs=2, repair_rounds=0, guard_checks=[waits])
    project.add("a")
    runner = project.spawn()
    project.wait_for("queued")
    added = project.shell("test ! -f a.txt || { raise tried; false; }")
    project.configure(audit="tree", check_jobs=2, repair_rounds=0, guard_checks=[waits, added])
    assert project.laneway("apply", "--yes").status == 0
    project.wait_for("tried")
    project.raise_flag("go")
    assert project.finish(runner)["a"]["reason"] == "batch_integration_check_failed"
    assert len(project.git("reflog", BRANCH, "--").splitlines()) == 1
