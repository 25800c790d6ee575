"""What a line of an agent program's stream means, as events that all programs share."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernel.usage import Usage
from lanes.hosts.protocol import Ending


class Event:
    """One thing that a line means. A line may mean several, or none."""


@dataclass(frozen=True)
class Began(Event):
    session_id: str


@dataclass(frozen=True)
class Said(Event):
    text: str


@dataclass(frozen=True)
class Called(Event):
    tool: str
    subject: str
    arguments: Mapping[str, object] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return f"{self.tool}: {self.subject}" if self.subject else self.tool


@dataclass(frozen=True)
class Returned(Event):
    """What a tool gave back."""

    text: str


@dataclass(frozen=True)
class Noted(Event):
    """A message from the program rather than the model, such as a retry."""

    text: str


@dataclass(frozen=True)
class Refused(Event):
    """A call that the program's permissions did not allow."""

    call: Called


@dataclass(frozen=True)
class Spent(Event):
    """What one reply used. A later report on the same `reply_id` replaces this one."""

    usage: Usage
    reply_id: str | None = None
    effort: str = ""
    """The effort that the reply was really made with, if the program says."""


@dataclass(frozen=True)
class Totalled(Event):
    """What the session has used, earlier runs included."""

    usage: Usage


@dataclass(frozen=True)
class CountedAnew(Event):
    """The totals of this run leave out the session's earlier runs."""


@dataclass(frozen=True)
class Concluded(Event):
    """The result, unless the agent goes on. `text` is the error, or an answer other than its last text."""

    ending: Ending
    text: str = ""


@dataclass(frozen=True)
class Diagnosed(Event):
    """The ending that the program's own category gives to the error that its result will repeat."""

    ending: Ending


@dataclass(frozen=True)
class Limited(Event):
    """The account is at its limit until this Unix time. None says that it is not."""

    until: float | None


@dataclass(frozen=True)
class Settled(Event):
    """The program has nothing left to do but exit."""


@dataclass(frozen=True)
class Stuck(Event):
    """The program would go on, retrying or with another model, and is to be ended now."""

    ending: Ending
    text: str
    retry_after: float | None = None


_MAX_PLAUSIBLE = 10**12
_SUBJECTS = ("command", "file_path", "pattern", "path", "url", "query", "description")


def decode(line: str) -> object:
    """The JSON value on `line`, or None."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def call(tool: str, arguments: object) -> Called:
    """A tool call, with the one argument that best says what it is about."""
    named = arguments if isinstance(arguments, dict) else {}
    subject = next((named[key] for key in _SUBJECTS if isinstance(named.get(key), str)), "")
    return Called(tool, subject, named)


def text_of(content: object) -> str:
    """The text in a string, or in a list of content blocks."""
    match content:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case list(blocks):
            return "\n".join(filter(None, map(text_of, blocks)))
    return ""


def count(fields: object, *names: str) -> int:
    """The sum of those of the named fields that hold a count."""
    values = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return sum(value for value in values if isinstance(value, int) and 0 < value < _MAX_PLAUSIBLE)


def dollars(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < _MAX_PLAUSIBLE else None
