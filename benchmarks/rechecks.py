"""A plan whose checks need the processor, so that their number is the whole cost."""

import random
from dataclasses import dataclass, replace

from benchmarks.bench import TRIVIAL_AGENT, counting, open_bench, trivial_tasks


@dataclass(frozen=True)
class Result:
    seconds: float
    runs_per_task: float
    """Before the queue, in it and in the final sweep together."""


def run_plan(count: int, lanes: int, rounds: int, recheck: str, *, inputs: bool = False) -> Result:
    """Agents take 1 to 3 s, and each task has a check of its own that counts to `rounds`."""
    tasks, draw = [], random.Random(1)
    for task in trivial_tasks(count):
        script = f'echo >> "$BENCH/tally"; {counting(rounds)}; {task.checks[0]}'
        tasks.append(replace(task, checks=[{"run": script, "inputs": task.scope} if inputs else script]))
    cases = " ".join(f"{task.id}) sleep {draw.uniform(1, 3):.2f};;" for task in tasks)
    agent = f"case $LANEWAY_TASK_ID in {cases} esac; {TRIVIAL_AGENT}"
    with open_bench() as bench:
        timing = bench.run_batch(tasks, lanes, "--recheck", recheck, agent=agent)
        return Result(timing.seconds, bench.tally("tally") / count)
