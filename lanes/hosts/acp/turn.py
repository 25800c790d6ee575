"""What an agent reports while it works on one prompt, as whole events."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from kernel.usage import Usage
from lanes.hosts import events
from lanes.hosts.acp.connection import BrokenPeer, Fields, fields, objects
from lanes.hosts.events import count, dollars, text_of

_MAX_MESSAGE_CHARACTERS = 1_000_000
_MAX_OPEN_CALLS = 1000
# Copilot sends its own messages as if the model had said them, each in one piece.
_NOTICE = re.compile(r"(?:Info|Warning): \S+ \S")
_ERROR = re.compile(r"(?:API )?Error: \S+ \S")


@dataclass
class ToolCall:
    reported: dict[str, object] = field(default_factory=dict)
    is_told: bool = False
    kinds: set[str] = field(default_factory=set)
    """Each that it has had. A request for permission may give an edit another kind."""

    @property
    def kind(self) -> str:
        return text_of(self.reported.get("kind")) or "other"

    @property
    def paths(self) -> list[str]:
        """The files that it names. Kimi gives no location, but ends its request with the path."""
        said = text_of([block.get("content") for block in objects(self.reported.get("content"))])
        return [
            text_of(place.get("path")) for place in objects(self.reported.get("locations"))
        ] or said.split()[-1:]

    @property
    def event(self) -> events.Called:
        arguments = dict(fields(self.reported.get("rawInput")))
        if diffs := [block for block in objects(self.reported.get("content")) if block.get("type") == "diff"]:
            arguments = arguments or dict(diffs[0])
        subject = events.call(self.kind, arguments).subject or text_of(self.reported.get("title"))
        return events.Called(self.kind, subject, arguments)


class Turn:
    def __init__(self, tell: Callable[[events.Event], None]) -> None:
        self.has_worked = False
        self.error = ""
        """The program's own error, if that is the last thing said."""
        self.running: dict[str, ToolCall] = {}
        self.completed_kinds: set[str] = set()
        self.tokens = Usage()
        self.session_cost: float | None = None
        self._tell = tell
        self._said = ""
        self._has_ended = False
        self._message_id: object = None

    @property
    def closing_words(self) -> str:
        """The model's last message, unless it has called a tool since."""
        return self._said.strip()

    def update(self, update: Fields) -> None:
        # Qwen's only count, which is of one reply.
        self.tokens += tokens_of(fields(update.get("_meta")).get("usage"))
        match update:
            case {"sessionUpdate": "agent_message_chunk"} if text := text_of(update.get("content")):
                self._hear(text, update.get("messageId"))
            case {"sessionUpdate": "agent_thought_chunk"}:
                self.has_worked = True
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self.tool_call(update)
            case {"sessionUpdate": "usage_update", "cost": {"amount": amount, "currency": "USD"}}:
                self.session_cost = dollars(amount)

    def tool_call(self, update: Fields) -> ToolCall:
        """The call, with all that was reported of it so far. Its arguments may come after its start."""
        key = text_of(update.get("toolCallId"))
        # An agent may finish reporting on a call after the model has gone on.
        if key not in self.running and update.get("sessionUpdate") != "tool_call_update":
            self._begin_message()
            self.has_worked = True
            self.running[key] = ToolCall()
        if len(self.running) > _MAX_OPEN_CALLS:  # An agent need not say that a call has finished.
            self._tell_call(self.running.pop(next(iter(self.running))))
        call = self.running.get(key, ToolCall(is_told=True))
        call.reported |= {name: value for name, value in update.items() if value not in (None, {}, [])}
        call.kinds.add(call.kind)
        status = call.reported.get("status")
        arguments = call.reported.get("rawInput")
        if status in ("completed", "failed") or events.call("", arguments).subject:
            self._tell_call(call)
        if status in ("completed", "failed") and key in self.running:
            del self.running[key]
            self.completed_kinds |= {call.kind} if status == "completed" else set()
            blocks = [block.get("content") for block in objects(call.reported.get("content"))]
            self._tell(events.Returned(text_of(blocks) or text_of(call.reported.get("rawOutput"))))
        return call

    def refuse(self, call: ToolCall) -> None:
        self._tell_call(call)
        self._tell(events.Refused(call.event))
        self.running.pop(text_of(call.reported.get("toolCallId")), None)

    def end(self) -> None:
        """Tell what was held back in case more of it came."""
        for call in self.running.values():
            self._tell_call(call)
        if self.closing_words and not self._has_ended:
            self._tell(events.Said(self._said))
        self._has_ended = True

    def _hear(self, text: str, message_id: object) -> None:
        if message_id != self._message_id:
            self._begin_message()
        self._message_id = message_id
        if not self._said and _NOTICE.match(text):
            self._tell(events.Noted(text))
            return
        self.error = text if _ERROR.match(text) else ""
        self.has_worked |= not self.error
        self._said += text
        if len(self._said) > _MAX_MESSAGE_CHARACTERS:
            raise BrokenPeer(f"sent a message of more than {_MAX_MESSAGE_CHARACTERS:,} characters")

    def _begin_message(self) -> None:
        if self._said.strip():
            self._tell(events.Said(self._said))
        self._said = self.error = ""

    def _tell_call(self, call: ToolCall) -> None:
        if not call.is_told:
            call.is_told = True
            self._tell(call.event)


def tokens_of(usage: object) -> Usage:
    """Agents differ on whether `inputTokens` has the cached ones, and agree on the total."""
    written = count(usage, "outputTokens", "thoughtTokens")
    return Usage(None, max(count(usage, "totalTokens") - written, count(usage, "inputTokens")), written)
