"""A person in the loop: answering, retrying, skipping and abandoning, between runs and during one."""

from functools import partial
from pathlib import Path

import pytest

from tests.support.cases import extended
from tests.support.project import BRANCH, eventually
from tests.support.tripwire import Tripwire, hold

pytestmark = pytest.mark.preloaded

ASKS = """
if grep -q 'Use teal.' "$LANEWAY_PROMPT_FILE"; then echo teal >> a.txt; exit; fi
echo draft > a.txt
echo 'Which colour?' > "$LANEWAY_QUESTION_FILE"
"""


@pytest.mark.extended
def test_a_question_parks_its_child_until_the_answer(project):
    project.add("a", ASKS)
    project.add("b", blocked_by=["a"])
    ran = project.run()
    assert ran.outcomes == {"a": "question", "b": "dependency_not_committed"}
    assert ran["a"]["detail"] == "Which colour?"
    assert ran.json["recovery_action"] == "laneway retry work a --note 'YOUR ANSWER'"
    assert (project.run().status, project.starts("a")) == (3, 1)
    assert "laneway run work" in project.laneway("retry", "a", "--note", "Use teal.").stdout
    assert project.status().json["recovery_action"] == "laneway run work"
    assert (project.run(yes=False).status, project.read("a.txt")) == (0, "draft\nteal")


def test_an_answer_takes_effect_during_the_run(project):
    project.add("a", ASKS)
    project.add("slow", "eventually landed a; echo > slow.txt")
    runner = project.spawn("--max-parallel", 2)
    eventually(lambda: project.starts("a") and project.status()["a"]["reason"] == "question")
    assert "running batch" in project.laneway("retry", "a", "--note", "Use teal.").stdout
    assert (project.finish(runner).status, project.landed()) == (0, ["a", "slow"])


@pytest.mark.extended
def test_the_morning_after_takes_two_commands(project):
    check = project.shell("echo 'the database is down'; raised fixed")
    for each in "ab":
        project.add(each, f"echo {each} >> {each}.txt", checks=[check])
    ran = project.run("--max-parallel", 2)
    assert ran.json["recovery_action"] == "laneway retry work --all"
    child, shown = ran["a"], project.laneway("status").stdout
    assert "the database is down" in Path(child["log"]).read_text()
    assert Path(child["lane"], "a.txt").read_text() == "a\na\n"
    for fact in ("the database is down", child["lane"], child["log"], "laneway retry work a"):
        assert fact in shown
    project.raise_flag("fixed")
    assert project.laneway("retry", "--all").status == 0
    assert project.call("start_unattended_batch", "work").status == 0
    assert project.read("a.txt").split() == ["a"] * 3


@pytest.mark.extended
def test_a_retry_keeps_a_persons_edits_and_counts_failures_from_zero(project):
    project.add("a", "echo agent >> a.txt", checks=["test $(wc -l < a.txt) = 5"])
    lane = Path(project.run()["a"]["lane"])
    (lane / "a.txt").write_text("mine\n" * 3)
    project.laneway("retry", "a")
    assert project.run()["a"]["attempts"] == 4
    assert project.read("a.txt").split() == ["mine"] * 3 + ["agent"] * 2


def test_a_request_that_does_not_fit_says_what_would(project):
    project.add("landed")
    project.add("parked", "exit 1")
    project.add("next", blocked_by=["parked"])
    project.add("last", blocked_by=["landed", "next"])
    assert "No batch 'work' has been started" in project.laneway("retry", "parked").stderr
    before = project.run().json
    for request, words in {
        ("retry", "last"): "laneway retry work parked",
        ("retry", "landed"): "landed is committed",
        ("retry", "parkd"): "Did you mean parked?",
        ("retry",): "Name one task, or pass --all.",
        ("retry", "parked", "--note", "x" * 20_001): "20000 characters",
        ("skip", "landed"): "landed is committed",
    }.items():
        refused = project.laneway(*request)
        assert (refused.status, words in refused.stderr) == (2, True), refused.stderr
    assert project.status().json == before


@pytest.mark.extended
def test_a_skip_gives_up_the_dependents_too_and_can_be_taken_back(project):
    project.add("a", "raised fixed; echo > a.txt")
    project.add("b", blocked_by=["a"])
    project.run()
    project.laneway("skip", "a")
    ran = project.run(yes=False)
    assert (ran.status, ran.outcomes) == (0, {"a": "skipped", "b": "skipped"})
    assert "laneway retry work a" in project.laneway("retry", "b").stderr
    project.laneway("retry", "a")
    project.raise_flag("fixed")
    assert (project.run(yes=False).status, project.landed()) == (0, ["a", "b"])


@pytest.mark.extended
def test_a_skip_ends_a_running_agent_and_a_later_note_reaches_the_next(project):
    project.add("a", f"raised busy || {{ raise busy; sleep 600; }}\n{ASKS}")
    project.add("b")
    runner = project.spawn()
    project.wait_for("busy")
    project.laneway("skip", "a")
    ran = project.finish(runner)
    assert (ran.status, ran.outcomes, project.processes()) == (0, {"a": "skipped", "b": "committed"}, [])
    project.laneway("retry", "a", "--note", "Use teal.")
    assert (project.run().status, project.read("a.txt")) == (0, "teal")


@pytest.mark.parametrize("retried", [extended(False), True])
def test_a_child_that_is_skipped_as_it_lands_lands_once(project, retried):
    project.add("a", "true", allow_empty=True, checks=["true"])
    runner = project.spawn(prepare=Tripwire("after git repo update-ref #2", partial(hold, project.flags)))
    project.wait_for("held")
    project.laneway("skip", "a")
    if retried:
        project.laneway("retry", "a")
    project.raise_flag("released")
    assert (project.finish(runner).outcomes, project.landed()) == ({"a": "committed"}, ["a"])


@pytest.mark.extended
def test_abandon_stops_the_run_and_keeps_every_branch_and_lane(project):
    project.add("a")
    project.add("b", "echo half > b.txt; raised busy || { raise busy; sleep 600; }", blocked_by=["a"])
    runner = project.spawn()
    project.wait_for("busy")
    head = project.git("rev-parse", BRANCH)
    abandoned = project.laneway("abandon", "--json").json
    first = project.finish(runner)
    assert (first.status, project.processes()) == (130, [])
    renamed = abandoned["branches"]
    assert project.git("rev-parse", renamed[BRANCH]) == head
    assert project.git("show", f"{renamed['imm-lane/work/b']}:b.txt") == "half"
    assert Path(abandoned["state"], "tasks/b/attempt-1/prompt.md").exists()
    assert project.laneway("abandon").status == 2
    second = project.run()
    assert (second.status, project.starts("a")) == (0, 2)
    assert second["b"]["lane"] != first["b"]["lane"]
    assert Path(first["b"]["lane"], "b.txt").read_text() == "half\n"
