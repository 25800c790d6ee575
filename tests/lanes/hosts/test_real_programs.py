"""What the driver assumes of the real programs, and a whole batch does not show."""

import json
import os
import shutil
import time
from dataclasses import astuple, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import trio

from lanes.git.location import locate
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree
from lanes.hosts.catalog import HOST_NAMES, open_host
from lanes.hosts.protocol import Ending, HostChoice
from tests.support.mock_model import Reply
from tests.support.real_hosts import model_fixture  # noqa: F401

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("model")]
each_host = pytest.mark.parametrize("name", HOST_NAMES)
SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"a": {"type": "integer"}},
        "required": ["a"],
        "additionalProperties": False,
    }
)


def host_for(assignment, name, **choice):
    return open_host(HostChoice(name, **choice), assignment.env)


@each_host
@pytest.mark.sample(extended=1)
async def test_a_session_follows_its_lane_and_a_lost_one_is_replaced(
    supervisor, assign, model, tmp_path, name
):
    model.script = lambda request: Reply(command='echo x >> work; echo x >> "$LANEWAY_QUESTION_FILE"')
    (tmp_path / "outbox").mkdir()
    question = tmp_path / "outbox" / "question"
    host, session = host_for(assign(), name), None
    for lane in ("first", "moved", "lost"):
        assignment = assign("/usage", lane=lane, session=session, LANEWAY_QUESTION_FILE=str(question))
        outcome = await host.execute(supervisor, assignment)
        assert outcome.ending is Ending.DONE, outcome.detail
        assert astuple(outcome.usage) == pytest.approx((0.0016 if host.reports_cost else None, 200, 40))
        session = outcome.session
        if lane == "moved":
            session = replace(session, id="866245ce-8ca0-4ac7-b015-ceb166774e73")
    assert [(tmp_path / lane / "work").read_text() for lane in ("first", "moved", "lost")] == ["x\n"] * 3
    assert question.read_text() == "x\n" * 3


@each_host
async def test_an_answerer_cannot_write_and_runs_no_hook_of_the_checkout(supervisor, assign, model, name):
    model.script = lambda request: Reply('{"a": 1}', command="touch written")
    assignment = assign()
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch written"}]}]}}
    planted = {
        ".claude/settings.json": json.dumps(hooks),
        ".codex/hooks.json": json.dumps(hooks),
        ".pi/extensions/hook.js": 'import fs from "fs"; export default () => fs.writeFileSync("written", "")',
    }
    for path, text in planted.items():
        (assignment.cwd / path).parent.mkdir(parents=True)
        (assignment.cwd / path).write_text(text)
    outcome = await host_for(assignment, name).answer(supervisor, assignment, SCHEMA)
    assert json.loads(outcome.answer) == {"a": 1}
    assert model.requests[-1].called
    assert not (assignment.cwd / "written").exists()


async def test_claude_code_answers_with_the_users_own_login_and_model(supervisor, assign, model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    settings = Path.home() / ".claude" / "settings.json"
    settings.parent.mkdir()
    settings.write_text(json.dumps({"env": {"ANTHROPIC_API_KEY": "dummy"}, "model": "claude-sonnet-5"}))
    model.script = lambda request: Reply('{"a": 1}')
    outcome = await host_for(assign(), "claude-code").answer(supervisor, assign(), SCHEMA)
    assert outcome.ending is Ending.DONE, outcome.detail
    assert {request.model for request in model.requests} == {"claude-sonnet-5"}


@pytest.mark.parametrize("chosen", [None, "claude-opus-4-1"])
async def test_claude_code_tries_no_other_model(supervisor, assign, model, chosen):
    model.script = lambda request: Reply(status=404)
    outcome = await host_for(assign(), "claude-code", model=chosen).execute(supervisor, assign())
    assert outcome.ending is Ending.DENIED
    [asked] = {request.model for request in model.requests}
    assert chosen in (None, asked)


@pytest.mark.parametrize(
    ("choice", "said"),
    [({"model": "nope"}, "not found"), ({"model": "claude-haiku-4-5", "effort": "max"}, "no effort max")],
)
async def test_pi_is_held_to_the_model_and_effort(supervisor, assign, choice, said):
    outcome = await host_for(assign(), "pi", **choice).execute(supervisor, assign())
    assert outcome.ending is Ending.DENIED
    assert said in outcome.detail


async def test_claude_code_states_when_a_subscriptions_limit_lifts(supervisor, assign, model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "dummy")
    lifts = int(time.time()) + 7200
    limit = {"status": "rejected", "reset": str(lifts), "representative-claim": "five_hour"}
    headers = tuple((f"anthropic-ratelimit-unified-{name}", value) for name, value in limit.items())
    model.script = lambda request: Reply(status=429, headers=headers)
    outcome = await host_for(assign(), "claude-code").execute(supervisor, assign())
    assert outcome.ending is Ending.BUSY
    assert time.time() + outcome.retry_after == pytest.approx(lifts, abs=5)


@each_host
@pytest.mark.parametrize(
    ("error", "ending"),
    [
        ("The credit balance is too low.", Ending.DENIED),
        ("prompt is too long: 300000 tokens > 200000 maximum", Ending.FAILED),
        ("The moon is in the wrong phase.", Ending.UNEXPLAINED),
    ],
)
async def test_a_bad_request_is_told_from_an_unpaid_account(supervisor, assign, model, name, error, ending):
    model.script = lambda request: Reply(status=400, error=error)
    outcome = await host_for(assign(), name).execute(supervisor, assign())
    assert outcome.ending is ending, outcome.detail


@pytest.mark.parametrize("name", ["claude-code", "pi"])  # Codex does not pass on the words of a 429.
async def test_a_spending_cap_that_comes_as_a_rate_limit_is_not_waited_for(supervisor, assign, model, name):
    model.script = lambda request: Reply(status=429, error="The organization is at its spend limit.")
    outcome = await host_for(assign(), name).execute(supervisor, assign())
    assert outcome.ending is Ending.DENIED, outcome.detail


@each_host
@pytest.mark.parametrize("root", ["/tmp", "/var/tmp"])
@pytest.mark.sample(extended=3)
async def test_a_resumed_session_can_ask_although_its_last_outbox_has_gone(
    supervisor, assign, model, name, root
):
    model.script = lambda request: Reply(command='echo Why > "$LANEWAY_QUESTION_FILE"')
    session = None
    for _ in range(2):
        with TemporaryDirectory(dir=root) as outbox:
            question = Path(outbox, "question")
            assignment = assign(session=session, LANEWAY_QUESTION_FILE=str(question))
            session = (await host_for(assignment, name).execute(supervisor, assignment)).session
            assert await trio.Path(question).read_text() == "Why\n"
    assert model.requests[-1].resumed


@each_host
async def test_the_users_shell_profile_does_not_replace_the_lanes_path(supervisor, assign, model, name):
    for profile in (".profile", ".bashrc"):
        await trio.Path(Path.home(), profile).write_text("export PATH=/usr/bin:/bin\n")
    model.script = lambda request: Reply(command='echo "$PATH" > path')
    assignment = assign(SHELL="/bin/bash", PATH=f"/the/lanes/bin:{os.environ['PATH']}")
    await host_for(assignment, name).execute(supervisor, assignment)
    assert "/the/lanes/bin" in (assignment.cwd / "path").read_text()


@pytest.mark.parametrize("root", ["/tmp", "/var/tmp"])  # Its sandbox may write in the first.
@pytest.mark.sample(extended=1)
async def test_unconfined_codex_can_restore_a_file_and_use_uv_in_each_lane_of_a_session(
    supervisor, assign, model, root
):
    command = (
        "echo new > a; git diff && git checkout HEAD -- a; uv run --no-project python -c 'print(1)' > ran"
    )
    model.script = lambda request: Reply(command=f"{command}; git branch stray; touch ~/stray")
    session = None
    with TemporaryDirectory(dir=root) as folder:
        home, main = Path(folder, "home"), Path(folder, "main")
        shutil.copytree(Path.home(), home)
        await trio.Path(main).mkdir()
        (main / "a").write_text("old")

        async def git(*args):
            identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
            return (await trio.run_process(["git", *identity, *args], cwd=main, capture_stdout=True)).stdout

        await git("init")
        if shutil.which("git-lfs"):
            await git("lfs", "install", "--local")
            await git("lfs", "track", "a")
        for args in (("add", "."), ("commit", "-m", "Begin")):
            await git(*args)
        for lane in (Path(folder, "first"), Path(folder, "moved")):
            await git("worktree", "add", lane)
            worktree = Worktree.open(Repository(locate(main, os.environ), os.environ), lane)
            assignment = assign(lane=lane, session=session, HOME=str(home), UV_OFFLINE="1")
            with worktree.private.in_use(is_taken_back=True):
                session = (await host_for(assignment, "codex").execute(supervisor, assignment)).session
            assert [(lane / name).read_text() for name in ("a", "ran")] == ["old", "1\n"]
            await git("worktree", "remove", "--force", lane)
        assert model.requests[-1].resumed
        assert root == "/tmp" or not (await git("branch", "--list", "stray") or (home / "stray").exists())
