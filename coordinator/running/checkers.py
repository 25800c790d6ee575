"""Where checks run: in this machine's pool of checkouts, or with `check_cluster` on a Ray cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from coordinator.preparation.proposal import Proposal
from integration_guard.cluster.charter import Charter
from integration_guard.pool import open_pool
from kernel.descriptor import Descriptor
from lanes.verdict import Checker, Verdict
from lanes.workspaces.site import Site


@dataclass(frozen=True)
class Checkers:
    clean: Checker
    """For the guard and the sweep. It runs at most `check_jobs` checks at once."""
    remote: Checker | None = None
    """For the lanes' QA, where that does not run in the lane."""


@dataclass(frozen=True)
class _Limited:
    checker: Checker
    turns: trio.Semaphore

    async def check(self, commit: str, descriptor: Descriptor, log: Path) -> Verdict:
        async with self.turns:
            return await self.checker.check(commit, descriptor, log)


@asynccontextmanager
async def open_checkers(proposal: Proposal, site: Site, scratch: Path, logs: Path) -> AsyncIterator[Checkers]:
    """Call `preflight.check_site` first. Raises `ClusterUnavailable`."""
    settings = proposal.settings
    jobs = settings.check_jobs or settings.max_parallel
    # With a cluster the pool stays empty, and still clears `scratch`, which reviewers use too.
    async with open_pool(site, scratch, jobs) as pool:
        if settings.cluster is None:
            yield Checkers(pool)
            return
        from integration_guard.cluster.client import open_cluster

        planned = (descriptor for task in proposal.plan.tasks for descriptor in task.intent.descriptors)
        charter = Charter(
            address=settings.cluster,
            patience=settings.cluster_wait,
            checks=tuple(dict.fromkeys((*planned, *proposal.guard_checks))),
            location=proposal.layout.location,
            furnishing=site.furnishing,
            sandbox=site.sandbox,
        )
        async with open_cluster(site, charter, logs / "ray.log") as cluster:
            yield Checkers(_Limited(cluster, trio.Semaphore(jobs)), cluster)
