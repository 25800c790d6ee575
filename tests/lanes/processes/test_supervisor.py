import contextlib
import os
import secrets
import shlex
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import psutil
import pytest
import trio
import trio.testing

from lanes.processes import marks, supervisor
from lanes.processes.supervisor import MAX_LOG_BYTES, Job, open_supervisor
from tests.support.project import started_with

# Starts its arguments as a daemon: new session, no parent, no pipes. Returns once that has happened.
DETACH = shlex.join(
    [
        *(sys.executable, "-ISc"),
        "import subprocess as s, sys; null = s.DEVNULL\n"
        "print(s.Popen(sys.argv[1:], start_new_session=True, stdout=null, stderr=null).pid, flush=True)",
    ]
)
COORDINATOR = """
import os, sys, trio
from pathlib import Path
from lanes.processes.supervisor import Job, open_supervisor

async def main(key, script):
    async with open_supervisor(key) as supervisor:
        relay = lambda chunk: chunk[: os.write(1, chunk)]
        await supervisor.run(Job(["sh", "-c", script], Path.cwd(), os.environ, Path("log"), 300, None, relay))

trio.run(main, *sys.argv[1:])
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def until(condition):
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110 (other processes raise no event here)
            await trio.sleep(0.01)


class Witness:
    """Notes the processes whose ids a job prints, while they still live."""

    def __init__(self):
        self.processes = []
        self.reported = 0

    def __call__(self, chunk):
        for pid in chunk.split():
            self.reported += 1
            with contextlib.suppress(psutil.NoSuchProcess):
                self.processes.append(psutil.Process(int(pid)))

    @property
    def survivors(self):
        assert self.reported
        return [process for process in self.processes if is_alive(process)]


@pytest.fixture
def witness():
    witness = Witness()
    yield witness
    for process in filter(is_alive, witness.processes):
        process.kill()


@pytest.fixture
def key():
    return secrets.token_hex(6)


@pytest.fixture
async def running(key):
    async with open_supervisor(key) as running:
        yield running


@pytest.fixture
def job(tmp_path):
    def job(script, *, timeout=60, log="log", **fields):
        return Job(["sh", "-c", script], tmp_path, dict(os.environ), tmp_path / log, timeout, **fields)

    return job


async def cancel_after_reports(running, job, witness, count):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(running.run, job)
        await until(lambda: witness.reported >= count)
        assert len(witness.survivors) == count
        nursery.cancel_scope.cancel()


async def test_a_job_gives_its_status_and_both_outputs(running, job, tmp_path):
    ended = await running.run(job("echo out; echo err >&2; exit 3"))
    assert (ended.status, ended.tail, ended.output_bytes, str(ended)) == (3, "out\nerr", 8, "exited with 3")
    assert (tmp_path / "log").read_text() == "out\nerr\n"


async def test_a_listener_gets_standard_output_alone(running, job):
    heard = bytearray()
    ended = await running.run(job("echo out; echo err >&2", on_stdout=heard.extend))
    assert heard == b"out\n"
    assert sorted(ended.tail.split()) == ["err", "out"]


async def test_a_signal_is_named(running, job):
    assert str(await running.run(job("kill -9 $$"))) == "was ended by signal 9"


async def test_a_job_has_no_terminal_and_no_input(running, job):
    ended = await running.run(job("cat; (: </dev/tty) 2>/dev/null || echo no terminal"))
    assert ended.tail == "no terminal"


@pytest.mark.parametrize(
    "program", ["missing", "not-executable", "no-shebang", "loop", "x" * 300], ids=lambda name: name[:20]
)
async def test_a_program_that_cannot_start_is_a_failed_job(running, job, tmp_path, program):
    (tmp_path / "not-executable").write_text("#!/bin/sh\n")
    (tmp_path / "no-shebang").write_text("echo hello\n")
    (tmp_path / "no-shebang").chmod(0o755)
    (tmp_path / "loop").symlink_to("loop")
    ended = await running.run(replace(job(""), argv=[f"./{program}"]))
    assert ended.status == 127
    assert ended.tail.startswith(f"could not start ./{program}: ")


@pytest.mark.parametrize("script", ["#" * 3_000_000, "echo \0"], ids=["too long", "NUL"])
async def test_arguments_that_the_system_refuses_are_a_failed_job(running, job, script):
    ended = await running.run(job(script))
    assert (ended.status, ended.tail[:18]) == (127, "could not start sh")


@pytest.mark.parametrize(
    "script",
    [
        "sleep 300 & echo $!",
        "env -i sleep 300 & echo $!",
        f"{DETACH} sleep 300",
        f"{DETACH} sh -c 'kill -STOP $$'",
    ],
    ids=["holds the pipes", "has no environment", "in a new session", "is stopped"],
)
async def test_what_a_job_leaves_behind_is_ended(running, job, witness, script):
    ended = await running.run(job(script, on_stdout=witness))
    assert ended.status == 0
    assert witness.survivors == []


async def test_a_daemon_of_a_long_job_is_ended(running, job, witness, monkeypatch):
    monkeypatch.setattr(supervisor, "_FRESH_PIDS_SECONDS", 0)
    await running.run(job(f"{DETACH} sleep 300", on_stdout=witness))
    assert witness.survivors == []


async def test_a_daemon_with_threads_gets_one_term(running, job, monkeypatch):
    ended, terminate = [], psutil.Process.terminate
    monkeypatch.setattr(psutil.Process, "terminate", lambda each: (ended.append(each.pid), terminate(each)))
    threads = "import threading as t; [t.Timer(300, id).start() for _ in range(3)]; open('up', 'w')"
    script = f"{shlex.join([sys.executable, '-ISc', threads])} & until [ -e up ]; do sleep 0.01; done"
    await running.run(job(script))
    assert len(ended) == 1


async def test_a_child_in_a_new_session_with_no_environment_is_ended(running, job, witness):
    parent = (
        "import subprocess as s; child = s.Popen(['/bin/sleep', '300'], env={}, start_new_session=True)\n"
        "print(child.pid, flush=True); child.wait()"
    )
    script = shlex.join([sys.executable, "-ISc", parent])
    await cancel_after_reports(running, job(script, on_stdout=witness), witness, 1)
    assert witness.survivors == []


async def test_a_cancelled_job_can_tidy_up_and_is_heard(running, job, witness, tmp_path):
    remove_empty_folders = "sleep 0.05 && echo tidied >&2; exit"
    script = f"trap '{remove_empty_folders}' TERM; echo $$; while :; do sleep 0.01 & wait; done"
    await cancel_after_reports(running, job(script, on_stdout=witness), witness, 1)
    assert "tidied" in (tmp_path / "log").read_text()


async def test_cancellation_kills_what_ignores_term(running, job, witness, monkeypatch):
    monkeypatch.setattr(marks, "GRACE_SECONDS", 0.3)
    script = f"trap '' TERM; {DETACH} sleep 300; echo $$; sleep 300"
    await cancel_after_reports(running, job(script, on_stdout=witness), witness, 2)
    assert witness.survivors == []


async def test_a_job_that_closes_its_pipes_and_hangs_times_out(running, job, tmp_path):
    ended = await running.run(job("exec >&- 2>&- <&-; exec sleep 300", timeout=0.2))
    assert ended.status is None
    assert str(ended).startswith("timed out after")
    assert not [child for child in psutil.Process().children() if child.name() == "sleep"]


async def test_time_in_which_laneway_is_suspended_is_not_the_jobs(
    mock_clock, running, job, witness, tmp_path
):
    async def suspend():
        await until(lambda: witness.reported)
        mock_clock.jump(3600)
        await trio.testing.wait_all_tasks_blocked()
        (tmp_path / "go").touch()

    mock_clock.rate = 1
    script = "echo $$; until [ -e go ]; do sleep 0.01; done"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(suspend)
        assert (await running.run(job(script, on_stdout=witness))).status == 0


async def test_a_job_that_closes_its_pipes_is_waited_for(running, job):
    assert (await running.run(job("exec >&- 2>&-; sleep 0.05; exit 4"))).status == 4


async def test_input_that_is_never_read_blocks_nothing(running, job, tmp_path):
    (tmp_path / "prompt").write_bytes(b"x" * 5_000_000)
    assert (await running.run(job("true", stdin=tmp_path / "prompt"))).status == 0
    assert (await running.run(job("wc -c", stdin=tmp_path / "prompt"))).tail.strip() == "5000000"


async def test_a_flood_keeps_its_start_and_end_in_little_memory(running, job, tmp_path):
    tracemalloc.start()
    try:
        ended = await running.run(job("echo first; yes | head -c 60000000; echo last"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    log = (tmp_path / "log").read_bytes()
    assert ended.output_bytes == 60_000_011
    assert ended.tail.endswith("y\nlast")
    assert (log[:6], log[-5:], log.count(b" bytes left out]\n")) == (b"first\n", b"last\n", 1)
    assert len(log) <= MAX_LOG_BYTES
    assert peak < MAX_LOG_BYTES


async def test_a_listener_that_fails_ends_the_job(running, job, witness):
    def listener(chunk):
        witness(chunk)
        raise LookupError

    with pytest.RaisesGroup(LookupError, flatten_subgroups=True):
        await running.run(job("echo $$; exec sleep 300", on_stdout=listener))
    assert witness.survivors == []


async def test_an_endless_flood_still_times_out(running, job):
    assert (await running.run(job("yes", timeout=0.2))).status is None


async def test_the_tail_is_safe_to_show_and_the_log_is_exact(running, job, tmp_path):
    printed = b"\x1b[31mred\x1b(B\x1b[m \xff\x00\x1b]0;title\x07 caf\xc3\xa9\r\n"
    (tmp_path / "printed").write_bytes(printed)
    assert (await running.run(job("cat printed"))).tail == "red \ufffd café"
    assert (tmp_path / "log").read_bytes() == printed


async def test_other_processes_are_left_alone(running, job, witness, key):
    def bystander(env):
        process = subprocess.Popen(["sleep", "300"], env={**os.environ, **env}, start_new_session=True)
        witness(b"%d" % process.pid)
        return process

    async with open_supervisor(f"{key}0") as other_batch, trio.open_nursery() as nursery:
        neighbour = job("echo $$; exec sleep 300", on_stdout=witness, log="neighbour")
        nursery.start_soon(other_batch.run, neighbour)
        for _ in range(11):  # The mark of job 1 is how that of job 10 begins.
            await running.run(job("true"))
        nursery.start_soon(running.run, neighbour)
        await until(lambda: witness.reported == 2)
        strangers = [bystander({}), bystander({running.mark.name: "/another-run/0/"})]
        await trio.to_thread.run_sync(marks.end_marked, running.mark.below("1"))
        await running.run(job("sleep 300 &"))
        assert len(witness.survivors) == 4
        nursery.cancel_scope.cancel()
    for stranger in strangers:
        stranger.kill()
        stranger.wait()


@pytest.fixture
async def coordinator(request, key, witness, tmp_path):
    """Another process that supervises a job and its daemon."""
    script = getattr(request, "param", f"{DETACH} sleep 300; echo $$; exec sleep 300")
    process = await trio.lowlevel.open_process(
        [sys.executable, "-c", COORDINATOR, key, script], cwd=tmp_path, stdout=subprocess.PIPE
    )
    async with process.stdout:
        async for chunk in process.stdout:
            witness(chunk)
            if witness.reported == 2:
                break
        assert len(witness.survivors) == 2
        yield process
    process.kill()
    await process.wait()


def watchdog_of(pid):
    [watchdog] = started_with("lanes.processes.watchdog", psutil.Process(pid).children())
    return watchdog


@pytest.mark.parametrize(
    "coordinator",
    [
        f"{DETACH} sleep 300; echo $$; exec sleep 300",
        "exec env -i /bin/sh -c '/bin/sleep 300 & echo $! $$; wait'",
    ],
    ids=["marked", "with no mark to see, as on macOS"],
    indirect=True,
)
async def test_the_watchdog_ends_all_when_the_coordinator_is_killed(coordinator, witness):
    watchdog = watchdog_of(coordinator.pid)
    coordinator.kill()
    await until(lambda: not is_alive(watchdog))
    assert witness.survivors == []


async def test_a_new_supervisor_ends_what_an_old_one_left(coordinator, witness, key):
    watchdog = watchdog_of(coordinator.pid)
    watchdog.kill()
    await until(lambda: not is_alive(watchdog))
    coordinator.kill()
    await coordinator.wait()
    assert len(witness.survivors) == 2
    async with open_supervisor(key):
        assert witness.survivors == []


async def test_a_supervisor_leaves_no_process_and_no_open_file(key, job):
    me = psutil.Process()
    before = (set(me.children()), me.num_fds())
    async with open_supervisor(key) as running:
        await running.run(job("true", on_stdout=print))
        await running.run(job("sleep 300", timeout=0))
        await running.run(replace(job(""), argv=["./missing"]))
    assert set(me.children()) <= before[0]
    assert me.num_fds() <= before[1]
