"""Whatever becomes of a run's output, the run is the same."""

import contextlib
import json
import os
import pty
import subprocess
import termios
from pathlib import Path

import pytest

from tests.support.project import PATIENCE, eventually


@contextlib.contextmanager
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 512)
    os.set_blocking(writer, True)
    with os.fdopen(reader, "rb") as reading, os.fdopen(writer, "wb") as writing:
        yield reading, writing


@contextlib.contextmanager
def stopped_terminal():
    """As after Ctrl-S."""
    reader, writer = pty.openpty()
    termios.tcflow(writer, termios.TCOOFF)
    with os.fdopen(reader, "rb") as reading, os.fdopen(writer, "wb") as writing:
        yield reading, writing


def start(project, *flags, stdout, stderr):
    argv = [*(each for each in project.run_argv() if each != "--json"), *flags]
    streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
    return subprocess.Popen(argv, cwd=project.root, env=project.env | {"TERM": "xterm"}, **streams)


@pytest.mark.extended
def test_a_batch_ends_unread_and_a_late_reader_gets_every_event_in_order(project):
    project.add("a")
    project.configure(notify=project.shell("raise ended"))
    with full_pipe() as (reading, writing):
        runner = start(project, "--events", stdout=writing, stderr=writing)
        project.wait_for("ended")
        writing.close()
        lines = [line for line in reading.read().decode().splitlines() if line]
    assert runner.wait(PATIENCE) == 0
    recorded = project.laneway("status", "--events").stdout.splitlines()
    assert [line for line in lines if line.startswith("{")] == recorded
    assert "reading the plan" in lines[0] and lines[-1].endswith("batch: completed")


@pytest.mark.parametrize("stuck", [full_pipe, pytest.param(stopped_terminal, marks=pytest.mark.extended)])
@pytest.mark.extended
@pytest.mark.sample(extended=1)
def test_a_stuck_reader_does_not_outlast_a_signal(project, stuck):
    project.add("a")
    project.add("b", "raise second; wait_for never", blocked_by=["a"])
    with stuck() as (_, writing):
        runner = start(project, stdout=writing, stderr=writing)
        project.wait_for("second")
        runner.terminate()
        assert (runner.wait(PATIENCE), project.landed()) == (130, ["a"])


@pytest.mark.extended
def test_a_signal_ends_the_wait_for_the_reader_of_the_report_and_leaves_the_ending(project):
    project.add("a")
    with full_pipe() as (_, writing):
        project.env["GITHUB_STEP_SUMMARY"] = str(last_step := project.folder / "summary.md")
        runner = start(project, "--json", stdout=writing, stderr=subprocess.DEVNULL)
        eventually(lambda: last_step.exists() and last_step.read_text())
        runner.terminate()
        assert runner.wait(PATIENCE) in (0, 130)  # The latter if it had yet to begin the wait.
    assert project.status().json["state"] == "completed"


@pytest.mark.extended
def test_a_signal_that_comes_after_the_ending_still_ends_the_wait(project):
    project.add("a")
    project.configure(notify=project.shell("raise ended; wait_for signalled"))
    with full_pipe() as (_, writing):
        runner = start(project, stdout=writing, stderr=writing)
        project.wait_for("ended")
        runner.terminate()
        project.raise_flag("signalled")
        assert runner.wait(PATIENCE) == 0


@pytest.mark.extended
@pytest.mark.parametrize("stuck", [full_pipe, stopped_terminal])
@pytest.mark.sample(extended=1)
def test_progress_alone_is_not_waited_for(project, stuck):
    project.add("a")
    with stuck() as (_, writing):
        runner = start(project, "--json", stdout=subprocess.PIPE, stderr=writing)
        report, _ = runner.communicate(timeout=PATIENCE)
    assert (runner.returncode, json.loads(report)["state"]) == (0, "completed")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="There is no /dev/full.")
@pytest.mark.extended
@pytest.mark.parametrize("redirect", ["2>/dev/full", ">/dev/full", ">/dev/full 2>&1"])
def test_a_full_disk_behind_a_redirect_changes_no_exit_status(project, redirect):
    project.add("a")
    ran = project.call("sh", "-c", f'exec "$@" {redirect}', "-", *project.run_argv())
    assert (ran.status, project.landed()) == (0, ["a"])
    assert ("some output was lost (No space left" in ran.stderr) == (redirect == ">/dev/full")
