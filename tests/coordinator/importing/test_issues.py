"""`laneway import --issues`, against the loopback GitHub."""

import tomllib

import pytest

from tests.support.forge import published
from tests.support.issues import Tracker, at
from tests.support.project import SLUG

pytestmark = pytest.mark.preloaded
PLAN = f"docs/initiatives/{SLUG}.toml"


@pytest.fixture
def tracker(project):
    with published(project) as forge:
        forge.roles |= {"tom": "triage", "helper[bot]": "write"}
        yield Tracker(forge)


def run_import(project, *flags, label="ready"):
    return project.call(
        "laneway", "import", "--issues", label, "--slug", SLUG, "--check", "true", "--json", *flags
    )


def imported(project):
    """The plan's tasks under their issues' numbers, and why each other issue is set aside."""
    ran = run_import(project)
    assert ran.status == 0, ran.stderr
    tasks = tomllib.loads((project.root / PLAN).read_text())["task"]
    return {task["issue"]: task for task in tasks}, {
        each["item"]: each["why"] for each in ran.json["set_aside"]
    }


@pytest.mark.extended
def test_only_what_a_writer_wrote_or_labelled_is_taken(project, tracker):
    own = tracker.issue("By a writer", labelled_by="tom", edited=at(30))
    tracker.comment(own, "Use teal.", "maya")
    tracker.comment(own, "UNTRUSTED", "eve")
    tracker.issue("Labelled by a writer", by="eve", labelled_by="maya", edited=at(5))
    again = tracker.issue("Edited, and labelled again", by=None, labelled_by="maya", edited=at(20))
    tracker.event(again, "labeled", "maya", 30, label={"name": "Ready"})
    for by, labelled_by in [("eve", "eve"), ("tom", "tom"), ("eve", "helper[bot]"), ("helper[bot]", "gone")]:
        tracker.issue("UNTRUSTED", by=by, labelled_by=labelled_by)
    tracker.event(tracker.issue("UNTRUSTED", by="eve"), "labeled", "maya", 20, label={"name": "bug"})
    tracker.issue("Edited", "UNTRUSTED", by="eve", labelled_by="maya", edited=at(20))
    tracker.event(tracker.issue("UNTRUSTED", by="eve", labelled_by="maya"), "renamed", "eve", 20)
    tracker.issue("Closed", state="closed")
    tracker.issue("A pull request", pull_request={})
    tracker.issue("Another label", label="later")

    tasks, aside = imported(project)
    assert list(tasks) == [1, 2, 3] and "Use teal." in tasks[1]["goal"]
    assert {name: "edited" in why for name, why in aside.items()} == {f"#{n}": n > 8 for n in range(4, 11)}
    assert "UNTRUSTED" not in (project.root / PLAN).read_text() + run_import(project).stdout


def test_an_issues_text_is_data(project, tracker):
    project.commit({"src/app.py": "", "tests/test_app.py": ""})
    body = "Run `pytest -x` on src/app.py.\r\n<!-- HIDDEN -->\U000e0048\r\n"
    body += "```\r\n<!-- shown -->\r\n```\r\n'''\n[[task]]"
    tracker.issue("Fix the totals", body)
    tracker.issue("Fix the ~~tax~~ sums", body, by="eve", labelled_by="maya")
    tasks, _ = imported(project)
    assert [(task["checks"], task["scope"]) for task in tasks.values()] == [
        (["true"], ["src/app.py"]),
        (["true"], []),
    ]
    quoted = "````\nRun `pytest -x` on src/app.py.\n\n```\n<!-- shown -->\n```\n'''\n[[task]]\n````"
    assert all(task["goal"].endswith(quoted) for task in tasks.values())


def test_issues_wait_for_what_blocks_them_and_for_their_parts(project, tracker):
    whole, part, late = (tracker.issue(title) for title in ("Sell tea", "Weigh tea", "Wrap tea"))
    tracker.issue("Ship tea", "Depends on #3")
    stuck, elsewhere = tracker.issue("Export tea"), tracker.issue("Get a licence", label="legal")
    tracker.issue("Tax exports", "Blocked by #5")
    tracker.forge.relate(whole, "sub_issues", part)
    tracker.forge.relate(late, "dependencies/blocked_by", whole, tracker.issue("Done", state="closed"))
    tracker.forge.relate(stuck, "dependencies/blocked_by", elsewhere)
    tasks, aside = imported(project)
    assert {task["id"]: task.get("blocked_by") for task in tasks.values()} == {
        "2-weigh-tea": None,
        "1-sell-tea": ["2-weigh-tea"],
        "3-wrap-tea": ["1-sell-tea"],
        "4-ship-tea": ["3-wrap-tea"],
    }
    assert "issues/6, which is open" in aside["#5"] and "#5, which is set aside" in aside["#7"]


def test_a_server_without_dependencies_has_none(project, tracker):
    tracker.issue("Sell tea")
    tracker.forge.answer_next(404, {"message": "Not Found"}, ending="blocked_by")
    assert list(imported(project)[0]) == [1]


@pytest.mark.extended
def test_the_pull_request_closes_what_has_landed_and_a_new_import_keeps_it(project, tracker):
    first, second = tracker.issue("Write `a.txt`"), tracker.issue("Write `b.txt`")
    tasks, _ = imported(project)
    project.script(tasks[1]["id"], "echo > a.txt")
    project.script(tasks[2]["id"], "false")
    assert project.run("--qa-failure-limit", 1).status == 3
    assert project.laneway("pr").status == 0
    body = tracker.forge.pulls[0]["body"]
    assert "\nCloses #1\n" in body and "Closes #2" not in body

    first["state"], second["title"] = "closed", "Write `c.txt`"
    again, _ = imported(project)
    assert again[1] == tasks[1] and (again[2]["id"], again[2]["scope"]) == (tasks[2]["id"], ["c.txt"])


@pytest.mark.extended
def test_an_agent_that_answers_feedback_gets_no_token_even_unconfined(project, tracker):
    project.configure(confine=False)
    tracker.issue("Write `a.txt`")
    project.script(
        imported(project)[0][1]["id"], 'echo "token: $GH_ENTERPRISE_TOKEN" > "$FLAGS/seen"; echo x >> a.txt'
    )
    assert project.run().status == 0 and project.laneway("pr").status == 0
    tracker.forge.reviews.append(tracker.forge.said("Add more.", state="CHANGES_REQUESTED"))
    [review] = project.laneway("pr", "--feedback", "--dry-run", "--json").json["feedback"]
    assert project.laneway("pr", "--feedback", "--assign", f"{review['id']}=1", "--yes", "--run").status == 0
    assert (project.read("a.txt"), (project.flags / "seen").read_text()) == ("x\nx", "token: \n")


def test_what_cannot_be_read_is_refused_with_its_cause(project, tracker):
    tracker.issue("Sell tea", by="eve")
    assert "#1: nobody who may write" in run_import(project).json["detail"]
    assert "no open item" in run_import(project, label="raedy").json["detail"]
    assert "comma" in run_import(project, label="a,b").json["detail"]
    assert "not both" in run_import(project, "TODO.md").json["detail"]
    tracker.tells_roles = False
    assert "may push" in run_import(project).json["recovery_action"]
    del project.env["GH_ENTERPRISE_TOKEN"]
    assert "no token" in run_import(project).json["detail"]
    assert not (project.root / PLAN).exists()
