"""Finding a batch that has been started, and its tasks, for the commands that read or change them."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path

from coordinator.batch.current_report import report_as_it_is_now
from coordinator.batch.events import OldCommit
from coordinator.batch.journal import Journal, Listener
from coordinator.batch.layout import Layout, state_root
from coordinator.batch.migration import migrate
from coordinator.batch.report import Report
from coordinator.batch.runner_lock import has_runner, runner_lock
from coordinator.batch.state import DONE, BatchState, BatchTask, ChildState
from coordinator.batch.tasks import read_record, read_records, state_of, states_of
from coordinator.errors import refusing
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal
from integration_guard.events import HeadAdopted
from kernel.eventlog import FORMAT_VERSION
from lanes.git.location import Location, current_folder, locate
from lanes.git.repository import Commit, Repository
from lanes.text import listed


def find_repository(cwd: Path | None) -> Location:
    with refusing():
        return locate(cwd or current_folder(), os.environ, despite_bare=True)


def find_layout(slug: str, cwd: Path | None) -> Layout:
    """Return the layout of a batch that need not have been started. Raises `Refusal`."""
    from coordinator.readers.initiative import check_slug  # `status` starts faster without it.

    check_slug(slug)
    return Layout(find_repository(cwd), slug)


def slugs_in(location: Location) -> list[str]:
    return sorted(path.parent.name for path in state_root(location).glob("*/journal.sqlite"))


@contextmanager
def open_batch(slug: str, cwd: Path | None, *listeners: Listener) -> Iterator[Journal]:
    """The batch's journal, read through `listeners`. Raises `Refusal`, for the block's errors too."""
    location = find_repository(cwd)
    with refusing(slug):
        if slug not in (known := slugs_in(location)):
            raise _no_batch(slug, known)
        with closing(Journal(Layout(location, slug))) as journal:
            journal.listeners += listeners
            journal.catch_up()
            if not journal.state.batch_id:
                raise _no_batch(slug, [])
            # The tasks' stores of format 1 lack decisions. Those of later formats can be read as they are.
            if journal.state.format_version == 1 and not has_runner(journal.layout):
                upgrade(journal)
            yield journal


def upgrade(journal: Journal) -> None:
    """Migrate a batch that an older release stored. Raises `Refusal` while that release is running it."""
    if journal.state.format_version < FORMAT_VERSION:
        with runner_lock(journal.layout):
            migrate(journal.layout)
        journal.state.format_version = FORMAT_VERSION
        journal.catch_up()


def current_report(journal: Journal) -> Report:
    is_running = has_runner(journal.layout)
    journal.catch_up()  # A runner that has just gone wrote its ending first.
    return report_as_it_is_now(journal.layout, journal.state, is_running=is_running)


def task_named(state: BatchState, task_id: str) -> BatchTask:
    """Raises `Refusal`."""
    if task_id in state.tasks:
        return state.tasks[task_id]
    detail = f"The batch {state.plan.slug} has no task {task_id!r}.{_guess(task_id, list(state.tasks))}"
    raise Refusal(Reason.INVALID_REQUEST, detail, f"laneway status {state.plan.slug}")


def own_state(layout: Layout, state: BatchState, task: BatchTask) -> ChildState:
    """The task's state in its record, whatever became of its dependencies."""
    if task.commit:
        return ChildState.COMMITTED
    return state_of(read_record(layout, task))


def read_states(layout: Layout, state: BatchState) -> dict[str, ChildState]:
    """Each task's state, from its record and its dependencies."""
    return states_of(state, read_records(layout, state).__getitem__)


def returning(layout: Layout, state: BatchState) -> list[OldCommit]:
    """Return the commits that a rebuild has taken off the line, and that were not dropped."""
    return state.not_dropped(read_states(layout, state)) if state.reopened else []


def lacks_commits(layout: Layout, state: BatchState) -> bool:
    """Return whether a rebuild is unfinished, or the branch still lacks something that it had before."""
    return state.has_open_rebuild or bool(returning(layout, state))


def has_work(layout: Layout, state: BatchState) -> bool:
    """Return whether there is a rebuild, a branch or a task to finish."""
    if state.offered or lacks_commits(layout, state):
        return True
    return any(task_state not in DONE for task_state in read_states(layout, state).values())


def persons_commits(repository: Repository, state: BatchState, *options: str) -> list[Commit]:
    """Those on the branch that no task made, oldest first. `options` are for `git log`."""
    landings = {step.commit for step in state.line if not isinstance(step, HeadAdopted)}
    on_branch = repository.log("--first-parent", *options, state.head, f"^{state.base_head}")
    return [commit for commit in on_branch if commit.id not in landings]


def _no_batch(slug: str, known: list[str]) -> Refusal:
    detail = f"No batch {slug!r} has been started in this repository.{_guess(slug, known)}"
    action = f"See `laneway status`, or start or resume it with `{run_command(slug)}`."
    return Refusal(Reason.INVALID_REQUEST, detail, action)


def _guess(name: str, known: list[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, n=1))


def whole_id(slug: str, name: str) -> str:
    """Return the one id in the batch that is `name`, or else starts with it. Raises `Refusal` for several.

    A name that fits none is returned as it is, so that the command can say what is wrong.
    """
    ids: list[str] = []
    with suppress(Refusal), open_batch(slug, None) as journal:
        ids = list(journal.state.tasks)
    found = [task_id for task_id in ids if name and task_id.startswith(name)]
    if name in ids or not found:
        return name
    if found[1:]:
        detail = f"Several tasks of {slug} start with {name!r}: {listed(found, 10)}."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Give more of the task's id.")
    return found[0]
