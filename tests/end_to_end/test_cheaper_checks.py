"""`recheck = "rollup"`, `inputs` and `final_checks`, through the commands."""

import signal
from functools import partial

import pytest

import integration_guard.branch
from tests.support.project import BRANCH
from tests.support.rolled_up_batch import FLAGS, KillAt, add_tasks, assert_only_the_culprit_is_parked

pytestmark = pytest.mark.preloaded

PHASES = {
    "while riders are checked": KillAt("integration_guard.branch", "Branch.fast_forward", 1),
    "as the last is built": KillAt("integration_guard.branch", "Branch.commit", 4, after=True),
    "while it bisects": KillAt("integration_guard.check_runner", "CheckRunner.first_failure", 1),
    "before the branch moves": KillAt("integration_guard.branch", "Branch.fast_forward", 2),
    "before the journal hears": KillAt("integration_guard.branch", "Branch.fast_forward", 2, after=True),
}


def without_drafts(kill):
    """`a` is then checked in the queue, as it is when its records go into its tree."""
    integration_guard.branch.draft = lambda *_: None
    kill()


def kill_and_resume(project, phase, audit):
    add_tasks(project)
    flags = *FLAGS, "--audit", audit
    killed = project.finish(project.spawn(*flags, prepare=partial(without_drafts, PHASES[phase])))
    assert killed.status == -signal.SIGKILL
    assert_only_the_culprit_is_parked(project, project.run(*flags))


@pytest.mark.extended
def test_a_kill_between_the_move_of_a_rollup_and_its_journal_entries_loses_nothing(project):
    kill_and_resume(project, "before the journal hears", "branch")
    assert "ends a rollup of 2" in project.laneway("audit verify").stdout


@pytest.mark.extended
@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.sample(extended=1)
def test_a_kill_in_any_phase_of_a_rollup_loses_nothing(project, phase):
    kill_and_resume(project, phase, "branch" if phase == "before the branch moves" else "tree")


@pytest.mark.extended
def test_a_run_refuses_a_branch_that_was_cut_inside_a_rollup_and_says_where_to_put_it(project):
    add_tasks(project)
    head = project.run(*FLAGS).json["head"]
    project.git("branch", "--force", BRANCH, f"{BRANCH}~")
    assert project.laneway("audit verify").status == 1
    ran = project.run(*FLAGS)
    assert ran.ending == (3, "batch_head_lineage_broken")
    assert f"git branch -f {BRANCH} {head}" in ran.json["recovery_action"]


@pytest.mark.extended
def test_a_final_check_runs_in_the_sweep_in_check_and_in_a_rehearsal_and_nowhere_else(project):
    final = project.shell('echo >> "$FLAGS/starts-of-final"; test ! -f b.txt')
    project.configure(final_checks=[final])
    project.add("a")
    assert (project.run().status, project.starts("final")) == (0, 1)
    project.add("b")
    project.add("c", blocked_by=["b"])
    ran = project.run()
    assert (ran["b"]["reason"], project.landed()) == ("batch_integration_check_failed", ["a"])
    project.commit_to_batch({"b.txt": ""})
    ran = project.run()
    assert ran.ending == (3, "final_check_failed") and "final_checks" in ran.json["recovery_action"]
    checked = project.laneway("check")
    assert checked.status == 1 and "FAILED  final_checks: " in checked.stdout
    rehearsal = project.laneway("plan", "--rehearse", "--json", "--final-checks", "false").json["rehearsal"]
    assert any(each.startswith("final_checks: `false` fails on the base") for each in rehearsal["warnings"])


@pytest.mark.extended
def test_the_sweep_in_a_sandbox_trusts_no_inputs(project):
    project.add("a", checks=[{"run": "test -f a.txt && test ! -f b.txt", "inputs": ["a.txt"]}])
    project.add("b", blocked_by=["a"])
    ran = project.run("--recheck", "rollup", "--sandbox", "--final-checks", "touch written")
    assert (ran["b"]["reason"], project.landed()) == ("batch_integration_check_failed", ["a"])
