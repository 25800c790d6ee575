"""Having an agent read the repository and propose something, until Laneway accepts a reply."""

import tempfile
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import trio

from coordinator.actions.read_only_agent import Material, Question, ReadOnlyAgent, open_read_only_agent
from coordinator.batch.layout import Layout
from coordinator.errors import explain
from coordinator.plan import Plan
from coordinator.preparation.hosts import default_executor
from coordinator.preparation.prepared_run import PreparedRun, head_of
from coordinator.readers.settings import SETTINGS_FILE, read_settings
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.stopping import unless_signalled
from coordinator.settings import Settings
from kernel.policy import Policy
from kernel.usage import Usage
from lanes.git.files import delete_tree
from lanes.git.repository import Repository
from lanes.git.user_checkout import uncommitted
from lanes.text import listed

T = TypeVar("T")

_MAX_QUOTED_ANSWER = 200_000


@dataclass(frozen=True)
class Rejected:
    answer: str
    faults: str


@dataclass(frozen=True)
class Request(Generic[T]):
    wanted: str
    """What messages call the proposal, such as `plan`."""
    schema: str
    prompt: Callable[[Rejected | None], str]
    read: Callable[[str, Path], Awaitable[T]]
    """Gets a reply and a scratch folder, and may try what it proposes. Raises `Refusal` with the faults.

    One for another reason than `PLAN_INVALID` is not the agent's to correct, and ends the asking.
    """
    materials: tuple[Material, ...] = ()
    given_files: Collection[str] = ()
    """The files whose text the prompt has, so that they need not be committed."""


@dataclass(frozen=True)
class Proposal(Generic[T]):
    value: T
    tries: int
    usage: Usage


class Proposer:
    """It asks the agent that would do the tasks, which reads HEAD and can change nothing."""

    def __init__(
        self, layout: Layout, flags: Settings, env: Mapping[str, str], tries: int, say: Callable[[str], None]
    ) -> None:
        """Raises `Refusal`, or what `errors.explain` knows."""
        self.layout, self.env, self.tries, self.say = layout, env, tries, say
        self.repository = Repository(layout.location, env)
        self.head = head_of(self.repository)
        self.settings = read_settings(self.repository.root, [flags.given()], env)
        self.is_last_try = False

    def prepared(self, settings: Settings, plan: Plan, policy: Policy) -> PreparedRun:
        """Return a new batch at HEAD, in whose checkouts the proposed commands can be tried."""
        return PreparedRun(self.layout, self.repository, self.env, settings, {}, plan, policy, self.head)

    def propose(self, request: Request[T]) -> Proposal[T]:
        """Return the first valid reply. Raises `Refusal`, or what `errors.explain` knows.

        A temporary folder has the prompts and the logs. It is left to be looked at if no reply is valid.
        """
        agents = [default_executor(self.settings, self.env)]
        given = (SETTINGS_FILE, *request.given_files)
        if unseen := [path for path in uncommitted(self.repository) if path not in given]:
            self.say(f"warning: The agent reads HEAD, without the uncommitted changes in {listed(unseen)}")
        folder = Path(tempfile.mkdtemp(prefix="laneway-draft-")).resolve()

        async def work() -> Proposal[T] | Refusal:
            async with open_read_only_agent(
                self.layout, self.env, self.settings, agents, folder, self.say
            ) as agent:
                return await self._until_valid(request, agent, folder)

        if isinstance(proposal := trio.run(unless_signalled, work), Refusal):
            raise proposal
        delete_tree(folder)
        if proposal is None:
            raise Refusal(None, "Interrupted.", "Run this again.", state=State.INTERRUPTED)
        return proposal

    async def _until_valid(
        self, request: Request[T], agent: ReadOnlyAgent, folder: Path
    ) -> Proposal[T] | Refusal:
        rejected, name = None, agent.host.name
        for number in range(1, self.tries + 1):
            self.say(f"Asking {name} for a {request.wanted}, try {number} of {self.tries}")
            prompt, self.is_last_try = request.prompt(rejected), number == self.tries
            reply = await agent.ask(
                Question(f"try-{number}", self.head, prompt, request.schema, request.materials, {}, number)
            )
            if agent.unavailable and (stopped := explain(agent.unavailable, self.layout.slug, "this again")):
                return stopped
            if (faults := reply.fault) is None:
                try:
                    return Proposal(await request.read(reply.text, folder), number, agent.usage)
                except Refusal as refusal:
                    if refusal.reason is not Reason.PLAN_INVALID:
                        return refusal
                    faults = refusal.detail
                    rejected = Rejected(reply.text[:_MAX_QUOTED_ANSWER], faults)
            if not self.is_last_try:
                self.say(faults)
        cost = f", for ${agent.usage.cost_usd:.2f}" if agent.usage.cost_usd else ""
        return Refusal(
            Reason.PLAN_INVALID,
            f"{name} gave no valid {request.wanted}{cost}. Its last try:\n{faults}",
            f"Run this again, perhaps with more --tries. Its prompts and logs are in {folder}",
            state=State.FAILED,
        )
