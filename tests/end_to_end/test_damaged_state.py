"""Stores that are damaged, missing or too new, and disks that are full."""

import contextlib
import os
import shlex
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cases import extended
from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded

JOURNAL, STORE = "journal.sqlite", "tasks/b/kernel.sqlite"


def one_landed_one_parked(project):
    project.add("a")
    project.add("b", "echo work >> b.txt", checks=[project.shell("raised fixed")])
    ran = project.run("--qa-failure-limit", 1)
    assert ran.outcomes == {"a": "committed", "b": "qa_failed"}
    project.laneway("retry", "b")
    return ran


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("store", "damage", "words"),
    [
        (JOURNAL, lambda path: path.write_bytes(b"garbage" * 1000), "is damaged"),
        extended(JOURNAL, lambda path: os.truncate(path, path.stat().st_size // 2), "is damaged"),
        (JOURNAL, lambda path: execute(path, "PRAGMA user_version = 99"), "Upgrade Laneway"),
        extended(STORE, lambda path: os.truncate(path, 0), "is empty"),
        extended(STORE, lambda path: execute(path, "PRAGMA user_version = 99"), "Upgrade Laneway"),
        (STORE, Path.unlink, "has gone"),
    ],
)
@pytest.mark.sample(plain=1)
def test_a_store_that_cannot_be_trusted_stops_the_batch(project, store, damage, words):
    head = one_landed_one_parked(project).json["head"]
    damage(project.state / store)
    ran = project.run()
    assert ran.ending == (1, "state_corrupt")
    assert str(project.state / store) in ran.json["detail"]
    assert words in ran.json["detail"] + ran.json["recovery_action"]
    assert "laneway abandon work" in ran.json["recovery_action"]
    assert (project.git("rev-parse", BRANCH), project.starts("b")) == (head, 1)


@pytest.mark.extended
def test_abandon_says_how_to_carry_on_and_no_file_of_a_lane_is_lost(project):
    lane = Path(one_landed_one_parked(project)["b"]["lane"])
    (lane / "b.txt").write_text("a person's evening\n")
    (project.state / JOURNAL).write_bytes(b"garbage" * 1000)
    assert project.status().ending == (1, "state_corrupt")
    carry_on = project.laneway("abandon").stdout.rpartition("first run: ")[2]
    assert project.call(*shlex.split(carry_on)).status == 0
    project.raise_flag("fixed")
    assert (project.run().status, project.landed(), project.starts("a")) == (0, ["a", "b"], 1)
    [pin] = project.git("for-each-ref", "--format=%(refname)", "refs/laneway/work/b/*-before-restore").split()
    assert project.git("show", f"{pin}:b.txt") == "a person's evening"


@pytest.mark.extended
def test_without_its_journal_a_batch_resumes_from_git_and_still_hears_people(project):
    one_landed_one_parked(project)
    assert project.run().outcomes["b"] == "qa_failed"
    (project.state / JOURNAL).unlink()
    assert project.run().outcomes == {"a": "committed", "b": "qa_failed"}
    project.laneway("retry", "b")
    project.raise_flag("fixed")
    assert (project.run().status, project.starts("a")) == (0, 1)
    assert project.read("b.txt").split() == ["work"] * 3


def test_a_lock_that_a_killed_git_left_is_cleared(project):
    project.add("a", "if raised busy; then echo > a.txt; else raise busy; sleep 600; fi")
    runner = project.spawn()
    project.wait_for("busy")
    runner.kill()
    project.finish(runner)
    for name in (f"refs/heads/{BRANCH}", "refs/heads/imm-lane/work/a", "worktrees/a/laneway-index"):
        (project.root / ".git" / f"{name}.lock").touch()
    assert project.run().status == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_what_setup_made_just_as_the_disk_filled_up_is_not_taken_for_the_agents(project):
    draft = project.root / ".git/worktrees/a/laneway-inventory.new"
    project.configure(
        setup=project.shell(f"echo > installed; raised freed || ln -s /dev/full {draft}"), confine=False
    )
    project.add("a")
    assert project.run().ending == (1, "io_error")
    draft.unlink()
    project.raise_flag("freed")
    assert project.run().outcomes == {"a": "committed"}


@pytest.mark.extended
@pytest.mark.parametrize("disk", ["repository", "lanes"])
@pytest.mark.thorough
def test_a_full_disk_stops_the_batch_resumably_and_blames_no_child(tmp_path, disk, request):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    argv = [*namespace, sys.executable, "-m", "tests.support.full_disk", tmp_path, disk, "4"]
    done = subprocess.run(argv, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    assert int(done.stdout) >= 2, "the disk was meant to stop most of these runs"
