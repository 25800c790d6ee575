"""Opening what the jobs of one run share, from its settings."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from trio.to_thread import run_sync

from coordinator.preparation.confinement import confinement_spec_of
from coordinator.preparation.prepared_run import PreparedRun
from lanes.workspaces.context import Context, open_context


@asynccontextmanager
async def open_run_context(prepared: PreparedRun, key: str) -> AsyncIterator[Context]:
    """Open the context, and end what earlier runs with this alphanumeric `key` have left."""
    setup_spec, secrets = await run_sync(lambda: (prepared.setup_spec, prepared.secrets))
    location, spec = prepared.layout.location, confinement_spec_of(prepared.settings)
    async with open_context(
        location,
        prepared.env,
        key,
        setup_spec,
        sandbox=prepared.settings.sandbox,
        confinement_spec=spec,
        lanes=prepared.lanes_dir,
        secrets=secrets,
    ) as context:
        yield context
