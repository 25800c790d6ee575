"""`python -m benchmarks.cluster`: what checks cost on a Ray cluster. It prints docs/cluster.md's figures.

The cluster is the tests' own, in a network namespace. The measuring is done in there too, by this same
module, started with the name of a measure.
"""

import json
import os
import platform
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from statistics import median

import psutil
import trio

from coordinator.api import Settings, State, run_batch
from coordinator.batch.events import Event, SweepPassed, TaskStarted
from coordinator.plan import MAX_PARALLEL
from integration_guard.cluster.client import DRIVER, open_cluster
from integration_guard.cluster.job_spec import JobSpec
from integration_guard.pool import open_pool
from integration_guard.slots import Slots
from kernel.eventlog import Entry
from kernel.intent import Check, Command
from lanes.git.location import locate
from lanes.git.packs import Packer
from lanes.verdict import Checker
from lanes.workspaces.context import Context, open_context
from lanes.workspaces.setup import SetupSpec
from tests.support.cluster import ADDRESS, Cluster
from tests.support.project import SLUG, Project

FILES, WORKER_CPUS, SLEEPS, SAMPLES = 2000, 2, 16, 21
TASKS, RECHECKS = 24, 10
TARGET_SPEED_UP = 1.7
# What the calculation assumes.
DELIVERY_SECONDS, CHECK_SECONDS = 600, 60

Figures = dict[str, float]


@dataclass(frozen=True)
class Rig:
    project: Project
    context: Context
    local: Checker
    remote: Checker

    def candidate(self) -> str:
        self.project.commit({"src/0/changed.txt": f"{time.time_ns()}\n"})
        return str(self.project.git("rev-parse", "HEAD"))

    async def time(self, checker: Checker, commit: str, script: str = "true", at_once: int = 1) -> float:
        async def check(number: int) -> None:
            log = self.project.folder / f"{number}.log"
            verdict = await checker.check(commit, Check(Command.shell(script)), log)
            assert verdict.passed, verdict.detail

        started = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for number in range(at_once):
                nursery.start_soon(check, number)
        return time.perf_counter() - started


@asynccontextmanager
async def open_rig(project: Project) -> AsyncIterator[Rig]:
    location, setup_spec = locate(project.root, project.env), SetupSpec()
    job_spec = JobSpec(ADDRESS, 60, (), location, setup_spec, sandbox=False)
    async with (
        open_context(location, os.environ, f"bench{os.getpid()}", setup_spec, sandbox=False) as context,
        open_pool(context, project.lanes, Slots(1)) as local,
        open_cluster(context, job_spec, project.folder / "ray.log") as remote,
    ):
        yield Rig(project, context, local, remote)


async def throughput(project: Project) -> Figures:
    async with open_rig(project) as rig:
        commit = rig.candidate()
        await rig.time(rig.remote, commit, "sleep 2", at_once=4 * WORKER_CPUS)  # Every checkout is made.
        return {"per_second": SLEEPS / await rig.time(rig.remote, commit, "sleep 2", at_once=SLEEPS)}


async def cost(project: Project) -> Figures:
    figures: Figures = {}
    async with open_rig(project) as rig:
        packer, packed = Packer(rig.context.repository), set()
        for which in ("first", "second"):
            commit, before = rig.candidate(), _traffic()
            await rig.time(rig.remote, commit)
            figures[f"{which}_traffic"] = _traffic() - before
            lacking = [wanted for wanted in packer.wanted_for(commit) if wanted not in packed]
            figures[f"{which}_packs"] = sum(len(packer.pack(commit).data) for commit in lacking)
            packed.update(lacking)
        times: dict[str, list[float]] = {}
        for _ in range(SAMPLES):
            commit = rig.candidate()
            for which in ("new", "known"):
                times.setdefault(f"local_{which}", []).append(await rig.time(rig.local, commit))
                times.setdefault(f"remote_{which}", []).append(await rig.time(rig.remote, commit))
    return figures | {name: median(values) for name, values in times.items()}


def _traffic() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


async def load(project: Project) -> Figures:
    """CPU seconds on the coordinator's machine, from a batch, and from the same with more checks."""
    for number in range(TASKS):
        project.add(f"t{number}", checks=["true"])
    os.environ["FLAGS"] = str(project.flags)
    plain = await _batch(project, ())
    project.laneway("abandon")
    rechecked = await _batch(project, tuple(f"true {number}" for number in range(RECHECKS)))
    return {f"{part}_task": plain[part] / TASKS for part in plain} | {
        f"{part}_check": max(0, rechecked[part] - plain[part]) / (TASKS * RECHECKS) for part in plain
    }


async def _batch(project: Project, guard_checks: tuple[str, ...]) -> Figures:
    readings: dict[type, Figures] = {}

    def read(entry: Entry[Event], _: object) -> None:
        if isinstance(entry.event, TaskStarted | SweepPassed) and type(entry.event) not in readings:
            (driver,) = (
                process for process in psutil.Process().children() if process.cmdline() == list(DRIVER)
            )
            readings[type(entry.event)] = {
                "coordinator": time.process_time(),
                "driver": sum(driver.cpu_times()[:2]),
                "git": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + sum(driver.cpu_times()[2:4]),
            }

    settings = Settings(
        host_command=project.host_command,
        lanes_dir=str(project.lanes),
        max_parallel=4,
        reuse_lanes=True,
        check_cluster=ADDRESS,
        guard_checks=guard_checks,
    )
    report = await run_batch(SLUG, settings, cwd=project.root, yes=True, on_event=read)
    assert report.state is State.COMPLETED, report.detail
    return {part: end - readings[TaskStarted][part] for part, end in readings[SweepPassed].items()}


MEASURES = {"throughput": throughput, "cost": cost, "load": load}


def measure_here(name: str) -> None:
    assert list(psutil.net_if_addrs()) == ["lo"], "Ray is started only where there is no network"
    with tempfile.TemporaryDirectory() as folder, closing(Project(folder)) as project:
        noise = random.Random(0)
        project.write({f"src/{n % 50}/{n}.txt": noise.randbytes(1000).hex() for n in range(FILES)})
        project.git("add", ".")
        project.git("commit", "--quiet", "--message", "Fill")
        print(json.dumps(trio.run(MEASURES[name], project)))


def measure(cluster: Cluster, name: str, workers: int) -> Figures:
    print(f"Measuring {name} with {workers} worker(s)", file=sys.stderr)
    cluster.restore(workers, WORKER_CPUS)
    env = {"PATH": os.environ["PATH"], "HOME": str(cluster.folder), "GIT_CONFIG_NOSYSTEM": "1"}
    argv = [*cluster.inside, sys.executable, "-m", "benchmarks.cluster", name]
    figures: Figures = json.loads(subprocess.check_output(argv, env=env, cwd=Path(__file__).parent.parent))
    return figures


def cores(costs: Figures, part: str, lanes: int, rechecks: int) -> float:
    return lanes / DELIVERY_SECONDS * (costs[f"{part}_task"] + rechecks * costs[f"{part}_check"])


def saturation(costs: Figures, suites: str, rechecks: Callable[[int], int]) -> list[tuple[str, ...]]:
    """The coordinator and its driver are one Python process each, so each can use one core."""
    limit = next(
        lanes
        for lanes in count(1)
        if max(cores(costs, part, lanes, rechecks(lanes)) for part in ("coordinator", "driver")) >= 1
    )
    return [
        (
            suites,
            f"**{lanes:,}** (saturated)" if lanes == limit else f"{lanes:,}",
            *(
                f"{cores(costs, part, lanes, rechecks(lanes)):.2f}"
                for part in ("coordinator", "driver", "git")
            ),
            f"{lanes / DELIVERY_SECONDS * (2 + rechecks(lanes)) * CHECK_SECONDS:,.0f}",
        )
        for lanes in sorted({MAX_PARALLEL, 1000, limit})
    ]


def table(headings: tuple[str, ...], *rows: tuple[str, ...]) -> str:
    rule = ("---", *["---:"] * (len(headings) - 1))
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def report(one: Figures, two: Figures, costs: Figures) -> str:
    def ms(seconds: float) -> str:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"

    def latency(what: str, which: str) -> tuple[str, ...]:
        local, remote = costs[f"local_{which}"], costs[f"remote_{which}"]
        return what, ms(local), ms(remote), ms(remote - local), f"{remote / local:.2f}"

    def sent(what: str, which: str) -> tuple[str, ...]:
        first, second = costs[f"first_{which}"], costs[f"second_{which}"]
        return what, f"{first:,.0f}", f"{second:,.0f}", f"1/{first / second:,.0f}"

    def cpu(what: str, which: str) -> tuple[str, ...]:
        return what, *(ms(costs[f"{part}_{which}"]) for part in ("coordinator", "driver", "git"))

    rates = one["per_second"], two["per_second"]
    speed_up = rates[1] / rates[0]
    verdict = f"{TARGET_SPEED_UP}: {'met' if speed_up >= TARGET_SPEED_UP else 'missed'}"
    return "\n\n".join(
        (
            f"{os.cpu_count()} cores ({platform.machine()}), {platform.system()}, Python"
            f" {platform.python_version()}, Ray {version('ray')}; load average {os.getloadavg()[1]:.1f}.",
            table(
                ("Throughput", "One worker", "Two workers", "Ratio", "Target"),
                (
                    f"{SLEEPS} checks that sleep 2 s",
                    *(f"{rate:.2f}/s" for rate in rates),
                    f"{speed_up:.2f}",
                    verdict,
                ),
            ),
            table(
                (f"One check of `true`, median of {SAMPLES}", "Local", "Cluster", "Added", "Ratio"),
                latency("On a new commit", "new"),
                latency("On the same commit again", "known"),
            ),
            table(
                ("Bytes sent to a worker", "First candidate", "Second candidate", "Ratio"),
                sent("Packs", "packs"),
                sent("All network traffic meanwhile", "traffic"),
            ),
            table(
                ("CPU time on the coordinator's machine", "Coordinator", "Driver", "git and other children"),
                cpu("A task, with its check in QA and in the guard", "task"),
                cpu("Each further check", "check"),
            ),
            table(
                ("Checks", "Lanes", "Coordinator's cores", "Driver's cores", "git's cores", "Workers' CPUs"),
                *saturation(costs, "One for all tasks", lambda lanes: 0),
                *saturation(costs, "One for each task", lambda lanes: lanes - 1),
            ),
        )
    )


def main() -> None:
    with closing(Cluster()) as cluster:
        costs, one = measure(cluster, "cost", 1), measure(cluster, "throughput", 1)
        two = measure(cluster, "throughput", 2)
        print(report(one, two, costs | measure(cluster, "load", 2)))


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_here(sys.argv[1])
    else:
        main()
