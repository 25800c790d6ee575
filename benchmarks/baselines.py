"""Other ways to do the same job. Each raises `InvalidRun` if work is missing."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import SCRIPTS, Bench, InvalidRun, Task, open_bench
from benchmarks.project import SUITE, Job, Result, make_branches, open_project, result_of

VERSIONS = {"bernstein": "3.23.0", "mergetrain": "3.7.1"}
_PEERS = Path(__file__).parent.parent / ".tools/peers"
# A peer gets a network with only loopback, and whatever it leaves running ends with the namespace.
_ISOLATED = (
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


def serial_guard(tasks: Sequence[Task]) -> float:
    """Return the seconds to check and land the tasks in turn. Their commits are made beforehand."""
    with open_bench() as bench:
        for task in tasks:
            bench.git("switch", "--quiet", "--create", task.id, "main")
            bench.commit({f"{task.id}.txt": "done\n"}, task.id)
            (bench.folder / f"{task.id}.check").write_text("\n".join(map(str, task.checks)))
        timing = bench.time("sh", str(SCRIPTS / "serial_guard.sh"), *(task.id for task in tasks))
        bench.expect_files("batch", tasks)
        return timing.seconds


def shell_loop(job: Job) -> Result:
    """Do the tasks in turn, in the repository's own checkout."""
    with open_project(job) as bench:
        timing = bench.time("sh", str(SCRIPTS / "loop.sh"), *(task.id for task in job.tasks))
        return result_of(bench, job, "batch", timing.seconds)


def bernstein(job: Job) -> Result:
    """Do a chain with Bernstein, tuned for short agents, with the suite as its gate before each merge."""
    gate = {"name": "tests", "required": True, "condition": "always", "command_override": SUITE}
    settings = {
        "goal": "A benchmark",
        "cli": "generic",
        "model": "stub",
        "max_agents": 4,
        "internal_llm_provider": "none",
        "tuning": {"orchestrator": {"tick_interval_s": 1}, "parallelism": {"cpu_pause_threshold": 10**6}},
        "quality_gates": {"enabled": True, "pipeline": [gate]},
    }
    step = {"role": "backend", "completion_signals": [{"type": "test_passes", "command": SUITE}]}
    stages = [
        {
            "name": task.id,
            "depends_on": task.blocked_by,
            "steps": [{"title": f"Write {task.id}", "files": task.scope, **step}],
        }
        for task in job.tasks
    ]
    with open_project(job) as bench:
        _install(bench, "bernstein")
        agent = shlex.quote(str(bench.folder / "agent"))
        stub = f"#!/bin/sh\nagent={agent}\n{(SCRIPTS / 'bernstein_agent.sh').read_text()}"
        for name in ("generic", "generic-cli"):
            (bench.bin / name).write_text(stub)
            (bench.bin / name).chmod(0o755)
        bench.git("switch", "--quiet", "--create", "batch")
        bench.commit(
            {
                ".gitignore": ".sdd/\n",
                "bernstein.yaml": json.dumps(settings),
                "plan.yaml": json.dumps({"name": "bench", "stages": stages}),
                # By default it opens pull requests.
                ".sdd/runtime/run_config.json": json.dumps({"merge_strategy": "direct"}),
            }
        )
        timing = bench.time(*_ISOLATED, "sh", str(SCRIPTS / "bernstein.sh"))
        return result_of(bench, job, "batch", timing.seconds)


def mergetrain(job: Job) -> Result:
    """Enqueue and land a finished branch for each task. It runs the suite once, on all of them together."""
    settings = {"version": 2, "project": {"name": "bench"}, "gates": [{"name": "suite", "run": SUITE}]}
    script = (
        'set -e; for task; do mergetrain enqueue --task "$task" --branch "$task" --worktree "$BENCH/$task"'
        " --auto; done; mergetrain daemon --once"
    )
    with open_project(job) as bench:
        _install(bench, "mergetrain")
        bench.commit({".mergetrain.yaml": json.dumps(settings), ".gitignore": ".mergetrain/\n"})
        bench.git("init", "--quiet", "--bare", str(bench.folder / "origin"))
        bench.git("remote", "add", "origin", str(bench.folder / "origin"))
        bench.git("push", "--quiet", "origin", "main")
        timing = bench.time(*_ISOLATED, "sh", "-c", script, "sh", *make_branches(bench, job))
        bench.git("fetch", "--quiet", "origin")
        return result_of(bench, job, "origin/main", timing.seconds)


def _install(bench: Bench, peer: str) -> None:
    """Put a private copy of the peer on the bench's `PATH`. The first call installs it."""
    bench.need("unshare", "ip")
    bench.env["DO_NOT_TRACK"] = "1"
    home, requirement = _PEERS / f"{peer}-{VERSIONS[peer]}", f"{peer}=={VERSIONS[peer]}"
    if not (home / "bin" / peer).exists():
        for command in (
            ("uv", "venv", "--quiet", "--clear", "--no-project", "--python", "3.12", str(home)),
            ("uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", str(home), requirement),
        ):
            if not shutil.which("uv") or subprocess.run(command).returncode:
                raise InvalidRun(f"Could not install {requirement} into {home}. It needs uv and Python 3.12.")
    (bench.bin / peer).symlink_to(home / "bin" / peer)
