import os
import secrets
import shlex
import sys
from dataclasses import replace

import pytest
import trio
import trio.testing

from lanes.processes import idleness
from lanes.processes.clock import AwakeClock
from lanes.processes.marks import batch_mark
from lanes.processes.supervisor import Job, open_supervisor

IDLE = 1.5
PYTHON = shlex.join([sys.executable, "-ISc"])
TICKING = f"{PYTHON} 'import time\nwhile True: time.sleep(0.05)'"
DAEMON = f"{PYTHON} 'import os\nif not os.fork():\n os.setsid()\n while True: pass'"
STALLED = {
    "asleep": "sleep 300",
    "asleep after some work": "echo begun; echo x > file; sleep 300",
    "with a timer": TICKING,
    "writing elsewhere": "while :; do echo x >> ../elsewhere; sleep 0.5; done",
}
WORKING = {
    "printing": "while :; do echo x; sleep 0.3; done",
    "printing errors": "while :; do echo x >&2; sleep 0.3; done",
    "writing": "mkdir -p a/b; while :; do echo x >> a/b/file; sleep 0.3; done",
    "deleting": "touch $(seq 30); for file in *; do rm $file; sleep 0.3; done",
    "compiling many small files": f"while :; do {PYTHON} pass; done",
    "compiling in a daemon": f"{DAEMON}; sleep 300",
}


@pytest.mark.extended
async def test_only_a_job_that_does_nothing_is_ended(tmp_path):
    stalled = {}

    async def run(name, script):
        (tmp_path / name).mkdir()
        timeout = 60 if name in STALLED else 4 * IDLE
        job = Job(["sh", "-c", script], tmp_path / name, os.environ, tmp_path / f"{name}.log", timeout)
        ended = await supervisor.run(replace(job, idle_timeout=IDLE, on_stdout=bytes))
        assert ended.status is None
        stalled[name] = str(ended).startswith("stalled")

    async with open_supervisor(secrets.token_hex(6)) as supervisor, trio.open_nursery() as nursery:
        for name, script in (STALLED | WORKING).items():
            nursery.start_soon(run, name, script)
    assert stalled == dict.fromkeys(STALLED, True) | dict.fromkeys(WORKING, False)


class Watched:
    """A job of no processes, whose output and CPU time are what the test says."""

    def __init__(self, folder, monkeypatch, load=0.0):
        self.folder, self.printed, self.cpu_share = folder, 0, 0.0
        monkeypatch.setattr(os, "cpu_count", lambda: 4)
        monkeypatch.setattr(os, "getloadavg", lambda: (load, load, load))
        monkeypatch.setattr(idleness._CpuMeter, "seconds", lambda *_: self.cpu_share * trio.current_time())

    async def is_ended_within(self, seconds):
        with trio.move_on_after(seconds) as scope:
            await idleness.until_idle(
                100,
                AwakeClock(),
                printed=lambda: self.printed,
                folder=self.folder,
                mark=batch_mark("x"),
                session=0,
            )
        return not scope.cancelled_caught


@pytest.fixture
def inline(monkeypatch):
    """No threads, past which the test's clock would jump."""

    async def run_sync(function, *arguments, **_):
        return function(*arguments)

    monkeypatch.setattr(idleness, "run_sync", run_sync)


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize(
    ("cpu_share", "load", "is_ended"),
    [(0, 0, True), (0.02, 4, True), (0.1, 0, False), (0.02, 200, False), (0.001, 200, True)],
)
async def test_background_cpu_is_not_work_and_a_starved_compiler_is(
    autojump_clock, tmp_path, monkeypatch, cpu_share, load, is_ended
):
    job = Watched(tmp_path, monkeypatch, load)
    job.cpu_share = cpu_share
    assert await job.is_ended_within(300) == is_ended


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize(("seconds", "is_ended"), [(50 + 99, False), (50 + 121, True)])
async def test_the_time_counts_from_the_last_output(autojump_clock, tmp_path, monkeypatch, seconds, is_ended):
    async def print_once():
        await trio.sleep(50)
        job.printed += 1

    job = Watched(tmp_path, monkeypatch)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(print_once)
        assert await job.is_ended_within(seconds) == is_ended


@pytest.mark.usefixtures("inline")
async def test_a_suspension_is_not_idleness(tmp_path, monkeypatch, autojump_clock):
    async def suspend():
        await trio.sleep(30)
        autojump_clock.jump(3600)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(suspend)
        assert not await Watched(tmp_path, monkeypatch).is_ended_within(3600 + 95)


async def test_waiting_costs_no_more_for_many_jobs_than_for_one(autojump_clock):
    class Steps(trio.abc.Instrument):
        count = 0

        def before_task_step(self, task):
            self.count += 1

    async def sleep(seconds):
        await clock.sleep(seconds)
        assert trio.current_time() == pytest.approx(began + seconds)

    clock, began = AwakeClock(), trio.current_time()
    trio.lowlevel.add_instrument(steps := Steps())
    async with trio.open_nursery() as nursery:
        for job in range(50):
            nursery.start_soon(sleep, 500 + job * 10.3)
    assert steps.count < 2000
