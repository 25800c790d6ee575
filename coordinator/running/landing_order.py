"""Whose turn it is to join the merge queue. Pure.

Old commits land again in their old order, repaired or not. One that waits for a person gives up its place.
New work joins in any order, but only once a rebuild has finished.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from coordinator.batch.events import OldCommit
from coordinator.batch.state import RUNNING, ChildState
from coordinator.running.journal_writer import JournalWriter
from coordinator.running.records import Records
from integration_guard.merge_queue import MergeQueue
from kernel.failure import Failure
from kernel.intent import Check
from kernel.record import Phase


@dataclass(frozen=True)
class RebuildItem:
    """A task's old commit, or people's commits that stood together."""

    commits: tuple[OldCommit, ...]

    @property
    def task_id(self) -> str | None:
        return self.commits[0].task_id

    @property
    def name(self) -> str:
        return self.task_id or f"a person's work from {self.commits[0].commit[:12]}"

    @property
    def paths(self) -> set[str]:
        return {path for old in self.commits for path in old.paths}


@dataclass(frozen=True)
class RebaseFailed:
    """Why people's commits cannot land again."""

    place: RebuildItem
    failure: Failure
    missing: tuple[str, ...]
    """The tasks that stood before them, and had not landed again."""
    has_merge: bool


@dataclass(frozen=True)
class RebuildOrder:
    """The order at one instant."""

    places: dict[str, RebuildItem]
    """What is still to come, in order, by name."""
    next: RebuildItem | None
    """The first of these that is not in the queue."""
    needs: tuple[str, ...]
    """The change in the queue that `next` must follow."""
    waits_for_files: set[str]
    """The tasks that share a file with an earlier one whose agent is still to change it."""
    is_rebuilding: bool

    def may_join(self, name: str) -> bool:
        return self.next is self.places[name] if name in self.places else not self.is_rebuilding


@dataclass
class LandingOrder:
    journal: JournalWriter
    records: Records
    queue: MergeQueue
    blocked: dict[str, Check] = field(default_factory=dict)
    """The settled tasks that cannot land, each with its own check that someone else broke."""
    _rebase_failed: RebaseFailed | None = None

    @property
    def rebase_failed(self) -> RebaseFailed | None:
        """It holds until a task that stood before those commits lands, since they may have needed that."""
        last = self._rebase_failed
        is_current = last and last.place.commits[0] in self.journal.state.reopened
        return last if last and is_current and last.missing == self._tasks_before(last.place) else None

    def record_failure(self, place: RebuildItem, failure: Failure, *, has_merge: bool) -> None:
        self._rebase_failed = RebaseFailed(place, failure, self._tasks_before(place), has_merge)

    def start_again(self) -> None:
        self._rebase_failed = None

    def turns(self) -> RebuildOrder:
        places = {place.name: place for place in self._to_come()}
        queued, first, needs = set(self.queue.names), None, tuple[str, ...]()
        waiting, changing = set(), set[str]()
        for name, place in places.items():
            if first is None and name in queued:
                needs = (name,)
            elif first is None:
                first = place
            if not changing.isdisjoint(place.paths):
                waiting.add(name)
            if place.task_id and not self.records[name].is_reopened:
                changing |= place.paths
        state = self.journal.state
        return RebuildOrder(places, None if state.rebuilds else first, needs, waiting, state.has_open_rebuild)

    def may_run(self, task_id: str, turns: RebuildOrder) -> bool:
        """Return whether a task could get further with a slot. An old commit as it is needs none."""
        record = self.records[task_id]
        if self._is_blocked(task_id) or (task_id in turns.places and record.is_reopened):
            return False
        if task_id in turns.places and record.phase is not Phase.SETTLED:
            return task_id not in turns.waits_for_files
        return turns.may_join(task_id)

    def _to_come(self) -> Iterator[RebuildItem]:
        state, coming = self.journal.state, set[str]()
        states = self.records.states() if state.reopened else {}
        for task_id, commits in groupby(state.reopened, key=lambda old: old.task_id):
            if task_id is None:
                if not self.rebase_failed:
                    yield RebuildItem(tuple(commits))
            elif states[task_id] in (ChildState.PENDING, *RUNNING) and self._can_follow(task_id, coming):
                coming.add(task_id)
                yield RebuildItem(tuple(commits))

    def _can_follow(self, task_id: str, earlier: Collection[str]) -> bool:
        tasks = self.journal.state.tasks
        needs = tasks[task_id].blocked_by
        return not self._is_blocked(task_id) and all(tasks[n].commit or n in earlier for n in needs)

    def _is_blocked(self, task_id: str) -> bool:
        """Return whether its own check, which someone else broke, still fails on the head."""
        queue = self.queue
        return task_id in self.blocked and self.blocked[task_id] in queue.check_runner.failing(
            queue.selector.head
        )

    def _tasks_before(self, place: RebuildItem) -> tuple[str, ...]:
        reopened = self.journal.state.reopened
        before = reopened[: reopened.index(place.commits[0])] if place.commits[0] in reopened else []
        return tuple(old.task_id for old in before if old.task_id)
