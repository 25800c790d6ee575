import hashlib
import json

import pytest

from coordinator.input_faults import Faults
from coordinator.readers.task_intent import read_intent
from kernel.digest import digest
from kernel.intent import Acceptance, Check, Command, Floor, Intent, Risk
from tests.support.plans import SAVED_AS, command, plan_faults, read, version_2, write, write_intent

CARRIER = "docs/initiatives/demo.md"
INTENT = "docs/plans/a.intent.json"
SLICES = """\
# Better errors

Tasks:
- write it all down
- a

## S1: The last
blocked by: `a`,
TASKS:

* `c`

**Blocked by:** b, a
- a bullet of prose

## Notes
Tasks: as above.
~~~
## S8: an example
~~~
<!--
## S9: dropped
-->

## S2: The first
Blocked by: none
Tasks:
- a
```
- fenced
```
## S3 : The second
Tasks:
  - [ ] b
"""


@pytest.fixture
def root(tmp_path):
    write(tmp_path, CARRIER, "## S1: one\nTasks:\n- a\n")
    for name in "abc":
        write_intent(tmp_path, name)
    return tmp_path


def descriptor(root, given):
    write_intent(root, "a", given)
    return read(root).tasks[0].intent.descriptors[0]


def test_slices_become_tasks_in_their_order(root):
    write(root, CARRIER, SLICES)
    write_intent(root, "a", folder="docs/plans/archive", goal="The old one.")
    write_intent(root, "b", folder="docs/plans/archive")
    (root / "docs/plans/b.intent.json").unlink()
    plan = read(root)
    assert plan.title == "Better errors"
    assert [(task.id, task.blocked_by) for task in plan.tasks] == [("c", ("a", "b")), ("a", ()), ("b", ())]
    assert plan.sources == (CARRIER, "docs/plans/c.intent.json", INTENT, "docs/plans/archive/b.intent.json")
    check = Acceptance("A1", Check(Command(("test",), ".", 1.5, 1024)), "it holds")
    assert plan.tasks[1].intent == Intent("a", "Do a.", ("a.txt",), (check,))


@pytest.mark.parametrize("saved", SAVED_AS)
def test_how_the_files_were_saved_changes_nothing(root, saved):
    write(root, CARRIER, SLICES)
    clean = read(root)
    for source in clean.sources:
        write(root, source, SAVED_AS[saved]((root / source).read_text()))
    assert read(root) == clean


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        pytest.param("- a\n" * 50_001, ": has more than the limit of 50000 lines", id="many-lines"),
        ("# Only a title", ": has no slice"),
        ("## S1: x\nTasks: a", ":1: slice 'S1' has no task"),
        ("## S1: x\nTasks:\n- a\n## S2 - y\nTasks:\n- b", ":1: slice 'S1' has the tasks a, b"),
        ("## S1 - x\nTasks:\n- a\n## S2: y\nTasks:\n- b", ": task 'a' is in no slice"),
        (
            "## S1: x\nTasks:\n- a\n## S1: y\nTasks:\n- b",
            f":4: the slice id 'S1' is also used at {CARRIER}:1",
        ),
        ("## S1: x\nTasks:\n- a\n## S2: y\nTasks:\n- a", ":4: task 'a': id: 'a' is used twice"),
        ("## S1: x\nTasks:\n- a\nBlocked by: S0", ":1: task 'a': blocked_by: 'S0' is not a task"),
        ("## S1: x\nTasks:\n- a\nBlocked by: a", ":1: task 'a': blocked_by: forms a cycle"),
        ("## S1: x\nTasks:\n- d", ":1: task 'd': has no intent file: neither docs/plans/d.intent.json nor"),
        ("## S1: x\nTasks:\n- ../plans/a", ":1: task '../plans/a': '../plans/a' must be 1 to 128"),
        ("## S1: x\nTasks:\n- a\n```\n## S2: y\nTasks:\n- b", ": the code fence on line 4 is never closed"),
        ("## S1: x\nTasks:\n- a\n<!--\n## S2: y\nTasks:\n- b\n", ": the comment on line 4 is never closed"),
    ],
)
def test_a_faulty_carrier_is_refused_with_the_line(root, text, fault):
    write(root, CARRIER, text)
    [line] = plan_faults(root).splitlines()
    assert line.startswith(CARRIER + fault)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"task_id": "b"}, "task_id: must be 'a', as the file is named, not 'b'"),
        ({"contract": "v2"}, "contract: must be 'assurance_kernel/task_intent/v1', not 'v2'"),
        ({"goal": "x" * 2001}, "goal: is longer than the limit of 2000 characters"),
        ({"goal": "\ud800"}, "goal: must be valid Unicode"),
        ({"goal": "x" * 70_000}, "is larger than the limit of 64 KiB"),
        ({"scope": ["a"]}, "scope: is not a known key"),
        ({"scope_hint": ["/etc"]}, "scope_hint[1]: '/etc' leaves the repository"),
        ({"scope_hint": ["\ud800"]}, "scope_hint[1]: '\\ud800' is not valid Unicode"),
        ({"revision": 0}, "revision: must be at least 1, not 0"),
        ({"owner": None}, "owner: must be 'user', not null"),
        ({"acceptance": []}, "acceptance: must not be empty"),
        (
            {"acceptance": [{"id": "A", "assertion": "x", "verification": {}}]},
            "acceptance[1].verification: must be a string",
        ),
        (
            {"acceptance": [{"id": "A", "assertion": "x", "verification": "bun test"}]},
            "acceptance 'A': verification: is not valid JSON",
        ),
        (
            {"acceptance": [{"id": "A", "assertion": "x", "verification": json.dumps(version_2())}] * 2},
            "acceptance: two items have the id 'A'",
        ),
    ],
)
def test_a_faulty_intent_is_refused_with_its_key(root, fields, fault):
    write_intent(root, "a", **fields)
    [line] = plan_faults(root).splitlines()
    assert line.startswith(f"{INTENT}: {fault}")


@pytest.mark.parametrize("link", [INTENT, "docs/plans"])
def test_an_intent_is_not_read_through_a_link(root, link):
    (root / link).symlink_to((root / link).rename(root / "elsewhere"))
    assert plan_faults(root).startswith(f"{INTENT}: is a symbolic link")


def test_the_hash_is_that_of_the_normal_form_after_the_floor(root):
    scope = ["src/", "\uff5e", "😀", "src/a.py", "src", "docs/*/", "docs/*/a", "src.txt"]
    content = json.loads(write_intent(root, "a", goal="Größe", scope_hint=scope).read_text())
    content["scope_hint"] = ["docs/*", "docs/*/a", "src", "src.txt", "😀", "\uff5e"]

    def expected(risk):
        text = json.dumps(content | {"risk": risk}, sort_keys=True, ensure_ascii=False)
        return "sha256:" + hashlib.sha256(text.encode()).hexdigest()

    file = read_intent(root, "a", Faults(), "")
    assert file.intent.scope == tuple(content["scope_hint"])
    assert file.hash((Floor(Risk.CRITICAL, ("infra",), ("src",)),)) == expected("routine")
    assert file.hash((Floor(Risk.MATERIAL, ("src/auth",)),)) == expected("material")


def test_a_version_1_descriptor_runs_its_runner(root):
    given = command("", "-e", "x" * 600, cwd="web/", runner_id="bun", runner_version="1.3.14")
    del given["executable"]
    given["contract"] = "assurance_kernel/verification_descriptor/v1"
    assert descriptor(root, given) == Check(Command(("bun", "-e", "x" * 600), "web", 1.5, 1024))


def test_a_version_2_descriptor_keeps_its_environment(root):
    environment = {"prepare": command("npm", "ci"), "writable_paths": ["out/", "cache", "out"]}
    assert descriptor(root, version_2(command("npm", "test"), environment=environment)) == Check(
        Command(("npm", "test"), ".", 1.5, 1024), Command(("npm", "ci"), ".", 1.5, 1024), ("cache", "out")
    )
    bare = descriptor(root, version_2(environment={"prepare": None, "writable_paths": []}))
    assert (bare.prepare, bare.writable_paths) == (None, ())


@pytest.mark.parametrize(
    ("executable", "cwd", "program"),
    [
        ("./check", ".", "./check"),
        ("./bin/check", "web/app", "../../bin/check"),
        ("./web/check", "web", "./check"),
        ("check", "web", "check"),
    ],
)
def test_a_path_to_a_program_starts_at_the_root(root, executable, cwd, program):
    assert descriptor(root, version_2(command(executable, cwd=cwd))).command.argv == (program,)


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        (["bun"], "must have the contract"),
        (version_2(command("/bin/sh")), "command.executable: must be a program's bare name, or ./path"),
        (version_2(command("./../x")), "command.executable: './../x' leaves the repository"),
        (version_2(command(cwd=".git")), "command.cwd: '.git' is inside .git"),
        (version_2(command("x", "é" * 257)), "command.argv[1]: is longer than the limit of 512 bytes"),
        (version_2(command("x", *"a" * 65)), "command.argv: has more than the limit of 64 entries"),
        (version_2(command("x", "\0")), "command.argv[1]: '\\x00' has a NUL character"),
        (version_2(command(timeout_ms=600_001)), "command.timeout_ms: must be at most 600000"),
        (version_2(command(max_output_bytes=262_145)), "command.max_output_bytes: must be at most 262144"),
        (
            version_2(environment={"prepare": command(args=[])}),
            "environment.prepare.args: is not a known key; did",
        ),
        (version_2(environment={"writable_paths": ["a"] * 33}), "environment.writable_paths: has more than"),
    ],
)
def test_a_faulty_descriptor_is_refused_with_its_key(root, given, fault):
    write_intent(root, "a", given)
    assert plan_faults(root).startswith(f"{INTENT}: acceptance 'A1': verification: {fault}")


@pytest.mark.parametrize(
    ("folder", "proof", "is_done"),
    [
        ("docs/plans", None, False),
        ("docs/plans", {"terminal_lifecycle": "done"}, True),
        ("docs/plans/archive", None, True),
        ("docs/plans/archive", {"terminal_phase": "done"}, True),
        ("docs/plans/archive", {"terminal_phase": "stopped"}, False),
    ],
)
def test_a_task_that_is_done_there_is_known_and_is_still_the_same_task(tmp_path, folder, proof, is_done):
    write(tmp_path, CARRIER, "## S1: A\nTasks:\n- a\n")
    write_intent(tmp_path, "a")
    before = read(tmp_path).tasks
    (tmp_path / INTENT).unlink()
    write_intent(tmp_path, "a", folder=folder)
    if proof:
        write(tmp_path, ".imm/audit/a/terminal-proof.json", json.dumps(proof))
    after = read(tmp_path).tasks
    assert (after[0].is_done, after, digest(after)) == (is_done, before, digest(before))
