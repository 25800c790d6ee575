"""The rules that a repository and its settings lay on every task, whatever its intent says."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from kernel.intent import Intent
from kernel.risk import Floor, Risk, raised
from kernel.scope import Entry, Scope


@dataclass(frozen=True)
class Policy:
    """The rules that hold a task back ignore letter case: on some file systems, `.IMM/x` is `.imm/x`."""

    shared: tuple[str, ...] = ()
    """Any task may change these. They are merged three-way."""
    protected: tuple[str, ...] = ()
    """Changing or deleting existing lines here needs a review or an approval."""
    forbidden: tuple[str, ...] = ()
    """In no scope, and not shared either."""
    floors: tuple[Floor, ...] = ()

    def is_shared(self, path: str) -> bool:
        return self._shared.covers(path)

    def is_protected(self, path: str) -> bool:
        return self._protected.covers(path.casefold())

    def is_forbidden(self, path: str) -> bool:
        return self._forbidden.covers(path.casefold())

    def escapes(self, intent: Intent, changed: Iterable[str]) -> list[str]:
        """The paths among `changed` that this task may not change."""
        return [
            path
            for path in changed
            if self.is_forbidden(path) or not (intent.paths.covers(path) or self.is_shared(path))
        ]

    def withheld(self, intent: Intent) -> list[str]:
        """The forbidden paths that this task's scope, or a shared path, seems to grant."""
        granted = Scope((*intent.scope, *self.shared))
        return [path for path in self.forbidden if granted.overlap(Scope([path]))]

    def claim(self, intent: Intent) -> Scope:
        """The part of a task's scope that it must have to itself while it works."""
        claimed = [entry.text for entry in intent.paths.entries if not self._needs_no_claim(entry)]
        return intent.paths if len(claimed) == len(intent.scope) else Scope(claimed)

    def risk(self, intent: Intent, changed: Iterable[str] = ()) -> Risk:
        return raised(intent.risk, self.floors, intent.paths, changed)

    def _needs_no_claim(self, entry: Entry) -> bool:
        if entry.is_glob:
            return entry.text in self.shared
        return self.is_shared(entry.path) or self.is_forbidden(entry.path)

    @cached_property
    def _shared(self) -> Scope:
        return Scope(self.shared)

    @cached_property
    def _protected(self) -> Scope:
        return Scope(path.casefold() for path in self.protected)

    @cached_property
    def _forbidden(self) -> Scope:
        return Scope(path.casefold() for path in self.forbidden)
