"""The one place where a git command is built and run. Blocking: call it off the event loop."""

import os
import signal
import subprocess
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lanes.full_disk import is_full

# Those of `git rev-parse --local-env-vars` that locate a repository. A hook exports them, and they would
# turn every git command in a lane, Laneway's or an agent's, on the user's checkout.
_LOCATING = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"}
    | {"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"}
    | {"GIT_INTERNAL_SUPER_PREFIX", "GIT_NAMESPACE", "GIT_QUARANTINE_PATH"}
)
_CONFIGURATION = (
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
    "maintenance.auto=false",
    # Each of these would let a change go unseen.
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
    "core.splitIndex=false",
    "index.skipHash=false",
    "core.safecrlf=false",
    "submodule.recurse=false",
    "log.showSignature=false",
    "i18n.commitEncoding=UTF-8",
    # With reftable all refs share one lock, for which git would wait only 100 ms.
    "reftable.lockTimeout=30000",
)
_OPTIONS = tuple(part for setting in _CONFIGURATION for part in ("-c", setting))


class GitError(Exception):
    @property
    def disk_is_full(self) -> bool:
        return any(sign in str(self) for sign in ("No space left", "quota exceeded", "Out of diskspace"))


class SigningFailed(Exception):
    """The repository asks for signed commits, and the signer failed or did not answer."""


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _LOCATING}


@dataclass(frozen=True)
class Git:
    cwd: Path
    env: Mapping[str, str]

    @classmethod
    def at(cls, cwd: Path, env: Mapping[str, str]) -> "Git":
        quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
        return cls(cwd, {**without_repository(env), **quiet, "LANGUAGE": "en"})

    def using(self, **variables: str) -> "Git":
        return Git(self.cwd, {**self.env, **variables})

    def run(
        self, *args: str, stdin: bytes = b"", ok: Collection[int] = (0,), timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Raises `GitError` unless git exits in time, with a status in `ok`."""
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C does not reach it in the middle of a write.
        with subprocess.Popen(
            ["git", *_OPTIONS, *args],
            cwd=self.cwd,
            env=self.env,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise GitError(f"`git {_command(args)}` did not finish within {timeout:g} s") from None
        if process.returncode not in ok:
            complaint = errors.decode(errors="replace").strip()[-2000:] or f"exit status {process.returncode}"
            if full := next(filter(is_full, (self.cwd, Path(self.env.get("GIT_DIR", self.cwd)))), None):
                complaint += f"\nNo space left on the disk of {full}"
            raise GitError(f"`git {_command(args)}` failed: {complaint}")
        return subprocess.CompletedProcess(args, process.returncode, output, errors)

    def text(self, *args: str, stdin: bytes = b"", ok: Collection[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok).stdout).removesuffix("\n")

    def fields(self, *args: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that ends each field with NUL."""
        return os.fsdecode(self.run(*args, stdin=stdin).stdout).split("\0")[:-1]

    def status(self, *options: str) -> list[str]:
        """The paths that `git status` lists."""
        return [line[3:] for line in self.fields("status", "--porcelain", "-z", "--no-renames", *options)]


def _command(args: tuple[str, ...]) -> str:
    while args[0] == "-c":
        args = args[2:]
    return " ".join(args)[:200]


def nul_joined(fields: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{field}\0" for field in fields))
