"""The bench: a scratch repository with a bare environment, and commands timed in it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
TRIVIAL_AGENT = 'echo done > "$LANEWAY_TASK_ID.txt"'
# Only these are on the PATH, so that no agent program of the machine can be found.
_PROGRAMS = ("git", "sh", "sleep", "cat", "grep", "sed", "make", "bwrap", "sandbox-exec")


class InvalidRun(Exception):
    """A command did not do its job, so its time means nothing."""


@dataclass(frozen=True)
class Task:
    id: str
    scope: Sequence[str]
    checks: Sequence[str | Mapping[str, object]]
    blocked_by: Sequence[str] = ()
    goal: str = "Write the file."


def trivial_tasks(count: int) -> list[Task]:
    return [Task(f"t{n}", [f"t{n}.txt"], [f"test -f t{n}.txt"]) for n in range(count)]


def rounds_for(seconds: float) -> int:
    """Return how far a shell counts in that much CPU time."""
    sample = 200_000
    with open_bench() as bench:
        fastest = min(bench.time("sh", "-c", counting(sample)).cpu_seconds for _ in range(3))
    return round(sample * seconds / fastest)


def counting(rounds: int) -> str:
    """Return a shell command that does a fixed amount of work. Unlike a sleep, it slows the others down."""
    return f"n=0; while [ $n -lt {rounds} ]; do n=$((n + 1)); done"


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    """Of the command and the descendants that it waited for."""
    peak_megabytes: float
    """Of the command or its largest descendant."""


class Bench:
    """Every method that runs a command raises `InvalidRun` if that fails."""

    def __init__(self, folder: Path, files: int) -> None:
        self.folder = folder
        self.root = folder / "repository"
        self.bin = folder / "bin"
        for path in (self.root, self.bin, folder / "home/.config/laneway", folder / "tmp"):
            path.mkdir(parents=True)
        for name in _PROGRAMS:
            if found := shutil.which(name):
                (self.bin / name).symlink_to(found)
        for name in ("laneway", "lane-steward"):
            (self.bin / name).symlink_to(Path(sys.executable).with_name(name))
        # Agents and checks are confined, and count their runs in this folder.
        (folder / "home/.config/laneway/laneway.toml").write_text(f"writable = {_inline([str(folder)])}\n")
        (folder / "home/.gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        self.env = {"PATH": str(self.bin), "HOME": str(folder / "home"), "TMPDIR": str(folder / "tmp")}
        self.env |= {"BENCH": str(folder), "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("fast-import", "--quiet", stdin=_first_commit(files))
        self.git("reset", "--quiet", "--hard")

    def git(self, *args: str, stdin: str = "") -> str:
        done = subprocess.run(
            ["git", *args], cwd=self.root, env=self.env, input=stdin, capture_output=True, text=True
        )
        if done.returncode:
            raise InvalidRun(f"git {args[0]} failed: {done.stderr}")
        return done.stdout

    def need(self, *programs: str) -> None:
        """Put these programs of the machine on the `PATH`."""
        for name in programs:
            if not (found := shutil.which(name)):
                raise InvalidRun(f"This workload needs `{name}`. Install it, or name other workloads.")
            (self.bin / name).symlink_to(found)

    def commit(self, files: Mapping[str, str], message: str = "Prepare") -> None:
        """Write `files`, and commit every change in the repository."""
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", message)

    def tally(self, name: str) -> int:
        """Return how many lines the scripts have added to `$BENCH/name`."""
        path = self.folder / name
        return path.read_text().count("\n") if path.exists() else 0

    def start(self, *argv: str) -> subprocess.Popen[bytes]:
        with (self.folder / "output").open("wb") as log:
            return subprocess.Popen(
                argv, cwd=self.root, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def time(self, *argv: str, status: int = 0) -> Timing:
        started = time.perf_counter()
        process = self.start(*argv)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            raise InvalidRun(f"`{' '.join(argv)}` exited with {process.returncode}:\n{self.last_output()}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return Timing(seconds, usage.ru_utime + usage.ru_stime, megabytes)

    def last_output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")[-3000:]

    def write_plan(self, slug: str, tasks: Iterable[Task]) -> None:
        path = self.root / f"docs/initiatives/{slug}.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('title = "A benchmark"\n' + "".join(_as_toml(asdict(task)) for task in tasks))

    def run_command(self, slug: str, lanes: int, agent: str, *flags: str) -> list[str]:
        where = ("--lanes-dir", str(self.folder / "lanes"), "--max-parallel", str(lanes))
        return ["laneway", "run", slug, "--yes", *where, "--host-command", agent, *flags]

    def run_batch(
        self, tasks: Sequence[Task], lanes: int, *flags: str, agent: str = TRIVIAL_AGENT, slug: str = "bench"
    ) -> Timing:
        """The whole command, from the start of Python to its exit."""
        self.write_plan(slug, tasks)
        timing = self.time(*self.run_command(slug, lanes, agent, *flags))
        self.expect_files(f"imm-batch/{slug}", tasks)
        return timing

    def expect_files(self, branch: str, tasks: Iterable[Task]) -> None:
        there = self.git("ls-tree", "--name-only", branch).split()
        if missing := {f"{task.id}.txt" for task in tasks}.difference(there):
            raise InvalidRun(f"{branch} lacks the work of {len(missing)} tasks:\n{self.last_output()}")


@contextmanager
def open_bench(files: int = 20) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="laneway-bench-") as folder:
        yield Bench(Path(folder).resolve(), files)


def _as_toml(task: Mapping[str, object]) -> str:
    return "[[task]]\n" + "".join(f"{key} = {_inline(value)}\n" for key, value in task.items())


def _inline(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def _first_commit(files: int) -> str:
    """For `git fast-import`: files of 200 bytes or so, 50 to a folder."""
    parts = ["commit refs/heads/main\ncommitter Bench <bench@example.com> 0 +0000\ndata 5\nStart\n"]
    for n in range(files):
        text = f"value_{n} = {n}\n" * 10
        parts.append(f"M 644 inline src/p{n // 2500}/m{n // 50}/f{n}.py\ndata {len(text)}\n{text}\n")
    return "".join(parts)
