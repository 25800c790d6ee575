import json
import shutil
from pathlib import Path

import pytest

from coordinator.batch.events import TaskFound
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import open_batch
from coordinator.running.lane_allocation import lane_lock
from lanes.git.location import locate
from tests.support.project import SLUG
from tests.support.worktrees import shell

pytestmark = pytest.mark.preloaded

EXTERNAL = ("--steward", "external", "--max-parallel", 8)


def steward(project, command, *tasks, **options):
    ran = project.call("lane-steward", command, SLUG, *tasks, "--json", **options)
    return ran.status, {row["task_id"]: row for row in ran.json}


def offer(project, offers):
    file = project.folder / "offers.json"
    file.write_text(json.dumps(list(offers.values())))
    return project.run(*EXTERNAL, "--lane-offers", file)


@pytest.mark.extended
def test_an_external_steward_is_asked_round_by_round_and_only_sound_offers_are_taken(project):
    flaws = {
        "dirty": ("touch idea", "is not clean: idea"),
        "switched": ("git switch -qc mine", "is on mine"),
        "ahead": ("git commit -q --allow-empty -m x", "is at "),
        "foreign": ("rm .git; cd ..; mv foreign elsewhere", "no linked worktree"),
    }
    for name in ("sound", "own", *flaws):
        project.add(name)
    project.add("next", blocked_by=["sound"])
    asked = project.run(*EXTERNAL)
    assert (asked.status, len(asked.json["handoffs"])) == (5, 6)
    early = project.call("lane-steward", "provision", SLUG, "next")
    assert (early.status, "No lane is asked for next" in early.stderr) == (2, True)

    _, offers = steward(project, "provision")
    offers["own"]["path"] = str(project.root)
    for name, (script, _) in flaws.items():
        shell(project, script, offers[name]["path"])
    ran = offer(project, offers)
    assert (ran.status, project.landed()) == (5, ["sound"])
    for name, (_, cause) in (flaws | {"own": ("", "your own checkout")}).items():
        assert (ran[name]["state"], project.starts(name), cause in ran[name]["detail"]) == (
            "pending",
            0,
            True,
        )
    assert [each["task_id"] for each in ran.json["handoffs"] if each["action"] == "release"] == ["sound"]

    _, offers = steward(project, "provision", "dirty", "next")
    assert Path(offers["dirty"]["path"], "idea").exists()
    offer(project, offers)
    assert project.landed() == ["sound", "next"]


@pytest.mark.extended
def test_release_removes_what_has_landed_and_says_why_the_rest_stays(project):
    later = {
        "edited": ("echo more >> README.md", "changed since it landed: README.md"),
        "ignored": ("echo secret > notes.local", "notes.local"),
        "staged": ("touch idea; git add idea; rm idea", "staged since it landed: idea"),
        "committed": ("git switch -q --detach; git commit -q --allow-empty -m x", "other commits"),
        "locked": ("git worktree lock --reason 'on a stick' .", "locked (on a stick)"),
        "parked": (":", "has not landed"),
    }
    project.commit({".gitignore": "*.local\n"})
    project.configure(setup="head -c 300000 /dev/urandom > made")
    for name in ("gone", *later):
        project.add(name, "false" if name == "parked" else None)
    project.add("clean", "touch clean.txt own.local", checks=["touch litter"])
    ran = project.run("--max-parallel", 8, "--qa-failure-limit", 1)
    assert set(project.landed()) == set(project.tasks) - {"parked"}, ran.stderr
    for name, (script, _) in later.items():
        shell(project, script, ran[name]["lane"])
    shell(project, "mkdir __pycache__; touch __pycache__/x.pyc", ran["clean"]["lane"])
    shutil.rmtree(ran["gone"]["lane"])
    branches = project.git("branch", "--format=%(refname) %(objectname)")

    _, lanes = steward(project, "list")
    assert {name for name, lane in lanes.items() if lane["releasable"]} == {"clean", "gone"}, lanes["clean"]
    assert [name for name, (_, why) in later.items() if why not in lanes[name]["detail"]] == []
    assert lanes["gone"]["disk_bytes"] < 300_000 < lanes["clean"]["disk_bytes"]
    assert steward(project, "release", "clean", cwd=ran["clean"]["lane"])[0] == 1

    text = project.call("lane-steward", "release", SLUG)
    assert (text.status, text.stdout.count(" released"), text.stdout.count("stays: ")) == (0, 2, len(later))
    assert {path.name for path in Path(ran["clean"]["lane"]).parent.iterdir()} == set(later)
    assert len(project.git("worktree", "list").splitlines()) == 1 + len(later)
    assert project.git("branch", "--format=%(refname) %(objectname)") == branches
    assert project.status()["clean"]["lane"] is None


@pytest.mark.extended
def test_release_beside_a_running_batch_and_then_no_folder_is_left(project):
    project.add("first")
    project.add("second", "raise working; wait_for go; touch second.txt", blocked_by=["first"])
    runner = project.spawn()
    project.wait_for("working")
    _, lanes = steward(project, "release")
    assert {name: lane["released"] for name, lane in lanes.items()} == {"first": True, "second": False}
    project.raise_flag("go")
    ran = project.finish(runner)
    assert (ran.status, ran.json["releasable_lanes"]) == (0, [ran["second"]["lane"]])
    steward(project, "release")
    assert list(project.lanes.iterdir()) == []


@pytest.mark.extended
def test_a_reused_lane_keeps_only_what_setup_made_and_is_never_one_in_the_stewards_hands(project):
    project.commit({".gitignore": "*.local\n"})
    project.configure(setup='touch made; pwd >> "$FLAGS/setups"', setup_inputs=["README.md"])
    work = 'test -e made; test ! -e left.local; touch left.local; pwd > "$LANEWAY_TASK_ID.txt"'
    for name, before in (("a", []), ("b", ["a"]), ("c", ["b"])):
        project.add(name, work, blocked_by=before)
    with lane_lock(Layout(locate(project.root, project.env), SLUG), "b"):
        ran = project.run("--reuse-lanes", "--qa-failure-limit", 1)
    a, b, c = (project.read(f"{name}.txt") for name in "abc")
    assert (ran.status, a == b != c, ran["a"]["lane"]) == (0, True, None)
    assert (project.flags / "setups").read_text().splitlines().count(a) == 1
    assert project.git("show", f"imm-lane/{SLUG}/a:a.txt") == a


@pytest.mark.extended
def test_no_other_task_gets_a_lane_in_which_a_person_may_still_be(project):
    project.add("a", 'echo "Which?" > "$LANEWAY_QUESTION_FILE"')
    project.add("b", blocked_by=["a"])
    lane = project.run("--reuse-lanes")["a"]["lane"]
    project.script("a", "echo > a.txt")
    project.laneway("retry", "a", "--note", "This.")
    ran = project.run()
    assert ran.status == 0 and ran["a"]["lane"] == lane != ran["b"]["lane"]


@pytest.mark.extended
def test_a_large_reused_lane_has_exactly_the_files_of_the_head(project):
    project.commit({".gitignore": "*.local\n"} | {f"many/{number}": "old\n" for number in range(300)})
    project.add("a", "echo new > many/1; touch a.txt left.local", scope=["many/1", "a.txt"])
    project.add("b", "rm many/2; touch b.txt left.local", scope=["many/2", "b.txt"])
    look = "seen=$(git status --porcelain --ignored; cat many/1; ls many | wc -l); echo $seen > c.txt"
    project.add("c", look, blocked_by=["a", "b"])
    ran = project.run("--reuse-lanes", "--max-parallel", 2)
    assert (ran.status, project.read("c.txt").strip()) == (0, "new 299")
    assert None in (ran["a"]["lane"], ran["b"]["lane"])


@pytest.mark.extended
def test_the_lane_of_a_task_that_was_finished_elsewhere_stays(project):
    project.add("a")
    ran = project.run(
        "--guard-checks", "test $(git rev-parse HEAD) = $(git rev-parse main)", "--repair-rounds", 0
    )
    assert ran["a"]["state"] == "needs_human"
    with open_batch(SLUG, project.root) as journal:
        journal.append(TaskFound("a", journal.state.head))
    status, lanes = steward(project, "release")
    assert (status, lanes["a"]["released"], lanes["a"]["detail"]) == (0, False, "its work has not landed")
