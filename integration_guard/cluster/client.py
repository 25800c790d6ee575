"""The coordinator's side of `(commit, descriptor) → verdict` on a Ray cluster.

Ray itself is loaded only in a child process, the driver. It takes over signals, prints to standard output,
blocks for minutes on a head that is silent, and ends its process without a word when the cluster goes.
"""

import itertools
import multiprocessing
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT

import trio

from integration_guard.cluster.job_spec import JobSpec, host_and_port
from integration_guard.cluster.pipe import (
    Cancel,
    DriverPipe,
    FromDriver,
    Request,
    Response,
    Shutdown,
    ToDriver,
)
from integration_guard.errors import ClusterUnavailable
from kernel.intent import Check
from lanes.verdict import Checker, Verdict
from lanes.workspaces.context import Context

DRIVER = (sys.executable, "-I", "-m", "integration_guard.cluster.driver")
STARTING_SECONDS = 60.0
_SHUTDOWN_SECONDS = 15.0
# Under `uv run`, Ray would upload the current folder, and build an environment from it on every worker.
_RAY_SETTINGS = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_REMEDY = "See with `ray status` that the cluster is up, and that this machine is one of its nodes"


class Cluster:
    def __init__(self, pipe: DriverPipe[ToDriver, FromDriver], job_spec: JobSpec, log: Path) -> None:
        self._pipe = pipe
        self._job_spec = job_spec
        self._log = log
        self._numbers = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Verdict | Exception]] = {}
        self.error: Exception | None = None

    @property
    def cold(self) -> Checker:
        """The same cluster, with checkouts that start each commit without build caches."""
        return _Cold(self)

    async def check(self, commit: str, check: Check, log: Path, *, is_cold: bool = False) -> Verdict:
        """Raises `ClusterUnavailable`, or `GitError` or `OSError` where this machine is at fault."""
        if self.error:
            raise self.error
        number = next(self._numbers)
        self._waiting[number], responses = trio.open_memory_channel[Verdict | Exception](1)
        self._pipe.send(Request(number, commit, check, log, is_cold))
        try:
            result = await responses.receive()
        finally:
            if self._waiting.pop(number, None):
                self._pipe.send(Cancel(number))
        if isinstance(result, Exception):
            raise result
        return result

    async def listen(self, task_status: trio.TaskStatus[None]) -> None:
        """Pass on responses. Only `check` raises for a lost cluster, so agents keep working until then."""
        message = await self._receive(STARTING_SECONDS + self._job_spec.patience)
        if isinstance(message, Exception):
            raise message
        task_status.started()
        while not isinstance(message := await self._receive(self._job_spec.patience), Exception):
            if isinstance(message, Response) and (responses := self._waiting.pop(message.number, None)):
                responses.send_nowait(message.result)
        self.error = message
        while self._waiting:
            self._waiting.popitem()[1].send_nowait(message)

    async def _receive(self, seconds: float) -> FromDriver:
        try:
            if message := await self._pipe.receive(seconds):
                return message
            what = "can no longer be reached"
        except trio.TooSlowError:
            what = f"has not answered for {seconds:g} s"
        detail = f"The cluster at {self._job_spec.address} {what}. What Ray printed is in {self._log}"
        return ClusterUnavailable(detail, _REMEDY)


@dataclass(frozen=True)
class _Cold:
    cluster: Cluster

    async def check(self, commit: str, check: Check, log: Path) -> Verdict:
        return await self.cluster.check(commit, check, log, is_cold=True)


@asynccontextmanager
async def open_cluster(context: Context, job_spec: JobSpec, log: Path) -> AsyncIterator[Cluster]:
    """Raises `ClusterUnavailable` unless every worker can serve `job_spec`. Ray's output goes to `log`."""
    await _require_listener(job_spec)
    log.parent.mkdir(parents=True, exist_ok=True)
    ours, theirs = multiprocessing.Pipe()
    with ours:
        with theirs, log.open("wb") as output:
            driver = await trio.lowlevel.open_process(
                DRIVER,
                stdin=theirs.fileno(),
                stdout=output,
                stderr=STDOUT,
                cwd="/",  # Ray puts it on the workers' import path.
                env={**context.env, **_RAY_SETTINGS, **context.supervisor.mark.below("cluster").environment},
                start_new_session=True,
            )
        pipe: DriverPipe[ToDriver, FromDriver] = DriverPipe(ours)
        cluster = Cluster(pipe, job_spec, log)
        pipe.send(job_spec)
        sending = trio.CancelScope(shield=True)  # A cancelled run must still send `Shutdown`.

        async def run_sender() -> None:
            with sending:
                await pipe.run_sender()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_sender)
            try:
                await nursery.start(cluster.listen)
                try:
                    yield cluster
                finally:
                    pipe.send(Shutdown())
                    with trio.move_on_after(0 if cluster.error else _SHUTDOWN_SECONDS, shield=True):
                        await driver.wait()
            finally:
                driver.kill()
                sending.cancel()
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await driver.wait()


async def _require_listener(job_spec: JobSpec) -> None:
    """Raises `ClusterUnavailable` if nothing listens. Ray would try a wrong address for minutes."""
    place = host_and_port(job_spec.address)
    assert place
    try:
        with trio.fail_after(job_spec.patience):
            await (await trio.open_tcp_stream(*place)).aclose()
    except (OSError, trio.TooSlowError) as error:
        detail = f"Nothing answers at {job_spec.address}: {str(error) or 'the time is up'}"
        raise ClusterUnavailable(detail, "Start the cluster, or correct --check-cluster") from error
