"""Finding the task that broke a CI check, with a command that a person names. None is taken from a log."""

from dataclasses import replace

from trio.to_thread import run_sync

from coordinator.actions.scratch_checks import open_scratch_checks
from coordinator.batch.state import BatchState
from coordinator.github.client import TOKEN_VARIABLES
from coordinator.preparation.prepared_run import prepare_run
from coordinator.pull_request.notes import Feedback
from integration_guard.check_runner import CheckRunner
from integration_guard.events import ChildLanded
from kernel.intent import Command, Descriptor
from lanes.text import one_line


async def bisected(item: Feedback, command: str, state: BatchState) -> Feedback:
    """`item`, for the task on whose commit `command` starts to fail in a clean checkout."""
    prepared = await run_sync(prepare_run, state.plan.slug)
    heads = list(dict.fromkeys([state.base_head, *(step.commit for step in state.line)]))
    check, item = Descriptor(Command.shell(command)), replace(item, task_ids=())
    env = {name: value for name, value in prepared.env.items() if name not in TOKEN_VARIABLES}
    async with open_scratch_checks(replace(prepared, env=env)) as scratch:
        runner = CheckRunner(scratch.checker, scratch.logs, lambda _: None)
        if (verdict := await runner.run_check(state.head, check)).passed:
            return replace(item, why_not="the command to bisect passes here")
        culprit = heads[await runner.first_failure(heads, check)]
    if culprit == state.base_head:
        return replace(
            item, why_not=f"the command to bisect fails on the base too: {one_line(verdict.detail)}"
        )
    landings = {step.commit: step.task_id for step in state.line if isinstance(step, ChildLanded)}
    if culprit not in landings:
        return replace(item, why_not=f"a person's commit broke it, at or before {culprit[:12]}")
    text = f"{item.text}\n\nThis command passes without your change, and fails with it: {command}"
    return replace(item, task_ids=(landings[culprit],), why_not=None, text=text)
