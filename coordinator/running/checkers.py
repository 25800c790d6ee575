"""Where checks run: in this machine's pool of checkouts, or with `check_cluster` on a Ray cluster."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio
from trio.to_thread import run_sync

from coordinator.preparation.prepared_run import PreparedRun
from integration_guard.cluster.job_spec import JobSpec
from integration_guard.kept_checkouts import hold_free_folder
from integration_guard.pool import open_kept_pool, open_pool
from kernel.intent import Descriptor
from lanes.verdict import Checker, OneCheckout, Verdict
from lanes.workspaces.context import Context


@dataclass(frozen=True)
class Checkers:
    clean: Checker
    """For the guard. It runs at most `check_jobs` checks at once."""
    remote: Checker | None = None
    """For the lanes' QA, where that does not run in the lane."""
    cold: Checker | None = None
    """For the final sweep and second tries, if `clean` has build caches. Each commit starts with none."""
    warm: OneCheckout | None = None
    """For a proof: one of the checkouts of `clean`, if they have build caches and are on this machine."""


@dataclass(frozen=True)
class _Limited:
    checker: Checker
    slots: trio.Semaphore

    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        async with self.slots:
            return await self.checker.check(commit, descriptor, log)


@asynccontextmanager
async def open_checkers(
    prepared: PreparedRun, context: Context, scratch: Path, logs: Path, *, may_be_warm: bool = True
) -> AsyncIterator[Checkers]:
    """Call `preflight.check_checkers` first. Raises `ClusterUnavailable`.

    Without `may_be_warm`, nothing of an earlier run is used, and nothing is left for a later one.
    """
    settings = prepared.settings
    jobs = settings.check_jobs or settings.max_parallel
    # With a cluster the pool stays empty, and still clears `scratch`, which reviewers use too.
    async with open_pool(context, scratch, jobs, is_cold=True) as cold:
        if settings.cluster is None:
            if not (may_be_warm and (settings.keep or settings.reuse_lanes)):
                yield Checkers(cold)
                return
            with ExitStack() as held:
                folder = await run_sync(
                    held.enter_context, hold_free_folder(context.repository, scratch.parent)
                )
                async with open_kept_pool(context, folder, jobs) as warm:
                    yield (
                        Checkers(warm, cold=cold, warm=warm.one_checkout) if settings.keep else Checkers(warm)
                    )
            return
        from integration_guard.cluster.client import open_cluster

        planned = (descriptor for task in prepared.plan.tasks for descriptor in task.intent.descriptors)
        job_spec = JobSpec(
            address=settings.cluster,
            patience=settings.cluster_wait,
            checks=tuple(dict.fromkeys((*planned, *prepared.guard_checks, *prepared.final_checks))),
            location=prepared.layout.location,
            setup_spec=context.setup_spec,
            sandbox=context.sandbox,
        )
        async with open_cluster(context, job_spec, logs / "ray.log") as cluster:
            slots = trio.Semaphore(jobs)
            sweep = _Limited(cluster.cold, slots)
            guard = _Limited(cluster, slots) if may_be_warm else sweep
            yield Checkers(guard, cluster, sweep if settings.keep else None)
