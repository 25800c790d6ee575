"""The settings of a run as its journal has them, and how the present ones differ."""

import json
from typing import Any

from coordinator.preparation.prepared_run import PreparedRun
from coordinator.settings import BUDGETS


def stored_settings(prepared: PreparedRun) -> str:
    """Return all the settings as JSON. None holds a secret, since `prepare_run` refuses that."""
    return json.dumps(prepared.settings.model_dump(mode="json", exclude={"unset"}))


def budget_flags(prepared: PreparedRun) -> str:
    """Return as JSON the budgets that were given as flags. They last for one run."""
    settings = prepared.settings
    return json.dumps({k: v for k, v in settings.given().items() if k in BUDGETS and not settings.whence(k)})


def changed_settings(prepared: PreparedRun) -> dict[str, tuple[Any, Any]] | None:
    """Return each changed setting's old and new value, or None if the old ones are not known."""
    run = prepared.recorded.run if prepared.recorded else None
    if not (run and run.settings):
        return None
    old, new = json.loads(run.settings), json.loads(stored_settings(prepared))
    defaults = type(prepared.settings)().model_dump(mode="json")  # For what a later release has added.
    return {key: (was, now) for key, now in new.items() if (was := old.get(key, defaults[key])) != now}
