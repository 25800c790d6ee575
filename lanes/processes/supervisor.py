"""The one way in which hosts, checks and `setup` are run: with a deadline, a log, and no survivors."""

import errno
import itertools
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from lanes.full_disk import is_full
from lanes.processes.capped_log import CappedLog
from lanes.processes.marks import Mark, batch_mark, end_marked

_NOT_STARTED = 127
_MACHINE_FAULTS = (errno.EAGAIN, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)
# Within this time no process id comes round again, so one that is below a job's own is not the job's.
_FRESH_PIDS_SECONDS = 5.0
_DRAIN_SECONDS = 2.0


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    log: Path
    timeout: float
    stdin: Path | None = None
    """A file rather than a pipe, so that a program which never reads it blocks nothing."""
    on_stdout: Callable[[bytes], None] | None = None
    """Gets standard output as it comes, apart from standard error. The log has both."""


@dataclass(frozen=True)
class Exit:
    status: int | None
    """None if the deadline passed. Negative for a signal, and 127 if the program could not be started."""
    tail: str
    output_bytes: int
    seconds: float

    def __str__(self) -> str:
        if self.status is None:
            return f"timed out after {self.seconds:.0f} s"
        return f"exited with {self.status}" if self.status >= 0 else f"was ended by signal {-self.status}"


class Supervisor:
    def __init__(self, mark: Mark) -> None:
        self.mark = mark
        self._serials = itertools.count()

    async def run(self, job: Job) -> Exit:
        """Run `job` to its end, its deadline or its cancellation, and then end all that it started.

        Raises `OSError` for what is no fault of the job's: a full disk, or no room for another process.
        """
        mark = self.mark.below(str(next(self._serials)))
        started = trio.current_time()
        with CappedLog(job.log) as log:
            status = await _run(job, mark, log)
        if status != 0 and is_full(job.cwd):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(job.cwd))
        return Exit(status, log.tail, log.size, trio.current_time() - started)


@asynccontextmanager
async def open_supervisor(key: str) -> AsyncIterator[Supervisor]:
    """Ends what earlier supervisors with this `key` left, so only one may be open for a key at a time.

    `key` is letters and digits. A watchdog ends this one's processes if Laneway is killed.
    """
    everything = batch_mark(key)
    await trio.to_thread.run_sync(end_marked, everything)
    mark = everything.below(secrets.token_hex(4))
    watchdog = await trio.lowlevel.open_process(
        [sys.executable, "-I", "-m", "lanes.processes.watchdog", mark.name, mark.value],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    try:
        yield Supervisor(mark)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(end_marked, mark)
            watchdog.kill()
            await watchdog.wait()
            assert watchdog.stdin
            await watchdog.stdin.aclose()


async def _run(job: Job, mark: Mark, log: CappedLog) -> int | None:
    started = trio.current_time()
    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        with trio.CancelScope(shield=True):
            process = await _start(job, mark)
    except (OSError, ValueError) as error:  # ValueError: a NUL in an argument.
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            raise
        log.write(f"could not start {job.argv[0]}: {error}\n".encode(errors="replace"))
        return _NOT_STARTED
    status = None
    # Also a cancelled job is heard out: with its pipes closed, SIGPIPE would cut short its tidying up.
    pumping = trio.CancelScope(shield=True)

    async def pump_both() -> None:
        with pumping:
            async with trio.open_nursery() as pumps:
                pumps.start_soon(_pump, process.stdout, log, job.on_stdout)
                pumps.start_soon(_pump, process.stderr, log, None)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pump_both)
        try:
            # The process decides when the job is over. Its pipes may close before that, or stay open after.
            with trio.move_on_after(job.timeout):
                status = await process.wait()
        finally:
            since = process.pid if trio.current_time() - started < _FRESH_PIDS_SECONDS else None
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(partial(end_marked, mark, session=process.pid, since=since))
                await process.wait()
            pumping.deadline = trio.current_time() + _DRAIN_SECONDS
    return status


async def _start(job: Job, mark: Mark) -> trio.Process:
    with ExitStack() as files:
        return await trio.lowlevel.open_process(
            list(job.argv),
            cwd=str(job.cwd),  # An error shows it as it is given.
            env={**job.env, "PWD": str(job.cwd), **mark.environment},
            stdin=files.enter_context(job.stdin.open("rb")) if job.stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if job.on_stdout else subprocess.STDOUT,
            start_new_session=True,
        )


async def _pump(
    stream: trio.abc.ReceiveStream | None, log: CappedLog, listener: Callable[[bytes], None] | None
) -> None:
    if stream is None:
        return
    async with stream:
        async for chunk in stream:
            log.write(bytes(chunk))
            if listener:
                listener(bytes(chunk))
