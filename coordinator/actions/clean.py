"""`laneway clean`: removing all that a merged batch has left in this clone. Blocking."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coordinator.batch.layout import Layout, state_root
from coordinator.batch.lookup import find_layout, open_batch, read_states, slugs_in
from coordinator.batch.merged import bases_of, is_own_branch, lacking, own_branches
from coordinator.batch.runner_lock import runner_lock
from coordinator.batch.state import DONE, BatchState
from coordinator.batch.tasks import delivered
from coordinator.errors import refusing
from coordinator.plan import run_command
from coordinator.readers.initiative import plan_files
from coordinator.refusal import Reason, Refusal
from coordinator.running.lane_allocation import remove_leftover_checkouts
from integration_guard import kept_checkouts
from integration_guard.old_commits import title_of
from lanes import steward
from lanes.git.files import delete_tree
from lanes.git.repository import Repository
from lanes.processes.marks import batch_mark, end_marked
from lanes.text import listed

_HEADS = "refs/heads/"
_MOST_REASONS = 20


@dataclass(frozen=True)
class Cleaned:
    initiative: str
    merged_into: str | None = None
    """None if nothing was left of the batch."""
    lanes: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()
    remote_branches: tuple[str, ...] = ()
    """Those that can go, as last fetched, such as `origin/imm-batch/parser`. None is deleted."""
    audit_bundle: str | None = None
    """The git bundle that keeps the audit branch, if no remote is known to have it."""


def clean(slug: str, confirm: Callable[[Cleaned], None], *, cwd: Path | None = None) -> Cleaned:
    """Remove the batch's lanes, refs and state, unless any work would be lost. Raises `Refusal`.

    `confirm` is given what will go, and raises to keep it. After a kill, the next call finishes the work.
    """
    layout = find_layout(slug, cwd)
    repository = layout.open_repository()
    trash = state_root(layout.location) / f"_cleaned-{slug}" / "state"

    with refusing(slug):
        is_known = trash.parent.exists() or any(path.stem == slug for path in plan_files(repository.root))
        delete_tree(trash.parent)
        if is_known and not (layout.state.exists() or repository.refs(*_namespaces(layout))):
            return Cleaned(slug)
        with open_batch(slug, cwd) as journal:

            def look() -> _Leftovers:
                journal.catch_up()
                return _Leftovers(repository, layout, journal.state)

            with runner_lock(layout):
                shown = look().removable()
            confirm(shown)
            with runner_lock(layout):
                end_marked(batch_mark(layout.key))
                leftovers = look()  # A question can stay open for hours.
                cleaned = leftovers.removable()
                leftovers.remove()
                # Last and in one step, since only the journal can tell that the rest may go.
                trash.parent.mkdir()
                layout.state.rename(trash)
        delete_tree(trash.parent)
    return cleaned


def _namespaces(layout: Layout) -> list[str]:
    return [*(_HEADS + branch for branch in own_branches(layout)), layout.pins("").rstrip("/")]


class _Leftovers:
    """What a batch has in the repository at one moment."""

    def __init__(self, repository: Repository, layout: Layout, state: BatchState) -> None:
        self._repository, self._layout, self._state = repository, layout, state
        self._refs = repository.refs(*_namespaces(layout))
        self._tip = self._refs.get(layout.ref, state.head)
        self._bundle = state_root(layout.location) / "_audit" / f"{layout.slug}-{state.batch_id}.bundle"
        self._bases = bases_of(repository, layout, state)
        self._lanes = {name: Path(task.lane) for name, task in state.tasks.items() if task.lane}
        # A task that was finished elsewhere has a commit, and its lane's own work never landed.
        landed = (task for name, task in state.tasks.items() if name in state.ever_landed)
        self._delivered = {task.id: delivered(layout, task) for task in landed}

    def removable(self) -> Cleaned:
        """Return what can go. Raises `Refusal` unless that is everything."""
        slug, base = self._layout.slug, self._merged_into()
        if reasons := [*self._unfinished(), *self._lanes_in_use(), *self._lone_commits()]:
            lines = [f"{base} has what landed, but {slug} is still needed:", *reasons[:_MOST_REASONS]]
            lines += [f"and {len(reasons) - _MOST_REASONS} more"] * (len(reasons) > _MOST_REASONS)
            action = (
                "Keep a commit with `git branch NAME COMMIT`. Give up a lane with"
                " `git worktree remove --force`, and a branch with `git branch -D`."
                f" Or put the whole batch aside: `laneway abandon {slug}`."
            )
            raise Refusal(Reason.INVALID_REQUEST, "\n  ".join(lines), action)
        lanes = tuple(str(path) for path in self._lanes.values() if path.exists())
        bundle = str(self._bundle) if self._has_lone_records() or self._bundle.exists() else None
        return Cleaned(slug, base, lanes, tuple(self._refs), tuple(self._remote_branches()), bundle)

    def remove(self) -> None:
        repository, layout, state = self._repository, self._layout, self._state
        if self._has_lone_records():
            self._save_records()
        for path in self._lanes.values():
            steward.remove(repository, path)
        remove_leftover_checkouts(repository, layout)
        if slugs_in(layout.location) == [layout.slug]:  # Otherwise the other batches use them.
            for checkout in kept_checkouts.kept_checkouts(repository):
                kept_checkouts.why_kept(checkout, release=True)
        if state.run:
            own = layout.own_lanes_folder(Path(state.run.lanes_folder), state.batch_id)
            for folder in {
                own,
                *(path.parent for path in self._lanes.values() if path.parents[1] == own.parent),
            }:
                steward.remove_empty_folders(folder)
        for section in {key.rpartition(".")[0] for key in repository.configuration}:
            if section.startswith("branch.") and _HEADS + section.removeprefix("branch.") in self._refs:
                repository.git.run("config", "--local", "--remove-section", section, ok=(0, 128))
        repository.clear_ref_locks(*_namespaces(layout))
        deletions = "".join(f"delete {ref} {commit}\n" for ref, commit in self._refs.items())
        repository.git.run("update-ref", "--no-deref", "--stdin", stdin=deletions.encode())

    def _has_lone_records(self) -> bool:
        records = self._refs.get(self._layout.audit_ref)
        return bool(records and not self._repository.refs(f"--contains={records}", "refs/remotes"))

    def _save_records(self) -> None:
        self._bundle.parent.mkdir(exist_ok=True)
        with self._bundle.open("wb") as file:
            file.write(self._repository.git.run("bundle", "create", "-", self._layout.audit_ref).stdout)
            file.flush()
            os.fsync(file.fileno())

    def _merged_into(self) -> str:
        """Return the branch that has every commit of the batch's. Raises `Refusal`."""
        repository, layout, state = self._repository, self._layout, self._state
        detail = f"Laneway finds no branch into which {layout.branch} may have been merged."
        # A person may have moved the branch back from what had landed.
        tips = [self._tip] if repository.is_ancestor(state.head, self._tip) else [self._tip, state.head]
        for name, base in self._bases.items():
            if not (commits := [commit for tip in tips for commit in lacking(repository, state, base, tip)]):
                return name
            titles = [title_of(commit) for commit in commits]
            detail = f"{name} lacks these commits of {layout.branch}: {listed(titles, 10)}"
        action = f"Merge it, or pull if it is merged. `laneway abandon {layout.slug}` puts it aside."
        raise Refusal(Reason.INVALID_REQUEST, detail, action)

    def _unfinished(self) -> Iterator[str]:
        slug, state = self._layout.slug, self._state
        if names := [name for name, now in read_states(self._layout, state).items() if now not in DONE]:
            yield f"These tasks have not landed, and `laneway skip {slug} TASK` gives one up: {listed(names)}"
        if state.has_open_rebuild or state.offered:
            yield f"A rebuild or a branch waits for `{run_command(slug)}`."

    def _lanes_in_use(self) -> Iterator[str]:
        repository, layout = self._repository, self._layout
        for name, path in self._lanes.items():
            files = self._delivered.get(name) or self._refs.get(f"{layout.lane_refs}/{name}", self._tip)
            if why := steward.why_kept(repository, path, files):
                yield f"The lane {path}: {why}"
        lanes = {path.resolve() for path in self._lanes.values()}
        for branch in (ref.removeprefix(_HEADS) for ref in self._refs if ref.startswith(_HEADS)):
            if (place := repository.checked_out_at(branch)) and place.resolve() not in lanes:
                yield f"{branch} is checked out at {place}. Switch to another branch there."

    def _lone_commits(self) -> Iterator[str]:
        """Yield a line for each commit that holds work which is nowhere else.

        The other refs under `refs/laneway/` hold earlier versions of what these and the batch branch hold.
        """
        layout, state = self._layout, self._state
        landed = set(self._delivered.values())
        for ref, commit in self._refs.items():
            is_branch = ref.startswith(_HEADS) and ref not in (layout.ref, layout.audit_ref)
            is_persons = ref.startswith((f"{layout.stash_pins}/", layout.pins("_overwritten/")))
            if (is_branch or is_persons) and commit not in landed and self._is_lone(commit, self._heads):
                yield f"{ref.removeprefix(_HEADS)} has work that is nowhere else, in {commit[:12]}."
        for old in state.reopened:
            is_there = old.task_id not in state.landed and self._repository.resolve(old.commit)
            if is_there and self._is_lone(old.commit, [f"{old.commit}^"]):
                whose = old.task_id or "a person"
                yield f"The commit {old.commit[:12]} of {whose} has left the branch, and is nowhere else."

    @cached_property
    def _heads(self) -> list[str]:
        """The batch branch's head, and those that rebuilds have replaced."""
        old = (commit for ref, commit in self._refs.items() if ref.startswith(self._layout.pins("_old/")))
        return [self._tip, *old]

    def _is_lone(self, commit: str, known: list[str]) -> bool:
        holders = self._repository.refs(
            f"--contains={commit}", "refs/heads", "refs/tags", "refs/remotes", "refs/stash"
        )
        return all(is_own_branch(self._layout, ref) for ref in holders) and self._is_unmerged(commit, known)

    def _is_unmerged(self, commit: str, known: list[str]) -> bool:
        return all(
            lacking(self._repository, self._state, base, commit, known) for base in self._bases.values()
        )

    def _remote_branches(self) -> Iterator[str]:
        """Yield those that hold nothing new. The audit branch stays, since `audit verify` reads it."""
        audit = self._layout.audit_ref.removeprefix(_HEADS)
        fetched = self._repository.refs("refs/remotes")
        for ref, commit in fetched.items():
            is_ours = is_own_branch(self._layout, ref) and not ref.endswith(f"/{audit}")
            if is_ours and not self._is_unmerged(commit, self._heads):
                yield ref.removeprefix("refs/remotes/")
