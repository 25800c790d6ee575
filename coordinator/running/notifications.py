"""Telling the outside about a batch: `--notify`, and closing issues. Neither can fail the batch."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import trio
from trio.to_thread import run_sync

from coordinator.batch.base_branch import with_distance
from coordinator.batch.events import Event, RunEnded, TaskParked, Warned
from coordinator.batch.journal import Journal
from coordinator.batch.report import Report, batch_report
from coordinator.batch.state import BatchState
from coordinator.refusal import Refusal
from coordinator.settings import Settings
from integration_guard.events import TaskLanded
from kernel.eventlog import Entry
from lanes.processes.supervisor import Job
from lanes.workspaces.context import Context

NOTIFY_TIMEOUT = 60.0

_Notification = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class _Notifier:
    journal: Journal
    context: Context
    settings: Settings
    queue: trio.MemorySendChannel[_Notification]

    def on_event(self, entry: Entry[Event], state: BatchState) -> None:
        event, command = entry.event, self.settings.notify
        if command and isinstance(event, TaskParked | RunEnded):
            task_id = event.task_id if isinstance(event, TaskParked) else None
            report = batch_report(self.journal.layout, state, is_running=task_id is not None)
            self.queue.send_nowait(partial(self._notify, command, report, task_id))
        if isinstance(event, TaskLanded) and self.settings.close_issues:
            task = state.tasks.get(event.task_id)  # A landing may cross with an `apply` that removes it.
            if (repository := state.plan.github_repository) and task and (issue := task.planned.issue):
                self.queue.send_nowait(partial(self._close_issue, repository, issue, event.commit))

    async def _notify(self, command: str, report: Report, task_id: str | None) -> None:
        report = await run_sync(with_distance, self.context.repository, report)
        about = {"LANEWAY_EVENT": "ended"}
        if task_id:
            about = {"LANEWAY_EVENT": "parked", "LANEWAY_TASK_ID": task_id}
        log, root = self.journal.layout.state / "notify.log", self.context.repository.root
        try:
            async with self.context.port_ranges.reserve() as reservation:
                (stdin := reservation.tmp / "report.json").write_text(report.to_json())
                job = Job(
                    ["sh", "-c", command], root, {**self.context.env, **about}, log, NOTIFY_TIMEOUT, stdin
                )
                ended = await self.context.supervisor.run(job)
        except OSError as error:
            self.journal.append(Warned(f"The notify command could not be run: {error}"))
            return
        if ended.status != 0:
            self.journal.append(Warned(f"The notify command {ended}. {ended.tail}".strip()))

    async def _close_issue(self, repository: str, issue: int, commit: str) -> None:
        from coordinator.github.issues import close_issue

        try:
            await run_sync(close_issue, repository, issue, commit, self.context.env)
        except Refusal as refusal:
            self.journal.append(Warned(f"The task of issue {issue} has landed, but {refusal.detail}"))


@asynccontextmanager
async def sending_notifications(
    journal: Journal, context: Context, settings: Settings
) -> AsyncIterator[None]:
    """Notifications go out one at a time. Leaving the block waits for those that are left."""
    send, receive = trio.open_memory_channel[_Notification](math.inf)
    on_event = _Notifier(journal, context, settings, send).on_event

    async def send_all() -> None:
        async for notification in receive:
            await notification()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send_all)
        journal.listeners.append(on_event)
        with send:
            try:
                yield
            finally:
                journal.listeners.remove(on_event)
