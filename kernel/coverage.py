"""Coverage: what became of the checks that a commit owed and that did not run on it.

It is part of a commit's proof, so a check is named by its hash.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from kernel.scope import Scope


@dataclass(frozen=True)
class Unchanged:
    """A check whose result is taken over from the parent, since the commit changes none of its inputs."""

    check: str
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Coverage:
    unchanged: tuple[Unchanged, ...] = ()
    is_inside_rollup: bool = False
    """The branch may hold this commit only together with the one that `covers` it."""
    deferred: tuple[str, ...] = ()
    """Left to the last commit of its rollup."""
    covers: tuple[str, ...] = ()
    """For the last commit of a rollup: the commits before it, oldest first."""
    excused: tuple[str, ...] = ()
    """What those deferred, and this one need not pass, since it is superseded or suspended."""


def touches(inputs: Scope, paths: Iterable[str]) -> bool:
    """Whether one of `paths` is an input, or a submodule or a link through which one is reached."""
    return any(
        inputs.covers(path) or any(entry.text.startswith(f"{path}/") for entry in inputs.entries)
        for path in paths
    )


NO_COVERAGE = Coverage()
