"""The commands that a person waits for, on a finished batch of 8 tasks and on one of 1,000."""

from collections.abc import Iterator

from benchmarks.bench import Bench, open_bench, trivial_tasks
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


def commands(runs: int) -> Iterator[Figure]:
    """Measure CPU time, once: most of these commands cannot be repeated."""
    few, many = (_time_on_batch(count) for count in (8, 1000))
    for command in _COMMANDS:
        yield Figure(f"`laneway {command}`: 1,000 tasks", [many[command]], "8 tasks", [few[command]])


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


def _time_on_batch(count: int) -> dict[str, float]:
    with open_bench() as bench:
        bench.run_batch(trivial_tasks(count), 8, "--reuse-lanes")
        return dict(time_commands(bench, count))
