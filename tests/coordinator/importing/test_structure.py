"""Tasks' headings, preambles, what a list sets aside, and the lists of ralph and Backlog.md."""

import json
import tomllib

import pytest

from coordinator.importing.importer import import_list
from coordinator.preparation.prepared_run import prepare_run
from coordinator.preparation.warnings import plan_warnings
from coordinator.refusal import Reason
from coordinator.views.terminal.plan_text import plan_text
from tests.support.plans import refused
from tests.support.project import SLUG

PLAN = f"docs/initiatives/{SLUG}.toml"


class Result:
    def __init__(self, project, text=None, name="TODO.md", checks=("make test",), **options):
        if text is not None:
            project.commit({name: text})
        paths = [project.root / each for each in ([name] if isinstance(name, str) else name)]
        self.said = import_list(paths, SLUG, cwd=project.root, checks=checks, **options)
        self.text = (project.root / PLAN).read_text()
        self.plan = tomllib.loads(self.text)
        self.tasks = {task["id"]: task for task in self.plan["task"]}
        self.order = {name: task.get("blocked_by", []) for name, task in self.tasks.items()}
        self.manual = [name for name, task in self.tasks.items() if task.get("manual")]


@pytest.fixture(autouse=True)
def code(project):
    project.commit({"src/app.py": "", "tests/test_app.py": ""})


WEIGH = """\
**Files:**
- Create: `src/scale.tea`
- Modify: `src/app.py:10-12`
- Reference: `src/old.py`

- [x] **Step 1: Buy a scale**

- [ ] **Step 2: Write the failing test**

```make
weigh:
\tcat docs/other.md
```

#### Notes

Run: `pytest tests/test_scale.py`

- [ ] **Step 3: Test it on a real device**

- [ ] **Step 4: Commit the changes**"""
PLANNED = f"""\
# Tea shop

Prices are in cents.

## Phase 1: Goods

Nothing is sold yet.

### Task 1: Weigh the tea

{WEIGH}

- [ ] **Step 5: ~~Paint the scale~~**

Paint it red.

### Task 2: Describe the tea

```markdown
# Tea

Brew it so:

```sh
brew
```

## Step 1: Boil

**It prints:**
```
hot
```

### Task 7: Drink
- [ ] An example
```

Name the harvest.

### Task 3: ~~Sell coffee~~

### Task 4: Count the tins ✅

### Task 5: Deploy to production
- [ ] Tell the server

## Details

A gram is enough.

## Success criteria
- [ ] Tea can be bought
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_tasks_heading_is_one_task_with_all_that_stands_under_it(project, ending):
    result = Result(project, PLANNED.replace("\n", ending))
    assert result.order == {
        "1-weigh-tea": [],
        "2-describe-tea": ["1-weigh-tea"],
        "5-deploy-production": ["2-describe-tea"],
        "tea-can-be": ["2-describe-tea"],
    }
    assert result.manual == ["5-deploy-production", "tea-can-be"]
    weigh, describe = result.tasks["1-weigh-tea"], result.tasks["2-describe-tea"]
    assert (
        weigh["goal"].startswith(f"Weigh the tea\n\n{WEIGH}\n\n") and "Nothing is sold yet." in weigh["goal"]
    )
    assert weigh["scope"] == ["src/scale.tea", "src/app.py"]
    assert [check["run"] for check in weigh["checks"]] == ["pytest tests/test_scale.py"]
    assert [name.split()[0] for name in weigh["ticks"]] == ["2", "4"] and "Name the harvest." in describe[
        "goal"
    ]
    assert [each.item[:9] for each in result.said.set_aside] == ["5 ~~Paint", "3 ~~Sell ", "3 Test it"]
    assert "Paint" not in result.text and "coffee" not in result.text
    assert result.plan["context"].startswith("Prices are in cents.") and '"Details"' in result.plan["context"]
    assert not any("to tick" in each for each in plan_warnings(prepare_run(SLUG, cwd=project.root)))
    assert Result(project).text == result.text


def test_a_step_that_is_added_to_an_edited_task_gets_a_task_of_its_own(project):
    first = Result(project, text := "### Task 1: Tea\n- [ ] Boil\n")
    project.write({PLAN: first.text.replace("make test", "taste")})
    tasks = Result(project, f"{text}- [ ] Pour\n").tasks
    assert (
        list(tasks) == ["1-tea", "1-tea-2"] and 'are left for this task: "Pour"' in tasks["1-tea-2"]["goal"]
    )


def test_validation_commands_are_the_checks_of_every_task(project):
    text = "## Validation Commands\n- `go test ./...`\n- `./lint.sh`\n\n"
    text += "### Iteration 1: Tea\n- [ ] Boil\n### Iteration 2a: Jam\n"
    result = Result(project, text, checks=())
    assert [child.commands_from_prose for child in result.said.children] == [
        ("go test ./...", "./lint.sh")
    ] * 2


def test_the_steps_of_a_how_to_beside_a_list_are_no_tasks(project):
    assert list(Result(project, "- [ ] Tea\n\n## Trying it\n### Step 1: Open the shop\n").tasks) == ["tea"]


@pytest.mark.parametrize("headings", [("Priority 1: Base", "Priority 2: More"), ("Week 1", "Week 2")])
def test_numbered_headings_follow_each_other(project, headings):
    text = f"## {headings[0]}\n- [ ] Tea\n## {headings[1]}\n- [ ] Jam\n"
    assert Result(project, text).order == {"tea": [], "jam": ["tea"]}


def test_ralphs_fix_plan_is_done_from_the_top(project):
    text = "## High Priority\n- [ ] Tea\n- [ ] Cake\n## Low Priority\n- [ ] Jam\n"
    assert Result(project, text, ".ralph/fix_plan.md").order == {"tea": [], "cake": ["tea"], "jam": ["cake"]}


@pytest.mark.parametrize(
    "aside",
    [
        "## Out of scope\n### Money\n- [ ] Add billing",
        "## 4. Non-goals (for v1)\n- [ ] Add billing",
        "## Future work 🚀\n- [ ] Add billing",
        "## ~~Money~~\n- [ ] Add billing",
        "Out of scope\n------------\n\nWe have no time.\n\n- [ ] Add billing",
        "**Out of scope:**\n- [ ] Add billing\n\n**Now**\n- [ ] Jam",
        "- Won't do\n  - [ ] Add billing\n- [ ] Jam",
        "- [ ] Jam\n  - Later\n    - [ ] Add billing",
        "Out of scope:\n- [ ] Add billing\n\nAnd now to work.\n\n- [ ] Jam",
        "- [ ] Later\n  - [ ] Add billing",
        "- [ ] ~~Add billing~~ (moved to v2)",
        "- [ ] T002 [P] <del>Add billing</del>",
        "- [ ] ~~Money~~\n  - [ ] Add billing",
        "- [ ] Jam\n  - [ ] ~~Add billing~~",
        "### Task 2: Money\n- [ ] ~~Add billing~~",
    ],
)
def test_what_the_author_has_set_aside_is_named_and_reaches_no_agent(project, aside):
    result = Result(project, f"- [ ] Tea\n\n{aside}\n")
    assert "billing" not in result.text and "Out of" not in result.text and len(result.said.set_aside) == 1
    assert list(result.tasks) == ["tea", *(["jam"] if "Jam" in aside else [])]


@pytest.mark.parametrize("head", ["# Future work\n", "**Out of scope:**\n- coffee\n"])
def test_a_lists_title_or_a_label_of_other_bullets_sets_nothing_aside(project, head):
    assert list(Result(project, f"{head}\n- [ ] Tea\n").tasks) == ["tea"]


def test_struck_words_are_left_out_of_an_item_that_stays(project):
    text = "## Out of scope errors\n- [ ] Add ~~billing and~~ tea, as `~~x~~` does\n  - ~~in src/bills.py~~\n"
    [task] = Result(project, text).tasks.values()
    assert task["goal"].startswith("Add tea, as `~~x~~` does\n\nThis is from") and task["scope"] == []


@pytest.mark.parametrize("line", ["- [?]", "- [>]", "- [!]", "-[ ]", "> - [ ]", "> > 1. [ ]", "[ ]", "• [ ]"])
def test_any_box_that_is_not_ticked_is_open(project, line):
    text = f"- [ ] Tea\n- [P] tasks run side by side\n- [1] A book\n\n{line} Jam\n"
    assert list(Result(project, text).tasks) == ["tea", "jam"]


def test_what_looks_like_an_item_and_is_none_is_named(project):
    text = "### Task 1: Tea\nA `[ ]` is a box.\n| [ ] | Jam |\n☐ Cake\n```\n### Task 2: Buns\n```\n"
    assert Result(project, text).said.warnings[0].endswith("so no task ticks them: 3, 4, 6.")


def test_an_optional_item_is_a_persons_choice_and_nothing_waits_for_it(project):
    text = "- [ ] 1. Tea\n  - in tins\n  - [ ]* 1.1 Cake\n  - [ ]* 1.2 Buns\n- [ ] 2. Jam\n"
    result = Result(project, text)
    assert result.order == {"1-tea": [], "1.1-cake": ["1-tea"], "2-jam": ["1-tea"]}
    assert result.manual == ["1.1-cake"] and "in tins" in result.tasks["1-tea"]["goal"]


def test_the_context_follows_the_list_until_a_person_edits_it(project):
    def context(text):
        return Result(project, f"{text}\n- [ ] Tea\n").plan.get("context")

    first = Result(project, "Be brief.\n- [ ] Tea\n")
    project.write({PLAN: first.text.replace("[[task]]", '[defaults]\nrisk = "material"\n\n[[task]]')})
    assert context("Be brief.\n[defaults]\n") == "Be brief.\n[defaults]" and context("Be kind.") == "Be kind."
    assert Result(project).text == Result(project).text and Result(project).plan["defaults"]
    project.write({PLAN: Result(project).text.replace("Be kind.", "Mine.")})
    assert context("Be quick.") == "Mine."
    project.write({PLAN: Result(project).text.replace('context = "Mine."\n', "")})
    assert context("Be slow.") is None


def test_the_context_is_shown_and_authorized_unless_it_is_empty(project):
    text = Result(project, "- [ ] Tea\n").text

    def prepared(line):
        project.write({PLAN: f"{line}\n{text}"})
        return prepare_run(SLUG, cwd=project.root)

    assert prepared("").digest == prepared('context = " "').digest != prepared('context = "Hush."').digest
    assert "Hush." in plan_text(prepared('context = "Hush."'))


def test_an_id_is_short_and_one_from_an_earlier_import_stays(project):
    text = "- [ ] T012 Implement the internationalization of every message\n"
    assert list(Result(project, f"{text}## Phase 2\n- [ ] T013 Add a till and a drawer\n").tasks) == [
        "t012",
        "t013-till-drawer",
    ]
    project.write({PLAN: Result(project).text.replace('"t012"', '"t012-internationalization-every-message"')})
    assert next(iter(Result(project, force=True).tasks)) == "t012-internationalization-every-message"


def test_taskmasters_active_tag_is_taken_and_its_statuses_hold(project):
    def tasks(*statuses):
        return {"tasks": [{"id": n, "title": each, "status": each} for n, each in enumerate(statuses, 1)]}

    project.write({".taskmaster/state.json": '{"currentTag": "next"}'})
    text = json.dumps({"master": tasks("pending"), "next": tasks("review", "blocked", "in-progress")})
    result = Result(project, text, name := ".taskmaster/tasks/tasks.json")
    assert (list(result.tasks), result.manual) == (["2-blocked", "3-progress"], ["2-blocked"])
    project.write({".taskmaster/state.json": '{"currentTag": "master"}'})
    assert Result(project, name=name).text == result.text


def test_a_dependency_that_the_list_lacks_is_named(project):
    tasks = [{"id": 1, "title": "Tea"}, {"id": 2, "title": "Jam", "dependencies": [1, 7]}]
    result = Result(project, json.dumps({"tasks": tasks}), "tasks.json")
    assert result.order["2-jam"] == ["1-tea"]
    assert "Item 2 does not wait for '7', which is not in the list." in result.said.warnings


def test_ralphs_stories_go_by_priority(project):
    stories = [
        {
            "id": f"US-{n}",
            "title": title,
            "acceptanceCriteria": [f"{title} is hot"],
            "priority": rank,
            "passes": n == 3,
        }
        | {"notes": "See the old till."}
        for n, (title, rank) in enumerate([("Tea", 10), ("Jam", 2), ("Cake", 5)], 1)
    ]
    text = json.dumps({"project": "Shop", "description": "Sell things.", "userStories": stories})
    result = Result(project, text, "prd.json")
    assert result.order == {"us-2-jam": [], "us-1-tea": ["us-2-jam"]} and result.said.warnings == ()
    assert (result.plan["title"], result.plan["context"]) == ("Shop", "Sell things.")
    assert "- Tea is hot\nnotes: See the old till." in result.tasks["us-1-tea"]["goal"]


@pytest.mark.preloaded
@pytest.mark.parametrize(
    ("text", "ticked"),
    [
        (
            "### Task 1: Tea\n-[?] Boil\n> - [ ] Pour\n- [ ] ~~Stir~~",
            "### Task 1: Tea\n-[x] Boil\n> - [x] Pour\n- [ ] ~~Stir~~",
        ),
        ("### [ ] Task 1: Tea\nBoil it.", "### [x] Task 1: Tea\nBoil it."),
        ("### Task 1: Tea\nBoil it.", "### Task 1: Tea\nBoil it."),
        ("- [ ] 1. Tea\n  - [ ] ~~Stir~~", "- [x] 1. Tea\n  - [ ] ~~Stir~~"),
        (
            story := '{"userStories": [{"id": 1, "title": "Tea", "passes" :false}]}',
            story.replace("false", "true"),
        ),
    ],
    ids=["steps", "box in heading", "no box", "struck part", "story"],
)
@pytest.mark.extended
@pytest.mark.sample(extended=3)
def test_a_task_lands_with_its_ticks_and_stays_in_the_next_import(project, text, ticked):
    project.configure(prove=[])
    Result(project, text, checks=["true"])
    project.script("1-tea", "echo tea > src/app.py")
    assert project.run().status == 0
    assert project.read("TODO.md") == ticked and project.laneway("audit verify").status == 0
    assert [child.kept for child in Result(project).said.children] == ["landed"]


def backlog(number, title, status="To Do", more="dependencies: []"):
    front = f"id: SHOP-{number}\ntitle: >-\n  {title}\nstatus: {status}\nassignee: @maya\n{more}"
    body = "## Description\n\n<!-- a marker -->\nIn tins.\n\n## Acceptance Criteria\n- [ ] #1 Tests pass\n"
    body += "\n## Out of scope\n- [ ] Billing\n"
    return {f"backlog/tasks/shop-{number} - {title}.md": f"---\n{front}\n---\n\n{body}"}


BACKLOG = (
    backlog(1, "Tea", more="modified_files:\n  - a.txt\ndependencies:\n  - task-02\n  - task-9")
    | backlog(2, "Jam")
    | backlog("2.10", "Jars", more="parent_task_id: SHOP-2")
    | backlog(3, "Cake", "Done")
)


def test_each_file_of_backlog_md_is_one_task(project):
    project.commit(BACKLOG | {"backlog/tasks/readme.md": "About.", "backlog/tasks/odd.md": "- [ ] Odd\n"})
    result = Result(project, name="backlog")
    assert result.order == {
        "shop-2.10-jars": [],
        "shop-2-jam": ["shop-2.10-jars"],
        "shop-1-tea": ["shop-2-jam"],
    }
    tea = result.tasks["shop-1-tea"]
    assert "In tins.\n\n## Acceptance Criteria\n- [ ] #1 Tests pass" in tea["goal"] and tea["scope"] == [
        "a.txt"
    ]
    assert "Billing" not in result.text and result.said.set_aside[0].item == "SHOP-1: Billing"
    assert ["odd.md" in each for each in result.said.warnings] == [True]
    assert Result(project, name=list(BACKLOG)).text == result.text
    alone = Result(project, name=next(iter(BACKLOG)), force=True)
    assert list(alone.tasks) == ["shop-1-tea"] and "did not name: SHOP-2" in alone.said.warnings[0]


@pytest.mark.preloaded
@pytest.mark.parametrize("done", ["Done", pytest.param("Served", marks=pytest.mark.extended)])
def test_a_task_of_backlog_md_is_done_in_its_own_file(project, done):
    files = backlog(1, "Tea", "'In Progress'", "modified_files: [a.txt]") | backlog(2, "Jam")
    config = {"backlog/config.yml": f'statuses: ["To Do", "In Progress", "{done}"]\n'}
    project.commit(files if done == "Done" else files | config)
    project.configure(prove=[])
    Result(project, name="backlog/tasks", checks=["true"])
    tea, jam = files
    project.script(
        "shop-1-tea", f"echo > a.txt; printf %s \"$(sed 's/^status:.*/status: Done/' '{tea}')\" > '{tea}'"
    )
    project.script("shop-2-jam", "false")
    assert project.run("--qa-failure-limit", 1).outcomes["shop-1-tea"] == "committed"
    assert project.read(tea) == files[tea].replace("'In Progress'", done).replace("[ ] #1", "[x] #1").strip()
    assert project.read(jam) == files[jam].strip() and project.laneway("audit verify").status == 0


@pytest.mark.preloaded
@pytest.mark.extended
def test_the_files_of_backlog_md_follow_a_sync_and_a_drop(project):
    project.commit(files := backlog(1, "Tea") | backlog(2, "Jam"))
    project.configure(prove=[])
    Result(project, name="backlog", checks=["true"])
    tea, jam = files
    for name in ("1-tea", "2-jam"):
        project.script(f"shop-{name}", f"echo > src/{name}.py")
    assert project.run().status == 0
    project.commit({jam: files[jam].replace("status: To Do", "status: In Progress")})
    assert project.laneway("sync").status == 0 and project.run().status == 0
    assert project.laneway("drop", "shop-1").status == 0
    project.run()
    assert ("status: To Do" in project.read(tea), "status: Done" in project.read(jam)) == (True, True)
    assert project.starts("shop-2-jam") == 1 and project.laneway("audit verify").status == 0


@pytest.mark.parametrize(
    ("files", "names", "cause"),
    [
        ({"a.md": "- [ ] Tea", "b.md": "- [ ] Jam"}, ["a.md", "b.md"], "no task of Backlog.md"),
        ({}, ["src"], "no folder of Backlog.md's tasks"),
        (backlog(1, "Tea") | backlog(1, "Jam"), ["backlog"], "have the same id"),
        (tea := backlog(1, "Tea", more="dependencies: [a"), list(tea), "`dependencies` is not valid YAML"),
        ({"prd.json": '{"userStories": [{"id": 1}]}'}, ["prd.json"], "no title for story number 1"),
        ({"t.json": '{"tasks": [{"id": 1, "title": null}]}'}, ["t.json"], "no title for its open task 1"),
        ({"a.md": "- [ ] ~~Tea~~"}, ["a.md"], "Set aside: ~~Tea~~: it is struck out"),
    ],
    ids=range(7),
)
def test_what_is_no_list_is_refused_with_its_cause(project, files, names, cause):
    project.write(files)
    assert cause in refused(Reason.INVALID_REQUEST, Result, project, None, names).detail


def test_steps_are_the_tasks_if_the_only_boxes_verify_them(project):
    text = "### Step 1: Boil\nWater.\n### Step 2: Pour\nSlowly.\n## Verification\n- [ ] Tastes good\n"
    result = Result(project, text)
    assert result.order == {"1-boil": [], "2-pour": ["1-boil"], "tastes-good": ["2-pour"]}
    assert result.manual == ["tastes-good"]


@pytest.mark.parametrize("label", ["Acceptance:", "**Done when:**", "### Success Criteria:"])
def test_a_heading_whose_boxes_are_its_criteria_is_one_task(project, label):
    result = Result(project, f"# Shop\n## Sell tea\nBy the cup.\n\n{label}\n- [ ] Hot\n- [ ] Cheap\n")
    assert list(result.tasks) == ["sell-tea"]
    task = result.tasks["sell-tea"]
    assert "By the cup." in task["goal"] and [name.split()[0] for name in task["ticks"]] == ["Hot", "Cheap"]


def test_work_with_no_box_is_named(project):
    text = "- [ ] Tea\n- Jam\n- ~~Cake~~\n- Drinks\n  - [ ] Milk\n\n## Fix the till\nIt jams.\n"
    text += "## Add scones (done)\n## Notes\n- Be kind\n## Later\n### Add coffee\n"
    (warning,) = Result(project, text).said.warnings
    assert "no task does them: 'Fix the till', 'Jam'." in warning


def test_a_box_that_may_mean_cancelled_is_named(project):
    (warning,) = Result(project, "- [ ] Tea\n- [-] Jam\n").said.warnings
    assert "taken as open: 'Jam'." in warning


def test_an_apostrophe_does_not_split_a_word_of_an_id(project):
    assert list(Result(project, "- [ ] Report a token's age\n").tasks) == ["report-token-age"]
