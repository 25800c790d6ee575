"""Running an ACP agent, and judging how its run ended."""

import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import trio

from kernel.usage import Session, Usage
from lanes.hosts import events
from lanes.hosts.acp.agents import ACP, agent_for, with_opencode_plugin
from lanes.hosts.acp.conversation import Conversation, Request
from lanes.hosts.acp.log import log_line
from lanes.hosts.driver import EXIT_GRACE_SECONDS, SESSION_ID, answer_format, as_task, own_words, unfenced
from lanes.hosts.faults import MAX_MESSAGE, ending_of, stated_wait
from lanes.hosts.own_state import with_own_state
from lanes.hosts.protocol import Assignment, Ending, HostChoice, HostResult, InvalidChoice
from lanes.processes.idleness import last_change
from lanes.processes.supervisor import Exit, Job, Supervisor
from lanes.text import listed, one_line

GREETING_SECONDS = 180.0
"""`npx` may have to fetch the agent first."""
LOGIN_SECONDS = 20.0
"""Enough to use a saved login. An agent that takes longer is waiting for a person."""
_CANCEL_SECONDS = 2.0
_MAX_UNREAD = 1000
_LONG_SILENCE_SECONDS = 120.0
_VERSION_1 = re.compile(r"^1\.\d", re.MULTILINE)
_NO_REPLY = (
    "It ended its turn with no reply and no error. Some agents do so when their model is limited."
    " If this lasts, start the agent yourself to see the cause."
)


class AcpHost:
    def __init__(self, path: Path, choice: HostChoice) -> None:
        self._known = agent_for(choice.args)
        self.name = f"{ACP} ({path.name})"
        self.reports_cost = self._known.reports_cost
        self._argv = (str(path), *choice.args[1:])
        self._choice = choice
        self._version = ""

    async def execute(self, supervisor: Supervisor, assignment: Assignment) -> HostResult:
        if assignment.confinement and await self._takes_plugin(supervisor, assignment):
            try:
                assignment = replace(assignment, env=with_opencode_plugin(assignment.env))
            except InvalidChoice as error:
                return HostResult(Ending.DENIED, f"{self.name}: {error}")
        prompt, outbox = _prompt(assignment), assignment.outbox
        request = Request(prompt, assignment.cwd, self._choice, only_reads=False, outbox=outbox)
        if (session := assignment.session) and session.host == self._name_in(assignment.cwd):
            process = _Process(self, replace(request, session_id=session.id), assignment)
            result = await process.run(supervisor, self._argv)
            if not process.may_be_the_sessions_fault:
                return result
        # A session may be lost, too long, or another account's. The prompt does not depend on it.
        process = _Process(self, request, replace(assignment, session=None))
        result = await process.run(supervisor, self._argv)
        # If a new session fails too, the old one was not at fault, and is kept.
        return replace(result, session=session) if session and process.may_be_the_sessions_fault else result

    async def answer(self, supervisor: Supervisor, assignment: Assignment, schema: str) -> HostResult:
        prompt = _prompt(assignment) + answer_format(schema)
        request = Request(
            prompt, assignment.cwd, self._choice, only_reads=True, vets_commands=self._known.vets_commands
        )
        try:
            env = self._known.reader_env(assignment.env)
        except InvalidChoice as error:
            return HostResult(Ending.DENIED, f"{self.name}: {error}")
        process = _Process(self, request, replace(assignment, env=env, session=None))
        result = await process.run(supervisor, (*self._argv, *self._known.reader_args))
        return replace(result, answer=unfenced(result.answer), session=None)

    async def _takes_plugin(self, supervisor: Supervisor, work: Assignment) -> bool:
        """Return whether this is OpenCode 2 or later. Given any plugin, OpenCode 1 would wait for npm."""
        if Path(self._argv[0]).name not in ("opencode", "opencode2"):
            return False
        if not self._version:
            argv = (self._argv[0], "--version")
            confinement = await trio.to_thread.run_sync(with_own_state, work.confinement, argv, work.env)
            job = Job(argv, work.cwd, work.env, work.log, GREETING_SECONDS, confinement=confinement)
            self._version = (await supervisor.run(job)).tail
        return not _VERSION_1.search(self._version)

    def new_session(self, session_id: str, lane: Path) -> Session:
        resume = self._known.resume if SESSION_ID.fullmatch(session_id) else ()
        command = (self._choice.args[0], *(part.format(session_id) for part in resume)) if resume else ()
        return Session(self._name_in(lane), session_id, Usage(), command)

    def _name_in(self, lane: Path) -> str:
        """A session is not resumed in another folder. OpenCode and Kimi would go on editing the old one."""
        return f"{self.name} in {lane}"


def _prompt(assignment: Assignment) -> str:
    return as_task(assignment.prompt.read_bytes()).decode(errors="replace")


class _Process:
    """One process of the agent."""

    def __init__(self, host: AcpHost, request: Request, assignment: Assignment) -> None:
        self.may_be_the_sessions_fault = False
        self._host, self._assignment = host, assignment
        self._session = assignment.session
        self._outgoing, self._unsent = trio.open_memory_channel[bytes](_MAX_UNREAD)
        self._scope = trio.CancelScope(deadline=trio.current_time() + GREETING_SECONDS)
        self._unlogged = bytearray()
        self._refused: dict[str, None] = {}
        self._heard = trio.current_time()
        self._began = time.time()
        self._is_late = self._awaits_model = False
        self._conversation = Conversation(request, self._send, self._tell)

    async def run(self, supervisor: Supervisor, argv: tuple[str, ...]) -> HostResult:
        work = self._assignment
        confinement = await trio.to_thread.run_sync(with_own_state, work.confinement, argv, work.env)
        self._conversation.confinement = confinement
        job = Job(
            argv,
            work.cwd,
            work.env,
            work.log,
            work.timeout,
            on_stdout=self.hear,
            on_timeout=self._time_out,
            idle_timeout=work.idle_timeout,
            speak=self.speak,
            confinement=confinement,
        )
        ended = await supervisor.run(job)
        ending, text = await self._ending(ended)
        if not self._conversation.has_worked and not self._conversation.is_broken:
            self.may_be_the_sessions_fault = (
                ending in (Ending.FAILED, Ending.UNEXPLAINED) or text == _NO_REPLY
            )
        elif ending is Ending.UNEXPLAINED:
            ending = Ending.FAILED
        detail = one_line(text[:20_000], 2000) if ending is Ending.DONE else f"{self._host.name}: {text}"
        if self._refused:
            detail += f"\nIt was refused: {listed(self._refused, 5)}"
        usage = self._usage()
        session = self._session and replace(self._session, usage=self._session.usage + usage)
        retry_after = stated_wait(text[:MAX_MESSAGE]) if ending is Ending.BUSY else None
        return HostResult(
            ending, detail.strip(), text if ending is Ending.DONE else "", usage, session, retry_after
        )

    def hear(self, chunk: bytes) -> bytes:
        conversation, was_open = self._conversation, not self._conversation.verdict
        self._heard = trio.current_time()
        conversation.hear(chunk)
        if was_open and (conversation.verdict or not chunk):
            if verdict := conversation.verdict:
                self._tell(replace(verdict, text="") if verdict.ending is Ending.DONE else verdict)
            # The end of its input tells the agent to store its session and exit.
            self._outgoing.close()
            self._scope.deadline = self._heard + (0 if conversation.is_broken else EXIT_GRACE_SECONDS)
        elif was_open and conversation.login_refusal:
            self._scope.deadline = min(self._scope.deadline, self._heard + LOGIN_SECONDS)
        elif was_open and conversation.is_greeted:
            self._scope.deadline = math.inf
        logged, self._unlogged = bytes(self._unlogged), bytearray()
        return logged

    async def speak(self, stdin: trio.abc.SendStream) -> None:
        try:
            with self._scope:
                await self._write(stdin)
                await trio.sleep_forever()
        except trio.Cancelled:
            if self._conversation.cancel():
                with trio.move_on_after(_CANCEL_SECONDS, shield=True):
                    await self._write(stdin)
            raise

    async def _write(self, stdin: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for line in self._unsent:
                await stdin.send_all(line)
        await stdin.aclose()

    def _send(self, line: bytes) -> None:
        try:
            self._outgoing.send_nowait(line)
        except trio.WouldBlock:
            self._conversation.break_off("keeps asking, and does not read the answers")
        except trio.ClosedResourceError:
            pass

    def _tell(self, event: events.Event) -> None:
        self._unlogged += log_line(event)
        match event:
            case events.Began(session_id):
                if not self._session or self._session.id != session_id:
                    self._session = self._host.new_session(session_id, self._assignment.cwd)
                self._assignment.on_session(self._session)
            case events.Said(text) | events.Noted(text):
                self._assignment.on_activity(one_line(text[:2000]))
            case events.Called():
                self._assignment.on_activity(one_line(str(event)[:2000]))
            case events.Refused(call) if len(self._refused) < 100:
                self._refused[one_line(str(call)[:2000])] = None

    def _time_out(self) -> None:
        """What the agent says after this only answers the cancellation."""
        conversation, limits = self._conversation, self._assignment
        self._is_late = not conversation.verdict
        long = min(_LONG_SILENCE_SECONDS, limits.timeout / 2, limits.idle_timeout or math.inf)
        is_silent = not conversation.has_worked or trio.current_time() - self._heard >= long
        self._awaits_model = is_silent and bool(conversation.turns) and not conversation.turns[-1].running

    async def _ending(self, ended: Exit) -> tuple[Ending, str]:
        conversation, said = self._conversation, own_words(ended.tail)
        if refusal := conversation.login_refusal:
            return Ending.DENIED, refusal[:MAX_MESSAGE]
        if self._is_late and self._awaits_model:
            # Qwen retries a limited model for a long time, and says nothing of it.
            return Ending.BUSY, f"Its model may be limited. With no tool running, it {ended}."
        if self._is_late:
            return Ending.TIMED_OUT if conversation.turns else Ending.UNEXPLAINED, f"It {ended}.\n{said}"
        if verdict := conversation.verdict:
            if verdict.ending is not Ending.DONE:
                return verdict.ending, verdict.text[:MAX_MESSAGE]
            if conversation.turns[-1].has_worked or await self._has_only_worked_unreported():
                return Ending.DONE, verdict.text
            return Ending.BUSY, _NO_REPLY
        if self._scope.cancelled_caught and not conversation.is_greeted:
            return (
                Ending.UNEXPLAINED,
                f"It did not answer. Check that host_args starts it as an ACP agent.\n{said}",
            )
        # Once tools have run, what is printed may be theirs.
        ending = Ending.UNEXPLAINED if conversation.has_worked else ending_of(said)
        if not conversation.turns:
            return ending, f"It {ended} before it had a session.\n{said}"
        return Ending.FAILED if ending is Ending.UNEXPLAINED else ending, f"It {ended} in mid-turn.\n{said}"

    async def _has_only_worked_unreported(self) -> bool:
        """The protocol does not oblige an agent to report anything."""
        if self._conversation.has_worked:
            return False
        return await trio.to_thread.run_sync(last_change, self._assignment.cwd) > self._began

    def _usage(self) -> Usage:
        usage, earlier = self._conversation.usage, self._session.usage.cost_usd if self._session else None
        # A total that has fallen was counted from this process's start.
        if usage.cost_usd is not None and earlier and usage.cost_usd >= earlier:
            return replace(usage, cost_usd=usage.cost_usd - earlier)
        return usage
