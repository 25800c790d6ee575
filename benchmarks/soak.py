"""SIGKILL batches at random instants, resume them, and count what went wrong.

    uv run python -m benchmarks.soak [--kills 200] [--seed 1]

Exits with 1 unless every count is 0. Half of the kills hit the coordinator alone. The others also hit its
watchdog, agents, checks and git commands, as when a container is killed.
"""

import argparse
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, Project, eventually

TASKS = [f"t{number}" for number in range(12)]
FLAGS = ("--max-parallel", 4, "--qa-failure-limit", 1)
MOST_LINES = 20
LONGEST_DELAY = 0.2
WATCHDOG_SECONDS = 10
FAULTS = (
    "tasks lost",
    "landed twice",
    "processes left",
    "worktrees left",
    "git fsck failures",
    "runs that failed",
)

AGENT = """
me=$LANEWAY_TASK_ID
echo "$me-$LANEWAY_ATTEMPT" >> $me.txt
echo "$me-$LANEWAY_ATTEMPT" >> "$FLAGS/written-by-$me"
(detached sleep 600 &)
sleep 0.1
grep -qx $me CHANGES || echo $me >> CHANGES
"""


def plan(project: Project) -> None:
    project.commit({"CHANGES": "", ".gitattributes": "CHANGES merge=union\n"})
    project.configure(setup="echo > installed", shared_paths=["CHANGES"])
    for number, task in enumerate(TASKS):
        check = f"test -f installed && test ! -e litter-{task} && echo > litter-{task} && test -f {task}.txt"
        project.add(
            task, AGENT, checks=[check], blocked_by=TASKS[number - 4 : number - 3] if number > 3 else []
        )


def run_and_kill(project: PreloadedProject, rng: random.Random, counts: Counter[str]) -> bool:
    """False if the run ended first."""
    runner, lines = project.spawn(*FLAGS), rng.randrange(MOST_LINES + 1)
    # Counted in lines of progress, the kills spread over the whole batch however slow the machine is.
    eventually(lambda: project.progress(runner).count("\n") >= lines or not runner.is_alive())
    runner.join(rng.uniform(0, LONGEST_DELAY))
    victims = project.processes() if (everything := rng.random() < 0.5) else []
    runner.kill()
    for victim in victims + (project.processes() if everything else []):
        with contextlib.suppress(psutil.Error):
            victim.kill()
    if (ran := project.finish(runner)).status != -signal.SIGKILL:
        counts["runs that failed"] += ran.status != 0
        return False
    counts["kills"] += 1
    if not everything:
        counts["processes left"] += survivors(project)
    return True


def survivors(project: Project) -> int:
    deadline = time.monotonic() + WATCHDOG_SECONDS
    while (left := project.processes()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return len(left)


def faults_of(project: Project) -> Counter[str]:
    """Run the batch to its end, and examine the result."""
    ran = project.run(*FLAGS)
    if ran.status:
        print(ran.stdout, file=sys.stderr)
    landed, changes = Counter(project.landed()), Counter(project.read("CHANGES").split())

    def is_whole(task: str) -> bool:
        written = (project.flags / f"written-by-{task}").read_text().split()
        return task in changes and set(written) <= set(project.read(f"{task}.txt").split())

    return Counter(
        {
            "runs that failed": int(ran.status != 0),
            "tasks lost": sum(not (landed[task] and is_whole(task)) for task in TASKS),
            "landed twice": sum(max(landed[task], changes[task]) > 1 for task in TASKS),
            "processes left": survivors(project),
            "worktrees left": project.git("worktree", "list", "--porcelain").count("/_scratch/"),
            "git fsck failures": int(project.call("git", "fsck", "--strict").status != 0),
        }
    )


def soak(kills: int, rng: random.Random) -> Counter[str]:
    counts: Counter[str] = Counter()
    while counts["kills"] < kills:
        folder, batch = Path(tempfile.mkdtemp(prefix="laneway-soak-")), Counter[str](batches=1)
        with contextlib.closing(PreloadedProject(folder)) as project:
            plan(project)
            while counts["kills"] + batch["kills"] < kills and run_and_kill(project, rng, batch):
                pass
            batch.update(faults_of(project))
        counts.update(batch)
        if any(batch[fault] for fault in FAULTS):
            print(f"{BRANCH} in {folder}: {dict(batch)}", file=sys.stderr)
        else:
            shutil.rmtree(folder)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    counts = soak(options.kills, random.Random(options.seed))
    print(f"{counts['kills']} kills in {counts['batches']} batches of {len(TASKS)} tasks")
    for fault in FAULTS:
        print(f"{counts[fault]:4} {fault}")
    return int(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
