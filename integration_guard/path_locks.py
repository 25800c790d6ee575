"""Locks on paths, so that nothing lands there while a task is resolving a conflict in them."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trio

from kernel.scope import Scope


@dataclass(eq=False)
class _Lock:
    paths: frozenset[str]
    scope: Scope | None
    released: trio.Event = field(default_factory=trio.Event)

    def excludes(self, other: "_Lock") -> bool:
        if self.scope is None:
            return False
        is_in_scope = any(map(self.scope.covers, other.paths))
        scopes_overlap = other.scope is not None and self.scope.overlap(other.scope) is not None
        return is_in_scope or scopes_overlap or not self.paths.isdisjoint(other.paths)


class PathLocks:
    """First come, first served, so nobody waits for ever."""

    def __init__(self) -> None:
        self._queue: list[_Lock] = []

    @asynccontextmanager
    async def take(self, paths: Iterable[str], scope: Scope | None = None) -> AsyncIterator[None]:
        """With `scope`, have that and `paths` alone. Without it, share `paths` with others who do."""
        lock = _Lock(frozenset(paths), scope)
        earlier = [other for other in self._queue if other.excludes(lock) or lock.excludes(other)]
        self._queue.append(lock)
        try:
            for other in earlier:
                await other.released.wait()
            yield
        finally:
            self._queue.remove(lock)
            lock.released.set()
