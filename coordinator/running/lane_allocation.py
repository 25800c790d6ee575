"""Choosing which worktree a task gets, from the built-in steward or from an external one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

from trio.to_thread import run_sync

from coordinator.batch.events import LaneAssigned, LaneRequested, OfferRefused, Warned
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchTask
from coordinator.batch.task_lock import lane_lock
from coordinator.batch.tasks import read_record
from coordinator.running.journal_writer import JournalWriter
from kernel.record import Phase, TaskRecord
from lanes.git.errors import GitError
from lanes.git.location import other_owner
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree, worktrees
from lanes.lane import has_lost_files
from lanes.steward import Place, admit, hand_over, remove_empty_folders

_REUSABLE = "_lane-"
"""No task's id starts like this."""


@dataclass
class LaneAllocator:
    journal: JournalWriter
    repository: Repository
    folder: Path
    is_external: bool
    reuses: bool
    _claimed: set[str] = field(default_factory=set, init=False)
    """The landed tasks whose lanes have been considered for reuse."""
    _numbers: Iterator[int] = field(default_factory=lambda: count(1), init=False)

    def can_provide(self, record: TaskRecord) -> bool:
        task = self.journal.state.tasks[record.intent.task_id]
        return not self.is_external or record.phase is Phase.SETTLED or self._has_lane(task)

    async def place_of(self, task: BatchTask, *, has_files: bool) -> Place:
        """A task whose record has files gets no spare lane: what is in that would pass for its work."""
        task_id, may_reuse = task.id, self.reuses and not has_files
        has_lane = self._has_lane(task)
        is_handed_over = not has_lane and may_reuse and await self._take_spare_lane(task_id)
        if not (has_lane or is_handed_over):
            await self.journal.record(LaneAssigned(task_id, str(await self._free_path(task_id))))
        assert task.lane
        return replace(place_at(self.journal.layout, task_id, Path(task.lane)), is_handed_over=is_handed_over)

    async def has_lost_files(self, task: BatchTask, record: TaskRecord) -> bool:
        return await run_sync(has_lost_files, self.repository, record, Path(task.lane) if task.lane else None)

    async def request(self, records: Iterable[TaskRecord], head: str) -> None:
        """Ask the external steward for the lanes that these lack. A request that is open stays as it is."""
        for record in records:
            task_id, files = record.intent.task_id, record.snapshot
            if not self.can_provide(record) and self.journal.state.tasks[task_id].requested_base is None:
                commit = await run_sync(self.repository.resolve, files.commit) if files else None
                await self.journal.record(LaneRequested(task_id, commit or head))

    async def consider(self, offers: Mapping[str, Path]) -> None:
        for task_id, path in offers.items():
            task = self.journal.state.tasks.get(task_id)
            if task is None:
                self.journal.append(Warned(f"A lane is offered for {task_id}, which is not in the plan."))
            elif task.requested_base:
                branch = self.journal.layout.lane_branch(task_id)
                try:
                    fault = await run_sync(admit, self.repository, path, branch, task.requested_base)
                except GitError as error:
                    fault = str(error)
                await self.journal.record(
                    OfferRefused(task_id, fault) if fault else LaneAssigned(task_id, str(path))
                )
            elif task.lane is None and task.commit is None:
                self.journal.append(OfferRefused(task_id, "no lane has been asked for yet"))

    def _has_lane(self, task: BatchTask) -> bool:
        """A copy of the repository has the original's journal, and so the paths of the original's lanes."""
        lane = Path(task.lane) if task.lane else None
        return bool(lane and lane.is_dir() and not other_owner(self.repository.common_dir, lane))

    async def _free_path(self, task_id: str) -> Path:
        """Return a folder that no other task or copy of the repository has a lane in.

        It has the task's name or, if another task may get it later, a number. A worktree is not renamed,
        since what `setup` installs holds its path.
        """
        earlier = await run_sync(self.repository.checked_out_at, self.journal.layout.lane_branch(task_id))
        taken = {task.lane for task in self.journal.state.tasks.values() if task.id != task_id}
        if self.reuses:
            own = [earlier] if earlier and earlier.parent == self.folder else []  # The state was lost.
            paths = chain(own, (self.folder / f"{_REUSABLE}{next(self._numbers)}" for _ in count()))
            paths = chain(path for path in paths if path in own or not path.exists())
        else:
            paths = chain(self.folder / f"{task_id}{f'+{number}' if number else ''}" for number in count())
        return next(
            p for p in paths if str(p) not in taken and not other_owner(self.repository.common_dir, p)
        )

    async def _take_spare_lane(self, task_id: str) -> bool:
        for task in list(self.journal.state.tasks.values()):
            if task.commit and task.lane and task.id not in self._claimed:
                self._claimed.add(task.id)
                lane = Path(task.lane)
                with suppress(BlockingIOError), lane_lock(self.journal.layout, task.id, wait=False):
                    # What a person went on to write in the lane of a parked task would land with the other.
                    record = await run_sync(read_record, self.journal.layout, task)
                    files = None if record.was_parked else record.delivered
                    is_ours = lane.parent == self.folder and lane.name.startswith(_REUSABLE)
                    if is_ours and files and await run_sync(hand_over, self.repository, lane, files):
                        await self.journal.record(LaneAssigned(task_id, str(lane)))
                        return True
        return False


def place_at(layout: Layout, task_id: str, path: Path) -> Place:
    return Place(path, layout.lane_branch(task_id), layout.pins(task_id))


def leftover_checkouts(repository: Repository, layout: Layout) -> list[tuple[Worktree, Path]]:
    """Each with the scratch folder that it is in."""
    return [
        (worktree, top)
        for worktree in worktrees(repository)
        if (top := layout.scratch_folder_of(worktree.path))
    ]


def remove_leftover_checkouts(repository: Repository, layout: Layout) -> None:
    """The runner's lock must be held."""
    for worktree, scratch in leftover_checkouts(repository, layout):
        worktree.remove()
        # Only what is empty: in a copy of the repository, the folder may be in use by the original.
        with suppress(OSError):
            for folder in worktree.path.parents:
                if folder.is_relative_to(scratch):
                    folder.rmdir()
        remove_empty_folders(scratch.parent)
