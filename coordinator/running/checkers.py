"""Opening what a run's jobs share: their context, and the checkouts or the cluster in which checks run."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from trio.to_thread import run_sync

from coordinator.preparation.prepared_run import PreparedRun, confinement_spec_of
from integration_guard.cluster.job_spec import JobSpec
from integration_guard.kept_checkouts import hold_free_folder
from integration_guard.pool import open_kept_pool, open_pool
from integration_guard.slots import Slots
from kernel.intent import Check
from lanes.verdict import Checker, Checkers, Verdict
from lanes.workspaces.context import Context, open_context


@dataclass(frozen=True)
class _Limited:
    checker: Checker
    slots: Slots

    async def check(self, commit: str, check: Check, log: Path) -> Verdict:
        async with self.slots.take(commit):
            return await self.checker.check(commit, check, log)


@asynccontextmanager
async def open_checkers(
    prepared: PreparedRun, context: Context, scratch: Path, logs: Path, *, may_be_warm: bool = True
) -> AsyncIterator[Checkers]:
    """Open the places where checks run. Call `preflight.check_checkers` first. Raises `ClusterUnavailable`.

    Without `may_be_warm`, every commit gets new checkouts.
    """
    settings = prepared.settings
    slots = Slots(
        settings.check_jobs or settings.max_parallel, 0 if settings.cluster else settings.most_checks
    )
    async with AsyncExitStack() as opened:
        # With a cluster this pool stays empty, and still clears `scratch`, which reviewers use too.
        cold = await opened.enter_async_context(open_pool(context, scratch, slots, is_cold=True))
        if settings.cluster:
            from integration_guard.cluster.client import open_cluster

            job_spec = _job_spec(prepared, context, settings.cluster)
            cluster = await opened.enter_async_context(open_cluster(context, job_spec, logs / "ray.log"))
            clean = cluster if may_be_warm else cluster.cold
            yield Checkers(
                _Limited(clean, slots), _Limited(cluster.cold, slots), bool(settings.keep), local=cold
            )
        elif not may_be_warm:
            yield Checkers(cold, cold)
        else:
            opening = open_pool(context, scratch / "guard", slots)
            if settings.keep or settings.reuse_lanes:
                holding = hold_free_folder(context.repository, scratch.parent)
                opening = open_kept_pool(context, await run_sync(opened.enter_context, holding), slots)
            pool = await opened.enter_async_context(opening)
            yield Checkers(pool, cold, bool(settings.keep), pool.one_checkout)


def _job_spec(prepared: PreparedRun, context: Context, address: str) -> JobSpec:
    planned = (check for task in prepared.plan.tasks for check in task.intent.descriptors)
    return JobSpec(
        address=address,
        patience=prepared.settings.cluster_wait,
        checks=tuple(dict.fromkeys((*planned, *prepared.guard_checks, *prepared.final_checks))),
        location=prepared.layout.location,
        setup_spec=context.setup_spec,
        sandbox=context.sandbox,
        confinement_spec=context.confinement_spec,
    )


@asynccontextmanager
async def open_run_context(prepared: PreparedRun, key: str) -> AsyncIterator[Context]:
    """Open the context, and end what earlier runs with this alphanumeric `key` have left."""
    setup_spec, secrets = await run_sync(lambda: (prepared.setup_spec, prepared.secrets))
    location, spec = prepared.layout.location, confinement_spec_of(prepared.settings)
    async with open_context(
        location,
        prepared.env,
        key,
        setup_spec,
        sandbox=prepared.settings.sandbox,
        confinement_spec=spec,
        lanes=prepared.lanes_dir,
        secrets=secrets,
    ) as context:
        yield context
