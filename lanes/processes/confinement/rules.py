"""What one job may write, what it may not read, and which variables it lacks."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from lanes.text import one_line

_REFUSED = re.compile(
    r"read-only file ?system|permission denied|operation not permitted|\bE(?:ROFS|ACCES|PERM)\b",
    re.IGNORECASE,
)
_PATH = re.compile(
    r"""['"`\u2018]((?:\.\.)?/[^'"`\u2019\n]+)['"`\u2019]"""
    r"""|(?<![\w:/.~-])((?:\.\.)?/[^\s'"`\u2019:,;()]+)"""
    r"""|(?<= )['\u2018]?([\w.][^\s'\u2019:]*)['\u2019]?(?=: (?:Read-only|Permission|Operation))"""
)
_LINES_BEFORE = 4
"""cargo and uv name the path a few lines above the cause."""


class CannotConfine(OSError):
    """No mechanism works here. The message says why."""

    remedy = (
        "Start Laneway outside any other sandbox"
        if sys.platform == "darwin"
        else "Install bubblewrap and allow it user namespaces, or use Linux 5.19 or later with Landlock"
    )


class Access(StrEnum):
    WRITE = "write"
    READ = "read"
    NONE = "none"


@dataclass(frozen=True)
class Mechanism:
    name: str
    """`bubblewrap`, `landlock` or `seatbelt`."""
    program: str
    """The full path of what starts a job, so that no checkout can supply it."""
    scopes_signals: bool = False
    """Landlock keeps a job from signalling the processes that it has not started, also with bubblewrap."""
    scopes_inside: bool = False
    """That Landlock is inside bubblewrap, and not around it. The job then cannot start bubblewrap."""

    @property
    def nests_rules(self) -> bool:
        """Whether a folder stays fully writable around a protected path.

        Landlock only grants. It grants that path's siblings, so nothing can be added or removed beside them.
        """
        return self.name != "landlock"


@dataclass(frozen=True)
class Confinement:
    mechanism: Mechanism
    rules: Mapping[Path, Access] = field(default_factory=dict)
    """By real path. The deepest rule above a file decides, and with none it can only be read."""
    withheld: frozenset[str] = frozenset()
    variables: Mapping[str, str] = field(default_factory=dict)
    """What is added to the job's environment."""
    wrappers: Path | None = None
    """A folder that goes first on the job's PATH."""
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)
    """By real path, the file that the job sees there instead. Only bubblewrap enforces this."""
    hides_git_logins: bool = False
    state: tuple[Path, ...] = ()
    """The writable folders that hold a login. Deleting a folder above one should not empty it."""
    for_commands: Mapping[Path, Access] = field(default_factory=dict)
    """Further rules for what an agent program does at its model's word, as opposed to its own work."""
    is_isolated: bool = False
    """It has no network, and sees no other process. Only bubblewrap enforces this."""

    def allowing(self, access: Access, paths: Iterable[Path]) -> Self:
        """Return a copy with a rule for each of `paths`, in place of any that it had. Blocking."""
        return replace(self, rules={**self.rules, **{Path(os.path.realpath(path)): access for path in paths}})

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return what the job has of `env`, with what is added."""
        kept = {name: value for name, value in env.items() if name not in self.withheld}
        if self.wrappers:
            kept["PATH"] = os.pathsep.join([str(self.wrappers), *os.get_exec_path(env)])
        return {**kept, **self.variables}

    def access_to(self, path: Path) -> Access:
        return next(
            (self.rules[above] for above in (path, *path.parents) if above in self.rules), Access.READ
        )

    def keeps_from_commands(self, path: Path) -> bool:
        """Return whether `for_commands` forbids a write to `path`. Blocking."""
        rules = {Path("/"): Access.WRITE, **self.for_commands}
        return replace(self, rules=rules).access_to(Path(os.path.realpath(path))) is not Access.WRITE

    def needed_rules(self) -> list[tuple[Path, Access]]:
        """Return the rules that differ from what holds above them, outermost first."""
        rules = sorted(self.rules.items(), key=lambda rule: len(rule[0].parts))
        above: dict[tuple[str, ...], Access] = {}
        needed = []
        for path, access in rules:
            parts = path.parts
            outer = (above[parts[:depth]] for depth in range(len(parts), 0, -1) if parts[:depth] in above)
            if access is not next(outer, Access.READ):
                above[parts] = access
                needed.append((path, access))
        return needed

    def refusal_in(self, output: str, cwd: Path) -> str:
        """Return what to tell a person if a failed job's `output` looks like a refusal, or else ""."""
        lines = output.splitlines()
        for number in reversed([number for number, line in enumerate(lines) if _REFUSED.search(line)]):
            named = _PATH.findall("\n".join(lines[max(number - _LINES_BEFORE, 0) : number + 1]))
            if not named or "\0" in (name := "".join(named[-1])):
                continue
            path = Path(os.path.realpath(cwd / name))
            if "cannot exec" in lines[number]:  # git names its own programs without their folder.
                path = next((hidden for hidden in self.rules if hidden.name == name), path)
            shown = one_line(str(path), 400)
            if (access := self.access_to(path)) is Access.NONE:
                return f"Laneway hides {shown}. If it is needed, add it to the setting `readable`."
            # A shell starts its complaint with its own name, and a refusal to run a program is no write.
            if access is Access.READ and not (os.path.isfile(path) and os.access(path, os.X_OK)):  # noqa: PTH113
                if self.is_isolated:
                    return f"The sandbox lets a check write only its `writable_paths`, and not {shown}."
                remedy = "If that is needed, add its folder to the setting `writable`."
                return f"Laneway does not let this command write {shown}. {remedy}"
            inside = (path for path, rule in self.needed_rules() if rule is not Access.WRITE)
            held = next((above for above in inside if path.parent in above.parents), None)
            if held and access is Access.WRITE and not self.mechanism.nests_rules:
                return (
                    f"Landlock protects {one_line(str(held), 400)}, so this command cannot add or remove"
                    f" {shown} in a `writable` or temporary folder above it. Move either one, or use $TMPDIR."
                )
        return ""
