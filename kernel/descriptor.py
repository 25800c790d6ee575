"""Descriptors: the commands whose exit status decides whether a task is done."""

import shlex
from dataclasses import dataclass

DEFAULT_TIMEOUT = 600.0


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    cwd: str = "."
    """From the repository's root. A program named by a relative path is found from here."""
    timeout: float = DEFAULT_TIMEOUT
    max_output_bytes: int | None = None
    """More output than this fails the command. Without it, too much output is only cut."""

    @classmethod
    def shell(cls, script: str, *, cwd: str = ".", timeout: float = DEFAULT_TIMEOUT) -> "Command":
        return cls(("sh", "-c", script), cwd, timeout)

    def __str__(self) -> str:
        """The command as a person would type it at the repository's root."""
        is_script = len(self.argv) == 3 and self.argv[:2] == ("sh", "-c")
        text = self.argv[2] if is_script else shlex.join(self.argv)
        return text if self.cwd == "." else f"(cd {shlex.quote(self.cwd)} && {text})"


@dataclass(frozen=True)
class Descriptor:
    """A check. Equal descriptors are one check, whichever tasks name them."""

    command: Command
    prepare: Command | None = None
    """Runs first, once for all checks that share it. Its failure is a failure of set-up."""
    writable_paths: tuple[str, ...] | None = None
    """Where the check may write when it is sandboxed. None stands for the whole checkout."""
    cpus: float | None = None
    memory_mb: int | None = None

    def __str__(self) -> str:
        return str(self.command)
