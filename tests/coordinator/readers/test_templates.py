"""`for_each`, `matching` and `[defaults]`."""

import os
import subprocess

import jsonschema
import pytest

from coordinator.fields import check_name
from coordinator.input_faults import Fault
from coordinator.preparation import listings
from coordinator.preparation.prepared_run import prepare_run
from coordinator.readers.files import parse_toml
from coordinator.readers.places import Places
from coordinator.readers.plan_tables import PlanFile
from coordinator.readers.templates import task_ids
from coordinator.refusal import Reason
from coordinator.views.terminal.plan_text import plan_text
from kernel.scope import Scope
from tests.support.plans import PLAN, plan_faults, read, refused, write

ODD = ["a b.txt", "it's; touch oops", '$(touch oops)"`', "x\ny", "{name}", "ü*?\\", "-n"]


def template(project, files, **keys):
    project.commit(files)
    project.add("m", for_each="src/**", id="m-{stem}", goal="Do {path}.", scope=["{path}"], **keys)


def plan_of(project):
    return prepare_run("work", cwd=project.root).plan


@pytest.mark.parametrize(
    "script", ["printf %s {path}", 'printf %s "{path}"', "a='#'; printf %s '{path}' # it's"]
)
def test_a_value_is_one_word_in_a_shell_command(tmp_path, script):
    commands = "\nprintf '\\0'\n".join(Places(f"src/{name}").in_shell(script) for name in ODD)
    ran = subprocess.run(["sh", "-c", commands], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (ran.stdout.split("\0"), os.listdir(tmp_path)) == ([f"src/{name}" for name in ODD], [])  # noqa: PTH208


@pytest.mark.parametrize(
    "script",
    ['echo "in {path}"', "sh -c 'cat {path}'", "echo `cat {path}`", "cat <<E\n{path}\nE", "true # {path}"],
)
def test_a_value_that_quoting_cannot_protect_is_a_fault(script):
    assert Places("a/b.py").in_shell(script) == script.replace("{path}", "a/b.py")
    with pytest.raises(Fault, match="one word"):
        Places("a b.py").in_shell(script)


def test_only_the_four_places_are_filled():
    places = Places("-a.b.py")
    assert places.in_text("{dir} {name} {stem} {other} ${name} {}") == ". -a.b.py -a.b {other} ${name} {}"
    assert places.in_argv(["cat", "{path}", "--in={path}"]) == ["cat", "./-a.b.py", "--in=-a.b.py"]
    assert Places("a b").in_argv(["bash", "-ec", "cat {path}", "{path}"]) == [
        "bash",
        "-ec",
        "cat 'a b'",
        "a b",
    ]


def test_ids_are_valid_and_unique():
    paths = ["a/x.py", "b/x.py", "c/b/X.py", "y.py", "größe.py", "名.py", "字.py", "..a..lock.py", "n" * 200]
    for written in ("{stem}", "m.{path}"):
        ids = task_ids(written, paths, {"y"})
        assert len({check_name(each).lower() for each in ids} - {"y"}) == len(paths)
    assert task_ids("m-{stem}", paths[:4], set()) == ("m-x-a", "m-x-b", "m-X-b-2", "m-y")


def test_a_template_finds_committed_text_files_and_others_wait_for_all_of_them(project):
    files = {
        "src/a.py": "\ufeffold\r\n",
        "src/b/[id]*.py": "x\nold\n",
        "src/c.py": "older",
        "src/d": b"old\n\0",
    }
    template(project, files, matching="^old$")
    project.write({"src/untracked.py": "old", "src/c.py": "old"})
    project.add("last", blocked_by=["m-{stem}"], supersedes=["m-a"])
    a, odd, last = plan_of(project).tasks
    assert (a.id, a.intent.goal, odd.id, last.blocked_by) == ("m-a", "Do src/a.py.", "m-id", ("m-a", "m-id"))
    assert [odd.intent.paths.covers(f"src/b/{name}") for name in ("[id]*.py", "[id]ea.py")] == [True, False]
    text = plan_text(prepare_run("work", cwd=project.root))
    assert "m-{stem}  2 tasks" in text and "Do src/a.py" not in text


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"for_each": "docs/"}, "'docs/' matches no file"),
        ({"matching": "absent"}, "'absent' is in no file of the 3"),
        ({"matching": "("}, "is not a regular expression"),
        ({"matching": "(a+)+$"}, "takes too long, and was stopped in 'src/slow'"),
        ({"blocked_by": ["m-ab"]}, "forms a cycle"),
    ],
)
def test_a_faulty_template_is_refused_with_its_cause(project, monkeypatch, keys, cause):
    monkeypatch.setattr(listings, "SECONDS_FOR_A_FILE", 0.05)
    template(project, {"src/ab": "", "src/a*": "", "src/slow": "a" * 60 + "b"})
    project.tasks["m"] |= keys
    project.save_plan()
    assert cause in refused(Reason.PLAN_INVALID, plan_of, project).detail


@pytest.mark.parametrize("odd", ["a*", "a?", "**", "a\\", "a\n", " a"])
def test_a_wildcard_in_a_files_name_reaches_no_other_file(project, odd):
    check = {"run": "true", "inputs": ["{dir}/{stem}.md"], "cwd": "{dir}", "writable_paths": ["{path}"]}
    path = f"src/{odd}/{odd}.txt"
    template(project, {path: "old", "src/ab/ab.txt": "new"}, matching="old", checks=[check])
    [task] = plan_of(project).tasks
    [descriptor] = task.intent.descriptors
    others = [f"src/{folder}/{name}" for folder in (odd, "ab") for name in ("ab.txt", "ba.txt", "ab.md")]
    assert list(filter(task.intent.paths.covers, [path, *others])) == [path]
    page = f"src/{odd}/{odd}.md"
    assert list(filter(Scope(descriptor.inputs).covers, [page, *others])) == [page]
    assert (descriptor.command.cwd, descriptor.writable_paths) == (f"src/{odd}", (path,))


DEFAULTS = """
[defaults]
scope = ["src"]
checks = ["make test"]
blocked_by = ["first"]
prove = false

[[task]]
id = "first"
goal = "Keep {path}."

[[task]]
id = "second"
goal = "Go on."
checks = ["own"]
prove = true
"""


def test_defaults_go_to_the_tasks_that_lack_them(tmp_path):
    write(tmp_path, PLAN, DEFAULTS)
    found = [
        (t.intent.goal, str(*t.intent.descriptors), t.blocked_by, t.intent.prove)
        for t in read(tmp_path).tasks
    ]
    assert found == [("Keep {path}.", "make test", (), False), ("Go on.", "own", ("first",), True)]


def test_a_fault_in_the_defaults_is_named_once(tmp_path):
    write(tmp_path, PLAN, DEFAULTS.replace("prove = false", 'goal = "Any."'))
    assert plan_faults(tmp_path) == f"{PLAN}: [defaults]: goal: is not a known key"


def test_the_schema_wants_a_scope_from_the_task_or_the_defaults():
    is_valid = jsonschema.Draft202012Validator(PlanFile.model_json_schema()).is_valid
    assert is_valid(parse_toml(DEFAULTS.replace('id = "second"', 'id = "m-{stem}"\nfor_each = "src"')))
    assert not is_valid(parse_toml(DEFAULTS.replace('scope = ["src"]', "")))


@pytest.mark.preloaded
@pytest.mark.extended
@pytest.mark.parametrize("audit", ["tree", "branch"])
def test_the_list_stays_through_sync_and_in_a_clone(project, audit):
    project.configure(audit=audit)
    template(project, {"src/a": "old", "src/b": "old"}, matching="old", checks=["grep -q new {path}"])
    project.git("add", "--all")
    project.git("commit", "--quiet", "--message", "Plan")
    for name in "ab":
        project.script(f"m-{name}", f"echo new > src/{name}")
    digest = project.laneway("plan", "--json").json["plan_digest"]
    assert project.run("--max-children", 1).status == 4
    project.commit({"src/late": "old"})
    assert project.laneway("sync").status == 0
    assert project.run("--max-children", 1, yes=False).outcomes.keys() == {"m-a", "m-b"}
    assert "src/late" in project.files()
    project.git("clone", "--quiet", ".", clone := project.folder / "clone")
    assert project.laneway("plan", "--json", cwd=clone).json["plan_digest"] == digest
