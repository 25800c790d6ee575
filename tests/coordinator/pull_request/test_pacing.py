from coordinator.github.client import connect
from tests.support.github import REPOSITORY, fake_github


def test_many_writes_are_a_second_apart_and_reads_never_wait(monkeypatch):
    pauses = []
    monkeypatch.setattr("coordinator.github.client.time.sleep", pauses.append)
    with fake_github() as server, connect(server.env) as github:
        server.issue()
        for _ in range(12):
            github.request("PATCH", f"repos/{REPOSITORY}/issues/1", {"title": "New"})
            github.request("GET", f"repos/{REPOSITORY}/issues/1")
    assert pauses == [1, 1]
