"""Running hosts, checks and `setup`: with a deadline and a log, and with no process left behind."""

import errno
import itertools
import logging
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from secrets import token_hex

import trio

from lanes.git.errors import is_full
from lanes.processes.clock import AwakeClock
from lanes.processes.confinement.mechanisms import confined
from lanes.processes.confinement.rules import Confinement
from lanes.processes.idleness import until_idle
from lanes.processes.marks import Mark, batch_mark, end_marked
from lanes.processes.process_limit import ProcessLimit, process_limit
from lanes.processes.staying_awake import staying_awake
from lanes.secrets import NO_SECRETS, Secrets
from lanes.text import printable

MAX_LOG_BYTES = 10_000_000
_END_BYTES = 1_000_000
_START_BYTES = MAX_LOG_BYTES - _END_BYTES - 100  # Room for the line that marks the cut.
_TAIL_BYTES = 6000
_log = logging.getLogger("laneway")
_NOT_STARTED = 127
_MACHINE_FAULTS = (errno.EAGAIN, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)
# Within this time no process id is reused, so a process with a lower id than a job's is not part of it.
_FRESH_PIDS_SECONDS = 5.0
_DRAIN_SECONDS = 2.0


class CappedLog:
    """A log file of at most `MAX_LOG_BYTES`. Of longer output it keeps the start and the end."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb")
        self._end = bytearray()
        self.size = 0

    def write(self, chunk: bytes) -> None:
        if self.size < _START_BYTES:
            self._file.write(chunk[: _START_BYTES - self.size])
            self._file.flush()
        self.size += len(chunk)
        self._end += chunk
        del self._end[: -(_END_BYTES if self.size > _START_BYTES - _END_BYTES else _TAIL_BYTES)]

    @property
    def tail(self) -> str:
        text = printable(self._end[-_TAIL_BYTES:].decode(errors="replace")).rstrip()
        return text if self.size <= _TAIL_BYTES else "…" + text

    def close(self) -> None:
        with self._file:
            unwritten = self.size - _START_BYTES
            if unwritten > len(self._end):
                self._file.write(f"\n[{unwritten - len(self._end)} bytes left out]\n".encode())
            if unwritten > 0:
                self._file.write(self._end[-unwritten:])


def may_be_cut(log: Path) -> bool:
    """Whether the log reached its cap. If Laneway was then killed, no line marks the cut."""
    return log.stat().st_size >= _START_BYTES


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    log: Path
    timeout: float
    stdin: Path | None = None
    """A file rather than a pipe, so that a program which never reads it blocks nothing."""
    on_stdout: Callable[[bytes], bytes | None] | None = None
    """Gets standard output as it comes, and b"" at its end. It may return what the log is to have instead."""
    on_timeout: Callable[[], None] | None = None
    """Called when the time is up, before the job is ended."""
    idle_timeout: float | None = None
    """The time is also up after this long without output, a changed file in `cwd`, or work for the CPU."""
    speak: Callable[[trio.abc.SendStream], Awaitable[None]] | None = None
    """In place of `stdin`. The job is ended when this returns. When this is cancelled, it is still heard."""
    confinement: Confinement | None = None
    mark: Mark | None = None
    """From `Supervisor.new_mark`, for a job whose arguments must name it."""


@dataclass(frozen=True)
class Exit:
    status: int | None
    """None if it passed a deadline or a limit. Negative for a signal, and 127 if it could not be started."""
    tail: str
    output_bytes: int
    seconds: float
    idle_seconds: float | None = None
    """The job's `idle_timeout`, if that is the deadline that passed."""
    process_limit: int | None = None
    """The limit on a job's processes, if it was ended for having more."""
    refusal: str = ""
    """If it seems to have failed on its confinement: the path and the remedy. `tail` ends with it."""

    def __str__(self) -> str:
        if self.process_limit is not None:
            return f"was ended: it had more than {self.process_limit} processes at once"
        if self.idle_seconds is not None:
            return f"stalled: no output, no changed file and no work for {self.idle_seconds:g} s"
        if self.status is None:
            return f"timed out after {self.seconds:.0f} s"
        return f"exited with {self.status}" if self.status >= 0 else f"was ended by signal {-self.status}"


class Supervisor:
    def __init__(
        self, mark: Mark, tell_watchdog: Callable[[int], None], processes: ProcessLimit, secrets: Secrets
    ) -> None:
        """`secrets` are masked in all that jobs print, before anything reads or stores it."""
        self.mark = mark
        self._secrets = secrets
        self._processes = processes
        self._tell_watchdog = tell_watchdog
        self._serials = itertools.count()
        self._clock = AwakeClock()

    def new_mark(self) -> Mark:
        """Return the mark for one job."""
        return self.mark.below(str(next(self._serials)))

    async def run(self, job: Job) -> Exit:
        """Run `job` to its end, its deadline or its cancellation, and then end all that it started.

        Raises `OSError` for what is no fault of the job's: a full disk, or no room for another process.
        """
        mark = job.mark or self.new_mark()
        _log.debug("job %s in %s, log %s: %s", mark.value, job.cwd, job.log, " ".join(job.argv))
        with closing(CappedLog(job.log)) as log:
            run = _Run(job, mark, log, self._clock, self._secrets)
            ended = await run.to_its_end(self._tell_watchdog, self._processes)
        _log.debug("job %s %s, %.3f s", mark.value, ended, ended.seconds)
        if ended.status != 0 and is_full(job.cwd):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(job.cwd))
        return ended


@asynccontextmanager
async def open_supervisor(key: str, secrets: Secrets = NO_SECRETS) -> AsyncIterator[Supervisor]:
    """Ends what earlier supervisors with this `key` left, so only one may be open for a key at a time.

    `key` is letters and digits. A watchdog ends this one's processes if Laneway is killed.
    """
    everything = batch_mark(key)
    await trio.to_thread.run_sync(end_marked, everything)
    mark = everything.below(token_hex(4))
    watchdog = await trio.lowlevel.open_process(
        [sys.executable, "-I", "-m", "lanes.processes.watchdog", mark.name, mark.value],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    assert isinstance(watchdog.stdin, trio.lowlevel.FdStream)
    pipe = watchdog.stdin.fileno()

    def tell_watchdog(session: int) -> None:
        with suppress(OSError):  # A run goes on without its watchdog.
            os.write(pipe, b"%d\n" % session)

    try:
        with staying_awake(), closing(ProcessLimit(mark, process_limit())) as processes:
            yield Supervisor(mark, tell_watchdog, processes, secrets)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(end_marked, mark)
            watchdog.kill()
            await watchdog.wait()
            await watchdog.stdin.aclose()


class _Run:
    """One job, from its start until the last of its processes has gone."""

    def __init__(self, job: Job, mark: Mark, log: CappedLog, clock: AwakeClock, secrets: Secrets) -> None:
        self._job, self._mark, self._log, self._clock = job, mark, log, clock
        self._secrets = secrets
        self._started = trio.current_time()
        self._printed = 0
        self._is_late = False
        self._idle_seconds: float | None = None
        # A cancelled job's output is still read. With its pipes closed, SIGPIPE would interrupt its clean-up.
        self._pumping = trio.CancelScope(shield=True)

    async def to_its_end(self, tell_watchdog: Callable[[int], None], processes: ProcessLimit) -> Exit:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            with trio.CancelScope(shield=True):
                process = await self._start()
        except (OSError, ValueError) as error:  # ValueError: a NUL in an argument.
            if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
                raise
            self._log.write(f"could not start {self._job.argv[0]}: {error}\n".encode(errors="replace"))
            return self._exit(_NOT_STARTED)
        tell_watchdog(process.pid)
        with processes.watching(self._mark, process.pid) as watched:
            await self._follow(process, tell_watchdog)
        if watched.is_over_limit:
            return replace(self._exit(None), process_limit=processes.limit)
        status, job = None if self._is_late else process.returncode, self._job
        if status and job.confinement and (refusal := job.confinement.refusal_in(self._log.tail, job.cwd)):
            self._log.write(f"\n{refusal}\n".encode(errors="replace"))
            return replace(self._exit(status), refusal=refusal)
        return self._exit(status)

    async def _follow(self, process: trio.Process, tell_watchdog: Callable[[int], None]) -> None:
        """Log the job's output until it is over, and then end what it has left."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._pump_both, process)
            try:
                await self._wait(process)
            finally:
                since = process.pid if trio.current_time() - self._started < _FRESH_PIDS_SECONDS else None
                with trio.CancelScope(shield=True):
                    end = partial(end_marked, self._mark, sessions=[process.pid], since=since)
                    await trio.to_thread.run_sync(end)
                    tell_watchdog(-process.pid)
                    await process.wait()
                    if process.stdin:
                        await process.stdin.aclose()
                self._pumping.deadline = trio.current_time() + _DRAIN_SECONDS

    def _exit(self, status: int | None) -> Exit:
        seconds = trio.current_time() - self._started
        return Exit(status, self._log.tail, self._log.size, seconds, self._idle_seconds)

    async def _start(self) -> trio.Process:
        job, argv, env = self._job, list(self._job.argv), self._job.env
        if confinement := job.confinement:
            argv = await trio.to_thread.run_sync(confined, confinement, argv)
            env = confinement.environment(env)
        with ExitStack() as files:
            no_file = subprocess.PIPE if job.speak else subprocess.DEVNULL
            return await trio.lowlevel.open_process(
                argv,
                cwd=str(job.cwd),  # An error shows it as it is given.
                env={**env, "PWD": str(job.cwd), **self._mark.environment},
                stdin=files.enter_context(job.stdin.open("rb")) if job.stdin else no_file,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if job.on_stdout else subprocess.STDOUT,
                start_new_session=True,
            )

    async def _wait(self, process: trio.Process) -> None:
        """The process decides when the job is over. Its pipes may close before that, or stay open after."""
        job = self._job

        async def end_after(wait: Callable[[], Awaitable[object]]) -> None:
            await wait()
            race.cancel_scope.cancel()

        async def deadline(wait: Callable[[], Awaitable[None]], idle_seconds: float | None) -> None:
            await wait()
            if process.returncode is None and not race.cancel_scope.cancel_called:
                self._is_late, self._idle_seconds = True, idle_seconds
                if job.on_timeout:
                    job.on_timeout()
            race.cancel_scope.cancel()

        async with trio.open_nursery() as race:
            race.start_soon(end_after, process.wait)
            race.start_soon(deadline, partial(self._clock.sleep, job.timeout), None)
            if seconds := job.idle_timeout:
                race.start_soon(deadline, partial(self._until_idle, seconds, process.pid), seconds)
            if job.speak and process.stdin:
                race.start_soon(end_after, partial(job.speak, process.stdin))

    async def _until_idle(self, seconds: float, pid: int) -> None:
        await until_idle(
            seconds,
            self._clock,
            printed=lambda: self._printed,
            folder=self._job.cwd,
            mark=self._mark,
            session=pid,
        )

    async def _pump_both(self, process: trio.Process) -> None:
        with self._pumping:
            async with trio.open_nursery() as pumps:
                pumps.start_soon(self._pump, process.stdout, self._on_stdout)
                pumps.start_soon(self._pump, process.stderr, self._log.write)

    async def _pump(self, stream: trio.abc.ReceiveStream | None, take: Callable[[bytes], None]) -> None:
        if stream is None:
            return
        held = b""
        async with stream:
            async for chunk in stream:
                self._printed += len(chunk)
                safe, held = self._secrets.mask_chunk(held + chunk)
                if safe:
                    take(safe)
        if held:
            take(self._secrets.mask_bytes(held))
        take(b"")

    def _on_stdout(self, chunk: bytes) -> None:
        instead = self._job.on_stdout(chunk) if self._job.on_stdout else None
        # That may have been joined from pieces, none of which looked like a secret.
        self._log.write(chunk if instead is None else self._secrets.mask_bytes(instead))
