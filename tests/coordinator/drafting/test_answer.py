import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.drafting.answer import SCHEMA, read_answer
from coordinator.refusal import Refusal
from kernel.policy import Policy
from lanes.text import printable

TASK = {"id": "a", "goal": "Do it.", "scope": ["a.py"], "checks": [{"run": "pytest a.py"}]}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("desk") / "work.toml"

    def read(*tasks, text=None, **keys):
        text = text or json.dumps({"title": "Work", "tasks": [TASK | task for task in tasks], **keys})
        return read_answer(text, file, Policy(forbidden=("laneway.toml", "vendor")))

    return read


def test_the_file_is_as_a_person_would_write_it(read):
    checks = [
        {"run": 'grep -q "b" b.py', "assertion": "", "timeout": None},
        {"run": "pytest -q tests/test_b.py", "assertion": "Lines and columns are right.", "timeout": 900},
    ]
    second = {
        "id": "b",
        "goal": "Do more.\n\n" + "In detail. " * 10 + "Yes.",
        "checks": checks,
        "blocked_by": ["a"],
    }
    draft = read({"blocked_by": [], "risk": "routine"}, second | {"risk": "material"}, notes=["One\nline."])
    assert draft.text == (
        """\
# Note: One line.

title = "Work"

[[task]]
id = "a"
goal = "Do it."
scope = ["a.py"]
checks = ["pytest a.py"]

[[task]]
id = "b"
goal = \"""
Do more.

In detail. In detail. In detail. In detail. In detail. In detail. In detail. In detail. In detail. \\
In detail. Yes.\"""
scope = ["a.py"]
checks = [
    'grep -q "b" b.py',
    {run = "pytest -q tests/test_b.py", assertion = "Lines and columns are right.", timeout = 900},
]
blocked_by = ["a"]
risk = "material"
"""
    )
    assert draft.plan.tasks[1].intent.goal == "Do more.\n\n" + "In detail. " * 10 + "Yes."


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*"\"'\\\n\r\t #=x\x1b\0é\u2028\ud800", '"""', "'''", "[[task]]", "word " * 19])
    ).map("".join)
)
def test_an_agents_text_stays_text(read, text):
    text = f"x{text}"
    draft = read({"goal": text, "checks": [{"run": text, "assertion": text}]}, title=text, notes=[text])
    document = tomllib.loads(draft.text)
    [task] = document["task"]
    assert (set(document), set(task)) == ({"title", "task"}, {"id", "goal", "scope", "checks"})
    assert task["goal"] == task["checks"][0]["run"] == printable(text).strip()


@pytest.mark.parametrize(
    ("task", "fault"),
    [
        ({"blocked_by": ["a"]}, "task 'a'"),
        ({"id": "a b"}, "must be 1 to 128"),
        ({"scope": ["../x"]}, "'../x'"),
        ({"checks": []}, "checks: must not be empty"),
        ({"host": "pi"}, r"tasks\[1\].host: is not a known key"),
        ({"scope": ["vendor/x.c"]}, "no task may change 'vendor/x.c'"),
        *(({"scope": [entry]}, "is too wide") for entry in (".", "**", "./**/*", "*/")),
        *(
            ({"checks": [{"run": run}]}, "passes whether or not")
            for run in ("true", "exit 0", "echo done", "pytest || true", "make; exit 0")
        ),
    ],
)
def test_faults(read, task, fault):
    with pytest.raises(Refusal, match=fault):
        read(task)


@pytest.mark.parametrize("run", ["echo a | grep a", "echo a && false", "test $(x) = true", "x && true"])
def test_a_check_that_can_fail_is_taken(read, run):
    assert str(read({"checks": [{"run": run}]}).plan.tasks[0].intent.descriptors[0]) == run


@pytest.mark.parametrize("text", ["Here is the plan.", "[]", '{"title": "Work", "tasks": []}'])
def test_what_is_no_plan_is_refused(read, text):
    with pytest.raises(Refusal):
        read(text=text)


def test_the_schema_is_one_that_strict_models_accept():
    schema = json.loads(SCHEMA)
    for table in (schema, *schema["$defs"].values()):
        assert (table["required"], table["additionalProperties"]) == (list(table["properties"]), False)
    assert '"default"' not in SCHEMA
