"""How often checks run, what runs beside what, and whose fault a failure is when agents run ahead."""

import signal
from contextlib import closing
from functools import partial

import pytest

from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, eventually
from tests.support.tripwire import Tripwire, signal_self

pytestmark = pytest.mark.preloaded

NOTES_ITS_COMMIT = 'git rev-parse HEAD >> "$FLAGS/runs"'
FIRST_ATTEMPT = '[ "$LANEWAY_ATTEMPT" = 1 ]'


def runs(project):
    return (project.flags / "runs").read_text().split()


def commits(project):
    return project.git("rev-list", "--reverse", f"main..{BRANCH}").split()


@pytest.mark.parametrize("run_ahead", [False, True])
@pytest.mark.extended
def test_a_chain_runs_its_suite_once_on_each_commit_that_lands(project, run_ahead):
    project.configure(guard_checks=[NOTES_ITS_COMMIT], run_ahead=run_ahead, max_parallel=2)
    for earlier, name in zip(["", "a", "b"], "abc", strict=True):
        project.add(name, checks=[NOTES_ITS_COMMIT], blocked_by=list(earlier))
    assert project.run().status == 0
    assert runs(project) == [project.git("rev-parse", "main"), *commits(project), commits(project)[-1]]


def test_the_ticks_of_an_imported_plan_cost_no_second_run(project):
    project.commit({"TODO.md": "- [ ] Write a.txt\n"})
    project.configure(guard_checks=[NOTES_ITS_COMMIT])
    assert (
        project.call("laneway", "import", "TODO.md", "--slug", "work", "--check", NOTES_ITS_COMMIT).status
        == 0
    )
    assert project.run("--host-command", "echo a > a.txt", scripted=False).status == 0
    assert "[x]" in project.read("TODO.md")
    assert runs(project) == [project.git("rev-parse", "main"), *commits(project) * 2]


@pytest.mark.extended
def test_after_a_sync_each_commit_is_checked_once(project):
    project.configure(guard_checks=[NOTES_ITS_COMMIT])
    for earlier, name in zip(["", "a", "b"], "abc", strict=True):
        project.add(name, checks=[NOTES_ITS_COMMIT], blocked_by=list(earlier))
    project.run()
    project.commit({"news.txt": "x\n"})
    (project.flags / "runs").unlink()
    assert project.laneway("sync").status == project.run().status == 0
    assert sorted(runs(project)) == sorted([*commits(project), commits(project)[-1]])


def test_a_lanes_pass_does_not_serve_a_commit_that_was_merged(project):
    project.add("a")
    project.add("b", "eventually landed a; echo b > b.txt", checks=["test ! -e a.txt"])
    ran = project.run("--max-parallel", 2, "--repair-rounds", 0)
    assert ran.outcomes == {"a": "committed", "b": "batch_integration_check_failed"}


def test_the_check_the_proof_the_guard_check_and_the_sweep_run_at_once(project):
    meeting = 'echo >> "$FLAGS/met"; met() { [ $(wc -l < "$FLAGS/met") -ge 6 ]; }; eventually met'
    lint = project.shell(f"[ ! -e a.txt ] || {{ {meeting}; }}")
    project.configure(prove=["tests/"], guard_checks=[lint], run_ahead=True, check_jobs=6)
    project.add("a", checks=[project.shell(f"{meeting}; test -f a.txt")])
    ran = project.run()
    assert (ran.status, len((project.flags / "met").read_text())) == (0, 6)
    assert ran["a"]["proven_by"]


def test_no_reviewer_is_paid_for_a_change_that_has_no_proof(project):
    project.configure(prove=["tests/"], run_ahead=True, max_parallel=4, qa_failure_limit=1)
    project.add("a", checks=["true"], risk="material")
    ran = project.run("--reviewer-command", project.shell("raise reviewed"))
    assert (ran.outcomes, (project.flags / "reviewed").exists()) == ({"a": "unproven"}, False)


def test_an_agent_works_while_the_base_is_checked(project):
    project.configure(guard_checks=[project.shell("wait_for working")], run_ahead=True)
    project.add("a", "raise working; echo a > a.txt")
    assert project.run().status == 0


@pytest.mark.extended
def test_a_task_that_waits_for_the_bases_check_keeps_its_scope(project):
    project.configure(guard_checks=[project.shell("wait_for go")], run_ahead=True, max_parallel=2)
    for name in "ab":
        project.add(name, f"echo {name} >> both.txt", scope=["both.txt"], checks=["true"])
    runner = project.spawn()
    eventually(lambda: '"waiting"' in project.laneway("status", "--events").stdout)
    assert project.status().outcomes["b"] == "pending"
    project.raise_flag("go")
    assert (project.finish(runner).status, project.starts("b"), project.read("both.txt")) == (0, 1, "a\nb")


@pytest.mark.extended
def test_a_broken_base_ends_the_agents_that_ran_ahead_of_it_and_blames_none(project):
    project.configure(guard_checks=[project.shell("wait_for working; raised fixed")], run_ahead=True)
    project.add("a", "raise working; wait_for fixed; echo a > a.txt")
    assert project.run("--qa-failure-limit", 1).json["reason"] == "base_broken"
    project.raise_flag("fixed")
    assert project.run().outcomes == {"a": "committed"}


def repaired_while_b_works(project):
    """The first attempt of `a` is bad, and its check says so only once `b` has begun."""
    agent = f"if {FIRST_ATTEMPT}; then echo bad; else echo good; fi > a.txt"
    project.add("a", agent, checks=[project.shell("wait_for b-began; grep -q good a.txt")])
    project.configure(run_ahead=True, max_parallel=2)


@pytest.mark.extended
def test_an_agent_that_fails_on_a_faulty_dependency_is_not_charged(project):
    repaired_while_b_works(project)
    project.add("b", "raise b-began; grep -q good a.txt; exit 1", blocked_by=["a"])
    ran = project.run()
    assert (ran.outcomes, project.starts("b")) == ({"a": "committed", "b": "host_failed"}, 3)


def test_but_one_that_fails_on_the_very_files_that_land_is(project):
    project.add("a", checks=[project.shell("wait_for b-began")])
    project.add("b", "raise b-began; exit 1", blocked_by=["a"])
    ran = project.run("--run-ahead", "--qa-failure-limit", 1)
    assert (ran.outcomes, project.starts("b")) == ({"a": "committed", "b": "host_failed"}, 1)


@pytest.mark.extended
def test_a_conflict_with_the_repair_is_free(project):
    repaired_while_b_works(project)
    agent = f"if {FIRST_ATTEMPT}; then echo mine > a.txt; raise b-began; else echo good, mine > a.txt; fi"
    project.add("b", agent, blocked_by=["a"], scope=["a.txt"], checks=["grep -q 'good, mine' a.txt"])
    ran = project.run("--repair-rounds", 0)
    assert (ran.status, project.starts("b"), project.read("a.txt")) == (0, 2, "good, mine")
    assert [ran.json["run_ahead"][key] for key in ("agent_runs", "wasted_runs", "saved_seconds")] == [1, 1, 0]


@pytest.mark.extended
def test_the_views_show_who_runs_ahead_and_what_that_saved(project):
    project.add("a", checks=[project.shell("wait_for seen")])
    project.add("b", "raise b-began; wait_for seen; echo b > b.txt", blocked_by=["a"])
    runner = project.spawn("--run-ahead")
    project.wait_for("b-began")
    eventually(lambda: "ahead of a" in project.laneway("status").stdout)
    project.raise_flag("seen")
    bets = project.finish(runner).json["run_ahead"]
    assert (bets["agent_runs"], bets["wasted_runs"]) == (1, 0)
    assert bets["saved_seconds"] > 0
    assert "1 agent run began early" in project.laneway("status").stdout


def test_skipping_a_dependency_ends_the_agent_that_ran_ahead_of_it(project):
    project.add("a", checks=[project.shell("wait_for never")])
    project.add("b", "raise b-began; wait_for never", blocked_by=["a"])
    runner = project.spawn("--run-ahead")
    project.wait_for("b-began")
    project.laneway("skip", "a")
    assert set(project.finish(runner).outcomes.values()) == {"skipped"}
    assert project.starts("b") == 1


@pytest.mark.extended
def test_a_task_that_ran_ahead_owes_what_landed_while_its_agent_worked(project):
    project.add("a", checks=[project.shell("wait_for b-began")])
    project.add("b", "raise b-began; eventually landed other; echo b > b.txt", blocked_by=["a"])
    project.add("other", "wait_for b-began; echo x > other.txt", checks=["test ! -e b.txt"])
    ran = project.run("--run-ahead", "--max-parallel", 3, "--repair-rounds", 0)
    assert ran.outcomes["b"] == "batch_integration_check_failed"
    assert "in the final sweep" not in ran["b"]["detail"]


def killed_and_resumed(folder, **tripwire):
    """Run a chain whose first task is repaired while the second runs ahead. Returns whether it was killed."""
    with closing(PreloadedProject(folder)) as project:
        project.configure(run_ahead=True, max_parallel=2, guard_checks=[NOTES_ITS_COMMIT], qa_failure_limit=3)
        suite = project.shell("wait_for b-began; grep -q good a.txt")
        project.add("a", f"if {FIRST_ATTEMPT}; then echo bad; else echo good; fi > a.txt", checks=[suite])
        agent = 'raise b-began; echo $LANEWAY_ATTEMPT >> b.txt; echo $LANEWAY_ATTEMPT >> "$FLAGS/written"'
        project.add("b", agent, blocked_by=["a"])
        project.add("c", blocked_by=["b"])
        first = project.finish(project.spawn(prepare=Tripwire(**tripwire)))
        ran = project.run()
        assert (ran.status, sorted(project.landed())) == (0, ["a", "b", "c"]), tripwire
        assert project.git("reflog", "--format=%H", BRANCH, "--").split()[-2::-1] == commits(project)
        assert set(commits(project)) <= set(runs(project))
        assert set((project.flags / "written").read_text().split()) <= set(project.read("b.txt").split())
        assert project.read("a.txt") == "good"
        assert project.laneway("audit verify").status == 0
        eventually(lambda: not project.processes(), "the last process to end")
        return first.status != 0


@pytest.mark.parametrize(
    "point",
    [
        "after store b Outdated #1",
        *(
            pytest.param(point, marks=pytest.mark.extended)
            for point in (
                *("after store a Started #1", "after store b Started #1", "after store b Moved #1"),
                *(
                    "after store b AttemptEnded #1",
                    "after store b Moved #2",
                    "before journal a TaskLanded #1",
                ),
            )
        ),
    ],
)
@pytest.mark.extended
@pytest.mark.sample(extended=2)
def test_a_kill_at_a_step_of_running_ahead_loses_nothing(tmp_path, point):
    assert killed_and_resumed(tmp_path, point=point, action=partial(signal_self, signal.SIGKILL))


@pytest.mark.timeout(0)
def test_a_kill_at_every_step_of_running_ahead(request, tmp_path):
    if not request.config.getoption("--every-crash-point"):
        pytest.skip("takes many minutes: pass --every-crash-point")
    (tmp_path / "survey").mkdir()
    killed_and_resumed(tmp_path / "survey", survey=tmp_path / "points")
    points = (tmp_path / "points").read_text().splitlines()
    reached = [killed_and_resumed(tmp_path / str(place), point=point) for place, point in enumerate(points)]
    assert sum(reached) > len(points) * 0.8
