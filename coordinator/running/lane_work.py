"""A task's attempts in its lane: all of a run that needs a worktree or an agent."""

import errno
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import trio

from coordinator.batch.layout import scratch_folder
from coordinator.batch.state import Child
from coordinator.preparation.hosts import executor_keys, task_hosts
from coordinator.running.briefing import briefing_for
from coordinator.running.lane_allocation import LaneAllocator
from coordinator.settings import Settings
from integration_guard.merge_queue import MergeQueue
from kernel import events
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor
from kernel.record import TaskRecord
from lanes.attempts import Attempts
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

    async def work(self, child: Child, store: Recorder, base: str) -> None:
        """Make attempts until the task settles or parks, its lane is to be moved, or it has no agent."""

    def can_provide(self, record: TaskRecord) -> bool:
        """Return whether the task has a lane, or can get one without the external steward."""

    async def request(self, records: Iterable[TaskRecord], head: str) -> None:
        """Ask the external steward for the lanes that these tasks lack."""

    async def has_lost_files(self, child: Child, record: TaskRecord) -> bool:
        """Return whether the task's lane has gone, and git has pruned its files."""

    def without_agent(self, records: Iterable[TaskRecord]) -> set[str]:
        """Return the tasks whose next attempt could only wait for a limit to lift."""


@dataclass
class LaneWork(LaneAllocator):
    settings: Settings
    context: Context
    queue: MergeQueue
    roster: Roster
    checkers: Checkers

    async def work(self, child: Child, store: Recorder, base: str) -> None:
        journal, context, cause = self.journal, self.context, Cause.SETUP_FAILED
        state = journal.state
        if failure := too_many_parts(store.record, state.policy, state.rest_before(child.task)):
            await store.apply(events.Parked(failure))
            return
        hosts = task_hosts(self.settings, child.task, context.env, self.roster, journal.append)
        hosts = replace(
            hosts, briefing=partial(briefing_for, child.task, state, journal.layout, context.repository)
        )
        journal.append(StepEntered(child.task.id, Step.PROVISION, store.record.attempts))
        async with context.port_ranges.reserve() as reservation:
            try:
                place = await self.place_of(child, has_files=store.record.snapshot is not None)
                lane = await Lane.open(context, reservation, place, store, state.policy, state.batch_id, base)
                cause, folder = Cause.HOST_FAILED, journal.layout.task_folder(child.task.id)
                scratch = scratch_folder(self.folder)
                await Attempts(
                    lane, hosts, folder, scratch, self.checkers, self._other_checks, self._passes_again
                ).run()
            except (GitError, OSError) as error:
                context.repository.require_in_place()
                if isinstance(error, OSError) and error.errno not in _LANE_ERRORS:
                    raise
                await trio.lowlevel.checkpoint()  # A signal that stops the batch may have ended git too.
                await store.apply(events.Parked(Failure(cause, f"Its lane cannot be used: {error}")))

    def without_agent(self, records: Iterable[TaskRecord]) -> set[str]:
        def has_none(record: TaskRecord) -> bool:
            task = self.journal.state.children[record.intent.task_id].task
            is_new = not (record.attempts or record.as_is)
            return self.roster.has_no_agent(task.id, executor_keys(self.settings, task) if is_new else ())

        return {r.intent.task_id for r in records if has_none(r)} if self.roster.has_pause else set()

    def _other_checks(self, record: TaskRecord) -> tuple[Descriptor, ...]:
        return self.queue.selector.checks_on(record.files.base, record.intent, record.files.paths)

    async def _passes_again(self, record: TaskRecord, check: Descriptor) -> bool:
        """Return whether a failed check passes after all. Only one that others share is tried again."""
        return self.queue.selector.is_shared(check) and await self.queue.check_runner.passes_again(
            record.files.commit, check, record.intent.task_id, record.files.paths
        )
