"""A scripted ACP agent: `python acp_agent.py TURN [START]`, where both are Python that uses the names below.

START runs first, and TURN for each prompt. Unless it replies itself, the turn then ends as usual. Every
message from the client is added to the file `$HEARD`.
"""

import json
import os
import sys
import time
from pathlib import Path

capabilities = {"loadSession": True}
session = {"sessionId": "new"}
errors = {}
logins = []
prompts = []
unanswered = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    with Path(os.environ.get("HEARD", os.devnull)).open("a") as file:
        file.write(line)
    return json.loads(line)


def reply(**message):
    if unanswered and (request := unanswered.pop()) is not None:
        send(id=request, **message)


def end(reason="end_turn", **more):
    reply(result={"stopReason": reason, **more})


def fail(message, code=-32603, **more):
    reply(error={"code": code, "message": message, **more})


def update(name, **members):
    params = {"sessionId": session["sessionId"], "update": {"sessionUpdate": name, **members}}
    send(method="session/update", params=params)


def say(*chunks):
    for text in chunks:
        update("agent_message_chunk", content={"type": "text", "text": text})


def tool(kind="execute", status="completed"):
    update("tool_call", toolCallId="1", title="Shell", kind=kind, status="pending")
    update("tool_call_update", toolCallId="1", rawInput={"command": "make"}, status="in_progress")
    result = [{"type": "content", "content": {"type": "text", "text": "made"}}]
    update("tool_call_update", toolCallId="1", status=status, content=result)


def ask(method, **params):
    send(id=0, method=method, params={"sessionId": session["sessionId"], **params})
    return receive()


def permission(**call):
    """The kind of the option that the client chose."""
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    answer = ask("session/request_permission", toolCall={"toolCallId": "1", **call}, options=options)
    return answer["result"]["outcome"].get("optionId")


def hang():
    """Until the client cancels."""
    receive()
    end("cancelled")


def main(turn, start=""):
    exec(start, globals())
    while True:
        message = receive()
        unanswered.append(message.get("id"))
        method, params = message.get("method"), message.get("params")
        if method in errors:
            fail(*errors[method])
        elif method == "initialize":
            reply(result={"protocolVersion": 1, "agentCapabilities": capabilities, "authMethods": logins})
        elif method == "authenticate":
            exec(next(each for each in logins if each["id"] == params["methodId"])["script"], globals())
            reply(result={})
        elif method == "session/prompt":
            prompts.append(params["prompt"][0]["text"])
            exec(turn, globals(), {"sleep": time.sleep})
            end()
        elif method == "session/set_config_option":
            [option] = (each for each in session["configOptions"] if each["id"] == params["configId"])
            option["currentValue"] = option.pop("once", option.get("stays", params["value"]))
            reply(result=session)
        else:
            session["sessionId"] = params.get("sessionId", "new")
            if method == "session/load":
                say("history")
            reply(result=session)


if __name__ == "__main__":
    main(*sys.argv[1:])
