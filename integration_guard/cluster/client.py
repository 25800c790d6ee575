"""The coordinator's end: `(commit, descriptor) → verdict` on a Ray cluster.

Ray itself is loaded only in a child process, the driver. It takes over signals, prints to standard output,
blocks for minutes on a head that is silent, and ends its process without a word when the cluster goes.
"""

import itertools
import multiprocessing
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import STDOUT

import trio

from integration_guard.cluster.charter import Charter, host_and_port
from integration_guard.cluster.line import Answer, Ask, Dismiss, FromDriver, Line, ToDriver, Withdraw
from integration_guard.halts import ClusterUnavailable
from kernel.descriptor import Descriptor
from lanes.verdict import Verdict
from lanes.workspaces.site import Site

DRIVER = (sys.executable, "-I", "-m", "integration_guard.cluster.driver")
STARTING_SECONDS = 60.0
_LEAVING_SECONDS = 15.0
# Under `uv run`, Ray would upload the current folder, and build an environment from it on every worker.
_RAY_SETTINGS = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_REMEDY = "See with `ray status` that the cluster is up, and that this machine is one of its nodes"


class Cluster:
    def __init__(self, line: Line[ToDriver, FromDriver], charter: Charter, log: Path) -> None:
        self._line = line
        self._charter = charter
        self._log = log
        self._numbers = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Verdict | Exception]] = {}
        self.loss: Exception | None = None

    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        """Raises `ClusterUnavailable`, or `GitError` or `OSError` where this machine is at fault."""
        if self.loss:
            raise self.loss
        number = next(self._numbers)
        self._waiting[number], answers = trio.open_memory_channel[Verdict | Exception](1)
        self._line.say(Ask(number, commit, descriptor, log))
        try:
            result = await answers.receive()
        finally:
            if self._waiting.pop(number, None):
                self._line.say(Withdraw(number))
        if isinstance(result, Exception):
            raise result
        return result

    async def listen(self, task_status: trio.TaskStatus[None]) -> None:
        """A loss is raised only by `check`, so that agents work on until a verdict is needed."""
        message = await self._hear(STARTING_SECONDS + self._charter.patience)
        if isinstance(message, Exception):
            raise message
        task_status.started()
        while not isinstance(message := await self._hear(self._charter.patience), Exception):
            if isinstance(message, Answer) and (answers := self._waiting.pop(message.number, None)):
                answers.send_nowait(message.result)
        self.loss = message
        while self._waiting:
            self._waiting.popitem()[1].send_nowait(message)

    async def _hear(self, patience: float) -> FromDriver:
        try:
            if message := await self._line.hear(patience):
                return message
            what = "can no longer be reached"
        except trio.TooSlowError:
            what = f"has not answered for {patience:g} s"
        detail = f"The cluster at {self._charter.address} {what}. What Ray printed is in {self._log}"
        return ClusterUnavailable(detail, _REMEDY)


@asynccontextmanager
async def open_cluster(site: Site, charter: Charter, log: Path) -> AsyncIterator[Cluster]:
    """Raises `ClusterUnavailable` unless every worker is fit for `charter`. Ray's output goes to `log`."""
    await _knock(charter)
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
                env={**site.env, **_RAY_SETTINGS, **site.supervisor.mark.below("cluster").environment},
                start_new_session=True,
            )
        line: Line[ToDriver, FromDriver] = Line(ours)
        cluster = Cluster(line, charter, log)
        line.say(charter)
        delivering = trio.CancelScope(shield=True)  # A run that is being stopped has yet to say so.

        async def deliver() -> None:
            with delivering:
                await line.deliver()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(deliver)
            try:
                await nursery.start(cluster.listen)
                try:
                    yield cluster
                finally:
                    line.say(Dismiss())
                    with trio.move_on_after(0 if cluster.loss else _LEAVING_SECONDS, shield=True):
                        await driver.wait()
            finally:
                driver.kill()
                delivering.cancel()
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await driver.wait()


async def _knock(charter: Charter) -> None:
    """Ray would try a wrong address for minutes."""
    place = host_and_port(charter.address)
    assert place
    try:
        with trio.fail_after(charter.patience):
            await (await trio.open_tcp_stream(*place)).aclose()
    except (OSError, trio.TooSlowError) as error:
        detail = f"Nothing answers at {charter.address}: {str(error) or 'the time is up'}"
        raise ClusterUnavailable(detail, "Start the cluster, or correct --check-cluster") from error
