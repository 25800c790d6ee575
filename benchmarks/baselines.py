"""Other ways to do the same job. Each returns its seconds, and raises `InvalidRun` if work is missing."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import SCRIPTS, InvalidRun, Task, open_bench

RALPHY = "ralphy-cli@4.7.2"
_RALPHY_HOME = Path(__file__).parent.parent / ".tools" / RALPHY


def serial_guard(tasks: Sequence[Task]) -> float:
    """Only the guard's part: the tasks' commits are there before the clock starts."""
    with open_bench() as bench:
        for task in tasks:
            bench.git("switch", "--quiet", "--create", task.id, "main")
            (bench.root / f"{task.id}.txt").write_text("done\n")
            bench.git("add", ".")
            bench.git("commit", "--quiet", "--message", task.id)
            (bench.folder / f"{task.id}.check").write_text("\n".join(map(str, task.checks)))
        timing = bench.time("sh", str(SCRIPTS / "serial_guard.sh"), *(task.id for task in tasks))
        bench.expect_files("batch", tasks)
        return timing.seconds


def shell_loop(tasks: Sequence[Task]) -> float:
    with open_bench() as bench:
        timing = bench.time("sh", str(SCRIPTS / "git_loop.sh"), *(task.id for task in tasks))
        bench.expect_files("batch", tasks)
        return timing.seconds


def ralphy(tasks: Sequence[Task], lanes: int) -> float:
    program = _private_ralphy()
    with open_bench() as bench:
        shutil.copy(SCRIPTS / "claude", bench.bin)
        entries = (f"  - title: Write {task.id}.txt\n    completed: false\n" for task in tasks)
        (bench.root / "tasks.yaml").write_text("tasks:\n" + "".join(entries))
        bench.git("switch", "--quiet", "--create", "batch")
        bench.git("add", ".")
        bench.git("commit", "--quiet", "--message", "Plan")
        flags = f"--parallel --max-parallel {lanes} --base-branch batch --no-browser --max-retries 1"
        timing = bench.time(*_without_network(), str(program), "--yaml", "tasks.yaml", *flags.split())
        bench.expect_files("batch", tasks)
        return timing.seconds


def _private_ralphy() -> Path:
    program = _RALPHY_HOME / "node_modules/.bin/ralphy"
    if not program.exists():
        if not shutil.which("npm"):
            raise InvalidRun(f"The overhead workload needs npm, to install {RALPHY}. Install Node.js.")
        options = ("--no-audit", "--no-fund", "--ignore-scripts", "--silent")
        if subprocess.run(["npm", "install", "--prefix", str(_RALPHY_HOME), *options, RALPHY]).returncode:
            raise InvalidRun(f"npm could not install {RALPHY} into {_RALPHY_HOME}.")
    return program


def _without_network() -> tuple[str, ...]:
    """A prefix for a command, where this system allows one."""
    for prefix in (("unshare", "-n"), ("unshare", "-rn")) if shutil.which("unshare") else ():
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return ()
