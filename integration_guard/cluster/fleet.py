"""The cluster's nodes, as the driver knows them, and Laneway's worker on each."""

import secrets
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar, cast

import ray
import trio
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from trio.to_thread import run_sync

from integration_guard.cluster.bundle import Bundle, code_version
from integration_guard.cluster.capacity import MB, Resources, why_too_large
from integration_guard.cluster.worker import Worker
from integration_guard.errors import ClusterUnavailable
from kernel.intent import Check
from lanes.text import one_line

T = TypeVar("T")

TOO_LARGE_REMEDY = "Add a node that is large enough, or lower the check's `cpus` or `memory_mb`"


class Fleet:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = ray.put(bundle)
        self._nodes: dict[str, str] = {}
        """The name of each node that can run checks, by its id."""
        self.sizes: list[Resources] = []
        self._workers: dict[str, ActorHandle[Any]] = {}
        self.names: dict[str, str] = {}
        """The name of each usable worker, by its node's id."""
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    async def refresh(self) -> None:
        """Ask the head which nodes can run checks. It returns only when the head answers."""
        while True:
            with suppress(RayError):
                listing = await run_sync(ray.nodes, abandon_on_cancel=True)
                break
            await trio.sleep(1)
        usable = [node for node in listing if node["Alive"] and node["Resources"].get("CPU")]
        self._nodes = {node["NodeID"]: node["NodeName"] for node in usable}
        resources = (node["Resources"] for node in usable)
        self.sizes = [Resources(has["CPU"], int(has.get("memory", 0) // MB)) for has in resources]

    async def start(self, checks: Iterable[Check]) -> None:
        """Start the workers. Raises `ClusterUnavailable` for an unusable node or too large a check."""
        await self.refresh()
        for check in checks:
            if why := why_too_large(check, self.sizes):
                raise ClusterUnavailable(why, TOO_LARGE_REMEDY)

        async def try_node(node_id: str) -> None:
            with suppress(RayError):  # It is lost, and its share goes to the others.
                await self.ensure_worker(node_id)

        try:
            async with trio.open_nursery() as nursery:
                for node_id in self._nodes:
                    nursery.start_soon(try_node, node_id)
        except* ClusterUnavailable as group:
            first = group.exceptions[0]
        else:
            return
        raise first

    async def ensure_worker(self, node_id: str) -> None:
        """Start a worker if the node has none. Raises `ClusterUnavailable`, or `RayError` if it is lost."""
        async with self._locks[node_id]:
            if node_id in self.names:
                with suppress(RayError):
                    await self._open_worker(node_id)
                    return
                self.names = {node: name for node, name in self.names.items() if node != node_id}
            here = NodeAffinitySchedulingStrategy(node_id, soft=False)
            name = secrets.token_hex(8)  # Ray's task processes remember a name's actor, even a dead one.
            kind = ray.remote(Worker).options(name=name, num_cpus=0, scheduling_strategy=here)
            self._workers[node_id] = cast("ActorHandle[Any]", kind.remote())
            await self._open_worker(node_id)
            self.names = self.names | {node_id: name}

    def cancel(self, number: int) -> None:
        for worker in self._workers.values():
            worker.cancel.remote(number)

    async def close(self) -> None:
        closings: list[ray.ObjectRef[None]] = [worker.close.remote() for worker in self._workers.values()]
        for closing in closings:
            with suppress(RayError):
                await result_of(closing)

    async def _open_worker(self, node_id: str) -> None:
        worker = self._workers[node_id]
        name = self._nodes.get(node_id, node_id[:12])
        install = "Install this same Laneway, with the extra `ray`, on every node, and start Ray from it"
        try:
            theirs: str = await result_of(worker.code_version.remote())
        except RayError as error:
            # Ray has no error type for a class that it cannot import.
            if "failed to import" not in str(error):
                raise
            detail = f"The node {name} cannot load Laneway {code_version()}: {last_line(error)}"
            raise ClusterUnavailable(detail, install) from error
        if theirs != code_version():
            detail = f"The node {name} has Laneway {theirs}, and this machine has {code_version()}."
            raise ClusterUnavailable(detail, install)
        if why := await result_of(worker.open.remote(self._bundle)):
            detail = f"The node {name} cannot run checks: {why}"
            raise ClusterUnavailable(detail, "Fix that node, or take it out of the cluster")


async def result_of(reference: "ray.ObjectRef[T]") -> T:
    """Raises `RayError`."""
    future, done, token = reference.future(), trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
    result: T = future.result()
    return result


def last_line(error: RayError | str) -> str:
    """The error's last line, without the remote traceback."""
    return one_line(str(error).strip().rpartition("\n")[2], 400)
