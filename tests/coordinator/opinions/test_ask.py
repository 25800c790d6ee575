import os
import shlex
import signal
from pathlib import Path

import pytest

from tests.support.project import SLUG, eventually

pytestmark = pytest.mark.preloaded


def prompt(project):
    return (project.flags / "prompt-ask-a-").read_text()


@pytest.mark.extended
def test_a_parked_child_gets_an_answer_and_a_note_that_is_not_acted_on(project, reviewer):
    project.add("a", "echo 'I give up ```'; echo meh > a.txt", checks=["grep wow a.txt"])
    before = project.run("--qa-failure-limit", 1).json["children"]
    reviewer(
        """echo "It says $(cat a.txt)."; echo x > a.txt; echo "Retry note: Write 'wow', not \\$HOME." """
    )
    first = project.laneway("ask", "a", "Why did you give up?", "--json").json
    assert (first["answer"], first["files_are_older"]) == ("It says meh.", False)
    assert shlex.split(first["retry_command"]) == [
        "laneway",
        "retry",
        SLUG,
        "a",
        "--note",
        "Write 'wow', not $HOME.",
    ]
    assert all(text in prompt(project) for text in ("Write a.txt.", "+meh", "I give up", "qa_failed"))

    reviewer("true")
    silent = project.laneway("ask", "a", "And then?")
    assert (silent.status, "retry" in silent.stdout, "Cost: " in silent.stdout) == (3, False, True)
    assert all(text in prompt(project) for text in ("Why did you give up?", "It says meh."))
    assert project.status().json["children"] == before
    assert Path(before[0]["lane"], "a.txt").read_text() == "meh\n"


def test_beside_a_run_it_says_that_the_files_are_older_than_the_log(project, reviewer):
    project.add("a", "echo half > a.txt; echo 'half way'; raise working; wait_for asked")
    reviewer("ls")
    runner = project.spawn()
    project.wait_for("working")
    eventually(lambda: "half way" in (project.state / "tasks/a/attempt-1/executor.log").read_text())
    ran = project.laneway("ask", "a", "How far are you?")
    assert ("older than the log" in ran.stdout, "a.txt" in ran.stdout, "retry" in ran.stdout) == (
        True,
        False,
        False,
    )
    assert "half way" in prompt(project)
    project.raise_flag("asked")
    assert (project.finish(runner).outcomes, project.starts("a")) == ({"a": "committed"}, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.extended)])
def test_no_process_and_no_checkout_outlives_it(project, reviewer, number):
    project.add("a")
    project.run("--max-children", 0)
    reviewer('pwd > "$FLAGS/checkout"; touch "$TMPDIR/litter"; raise reading; wait_for never')
    asking = project.start("laneway", "ask", SLUG, "a", "Well?")
    project.wait_for("reading")
    os.kill(asking.pid, number)
    assert project.finish(asking).status == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not project.processes(), "its processes to end")
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert not Path((project.flags / "checkout").read_text().strip()).exists()
    assert list(Path(project.env["TMPDIR"]).iterdir()) == []
