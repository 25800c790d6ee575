"""The journal, the stores and the runner's parts, with a simulated world in place of the disk and git."""

import itertools
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace

from coordinator.batch import events
from coordinator.batch.state import BatchState
from coordinator.batch.tasks import copy_for_views
from coordinator.plan import Plan
from coordinator.running.replay import Replay
from coordinator.running.rewinder import Rewinder, follow_line, news_for
from coordinator.running.task_runner import TaskRunner
from integration_guard.events import ChildLanded
from kernel.eventlog import Entry
from kernel.record import InvalidTransition, apply


class MemoryJournal:
    def __init__(self):
        self.state, self.listeners, self._serials = BatchState(), [], itertools.count(1)
        self.layout = SimpleNamespace(slug="work", branch="imm-batch/work")

    def append(self, *news):
        for entry in [Entry(next(self._serials), 0, event) for event in news]:
            self.state.apply(entry)
            for listener in self.listeners:
                listener(entry, self.state)

    async def flush(self):
        """No other process writes to it."""


def batch_of(tasks, policy):
    journal = MemoryJournal()
    journal.append(events.PlanAuthorized(Plan("work", "", tuple(tasks)), "", policy=policy))
    return journal.state


@dataclass
class MemoryStore:
    stored: dict
    task_id: str
    on_change: object

    @property
    def record(self):
        return self.stored[self.task_id]

    async def apply(self, *changes):
        self.write(*changes)

    def write(self, *changes):
        before = self.record
        self.stored[self.task_id] = reduce(apply, changes, before)
        self.on_change(before, changes, self.record)


class NoLanes:
    def can_provide(self, record):
        return True

    async def has_lost_files(self, child, record):
        return False


class SimulatedTaskRunner(TaskRunner):
    """Its `context` is the world."""

    async def read_records(self):
        self.records.update(self.context.stored)
        for task_id, child in self.journal.state.children.items():
            if not child.commit:
                self.journal.append(*copy_for_views(child, (), self.records[task_id], self._policy))

    async def read_record(self, task_id):
        self.records[task_id] = self.context.stored[task_id]

    @asynccontextmanager
    async def open_store(self, child):
        decisions = self.context.decisions[child.task.id]
        try:
            yield MemoryStore(self.context.stored, child.task.id, self._on_change)
        except InvalidTransition:
            if decisions == self.context.decisions[child.task.id]:
                raise

    async def run(self, child):
        with self.context.slot_of(child.task.id):
            await super().run(child)

    async def _work(self, child, store):
        await self.context.work(store)


class SimulatedRewinder(Rewinder):
    """Its `repository` is the world. People's commits are left behind, since here they change no file."""

    async def _prepare(self, state):
        world, line = self.repository, state.line
        await world.git()
        base = next((each.onto for each in reversed(state.rebuilds) if each.onto), state.base_head)
        stays = [
            base == state.base_head and getattr(step, "task_id", "") not in state.leaving for step in line
        ]
        kept = [*stays, False].index(False)
        while kept and getattr(line[kept - 1], "is_inside_rollup", False):
            kept -= 1
        old = [
            world.old_commit(step) for step in line[kept:] if isinstance(step, ChildLanded)
        ] + state.reopened
        for each in old:
            news = news_for(world.stored[each.task_id], each, state, lambda each=each: world.reopening(each))
            world.stored[each.task_id] = reduce(apply, news, world.stored[each.task_id])
        head = line[kept - 1].commit if kept else base
        return events.RewindStarted(state.head, head, base, None, len(state.rebuilds), kept, (), tuple(old))

    async def _move_branch(self, rewind):
        return await self.repository.rewind(rewind.old_head, rewind.head)

    async def _policy_at_base(self):
        return self.journal.state.policy

    async def record(self, event):
        self.journal.append(event)
        follow_line(self.selector, self.journal.state)


class SimulatedReplay(Replay):
    async def _changes_nothing(self, store, old):
        return False

    async def _old_delivery(self, record, head):
        return await self.tasks.context.old_delivery(record, head)
