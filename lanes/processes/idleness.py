"""Telling a job that has stalled from one that works in silence."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import trio
from trio.to_thread import run_sync

from lanes.processes.clock import AwakeClock
from lanes.processes.marks import Mark, find_marked

_PERIODS = 5
_WORKING_SHARE = 0.05
"""Of one core. The timers of an agent program that only waits took at most 0.013."""


async def until_idle(
    seconds: float, clock: AwakeClock, *, printed: Callable[[], int], folder: Path, mark: Mark, session: int
) -> None:
    """Return once a job has printed nothing, computed nothing and changed nothing in `folder` for `seconds`.

    It may take a fifth longer, since that is how often it looks.
    """
    period, meter = seconds / _PERIODS, _CpuMeter(mark, session)
    output, cpu, looked = 0, 0.0, trio.current_time()
    quiet: list[float] = []  # When each quiet period began, by the clock that dates files.
    while len(quiet) < _PERIODS:
        quiet.append(time.time())
        await clock.sleep(period)
        output_before, output = output, printed()
        cpu_before, cpu = cpu, await run_sync(meter.seconds)
        looked_before, looked = looked, trio.current_time()
        # The sum falls when a process that has worked ends, and no parent in the job inherits its time.
        if output != output_before or abs(cpu - cpu_before) > (looked - looked_before) * _working_share():
            quiet.clear()
        elif len(quiet) == _PERIODS:  # A lane may have a million files, so they come last.
            changed = await run_sync(last_change, folder, abandon_on_cancel=True)
            quiet = [began for began in quiet if began > changed]


def _working_share() -> float:
    """On an overloaded machine, a process that never rests gets little too."""
    fair_share = (os.cpu_count() or 1) / max(os.getloadavg()[0], 1)
    return min(_WORKING_SHARE, fair_share / 4)


class _CpuMeter:
    def __init__(self, mark: Mark, session: int) -> None:
        self._mark, self._session = mark, session
        # Reading every process's environment for each job and each look would cost too much.
        self._others = {pid for pid in psutil.pids() if pid < session}

    def seconds(self) -> float:
        """With that of ended children, since a build's compilers come and go between two looks."""
        everyone = set(psutil.pids())
        processes = find_marked(self._mark, {self._session}, ignoring=self._others)
        self._others = everyone - {process.pid for process in processes}
        total = 0.0
        for process in processes:
            with suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total


def last_change(folder: Path) -> float:
    """The Unix time of the latest change. A folder's own time shows what was deleted or renamed in it."""
    newest = 0.0
    for parent, _, files in os.walk(folder):
        for name in (".", *files):
            with suppress(OSError):
                newest = max(newest, os.lstat(f"{parent}/{name}").st_ctime)
    return newest
