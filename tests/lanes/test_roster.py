import pytest
import trio

from lanes.events import AgentName
from lanes.hosts.protocol import Ending, HostResult, HostUnavailable
from lanes.pause import Caller
from lanes.roster import Agent, Roster

MAIN, SPARE, LAST = AGENTS = tuple(
    Agent(AgentName(name), None, name) for name in ("executor", "fallback 1", "fallback 2")
)
DONE, DENIED = HostResult(Ending.DONE), HostResult(Ending.DENIED, "Not logged in.")


def limited(seconds=None):
    return HostResult(Ending.BUSY, "Session limit.", retry_after=seconds)


class Night:
    def __init__(self, agents=AGENTS, max_wait=1000):
        self.agents, self.notices = agents, []
        self.roster = Roster(max_wait, self.notices.append)

    def ends(self, agent, result):
        self.roster.on_result(self.agents, agent, result, Caller())

    async def next(self):
        """Who gets the next job, and how long that took."""
        began = trio.current_time()
        return await self.roster.wait_for(self.agents), round(trio.current_time() - began)


async def test_the_first_agent_that_is_not_limited_gets_the_job(autojump_clock):
    night = Night()
    night.ends(MAIN, limited(500))
    assert await night.next() == (SPARE, 0)
    night.ends(SPARE, limited(100))
    assert await night.next() == (LAST, 0)
    night.ends(LAST, limited(200))
    assert await night.next() == (SPARE, 100)
    await trio.sleep(400)
    assert await night.next() == (MAIN, 0)
    told = [(each.by, each.seconds, each.stand_in) for each in night.notices]
    assert told == [(MAIN.name, 500, SPARE.name), (SPARE.name, 100, LAST.name), (LAST.name, 200, None)]


@pytest.mark.parametrize(("result", "back_after"), [(limited(50_000), 50_000), (DENIED, 300)])
async def test_what_would_stop_the_batch_only_puts_one_agent_aside(autojump_clock, result, back_after):
    night = Night()
    for late_news in (result, result, DONE):
        night.ends(MAIN, late_news)
    await trio.sleep(back_after - 1)
    assert await night.next() == (SPARE, 0)
    await trio.sleep(2)
    assert (await night.next(), len(night.notices)) == ((MAIN, 0), 1)


async def test_the_batch_stops_when_no_agent_can_come_back_in_time_and_names_each_cause(autojump_clock):
    night = Night(AGENTS[:2])
    night.ends(MAIN, DENIED)
    with pytest.raises(HostUnavailable, match=r"executor: Not logged in.\nfallback 1: .* beyond --max-wait"):
        night.ends(SPARE, limited(50_000))


async def test_a_far_limit_is_waited_for_once_it_has_come_near(autojump_clock):
    night = Night(AGENTS[:2])
    night.ends(MAIN, limited(5000))
    await trio.sleep(4500)
    night.ends(SPARE, DENIED)
    night.ends(await night.roster.wait_for(night.agents), DENIED)
    assert await night.next() == (MAIN, 200)


@pytest.mark.parametrize("results", [(limited(), limited()), (DENIED, limited(40)), (limited(1500), DENIED)])
@pytest.mark.parametrize("job_seconds", [0, 400])
async def test_agents_that_never_get_through_do_not_take_turns_for_ever(autojump_clock, results, job_seconds):
    night = Night(AGENTS[:2])
    with pytest.raises(HostUnavailable):
        for _ in range(200):
            agent, _ = await night.next()
            await trio.sleep(job_seconds)
            night.ends(agent, results[AGENTS.index(agent)])


async def test_a_job_offers_its_slot_once_for_each_long_pause(autojump_clock):
    night, job = Night(AGENTS[:1]), Caller(task_id="a")
    night.ends(MAIN, limited(2))
    assert not night.roster.gives_way(job, night.agents)
    for _ in range(2):
        night.roster.on_result(night.agents, MAIN, limited(100), job)
        assert [night.roster.gives_way(job, night.agents) for _ in range(2)] == [True, False]
        assert night.roster.has_no_agent("a") and not night.roster.has_no_agent("b", [MAIN.key, SPARE.key])
        await night.next()
        assert not night.roster.has_no_agent("a")


async def test_one_program_in_two_roles_meets_one_limit_and_others_do_not(autojump_clock):
    night = Night()
    night.ends(MAIN, limited(500))
    same, other = (Agent(AgentName("reviewer"), None, key) for key in (MAIN.key, "another"))
    assert night.roster.first_free([same]) is None
    assert night.roster.first_free([other]) is other
