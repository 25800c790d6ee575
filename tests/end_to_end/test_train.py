"""The train through the command line. Its checks hold themselves until the test raises a flag."""

import pytest

from tests.support.project import eventually

pytestmark = pytest.mark.preloaded


def line_up(project, task_ids, **verdicts):
    """They reach the guard in this order. There, each one's check says what it sees, and waits."""
    project.configure(audit="tree")  # So that no lane is checked as its candidate.
    for ahead, task_id in zip(["", *task_ids], task_ids, strict=False):
        seen = "$(ls ?.txt | cut -c1 | tr -d '\\n')"
        in_guard = f'raise "saw-{seen}"; raise in-line-{task_id}; wait_for go-{task_id}'
        check = f"! holds {task_id} || {{ {in_guard}; {verdicts.get(task_id, 'true')}; }}"
        turn = f"wait_for in-line-{ahead}; " if ahead else ""
        project.add(task_id, f"{turn}echo {task_id} > {task_id}.txt", checks=[project.shell(check)])


def release(project, task_ids):
    for task_id in task_ids:
        project.raise_flag(f"go-{task_id}")


@pytest.mark.extended
def test_a_kill_during_a_train_loses_nothing_and_lands_nothing_twice(project):
    line_up(project, "abcd", c="false")
    flags = ("--max-parallel", 4, "--check-jobs", 10, "--repair-rounds", 0)
    runner = project.spawn(*flags)
    project.wait_for("in-line-d", "saw-abcd")
    release(project, "a")
    eventually(lambda: project.landed() == ["a"], "the first landing")
    runner.kill()
    project.finish(runner)
    eventually(lambda: not project.processes(), "the end of the held checks")
    release(project, "bcd")
    ran = project.run()
    assert ran.outcomes == dict.fromkeys("abd", "committed") | {"c": "batch_integration_check_failed"}
    assert sorted(project.landed()) == ["a", "b", "d"]
    assert [project.starts(each) for each in "abcd"] == [1, 1, 1, 1]
    assert project.laneway("audit verify").status == 0
    assert "check-" not in project.git("worktree", "list").replace(str(project.folder), "")


@pytest.mark.extended
def test_a_skip_and_a_persons_commit_during_a_train(project):
    line_up(project, "abc")
    runner = project.spawn("--max-parallel", 3, "--check-jobs", 6)
    project.wait_for("in-line-c", "saw-abc")
    assert project.laneway("skip", "b").status == 0
    project.wait_for("saw-ac")
    project.commit_to_batch({"p.txt": "mine\n"})
    release(project, "ac")
    ran = project.finish(runner)
    assert (ran.status, project.landed()) == (0, ["a", "c"])
    assert (project.flags / "saw-acp").exists()
    assert {"b.txt", "p.txt"} & project.files() == {"p.txt"}


@pytest.mark.extended
def test_check_jobs_limits_all_checks_and_not_the_agents(project):
    alone = 'mkdir "$FLAGS/busy" || raise crowded; sleep 0.05; rmdir "$FLAGS/busy"'
    for task_id in "abc":
        agent = f"raise {task_id}; wait_for a b c; echo x > {task_id}.txt"
        project.add(task_id, agent, checks=[project.shell(f"{alone} # {task_id}")])
    assert project.run("--max-parallel", 3, "--check-jobs", 1).status == 0
    assert not (project.flags / "crowded").exists()
