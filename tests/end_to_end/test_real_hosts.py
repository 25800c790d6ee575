"""The real agent programs, started by the real commands, with the mock as their model."""

import json
import re
import threading
from pathlib import Path

import pytest

from lanes.hosts.catalog import HOST_NAMES
from tests.support.mock_model import Reply
from tests.support.plans import write_intent
from tests.support.project import PATIENCE, SLUG
from tests.support.real_hosts import model_fixture, point_at  # noqa: F401

pytestmark = pytest.mark.extended
each_host = pytest.mark.parametrize("host", HOST_NAMES)

WRITE = Reply(command='echo "$LANEWAY_ATTEMPT" > "$LANEWAY_TASK_ID.txt"')
CLEAN = Reply('{"findings": []}')
FINDING = {
    "path": "a.txt",
    "line": 1,
    "severity": "major",
    "confidence": "high",
    "body": "The greeting is missing.",
    "trigger": "Reading a.txt",
    "caller_chain": ["a.txt"],
    "violated": "The goal",
    "acceptance_id": None,
}


@pytest.fixture(autouse=True)
def agents(project, model):
    project.env |= point_at(model, Path(project.env["HOME"]), project.env["PATH"])
    project.configure(review_angles=[])
    model.script = obliging
    yield
    assert project.processes() == []


def is_review(request):
    return "# Review of task" in request.prompt


def obliging(request):
    return CLEAN if is_review(request) else WRITE


def reviews(model):
    return [request for request in model.requests if is_review(request)]


def run(project, host, *flags):
    return project.run("--host", host, *flags, scripted=False)


def test_claude_code_edits_two_lanes_at_once(project, model):
    both_at_work = threading.Barrier(2, timeout=PATIENCE)

    def script(request):
        both_at_work.wait()
        return WRITE

    model.script = script
    project.add("a")
    project.add("b")
    ran = run(project, "claude-code", "--max-parallel", 2)
    assert ran.ending == (0, None)
    assert not both_at_work.broken
    assert project.files() == {"README.md", "a.txt", "b.txt"}
    assert ran.json["cost_usd"] == pytest.approx(0.0032)


@each_host
@pytest.mark.sample(extended=2)
def test_a_task_is_reworked_in_its_session_then_reviewed_and_landed(project, model, host):
    project.add(
        "a", checks=["grep -x 2 a.txt || { echo only $(cat a.txt) so far; exit 1; }"], risk="material"
    )
    ran = run(project, host)
    assert (ran.ending, ran["a"]["attempts"], project.read("a.txt")) == ((0, None), 2, "2")
    edits = [request for request in model.requests if not is_review(request)]
    assert [request.resumed for request in edits] == [False, False, True, True]
    assert "only 1 so far" in edits[-1].prompt
    [review] = reviews(model)
    assert not review.resumed
    assert "+2" in review.prompt
    assert ran["a"]["cost_usd"] == (None if host == "codex" else pytest.approx(5 * 0.0008))
    assert re.search(r"^> \w+: .*LANEWAY_ATTEMPT", project.laneway("logs", "a").stdout, re.MULTILINE)


@each_host
@pytest.mark.sample(extended=1)
def test_a_failed_login_stops_the_batch_and_charges_no_attempt(project, model, host):
    model.script = lambda request: Reply(status=401)
    project.add("a")
    project.add("b")
    ran = run(project, host, "--qa-failure-limit", 1)
    assert ran.ending == (3, "host_unavailable")
    assert "401" in ran.json["detail"]
    assert not any("# Task b" in request.prompt for request in model.requests)
    assert len(model.requests) < 6  # Left alone, Claude Code asks 11 times and Codex 6.
    assert project.run().outcomes == {"a": "committed", "b": "committed"}


@each_host
@pytest.mark.sample(extended=1)
def test_a_rate_limit_pauses_the_executor_and_the_reviewer(project, model, host):
    def script(request):
        # The limit lifts only for a second start of the program, so its own retries cannot get past it.
        logs = "review-*.log" if is_review(request) else "executor.log"
        return obliging(request) if len(list(project.state.rglob(logs))) > 1 else Reply(status=429)

    model.script = script
    project.add("a", risk="material")
    ran = run(project, host, "--qa-failure-limit", 1)
    assert (ran.ending, project.landed()) == ((0, None), ["a"])
    assert len(re.findall(r"(?:executor|reviewer) .* pauses .*429", ran.stderr)) == 2


def test_claude_codes_blocking_verdict_is_reworked_until_one_is_clean(project, model):
    blocking = Reply(json.dumps({"findings": [FINDING]}))
    model.script = lambda request: (
        blocking if is_review(request) and "\n+1" in request.prompt else obliging(request)
    )
    project.add("a", risk="material")
    ran = run(project, "claude-code")
    assert (ran.ending, project.read("a.txt"), len(reviews(model))) == ((0, None), "2", 2)
    assert any(FINDING["body"] in request.prompt for request in model.requests if not is_review(request))


@pytest.mark.parametrize(
    ("verdict", "reason", "detail"),
    [
        (json.dumps({"findings": [FINDING]}), "review_blocked", FINDING["body"]),
        ("Looks good to me!", "review_incomplete", "Looks good to me!"),
    ],
    ids=["blocking", "prose"],
)
def test_nothing_lands_without_a_clean_verdict_from_claude_code(project, model, verdict, reason, detail):
    model.script = lambda request: Reply(verdict)
    project.add("a", risk="material")
    ran = project.run("--reviewer-host", "claude-code", "--qa-failure-limit", 1)
    assert (ran.status, ran.outcomes, project.landed()) == (3, {"a": reason}, [])
    assert detail in ran["a"]["detail"]


def test_max_cost_starts_no_further_task(project):
    project.add("a")
    project.add("b")
    ran = run(project, "claude-code", "--max-cost", 0.001)
    assert (ran.ending, ran.outcomes) == ((4, "budget_reached"), {"a": "committed", "b": "pending"})
    assert "no cost" not in ran.stderr


def test_max_cost_warns_of_a_host_that_reports_none(project):
    project.add("a")
    ran = run(project, "codex", "--max-cost", 0.001)
    assert ran.ending == (0, None)
    assert "report no cost: codex" in ran.stderr


def test_a_task_names_its_own_host_model_and_effort(project, model):
    project.add("a")
    project.add("b", model="claude-sonnet-5", effort="max")
    project.add("c", host="pi", model="anthropic/claude-opus-5-5", effort="xhigh")
    project.add("d", host="codex", model="gpt-6-sol", effort="high")
    ran = run(project, "claude-code", "--model", "claude-opus-5", "--effort", "low")
    assert ran.ending == (0, None)
    asked = {(re.search(r"# Task (\w)", each.prompt)[1], each.model, each.effort) for each in model.requests}
    assert asked == {
        ("a", "claude-opus-5", "low"),
        ("b", "claude-sonnet-5", "max"),
        ("c", "claude-opus-5-5", "xhigh"),
        ("d", "gpt-6-sol", "high"),
    }


def test_a_v1_descriptor_runs_with_bun(project):
    descriptor = {
        "contract": "assurance_kernel/verification_descriptor/v1",
        "runner_id": "bun",
        "runner_version": "1.3.14",
        "argv": ["test", "tests/a.test.ts"],
        "cwd": ".",
        "timeout_ms": 120000,
        "max_output_bytes": 262144,
    }
    test = """import { expect, test } from "bun:test";
    test("second time lucky", async () => expect(await Bun.file("a.txt").text()).toBe("2\\n"));"""
    project.write({f"docs/initiatives/{SLUG}.md": "# Some work\n\n## S1: Write it\nTasks:\n- a\n"})
    write_intent(project.root, "a", descriptor)
    project.commit({"tests/a.test.ts": test})
    project.script("a", f'cat > "$FLAGS/prompt"; {WRITE.command}')
    ran = project.run()
    assert (ran.ending, project.read("a.txt")) == ((0, None), "2")
    assert "(fail) second time lucky" in (project.flags / "prompt").read_text()


@each_host
@pytest.mark.sample(extended=2)
def test_an_agent_writes_its_commit_message(project, model, host):
    model.script = lambda request: Reply(command='echo a > a.txt; echo "Add a" > "$LANEWAY_MESSAGE_FILE"')
    project.add("a")
    assert run(project, host, "--commit-subject", "{summary}").ending == (0, None)
    assert project.git("log", "-1", "--format=%s", f"imm-batch/{SLUG}") == "Add a"
