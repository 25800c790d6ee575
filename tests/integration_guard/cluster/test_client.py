"""The coordinator's end, and what is refused before any cluster is asked. Ray is never started here."""

import socket
import sys

import pytest
import trio

from coordinator.api import Reason, Refusal, Settings, State, run_batch
from coordinator.preparation import preflight
from integration_guard.cluster import client

# In place of the driver, a script with the same pipe. It finds the cluster ready, and then does as told.
STAND_IN = """
import sys, time
from multiprocessing.connection import Connection
from integration_guard.cluster.pipe import Heartbeat
pipe = Connection(0)
pipe.recv()
print("Ray's chatter", flush=True)
"""


@pytest.fixture
def address():
    """Something listens there, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.setenv("FLAGS", str(project.flags))
    monkeypatch.setattr(client, "DRIVER", ("false",))
    monkeypatch.setattr(preflight, "find_spec", lambda name: name)  # The stand-ins need no Ray.
    project.add("a")

    def run(**flags):
        settings = Settings(host_command=project.host_command, lanes_dir=str(project.lanes), **flags)
        return trio.run(lambda: run_batch("work", settings, cwd=project.root, yes=True))

    return run


@pytest.mark.extended
def test_an_address_where_nothing_listens_stops_the_batch_and_local_takes_it_back(project, run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for report in (run(check_cluster=address), run()):
            assert (report.state, report.reason) == (State.NEEDS_HUMAN, Reason.CLUSTER_UNAVAILABLE)
            assert f"Nothing answers at {address}" in report.detail
            assert "--check-cluster local" in report.recovery_action
    assert project.starts("a") == 0
    assert run(check_cluster="local").state is State.COMPLETED


@pytest.mark.parametrize(
    ("script", "starting_seconds", "wait", "detail", "starts"),
    [
        ("time.sleep(999)", 0, 0.3, "has not answered for 0.3 s", 0),
        ("pipe.send(Heartbeat()); time.sleep(999)", 60, 0.3, "has not answered for 0.3 s", 1),
        ("pipe.send(Heartbeat()); pipe.recv()", 60, 60, "can no longer be reached", 1),
    ],
    ids=["silent from the start", "silent midway", "gone midway"],
)
@pytest.mark.sample(plain=1)
def test_a_driver_that_hangs_or_dies_is_no_verdict(
    project, run, address, monkeypatch, capfd, script, starting_seconds, wait, detail, starts
):
    monkeypatch.setattr(client, "DRIVER", (sys.executable, "-c", STAND_IN + script))
    monkeypatch.setattr(client, "STARTING_SECONDS", starting_seconds)

    report = run(check_cluster=address, cluster_wait=wait, qa_failure_limit=1)

    assert report.reason is Reason.CLUSTER_UNAVAILABLE
    assert detail in report.detail
    assert (project.starts("a"), report.children[0].reason, project.landed()) == (starts, None, [])
    assert capfd.readouterr() == ("", "")
    assert not project.processes()


def test_what_cannot_or_may_not_go_to_a_cluster_is_refused_with_nothing_written(
    project, run, address, monkeypatch
):
    def refusal(**flags):
        with pytest.raises(Refusal) as caught:
            run(**{"check_cluster": address, **flags})
        assert caught.value.state is State.REJECTED
        assert not project.state.exists()
        return caught.value.detail

    assert "HOST:PORT, not auto" in refusal(check_cluster="auto")
    project.write({".env": "KEY=1\n"})
    assert "would leave this machine: .env" in refusal(copy=(".env",))
    project.commit({"art/.gitattributes": "*.psd filter=lfs -text\n"})
    assert "Git LFS (art/.gitattributes)" in refusal()
    monkeypatch.setattr(preflight, "find_spec", lambda name: None)
    assert "needs Ray" in refusal()


@pytest.mark.extended
def test_a_run_without_the_flag_never_imports_ray(project):
    project.add("a")
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"

    ran = project.run()

    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.status == 0
    assert "trio" in imported
    assert "ray" not in imported
