"""From a task list to a plan, and again after either has changed."""

import json
import os
import tomllib

import pytest

from coordinator.importing.importer import import_list
from coordinator.importing.kinds import why_for_a_person
from coordinator.importing.mentions import PathFinder, commands
from coordinator.importing.source import MAX_ITEMS
from coordinator.preparation.prepared_run import prepare_run
from coordinator.preparation.warnings import plan_warnings
from coordinator.refusal import Reason
from coordinator.views.terminal.plan_text import plan_text
from integration_guard.task_list import TaskList
from tests.support.plans import refused

LIST, PLAN = "specs/shop/tasks.md", "docs/initiatives/work.toml"
CODE = {"src/app.py": "", "tests/test_app.py": ""}


def imported(project, text=None, name=LIST, **options):
    """The plan's tasks, each under the ids of its items."""
    if text is not None:
        project.commit({name: text})
    import_list(project.root / name, "work", cwd=project.root, **{"checks": ["make test"], **options})
    tasks = tomllib.loads((project.root / PLAN).read_text())["task"]
    return {" ".join(each.partition(" #")[0] for each in task["ticks"]): task for task in tasks}


def order(tasks):
    names = {task["id"]: name for name, task in tasks.items()}
    return {name: [names[each] for each in task.get("blocked_by", [])] for name, task in tasks.items()}


def item(title):
    return TaskList(f"- [ ] {title}").items[0]


SPEC_KIT = """\
# Tasks: Shop

## Phase 1: Setup
- [x] T001 Create the project
- [ ] T002 [P1] Configure linting in ruff.toml

## Phase 2: User Story 1 - Cart (Priority: P1)
**Goal**: People can collect goods.
### Tests for User Story 1
- [ ] T003 [P] [US1] Unit test for totals in tests/test_cart.py
### Implementation for User Story 1
- [ ] T004 [US1] [P] Create the cart in src/cart.py
- [ ] T005 [P] [US1] Create prices in `src/price.py`
- [ ] T006 [US1] Show the cart in app.py, as plan.md says
- [ ] T007 [US1] Add logging
- [ ] T008 [US1] Run `pytest tests/test_cart.py` and `npm run dev`
- [ ] T009 [US1] Test it on a real phone
- [ ] T010 [US1] Verify that it turns with the screen

## Phase 3: User Story 2 - Search
- [ ] T011 [US2] Add search

## Phase 4: User Story 3 - Till
- [ ] T012 [US3] Add the till in src/till.py

## Phase 5: Polish
- [ ] T013 Update README

## Dependencies
- **User Story 2**: Can start after Setup - May integrate with US1
- **User Story 3**: Depends on US1

## Validation Checklist
- [ ] All stories are done
"""


def test_spec_kit(project):
    project.commit(CODE | {"specs/shop/spec.md": "", "specs/shop/plan.md": ""})
    tasks = imported(project, SPEC_KIT, checks=["uv run pytest -q"])
    assert order(tasks) == {
        "T002": [],
        "T003 T004": ["T002"],
        "T005": ["T002"],
        "T006 T007 T008": ["T003 T004", "T005"],
        "T009 T010": ["T006 T007 T008"],
        "T011": ["T002"],
        "T012": ["T006 T007 T008"],
        "T013": ["T011", "T012"],
        "All stories are done": ["T013"],
    }
    assert [name for name in tasks if "manual" in tasks[name]] == ["T009 T010", "All stories are done"]
    assert [name for name in tasks if "prove" in tasks[name]] == ["T002", "T013"]
    scopes = [tasks[name]["scope"] for name in ("T003 T004", "T006 T007 T008", "T011", "T013")]
    assert scopes == [["tests/test_cart.py", "src/cart.py"], ["src/app.py"], [], ["README.md"]]
    for each in TaskList(SPEC_KIT).items:
        assert sum(each.title in task["goal"] for task in tasks.values()) == each.is_open
    goal = tasks["T005"]["goal"]
    assert "`specs/shop/spec.md`, `specs/shop/plan.md`" in goal and "People can collect goods." in goal

    prepared = prepare_run("work", cwd=project.root)
    assert (prepared.settings.prove, prepared.policy.is_forbidden(LIST)) == (("tests/",), True)
    assert prepared.policy.may_grow(prepared.plan.tasks[0].intent)
    shown = (
        "check  uv run pytest tests/test_cart.py\n  shows  This command was taken from the text of item T008"
    )
    assert shown in plan_text(prepared) and "check  npm" not in plan_text(prepared)


def test_openspec(project):
    text = """\
## 1. Model
- [ ] 1.1 Add a price
- [ ] 1.2 Add a tax
## 2. Views
- [ ] 2.1 Show a price
  - [ ] In euros
  - [ ] Manually check the colours
- [ ] 2.2 Write a failing test for receipts
- [ ] 2.3 Print them
### Task 3.1: Release
- [ ] Bump the version
- [ ] Tell everyone
"""
    tasks = imported(project, text)
    assert order(tasks) == {
        "1.1 1.2": [],
        "2.1 In euros": ["1.1 1.2"],
        "2.1 Manually check the colours": ["2.1 In euros"],
        "2.2 2.3": ["2.1 In euros"],
        "Bump the version Tell everyone": ["2.2 2.3"],
    }
    assert (tasks["1.1 1.2"]["id"], tasks["1.1 1.2"]["scope"]) == ("1-model", ["**"])
    assert not (project.root / "laneway.toml").exists()


KIRO = """\
- [ ] 9. Build the cart
- [x] 9.1 Store it
- [-] 9.2 Show it
  - _Requirements: 10.1_
-
- [ ] 10. Build the till
  - [ ] 10.1 Take cash
  - [ ] 10.2 Take cards
- [ ] 11. Checkpoint - Ensure all tests pass
"""


def test_kiro(project):
    assert order(imported(project, KIRO)) == {"9 9.2": [], "10 10.1 10.2 11": ["9 9.2"]}
    waves = '```json\n{"waves": [{"tasks": ["9.2", "10.2"]}, {"tasks": ["10.1"]}]}\n```\n'
    assert order(imported(project, KIRO + waves)) == {
        "9 9.2": [],
        "10 10.2": [],
        "10 10.1": ["9 9.2", "10 10.2"],
        "11": ["10 10.1"],
    }


def test_taskmaster(project):
    def task(number, status="pending", needs=(), **keys):
        return {
            "id": number,
            "title": f"Part {keys.pop('name', number)}",
            "status": status,
            "dependencies": needs,
            **keys,
        }

    log = "Use src/db.py. <info added on 2025-01-01>An old diary</info added on 2025-01-01>"
    steps = [task(1, needs=[2], name="x"), task(2, name="y"), task(3, "cancelled", name="z")]
    master = [
        task(1, details=log, priority="low"),
        task(2, "done", [1]),
        task(3, "in-progress", [2], subtasks=steps),
        task(4, needs=["3.2", 99]),
        task(5, "deferred", [1]),
    ]
    text = json.dumps({"master": {"tasks": master}, "next": [task("1", name="later")]})
    tasks = imported(project, text, "tasks.json")
    assert list(order(tasks).items()) == [
        ("3 3.2", []),
        ("3 3.1", ["3 3.2"]),
        ("4", ["3 3.2"]),
        ("1", []),
        ("5", ["1"]),
    ]
    assert (tasks["1"]["scope"], "diary" in tasks["1"]["goal"], tasks["5"]["manual"]) == (
        ["src/db.py"],
        False,
        True,
    )
    [later] = imported(project, name="tasks.json", tag="next").values()
    assert later["goal"].startswith("Part later")


def test_a_checklist_has_an_order_only_if_it_is_numbered(project):
    assert order(imported(project, "- [ ] Tea\n- [ ] Cake\n")) == {"Tea": [], "Cake": []}
    assert order(imported(project, "1. [ ] Tea\n2. [ ] Cake\n")) == {"Tea": [], "Cake": ["Tea"]}


def test_any_text_of_an_item_reaches_its_goal(project):
    details = ["''' and \"\"\" and \\n", "# import: 0", "[[task]]", "ends with '"]
    text = '- [ ] It\'s "odd"\n  ```\n' + "".join(f"  {line}\n" for line in details) + "  ```\n"
    [task] = imported(project, text).values()
    assert "\n".join(details) in task["goal"] and list(imported(project).values()) == [task]


@pytest.mark.parametrize(
    ("title", "is_for_a_person"),
    [
        ("Push the tag: `git push origin v1`", True),
        ("Open a pull request", True),
        ("Publish the package to npm", True),
        ("Deploy to staging", True),
        ("Get approval from legal", True),
        ("Manual test: the menu opens", True),
        ("Add push notifications", False),
        ("Publish an event when the cart changes", False),
        ("Release the lock on errors", False),
        ("Add a manual refresh button", False),
        ("Document how to run `git push`", False),
        ("Create the release workflow", False),
    ],
)
def test_what_only_a_person_can_do(title, is_for_a_person):
    assert bool(why_for_a_person(item(title))) is is_for_a_person


@pytest.mark.parametrize(
    ("title", "paths"),
    [
        ("Edit src/{a,b}.py and `app/[id]/page.tsx`.", ["src/a.py", "src/b.py", "app/[id]/page.tsx"]),
        ("在src/新.py之外更新 app.py", ["src/新.py", "src/app.py"]),
        ("Fill `icons/`, see `src/app.py:12`", ["icons/", "src/app.py"]),
        ("Use Node.js and/or res.json() for GET /users/me at https://a.org/b.js", []),
        ("Read ../up.py, /etc/a.conf, ~/b.toml, .git/config.ini and `cat a.txt`", []),
    ],
)
def test_the_paths_that_an_item_names(title, paths):
    assert PathFinder(CODE, [], LIST).paths(item(title)) == paths


@pytest.mark.parametrize(
    "command",
    [
        "pytest; rm -r x",
        "npm test && git push",
        "pytest $(id)",
        "npm run lint:fix",
        "jest --watch",
        "make deploy",
    ],
)
def test_only_a_plain_command_that_checks_is_taken_from_prose(command):
    assert list(commands(item(f"Run `{command}`, then `go test ./...`"))) == ["go test ./..."]


def test_importing_again_keeps_what_a_person_changed(project):
    first = imported(
        project, "".join(f"{n}. [ ] {name}\n" for n, name in enumerate(["Tea", "Cake", "Jam", "Nuts"]))
    )
    plan = project.root / PLAN
    head, tea, cake, _jam, nuts = plan.read_text().split("[[task]]")
    mine = '[[task]]\nid = "mine"\ngoal = "Mine."\nscope = ["a"]\nchecks = ["true"]\nticks = []\n'
    cake, nuts = cake.replace("make test", "taste it") + "# My note\n", nuts.replace('["jam"]', "[]")
    plan.write_bytes(
        ("[[task]]".join([f"# Top\n{head}", tea, cake, nuts]) + mine).replace("\n", "\r\n").encode()
    )

    again = imported(project, "1. [x] Tea\n2. [ ] Buns\n3. [ ] Cake\n4. [ ] Jam\n5. [ ] Nuts\n", checks=[])
    assert again.keys() == {"Buns", "Cake", "Nuts", ""}
    assert again["Cake"] == first["Cake"] | {"checks": ["taste it"], "blocked_by": []}
    assert again["Buns"]["checks"] == ["make test"]
    text = plan.read_text()
    assert "# Top" in text and "# My note" in text
    imported(project)
    assert plan.read_text() == text
    assert {name: task["checks"] for name, task in imported(project, force=True, checks=[]).items()} == {
        name: ["make test"] for name in ("Buns", "Cake", "Jam", "Nuts")
    }


def test_an_id_says_no_word_twice(project):
    (task,) = imported(project, "- [ ] Add `clamp` in `src/clamp.py`, with tests/test_clamp.py\n").values()
    assert task["id"] == "clamp-test"


def test_a_copied_task_that_still_has_the_old_id_is_not_lost(project):
    imported(project, "- [ ] Tea\n")
    plan = project.root / PLAN
    plan.write_text(text := plan.read_text() + '[[task]]\nid = "tea"\ngoal = "More tea."\n')
    assert "two tasks have the id 'tea'" in refused(Reason.PLAN_INVALID, imported, project).detail
    assert plan.read_text() == text


def test_what_a_killed_import_left_does_not_become_the_plan(project):
    imported(project, "- [ ] Tea\n")
    (project.root / PLAN).with_name(f".work.toml.{os.getpid()}").write_text("title = 'Half")
    assert imported(project).keys() == {"Tea"}


def test_settings_that_a_person_has_made_stay(project):
    project.commit(CODE | {"laneway.toml": "\ufeff# Mine\r\nprove = []\r\n[[fallback]]\r\nhost = 'pi'\r\n"})
    imported(project, "- [ ] Tea\n")
    text = (project.root / "laneway.toml").read_bytes().decode()
    settings = tomllib.loads(text[1:])
    assert text.startswith("\ufeff# Mine\r\nprove = []\r\n") and text.count("\n") == text.count("\r\n")
    assert (settings["prove"], settings["fallback"], "src/" in settings["grow_into"]) == (
        [],
        [{"host": "pi"}],
        True,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Notes\n- no box\n", "is no task list"),
        ('{"name": "a"}', "is no task list"),
        ('{"tasks": [}', "is not valid JSON"),
        ("- [ ] a".encode("utf-16"), "save it as UTF-8"),
        ("- [ ] a\n```\n- [ ] b\n", "the code fence on line 2 is never closed"),
        ("- [x] a\n", "finds no open item"),
        ("- [ ] a\n" * (MAX_ITEMS + 1), "more than the limit of 2,000"),
        ("- [ ] a\n", "finds no test command"),
    ],
    ids=range(8),
)
def test_what_cannot_be_imported_is_refused_with_its_cause(project, text, cause):
    assert cause in refused(Reason.INVALID_REQUEST, imported, project, text, checks=[]).detail
    assert project.git("status", "--porcelain") == ""


def test_a_task_that_cannot_grow_may_write_the_test_that_proves_it(project):
    project.commit(CODE | {"laneway.toml": "grow_into = []\n"})
    tasks = imported(project, "- [ ] Sell tea in app.py\n- [ ] Update README.md\n")
    assert [task["scope"] for task in tasks.values()] == [["src/app.py", "tests/"], ["README.md"]]


def test_numbers_in_prose_take_no_time_to_read(project):
    assert len(imported(project, f"- [ ] It depends on {'1' * 100}a, {'2 ' * 200}2a\n")) == 1


def test_a_plan_that_was_not_imported_is_not_replaced(project):
    project.add("a")
    assert "was not imported" in refused(Reason.INVALID_REQUEST, imported, project, "- [ ] Tea").detail


def test_plan_warns_of_items_that_would_not_be_ticked(project):
    imported(project, "- [ ] Tea\n- [ ] Cake\n- [ ] Jam\n", name := "to do.md")
    project.commit({name: "- [ ] Green tea\n- [x] Cake\n- [ ] Jam\n"})
    lost, done = plan_warnings(prepare_run("work", cwd=project.root))
    assert "are to tick: tea." in lost and "done already: cake." in done
    assert "`laneway import 'to do.md' --slug work`" in done


def test_a_tracked_files_name_is_no_glob(project):
    project.commit(CODE | {"src/a*.py": "", "why?/notes.py": ""})
    tasks = imported(project, "- [ ] T1 Fix `src/a*.py`, notes.py and `src/b*.py`\n")
    assert tasks["T1"]["scope"] == [r"src/a\u{2a}.py", r"why\u{3f}/notes.py", "src/b*.py"]


def test_only_what_plainly_changes_no_behaviour_is_spared_its_proof(project):
    spared = ["Update the README", "Add docs for the cart", "Rename `Cart` to `Basket`", "Refactor the till"]
    held = [
        *("Add a docs command", "Add changelog generation", "Move the cursor with the arrow keys"),
        *("Rename a list from the sidebar", "Clean up expired sessions", "Verify addresses at sign-up"),
        *("Refactor the parser and add streaming", "Translate errors to exit statuses"),
    ]
    project.commit(CODE)
    tasks = imported(project, "".join(f"- [ ] {title}\n" for title in (*spared, *held)))
    assert [task["goal"].partition("\n")[0] for task in tasks.values() if "prove" in task] == spared
