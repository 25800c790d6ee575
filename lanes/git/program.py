"""The one place where a git command is built and run. Blocking: call it off the event loop."""

import logging
import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanes.git.errors import GitError, error_for

_POLL_SECONDS = 1.0

# Those of `git rev-parse --local-env-vars` that locate a repository. A hook exports them, and they would
# point every git command in a lane, Laneway's or an agent's, at the user's checkout.
_LOCATING = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"}
    | {"GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"}
    | {"GIT_INTERNAL_SUPER_PREFIX", "GIT_NAMESPACE", "GIT_QUARANTINE_PATH"}
)
_CONFIGURATION = (
    f"core.hooksPath={os.devnull}",
    # Hooks can be set in the configuration too. These are the events that Laneway's commands raise.
    *(
        f"hook.{event}.enabled=false"
        for event in ("reference-transaction", "post-index-change", "post-checkout")
    ),
    # It would write an extension into the user's configuration, which older gits and libgit2 refuse.
    "worktree.useRelativePaths=false",
    "core.fsyncMethod=fsync",  # On macOS the default leaves the drive's cache alone.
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
_log = logging.getLogger("laneway")


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _LOCATING}


@dataclass(frozen=True)
class Git:
    cwd: Path
    env: Mapping[str, str]
    common_dir: Path | None = None
    """The repository's, if it is known. It is looked at to explain a failure."""
    options: tuple[str, ...] = ()

    @classmethod
    def at(cls, cwd: Path, env: Mapping[str, str], common_dir: Path | None = None) -> "Git":
        quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
        return cls(cwd, {**without_repository(env), **quiet, "LANGUAGE": "en"}, common_dir)

    def using(self, **variables: str) -> "Git":
        return replace(self, env={**self.env, **variables})

    def setting(self, *settings: str) -> "Git":
        """Each is KEY=VALUE, and overrides the configuration."""
        return replace(
            self, options=(*self.options, *(part for setting in settings for part in ("-c", setting)))
        )

    def run(
        self, *args: str, stdin: bytes = b"", ok: Collection[int] = (0,), timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Raises `GitError` or `OSError` unless git exits in time, with a status in `ok`.

        In a thread of trio's, git is ended if the task is cancelled: see `cancellation`.
        """
        pipe, what = subprocess.PIPE, f"`git {_command(args)}`"
        started = time.monotonic()
        # In a session of its own, Ctrl-C does not reach it in the middle of a write.
        with subprocess.Popen(
            ["git", *_OPTIONS, *self.options, *args],
            cwd=self.cwd,
            env=self.env,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        ) as process:
            try:
                output, errors = _communicate(process, stdin, timeout or math.inf)
            except BaseException as error:
                _log.debug("git %s in %s: ended, %s", " ".join(args), self.cwd, type(error).__name__)
                _end(process)
                if isinstance(error, TimeoutError):
                    raise GitError(f"{what} did not finish within {timeout:g} s") from None
                raise
        seconds = time.monotonic() - started
        _log.debug("git %s in %s: exit %d, %.3f s", " ".join(args), self.cwd, process.returncode, seconds)
        if process.returncode not in ok:
            complaint = errors.decode(errors="replace").strip()[-2000:] or f"exit status {process.returncode}"
            raise error_for(f"{what} failed", complaint, self.common_dir, self.cwd)
        return subprocess.CompletedProcess(args, process.returncode, output, errors)

    def text(self, *args: str, stdin: bytes = b"", ok: Collection[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok).stdout).removesuffix("\n")

    def fields(self, *args: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that ends each field with NUL."""
        return os.fsdecode(self.run(*args, stdin=stdin).stdout).split("\0")[:-1]

    def configuration(self, *options: str) -> dict[str, str]:
        pairs = (field.partition("\n") for field in self.fields("config", "--list", "-z", *options))
        return {key: value for key, _, value in pairs}

    def status(self, *options: str) -> list[str]:
        """The paths that `git status` lists."""
        return [line[3:] for line in self.fields("status", "--porcelain", "-z", "--no-renames", *options)]


def _communicate(process: subprocess.Popen[bytes], stdin: bytes, timeout: float) -> tuple[bytes, bytes]:
    """Raises `TimeoutError`. Unlike `Popen.communicate`, it goes on sending input after a poll."""
    assert process.stdin and process.stdout and process.stderr
    output, errors, unsent = bytearray(), bytearray(), memoryview(stdin)
    started = asked = time.monotonic()
    with selectors.PollSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, output)
        pipes.register(process.stderr, selectors.EVENT_READ, errors)
        pipes.register(process.stdin, selectors.EVENT_WRITE)
        os.set_blocking(process.stdin.fileno(), False)
        while pipes.get_map():
            for pipe, _ in pipes.select(min(_POLL_SECONDS, timeout)):
                if pipe.data is None:
                    try:
                        unsent = unsent[os.write(pipe.fd, unsent) :]
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        pipes.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(pipe.fd, 1 << 16):
                    pipe.data.extend(chunk)
                else:
                    pipes.unregister(pipe.fileobj)
            if (now := time.monotonic()) - started >= timeout:
                raise TimeoutError
            if now - asked >= _POLL_SECONDS:
                from lanes.git.cancellation import raise_if_cancelled  # Quick commands need no trio.

                raise_if_cancelled()
                asked = now
    return bytes(output), bytes(errors)


def _end(process: subprocess.Popen[bytes]) -> None:
    """End git and its filters. On TERM, git removes its locks."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(_POLL_SECONDS)


def _command(args: tuple[str, ...]) -> str:
    while args[0] == "-c":
        args = args[2:]
    return " ".join(args)[:200]


def nul_joined(fields: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{field}\0" for field in fields))
