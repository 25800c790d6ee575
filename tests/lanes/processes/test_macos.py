"""What differs on macOS, with its answers simulated."""

import errno
import fcntl
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import psutil
import pytest

from lanes.git.durability import flush_commit
from lanes.processes import marks
from lanes.processes.ports import open_port_ranges, temporary_root
from tests.support.project import eventually
from tests.support.yard import context_of

SOCKET_PATH_BYTES = 104


async def test_the_default_temporary_folder_leaves_room_for_a_socket(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", f"/var/folders/zz/{'x' * 30}/T")
    with open_port_ranges(f"{os.getpid():010}") as port_ranges:
        async with port_ranges.reserve() as reservation:
            assert reservation.tmp.is_dir()
            assert SOCKET_PATH_BYTES - len(f"/private{reservation.tmp}/") >= 55


def test_a_temporary_folder_that_the_user_chose_is_kept(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/Volumes/Scratch/T")
    assert temporary_root() == Path("/Volumes/Scratch/T")


@pytest.mark.parametrize("error", [None, OSError(0, "Undefined error"), psutil.AccessDenied(), SystemError()])
def test_processes_that_hide_their_environment_are_neither_waited_for_nor_ended(monkeypatch, error):
    def environ(process):
        if error:
            raise error
        return {}

    naps = []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        with monkeypatch.context() as patch:
            patch.setattr(psutil, "MACOS", True)
            patch.setattr(psutil, "pids", lambda: [stranger.pid])
            patch.setattr(psutil.Process, "environ", environ)
            patch.setattr(psutil.Process, "status", lambda _: psutil.STATUS_RUNNING)
            patch.setattr(marks.time, "sleep", naps.append)
            marks.end_marked(marks.batch_mark("nobody"))
        assert (naps, stranger.poll()) == ([], None)


# As caffeinate(8) says: -i prevents idle sleep, and -w holds that until the process exits.
CAFFEINATE = """#!/bin/sh
[ "$1 $2" = "-i -w" ] || exit 1
echo $$ > "$0.new"; mv "$0.new" "$0.pid"
while kill -0 "$3"; do sleep 0.05; done
"""
ON_A_MAC = """
import os, sys, trio
from lanes.processes.supervisor import open_supervisor

async def main():
    sys.platform = "darwin"
    async with open_supervisor(f"awake{os.getpid()}"):
        input()
    print("closed", flush=True)
    input()

trio.run(main)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_machine_stays_awake_for_as_long_as_the_supervisor_lives(tmp_path, is_killed):
    (tmp_path / "caffeinate").write_text(CAFFEINATE)
    (tmp_path / "caffeinate").chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ON_A_MAC], env=env, bufsize=0, **pipes) as laneway:
        eventually((tmp_path / "caffeinate.pid").exists)
        caffeinate = psutil.Process(int((tmp_path / "caffeinate.pid").read_text()))
        assert not has_ended(caffeinate)
        if is_killed:
            laneway.kill()
            laneway.wait()
        else:
            laneway.stdin.write(b"\n")
            assert laneway.stdout.readline() == b"closed\n"
        eventually(lambda: has_ended(caffeinate))
        laneway.kill()


@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP])
async def test_a_commit_is_flushed_out_of_the_drives_cache(project, monkeypatch, refusal):
    calls = []

    def control(_, command):
        calls.append(command)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    async with context_of(project) as context:
        head = project.git("rev-parse", "HEAD")
        with monkeypatch.context() as patch:
            patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
            patch.setattr(fcntl, "fcntl", control)
            patch.setattr(os, "fsync", lambda _: calls.append("fsync"))
            flush_commit(context.repository, head, None)
    assert calls[-2:] == ["fsync", 51]
    assert calls.count(51) == 1


@pytest.mark.extended
def test_a_batch_carries_on_in_lanes_under_application_support(project):
    old, new = project.folder / "Library/Application Support", project.folder / "state"
    project.add("a", 'echo "$PWD" >> a.txt; test -e "$FLAGS/fixed"')
    project.add("b", 'echo "$PWD" > b.txt', blocked_by=["a"])
    project.configure(host_command=project.host_command, qa_failure_limit=1)
    project.env["XDG_STATE_HOME"] = str(old)
    assert project.laneway("run", "--yes").status == 3
    project.env["XDG_STATE_HOME"] = str(new)
    project.raise_flag("fixed")
    project.laneway("retry", "a")
    assert project.laneway("run", "--yes").status == 0
    assert [Path(line).is_relative_to(old) for line in project.read("a.txt").splitlines()] == [True, True]
    assert Path(project.read("b.txt")).is_relative_to(new)


def test_the_locked_cryptography_has_a_wheel_for_intel_macs():
    packages = tomllib.loads((Path(__file__).parents[3] / "uv.lock").read_text())["package"]
    wheels = [wheel["url"] for each in packages if each["name"] == "cryptography" for wheel in each["wheels"]]
    assert any(url.endswith("_universal2.whl") for url in wheels)


def test_the_default_lanes_folder_has_no_space(tmp_path):
    script = (
        "import sys; from coordinator.preparation.prepared_run import Path, Settings, lanes_dir_of\n"
        "sys.platform = 'darwin'; print(lanes_dir_of(Settings(), Path()))"
    )
    env = {**os.environ, "HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed == f"{tmp_path.resolve()}/.local/state/laneway/lanes\n"
