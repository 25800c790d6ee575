"""`laneway pr --stack`, against a bare repository and the loopback GitHub."""

import queue
import signal
import subprocess

import pytest

from tests.support.forge import colleague_pushes, published
from tests.support.project import BRANCH
from tests.support.rolled_up_batch import FLAGS, add_tasks

pytestmark = pytest.mark.preloaded
STACK = "imm-stack/work/"


@pytest.fixture
def forge(project):
    with published(project) as forge:
        project.configure(audit="branch")
        yield forge


def land(project, names):
    for name in names:
        project.add(name, f"echo {name} >> {name}.txt", goal=f"Write {name}.txt for @maya.")
    assert project.run("--max-parallel", 1).status == 0


def pr(project, *flags):
    return project.laneway("pr", "--json", *flags)


def outcomes(ran):
    assert ran.status == 0, ran.stderr
    return [
        (each["task_id"], each["pull_request"], each["base"].removeprefix(STACK))
        for each in ran.json["stack"]
    ]


@pytest.mark.extended
def test_each_task_has_a_pull_request_that_follows_a_drop_and_a_merge(project, forge):
    land(project, "abc")
    forge.answer_next(422, {"message": "No."}, ending="/pulls/2")
    assert pr(project, "--stack").ending == (1, "io_error")
    assert outcomes(pr(project)) == [
        ("a", "unchanged", "main"),
        ("b", "updated", "a"),
        ("c", "unchanged", "b"),
    ]
    a, b, c = forge.pulls
    assert [each["head"]["sha"] for each in forge.pulls] == project.git(
        "rev-list", "--reverse", f"main..{BRANCH}"
    ).split()
    assert "Below: #1" in b["body"] and "Above: #3" in b["body"] and "`test -f b.txt`: passed" in b["body"]
    assert "a.txt" not in b["body"] and "`@maya`" in b["body"] and str(project.folder) not in b["body"]

    c["body"] += "\r\n\r\nMind the docs."
    project.laneway("drop", "b", "--run")
    forge.squash(a, delete=True)
    ran = pr(project)
    assert outcomes(ran) == [("a", "merged", "main"), ("c", "updated", "main"), ("b", "closed", "main")]
    assert ran.json["number"] == 3 and "laneway sync" in ran.json["warnings"][0]
    assert (b["state"], b["merged_at"], len(forge.pulls)) == ("closed", None, 3)
    assert "Mind the docs." in c["body"] and "Below: none" in c["body"]
    assert forge.tip(f"{STACK}b") and not forge.tip(f"{STACK}a")


@pytest.mark.extended
def test_a_change_of_order_merges_nothing_and_a_deleted_base_costs_only_the_number(project, forge):
    land(project, "ab")
    pr(project, "--stack")
    project.laneway("drop", "a", "--run")
    assert project.laneway("retry", "a").status == 0
    assert (project.run().status, project.landed()) == (0, ["b", "a"])
    assert outcomes(pr(project)) == [("b", "updated", "main"), ("a", "updated", "b")]
    assert [each["merged_at"] for each in forge.pulls] == [None, None]
    writes = len(forge.writes)
    assert (pr(project).json["pushed"], len(forge.writes)) == ([], writes)

    forge.git("branch", "-D", f"{STACK}b")
    ran = pr(project)
    assert outcomes(ran) == [("b", "opened", "main"), ("a", "opened", "b")]
    assert "of a was closed" in ran.json["warnings"][1]

    # Into a branch that was merged before it, so main never got it.
    forge.squash(forge.pull_of(f"{STACK}b"))
    forge.squash(forge.pull_of(f"{STACK}a"))
    assert outcomes(pr(project)) == [("b", "merged", "main"), ("a", "opened", "main")]


@pytest.mark.extended
def test_what_other_people_pushed_or_opened_is_left_alone(project, forge):
    land(project, "a")
    project.commit_to_batch({"note.txt": "mine\n"}, "Add a note")
    land(project, "b")
    found = outcomes(pr(project, "--stack"))
    assert [task_id for task_id, *_ in found] == ["a", None, "b"] and forge.pulls[1]["title"] == "Add a note"

    theirs = [colleague_pushes(project, f"{STACK}{name}", {"x.txt": name}) for name in "ab"]
    project.git("fetch", "--quiet", "origin")
    forge.pulls[0]["body"] = "Opened by hand."
    project.laneway("drop", "a", "--run")
    before = forge.git("for-each-ref"), len(forge.writes)
    refused = pr(project)
    assert refused.ending == (3, "batch_head_lineage_broken") and theirs[1][:12] in refused.stderr
    assert (forge.git("for-each-ref"), len(forge.writes)) == before

    ran = pr(project, "--overwrite", theirs[1])
    assert [each[:2] for each in outcomes(ran)] == [(None, "updated"), ("b", "updated")]
    assert (forge.pulls[0]["state"], forge.pulls[0]["body"]) == ("open", "Opened by hand.")
    assert forge.tip(f"{STACK}a") == theirs[0] and "stays open" in ran.json["warnings"][0]


@pytest.mark.extended
def test_feedback_belongs_to_the_task_of_its_pull_request(project, forge):
    land(project, "ab")
    del project.env["GITHUB_REPOSITORY"]
    for remote, owner in (("origin", "octo"), ("fork", "maya")):
        url = f"https://github.example/{owner}/widgets.git"
        project.git("config", f"remote.{remote}.url", url)
        project.git("config", "--add", f"url.{forge.remote}.insteadOf", url)
    refused = pr(project, "--stack", "--remote", "fork")
    assert "cannot come from the fork" in refused.json["detail"] and not forge.tip(BRANCH)

    pr(project, "--stack")
    a, b = forge.pulls
    forge.thread("a.txt", 1, "Use this differently.", pull=b)
    forge.reviews.append(forge.said("Too much.", state="CHANGES_REQUESTED", pull=a))
    for name, below in (("lint", "failure"), ("test", "success"), ("slow", None)):
        forge.check_run(name, below, commit=a["head"]["sha"])
        forge.check_run(name, commit=b["head"]["sha"])
    found = pr(project, "--feedback", "--yes").json
    assert [
        (each["number"], each["where"], each["task_ids"] or each["why_not"]) for each in found["feedback"]
    ] == [
        (1, "review", ["a"]),
        (1, "lint", ["a"]),
        (2, "a.txt:1", ["b"]),
        (2, "lint", f"it fails on {STACK}a too"),
        (2, "test", ["b"]),
        (2, "slow", f"it is still running on {STACK}a"),
    ]
    assert found["revised"] == ["a", "b"] and "on pull request 2." in found["notes"]["b"]


@pytest.mark.extended
def test_a_commit_inside_a_rollup_cannot_be_merged_alone(project, forge):
    add_tasks(project)
    # With no culprit, the three behind `a` land together in whichever order they joined.
    project.add("a", checks=[project.tasks["a"]["checks"][0].removesuffix(" && test ! -f c.txt")])
    project.configure(audit="tree")
    assert project.run(*FLAGS).status == 0
    first, rollup = pr(project, "--stack").json["stack"]
    assert (first["task_id"], rollup["task_id"], rollup["head"]) == ("a", None, forge.tip(BRANCH))
    assert all(f"Goal of `{name}`" in rollup["body"] for name in "bcd")
    assert not forge.git("for-each-ref", "--points-at", f"{rollup['head']}^")
    forge.thread("c.txt", 1, "Shorter.", pull=forge.pulls[1])
    assert list(pr(project, "--feedback", "--dry-run").json["notes"]) == ["c"]


def open_pulls(forge):
    found = (each for each in forge.pulls if each["state"] == "open")
    return [tuple(each[side]["ref"].removeprefix(STACK) for side in ("head", "base")) for each in found]


@pytest.mark.extended
def test_a_stack_becomes_one_pull_request_and_stays_so(project, forge):
    land(project, "ab")
    forge.git("branch", "next", "main")
    pr(project, "--stack", "--base", "next")
    said = project.laneway("pr", "--no-stack").stdout
    assert [line.split()[0] for line in said.splitlines()] == ["Closed", "Closed", "Opened"]
    land(project, "c")
    ran = pr(project)
    assert (ran.json["pull_request"], ran.json["stack"]) == ("updated", [])
    assert open_pulls(forge) == [(BRANCH, "next")] and not forge.tip(f"{STACK}c")


@pytest.mark.extended
def test_killed_after_each_write_it_opens_no_pull_request_twice(project, forge, monkeypatch):
    land(project, "abc")
    answer, started = forge.answer, queue.SimpleQueue()

    def answer_and_kill(request):
        reply = answer(request)
        if request.method == "GET":
            return reply
        started.get().kill()
        return None, b"", {}

    monkeypatch.setattr(forge, "answer", answer_and_kill)
    statuses = []
    while statuses[-1:] != [0] and len(statuses) < 10:
        with subprocess.Popen(["laneway", "pr", "work", "--stack"], cwd=project.root, env=project.env) as ran:
            started.put(ran)
        statuses.append(ran.returncode)
    assert statuses == [-signal.SIGKILL] * 5 + [0]  # Three are opened, and two get a link to the next.
    assert open_pulls(forge) == [("a", "main"), ("b", "a"), ("c", "b")] and len(forge.pulls) == 3
    assert "Above: #2" in forge.pulls[0]["body"] and "Above: #3" in forge.pulls[1]["body"]


@pytest.mark.extended
def test_a_revision_moves_its_own_pull_request_and_those_above_even_from_a_fresh_clone(project, forge):
    land(project, "abc")
    pr(project, "--stack")
    moved = [("a", "unchanged", "main"), ("b", "updated", "a"), ("c", "updated", "b")]
    project.laneway("revise", "b", "--note", "Again.", "--run")
    assert outcomes(pr(project)) == moved

    identity, second = ("-c", "user.name=B", "-c", "user.email=b@example.com"), project.folder / "second"
    project.git("clone", "--quiet", *identity, forge.remote, second)
    project.root = second
    project.save_plan()
    assert project.run().status == 0
    assert pr(project).json["pushed"] == [] and "`test -f b.txt`: passed" in forge.pulls[1]["body"]
    project.laneway("revise", "b", "--note", "Once more.", "--run")
    assert [each[::2] for each in outcomes(pr(project))] == [each[::2] for each in moved]
    assert len(forge.pulls) == 3 and forge.git("show", f"{STACK}c:b.txt") == "b\nb\nb"


@pytest.mark.extended
def test_the_pull_request_of_a_part_says_what_it_leaves(project, forge):
    first = 'echo 1 > a.txt; echo "Add 2." > "$LANEWAY_REST_FILE"; echo Odd. > "$LANEWAY_NOTES_FILE"'
    project.add("a", first)
    project.script("a.2", "echo 2 >> a.txt")
    assert project.run().status == 0
    one, two = (each["body"] for each in pr(project, "--stack").json["stack"])
    assert "**This is only part 1 of that goal.** It leaves this to `a.2`: Add 2." in one
    assert "This is the last part of that goal." in two
    assert "Odd." in one and "Odd." not in two
    assert "laneway sync work --run" in one
