"""The Python API, used as a program would use it."""

import pytest
import trio

from coordinator import api
from tests.support.project import SLUG


def test_the_public_names_are_these():
    """Each is a promise to programs. Add to the list with care, and never take from it."""
    assert set(api.__all__) == {
        *("run_batch", "status", "retry", "approve", "skip", "stop", "abandon"),
        *("Settings", "Report", "ChildReport", "Handoff", "Abandoned", "Refusal"),
        *("tell", "tell_all", "take", "Taken", "AgentReport", "apply", "sync", "drop", "revise"),
        *("State", "Reason", "ChildState", "Cause"),
    }


@pytest.mark.extended
async def test_a_cancelled_run_is_resumed_and_its_events_are_heard(project, monkeypatch):
    monkeypatch.setenv("FLAGS", str(project.flags))
    project.add("a", "if raised once; then echo a > a.txt; else raise once; sleep 600; fi")
    settings = api.Settings(host_command=project.host_command, lanes_dir=str(project.lanes))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: api.run_batch(SLUG, settings, cwd=project.root, yes=True))
        await trio.to_thread.run_sync(project.wait_for, "once")
        assert api.status(SLUG, cwd=project.root).state is api.State.RUNNING
        nursery.cancel_scope.cancel()

    assert api.status(SLUG, cwd=project.root).state is api.State.INTERRUPTED
    assert project.processes() == []
    heard = []
    report = await api.run_batch(SLUG, cwd=project.root, on_event=lambda entry, _: heard.append(entry.event))
    assert (report.state, report.exit_status) == (api.State.COMPLETED, 0)
    assert [(child.state, child.attempts) for child in report.children] == [(api.ChildState.COMMITTED, 2)]
    assert [type(event).__name__ for event in (heard[0], heard[-1])] == ["RunStarted", "RunEnded"]

    assert report.recovery_action is None
    project.git("merge", "--quiet", report.branch)
    assert (await api.run_batch(SLUG, cwd=project.root)).recovery_action == f"laneway clean {SLUG}"
