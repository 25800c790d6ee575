"""The tasks' records during a run. Whatever the run decides about a task, it decides from these."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio
from trio.to_thread import run_sync

from coordinator.batch import tasks
from coordinator.batch.state import BatchTask, ChildState
from coordinator.batch.task_lock import lock_task
from coordinator.running.journal_writer import JournalWriter
from kernel.events import Event
from kernel.record import InvalidTransition, TaskRecord
from lanes.lane import Recorder


class Records:
    def __init__(self, journal: JournalWriter) -> None:
        self._journal = journal
        self._records: dict[str, TaskRecord] = {}
        self._reading = trio.Lock()
        """Or the older of two reads could end last."""

    def __getitem__(self, task_id: str) -> TaskRecord:
        """Return the record as it was last read or written. That of a new task is empty until it is read."""
        return self._records.get(task_id) or TaskRecord(self._journal.state.tasks[task_id].intent)

    def states(self) -> dict[str, ChildState]:
        """Return each task's state, from the line of commits, its record and its dependencies."""
        return tasks.states_of(self._journal.state, self.__getitem__)

    async def read_all(self) -> None:
        """Read those of the tasks that have not landed, and correct the views' copy of them."""
        journal, state = self._journal, self._journal.state
        async with self._reading:
            await journal.record()
            before = dict(self._records)
            for task_id, record in (await run_sync(tasks.read_records, journal.layout, state)).items():
                if self._keep(record, before.get(task_id)) and (task := state.tasks.get(task_id)):
                    journal.append(*tasks.copy_for_views(task, (), record, state.policy))
            await journal.record()

    async def read(self, task_id: str) -> None:
        if (task := self._journal.state.tasks.get(task_id)) and not task.commit:
            async with self._reading:
                before = self._records.get(task_id)
                self._keep(await run_sync(tasks.read_record, self._journal.layout, task), before)

    def _keep(self, read: TaskRecord, before: TaskRecord | None) -> bool:
        """Keep a record that was read, unless the task's job wrote a later one meanwhile. Returns which."""
        now = self._records.get(read.intent.task_id)
        if is_latest := now is None or now is before or read.interruptions > now.interruptions:
            self._records[read.intent.task_id] = read
        return is_latest

    @asynccontextmanager
    async def open(self, task: BatchTask) -> AsyncIterator[Recorder]:
        """Open a task's store for writing. The block ends early if a person's decision crosses a write."""
        layout = self._journal.layout
        store = await run_sync(tasks.open_store, layout, task)
        try:
            with await run_sync(lock_task, layout, task.id):
                yield Recorder(store, self._on_change)
        except InvalidTransition:
            if not store.has_other_writers:
                raise
        finally:
            with trio.CancelScope(shield=True):
                await run_sync(store.close)

    def _on_change(self, before: TaskRecord, changes: Sequence[Event], record: TaskRecord) -> None:
        self._records[record.intent.task_id] = record
        self._journal.append(*tasks.copy_for_views(before, changes, record, self._journal.state.policy))
