"""The ACP host against a scripted agent. Its scripts do what the real programs were seen to do."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel.usage import Usage
from lanes.hosts.acp import host as acp_host
from lanes.hosts.acp.conversation import Conversation, Request
from lanes.hosts.acp.log import log_line
from lanes.hosts.catalog import check_choice, describe_installed, installed_choices, open_host
from lanes.hosts.protocol import Ending, HostChoice, HostUnavailable, InvalidChoice
from lanes.hosts.transcript import readable
from lanes.processes.confinement.rules import Access, Confinement
from tests.support import acp_agent
from tests.support.confined import MECHANISMS, choose

MODELS = [{"value": "a/small", "name": "Small"}, {"value": "a/big", "name": "Big"}]
OPTIONS = "session['configOptions'] = {}\n".format(
    [
        {"id": name, "category": category, "currentValue": current, "options": options}
        for name, category, current, options in (
            ("m", "model", "a/small", [{"group": "a", "options": MODELS}]),
            ("t", "thought_level", "low", [{"value": "high", "name": "High"}]),
            ("p", "mode", "yolo", [{"value": "plan"}, {"value": "default"}]),
        )
    ]
)


class Agent:
    def __init__(self, supervisor, assign, folder):
        self._supervisor, self._assign, self._folder = supervisor, assign, folder

    async def run(self, turn, start="", *, reads=False, resumes=None, model=None, effort=None, **changes):
        argv = (sys.executable, "-IS", acp_agent.__file__, turn, start)
        assignment = replace(self._assign(HEARD=str(self._folder / "heard")), **changes)
        host = open_host(HostChoice("acp", model, effort, argv), assignment.env)
        if reads:
            return await host.answer(self._supervisor, assignment, '{"the": "schema"}')
        session = resumes and replace(host.new_session("old", self._folder / "lane"), usage=resumes)
        return await host.execute(self._supervisor, replace(assignment, session=session))

    @property
    def heard(self):
        return [json.loads(line) for line in (self._folder / "heard").read_text().splitlines()]

    @property
    def methods(self):
        return [each["method"].removeprefix("session/") for each in self.heard if "method" in each]

    @property
    def transcript(self):
        return list(filter(None, map(readable, (self._folder / "log").read_text().splitlines())))


@pytest.fixture
def agent(supervisor, assign, tmp_path):
    return Agent(supervisor, assign, tmp_path)


async def test_a_turn_is_shown_as_whole_messages_and_counted(agent, activity):
    sessions = []
    result = await agent.run(
        "say('I will', ' build.'); tool(); say('It', ' works.')\n"
        "update('usage_update', used=1, size=9, cost={'amount': 0.5, 'currency': 'USD'})\n"
        "end(usage={'inputTokens': 10, 'cachedReadTokens': 90, 'outputTokens': 20, 'totalTokens': 120})",
        on_session=sessions.append,
    )
    assert (result.ending, result.detail, result.usage) == (Ending.DONE, "It works.", Usage(0.5, 100, 20))
    assert activity == ["I will build.", "execute: make", "It works."]
    assert agent.transcript == [
        "[session new]",
        "I will build.",
        "> execute: make",
        "    made",
        "It works.",
        "[done]",
    ]
    assert [session.id for session in (*sessions, result.session)] == ["new", "new"]


@pytest.mark.parametrize(
    ("start", "methods", "session_id", "cost"),
    [
        ("", ["load"], "old", 0.25),
        ("capabilities['sessionCapabilities'] = {'resume': {}}", ["resume"], "old", 0.25),
        ("capabilities.clear()", ["new"], "new", 1),
        ("errors['session/load'] = ('Not found', -32002)", ["load", "initialize", "new"], "new", 1),
    ],
)
async def test_a_session_is_resumed_where_the_agent_can(agent, start, methods, session_id, cost):
    turn = "say('again'); update('usage_update', cost={'amount': 1, 'currency': 'USD'})"
    result = await agent.run(turn, start, resumes=Usage(0.75))
    assert agent.methods == ["initialize", *methods, "prompt"]
    assert (result.detail, result.usage.cost_usd) == ("again", cost)
    assert (result.session.id, result.session.usage.cost_usd) == (session_id, 1)


async def test_a_session_is_not_resumed_in_another_folder(agent, tmp_path):
    await agent.run("say('done')", resumes=Usage(), cwd=tmp_path)
    assert agent.methods == ["initialize", "new", "prompt"]


async def test_a_limit_does_not_lose_the_session(agent):
    result = await agent.run("pass", resumes=Usage())
    assert (result.ending, result.session.id) == (Ending.BUSY, "old")


KINDS = ("read", "search", "edit", "delete", "move", "execute", "fetch", "switch_mode", "other", None)


@pytest.mark.parametrize(("reads", "allowed"), [(True, ("read", "search")), (False, KINDS)])
async def test_a_reviewer_is_allowed_only_to_read_and_nobody_is_allowed_for_good(agent, reads, allowed):
    turn = f"say(json.dumps([permission(toolCallId=str(kind), kind=kind) for kind in {KINDS}]))"
    result = await agent.run(turn, reads=reads)
    assert json.loads(result.answer) == ["allow_once" if kind in allowed else "reject_once" for kind in KINDS]


@pytest.mark.parametrize("mechanism", MECHANISMS)
async def test_an_agent_may_read_its_own_state_but_not_edit_it(agent, tmp_path, mechanism):
    env = {"HOME": str(tmp_path), "HEARD": str(tmp_path / "heard"), "PATH": os.environ["PATH"]}
    confinement = Confinement(choose(mechanism, env, tmp_path), {tmp_path: Access.WRITE})
    own, lanes = [{"path": str(tmp_path / ".copilot/settings.json")}], [{"path": ".copilot/settings.json"}]
    words = [{"type": "content", "content": {"type": "text", "text": "Writing ../.copilot/hooks/x"}}]
    turn = f"""# Named in its command, copilot gets its state.
update('tool_call', toolCallId='1', kind='edit')
say(json.dumps([
    permission(toolCallId='1', kind='other', locations={own}),
    permission(toolCallId='2', kind='edit', content={words}),
    permission(toolCallId='3', kind='read', locations={own}),
    permission(toolCallId='4', kind='edit', locations={lanes}),
]))"""
    result = await agent.run(turn, env=env, confinement=confinement)
    assert json.loads(result.answer) == ["reject_once", "reject_once", "allow_once", "allow_once"]


async def test_a_question_is_not_answered_at_random(agent):
    assert (await agent.run("say(permission(rawInput={'questions': ['Which?']}))")).answer == "reject_once"


@pytest.mark.parametrize(
    ("start", "change"),
    [
        (OPTIONS, {"configId": "p", "value": "default"}),
        (
            "session['modes'] = {'availableModes': [{'id': 'auto'}, {'id': 'read-only'}]}",
            {"modeId": "read-only"},
        ),
    ],
)
async def test_a_reviewer_is_made_to_ask_and_goes_on_after_a_refusal(agent, start, change):
    answer = "say('Info: a retry', '```json\\n{', '}\\n```')"
    turn = f"{answer} if prompts[1:] else (permission(), end('cancelled'))"
    result = await agent.run(turn, start, reads=True)
    assert (result.ending, result.answer, result.session) == (Ending.DONE, "{}", None)
    assert agent.heard[2]["params"] == {"sessionId": "new", **change}
    assert '{"the": "schema"}' in agent.heard[3]["params"]["prompt"][0]["text"]


async def test_only_the_last_message_is_the_answer(agent):
    chunks = [("1", "Let me see."), ("2", "{"), ("2", "}")]
    turn = f"for id, text in {chunks}: update('agent_message_chunk', messageId=id, content=text)"
    assert (await agent.run(turn, reads=True)).answer == "{}"


@pytest.mark.parametrize("kind", ["edit", "execute"])
async def test_a_reviewer_that_does_more_than_read_without_asking_gives_no_answer(agent, kind):
    result = await agent.run(f"tool({kind!r}); say('{{}}')", reads=True)
    assert (result.ending, result.answer) == (Ending.FAILED, "")


async def test_a_reviewer_may_run_a_command_in_its_own_read_only_mode(agent):
    start = "session['modes'] = {'availableModes': [{'id': 'read-only'}]}"
    assert (await agent.run("tool(); say('{}')", start, reads=True)).answer == "{}"


async def test_a_reviewer_does_not_start_if_its_permissions_cannot_be_set(agent):
    result = await agent.run("say('{}')", reads=True, env={"OPENCODE_CONFIG_CONTENT": "{ // Mine\n}"})
    assert (result.ending, "OPENCODE_CONFIG_CONTENT" in result.detail) == (Ending.DENIED, True)


def wanting_login(method, *scripts):
    """The start of an agent that refuses `method`, and has one way to log in for each script."""
    logins = [{"id": "dialog", "type": "terminal", "script": "os._exit(1)"}]
    logins += ({"id": str(number), "script": script} for number, script in enumerate(scripts))
    return f"errors[{method!r}] = ('Log in first', -32000); logins += {logins}"


@pytest.mark.parametrize("method", ["new", "load", "prompt"])
async def test_an_agent_that_asks_for_it_is_told_to_use_its_login(agent, method):
    start = wanting_login(f"session/{method}", "fail('No key')", "errors.clear()", "os._exit(1)")
    result = await agent.run("say('done')", start, resumes=Usage() if method == "load" else None)
    assert result.ending is Ending.DONE, result.detail
    assert f"{method} authenticate authenticate {method}" in " ".join(agent.methods)


async def test_an_agent_that_does_not_ask_keeps_its_login(agent):
    await agent.run("say('done')", wanting_login("unused", "pass"))
    assert agent.methods == ["initialize", "new", "prompt"]


@pytest.mark.parametrize(
    "script",
    ["pass", "fail('No key')", "time.sleep(60)", "print('Open this page', flush=True)", "os._exit(1)"],
)
async def test_a_login_that_needs_a_person_stops_the_batch(agent, monkeypatch, script):
    monkeypatch.setattr(acp_host, "LOGIN_SECONDS", 0.3)
    result = await agent.run("say('done')", wanting_login("session/new", script))
    assert (result.ending, "Log in first" in result.detail) == (Ending.DENIED, True)


async def test_the_model_and_the_effort_are_set(agent):
    result = await agent.run(
        "say(*(each['currentValue'] for each in session['configOptions']))",
        OPTIONS + "session['configOptions'][1]['once'] = 'low'",
        model="Big",
        effort="high",
    )
    assert result.answer == "a/bighighyolo"


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("", "no choice of model"),
        (OPTIONS.replace("a/big", "a/other"), "Use one of: a/small, a/other"),
        (OPTIONS + "session['configOptions'][0]['stays'] = 'a/small'", "took the model 'a/small'"),
    ],
)
async def test_no_other_model_is_used(agent, start, cause):
    result = await agent.run("say('done')", start, model="a/big")
    assert (result.ending, cause in result.detail, "prompt" in agent.methods) == (Ending.DENIED, True, False)


COPILOT_LIMIT = "Error: Failed to get response from the AI model; retried 5 times (...) Last error: 429 mock"
ENDINGS = {
    "Copilot at a limit": (f"say({COPILOT_LIMIT!r})", Ending.BUSY),
    "Copilot at a limit in mid-turn": (f"tool(); say('So'); say({COPILOT_LIMIT!r})", Ending.BUSY),
    "Copilot with no login": ("say('Error: Authentication failed with provider (HTTP 401).')", Ending.DENIED),
    "Kimi at a limit": ("pass", Ending.BUSY),
    "Kimi at a limit in mid-turn": ("prompts[1:] or (tool(), open('file', 'w'))", Ending.BUSY),
    "Kimi with no login": ("fail('Authentication required', -32000)", Ending.DENIED),
    "Qwen's error": ("fail('Internal error', data={'details': '503 mock'})", Ending.BUSY),
    "an unknown error at the start": ("fail('Internal error: odd')", Ending.UNEXPLAINED),
    "an unknown error later": ("tool(); fail('Internal error: odd')", Ending.FAILED),
    "a refusal": ("say('No.'); end('refusal')", Ending.FAILED),
    "a model that talks of errors": ("say('Error: rate limit', ' is now handled.')", Ending.DONE),
    "a model with no closing words": ("say('Done.') if prompts[1:] else tool()", Ending.DONE),
    "an agent that reports nothing": ("sleep(0.02); open('file', 'w')", Ending.DONE),
    "an exit right after the turn": ("say('Done.'); end(); os._exit(1)", Ending.DONE),
    "extensions": ("ask('_a/b'); ask('craft/drainMidTurnQueue'); send(method='a/b'); say('x')", Ending.DONE),
}


@pytest.mark.parametrize("case", ENDINGS)
async def test_only_the_tasks_own_failure_is_charged(agent, case):
    turn, ending = ENDINGS[case]
    result = await agent.run(turn)
    assert result.ending is ending, result.detail


async def test_a_stated_wait_is_passed_on(agent):
    assert (await agent.run("fail('Rate limit reached. Try again in 5 min')")).retry_after == 300


@pytest.mark.parametrize(
    ("status", "ending"), [("completed", Ending.BUSY), ("in_progress", Ending.TIMED_OUT)]
)
async def test_silence_is_charged_only_if_a_tool_hangs(agent, mock_clock, status, ending):
    has_called = trio.Event()

    async def let_the_time_pass():
        await has_called.wait()
        await trio.testing.wait_all_tasks_blocked(0.1)
        for _ in range(20):
            mock_clock.jump(1)
            await trio.testing.wait_all_tasks_blocked()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_the_time_pass)
        turn = f"tool(status={status!r}); hang()"
        result = await agent.run(turn, timeout=20, on_activity=lambda _: has_called.set())
    assert (result.ending, agent.methods[-1]) == (ending, "cancel")


async def test_a_stop_cancels_the_turn(agent):
    with trio.CancelScope() as scope:
        await agent.run("tool(); hang()", on_activity=lambda _: scope.cancel())
    assert agent.heard[-1] == {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "new"}}


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ("print('Oops \\x1b[2J', flush=True)", "no JSON-RPC message: Oops"),
        ("print('[' * 100_000, flush=True)", "no JSON-RPC message"),
        ("while True: os.write(1, b'x' * 65536)", "a line of more than 32 MB"),
        ("ask('fs/write_text_file')", "a method that Laneway does not offer: fs/write_text_file"),
        ("while True: send(id=1, method='_a')", "does not read the answers"),
        ("print('Out of luck', file=sys.stderr); os._exit(3)", "exited with 3 in mid-turn.\nOut of luck"),
        ("tool(); os._exit(0)", "exited with 0 in mid-turn"),
    ],
)
async def test_a_broken_agent_fails_with_its_cause_and_leaves_no_process(agent, tmp_path, turn, cause):
    daemon = "if not (child := os.fork()): os.setsid(); os.close(1); time.sleep(300)\n"
    result = await agent.run(
        f"{turn}\nsleep(300)", daemon + "open('pids', 'w').write(f'{child} {os.getpid()}')"
    )
    assert (result.ending, cause in result.detail, "\x1b" in result.detail) == (Ending.FAILED, True, False), (
        result
    )
    pids = {int(pid) for pid in (tmp_path / "lane/pids").read_text().split()}
    assert {each.info["status"] for each in psutil.process_iter(["status"]) if each.pid in pids} <= {"zombie"}


@pytest.mark.parametrize(
    ("start", "ending", "cause"),
    [
        ("print('Welcome!', flush=True)", Ending.DENIED, "Welcome!\nCheck that host_args"),
        ("sys.exit('error: unknown option --acp')", Ending.DENIED, "unknown option --acp"),
        ("send(id=receive()['id'], result={'protocolVersion': 2})", Ending.DENIED, "version 2"),
        ("errors['session/new'] = ('Log in', -32000)", Ending.DENIED, "Log in"),
        ("time.sleep(300)", Ending.UNEXPLAINED, "did not answer"),
    ],
)
async def test_an_agent_that_cannot_start_is_no_tasks_fault(agent, monkeypatch, start, ending, cause):
    if "sleep" in start:
        monkeypatch.setattr(acp_host, "GREETING_SECONDS", 0.05)
    result = await agent.run("", start)
    assert (result.ending, cause in result.detail) == (ending, True), result


_WORDS = "id method params result error update sessionUpdate content type text toolCall options kind status"
_WORDS += " tool_call agent_message_chunk session/update session/request_permission rawInput usage stopReason"
_WORD = st.sampled_from([*_WORDS.split(), "\ud800"])
_VALUES = st.recursive(
    st.none() | st.integers(-1, 4) | _WORD,
    lambda values: st.lists(values, max_size=2) | st.dictionaries(_WORD, values, max_size=4),
    max_leaves=8,
)
_UPDATE = st.fixed_dictionaries(
    {
        "sessionUpdate": st.sampled_from(
            ["tool_call", "tool_call_update", "agent_message_chunk", "usage_update"]
        )
    },
    optional=dict.fromkeys(["toolCallId", "kind", "status", "content", "rawInput", "cost", "_meta"], _VALUES),
)


@settings(max_examples=40)
@given(_UPDATE, _VALUES, st.sampled_from(["result", "error"]))
def test_no_message_raises(update, value, member):
    request = Request("", Path(), HostChoice("acp"), only_reads=True)
    conversation = Conversation(request, len, lambda event: readable(log_line(event).decode(), whole=True))
    for message in (
        {"id": 1, "result": {"protocolVersion": 1, "agentCapabilities": value}},
        {"id": 2, "result": {"sessionId": "s", "configOptions": value, "modes": value}},
        {"method": "session/update", "params": {"update": update}},
        {"id": 0, "method": "session/request_permission", "params": {"toolCall": update, "options": value}},
        {"id": 3, member: value},
        value,
        "no message",
    ):
        conversation.hear(json.dumps(message).encode() + b"\n")
    assert conversation.verdict


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (HostChoice("acp"), 'command in host_args.*"opencode", "acp"'),
        (HostChoice("acp", args=("qwen",)), '"qwen", "--acp"'),
        (HostChoice("kimi"), 'host = "acp", with host_args = ."kimi", "acp".'),
    ],
)
def test_a_wrong_choice_is_told_the_right_one(choice, message):
    with pytest.raises(InvalidChoice, match=message):
        check_choice(choice)


def test_known_agents_are_found_on_path(tmp_path):
    env = {"PATH": str(tmp_path)}
    for name in ("qwen", "pi"):
        (tmp_path / name).write_text("#!/bin/sh\necho 1.2\n")
        (tmp_path / name).chmod(0o755)
    found = [describe_installed(choice, env) for choice in installed_choices(env)]
    assert found == ["pi: 1.2", "acp, `qwen --acp`: 1.2"]
    with pytest.raises(HostUnavailable, match="`kimi acp`, which is not on PATH"):
        open_host(HostChoice("acp", args=("kimi acp",)), env)
