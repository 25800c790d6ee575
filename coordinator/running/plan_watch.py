"""Noticing that the plan's file has changed during a run, so that no task starts with its old text."""

from dataclasses import dataclass, replace

from trio.to_thread import run_sync

from coordinator.batch.events import TasksHeld, Warned
from coordinator.plan import Plan
from coordinator.preparation.prepared_run import PreparedRun, prepare_run
from coordinator.refusal import Refusal
from coordinator.running.journal_writer import JournalWriter

_Stamps = tuple[tuple[int, int, int], ...]


@dataclass
class PlanWatch:
    journal: JournalWriter
    prepared: PreparedRun
    _seen: tuple[str, _Stamps] | None = None

    async def look(self) -> None:
        """It reads the plan only if the digest or a file has changed since the last look."""
        state = self.journal.state
        plan, seen = state.plan, (state.digest, await run_sync(self._stamps, state.plan))
        is_as_read = self._seen is None and all(changed < self.prepared.read_at for *_, changed in seen[1])
        if seen == self._seen or is_as_read:
            self._seen = seen
            return
        self._seen = seen
        # A file that has gone replaces no text. Someone may have switched branches in the checkout.
        held = await self._edited(plan) if seen[1] else ()
        if state.plan is plan and held != state.held:
            await self.journal.record(TasksHeld(held))

    def _stamps(self, plan: Plan) -> _Stamps:
        try:
            files = [(self.prepared.repository.root / path).stat() for path in plan.sources]
        except OSError:
            return ()
        return tuple((file.st_ino, file.st_size, file.st_ctime_ns) for file in files)

    async def _edited(self, plan: Plan) -> tuple[str, ...]:
        try:
            now = (await run_sync(prepare_run, plan.slug, None, self.prepared.repository.root)).plan
            present = now.tasks if now.context == plan.context else ()  # It is part of every task's text.
        except Refusal as refusal:
            self.journal.append(Warned(f"No more tasks start until the plan can be read: {refusal.detail}"))
            present = ()
        texts = {task.id: replace(task, issue=None) for task in present}
        edited = {task.id for task in plan.tasks if texts.get(task.id) != replace(task, issue=None)}
        return tuple(task.id for task in self.journal.state.planned_tasks if task.intent.planned_id in edited)
