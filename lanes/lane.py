"""A lane: one task's worktree, kept in step with its record through any crash."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio
from trio.to_thread import run_sync

from kernel import events
from kernel.events import Event
from kernel.evidence import Snapshot
from kernel.failure import Cause, Failure
from kernel.policy import Policy
from kernel.record import Phase, TaskRecord
from kernel.store import TaskStore
from lanes.git.errors import GitError
from lanes.git.merge import has_conflict_markers
from lanes.git.objects import SUBMODULE, diff, is_regular
from lanes.git.repository import Repository
from lanes.git.submodules import declared, has_unpublished
from lanes.processes.ports import Reservation
from lanes.snapshots import Snapshots, merge_into_batch
from lanes.steward import Place, find_filled, provision
from lanes.text import listed
from lanes.verdict import Verdict
from lanes.workspaces.context import Context
from lanes.workspaces.setup import IgnoredFiles, SetupFiles
from lanes.workspaces.workspace import Workspace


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
        worktree.snapshot(files.base, SetupFiles(worktree).kept, choose=lambda _: files.paths)
    return not repository.has_objects_of(files.commit, files.base)


def _is_on_its_branch(repository: Repository, place: Place) -> bool:
    path = repository.checked_out_at(place.branch)
    return path is not None and path.resolve() == place.path.resolve()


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
        batch_id: str,
        head: str,
        warn: Callable[[str], None],
    ) -> "Lane":
        """Provision the lane at `head`, or find it again, and bring it to where its record says it is."""
        repository = context.repository
        worktree, tree = await run_sync(
            lambda: (find_filled(repository, place.path), repository.objects.tree_of(head))
        )
        is_new = store.record.snapshot is None
        # A new record finds a lane on the task's own branch if the batch's state was lost, but not its lanes.
        is_own = place.path.name == store.record.intent.task_id or (
            is_new and worktree is not None and await run_sync(_is_on_its_branch, repository, place)
        )
        may_hold_work = worktree is not None and (is_own if is_new else store.record.disturbed)
        if is_new:
            await store.apply(events.Moved(Snapshot(head, head, tree)))
        elif worktree is None:
            await store.apply(events.Disturbed())

        def open_workspace() -> Workspace:
            ready = (not is_new and worktree) or provision(repository, place, store.record.files.commit)
            return Workspace(context, ready, reservation, place.branch)

        lane = cls(await run_sync(open_workspace), place, store, policy)
        if may_hold_work and (warning := await run_sync(lane._pin_unrecorded_changes)):
            warn(warning)
        if store.record.disturbed:
            await lane._restore(is_untouched=place.is_handed_over)
        if store.record.behind:
            await lane._move_onto(head, batch_id)
        return lane

    async def snapshot(self) -> tuple[str, ...]:
        """Record the lane's files, as a commit on its branch.

        A change that was made on other history is merged onto the lane's base. Returns its new conflicts.
        """
        known = self.store.record.conflicts
        try:
            await self.store.apply_result(self._take_snapshot)
        except GitError:
            # `git gc --prune=now` takes objects that are written and not yet on the branch.
            await self.store.apply_result(self._take_snapshot)
        if self.store.record.disturbed:
            await self._restore()
            await self.store.apply_result(self._take_snapshot)
        return tuple(path for path in self.store.record.conflicts if path not in known)

    async def needs_setup(self) -> bool:
        """Return whether `setup` is due. What the agent's own edits call for is left to the agent."""
        setup_files, context = self.workspace.setup_files, self.workspace.context
        if context.setup_spec.is_empty and not setup_files.kept:
            return False

        def is_current() -> bool:
            tree = context.repository.objects.tree_of(self.store.record.files.base)
            # A lane that another task used may hold what that one installed.
            is_own = self.store.record.attempts > 0
            return setup_files.is_up_to_date(context.setup_spec, tree) and (
                is_own or setup_files.is_untouched()
            )

        return not await run_sync(is_current)

    async def run_setup(self, log: Path) -> Verdict:
        """Run `copy` and `setup`, and undo what that does to tracked files. The snapshot must be current."""

        def disturb() -> list[Event]:
            self._snapshots.list_ignored_files()
            return [events.Disturbed()]

        await self.store.apply_result(disturb)
        try:
            return await self.workspace.run_setup(self.store.record.files.base, log)
        finally:
            with trio.CancelScope(shield=True):
                await self._restore()

    def unresolved(self) -> Iterator[str]:
        """The paths that still have the markers of a conflict, the agent's own or a move's. Blocking."""
        record, objects = self.store.record, self.workspace.context.repository.objects
        for change in record.files.changes:
            may_have_markers = record.conflicts and is_regular(change.new)  # A rename takes them along.
            is_marked = (
                may_have_markers and change.new and has_conflict_markers(objects.read_blob(change.new.id))
            )
            if is_marked or change.path in record.files.unmerged:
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

    @property
    def _snapshots(self) -> Snapshots:
        workspace, context = self.workspace, self.workspace.context
        return Snapshots(workspace.worktree, self.place, self.policy, context.setup_spec, context.secrets)

    async def _restore(self, *, is_untouched: bool = False) -> None:
        """Make the lane's files those of its snapshot. Its own ignored files stay."""

        def restore() -> list[Event]:
            own = IgnoredFiles(self.workspace.worktree).load()
            self.workspace.restore(self.store.record.files.commit, own, is_untouched=is_untouched)
            return [events.Restored()]

        await self.store.apply_result(restore)

    async def _move_onto(self, head: str, batch_id: str) -> None:
        await self.snapshot()
        record, repository = self.store.record, self.workspace.context.repository

        def move() -> list[Event]:
            merged = merge_into_batch(repository, batch_id, self.policy, record.files, head)
            event = self._snapshots.move(record, record.files, head, merged)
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
        return self._snapshots.take(self.store.record)

    def _pin_unrecorded_changes(self) -> str | None:
        """Keep what differs from the snapshot. `setup` probably left it, but it may be a person's work.

        In the lane of a task that had landed it is a person's. Then this returns a warning.
        """
        record, repository = self.store.record, self.workspace.context.repository
        if (found := self._snapshots.of_files(record, record.files.base)).tree != record.files.tree:
            self.place.pin(repository, found.commit, "before-restore")
        if not (record.landed_as and record.behind):
            return None
        self._snapshots.list_ignored_files()
        landed = record.delivered and repository.resolve(record.delivered)
        changes = diff(repository.objects, repository.objects.tree_of(landed), found.tree) if landed else ()
        if not changes:
            return None
        return (
            f"Someone changed {listed([change.path for change in changes])} in the lane of"
            f" {record.intent.task_id} after it had landed. That is no part of the task, and has left"
            f" the lane. `git restore --source {found.commit[:12]} -- PATH` brings a file back."
        )
