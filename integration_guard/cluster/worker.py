"""What Ray runs on a node: a task for each check, which holds its CPUs and memory, and one actor.

Ray places the tasks. Its task processes come and go, so the warm checkouts belong to the actor.
"""

import asyncio
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import ray
from anyio.from_thread import start_blocking_portal
from ray.exceptions import RayActorError

from integration_guard.cluster.bundle import Bundle, code_version
from integration_guard.cluster.node import NodeResult, NodeState, NodeUnusable, open_node_state
from kernel.intent import Check
from lanes.git.packs import Pack

_SETTLING_SECONDS = 0.25
# Kept from checks: the cluster's token, and what Ray sets for its own workers. `nproc` obeys the last.
_RAY_VARIABLES = ("RAY_", "PYTHONBREAKPOINT", "OMP_NUM_THREADS")


@dataclass(frozen=True)
class PackRef:
    """A commit in the object store, with a reference to its basis. A worker fetches only what it lacks."""

    commit: str
    contents: "ray.ObjectRef[tuple[Pack, PackRef | None]]"


@dataclass(frozen=True)
class RemoteCheck:
    number: int
    commit: str
    descriptor: Check
    packs: tuple[PackRef, ...]
    workers: Mapping[str, str]
    """The name of the actor on each node."""
    is_cold: bool = False


@dataclass(frozen=True)
class NoWorker:
    """The node has no worker that is ready: it has just joined, or has lost it."""

    node_id: str
    loss: str | None = None


def run_on_node(check: RemoteCheck) -> NodeResult | NoWorker:
    """The Ray task: pass the check to the actor on whichever node Ray chose."""
    node_id = ray.get_runtime_context().get_node_id()
    try:
        worker = ray.get_actor(check.workers[node_id])
    except (KeyError, ValueError):
        return NoWorker(node_id)
    try:
        # While a task waits in `ray.get`, Ray gives its CPUs to another.
        result: NodeResult | None = worker.check.remote(check).future().result()
        if result and not result.verdict.passed:
            # A node that goes down may end the check a moment before it ends the worker.
            time.sleep(_SETTLING_SECONDS)
            worker.code_version.remote().future().result()
    except RayActorError as error:
        return NoWorker(node_id, str(error))
    return result or NoWorker(node_id)


class Worker:
    """Ray's actors run on asyncio, so the pool runs on trio in a thread beside it."""

    def __init__(self) -> None:
        self._opened = ExitStack()
        self._portal = self._opened.enter_context(start_blocking_portal("trio"))
        self._node: NodeState | None = None
        self._receiving = asyncio.Lock()

    async def code_version(self) -> str:
        """Every version of Laneway must keep this method as it is."""
        return code_version()

    async def open(self, bundle: Bundle) -> str | None:
        """Open the pool. Returns why this node cannot run checks, or None."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(_RAY_VARIABLES)}
        try:
            self._node = self._node or self._opened.enter_context(
                self._portal.wrap_async_context_manager(open_node_state(bundle, env))
            )
        except NodeUnusable as error:
            return str(error)
        return None

    async def check(self, check: RemoteCheck) -> NodeResult | None:
        """None if it is not open, or the check was cancelled."""
        if (node := self._node) is None:
            return None
        async with self._receiving:
            for ref in check.packs:
                await self._receive(node, ref)
        running = self._portal.start_task_soon(
            node.check, check.number, check.commit, check.descriptor, check.is_cold
        )
        return await asyncio.wrap_future(running)

    async def cancel(self, number: int) -> None:
        if self._node:
            self._portal.call(self._node.cancel, number)

    async def close(self) -> None:
        self._node = None
        self._opened.close()

    async def _receive(self, node: NodeState, ref: PackRef | None) -> None:
        missing = []
        while ref and ref.commit not in node.mirror:
            pack, ref = await ref.contents
            missing.append(pack)
        for pack in reversed(missing):
            await asyncio.to_thread(node.mirror.add, pack)
