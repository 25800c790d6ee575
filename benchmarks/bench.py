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
_PROGRAMS = ("git", "sh", "sleep", "cat", "grep", "sed", "node", "which", "unshare")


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


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float
    """Of the command or its largest descendant."""


class Bench:
    """Every method that runs a command raises `InvalidRun` if that fails."""

    def __init__(self, folder: Path, files: int) -> None:
        self.folder = folder
        self.root = folder / "repository"
        self.bin = folder / "bin"
        for each in (self.root, self.bin, folder / "home", folder / "tmp"):
            each.mkdir()
        for name in _PROGRAMS:
            if found := shutil.which(name):
                (self.bin / name).symlink_to(found)
        (self.bin / "laneway").symlink_to(Path(sys.executable).with_name("laneway"))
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

    def start(self, *argv: str) -> subprocess.Popen[bytes]:
        with (self.folder / "output").open("wb") as log:
            return subprocess.Popen(
                argv, cwd=self.root, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def time(self, *argv: str) -> Timing:
        started = time.perf_counter()
        process = self.start(*argv)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise InvalidRun(f"`{' '.join(argv)}` exited with {process.returncode}:\n{self.last_output()}")
        return Timing(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))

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
        return "{" + ", ".join(f"{key} = {_inline(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list | tuple) else json.dumps(value)


def _first_commit(files: int) -> str:
    """For `git fast-import`: files of 200 bytes or so, 50 to a folder."""
    parts = ["commit refs/heads/main\ncommitter Bench <bench@example.com> 0 +0000\ndata 5\nStart\n"]
    for n in range(files):
        text = f"value_{n} = {n}\n" * 10
        parts.append(f"M 644 inline src/p{n // 2500}/m{n // 50}/f{n}.py\ndata {len(text)}\n{text}\n")
    return "".join(parts)
