"""A task's attempts in its lane: all of a run that needs a worktree or an agent."""

import errno
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import trio

from coordinator.batch.events import Warned
from coordinator.batch.layout import scratch_folder
from coordinator.batch.state import BatchTask
from coordinator.preparation.hosts import executor_keys, task_hosts
from coordinator.running.briefing import briefing_for
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.lane_allocation import LaneAllocator
from coordinator.settings import Settings
from integration_guard.drafts import Drafts
from integration_guard.merge_queue import MergeQueue
from kernel import events
from kernel.failure import Cause, Failure
from kernel.record import Phase, TaskRecord
from lanes.attempts import Attempts, Slot
from lanes.events import Step, StepEntered
from lanes.git.errors import GitError
from lanes.lane import Lane, Recorder
from lanes.objections import too_many_parts
from lanes.roster import Roster
from lanes.verdict import Checkers
from lanes.workspaces.context import Context

# What an agent can do to its own lane. Any other error of the system would hit the next task too.
_LANE_ERRORS = (
    *(errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.EISDIR),
    *(errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP),
)


class Lanes(Protocol):
    """What the batch loop needs of worktrees and agents. A simulation brings its own."""

    async def work(self, task: BatchTask, store: Recorder, base: str, slot: Slot) -> None:
        """Make attempts until the task settles or parks, its lane is to be moved, or it has to wait.

        It waits for an agent, for a slot, or for what it has run ahead of.
        """

    def can_provide(self, record: TaskRecord) -> bool:
        """Return whether the task has a lane, or can get one without the external steward."""

    async def request(self, records: Iterable[TaskRecord], head: str) -> None:
        """Ask the external steward for the lanes that these tasks lack."""

    async def has_lost_files(self, task: BatchTask, record: TaskRecord) -> bool:
        """Return whether the task's lane has gone, and git has pruned its files."""

    def without_agent(self, records: Iterable[TaskRecord]) -> set[str]:
        """Return the tasks whose next attempt could only wait for a limit to lift."""


@dataclass
class LaneWork:
    allocator: LaneAllocator
    journal: JournalWriter
    settings: Settings
    context: Context
    queue: MergeQueue
    roster: Roster
    checkers: Checkers

    def __post_init__(self) -> None:
        self._drafts, self._reviews = Drafts(self.queue), trio.CapacityLimiter(self.settings.max_parallel)

    async def work(self, task: BatchTask, store: Recorder, base: str, slot: Slot) -> None:
        journal, context, cause = self.journal, self.context, Cause.SETUP_FAILED
        state = journal.state
        if failure := too_many_parts(store.record, state.policy, state.rest_before(task.planned)):
            await store.apply(events.Parked(failure))
            return
        hosts = task_hosts(self.settings, task.planned, context.env, self.roster, journal.append)
        hosts = replace(
            hosts, briefing=partial(briefing_for, task.planned, state, journal.layout, context.repository)
        )
        journal.append(StepEntered(task.id, Step.PROVISION, store.record.attempts))
        async with context.port_ranges.reserve() as reservation:
            try:
                place = await self.allocator.place_of(task, has_files=store.record.snapshot is not None)
                parts = context, reservation, place, store, state.policy, state.batch_id, base
                lane = await Lane.open(*parts, warn=lambda text: journal.append(Warned(text)))
                cause, folder = Cause.HOST_FAILED, journal.layout.task_folder(task.id)
                scratch = scratch_folder(self.allocator.folder)
                shared = self.checkers, self._drafts, slot, self._reviews
                await Attempts(lane, hosts, folder, scratch, *shared).run()
            except (GitError, OSError) as error:
                context.repository.require_in_place()
                if isinstance(error, OSError) and error.errno not in _LANE_ERRORS:
                    raise
                await trio.lowlevel.checkpoint()  # A signal that stops the batch may have ended git too.
                failure, record = Failure(cause, f"Its lane cannot be used: {error}"), store.record
                may_be_others = record.is_ahead and record.phase is not Phase.PARKED
                await store.apply(events.Failed(failure, 1) if may_be_others else events.Parked(failure))

    def can_provide(self, record: TaskRecord) -> bool:
        return self.allocator.can_provide(record)

    async def request(self, records: Iterable[TaskRecord], head: str) -> None:
        await self.allocator.request(records, head)

    async def has_lost_files(self, task: BatchTask, record: TaskRecord) -> bool:
        return await self.allocator.has_lost_files(task, record)

    def without_agent(self, records: Iterable[TaskRecord]) -> set[str]:
        def has_none(record: TaskRecord) -> bool:
            task = self.journal.state.tasks[record.intent.task_id].planned
            is_new = not (record.attempts or record.as_is)
            return self.roster.has_no_agent(task.id, executor_keys(self.settings, task) if is_new else ())

        return {r.intent.task_id for r in records if has_none(r)} if self.roster.has_pause else set()
