"""Nobody is blamed, and nothing stops, for a check that someone else broke."""

import signal

import pytest

from integration_guard.check_runner import MOST_TRIES
from tests.support.cases import extended
from tests.support.tripwire import Tripwire

pytestmark = pytest.mark.preloaded

CHECK = "test ! -s culprit.txt"


def break_a_check_while_old_works(project, **keys):
    project.configure(max_parallel=2)
    project.add("a", "wait_for old-began; echo a > a.txt", checks=[CHECK])
    project.add("culprit", blocked_by=["a"])
    project.add("old", "raise old-began; eventually landed culprit; echo old > old.txt", **keys)


@pytest.mark.extended
def test_the_rest_lands_without_a_check_that_a_landed_task_broke(project):
    break_a_check_while_old_works(project)
    project.add("last", blocked_by=["old"])
    ran = project.run()
    assert (ran["culprit"]["state"], project.landed()) == ("needs_human", ["a", "old", "last"])
    assert (project.starts("old"), project.starts("last")) == (1, 1)
    assert project.laneway("audit verify").status == 0


@pytest.mark.extended
def test_a_task_that_has_that_check_too_waits_until_the_culprit_has_left_and_is_not_run_again(project):
    break_a_check_while_old_works(project, checks=[{"run": CHECK, "timeout": 50}])
    ran = project.run()
    assert (ran["culprit"]["state"], project.landed(), project.starts("old")) == (
        "needs_human",
        ["a", "old"],
        1,
    )


@pytest.mark.sample(extended=1)
@pytest.mark.parametrize("own", [extended(CHECK), {"run": CHECK, "timeout": 50}])
@pytest.mark.extended
def test_a_guard_check_that_a_person_broke_is_no_fault_of_a_task_that_has_it_too(project, own):
    project.configure(guard_checks=[CHECK])
    project.add("a", "raise busy; wait_for go; echo a > a.txt", checks=[own])
    runner = project.spawn()
    project.wait_for("busy")
    project.commit_to_batch({"culprit.txt": "x\n"})
    project.raise_flag("go")
    assert project.finish(runner).ending == project.run().ending == (3, "base_broken")
    assert project.starts("a") == 1


def test_a_task_may_fix_a_guard_check_and_goes_first(project):
    project.configure(guard_checks=["test -f fix.txt"], max_parallel=2)
    project.add("other", "test -f fix.txt; echo other > other.txt")
    project.add("fix")
    assert (project.run().status, project.landed()) == (0, ["fix", "other"])


def test_only_one_task_is_paid_for_trying_to_fix_the_base(project):
    project.configure(guard_checks=["false"], max_parallel=2, qa_failure_limit=1)
    for task_id in "ab":
        project.add(task_id, checks=["false"])
    assert (project.run().ending, project.starts("a"), project.starts("b")) == ((3, "base_broken"), 1, 0)


@pytest.mark.parametrize(
    ("lint", "blames_the_meeting"),
    [("test ! -f b.txt", False), ("test ! -f a.txt || test ! -f b.txt", True)],
)
@pytest.mark.extended
def test_what_landed_meanwhile_is_named_only_if_the_change_passes_without_it(
    project, lint, blames_the_meeting
):
    project.configure(guard_checks=[lint], max_parallel=2, repair_rounds=0)
    project.add("a", "wait_for b-began; echo a > a.txt")
    project.add("b", "raise b-began; eventually landed a; echo b > b.txt")
    assert ("what landed" in project.run()["b"]["detail"]) == blames_the_meeting


def add_fixer(project, agent=None):
    project.configure(guard_checks=["test -s fix.txt"])
    project.add("other")
    project.add("fix", agent, checks=["test -s fix.txt"])


@pytest.mark.extended
def test_a_fixer_that_was_killed_in_the_guard_lands_in_the_next_run(project):
    add_fixer(project)
    assert project.finish(project.spawn(prepare=Tripwire("after store fix Settled #1"))).status < 0
    assert (project.run().status, project.starts("fix")) == (0, 1)
    theirs = project.commit_to_batch({"fix.txt": ""})
    assert f"{theirs[:12]} (no task of this plan) broke a check" in project.run().json["detail"]


def test_the_batch_goes_on_if_a_person_fixes_the_base_in_place_of_the_fixer(project):
    add_fixer(project, "raise busy; sleep 600")
    runner = project.spawn()
    project.wait_for("busy")
    project.commit_to_batch({"fix.txt": "mine\n"})
    project.laneway("skip", "fix")
    assert project.finish(runner).outcomes == {"other": "committed", "fix": "skipped"}


@pytest.mark.extended
def test_a_task_that_broke_a_check_for_the_next_to_fix_is_not_taken_for_the_culprit(project):
    project.configure(final_checks=["{ test ! -f a.txt || test -f b.txt; } && test ! -f z.txt"])
    project.add("a")
    project.add("b", blocked_by=["a"])
    project.add("z", blocked_by=["b"])
    ran = project.run("--repair-rounds", 0)
    assert (project.landed(), ran["z"]["reason"]) == (["a", "b"], "batch_integration_check_failed")


@pytest.mark.extended
def test_a_task_that_was_parked_for_a_check_that_another_broke_lands_once_that_one_has_left(project):
    project.configure(max_parallel=1, qa_failure_limit=1, repair_rounds=0)
    project.add("a", checks=[CHECK])
    project.add("culprit")
    project.add("innocent", checks=[CHECK])
    project.add("in-part", checks=[f"{CHECK} && test -f in-part.txt"])
    ran = project.run()
    assert (project.landed(), ran["culprit"]["state"]) == (["a", "innocent", "in-part"], "needs_human")
    assert project.starts("innocent") == project.starts("in-part") == 1


@pytest.mark.extended
@pytest.mark.parametrize("setting", ["guard_checks", "final_checks"])
def test_an_outage_that_outlasts_all_tries_of_a_check_is_charged_to_no_task(project, setting):
    is_over = f'echo >> "$FLAGS/tries"; [ $(wc -l < "$FLAGS/tries") -gt {MOST_TRIES} ]'
    project.configure(**{setting: [f"test ! -f b.txt || {{ {is_over}; }}"]})
    project.add("a")
    project.add("b", blocked_by=["a"])
    assert (project.run().status, project.starts("a"), project.starts("b")) == (0, 1, 1)


@pytest.mark.extended
def test_a_random_failure_that_a_killed_run_saw_is_traced_by_the_next(project):
    toss = 'echo >> "$FLAGS/tosses"; [ $(( $(wc -l < "$FLAGS/tosses") % 2 )) = 0 ]'
    project.configure(guard_checks=[f"test ! -f coin.txt || {{ {toss}; }}"], repair_rounds=0)
    project.add("coin")
    killed = project.finish(project.spawn(prepare=Tripwire("after journal coin TaskLanded #1")))
    (project.flags / "tosses").write_text("\n")  # The sweep's one try would pass.
    assert (killed.status, project.run().status, project.landed()) == (-signal.SIGKILL, 3, [])


@pytest.mark.extended
def test_the_sweep_passes_no_check_on_what_a_later_one_has_built(project):
    project.commit({".gitignore": "build/\n"})
    needs_build, builds = "test ! -f a.txt || test -f build/made", "mkdir -p build; touch build/made"
    project.configure(keep=["build"], check_jobs=1, repair_rounds=0, final_checks=[needs_build, builds])
    project.add("a")
    assert (project.run().status, project.landed()) == (3, [])
