"""Where checks run: in this machine's pool of checkouts, or with `check_cluster` on a Ray cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import trio

from coordinator.proposal import Proposal
from coordinator.refusal import Reason, Refusal
from integration_guard.cluster.charter import Charter, host_and_port
from integration_guard.pool import open_pool
from kernel.descriptor import Descriptor
from lanes.git.packs import why_not_packable
from lanes.site import Site
from lanes.text import listed, one_line
from lanes.verdict import Checker, Verdict

_HERE = "pass `--check-cluster local` to run the checks on this machine"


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
    """Call `check_cluster_settings` first. Raises `ClusterUnavailable`."""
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


def check_cluster_settings(proposal: Proposal, address: str) -> None:
    """Raises `Refusal` if the checks cannot or may not go to a cluster. It asks the cluster nothing."""
    if host_and_port(address) is None:
        detail = f"--check-cluster takes the head's HOST:PORT, not {one_line(address)}"
        action = f"Pass the address that `ray start --head` printed, such as 10.0.0.5:6379, or {_HERE}."
        raise Refusal(Reason.SETTINGS_INVALID, detail, action)
    if find_spec("ray") is None:
        action = f"Install Laneway with the extra `ray`, or {_HERE}."
        raise Refusal(Reason.SETTINGS_INVALID, "--check-cluster needs Ray, which is not installed.", action)
    if proposal.furnishing.copies and not proposal.settings.copy_to_cluster:
        detail = f"These `copy` files would leave this machine: {listed(proposal.furnishing.copies)}"
        action = f"Set copy_to_cluster if the cluster may read them. Or take them out of `copy`, or {_HERE}."
        raise Refusal(Reason.SETTINGS_INVALID, detail, action)
    if why := why_not_packable(proposal.repository, proposal.tip or proposal.head):
        detail = f"The repository cannot be sent to a cluster: {why}."
        raise Refusal(Reason.REPOSITORY_UNSUPPORTED, detail, f"Leave the cluster out: {_HERE}.")
