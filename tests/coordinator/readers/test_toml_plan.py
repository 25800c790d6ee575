import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.fields import MAX_CHECKS, MAX_SCOPE_ENTRIES, MAX_TASKS, MAX_TEXT
from coordinator.input_faults import MAX_SHOWN
from coordinator.plan import Plan, Task
from coordinator.readers.initiative import check_slug
from coordinator.readers.plan_tables import CheckTable, PlanFile, TaskTable
from coordinator.readers.toml_plan import MAX_PLAN_BYTES
from coordinator.refusal import Reason, Refusal
from kernel.intent import Acceptance, Check, Command, Intent, Risk
from tests.support.plans import PLAN, SAVED_AS, plan_faults, read, refused, write

FULL = '''\
title = "Größere Fehler"

[[task]]
id = "lexer"
goal = """
Give every error
a position."""
scope = ["src/lexer.py", "tests/lexer/", "src/lexer.py"]
checks = ["pytest -q"]

[[task]]
id = "carets"
goal = "Print a caret."
scope = ["app/[id]/*.tsx"]
blocked_by = ["lexer", "lexer"]
supersedes = ["lexer"]
risk = "material"
allow_empty = true
host = "pi"
model = "small"
effort = "low"
checks = [
  { run = ["npm", "test", ""], id = "unit", assertion = "lined up", cwd = "./app/", timeout = 12 },
  { run = "make", cpus = 2, memory_mb = 512, writable_paths = ["build/"] },
]
'''


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def task(name, **fields):
    fields = {"id": name, "goal": "Do it.", "scope": ["src"], "checks": ["true"]} | fields
    return "[[task]]\n" + "".join(
        f"{key} = {toml(item)}\n" for key, item in fields.items() if item is not None
    )


def test_every_key_reaches_the_plan(tmp_path):
    write(tmp_path, PLAN, FULL)
    checks = (Acceptance("A1", Check(Command.shell("pytest -q"))),)
    lexer = Intent("lexer", "Give every error\na position.", ("src/lexer.py", "tests/lexer/"), checks)
    checks = (
        Acceptance("unit", Check(Command(("npm", "test", ""), "app", 12)), "lined up"),
        Acceptance("A2", Check(Command.shell("make"), None, ("build",), 2, 512)),
    )
    carets = Intent("carets", "Print a caret.", ("app/[id]/*.tsx",), checks, Risk.MATERIAL, True, ("lexer",))
    tasks = (Task(lexer), Task(carets, ("lexer",), "pi", "small", "low"))
    assert read(tmp_path) == Plan("demo", "Größere Fehler", tasks, (PLAN,))


@pytest.mark.parametrize("saved", SAVED_AS)
def test_how_the_file_was_saved_changes_nothing(tmp_path, saved):
    write(tmp_path, PLAN, FULL)
    clean = read(tmp_path)
    write(tmp_path, PLAN, SAVED_AS[saved](FULL))
    assert read(tmp_path) == clean


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"blocked-by": []}, "blocked-by: is not a known key; did you mean 'blocked_by'?"),
        ({"blocked_by": ["frist"]}, "blocked_by: 'frist' is not a task of this plan; did you mean 'first'?"),
        ({"blocked_by": ["b"]}, "blocked_by: forms a cycle: b -> b"),
        ({"blocked_by": "first"}, "blocked_by: must be a list, not 'first'"),
        ({"supersedes": ["first"]}, "supersedes: 'first' is not a task that this one depends on"),
        ({"supersedes": ["b"]}, "supersedes: 'b' is not a task that this one depends on"),
        ({"goal": None}, "goal: is missing"),
        ({"goal": " \n"}, "goal: must not be empty"),
        ({"goal": "x" * (MAX_TEXT + 1)}, f"goal: is longer than the limit of {MAX_TEXT} characters"),
        ({"scope": []}, "scope: must not be empty"),
        ({"scope": ["a", "../up"]}, "scope[2]: '../up' leaves the repository"),
        ({"scope": ["a"] * (MAX_SCOPE_ENTRIES + 1)}, "scope: has more than the limit of 1000 entries"),
        ({"risk": "high"}, "risk: must be 'routine', 'material' or 'critical', not 'high'"),
        ({"allow_empty": "yes"}, "allow_empty: must be true or false, not 'yes'"),
        ({"checks": []}, "checks: must not be empty"),
        ({"checks": ["true"] * (MAX_CHECKS + 1)}, "checks: has more than the limit of 200 entries"),
        ({"checks": [" "]}, "checks[1].run: must not be empty"),
        ({"checks": ["a\0b"]}, "checks[1].run: 'a\\x00b' has a NUL character"),
        ({"checks": [["npm", "test"]]}, "checks[1]: must be a command as a string, or a table"),
        ({"checks": [{"run": []}]}, "checks[1].run: must not be empty"),
        (
            {"checks": [{"run": ["sleep", 1]}]},
            "checks[1].run: must be a string or a list of strings; found 1",
        ),
        (
            {"checks": [{"run": "x", "timeot": 1}]},
            "checks[1].timeot: is not a known key; did you mean 'timeout'?",
        ),
        ({"checks": [{"run": "x", "timeout": True}]}, "checks[1].timeout: must be a number, not true"),
        ({"checks": [{"run": "x", "timeout": 0}]}, "checks[1].timeout: must be more than 0, not 0"),
        ({"checks": [{"run": "x", "cwd": "/tmp"}]}, "checks[1].cwd: '/tmp' leaves the repository"),
        (
            {"checks": [{"run": "x", "writable_paths": ["*.o"]}]},
            "checks[1].writable_paths[1]: '*.o' has a wild",
        ),
        ({"checks": ["x", {"run": "y", "id": "A1"}]}, "checks: two checks have the id 'A1'"),
    ],
)
def test_a_fault_names_its_file_task_key_and_value(tmp_path, fields, fault):
    write(tmp_path, PLAN, task("first") + task("b", **fields))
    [line] = plan_faults(tmp_path).splitlines()
    assert line.startswith(f"{PLAN}: task 'b': {fault}")


@pytest.mark.parametrize("name", ["a..b", "a.", "a.lock", "-a", "a/b", "a b", "é", "", "a\n", "a" * 129])
def test_names_must_suit_a_git_ref(tmp_path, name):
    write(tmp_path, PLAN, task(name))
    assert f"id: {name!r}" in plan_faults(tmp_path)
    assert repr(name) in refused(Reason.PLAN_INVALID, check_slug, name).detail


def test_all_faults_come_in_one_refusal(tmp_path):
    tasks = [
        task("a", blocked_by=["b"], scope=[]),
        task("b", blocked_by=["a"]),
        task("c", blocked_by=["d", "ghost"]),
        task("d", blocked_by=["c"]),
        task("A"),
        task("e") * 2,
        task(None),
    ]
    write(tmp_path, PLAN, 'titel = "x"\n' + "".join(tasks))
    assert sorted(line.removeprefix(f"{PLAN}: ") for line in plan_faults(tmp_path).splitlines()) == [
        "task 'A': id: 'A' differs from 'a' by case alone",
        "task 'a': blocked_by: forms a cycle: a -> b -> a",
        "task 'a': scope: must not be empty",
        "task 'c': blocked_by: 'ghost' is not a task of this plan",
        "task 'c': blocked_by: forms a cycle: c -> d -> c",
        "task 'e': id: 'e' is used twice",
        "task number 8: id: is missing",
        "titel: is not a known key; did you mean 'title'?",
    ]


def test_a_flood_of_faults_is_cut_and_counted(tmp_path):
    write(tmp_path, PLAN, "".join(task(f"t{n}", blocked_by=[f"u{n}"]) for n in range(1000)))
    lines = plan_faults(tmp_path).splitlines()
    assert (len(lines), lines[-1]) == (MAX_SHOWN + 1, f"and {1000 - MAX_SHOWN} more faults")


def test_a_fault_shows_no_terminal_escapes(tmp_path):
    write(tmp_path, PLAN, task("a") + '"\\u001b[2Jkey\\nnext" = 1\n')
    assert plan_faults(tmp_path).endswith("task 'a': key next: is not a known key")


def test_a_chain_longer_than_the_stack_is_read_and_its_cycle_found(tmp_path):
    chain = "".join(task(f"t{n}", blocked_by=[f"t{n - 1}"], supersedes=["t0"]) for n in range(1, 1500))
    write(tmp_path, PLAN, task("t0") + chain)
    assert len(read(tmp_path).tasks) == 1500
    write(tmp_path, PLAN, task("t0", blocked_by=["t1499"]) + chain)
    assert "cycle: t0 -> t1499 -> t1498" in plan_faults(tmp_path)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        pytest.param(b"", "[[task]]: is missing", id="empty"),
        pytest.param("[task]\nid = 'a'", "start each with [[task]]", id="single-brackets"),
        pytest.param("[[tasks]]\nid = 'a'", "did you mean 'task'?", id="plural"),
        pytest.param("task = [1]", "task number 1: must be a table", id="no-table"),
        pytest.param("\n\ntitle = “x”", "is not valid TOML: Invalid value (at line 3", id="curly-quotes"),
        pytest.param("\ntitle = 'é'".encode("cp1252"), "line 2 is not valid UTF-8", id="cp1252"),
        pytest.param("\r\ntitle =\xa0'x'", "column 8); found '\\xa0' (no-break space)", id="no-break-space"),
        pytest.param(FULL.encode("utf-16"), "save it as UTF-8", id="utf-16"),
        pytest.param("a = " + "[" * 50_000, "nested too deeply", id="deep-list"),
        pytest.param("a" + ".a" * 50_000 + " = 1", "nested too deeply", id="deep-key"),
        pytest.param("a = " + "9" * 5000, "is not valid TOML", id="long-number"),
        pytest.param("title = 0x" + "f" * 5000, "not a huge number", id="long-hex"),
        pytest.param("[[task]]\n" * (MAX_TASKS + 1), "more than the limit of 10000", id="many-tasks"),
    ],
)
def test_a_file_that_is_no_plan_is_refused_with_the_cause(tmp_path, content, fault):
    write(tmp_path, PLAN, content)
    assert fault in plan_faults(tmp_path)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (os.mkfifo, "is not a regular file"),
        (os.mkdir, "is not a regular file"),
        (lambda path: path.symlink_to("gone"), "is a link to nothing"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (
            lambda path: path.touch() or os.truncate(path, MAX_PLAN_BYTES + 1),
            "is larger than the limit of 8 MiB",
        ),
    ],
)
def test_what_is_no_readable_file_is_refused(tmp_path, make, fault):
    (tmp_path / PLAN).parent.mkdir(parents=True)
    make(tmp_path / PLAN)
    assert plan_faults(tmp_path).startswith(f"{PLAN}: {fault}")


def test_an_unknown_slug_points_to_the_plans_that_exist(tmp_path):
    assert f"there is no plan {PLAN}" in plan_faults(tmp_path)
    write(tmp_path, PLAN, task("a"))
    assert "did you mean 'demo'?" in plan_faults(tmp_path, "DEMO")
    assert "did you mean 'demo'?" in plan_faults(tmp_path, "demo.toml")
    assert "the plans here are demo" in plan_faults(tmp_path, "other")


@pytest.mark.parametrize("other", ["docs/initiatives/demo.md", "docs/initiatives/Demo.md"])
def test_two_files_for_one_slug_are_ambiguous(tmp_path, other):
    write(tmp_path, PLAN, task("a"))
    write(tmp_path, other, "# Demo")
    detail = plan_faults(tmp_path)
    assert PLAN in detail and other in detail


def test_a_toml_plan_loads_none_of_the_other_readers(tmp_path):
    write(tmp_path, PLAN, task("a"))
    script = (
        "import pathlib, sys; from coordinator.readers import initiative, settings; root = pathlib.Path()\n"
        "initiative.read_plan(root, 'demo', carrier='github', floors=(), env={}, origin_urls=None)\n"
        "settings.read_settings(root, [], {}); print(*sys.modules)"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    ).stdout
    assert {b"httpx", b"markdown_it", b"coordinator.readers.task_intent"}.isdisjoint(output.split())


def test_the_schema_describes_every_key_and_both_forms_of_a_check():
    schema = PlanFile.model_json_schema()
    for table in (schema, *schema["$defs"].values()):
        assert table["additionalProperties"] is False
        assert all(key["description"] for key in table["properties"].values())
    forms = schema["$defs"]["TaskTable"]["properties"]["checks"]["items"]["anyOf"]
    assert sorted(map(str, forms)) == [str({"$ref": "#/$defs/CheckTable"}), str({"type": "string"})]


def test_the_manuals_example_is_valid(tmp_path):
    page = (Path(__file__).parents[3] / "docs/plans.md").read_text()
    write(tmp_path, PLAN, re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    assert len(read(tmp_path).tasks) == 2


VALUES = st.recursive(
    st.booleans() | st.integers(-1, 3) | st.sampled_from(["", "a", "b", "..", "material", "\0", "*"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*CheckTable.model_fields, "x"]), inner, max_size=3)
    ),
    max_leaves=4,
)


@pytest.mark.extended
@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(list(TaskTable.model_fields)), VALUES, max_size=3))
def test_any_value_under_any_key_is_read_or_refused(tmp_path_factory, fields):
    root = tmp_path_factory.getbasetemp() / "any-value"
    write(root, PLAN, task("first") + task("b", **fields))
    try:
        assert len(read(root).tasks) == 2
    except Refusal as refusal:
        for line in refusal.detail.splitlines():
            assert line.startswith(f"{PLAN}: task ") and any(f": {key}" in line for key in fields)
