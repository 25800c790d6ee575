"""What the merge queue takes, and what it answers."""

from dataclasses import dataclass

from integration_guard.blame import BrokenEarlier
from kernel.audit import Delivery
from kernel.failure import Failure
from kernel.intent import Intent


@dataclass(frozen=True)
class Change:
    """A task's files, which become one commit, or commits that people made. It lands whole or not at all."""

    name: str
    """The task's id, or any name that is no task's."""
    delivery: Delivery | None = None
    """A task's files and evidence, from its lane or from the commit with which it had landed before."""
    commits: tuple[str, ...] = ()
    """Oldest first. They keep their authors and messages."""
    needs: tuple[str, ...] = ()
    """The names of changes ahead in the queue. If one of them does not land, this one is sent back too."""
    has_landed_before: bool = False
    """The head may have it already. If it is people's commits, it must pass only `guard_checks`."""

    @property
    def intent(self) -> Intent:
        """The task's intent. People's commits have no scope and no checks of their own."""
        return self.delivery.intent if self.delivery else Intent(self.name, "", (), ())


@dataclass(frozen=True)
class Landed:
    left_out: tuple[str, ...] = ()
    """The titles of those of its commits whose change the head had already."""


@dataclass(frozen=True)
class AlreadyThere:
    """Merging it into the head changes nothing, so it has no commit."""

    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class SentBack:
    """A change that it needs did not land. That says nothing about this one."""


Outcome = Landed | AlreadyThere | SentBack | Failure | BrokenEarlier
"""With `BrokenEarlier`, it cannot land until someone fixes that check, which is its own too."""
