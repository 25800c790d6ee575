"""What has landed, and so which checks a candidate must pass. Pure."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from kernel.coverage import touches
from kernel.digest import digest
from kernel.intent import Check, Command, Intent

_SETUP_ALONE = Check(Command.shell(":"))
"""`setup` runs only on the way to a check. This one stands in where there is no other."""


@dataclass(frozen=True)
class Landing:
    intent: Intent
    commit: str
    grown: Collection[str] = ()

    def covers(self, path: str) -> bool:
        """What a task grew into counts as its scope."""
        return self.intent.paths.covers(path) or path in self.grown


class CheckSelector:
    def __init__(
        self,
        base: str,
        guard_checks: Iterable[Check] = (),
        final_checks: Iterable[Check] = (),
        *,
        recheck_all: bool = False,
        has_setup: bool = False,
    ) -> None:
        self.guard_checks = tuple(guard_checks)
        self.final_checks = tuple(final_checks)
        self._recheck_all = recheck_all
        self._at_least = (_SETUP_ALONE,) if has_setup else ()
        self.restart(base)

    def restart(self, base: str) -> None:
        """Forget all that has landed. A task that began on a forgotten commit must pass every check."""
        self.base = self.head = base
        self._landed: list[Landing] = []
        self._landed_by = {base: 0}
        """For each commit that has been the head, how many tasks had landed by then."""

    @property
    def heads(self) -> list[str]:
        """The base, and each commit that has been the head since, in order."""
        return list(self._landed_by)

    def advance(self, commit: str, intent: Intent | None = None, grown: Collection[str] = ()) -> None:
        """`commit` is the new head: the landing of `intent`, or else a person's."""
        if intent:
            self._landed.append(Landing(intent, commit, grown))
        self._landed_by[commit] = len(self._landed)
        self.head = commit

    def landed_by(self, head: str) -> set[str]:
        """Return the tasks that `head` has."""
        return {landing.intent.task_id for landing in self._landed[: self._landed_by.get(head, 0)]}

    def owners_since(self, head: str, paths: Collection[str]) -> list[str]:
        """Return the tasks that landed after `head`, and have one of `paths` in their scope."""
        since = self._landed[self._landed_by.get(head, 0) :]
        return [landing.intent.task_id for landing in since if any(map(landing.covers, paths))]

    def checks_for(
        self,
        intent: Intent,
        first_base: str | None,
        changed: Sequence[str],
        ahead: Sequence[Landing] = (),
        failed: Collection[str] = (),
    ) -> tuple[Check, ...]:
        """Return the checks for a change that began on `first_base` and lands after `ahead`, its own first.

        With no `first_base`, that is all of them. `failed` are the hashes of the checks that it ever failed.
        `check_plan` says which must really run.
        """
        line = (*self._landed, *ahead)
        before = [landing.intent for landing in line]
        seen = 0 if self._recheck_all or first_base is None else self._landed_by.get(first_base, 0)
        touched = [landing.intent for landing in line[:seen] if any(map(landing.covers, changed))]
        required = self._checks([intent, *touched, *before[seen:]], [*before, intent])
        retired = _superseded([*before, intent])
        others = (
            check
            for intent in before[:seen]
            for check in intent.descriptors
            if (check.inputs and touches(check.inputs, changed)) or (failed and digest(check) in failed)
            if intent.planned_id not in retired
        )
        final = (check for check in self.final_checks if failed and digest(check) in failed)
        return tuple(dict.fromkeys((*required, *others, *final))) or self._at_least

    def checks_on(self, head: str, intent: Intent, changed: Sequence[str]) -> tuple[Check, ...]:
        """Return the checks that a change to `changed` could hide a failure from, if it is made on `head`.

        They are the final checks, the guard's, and those of the earlier tasks whose files it changes.
        """
        line = self._landed[: self._landed_by.get(head, 0)]
        touched = [landing.intent for landing in line if any(map(landing.covers, changed))]
        return (*self._checks(touched, [*(landing.intent for landing in line), intent]), *self.final_checks)

    def retired(self, intent: Intent, ahead: Sequence[Landing]) -> set[Check]:
        """Return the checks that need not pass any more once `intent` has landed after `ahead`."""
        line = [*(landing.intent for landing in (*self._landed, *ahead)), intent]
        superseded = _superseded(line)
        gone = {check for intent in line if intent.planned_id in superseded for check in intent.descriptors}
        return gone and gone.difference(self._checks(line, line))

    def all_checks(self, coming: Iterable[Intent] = ()) -> tuple[Check, ...]:
        """Return every check that should pass on the head, once `coming` have landed too.

        A final check that is a task's too runs only once.
        """
        landed = [*(landing.intent for landing in self._landed), *coming]
        checks = self._checks(landed, landed)
        commands = set(map(str, checks))
        final = dict.fromkeys(check for check in self.final_checks if str(check) not in commands)
        return (*checks, *final) or self._at_least

    def origin(self, check: Check, ahead: Sequence[Landing] = ()) -> Landing | None:
        """Return the first landing, up to the last of `ahead`, from which `check` should pass."""
        line = (*self._landed, *ahead)
        retired = _superseded(landing.intent for landing in line)
        live = (landing for landing in line if landing.intent.planned_id not in retired)
        return next((landing for landing in live if landing.intent.has_command(check)), None)

    def heads_with(self, check: Check) -> tuple[int, int]:
        """Return the places in `heads` of the first and the last landing that had `check`, or of the base."""
        heads = self.heads
        had_it = [landing.commit for landing in self._landed if landing.intent.has_command(check)]
        return (heads.index(had_it[0]), heads.index(had_it[-1])) if had_it else (0, 0)

    def is_shared(self, check: Check, ahead: Sequence[Landing] = ()) -> bool:
        """Return whether `check` should pass without the next change, so that others may have broken it."""
        is_batchs = str(check) in map(str, (*self.guard_checks, *self.final_checks))
        return is_batchs or self.origin(check, ahead) is not None

    def _checks(self, owners: Sequence[Intent], on_branch: Sequence[Intent]) -> tuple[Check, ...]:
        retired = _superseded(on_branch)
        own = (check for intent in owners if intent.planned_id not in retired for check in intent.descriptors)
        return tuple(dict.fromkeys((*own, *self.guard_checks)))


def _superseded(intents: Iterable[Intent]) -> set[str]:
    return {task_id for intent in intents for task_id in intent.supersedes}
