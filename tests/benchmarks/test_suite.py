"""That the benchmarks measure what they say. Nothing here depends on speed."""

from dataclasses import replace

import pytest

from benchmarks import baselines, graphs
from benchmarks.bench import InvalidRun, open_bench, trivial_tasks
from benchmarks.figures import Figure, table
from benchmarks.project import Job, land_branches, open_project, result_of, run_batch
from benchmarks.scale import time_commands


def test_a_row_has_the_ratio_of_the_medians_and_the_verdict():
    figures = [
        Figure("Fast", [9, 0.2, 0.1], "slow", [1, 2, 3], 0.1),
        Figure("Big", [300], "cap", [200], 1, "MB"),
    ]
    assert table(figures, markdown=True).splitlines()[2:] == [
        "| Fast | 200 ms | slow | 2 s | 0.1 | 0.1: met |",
        "| Big | 300 MB | cap | 200 MB | 1.5 | 1: missed |",
    ]


def test_the_bound_ignores_overlaps_and_a_schedule_does_not():
    a, b, c = trivial_tasks(3)
    tasks, seconds = (
        [a, replace(b, blocked_by=[a.id]), replace(c, scope=a.scope)],
        {"t0": 2, "t1": 1, "t2": 4},
    )
    assert [graphs.lower_bound(tasks, seconds, lanes) for lanes in (1, 3)] == [7, 4]
    assert graphs.best_schedule(tasks, seconds, 3) == 6
    assert [task.blocked_by for task in graphs.in_waves(tasks)] == [[], ["t0", "t2"], []]


def test_the_serial_guard_runs_the_checks_of_all_that_landed_before(tmp_path):
    tally = tmp_path / "tally"
    baselines.serial_guard([replace(t, checks=[f"echo {t.id} >> {tally}"]) for t in trivial_tasks(3)])
    assert tally.read_text().split() == ["t0", "t0", "t1", "t0", "t1", "t2"]


def test_a_batch_that_does_not_do_its_work_gives_no_time():
    with open_bench() as bench, pytest.raises(InvalidRun, match="exited with 3"):
        bench.run_batch(trivial_tasks(1), 1, agent="true")


def test_the_loop_runs_the_agent_again_until_the_suite_passes():
    result = baselines.shell_loop(Job(3, 0, "true", failing=["t1"]))
    assert (result.agent_runs, result.suite_runs) == (4, 4)


def test_work_that_fails_the_suite_gives_no_time():
    job = Job(1, 0, "true", failing=["t0"])
    with open_project(job) as bench:
        bench.time("sh", str(bench.folder / "agent"), "t0")
        bench.commit({})
        with pytest.raises(InvalidRun, match="fails the suite"):
            result_of(bench, job, "main", 1)


@pytest.mark.extended
def test_the_runs_of_confined_jobs_are_counted_and_inits_settings_ask_for_a_proof():
    proven, unproven = (run_batch(Job(1, 0, "true"), 1, prove=prove) for prove in (True, False))
    assert (proven.agent_runs, proven.suite_runs - unproven.suite_runs) == (1, 2)


@pytest.mark.extended
def test_each_branch_is_checked_as_it_lands():
    assert land_branches(Job(3, 0, "true", is_chain=False), check_jobs=3).suite_runs >= 3


@pytest.mark.extended
@pytest.mark.thorough
def test_every_command_that_is_timed_succeeds():
    with open_bench() as bench:
        bench.run_batch(trivial_tasks(8), 4)
        assert min(seconds for _, seconds in time_commands(bench, 8)) > 0
