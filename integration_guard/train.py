"""The train: changes in line, each stacked on those ahead and checked at the same time. Pure.

One rule decides everything. An entry belongs on the nearest entry ahead that has not failed, or else on
the batch's head, and its result counts only while it is built on that parent.

With rollups, an entry may defer checks. It then lands only together with the next entry that does not.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import Generic, TypeVar

Ticket = TypeVar("Ticket")
Fault = TypeVar("Fault")


class Role(Enum):
    CLOSE = auto()
    """Run all its checks and the deferred ones, so that the branch may point to it."""
    DEFER = auto()
    """Leave what it can to an entry behind."""
    WAIT = auto()
    """It is the last, and others may yet join to which it could defer checks."""


@dataclass(eq=False)
class QueueEntry(Generic[Ticket, Fault]):
    ticket: Ticket
    needs: list["QueueEntry[Ticket, Fault]"] = field(default_factory=list)
    """Entries ahead. While one of them has failed, this one is not built."""
    stands_alone: bool = False
    """It is part of no rollup, since it has no receipt that could say what it covers."""
    parent: str | None = None
    """What it was built on. None while it is to be built."""
    commit: str | None = None
    passed: bool = False
    fault: Fault | None = None
    defers: bool = False
    waits: bool = False
    """It could defer checks, so in `Role.WAIT` it is not built until more join or the wait ends."""
    must_close: bool = False

    def reset(self) -> None:
        """It is to be built again."""
        self.parent, self.commit, self.passed, self.fault, self.defers = None, None, False, None, False


@dataclass(frozen=True)
class Build(Generic[Ticket, Fault]):
    entry: QueueEntry[Ticket, Fault]
    parent: str
    ahead: tuple[QueueEntry[Ticket, Fault], ...]
    """What `parent` holds that has not landed."""
    role: Role

    @property
    def deferring(self) -> tuple[QueueEntry[Ticket, Fault], ...]:
        """Return those of `ahead` whose deferred checks fall to this entry."""
        closed = max((place for place, entry in enumerate(self.ahead, 1) if not entry.defers), default=0)
        return self.ahead[closed:]


class Train(Generic[Ticket, Fault]):
    def __init__(self, *, rolls_up: bool = False) -> None:
        self.entries: list[QueueEntry[Ticket, Fault]] = []
        self._rolls_up = rolls_up

    def join(
        self, ticket: Ticket, needs: Iterable[QueueEntry[Ticket, Fault]] = (), *, stands_alone: bool = False
    ) -> QueueEntry[Ticket, Fault]:
        self.entries.append(QueueEntry(ticket, list(needs), stands_alone))
        return self.entries[-1]

    def leave(
        self, entry: QueueEntry[Ticket, Fault], *, has_landed: bool = False
    ) -> list[QueueEntry[Ticket, Fault]]:
        """Remove `entry` and, unless it has landed, the entries that need it. Returns them all."""
        gone = [entry]
        for other in self.entries if not has_landed else ():
            if any(needed in gone for needed in other.needs):
                gone.append(other)
        self.entries = [other for other in self.entries if other not in gone]
        for other in self.entries:
            other.needs = [needed for needed in other.needs if needed is not entry]
        return gone

    def realign(self, head: str) -> list[QueueEntry[Ticket, Fault]]:
        """Reset the entries that are built on the wrong parent or defer checks to nobody, and return them."""
        parent: str | None = head
        stale, blocked = [], self._blocked()
        for entry in self.entries:
            if entry.parent is not None and (entry.parent != parent or entry in blocked):
                entry.reset()
                stale.append(entry)
            if entry.fault is None and entry not in blocked:
                parent = entry.commit
        if blocked != self._blocked():  # An entry that had failed is to be built again.
            return [*stale, *self.realign(head)]
        live = self._live()
        stranded = [entry for entry, behind in pairwise(live) if entry.defers and behind.stands_alone]
        for entry in stranded[:1] or (live[-1:] if all(entry.defers for entry in live) else ()):
            # It stays the last of its rollup, even when failed entries behind it are built again.
            entry.must_close = True
            entry.reset()
            stale += [entry, *self.realign(head)]
        return stale

    def decided(self, head: str) -> list[QueueEntry[Ticket, Fault]]:
        """Return the first entry if it has failed on `head`, or else the first ones if they can land."""
        landing: list[QueueEntry[Ticket, Fault]] = []
        blocked = self._blocked()
        for entry in (entry for entry in self.entries if entry not in blocked):
            if entry.parent != (landing[-1].commit if landing else head):
                break
            if entry.fault is not None:
                if not landing:
                    return [entry]
            elif not entry.passed:
                break
            else:
                landing.append(entry)
                if not entry.defers:
                    return landing
        return []

    def next_build(self, head: str, *, waits_for_more: bool = False) -> Build[Ticket, Fault] | None:
        """Return what to build next. Call `realign` first. With `waits_for_more`, no rollup closes."""
        parent, live = head, self._live()
        for place, entry in enumerate(live):
            if entry.commit is None:
                role = self._role(entry, live, waits_for_more)
                return (
                    None
                    if role is Role.WAIT and entry.waits
                    else Build(entry, parent, (*live[:place],), role)
                )
            parent = entry.commit
        return None

    def _live(self) -> list[QueueEntry[Ticket, Fault]]:
        blocked = self._blocked()
        return [entry for entry in self.entries if entry.fault is None and entry not in blocked]

    def _blocked(self) -> set[QueueEntry[Ticket, Fault]]:
        """Return the entries that need one that has failed, however indirectly."""
        blocked: set[QueueEntry[Ticket, Fault]] = set()
        for entry in self.entries:
            if any(needed.fault is not None or needed in blocked for needed in entry.needs):
                blocked.add(entry)
        return blocked

    def _role(
        self, entry: QueueEntry[Ticket, Fault], live: list[QueueEntry[Ticket, Fault]], waits_for_more: bool
    ) -> Role:
        if entry.must_close or entry.stands_alone or not self._rolls_up:
            return Role.CLOSE
        if entry is not live[-1]:
            return Role.DEFER
        return Role.CLOSE if not waits_for_more and all(entry.defers for entry in live[:-1]) else Role.WAIT
