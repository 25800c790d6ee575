"""The batch branch, and all that the merge queue does in git."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import trio
from trio.to_thread import run_sync

from integration_guard.audit import Audited
from integration_guard.audit_branch import Entry, append
from integration_guard.candidate import Batch, Conflict, Draft, Merged, commit, draft, merge
from integration_guard.errors import BranchCheckedOut, LineageBroken
from integration_guard.lineage import trace
from integration_guard.old_commits import changes_between, commit_named, is_picked, pick, title_of
from kernel.audit import RECEIPT_FILE, Delivery, Receipt, decode, encode
from kernel.coverage import NO_CAVEATS, NO_COVERAGE, Caveats, Coverage
from kernel.evidence import TreeEntry
from kernel.failure import Cause, Failure
from kernel.intent import Check
from kernel.policy import Policy, audit_branch
from kernel.record import TaskRecord
from lanes.git.durability import flush_commit
from lanes.git.errors import GitError
from lanes.git.name_clashes import CLASH, name_clashes
from lanes.git.objects import diff, edit
from lanes.git.repository import Repository
from lanes.text import listed

# Long enough for a person or a script to add a commit through a short-lived worktree.
_CHECKOUT_GRACE = (0.1, 0.2, 0.4, 0.8, 1.5, 2, 2)


@dataclass(frozen=True)
class Picked:
    """People's commits on top of `parent`."""

    parent: str
    commit: str
    """The last of them, or `parent` if that has them all."""
    paths: tuple[str, ...]
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class Branch:
    repository: Repository
    batch: Batch
    policy: Policy = field(default_factory=Policy)
    """A merge may take a change to another path. It must keep these rules there."""
    is_staging: bool = False
    """Commits land on a ref of Laneway's own, and the branch stays where it is until `publish`."""
    _built: dict[str, tuple[str, Entry | None]] = field(default_factory=dict)
    """For each candidate its parent, and its records if they are for the audit branch."""
    _drafts: dict[str, Draft] = field(default_factory=dict)
    """By task, until its candidate is built."""

    @property
    def ref(self) -> str:
        """The ref on which commits land."""
        return staging_ref(self.batch.initiative) if self.is_staging else self.batch.ref

    async def pick(self, commits: Sequence[str], parent: str) -> Picked | Failure:
        """Rebase people's commits onto `parent`. The result is safe from `git gc` until the run ends."""
        return await run_sync(self._pick, commits, parent)

    def _pick(self, commits: Sequence[str], parent: str) -> Picked | Failure:
        repository, batch, tip, left_out = self.repository, self.batch, parent, []
        for old in (commit_named(repository, name) for name in commits):
            is_there = repository.is_ancestor(old.id, parent) or is_picked(
                repository, batch, old, parent, self.policy.is_union
            )
            picked = tip if is_there else pick(repository, batch, old, tip)
            if not isinstance(picked, str):
                detail = f"{title_of(old)} conflicts in {listed(picked)}"
                return Failure(Cause.INTEGRATION_CONFLICT, detail, paths=picked)
            if picked == tip:
                left_out.append(title_of(old))
            else:
                self._built[picked], tip = (tip, None), picked
        try:
            has_landings = any(isinstance(step, Audited) for step in trace(repository, batch, parent, tip))
        except LineageBroken:
            has_landings = True
        if has_landings:
            detail = "It holds a task's commit that the branch does not have in that form."
            return Failure(Cause.INTEGRATION_CONFLICT, detail)
        objects, changes = repository.objects, changes_between(repository, parent, tip)
        if clashes := name_clashes(objects, objects.tree_of(parent), objects.tree_of(tip), changes):
            return Failure(Cause.INTEGRATION_CONFLICT, f"It {CLASH}: {listed(clashes)}", paths=tuple(clashes))
        repository.set_ref(_candidates_ref(batch.initiative), tip)
        return Picked(parent, tip, tuple(change.path for change in changes), tuple(left_out))

    async def merge(self, delivery: Delivery, parent: str) -> Merged | Conflict:
        return await run_sync(merge, self.repository, self.batch, delivery, parent, self.policy)

    async def draft(self, record: TaskRecord, head: str) -> str | None:
        """Return the commit that a lane's files would land as on `head`, if that can be known already."""
        task_id, repository = record.intent.task_id, self.repository

        def write() -> Draft | None:
            if made := draft(repository, self.batch, record, head, self.policy.style, last):
                repository.set_ref(_candidates_ref(self.batch.initiative), made.commit)
            return made

        last = self._drafts.pop(task_id, None)
        if made := await run_sync(write):
            self._drafts[task_id] = made
        return made.commit if made else None

    def edited(self, commit: str, files: Mapping[str, TreeEntry | None]) -> str:
        """Return a commit for checks alone, which is `commit` with these files set or deleted. Blocking."""
        repository, objects = self.repository, self.repository.objects
        tree = edit(objects, objects.tree_of(commit), files, force=True)
        made = repository.commit_unchecked(tree, commit, "For checks alone\n")
        repository.set_ref(_candidates_ref(self.batch.initiative), made)
        return made

    def draft_on(self, head: str, task_id: str) -> str | None:
        """Return the task's latest draft, if it was built on `head`."""
        drafted = self._drafts.get(task_id)
        return drafted.commit if drafted and drafted.parent == head else None

    def is_draft(self, commit: str) -> bool:
        return any(drafted.commit == commit for drafted in self._drafts.values())

    async def commit(
        self,
        delivery: Delivery,
        merged: Merged,
        checks: Sequence[Check],
        coverage: Coverage = NO_COVERAGE,
        caveats: Caveats = NO_CAVEATS,
    ) -> str:
        """The candidate, which is safe from `git gc` until the run ends."""

        style, drafted = self.policy.style, self._drafts.pop(delivery.task_id, None)

        def write() -> str:
            candidate, entry = commit(
                self.repository, self.batch, delivery, merged, checks, coverage, style, caveats, drafted
            )
            self._built[candidate] = merged.parent, entry
            # The ref's log holds the earlier candidates.
            self.repository.set_ref(_candidates_ref(self.batch.initiative), candidate)
            return candidate

        return await run_sync(write)

    def add_caveats(self, candidate: str, caveats: Caveats) -> bool:
        """Put `caveats` into a candidate's records. Returns False if those are in its tree, and so final."""
        parent, entry = self._built[candidate]
        if entry:
            receipt = replace(decode(Receipt, entry.files[RECEIPT_FILE]), caveats=caveats)
            self._built[candidate] = (
                parent,
                replace(entry, files={**entry.files, RECEIPT_FILE: encode(receipt)}),
            )
        return entry is not None

    async def changed_paths(self, head: str) -> set[str]:
        """Return the paths in which `head` differs from the batch's base."""
        objects = self.repository.objects
        changes = await run_sync(
            lambda: diff(objects, objects.tree_of(self.batch.base), objects.tree_of(head))
        )
        return {change.path for change in changes}

    async def moved_to(self, head: str) -> str | None:
        """Where a person's commits have taken the branch from `head`, if anywhere. Raises `LineageBroken`."""
        tip = await run_sync(self.repository.objects.read_ref, self.ref)
        if tip == head:
            return None
        for step in await run_sync(trace, self.repository, self.batch, head, tip):
            if isinstance(step, Audited):
                detail = f"{step.commit[:12]} on {self.batch.branch} was not landed by this run."
                raise LineageBroken(detail, head)
        return tip

    async def wait_until_free(self) -> None:
        """Raises `BranchCheckedOut`. git announces no checkout, so this polls."""
        audit = [audit_branch(self.batch.initiative)] if self.policy.style.audit_branch else []
        for branch in (*audit, self.batch.branch):
            pauses = iter(_CHECKOUT_GRACE)
            while path := await run_sync(self.repository.checked_out_at, branch):
                if (seconds := next(pauses, None)) is None:
                    raise BranchCheckedOut(branch, path)
                await trio.sleep(seconds)

    async def fast_forward(self, head: str, commit: str) -> bool:
        """Compare and swap, over one candidate or several. False if the branch is no longer at `head`."""

        def move() -> bool:
            self._make_durable(head, commit)
            return self.repository.swap_ref(self.ref, commit, head)

        return await run_sync(move)

    async def publish(self, old_head: str | None, head: str) -> bool:
        """Move the branch to the end of a rebuild. Returns False if it is no longer at `old_head`."""
        return await run_sync(self.repository.swap_ref, self.batch.ref, head, old_head)

    def _make_durable(self, head: str, commit: str) -> None:
        """The records come first: one whose commit never lands does no harm."""
        entries: list[Entry] = []
        while commit != head:
            parent, entry = self._built.get(commit, (head, None))
            flush_commit(self.repository, commit, parent)
            entries[:0] = [entry] if entry else []
            commit = parent
        if entries:
            append(self.repository, self.batch.initiative, entries)


@asynccontextmanager
async def open_branch(repository: Repository, batch: Batch, policy: Policy) -> AsyncIterator[Branch]:
    """The branch for one run. Afterwards no ref holds a candidate, of this run or of one that was killed."""
    try:
        yield Branch(repository, batch, policy)
    finally:
        # A ref that stays does no harm, and must not hide why the run ended.
        with trio.CancelScope(shield=True), suppress(GitError, OSError):
            await run_sync(drop_candidates, repository, batch.initiative)


def drop_candidates(repository: Repository, initiative: str) -> None:
    """Let `git gc` have the candidates that did not land. Blocking."""
    repository.git.run("update-ref", "-d", _candidates_ref(initiative))


def staging_ref(initiative: str) -> str:
    """Return the ref on which a rebuild is made."""
    return f"refs/laneway/{initiative}/_staging"


def _candidates_ref(initiative: str) -> str:
    return f"refs/laneway/{initiative}/_candidates"  # No task's id starts like this.
