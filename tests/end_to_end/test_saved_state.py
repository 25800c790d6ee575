"""`laneway state`: a batch moves to a fresh clone at another path, and nothing of the old machine is left."""

import shutil

import pytest

from tests.support.forge import colleague_pushes, published
from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded


@pytest.fixture
def forge(project):
    with published(project) as forge:
        yield forge


def move(project, forge):
    file, old = project.folder / "state.zip", project.root
    assert project.laneway("state save", file).status == 0
    project.root = old.with_name(f"{old.name}-next")
    project.git("clone", "--quiet", "--no-local", forge.remote, project.root, cwd=project.folder)
    shutil.copytree(old / "docs", project.root / "docs")
    shutil.rmtree(old)
    shutil.rmtree(project.lanes, ignore_errors=True)
    project.lanes = project.lanes.with_name(f"{project.lanes.name}-next")
    return project.laneway("state restore", file)


@pytest.mark.extended
def test_parked_work_notes_and_approvals_reach_a_fresh_clone(project, forge):
    project.commit({"unpushed.txt": "Only here.\n"})
    project.add("done")
    ask = 'echo half > asks.txt; echo "Which colour?" > "$LANEWAY_QUESTION_FILE"'
    project.add("asks", f'if grep -q "In teal."; then echo teal >> asks.txt; else {ask}; fi')
    project.add("risky", risk="critical")
    project.add("unwanted", "exit 1")
    review = ("--reviewer-command", """echo '{"findings": []}'""")
    first = project.run("--qa-failure-limit", 1, *review)
    assert first.outcomes == {
        "done": "committed",
        "asks": "question",
        "risky": "critical_risk",
        "unwanted": "host_failed",
    }
    project.laneway("retry", "asks", "--note", "In teal.")
    project.laneway("approve", "risky")
    project.laneway("skip", "unwanted")

    assert move(project, forge).status == 0
    second = project.run(yes=False)
    assert (second.status, second.json["batch_id"]) == (0, first.json["batch_id"]), second.stderr
    assert (sorted(project.landed()), project.read("asks.txt")) == (["asks", "done", "risky"], "half\nteal")
    assert [project.starts(name) for name in ("done", "asks", "unwanted")] == [1, 2, 1]
    assert project.laneway("logs", "unwanted").status == project.laneway("audit verify").status == 0
    assert project.call("git", "fsck", "--connectivity-only").status == 0


@pytest.mark.extended
def test_the_lease_and_an_unfinished_rebuild_move_too(project, forge):
    project.add("a")
    project.add("b", blocked_by=["a"])
    project.run()
    project.laneway("pr")
    colleague_pushes(project, BRANCH, {"note.txt": "mine\n"})
    project.laneway("revise", "a", "--note", "Again.")
    assert move(project, forge).stderr == ""
    assert (project.run().status, project.starts("a"), project.read("note.txt")) == (0, 2, "mine")
    assert (move(project, forge).stderr, project.laneway("pr").status) == ("", 0)

    project.laneway("drop", "b", "--run")
    theirs = colleague_pushes(project, BRANCH, {"more.txt": "mine\n"})
    assert "does not build on the saved batch" in move(project, forge).stderr
    assert (project.landed(), project.laneway("pr").status, forge.head) == (["a"], 3, theirs)


@pytest.mark.extended
def test_what_cannot_be_restored_is_refused_with_its_cause(project, forge):
    project.add("a")
    project.run()
    file = project.folder / "state.zip"
    project.laneway("state save", file)
    assert "has a batch work already" in project.laneway("state restore", file).stderr
    assert "no-folder" in project.laneway("state save", "no-folder/state.zip").stderr
    project.root = project.folder / "clone"
    project.git("clone", "--quiet", "--no-local", forge.remote, project.root, cwd=project.folder)
    (project.folder / "cut.zip").write_bytes(file.read_bytes()[:-100])
    assert "damaged" in project.laneway("state restore", project.folder / "cut.zip").stderr
    locked = bytearray(file.read_bytes())
    locked[locked.index(b"PK\1\2") + 8] |= 1  # The flag for a password.
    (project.folder / "locked.zip").write_bytes(locked)
    assert "no saved batch" in project.laneway("state restore", project.folder / "locked.zip").stderr
    assert "cannot be read" in project.laneway("state restore", "missing.zip").stderr
    assert "holds another batch" in project.call("laneway", "state", "restore", "other", file).stderr
    project.git("branch", BRANCH)
    assert "git branch -m" in project.laneway("state restore", file).stderr
    assert not project.state.exists()


def test_what_a_killed_agent_had_written_moves_too(project, forge):
    project.add("a", "raised half || { echo half > a.txt; raise half; wait_for never; }; echo rest >> a.txt")
    runner = project.spawn()
    project.wait_for("half")
    runner.kill()
    project.finish(runner)
    assert move(project, forge).status == 0
    assert (project.run().status, project.read("a.txt")) == (0, "half\nrest")


@pytest.mark.extended
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_what_an_unfinished_task_keeps_in_git_lfs_moves_too(project, forge):
    project.git("lfs", "install", "--skip-repo")
    project.commit({".gitattributes": "*.txt filter=lfs -text\n"})
    project.add(
        "a", 'echo content > a.txt; echo Well? > "$LANEWAY_QUESTION_FILE"', checks=["grep content a.txt"]
    )
    project.run()
    move(project, forge)
    project.script("a", "true")
    project.laneway("retry", "a")
    assert project.run().outcomes == {"a": "committed"}
