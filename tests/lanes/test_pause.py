import pytest
import trio

from lanes.hosts.protocol import Ending, HostUnavailable, Outcome
from lanes.pause import Pause

BUSY = Outcome(Ending.BUSY, "Rate limit.")


async def seconds_after(pause, *outcomes):
    started = trio.current_time()
    for outcome in outcomes:
        pause.heed(outcome)
    await pause.wait()
    return trio.current_time() - started


async def test_it_doubles_up_to_a_cap_and_starts_anew_after_a_success(autojump_clock):
    notices = []
    pause = Pause(21600, notices.append)
    waits = [await seconds_after(pause, BUSY) for _ in range(11)]
    assert waits == [each.seconds for each in notices] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert await seconds_after(pause, Outcome(Ending.DONE), BUSY) == 1


async def test_hosts_that_meet_the_same_limit_do_not_lengthen_it(autojump_clock):
    pause = Pause(100, lambda _: None)
    assert [await seconds_after(pause, BUSY, BUSY, BUSY) for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(("max_wait", "waits"), [(0, []), (10, [1, 2, 4, 3])])
async def test_it_waits_for_max_wait_and_no_longer(autojump_clock, max_wait, waits):
    pause = Pause(max_wait, lambda _: None)
    assert [await seconds_after(pause, BUSY) for _ in waits] == waits
    with pytest.raises(HostUnavailable, match=f"after {max_wait} s of waiting.\nRate limit."):
        pause.heed(BUSY)


async def test_a_failed_attempt_pauses_nothing_and_a_failed_login_stops_at_once(autojump_clock):
    pause = Pause(100, lambda _: None)
    assert await seconds_after(pause, Outcome(Ending.FAILED), Outcome(Ending.TIMED_OUT)) == 0
    with pytest.raises(HostUnavailable, match="Not logged in"):
        pause.heed(Outcome(Ending.DENIED, "Not logged in."))
