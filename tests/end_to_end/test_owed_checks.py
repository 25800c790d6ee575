"""A task owes the checks of all that landed since it first began, and every check that it ever failed."""

import pytest

pytestmark = pytest.mark.preloaded

BREAKS_A = "raise b-began; eventually landed a; echo b > b.txt"


def add_a(project):
    project.configure(max_parallel=2, repair_rounds=0)
    project.add("a", "wait_for b-began; echo a > a.txt", checks=["test ! -f b.txt"])


@pytest.mark.parametrize(
    "way",
    [
        "repair",
        pytest.param("retry", marks=pytest.mark.extended),
        pytest.param("edit", marks=pytest.mark.extended),
    ],
)
@pytest.mark.extended
@pytest.mark.sample(extended=2)
def test_the_check_that_turned_a_task_down_is_run_again(project, way):
    add_a(project)
    project.add("b", BREAKS_A)
    ran = project.run("--repair-rounds", int(way == "repair"))
    if way == "retry":
        project.laneway("retry", "b")
    elif way == "edit":
        project.add("b", BREAKS_A, goal="Write b.txt, with care.")
    ran = ran if way == "repair" else project.run()
    assert (project.starts("b"), project.landed()) == (2, ["a"])
    assert "It is a check of a." in ran["b"]["detail"]


@pytest.mark.extended
def test_a_task_that_was_parked_owes_what_landed_while_it_waited(project):
    add_a(project)
    project.add("b", 'raise b-began; echo "May I?" > "$LANEWAY_QUESTION_FILE"')
    project.run()
    project.script("b", "echo b > b.txt")
    project.laneway("retry", "b", "--note", "Yes.")
    assert project.run().outcomes == {"a": "committed", "b": "batch_integration_check_failed"}


@pytest.mark.extended
def test_a_failed_check_stays_owed_when_the_repair_leaves_its_files_alone(project):
    project.add("a", checks=["test ! -f b.txt"])
    agent = 'echo b > b.txt; echo a > a.txt; [ "$LANEWAY_ATTEMPT" = 2 ] || echo b >> a.txt'
    project.add("b", agent, scope=["a.txt", "b.txt"], blocked_by=["a"])
    assert (project.run().outcomes["b"], project.starts("b")) == ("batch_integration_check_failed", 2)


def test_a_check_that_a_person_took_out_of_the_task_is_owed_no_longer(project):
    project.add("a", checks=["false"])
    project.run("--qa-failure-limit", 1)
    project.add("a")
    assert project.run().status == 0
