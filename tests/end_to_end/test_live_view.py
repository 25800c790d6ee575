"""The prompt and the live view, in a real terminal of 80 by 24."""

import json
import re

import psutil
import pytest

from tests.support.project import eventually, started_with
from tests.support.terminal import open_terminal

pytestmark = pytest.mark.extended

QUESTION = r"Run it unattended\? \[y/N\]:"
COLOUR = r"\x1b\[(?:\d+;)*[39][0-8]m"


@pytest.fixture
def terminal(project):
    with open_terminal(project.root, project.env) as opened:
        yield opened


def for_people(argv):
    return [each for each in argv if each != "--json"]


def test_the_prompt_starts_only_what_it_showed_and_only_on_a_yes(project, terminal):
    project.add("a")
    answer = project.folder / "answer.json"

    def ask(*keys, meanwhile=lambda: None):
        terminal.run(*project.run_argv(yes=False), then=f"> {answer}")
        terminal.wait_for(
            QUESTION, r"digest sha256:\w{64}", project.git("rev-parse", "HEAD"), "test -f a.txt"
        )
        meanwhile()
        terminal.press(*keys)
        return terminal.exit_status(), json.loads(answer.read_text())["detail"]

    assert ask("n", "Enter") == (2, "You declined.")
    assert ask("C-c") == (130, "Interrupted.")
    status, detail = ask("y", "Enter", meanwhile=lambda: project.add("a", goal="Something else."))
    assert status == 2 and "not the one that was approved" in detail
    status, detail = ask("y", "Enter", meanwhile=lambda: project.commit({"new.txt": ""}))
    assert status == 2 and "HEAD has moved" in detail
    assert not project.state.exists() and project.starts("a") == 0
    assert ask("y", "Enter") == (0, None)
    assert project.landed() == ["a"]


def test_the_view_follows_a_batch_and_leaves_what_matters(project, terminal):
    busy = "printf 'Editing [bold]宽宽\\033[2J %0200d\\n' 0; wait_for go; touch edit.txt"
    project.add("edit", busy, scope=["edit.txt", "src/"])
    project.add("rival", scope=["rival.txt", "src/a.py"])
    project.add("later", blocked_by=["edit"])
    project.add("asks", 'echo "Tabs or spaces?" > "$LANEWAY_QUESTION_FILE"')
    project.configure(audit="tree")  # So that its lane is not checked as its candidate.
    in_guard = "! holds car || { wait_for go; grep -q 2 car.txt; }"
    project.add("car", "echo $LANEWAY_ATTEMPT > car.txt", checks=[project.shell(in_guard)])
    board = (
        r"0/5 landed +1 parked",
        r"edit +agent +\d:\d\d +Editing \[bold\]宽宽 0+…\n",
        r"Queue 1\n +car +queue +\d:\d\d +0 of 1 check passed",
        r"rival +after edit, whose src/ overlaps src/a.py\n +later +needs edit",
        r"asks +question: Tabs or spaces\?\n +next: laneway retry work asks --note",
    )
    terminal.run(*for_people(project.run_argv("--max-parallel", 4, "--copy", "absent")))
    terminal.wait_for(*board)
    terminal.wait_for(COLOUR, colours=True)
    with open_terminal(project.root, project.env | {"NO_COLOR": "1"}) as other:
        other.run("laneway", "status", "work", "--watch")
        other.wait_for(*board)
        assert not re.search(COLOUR, other.screen(colours=True))
        other.press("C-c")
        assert other.exit_status() == 130 and "Traceback" not in other.everything()
        other.run("laneway", "status", "work", "--watch")
        other.wait_for(*board)
        project.raise_flag("go")
        assert (terminal.exit_status(), other.exit_status()) == (3, 0)
        other.wait_for("work: needs you, 4 of 5 tasks landed, 1 parked")
    left = terminal.everything()
    for expected in (
        "warning: `copy` finds no",
        "car: turned down by the queue",
        "asks is parked (question)",
    ):
        assert expected in left
    assert "Running" not in left and "░" not in left
    assert terminal.tmux("display-message", "-p", "#{cursor_flag}") == "1\n"


def test_a_large_plan_fits_and_ctrl_c_leaves_a_report(project, terminal):
    project.add("t0", "wait_for never")
    project.tasks |= {n: project.tasks["t0"] | {"id": f"t{n}"} for n in range(1, 1000)}
    project.save_plan()
    answer = project.folder / "answer.json"
    terminal.run(*project.run_argv("--max-parallel", 4), then=f"> {answer}")
    terminal.wait_for(
        "0/1,000 landed", "t0 +agent", "Waiting 999, 8 shown", "t1 +after t0, which also has t0.txt"
    )
    terminal.press("C-c")
    assert (terminal.exit_status(), json.loads(answer.read_text())["state"]) == (130, "interrupted")


def test_a_dumb_terminal_gets_plain_lines(project, terminal):
    project.add("a")
    terminal.run("env", "TERM=dumb", *for_people(project.run_argv()))
    assert terminal.exit_status() == 0
    assert re.search(r"^\d\d:\d\d:\d\d a: agent started, attempt 1$", terminal.everything(), re.MULTILINE)
    assert "\x1b" not in terminal.screen(colours=True)


@pytest.mark.parametrize(("on_hang_up", "ending"), [("''", "0 completed"), (":", "130 interrupted")])
def test_a_closed_terminal_loses_nothing(project, terminal, on_hang_up, ending):
    project.add("a", "wait_for closed; touch a.txt")
    outcome = project.flags / "outcome"
    script = f'trap {on_hang_up} HUP; "$@"; echo $? > {outcome}.new; mv {outcome}.new {outcome}'
    terminal.run("sh", "-c", script, "sh", *for_people(project.run_argv()))
    terminal.wait_for("a +agent")
    shell = psutil.Process(int(terminal.tmux("display-message", "-p", "#{pane_pid}")))
    terminal.close()
    eventually(lambda: not shell.is_running() or shell.status() == psutil.STATUS_ZOMBIE)
    if ending.endswith("completed"):
        project.raise_flag("closed")
    project.wait_for("outcome")
    assert f"{outcome.read_text().strip()} {project.status().json['state']}" == ending


def test_a_frozen_terminal_holds_nothing_up_and_a_watcher_notices_a_killed_runner(project, terminal):
    project.add("a", "wait_for frozen; touch a.txt")
    project.add("b", "raise second; wait_for never", blocked_by=["a"])
    terminal.run(*project.run_argv())
    terminal.wait_for("a +agent")
    terminal.press("C-s")
    runner = started_with("--lanes-dir", project.processes())[0]
    project.raise_flag("frozen")
    project.wait_for("second")
    assert "landed as" not in terminal.screen()
    with open_terminal(project.root, project.env) as other:
        other.run("laneway", "status", "work", "--watch")
        other.wait_for("1/2 landed", "b +agent")
        runner.kill()
        assert other.exit_status() == 0
        other.wait_for("work: interrupted, 1 of 2 tasks landed", "Its runner was killed")
