"""A small batch with set-up, a check that litters, a train, a repair and a parked child, to be disturbed."""

import contextlib
import random

from tests.support.preloaded import PreloadedProject
from tests.support.project import BRANCH, eventually
from tests.support.tripwire import Tripwire

FLAGS = ("--max-parallel", 3, "--qa-failure-limit", 1)
NO_LITTER = "if [ -e litter ] || grep -q litter README.md; then raise litter-was-found; fi"

# Whichever of `a` and `b` lands second has to be repaired, since it has not seen the other's file.
AGENT = f"""
{NO_LITTER}
[ -e installed ] || raise setup-was-missing
me=$LANEWAY_TASK_ID
echo "$me-$LANEWAY_ATTEMPT" >> $me.txt
echo "$me-$LANEWAY_ATTEMPT" >> "$FLAGS/written"
[ $me = a ] || wait_for one-in-the-train
if [ -e a.txt ] && [ -e b.txt ]; then echo agreed >> $me.txt; fi
"""
# On a candidate of one task it waits until a candidate of both is being checked: so there is a train.
CHECK = f"""
{NO_LITTER}
[ -e installed ] || raise setup-was-missing
echo litter > litter; echo litter >> README.md
if holds a && holds b; then raise two-in-the-train
elif holds; then raise one-in-the-train; wait_for two-in-the-train; fi
if [ -e a.txt ] && [ -e b.txt ]; then grep -q agreed a.txt b.txt || exit 1; fi
git rev-parse HEAD >> "$FLAGS/passed"
"""


@contextlib.contextmanager
def small_batch(folder):
    with contextlib.closing(PreloadedProject(folder)) as project:
        # With records in the tree, no lane is checked as its candidate, so CHECK can tell the two apart.
        project.configure(setup="echo yes > installed", audit="tree")
        for task_id in "ab":
            project.add(task_id, AGENT, checks=[project.shell(CHECK.strip())])
        project.add("hopeless", "exit 1")
        project.add("dependent", blocked_by=["hopeless"])
        yield project


def checkout_of(project):
    files = {path.name: path.read_bytes() for path in project.root.iterdir() if path.is_file()}
    return files, [(project.root / ".git" / name).read_bytes() for name in ("HEAD", "index", "config")]


def assert_promises_kept(project, ran, checkout):
    base, commits = ran.json["base_head"], project.git("rev-list", f"main..{BRANCH}").split()
    # 1. The branch only ever moved forward, to commits that passed in a clean checkout.
    assert project.git("reflog", "--format=%H", BRANCH, "--").split() == [*commits, base]
    assert set(commits) <= set((project.flags / "passed").read_text().split())
    assert not (project.flags / "litter-was-found").exists()
    assert not (project.flags / "setup-was-missing").exists()
    # 2. What landed is the agents' change, and nothing that a check or setup wrote.
    changed = project.git("diff", "--name-only", base, BRANCH, "--", ":!.imm").split()
    assert changed == ["a.txt", "b.txt"]
    # 3. A failure parks one child and its dependents. With a limit of 1, a crash that counted would show.
    assert ran.ending == (3, "children_parked"), ran.json["detail"]
    assert ran.outcomes == {
        "a": "committed",
        "b": "committed",
        "hopeless": "host_failed",
        "dependent": "dependency_not_committed",
    }
    # 4. Nothing is lost, nothing lands twice, and no process or checkout stays behind.
    lines = f"{project.read('a.txt')} {project.read('b.txt')}".split()
    assert {"agreed", *(project.flags / "written").read_text().split()} <= set(lines)
    assert sorted(project.landed()) == ["a", "b"]
    assert {ran["a"]["commit"], ran["b"]["commit"]} == set(commits)
    eventually(lambda: not project.processes(), "the last process to end")
    assert len(list(project.root.glob(".git/worktrees/*"))) == 3
    # 5. The user's checkout is as it was, and each lane is still there on its branch.
    assert checkout_of(project) == checkout
    for task_id in ("a", "b", "hopeless"):
        assert project.git("branch", "--show-current", cwd=ran[task_id]["lane"]) == f"imm-lane/work/{task_id}"
    # 6. Nothing is left that a later command could not read or would trip over.
    assert project.status().json == ran.json
    assert all(path.is_relative_to(project.state) for path in project.root.glob(".git/**/*.lock"))
    project.git("fsck", "--no-dangling")


def survey(folder):
    """Every point of an undisturbed run, in a seeded order."""
    with small_batch(folder) as project:
        checkout = checkout_of(project)
        ran = project.finish(project.spawn(*FLAGS, prepare=Tripwire(survey=folder / "points")))
        assert_promises_kept(project, ran, checkout)
    points = sorted((folder / "points").read_text().splitlines())
    random.Random(3).shuffle(points)
    return points
