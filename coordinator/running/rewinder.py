"""Taking commits off the batch branch, so that they land again. A kill at any step loses nothing.

The request stays in the journal until the branch has moved. All that comes before can be repeated.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

from trio.to_thread import run_sync

from coordinator.batch.events import (
    BranchRewound,
    ChildFound,
    OldCommit,
    PlanAuthorized,
    RewindStarted,
    Warned,
)
from coordinator.batch.state import BatchState
from coordinator.preparation.prepared_run import policy_of
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.rewind_plan import RewindPlanner
from coordinator.settings import Settings
from integration_guard.candidate import Batch
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.errors import LineageBroken
from integration_guard.events import ChildLanded, HeadAdopted
from integration_guard.guard import Guard
from integration_guard.old_commits import commit_named, reopening
from kernel import events
from kernel.events import Decided, Decision, Verb
from kernel.policy import Policy
from kernel.record import TaskRecord
from kernel.store import TaskStore
from lanes.git.repository import Repository


def batch_of(journal: JournalWriter) -> Batch:
    state, layout = journal.state, journal.layout
    found = tuple(task_id for task_id, child in state.children.items() if child.is_found)
    return Batch(state.batch_id, layout.slug, layout.branch, state.base_head, found=found)


def follow_line(selector: CheckSelector, state: BatchState) -> None:
    selector.restart(state.base_head)
    for step in state.line:
        if isinstance(step, HeadAdopted) or not (child := state.children.get(step.task_id)):
            selector.advance(step.commit)
        elif isinstance(step, ChildLanded):
            selector.advance(step.commit, child.task.intent, step.grown)
        else:
            selector.advance(step.commit, child.task.intent)


@dataclass(frozen=True)
class Rewinder:
    journal: JournalWriter
    settings: Settings
    repository: Repository
    guard: Guard
    selector: CheckSelector
    check_runner: CheckRunner

    async def rewind(self) -> None:
        """Serve the rebuilds that have been asked for. No delivery may be with the guard."""
        journal = self.journal
        while journal.state.rebuilds:
            await self.guard.branch.wait_until_free()
            try:
                await self.guard.head()
            except LineageBroken:
                if not journal.state.next_base:
                    raise
            await journal.flush()
            rewind = await self._prepare(copy(journal.state))
            async with self.guard.held():
                journal.append(rewind)
                await journal.flush()
                await self.guard.branch.wait_until_free()
                if await self._move_branch(rewind):
                    await self.record(BranchRewound())

    async def _prepare(self, state: BatchState) -> RewindStarted:
        planner = RewindPlanner(self.repository, batch_of(self.journal), state)
        rewind = await run_sync(planner.plan)
        self.journal.append(*map(Warned, sorted(planner.warnings)))
        await run_sync(self._reopen, state, rewind)
        for found in rewind.found:
            await self.warn_if_failing(found)
        return rewind

    async def _move_branch(self, rewind: RewindStarted) -> bool:
        return await run_sync(self.repository.swap_ref, self.journal.layout.ref, rewind.head, rewind.old_head)

    async def record(self, event: BranchRewound | ChildFound) -> None:
        """Change the line. The guard must be held."""
        journal, state, old_base = self.journal, self.journal.state, self.journal.state.base_head
        journal.append(event)
        await journal.flush()
        if state.base_head != old_base and (policy := await self._policy_at_base()) != state.policy:
            journal.append(PlanAuthorized(state.plan, state.digest, policy=policy))
            await journal.flush()
        follow_line(self.selector, state)
        self.guard.branch = replace(self.guard.branch, batch=batch_of(journal), policy=state.policy)

    async def _policy_at_base(self) -> Policy:
        state = self.journal.state
        read = partial(self.repository.read_file, state.base_head)
        return await run_sync(policy_of, self.settings, state.plan, read)

    async def warn_if_failing(self, found: ChildFound) -> None:
        """Say what a person can do if a found task fails its checks. Only they may give those up."""
        state, task_id = self.journal.state, found.task_id
        is_superseded = any(task_id in task.intent.supersedes for task in state.plan.tasks)
        if is_superseded or not (child := state.children.get(task_id)):
            return
        if failed := await self.check_runner.failures(found.commit, child.task.intent.descriptors, task_id):
            text = (
                f"{found.commit[:12]} has the change of {task_id}, but fails its check"
                f" `{failed[0].descriptor}`, so the batch cannot complete. Fix that and sync again."
                f" If the check is out of date, remove {task_id} from the plan."
            )
            self.journal.append(Warned(text))

    def _reopen(self, state: BatchState, rewind: RewindStarted) -> None:
        """Keep the old head, and tell each task's record. Nothing acts on that while it is landed."""
        layout = self.journal.layout
        for head in {state.head, rewind.old_head or state.head} - {rewind.head}:
            self.repository.git.run("-c", "core.fsync=reference", "update-ref", layout.old_head(head), head)
        for old in rewind.reopened:
            if old.task_id:
                intent = state.children[old.task_id].task.intent
                with closing(TaskStore(layout.store(old.task_id), intent)) as store:
                    if news := news_for(store.record, old, state, partial(self._reopening, old)):
                        store.apply(*news)
            else:  # What a merge changed by hand is a new commit, which no old head has.
                self.repository.set_ref(layout.pins(f"_carried/{old.commit[:12]}"), old.commit)

    def _reopening(self, old: OldCommit) -> Sequence[events.Event]:
        reopened, described = reopening(self.repository, commit_named(self.repository, old.commit))
        pin = self.journal.layout.pins(f"{old.task_id}/reopened")
        self.repository.set_ref(pin, reopened.snapshot.commit)
        return reopened, described


def news_for(
    record: TaskRecord, old: OldCommit, state: BatchState, reopening: Callable[[], Sequence[events.Event]]
) -> list[events.Event]:
    """What a task's record has not heard yet, from a run that was killed or in an earlier rebuild."""
    has_heard = record.landed_as == old.commit
    news = [] if has_heard or old in state.reopened else [*reopening()]
    heard = record.notes if has_heard and not record.is_reopened else ()
    for asked in state.rebuilds:
        if asked.dropped == old.task_id:
            news.append(Decided(Decision(Verb.SKIP)))
        elif asked.revised == old.task_id and asked.note not in heard:
            news.append(Decided(Decision(Verb.RETRY, asked.note)))
    return news
