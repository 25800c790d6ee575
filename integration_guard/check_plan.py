"""Which of a candidate's checks run on it, and why the others do not. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from integration_guard.check_selection import Landing
from kernel.coverage import Coverage, Unchanged, touches
from kernel.digest import digest
from kernel.intent import Check

_hash = cache(digest)


@dataclass(frozen=True)
class CheckPlan:
    checks: tuple[Check, ...]
    """These must pass on it."""
    unchanged: tuple[Check, ...] = ()
    """It changes none of their inputs."""
    suspended: tuple[Check, ...] = ()
    """It need not pass these as long as they fail on the commit that it lands on."""
    deferred: tuple[Check, ...] | None = None
    """What it leaves to the last commit of its rollup. None unless it is inside a rollup."""
    deferring: tuple["Built", ...] = ()
    """The candidates that land with it, oldest first."""

    @property
    def coverage(self) -> Coverage:
        inherited = dict.fromkeys(_inherited(self.deferring))
        for check in self.checks:
            inherited.pop(check, None)
        return Coverage(
            unchanged=tuple(Unchanged(_hash(check), check.inputs or ()) for check in self.unchanged),
            is_inside_rollup=self.deferred is not None,
            deferred=tuple(map(_hash, self.deferred or ())),
            covers=tuple(built.landing.commit for built in self.deferring),
            excused=tuple(map(_hash, inherited)),
            suspended=tuple(map(_hash, self.suspended)),
        )


@dataclass(frozen=True)
class Built:
    """A candidate, as the candidates behind it see it."""

    landing: Landing
    parent: str
    plan: CheckPlan


@dataclass(frozen=True)
class DueChecks:
    required: Sequence[Check]
    always: Collection[Check]
    """Those that run on the candidate in any case: its own, `guard_checks`, and any that it ever failed."""
    changed: Sequence[str]
    suspended: Collection[Check]

    def inside_rollup(self) -> CheckPlan:
        """Return the plan for a candidate inside a rollup."""
        due = dict.fromkeys(filter(self._is_due, self.required))
        checks = dict.fromkeys(check for check in due if check in self.always and check not in self.suspended)
        unchanged = tuple(check for check in self.required if check not in due)
        return CheckPlan((*checks,), unchanged, deferred=tuple(check for check in due if check not in checks))

    def closing(self, deferring: Sequence[Built], retired: Collection[Check]) -> CheckPlan:
        """Return the plan for a candidate to which the branch will point."""
        inherited = (check for check in _inherited(deferring) if check not in retired)
        due = dict.fromkeys((*filter(self._is_due, self.required), *inherited))
        return CheckPlan(
            checks=tuple(check for check in due if check not in self.suspended),
            unchanged=tuple(check for check in self.required if check not in due),
            suspended=tuple(check for check in due if check in self.suspended),
            deferring=tuple(deferring),
        )

    def needs_no_extra_run(self, closing: CheckPlan) -> bool:
        """Return whether ending a rollup here costs no more runs than being inside one."""
        return not closing.suspended and all(check in self.always for check in closing.checks)

    def _is_due(self, check: Check) -> bool:
        return check.inputs is None or check in self.always or touches(check.inputs, self.changed)


def _inherited(deferring: Sequence[Built]) -> list[Check]:
    return [check for built in deferring for check in built.plan.deferred or ()]
