"""`laneway add`."""

import tomllib

import pytest

from coordinator.importing.one_task import add
from coordinator.refusal import Refusal
from tests.support.project import SLUG

pytestmark = pytest.mark.preloaded
PLAN = f"docs/initiatives/{SLUG}.toml"
OLD = '# Mine.\n[[task]]\n  id="a"  # First.\ngoal = "A."\nscope = ["a"]\nchecks = ["true"]'


def tasks(project):
    return tomllib.loads((project.root / PLAN).read_bytes().decode("utf-8-sig"))["task"]


def test_the_file_keeps_its_bytes_and_each_goal_stays_text(project):
    project.configure(guard_checks=["make test"], grow_into=["src"])
    old = b"\xef\xbb\xbf" + OLD.replace("\n", "\r\n").encode()
    project.write({PLAN: old})
    goals = [
        'Say "hi" to $USER\'s \\n {path}',
        "\nTwo\n[[task]]\nid = 'x'\n''' \"\"\"\n# import: x\\",
        "a\r\nb\x1b[0m\x7f\t\u202e\U0001f600",
        "修复",
        "修复。",
    ]
    for goal in goals * 2:
        add(SLUG, goal, cwd=project.root)
    new = (project.root / PLAN).read_bytes()
    assert new.startswith(old) and new.count(b"\n") == new.count(b"\r\n")
    assert [task["goal"] for task in tasks(project)[1:]] == goals
    assert [task["id"] for task in tasks(project)[-2:]] == ["task", "task-2"]
    assert tasks(project)[1].items() >= {"scope": [], "grow": True}.items()
    assert tasks(project)[1]["checks"] == ["make test"]


def test_a_refused_task_leaves_the_plan_as_it_was(project):
    whole = {"goal": "B.", "scope": ["b"], "checks": ["true"]}
    for text, changes, message in [
        (OLD, {"task_id": "a"}, "id"),
        (OLD, {"after": ["nobody"]}, "nobody"),
        (OLD, {"goal": " "}, "must not be empty"),
        (OLD, {"goal": "\udcff"}, "not valid Unicode"),
        (OLD, {"scope": []}, "grow_into"),
        (OLD, {"checks": []}, "no test command"),
        ("[[task", {}, "not valid TOML"),
        ('task = [{id = "a", goal = "A.", scope = ["a"], checks = ["true"]}]', {}, "write each as"),
    ]:
        project.write({PLAN: text})
        with pytest.raises(Refusal, match=message):
            add(SLUG, **whole | changes, cwd=project.root)
        assert (project.root / PLAN).read_text() == text


def test_the_plans_defaults_hold_for_the_new_task(project):
    project.write({PLAN: '[defaults]\nscope = ["src"]\nchecks = ["make"]\n'})
    add(SLUG, "Do it.", cwd=project.root)
    assert tasks(project) == [{"id": "do-it", "goal": "Do it."}]


@pytest.mark.extended
def test_a_sentence_starts_a_batch_and_another_joins_it_only_with_a_yes(project):
    project.configure(
        host_command=project.host_command,
        lanes_dir=str(project.lanes),
        guard_checks=["true"],
        grow_into=["*.txt"],
    )
    project.script("first", "raise first; wait_for second; echo 1 > first.txt")
    project.script("second", "raise second; echo 2 > second.txt")
    assert project.laneway("add", "First", "--scope", "first.txt").status == 0
    runner = project.spawn("--max-parallel", 2)
    project.wait_for("first")
    before = (project.root / PLAN).read_bytes()
    refused = project.laneway("add", "Unwanted", "--json")
    assert refused.ending == (2, "plan_changed") and (project.root / PLAN).read_bytes() == before
    assert project.laneway("add", "Second", "--yes").status == 0
    assert project.finish(runner).status == 0 and sorted(project.landed()) == ["first", "second"]
