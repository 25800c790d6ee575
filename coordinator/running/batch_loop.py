"""The batch loop: take in what people have done, start what is ready, and end when nothing more can run."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NoReturn

import trio

from coordinator.batch.events import (
    BaseCheckStarted,
    BranchOffered,
    Event,
    FixerChosen,
    PersonDecided,
    PlanAuthorized,
    RebuildAsked,
    RunEnded,
    TaskQueued,
    TaskSkipped,
)
from coordinator.batch.state import RUNNING, BatchState, ChildState
from coordinator.batch.tasks import grown_by
from coordinator.plan import Task, run_command
from coordinator.refusal import Reason, State
from coordinator.running.endings import FinalChecks, awaiting_lanes, what_is_left, what_stops_a_rebuild
from coordinator.running.jobs import Jobs
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.landing_order import LandingOrder
from coordinator.running.lane_work import Lanes
from coordinator.running.rebuild import Rebuild
from coordinator.running.records import Records
from coordinator.running.run_ahead import RunAhead
from coordinator.scheduler import Ahead, Schedule
from coordinator.settings import Settings
from integration_guard.errors import BaseBroken
from integration_guard.events import CandidateBuilt
from integration_guard.hooks import Hooks
from integration_guard.merge_queue import MergeQueue
from kernel.eventlog import Entry
from kernel.events import Unparked
from kernel.record import Phase, TaskRecord
from lanes.attempts import Slot
from lanes.events import Step, StepEntered
from lanes.git.cancellation import limited_cleanup

# The jobs that belong to no change. No task's id has a space.
_BASE_CHECK, _EARLY_SWEEP, _TRACE = "the base check", "the early sweep", "the trace"


@dataclass(frozen=True)
class _Job:
    task: Task | None
    """As it was when the job started. None for a job that is no task's."""
    interruptions: int
    slot: Slot | None
    """None unless it works in a lane, or is in the queue straight from there."""
    is_ahead: bool
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)


class BatchLoop:
    def __init__(
        self,
        journal: JournalWriter,
        settings: Settings,
        queue: MergeQueue,
        lanes: Lanes,
        setup_hash: str,
        look_at_plan: Callable[[], Awaitable[None]],
        hooks: Hooks | None = None,
    ) -> None:
        self._journal, self._state, self._settings = journal, journal.state, settings
        self._queue, self._lanes, self._look_at_plan = queue, lanes, look_at_plan
        self._records = records = Records(journal)
        self._order = order = LandingOrder(journal, records, queue)
        self._rebuild = rebuild = Rebuild(journal, settings, queue.branch.repository, queue, records)
        self._run_ahead = run_ahead = RunAhead(journal, settings, records, queue)
        self._jobs = Jobs(
            journal, settings, records, queue, order, rebuild, run_ahead, lanes, hooks, self._wake
        )
        self._final_checks = FinalChecks(journal, queue, setup_hash)
        self._running: dict[str, _Job] = {}
        self._starts = 0
        self._started: dict[str, int] = {}
        """The tasks that the budgets have let start, each with how often it had been escalated by then."""
        self._without_agent: set[str] = set()
        """The tasks that found no free agent. They get a slot again only if nobody else wants it."""
        self._tried_base: str | None = None
        self._broken: BaseBroken | None = None
        """What the task `fixer` is to fix."""
        self._last_tasks: list[str] = []
        """With `run_ahead`, the tasks that are left, once no agent is."""
        self._has_new_commit = False
        """One of those has a new draft or candidate."""
        self._swept_early: str | None = None
        self._to_read: set[str] = set()
        """The tasks whose records a person may have changed."""
        self._changed, self._decided = trio.Event(), trio.Event()

    async def run(self) -> RunEnded:
        """Run the batch until nothing more can be done. Raises what `errors.explain` knows."""
        self._journal.listeners.append(self._on_event)
        await self._records.read_all()
        await self._rebuild.resume()
        self._final_checks.recall_flakes()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._queue.run)
            nursery.start_soon(self._follow_decisions)
            await self._take_in_done_tasks()
            if not self._state.rebuilds:
                await self._start_known_repairs()
            while True:
                self._changed = trio.Event()
                await self._look_at_plan()
                if self._state.rebuilds:
                    await self._start_rebuild()
                self._start_landings(nursery)
                self._start_tasks(nursery)
                self._start_checks(nursery)
                if self._is_rebuilt():
                    await self._finish_rebuild()
                elif self._running:
                    await self._changed.wait()
                elif ending := await self._ending():
                    nursery.cancel_scope.cancel()
                    return ending
        raise AssertionError("unreachable")

    # What people do

    def _on_event(self, entry: Entry[Event], state: BatchState) -> None:
        match entry.event:
            case PlanAuthorized():
                self._queue.use_policy(state.policy)
                for name, job in self._running.items():
                    if job.task and (name not in state.tasks or state.tasks[name].planned != job.task):
                        job.scope.cancel()
                self._to_read.update(name for name, task in state.tasks.items() if not task.commit)
            # These only say whose record to read.
            case PersonDecided(task_id) | TaskSkipped(task_id) | TaskQueued(task_id):
                self._to_read.add(task_id)
            case RebuildAsked() | BranchOffered():
                pass
            case StepEntered(task_id, Step.CHECK) | CandidateBuilt(task_id) if task_id in self._last_tasks:
                self._has_new_commit = True
            case _:
                return
        self._decided.set()
        self._wake()

    async def _follow_decisions(self) -> NoReturn:
        """Read the records that people have changed, and end the jobs that they have called off."""
        while True:
            await self._decided.wait()
            self._decided = trio.Event()
            while self._to_read:
                await self._records.read(task_id := self._to_read.pop())
                job = self._running.get(task_id) if task_id in self._state.tasks else None
                if job and self._records[task_id].interruptions > job.interruptions:
                    job.scope.cancel()
                for name, job in self._running.items():
                    if job.is_ahead and self._records.states().get(name) is ChildState.SKIPPED:
                        job.scope.cancel()
                self._wake()

    async def _take_in_done_tasks(self) -> None:
        """Count a task that was finished elsewhere as landed, if its checks agree."""
        for task_id, task in list(self._state.tasks.items()) if not self._state.has_open_rebuild else ():
            if not task.planned.is_done or task.commit or task_id in self._running:
                continue
            if not (self._records[task_id].skipped or self._records[task_id].landed_as):
                head, checks = await self._queue.head(), task.intent.descriptors
                if not await self._queue.check_runner.failures(head, checks, task_id, first_only=True):
                    await self._rebuild.record_found(task_id)

    # Rebuilds

    async def _start_rebuild(self) -> None:
        """Call back all that is bound for the queue, and go back to the last commit that stays."""
        while self._state.rebuilds:
            await self._end_jobs(lambda job: not job.task or self._is_settled(job.task.id))
            await self._rebuild.start()
        await self._end_jobs(lambda job: bool(job.task and job.task.id in self._state.landed))
        self._order.start_again()
        await self._start_known_repairs()

    async def _start_known_repairs(self) -> None:
        conflicts = await self._rebuild.known_conflicts(self._order.turns()) if self._state.reopened else {}
        if conflicts and not await self._queue.try_guard_checks():  # A red base is nobody's to repair.
            for task_id in conflicts.keys() & self._state.tasks.keys():
                await self._jobs.turn_down(self._state.tasks[task_id], conflicts[task_id])

    def _is_rebuilt(self) -> bool:
        """Return whether every old commit has landed again, or waits for a person."""
        rebuild = self._state.rebuild
        if not rebuild or self._state.rebuilds or self._order.turns().places or self._queue.names:
            return False
        return rebuild.is_asked_for or not self._order.rebase_failed  # Nobody's commit is taken off unasked.

    async def _finish_rebuild(self) -> None:
        assert self._state.rebuild
        has_new_base = self._state.base_head != self._state.rebuild.old_base
        if has_new_base and (failed := await self._queue.try_guard_checks()):
            raise BaseBroken(self._state.head, failed[0].verdict.detail)
        if self._is_rebuilt():
            await self._rebuild.finish()
            await self._take_in_done_tasks()

    def _is_settled(self, task_id: str) -> bool:
        return task_id not in self._state.tasks or self._records[task_id].phase is Phase.SETTLED

    # Starting jobs

    def _start_landings(self, nursery: trio.Nursery) -> None:
        """Start what needs no lane and no agent: the next old commit, or branches that were offered."""
        state, settings, turns = self._state, self._settings, self._order.turns()
        room = max(settings.max_parallel, settings.most_checks)
        if (place := turns.next) and place.name not in self._running and len(self._queue.names) < room:
            if not place.task_id:
                self._start(nursery, place.name, partial(self._jobs.land_old_commits_of_people, place))
            elif self._may_land_as_it_was(place.name):
                job = partial(self._jobs.land_old_commit, state.tasks[place.name])
                self._start(nursery, place.name, job)
        for name, commits in list(state.offered.items())[:room] if not state.has_open_rebuild else ():
            if (key := f"the branch {name}") not in self._running:
                self._start(nursery, key, partial(self._jobs.land_branch, name, commits))
                break  # One at a time, so that they join in order.
            if key not in self._queue.names:
                break

    def _may_land_as_it_was(self, task_id: str) -> bool:
        record = self._records[task_id]
        return record.is_reopened and (record.started or task_id not in self._state.held)

    def _start_tasks(self, nursery: trio.Nursery) -> None:
        if _TRACE in self._running or self._final_checks.has_flakes():
            return  # The head may be about to lose a commit, so no agent starts on it.
        if not self._is_base_checked and not self._check_base_first(nursery):
            return
        waiting = (self._records[name] for name, task in self._state.tasks.items() if not task.commit)
        paused = self._lanes.without_agent(waiting)
        self._fill_slots(nursery, paused)
        if (self._without_agent or paused) and self._slots_taken < self._settings.max_parallel:
            self._without_agent.clear()  # Nobody else wants the slot.
            self._fill_slots(nursery, ())

    def _check_base_first(self, nursery: trio.Nursery) -> bool:
        """Start the base's check if a task is ready. Returns whether agents may run ahead of it."""
        queue = self._queue
        is_red = bool(queue.check_runner.failing(queue.selector.head))
        # A change that is in the queue may fix a red base.
        if _BASE_CHECK not in self._running and not (is_red and self._running) and self._ready():
            self._start(nursery, _BASE_CHECK, self._try_base)
        is_worth_it = _BASE_CHECK in self._running and bool(queue.selector.guard_checks)
        return is_worth_it and self._run_ahead.is_on and not is_red

    def _fill_slots(self, nursery: trio.Nursery, paused: Collection[str]) -> None:
        def can_start(task_id: str) -> bool:
            has_lane = self._lanes.can_provide(self._records[task_id])
            is_free = has_lane and task_id not in self._without_agent and not self._spent_budget(task_id)
            return is_free and (self._is_base_checked or self._run_ahead.may_run_ahead(task_id))

        unchecked = self._run_ahead.unchecked() if self._is_base_checked else ()
        for task_id in self._ready(can_start, paused, unchecked):
            if not self._spent_budget(task_id):
                is_new_start, is_ahead = task_id not in self._started, not self._may_be_checked(task_id)
                self._starts += is_new_start
                self._started[task_id] = self._records[task_id].rung
                slot = Slot(self._needs_slot(task_id), self._settings.run_ahead, self._on_slot_released)
                job = partial(self._run_task, task_id, slot, is_new_start, is_ahead)
                self._start(nursery, task_id, job, slot, is_ahead=is_ahead)

    async def _run_task(self, task_id: str, slot: Slot, is_new_start: bool, is_ahead: bool) -> None:
        task = self._state.tasks[task_id]
        if not await self._jobs.run_task(task, slot, is_new_start=is_new_start, is_ahead=is_ahead):
            self._without_agent.add(task_id)
            self._starts -= 1
            del self._started[task_id]

    def _on_slot_released(self, record: TaskRecord) -> None:
        self._run_ahead.offer(record)
        self._wake()

    def _start_checks(self, nursery: trio.Nursery) -> None:
        """Trace checks that fail at random, and begin the final sweep beside the last tasks' checks."""
        if _TRACE not in self._running and self._final_checks.has_flakes():
            self._start(nursery, _TRACE, self._final_checks.trace_flakes)
        if not self._run_ahead.is_on or self._settings.most_checks == 1:
            return
        is_quiet = not self._slots_taken
        states = self._records.states() if is_quiet else {}
        left = [name for name, state in states.items() if state in (ChildState.PENDING, *RUNNING)]
        last = self._queue.last_commit(left) if left else self._queue.selector.head
        are_last = all(name in self._running and not self._records[name].rest for name in left)
        self._last_tasks = left if are_last else []
        if job := self._running.get(_EARLY_SWEEP):
            if not is_quiet or last not in (None, self._swept_early):
                job.scope.cancel()
        elif self._has_new_commit and self._last_tasks and last and last != self._swept_early:
            self._has_new_commit, self._swept_early = False, last
            coming = [self._state.tasks[name].intent for name in left]
            self._start(nursery, _EARLY_SWEEP, partial(self._final_checks.sweep_early, last, coming))
        else:
            self._has_new_commit = False

    def _start(
        self,
        nursery: trio.Nursery,
        name: str,
        work: Callable[[], Awaitable[None]],
        slot: Slot | None = None,
        *,
        is_ahead: bool = False,
    ) -> None:
        task = self._state.tasks.get(name)
        interruptions = self._records[name].interruptions if task else 0
        job = _Job(task.planned if task else None, interruptions, slot, is_ahead)

        async def run() -> None:
            with job.scope:
                async with limited_cleanup():
                    await trio.lowlevel.checkpoint_if_cancelled()
                    await work()
            if job.task:
                await self._after_job(job.task)
            self._running.pop(name).ended.set()
            self._wake()

        self._running[name] = job
        nursery.start_soon(run)

    async def _after_job(self, task: Task) -> None:
        await self._records.read(task.id)
        batch_task = self._state.tasks.get(task.id)
        if batch_task and (self._records[task.id].parked_for or self._records[task.id].skipped):
            self._started.pop(task.id, None)
        # A landing cannot be called back, so it may cross with an `apply` that edits or removes its task.
        is_outdated = batch_task is None or batch_task.intent != task.intent
        if is_outdated and any(getattr(step, "task_id", None) == task.id for step in self._state.line):
            await self._journal.record(
                RebuildAsked(revised=task.id) if batch_task else RebuildAsked(dropped=task.id)
            )

    async def _end_jobs(self, is_meant: Callable[[_Job], bool]) -> None:
        jobs = list(filter(is_meant, self._running.values()))
        for job in jobs:
            job.scope.cancel()
        for job in jobs:
            await job.ended.wait()

    def _ready(
        self,
        can_start: Callable[[str], bool] = bool,
        paused: Collection[str] = (),
        unchecked: Collection[str] | None = None,
    ) -> list[str]:
        """Return the tasks that can start now, ahead of those that are `unchecked`.

        Without `unchecked`, return those that could start if no base check were in the way.
        """
        state, records, settings = self._state, self._records, self._settings
        running = [name for name, job in self._running.items() if job.slot and name in state.tasks]
        if len(running) >= settings.max_parallel and not settings.run_ahead:
            return []
        turns = self._order.turns()

        def may_run(task_id: str) -> bool:
            return task_id not in self._running and self._order.may_run(task_id, turns) and can_start(task_id)

        def grown(task_id: str) -> tuple[str, ...]:
            return grown_by(records[task_id], state.policy)

        unlanded = [records[name] for name, task in state.tasks.items() if not task.commit]
        exclusive = {record.intent.task_id for record in unlanded if record.exclusive}
        slots = min(settings.max_parallel, settings.most_tasks - len(running) + self._slots_taken)
        schedule = Schedule(state, records.states(), running, slots, may_run, grown, exclusive, paused)
        if not settings.run_ahead:
            return schedule.starts()
        ahead = Ahead(self._needs_slot, unchecked or (), self._run_ahead.may_run_ahead)
        ran_ahead = (record.intent.task_id for record in unlanded if record.is_ahead)
        waiting = [task_id for task_id in ran_ahead if not self._may_be_checked(task_id)]
        starts = replace(schedule, ahead=replace(ahead, waiting=waiting)).starts()
        # With no job left, a scope that is kept for later would keep its rivals waiting for ever.
        jobs = self._running.keys() - ({_BASE_CHECK} if unchecked is None else set())
        is_stuck = waiting and not (starts or jobs)
        return replace(schedule, ahead=ahead).starts() if is_stuck else starts

    def _needs_slot(self, task_id: str) -> bool:
        """Return whether the task's job holds a slot or, if it has no job, would take one."""
        if job := self._running.get(task_id):
            return bool(job.slot and job.slot.is_held)
        record = self._records[task_id]
        return not (self._settings.run_ahead and record.started and record.phase is not Phase.WORKING)

    @property
    def _slots_taken(self) -> int:
        return sum(self._needs_slot(name) for name in self._running if name in self._state.tasks)

    @property
    def _is_base_checked(self) -> bool:
        return self._tried_base == self._state.base_head

    def _may_be_checked(self, task_id: str) -> bool:
        """Return whether all that the task builds on has passed."""
        tasks = self._state.tasks
        return self._is_base_checked and all(tasks[n].commit for n in tasks[task_id].blocked_by)

    def _spent_budget(self, task_id: str) -> str | None:
        """Return why a task may not start. One that has started goes on, unless it needs another agent."""
        max_children, max_cost = self._settings.max_children, self._settings.max_cost
        cost, rung = self._journal.spent.cost_usd or 0, self._started.get(task_id)
        if rung is None and max_children is not None and self._starts >= max_children:
            return f"This run has started as many children as --max-children allows ({max_children})."
        if (rung is None or rung < self._records[task_id].rung) and max_cost is not None and cost >= max_cost:
            return f"This run has spent ${cost:.2f}, and --max-cost is ${max_cost:.2f}."
        return None

    async def _try_base(self) -> None:
        """Run the guard checks on the head, before any task is judged or, unless it runs ahead, begun.

        Raises `BaseBroken` if some fail, unless a task that is ready has all of them as its own.
        """
        queue, state, head = self._queue, self._state, await self._queue.head()
        if checks := queue.selector.guard_checks:
            await self._journal.record(BaseCheckStarted(head, len(checks), self._settings.setup or ""))
        base = state.base_head
        self._broken, failed = None, await queue.try_guard_checks()
        if failed:
            await self._end_jobs(lambda job: job.is_ahead)
            if self._running.keys() - {_BASE_CHECK}:
                return  # What is in the queue may fix them.

        def fixes(task_id: str) -> bool:
            return all(state.tasks[task_id].intent.has_command(f.descriptor) for f in failed)

        if failed:
            self._broken, fixers = BaseBroken(head, failed[0].verdict.detail), self._ready(fixes)
            if not fixers or failed[0].verdict.setup_failed:
                raise self._broken
            await self._journal.record(FixerChosen(fixers[0]))
        self._tried_base = base

    # The end

    async def _ending(self) -> RunEnded | None:
        """Return how the run ends, now that no job is running, or None if there is more to do after all."""
        state, slug = self._state, self._journal.layout.slug
        head, ready = await self._queue.head(), self._ready()
        if self._changed.is_set():
            return None
        if not ready and self._broken and state.fixer:
            if self._queue.check_runner.failing(head):
                raise self._broken
            await self._try_base()  # A person may have fixed the checks.
            return None
        ending: RunEnded | None
        if ready and (budget := self._spent_budget(ready[0])):
            ending = RunEnded(State.BUDGET_STOPPED, Reason.BUDGET_REACHED, budget, run_command(slug))
        elif ready:
            await self._lanes.request([self._records[task_id] for task_id in ready], head)
            ending = awaiting_lanes(slug, ready)
        else:
            states = self._records.states()
            ending = what_stops_a_rebuild(self._journal, states, self._order.rebase_failed)
            if not (ending := ending or await self._final_checks.sweep()):
                await self._unpark_innocent_tasks()
                ending = what_is_left(self._journal, states)
        # A person may have acted in the meantime, or the sweep may have asked for a rebuild.
        has_moved = await self._queue.head() != head
        await self._records.read_all()
        return None if has_moved or self._changed.is_set() or self._ready() != ready else ending

    async def _unpark_innocent_tasks(self) -> None:
        for task in [task for task in self._state.tasks.values() if not task.commit]:
            if await self._final_checks.is_fixed_for(self._records[task.id]):
                async with self._records.open(task) as store:
                    await store.apply(Unparked())
                self._wake()

    def _wake(self) -> None:
        self._changed.set()
