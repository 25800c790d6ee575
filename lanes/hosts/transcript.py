"""A host's log as people read it."""

import json
from textwrap import indent

from lanes.hosts import events
from lanes.hosts.catalog import PROGRAMS
from lanes.hosts.protocol import Ending
from lanes.text import printable, shortened

MAX_RESULT_LINES = 12
_MAX_RESULT_WIDTH = 300


def readable(line: str, *, whole: bool = False) -> str | None:
    """One line of any host's log as text, or None for noise. What is no stream event comes back as it is.

    With `whole`, a call has all its arguments, and a result all its lines.
    """
    match events.decode(line) if line.startswith("{") else None:
        case {"laneway": _} as record:
            meant = list(filter(None, [_logged(record)]))
        case {"type": str(kind)} as record:
            meant = [event for program in PROGRAMS.values() for event in program.read(record)]
            if not meant and not any(kind in program.event_types for program in PROGRAMS.values()):
                return line
        case _:
            return line
    return printable("\n".join(filter(None, map(_in_full if whole else _describe, meant)))) or None


def log_line(event: events.Event) -> bytes:
    """For a host whose own stream is of no use line by line: in ACP, one line may hold half a word."""
    return json.dumps({"laneway": type(event).__name__, **vars(event)}, default=vars).encode() + b"\n"


def _logged(record: object) -> events.Event | None:
    match record:
        case {"laneway": "Began", "session_id": str(session_id)}:
            return events.Began(session_id)
        case {"laneway": "Said", "text": str(text)}:
            return events.Said(text)
        case {"laneway": "Noted", "text": str(text)}:
            return events.Noted(text)
        case {"laneway": "Returned", "text": str(text)}:
            return events.Returned(text)
        case {"laneway": "Called", "tool": str(tool), "subject": str(subject), "arguments": dict(arguments)}:
            return events.Called(tool, subject, arguments)
        case {"laneway": "Refused", "call": {"tool": str(tool), "subject": str(subject)}}:
            return events.Refused(events.Called(tool, subject))
        case {"laneway": "Concluded", "ending": ending, "text": str(text)}:
            return events.Concluded(Ending.DONE if ending == Ending.DONE else Ending.FAILED, text)
    return None


def _in_full(event: events.Event) -> str:
    match event:
        case events.Called(_, subject, arguments):
            rest = (f"{name}: {value}" for name, value in arguments.items() if value != subject)
            return "\n".join([f"> {event}", *(indent(each, ">   ") for each in rest)])
        case events.Returned(text):
            return indent(text.strip("\n"), "    ")
    return _describe(event)


def _describe(event: events.Event) -> str:
    match event:
        case events.Began(session_id):
            return f"[session {session_id}]"
        case events.Said(text):
            return text.strip()
        case events.Called():
            return f"> {event}"
        case events.Returned(text):
            return _excerpt(text)
        case events.Refused(call):
            return f"[denied] {call}"
        case events.Noted(text):
            return f"[note] {text}"
        case events.Concluded(Ending.DONE, text):
            return f"[done] {text}".rstrip()
        case events.Concluded(_, text) | events.Stuck(_, text):
            return f"[error] {text}"
    return ""


def _excerpt(text: str) -> str:
    lines = text.strip("\n").splitlines()
    if (extra := len(lines) - MAX_RESULT_LINES) > 1:
        half = MAX_RESULT_LINES // 2
        lines[half:-half] = [f"[{extra} lines left out]"]
    cut = (shortened(line, _MAX_RESULT_WIDTH) for line in lines)
    return indent("\n".join(cut), "    ")
