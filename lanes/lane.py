"""A lane: one task's worktree, kept in step with its record through any crash."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel import events
from kernel.events import Event
from kernel.evidence import Snapshot
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor
from kernel.policy import Policy
from kernel.record import Phase, TaskRecord
from kernel.store import TaskStore
from lanes.git.errors import GitError
from lanes.git.merge import has_conflict_markers, merge_onto
from lanes.git.objects import SUBMODULE, diff, is_regular
from lanes.git.repository import Repository
from lanes.git.submodules import declared, has_unpublished
from lanes.git.worktree import Worktree
from lanes.objections import weakens
from lanes.processes.ports import Reservation
from lanes.steward import Place, find_filled, provision
from lanes.text import listed
from lanes.verdict import RunCheck, Verdict
from lanes.workspaces.context import Context
from lanes.workspaces.file_times import FileTimes, Trace
from lanes.workspaces.setup import IgnoredFiles, SetupFiles
from lanes.workspaces.workspace import Workspace

_FILE_TIMES_LIMIT = 1000
"""A lane's file times are used only once. With more files than this, they cost more than they save."""


@dataclass(frozen=True)
class Recorder:
    """A task's store for async code: it writes in a thread, and reports each change."""

    store: TaskStore
    on_change: Callable[[TaskRecord, Sequence[Event], TaskRecord], None]
    """Gets the record before, the events, and the record after."""

    @property
    def record(self) -> TaskRecord:
        return self.store.record

    async def apply(self, *events: Event) -> None:
        """Store `events`. This cannot be cancelled, since they have already happened."""
        with trio.CancelScope(shield=True):
            await self.apply_result(lambda: events)

    async def apply_result(self, work: Callable[[], Sequence[Event]]) -> None:
        """Do blocking `work`, and store the events that it returns, with no cancellation in between."""

        def both() -> tuple[TaskRecord, Sequence[Event]]:
            result = work()
            return self.store.apply(*result) if result else self.record, result

        before, result = await run_sync(both)
        if result:
            self.on_change(before, result, self.record)


def has_lost_files(repository: Repository, record: TaskRecord, lane: Path | None) -> bool:
    """Whether git has pruned the record's snapshot, and the lane cannot restore it. Blocking."""
    files = record.snapshot
    if files is None or repository.has_objects_of(files.commit, files.base):
        return False
    worktree = find_filled(repository, lane) if lane else None
    if worktree is None or not repository.resolve(files.base):
        return True
    if not record.disturbed and record.phase is not Phase.SETTLED:
        return False  # A snapshot is next.
    # A `git gc --prune=now` that ran beside the snapshot may have deleted some objects. Write them again.
    with suppress(GitError):
        worktree.snapshot(files.base, SetupFiles(worktree).kept)
    return not repository.has_objects_of(files.commit, files.base)


def restore_unopened(repository: Repository, place: Place, record: TaskRecord) -> None:
    """Give a disturbed lane its snapshot back while no runner has it. Ignored files stay. Blocking."""
    files, worktree = record.files, find_filled(repository, place.path)
    if worktree is None:
        worktree = provision(repository, place, files.commit)
    else:
        kept = {*SetupFiles(worktree).kept, *IgnoredFiles(worktree).load()}
        if (tree := worktree.snapshot(files.base, kept)) != files.tree:
            message = f"lane({record.intent.task_id}): the files that a killed run left\n"
            place.pin(repository, repository.commit_unchecked(tree, files.base, message), "before-restore")
    worktree.point_at(files.commit, place.branch)


def take_snapshot(
    worktree: Worktree, own: SetupFiles, place: Place, record: TaskRecord, policy: Policy
) -> list[Event]:
    """Commit the lane's files to its branch. Returns what `record` does not know of them. Blocking."""
    snapshot, repository = record.files, worktree.repository
    tree = worktree.snapshot(snapshot.base, own.kept)
    # An agent may have moved the branch off the last snapshot, and git pruned that since.
    if tree != snapshot.tree or (snapshot.changes and not repository.resolve(snapshot.commit)):
        snapshot = _commit(repository, record, snapshot.base, tree)
    worktree.set_head(snapshot.commit, place.branch)
    guarded = (change for change in snapshot.changes if policy.is_protected(change.path))
    protected = tuple(change for change in guarded if weakens(repository.objects, change))
    is_known = (snapshot, protected) == (record.snapshot, record.protected)
    return [] if is_known else [events.Snapshotted(snapshot, protected)]


def _commit(repository: Repository, record: TaskRecord, base: str, tree: str) -> Snapshot:
    changes = diff(repository.objects, repository.objects.tree_of(base), tree)
    message = f"lane({record.intent.task_id}): the files after attempt {record.attempts}\n"
    commit = repository.commit_unchecked(tree, base, message) if changes else base
    return Snapshot(base, commit, tree, changes)


@dataclass(frozen=True)
class Lane:
    """Every method raises `GitError` or `OSError`."""

    workspace: Workspace
    place: Place
    store: Recorder
    policy: Policy

    @classmethod
    async def open(
        cls,
        context: Context,
        reservation: Reservation,
        place: Place,
        store: Recorder,
        policy: Policy,
        head: str,
    ) -> "Lane":
        """Provision the lane at `head`, or find it again, and bring it to where its record says it is."""
        repository = context.repository
        worktree, tree = await run_sync(
            lambda: (find_filled(repository, place.path), repository.objects.tree_of(head))
        )
        is_new = store.record.snapshot is None
        # A new record finds a lane of the task's own name if the batch's state was lost, but not its lanes.
        is_own = place.path.name == store.record.intent.task_id
        may_hold_work = worktree is not None and (is_own if is_new else store.record.disturbed)
        if is_new:
            await store.apply(events.Moved(Snapshot(head, head, tree)))
        elif worktree is None:
            await store.apply(events.Disturbed())

        def open_workspace() -> Workspace:
            ready = (not is_new and worktree) or provision(repository, place, store.record.files.commit)
            return Workspace(context, ready, reservation, place.branch)

        lane = cls(await run_sync(open_workspace), place, store, policy)
        if may_hold_work:
            await run_sync(lane._pin_unrecorded_changes)
        if store.record.disturbed:
            # Another task's lane is handed over only after a snapshot. That of an earlier run is not trusted.
            await lane._restore(is_scanned=is_new and not is_own)
        if store.record.behind:
            await lane._move_onto(head)
        return lane

    async def snapshot(self) -> None:
        """Record the lane's files, as a commit on its branch."""
        try:
            await self.store.apply_result(self._take_snapshot)
        except GitError:
            # `git gc --prune=now` takes objects that are written and not yet on the branch.
            await self.store.apply_result(self._take_snapshot)

    async def needs_setup(self) -> bool:
        setup_files, spec = self.workspace.setup_files, self.workspace.context.setup_spec
        if spec.is_empty and not setup_files.kept:
            return False
        if not await run_sync(setup_files.is_up_to_date, spec, self.store.record.files.tree):
            return True
        # A lane that another task used may hold what that one installed.
        return self.store.record.attempts == 0 and not await run_sync(setup_files.is_untouched)

    async def run_setup(self, log: Path) -> Verdict:
        """Run `copy` and `setup`. The snapshot must be current."""
        await self._disturb()
        try:
            return await self.workspace.run_setup(self.store.record.files.commit, log)
        finally:
            with trio.CancelScope(shield=True):
                await self._restore()

    @asynccontextmanager
    async def checking(self) -> AsyncIterator[RunCheck]:
        """What is written to the lane inside this block is undone. The snapshot must be current."""
        file_times = FileTimes(self.workspace.worktree, _FILE_TIMES_LIMIT, self.workspace.caches)
        quick = []

        async def check(descriptor: Descriptor, log: Path) -> Verdict:
            if (verdict := await self.workspace.check(descriptor, log)).is_quick_pass:
                quick.append(descriptor)
            return verdict

        await self._disturb(file_times)
        try:
            yield check
        finally:
            with trio.CancelScope(shield=True):
                if await self._restore(file_times):
                    self.workspace.context.light_checks.update(quick)

    def unresolved(self) -> Iterator[str]:
        """The paths that still have the markers of a conflict from when the lane was moved. Blocking."""
        record, objects = self.store.record, self.workspace.context.repository.objects
        for change in record.files.changes:
            may_have_markers = record.conflicts and is_regular(change.new)  # A rename takes them along.
            if may_have_markers and change.new and has_conflict_markers(objects.read_blob(change.new.id)):
                yield change.path

    def undeliverable(self) -> Iterator[str]:
        """The submodules whose files or commits exist only in this lane. Blocking."""
        worktree = self.workspace.worktree
        for change in self.store.record.files.changes:
            if change.new and change.new.mode == SUBMODULE:
                inner = worktree.submodules.checked_out().get(change.path)
                if inner and has_unpublished(inner.repository.git, change.new.id):
                    yield change.path
            elif change.old and change.old.mode == SUBMODULE:
                names = declared(worktree.repository.git, worktree.path)
                if change.path in names and (worktree.path / change.path).exists():
                    yield change.path

    async def _disturb(self, file_times: FileTimes | None = None) -> None:
        """Record that from now on the files may differ from the snapshot."""

        def look() -> list[Event]:
            self.workspace.list_ignored_files()
            self.workspace.caches.renew_times(self.store.record.files.paths)
            if file_times is not None:
                file_times.take()
            return [events.Disturbed()]

        await self.store.apply_result(look)

    async def _restore(self, file_times: FileTimes | None = None, *, is_scanned: bool = False) -> bool:
        """The end of `_disturb`. True if it is known that nothing was written."""
        was_whole = False

        def restore() -> list[Event]:
            nonlocal was_whole
            if file_times and (trace := file_times.revert()) is not Trace.LEFT:
                was_whole = trace is Trace.NONE
            else:
                commit, own = self.store.record.files.commit, IgnoredFiles(self.workspace.worktree).load()
                was_whole = self.workspace.restore(commit, own, is_scanned=is_scanned)
            return [events.Restored()]

        await self.store.apply_result(restore)
        return was_whole

    async def _move_onto(self, head: str) -> None:
        await self.snapshot()
        record, repository = self.store.record, self.workspace.context.repository

        def move() -> list[Event]:
            merged = merge_onto(repository, record.files, head, union=self.policy.is_union)
            moved = _commit(repository, record, head, merged.tree)
            self.place.pin(repository, record.files.commit, "before-move")
            self.place.pin(repository, moved.commit, "after-move")
            self.workspace.list_ignored_files()
            event = events.Moved(moved, tuple(dict.fromkeys(record.conflicts + merged.conflicts)))
            if not (record.as_is and merged.conflicts):
                return [event]
            detail = (
                f"It conflicts with what has landed in {listed(merged.conflicts)}\n"
                "In the lane, each now has conflict markers or, where it could not be merged, your version."
            )
            return [event, events.Parked(Failure(Cause.INTEGRATION_CONFLICT, detail, paths=merged.conflicts))]

        await self.store.apply_result(move)
        await self._restore()

    def _take_snapshot(self) -> list[Event]:
        workspace = self.workspace
        return take_snapshot(
            workspace.worktree, workspace.setup_files, self.place, self.store.record, self.policy
        )

    def _pin_unrecorded_changes(self) -> None:
        """Keep what differs from the snapshot. A check probably left it, but it may be a person's work."""
        worktree, known = self.workspace.worktree, self.store.record.files
        tree = worktree.snapshot(known.base, self.workspace.setup_files.kept)
        if tree != known.tree:
            found = _commit(worktree.repository, self.store.record, known.base, tree)
            self.place.pin(worktree.repository, found.commit, "before-restore")
