"""Random plans, faults, people and orders of finishing. Most of the assertions are in the `World`."""

import queue
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from trio.testing import wait_all_tasks_blocked

from coordinator.batch.state import DONE, ChildState
from coordinator.batch.tasks import states_of
from coordinator.refusal import Reason, State
from integration_guard.errors import BaseBroken
from kernel.events import Verb
from tests.support.simulation import LINT, Job, World

IDS = "abcdef"
MOST_GATES = 3000
"""Far more than any plan here needs, so that a run which goes round in circles is told from a long one."""

places = st.integers(0, 30)
rarely = st.sampled_from([False, False, False, True])
breakage = st.one_of(st.just(frozenset()), st.frozensets(st.sampled_from([*IDS, LINT]), max_size=3))


@st.composite
def plans(draw):
    jobs = []
    for place, task_id in enumerate(IDS[: draw(st.integers(3, len(IDS)))]):
        after = (IDS[draw(st.integers(0, place - 1))],) if place and draw(rarely) else ()
        folder = draw(st.sampled_from([task_id, task_id, task_id, "x", "x/y", "x/z"]))
        supersedes = after if draw(rarely) else ()
        growth, is_hot = draw(st.sampled_from([None, None, "x", "y"])), draw(st.booleans())
        faults = draw(breakage), draw(st.booleans()), draw(rarely)
        jobs.append(Job(task_id, folder, after, supersedes, *faults, growth, is_hot))
    return jobs


class Batch(RuleBasedStateMachine):
    """Hypothesis cannot await, so trio runs in a thread, and is at rest whenever a rule has returned."""

    world = None

    @initialize(
        jobs=plans(),
        slots=st.sampled_from([4, 6, 2, 1]),
        recheck_all=rarely,
        slow_git=st.booleans(),
        overlap=st.booleans(),
        rolls_up=st.booleans(),
        rungs=st.integers(0, 2),
    )
    def start(self, **choices):
        self.actions, self.done, self.thread = queue.SimpleQueue(), queue.SimpleQueue(), ThreadPoolExecutor(1)
        self.life = self.thread.submit(trio.run, self._live, choices)
        self.life.add_done_callback(self.done.put)
        self._wait()

    @rule(place=places, goes_wrong=rarely)
    def one_thing_ends(self, place, goes_wrong):
        self._open(place, goes_wrong)

    @rule(order=st.lists(places, min_size=2, max_size=6))
    def several_things_end(self, order):
        for place in order:
            self._open(place)

    @rule(first=places, second=places)
    def two_things_end_in_one_instant(self, first, second):
        if gates := list(self.world.gates):
            self._do(lambda: [gates[place % len(gates)].opened.set() for place in (first, second)])

    @rule()
    def all_agents_deliver(self):
        while agents := [place for place, gate in enumerate(self.world.gates) if gate.kind == "agent"]:
            self._open(agents[0])

    @rule(deed=st.sampled_from(["commit", "skip", "retry"]), place=places, breaks=breakage, harms=rarely)
    def a_person_acts(self, deed, place, breaks, harms):
        world = self.world
        task_id = IDS[place % len(world.jobs)]
        if deed == "commit":
            self._act(lambda: world.commit_as_a_person(breaks if harms else frozenset()))
        else:
            self._act(partial(world.decide, task_id, Verb(deed)))

    @rule(deeds=st.lists(st.sampled_from(["tell", "take", "as-is", "wait"]), max_size=4), place=places)
    def a_person_steps_in(self, deeds, place):
        task_id = IDS[place % len(self.world.jobs)]
        for deed in deeds:
            if deed == "wait":
                self._open(place)
            else:
                verb = Verb.RETRY if deed == "as-is" else Verb(deed)
                self._act(partial(self.world.decide, task_id, verb, as_is=deed == "as-is"))

    @rule(deed=st.sampled_from(["sync", "drop", "revise"]), place=places, first=st.integers(0, 2))
    def a_person_asks_for_a_rebuild(self, deed, place, first):
        """Once `first` children have landed, if they soon do."""
        world = self.world
        for _ in range(40):
            if len(world.commits[world.tip].tasks) < first:
                self._open(0)
        landed = world.commits[world.tip].tasks or IDS[:1]
        self._act(partial(world.ask_for_rebuild, deed, landed[place % len(landed)]))

    @precondition(lambda self: self.world.slow_git)
    @rule(is_late=st.booleans())
    def a_child_is_skipped_as_it_lands(self, is_late):
        """A landing has two steps, and can be called back only in the first."""
        for _ in range(20):
            kinds = [gate.kind for gate in self.world.gates]
            if not (self.world.in_line and "landing" in kinds):
                self._open(0)
            elif is_late:
                is_late = False
                self._open(kinds.index("landing"))
            else:
                self._act(partial(self.world.decide, self.world.in_line[0], Verb.SKIP))
                return

    @invariant()
    def it_has_ended_or_waits_for_something(self):
        assert self.world.ending or self.world.gates, "the run hangs"

    def teardown(self):
        if self.world is None:
            return
        try:
            if not self.life.done():
                self._finish()
        finally:
            self.actions.put(None)
            self.thread.shutdown()

    def _finish(self):
        world = self.world
        for _ in range(MOST_GATES):
            if not world.gates:
                break
            self._open(0)
        assert world.ending, "the run does not end"
        shown_states, head = world.journal.state.shown_states(), world.commits[world.journal.state.head]
        assert {i for i, each in shown_states.items() if each is ChildState.COMMITTED} == set(head.tasks)
        assert shown_states == states_of(world.journal.state, world.stored), "the views' copy is wrong"
        assert head.tasks == world.commits[world.tip].tasks
        for task_id in world.tried_by.keys() - world.by_hand:
            if shown_states[task_id] is ChildState.NEEDS_HUMAN:
                assert world.rungs in world.tried_by[task_id], "it was parked before the last agent had it"
        if world.ending is BaseBroken:
            return
        assert set(shown_states.values()) <= {*DONE, ChildState.NEEDS_HUMAN, ChildState.SKIPPED_BLOCKED}
        assert (world.journal.state.head, world.journal.state.rebuilds) == (world.tip, ())
        if not all(map(head.passes, world.live_checks(world.tip))):
            assert world.ending.reason is Reason.FINAL_CHECK_FAILED
        else:
            is_complete = set(shown_states.values()) <= set(DONE)
            assert world.ending.state is (State.COMPLETED if is_complete else State.NEEDS_HUMAN)

    def _open(self, place, goes_wrong=False):
        if gates := self.world.gates:
            gate = gates[place % len(gates)]
            gate.goes_wrong = goes_wrong
            self._do(gate.opened.set)

    def _act(self, deed):
        self._do(lambda: self.world.is_ending or deed())

    def _do(self, action):
        if not self.world.ending:
            self.actions.put(action)
            self._wait()

    def _wait(self):
        if ended := self.done.get():
            ended.result()

    async def _live(self, choices):
        self.world = World(**choices)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.world.run_batch)
            while True:
                await wait_all_tasks_blocked()
                self.done.put(None)
                if (action := self.actions.get()) is None:
                    break
                action()
            for gate in self.world.gates:
                gate.opened.set()
            nursery.cancel_scope.cancel()


@pytest.mark.parametrize("examples", [100, pytest.param(700, marks=pytest.mark.thorough)])
def test_the_promises_hold_in_any_order_of_events(examples):
    run_state_machine_as_test(Batch, settings=settings(max_examples=examples, stateful_step_count=30))
