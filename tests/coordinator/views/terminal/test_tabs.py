"""`laneway tabs`, in a tmux server of the test's own."""

import shlex
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.project import SLUG, eventually
from tests.support.terminal import Terminal, open_terminal

pytestmark = [pytest.mark.extended, pytest.mark.preloaded]


def windows(terminal):
    return sorted(terminal.tmux("list-windows", "-a", "-F", "#{window_name}").splitlines())


def has(terminal, *names):
    eventually(lambda: windows(terminal) == sorted(names), f"the windows {names}")


def test_windows_follow_the_children_and_only_show(project):
    project.add("a", "echo a is busy; raise a; wait_for end-a; touch a.txt")
    project.add("b", "raise b; wait_for end-b; touch b.txt")
    project.add("c", "wait_for end-c; exit 1", blocked_by=["a"])
    runner = project.spawn("--max-parallel", 2, "--qa-failure-limit", 1)
    project.wait_for("a", "b")
    with open_terminal(project.root, project.env) as terminal:
        terminal.tmux("rename-window", "a")  # The person's own, which only looks like a child's.
        terminal.run("laneway", "tabs", SLUG)
        assert terminal.exit_status() == 0
        has(terminal, "a", SLUG, "a", "b")
        eventually(lambda: "a is busy" in terminal.tmux("capture-pane", "-p", "-t", ":2"))
        terminal.run("laneway", "tabs", SLUG)
        terminal.wait_for("open already")
        terminal.tmux("kill-window", "-t", ":b")
        project.raise_flag("end-a")
        has(terminal, "a", SLUG, "c")
        project.raise_flag("end-b")
        project.raise_flag("end-c")
        ran = project.finish(runner)
        assert (ran.outcomes, project.starts("b")) == (
            {"a": "committed", "b": "committed", "c": "host_failed"},
            1,
        )
        has(terminal, "a", SLUG, "c (parked)")
        terminal.tmux("select-window", "-t", ":c (parked)")
        terminal.wait_for("laneway retry")
        terminal.type('pwd -P > "$FLAGS/folder"; touch "$FLAGS/typed"')
        project.wait_for("typed")
        assert (project.flags / "folder").read_text() == f"{ran['c']['lane']}\n"


def test_outside_tmux_it_makes_a_session_of_its_own(project):
    project.add("a")
    project.run("--max-children", 0)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        project.env["TMUX_TMPDIR"] = folder
        first, second = (project.laneway("tabs", "--json").json for _ in range(2))
        [socket] = Path(folder).glob("*/default")
        with closing(Terminal(socket, project.env)) as terminal:
            assert (first["opened"], second["opened"], windows(terminal)) == ([SLUG], [], [SLUG])
            terminal.tmux("has-session", *shlex.split(first["attach_command"])[2:])
            terminal.wait_for("0 of 1 task landed")
