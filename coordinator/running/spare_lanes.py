"""Taking over a lane that has landed in another batch of this repository. Blocking."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from coordinator.batch.events import LaneReleased
from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import slugs_in
from coordinator.batch.runner_lock import has_runner
from coordinator.batch.state import Child
from coordinator.batch.tasks import read_record
from kernel.eventlog import FORMAT_VERSION, StoreCorrupt
from kernel.locks import file_lock
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree
from lanes.steward import find_filled, vacate, why_kept

_TAKEN_BY = "laneway-taken-by"


@contextmanager
def lane_lock(layout: Layout, task_id: str, *, wait: bool = True) -> Iterator[None]:
    """Keeps `lane-steward` and the runners from releasing and reusing one child's lane at the same time.

    Without `wait`, raises `BlockingIOError` if another process has it.
    """
    folder = layout.task_folder(task_id)
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder / "lane.lock", wait=wait):
        yield


def spare_files(layout: Layout, child: Child) -> str | None:
    """The commit that a child's lane must hold to serve another task. None if it may not.

    What a person went on to write in the lane of a task that was parked would land with the other.
    """
    record = read_record(layout, child)
    return record.delivered if child.commit and not record.was_parked else None


def take_from_another_batch(repository: Repository, layout: Layout, folder: Path) -> Path | None:
    """A lane near `folder` that `lane-steward` would release. Its batch then has it no more."""
    for slug in slugs_in(layout.location):
        other = Layout(layout.location, slug)
        with suppress(StoreCorrupt, OSError):  # What is wrong with that batch is no concern of this one.
            if slug != layout.slug and not has_runner(other) and (lane := _take(repository, other, folder)):
                return lane
    return None


def is_taken(repository: Repository, path: Path, folder: Path) -> bool:
    """Whether another batch than the one of `folder` has taken over the lane at `path`."""
    worktree = Worktree.open(repository, path)
    mark = worktree.git_dir / _TAKEN_BY if worktree else None
    return bool(mark and mark.exists() and mark.read_text() != folder.name)


def _take(repository: Repository, other: Layout, folder: Path) -> Path | None:
    with closing(Journal(other)) as journal:
        journal.catch_up()
        state = journal.state
        if state.format_version != FORMAT_VERSION or (state.run and state.run.external_steward):
            return None
        for task_id in [each.task.id for each in state.children.values() if each.commit and each.lane]:
            with suppress(BlockingIOError), lane_lock(other, task_id, wait=False):
                journal.catch_up()
                child = state.children.get(task_id)
                if not (child and child.lane and (files := spare_files(other, child))):
                    continue
                lane = Path(child.lane)
                if lane.parent.parent != folder.parent or why_kept(repository, lane, files):
                    continue
                if worktree := find_filled(repository, lane):
                    vacate(worktree)
                    (worktree.git_dir / _TAKEN_BY).write_text(folder.name)
                    journal.append(LaneReleased(task_id))
                    return lane
    return None
