"""Lineage: what the batch branch holds beyond its recorded head, and who put it there. Blocking."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache

from integration_guard.audit import (
    NO_RULES,
    Audited,
    Mismatch,
    NoRecord,
    has_batch_trailer,
    read_claimed,
    trailer,
    trailers,
    verify,
)
from integration_guard.audit_branch import AuditBranches, fetch_command
from integration_guard.candidate import Batch
from integration_guard.coverage_audit import coverage_faults
from integration_guard.errors import LineageBroken
from integration_guard.events import HeadAdopted
from kernel.audit import AUDIT_ROOT, Receipt, audit_folder
from kernel.evidence import FileChange, TreeEntry
from kernel.policy import Policy
from lanes.commit_message import BATCH_TRAILER, TASK_TRAILER
from lanes.git.objects import Objects, diff, find_file, folder_id
from lanes.git.repository import AGENT_EMAIL, Commit, Repository

_REVERT_MESSAGE = re.compile(r"^(?:This reverts commit|Revert) ", re.MULTILINE)


class Landings:
    """The landings between a batch's base and `tip`. Those up to `head` are known to be the real ones."""

    def __init__(
        self, repository: Repository, batch: Batch, head: str, tip: str, rules: Policy = NO_RULES
    ) -> None:
        self._repository, self._objects, self._batch = repository, repository.objects, batch
        self._head, self._tip, self._rules = head, tip, rules
        self._claims: dict[str | None, list[Commit]] = defaultdict(list)
        for commit in repository.log(f"{batch.base}..{tip}"):
            if has_batch_trailer(commit, batch):
                self._claims[trailer(commit, TASK_TRAILER)].append(commit)
        self._branches = AuditBranches(repository)
        self._verify = cache(self._verify_once)
        self.of = cache(self._find)

    def judge(self, commit: Commit) -> Audited | None:
        """The landing that a commit with the batch's trailer is, or None for a copy. Raises `Mismatch`."""
        verdict, landing = self._verify(commit), self.of(trailer(commit, TASK_TRAILER))
        if landing and landing.commit == commit.id:
            return landing
        if landing is None:
            assert isinstance(verdict, Mismatch)
            raise verdict
        if not self._is_copy(commit, landing):
            raise Mismatch(f"{landing.record.task_id} had landed already, by {landing.commit[:12]}")
        return None

    def is_original(self, task_id: str, record: TreeEntry | None) -> bool:
        """Whether `record` is exactly the audit folder with which the task landed."""
        landing, folder = self.of(task_id), audit_folder(task_id, self._batch.id)
        return bool(landing and record == self._objects.find(self._objects.tree_of(landing.commit), folder))

    def is_reverted_by(self, commit: Commit, task_ids: Collection[str]) -> bool:
        """Whether `commit` undoes the changes of these tasks, as far as later commits have left them."""
        landings = [landing for task_id in task_ids if (landing := self.of(task_id))]
        changes = [change for audited in landings for change in audited.receipt.changes(audited.record)]
        earlier = {(change.path, change.old) for change in changes}
        trees = [
            self._objects.tree_of(revision) for revision in (self._batch.base, commit.parents[0], commit.id)
        ]
        for change in changes:
            at_base, before, after = (find_file(self._objects, tree, change.path) for tree in trees)
            is_undone = (change.path, after) in earlier or change.new != after == at_base
            # A file that was changed or renamed since is merged by the revert, to whatever result.
            is_merged = before != change.new and (after != before or _REVERT_MESSAGE.search(commit.message))
            if not (is_undone or is_merged):
                return False
        return len(landings) == len(task_ids)

    def _find(self, task_id: str | None) -> Audited | None:
        verdicts = map(self._verify, self._claims.get(task_id, ()))
        verified = [verdict for verdict in verdicts if isinstance(verdict, Audited)]
        # Picked onto its own parent, a commit verifies as well as the original does.
        return max(verified, key=self._rank) if len(verified) > 1 else next(iter(verified), None)

    def _rank(self, landing: Audited) -> tuple[bool, int, bool]:
        """The original is the one that is known, has later landings on top, or is a first parent."""
        descendants = self._repository.log("--ancestry-path", f"{landing.commit}..{self._tip}")
        later = [commit for commit in descendants if has_batch_trailer(commit, self._batch)]
        first_parents = self._repository.log("--first-parent", f"{self._batch.base}..{self._tip}")
        return (
            self._repository.is_ancestor(landing.commit, self._head),
            sum(isinstance(self._verify(commit), Audited) for commit in later),
            any(commit.id == landing.commit for commit in first_parents),
        )

    def _verify_once(self, commit: Commit) -> Audited | Mismatch:
        try:
            return verify(self._repository, self._batch, commit, self._rules, self._branches)
        except Mismatch as mismatch:
            return mismatch

    def _is_copy(self, commit: Commit, landing: Audited) -> bool:
        objects, is_ancestor = self._objects, self._repository.is_ancestor
        if len(commit.parents) != 1:
            return False
        if records := changed_records(objects, self._batch, commit.parents[0], commit.id):
            return all(change.old is None and self.is_original(change.path, change.new) for change in records)
        named = list(filter(None, map(self.of, trailers(commit, TASK_TRAILER))))
        lists = {audited.record.ticks.path for audited in named if audited.record.ticks}
        before, after = objects.tree_of(commit.parents[0]), objects.tree_of(commit.id)
        changes = [change for change in diff(objects, before, after) if change.path not in lists]
        if is_ancestor(landing.commit, commit.id):  # It was reverted, and picked again.
            return not landing.is_in_tree and set(changes) == set(landing.receipt.changes(landing.record))
        if is_ancestor(commit.id, landing.commit):
            return False
        # It was picked or squashed without records, onto a line that lacks the landing.
        paths = {change.path for audited in named for change in audited.receipt.changes(audited.record)}
        return paths.issuperset(change.path for change in changes)


def latest_batch(
    repository: Repository, initiative: str, branch: str, receipts: Iterable[tuple[Commit, Receipt]]
) -> Batch | None:
    """The batch of the newest proof of `initiative`. `receipts` has the newest first.

    A copy that a merge brought in counts less than a landing beside it: it may be from an abandoned batch.
    """
    newest = None
    for commit, receipt in receipts:
        if receipt.initiative != initiative:
            continue
        found = (
            commit.id,
            Batch(receipt.batch_id, initiative, branch, receipt.batch_base, receipt.found, receipt.rests),
        )
        if commit.parents == (receipt.parent,):
            return newest[1] if newest and repository.is_ancestor(commit.id, newest[0]) else found[1]
        newest = newest or found
    return newest[1] if newest else None


def changed_records(objects: Objects, batch: Batch, old: str | None, new: str) -> list[FileChange]:
    """The audit folders of `batch` that differ between two commits. Each `path` is a task's id."""
    changed = []
    for task_id, *folders in changed_folders(objects, audit_root(objects, old), audit_root(objects, new)):
        before, after = (objects.find(folder, batch.id) if folder else None for folder in folders)
        if before != after:
            changed.append(FileChange(task_id, before, after))
    return changed


def changed_folders(
    objects: Objects, old: str | None, new: str | None
) -> list[tuple[str, str | None, str | None]]:
    changes = sorted(objects.compare(old, new), key=lambda change: change.path) if old != new else []
    return [(change.path, folder_id(change.old), folder_id(change.new)) for change in changes]


def audit_root(objects: Objects, commit: str | None) -> str | None:
    return folder_id(objects.find(objects.tree_of(commit), AUDIT_ROOT)) if commit else None


def trace(repository: Repository, batch: Batch, head: str, tip: str | None) -> list[Audited | HeadAdopted]:
    """The landings and people's commits that lead from `head` to `tip`. Raises `LineageBroken`."""
    if tip == head:
        return []
    if tip is None:
        raise LineageBroken(f"{batch.branch} was deleted. It was at {head[:12]}.", head)
    if not repository.is_ancestor(head, tip):
        detail = f"{batch.branch} is at {tip[:12]}, which does not descend from {head[:12]}."
        raise LineageBroken(detail, head)
    # An agent's commit that a person merged is the person's decision. One on the branch itself is not.
    for commit in repository.log("--first-parent", f"{head}..{tip}"):
        if commit.committer_email == AGENT_EMAIL:
            raise LineageBroken(f"{commit.id[:12]} on {batch.branch} is an agent's unchecked work.", head)
    claims = [commit for commit in repository.log(f"{head}..{tip}") if has_batch_trailer(commit, batch)]
    if not claims:
        return [HeadAdopted(tip)]
    landings = Landings(repository, batch, head, tip)
    steps: list[Audited | HeadAdopted] = []
    reached = head
    for commit in claims:
        try:
            audited = landings.judge(commit)
        except Mismatch as mismatch:
            detail = f"{commit.id[:12]} on {batch.branch} bears this batch's trailer, but {mismatch}."
            if isinstance(mismatch, NoRecord):
                detail += f" {where_records_are(batch.initiative)}"
            raise LineageBroken(detail, head) from mismatch
        if audited:
            if audited.receipt.parent != reached:
                steps.append(HeadAdopted(audited.receipt.parent))
            steps.append(audited)
            reached = commit.id
    landed = {step.commit: step for step in steps if isinstance(step, Audited)}
    for faulty, fault in coverage_faults([*landed.values()]).items():
        detail = f"{faulty[:12]} on {batch.branch} cannot be built on: {fault}."
        raise LineageBroken(detail, landed[faulty].receipt.parent)
    return steps if reached == tip else [*steps, HeadAdopted(tip)]


def landed_in(steps: Iterable[Audited | HeadAdopted]) -> dict[str, str]:
    """The hash of the intent of each task that has landed in `steps`."""
    return {step.record.task_id: step.record.intent_hash for step in steps if isinstance(step, Audited)}


def identify(repository: Repository, initiative: str, branch: str, tip: str) -> Batch | None:
    """The batch of `initiative` that the latest of Laneway's commits under `tip` says it belongs to."""
    return latest_batch(repository, initiative, branch, claimed_receipts(repository, tip))


def claimed_receipts(repository: Repository, tip: str) -> Iterator[tuple[Commit, Receipt]]:
    """Of the commits under `tip` that bear a batch's trailer, newest first."""
    branches = AuditBranches(repository)
    for commit in reversed(with_trailer(repository, tip)):
        with suppress(Mismatch):
            yield commit, read_claimed(repository, commit, branches).receipt


def with_trailer(repository: Repository, tip: str, batch_id: str = "") -> list[Commit]:
    return repository.log(f"--grep=^{BATCH_TRAILER}: {batch_id}", "--basic-regexp", tip)


def lacks_records(repository: Repository, tip: str) -> bool:
    """Whether no record is to be found for the latest of Laneway's commits under `tip`."""
    try:
        # Immune-Brain's commits name a batch too, but no task.
        for commit in [commit for commit in with_trailer(repository, tip) if trailer(commit, TASK_TRAILER)][
            -1:
        ]:
            read_claimed(repository, commit)
    except Mismatch as mismatch:
        return isinstance(mismatch, NoRecord)
    return False


def where_records_are(initiative: str) -> str:
    return f'With `audit = "branch"`, records are on a branch of their own: `{fetch_command(initiative)}`.'
