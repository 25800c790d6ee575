"""Intents: what one task is to do, where, and how that is judged."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from kernel.digest import digest
from kernel.scope import Scope


class Risk(StrEnum):
    ROUTINE = "routine"
    MATERIAL = "material"
    CRITICAL = "critical"

    def at_least(self, other: "Risk") -> "Risk":
        return max(self, other, key=list(Risk).index)


@dataclass(frozen=True)
class Floor:
    risk: Risk
    paths: tuple[str, ...] = ()
    """Prefixes that raise a task whose scope can reach them."""
    changed_only: tuple[str, ...] = ()
    """Prefixes that raise a task once it has changed something under them."""

    def fires(self, scope: Scope, changed: Iterable[str]) -> bool:
        if scope.overlap(Scope(self.paths)):
            return True
        # A shared path is changed without being in scope, so `paths` is compared with the change as well.
        prefixes = Scope(map(str.casefold, self.paths + self.changed_only))
        return any(prefixes.covers(path.casefold()) for path in changed)


def raised(risk: Risk, floors: Iterable[Floor], scope: Scope, changed: Iterable[str] = ()) -> Risk:
    changed = tuple(changed)
    for floor in floors:
        if floor.fires(scope, changed):
            risk = risk.at_least(floor.risk)
    return risk


DEFAULT_TIMEOUT = 600.0
EVERY_FILE = ("**",)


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
class Check:
    """A check. Equal descriptors are one check, whichever tasks name them."""

    command: Command
    prepare: Command | None = None
    """Runs first, once for all checks that share it. Its failure is a failure of set-up."""
    writable_paths: tuple[str, ...] | None = None
    """Where the check may write when it is sandboxed. None stands for the whole checkout."""
    cpus: float | None = None
    memory_mb: int | None = None
    inputs: tuple[str, ...] | None = None
    """Scope entries: all that the check reads from the repository. None stands for everything."""

    def __str__(self) -> str:
        return str(self.command)


@dataclass(frozen=True)
class Acceptance:
    id: str
    descriptor: Check
    assertion: str = ""


@dataclass(frozen=True)
class Ticks:
    """The items of a task list that a task's commit marks as done."""

    path: str
    items: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    """Where a plan's template found its files."""

    key: str
    """The hash of what it looks for."""
    commit: str


@dataclass(frozen=True)
class Intent:
    task_id: str
    goal: str
    scope: tuple[str, ...]
    acceptance: tuple[Acceptance, ...]
    risk: Risk = Risk.ROUTINE
    """As the plan gives it. A floor may raise it: see `Policy.risk`."""
    allow_empty: bool = False
    supersedes: tuple[str, ...] = ()
    grow: bool = True
    """Whether it may change paths beyond its scope, where `Policy.grow_into` allows that."""
    prove: bool = True
    """False if it changes no behaviour, so that no check can show that its change is needed."""
    old_tests: bool | None = None
    """Whether its checks must also pass with the tests as they were. None leaves that to the setting."""
    subject: str | None = None
    """The first line of its commit, in place of what the setting `commit_subject` gives."""
    ticks: Ticks | None = None
    manual: bool = False
    """It is for a person, and no agent is given it."""
    listings: tuple[Listing, ...] = field(default=(), compare=False)
    """Those of its whole plan. They reach its audit record, so that a clone lists the same files."""
    part_of: str | None = None
    """The plan's task whose goal this one goes on with."""
    part: int = 1
    is_proven_earlier: bool = field(default=False, compare=False)
    """An earlier part has a proof. One is enough for the goal, as it would be for a single commit."""

    @property
    def planned_id(self) -> str:
        return self.part_of or self.task_id

    @cached_property
    def hash(self) -> str:
        return digest(self)

    @cached_property
    def paths(self) -> Scope:
        return Scope(self.scope)

    @cached_property
    def descriptors(self) -> tuple[Check, ...]:
        """Each distinct check, in order."""
        return tuple(dict.fromkeys(item.descriptor for item in self.acceptance))

    def has_command(self, check: Check) -> bool:
        """Whether one of its checks runs the same command, whatever the limits."""
        return str(check) in map(str, self.descriptors)
