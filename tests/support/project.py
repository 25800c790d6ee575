"""A scratch repository with a plan, shell scripts as its agents, and Laneway's installed commands."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from lanes.processes.confinement.mechanisms import CannotConfine, find_mechanism

SLUG = "work"
BRANCH = f"imm-batch/{SLUG}"
PATIENCE = 90

# Scripts and tests wait for one another through flags, which are files. No test depends on speed.
SHELL_LIBRARY = f"""\
raise() {{ : > "$FLAGS/$1"; }}
raised() {{ [ -e "$FLAGS/$1" ]; }}
eventually() {{
  tries={PATIENCE * 20}
  until "$@"; do tries=$((tries - 1)); [ "$tries" -gt 0 ] || exit 99; sleep 0.05; done
}}
wait_for() {{ for flag; do eventually raised "$flag"; done; }}
holds() {{ git log --format='%(trailers:key=Laneway-Task,valueonly)' | grep -qx "${{1:-..*}}"; }}
# As setsid(1), which macOS lacks.
detached() {{
  exec {shlex.quote(sys.executable)} -Sc \\
    'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])' "$@"
}}
# A job's own git shows the branches as they were when it began.
real_git() {{ git -C "$REPOSITORY" "$@"; }}
landed() {{ real_git log --format='%(trailers:key=Laneway-Task,valueonly)' {BRANCH} -- | grep -qx "$1"; }}
"""


def _can_confine():
    try:
        return bool(find_mechanism(os.environ))
    except CannotConfine:
        return False


CAN_CONFINE = _can_confine()


def eventually(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return result


def as_toml(value):
    match value:
        case dict():
            return "{" + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(as_toml(item) for item in value) + "]"
    return json.dumps(value, ensure_ascii=False)


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, f"exit {self.status}, and nothing on standard output:\n{self.stderr}"
        return json.loads(self.stdout)

    @property
    def ending(self):
        """The exit status and the batch's reason."""
        return self.status, self.json["reason"]

    def __getitem__(self, task_id):
        return {child["task_id"]: child for child in self.json["children"]}[task_id]

    @property
    def outcomes(self):
        """For each child its reason, or else its state."""
        return {child["task_id"]: child["reason"] or child["state"] for child in self.json["children"]}


def started_with(argument, processes):
    """Those with `argument` on their command line. Any of the others may end while it looks."""
    parents = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if argument in process.cmdline():
                parents[process] = process.ppid()
    # Between its fork and its exec, a child shows its parent's command line.
    pids = {process.pid for process in parents}
    return [process for process, parent in parents.items() if parent not in pids]


class Project:
    def __init__(self, folder, name="repo", init_options=()):
        self.folder = Path(folder).resolve()
        self.root = self.folder / name
        self.flags = self.folder / "flags"
        self.lanes = self.folder / "lanes"
        self.tasks = {}
        for each in (self.root, self.flags, *(self.folder / n for n in ("agents", "home", "tmp"))):
            each.mkdir(parents=True)
        self.library = self.folder / "library.sh"
        self.library.write_text(f"REPOSITORY={shlex.quote(str(self.root))}\n{SHELL_LIBRARY}")
        if not CAN_CONFINE:
            self.write({".config/laneway/laneway.toml": "confine = false\n"}, self.folder / "home")
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "FLAGS": str(self.flags),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # This suite's plugins take a second to load.
        }
        self.git("init", "--quiet", "--initial-branch=main", *init_options)
        with (self.root / ".git/config").open("a") as config:
            config.write("[user]\nname = Tester\nemail = tester@example.com\n")
        self.commit({"README.md": "A project.\n"})

    def close(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()

    @property
    def state(self):
        return self.root / ".git/laneway" / SLUG

    def git(self, *args, cwd=None):
        ran = self.call("git", *args, cwd=cwd)
        assert ran.status == 0, ran.stderr
        return ran.stdout.rstrip("\n")

    def write(self, files, root=None):
        for name, content in files.items():
            path = (root or self.root) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files, message="Prepare", root=None):
        self.write(files, root)
        self.git("add", "--force", "--", *files, cwd=root)
        self.git("commit", "--quiet", "--message", message, cwd=root)

    def commit_to_batch(self, files, message="Add a colleague's change"):
        """As a person would, though without checking the branch out."""
        desk, old = self.folder / "desk", self.git("rev-parse", BRANCH)
        self.git("worktree", "add", "--quiet", "--detach", desk, old)
        self.commit(files, message, desk)
        new = self.git("rev-parse", "HEAD", cwd=desk)
        self.git("update-ref", f"refs/heads/{BRANCH}", new, old)
        self.git("worktree", "remove", "--force", desk)
        return new

    def landed(self):
        """Task ids in the order of their commits."""
        return self.git(
            "log", "--reverse", "--format=%(trailers:key=Laneway-Task,valueonly)", BRANCH, "--"
        ).split()

    def read(self, path):
        """A file as it is on the batch branch."""
        return self.git("show", f"{BRANCH}:{path}")

    def files(self):
        """The files on the batch branch, beside the audit records."""
        paths = self.git("ls-tree", "-r", "-z", "--name-only", BRANCH).split("\0")[:-1]
        return {path for path in paths if not path.startswith(".imm/")}

    def add(self, task_id, agent=None, **keys):
        """Add or replace a task. By default its agent writes `ID.txt` and its check wants that."""
        file = f"{task_id}.txt"
        defaults = {"id": task_id, "goal": f"Write {file}.", "scope": [file], "checks": [f"test -f {file}"]}
        self.tasks[task_id] = defaults | keys
        self.script(task_id, agent or f"echo {task_id} > {file}")
        self.save_plan()

    def script(self, task_id, body):
        prologue = f'set -e\n. {shlex.quote(str(self.library))}\necho >> "$FLAGS/starts-of-{task_id}"\n'
        (self.folder / "agents" / task_id).write_text(f"{prologue}{body}\n")

    def shell(self, body):
        """`body` as a check or another command that can use the shell library."""
        return f". {shlex.quote(str(self.library))}; {body}"

    def save_plan(self):
        lines = ['title = "Some work"']
        for task in self.tasks.values():
            lines += ["", "[[task]]", *(f"{key} = {as_toml(value)}" for key, value in task.items())]
        self.write({f"docs/initiatives/{SLUG}.toml": "\n".join(lines) + "\n"})

    def configure(self, **settings):
        self.write(
            {"laneway.toml": "".join(f"{key} = {as_toml(value)}\n" for key, value in settings.items())}
        )

    def starts(self, task_id):
        tally = self.flags / f"starts-of-{task_id}"
        return len(tally.read_text()) if tally.exists() else 0

    def raise_flag(self, name):
        (self.flags / name).touch()

    def wait_for(self, *flags):
        for flag in flags:
            eventually((self.flags / flag).exists, f"the flag {flag}")

    def call(self, *argv, cwd=None, stdin=""):
        argv = list(map(str, argv))
        done = subprocess.run(
            argv, cwd=cwd or self.root, env=self.env, input=stdin, capture_output=True, text=True, timeout=240
        )
        return self._faultless(Ran(done.returncode, done.stdout, done.stderr))

    def laneway(self, command, *args, **options):
        """`laneway COMMAND work ARGS`. `command` may be two words."""
        return self.call("laneway", *command.split(), SLUG, *args, **options)

    def status(self):
        return self.laneway("status", "--json")

    @property
    def host_command(self):
        return f'exec sh {shlex.quote(str(self.folder / "agents"))}/"$LANEWAY_TASK_ID"'

    def run_argv(self, *flags, yes=True, scripted=True):
        host = ["--host-command", self.host_command] if scripted else []
        argv = ["start_unattended_batch", SLUG, "--json", "--lanes-dir", self.lanes, *host, *flags]
        return [*map(str, argv), *(["--yes"] if yes else [])]

    def run(self, *flags, yes=True, scripted=True, cwd=None):
        return self.call(*self.run_argv(*flags, yes=yes, scripted=scripted), cwd=cwd)

    def spawn(self, *flags):
        """Start a run in the background. `finish` waits for it."""
        with (self.folder / "run.out").open("w") as out, (self.folder / "run.err").open("w") as err:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return subprocess.Popen(
                self.run_argv(*flags), cwd=self.root, env=self.env, process_group=0, **pipes
            )

    def finish(self, runner):
        status = runner.wait(PATIENCE)
        return Ran(status, (self.folder / "run.out").read_text(), (self.folder / "run.err").read_text())

    def processes(self, **variables):
        """What this project's commands have started and is still alive, with these variables."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().items() >= {"FLAGS": str(self.flags), **variables}.items():
                    found.append(process)
        return found

    def _faultless(self, ran):
        assert "A fault in Laneway" not in ran.stderr, self._fault_logs()
        assert "Traceback (most recent call last)" not in ran.stderr, ran.stderr
        return ran

    def _fault_logs(self):
        return "\n".join(log.read_text() for log in (self.folder / "tmp").glob("laneway-error-*.log"))
