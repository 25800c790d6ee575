"""What a lane holds, and what has been shown about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernel.digest import digest
from kernel.intent import Intent
from kernel.scope import Scope

CLAIMED_INTENT = "claimed-intent"
"""The angle that every review has."""


@dataclass(frozen=True)
class TreeEntry:
    """What a tree holds under one name."""

    mode: int
    id: str


@dataclass(frozen=True)
class FileChange:
    """None stands for no file. A rename is a deletion and an addition."""

    path: str
    old: TreeEntry | None
    new: TreeEntry | None


@dataclass(frozen=True)
class Snapshot:
    """A lane's files: `commit` has the parent `base`, or is `base` while nothing differs from it."""

    base: str
    commit: str
    tree: str
    changes: tuple[FileChange, ...] = ()
    rewritten: tuple[str, ...] = ()
    """The union paths in which it changes or removes lines."""
    masked: tuple[str, ...] = ()
    """The files in which a secret was written. In `tree`, the secret's name stands in its place."""
    unmerged: tuple[str, ...] = ()
    """The files that still have the markers of a conflict from the agent's own use of git."""

    @cached_property
    def paths(self) -> tuple[str, ...]:
        return tuple(change.path for change in self.changes)


@dataclass(frozen=True)
class Binding:
    """What a piece of evidence is about. It is stale for any other binding."""

    intent_hash: str
    tree: str
    changes_hash: str

    @classmethod
    def of(cls, intent: Intent, snapshot: Snapshot) -> "Binding":
        return cls(intent.hash, snapshot.tree, digest(snapshot.changes))


@dataclass(frozen=True)
class Proven:
    """A check failed twice once the change's paths that are no tests had been put back. Both are hashes."""

    check: str
    without: str


@dataclass(frozen=True)
class OldTests:
    """The checks ran with the existing tests, and the files that decide how they run, as they were."""

    paths: tuple[str, ...] = ()
    """Those of these files that the change edits. If there are none, nothing had to run."""
    failed: tuple[str, ...] = ()
    """The hashes of the checks that then failed."""


@dataclass(frozen=True)
class CheckEvidence:
    binding: Binding
    passed: tuple[str, ...]
    """The hashes of the descriptors that passed."""
    proven: Proven | None = None
    old_tests: OldTests | None = None
    runner_files: tuple[str, ...] = ()
    """The changed paths that decide how checks run. They prove nothing, so a proof leaves them in place."""

    def unproven(self, tests: Sequence[str], changes: Sequence[FileChange]) -> tuple[str, ...]:
        """Return the changed paths that are no tests, if `tests` names any and no proof is for just these."""
        scope, changed = Scope(tests), (change.path for change in changes if tests)
        paths = tuple(path for path in changed if not (scope.covers(path) or path in self.runner_files))
        is_proven = self.proven and self.proven.check in self.passed and self.proven.without == digest(paths)
        return () if is_proven else paths


@dataclass(frozen=True)
class ReviewEvidence:
    binding: Binding
    angles: tuple[str, ...]
    """Every one of these gave a verdict. What they found is among the record's findings."""


@dataclass(frozen=True)
class Approval:
    """A person's permission: for a critical task to run, or for exactly these changes to protected files."""

    intent_hash: str
    critical: bool = False
    changes: tuple[FileChange, ...] = ()


def approves_critical(approvals: tuple[Approval, ...], intent_hash: str) -> bool:
    return any(approval.critical and approval.intent_hash == intent_hash for approval in approvals)


def unapproved(
    changes: tuple[FileChange, ...], approvals: tuple[Approval, ...], intent_hash: str
) -> list[FileChange]:
    approved = {
        change for approval in approvals if approval.intent_hash == intent_hash for change in approval.changes
    }
    return [change for change in changes if change not in approved]
