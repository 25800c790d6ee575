"""`tell`, `take` and `retry --as-is`."""

import os
import signal
from contextlib import closing, suppress
from pathlib import Path

import pytest

from coordinator.actions import stepping_in
from coordinator.actions.retry import retry
from coordinator.refusal import Refusal
from kernel.events import Decided, Decision, Verb
from kernel.failure import Cause
from kernel.store import TaskStore
from tests.support.project import eventually

pytestmark = pytest.mark.preloaded
BUSY = "echo begun > a.txt; raise busy; wait_for never"


def take(project, task_id="a"):
    taken = project.laneway("take", task_id)
    assert taken.status == 0, taken.stderr
    return Path(taken.stdout.removesuffix("\n"))


def test_tell_reaches_an_attempt_under_way_and_one_that_has_not_begun(project):
    text = "Use `teal`, $(not) 'red'."
    project.add(
        "a", f'if grep -q teal; then cp "$LANEWAY_PROMPT_FILE" "$FLAGS"; echo told >> a.txt; else {BUSY}; fi'
    )
    project.add("b", "grep -q 'Be brief' && echo > b.txt")
    runner = project.spawn("--qa-failure-limit", 1, "--max-children", 2)
    project.wait_for("busy")
    assert project.laneway("tell", "b", "Be brief.").status == 0
    project.laneway("tell", "a", text)
    assert (project.finish(runner).status, project.read("a.txt")) == (0, "begun\ntold")
    assert text in (project.flags / "prompt.md").read_text()
    late = project.laneway("tell", "a", "More.", "--json")
    assert (late.ending, late.json["detail"]) == ((2, "invalid_request"), "a has landed.")


def test_tell_can_start_the_run(project):
    project.add("a", "grep -q teal && echo > a.txt")
    assert project.run("--qa-failure-limit", 1).status == 3
    assert project.laneway("tell", "a", "Use teal.", "--run").status == 0
    assert "a.txt" in project.files()


@pytest.mark.extended
def test_a_taken_lane_is_the_persons_until_its_files_have_landed(project):
    project.configure(escalation=[{"host_command": "echo mine, said the agent > a.txt"}])
    project.add("a", BUSY, checks=["grep mine a.txt"])
    project.add("b")
    runner = project.spawn()
    project.wait_for("busy")
    lane = take(project)
    assert not project.processes(LANEWAY_TASK_ID="a")
    ran = project.finish(runner)
    assert (ran.ending, ran.outcomes) == ((3, "children_parked"), {"a": "taken", "b": "committed"})
    assert ran.json["recovery_action"] == "laneway retry work a --as-is"
    assert [project.laneway(*each).status for each in (("retry", "--all"), ("tell", "a", "Go."))] == [2, 2]
    project.laneway("retry", "a", "--as-is")
    assert project.run().outcomes["a"] == "qa_failed"
    (lane / "a.txt").write_text("mine\n")
    project.laneway("retry", "a", "--as-is")
    assert (project.run().status, project.read("a.txt"), project.starts("a")) == (0, "mine", 1)


@pytest.mark.extended
@pytest.mark.parametrize("is_killed", [False, True])
def test_undoing_what_a_check_wrote_does_not_undo_the_persons_work(project, is_killed):
    check = "grep -q mine a.txt || { echo junk | tee a.txt junk.txt; raise busy; wait_for never; }"
    project.add("a", checks=[project.shell(check)])
    runner = project.spawn()
    project.wait_for("busy")
    if is_killed:
        os.kill(runner.pid, signal.SIGKILL)
        project.finish(runner)
    lane = take(project)
    assert ((lane / "a.txt").read_text(), (lane / "junk.txt").exists()) == ("a\n", False)
    (lane / "a.txt").write_text("mine\n")
    eventually(lambda: project.status().json["state"] != "running")
    project.laneway("retry", "a", "--as-is")
    assert (project.run().status, project.read("a.txt")) == (0, "mine")


@pytest.mark.extended
def test_a_conflict_in_a_persons_files_comes_back_to_the_person(project):
    project.add("a", checks=["grep mine a.txt"])
    lane = Path(project.run("--qa-failure-limit", 1)["a"]["lane"])
    project.commit_to_batch({"a.txt": "theirs\n"})
    (lane / "a.txt").write_text("mine\n")
    for _ in ("the move conflicts", "the markers are still there"):
        project.laneway("retry", "a", "--as-is")
        assert project.run().outcomes == {"a": "batch_integration_conflict"}
    assert {"mine", "theirs"} <= set((lane / "a.txt").read_text().split())
    (lane / "a.txt").write_text("theirs\nmine\n")
    project.laneway("retry", "a", "--as-is")
    assert (project.run().status, project.read("a.txt"), project.starts("a")) == (0, "theirs\nmine", 1)


@pytest.mark.extended
def test_what_cannot_be_done_is_refused_with_its_cause(project):
    project.add("a")
    project.add("b")
    project.run("--max-children", 0)
    project.laneway("skip", "b")
    causes = {
        ("take", "a"): "no lane yet",
        ("tell", "a", " "): "empty",
        ("tell", "b", "Go."): "b is skipped",
        ("retry", "b", "--as-is"): "no lane yet",
        ("retry", "b", "--as-is", "--note", "Go."): "no agent would read",
    }
    for command, cause in causes.items():
        refused = project.laneway(*command)
        assert refused.status == 2 and cause in refused.stderr


@pytest.mark.parametrize(
    ("command", "crossing", "parked_for"),
    [
        (lambda cwd: stepping_in.tell("work", "a", "Hurry.", cwd=cwd), Verb.TAKE, Cause.TAKEN),
        (lambda cwd: retry("work", cwd=cwd), Verb.TAKE, Cause.TAKEN),
        (lambda cwd: retry("work", "a", note="Again.", cwd=cwd), Verb.RETRY, None),
        (lambda cwd: stepping_in.tell("work", "a", "Hurry.", cwd=cwd), Verb.SKIP, Cause.QA_FAILED),
        (lambda cwd: stepping_in.take("work", "a", cwd=cwd), Verb.SKIP, Cause.QA_FAILED),
    ],
)
@pytest.mark.sample(plain=1)
def test_a_command_decides_again_if_the_record_changes_before_it_writes(
    project, monkeypatch, command, crossing, parked_for
):
    project.add("a", checks=["false"])
    project.run("--qa-failure-limit", 1)
    [path] = (each for each in project.state.rglob("*.sqlite") if each.parent.name == "a")
    write, crossed = TaskStore.apply_if_current, []

    def write_late(store, *events):
        if not crossed:
            with closing(TaskStore(path, store.record.intent)) as other:
                assert write(other, Decided(Decision(crossing)))
                crossed.append(other.record)
        return write(store, *events)

    monkeypatch.setattr(TaskStore, "apply_if_current", write_late)
    with suppress(Refusal):
        command(project.root)
    with closing(TaskStore(path, crossed[0].intent)) as store:
        assert (store.record, store.record.parked_for) == (crossed[0], parked_for)
