"""Lodging: which worktree a child gets, from the built-in steward or from an external one."""

import fcntl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from trio.to_thread import run_sync

from coordinator.batch.events import LaneAssigned, LaneRequested, OfferRefused, Warned
from coordinator.batch.journal import Journal
from coordinator.batch.layout import Layout
from coordinator.batch.state import Child, ChildState
from kernel.store import read_record
from lanes.git.program import GitError
from lanes.git.repository import Repository
from lanes.steward import Place, admit, hand_over


@dataclass
class Lodging:
    journal: Journal
    repository: Repository
    folder: Path
    is_external: bool
    reuses: bool
    _claimed: set[str] = field(default_factory=set)
    """The landed children whose lanes have been considered for reuse."""

    def can_lodge(self, task_id: str) -> bool:
        child = self.journal.state.children[task_id]
        needs_none = child.own_state is ChildState.SETTLED
        return not self.is_external or needs_none or bool(child.lane and Path(child.lane).is_dir())

    async def place_of(self, child: Child, *, has_files: bool) -> Place:
        """A child whose record has files gets no spare lane: what is in that would pass for its work."""
        task_id, may_reuse = child.task.id, self.reuses and not has_files
        if child.lane is None and not (may_reuse and await self._take_spare_lane(task_id)):
            self.journal.append(LaneAssigned(task_id, str(self.folder / task_id)))
        assert child.lane
        return place_at(self.journal.layout, task_id, Path(child.lane))

    def request(self, task_ids: Iterable[str], head: str) -> None:
        """Ask the external steward for these children's lanes. A request that is open stays as it is."""
        for task_id in task_ids:
            if self.journal.state.children[task_id].requested_base is None:
                record = read_record(self.journal.layout.store(task_id))
                base = record.snapshot.commit if record and record.snapshot else head
                self.journal.append(LaneRequested(task_id, base))

    async def consider(self, offers: Mapping[str, Path]) -> None:
        for task_id, path in offers.items():
            child = self.journal.state.children.get(task_id)
            if child is None:
                self.journal.append(Warned(f"A lane is offered for {task_id}, which is not in the plan."))
            elif child.requested_base:
                branch = self.journal.layout.lane_branch(task_id)
                try:
                    flaw = await run_sync(admit, self.repository, path, branch, child.requested_base)
                except GitError as error:
                    flaw = str(error)
                self.journal.append(OfferRefused(task_id, flaw) if flaw else LaneAssigned(task_id, str(path)))
            elif child.lane is None and child.commit is None:
                self.journal.append(OfferRefused(task_id, "no lane has been asked for yet"))

    async def _take_spare_lane(self, task_id: str) -> bool:
        for child in list(self.journal.state.children.values()):
            if child.commit and child.lane and child.delivered and child.task.id not in self._claimed:
                self._claimed.add(child.task.id)
                lane = Path(child.lane)
                with suppress(BlockingIOError), custody(self.journal.layout, child.task.id, wait=False):
                    is_ours = lane.parent == self.folder
                    if is_ours and await run_sync(hand_over, self.repository, lane, child.delivered):
                        self.journal.append(LaneAssigned(task_id, str(lane)))
                        return True
        return False


def place_at(layout: Layout, task_id: str, path: Path) -> Place:
    return Place(path, layout.lane_branch(task_id), layout.pins(task_id))


@contextmanager
def custody(layout: Layout, task_id: str, *, wait: bool = True) -> Iterator[None]:
    """Keeps `lane-steward` and the runner from releasing and reusing one child's lane at the same time.

    Without `wait`, raises `BlockingIOError` if another process has it.
    """
    folder = layout.task_folder(task_id)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lane.lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
