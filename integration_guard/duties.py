"""How a candidate meets what it owes: which checks run on it, and what becomes of the others. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from integration_guard.check_selection import Landing
from kernel.coverage import Coverage, Unchanged, touches
from kernel.digest import digest
from kernel.intent import Descriptor

_hash = cache(digest)


@dataclass(frozen=True)
class Duties:
    checks: tuple[Descriptor, ...]
    """These must pass on it."""
    unchanged: tuple[Descriptor, ...] = ()
    """It changes none of their inputs."""
    suspended: tuple[Descriptor, ...] = ()
    """It need not pass these as long as they fail on the commit that it lands on."""
    deferred: tuple[Descriptor, ...] | None = None
    """What it leaves to the last commit of its rollup. None unless it rides."""
    riders: tuple["Rider", ...] = ()
    """The candidates that land with it, oldest first."""

    @property
    def coverage(self) -> Coverage:
        inherited = dict.fromkeys(_inherited(self.riders))
        for check in self.checks:
            inherited.pop(check, None)
        return Coverage(
            unchanged=tuple(Unchanged(_hash(check), check.inputs or ()) for check in self.unchanged),
            is_inside_rollup=self.deferred is not None,
            deferred=tuple(map(_hash, self.deferred or ())),
            covers=tuple(rider.landing.commit for rider in self.riders),
            excused=tuple(map(_hash, inherited)),
            suspended=tuple(map(_hash, self.suspended)),
        )


@dataclass(frozen=True)
class Rider:
    landing: Landing
    parent: str
    duties: Duties


@dataclass(frozen=True)
class Debts:
    owed: Sequence[Descriptor]
    personal: Collection[Descriptor]
    """Those that run on the candidate in any case: its own, `guard_checks`, and any that it ever failed."""
    changed: Sequence[str]
    suspended: Collection[Descriptor]

    def riding(self) -> Duties:
        """The duties of a candidate inside a rollup."""
        due = dict.fromkeys(filter(self._is_due, self.owed))
        checks = dict.fromkeys(each for each in due if each in self.personal and each not in self.suspended)
        unchanged = tuple(each for each in self.owed if each not in due)
        return Duties((*checks,), unchanged, deferred=tuple(each for each in due if each not in checks))

    def closing(self, riders: Sequence[Rider], retired: Collection[Descriptor]) -> Duties:
        """The duties of a candidate to which the branch will point."""
        inherited = (each for each in _inherited(riders) if each not in retired)
        due = dict.fromkeys((*filter(self._is_due, self.owed), *inherited))
        return Duties(
            checks=tuple(each for each in due if each not in self.suspended),
            unchanged=tuple(each for each in self.owed if each not in due),
            suspended=tuple(each for each in due if each in self.suspended),
            riders=tuple(riders),
        )

    def is_free(self, closing: Duties) -> bool:
        """Whether it takes no more runs than riding, so that there is nothing to wait for."""
        return not closing.suspended and all(each in self.personal for each in closing.checks)

    def _is_due(self, check: Descriptor) -> bool:
        return check.inputs is None or check in self.personal or touches(check.inputs, self.changed)


def _inherited(riders: Sequence[Rider]) -> list[Descriptor]:
    return [check for rider in riders for check in rider.duties.deferred or ()]
