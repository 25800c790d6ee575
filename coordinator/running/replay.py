"""Landing again what a rebuild took off the branch: in the old order where it can, and with no agent.

An old commit is blamed only once nothing that stood before it is still to come, since it may need that.
Then its task goes back to its lane, like any other that the guard turns down.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import takewhile

import trio
from trio.to_thread import run_sync

from coordinator.batch.events import ChildFound, CommitCarried, OldCommit, RunEnded, Warned
from coordinator.batch.layout import Layout
from coordinator.batch.state import RUNNING, Child, ChildState
from coordinator.batch.tasks import states_of
from coordinator.plan import Task, run_command
from coordinator.refusal import Reason, State
from coordinator.running.rewinder import Rewinder
from coordinator.running.task_runner import TaskRunner
from integration_guard.errors import LineageBroken
from integration_guard.lineage import trace
from integration_guard.old_commits import commit_named, delivery_of, has_change, is_picked, pick, title_of
from kernel import events
from kernel.audit import Delivery
from kernel.failure import Failure
from kernel.record import TaskRecord
from lanes.events import Step
from lanes.git.repository import Commit
from lanes.lane import Recorder
from lanes.text import listed


@dataclass(frozen=True)
class _WithGuard:
    task: Task
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    done: trio.Event = field(default_factory=trio.Event)


@dataclass
class Replay:
    tasks: TaskRunner
    rewinder: Rewinder
    not_carried: RunEnded | None = None
    """Why a person's commit cannot follow, if one cannot."""
    _failed: set[str] = field(default_factory=set)
    """The old commits that failed while an earlier one was still to come."""
    _with_guard: dict[str, _WithGuard] = field(default_factory=dict)
    """By task, in order."""

    async def rewind(self) -> None:
        await self.rewinder.rewind()
        await self.tasks.read_records()
        self.not_carried = None
        self._failed.clear()

    async def land_what_can(self) -> None:
        state = self.tasks.journal.state
        while any(map(self._is_due, state.reopened)):
            self.tasks.is_replaying = True
            async with trio.open_nursery() as nursery:
                for old in state.reopened:
                    await self._await_what_it_needs(old)
                    if not self._is_due(old):
                        continue
                    if old.task_id is None:
                        await self._carry(old)
                    else:
                        await nursery.start(self._deliver, old, state.children[old.task_id])
        self.tasks.is_replaying = False

    def call_back(self, is_meant: Callable[[Task], bool]) -> None:
        """Take old commits out of the train. Their tasks' records say whether they join it again."""
        for each in self._with_guard.values():
            if is_meant(each.task):
                each.scope.cancel()

    async def take_in_done_tasks(self) -> None:
        """A task that was finished elsewhere needs no agent, if its checks agree."""
        journal, runner = self.tasks.journal, self.rewinder.check_runner
        for task_id, child in list(journal.state.children.items()):
            record = self.tasks.records.get(task_id)
            if (
                child.task.is_done
                and not child.commit
                and record
                and not (record.skipped or record.landed_as)
            ):
                head = await self.tasks.guard.head()
                if not await runner.failures(head, child.task.intent.descriptors, task_id, first_only=True):
                    await self._record_found(ChildFound(task_id, head))

    def _is_due(self, old: OldCommit) -> bool:
        state, tasks = self.tasks.journal.state, self.tasks
        if old not in state.reopened or state.rebuilds:
            return False
        if old.task_id is None:
            if self.not_carried:
                return False
        else:
            record, needs = tasks.records[old.task_id], state.children[old.task_id].task.blocked_by
            is_ready = all(state.children[each].commit for each in needs) and tasks.can_land(old.task_id)
            if not record.is_reopened or record.skipped or not is_ready or old.task_id in state.held:
                return False
        waiting = [each for each in self._still_to_come(old) if each.task_id not in self._with_guard]
        return not (waiting and old.commit in self._failed) and not _meets(old.paths, waiting)

    def _still_to_come(self, old: OldCommit) -> list[OldCommit]:
        """Of those that stood before `old`. What waits for a person may never come."""
        return self._before(old, (None, ChildState.PENDING, *RUNNING))

    def _before(self, old: OldCommit, wanted: Collection[ChildState | None]) -> list[OldCommit]:
        """Those that stood before `old`, by their tasks' states. A person's commit has None."""
        state = self.tasks.journal.state
        before = list(takewhile(lambda each: each is not old, state.reopened))
        states = states_of(state, self.tasks.records) if before else {}
        return [each for each in before if states.get(each.task_id or "") in wanted]

    async def _await_what_it_needs(self, old: OldCommit) -> None:
        """Its dependencies, and room in the train. A person's commit rides no train, and waits for all."""
        settings, child = self.tasks.settings, self.tasks.journal.state.children.get(old.task_id or "")
        room = max(settings.max_parallel, settings.check_jobs or 0) if child else 1
        for task_id, each in list(self._with_guard.items()):
            if len(self._with_guard) >= room or (child and task_id in child.task.blocked_by):
                await each.done.wait()

    async def _deliver(
        self, old: OldCommit, child: Child, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """It has started once it is in the train, or has turned out to need none."""
        tasks, task = self.tasks, child.task
        async with tasks.open_store(child) as store:
            if delivery := await self._delivery(store, old):
                await store.apply(events.Started())
                tasks.enter(store.record, Step.GUARD)
                self._with_guard[task.id] = _WithGuard(task)
                task_status.started()
                with self._with_guard[task.id].scope:
                    await self._integrate(store, delivery, old)
        await tasks.journal.flush()
        await tasks.read_record(task.id)
        await tasks.undo_if_outdated(task)
        if task.id in self._with_guard:
            self._with_guard.pop(task.id).done.set()
        else:
            task_status.started()

    async def _delivery(self, store: Recorder, old: OldCommit) -> Delivery | None:
        if store.record.skipped or not store.record.is_reopened or await self._changes_nothing(store, old):
            return None
        delivery = await self._old_delivery(store.record, await self.tasks.guard.head())
        if isinstance(delivery, Delivery):
            return delivery
        await store.apply(delivery)
        return None

    async def _old_delivery(self, record: TaskRecord, head: str) -> Delivery | events.Event:
        return await run_sync(delivery_of, self.tasks.guard.branch, record, head)

    async def _integrate(self, store: Recorder, delivery: Delivery, old: OldCommit) -> None:
        outcome = await self.tasks.guard.integrate(delivery)
        if outcome is None:
            return
        await self.tasks.journal.flush()
        earlier = self._still_to_come(old)
        if not isinstance(outcome, Failure):
            self.tasks.blocked[delivery.task_id] = outcome.check
        elif _meets(outcome.paths, earlier) if outcome.paths else earlier:
            self._failed.add(old.commit)
        else:
            await self.tasks.evict(store, events.Evicted(outcome, self.tasks.settings.repair_rounds))
            return
        self.tasks.enter(store.record, Step.WAITING)

    async def _changes_nothing(self, store: Recorder, old: OldCommit) -> bool:
        """If the head has the change already, the task has landed with no commit of its own."""
        files, guard = store.record.files, self.tasks.guard

        async def is_empty_on(head: str) -> bool:
            return await run_sync(has_change, guard.branch, files, head)

        if not files.changes or not await is_empty_on(await guard.head()):
            return False
        for each in list(self._with_guard.values()):  # It may undo one of these.
            await each.done.wait()
        if _meets(old.paths, self._still_to_come(old)):
            return True
        if not await is_empty_on(head := await guard.head()):
            return False
        found = ChildFound(store.record.intent.task_id, head, old.commit)
        await self.rewinder.warn_if_failing(found)
        await self._record_found(found)
        return True

    async def _record_found(self, found: ChildFound) -> None:
        async with self.tasks.guard.held():
            await self.rewinder.record(replace(found, commit=self.rewinder.selector.head))

    async def _carry(self, first: OldCommit) -> None:
        """A person's commits that stood together follow together, and the last must pass `guard_checks`."""
        journal, guard, rewinder = self.tasks.journal, self.tasks.guard, self.rewinder
        queue, repository = journal.state.reopened, rewinder.repository
        commits = list(takewhile(lambda each: each.task_id is None, queue[queue.index(first) :]))
        head = tip = await guard.head()
        fault, left_out = None, []
        for old in commits:
            commit = await run_sync(commit_named, repository, old.commit)
            picked = await run_sync(pick, guard.branch, commit, tip)
            if isinstance(picked, str) and picked != tip:
                tip = picked
            elif isinstance(picked, str) or await run_sync(is_picked, guard.branch, commit, head):
                left_out.append(
                    f"A person's commit {title_of(commit)} is left out: the branch has its change."
                )
            else:
                fault = f"conflicts in {listed(picked)}"
                break
        if not fault and tip != head:
            fault = await self._fault_in(head, tip)
        if fault and self._still_to_come(first):
            self._failed.add(first.commit)
        elif fault:
            parked = [each.task_id or "" for each in self._before(first, [ChildState.NEEDS_HUMAN])]
            self.not_carried = _not_carried(journal.layout, commit, fault, parked)
        else:
            await guard.branch.wait_until_free()
            if tip == head or await guard.branch.fast_forward(head, tip):
                await guard.head()
                journal.append(*map(Warned, left_out), *(CommitCarried(each.commit) for each in commits))
                await journal.flush()

    async def _fault_in(self, head: str, tip: str) -> str | None:
        rewinder = self.rewinder
        try:
            await run_sync(trace, rewinder.repository, self.tasks.guard.branch.batch, head, tip)
        except LineageBroken:
            return "copies a landing that the branch no longer has in that form."
        failed = await rewinder.check_runner.failures(tip, rewinder.selector.guard_checks, first_only=True)
        return f"fails a guard check.\n{failed[0].verdict.detail}" if failed else None


def _meets(paths: tuple[str, ...], commits: list[OldCommit]) -> bool:
    return not set(paths).isdisjoint(path for each in commits for path in each.paths)


def _not_carried(layout: Layout, commit: Commit, fault: str, parked: list[str]) -> RunEnded:
    slug, branch = layout.slug, layout.branch
    name = commit.id[:12]
    command = f"git cherry-pick {'-m1 ' if len(commit.parents) > 1 else ''}{name}"
    action = (
        f"Pick it yourself (`git switch {branch}`, `{command}`, `git switch -`), or leave it out"
        f" with `laneway drop {slug} {name}`. Then run `{run_command(slug)}`."
    )
    if parked:
        action = (
            f"It may need the parked tasks that stood before it: {listed(parked)}. Get those landed, or"
            f" skip them, as `laneway status {slug}` says. The next run tries the commit again."
        )
    detail = f"On the rebuilt branch, a person's commit {title_of(commit)} {fault}"
    return RunEnded(State.NEEDS_HUMAN, Reason.COMMIT_NOT_CARRIED, detail, action)
