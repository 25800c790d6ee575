"""Checking a task's files as the very commit that will land, so that one run serves lane and queue."""

from dataclasses import dataclass

import trio

from integration_guard.check_runner import MOST_TRIES
from integration_guard.merge_queue import MergeQueue
from kernel.intent import Check
from kernel.record import TaskRecord
from lanes.verdict import Verdict


@dataclass
class Drafts:
    """The queue as a lane's checks see it. A draft is a candidate that is built before its task settles."""

    queue: MergeQueue
    _first: tuple[str, str] = ("", "")
    """The head on which a draft was last built, and the task that built the first one there."""

    async def commit_to_check(self, record: TaskRecord) -> str:
        queue, head = self.queue, self.queue.selector.head
        if not (draft := await queue.branch.draft(record, head)):
            return record.files.commit
        if self._first[0] != head:
            self._first = head, record.intent.task_id
        return draft

    def count_pass(self, commit: str, check: Check, verdict: Verdict) -> None:
        if self.queue.branch.is_draft(commit):
            self.queue.check_runner.count_pass(commit, check, verdict)

    async def check_early(self, record: TaskRecord, commit: str) -> None:
        queue, intent, paths = self.queue, record.intent, record.files.paths
        is_next = self._first == (queue.selector.head, intent.task_id) and not queue.names
        if not (is_next and queue.branch.is_draft(commit)):
            return
        async with trio.open_nursery() as nursery:
            for check in queue.due_checks(intent, record.first_base, paths):
                if check not in intent.descriptors:
                    nursery.start_soon(queue.check_runner.try_early, commit, check, intent.task_id)

    def other_checks(self, record: TaskRecord) -> tuple[Check, ...]:
        return self.queue.selector.checks_on(record.files.base, record.intent, record.files.paths)

    async def passes_again(self, record: TaskRecord, commit: str, check: Check) -> bool:
        """Return whether a failed check passes after all. Only one that others share is tried again."""
        runner, task_id = self.queue.check_runner, record.intent.task_id
        tries = MOST_TRIES - 1 if runner.is_flaky(check) else 1
        is_shared = self.queue.selector.is_shared(check)
        return is_shared and await runner.passes_again(commit, check, task_id, record.files.paths, tries)
