"""Laneway's side of one run of an ACP agent: a session, its settings, and a prompt.

It does no I/O. `hear` takes what the agent prints, and `send` gets what is to be written to it.
"""

import json
import os
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from kernel.usage import Usage
from lanes.hosts import events
from lanes.hosts.acp.agents import READER
from lanes.hosts.acp.connection import (
    METHOD_NOT_FOUND,
    BrokenPeer,
    Call,
    Decoder,
    Fields,
    Reply,
    encode,
    fields,
    objects,
)
from lanes.hosts.acp.turn import ToolCall, Turn, tokens_of
from lanes.hosts.events import text_of
from lanes.hosts.faults import MAX_MESSAGE, ending_of
from lanes.hosts.protocol import Ending, HostChoice
from lanes.processes.confinement.rules import Confinement
from lanes.text import listed, one_line

_PROTOCOL_VERSION = 1
_AUTH_REQUIRED = -32000
# The protocol wants an extension's name to begin with "_". Those of Qwen and Cursor do not.
_EXTENSIONS = ("_", "craft/", "cursor/")
_READING = ("read", "search", "think")
_WRITING = frozenset({"edit", "delete", "move"})
# Not "plan": in that mode the model is told to write a plan rather than an answer.
_MODES_THAT_ASK = (READER, "read-only", "default")
_STATUS = re.compile(r"(?:^|: |\bHTTP )([45]\d\d)\b")
_GO_ON = (
    "Your turn ended without a reply. If you have not finished, go on, and do without any tool that was"
    " refused. Then reply as you were asked."
)

_Steps = Generator[tuple[str, Fields], Fields, None]
"""Yields a method and its parameters, and is sent the result. An error is raised as `_Ended`."""


class _Ended(Exception):
    def __init__(self, ending: Ending, text: str) -> None:
        self.verdict = events.Concluded(ending, text)


class _LoginRequired(_Ended):
    pass


@dataclass(frozen=True)
class Request:
    prompt: str
    cwd: Path
    choice: HostChoice
    only_reads: bool
    session_id: str | None = None
    outbox: Path | None = None
    """A folder beside `cwd` in which the agent must be able to write."""
    vets_commands: bool = False
    """As `KnownAgent.vets_commands`."""


class Conversation:
    def __init__(
        self, request: Request, send: Callable[[bytes], None], tell: Callable[[events.Event], None]
    ) -> None:
        self.verdict: events.Concluded | None = None
        """Set once nothing more is to be said. For DONE, its text is the agent's closing words."""
        self.confinement: Confinement | None = None
        self.is_greeted = False
        self.is_broken = False
        self.login_refusal = ""
        """While the agent is being asked to authenticate, the error with which it demanded that."""
        self.turns: list[Turn] = []
        self._logins: list[str] = []
        self._vets_commands = request.vets_commands
        self._request, self._send, self._tell = request, send, tell
        self._session_id = ""
        self._options: list[Fields] = []
        self._stated_tokens = Usage()
        self._is_cancelled = False
        self._decoder = Decoder()
        self._asked = 0
        self._steps = self._script()
        self._ask(*next(self._steps))

    @property
    def has_worked(self) -> bool:
        return any(turn.has_worked for turn in self.turns)

    @property
    def usage(self) -> Usage:
        """The cost is the whole session's."""
        costs = [turn.session_cost for turn in self.turns if turn.session_cost is not None]
        counted = sum((turn.tokens for turn in self.turns), Usage())
        tokens = max(counted, self._stated_tokens, key=lambda usage: usage.input_tokens)
        return tokens + Usage(max(costs, default=None))

    def hear(self, chunk: bytes) -> None:
        """b"" is the end of the agent's output."""
        if self.verdict:
            return
        try:
            for message in self._decoder.feed(chunk or b"\n"):
                self._on_call(message) if isinstance(message, Call) else self._on_reply(message)
        except _Ended as ended:
            self._conclude(ended.verdict)
        except BrokenPeer as fault:
            self.break_off(str(fault))
        if not chunk and self.turns:
            self.turns[-1].end()

    def break_off(self, fault: str) -> None:
        self.is_broken = True
        if self.is_greeted:
            self._conclude(events.Concluded(Ending.FAILED, f"It {fault}"))
        else:
            text = f"It {fault}\nCheck that host_args is the command that starts it as an ACP agent."
            self._conclude(events.Concluded(Ending.DENIED, text))

    def cancel(self) -> bool:
        """Ask the agent to stop its turn. False if there is none."""
        if is_in_turn := bool(self.turns) and not self.verdict:
            self._is_cancelled = True
            self._send(encode(Call("session/cancel", {"sessionId": self._session_id})))
        return is_in_turn

    def _script(self) -> _Steps:
        client = {"name": "laneway", "version": version("laneway")}
        # With no capabilities, the agent reads, writes and runs commands by itself.
        hello = {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client}
        agent = yield "initialize", hello
        if (spoken := agent.get("protocolVersion")) != _PROTOCOL_VERSION:
            raise _Ended(Ending.DENIED, f"It speaks version {spoken} of ACP, and Laneway version 1.")
        self.is_greeted = True
        # A method of the type `terminal` is a dialog for a person, and is never sent.
        methods = (method for method in objects(agent.get("authMethods")) if method.get("type") != "terminal")
        self._logins = [text_of(method.get("id")) for method in methods]
        yield from self._open_session(fields(agent.get("agentCapabilities")))
        yield from self._choose("model", "model", self._request.choice.model)
        yield from self._choose("thought_level", "effort", self._request.choice.effort)
        yield from self._prompt(self._request.prompt)
        # Kimi ends so when its model fails, and Qwen when a tool is refused. A model that is done may too.
        if self.turns[0].has_worked and not self.turns[0].closing_words and not self._is_cancelled:
            yield from self._prompt(_GO_ON)
        if self._request.only_reads:
            self._require_only_reading()
        raise _Ended(Ending.DONE, self.turns[-1].closing_words)

    def _require_only_reading(self) -> None:
        done = {kind for turn in self.turns for kind in turn.completed_kinds}
        if done & _WRITING or ("execute" in done and not self._vets_commands):
            deed = "changed a file" if done & _WRITING else "ran a command"
            raise _Ended(Ending.FAILED, f"It {deed} without asking, and was only to read. Have it ask first.")

    def _authenticated(self, method: str, params: Fields) -> Generator[tuple[str, Fields], Fields, Fields]:
        """Make a request and return its result. If the agent wants a login, try each of its methods once.

        Some agents use their saved login only then. Unasked, `authenticate` could replace that login.
        """
        while True:
            try:
                return (yield method, params)
            except _LoginRequired as refusal:
                if self.has_worked or not self._logins:
                    raise
                self.login_refusal = refusal.verdict.text
            while self.login_refusal:
                try:
                    yield "authenticate", {"methodId": self._logins.pop(0)}
                    self.login_refusal = ""
                except _Ended:
                    if not self._logins:
                        raise _Ended(Ending.DENIED, self.login_refusal) from None

    def _open_session(self, capabilities: Fields) -> _Steps:
        request, can = self._request, fields(capabilities.get("sessionCapabilities"))
        place: dict[str, object] = {"cwd": str(request.cwd), "mcpServers": []}
        if request.outbox and can.get("additionalDirectories") is not None:
            place["additionalDirectories"] = [str(request.outbox)]
        can_resume = can.get("resume") is not None
        if request.session_id and (can_resume or capabilities.get("loadSession")):
            method = "session/resume" if can_resume else "session/load"
            session = yield from self._authenticated(method, place | {"sessionId": request.session_id})
            self._session_id = request.session_id
        else:
            session = yield from self._authenticated("session/new", place)
            self._session_id = text_of(session.get("sessionId"))
        if not self._session_id:
            raise BrokenPeer("gave its session no id")
        self._tell(events.Began(self._session_id))
        self._options = objects(session.get("configOptions"))
        if request.only_reads:
            yield from self._enter_asking_mode(fields(session.get("modes")))

    def _enter_asking_mode(self, modes: Fields) -> _Steps:
        """Modes are options now. Older agents have only `modes`."""
        values = _values(self._option("mode"))
        offered = [*values.values()] or [
            text_of(mode.get("id")) for mode in objects(modes.get("availableModes"))
        ]
        mode = next((name for name in _MODES_THAT_ASK if name in offered), None)
        self._vets_commands |= mode == "read-only"  # That mode is the agent's own sandbox.
        if values:
            yield from self._choose("mode", "mode", mode)
        elif mode:
            yield "session/set_mode", {"sessionId": self._session_id, "modeId": mode}

    def _option(self, category: str) -> Fields:
        return next(
            (option for option in self._options if category in (option.get("category"), option.get("id"))), {}
        )

    def _choose(self, category: str, noun: str, wanted: str | None) -> _Steps:
        if wanted is None:
            return
        option = self._option(category)
        if not (values := _values(option)):
            text = f"It offers no choice of {noun} over ACP. Put its own flag for that in host_args instead."
            raise _Ended(Ending.DENIED, text)
        if (value := wanted if wanted in values.values() else values.get(wanted)) is None:
            raise _Ended(
                Ending.DENIED, f"It has no {noun} {wanted!r}. Use one of: {listed(values.values(), 30)}"
            )
        if option.get("currentValue") == value:
            return
        change = {"sessionId": self._session_id, "configId": option.get("id"), "value": value}
        for _ in range(2):  # OpenCode 2 sometimes drops an effort that comes right after a change of model.
            self._options = objects((yield "session/set_config_option", change).get("configOptions"))
            if (taken := self._option(category).get("currentValue", value)) == value:
                return
        raise _Ended(Ending.DENIED, f"It took the {noun} {taken!r} in place of {wanted!r}.")

    def _prompt(self, text: str) -> _Steps:
        self.turns.append(turn := Turn(self._tell))
        blocks = [{"type": "text", "text": text}]
        result = yield from self._authenticated(
            "session/prompt", {"sessionId": self._session_id, "prompt": blocks}
        )
        turn.end()
        self._stated_tokens = tokens_of(result.get("usage"))
        if turn.error:
            raise _Ended(_ending_of(turn.error), turn.error)
        reason = result.get("stopReason")
        # An agent may take a refused tool for a cancellation.
        if reason != "end_turn" and not (reason == "cancelled" and self._request.only_reads):
            raise _Ended(Ending.FAILED, f"Its turn was cut short ({one_line(str(reason))}).")

    def _ask(self, method: str, params: Fields) -> None:
        self._asked += 1
        self._send(encode(Call(method, params, self._asked)))

    def _on_reply(self, reply: Reply) -> None:
        # An error has no id if the agent could not read the request.
        if reply.error is not None and reply.id in (self._asked, None):
            self._ask(*self._steps.throw(_error(reply.error)))
        elif reply.id == self._asked:
            self._ask(*self._steps.send(reply.result))

    def _on_call(self, call: Call) -> None:
        if call.id is None:
            # What comes before the first turn is a loaded session's history.
            is_ours = call.params.get("sessionId", self._session_id) == self._session_id
            if call.method == "session/update" and self.turns and is_ours:
                self.turns[-1].update(fields(call.params.get("update")))
        elif call.method == "session/request_permission":
            self._send(encode(Reply(call.id, {"outcome": self._permit(call.params)})))
        else:
            self._send(encode(Reply(call.id, {}, {"code": METHOD_NOT_FOUND, "message": "Method not found"})))
            if not call.method.startswith(_EXTENSIONS):
                raise BrokenPeer(
                    f"called a method that Laneway does not offer: {one_line(call.method[:200])}"
                )

    def _permit(self, params: Fields) -> Fields:
        if self._is_cancelled or not self.turns:
            return {"outcome": "cancelled"}
        call = self.turns[-1].tool_call(fields(params.get("toolCall")))
        is_allowed = call.kind in _READING if self._request.only_reads else not _is_question(call)
        is_allowed = is_allowed and not self._edits_own_state(call)
        if not is_allowed:
            self.turns[-1].refuse(call)
        # Never "always", which an agent may store in the user's or the repository's settings.
        wanted = "allow_once" if is_allowed else "reject_once"
        option = next(
            (choice for choice in objects(params.get("options")) if choice.get("kind") == wanted), None
        )
        return (
            {"outcome": "selected", "optionId": option.get("optionId")}
            if option
            else {"outcome": "cancelled"}
        )

    def _edits_own_state(self, call: ToolCall) -> bool:
        """The program must be able to write its login, so no mechanism keeps its file tools from that."""
        if not self.confinement or _WRITING.isdisjoint(call.kinds):
            return False
        names = (os.path.expanduser(name) for name in call.paths if name.isprintable())  # noqa: PTH111
        return any(self.confinement.keeps_from_commands(self._request.cwd / name) for name in names)

    def _conclude(self, verdict: events.Concluded) -> None:
        if self.turns:
            self.turns[-1].end()
        self.verdict = self.verdict or verdict


def _values(option: Fields) -> dict[str, str]:
    """What a select option can be, by name. Its values may be in groups."""
    members = (
        choice
        for entry in objects(option.get("options"))
        for choice in objects(entry.get("options")) or [entry]
    )
    return {
        text_of(member.get("name")) or value: value
        for member in members
        if (value := text_of(member.get("value")))
    }


def _is_question(call: ToolCall) -> bool:
    """Some agents offer a question's answers as permissions. Only a person can choose among those."""
    return "questions" in call.event.arguments or call.reported.get("title") == "AskUserQuestion"


def _error(error: Fields) -> _Ended:
    # JSON-RPC's "Internal error" says nothing about the cause, and would read as a server's fault.
    message = text_of(error.get("message")).removeprefix("Internal error").lstrip(": ")
    data = error.get("data")
    details = text_of(data) or text_of(fields(data).get("details")) or (json.dumps(data) if data else "")
    text = " ".join(filter(None, (message, details))) or f"It answered with the error {error.get('code')}."
    if error.get("code") == _AUTH_REQUIRED:
        return _LoginRequired(Ending.DENIED, text)
    return _Ended(_ending_of(text), text)


def _ending_of(error: str) -> Ending:
    found = _STATUS.search(error[:MAX_MESSAGE])
    return ending_of(error, int(found[1]) if found else None)
