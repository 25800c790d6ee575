"""The workloads. Each takes the number of runs, and measures Laneway and its baselines."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import psutil

from benchmarks import baselines, graphs, hot_files, plans, rechecks
from benchmarks.bench import TRIVIAL_AGENT, InvalidRun, Task, Timing, open_bench, rounds_for, trivial_tasks
from benchmarks.figures import Figure
from benchmarks.scale import scale
from benchmarks.warm_checkouts import cargo, large
from benchmarks.watching import watcher

_WAITING_SECONDS = 5


def guard(runs: int) -> Iterator[Figure]:
    count = 16
    tasks = [
        replace(task, checks=[f'echo >> "$BENCH/tally"; sleep 0.5; {task.checks[0]}'])
        for task in trivial_tasks(count)
    ]
    in_guard = count * (count + 1) // 2

    def train() -> float:
        with open_bench() as bench:
            timing = bench.run_batch(tasks, count)
            if (ran := bench.tally("tally")) < in_guard:
                raise InvalidRun(f"Only {ran} checks ran, and the baseline runs {in_guard}")
            return timing.seconds

    ours = [train() for _ in range(runs)]
    with ThreadPoolExecutor(runs) as threads:  # They only sleep, for over a minute each.
        theirs = list(threads.map(baselines.serial_guard, [tasks] * runs))
    yield Figure("Guard: 16 tasks, 16 lanes", ours, f"a serial guard, {in_guard} checks", theirs, 1 / 8)


def rollup(runs: int) -> Iterator[Figure]:
    run = partial(rechecks.run_plan, 32, 8, rounds_for(0.3))
    rounds = [(run("affected"), run("rollup"), run("rollup", inputs=True)) for _ in range(_fewer(runs))]
    train, rolled_up, with_inputs = zip(*rounds, strict=True)
    for what, results, most_runs, share in (
        ("Rollup", rolled_up, 5, 0.65),
        ("With `inputs`", with_inputs, 3, None),
    ):
        ours, theirs = ([result.seconds for result in side] for side in (results, train))
        yield Figure(f"{what}: 32 tasks, 8 lanes", ours, "the train", theirs, share)
        ours, theirs = ([result.runs_per_task for result in side] for side in (results, train))
        figure = partial(Figure, f"{what}: check runs per task", ours, unit="runs")
        yield figure("the train", theirs)
        yield figure("the limit", [most_runs], 1)


def makespan(runs: int) -> Iterator[Figure]:
    lanes = 8
    tasks, seconds = graphs.random_plan(40)
    cases = " ".join(f"{task_id}) sleep {time};;" for task_id, time in seconds.items())
    run = partial(_run_batch, lanes=lanes, agent=f"case $LANEWAY_TASK_ID in {cases} esac; {TRIVIAL_AGENT}")
    rolling = [run(tasks).seconds for _ in range(runs)]
    waves = [run(graphs.in_waves(tasks)).seconds for _ in range(_fewer(runs))]
    figure = partial(Figure, "Makespan: 40 tasks, 8 lanes", rolling)
    yield figure("the lower bound", [graphs.lower_bound(tasks, seconds, lanes)], 1.15)
    yield figure("the best schedule found", [graphs.best_schedule(tasks, seconds, lanes)])
    yield figure("the same plan in waves", waves)


def growth(runs: int) -> Iterator[Figure]:
    merged, waited = (
        [hot_files.run_plan(24, 8, 2, overlap) for _ in range(_fewer(runs))] for overlap in ("merge", "wait")
    )
    for what, key, unit in (
        ("24 tasks, 8 lanes", "seconds", "s"),
        ("agent runs per task", "runs_per_task", "runs"),
        ("tasks landed", "landed", "tasks"),
    ):
        ours, theirs = ([getattr(result, key) for result in results] for results in (merged, waited))
        yield Figure(f"Hot files: {what}", ours, '`overlap = "wait"`', theirs, unit=unit)


def planning(runs: int) -> Iterator[Figure]:
    def mixed(n: int) -> list[str]:
        files = [f"src/m{n}/f{k}.py" for k in range(14)]
        globs = [f"docs/m{n}/**/*.md", f"tests/test_m{n}_*.py", f"web/*/m{n}.ts"]
        return [*files, *globs, f"tests/m{n}/", f"data/m{n}", f"shared/s{n // 4}.py"]

    def alike(n: int) -> list[str]:
        return [f"src/**/m{n}/*.py", f"web/*/m{n}/**", f"web/p{n}/index.ts", f"tests/*/test_m{n}_*.py"]

    for entries, scope in (("20 entries", mixed), ("globs that differ in the middle", alike)):
        few, many = _time_plans(runs, scope)
        yield Figure(f"`laneway plan`: 1,000 tasks of {entries}", many, "100 tasks", few, 15)


def _time_plans(runs: int, scope: Callable[[int], list[str]]) -> list[Sequence[float]]:
    with open_bench() as bench:
        for count in (100, 1000):
            tasks = enumerate(trivial_tasks(count))
            wide = (replace(t, scope=scope(n), blocked_by=[f"t{n // 2}"] if n % 3 else []) for n, t in tasks)
            bench.write_plan(f"of-{count}", wide)
        return _alternate(
            runs,
            lambda: bench.time("laneway", "plan", "of-100").seconds,
            lambda: bench.time("laneway", "plan", "of-1000").seconds,
        )


def waiting(runs: int) -> Iterator[Figure]:
    lanes = 32
    with open_bench() as bench:
        bench.write_plan("bench", trivial_tasks(lanes))
        agent = ': > "$BENCH/$LANEWAY_TASK_ID.asleep"; exec sleep 3600'
        with bench.start(*bench.run_command("bench", lanes, agent)) as runner:
            try:
                while len(list(bench.folder.glob("*.asleep"))) < lanes:
                    if runner.poll() is not None:
                        raise InvalidRun(f"The batch ended early:\n{bench.last_output()}")
                    time.sleep(0.1)
                spent = [_cpu_while_waiting(runner.pid) for _ in range(runs)]
                with watcher(bench, "bench") as pid:
                    drawing = [_cpu_while_waiting(pid) for _ in range(runs)]
            finally:
                runner.terminate()
    yield Figure("Waiting on 32 lanes: the coordinator's CPU", spent, "one core", [_WAITING_SECONDS], 0.01)
    yield Figure("Waiting on 32 lanes: the live view's CPU", drawing, "one core", [_WAITING_SECONDS], 0.01)


WORKLOADS: dict[str, Callable[[int], Iterator[Figure]]] = {
    workload.__name__: workload
    for workload in (
        *(plans.chain, plans.failures, plans.bernstein, plans.wide, plans.suite_runs, plans.land),
        *(guard, rollup, makespan, growth, scale, large, cargo, planning, waiting),
    )
}


def _run_batch(tasks: Sequence[Task], lanes: int, *flags: str, agent: str = TRIVIAL_AGENT) -> Timing:
    with open_bench() as bench:
        return bench.run_batch(tasks, lanes, *flags, agent=agent)


def _fewer(runs: int) -> int:
    """For what is long enough to be steady, and would make the suite take twice as long."""
    return math.ceil(runs / 3)


def _alternate(runs: int, *contenders: Callable[[], float]) -> list[Sequence[float]]:
    """Each contender's values. Taking turns, they share whatever else the machine is doing."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return list(zip(*rounds, strict=True))


def _cpu_while_waiting(pid: int) -> float:
    before = _cpu_seconds(pid)
    time.sleep(_WAITING_SECONDS)
    return _cpu_seconds(pid) - before


def _cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system
