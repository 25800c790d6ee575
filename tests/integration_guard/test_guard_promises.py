"""The real guard in seeded random worlds, with no git, no processes and a mock clock.

A commit is the set of names that it holds, so the test knows the true result of every check on every commit.
"""

import itertools
import math
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import trio
import trio.testing

from integration_guard.audit import Audited
from integration_guard.candidate import Conflict, Merged
from integration_guard.change import Change
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.coverage_audit import coverage_faults
from integration_guard.merge_queue import MergeQueue
from kernel.audit import AuditRecord, Delivery, Receipt
from kernel.digest import digest
from kernel.evidence import Binding, CheckEvidence, FileChange, Snapshot, TreeEntry
from kernel.failure import Failure
from kernel.intent import Acceptance, Intent
from lanes.verdict import Verdict
from tests.support.yard import check

TASKS, PEOPLE = "abcdefghij", "PQ"
LINT = check("lint")


@dataclass
class World:
    """It is the guard's branch and its checker."""

    draw: random.Random
    policy = None
    breakers: dict = field(default_factory=dict)
    """For each check, the names that break it if all are there, unless its healer is too."""
    healers: dict = field(default_factory=dict)
    intents: dict = field(default_factory=dict)
    conflicts: set = field(default_factory=set)
    contents: dict = field(default_factory=lambda: {"base": frozenset()})
    built: dict = field(default_factory=dict)
    line: list = field(default_factory=lambda: ["base"])
    passes_seen: set = field(default_factory=set)
    flaked: set = field(default_factory=set)
    began_with: dict = field(default_factory=dict)
    rollups: int = 0

    def __post_init__(self):
        draw, self.numbers = self.draw, itertools.count()
        for name in (*TASKS, "lint"):
            names = TASKS if name == "lint" else TASKS + PEOPLE
            if draw.random() < 0.45:
                self.breakers[name] = set(draw.sample(names.replace(name, ""), draw.choice((1, 1, 2))))
                self.healers[name] = draw.choice(TASKS + PEOPLE) if name != "lint" else None
        share_with_inputs = draw.choice((0, 0.5, 1))
        for name in TASKS:
            reads = {name, *self.breakers.get(name, ()), self.healers.get(name, name)}
            own = replace(
                check(name), inputs=(*sorted(reads),) if draw.random() < share_with_inputs else None
            )
            supersedes = (draw.choice(TASKS.replace(name, "")),) if draw.random() < 0.1 else ()
            self.intents[name] = Intent(name, name, (name,), (Acceptance("A", own),), supersedes=supersedes)
        self.conflicts = set(draw.sample(TASKS, 2)) if draw.random() < 0.3 else {"nothing"}

    def is_true(self, name, files):
        is_broken = self.breakers.get(name, {"nothing"}) <= files and self.healers.get(name) not in files
        return (name == "lint" or name in files) and not is_broken

    def retired(self, files):
        return {each for name in files & set(TASKS) for each in self.intents[name].supersedes}

    def add(self, parent, name):
        commit = f"{name}{next(self.numbers)}"
        self.contents[commit] = self.contents[parent] | {name}
        return commit

    def delivery(self, name, base):
        intent, changes = self.intents[name], (FileChange(name, None, TreeEntry(0, name)),)
        snapshot = Snapshot(base, self.add(base, name), "tree", changes)
        checks = tuple(map(digest, intent.descriptors))
        qa = CheckEvidence(Binding.of(intent, snapshot), checks)
        record = AuditRecord(name, intent.hash, intent.scope, checks, intent.risk, 1, base, "", changes, qa)
        self.began_with[name] = self.contents[base]
        return Delivery(intent, snapshot, record, base)

    async def check(self, commit, descriptor, log):
        await trio.sleep(self.draw.uniform(0, 1))
        run = commit, digest(descriptor)
        if run not in self.flaked and "again" not in log.name and self.draw.random() < 0.05:
            self.flaked.add(run)
            return Verdict(False, "Flaky.")
        if passed := self.is_true(str(descriptor), self.contents[commit]):
            self.passes_seen.add(run)
        return Verdict(passed, f"{descriptor} fails.")

    async def merge(self, delivery, parent):
        await self.wait_until_free()
        if self.conflicts <= self.contents[parent] | {delivery.task_id}:
            return Conflict((delivery.task_id,))
        return Merged(parent, "tree", delivery.snapshot.changes)

    async def commit(self, delivery, merged, checks, coverage, caveats):
        await self.wait_until_free()
        commit = self.add(merged.parent, delivery.task_id)
        proof = Receipt("b", "slug", "base", merged.parent, "", tuple(map(digest, checks)), coverage=coverage)
        self.built[commit] = Audited(commit, delivery.audit, proof)
        return commit

    def add_caveats(self, commit, caveats):
        return self.draw.random() < 0.5  # As with records on their branch, or in the tree.

    async def wait_until_free(self):
        await trio.sleep(self.draw.uniform(0, 0.1))

    async def moved_to(self, head):
        return self.line[-1] if self.line[-1] != head else None

    async def fast_forward(self, head, commit):
        await self.wait_until_free()
        if self.line[-1] != head:
            return False
        landings = [self.built[commit]]
        while landings[0].receipt.parent != head:
            landings.insert(0, self.built[landings[0].receipt.parent])
        self.judge_move(self.contents[head], self.contents[commit], landings)
        self.line += [each.commit for each in landings]
        self.rollups += len(landings) > 1
        return True

    def judge_move(self, old, new, landings):
        retired = self.retired(new)
        for landing in landings:
            name, files = landing.record.task_id, self.contents[landing.commit]
            assert name not in old, "it landed twice"
            assert self.is_true("lint", files) and (name in retired or self.is_true(name, files))
            assert {(landing.commit, each) for each in landing.receipt.rechecked} <= self.passes_seen
            declared = {each for each in files & set(TASKS) if self.intents[each].descriptors[0].inputs}
            for owed in ((files - self.began_with[name]) | declared) & set(TASKS) - retired:
                was_broken = owed in old and not self.is_true(owed, old)
                assert self.is_true(owed, new) or was_broken, f"the branch fails the check of {owed}"
        assert coverage_faults(landings) == {}
        for end in range(1, len(landings)):
            assert coverage_faults(landings[:end]), "a rollup that is cut short must show"

    def judge_eviction(self, name, head):
        before = self.contents[head]
        after = before | {name}
        broken = [
            each
            for each in {*TASKS, "lint"} - self.retired(after)
            if not self.is_true(each, after) and (each == name or self.is_true(each, before))
        ]
        assert broken or self.conflicts <= after, f"{name} was blamed, and breaks nothing"


async def run_once(world, waiting, *, rolls_up):
    """One run, from what the branch holds, until nothing waits."""
    selector = CheckSelector("base", [LINT])
    for commit in world.line[1:]:
        selector.advance(commit, world.intents[commit[0]] if commit in world.built else None)
    runner = CheckRunner(world, Path("logs"), lambda _: None)

    async def record(*events):
        """The world's line is all that a later run starts from."""

    guard = MergeQueue(world, selector, runner, lambda _: None, record, rolls_up=rolls_up)

    async def work(name):
        if not waiting[name]:
            await trio.sleep(world.draw.choice((0, 4, 8)))
            waiting[name] = world.delivery(name, await guard.head())
            with guard.expecting():
                await trio.sleep(world.draw.uniform(0, 2))
        skipped_after = world.draw.uniform(0, 3) if world.draw.random() < 0.1 else math.inf
        with trio.fail_after(300), trio.move_on_after(skipped_after):
            if isinstance(await guard.outcome(guard.submit(Change(name, waiting[name]))), Failure):
                world.judge_eviction(name, selector.head)
        del waiting[name]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(guard.run)
        async with trio.open_nursery() as tasks:
            for name in [each for each in waiting if each not in world.contents[world.line[-1]]]:
                tasks.start_soon(work, name)
        nursery.cancel_scope.cancel()


async def live(world, *, rolls_up):
    async def commit_as(person):
        await trio.sleep(world.draw.uniform(0, 15))
        world.line.append(world.add(world.line[-1], person))

    waiting = dict.fromkeys(TASKS)
    async with trio.open_nursery() as nursery:
        for person in PEOPLE:
            nursery.start_soon(commit_as, person)
        with trio.move_on_after(world.draw.uniform(0, 20)):  # A kill.
            await run_once(world, waiting, rolls_up=rolls_up)
        await run_once(world, waiting, rolls_up=rolls_up)


@pytest.mark.parametrize(("rolls_up", "seeds"), [(True, range(50)), (False, range(5))])
def test_the_branch_passes_all_that_it_owes_and_only_culprits_are_blamed(rolls_up, seeds):
    rollups = 0
    for seed in seeds:
        world = World(random.Random(seed))
        print(f"seed {seed}")
        clock = trio.testing.MockClock(autojump_threshold=0)
        trio.run(lambda: live(world, rolls_up=rolls_up), clock=clock)  # noqa: B023
        rollups += world.rollups
    assert (rollups > len(seeds) / 2) if rolls_up else (rollups == 0)
