"""Which agent gets the next job: the first of a list that is not limited or unavailable."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import trio

from lanes.events import AgentName, HostsPaused
from lanes.hosts.protocol import Host, HostResult, HostUnavailable
from lanes.pause import LONGEST_SECONDS, Caller, Pause

SHORT_SECONDS = 5.0
"""A shorter pause is not worth giving up a slot for."""


@dataclass(frozen=True)
class Agent:
    name: AgentName
    host: Host
    key: str
    """Equal for agents with the same program, model, effort and arguments. They meet the same limits."""


class Roster:
    """The pauses of a run's agents. Each method takes the agents that may do one job, the preferred first."""

    def __init__(self, max_wait: float, notify: Callable[[HostsPaused], None]) -> None:
        self._notify = notify
        self._begun: list[HostsPaused] = []
        self._pauses: defaultdict[str, Pause] = defaultdict(lambda: Pause(max_wait, self._begun.append))
        self._awaited: defaultdict[str, dict[str | None, list[str]]] = defaultdict(dict)
        """By task and by review angle, the keys of the agents for which a job gave up its slot."""
        self._only_editing: set[str] = set()

    def pass_over(self, agent: Agent) -> None:
        """Put no more questions to this agent of `fallback`. It stays an executor."""
        self._only_editing.add(agent.key)

    def answerers(self, agents: Sequence[Agent]) -> list[Agent]:
        """Return the preferred agent, and those of the others that have not been passed over."""
        return [*agents[:1], *(agent for agent in agents[1:] if agent.key not in self._only_editing)]

    def first_free(self, agents: Sequence[Agent]) -> Agent | None:
        """Raises `HostUnavailable` if there is none, and none is worth waiting for."""
        free = next((agent for agent in agents if not self._pauses[agent.key].is_on), None)
        if free is None:
            self._require_hope(agents)
        return free

    async def wait_for(self, agents: Sequence[Agent]) -> Agent:
        """Raises `HostUnavailable`."""
        # A pause may have grown, or the machine may have slept.
        while not (free := self.first_free(agents)):  # noqa: ASYNC110
            await trio.sleep(min(LONGEST_SECONDS, *(self._pauses[agent.key].left for agent in agents)))
        return free

    def gives_way(self, caller: Caller, agents: Sequence[Agent]) -> bool:
        """Whether a job with no agent should first offer its slot. Started again, it waits in its slot."""
        awaited = self._awaited[caller.task_id]
        if caller.angle in awaited or min(self._pauses[agent.key].left for agent in agents) < SHORT_SECONDS:
            return False
        awaited[caller.angle] = [agent.key for agent in agents]
        return True

    def has_no_agent(self, task_id: str, keys: Sequence[str] = ()) -> bool:
        """Whether all the agents that it gave way for, or all those with `keys`, have a long pause ahead."""
        jobs = filter(None, (*self._awaited[task_id].values(), keys))
        return any(all(self._pauses[key].left >= SHORT_SECONDS for key in job) for job in jobs)

    @property
    def has_pause(self) -> bool:
        return any(pause.is_on for pause in self._pauses.values())

    def on_result(
        self, agents: Sequence[Agent], agent: Agent, result: HostResult, caller: Caller
    ) -> HostResult:
        """As `Pause.on_result`, but it raises `HostUnavailable` only if none of `agents` can help.

        Without `agents` it never raises: the next call of `first_free` does.
        """
        self._awaited[caller.task_id].pop(caller.angle, None)
        pause = self._pauses[agent.key]
        self._begun.clear()
        try:
            result = pause.on_result(result, caller)
        except HostUnavailable as fault:
            pause.give_up(fault, result)
            self._require_hope(agents)
        for notice in self._begun:
            stand_in = next((agent.name for agent in agents if not self._pauses[agent.key].is_on), None)
            self._notify(replace(notice, by=agent.name, stand_in=stand_in))
        return result

    def _require_hope(self, agents: Sequence[Agent]) -> None:
        faults = {agent.name: fault for agent in agents if (fault := self._pauses[agent.key].lasting_fault)}
        if not agents or len(faults) < len(agents):
            return
        first = faults[agents[0].name]
        if len(agents) == 1:
            raise HostUnavailable(str(first), first.remedy)
        lines = (f"{name}: {fault}" for name, fault in faults.items())
        raise HostUnavailable("\n".join(("No listed agent is available.", *lines)), first.remedy)
