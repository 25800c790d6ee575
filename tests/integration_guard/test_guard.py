"""The guard and its train, with real git and real checks that are held and released one by one.

To run `TestTheTrain` with another `Checker`, import it into a module that has its own `yard` fixture.
"""

import threading

import pytest
import trio.testing

from integration_guard.audit import verify
from integration_guard.change import SentBack
from integration_guard.errors import BaseBroken, BranchCheckedOut, LineageBroken
from integration_guard.events import CheckSuspended, HeadAdopted, TaskLanded
from integration_guard.pool import open_pool
from integration_guard.slots import Slots
from kernel.failure import Cause
from lanes.events import CheckEnded
from tests.support.project import BRANCH
from tests.support.yard import context_of, open_yard, until


@pytest.fixture
async def yard(request, project):
    async with (
        context_of(project) as context,
        open_pool(context, project.folder / "pool", Slots(2)) as pool,
        open_yard(project, context.repository, pool, getattr(request, "param", ())) as opened,
    ):
        yield opened


async def line_up(yard, task_ids, **scripts):
    for task_id in task_ids:
        await yard.deliver(task_id, scripts.get(task_id))


def evicted(yard):
    return {task_id: outcome.cause for task_id, outcome in yard.outcomes.items() if outcome != "landed"}


class TestTheTrain:
    async def test_stacked_candidates_are_checked_at_once_and_land_in_order(self, yard, project):
        await line_up(yard, "abc")
        assert yard.waiting() == ["a", "ab", "abc"]
        await yard.release("c")
        await yard.release("b")
        assert project.landed() == []
        await yard.release("a")
        assert project.landed() == ["a", "b", "c"]
        # What landed is what was checked, each check once.
        landed = yard.repository.log(f"{yard.base}..{BRANCH}")
        due = [(commit.id, f"test -f {name}") for commit in landed for name in yard.contents(commit.id)]
        assert sorted(yard.ran) == sorted(due)
        for commit in landed:
            verify(yard.repository, yard.branch.batch, commit)

    async def test_a_failure_at_the_head_rebuilds_all_behind_it(self, yard, project):
        await line_up(yard, "abc", a="echo no good; false")
        await yard.release("a")
        assert evicted(yard) == {"a": Cause.INTEGRATION_CHECK_FAILED}
        assert "no good" in yard.outcomes["a"].detail
        assert yard.waiting() == ["b", "bc"]
        await yard.release()
        assert project.landed() == ["b", "c"]

    async def test_a_failure_in_the_middle_is_bypassed_at_once_and_blamed_in_its_turn(self, yard, project):
        await line_up(yard, "abc", b="false")
        await yard.release("b")
        assert (yard.waiting(), yard.outcomes) == (["a", "ac"], {})
        await yard.release("c")
        await yard.release("a")
        assert (project.landed(), evicted(yard)) == (["a", "c"], {"b": Cause.INTEGRATION_CHECK_FAILED})
        assert [len(yard.builds(each)) for each in "abc"] == [1, 1, 2]

    async def test_a_failure_at_the_tail_disturbs_nobody(self, yard, project):
        await line_up(yard, "abc", c="false")
        await yard.release("c")
        await yard.release("a")
        assert (yard.waiting(), yard.outcomes) == (["ab"], {"a": "landed"})
        await yard.release("b")
        assert (project.landed(), list(evicted(yard))) == (["a", "b"], ["c"])
        assert [len(yard.builds(each)) for each in "abc"] == [1, 1, 1]

    async def test_one_that_fails_only_behind_an_evicted_candidate_lands(self, yard, project):
        await yard.deliver("a", "test ! -f a")
        await yard.deliver("b", "test ! -f a")
        await yard.deliver("c")
        await yard.release("b")
        assert (yard.waiting(), yard.outcomes) == (["a", "ac"], {})
        await yard.release("a")
        assert yard.waiting() == ["b", "bc"]
        await yard.release()
        assert (project.landed(), list(evicted(yard))) == (["b", "c"], ["a"])

    async def test_a_pass_that_rested_on_an_evicted_candidate_does_not_count(self, yard, project):
        await line_up(yard, "ab", a="test -f b", b="test -f a")
        await yard.release("b")
        await yard.release("a")
        assert yard.waiting() == ["b"]
        await yard.release()
        assert (project.landed(), list(evicted(yard))) == ([], ["a", "b"])

    async def test_of_two_that_break_together_the_later_one_is_blamed(self, yard, project):
        await line_up(yard, "ab", a="test ! -f b")
        await yard.release()
        assert (project.landed(), list(evicted(yard))) == (["a"], ["b"])
        assert "`test ! -f b` exited with 1 on top of what landed" in yard.outcomes["b"].detail

    async def test_a_persons_commit_is_adopted_and_the_train_is_checked_again_on_it(self, yard, project):
        await line_up(yard, "abc", b="test ! -f p")
        await yard.release("b")
        theirs = project.commit_to_batch({"p": "mine\n"})
        await yard.release("a")
        assert (project.landed(), yard.waiting()) == ([], ["abcp", "abp", "ap"])
        assert HeadAdopted(theirs) in yard.notices
        await yard.release()
        assert (project.landed(), list(evicted(yard))) == (["a", "c"], ["b"])
        assert project.read("p") == "mine"

    async def test_a_withdrawn_car_takes_its_change_and_its_checks_with_it(self, yard, project):
        await line_up(yard, "abc")
        await yard.release("c")
        await yard.withdraw("b")
        assert yard.waiting() == ["a", "ac"]
        await yard.withdraw("a")
        assert [(yard.contents(each.commit), each.script) for each in yard.held] == [("c", "test -f c")]
        await yard.release()
        assert (project.landed(), yard.outcomes) == (["c"], {"c": "landed"})


@pytest.mark.parametrize(("script", "landed"), [("true", ["a", "c"]), ("false", ["b", "c"])])
async def test_a_conflict_counts_only_if_the_other_side_lands(yard, project, script, landed):
    await yard.deliver("a", script, {"a": "a\n", "README.md": "By a.\n"}, shared=("README.md",))
    await yard.deliver("b", None, {"b": "b\n", "README.md": "By b.\n"}, shared=("README.md",))
    await yard.deliver("c")
    assert (yard.waiting(), yard.outcomes) == (["a", "ac"], {})
    await yard.release()
    assert (project.landed(), project.read("README.md")) == (landed, f"By {landed[0]}.")
    if script == "true":
        assert evicted(yard) == {"b": Cause.INTEGRATION_CONFLICT}
        assert "README.md" in yard.outcomes["b"].detail


async def test_a_change_is_sent_back_unchecked_if_one_that_it_needs_fails(yard, project):
    await yard.deliver("a")
    await yard.deliver("b", "false")
    await yard.deliver("c", needs=("b",))
    await yard.deliver("d", needs=("c",))
    await yard.deliver("e", needs=("a",))
    await yard.release("b")
    assert yard.waiting() == ["a", "ae"]
    await yard.release()
    assert (project.landed(), yard.outcomes["c"], yard.outcomes["d"]) == (["a", "e"], SentBack(), SentBack())


async def test_a_persons_commit_that_fixes_a_failure_saves_the_child(yard, project):
    await yard.deliver("a", "test -f p")
    project.commit_to_batch({"p": "mine\n"})
    await yard.release()
    assert (yard.outcomes, len(yard.builds("a"))) == ({"a": "landed"}, 2)


async def test_a_rewritten_branch_stops_the_train_and_stays_as_it_is(yard, project):
    await line_up(yard, "ab")
    await yard.release("a")
    project.git("branch", "--force", BRANCH, yard.base)
    await yard.release("b")
    assert isinstance(yard.halt, LineageBroken)
    assert (project.git("rev-parse", BRANCH), yard.outcomes) == (yard.base, {"a": "landed"})


async def test_a_branch_that_is_checked_out_is_not_moved(yard, project, monkeypatch):
    monkeypatch.setattr("integration_guard.branch._CHECKOUT_GRACE", ())
    await yard.deliver("a")
    project.git("switch", "--quiet", BRANCH)
    await yard.release()
    assert isinstance(yard.halt, BranchCheckedOut)
    assert project.landed() == []


async def test_a_child_that_is_withdrawn_while_it_lands_hears_of_it_first(yard, project, monkeypatch):
    swapping, go_on, swap_ref = threading.Event(), threading.Event(), yard.repository.swap_ref

    def slow_swap(*args):
        swapping.set()
        go_on.wait()
        return swap_ref(*args)

    monkeypatch.setattr(yard.repository, "swap_ref", slow_swap)
    await yard.deliver("a")
    yard.nursery.start_soon(yard.release)
    try:
        await until(swapping.is_set)
        yard.nursery.start_soon(yard.withdraw, "a")
        await trio.testing.wait_all_tasks_blocked()
        assert yard.in_line == {"a"}
    finally:
        go_on.set()
    await until(lambda: not yard.in_line)
    landed = yard.notices[-1]
    assert (type(landed), landed.task_id, landed.commit) == (
        TaskLanded,
        "a",
        project.git("rev-parse", BRANCH),
    )


async def test_a_check_that_passes_the_second_time_lands_and_is_called_flaky(yard, project):
    await yard.deliver("a", project.shell("raised once || { raise once; false; }"))
    await yard.release()
    assert yard.outcomes == {"a": "landed"}
    assert [each.flaky for each in yard.notices if isinstance(each, CheckEnded)] == [True, False]
    [landing] = yard.repository.log(f"{yard.base}..{yard.branch.batch.ref}")
    # Records in the tree cannot be added to, so it is built and checked again, and they say why.
    assert len(verify(yard.repository, yard.branch.batch, landing).receipt.caveats.second_try) == 1


@pytest.mark.extended
async def test_others_land_without_a_check_that_is_broken_already_until_it_is_fixed(yard, project):
    await yard.deliver("a", "test ! -s p")
    await yard.release()
    theirs = project.commit_to_batch({"p": "mine\n"})
    await yard.deliver("b")
    assert CheckSuspended("test ! -s p", theirs) in yard.notices
    fixed = project.commit_to_batch({"p": ""})
    await yard.deliver("c", files={"c": "c\n", "p": "again\n"}, base=fixed, first_base=yard.base)
    assert (yard.halt, project.landed(), list(evicted(yard))) == (None, ["a", "b"], ["c"])


@pytest.mark.parametrize("yard", [['test ! -e "$FLAGS/outage"']], indirect=True)
async def test_a_check_that_the_world_broke_after_it_passed_on_the_head_blames_no_child(yard, project):
    await yard.deliver("a")
    await yard.release()
    project.raise_flag("outage")
    await yard.deliver("b")
    assert isinstance(yard.halt, BaseBroken)
    assert yard.outcomes == {"a": "landed"}


@pytest.mark.extended
async def test_a_check_that_is_broken_on_an_unproven_candidate_does_not_stop_the_batch(yard, project):
    await line_up(yard, "ab", a="false")
    await yard.release("b")
    await yard.release()
    assert (yard.halt, project.landed(), list(evicted(yard))) == (None, ["b"], ["a"])


async def test_a_superseded_check_is_retired_from_its_successors_candidate_on(yard, project):
    await yard.deliver("a", "test ! -f b")
    await yard.deliver("b", supersedes=("a",))
    await yard.deliver("c")
    await yard.release()
    assert project.landed() == ["a", "b", "c"]
    assert [yard.contents(commit) for commit, script in yard.ran if script == "test ! -f b"] == ["a"]
