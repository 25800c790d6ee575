"""Which items a list has, and that a tick changes nothing but its own box."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from integration_guard.task_list import NoTaskList, TaskList

LIST = """\
# Shop

- **[P]**: a legend
- [x](a-link.md)
- [X] T001 Done
- [ ] T002 [P] [US1] Open
\t- a step
* [-] 3. Under way
- [ ]\\* 3.1 Optional
1. [ ] Numbered
   - [ ] Beneath it

````markdown
```
- [ ] In a fence
```
````
<!--
- [ ] In a comment
-->
"""
SAVED_AS = {
    "clean": str,
    "bom": lambda text: "\ufeff" + text.partition("\n\n")[2].partition("md)\n")[2],
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("- [", "-\t[").replace("] T", "]\tT"),
    "padded": lambda text: text.replace("\n", "  \n\n"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_list_has_the_same_items_however_it_was_saved(save):
    items = TaskList(save(LIST)).items
    assert [(each.id, each.title, each.is_open, each.parent and each.parent.title) for each in items] == [
        ("T001", "Done", False, None),
        ("T002", "Open", True, None),
        ("3", "Under way", True, None),
        ("3.1", "Optional", True, "Under way"),
        ("", "Numbered", True, None),
        ("", "Beneath it", True, "Numbered"),
    ]
    assert [each.name for each in items] == [each.name for each in TaskList(LIST).items]
    assert TaskList(save(LIST)).ticked(["T002"]) == save(LIST.replace("[ ] T002", "[x] T002"))


def test_an_item_is_ticked_with_the_last_of_those_beneath_it():
    text = "- [ ] 1. Whole\n  - [ ] 1.1 One\n  - [ ] 1.2 Two\n"
    half = TaskList(text).ticked(["1", "1.2"])
    assert half == text.replace("[ ] 1.2", "[x] 1.2")
    assert TaskList(half).ticked(["1", "1.1"]) == text.replace("[ ]", "[x]")


def test_a_name_follows_a_renumbered_item_and_never_fits_a_reworded_one():
    [name] = (each.name for each in TaskList("- [ ] T001 Add a cart\n").items)
    assert (
        TaskList("- [ ] T001 Add a till\n- [ ] T002 Add a cart")
        .ticked([name])
        .endswith("[x] T002 Add a cart")
    )
    reworded = "- [ ] T001 Add a cart and a till\n"
    assert TaskList(reworded).ticked([name]) == reworded


def test_items_with_one_title_are_told_apart_by_their_headings():
    text = "## Cart\n- [ ] Test it\n## Till\n- [ ] Test it\n"
    till = TaskList(text).items[1].name
    grown = "## Shelf\n- [ ] Test it\n" + text.replace("Till", "Till ✅")
    assert TaskList(grown).ticked([till, "Test it"]) == grown.removesuffix("[ ] Test it\n") + "[x] Test it\n"


def test_taskmaster_has_only_the_one_status_changed():
    task = '{"id": 1, "title": "A", "details": "say \\"status\\": \\"pending\\"", '
    task += '"status" :"%s", "subtasks": [%s]}'
    parts = (
        '{"id": 1.1, "title": "B", "status": "cancelled"},\r\n\t{"id": 1.10, "title": "C", "status": "%s"}'
    )
    other = '[{"id": "1", "title": "A", "status": "pending"}]'

    def text(status):
        return f'\ufeff{{"master": {{"tasks": [{task % (status, parts % status)}]}}, "next": {other}}}'

    items = TaskList(text("pending")).items
    assert [(each.id, each.is_open) for each in items] == [
        ("1", True),
        ("1.1", False),
        ("1.10", True),
        ("1", True),
    ]
    assert TaskList(text("pending")).ticked(each.name for each in items[:3]) == text("done")


@pytest.mark.parametrize("text", ['{"tasks": [', "".join(f"{' ' * n}- [ ] a\n" for n in range(30))])
def test_what_cannot_be_a_list_is_said_so(text):
    with pytest.raises(NoTaskList):
        TaskList(text)


PIECES = [
    "- [ ] a",
    "- [x] b",
    "  - [ ] 1.1 a",
    "- [ ] 1. é",
    "```",
    "# H",
    "<!--",
    "-->",
    "text",
    "",
    "\udcff",
]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=10), st.sampled_from(["\n", "\r\n"]))
def test_ticking_all_in_any_text_changes_one_character_for_each_open_item(lines, ending):
    before = TaskList(ending.join(lines))
    after = TaskList(before.ticked(each.name for each in before.items))
    changes = [(old, new) for old, new in zip(before.text, after.text, strict=True) if old != new]
    assert changes == [(" ", "x")] * sum(each.is_open for each in before.items)
    assert [(each.name, False) for each in before.items] == [
        (each.name, each.is_open) for each in after.items
    ]


def test_json_that_is_no_list_has_no_items():
    assert TaskList(json.dumps({"name": "x", "files": ["a"], "status": 1, "tasks": {}})).items == []
