"""A scripted model on loopback, for driving the real agent programs with no account.

It speaks just enough of Anthropic's Messages API and OpenAI's Responses API. It keeps no conversation
state, so resumed and concurrent sessions work. Every reply counts 100 input and 20 output tokens.
"""

import json
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"input_tokens": 100, "output_tokens": 20}
CALL_TYPES = ("tool_use", "function_call", "custom_tool_call")
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "api_error",
}


@dataclass(frozen=True)
class Request:
    prompt: str
    """What the user has said since the model last finished a turn."""
    called: frozenset[str]
    """The tools that the model has called in this turn."""
    resumed: bool
    """Whether the conversation has an earlier, finished turn."""
    model: str
    effort: str | None
    body: dict


@dataclass(frozen=True)
class Reply:
    """The model calls the shell with `command`, even if it is offered none, and then says `text`."""

    text: str = "done"
    command: str | None = None
    status: int = 200
    error: str | None = None
    """The message that goes with another status than 200."""
    headers: tuple[tuple[str, str], ...] = ()
    call: tuple[str, dict | str] | None = None
    """A tool and its input. The model calls it, whatever it has called before."""


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def parse(body):
    prompt, called, resumed = [], set(), False
    effort = (body.get("output_config") or body.get("reasoning") or {}).get("effort")
    for item in body.get("messages") or body["input"]:
        effort = item.get("output_config", {}).get("effort", effort)  # A message may set its turn's.
        content = item.get("content") or []
        blocks = [{"text": content}] if isinstance(content, str) else content
        calls = {part["name"] for part in (item, *blocks) if part.get("type") in CALL_TYPES}
        if calls:
            called |= calls
        elif item.get("role") == "assistant":
            prompt, called, resumed = [], set(), True
        elif item.get("role") == "user":
            prompt += [block["text"] for block in blocks if "text" in block]
    return Request("\n".join(prompt), frozenset(called), resumed, body["model"], effort, body)


def anthropic_block(request, reply):
    offered = {tool.get("name"): tool for tool in request.body.get("tools", [])}
    tools = set(offered)
    shell = "bash" if tools & {"read", "bash"} else "Bash"
    if "shell" in tools:  # OpenCode 2.
        shell = "shell"
    call = {"type": "tool_use", "id": new_id("toolu")}
    if reply.call:
        return call | {"name": reply.call[0], "input": reply.call[1]}
    if reply.command and shell not in request.called:
        schema = offered.get(shell, {}).get("input_schema", {})
        texts = (
            name for name in schema.get("required", ()) if schema["properties"][name].get("type") == "string"
        )
        return call | {"name": shell, "input": dict.fromkeys(texts, "mock") | {"command": reply.command}}
    if "StructuredOutput" in tools - request.called and reply.text.startswith("{"):
        return call | {"name": "StructuredOutput", "input": json.loads(reply.text)}
    return {"type": "text", "text": reply.text}


def anthropic_events(request, reply):
    block = anthropic_block(request, reply)
    if block["type"] == "tool_use":
        empty, stop = block | {"input": {}}, "tool_use"
        kind, key, whole = "input_json_delta", "partial_json", json.dumps(block["input"])
    else:
        empty, stop = block | {"text": ""}, "end_turn"
        kind, key, whole = "text_delta", "text", block["text"]
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request.model}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": USAGE}}
    yield {"type": "content_block_start", "index": 0, "content_block": empty}
    size = max(4, len(whole) // 20)  # A model streams a few characters at a time.
    for at in range(0, len(whole) or 1, size):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: whole[at : at + size]}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": USAGE}
    yield {"type": "message_stop"}


def responses_events(request, reply):
    if reply.call or (reply.command and not request.called):
        name, given = reply.call or ("exec_command", {"cmd": reply.command})
        item = {"id": new_id("fc"), "call_id": new_id("call"), "name": name}
        if isinstance(given, str):
            item |= {"type": "custom_tool_call", "input": given}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(given)}
    else:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}
    response = {"id": new_id("resp"), "model": request.model}
    done = {"status": "completed", "output": [item], "usage": USAGE | {"total_tokens": sum(USAGE.values())}}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": response | done}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.fail(404)

    def do_CONNECT(self):
        """As the programs' proxy, it lets nothing out."""
        self.server.turned_back.append(self.path)
        self.fail(404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        events = {"messages": anthropic_events, "responses": responses_events}.get(endpoint)
        if events is None:
            return self.fail(404)
        request = parse(body)
        self.server.requests.append(request)
        reply = self.server.script(request)
        if reply.status != 200:
            return self.fail(reply.status, reply.error, reply.headers)
        stream = (
            f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(request, reply)
        )
        return self.send(200, "text/event-stream", "".join(stream))

    def fail(self, status, message=None, headers=()):
        error = {"type": ERROR_TYPES[status], "message": message or f"mock {status}"}
        self.send(status, "application/json", json.dumps({"type": "error", "error": error}), headers)

    def send(self, status, content_type, text, headers=()):
        payload = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(payload)))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, format, *args):
        """`MockModel.requests` is the record."""


class MockModel(ThreadingHTTPServer):
    """Set `script` to a function from `Request` to `Reply`. Each request has a thread of its own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda request: Reply()
        self.requests = []
        self.turned_back = []


@contextmanager
def serving_model():
    with MockModel() as model:
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
