"""A task passes between real agent programs, and from one to a person. The mock is their model."""

import shlex
from pathlib import Path

import pytest

from tests.support.mock_model import Reply
from tests.support.project import eventually
from tests.support.real_hosts import model_fixture, point_at  # noqa: F401

pytestmark = [pytest.mark.extended, pytest.mark.preloaded]
WRITE = Reply(command='echo done > "$LANEWAY_TASK_ID.txt"')


@pytest.fixture(autouse=True)
def agents(project, model):
    project.env |= point_at(model, Path(project.env["HOME"]), project.env["PATH"])
    yield
    assert project.processes() == []


def test_codex_stands_in_while_claude_code_is_limited_and_claude_code_returns(project, model):
    def script(request):
        if "messages" not in request.body:
            # Codex is still at its task when the limit lifts.
            eventually(lambda: not any(each["limited_until"] for each in project.status().json["agents"]))
        elif "# Task a" in request.prompt:
            return Reply(status=429, error="Usage limit reached. Try again in 3 seconds.")
        return WRITE

    model.script = script
    project.configure(host="claude-code", fallback=[{"host": "codex"}], qa_failure_limit=1)
    project.add("a")
    project.add("b", blocked_by=["a"])
    ran = project.run(scripted=False)
    assert (ran.ending, ran["a"]["agent"], ran["b"]["agent"]) == ((0, None), "fallback 1", "executor")
    assert "executor (claude-code) pauses for 3.0s" in ran.stderr
    figures = [(each["program"], each["landed"], each["attempts"]) for each in ran.json["agents"]]
    assert figures == [("claude-code", 1, 2), ("codex", 1, 1)]
    assert not any(request.resumed for request in model.requests)


@pytest.mark.parametrize("host", ["claude-code", "pi", "codex"])
@pytest.mark.sample(extended=1)
def test_tell_and_take_keep_the_conversation_of_an_attempt_that_they_cut_short(project, model, host):
    def hold(_):
        eventually(lambda: not project.processes())
        return Reply()

    busy = Reply(command=f"echo > a.txt; touch {shlex.quote(str(project.flags))}/begun; sleep 300")
    model.script = lambda request: hold(request) if "Use teal." in request.prompt else busy
    project.configure(host=host)
    project.add("a")
    runner = project.start(*project.run_argv(scripted=False))
    project.wait_for("begun")
    project.laneway("tell", "a", "Use teal.")
    told = eventually(lambda: [each for each in model.requests if "Use teal." in each.prompt])[0]
    assert "sleep 300" in str(told.body), "it does not remember its first attempt"
    conversation = project.laneway("take", "a", "--json").json["conversation"]
    assert project.finish(runner).outcomes == {"a": "taken"}
    first_log = next(project.state.rglob("attempt-1/executor.log")).read_text()
    assert f'"{conversation[2]}"' in first_log
