import pytest
from mcp import Client

from coordinator.mcp.server import Server
from tests.support.project import SLUG
from tests.support.reviewers import objects

pytestmark = [pytest.mark.extended, pytest.mark.preloaded]


async def test_only_the_reviewer_that_the_user_authorized_is_asked(project, monkeypatch):
    project.add("a")
    project.configure(reviewer_command=f'[ "$LANEWAY_OPINION" = ask ] && echo Because. || {objects()}')
    project.run()
    monkeypatch.chdir(project.root)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    question = {"slug": SLUG, "task": "a", "question": "Why?"}
    async with Client(Server()) as client:
        assert (await client.call_tool("ask", question)).structured_content["answer"] == "Because."
        [finding] = (await client.call_tool("review", {"slug": SLUG})).structured_content["findings"]
        assert finding["task_id"] == "a"
        project.configure(reviewer_command='touch "$FLAGS/ran"')
        assert (await client.call_tool("ask", question)).structured_content["reason"] == "not_authorized"
    assert not (project.flags / "ran").exists()
