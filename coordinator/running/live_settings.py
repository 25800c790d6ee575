"""The settings of a running batch, which `laneway apply` can change."""

import json

from pydantic import ConfigDict

from coordinator.batch.events import PlanAuthorized
from coordinator.batch.state import BatchState
from coordinator.running.journal_writer import JournalWriter
from coordinator.settings import LIVE, Settings
from integration_guard.check_selection import CheckSelector
from kernel.intent import Check, Command
from lanes.processes.open_files import files_needed, raise_file_limit


class _LiveSettings(Settings):
    model_config = ConfigDict(frozen=False)


def live_settings(journal: JournalWriter, first: Settings, stored: str, selector: CheckSelector) -> Settings:
    """Return settings that change with each `apply`, as do the checks of `selector`.

    `stored` is `first` as the journal has it. Whoever gets the result must read a value when it needs it.
    """
    settings = _LiveSettings.model_construct(first.model_fields_set, **dict(first))
    settings.__pydantic_private__ = first.__pydantic_private__
    at_start = json.loads(stored)

    def take_up(state: BatchState) -> None:
        now = json.loads(state.run.settings) if state.run and state.run.settings else at_start
        changed = Settings.model_validate({key: now[key] for key in LIVE if now[key] != at_start[key]})
        for key in LIVE:
            setattr(settings, key, getattr(changed if key in changed.model_fields_set else first, key))
        selector.guard_checks = tuple(Check(Command.shell(check)) for check in settings.guard_checks)
        selector.final_checks = tuple(
            Check(Command.shell(check, timeout=settings.final_timeout)) for check in settings.final_checks
        )
        if (slots := settings.max_parallel) > first.max_parallel:
            raise_file_limit(files_needed(slots, slots * (len(settings.angles) + 1)))

    journal.listeners.append(
        lambda entry, state: take_up(state) if type(entry.event) is PlanAuthorized else None
    )
    take_up(journal.state)
    return settings
