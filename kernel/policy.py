"""The rules that a repository and its settings lay on every task, whatever its intent says."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from kernel.intent import Floor, Intent, Risk, raised
from kernel.scope import Entry, Scope


def audit_branch(slug: str) -> str:
    return f"imm-audit/{slug}"


@dataclass(frozen=True)
class CommitStyle:
    """What a landed commit looks like. Stores leave these defaults out, so they are not the settings' own."""

    audit_branch: bool = False
    """Its records are on the audit branch, and not in its tree."""
    subject: str = "imm({task}): {goal}"
    sign_off: bool = False
    hooks: bool = False
    """The repository's hooks judge it, and may add to its message."""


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
    union: tuple[str, ...] = ()
    """The part of `shared` in which lines that two tasks add at one place are both kept."""
    grow_into: tuple[str, ...] = ()
    max_growth: int = 25
    overlap: bool = False
    """Whether tasks whose scopes overlap may run together."""
    style: CommitStyle = CommitStyle()
    tests: tuple[str, ...] = ()
    """The setting `prove`. A change to anything else must be shown to be needed."""
    old_tests: bool = False
    max_parts: int = 3

    def is_shared(self, path: str) -> bool:
        return self._shared.covers(path)

    def is_union(self, path: str) -> bool:
        return self._union.covers(path)

    def is_protected(self, path: str) -> bool:
        return self._protected.covers(path.casefold())

    def is_forbidden(self, path: str) -> bool:
        return self._forbidden.covers(path.casefold())

    def tests_for(self, intent: Intent) -> tuple[str, ...]:
        """Empty if this task needs no proof."""
        return self.tests if intent.prove and not intent.is_proven_earlier else ()

    def runs_old_tests(self, intent: Intent) -> bool:
        return self.old_tests if intent.old_tests is None else intent.old_tests

    def may_grow(self, intent: Intent) -> bool:
        return bool(self.grow_into and self.max_growth and intent.grow)

    def outside(self, intent: Intent, changed: Iterable[str], rewritten: Collection[str] = ()) -> list[str]:
        """Return the paths among `changed` that are neither in the task's scope nor shared.

        A union path is shared only for adding to, so those in `rewritten` are not.
        """
        return [
            path
            for path in changed
            if self.is_forbidden(path)
            or not (intent.paths.covers(path) or (self.is_shared(path) and path not in rewritten))
        ]

    def grown(
        self, intent: Intent, changed: Iterable[str], rewritten: Collection[str] = ()
    ) -> tuple[str, ...]:
        """Return the paths outside the task's scope into which it may grow, sorted. There may be too many."""
        outside = self.outside(intent, changed, rewritten) if self.grow_into and intent.grow else ()
        return tuple(sorted(p for p in outside if self._grow_into.covers(p) and not self.is_forbidden(p)))

    def escapes(self, intent: Intent, changed: Collection[str], rewritten: Collection[str] = ()) -> list[str]:
        """Return the paths among `changed` that this task may not change."""
        grown = self.grown(intent, changed, rewritten)
        allowed = set(grown) if len(grown) <= self.max_growth else set()
        return [path for path in self.outside(intent, changed, rewritten) if path not in allowed]

    def withheld(self, intent: Intent) -> list[str]:
        """The forbidden paths that this task's scope, a shared path or `grow_into` seems to grant."""
        granted = Scope((*intent.scope, *self.shared, *(self.grow_into if self.may_grow(intent) else ())))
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
    def _union(self) -> Scope:
        return Scope(self.union)

    @cached_property
    def _grow_into(self) -> Scope:
        return Scope(self.grow_into)

    @cached_property
    def _protected(self) -> Scope:
        return Scope(path.casefold() for path in self.protected)

    @cached_property
    def _forbidden(self) -> Scope:
        return Scope(path.casefold() for path in self.forbidden)
