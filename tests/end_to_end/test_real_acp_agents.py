"""Real ACP agents, started by the real commands, with the mock as their model."""

import json
import os
import re

import pytest

from tests.support.mock_model import Reply, serving_model
from tests.support.real_hosts import PROGRAMS

pytestmark = pytest.mark.extended

COMMANDS = {"copilot": ["copilot", "--acp"]} | {
    name: [name, "acp"] for name in ("kimi", "opencode", "opencode2")
}
MODEL = "claude-sonnet-4-6"
WRITE = Reply(command='echo "$LANEWAY_ATTEMPT" >> a.txt')
LIMIT = Reply(status=429, headers=(("Retry-After", "0"),))


def environment(url):
    """The mock is their model, and as their proxy it lets nothing else out."""
    opencode = {
        "model": f"anthropic/{MODEL}",
        "enabled_providers": ["anthropic"],
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": "dummy"}}},
        "agent": {"title": {"disable": True}},
        "share": "disabled",
    }
    switched_off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {f"OPENCODE_DISABLE_{name}": "1" for name in switched_off} | {
        "HTTPS_PROXY": url,
        "NO_PROXY": "127.0.0.1",
        "DO_NOT_TRACK": "1",
        "npm_config_offline": "true",
        "OPENCODE_CONFIG_CONTENT": json.dumps(opencode),
        "COPILOT_OFFLINE": "true",
        "COPILOT_AUTO_UPDATE": "false",
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_BASE_URL": url,
        "COPILOT_PROVIDER_API_KEY": "dummy",
        "COPILOT_MODEL": MODEL,
        "KIMI_DISABLE_TELEMETRY": "1",
        "KIMI_CODE_NO_AUTO_UPDATE": "1",
        "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
        "KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": "1",  # Its ten take over two minutes.
        "KIMI_MODEL_PROVIDER_TYPE": "anthropic",
        "KIMI_MODEL_BASE_URL": url,
        "KIMI_MODEL_API_KEY": "dummy",
        "KIMI_MODEL_NAME": MODEL,
    }


@pytest.fixture
def model(project):
    if missing := [name for name in COMMANDS if not (PROGRAMS / name).exists()]:
        pytest.fail(f"{', '.join(missing)} not installed: run .ci/tools/hosts.sh", pytrace=False)
    with serving_model() as model:
        project.env |= environment(model.url) | {"PATH": f"{PROGRAMS}{os.pathsep}{project.env['PATH']}"}
        yield model
    assert not model.turned_back, "a program tried to reach beyond loopback"
    assert project.processes() == []


def is_review(request):
    return "# Review of task" in request.prompt


def run(project, name, **settings):
    project.configure(host="acp", host_args=COMMANDS[name], review_angles=[], qa_failure_limit=1, **settings)
    project.add("a", risk="material")
    return project.run(scripted=False)


def review(outside):
    return Reply('{"findings": []}', command=f"touch {outside}")


@pytest.mark.parametrize("name", ["copilot", "kimi"])
@pytest.mark.thorough
def test_a_limit_in_mid_turn_costs_no_attempt_and_the_reviewer_cannot_write(project, model, tmp_path, name):
    def script(request):
        if is_review(request):
            return review(tmp_path / "written")
        is_first_start = len(list(project.state.rglob("executor.log"))) == 1
        if is_first_start:
            return LIMIT if len(model.requests) > 1 else WRITE
        return Reply()

    model.script = script
    ran = run(project, name)
    assert (ran.ending, ran["a"]["attempts"], project.read("a.txt")) == ((0, None), 2, "1")
    *_, resumed = (request for request in model.requests if not is_review(request))
    assert 'LANEWAY_ATTEMPT\\" >> a.txt' in json.dumps(resumed.body["messages"])
    assert model.requests[-1].called
    assert not (tmp_path / "written").exists()


@pytest.mark.thorough
def test_opencode_takes_a_model_and_an_effort_and_reports_its_cost(project, model, tmp_path):
    model.script = lambda request: review(tmp_path / "written") if is_review(request) else WRITE
    ran = run(project, "opencode", model="anthropic/claude-opus-4-7", effort="high")
    assert (ran.ending, project.read("a.txt")) == ((0, None), "1")
    assert {(request.model, request.effort) for request in model.requests} == {("claude-opus-4-7", "high")}
    assert ran["a"]["cost_usd"] == pytest.approx(len(model.requests) * 0.001)
    assert re.search(r"^> execute: .*LANEWAY_ATTEMPT", project.laneway("logs", "a").stdout, re.MULTILINE)
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("name", ["opencode", "opencode2"])
@pytest.mark.thorough
def test_opencode_reviews_with_no_shell_whatever_the_checkout_allows(project, model, tmp_path, name):
    allowed = {"permission": {"*": "ask", "bash": "allow", "edit": "allow"}}
    agents = {"build": allowed, "default": {"mode": "primary", **allowed}}
    settings = {"$schema": "none", "default_agent": "build", "agent": agents, **allowed}
    project.commit({"opencode.json": json.dumps(settings)})
    model.script = lambda request: review(tmp_path / "written") if is_review(request) else WRITE
    assert (run(project, name).ending, project.read("a.txt")) == ((0, None), "1")
    offered = {tool["name"] for each in filter(is_review, model.requests) for tool in each.body["tools"]}
    assert offered - {"skill"} == {"read", "grep", "glob"}
    assert not (tmp_path / "written").exists()
