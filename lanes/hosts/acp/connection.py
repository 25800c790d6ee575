"""JSON-RPC with one message on each line, and no I/O."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lanes.hosts.events import decode
from lanes.text import one_line

MAX_LINE_BYTES = 32_000_000
"""A tool's result may be an image."""
METHOD_NOT_FOUND = -32601

Fields = Mapping[str, object]


class BrokenPeer(Exception):
    """The message says what the agent did, as the rest of a sentence."""


@dataclass(frozen=True)
class Call:
    method: str
    params: Fields
    id: object = None
    """None for a notification."""


@dataclass(frozen=True)
class Reply:
    id: object
    result: Fields
    error: Fields | None = None


def encode(message: Call | Reply) -> bytes:
    if isinstance(message, Reply):
        body: Fields = {"error": message.error} if message.error else {"result": message.result}
    else:
        body = {"method": message.method, "params": message.params}
    named = {} if message.id is None else {"id": message.id}
    return json.dumps({"jsonrpc": "2.0", **named, **body}).encode() + b"\n"


def fields(value: object) -> Fields:
    """An object's members. Anything else has none."""
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Fields]:
    return [fields(item) for item in value] if isinstance(value, list) else []


class Decoder:
    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Call | Reply]:
        """The messages that `chunk` completes. Raises `BrokenPeer`."""
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:
                line, self._line = self._line.decode(errors="replace").strip(), bytearray()
                if line:
                    yield _message(line)
            self._line += piece
            if len(self._line) > MAX_LINE_BYTES:
                raise BrokenPeer(f"sent a line of more than {MAX_LINE_BYTES // 10**6} MB")


def _message(line: str) -> Call | Reply:
    match message := fields(decode(line)):
        case {"id": list() | dict()}:
            pass
        case {"method": str(method)}:
            return Call(method, fields(message.get("params")), message.get("id"))
        case {"id": reply_to, "error": dict(error)}:
            return Reply(reply_to, {}, error)
        case {"id": reply_to, "result": result}:
            return Reply(reply_to, fields(result))
    raise BrokenPeer(f"sent a line that is no JSON-RPC message: {one_line(line[:2000], 200)}")
