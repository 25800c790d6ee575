"""A small project with one test suite, and a scripted agent. Laneway and its baselines get the same."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.bench import Bench, InvalidRun, Task, open_bench

SUITE = "make test"
BRANCH = "imm-batch/bench"

# The paths are written out, since a peer may hide the environment from what it starts.
_RUN_TESTS = """echo >> {folder}/suite-runs
{work}
for test in tests/test_*.sh; do sh "$test" || exit 1; done
"""
_AGENT = """echo >> {folder}/agent-runs
sleep {seconds}
text=done
case " {failing} " in *" $1 "*) test -f "$1.txt" || text=wrong ;; esac
echo $text > "$1.txt"
echo "grep -qx done $1.txt" > "tests/test_$1.sh"
"""


@dataclass(frozen=True)
class Job:
    """Tasks that each add a file and its test, and have the whole suite as their check."""

    count: int
    agent_seconds: float
    suite_work: str
    """A shell command that stands for the time which the suite takes, whether it passes or fails."""
    is_chain: bool = True
    failing: Sequence[str] = ()
    """The tasks whose first attempt fails the suite."""

    @property
    def tasks(self) -> list[Task]:
        return [
            Task(
                f"t{n}",
                [f"t{n}.txt", f"tests/test_t{n}.sh"],
                [SUITE],
                [f"t{n - 1}"] * (self.is_chain and n > 0),
            )
            for n in range(self.count)
        ]


@dataclass(frozen=True)
class Result:
    seconds: float
    agent_runs: int
    suite_runs: int


@contextmanager
def open_project(job: Job) -> Iterator[Bench]:
    """Yield a bench with the project committed. `sh $BENCH/agent TASK` does a task in the current folder."""
    with open_bench() as bench:
        folder, failing = shlex.quote(str(bench.folder)), " ".join(job.failing)
        agent = _AGENT.format(folder=folder, seconds=job.agent_seconds, failing=failing)
        (bench.folder / "agent").write_text(agent)
        bench.commit(
            {
                "Makefile": "test:\n\tsh tests/run.sh\n",
                "tests/run.sh": _RUN_TESTS.format(folder=folder, work=job.suite_work),
                "tests/test_start.sh": "test -d src\n",
            }
        )
        yield bench


def result_of(bench: Bench, job: Job, branch: str, seconds: float) -> Result:
    """Return what the job cost. Raises `InvalidRun` unless `branch` has every task's finished work."""
    bench.expect_files(branch, job.tasks)
    if any(bench.git("show", f"{branch}:{task.id}.txt") != "done\n" for task in job.tasks):
        raise InvalidRun(f"{branch} has work that fails the suite:\n{bench.last_output()}")
    return Result(seconds, bench.tally("agent-runs"), bench.tally("suite-runs"))


def run_batch(job: Job, lanes: int, *flags: str, prove: bool = True) -> Result:
    """Do the job with `laneway run`, and the settings that `laneway init` writes."""
    with open_project(job) as bench:
        _init(bench, prove=prove)
        timing = bench.run_batch(job.tasks, lanes, *flags, agent='sh "$BENCH/agent" "$LANEWAY_TASK_ID"')
        return result_of(bench, job, BRANCH, timing.seconds)


def land_branches(job: Job, *, check_jobs: int | None = None) -> Result:
    """Land a finished branch for each task with `laneway land`, and the settings of `laneway init`."""
    with open_project(job) as bench:
        _init(bench)
        if check_jobs:
            settings = (bench.root / "laneway.toml").read_text()
            bench.commit({"laneway.toml": f"check_jobs = {check_jobs}\n{settings}"})
        timing = bench.time("laneway", "land", "bench", *make_branches(bench, job), "--run", "--yes")
        return result_of(bench, job, BRANCH, timing.seconds)


def make_branches(bench: Bench, job: Job) -> list[str]:
    """Commit each task on a branch of its name, in the worktree `$BENCH/NAME`. Return the names."""
    for task in job.tasks:
        place = str(bench.folder / task.id)
        bench.git("worktree", "add", "--quiet", "-b", task.id, place)
        script = 'cd "$0" && sh "$BENCH/agent" "$1" && git add --all && git commit --quiet --message "$1"'
        bench.time("sh", "-c", script, place, task.id)
    return [task.id for task in job.tasks]


def _init(bench: Bench, *, prove: bool = True) -> None:
    bench.time("laneway", "init")
    lines = (bench.root / "laneway.toml").read_text().splitlines(keepends=True)
    without_proof = [line for line in lines if not line.startswith("prove =")]
    if without_proof == lines or f'guard_checks = ["{SUITE}"]\n' not in lines:
        raise InvalidRun(f"`laneway init` did not find the tests:\n{''.join(lines)}")
    bench.commit({"laneway.toml": "".join(lines if prove else without_proof)})
