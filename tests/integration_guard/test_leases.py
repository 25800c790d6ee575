"""On trio's mock clock, so that the seconds here are exact."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock, wait_all_tasks_blocked

from integration_guard.leases import Leases

MOVE = 1


class Shop:
    def __init__(self, size):
        self.leases, self.moves, self.starts, self.busy, self.most = Leases(size), 0, [], set(), 0

    async def check(self, commit, seconds, times=1):
        for _ in range(times):
            async with self.leases.borrow(commit) as slot:
                assert slot not in self.busy
                self.busy.add(slot)
                self.most = max(self.most, len(self.busy))
                self.starts.append(commit)
                try:
                    self.moves += slot.had_to_move
                    await trio.sleep(MOVE * slot.had_to_move)
                    self.leases.arrived(slot)
                    await trio.sleep(seconds)
                finally:
                    self.busy.remove(slot)

    async def run(self, *checks):
        """Asked for in this order. Returns how long they took."""
        began = trio.current_time()
        async with trio.open_nursery() as nursery:
            for each in checks:
                nursery.start_soon(self.check, *each)
                await wait_all_tasks_blocked()
        return trio.current_time() - began


async def test_the_head_of_the_train_is_served_first_and_so_is_its_rerun(autojump_clock):
    shop = Shop(1)
    await shop.run(("a", 10, 2), ("b", 10), ("c", 10), ("b", 10), ("a", 10))
    assert "".join(shop.starts) == "aaabbc"


async def test_slow_checks_spread_over_all_checkouts(autojump_clock):
    shop = Shop(4)
    await shop.run(("old", 60))
    assert await shop.run(*[("a", 60)] * 4) == MOVE + 60


async def test_quick_checks_share_one_checkout_for_each_commit(autojump_clock):
    shop = Shop(4)
    await shop.run(("old", 0.1))
    await shop.run(*[("a", 0.1)] * 4, *[("b", 0.1)] * 4)
    assert shop.moves == 3


async def test_one_slow_moment_does_not_spread_quick_checks(autojump_clock):
    shop = Shop(4)
    await shop.run(("old", 0.1, 4))
    await shop.run(("old", 2))
    await shop.run(*[("a", 0.1)] * 4)
    assert shop.moves == 2


async def test_slow_checks_after_a_quick_one_lose_no_more_than_two_moves(autojump_clock):
    shop = Shop(4)
    await shop.run(("old", 0.1))
    assert await shop.run(*[("a", 60)] * 4) == pytest.approx(3 * MOVE + 60)


async def test_a_long_line_of_quick_checks_spreads_too(autojump_clock):
    shop = Shop(4)
    await shop.run(("old", 0.1))
    await shop.run(*[("a", 0.1)] * 100)
    assert shop.most == 4


jobs = st.tuples(st.sampled_from("abc"), st.sampled_from([0, 0.1, 5]), st.sampled_from([0.5, 3, 1e6]))


@pytest.mark.extended
@given(st.integers(1, 4), st.lists(jobs, max_size=12))
def test_the_limit_holds_and_nobody_waits_for_ever_whoever_gives_up(size, checks):
    async def main():
        shop, finished = Shop(size), []

        async def check(commit, seconds, patience):
            with trio.move_on_after(patience):
                await shop.check(commit, seconds, times=2)
                finished.append(patience)

        async with trio.open_nursery() as nursery:
            for each in checks:
                nursery.start_soon(check, *each)
        assert shop.most <= size
        assert finished.count(1e6) == sum(patience == 1e6 for *_, patience in checks)

    trio.run(main, clock=MockClock(autojump_threshold=0))
