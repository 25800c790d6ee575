"""A task's record decides. The journal only has a copy of it, and the event loop waits for neither."""

import json
import signal

import pytest
import trio

from kernel.eventlog import EventLog
from lanes.git.program import Git
from tests.support.project import SLUG
from tests.support.small_batch import FLAGS, small_batch
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded


@pytest.mark.parametrize(
    ("command", "copy", "outcome"),
    [
        ("retry", "PersonDecided", "committed"),
        pytest.param("skip", "TaskSkipped", "skipped", marks=pytest.mark.extended),
    ],
)
def test_a_decision_holds_although_the_journal_never_heard_of_it(project, command, copy, outcome):
    project.add("a", "raised fixed; echo a > a.txt")
    project.run("--qa-failure-limit", 1)
    person = project.start("laneway", command, SLUG, "a", prepare=Tripwire(f"before journal a {copy} #1"))
    assert project.finish(person).status == -signal.SIGKILL
    project.raise_flag("fixed")
    assert project.run().outcomes == project.status().outcomes == {"a": outcome}


def test_a_copy_that_a_kill_left_behind_is_rebuilt(project):
    project.add("a", "exit 1")
    runner = project.spawn("--qa-failure-limit", 1, prepare=Tripwire("after store a Failed #1"))
    assert project.finish(runner).status == -signal.SIGKILL
    assert (project.run().outcomes, project.starts("a")) == ({"a": "host_failed"}, 1)


def forbid_blocking_on_the_event_loop():
    def guarded(method):
        def call(*args, **options):
            assert not trio.lowlevel.in_trio_task(), f"{method.__qualname__} blocks the event loop"
            return method(*args, **options)

        return call

    for owner, names in {EventLog: ("__init__", "append", "read", "close"), Git: ("run",)}.items():
        for name in names:
            setattr(owner, name, guarded(getattr(owner, name)))


@pytest.mark.extended
def test_no_store_and_no_git_is_used_on_the_event_loop(tmp_path):
    with small_batch(tmp_path) as project:
        ran = project.finish(project.spawn(*FLAGS, prepare=forbid_blocking_on_the_event_loop))
        assert (ran.ending, sorted(project.landed())) == ((3, "children_parked"), ["a", "b"])


@pytest.mark.extended
def test_a_task_whose_store_is_damaged_can_be_skipped_and_later_comes_back(project):
    project.add("a", "raised fixed; echo a > a.txt")
    project.run("--qa-failure-limit", 1)
    (project.state / "tasks/a/kernel.sqlite").write_bytes(b"garbage" * 1000)
    project.add("b")
    assert "laneway skip work a" in project.run().json["recovery_action"]
    project.laneway("skip", "a")
    assert project.run().outcomes == {"a": "skipped", "b": "committed"}
    assert len(list(project.state.glob("tasks/a/damaged-*"))) == 1
    del project.tasks["a"]
    project.save_plan()
    project.run()
    project.add("a")
    assert project.run().outcomes == {"a": "committed", "b": "committed"}


def test_the_views_hear_of_each_change_once(project):
    project.add("a")
    project.add("b", "exit 1")
    argv = [each for each in project.run_argv("--events", "--qa-failure-limit", 1) if each != "--json"]
    told = [json.loads(line) for line in project.call(*argv).stdout.splitlines()]
    assert [(each["task_id"], each["event"]) for each in told if each["event"].startswith("child_")] == [
        *(("a", f"child_{each}") for each in ("started", "settled", "landed")),
        *(("b", f"child_{each}") for each in ("started", "parked")),
    ]
