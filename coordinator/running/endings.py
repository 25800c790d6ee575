"""How a run ends when no child can start: the final sweep, and what is left for a person."""

from collections.abc import Collection, Mapping, Sequence

from coordinator.batch.events import (
    RunEnded,
    SweepPassed,
    SweepStarted,
)
from coordinator.batch.state import DONE, BatchState, ChildState
from coordinator.errors import how_to_commit
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.journal_writer import JournalWriter
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.sweep import Breakage, sweep
from kernel.digest import digest
from lanes.text import listed
from lanes.workspaces.setup import SetupSpec


async def conclusion(
    journal: JournalWriter,
    states: Mapping[str, ChildState],
    selector: CheckSelector,
    runner: CheckRunner,
    setup: SetupSpec,
    changed: Collection[str],
) -> RunEnded:
    """Run the final sweep if it is due, and return how the run ends. `changed` are the batch's paths."""
    state, slug = journal.state, journal.layout.slug
    if held := [each for each in state.held if states[each] is ChildState.PENDING]:
        detail = f"The plan's file has changed, so these did not start with their old text: {listed(held)}"
        action = f"Read it with `laneway plan {slug}`, then run `{run_command(slug)} --yes`."
        return RunEnded(State.NEEDS_HUMAN, Reason.PLAN_CHANGED, detail, action)
    checks = selector.all_checks()
    passed = SweepPassed(selector.head, digest((checks, setup.hash)))
    if state.line and (state.swept != passed or runner.failing(selector.head)):
        journal.append(SweepStarted(selector.head, len(checks)))
        if breakage := await sweep(runner, selector, changed):
            return _broken(journal, selector, breakage)
        journal.append(passed)
    if all(each in DONE for each in states.values()):
        return RunEnded(State.COMPLETED)
    return RunEnded(State.NEEDS_HUMAN, Reason.CHILDREN_PARKED)


def awaiting_lanes(slug: str, task_ids: Sequence[str]) -> RunEnded:
    again = run_command(slug)
    action = f"lane-steward provision {slug} --json > offers.json && {again} --lane-offers offers.json"
    return RunEnded(State.AWAITING_LANES, None, f"Lanes are needed for {listed(task_ids)}.", action)


def stopped_by(refusal: Refusal, state: BatchState) -> RunEnded:
    action, slug = refusal.recovery_action, state.plan.slug
    if refusal.reason is Reason.BASE_BROKEN and state.old_base and state.is_rebuilding:
        action = (
            f"Nothing is lost. Once {state.base_ref or 'the base'} is fixed, run `laneway sync {slug} --run`."
            f" Or go back to the old base: `laneway sync {slug} {state.old_base[:12]} --run`."
        )
    return RunEnded(refusal.state, refusal.reason, refusal.detail, action)


def _broken(journal: JournalWriter, selector: CheckSelector, breakage: Breakage) -> RunEnded:
    layout, first, children = journal.layout, breakage.failed[0], journal.state.children
    by = next(
        (i for i, each in children.items() if each.commit == breakage.culprit and not each.is_found), None
    )
    commit = f"{breakage.culprit[:12]} ({by or 'no task of this plan'})"
    detail = f"{commit} broke a check.\n{first.verdict.detail}"
    if not breakage.passed_before:
        detail = (
            f"A check fails even on {commit}, where it should pass."
            f" The cause may lie outside the repository.\n{first.verdict.detail}"
        )
    if others := [f"`{each.descriptor}`" for each in breakage.failed[1:]]:
        detail += f"\nThese fail too: {listed(others, 5)}"
    other = "add a task to the plan that fixes or supersedes the check"
    if any(each.descriptor in selector.guard_checks for each in breakage.failed):
        other = "correct guard_checks, or add a task that has the failing ones as its own checks"
    elif any(each.descriptor in selector.final_checks for each in breakage.failed):
        other = "add a task that fixes it, or correct final_checks"
    again = run_command(layout.slug)
    action = f"{how_to_commit(layout.branch)} and run `{again}`. Or {other}, and run `{again} --yes`."
    if by and breakage.passed_before:
        action += f" Or send it back: `laneway revise {layout.slug} {by} --note 'WHAT BROKE' --run`."
    return RunEnded(State.NEEDS_HUMAN, Reason.FINAL_CHECK_FAILED, detail, action)
