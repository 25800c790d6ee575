"""Random plans, faults, people, stops and orders of finishing. The assertions are in the `World`."""

import os
import random
from unittest import mock

import pytest
import trio

from coordinator.settings import Settings
from tests.support.simulation import FINAL, LINT, Job, World

IDS = "abcde"
DEEDS = ("commit", "land", "sync", "sync", "drop", "revise", "skip", "retry", "retry", "tell", "take", "stop")
STEPS, MOST_STEPS = 50, 3000
"""People act during the first. No plan here needs the second, so a run that does goes round in circles."""


def random_world(project, draw):
    jobs = []
    for place, task_id in enumerate(IDS[: draw.randint(3, len(IDS))]):
        after = (draw.choice(IDS[:place]),) if place and draw.random() < 0.45 else ()
        breaks = (draw.choice([*IDS, LINT, FINAL, FINAL]),) if draw.random() < 0.3 else ()
        jobs.append(Job(task_id, after, breaks, draw.random() < 0.5, draw.random() < 0.35))
    settings = Settings(
        max_parallel=draw.choice([1, 2, 4, 4]),
        run_ahead=draw.random() < 0.6,
        max_children=draw.choice([None, None, None, 2]),
        escalation=[{"host_command": "stronger"}] * (draw.random() < 0.3),
        recheck=draw.choice([*["affected"] * 4, "all", "rollup"]),
        **({"overlap": "merge"} if draw.random() < 0.4 else {}),
    )
    return World(project, jobs, settings)


async def live(world, draw):
    async with trio.open_nursery() as nursery:
        running = trio.Lock()

        async def run(task_status):
            async with running:
                world.ending = None
                task_status.started()
                await world.run()

        await nursery.start(run)
        for step in range(MOST_STEPS):
            await world.settle()
            is_eventful = step < STEPS
            if step == STEPS and world.is_main_red:
                world.act("sync", "a", False)
            if is_eventful and (world.ending or draw.random() < 0.2):
                if world.gates and draw.random() < 0.5:  # So that the deed may cross with what follows.
                    draw.choice(world.gates).opened.set()
                    await trio.sleep(draw.random() / 50)
                deed = draw.choice(DEEDS)
                if deed == "stop":
                    world.stop()
                else:
                    world.act(deed, draw.choice(list(world.jobs)), draw.random() < 0.15)
                if deed == "stop" or world.ending:
                    await nursery.start(run)
                world.assert_the_branch_moved_as_promised()
            elif world.gates:
                gate = draw.choice(world.gates)
                gate.goes_wrong = is_eventful and draw.random() < 0.05
                gate.opened.set()
            elif world.ending:
                break
        else:
            pytest.fail("the run does not end")
    # One more run serves whatever a person asked for just as the last was ending.
    world.settings = world.settings.model_copy(update={"max_children": None})
    async with trio.open_nursery() as nursery:
        await nursery.start(run)
        while await world.settle() or not world.ending:
            world.gates[0].opened.set()


SEEDS = [
    *range(4),
    *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(4, 30)),
    *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(30, 300)),
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sample(plain=1, extended=4)
async def test_the_promises_hold_in_any_order_of_events(project, seed):
    with mock.patch.dict(os.environ, project.env, clear=True):
        draw = random.Random(seed)
        world = random_world(project, draw)
        try:
            await live(world, draw)
            world.assert_the_branch_moved_as_promised()
            world.assert_the_ending_is_true()
        finally:
            print(world.jobs, world.settings.given(), world.log, world.ending, world.states, sep="\n")
