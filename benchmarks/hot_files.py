"""The growth workload: a plan whose tasks meet in a few files, and whose scopes are too narrow."""

import random
from dataclasses import dataclass, replace

from benchmarks.bench import SCRIPTS, InvalidRun, open_bench, trivial_tasks

_SEED = 1
_FILES = ("hot/core.txt", "hot/api.txt", "hot/cli.txt", "hot/types.txt")
_WEIGHTS = (4, 3, 2, 1)


@dataclass(frozen=True)
class Result:
    seconds: float
    runs_per_task: float
    landed: int


def run_plan(count: int, lanes: int, seconds: float, overlap: str) -> Result:
    """Each task changes its own line in a hot file, and adds to the changelog.

    A third do so in a second file that their scope lacks. A sixth add to the end of the busiest file, where
    they conflict with each other. Raises `InvalidRun` unless every edit has landed exactly once.
    """
    rng, tasks = random.Random(_SEED), trivial_tasks(count)
    growing, appending = rng.sample(range(count), count // 3), rng.sample(range(count), count // 6)
    edits = {}
    for n, task in enumerate(tasks):
        own = _FILES[0] if n in appending else rng.choices(_FILES, _WEIGHTS)[0]
        other = [rng.choice([name for name in _FILES if name != own])] if n in growing else []
        edits[task.id] = [("changed", name) for name in (own, *other)]
        edits[task.id] += [("added", name) for name in ("CHANGELOG.md", *[own] * (n in appending))]
        tasks[n] = replace(task, scope=[*task.scope, own], checks=[f"grep -qx 'changed {task.id}' {own}"])
    with open_bench() as bench:
        old_lines = "".join(f"old {task.id}\n\n\n\n" for task in tasks)
        bench.commit(dict.fromkeys(_FILES, old_lines) | {"CHANGELOG.md": "# Changes\n"})
        for task_id, steps in edits.items():
            (bench.folder / f"{task_id}.edits").write_text("".join(f"{how} {name}\n" for how, name in steps))
        flags = ("--grow-into", "hot/", "--union-paths", "CHANGELOG.md", "--overlap", overlap)
        agent = f"sleep {seconds}\n{(SCRIPTS / 'edit_hot_files.sh').read_text()}"
        timing = bench.run_batch(tasks, lanes, *flags, agent=agent)
        lines = {n: bench.git("show", f"imm-batch/bench:{n}").splitlines() for n in (*_FILES, "CHANGELOG.md")}
        for task_id, steps in edits.items():
            if any(lines[name].count(f"{how} {task_id}") != 1 for how, name in steps):
                raise InvalidRun(f"An edit of {task_id} is missing, or there twice")
        landed = int(bench.git("rev-list", "--count", "main..imm-batch/bench"))
        return Result(timing.seconds, bench.tally("tally") / count, landed)
