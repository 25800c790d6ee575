"""The warnings about a plan and its settings: for `laneway plan`, before a run, and after it. Blocking.

A warning never stops a run. The reasons to refuse one are in `preflight.py`.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from coordinator.batch.events import RunStarted
from coordinator.batch.lookup import returning
from coordinator.batch.state import BatchState
from coordinator.preparation.check_warnings import missing_install, unchecked_batch, unmatched_inputs
from coordinator.preparation.file_kinds import BROKEN_BY_UNION, CI
from coordinator.preparation.hazards import hazards, installs_from_lanes
from coordinator.preparation.hosts import ChosenHosts
from coordinator.preparation.preflight import missing_specs, required_specs
from coordinator.preparation.prepared_run import PreparedRun, commands_of
from coordinator.readers.rules import FLOORS_FILE, NO_TOUCH_FILE
from integration_guard.task_list import MAX_LIST_BYTES, Item, NoTaskList, TaskList
from kernel.intent import Ticks
from kernel.scope import Scope
from lanes.git.user_checkout import indexed
from lanes.text import listed, one_line


def plan_warnings(prepared: PreparedRun) -> Iterator[str]:
    """Yields the warnings that both `plan` and `run` give."""
    if prepared.recorded and prepared.recorded.run:
        yield from weakenings(prepared.recorded.run, prepared.strictness)
    yield from _list_warnings(prepared)
    required = required_specs(prepared)
    if missing := [path for path in missing_specs(prepared) if path not in required]:
        where = "" if prepared.starts_at_head else f" on the branch {prepared.layout.branch}"
        yield f"Lanes do not get your version of the specification {listed(missing)}. Commit it{where}."
    repository, settings, tasks = prepared.repository, prepared.settings, prepared.plan.tasks
    yield from map(str, hazards(repository, prepared.head, prepared.lanes_dir, prepared.env, settings, tasks))
    yield from unchecked_batch(prepared.plan, settings)
    if lack := missing_install(repository, settings):
        yield f"{lack} Set it, as `laneway init` does."
    if copied := [name for name in prepared.setup_spec.copies if name.endswith("/pyvenv.cfg")]:
        yield (
            f"`copy` brings the virtual environment {listed([name.rpartition('/')[0] for name in copied])}."
            " Its scripts, such as pip and pytest, still run in yours. Make it in `setup` instead."
        )
    if settings.grow_into or settings.union_paths:
        yield from _risky_paths(prepared)
    if any(check.inputs for task in tasks for check in task.intent.descriptors):
        yield from unmatched_inputs([task.intent for task in tasks], indexed(repository.git))


def _risky_paths(prepared: PreparedRun) -> Iterator[str]:
    settings, policy = prepared.settings, prepared.policy
    # A path need not exist to be at risk, so the entries count too, and the workflow that a task could add.
    paths = {*indexed(prepared.repository.git), *settings.grow_into, *settings.union_paths}
    paths.add(".github/workflows/*.yml")

    def covered(kind: re.Pattern[str], entries: Sequence[str]) -> str:
        scope, found = Scope(entries), sorted(filter(kind.search, paths))
        return listed([path for path in found if scope.covers(path) and not policy.is_forbidden(path)], 5)

    if broken := covered(BROKEN_BY_UNION, settings.union_paths):
        yield (
            f"`union_paths` takes in {broken}. Keeping both sides' lines can break a lock file or JSON"
            " without a conflict. Put such files in `shared_paths` instead."
        )
    if settings.max_growth and (workflows := covered(CI, settings.grow_into)):
        yield (
            f"`grow_into` takes in {workflows}, so any task can change what CI runs with your secrets."
            " Name narrower entries, and put a workflow in the scope of the task that needs it."
        )


def warnings_before(prepared: PreparedRun, chosen_hosts: Sequence[ChosenHosts]) -> list[str]:
    """Returns the warnings with which a run starts."""
    settings, copies, found = prepared.settings, prepared.setup_spec.copies, []
    hosts = (host for hosts in chosen_hosts for host in (hosts.executor, hosts.reviewer) if host)
    silent = sorted({host.name for host in hosts if not host.reports_cost})
    if silent and settings.max_cost is not None:
        found.append(f"--max-cost may not hold, since these hosts may report no cost: {listed(silent)}")
    if idle := [entry for entry in settings.copy_files if not any(map(Scope([entry]).covers, copies))]:
        found.append(f"`copy` finds no untracked file for {listed(idle)}")
    return [*found, *_uncommitted_rules(prepared), *plan_warnings(prepared)]


def warnings_after(prepared: PreparedRun) -> list[str]:
    """Returns a warning for each environment of the user's that now has code from a lane."""
    commands = commands_of(prepared.settings, prepared.plan.tasks)
    with suppress(OSError):
        found = installs_from_lanes(prepared.repository, prepared.lanes_dir, prepared.env, commands)
        return list(map(str, found))
    return []


def _uncommitted_rules(prepared: PreparedRun) -> Iterator[str]:
    """A file of rules that was never committed would otherwise seem to be in force."""
    repository = prepared.repository
    base = (prepared.recorded and prepared.recorded.next_base) or prepared.base
    for name in (FLOORS_FILE, NO_TOUCH_FILE):
        path = repository.root / name
        if path.is_file() and path.read_bytes().split() != (repository.read_file(base, name) or b"").split():
            yield (
                f"{name} is not in force as your checkout has it. It is read from the batch's base,"
                f" {base[:12]}, where it must be committed as a plain file."
            )


def _raised(old: float | None, new: float | None) -> bool:
    return old is not None and (new is None or new > old)


def _lost_some(old: list[str], new: list[str]) -> bool:
    return not set(old) <= set(new)


def _replaced(old: str | None, new: str | None) -> bool:
    """Nobody can tell which of two reviewers is the stricter, so any other one may be the weaker."""
    return old is not None and new != old


_RECHECKS = ("rollup", "affected", "all")
_IS_WEAKER: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("confine", "sandbox", "old_tests"), lambda old, new: old and not new),
    "max_children": lambda old, new: old != 0 and _raised(old, new),  # 0 only opens the batch.
    "recheck": lambda old, new: _RECHECKS.index(new) < _RECHECKS.index(old),
    "final_checks": _lost_some,
    "guard_checks": _lost_some,
    "protect": _lost_some,
    **dict.fromkeys(("shared_paths", "union_paths", "grow_into"), lambda old, new: _lost_some(new, old)),
    "reviewer": _replaced,
    "review_angles": _lost_some,
    "review_directive": _replaced,
}


def weakenings(last: RunStarted, now: Mapping[str, object]) -> Iterator[str]:
    """Yields a warning for each setting in `now` that is less strict than in the last run."""
    # An older release recorded only the flags.
    before = json.loads(last.strictness or last.flags)
    for key in now:
        is_weaker = _IS_WEAKER.get(key, _raised)  # The other settings are limits and budgets.
        if key in before and is_weaker(before[key], now[key]):
            how = "may be" if is_weaker is _replaced and now[key] else "is"
            change = f"{key} was {_shown(before[key])}, and is now {_shown(now[key])}"
            yield f"This run {how} less strict than the last: {change}."


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "not set" if value is None else one_line(json.dumps(value, ensure_ascii=False), 300)


def _list_warnings(prepared: PreparedRun) -> Iterator[str]:
    """Yield the warnings about a plan that was made from a task list."""
    plan, recorded = prepared.plan, prepared.recorded or BatchState()
    landed = {*recorded.landed, *(old.task_id for old in returning(prepared.layout, recorded))}
    intents = [task.intent for task in plan.tasks if task.id not in landed]
    stuck = [
        intent
        for intent in intents
        if not (intent.scope or intent.manual or prepared.policy.may_grow(intent))
    ]
    if stuck:
        yield (
            f"These tasks have an empty scope and cannot grow: "
            f"{listed([intent.task_id for intent in stuck], 5)}."
            " Set `grow_into`, or name their paths."
        )
    if not plan.task_list:
        return
    onto = recorded.next_base
    commit = onto or (prepared.head if prepared.starts_at_head else prepared.tip or prepared.base)

    @cache
    def task_list(path: str) -> TaskList:
        data = prepared.repository.read_file(commit, path) or b""
        with suppress(NoTaskList):
            return TaskList(data.decode(errors="surrogateescape") if len(data) <= MAX_LIST_BYTES else "")
        return TaskList("")

    def items_of(ticks: Ticks) -> list[Item | None]:
        return list(map(task_list(ticks.path).find, ticks.items))

    items = {intent.task_id: items_of(intent.ticks) for intent in intents if intent.ticks}
    again = f"`laneway import {shlex.quote(plan.task_list)} --slug {plan.slug}`"
    if lost := [task_id for task_id, found in items.items() if not all(found)]:
        sync = "" if prepared.starts_at_head else f", then `laneway sync {plan.slug}`"
        yield (
            f"{plan.task_list} in {commit[:12]} lacks items that these tasks are to tick: {listed(lost, 5)}."
            f" Commit the list{sync}. If its items were reworded, run {again}."
        )
    done = [task_id for task_id, found in items.items() if all(item and not item.is_open for item in found)]
    if done and (prepared.starts_at_head or onto):
        yield f"{plan.task_list} has these tasks' items as done already: {listed(done, 5)}. Run {again}."
    synced = landed - recorded.leaving if onto else ()
    ticked = {task.id: task.intent.ticks for task in plan.tasks if task.id in synced}
    if gone := [key for key, ticks in ticked.items() if ticks and not all(items_of(ticks))]:
        yield (
            f"{plan.task_list} in {commit[:12]} lacks items that these landed tasks have ticked:"
            f" {listed(gone, 5)}. If they were moved or reworded, tick them yourself."
        )
