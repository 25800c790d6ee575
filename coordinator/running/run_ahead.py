"""`run_ahead`: starting an agent on files that are still being checked.

Only the agent runs ahead. Its files are judged once its dependencies have landed, and on top of those.
"""

from dataclasses import dataclass, field

from trio.to_thread import run_sync

from coordinator.running.journal_writer import JournalWriter
from coordinator.running.records import Records
from coordinator.settings import Settings
from integration_guard.merge_queue import MergeQueue
from integration_guard.ticks import with_ticks
from kernel import events
from kernel.failure import Cause
from kernel.record import Phase, TaskRecord, apply, or_escalated
from lanes.commit_message import BATCH_TRAILER
from lanes.lane import Recorder
from lanes.objections import unapproved_risk
from lanes.snapshots import merge_into_batch


@dataclass
class RunAhead:
    journal: JournalWriter
    settings: Settings
    records: Records
    queue: MergeQueue
    _offered: dict[str, TaskRecord] = field(default_factory=dict)
    """Each task's record from when its agent had finished, and its files had passed inspection."""
    _conflicting: dict[str, list[str]] = field(default_factory=dict)
    """By task, the commits of its dependencies that could not be merged for it."""

    @property
    def is_on(self) -> bool:
        state = self.journal.state
        return self.settings.run_ahead and not (state.has_open_rebuild or state.fixer)

    def offer(self, record: TaskRecord) -> None:
        """Let the tasks that depend on this one start on its files."""
        self._offered[record.intent.task_id] = record

    def unchecked(self) -> set[str]:
        """Return the tasks on whose files others may start. All that these need has landed."""
        tasks = self.journal.state.tasks
        self._offered = {
            name: record for name, record in self._offered.items() if self._is_current(name, record)
        }
        return {
            name
            for name in self._offered
            if self.is_on and not self._offered[name].rest  # Its dependents will wait for its last part.
            if all(tasks[need].commit for need in tasks[name].blocked_by)
        }

    def may_run_ahead(self, task_id: str) -> bool:
        """Return whether an agent is next for this task, with no failure to repair and no person to ask."""
        record = self.records[task_id]
        is_fresh = record.phase is Phase.WORKING and not (record.failure or record.failure_ahead)
        return (
            is_fresh
            and not (record.exclusive or record.intent.manual)
            and not unapproved_risk(record, self.journal.state.policy)
            and self._conflicting.get(task_id) != [need.files.commit for need in self._needs_of(task_id)]
        )

    async def begin(self, store: Recorder) -> str | None:
        """Start the task. Returns the head with its dependencies' files, or None if it must wait."""
        task_id, head = store.record.intent.task_id, await self.queue.head()
        tasks, needs = self.journal.state.tasks, self._needs_of(task_id)
        missing = [need for need in tasks[task_id].blocked_by if not tasks[need].commit]
        if len(needs) < len(missing) or store.record.phase is not Phase.WORKING:
            return None
        if not (base := await run_sync(self._merged, head, needs)):
            self._conflicting[task_id] = [need.files.commit for need in needs]
            return None
        moving = [events.Outdated()] if store.record.snapshot and store.record.files.base != base else []
        await store.apply(*moving, events.Started(head, tuple(missing)))
        return base

    async def catch_up(self, store: Recorder) -> None:
        """Have the lane moved onto what has landed. A failure counts only if it ran on that same tree."""
        record, head, settings = store.record, await self.queue.head(), self.settings
        failure, objects = record.failure_ahead, self.queue.branch.repository.objects
        charged: tuple[events.Event, ...] = ()
        # A `setup` that is still at fault fails again before any agent is paid.
        if failure and failure.cause is not Cause.SETUP_FAILED and record.snapshot:
            trees = await run_sync(lambda: {objects.tree_of(head), objects.tree_of(record.files.base)})
            if len(trees) == 1:
                failed = events.Failed(failure, settings.qa_failure_limit)
                charged = or_escalated(apply(record, events.Outdated()), failed, len(settings.escalation))
        await store.apply(events.Outdated(), *charged)

    def _is_current(self, task_id: str, offered: TaskRecord) -> bool:
        if not (task := self.journal.state.tasks.get(task_id)) or task.commit:
            return False
        now = self.records[task_id]
        is_same = (now.attempts, now.interruptions) == (offered.attempts, offered.interruptions)
        return is_same and now.phase in (Phase.JUDGING, Phase.SETTLED)

    def _needs_of(self, task_id: str) -> list[TaskRecord]:
        tasks = self.journal.state.tasks
        needs = tasks[task_id].blocked_by
        return [self._offered[need] for need in needs if need in self._offered and not tasks[need].commit]

    def _merged(self, tip: str, needs: list[TaskRecord]) -> str | None:
        """Return `tip` with a commit for each of `needs`, or None at a conflict. Blocking."""
        state, repository = self.journal.state, self.queue.branch.repository
        for need in needs:
            merged = merge_into_batch(repository, state.batch_id, state.policy, need.files, tip)
            if merged.conflicts:
                return None
            # By the trailer, a union may later join these lines with those of other tasks.
            message = f"lane({need.intent.task_id}): not yet checked\n\n{BATCH_TRAILER}: {state.batch_id}\n"
            tree = with_ticks(repository.objects, merged.tree, need.intent.ticks)
            tip = repository.commit_unchecked(tree, tip, message)
        return tip
