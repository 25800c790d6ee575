"""Coverage: what became of those of a commit's checks that did not run on it.

It is part of a commit's proof, so a check is named by its hash.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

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
    suspended: tuple[str, ...] = ()
    """Earlier tasks' checks that it did not have to pass, since they failed on its parent already."""


@dataclass(frozen=True)
class Caveats:
    """The checks of a commit whose pass says less than one at the first try, in a new checkout."""

    warm: tuple[str, ...] = ()
    """Their checkout had build caches, or what `setup` had made for another commit."""
    second_try: tuple[str, ...] = ()

    def __or__(self, other: "Caveats") -> "Caveats":
        warm, second_try = {*self.warm, *other.warm}, {*self.second_try, *other.second_try}
        return Caveats(tuple(sorted(warm)), tuple(sorted(second_try)))


NO_COVERAGE, NO_CAVEATS = Coverage(), Caveats()


def touches(inputs: tuple[str, ...], paths: Iterable[str]) -> bool:
    """Whether a path is an input, or a submodule or a link on the way to one. Raises `InvalidScope`."""
    scope, folders = _parsed(inputs)
    return any(path in folders or scope.covers(path) for path in paths)


@cache
def _parsed(inputs: tuple[str, ...]) -> tuple[Scope, set[str]]:
    scope = Scope(inputs)
    return scope, {str(folder) for entry in scope.entries for folder in PurePosixPath(entry.path).parents}
