"""A batch of 1,000 tasks beside smaller ones: its run, and each command that a person then waits for."""

from collections.abc import Iterator

from benchmarks.bench import Bench, Timing, open_bench, trivial_tasks
from benchmarks.figures import Figure

# Those that change the batch come last. The batch is `bench`, and `t7` and `t6` are tasks of it.
_COMMANDS = (
    "plan bench",
    "doctor",
    "status bench",
    "logs bench t7",
    "report bench -o ../report.html",
    "report bench -o ../report.md",
    "audit verify bench",
    "check bench imm-batch/bench",
    "run bench --yes",
    "state save bench ../state.zip",
    "land bench other --run",
    "revise bench t6 --note Again.",
    "drop bench t7",
    "sync bench main",
    "abandon bench",
    "import TODO.md --slug todo --check true",
)


def scale(runs: int) -> Iterator[Figure]:
    """Measure CPU time, since nothing here waits. One run takes minutes, so there is only one."""
    (_, on_few), (hundred, _), (thousand, on_many) = map(_time_batch, (8, 100, 1000))
    per_task = [thousand.cpu_seconds / 1000], "100 tasks", [hundred.cpu_seconds / 100]
    yield Figure("1,000 tasks: CPU time per task", *per_task, 1.3)
    yield Figure("1,000 tasks: peak memory", [thousand.peak_megabytes], "the limit", [200], 1, "MB")
    for command, seconds in on_many.items():
        yield Figure(f"`laneway {command}`: 1,000 tasks", [seconds], "8 tasks", [on_few[command]])


def time_commands(bench: Bench, count: int) -> Iterator[tuple[str, float]]:
    """Yield each command with its CPU time. The bench must have a finished batch of `count` tasks."""
    items = "".join(f"- [ ] Write `src/new{n}.py`\n" for n in range(count))
    bench.commit({"TODO.md": items})
    bench.git("switch", "--quiet", "--create", "other", "imm-batch/bench")
    bench.commit({"other.txt": "done\n"})
    bench.git("switch", "--quiet", "main")
    for command in _COMMANDS:
        flags = ["--host-command", "true"] * (command == "doctor")
        yield command, bench.time("laneway", *command.split(), *flags).cpu_seconds


def _time_batch(count: int) -> tuple[Timing, dict[str, float]]:
    with open_bench() as bench:
        return bench.run_batch(trivial_tasks(count), 8, "--reuse-lanes"), dict(time_commands(bench, count))
