"""What happens to a repository under a batch: it is copied, renamed or pruned, or its git hangs."""

import shutil
from pathlib import Path

import pytest

from tests.support.project import eventually
from tests.support.worktrees import shell

pytestmark = pytest.mark.preloaded

HANG = 'touch "$FLAGS/stuck"; sleep 600'
# The filter that hangs, and what makes git call it.
PHASES = {
    "preflight": ("clean", ":"),
    "provision": ("smudge", ":"),
    "snapshot": ("clean", "raise armed; echo new > old.big"),
    "guard": ("smudge", "raise armed"),
    "last look at the checkout": ("clean", 'raise armed; touch -t 200001010000 "$FLAGS/../repo/old.big"'),
}


@pytest.mark.extended
@pytest.mark.parametrize(
    ("phase", "how"),
    [
        *((phase, "signal") for phase in PHASES),
        ("preflight", "max-time"),
        ("snapshot", "max-time"),
        ("snapshot", "stop"),
    ],
)
@pytest.mark.sample(extended=2)
def test_a_stuck_git_outlasts_no_stop_and_the_next_run_carries_on(project, phase, how):
    project.commit({".gitattributes": "*.big filter=slow\n", "old.big": "old\n"})
    kind, agent = PHASES[phase]
    where = "[ $PWD -ef $FLAGS/../repo ]" if phase.startswith("last") else "true"
    project.git(
        "config", f"filter.slow.{kind}", project.shell(f"if raised armed && {where}; then {HANG}; fi; cat")
    )
    project.add("a", f"touch a.txt; {agent}", scope=["a.txt", "old.big"])
    if agent == ":":
        project.raise_flag("armed")
    if phase == "preflight":
        shell(project, "touch -t 200001010000 old.big")
    if phase.startswith("last"):
        project.configure(confine=False)
    runner = project.spawn(*(["--max-time", 6] if how == "max-time" else []))
    if how != "max-time":
        project.wait_for("stuck")
    if how == "signal":
        runner.terminate()
    if how == "stop":
        assert project.laneway("stop").status == 0
    assert project.finish(runner).status == (4 if how == "max-time" else 130)
    eventually(lambda: not [each for each in project.processes() if each.name() in ("git", "sleep")])
    project.git("config", "--remove-section", "filter.slow")
    assert project.run().outcomes == {"a": "committed"}


@pytest.mark.parametrize(
    "then",
    ["release", *(pytest.param(each, marks=pytest.mark.extended) for each in ("abandon", "other folder"))],
)
def test_the_guard_checkouts_of_a_killed_run_are_removed(project, then):
    hold = "case $PWD in */_scratch/*) raise guard; wait_for go;; esac"
    project.add("a", checks=[project.shell(hold)])
    runner = project.spawn()
    project.wait_for("guard")
    runner.kill()
    project.finish(runner)
    project.raise_flag("go")
    old, project.lanes = project.lanes, project.folder / "other"
    assert list(old.glob("*/*/_scratch/*"))
    if then == "release":
        project.call("lane-steward", "release", "work")
    else:
        assert (project.laneway("abandon") if then == "abandon" else project.run()).status == 0
    assert [path.name for path in old.glob("*/*/*")] == ["a"]
    assert "_scratch" not in project.git("worktree", "list")
    assert "_candidates" not in project.git("for-each-ref") or then == "release"


@pytest.mark.extended
def test_a_copy_has_lanes_of_its_own_and_each_side_lands_its_own_work(project):
    project.add("landed")
    project.add("a", 'echo "$WHO" >> a.txt', checks=[project.shell("raised go")])
    project.env["WHO"] = "both"
    first = project.run("--qa-failure-limit", 1, "--max-parallel", 2)
    original, copy = project.root, shutil.copytree(project.root, project.folder / "copy", symlinks=True)
    project.raise_flag("go")
    for root in (copy, original):
        assert Path(first["landed"]["lane"], "landed.txt").exists()
        project.root, project.env["WHO"] = root, root.name
        project.laneway("retry", "a")
        assert project.run().status == 0
        assert project.read("a.txt") == f"both\n{root.name}"
        project.call("lane-steward", "release", "work")
    assert not Path(first["landed"]["lane"]).exists()


def test_a_rename_during_a_run_blames_no_child_and_keeps_its_work(project):
    project.add("a", "raised busy || echo first > a.txt; raise busy; wait_for go")
    runner = project.spawn("--qa-failure-limit", 1)
    project.wait_for("busy")
    old, project.root = project.root, project.root.rename(project.folder / "renamed")
    project.raise_flag("go")
    ran = project.finish(runner)
    assert (ran.ending, "renamed" in ran.json["detail"], old.exists()) == ((1, "io_error"), True, False)
    assert (project.run().outcomes, project.read("a.txt")) == ({"a": "committed"}, "first")


PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.mark.extended
def test_pruning_costs_no_work_that_a_lane_still_has(project):
    again = f"git reset -q HEAD^; {PRUNE}; raise go"
    project.add(
        "a",
        f"if [ -f a.txt ]; then {again}; else echo first > a.txt; fi",
        checks=[project.shell("raised go")],
    )
    assert (project.run().outcomes, project.read("a.txt")) == ({"a": "committed"}, "first")


@pytest.mark.extended
@pytest.mark.parametrize("part", [":a.txt", "^{tree}", ""])
def test_a_delivery_of_which_git_pruned_a_part_lands_in_the_next_run(project, part):
    """As when `git gc --prune=now` runs at the very time of a snapshot."""
    project.add("a", checks=[project.shell("case $PWD in */_scratch/*) raise guard; wait_for go;; esac")])
    runner = project.spawn()
    project.wait_for("guard")
    runner.terminate()
    project.finish(runner)
    lost = project.git("rev-parse", f"imm-lane/work/a{part}")
    (project.root / ".git/objects" / lost[:2] / lost[2:]).unlink()
    project.raise_flag("go")
    assert (project.run().outcomes, project.read("a.txt")) == ({"a": "committed"}, "a")
    assert project.starts("a") == 1


def test_a_child_whose_lane_branch_and_commit_have_gone_starts_again(project):
    project.add("a", checks=[project.shell("raised go && test -f a.txt")])
    lane = project.run("--qa-failure-limit", 1)["a"]["lane"]
    shell(project, f"git worktree remove --force '{lane}'; git branch -D imm-lane/work/a; {PRUNE}")
    project.raise_flag("go")
    project.laneway("retry", "a")
    ran = project.run()
    assert (ran.outcomes, "starts again" in ran.stderr) == ({"a": "committed"}, True)


def test_a_checkout_that_was_made_bare_is_refused_with_the_remedy(project):
    project.add("a")
    project.git("config", "core.bare", "true")
    assert "git config core.bare false" in project.run().json["recovery_action"]
