"""The warnings about a plan that was made from a task list. Blocking."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from coordinator.batch.lookup import returning
from coordinator.batch.state import BatchState
from coordinator.preparation.prepared_run import PreparedRun
from integration_guard.task_list import MAX_LIST_BYTES, Item, NoTaskList, TaskList
from kernel.intent import Ticks
from lanes.text import listed


def list_warnings(prepared: PreparedRun) -> Iterator[str]:
    plan, recorded = prepared.plan, prepared.recorded or BatchState()
    landed = {*recorded.landed, *(old.task_id for old in returning(prepared.layout, recorded))}
    intents = [task.intent for task in plan.tasks if task.id not in landed]
    stuck = [each for each in intents if not (each.scope or each.manual or prepared.policy.may_grow(each))]
    if stuck:
        yield (
            f"These tasks have an empty scope and cannot grow: {listed([each.task_id for each in stuck], 5)}."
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

    items = {each.task_id: items_of(each.ticks) for each in intents if each.ticks}
    again = f"`laneway import {shlex.quote(plan.task_list)} --slug {plan.slug}`"
    if lost := [task_id for task_id, found in items.items() if not all(found)]:
        sync = "" if prepared.starts_at_head else f", then `laneway sync {plan.slug}`"
        yield (
            f"{plan.task_list} in {commit[:12]} lacks items that these tasks are to tick: {listed(lost, 5)}."
            f" Commit the list{sync}. If its items were reworded, run {again}."
        )
    done = [task_id for task_id, found in items.items() if all(each and not each.is_open for each in found)]
    if done and (prepared.starts_at_head or onto):
        yield f"{plan.task_list} has these tasks' items as done already: {listed(done, 5)}. Run {again}."
    synced = landed - recorded.leaving if onto else ()
    ticked = {task.id: task.intent.ticks for task in plan.tasks if task.id in synced}
    if gone := [key for key, ticks in ticked.items() if ticks and not all(items_of(ticks))]:
        yield (
            f"{plan.task_list} in {commit[:12]} lacks items that these landed tasks have ticked:"
            f" {listed(gone, 5)}. If they were moved or reworded, tick them yourself."
        )
