"""The tools that read a batch or act on it. Their docstrings are what the calling agent reads."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import trio
from mcp.server.mcpserver import Context
from pydantic import Field

from coordinator.actions import decisions, rebuild, stepping_in
from coordinator.actions.retry import retry as retry_tasks
from coordinator.actions.status import all_statuses
from coordinator.actions.status import status as read_status
from coordinator.batch import events
from coordinator.batch.journal import Journal, wake
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import current_report, open_batch, task_named, whole_id
from coordinator.batch.merged import with_merge
from coordinator.batch.report import Report
from coordinator.batch.runner_lock import has_runner, wait_for_runner
from coordinator.batch.state import BatchState, ChildState
from coordinator.importing.importer import Imported, import_list
from coordinator.importing.one_task import Added
from coordinator.importing.one_task import add as add_task
from coordinator.mcp.starting import Slug
from coordinator.preparation.preflight import check_plan
from coordinator.preparation.prepared_run import prepare_run
from coordinator.refusal import Reason, Refusal
from coordinator.views.forecast import Forecast, forecast_of
from coordinator.views.history import History
from coordinator.views.terminal.logs import Log, transcript
from coordinator.views.terminal.progress import Progress
from integration_guard.events import TaskLanded
from kernel.eventlog import Entry
from lanes.git.location import current_folder

MAX_LINES = 100
_CHANGES = (TaskLanded, events.TaskFound, events.TaskParked, events.TaskSkipped, events.PersonDecided)

_watched: set[Layout] = set()


@dataclass(frozen=True)
class News:
    cursor: int
    timed_out: bool
    progress: list[str]
    """The last lines of what has happened since the cursor that was given."""
    report: Report


async def next_change(
    slug: str, cwd: Path, cursor: int, seconds: float, on_progress: Callable[[int, str], Awaitable[None]]
) -> News:
    """Wait until a task has landed, parked or been decided on after `cursor`, or no runner is left."""
    lines: list[str] = []
    progress = Progress()
    latest, reported, has_changed = 0, 0, False

    def on_event(entry: Entry[events.Event], state: BatchState) -> None:
        nonlocal latest, has_changed
        latest, news = entry.serial, progress.lines(entry, state)
        if entry.serial > cursor:
            has_changed |= isinstance(entry.event, _CHANGES)
            lines.extend(news)

    with open_batch(slug, cwd, on_event) as journal, journal.wakeup_pipe() as wakeup_pipe:
        cursor = min(cursor, latest)  # It may be that of an abandoned batch.
        with trio.move_on_after(seconds) as timer:
            while _is_running(journal) and not has_changed:
                _wake_when_runner_ends(journal.layout)
                if len(lines) > reported:
                    reported = len(lines)
                    await on_progress(reported, lines[-1])
                await wakeup_pipe.wait()
        report = with_merge(journal.layout, journal.state, current_report(journal))
    return News(latest, timer.cancelled_caught, lines[-MAX_LINES:], report)


def _is_running(journal: Journal) -> bool:
    journal.catch_up()
    return has_runner(journal.layout)


def _wake_when_runner_ends(layout: Layout) -> None:
    """A killed runner wakes nobody. A wait for its lock cannot be cancelled, so calls share a thread."""

    def watch() -> None:
        try:
            wait_for_runner(layout)
        finally:
            _watched.remove(layout)
            wake(layout.wakeup_pipes)

    if layout not in _watched:
        _watched.add(layout)
        threading.Thread(target=watch, daemon=True).start()


MAX_LOG_CHARACTERS = 60_000


@dataclass(frozen=True)
class Batches:
    batches: list[Report]


def plan(slug: Slug) -> Forecast:
    """Validate a plan. Gives all of its faults, or else its tasks, its digest and what can run together."""
    prepared = prepare_run(slug)
    check_plan(prepared)
    return forecast_of(prepared)


def import_task_list(
    slug: Slug,
    file: Annotated[str, Field(description="The list's path in the repository.")],
    tag: Annotated[str | None, Field(description="Which of Taskmaster's lists to take.")] = None,
) -> Imported:
    """Write the plan from a task list: a Markdown checklist or plan, Taskmaster, ralph or Backlog.md.

    It runs nothing, and keeps edits of the plan. Show the user its `manual` tasks, `set_aside`
    and `commands_from_prose`.
    """
    return import_list(Path(file), slug, tag=tag)


def add(
    slug: Slug,
    goal: Annotated[str, Field(description="What the task's agent is to do.")],
    id: Annotated[str | None, Field(description="By default, the goal's first words.")] = None,
    scope: Annotated[tuple[str, ...], Field(description="What it may change. By default it grows.")] = (),
    after: Annotated[tuple[str, ...], Field(description="Tasks that must land first.")] = (),
) -> Added:
    """Add one task to the plan, or make the plan. Its check is the project's test suite. It runs nothing.

    If the batch is running, call apply next. Otherwise call start_unattended_batch. Both ask the user.
    """
    return add_task(slug, goal, task_id=id, scope=scope, after=after)


def status(slug: Annotated[str | None, Field(description="Leave it out for every batch.")] = None) -> Batches:
    """Where a batch stands: each task's state, why any is parked, and the command to run next."""
    return Batches(all_statuses() if slug is None else [read_status(slug)])


async def wait_for_change(
    context: Context,
    slug: Slug,
    cursor: Annotated[int, Field(ge=0, description="From the last result, so that you miss nothing.")] = 0,
    seconds: Annotated[
        float, Field(ge=0, le=86_400, description="Longest wait. Some clients allow 60.")
    ] = 50,
) -> News:
    """Wait until a task lands or is parked, a person acts on one, or the batch is no longer running.

    Call it again with the `cursor` that it returns, for as long as `report.state` is `running`.
    """

    async def on_progress(count: int, line: str) -> None:
        await context.report_progress(count, None, line)

    return await next_change(slug, current_folder(), cursor, seconds, on_progress)


def logs(slug: Slug, task: str, lines: Annotated[int, Field(ge=1, le=1000)] = 200) -> str:
    """The last lines that a task's agent, checks and reviewers printed."""
    history, task = History(), whole_id(slug, task)
    with open_batch(slug, None, history.on_event) as journal:
        task_named(journal.state, task)
        timeline = history.timelines[task]
        last = deque(
            (
                f"==> {item.title(timeline)}" if isinstance(item, Log) else item[:MAX_LOG_CHARACTERS]
                for item in transcript(journal, task, timeline, follow=False)
            ),
            maxlen=lines,
        )
    return "\n".join(last)[-MAX_LOG_CHARACTERS:] or f"{task} has no logs yet."


def retry(
    slug: Slug,
    task: Annotated[str | None, Field(description="Leave it out for every parked task.")] = None,
    note: Annotated[str, Field(description="For the task's agent: what to do, or the user's answer.")] = "",
    as_is: Annotated[bool, Field(description="Send its lane's files to the checks, with no agent.")] = False,
) -> Report:
    """Make a parked task runnable again, with the files that it has. This approves and waives nothing.

    A running batch starts it. Otherwise call start_unattended_batch next.
    """
    task = task and whole_id(slug, task)
    tasks = read_status(slug).children
    if any(batch_task.task_id == task and batch_task.state is ChildState.SKIPPED for batch_task in tasks):
        action = f"If they want it back, they can run `laneway retry {slug} {task}`."
        raise Refusal(Reason.NOT_AUTHORIZED, f"The user has given up {task}.", action)
    return retry_tasks(slug, task, note=note, as_is=as_is)


def tell(
    slug: Slug,
    text: str,
    task: Annotated[str | None, Field(description="Leave it out for every task that has not landed.")] = None,
) -> Report:
    """Give a task's agent an instruction. An attempt under way ends, and the next starts with `text`."""
    if task is None:
        return stepping_in.tell_all(slug, text)
    return stepping_in.tell(slug, whole_id(slug, task), text)


def take(slug: Slug, task: str) -> stepping_in.Taken:
    """Stop a task's agent, so that you or the user can edit the files in its `lane`. Other tasks go on.

    Stay within the task's scope, and do not commit. Then call retry with `as_is`.
    """
    return stepping_in.take(slug, whole_id(slug, task))


def revise(slug: Slug, task: str, note: str) -> Report:
    """Send a task that has landed back to its agent, with what to change. It ends as one commit again.

    A running batch does it. Otherwise call start_unattended_batch next.
    """
    return rebuild.revise(slug, whole_id(slug, task), note=note)


def sync(slug: Slug) -> Report:
    """Rebuild the batch on the branch that it began from, as that is now.

    Every commit is checked again. A running batch does it. Otherwise call start_unattended_batch next.
    """
    return rebuild.sync(slug)


def stop(slug: Slug) -> Report:
    """Stop a running batch, and wait until its agents have ended. No work is lost, and it can be resumed."""
    return decisions.stop(slug)
