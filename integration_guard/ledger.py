"""What has landed, and so which checks a candidate must pass. Pure."""

from collections.abc import Iterable, Sequence

from kernel.descriptor import Descriptor
from kernel.intent import Intent


class Ledger:
    def __init__(
        self, base: str, guard_checks: Iterable[Descriptor] = (), *, recheck_all: bool = False
    ) -> None:
        self.base = base
        self.head = base
        self.guard_checks = tuple(guard_checks)
        self._recheck_all = recheck_all
        self._landed: list[Intent] = []
        self._landed_by = {base: 0}
        """For each commit that has been the head, how many children had landed by then."""

    @property
    def heads(self) -> list[str]:
        """The base, and each commit that has been the head since, in order."""
        return list(self._landed_by)

    def advance(self, commit: str, intent: Intent | None = None) -> None:
        """`commit` is the new head: the landing of `intent`, or else a person's."""
        if intent:
            self._landed.append(intent)
        self._landed_by[commit] = len(self._landed)
        self.head = commit

    def checks_for(
        self, intent: Intent, base: str, changed: Sequence[str], ahead: Sequence[Intent] = ()
    ) -> tuple[Descriptor, ...]:
        """The checks for a change made on `base` that is to land after `ahead`. Its own come first."""
        before = [*self._landed, *ahead]
        seen = 0 if self._recheck_all else self._landed_by.get(base, 0)
        touched = [each for each in before[:seen] if any(map(each.paths.covers, changed))]
        return self._checks([intent, *touched, *before[seen:]], [*before, intent])

    def all_checks(self) -> tuple[Descriptor, ...]:
        """Every check that should pass on the head."""
        return self._checks(self._landed, self._landed)

    def first_head_with(self, descriptor: Descriptor) -> int:
        """The place in `heads` of the landing from which `descriptor` was meant to pass."""
        if descriptor in self.guard_checks:
            return 0
        count = next(n for n, intent in enumerate(self._landed, 1) if descriptor in intent.descriptors)
        return list(self._landed_by.values()).index(count)

    def _checks(self, owners: Sequence[Intent], on_branch: Sequence[Intent]) -> tuple[Descriptor, ...]:
        retired = {task_id for intent in on_branch for task_id in intent.supersedes}
        own = (check for intent in owners if intent.task_id not in retired for check in intent.descriptors)
        return tuple(dict.fromkeys((*own, *self.guard_checks)))
