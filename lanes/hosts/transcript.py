"""A host's log as people read it."""

from textwrap import indent

from lanes.hosts import events
from lanes.hosts.acp.log import logged_event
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
            meant = list(filter(None, [logged_event(record)]))
        case {"type": str(kind)} as record:
            meant = [event for program in PROGRAMS.values() for event in program.read(record)]
            if not meant and not any(kind in program.event_types for program in PROGRAMS.values()):
                return line
        case _:
            return line
    return printable("\n".join(filter(None, map(_in_full if whole else _describe, meant)))) or None


def _in_full(event: events.Event) -> str:
    match event:
        case events.Called(_, subject, arguments):
            rest = (f"{name}: {value}" for name, value in arguments.items() if value != subject)
            return "\n".join([f"> {event}", *(indent(line, ">   ") for line in rest)])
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
