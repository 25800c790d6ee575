"""The state of a batch, computed from its journal's events. Pure."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from graphlib import TopologicalSorter

from coordinator.batch import events
from coordinator.batch.agents import Agents
from coordinator.batch.bets import Bets
from coordinator.batch.events import Event
from coordinator.batch.warnings import Warnings
from coordinator.parts import with_parts
from coordinator.plan import Plan, Task
from coordinator.plan_graph import PlanGraph
from coordinator.refusal import Reason
from integration_guard.events import CandidateBuilt, CommitsLanded, HeadAdopted, TaskLanded
from kernel.eventlog import FORMAT_VERSION, Entry
from kernel.failure import Cause, Failure
from kernel.intent import Intent
from kernel.policy import Policy
from kernel.usage import Usage
from lanes.events import AgentActive, CheckEnded, FindingsChanged, FindingSummary, Spent, StepEntered


class ChildState(StrEnum):
    PENDING = "pending"
    ENROLLED = "enrolled"
    SETTLED = "settled"
    COMMITTED = "committed"
    NEEDS_HUMAN = "needs_human"
    SKIPPED_BLOCKED = "skipped_blocked"
    SKIPPED = "skipped"


RUNNING = (ChildState.ENROLLED, ChildState.SETTLED)
"""A task in one of these states holds a slot and its scope."""
DONE = (ChildState.COMMITTED, ChildState.SKIPPED)
_STUCK = (ChildState.NEEDS_HUMAN, ChildState.SKIPPED_BLOCKED)

Step = TaskLanded | events.TaskFound | HeadAdopted


@dataclass
class BatchTask:
    """A task as the journal knows it."""

    planned: Task
    shown_state: ChildState = ChildState.PENDING
    """For the views, like `failure` and `findings`. Whatever decides reads the task's record instead."""
    attempts: int = 0
    failure: Failure | None = None
    """Why it is parked."""
    lane: str | None = None
    candidate: CandidateBuilt | None = None
    commit: str | None = None
    """The first head that had its change."""
    is_found: bool = False
    """It has no commit of its own, since the branch had its change already."""
    proven_by: str | None = None
    """The hash of the check that fails without its landed change."""
    changed_tests: tuple[str, ...] = ()
    old_tests_fail: bool = False
    is_reviewed: bool | None = None
    notes: str = ""
    """Its agent's."""
    rest: str = ""
    """What remained of its goal when it last landed."""
    continued_in: str | None = None
    """The next part."""
    told: tuple[tuple[str, str], ...] = ()
    """What people told it, each after the question that it answers, if any."""
    grown: tuple[str, ...] = ()
    merged: tuple[str, ...] = ()
    exclusive: bool = False
    requested_base: str | None = None
    refused_offer: str | None = None
    step: StepEntered | None = None
    step_since: float = 0
    activity: str = ""
    usage: Usage = field(default_factory=Usage)
    findings: tuple[FindingSummary, ...] = ()

    @property
    def id(self) -> str:
        return self.planned.id

    @property
    def intent(self) -> Intent:
        return self.planned.intent

    @property
    def blocked_by(self) -> tuple[str, ...]:
        return self.planned.blocked_by


@dataclass(frozen=True)
class OpenRebuild:
    """The branch as it stays until a rebuild has finished."""

    old_head: str | None
    """None if a person has deleted it."""
    old_base: str
    is_asked_for: bool
    """False if it only takes out a broken commit."""
    commits: Mapping[str, str]
    """The commit that each task has there."""
    may_have_moved: bool = False


class BatchState:
    def __init__(self) -> None:
        self.format_version = FORMAT_VERSION
        self.batch_id = ""
        """Empty until the batch has been opened."""
        self.base_head = ""
        self.base_ref: str | None = None
        """The branch that it began from, or was last synced with: `main` or `origin/main`."""
        self.old_base: str | None = None
        """The base before the last `sync` that changed it."""
        self.line: list[Step] = []
        """What has landed: on the branch or, during a rebuild, on the staging ref."""
        self.ever_landed: set[str] = set()
        """The tasks that have had a commit of their own. Those that were only found never did."""
        self.rebuilds: tuple[events.RebuildAsked, ...] = ()
        """Those that no run has begun yet."""
        self.rebuild: OpenRebuild | None = None
        self.rewinding: events.RebuildStarted | None = None
        """What a run of format 2 was killed in. `migrate` settles it."""
        self.dropped: list[events.OldCommit] = []
        self.offered: dict[str, tuple[str, ...]] = {}
        """The commits of each branch that `laneway land` has put in line."""
        self.refused: dict[str, Failure] = {}
        """The branches that did not land, until a run has ended by saying so."""
        self.reopened: list[events.OldCommit] = []
        """What a rebuild has taken off the branch, and has not landed again. A dropped task stays here."""
        self.held: tuple[str, ...] = ()
        self.plan = Plan("", "", ())
        """As it was authorized. `tasks` has its tasks and their parts."""
        self.digest = ""
        self.policy = Policy()
        self.graph = PlanGraph((), self.policy)
        self.tasks: dict[str, BatchTask] = {}
        self.run: events.RunStarted | None = None
        self.ending: events.RunEnded | None = None
        """None while a run is under way, and after one that was killed."""
        self.swept: events.SweepPassed | None = None
        self.flakes: dict[str, set[str | None]] = {}
        """The commands that have failed at random since then, each with the tasks that met this."""
        self.agents = Agents()
        self.bets = Bets()
        self.warnings = Warnings()
        self.stop_requests = 0
        self.fixer: str | None = None
        self._order: list[str] = []
        self._lane_holders: dict[str, BatchTask] = {}

    @property
    def head(self) -> str:
        return self.line[-1].commit if self.line else self.base_head

    @property
    def branch_head(self) -> str | None:
        """Where the branch should be."""
        return self.rebuild.old_head if self.rebuild else self.head

    @property
    def landed(self) -> dict[str, str]:
        """The hash of the intent of each task that has landed."""
        return {task_id: task.intent.hash for task_id, task in self.tasks.items() if task.commit}

    @property
    def planned_tasks(self) -> list[Task]:
        """The plan's tasks, each followed by its parts."""
        return [task.planned for task in self.tasks.values()]

    @property
    def have_commits(self) -> set[str]:
        """The tasks that have landed, or that a rebuild has taken off the line and were not dropped."""
        off = {old.task_id for old in self.reopened if old not in self.dropped}
        return {task_id for task_id, task in self.tasks.items() if task.commit or task_id in off}

    @property
    def warning_texts(self) -> list[str]:
        return self.warnings.texts({task_id for task_id, task in self.tasks.items() if task.commit})

    @property
    def leaving(self) -> set[str]:
        """The tasks and commits that a person has asked to drop or to revise."""
        return {name for request in self.rebuilds for name in (request.dropped, request.revised) if name}

    @property
    def next_base(self) -> str | None:
        """What a pending `sync` names. The run then takes the branch as it is, whoever has rewritten it."""
        return next((request.onto for request in reversed(self.rebuilds) if request.onto), None)

    @property
    def has_open_rebuild(self) -> bool:
        """Whether a rebuild has been asked for, or has begun, and the branch has not moved yet."""
        return bool(self.rebuilds or self.rebuild)

    @property
    def recorded_flags(self) -> dict[str, object]:
        """The flags that the last run has left for later ones."""
        return {**json.loads(self.run.flags), "max_parallel": self.run.max_parallel} if self.run else {}

    def rest_before(self, task: Task) -> str:
        """Return what the part before this one left to do, if there is one."""
        before = self.tasks.get(task.blocked_by[0]) if task.intent.part_of else None
        return before.rest if before else ""

    def not_dropped(self, states: Mapping[str, ChildState]) -> list[events.OldCommit]:
        """Return those of `reopened` that were not dropped."""
        return [old for old in self.reopened if states.get(old.task_id or "") is not ChildState.SKIPPED]

    def shown_states(self) -> dict[str, ChildState]:
        """Each task's state, as the views show it."""
        return self.with_dependencies(lambda task: task.shown_state)

    def with_dependencies(self, own_state: Callable[[BatchTask], ChildState]) -> dict[str, ChildState]:
        """Each task's state, in which a dependency that is parked or skipped shows."""
        found: dict[str, ChildState] = {}
        for task_id in self._order:
            task = self.tasks[task_id]
            state = own_state(task)
            if task.blocked_by and state is not ChildState.COMMITTED:
                before = {found[need] for need in task.blocked_by}
                if ChildState.SKIPPED in before:
                    state = ChildState.SKIPPED
                elif state in (ChildState.PENDING, *RUNNING) and not before.isdisjoint(_STUCK):
                    state = ChildState.SKIPPED_BLOCKED
            found[task_id] = state
        return found

    def apply(self, entry: Entry[Event]) -> None:
        self.agents.apply(entry)
        self.bets.apply(entry)
        self.warnings.apply(entry.event)
        match event := entry.event:
            case events.BatchOpened(batch_id, base_head, base_ref):
                self.batch_id, self.base_head, self.base_ref = batch_id, base_head, base_ref
            case events.PlanAuthorized():
                self._adopt_plan(event)
            case events.RunStarted():
                self.run, self.ending = event, None
                self.fixer, self.held = None, ()
            case events.BaseCheckStarted():
                self.fixer = None
            case events.FixerChosen(task_id):
                self.fixer = task_id
            case events.RunEnded():
                self.ending = event
                if event.reason is Reason.BRANCH_NOT_LANDED:
                    self.refused = {}
            case events.StopRequested():
                self.stop_requests += 1
            case events.SweepPassed():
                self.swept, self.flakes = event, {}
            case CheckEnded(task_id, command, flaky=True):
                self.flakes.setdefault(command, set()).add(task_id)
            case events.TasksHeld(task_ids):
                self.held = task_ids
            case HeadAdopted() | TaskLanded() | events.TaskFound():
                self._advance(event)
            case events.RebuildAsked():
                self.rebuilds += (event,)
                if event.note and (task := self.tasks.get(event.revised or "")):
                    task.told += (("", event.note),)
            case events.RebuildStarted(is_staged=True):
                self._open_rebuild(event)
            case events.BranchMoving() if self.rebuild:
                self.rebuild = replace(self.rebuild, may_have_moved=True)
            case events.RebuildFinished():
                self.rebuild = None
            case events.BranchOffered(name, commits):
                self.offered[name] = commits
                self.refused.pop(name, None)
            case events.BranchRefused(name, commits, failure) if self.offered.get(name) == commits:
                self.refused[name] = failure
                del self.offered[name]
            case CommitsLanded(_, commits):
                self.reopened = [old for old in self.reopened if old.commit not in commits]
                self.dropped = [old for old in self.dropped if old.commit not in commits]
                self.offered = {name: own for name, own in self.offered.items() if own != commits}
            case events.RebuildStarted():
                self.rewinding = event
            case events.BranchRewound() if self.rewinding:
                self._rewind(self.rewinding)
            case events.CommitCarried(commit):
                self.reopened = [old for old in self.reopened if old.commit != commit]
            case _ if task := self.tasks.get(getattr(event, "task_id", "")):
                self._apply_to(task, entry)

    def _apply_to(self, task: BatchTask, entry: Entry[Event]) -> None:
        if isinstance(entry.event, events.PersonDecided) and (decision := entry.event.decision).note:
            asked = None if decision.is_for_all else task.failure
            task.told += ((asked.detail if asked and asked.cause is Cause.QUESTION else "", decision.note),)
        match event := entry.event:
            case events.TaskNoted(_, notes):
                task.notes = notes
            case events.TaskStarted() | events.TaskEvicted():
                self._move(task, ChildState.ENROLLED)
            case events.TaskSettled():
                self._move(task, ChildState.SETTLED)
            case events.TaskParked(_, failure):
                self._move(task, ChildState.NEEDS_HUMAN)
                task.failure = failure
            case events.ScopeChanged(_, grown, exclusive) if not task.commit:
                task.grown, task.exclusive = grown, exclusive
            case events.TaskSkipped():
                self._move(task, ChildState.SKIPPED)
            case events.TaskQueued() | events.PersonDecided(unparks=True) if not task.commit:
                if isinstance(event, events.TaskQueued) or task.shown_state not in RUNNING:
                    task.shown_state, task.failure = ChildState.PENDING, None
            case events.LaneRequested(_, base_head):
                task.lane, task.requested_base = None, base_head
            case events.OfferRefused(_, detail):
                task.refused_offer = detail
            case events.LaneAssigned(_, path):
                if (holder := self._lane_holders.get(path)) and holder.lane == path:
                    holder.lane = None
                self._lane_holders[path] = task
                task.lane, task.requested_base, task.refused_offer = path, None, None
            case events.LaneReleased():
                task.lane = None
            case StepEntered():
                task.step, task.step_since, task.activity = event, entry.at, ""
                task.attempts = max(task.attempts, event.attempt)
            case AgentActive(_, activity):
                task.activity = activity
            case Spent(_, usage):
                task.usage += usage
            case FindingsChanged(_, findings):
                task.findings = findings
            case CandidateBuilt():
                task.candidate = event

    def _advance(self, step: Step) -> None:
        self.line.append(step)
        if isinstance(step, TaskLanded):
            self.ever_landed.add(step.task_id)
        if not isinstance(step, HeadAdopted) and step.task_id not in self.tasks:
            self._list_tasks(step.task_id)  # A part's landing may cross with the end of its rest.
        if isinstance(step, HeadAdopted) or not (task := self.tasks.get(step.task_id)):
            return
        task.shown_state, task.commit, task.candidate = ChildState.COMMITTED, step.commit, None
        task.is_found, task.failure = isinstance(step, events.TaskFound), None
        task.proven_by = step.proven_by if isinstance(step, TaskLanded) else None
        task.changed_tests = step.changed_tests if isinstance(step, TaskLanded) else ()
        task.grown, task.merged = (step.grown, step.merged) if isinstance(step, TaskLanded) else ((), ())
        self.reopened = [old for old in self.reopened if old.task_id != step.task_id]
        self.dropped = [old for old in self.dropped if old.task_id != step.task_id]
        self.fixer, had_rest = None, bool(task.rest)
        task.rest = task.rest if step.rest is None else step.rest
        if isinstance(step, TaskLanded):
            task.notes, task.is_reviewed = step.notes, step.is_reviewed
            task.old_tests_fail = step.old_tests_fail
        if bool(task.rest) != had_rest:
            self._list_tasks()

    def _open_rebuild(self, started: events.RebuildStarted) -> None:
        commits = {step.task_id: step.commit for step in self.line if isinstance(step, TaskLanded)}
        earlier = self.rebuild or OpenRebuild(None, self.base_head, False, commits)
        is_asked_for = any(request.failure is None for request in self.rebuilds[: started.requests])
        self.rebuild = OpenRebuild(
            started.old_head, earlier.old_base, earlier.is_asked_for or is_asked_for, earlier.commits
        )
        self.dropped += started.dropped
        self._rewind(started)

    def _rewind(self, rewind: events.RebuildStarted) -> None:
        for step in self.line[rewind.kept :]:
            if not isinstance(step, HeadAdopted) and (task := self.tasks.get(step.task_id)):
                task.shown_state, task.commit, task.is_found = ChildState.PENDING, None, False
        self.line, self.rebuilds = self.line[: rewind.kept], self.rebuilds[rewind.requests :]
        if rewind.base != self.base_head:
            self.old_base = self.base_head
        self.base_head, self.base_ref = rewind.base, rewind.base_ref
        self.reopened, self.rewinding = self._still_planned(rewind.reopened), None
        for step in rewind.found:
            self._advance(step)

    def _still_planned(self, commits: Iterable[events.OldCommit]) -> list[events.OldCommit]:
        return [old for old in commits if not old.task_id or old.task_id in self.tasks]

    @staticmethod
    def _move(task: BatchTask, state: ChildState) -> None:
        """A person's skip may cross with what the runner writes. The skip stands, unless the task landed."""
        if task.shown_state not in DONE:
            task.shown_state, task.failure, task.candidate = state, None, None

    def _adopt_plan(self, event: events.PlanAuthorized) -> None:
        self.plan, self.digest, self.held = event.plan, event.digest, ()
        self.run = event.run or self.run
        self.policy = event.policy or Policy(event.shared_paths, forbidden=event.plan.sources)
        self._list_tasks()

    def _list_tasks(self, *landing: str) -> None:
        """Make `tasks` the plan's tasks and their parts. A task that stays keeps all that is known."""
        have_rests = {task_id for task_id, batch_task in self.tasks.items() if batch_task.rest}
        tasks = with_parts(self.plan.tasks, have_rests, {*self.have_commits, *landing})
        self.graph = PlanGraph(tasks, self.policy)
        self.tasks = {task.id: self.tasks.get(task.id) or BatchTask(task) for task in tasks}
        for task in tasks:
            batch_task = self.tasks[task.id]
            if batch_task.intent != task.intent:
                self._move(batch_task, ChildState.PENDING)
            batch_task.planned, batch_task.continued_in = task, None
            if task.intent.part_of:
                before = self.tasks[task.blocked_by[0]]
                before.continued_in = task.id
                if before.proven_by or before.intent.is_proven_earlier:
                    batch_task.planned = replace(task, intent=replace(task.intent, is_proven_earlier=True))
        held = set(self.held)
        self.held = tuple(task.id for task in tasks if task.intent.planned_id in held)
        self.reopened = self._still_planned(self.reopened)
        self._order = list(TopologicalSorter({task.id: task.blocked_by for task in tasks}).static_order())
