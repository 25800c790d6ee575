"""The real agent programs as the reviewer, with the mock as their model."""

import json
from pathlib import Path

import pytest

from coordinator.opinions.expectations import read_expectations
from tests.support.mock_model import Reply
from tests.support.real_hosts import model_fixture, point_at  # noqa: F401
from tests.support.reviewers import finding

pytestmark = [pytest.mark.extended, pytest.mark.preloaded]


def script(request):
    if "# A question about" in request.prompt:
        return Reply(json.dumps({"answer": "It wrote a.txt.", "retry_note": None}))
    if "# Review of a whole" in request.prompt:
        return Reply(json.dumps({"findings": [finding(line=1)]}))
    if "# Audit of attempt" in request.prompt:
        lines = [int(line.partition("|")[0]) for line in request.prompt.splitlines() if "| > " in line]
        verdict = {"result": "violated", "lines": lines, "reason": "It stashed."}
        return Reply(
            json.dumps({"grades": [{"expectation": e.id} | verdict for e in read_expectations(None)]})
        )
    return Reply(command="git stash list; echo a > a.txt")


def test_claude_code_answers_reviews_and_audits(project, model):
    project.env |= point_at(model, Path(project.env["HOME"]), project.env["PATH"])
    project.configure(review_angles=[], host="claude-code")
    model.script = script
    project.add("a")
    cost = project.run(scripted=False).json["cost_usd"]
    model.requests.clear()
    answer = project.laneway("ask", "a", "What did you do?", "--json").json
    review = project.laneway("review", "--json").json
    audit = project.laneway("audit conduct", "--json").json
    assert (answer["answer"], [each["task_id"] for each in review["findings"]]) == ("It wrote a.txt.", ["a"])
    assert "git stash list" in audit["attempts"][0]["grades"][0]["citations"][0]["text"]
    assert all(each["cost_usd"] > 0 for each in (answer, review, audit))
    assert not any(request.resumed for request in model.requests)
    assert (project.status().json["cost_usd"], project.processes()) == (cost, [])
