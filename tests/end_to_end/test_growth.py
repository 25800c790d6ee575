"""Plans that are not exactly right: scopes that grow, and tasks that share a file."""

import shutil

import pytest

from tests.support.reviewers import CLEAN, reviewer, reviews

pytestmark = pytest.mark.preloaded

LINES = "".join(f"line {number}\n" for number in range(60))
GROWS = "echo a > a.txt; mkdir -p src; echo more > src/z.txt; echo more > src/b.txt"


def prompt_of(project, task_id, attempt):
    return (project.state / f"tasks/{task_id}/attempt-{attempt}/prompt.md").read_text()


@pytest.mark.extended
def test_growth_lands_is_reviewed_from_one_angle_and_is_known_from_the_branch_alone(project):
    project.configure(grow_into=["src/"])
    project.add("a", GROWS, checks=["grep -q more src/z.txt"])
    project.add("b", "echo less > src/z.txt; echo b > b.txt", blocked_by=["a"])
    flags = (*reviewer(project, a=f"grep -q '`src/z.txt`' && {CLEAN}", b=CLEAN), "--repair-rounds", 0)
    assert project.run(*flags, "--max-children", 1)["a"]["grown"] == ["src/b.txt", "src/z.txt"]
    assert len(reviews(project, "a")) == 1
    assert "You may go beyond them" in prompt_of(project, "a", 1)
    shutil.rmtree(project.state)
    ran = project.run(*flags)
    assert (ran["a"]["grown"], ran["b"]["grown"]) == (["src/b.txt", "src/z.txt"], ["src/z.txt"])
    assert "It is a check of a." in ran["b"]["detail"]
    verified = project.laneway("audit verify")
    assert verified.status == 0 and "grew into: src/b.txt, src/z.txt" in verified.stdout


def test_the_rules_hold_for_grown_paths(project):
    project.commit({"src/old.txt": "old\n"})
    project.configure(grow_into=["**"], protect=["src/"], max_parallel=2, qa_failure_limit=1)
    project.add("a", "echo a > a.txt; echo new > src/old.txt")
    project.add("b", "echo b > b.txt; mkdir .IMM; echo x > .IMM/x")
    assert project.run().outcomes == {"a": "protected_change", "b": "scope_escape"}


@pytest.mark.extended
def test_a_grown_file_follows_a_rename(project):
    project.commit({"src/old.txt": LINES})
    project.configure(grow_into=["src/"], overlap="merge", max_parallel=2)
    project.add("a", "wait_for b; git mv src/old.txt src/new.txt", scope=["src/"], checks=["true"])
    project.add(
        "b",
        "raise b; eventually landed a; sed -i.x 1d src/old.txt; rm src/old.txt.x",
        scope=["src/old.txt"],
        checks=["true"],
    )
    ran = project.run()
    assert (ran.status, project.starts("b"), project.read("src/new.txt")[:6]) == (0, 1, "line 1")
    assert ran["b"]["grown"] == ran["b"]["merged"] == ["src/new.txt"]
    assert project.laneway("audit verify").status == 0


def test_tasks_on_one_file_and_one_changelog_run_together_and_once(project):
    project.commit({"hot.txt": LINES, "NEWS": "News\n"})
    project.configure(overlap="merge", union_paths=["NEWS"], max_parallel=2)
    for task_id, line in (("a", 5), ("b", 45)):
        agent = (
            f"raise {task_id}; wait_for a b; sed -i.x '{line}s/.*/{task_id}/' hot.txt; rm hot.txt.x; "
            f"echo {task_id} >> NEWS"
        )
        project.add(task_id, agent, scope=["hot.txt"], checks=[f"grep -qx {task_id} hot.txt"])
    ran = project.run()
    assert (ran.status, project.starts("a"), project.starts("b")) == (0, 1, 1)
    assert project.read("NEWS").split() == ["News", *project.landed()]
    assert [ran[each]["merged"] for each in project.landed()] == [[], ["NEWS", "hot.txt"]]


def add_rivals(project, names, between=""):
    """Each adds its name to the same line, as that is on its lane's base."""
    project.commit({"hot.txt": "all:\n"})
    project.configure(overlap="merge", max_parallel=len(names), repair_rounds=0)
    for name in names:
        edit = f'echo "$(git show "$(git merge-base HEAD imm-batch/work)":hot.txt) {name}" > hot.txt'
        agent = f"raise {name}; wait_for {' '.join(names)}; {between}{edit}"
        project.add(
            name, agent, goal=f"Greet {name}.", scope=["hot.txt"], checks=[f"grep -qw {name} hot.txt"]
        )


@pytest.mark.extended
def test_a_conflict_of_overlap_is_free_happens_once_and_tells_what_the_other_task_wanted(project):
    add_rivals(project, "abc")
    assert project.run().status == 0
    first, *later = project.landed()
    assert [project.starts(each) for each in (first, *later)] == [1, 2, 2]
    assert all(f"Greet {first}." in prompt_of(project, each, 2) for each in later)


@pytest.mark.extended
def test_nor_does_a_kill_during_the_repair_cost_another(project):
    add_rivals(project, "abc", '[ "$LANEWAY_ATTEMPT" = 1 ] || raised cut || { raise cut; sleep 600; }; ')
    runner = project.spawn()
    project.wait_for("cut")
    runner.kill()
    project.finish(runner)
    assert (project.run().status, sorted(project.read("hot.txt").split()[1:])) == (0, ["a", "b", "c"])


def test_a_conflict_with_a_persons_commit_is_an_ordinary_repair(project):
    add_rivals(project, "a", "wait_for go; ")
    runner = project.spawn()
    project.wait_for("a")
    project.commit_to_batch({"hot.txt": "all: mine\n"})
    project.raise_flag("go")
    assert project.finish(runner).outcomes == {"a": "batch_integration_conflict"}
