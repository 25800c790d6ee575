"""Telling the outside about a batch: `--notify`, and closing issues."""

import json

import pytest

from tests.support.github import fake_github
from tests.support.plans import command, version_2, write_intent

pytestmark = pytest.mark.preloaded

RECORD = 'cat > "$FLAGS/$LANEWAY_EVENT-$LANEWAY_TASK_ID.json"; pwd > "$FLAGS/cwd"; raise told'


def test_the_command_hears_of_a_parked_child_at_once_and_of_the_end(project):
    project.add("stuck", 'echo "Which one? \\$(touch x)" > "$LANEWAY_QUESTION_FILE"')
    project.add("patient", "wait_for told; touch patient.txt")
    ran = project.run("--max-parallel", 2, "--notify", project.shell(RECORD))
    assert ran.outcomes == {"stuck": "question", "patient": "committed"}
    parked = json.loads((project.flags / "parked-stuck.json").read_text())
    assert [parked["state"], *(child["state"] for child in parked["children"])] == [
        "running",
        "needs_human",
        "enrolled",
    ]
    assert parked["children"][0]["detail"] == "Which one? $(touch x)"
    assert json.loads((project.flags / "ended-.json").read_text()) == ran.json
    assert (project.flags / "cwd").read_text() == f"{project.root}\n"


def test_a_command_that_fails_or_cannot_run_is_a_warning_that_stays(project):
    project.add("asks", 'echo "Which?" > "$LANEWAY_QUESTION_FILE"')
    project.add("lands")
    spoil_log = f"rm {project.state}/notify.log; mkdir {project.state}/notify.log"
    ran = project.run("--notify", f"{spoil_log}; echo no route; exit 7")
    assert (ran.ending, project.landed()) == ((3, "children_parked"), ["lands"])
    for text in (ran.stderr, project.laneway("status").stdout):
        assert "warning: The notify command exited with 7. no route" in text
        assert "warning: The notify command could not be run" in text


@pytest.mark.extended
def test_landed_issues_are_closed_when_asked_and_a_failure_undoes_no_landing(project):
    with fake_github() as github:
        parent = github.initiative("work")
        issues = {name: github.task(parent, name) for name in ("unasked", "closed", "refused", "parked")}
        for name in issues:
            write_intent(
                project.root, name, version_2(command("test", "-f", f"{name}.txt", timeout_ms=60_000))
            )
            project.script(name, "exit 1" if name == "parked" else f"touch {name}.txt")
        project.env |= github.env
        project.run("--carrier", "github", "--max-children", 1)
        github.answer_next(403, {"message": "Read only"}, ending=f"/issues/{issues['refused']['number']}")
        ran = project.run("--close-issues")
    assert project.landed() == ["unasked", "closed", "refused"]
    assert [name for name, issue in issues.items() if issue["state"] == "closed"] == ["closed"]
    assert issues["closed"]["said"] == [f"Landed on the batch branch as {ran['closed']['commit']}."]
    assert (ran.ending, ran["refused"]["state"]) == ((3, "children_parked"), "committed")
    assert "The task of issue 4 has landed, but octo/widgets#4 was not closed" in ran.stderr
