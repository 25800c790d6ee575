"""A task that lands in parts."""

import re
import shutil

import pytest

from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded

FIRST = 'mkdir -p src; echo 1 > src/one; echo "Write src/two." > "$LANEWAY_REST_FILE"'
SECOND = 'grep -q "Write src/two."; test -f src/one; echo 2 > src/two'


@pytest.fixture
def big(project):
    """A task of two parts with an item to tick, and one that needs all of it."""
    project.commit({"TODO.md": "- [ ] Write both files\n"})
    project.add("big", FIRST, scope=["src/"], checks=["test -f src/one"])
    project.script("big.2", SECOND)
    project.add("after", "test -f src/two; echo x > after.txt", blocked_by=["big"])
    project.tasks["big"]["ticks"] = ["Write both files"]
    project.save_plan()
    plan = project.root / "docs/initiatives/work.toml"
    plan.write_text(f'task_list = "TODO.md"\n{plan.read_text()}')
    return project


@pytest.mark.extended
def test_the_tick_and_the_dependents_wait_for_the_last_part(big):
    ran = big.run("--max-children", 1)
    assert (ran.ending, big.landed(), big.read("TODO.md")[:5]) == ((4, "budget_reached"), ["big"], "- [ ]")
    assert (ran["big"]["rest"], ran["big"]["continued_in"]) == ("Write src/two.", "big.2")
    assert big.run(yes=False).status == 0
    assert (big.landed(), big.read("TODO.md")[:5]) == (["big", "big.2", "after"], "- [x]")
    assert big.laneway("audit verify").status == big.laneway("check").status == 0


def test_nothing_runs_ahead_of_a_task_that_has_left_a_rest(big):
    assert big.run("--run-ahead", "--max-parallel", 2).status == 0
    assert (big.landed(), big.starts("after")) == (["big", "big.2", "after"], 1)


@pytest.mark.extended
def test_a_clone_goes_on_with_the_next_part(big):
    big.run("--max-children", 1)
    shutil.rmtree(big.state)
    assert big.run("--max-children", 1).status == 4
    shutil.rmtree(big.state)
    assert (big.run().status, big.landed(), big.starts("big")) == (0, ["big", "big.2", "after"], 1)


@pytest.mark.extended
def test_parts_outlive_a_sync_and_a_dropped_part_takes_its_tick_along(big):
    assert big.run().status == 0
    big.commit({"other.txt": "x\n"})
    big.laneway("sync")
    assert (big.run(yes=False).status, big.landed()) == (0, ["big", "big.2", "after"])
    assert big.laneway("drop", "big").status == 2
    big.laneway("drop", "big.2", "--with-dependents")
    assert big.run(yes=False).outcomes == {"big": "committed", "big.2": "skipped", "after": "skipped"}
    assert (big.read("TODO.md")[:5], big.starts("big.2")) == ("- [ ]", 1)


@pytest.mark.extended
def test_a_clone_knows_the_rest_of_a_part_that_the_base_has_taken(big):
    big.add("other")
    plan = big.root / "docs/initiatives/work.toml"
    plan.write_text(f'task_list = "TODO.md"\n{plan.read_text()}')
    big.script("big.2", 'echo "How?" > "$LANEWAY_QUESTION_FILE"')
    big.run("--max-children", 1)
    big.git("merge", "--squash", BRANCH)
    big.git("commit", "--quiet", "--message", "Take the first part")
    big.laneway("sync")
    assert big.run(yes=False).outcomes["other"] == "committed"
    shutil.rmtree(big.state)
    big.script("big.2", SECOND)
    assert (big.run().status, big.landed()[-2:]) == (0, ["big.2", "after"])


def test_a_rest_stands_through_a_failed_attempt_until_the_agent_empties_it(project):
    def agent(task_id, then):
        first = f'raise {task_id}; echo bad > {task_id}.txt; echo "More." > "$LANEWAY_REST_FILE"'
        second = f'grep -q More "$LANEWAY_REST_FILE"; echo good > {task_id}.txt; {then}'
        return f"if raised {task_id}; then {second}; else {first}; fi"

    project.add("kept", agent("kept", "true"), checks=["grep -q good kept.txt"])
    project.add("done", agent("done", ': > "$LANEWAY_REST_FILE"'), checks=["grep -q good done.txt"])
    outcomes = project.run("--max-parts", 1).outcomes
    assert outcomes == {"kept": "committed", "kept.2": "unfinished", "done": "committed"}


@pytest.mark.extended
def test_a_retry_runs_one_more_part_which_hears_what_the_first_was_told(project):
    project.add("a", 'echo 1 > a.txt; echo "More." > "$LANEWAY_REST_FILE"')
    project.add("a.2")
    project.script("a.3", 'grep -q "Use teal."; echo 2 >> a.txt')
    project.run("--max-parts", 1, "--max-children", 0)
    project.laneway("tell", "a", "Use teal.")
    ran = project.run()
    assert ran.outcomes == {"a": "committed", "a.3": "unfinished", "a.2": "committed"}
    assert "More." in ran["a.3"]["detail"] and project.starts("a.3") == 0
    project.laneway("retry", "a.3")
    assert (project.run(yes=False).status, project.read("a.txt")) == (0, "1\n2")


@pytest.mark.extended
def test_one_proof_is_enough_for_all_parts_and_none_is_not(project):
    project.commit({"tests/a.sh": "true\n", "tests/b.sh": "true\n"})
    rest = 'echo "More." > "$LANEWAY_REST_FILE"'
    firsts = {"a": "echo 1 > a.txt; echo 'test -f a.txt' >> tests/a.sh", "b": "echo true >> tests/b.sh"}
    for name, first in firsts.items():
        project.add(name, f"{first}; {rest}", scope=[f"{name}.txt", "tests/"], checks=[f"sh tests/{name}.sh"])
        project.script(f"{name}.2", f"echo 2 >> {name}.txt")
    outcomes = project.run("--prove", "tests/", "--qa-failure-limit", 1).outcomes
    assert (outcomes["a.2"], outcomes["b.2"]) == ("committed", "unproven")


@pytest.mark.extended
def test_a_revised_part_keeps_its_rest_once_the_next_part_has_landed(big):
    assert big.run().status == 0
    big.script("big", 'grep -q "has begun"; echo one > src/one; rm "$LANEWAY_REST_FILE"')
    big.laneway("revise", "big", "--note", "Spell it out.")
    assert (big.run(yes=False).status, big.landed()) == (0, ["big", "big.2", "after"])
    assert big.git("show", f"{BRANCH}~2:TODO.md")[:5] == "- [ ]" and big.starts("big.2") == 1


@pytest.mark.extended
def test_a_rest_outlives_a_kill_and_a_new_import(project):
    project.commit({"TODO.md": "- [ ] Write `a.txt`\n", "a.txt": "0\n"})
    importing = ("laneway", "import", "TODO.md", "--slug", "work", "--check", "true")
    assert project.call(*importing).status == 0
    [name] = re.findall(
        r'^id = "(.*)"', (project.root / "docs/initiatives/work.toml").read_text(), re.MULTILINE
    )
    first = 'echo 1 >> a.txt; echo "More." > "$LANEWAY_REST_FILE"; raise written; wait_for never'
    project.script(name, f"raised written || {{ {first}; }}")
    project.script(f"{name}.2", "echo 2 >> a.txt")
    runner = project.spawn()
    project.wait_for("written")
    runner.kill()
    runner.join()
    assert project.run("--max-children", 1).outcomes == {name: "committed", f"{name}.2": "pending"}
    assert project.call(*importing).status == 0
    assert (project.run(yes=False).status, project.read("TODO.md")[:5]) == (0, "- [x]")


def test_superseding_a_task_retires_the_checks_of_all_its_parts(project):
    project.add("a", 'echo 1 > a.txt; echo "More." > "$LANEWAY_REST_FILE"')
    project.script("a.2", "echo 2 >> a.txt")
    project.add("b", "mv a.txt b.txt", scope=["a.txt", "b.txt"], blocked_by=["a"], supersedes=["a"])
    assert (project.run().status, project.landed()) == (0, ["a", "a.2", "b"])


@pytest.mark.extended
def test_a_person_can_say_that_nothing_remained(big):
    big.script("big.2", "true")
    big.script("after", "echo x > after.txt")
    assert big.run("--qa-failure-limit", 1).outcomes["big.2"] == "no_changes"
    big.laneway("retry", "big.2", "--as-is")
    assert (big.run(yes=False).status, big.read("TODO.md")[:5]) == (0, "- [x]")
