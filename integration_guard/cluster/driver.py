"""The Ray driver: a child process of the coordinator's, whose standard input is the pipe between them."""

import itertools
import os
import sys
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import ray
import trio
from ray.exceptions import RayError
from trio.to_thread import run_sync

from integration_guard.cluster.bundle import Bundle
from integration_guard.cluster.capacity import MB, Resources, why_too_large
from integration_guard.cluster.fleet import TOO_LARGE_REMEDY, Fleet, last_line, result_of
from integration_guard.cluster.job_spec import JobSpec
from integration_guard.cluster.node import NodeResult
from integration_guard.cluster.pipe import (
    Cancel,
    DriverPipe,
    FromDriver,
    Heartbeat,
    Request,
    Response,
    ToDriver,
)
from integration_guard.cluster.worker import NoWorker, PackRef, RemoteCheck, run_on_node
from integration_guard.errors import ClusterUnavailable
from kernel.intent import Check
from lanes.git.errors import GitError
from lanes.git.packs import Packer, why_not_packable
from lanes.git.repository import Repository
from lanes.text import one_line
from lanes.verdict import Verdict

MAX_LOSSES = 8
_PAUSE_SECONDS = 1.0


class Dispatch:
    def __init__(self, fleet: Fleet, repository: Repository, patience: float) -> None:
        self._fleet = fleet
        self._repository = repository
        self._patience = patience
        self._packer = Packer(repository)
        self._packing = trio.Lock()  # It is fair, so commits are sent in the train's order.
        self._packs: dict[str, PackRef] = {}
        self._uploads: dict[str, tuple[PackRef, ...] | str] = {}
        self._numbers = itertools.count()
        # Ray would try again by itself, but would leave the lost check's processes running.
        self._task = ray.remote(max_retries=0, scheduling_strategy="SPREAD")(run_on_node)

    async def check(self, commit: str, check: Check, log: Path, is_cold: bool = False) -> Verdict:
        """Raises `ClusterUnavailable`, or `GitError` or `OSError` where this machine is at fault."""
        async with self._packing:
            if commit not in self._uploads:
                self._uploads[commit] = await run_sync(self._upload, commit)
        if isinstance(packs := self._uploads[commit], str):
            detail = f"{commit[:12]} cannot be sent to a cluster: {packs}."
            return Verdict(False, detail, setup_failed=True)
        result = await self._run_with_retries(commit, check, packs, is_cold)
        if result.verdict.log is None:
            return result.verdict
        await trio.Path(log.parent).mkdir(parents=True, exist_ok=True)
        await trio.Path(log).write_bytes(result.log)
        return replace(result.verdict, log=str(log))

    def _upload(self, commit: str) -> tuple[PackRef, ...] | str:
        """The packs that a worker needs for `commit`, or why there can be none."""
        if why := why_not_packable(self._repository, commit):
            return why
        wanted = self._packer.wanted_for(commit)
        for name in wanted:
            if name not in self._packs:
                pack = self._packer.pack(name)
                basis = self._packs[pack.basis] if pack.basis else None
                self._packs[name] = PackRef(name, ray.put((pack, basis)))
        return tuple(self._packs[pack] for pack in wanted)

    async def _run_with_retries(
        self, commit: str, descriptor: Check, packs: tuple[PackRef, ...], is_cold: bool
    ) -> NodeResult:
        losses: list[str] = []

        def record_loss(cause: RayError | str) -> None:
            """Count the loss, and print it to Ray's log."""
            losses.append(last_line(cause))
            print(f"Lost `{one_line(str(descriptor))}` on {commit[:12]}: {cause}", flush=True)

        while len(losses) < MAX_LOSSES:
            check = RemoteCheck(next(self._numbers), commit, descriptor, packs, self._fleet.names, is_cold)
            try:
                reply = await self._run_once(check)
                if isinstance(reply, NodeResult):
                    return reply
                if reply.loss:
                    record_loss(reply.loss)
                await self._fleet.ensure_worker(reply.node_id)
            except RayError as error:
                record_loss(error)
                await trio.sleep(_PAUSE_SECONDS)
        raise ClusterUnavailable(
            f"The check `{one_line(str(descriptor))}` lost its worker {len(losses)} times,"
            f" the last time with: {losses[-1]}",
            "See that the nodes have enough disk and memory; `memory_mb` reserves some",
        )

    async def _run_once(self, check: RemoteCheck) -> NodeResult | NoWorker:
        needed = Resources.needed_by(check.descriptor)
        task = self._task.options(num_cpus=needed.cpus, memory=needed.memory_mb * MB or None).remote(check)
        fitted_at = trio.current_time()
        try:
            while True:
                with trio.move_on_after(_PAUSE_SECONDS):
                    return await result_of(task)
                # Ray would wait for ever for a node that is large enough.
                if not (why := why_too_large(check.descriptor, self._fleet.sizes)):
                    fitted_at = trio.current_time()
                elif trio.current_time() - fitted_at > self._patience:
                    raise ClusterUnavailable(f"{why} That has lasted {self._patience:g} s.", TOO_LARGE_REMEDY)
        except BaseException:
            ray.cancel(task, recursive=False)
            self._fleet.cancel(check.number)
            raise


_HEARTBEAT_SECONDS = 0.5


def main() -> None:
    connection: Connection[FromDriver, ToDriver] = Connection(sys.stdin.fileno())
    job_spec = connection.recv()
    assert isinstance(job_spec, JobSpec)
    repository = Repository(job_spec.location, os.environ)
    try:
        _connect(job_spec.address)
        fleet = Fleet(
            Bundle.of(
                repository,
                job_spec.setup_spec,
                sandbox=job_spec.sandbox,
                confinement_spec=job_spec.confinement_spec,
            )
        )
        trio.run(fleet.start, job_spec.checks)
    except (ClusterUnavailable, GitError, OSError) as error:
        connection.send(error)
        return
    trio.run(_serve, DriverPipe(connection), fleet, Dispatch(fleet, repository, job_spec.patience))


def _connect(address: str) -> None:
    try:
        ray.init(address, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise ClusterUnavailable(
            f"Ray cannot connect to {address}: {one_line(str(error.__cause__ or error), 600)}",
            f"Make this machine a node, with `ray start --address={address} --num-cpus=0`. It needs the"
            " cluster's token, and its versions of Ray and Python",
        ) from error


async def _serve(pipe: DriverPipe[FromDriver, ToDriver], fleet: Fleet, dispatch: Dispatch) -> None:
    running: dict[int, trio.CancelScope] = {}

    async def heartbeat() -> NoReturn:
        while True:
            pipe.send(Heartbeat())
            await trio.sleep(_HEARTBEAT_SECONDS)
            await fleet.refresh()

    async def respond(request: Request) -> None:
        with running[request.number]:
            try:
                verdict = await dispatch.check(
                    request.commit, request.descriptor, request.log, request.is_cold
                )
                pipe.send(Response(request.number, verdict))
            except (ClusterUnavailable, GitError, OSError) as error:
                pipe.send(Response(request.number, error))
        del running[request.number]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pipe.run_sender)
        nursery.start_soon(heartbeat)
        while isinstance(message := await pipe.receive(), Request | Cancel):
            if isinstance(message, Request):
                running[message.number] = trio.CancelScope()
                nursery.start_soon(respond, message)
            elif message.number in running:
                running[message.number].cancel()
        nursery.cancel_scope.cancel()
    await fleet.close()


if __name__ == "__main__":
    main()
