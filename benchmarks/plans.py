"""Workloads in the shape of real plans, with the settings that `laneway init` writes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from benchmarks import baselines
from benchmarks.bench import counting, rounds_for
from benchmarks.figures import Figure
from benchmarks.project import Job, Result, land_branches, run_batch

_LOOP = "the shell loop"


def chain(runs: int) -> Iterator[Figure]:
    job = Job(12, 3, "sleep 2.5")
    with _loop_meanwhile(runs, job) as loop:
        ours = [run_batch(job, 4) for _ in range(runs)]
    yield _times("A chain of 12", ours, _LOOP, loop, 0.7)
    yield _agent_runs("A chain of 12", ours, loop, 1)


def failures(runs: int) -> Iterator[Figure]:
    job = Job(12, 3, counting(rounds_for(2.5)), failing=("t1", "t4", "t7", "t10"))
    ours, loop = _in_turn(runs, partial(run_batch, job, 4), partial(baselines.shell_loop, job))
    what = "A chain of 12 that computes and fails"
    yield _times(what, ours, _LOOP, loop, 1)
    yield _agent_runs(what, ours, loop)


def bernstein(runs: int) -> Iterator[Figure]:
    job = Job(8, 3, "sleep 2")
    ours, theirs = _in_turn(runs, partial(run_batch, job, 4), partial(baselines.bernstein, job))
    yield _times("A chain of 8", ours, f"Bernstein {baselines.VERSIONS['bernstein']}", theirs, 0.5)


def wide(runs: int) -> Iterator[Figure]:
    job = Job(16, 3, "sleep 2", is_chain=False)
    with _loop_meanwhile(runs, job) as loop:
        ours, wider = _in_turn(
            runs, partial(run_batch, job, 8), partial(run_batch, job, 8, "--check-jobs", "24")
        )
    yield _times("16 independent tasks", ours, _LOOP, loop, 0.25)
    yield _times("16 independent tasks, `check_jobs = 24`", wider, _LOOP, loop)


def suite_runs(runs: int) -> Iterator[Figure]:
    """Count the runs that four more tasks add, which leaves out the base's check and the final sweep."""
    short = Job(2, 0.6, "sleep 0.5")
    for what, prove, limit in (("without `prove`", False, 1), ("with `prove`", True, 3)):
        few, many = (run_batch(job, 4, prove=prove).suite_runs for job in (short, replace(short, count=6)))
        yield Figure(f"Suite runs per task, {what}", [(many - few) / 4], "the limit", [limit], 1, "runs")


def land(runs: int) -> Iterator[Figure]:
    job = Job(16, 0, "sleep 2", is_chain=False)
    ours, widest, theirs = _in_turn(
        runs,
        partial(land_branches, job),
        partial(land_branches, job, check_jobs=16),
        partial(baselines.mergetrain, job),
    )
    peer, what = f"mergetrain {baselines.VERSIONS['mergetrain']}", "`laneway land` of 16 branches"
    yield _times(what, ours, peer, theirs)
    yield _times(f"{what}, `check_jobs = 16`", widest, peer, theirs)
    our_runs, their_runs = ([result.suite_runs for result in side] for side in (ours, theirs))
    yield Figure(f"{what}: suite runs", our_runs, peer, their_runs, unit="runs")


def _in_turn(runs: int, *contenders: Callable[[], Result]) -> list[Sequence[Result]]:
    """Return each contender's results. Taking turns, they share whatever else the machine is doing."""
    return list(zip(*([contender() for contender in contenders] for _ in range(runs)), strict=True))


@contextmanager
def _loop_meanwhile(runs: int, job: Job) -> Iterator[list[Result]]:
    """Run the loop during the block, since it only sleeps. The list has its results afterwards."""
    results: list[Result] = []
    with ThreadPoolExecutor(runs) as threads:
        loops = threads.map(baselines.shell_loop, [job] * runs)
        yield results
        results += loops


def _times(
    what: str, ours: Sequence[Result], baseline: str, theirs: Sequence[Result], target: float | None = None
) -> Figure:
    our_seconds, their_seconds = ([result.seconds for result in side] for side in (ours, theirs))
    return Figure(what, our_seconds, baseline, their_seconds, target)


def _agent_runs(
    what: str, ours: Sequence[Result], loop: Sequence[Result], target: float | None = None
) -> Figure:
    our_runs, their_runs = ([result.agent_runs for result in side] for side in (ours, loop))
    return Figure(f"{what}: agent runs", our_runs, _LOOP, their_runs, target, "runs")
