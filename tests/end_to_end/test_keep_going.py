"""`fallback` and `escalation`."""

import json
import os
import shlex
import signal
from functools import partial

import pytest

from tests.support.preloaded import price_each_attempt
from tests.support.project import eventually
from tests.support.reviewers import CLEAN, objects

pytestmark = pytest.mark.preloaded
LIMITED = "echo 'Retry-After: 86400'; exit 75"
WRITE = 'echo good > "$LANEWAY_TASK_ID.txt"'
GOOD = ["grep good a.txt || { echo not' 'yet; false; }"]


def agent(project, name, script=WRITE):
    """`project.starts(name)` counts its runs."""
    project.script(name, script)
    return {"host_command": f"sh {project.folder / 'agents' / name}"}


def authors(ran):
    return {each["task_id"]: each["agent"] for each in ran.json["children"]}


def test_the_fallback_works_and_reviews_while_the_others_are_limited(project):
    editor = agent(project, "editor", WRITE)
    both = agent(project, "both", CLEAN)
    project.configure(fallback=[editor, both], reviewer_command=LIMITED, review_angles=[], qa_failure_limit=1)
    project.add("a", LIMITED, risk="material")
    project.add("b", LIMITED)
    ran = project.run()
    assert (ran.status, authors(ran)) == (0, {"a": "fallback 1", "b": "fallback 1"})
    assert (project.starts("a") + project.starts("b"), project.starts("both")) == (1, 1)
    assert "executor pauses for 24h 00m" in ran.stderr and "fallback 1 stands in" in ran.stderr


@pytest.mark.extended
def test_a_task_keeps_its_files_its_failure_and_its_place_on_the_ladder_through_a_kill(project):
    strong = f"grep -q 'not yet'; test -f a.txt; raised killed || {{ raise busy; wait_for never; }}; {WRITE}"
    project.configure(escalation=[agent(project, "middling", "true"), agent(project, "strong", strong)])
    project.add("a", checks=GOOD)
    runner = project.spawn("--qa-failure-limit", 1)
    project.wait_for("busy")
    os.kill(runner.pid, signal.SIGKILL)
    project.finish(runner)
    project.raise_flag("killed")
    ran = project.run(yes=False)
    assert (ran.status, authors(ran)) == (0, {"a": "escalation 2"})
    assert [project.starts(each) for each in ("a", "middling", "strong")] == [1, 1, 2]
    assert "parked" not in ran.stderr


@pytest.mark.extended
def test_a_blocked_review_and_a_failed_repair_are_escalated(project):
    review = f"if grep -q good a.txt; then {CLEAN}; else {objects()}; fi"
    project.configure(escalation=[agent(project, "strong")], reviewer_command=review, review_angles=[])
    project.add("a", risk="material")
    project.add("b")
    ran = project.run("--guard-checks", "test ! -f b.txt || grep -q good b.txt")
    assert (ran.status, authors(ran)) == (0, {"a": "escalation 1", "b": "escalation 1"})
    assert (project.starts("a"), project.starts("b")) == (2, 2)


@pytest.mark.extended
def test_a_stronger_agent_that_is_limited_or_unavailable_holds_up_no_other_task(project):
    waits = f"landed b || {{ echo 'Retry-After: 6'; exit 75; }}; [ $LANEWAY_TASK_ID = a ] || {{ {LIMITED}; }}"
    project.configure(escalation=[agent(project, "strong", f"{waits}; {WRITE}")], qa_failure_limit=1)
    project.add("a", checks=GOOD)
    project.add("b")
    ran = project.run()
    assert (ran.status, project.landed()) == (0, ["b", "a"])
    project.add("c", checks=["false"])
    project.add("d")
    ran = project.run()
    assert (ran.ending, ran.outcomes["c"], ran.outcomes["d"]) == (
        (3, "children_parked"),
        "qa_failed",
        "committed",
    )
    assert "escalation 1 is unavailable" in ran["c"]["detail"]


@pytest.mark.extended
def test_a_task_that_waits_for_its_reviewer_keeps_its_scope_but_not_its_slot(project):
    project.configure(reviewer_command=LIMITED, review_angles=["tests"], max_wait=100_000)
    project.add("a", risk="material")
    project.add("rival", scope=["a.txt", "rival.txt"])
    project.add("b")
    runner = project.spawn()
    eventually(lambda: "b: landed" in project.progress(runner))
    project.laneway("stop")
    assert (project.finish(runner).status, project.starts("a"), project.starts("rival")) == (130, 1, 0)


@pytest.mark.extended
def test_a_spent_budget_pays_no_stronger_agent_and_a_child_counts_once(project):
    project.configure(escalation=[agent(project, "strong")], qa_failure_limit=1)
    project.add("a", checks=GOOD)
    ran = project.finish(
        project.start(*project.run_argv("--max-cost", 0.01), prepare=partial(price_each_attempt, 1))
    )
    assert (ran.ending, project.starts("strong")) == ((4, "budget_reached"), 0)
    project.add("b", checks=["grep good b.txt"])
    assert project.run("--max-children", 2).status == 0


@pytest.mark.extended
def test_no_agent_resumes_the_session_of_another(project):
    began = '{\\"type\\": \\"system\\", \\"subtype\\": \\"init\\", \\"session_id\\": \\"of-$model\\"}'
    done = shlex.quote(json.dumps({"type": "result", "subtype": "success", "is_error": False}))
    script = f"""#!/bin/sh
        for word; do case $last in --model) model=$word;; --resume) resumed=$word;; esac; last=$word; done
        echo "$model:$resumed" >> "$FLAGS/runs"; echo "{began}"; echo > a.txt; echo {done}
    """
    project.write({"claude": script}, project.folder / "bin")
    (project.folder / "bin/claude").chmod(0o755)
    project.env["PATH"] = f"{project.folder / 'bin'}:{project.env['PATH']}"
    project.configure(
        host="claude-code", model="haiku", escalation=[{"host": "claude-code", "model": "opus"}]
    )
    project.add("a", checks=["false"])
    assert project.run(scripted=False).outcomes == {"a": "qa_failed"}
    assert (project.flags / "runs").read_text().split() == [
        "haiku:",
        "haiku:of-haiku",
        "opus:",
        "opus:of-opus",
    ]


def test_a_fallback_that_cannot_review_is_asked_once_while_the_reviewer_is_limited(project):
    project.configure(fallback=[agent(project, "editor", "true")], reviewer_command=LIMITED, review_angles=[])
    project.add("a", risk="material")
    ran = project.run("--max-wait", 2, "--max-time", 20)
    assert (ran.ending, project.starts("editor")) == ((3, "host_unavailable"), 1)
