"""What `lane-steward` does to a batch's lanes, during a run or between runs. Each raises `Refusal`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from coordinator.batch.events import LaneReleased
from coordinator.batch.journal import Journal
from coordinator.batch.lookup import open_batch, own_state, task_named
from coordinator.batch.runner_lock import has_runner, runner_lock
from coordinator.batch.state import DONE, BatchTask, ChildState
from coordinator.batch.task_lock import lane_lock
from coordinator.batch.tasks import delivered
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal
from coordinator.running.lane_allocation import (
    leftover_checkouts,
    place_at,
    remove_leftover_checkouts,
)
from integration_guard import kept_checkouts
from lanes import steward
from lanes.git.repository import Repository


@dataclass(frozen=True)
class Offer:
    task_id: str
    path: str


@dataclass(frozen=True)
class LaneReport:
    """A lane, or with the `task_id` `_guard`, a checkout that the guard keeps between runs."""

    task_id: str
    state: ChildState | Literal["kept"]
    path: str
    branch: str
    disk_bytes: int
    releasable: bool
    detail: str | None
    """Why it may not be released."""
    released: bool = False


def provision_lanes(slug: str, task_ids: Sequence[str]) -> list[Offer]:
    """Make the lanes that the batch has asked for. One that is there already is offered as it is."""
    with _open(slug) as batch:
        state, layout = batch.journal.state, batch.journal.layout
        for task_id in task_ids:
            if not batch.wants_lane(task_named(state, task_id)):
                action = f"`{run_command(slug)} --steward external` asks for one when the task is ready."
                raise Refusal(Reason.INVALID_REQUEST, f"No lane is asked for {task_id}.", action)
        offers = []
        for task in batch.each(task_ids):
            if batch.wants_lane(task) and task.requested_base and state.run:
                folder = layout.own_lanes_folder(Path(state.run.lanes_folder), state.batch_id)
                place = place_at(layout, task.id, folder / task.id)
                steward.prepare_offer(batch.repository, place, task.requested_base)
                offers.append(Offer(task.id, str(place.path)))
        return offers


def list_lanes(slug: str, task_ids: Sequence[str]) -> list[LaneReport]:
    with _open(slug) as batch:
        lanes = [batch.inspect(task, Path(task.lane)) for task in batch.each(task_ids) if task.lane]
        return lanes if task_ids else lanes + _guard_checkouts(batch.repository, release=False)


def release_lanes(slug: str, task_ids: Sequence[str]) -> list[LaneReport]:
    """Remove the lanes whose work has landed and that have not changed since. Their branches stay.

    Without `task_ids`, the guard's checkouts that no run is using go too.
    """
    reports, folders = [], set()
    with _open(slug) as batch:
        journal = batch.journal
        for task in batch.each(task_ids):
            if task.lane:
                report = batch.inspect(task, Path(task.lane))
                if report.releasable:
                    steward.remove(batch.repository, Path(report.path))
                    journal.append(LaneReleased(report.task_id))
                    folders.add(Path(report.path).parent)
                reports.append(replace(report, released=report.releasable))
        if leftover_checkouts(batch.repository, journal.layout) and not has_runner(journal.layout):
            with runner_lock(journal.layout):
                remove_leftover_checkouts(batch.repository, journal.layout)
        if not task_ids:
            reports += _guard_checkouts(batch.repository, release=True)
        if journal.state.run:
            own = Path(journal.state.run.lanes_folder)
            # A lane that it took over is in another batch's folder.
            for folder in {own, *(folder for folder in folders if folder.parent == own.parent)}:
                steward.remove_empty_folders(folder)
    return reports


def _guard_checkouts(repository: Repository, *, release: bool) -> list[LaneReport]:
    reports = []
    for worktree in kept_checkouts.kept_checkouts(repository):
        size, why = (
            steward.disk_use(repository, worktree.path),
            kept_checkouts.why_kept(worktree, release=release),
        )
        name, is_free = kept_checkouts.FOLDER, why is None
        reports.append(
            LaneReport(name, "kept", str(worktree.path), "", size, is_free, why, release and is_free)
        )
    return reports


@dataclass(frozen=True)
class _Batch:
    journal: Journal
    repository: Repository

    def each(self, task_ids: Sequence[str]) -> Iterator[BatchTask]:
        """Yields these tasks, or else all. Each is up to date, and its lane's lock is held."""
        state = self.journal.state
        chosen = [task_named(state, name) for name in dict.fromkeys(task_ids or state.tasks)]
        for task in chosen:
            if task.lane or task.requested_base:
                with lane_lock(self.journal.layout, task.id):
                    self.journal.catch_up()
                    yield task

    def wants_lane(self, task: BatchTask) -> bool:
        layout, state = self.journal.layout, self.journal.state
        return task.requested_base is not None and own_state(layout, state, task) not in DONE

    def inspect(self, task: BatchTask, path: Path) -> LaneReport:
        task_id = task.id
        why: str | None = "its work has not landed"
        # A task that was finished elsewhere has a commit, and its lane's own work never landed.
        if task_id in self.journal.state.ever_landed and (files := delivered(self.journal.layout, task)):
            why = steward.why_kept(self.repository, path, files)
        branch, size = self.journal.layout.lane_branch(task_id), steward.disk_use(self.repository, path)
        state = self.journal.state.shown_states()[task_id]  # Only shown, as `status` shows it.
        return LaneReport(task_id, state, str(path), branch, size, why is None, why)


@contextmanager
def _open(slug: str) -> Iterator[_Batch]:

    with open_batch(slug, None) as journal:
        yield _Batch(journal, journal.layout.open_repository())
