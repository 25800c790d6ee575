"""The pipe between the coordinator and its Ray driver, which is a child process, and its messages."""

import math
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

import trio
from trio.to_thread import run_sync

from integration_guard.cluster.job_spec import JobSpec
from kernel.intent import Check
from lanes.verdict import Verdict


@dataclass(frozen=True)
class Request:
    number: int
    commit: str
    descriptor: Check
    log: Path
    is_cold: bool = False


@dataclass(frozen=True)
class Cancel:
    number: int


@dataclass(frozen=True)
class Shutdown:
    """The run is over. The driver closes the workers and exits."""


@dataclass(frozen=True)
class Response:
    number: int
    result: Verdict | Exception


@dataclass(frozen=True)
class Heartbeat:
    """The cluster's head has just answered. The first one says that the workers are ready."""


ToDriver = JobSpec | Request | Cancel | Shutdown
FromDriver = Response | Heartbeat | Exception

Sent = TypeVar("Sent")
Received = TypeVar("Received")


class DriverPipe(Generic[Sent, Received]):
    def __init__(self, connection: "Connection[Sent, Received]") -> None:
        self._connection = connection
        self._outbox, self._unsent = trio.open_memory_channel[Sent](math.inf)

    def send(self, message: Sent) -> None:
        """Never blocks, even if the other end hangs. `run_sender` must be running."""
        self._outbox.send_nowait(message)

    async def run_sender(self) -> None:
        with suppress(ConnectionError):  # `receive` reports it.
            async for message in self._unsent:
                await run_sync(self._connection.send, message)

    async def receive(self, seconds: float = math.inf) -> Received | None:
        """None once the other end has gone. Raises `trio.TooSlowError`."""
        with trio.fail_after(seconds):
            await trio.lowlevel.wait_readable(self._connection)
        try:
            return await run_sync(self._connection.recv)
        except (EOFError, OSError):
            return None
