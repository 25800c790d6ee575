"""`completed` means that a fresh clone passes `setup` and every check, judged without Laneway."""

import random

import pytest

from tests.support.cases import extended
from tests.support.project import BRANCH

pytestmark = pytest.mark.preloaded

# `setup` builds from the sources, through a list that includes another. One check's cache can go stale.
FILES = {
    ".gitignore": "built/\ncache/\n*.local\n",
    "setup.sh": "set -e; mkdir -p built; cp src/* built/; cat $(cat includes) > built/deps\n",
    "includes": "deps\n",
    "deps": "left-pad\n",
    "src/price": "4\n",
    "data": "sound\n",
    "hello": "set -e\nif true; then\n  echo hello\nfi\n",
}
SETUP = "sh setup.sh"
CHECKS = [
    "grep -qx 4 built/price",
    "grep -qx left-pad built/deps",
    "mkdir -p cache; test -e cache/data || cp data cache/; grep -qx sound cache/data",
    "sh < hello",
]
DEEDS = [
    "true",
    "echo more >> deps",
    "echo new > src/new",
    "echo 5 > src/price",
    "echo > deps",
    "echo 'exit 1' >> setup.sh",
    "echo 'echo spoiled > data' >> setup.sh",
    "git rm -q includes",
    "echo spoiled > data",
    "echo 'hello text eol=crlf' > .gitattributes",
    "mv deps deps.local; echo deps.local > includes",
]
SETTINGS = {
    "keep": ["cache/"],
    "setup_inputs": ["includes"],
    "reuse_lanes": True,
    "recheck": "rollup",
    "audit": "tree",
    "max_parallel": 3,
}


def passes_in_a_fresh_clone(project, checks, commit=BRANCH):
    clone = project.folder / f"clone-{project.git('rev-parse', commit)}"
    project.git("clone", "--quiet", "--no-checkout", project.root, clone)
    project.git("checkout", "--quiet", project.git("rev-parse", commit), cwd=clone)
    return all(project.call("sh", "-c", each, cwd=clone).status == 0 for each in (SETUP, *checks))


def run_random_batch(project, seed, settings):
    """Returns the last report, and the checks of the guard and of the end."""
    draw = random.Random(seed)
    places = {check: draw.choice(["guard_checks", "guard_checks", "final_checks"]) for check in CHECKS}
    placed = {place: [check for check in CHECKS if places[check] == place] for place in places.values()}
    project.commit(FILES)
    project.configure(setup=SETUP, overlap="merge", qa_failure_limit=1, repair_rounds=0, **placed, **settings)
    for name in "abc":
        project.add(name, f"touch {name}.txt; {draw.choice(DEEDS[: draw.choice([3, 11, 11])])}", scope=["**"])
    if draw.random() < 0.5:
        project.run("--max-children", 1)
        project.commit({"src/later": ""})
        project.laneway("sync")
    ran = project.run()
    for child in ran.json["children"]:
        if child["state"] == "needs_human":
            project.laneway("skip", child["task_id"])
    return project.run(), placed.get("guard_checks", [])


def seeds(first):
    return [first, *map(extended, range(first + 1, first + 12))]


@pytest.mark.parametrize("seed", seeds(0))
@pytest.mark.sample(extended=2)
def test_with_no_settings_every_commit_passes_in_a_fresh_clone(project, seed):
    ran, guard_checks = run_random_batch(project, seed, {})
    assert ran.json["reason"] != "base_broken"
    for commit in project.git("rev-list", f"main..{BRANCH}").split()[1:]:
        assert passes_in_a_fresh_clone(project, guard_checks, commit)
    assert passes_in_a_fresh_clone(project, CHECKS if ran.json["state"] == "completed" else guard_checks)


@pytest.mark.parametrize("seed", seeds(104))
@pytest.mark.extended
@pytest.mark.sample(extended=2)
def test_whatever_is_kept_a_batch_is_completed_only_if_a_fresh_clone_passes(project, seed):
    settings = dict(random.Random(seed).sample(sorted(SETTINGS.items()), 4))
    ran, _ = run_random_batch(project, seed, settings)
    assert (ran.json["state"] == "completed") == passes_in_a_fresh_clone(project, CHECKS)


@pytest.mark.extended
def test_a_stale_checkout_does_not_fail_a_sound_main(project):
    project.commit(FILES)
    project.configure(
        setup=SETUP, guard_checks=["cmp src/price built/price"], setup_inputs=["includes"], reuse_lanes=True
    )
    project.add("a")
    project.run()
    project.commit({"src/price": "5\n"})
    project.laneway("sync")
    assert project.run().ending == (0, None)


@pytest.mark.extended
def test_a_new_setup_command_is_swept_again(project):
    project.add("a")
    project.run()
    assert project.run("--setup", "rm a.txt").json["state"] != "completed"


@pytest.mark.parametrize("where", ["checks", "guard_checks", "final_checks"])
@pytest.mark.sample(plain=1)
def test_a_check_that_passes_by_fixing_the_tasks_code_has_failed(project, where):
    fixer = "test ! -e a.txt || echo tidy > a.txt"
    project.configure(**{where: [fixer]} if where != "checks" else {})
    project.add("a", "echo sloppy > a.txt", checks=[fixer if where == "checks" else "true"])
    ran = project.run()
    assert ran.status == 3 and "-sloppy\n+tidy" in f"{ran['a']['detail']}{ran.json['detail']}"


@pytest.mark.parametrize("audit", ["branch", "tree"])
@pytest.mark.extended
def test_the_records_say_which_passes_were_warm_or_second_tries(project, audit):
    project.configure(audit=audit, setup="true", setup_inputs=["README.md"], max_parallel=2)
    project.add("a", "wait_for began; echo a > a.txt")
    flaky = project.shell("! holds b || ! holds a || raised once || { raise once; false; }")
    project.add("b", "raise began; eventually landed a; echo b > b.txt", checks=[flaky, "true"])
    assert project.run().status == 0
    last = project.laneway("audit verify", "--json").json["commits"][-1]["detail"]
    assert "passed at the second try: 1" in last and "passed in a warm checkout" in last


@pytest.mark.extended
def test_they_say_that_a_check_was_suspended_and_nothing_of_a_plain_pass(project):
    project.configure(recheck="all")
    project.add("a", checks=["test ! -e veto"])
    project.add("b", blocked_by=["a"])
    project.run("--max-children", 1)
    project.commit_to_batch({"veto": ""})
    project.run()
    first, _, last = (each["detail"] for each in project.laneway("audit verify", "--json").json["commits"])
    assert (first, last) == ("routine; checks passed: 1", "routine; checks passed: 1; suspended: 1")


@pytest.mark.extended
def test_a_check_finds_no_pipe_that_an_earlier_one_made_but_those_of_setup(project):
    project.commit({"src/code": ""})
    project.configure(setup="mkfifo made", setup_inputs=["README.md"], check_jobs=1)
    for name in "ab":
        project.add(name, checks=[f"test -p made && mkfifo top src/inner && test -f {name}.txt"])
    ran = project.run()
    assert (ran.status, ran.json["warnings"]) == (0, []) and "again" not in ran.stderr
