"""`laneway import --refine`."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from coordinator.actions.missing_programs import programs_of
from coordinator.importing.importer import import_list
from coordinator.importing.refining import Refinement
from coordinator.refusal import Refusal
from coordinator.settings import Settings
from lanes.hosts.catalog import HOST_NAMES
from tests.support.mock_model import Reply
from tests.support.project import SLUG
from tests.support.real_hosts import model_fixture  # noqa: F401

PLAN = f"docs/initiatives/{SLUG}.toml"
LIST = "Keep it small.\n\n1. [ ] Tea\n2. [ ] Cake\n3. [ ] Jam\n"


def entry(name, check=None, **keys):
    checks = [{"run": check or f"test -f {name}.txt", "assertion": ""}]
    own = {"blocked_by": [], "scope": [f"{name}.txt"], "checks": checks, "prove": True, "flag": "none"}
    return {"id": name, **own, "why": f"Nothing else uses the {name}.", **keys}


def answer(*entries):
    return json.dumps({"tasks": entries, "notes": ["I took green tea."]})


TEA, CAKE, JAM = entry("tea"), entry("cake"), entry("jam", blocked_by=["tea"])
GOOD = answer(TEA, CAKE, JAM)
FAULTY = {
    "'jam': is missing": answer(TEA, CAKE),
    "'buns': is not in the list": answer(TEA, CAKE, JAM, entry("buns")),
    "forms a cycle": answer(entry("tea", blocked_by=["jam"]), CAKE, JAM),
    "has no program 'no-such-tool'": answer(TEA, CAKE, entry("jam", "cd . && A=1 no-such-tool jam")),
}
MORE_FAULTY = {
    "is given twice": answer(TEA, TEA, CAKE, JAM),
    "goal: is not a known key": answer(TEA, CAKE, entry("jam", goal="Sell the shop.")),
    "'ghost' is not a task": answer(TEA, CAKE, entry("jam", blocked_by=["ghost"])),
    "cannot run: sh": answer(TEA, CAKE, entry("jam", "test 'a")),
    "has no program './taste.sh'": answer(entry("tea", scope=["taste.sh"]), CAKE, entry("jam", "./taste.sh")),
    "lacks no_such_runner": answer(TEA, CAKE, entry("jam", "python3 -m no_such_runner jam.txt")),
    "exited with 127": answer(TEA, CAKE, entry("jam", "sh -c ./no-such-script")),
    "it changes src/app.py": answer(TEA, CAKE, entry("jam", "echo >> src/app.py; test -f jam.txt")),
    "passes whether or not": answer(TEA, CAKE, entry("jam", "test -f jam.txt || true")),
    "is too wide": answer(TEA, CAKE, entry("jam", scope=["**/*"])),
    "no task may change 'TODO.md'": answer(TEA, CAKE, entry("jam", scope=["TODO.md"])),
    "why: is empty": answer(TEA, CAKE, entry("jam", why="")),
}


@pytest.fixture(autouse=True)
def todo(project, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", project.env["TMPDIR"])
    project.commit({"TODO.md": LIST, "src/app.py": ""})


def replying(project, *replies, first=""):
    project.write({f"reply-{number}": text for number, text in enumerate(replies, 1)}, project.flags)
    return (
        f"cat > {project.flags}/prompt-$LANEWAY_ATTEMPT; {first}\ncat {project.flags}/reply-$LANEWAY_ATTEMPT"
    )


def refine(project, *replies, tries=None, checks=("make test",), first="", **flags):
    settings = Settings(**flags or {"host_command": replying(project, *replies, first=first)})
    refinement = Refinement(settings, tries or len(replies), print)
    return import_list(project.root / "TODO.md", SLUG, checks=checks, refinement=refinement, cwd=project.root)


def tasks(project):
    return {task["id"]: task for task in tomllib.loads((project.root / PLAN).read_text())["task"]}


@pytest.mark.extended
@pytest.mark.preloaded
def test_the_plan_says_what_the_agent_changed_and_why_and_then_runs(project):
    cake = entry("cake", flag="for_a_person", why="It needs an oven.")
    jam = entry("jam", blocked_by=["tea"], flag="vague", prove=False)
    agent = replying(project, answer(TEA, cake, jam))
    ran = project.call("laneway", "import", "TODO.md", "--slug", SLUG, "--refine", "--host-command", agent)
    assert ran.status == 0 and "Flagged: jam is vague." in ran.stdout and "green tea" in ran.stdout
    assert all(
        each in (project.flags / "prompt-1").read_text() for each in ("Keep it small.", '"Cake', "## Scopes")
    )
    text, plan = (project.root / PLAN).read_text(), tasks(project)
    assert "# Refined: It needs an oven." in text and "# Before, blocked_by = [cake]" in text
    assert (plan["cake"]["manual"], plan["jam"]["blocked_by"], plan["jam"]["prove"]) == (True, ["tea"], False)
    for name in ("tea", "jam"):
        project.script(name, f"echo > {name}.txt")
    assert project.run().outcomes == {"tea": "committed", "cake": "manual", "jam": "committed"}
    assert project.read("TODO.md").count("[x]") == 2


@pytest.mark.parametrize("fault", [*FAULTY, *MORE_FAULTY])
@pytest.mark.sample(plain=2, extended=5)
def test_a_faulty_answer_is_refused_with_its_fault_and_nothing_is_written(project, fault):
    with pytest.raises(Refusal, match=re.escape(fault)):
        refine(project, (FAULTY | MORE_FAULTY)[fault], checks=())
    assert project.git("status", "--porcelain") == ""


def test_after_the_last_try_a_task_keeps_its_old_check_if_the_new_one_cannot_run(project):
    said = refine(project, FAULTY["has no program 'no-such-tool'"]).refined
    assert [task["checks"] for task in tasks(project).values()][1:] == [["test -f cake.txt"], ["make test"]]
    assert "jam does not get the check" in said.notes[-1]


def test_an_order_that_only_the_prose_gives_reaches_the_agent_and_stays_in_the_goal(project):
    words = "Depends on the previous item."
    project.commit({"TODO.md": f"- [ ] Tea\n- [ ] Cake\n- [ ] Jam\n  {words}\n"})
    refine(project, GOOD)
    assert words in (project.flags / "prompt-1").read_text() and words in tasks(project)["jam"]["goal"]


def test_a_program_may_come_from_setup_or_from_a_task_that_goes_before(project):
    project.configure(setup="mkdir -p tools; touch tools/taste; chmod +x tools/taste")
    project.commit({".gitignore": "tools/\n"})
    tea = entry("tea", "tools/taste tea", scope=["bin/"])
    refine(
        project,
        answer(tea, entry("cake", checks=[], scope=[]), entry("jam", "./bin/spread", blocked_by=["tea"])),
    )
    assert [task["checks"] for task in tasks(project).values()] == [
        ["tools/taste tea"],
        ["make test"],
        ["./bin/spread"],
    ]


def test_a_new_import_keeps_a_refined_task_until_its_item_changes(project):
    refine(project, GOOD)
    before = tasks(project)
    project.commit({"TODO.md": LIST.replace("Cake\n", "Cake\n   - with nuts\n")})
    again = import_list(project.root / "TODO.md", SLUG, cwd=project.root)
    assert {child.task_id: child.kept for child in again.children} == {
        "tea": "refined",
        "cake": None,
        "jam": "refined",
    }
    assert any("--refine again: cake" in warning for warning in again.warnings)
    assert (tasks(project)["jam"], tasks(project)["cake"]["checks"]) == (before["jam"], ["make test"])

    assert [task.task_id for task in refine(project, answer(CAKE)).refined.tasks] == ["cake"]
    text = (project.root / PLAN).read_text()
    assert refine(project, "never asked").refined.tasks == () and (project.root / PLAN).read_text() == text


def test_an_edit_that_is_made_while_the_agent_reads_is_kept(project):
    import_list(project.root / "TODO.md", SLUG, checks=["make test"], cwd=project.root)
    plan = project.root / PLAN

    def edit(_):
        plan.write_text(f"# Mine\n{plan.read_text()}")

    refinement = Refinement(Settings(host_command=replying(project, GOOD)), 1, edit)
    with pytest.raises(Refusal, match="was changed during the import") as raised:
        import_list(project.root / "TODO.md", SLUG, refinement=refinement, cwd=project.root)
    assert plan.read_text().startswith("# Mine") and Path(raised.value.recovery_action.split()[-1]).is_file()


@pytest.mark.parametrize(
    ("script", "programs"),
    [
        ("A=1 tool x 2>&1 | grep 'a; b' && ! other > out", ["tool", "grep", "other"]),
        ("cd web && ./run.sh && npm test", ["cd", "npm"]),
        ('for f in a b; do check "$f"; done\n"$TOOL" x', ["check"]),
        ("python3 - <<EOF\nimport shop\nEOF", ["python3"]),
        (". .venv/bin/activate && pytest", []),
        ('PATH="bin:$PATH" taste', []),
    ],
)
def test_the_programs_that_a_command_starts(script, programs):
    assert list(programs_of(script)) == programs


@pytest.mark.extended
@pytest.mark.parametrize("host", HOST_NAMES)
@pytest.mark.sample(extended=1)
def test_a_real_program_hears_each_fault_and_corrects_it(project, model, host):
    replies = [*FAULTY.values(), GOOD]

    def script(request):
        said = request.prompt.partition("These are its faults")[2]
        return Reply(replies[next((n for n, fault in enumerate(FAULTY, 1) if fault in said), 0)])

    model.script = script
    assert refine(project, tries=len(replies), host=host).refined.tries == len(replies)
    assert [task.get("blocked_by") for task in tasks(project).values()] == [None, None, ["tea"]]
    assert len(project.git("worktree", "list").splitlines()) == 1
