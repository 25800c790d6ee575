"""A batch that an earlier release stored opens whole and carries on, even after a kill."""

import signal
import sqlite3
from contextlib import closing

import pytest

from tests.support.released_batch import KILLED_REBUILDS, unpack
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded


def events_in(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone(), db.execute("SELECT * FROM events").fetchall()


def test_status_shows_it_as_it_was_and_keeps_a_backup(project):
    unpack(project)
    assert project.status().outcomes == {
        **dict.fromkeys(["landed", "landing"], "committed"),
        **dict.fromkeys(["asks", "retried", "waits", "objected"], "pending"),
        **dict.fromkeys(["skipped", "critical"], "skipped"),
        "fails": "host_failed",
        "working": "enrolled",
    }
    (objected,) = project.laneway("finding list", "--json").json["children"]
    assert [each["waived"] for each in objected["findings"]] == [True]
    assert events_in(project.state / "journal.format-1.sqlite")[0] == (1,)


@pytest.mark.parametrize(
    "kill",
    [
        "after store critical Decided #1",
        *(
            pytest.param(each, marks=pytest.mark.extended)
            for each in (None, "after store asks Decided #1", "before store working Started #1")
        ),
    ],
)
@pytest.mark.sample(extended=2)
def test_it_carries_on_with_every_decision_taken_once(project, kill):
    unpack(project)
    old = {path: events_in(path) for path in project.state.rglob("*.sqlite")}
    project.raise_flag("fixed")
    if kill:
        runner = project.start("laneway", "run", "work", prepare=Tripwire(kill))
        assert project.finish(runner).status == -signal.SIGKILL
    project.laneway("retry", "critical")
    ran = project.run("--max-parallel", 3, yes=False, scripted=False)
    # The approval held, so the critical task ran and met the reviewer. The waiver held for the other.
    left = {"fails": "host_failed", "skipped": "skipped", "critical": "review_blocked"}
    assert {task_id: each for task_id, each in ran.outcomes.items() if each != "committed"} == left
    assert sorted(project.landed()) == sorted(ran.outcomes.keys() - left)
    assert [project.read(f"{each}.txt") for each in ("landing", "objected")] == ["landing 1", "objected 1"]
    assert (project.state / "tasks/asks/attempt-2/prompt.md").read_text().count("Use teal.") == 1
    assert project.laneway("audit verify").status == 0
    assert {path: events_in(path.with_suffix(".format-1.sqlite")) for path in old} == old


@pytest.mark.extended
def test_stores_that_it_no_longer_needs_may_be_damaged(project):
    unpack(project)
    (project.state / "tasks/landed/kernel.sqlite").write_bytes(b"garbage" * 1000)
    (project.state / "tasks/skipped/kernel.sqlite").unlink()
    assert project.laneway("skip", "fails").status == 0
    assert project.run("--max-children", 0, yes=False, scripted=False).ending == (4, "budget_reached")


@pytest.mark.parametrize("name", KILLED_REBUILDS)
@pytest.mark.sample(plain=1)
def test_a_rebuild_that_format_2_was_killed_in_is_finished(project, name):
    unpack(project, name)
    assert project.status().json["state"] == "interrupted"
    assert events_in(project.state / "journal.sqlite")[0] == (2,)
    ran = project.run(yes=False, scripted=False)
    assert (ran.status, project.landed()) == (0, ["first", "revised", "last"]), ran.json["detail"]
    assert project.files() == {"README.md", "news.txt", "mine.txt", "first.txt", "revised.txt", "last.txt"}
    assert [project.read(f"{task_id}.txt").split() for task_id in ("first", "revised")] == [["1"], ["1", "2"]]
    assert project.laneway("audit verify").status == 0
    assert events_in(project.state / "journal.format-2.sqlite")[0] == (2,)
