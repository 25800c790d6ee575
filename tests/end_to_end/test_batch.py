"""The main job, through the installed command: schedule, execute, check, guard, land."""

import json

import pytest

from tests.support.project import BRANCH


def test_disjoint_tasks_work_at_once_and_each_lands_as_one_commit(project):
    project.add("a", "raise a; wait_for b; echo a > a.txt")
    project.add("b", "raise b; wait_for a; echo b > b.txt")
    project.add("c", "cat a.txt b.txt > c.txt", blocked_by=["a", "b"])
    checkout = project.git("status", "--porcelain", "--branch"), project.git("rev-parse", "HEAD")

    ran = project.run("--max-parallel", 2)

    assert ran.ending == (0, None)
    assert project.landed() in (["a", "b", "c"], ["b", "a", "c"])
    assert project.read("c.txt") == "a\nb"
    assert (ran.json["head"], ran["c"]["commit"]) == (project.git("rev-parse", BRANCH),) * 2
    assert project.git("log", "-1", "--format=%B", BRANCH).splitlines() == [
        "Write c.txt.",
        "",
        f"Immune-Brain-Batch: {ran.json['batch_id']}",
        "Laneway-Task: c",
    ]
    assert project.git("show", "--name-only", "--format=", BRANCH).split() == ["c.txt"]
    records = f"imm-audit/work:{ran.json['head'][:2]}/{ran.json['head'][2:]}"
    assert json.loads(project.git("show", f"{records}/terminal-proof.json"))["parent"] == project.git(
        "rev-parse", f"{BRANCH}^"
    )
    assert (project.git("status", "--porcelain", "--branch"), project.git("rev-parse", "HEAD")) == checkout
    assert "c: landed as" in ran.stderr
    # The guard's checkouts and the temporary folders have gone; the lanes stay.
    assert len(project.git("worktree", "list").splitlines()) == 4
    assert list((project.folder / "tmp").iterdir()) == []
    assert project.processes() == []

    again = project.run(yes=False)
    assert (again.status, again.json, project.starts("a")) == (0, ran.json, 1)
    assert project.status().json == ran.json


@pytest.mark.extended
@pytest.mark.preloaded
def test_slots_roll_and_overlapping_scopes_take_turns(project):
    project.commit({"notes/all.txt": ""})
    alone = (
        'mkdir "$FLAGS/in-notes"; echo $LANEWAY_TASK_ID >> notes/all.txt; sleep 0.2; rmdir "$FLAGS/in-notes"'
    )
    project.add("slow", "eventually landed second; echo x > slow.txt")
    project.add("first", alone, scope=["notes/*.txt"], checks=["grep first notes/all.txt"])
    project.add("second", alone, scope=["notes/**/all.*"], checks=["grep second notes/all.txt"])

    ran = project.run("--max-parallel", 3, "--qa-failure-limit", 1, "--repair-rounds", 0)

    assert ran.ending == (0, None)
    assert project.landed() == ["first", "second", "slow"]
    assert project.read("notes/all.txt") == "first\nsecond"


@pytest.mark.extended
@pytest.mark.preloaded
def test_each_failure_parks_its_child_and_the_rest_lands(project):
    project.commit({".gitignore": "*.local\n"})
    project.add("fails", checks=["echo the answer was $((6 * 7)); false"])
    project.add("waits", blocked_by=["fails"])
    project.add("crashes", "echo out of ideas; exit 3")
    project.add("idles", "echo I may not edit", checks=["true"])
    project.add("strays", "echo x > strays.txt; git mv README.md elsewhere.md")
    project.add(
        "meddles", "echo x > meddles.txt; mkdir -p .imm; echo x > .imm/x", scope=["meddles.txt", ".imm"]
    )
    project.add("leans", "echo x > leans.txt; echo x > crutch.local", checks=["test -f crutch.local"])
    project.add("may-idle", "true", checks=["true"], allow_empty=True)
    project.add("fine")

    ran = project.run("--max-parallel", 4, "--qa-failure-limit", 1, "--repair-rounds", 0)

    assert ran.ending == (3, "children_parked")
    assert ran.outcomes == {
        "fails": "qa_failed",
        "waits": "dependency_not_committed",
        "crashes": "host_failed",
        "idles": "no_changes",
        "strays": "scope_escape",
        "meddles": "scope_escape",
        "leans": "qa_failed",
        "may-idle": "committed",
        "fine": "committed",
    }
    assert ran.json["recovery_action"] == "laneway retry work --all"
    assert "the answer was 42" in ran["fails"]["detail"]
    assert "I may not edit" in ran["idles"]["detail"]
    assert "out of ideas" in ran["crashes"]["detail"]
    assert "README.md, elsewhere.md" in ran["strays"]["detail"]
    assert project.files() == {".gitignore", "README.md", "fine.txt"}
    assert project.git("show", "imm-lane/work/fails:fails.txt") == "fails"


@pytest.mark.preloaded
def test_rework_gets_the_failure_and_none_of_what_the_check_wrote(project):
    agent = """
        test ! -e litter.txt
        cmp -s - "$LANEWAY_PROMPT_FILE"
        if grep -q 'expected 42' "$LANEWAY_PROMPT_FILE"; then echo 42 > a.txt; else echo 0 > a.txt; fi"""
    check = (
        "echo x > litter.txt; echo x >> README.md; grep -q 42 a.txt || { echo expected $((6 * 7)); false; }"
    )
    project.add("a", agent, checks=[check])

    ran = project.run()

    assert (ran.ending, ran["a"]["attempts"]) == ((0, None), 2)
    assert project.files() == {"README.md", "a.txt"}
    assert project.read("README.md") == "A project."


@pytest.mark.preloaded
def test_changes_that_pass_alone_and_break_together_do_not_both_land(project):
    project.commit({"name": "old\n"})
    project.add("rename", "wait_for use; echo new > name", scope=["name"], checks=["grep new name"])
    project.add(
        "use", "raise use; eventually landed rename; cp name copy", scope=["copy"], checks=["cmp name copy"]
    )

    ran = project.run("--max-parallel", 2, "--repair-rounds", 0)

    assert ran.outcomes == {"rename": "committed", "use": "batch_integration_check_failed"}
    assert "cmp name copy" in ran["use"]["detail"]
    assert project.landed() == ["rename"]


@pytest.mark.preloaded
def test_a_goal_stays_text_and_an_audit_record_names_nothing_of_the_machine(project):
    goal = f"$(touch {project.flags}/ran) \x1b[31mred\n\n---\nLaneway-Task: other"
    project.add("a", goal=goal, checks=[f"echo {project.folder}; test -d {project.folder}"])

    assert project.run().ending == (0, None)

    assert not (project.flags / "ran").exists()
    assert project.landed() == ["a"]
    assert "\x1b" not in project.git("log", "-1", "--format=%B", BRANCH)
    assert project.call("git", "grep", "-F", project.folder, "imm-audit/work").status == 1


@pytest.mark.extended
@pytest.mark.preloaded
def test_a_host_or_a_check_that_hangs_is_ended_with_all_that_it_started(project):
    project.add("host", "(detached sleep 600 &); sleep 600")
    ran = project.run("--host-timeout", 0.5, "--qa-failure-limit", 1)
    assert ran.outcomes == {"host": "host_timeout"}

    project.add("check", checks=[{"run": project.shell("(detached sleep 600 &); sleep 600"), "timeout": 0.5}])
    ran = project.run("--host-timeout", 600)
    assert ran.outcomes == {"host": "host_timeout", "check": "qa_failed"}
    assert "timed out" in ran["check"]["detail"]
    assert project.processes() == []
