"""Putting a question to an agent that only reads. Every review, opinion and draft is asked this way."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic.config import JsonDict
from trio.to_thread import run_sync

from kernel.usage import Usage
from lanes.hosts.command import CommandHost
from lanes.hosts.protocol import Assignment, Ending, HostResult
from lanes.pause import Caller
from lanes.roster import Agent, Roster
from lanes.workspaces.workspace import Role, Workspace


def require_every_key(schema: JsonDict) -> None:
    """Models that are held to a schema accept only one in which nothing is optional."""
    properties = schema["properties"]
    assert isinstance(properties, dict)
    schema["required"] = list(properties)
    for field in properties.values():
        assert isinstance(field, dict)
        field.pop("default", None)


@dataclass(frozen=True)
class Answerers:
    roster: Roster
    agents: Sequence[Agent]
    """The preferred one first."""
    on_spent: Callable[[Agent, Usage], None]
    holds_slot: bool = False
    """If so, a long pause first comes back as UNEXPLAINED, so that the caller can offer its slot."""

    async def ask(
        self,
        checkout: Workspace,
        assignment: Assignment,
        schema: str,
        caller: Caller,
        restore: Callable[[], object],
    ) -> tuple[HostResult, Path]:
        """The result of the first agent that is not limited, and its log. Raises `HostUnavailable`.

        Each start has a log named like `assignment.log`, with a number. `restore` blocks, and puts the
        checkout back as it was.
        """
        # The supervisor cannot see a secret that an agent streams in pieces, which its host then joins.
        stem, mask, on_activity = assignment.log, checkout.context.secrets.mask, assignment.on_activity
        assignment = replace(assignment, on_activity=lambda activity: on_activity(mask(activity)))
        while True:
            agents = self.roster.answerers(self.agents)
            names = (stem.with_name(f"{stem.name}-{number}.log") for number in itertools.count(1))
            log = next(name for name in names if not name.exists())
            must_wait = self.roster.first_free(agents) is None
            if must_wait and self.holds_slot and self.roster.gives_way(caller, agents):
                return HostResult(Ending.UNEXPLAINED), log
            agent = await self.roster.wait_for(agents)
            async with checkout.hosting(Role.READER) as setting:
                result = await agent.host.answer(
                    checkout.context.supervisor, setting.given_to(replace(assignment, log=log)), schema
                )
            result = replace(result, answer=mask(result.answer), detail=mask(result.detail))
            self.on_spent(agent, result.usage)
            result = self.roster.on_result(agents, agent, result, replace(caller, host=agent.host.name))
            if result.ending in (Ending.BUSY, Ending.DENIED):
                continue
            # A command of `fallback` may only know how to edit.
            if agent is agents[0] or not isinstance(agent.host, CommandHost) or result.answer.strip():
                return result, log
            self.roster.pass_over(agent)
            await run_sync(restore)
