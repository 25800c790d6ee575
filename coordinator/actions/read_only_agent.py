"""Asking an agent that only reads, in a throw-away checkout, outside a batch's run."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import trio
from trio.to_thread import run_sync

from coordinator.actions.scratch_checks import free_folder
from coordinator.batch.layout import Layout, scratch_folder
from coordinator.fields import MAX_TEXT, check_text
from coordinator.input_faults import Fault
from coordinator.preparation.prepared_run import confinement_spec_of, lanes_dir_of, setup_spec_of
from coordinator.refusal import Reason, Refusal
from coordinator.settings import Settings
from kernel.audit import AUDIT_ROOT
from kernel.digest import digest
from kernel.usage import Usage
from lanes.asking import Answerers
from lanes.events import HostsPaused
from lanes.git.files import delete_tree
from lanes.git.location import Location
from lanes.git.repository import Repository
from lanes.hosts.protocol import Assignment, Ending, HostUnavailable
from lanes.pause import Caller
from lanes.review import MAX_INLINE_DIFF
from lanes.roster import Agent, Roster
from lanes.secrets import Secrets
from lanes.text import one_line
from lanes.workspaces.context import Context, open_context
from lanes.workspaces.workspace import Workspace, clear_scratch, scratch_checkout


@dataclass(frozen=True)
class Material:
    """Text of any length for an agent to read. What is too long for a prompt is a file in its checkout."""

    name: str
    text: str

    @property
    def file(self) -> str | None:
        """Named after its text, it is no file of the repository."""
        return f"laneway-{digest(self.text)[-8:]}-{self.name}" if len(self.text) > MAX_INLINE_DIFF else None


@dataclass(frozen=True)
class Question:
    name: str
    """Names its prompt, its logs and its checkout."""
    commit: str
    prompt: str
    schema: str
    materials: tuple[Material, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    attempt: int = 1


@dataclass(frozen=True)
class Reply:
    text: str = ""
    """Nothing has validated it."""
    fault: str | None = None
    """Why there is no text."""
    log: str | None = None
    checkout: str = ""
    """Where the checkout was, since the text may name files by their full paths."""


def check_request(text: str, noun: str, action: str) -> None:
    """Raises `Refusal` for a person's text that is not worth an agent's time."""
    try:
        if len(check_text(text)) > MAX_TEXT:
            raise Fault(f"is longer than the limit of {MAX_TEXT} characters")
    except Fault as fault:
        raise Refusal(Reason.INVALID_REQUEST, f"The {noun} {fault}.", action) from None


class ReadOnlyAgent:
    """It can be asked several questions at once."""

    def __init__(
        self,
        context: Context,
        agents: Sequence[Agent],
        settings: Settings,
        scratch: Path,
        logs: Path,
        say: Callable[[str], None],
    ) -> None:
        self.host = agents[0].host
        self.secrets = context.secrets
        self.usage = Usage()
        self.unavailable: HostUnavailable | None = None
        """Once this is set, every question fails at once."""
        self._context = context
        self._settings = settings
        self._scratch = scratch
        self._logs = logs
        self._say = say
        self._answerers = Answerers(Roster(settings.max_wait, self._on_pause), agents, self._on_spent)

    async def ask(self, question: Question) -> Reply:
        """One try. A rate limit is waited for, and is no try. Raises `GitError` or `OSError`."""
        path, prompt = self._scratch / question.name, self._logs / f"{question.name}.md"
        if not self.unavailable:
            async with scratch_checkout(self._context, path, question.commit) as checkout:
                await run_sync(_write_files, question, prompt, path, self.secrets)
                try:
                    return await self._ask_in(checkout, question, prompt)
                except HostUnavailable as error:
                    self.unavailable = error
        return Reply(fault=f"{self.unavailable}\n{self.unavailable.remedy.rstrip('.')}.")

    async def _ask_in(self, checkout: Workspace, question: Question, prompt: Path) -> Reply:
        env = await run_sync(checkout.agent_environment, question.attempt, prompt) | dict(question.env)
        path, settings = checkout.worktree.path, self._settings

        def on_activity(activity: str) -> None:
            self._say(f"  {one_line(f'{question.name}: {activity}', 78)}")

        def restore() -> None:
            checkout.restore(question.commit)
            _write_files(question, prompt, path, self.secrets)

        log, caller = self._logs / question.name, Caller(task_id=question.name)
        assignment = Assignment(
            prompt, path, env, log, settings.host_timeout, on_activity, idle_timeout=settings.idle_timeout
        )
        while True:
            result, log = await self._answerers.ask(checkout, assignment, question.schema, caller, restore)
            if result.ending is Ending.DONE:
                return Reply(result.answer, None, str(log), str(path))
            if result.ending is not Ending.UNEXPLAINED:
                return Reply("", result.detail or "It failed.", str(log))

    def _on_spent(self, _: Agent, usage: Usage) -> None:
        self.usage += usage

    def _on_pause(self, pause: HostsPaused) -> None:
        what = f"Asking {pause.stand_in} instead" if pause.stand_in else f"Pausing {pause.seconds:g} s"
        self._say(f"{what}: {pause.detail}")


def _write_files(question: Question, prompt: Path, checkout: Path, secrets: Secrets) -> None:
    prompt.parent.mkdir(parents=True, exist_ok=True)
    prompt.write_bytes(secrets.mask_bytes(question.prompt.encode(errors="replace")))
    for material in question.materials:
        if name := material.file:
            for folder in (checkout, prompt.parent):
                (folder / name).write_bytes(secrets.mask_bytes(material.text.encode(errors="replace")))
    # The records are no part of anyone's work, and hold the verdicts of earlier reviewers.
    if (records := checkout.resolve() / AUDIT_ROOT).parent.is_dir() and not records.parent.is_symlink():
        delete_tree(records)


@asynccontextmanager
async def open_read_only_agent(
    layout: Layout,
    env: Mapping[str, str],
    settings: Settings,
    agents: Sequence[Agent],
    logs: Path,
    say: Callable[[str], None],
) -> AsyncIterator[ReadOnlyAgent]:
    """It can run beside a batch, or beside itself. Its prompts and logs stay in `logs`."""
    lanes, spec = lanes_dir_of(settings, layout.location.root), confinement_spec_of(settings)
    parent = layout.lanes_folder(lanes, "opinions")
    with free_folder(parent) as folder:
        key, scratch = f"{layout.key}o{digest(str(folder))[-6:]}", scratch_folder(folder)
        with _cleaned_after_kill(layout.location, env, key, folder):
            # No checkout here gets the `copy` files, but the agent can read the user's, which hold secrets.
            setup = await run_sync(lambda: setup_spec_of(settings, Repository(layout.location, env)))
            async with open_context(
                layout.location, env, key, setup, sandbox=False, confinement_spec=spec, lanes=lanes
            ) as context:
                await run_sync(clear_scratch, context.repository, scratch)
                agent = ReadOnlyAgent(context, agents, settings, scratch, logs, say)
                try:
                    yield agent
                finally:
                    with trio.CancelScope(shield=True):
                        await run_sync(clear_scratch, context.repository, scratch)
                    if trio.current_effective_deadline() < 0 and agent.usage.cost_usd:
                        say(f"The answers before the interruption cost ${agent.usage.cost_usd:.2f}.")


@contextmanager
def _cleaned_after_kill(location: Location, env: Mapping[str, str], key: str, folder: Path) -> Iterator[None]:
    """A killed batch is run again, which clears its checkouts. A killed question may never be asked again."""
    places = map(os.fspath, (location.root, location.common_dir, folder))
    with subprocess.Popen(
        [sys.executable, "-I", "-m", "coordinator.actions.read_only_cleanup", key, *places],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=env,
        start_new_session=True,
    ) as cleaner:
        try:
            yield
        finally:
            cleaner.kill()
