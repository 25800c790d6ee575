"""The report: where a batch stands, and what moves it on. Its JSON form is part of the interface."""

import dataclasses
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from coordinator.batch.agents import AgentReport, iso_time
from coordinator.batch.bets import RunAheadReport
from coordinator.batch.events import RunEnded
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState, BatchTask, ChildState, OpenRebuild
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal, State
from kernel.digest import digest
from kernel.failure import Cause
from kernel.usage import Usage
from lanes.text import listed, printable


@dataclass(frozen=True)
class ChildReport:
    task_id: str
    """The task's id."""
    state: ChildState
    """Where the task stands."""
    reason: Cause | None
    """Why it is parked or blocked, for programs."""
    detail: str | None
    """Why it is in that state, for people."""
    attempts: int
    """How often its agent was started."""
    commit: str | None
    """Its commit, once it has landed. Null if the base had its change already."""
    lane: str | None
    """The path of its worktree."""
    log: str | None
    """The path of the log of what parked it."""
    recovery_action: str | None
    """The command that moves it on."""
    cost_usd: float | None
    """What its agents and reviewers have reported as their cost."""
    grown: tuple[str, ...] = ()
    """The paths beyond its scope that it changes, as `grow_into` allows."""
    merged: tuple[str, ...] = ()
    """The paths in which its change was merged with one that landed while it ran."""
    agent: str | None = None
    """Who made its last attempt, such as `executor`, `fallback 1` or `escalation 2`."""
    proven_by: str | None = None
    """Once it has landed: its check that fails without its change, if `prove` asked for one."""
    changed_tests: tuple[str, ...] = ()
    """Once it has landed: the existing tests that it edits, and the files that decide how they run."""
    notes: str | None = None
    """What its agent wants you to know."""
    rest: str | None = None
    """If its commit is only a part: what remains of the goal, in its agent's words."""
    continued_in: str | None = None
    """The task that goes on with its goal. The goal is done when a part without this has landed."""


@dataclass(frozen=True)
class Handoff:
    role: Literal["lane-steward"]
    """Who is to act."""
    action: Literal["provision", "release"]
    """Whether to make the lane or to remove it."""
    task_id: str
    """The task whose lane it is."""
    lane_branch: str
    """The branch that the lane has checked out."""
    base_head: str | None
    """The commit at which a new lane starts."""
    path: str | None
    """The lane to remove."""


@dataclass(frozen=True, kw_only=True)
class Report:
    # The JSON Schema takes its descriptions from the docstrings. A plain dict spares `status` pydantic.
    __pydantic_config__: ClassVar = {"use_attribute_docstrings": True}

    batch_id: str | None = None
    """The batch's id, which its commits and audit records name."""
    initiative: str | None = None
    """The plan's name."""
    state: State
    """Where the batch stands. It is `interrupted` if its run was killed."""
    reason: Reason | None = None
    """Why it is not complete, for programs."""
    detail: str | None = None
    """Why it is not complete, for people."""
    recovery_action: str | None = None
    """What to do next."""
    branch: str | None = None
    """The batch's branch."""
    base_head: str | None = None
    """The commit that the batch builds on."""
    base_ref: str | None = None
    """The branch that the batch began from, or was last synced with."""
    behind: int | None = None
    """How many commits that branch has which the batch lacks."""
    head: str | None = None
    """The batch's last commit. If someone has rewritten the branch, the last good commit."""
    plan_digest: str | None = None
    """The digest of the authorized plan."""
    children: tuple[ChildReport, ...] = ()
    """The tasks."""
    releasable_lanes: tuple[str, ...] = ()
    """The paths of the lanes whose tasks have landed."""
    handoffs: tuple[Handoff, ...] = ()
    """What an external steward is to do."""
    cost_usd: float | None = None
    """What the agents have reported as their cost, over all runs."""
    paused_until: str | None = None
    """While all agents are rate-limited: when the next one may start, in ISO 8601."""
    agents: tuple[AgentReport, ...] = ()
    """What each agent did."""
    warnings: tuple[str, ...] = ()
    """What the last run warned of."""
    confinement: str | None = None
    """What confined the last run's agents, `setup` and checks: `bubblewrap`, `landlock` or `seatbelt`."""
    run_ahead: RunAheadReport | None = None
    """What running ahead has saved and cost, over all runs. Null if no agent has run ahead."""

    @property
    def exit_status(self) -> int:
        return self.state.exit_status

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)


def refusal_report(refusal: Refusal, slug: str | None) -> Report:
    return Report(
        initiative=slug,
        state=refusal.state,
        reason=refusal.reason,
        detail=printable(refusal.detail),
        recovery_action=printable(refusal.recovery_action),
    )


def batch_report(layout: Layout, state: BatchState, *, is_running: bool) -> Report:
    states = state.shown_states()
    tasks = tuple(_task_report(layout.slug, state, task, states) for task in state.tasks.values())
    if state.rebuild and not is_running:
        tasks = tuple(_as_on_the_branch(task, state.rebuild) for task in tasks)
    ending = _ending(layout.slug, state, tasks, is_running)
    landed = [c for c in tasks if c.state is ChildState.COMMITTED and c.lane and Path(c.lane).is_dir()]
    return Report(
        batch_id=state.batch_id,
        initiative=layout.slug,
        state=ending.state,
        reason=ending.reason,
        detail=ending.detail and printable(ending.detail),
        recovery_action=ending.recovery_action,
        branch=layout.branch,
        base_head=state.rebuild.old_base if state.rebuild else state.base_head,
        base_ref=state.base_ref,
        head=state.branch_head,
        plan_digest=state.digest,
        children=tasks,
        releasable_lanes=tuple(task.lane for task in landed if task.lane),
        handoffs=tuple(_handoffs(layout, state, states, landed)),
        cost_usd=sum((task.usage for task in state.tasks.values()), Usage()).cost_usd,
        warnings=tuple(state.warning_texts),
        confinement=state.run.confinement if state.run else None,
        run_ahead=state.bets.report(),
        paused_until=_pause_end(state) if is_running else None,
        agents=state.agents.report(
            (task.task_id for task in tasks if task.commit), time.time() if is_running else None
        ),
    )


def _as_on_the_branch(task: ChildReport, rebuild: OpenRebuild) -> ChildReport:
    """Give a task the commit that the branch still has for it, unless it waits for a person."""
    if task.state is ChildState.NEEDS_HUMAN or not (commit := rebuild.commits.get(task.task_id)):
        return task
    return dataclasses.replace(task, state=ChildState.COMMITTED, commit=commit, reason=None, detail=None)


def _pause_end(state: BatchState) -> str | None:
    return iso_time(end) if (end := state.agents.paused_until(time.time())) else None


_OUTDATED_BY_A_REBUILD = (
    *(Reason.CHILDREN_PARKED, Reason.FINAL_CHECK_FAILED, Reason.BASE_BROKEN),
    *(Reason.COMMIT_NOT_CARRIED, Reason.LINEAGE_BROKEN, Reason.BRANCH_NOT_LANDED),
)
_UNSTARTED = (ChildState.PENDING, ChildState.ENROLLED)


def _handoffs(
    layout: Layout, state: BatchState, states: Mapping[str, ChildState], landed: list[ChildReport]
) -> Iterator[Handoff]:
    if not (state.run and state.run.external_steward):
        return
    for task_id, task in state.tasks.items():
        if (base := task.requested_base) and states[task_id] in _UNSTARTED:
            yield Handoff("lane-steward", "provision", task_id, layout.lane_branch(task_id), base, None)
    for task_id, lane in ((task.task_id, task.lane) for task in landed):
        yield Handoff("lane-steward", "release", task_id, layout.lane_branch(task_id), None, lane)


def _ending(slug: str, state: BatchState, tasks: tuple[ChildReport, ...], is_running: bool) -> RunEnded:
    if is_running:
        return RunEnded(State.RUNNING)
    ending = state.ending or RunEnded(State.INTERRUPTED, None, "Its runner was killed.", run_command(slug))
    if state.rebuilds and ending.reason in (None, *_OUTDATED_BY_A_REBUILD):
        return RunEnded(State.INTERRUPTED, None, "The next run rebuilds the branch.", run_command(slug))
    if state.offered and ending.reason in (None, Reason.CHILDREN_PARKED, Reason.BRANCH_NOT_LANDED):
        detail = f"The next run lands {listed(list(state.offered))}."
        return RunEnded(State.INTERRUPTED, None, detail, run_command(slug))
    # People act between runs, so what is left to do is worked out again.
    if ending.reason is Reason.CHILDREN_PARKED:
        parked = [task for task in tasks if task.state is ChildState.NEEDS_HUMAN]
        if not parked:
            detail = "No task is parked any more."
            return dataclasses.replace(ending, detail=detail, recovery_action=run_command(slug))
        actions = [task.recovery_action for task in parked]
        plain_retries = [f"laneway retry {slug} {task.task_id}" for task in parked]
        all_plain = len(parked) > 1 and actions == plain_retries
        detail = "Parked: " + listed([f"{task.task_id} ({task.reason})" for task in parked])
        action = f"laneway retry {slug} --all" if all_plain else actions[0]
        return dataclasses.replace(ending, detail=detail, recovery_action=action)
    if ending.state is State.COMPLETED and any(task.state is ChildState.PENDING for task in tasks):
        return RunEnded(State.INTERRUPTED, None, "A skipped task was taken up again.", run_command(slug))
    return ending


def _task_report(
    slug: str, batch: BatchState, task: BatchTask, states: Mapping[str, ChildState]
) -> ChildReport:
    task_id, state = task.id, states[task.id]
    by = batch.agents.last.get(task_id)
    reason, detail, log, action = None, None, None, None
    if state is ChildState.NEEDS_HUMAN and task.failure:
        reason, detail, log = task.failure.cause, task.failure.detail, task.failure.log
        action = next_step(slug, task_id, reason, is_manual=task.intent.manual)
    elif state is ChildState.SKIPPED_BLOCKED:
        missing = [need for need in task.blocked_by if states[need] is not ChildState.COMMITTED]
        reason, detail = Cause.DEPENDENCY_NOT_COMMITTED, f"It needs {listed(missing)}."
    elif task.is_found:
        detail = f"{(task.commit or '')[:12]} had its change already."
    elif state is ChildState.PENDING and task_id in batch.held:
        detail = f"Its text in the plan has changed, and is not authorized: `laneway apply {slug}`"
    elif state in _UNSTARTED and task.refused_offer:
        detail = f"The offered lane was refused: {task.refused_offer}"
    detail = detail and printable(detail)
    return ChildReport(
        task_id,
        state,
        reason,
        detail,
        task.attempts,
        None if task.is_found else task.commit,
        task.lane,
        log,
        action,
        task.usage.cost_usd,
        task.grown,
        task.merged,
        agent=by.agent if by else None,
        proven_by=_proving_check(task),
        changed_tests=task.changed_tests if task.commit else (),
        notes=printable(task.notes) or None,
        rest=printable(task.rest) or None,
        continued_in=task.continued_in,
    )


def _proving_check(task: BatchTask) -> str | None:
    checks = task.intent.descriptors if task.commit and task.proven_by else ()
    return next((printable(str(check)) for check in checks if digest(check) == task.proven_by), None)


def next_step(slug: str, task_id: str, cause: Cause, *, is_manual: bool = False) -> str:
    match cause:
        case Cause.CRITICAL_RISK | Cause.PROTECTED_CHANGE:
            return f"laneway approve {slug} {task_id}"
        case Cause.QUESTION:
            return f"laneway retry {slug} {task_id} --note 'YOUR ANSWER'"
        case Cause.TAKEN | Cause.MANUAL:
            return f"laneway retry {slug} {task_id} --as-is"
        case Cause.REPLAN_REQUIRED:
            return f"laneway finding list {slug} {task_id}"
        case _:
            return f"laneway retry {slug} {task_id}{' --as-is' * is_manual}"
