"""What all worktrees of one run share."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import trio
from trio.to_thread import run_sync

from lanes.git.location import Location
from lanes.git.program import without_repository
from lanes.git.repository import Repository
from lanes.processes.confinement.mechanisms import find_sandbox
from lanes.processes.confinement.rules import Mechanism
from lanes.processes.ports import PortRanges, open_port_ranges
from lanes.processes.supervisor import Supervisor, open_supervisor
from lanes.secrets import Secrets, find_secrets
from lanes.workspaces.confining import DEFAULT_CONFINEMENT, Confinements, ConfinementSpec, expanded
from lanes.workspaces.environment import SearchPaths
from lanes.workspaces.installs import Installs
from lanes.workspaces.setup import SetupSpec
from lanes.workspaces.users_code import UsersCode


@dataclass(frozen=True)
class Context:
    repository: Repository
    supervisor: Supervisor
    port_ranges: PortRanges
    env: Mapping[str, str]
    """The user's environment, without the variables that locate their repository."""
    setup_spec: SetupSpec
    sandbox: bool
    confinement_spec: ConfinementSpec
    confinements: Confinements
    secrets: Secrets

    @cached_property
    def sandbox_mechanism(self) -> Mechanism:
        """Raises `CannotConfine`. A machine whose checks run on a cluster needs none. Blocking."""
        return find_sandbox(self.env)

    @cached_property
    def search_paths(self) -> SearchPaths:
        return SearchPaths(self.env, self.repository.checkouts)

    @cached_property
    def installs(self) -> Installs:
        return Installs(self.env, self.repository)

    @cached_property
    def users_code(self) -> UsersCode:
        readable = expanded(self.confinement_spec.readable, self.env, self.repository.root)
        return UsersCode(self.env, self.repository, readable)


@asynccontextmanager
async def open_context(
    location: Location,
    env: Mapping[str, str],
    key: str,
    setup_spec: SetupSpec,
    *,
    sandbox: bool,
    confinement_spec: ConfinementSpec = DEFAULT_CONFINEMENT,
    lanes: Path | None = None,
    secrets: Secrets | None = None,
) -> AsyncIterator[Context]:
    """Open a run's context, and end what earlier runs with this alphanumeric `key` have left.

    `lanes` holds its worktrees. Without `secrets`, it looks for those that HEAD does not have.
    Raises `CannotConfine`.
    """
    if secrets is None:
        secrets = await run_sync(find_secrets, Repository(location, env), env, setup_spec.copies, "HEAD")
    async with open_supervisor(key, secrets) as supervisor:
        temporary = ExitStack()
        port_ranges = await run_sync(temporary.enter_context, open_port_ranges(key))
        try:
            # The mark lets the next run end a git that outlives this one.
            repository = Repository(location, {**env, **supervisor.mark.below("git").environment})
            own_env = without_repository(env)
            confinements = await run_sync(
                Confinements.of,
                confinement_spec,
                own_env,
                location,
                lanes or port_ranges.folder,
                port_ranges.folder,
            )
            yield Context(
                repository,
                supervisor,
                port_ranges,
                own_env,
                setup_spec,
                sandbox,
                confinement_spec,
                confinements,
                secrets,
            )
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(temporary.close)
