"""An imported list's boxes, through a batch's life."""

from pathlib import Path

import pytest

from integration_guard.ticks import has_only_ticks
from kernel.intent import Ticks
from lanes.git.location import locate
from lanes.git.repository import Repository
from lanes.own_ticks import has_own_ticks
from tests.support.project import BRANCH, SLUG

LIST = "\ufeff- [ ] Write `a.txt`\r\n- [ ] Write `b.txt`\r\n* [ ] Write `c.txt`\r\n- [ ] Push the branch"


def import_list(project, text):
    project.commit({"TODO.md": text})
    ran = project.call("laneway", "import", "TODO.md", "--slug", SLUG, "--check", "true", "--json")
    assert ran.status == 0, ran.stdout
    return {child["task_id"]: child["kept"] for child in ran.json["children"]}


def assert_ticked(project, text, *titles):
    for title in titles:
        text = text.replace(f"[ ] {title}", f"[x] {title}")
    project.write({"expected": text}, project.folder)
    assert project.git("rev-parse", f"{BRANCH}:TODO.md") == project.git(
        "hash-object", project.folder / "expected"
    )
    assert project.laneway("audit verify").status == 0


@pytest.mark.preloaded
@pytest.mark.extended
def test_neighbours_are_ticked_side_by_side_and_only_by_laneway(project):
    a, b, c, push = import_list(project, LIST)
    project.script(
        a, "raise a; wait_for b; echo > a.txt; echo \"$(tr -d '\\r' < TODO.md | sed 's/. ]/[x]/')\" > TODO.md"
    )
    project.script(b, "raise b; wait_for a; echo > b.txt")
    project.script(c, "echo > c.txt; echo '* [x] Write `c.txt`' > TODO.md")
    outcomes = project.run("--max-parallel", 3, "--qa-failure-limit", 1).outcomes
    assert outcomes == {a: "committed", b: "committed", c: "scope_escape", push: "dependency_not_committed"}
    assert (project.starts(a), project.starts(b)) == (1, 1)
    assert_ticked(project, LIST, "Write `a", "Write `b")

    desk = project.folder / "desk"
    project.git("worktree", "add", "--quiet", "--detach", desk, BRANCH)
    for forged in (LIST.replace("[ ]", "[x]"), LIST.replace("[ ] Write", "[x] Write", 2) + "\n", LIST):
        project.write({"TODO.md": forged}, desk)
        project.git("commit", "--quiet", "--all", "--amend", "--no-edit", cwd=desk)
        verdict = project.laneway("audit verify", project.git("rev-parse", "HEAD", cwd=desk))
        assert verdict.status == 1 and "TODO.md" in verdict.stdout


@pytest.mark.preloaded
@pytest.mark.extended
@pytest.mark.parametrize("audit", ["tree", "branch"])
@pytest.mark.sample(extended=1)
def test_ticks_follow_a_person_drop_sync_and_a_new_import(project, audit):
    project.configure(audit=audit)
    a, b, c, push = import_list(project, LIST)
    for task, name in ((a, "a"), (b, "b"), (c, "c")):
        project.script(task, f"echo > {name}.txt")
    assert project.run().outcomes[push] == "manual" and project.starts(push) == 0
    assert project.laneway("retry", push, "--as-is").status == 0
    assert project.run().status == 0
    assert_ticked(project, LIST, "")

    assert project.laneway("drop", b, "--with-dependents").status == 0
    project.run()
    assert_ticked(project, LIST, "Write `a", "Write `c")

    longer = LIST.replace("- [ ] Write `b", "- [ ] Write `new.txt`\r\n- [ ] Write `b")
    kept = import_list(project, longer)
    assert (kept[a], kept[c], kept["new"]) == ("landed", "landed", None)
    project.script("new", "echo > new.txt")
    assert project.laneway("sync").status == 0
    assert project.run().outcomes["new"] == "committed"
    assert_ticked(project, longer, "Write `a", "Write `c", "Write `new")
    assert (project.starts(a), project.starts(c)) == (1, 1)


@pytest.fixture
def landed(project):
    """A completed batch of one item."""
    (a,) = import_list(project, "- [ ] Write `a.txt`\n")
    project.script(a, "echo > a.txt")
    assert project.run().status == 0
    return a


@pytest.mark.preloaded
@pytest.mark.extended
def test_an_import_during_a_rebuild_keeps_the_tasks_that_are_to_land_again(project, landed):
    longer = "- [ ] Write `a.txt`\n  - in red\n"
    project.commit({"TODO.md": longer})
    assert project.laneway("sync").status == 0
    assert project.run("--guard-checks", "false").ending == (3, "base_broken")
    assert import_list(project, f"{longer}- [ ] Write `b.txt`\n")[landed] == "landed"


@pytest.mark.preloaded
@pytest.mark.extended
def test_the_warnings_are_about_the_list_that_the_run_will_tick(project, landed):
    def warnings():
        project.run()
        return " ".join(project.laneway("status").stdout.split())

    _, b = import_list(project, "- [ ] Write `a.txt`\n- [ ] Write `b.txt`\n")
    project.script(b, "false")
    assert f"are to tick: {b}." in warnings()
    project.laneway("sync")
    assert "lacks items" not in warnings()
    project.commit({"TODO.md": "- [ ] Write `a.txt` in red\n- [x] Write `b.txt`\n"})
    project.laneway("sync")
    said = warnings()
    assert f"have ticked: {landed}." in said and f"done already: {b}." in said


@pytest.mark.preloaded
@pytest.mark.extended
def test_a_list_that_has_moved_does_not_rewrite_landed_tasks(project, landed):
    plan = (project.root / f"docs/initiatives/{SLUG}.toml").read_text
    before = plan()
    project.git("mv", "TODO.md", "docs/TODO.md")
    ran = project.call("laneway", "import", "docs/TODO.md", "--slug", SLUG, "--check", "true", "--force")
    assert (ran.status, plan()) == (2, before) and "move the list back to TODO.md" in ran.stderr


@pytest.mark.preloaded
@pytest.mark.extended
def test_a_person_who_ticks_their_own_task_sees_it_land(project):
    (push,) = import_list(project, text := "- [ ] Push the branch\n")
    lane = Path(project.run()[push]["lane"])
    assert project.laneway("tell", push, "Now.").status == 2
    assert "agent" not in project.laneway("take", push).stderr
    project.write({"TODO.md": text.replace("[ ]", "[x]")}, lane)
    project.laneway("retry", push, "--as-is")
    assert project.run().status == 0
    assert_ticked(project, text, "Push")


@pytest.mark.preloaded
def test_a_task_is_named_by_the_start_of_its_id(project):
    import_list(project, "- [ ] Push the branch\n- [ ] Push the tag\n- [ ] Push\n")
    project.run()
    several = project.laneway("skip", "pu", "--json")
    assert several.status == 2 and "push-branch, push-tag, push" in several.json["detail"]
    assert "has no task 'x'" in project.laneway("skip", "x").stderr
    for name in ("push-t", "push"):
        assert project.laneway("skip", name).status == 0
    assert [
        child["task_id"] for child in project.status().json["children"] if child["state"] == "skipped"
    ] == ["push-tag", "push"]


def test_a_commit_that_was_ticked_before_odd_boxes_were_items_still_verifies(project):
    def tree(text):
        project.commit({"TODO.md": text})
        return project.git("rev-parse", "HEAD^{tree}")

    text = "- [ ] Tea\n  - [?] Milk\n"
    objects = Repository(locate(project.root, project.env), project.env).objects
    before, ticked = tree(text), tree(text.replace("[ ]", "[x]"))
    assert has_only_ticks(objects, ticked, before, Ticks("TODO.md", ("Tea",)))
    assert not has_only_ticks(objects, before, before, Ticks("TODO.md", ("Milk",)))


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ("> - [?] Tea\n- [ ] Jam\n", "> - [X] Tea\n- [x] Jam", False),
        ('{"userStories": [{"id": 1, "passes": false}]}', '{"userStories":[{"passes":true,"id":1}]}', False),
        ("- [ ] Tea\n", "- [x] Tea, but not milk\n", True),
        ('{"tasks": [{"status": "pending"}]}', '{"tasks": [{"status": "done", "notes": "Half."}]}', True),
    ],
)
def test_only_ticks_are_left_out_of_an_agents_change(project, old, new, is_kept):
    trees = []
    for text in (old, new):
        project.commit({"list": text})
        trees.append(project.git("rev-parse", "HEAD^{tree}"))
    objects = Repository(locate(project.root, project.env), project.env).objects
    assert has_own_ticks(objects, trees[1], trees[0], Ticks("list", ("Tea",))) != is_kept
