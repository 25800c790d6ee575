"""Secrets in what agents are asked and answer: from the user's `copy` files, or streamed in pieces."""

import json
import sys
from pathlib import Path

import pytest

from tests.end_to_end.test_confined_tools import STATE, use_agent
from tests.support import acp_agent
from tests.support.mock_model import Reply, serving_model

pytestmark = pytest.mark.preloaded
KEY, COPIED = "made-up-0123456789abcdefghij", "q8Zr41xLm0Tt93vbWe72"


def stored(project):
    return "".join(file.read_text("latin-1") for file in project.state.rglob("*") if file.is_file())


@pytest.mark.extended
def test_neither_a_question_nor_an_answer_is_shown_or_stored_with_a_secret(project):
    project.commit({".gitignore": "local.json\n"})
    project.write({"local.json": json.dumps({"password": COPIED})})
    project.env["SHOP_TOKEN"] = KEY
    project.configure(copy=["local.json"])
    project.add("a")
    project.run()
    reviewer = f"cat {project.root}/local.json"
    asked = project.laneway("ask", "a", f"Why {KEY}?", "--reviewer-command", reviewer)
    seen = asked.stdout + asked.stderr + stored(project)
    assert "$password" in asked.stdout and "Why $SHOP_TOKEN?" in seen
    assert KEY not in seen and COPIED not in seen


@pytest.mark.extended
def test_a_secret_that_is_streamed_letter_by_letter_is_masked_once_it_is_joined(project):
    finding = {"path": "a.txt", "severity": "minor", "confidence": "low", "body": "Uses KEY"}
    streams = f"say(*{json.dumps({'findings': [finding]})!r}.replace('KEY', os.environ['SHOP_TOKEN']))"
    agent = [sys.executable, "-IS", acp_agent.__file__]
    project.env["SHOP_TOKEN"] = KEY
    project.configure(
        host="acp",
        host_args=[*agent, f"Path('a.txt').touch(); {streams}"],
        reviewer_host="acp",
        reviewer_args=[*agent, streams],
        review_angles=["tests"],
    )
    project.add("a", risk="material")
    assert project.run(scripted=False).status == 0
    report, logs = project.laneway("report").stdout, project.laneway("logs", "a").stdout
    assert "Uses `$SHOP_TOKEN`" in report and "Uses $SHOP_TOKEN" in logs
    assert KEY not in report + logs + stored(project)


@pytest.mark.extended
@pytest.mark.parametrize("name", STATE)
@pytest.mark.sample(extended=2)
def test_no_piece_of_a_secret_that_a_real_agent_streams_is_stored(project, name):
    pieces = ["Zq8X", "Wv4K", "Jx7Q", "Yz2G", "Qj9V"]
    project.env["SHOP_TOKEN"], project.home = "".join(pieces), Path(project.env["HOME"])
    with serving_model() as model:
        model.script = lambda request: Reply(f"Use {''.join(pieces)}", command="touch a.txt")
        use_agent(project, name, model)
        project.add("a")
        assert project.run(scripted=False).status == 0
    assert "Use $SHOP_TOKEN" in project.laneway("logs", "a").stdout
    assert [piece for piece in pieces if piece in stored(project)] == []
