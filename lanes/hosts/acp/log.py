"""An ACP agent's log has whole events, since a line of its own stream may hold half a word."""

import json

from lanes.hosts import events
from lanes.hosts.protocol import Ending


def log_line(event: events.Event) -> bytes:
    return json.dumps({"laneway": type(event).__name__, **vars(event)}, default=vars).encode() + b"\n"


def logged_event(record: object) -> events.Event | None:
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
