"""Running `setup` and `guard_checks` confined, in a throw-away checkout, to find what fails early."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from secrets import token_hex

import trio
from trio.to_thread import run_sync

from coordinator.preparation.prepared_run import confinement_spec_of, setup_spec_of
from coordinator.settings import Settings
from integration_guard.pool import open_pool
from integration_guard.slots import Slots
from kernel.intent import Check, Command
from lanes.git.location import Location
from lanes.git.repository import Repository
from lanes.verdict import Verdict
from lanes.workspaces.context import open_context

SECONDS = 30
NO_CHECK = ":"


async def trial(
    repository: Repository, head: str, settings: Settings, env: Mapping[str, str], lanes: Path
) -> dict[str, Verdict]:
    """Return the verdicts of the checks that ended in time, with `NO_CHECK` for `setup` alone.

    Raises `GitError` or `OSError`.
    """
    location, found = Location(repository.root, repository.common_dir), {}
    setup_spec, spec = await run_sync(setup_spec_of, settings, repository), confinement_spec_of(settings)
    # Not in the system's temporary folder, where a write beside the checkout would be allowed.
    beside = next(path for path in (lanes, *lanes.parents) if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=".laneway-trial-", dir=beside) as name:
        folder = Path(name)
        async with (
            open_context(
                location,
                env,
                token_hex(5),
                setup_spec,
                sandbox=settings.sandbox,
                confinement_spec=spec,
                lanes=folder,
            ) as context,
            open_pool(context, folder / "checkouts", Slots(1)) as pool,
        ):
            with trio.move_on_after(SECONDS):
                for script in (NO_CHECK, *settings.guard_checks):
                    verdict = await pool.check(head, Check(Command.shell(script)), folder / "log")
                    found[script] = verdict
                    if verdict.setup_failed:
                        break
    return found
