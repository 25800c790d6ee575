"""Rollups and `inputs`, with real git, and checks that are held and released one by one."""

import re
from dataclasses import replace
from functools import cache

import pytest

from integration_guard.audit import NO_RULES, verify
from integration_guard.audit_trail import verify_commits
from integration_guard.check_runner import MOST_TRIES
from integration_guard.coverage_audit import coverage_faults
from integration_guard.errors import LineageBroken
from integration_guard.events import CheckSuspended, RollupFailed
from integration_guard.lineage import trace
from kernel.coverage import Unchanged, touches
from kernel.digest import digest
from lanes.events import CheckEnded
from lanes.verdict import Verdict
from tests.support.project import BRANCH
from tests.support.yard import check, context_of, open_yard

BOTH_AUDIT_MODES = pytest.mark.parametrize("yard", ["tree", "branch"], indirect=True)


class Names:
    """A checker with no checkouts. `a -b` wants the file a and no file b; `a -b|c` also passes with c."""

    def __init__(self, repository):
        self._repository = repository
        self.flakes = []
        """Each (names, script) in here fails once."""

    async def check(self, commit, descriptor, log):
        files = {name for name in self._repository.tracked_files(commit) if len(name) == 1}
        if (run := ("".join(sorted(files)), str(descriptor))) in self.flakes:
            self.flakes.remove(run)
            return Verdict(False, f"`{descriptor}` is flaky.")

        def holds(word):
            return any((name in files) != bool(no) for no, name in re.findall(r"(-?)(\w)", word))

        return Verdict(all(map(holds, str(descriptor).split())), f"`{descriptor}` fails.")


@pytest.fixture
async def yard(request, project):
    options = {"rolls_up": True, "audit_branch": getattr(request, "param", None) == "branch"}
    async with context_of(project) as context:
        context.repository.tracked_files = cache(context.repository.tracked_files)  # Each call starts git.
        names = Names(context.repository)
        async with open_yard(project, context.repository, names, ["-z"], **options) as opened:
            opened.flakes = names.flakes
            yield opened


async def line_up(yard, task_ids, **scripts):
    """The first owes nothing to others, and lands alone. The rest wait for it, and so roll up."""
    for task_id in task_ids:
        await yard.deliver(task_id, scripts.get(task_id, task_id))


def moves(yard):
    """What the branch held each time that it had moved."""
    commits = yard.project.git("reflog", "--format=%H", BRANCH, "--").split()
    return [yard.contents(commit) for commit in reversed(commits[:-1])]


def blamed(yard):
    return sorted(task_id for task_id, outcome in yard.outcomes.items() if outcome != "landed")


def ran_on(yard, contents):
    return sorted(script for commit, script in yard.ran if yard.contents(commit) == contents)


def landings(yard):
    commits = yard.repository.log(f"{yard.base}..{BRANCH}")
    return [verify(yard.repository, yard.branch.batch, each) for each in commits if "imm(" in each.message]


def audit(yard, tip=BRANCH):
    tip = yard.project.git("rev-parse", tip)
    return list(verify_commits(yard.repository, yard.branch.batch, tip, NO_RULES))


def assert_records_are_true(yard):
    assert "fault" not in {each.verdict for each in audit(yard)}
    scripts = {digest(check(script)): script for _, script in yard.ran}
    for landing in landings(yard):
        assert {(landing.commit, scripts[each]) for each in landing.receipt.rechecked} <= set(yard.ran)


@BOTH_AUDIT_MODES
async def test_those_that_wait_together_land_in_one_move_and_run_the_others_checks_once(yard):
    await line_up(yard, "abcd")
    assert yard.waiting() == ["a", "ab", "abc"]  # More may join, so the last is not built yet.
    await yard.release("b")
    await yard.release("a")
    await yard.release("d")
    assert moves(yard) == ["a"]
    await yard.release("c")
    assert (moves(yard), yard.project.landed()) == (["a", "abcd"], list("abcd"))
    assert [ran_on(yard, each) for each in ("ab", "abc", "abcd")] == [
        ["-z", "b"],
        ["-z", "c"],
        ["-z", *"abcd"],
    ]
    assert [each.detail.partition("passed: 1")[2] for each in audit(yard)] == [
        "",
        "; left to its rollup: 1",
        "; left to its rollup: 2",
        "; ends a rollup of 3, passing 5",
    ]
    assert_records_are_true(yard)


@pytest.mark.parametrize(
    ("scripts", "culprits"),
    [
        ({"a": "a -b"}, "b"),
        ({"a": "a -c"}, "c"),
        ({"a": "a -e"}, "e"),
        ({"a": "a -b", "c": "c -d"}, "bd"),
        ({"a": "a -b|-d"}, "d"),
        ({"d": "d -b"}, "d"),
    ],
    ids=["the first", "one in the middle", "the last", "two", "a pair", "its own check"],
)
async def test_only_culprits_are_turned_down_and_the_branch_never_holds_one(yard, scripts, culprits):
    await line_up(yard, "abcde", **scripts)
    await yard.release()
    assert (blamed(yard), yard.halt) == (list(culprits), None)
    assert yard.project.landed() == [each for each in "abcde" if each not in culprits]
    assert all("fails on top of what landed" in yard.outcomes[each].detail for each in culprits)
    assert_records_are_true(yard)


async def test_a_culprit_in_a_long_rollup_is_found_by_halving_and_the_rest_land_together(yard):
    await line_up(yard, "abcdefghij", a="a -g")
    await yard.release()
    assert (moves(yard), blamed(yard)) == (["a", "abcdefhij"], ["g"])
    assert [each.task_id for each in yard.notices if isinstance(each, RollupFailed)] == ["g"]
    assert len({commit for commit, script in yard.ran if script == "a -g"}) <= 8


@BOTH_AUDIT_MODES
async def test_a_rider_that_is_left_alone_passes_all_that_it_owes_before_it_lands(yard):
    await line_up(yard, "abc")
    await yard.release("b")
    await yard.withdraw("c")
    await yard.release()
    assert (moves(yard), "a" in ran_on(yard, "ab")) == (["a", "ab"], True)
    assert_records_are_true(yard)


async def test_a_rider_that_is_withdrawn_does_not_land_with_its_rollup(yard):
    await line_up(yard, "abcd")
    for each in "acd":
        await yard.release(each)
    await yard.withdraw("b")
    await yard.release()
    assert moves(yard) == ["a", "acd"]


@pytest.mark.parametrize(
    "flakes", [["abcd"], ["abcd"] * 2, *(["abcd"] * MOST_TRIES + more * 2 for more in ([], ["ab"], ["abc"]))]
)
async def test_a_flaky_check_in_a_rollup_or_in_its_bisection_blames_nobody(yard, flakes):
    yard.flakes += [(contents, "a") for contents in flakes]
    await line_up(yard, "abcd")
    await yard.release()
    assert (yard.flakes, blamed(yard), sorted(yard.project.landed())) == ([], [], list("abcd"))
    if len(flakes) < MOST_TRIES:
        assert any(notice.flaky for notice in yard.notices if isinstance(notice, CheckEnded))


async def test_a_persons_commit_voids_a_rollup_that_has_passed(yard, project):
    await line_up(yard, "abcd", a="a -c|-p")
    for each in "abc":
        await yard.release(each)
    project.commit_to_batch({"p": "mine\n"})
    await yard.release()
    assert (moves(yard), blamed(yard)) == (["a", "ap", "abdp"], ["c"])
    assert_records_are_true(yard)


async def test_a_check_that_a_person_broke_is_suspended_and_blames_nobody_in_a_rollup(yard, project):
    await line_up(yard, "abcd", a="a -p")
    await yard.release("a")
    theirs = project.commit_to_batch({"p": "mine\n"})
    await yard.release()
    assert (blamed(yard), project.landed()) == ([], list("abcd"))
    assert CheckSuspended("a -p", theirs) in yard.notices
    assert landings(yard)[-1].receipt.coverage.excused == (digest(check("a -p")),)
    assert_records_are_true(yard)


@pytest.mark.parametrize("fixer", ["a person", "a rider"])
async def test_a_suspended_check_that_is_fixed_counts_again_for_the_whole_rollup(yard, project, fixer):
    script = "a -p|q -d"
    await yard.deliver("a", script)
    await yard.release("a")
    project.commit_to_batch({"p": "mine\n"})
    await yard.deliver("b", "b")
    await yard.release()
    assert any(isinstance(each, CheckSuspended) for each in yard.notices)
    yard.hold()
    await yard.deliver("x", "x")
    if fixer == "a rider":
        await yard.deliver("q", script)
    await line_up(yard, "cde")
    if fixer == "a person":
        project.commit_to_batch({"q": "mine\n"})
    await yard.release()
    assert (blamed(yard), moves(yard)[-1]) == (["d"], "abcepqx")


async def test_a_check_that_a_later_task_of_its_rollup_supersedes_is_excused(yard):
    await line_up(yard, "ab", a="a -c")
    await yard.deliver("c", "c", supersedes=("a",))
    await yard.release()
    assert moves(yard) == ["a", "abc"]
    assert landings(yard)[-1].receipt.coverage.excused == (digest(check("a -c")),)
    assert_records_are_true(yard)


async def test_tasks_that_share_their_check_gain_nothing_by_waiting_and_do_not(yard):
    await line_up(yard, "abc", a="-y", b="-y", c="-y")
    assert yard.waiting() == ["a", "ab", "abc"]
    await yard.release()
    assert moves(yard) == ["a", "ab", "abc"]


@BOTH_AUDIT_MODES
async def test_a_branch_that_is_cut_inside_a_rollup_is_neither_verified_nor_built_on(yard, project):
    await line_up(yard, "abcd")
    await yard.release()
    a, _, c, _ = (each.commit for each in landings(yard))
    project.git("branch", "--force", BRANCH, c)
    for tip in (c, project.commit_to_batch({"p": "mine\n"})):
        verdicts = audit(yard, tip)
        assert [each.verdict for each in verdicts[:3]] == ["verified", "fault", "fault"]
        assert "cut off" in verdicts[1].detail
        with pytest.raises(LineageBroken, match="cut off") as broken:
            trace(yard.repository, yard.branch.batch, yard.base, tip)
        assert broken.value.head == a


async def test_a_last_commit_that_ran_too_little_or_covers_too_little_is_found_out(yard):
    await line_up(yard, "abcd")
    await yard.release()
    a, b, c, d = landings(yard)
    lazy = replace(d.receipt, rechecked=tuple(set(d.receipt.rechecked) - {digest(check("b"))}))
    short = replace(d.receipt, coverage=replace(d.receipt.coverage, covers=(c.commit,)))
    assert list(coverage_faults([a, b, c, replace(d, receipt=lazy)])) == [c.commit]
    assert list(coverage_faults([a, b, c, replace(d, receipt=short)])) == [b.commit]


@BOTH_AUDIT_MODES
async def test_a_check_runs_for_whoever_changes_its_inputs_and_the_others_record_why_not(yard, project):
    await yard.release()
    await yard.deliver("a", "a -d", inputs=("a", "c", "d"))
    await yard.deliver("b", "b")
    for late in "cd":  # These began after a had landed, and keep out of its scope.
        await yard.deliver(late, late, base=project.git("rev-parse", BRANCH))
    assert ["a -d" in ran_on(yard, each) for each in ("ab", "abc")] == [False, True]
    assert blamed(yard) == ["d"]
    _, b, _ = landings(yard)
    taken_over = digest(check("a -d", inputs=("a", "c", "d")))
    assert b.receipt.coverage.unchanged == (Unchanged(taken_over, ("a", "c", "d")),)
    assert audit(yard)[1].detail.endswith("inputs unchanged: 1")
    for inputs, fault in (("b", "it changes b"), ("../x", "unreadable")):
        untrue = replace(b.receipt.coverage, unchanged=(Unchanged(taken_over, (inputs,)),))
        assert fault in coverage_faults([replace(b, receipt=replace(b.receipt, coverage=untrue))])[b.commit]


@pytest.mark.parametrize(
    ("path", "is_input"),
    [
        ("src/a.py", True),
        ("lib/x/y.c", True),
        ("lib/x", True),
        ("lib", True),
        ("lib/z", False),
        ("srcs", False),
    ],
)
def test_a_submodule_or_a_link_on_the_way_to_an_input_counts_as_one(path, is_input):
    assert touches(("src/", "./lib/x/*.c"), [path]) is is_input
