"""`laneway pr --stack`, against a bare repository and the loopback GitHub."""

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
def test_a_commit_inside_a_rollup_says_where_its_other_checks_ran(project, forge):
    add_tasks(project)
    project.run(*FLAGS)
    stack = pr(project, "--stack").json["stack"]
    assert [each["task_id"] for each in stack] == project.landed()
    (inside,) = [each for each in stack if "landed in a rollup" in each["body"]]
    assert f"but on #{inside['number'] + 1}." in inside["body"]
