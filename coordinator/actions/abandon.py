"""Retiring a batch, so that its slug can start again. No work is deleted, and no store is read."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from coordinator.actions.decisions import stop
from coordinator.batch.layout import ABANDONED, Layout, state_root
from coordinator.batch.lookup import find_layout
from coordinator.batch.runner_lock import has_runner, runner_lock
from coordinator.errors import refusing
from coordinator.refusal import Reason, Refusal
from coordinator.running.lane_allocation import remove_leftover_checkouts
from integration_guard.branch import drop_candidates
from integration_guard.kept_checkouts import kept_checkouts, why_kept
from kernel.policy import audit_branch
from lanes.git.repository import Repository
from lanes.git.worktree import Worktree
from lanes.processes.marks import batch_mark, end_marked


@dataclass(frozen=True)
class Abandoned:
    branches: dict[str, str]
    """Each branch's new name, by its old one."""
    state: str
    """Where the journal and the logs are now."""


def abandon(slug: str, *, cwd: Path | None = None) -> Abandoned:
    """Stop the batch if it runs, rename its branches, and put its state aside. Raises `Refusal`."""
    layout = find_layout(slug, cwd)
    repository = layout.open_repository()
    with refusing(slug):
        remote = repository.resolve(layout.origin_ref)
        if not (layout.state.exists() or remote or _branches(repository, layout)):
            raise Refusal(Reason.INVALID_REQUEST, f"There is no batch {slug!r} to abandon.", "laneway status")
        for branch in (layout.branch, audit_branch(slug)):
            if (path := repository.checked_out_at(branch)) and path.exists():
                detail = f"{branch} is checked out at {path}, and is not renamed under a work tree."
                action = f"Switch to another branch there, then `laneway abandon {slug}`."
                raise Refusal(Reason.BRANCH_CHECKED_OUT, detail, action)
        if has_runner(layout):
            stop(slug, cwd=cwd)
        with runner_lock(layout):
            end_marked(batch_mark(layout.key))
            remove_leftover_checkouts(repository, layout)
            for checkout in kept_checkouts(repository):  # No batch may be left to release them.
                why_kept(checkout, release=True)
            drop_candidates(repository, slug)
            stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
            renamed = _rename_branches(repository, layout, f"{ABANDONED}/{slug}/{stamp}")
            if remote:  # Or the next run would resume origin's branch.
                repository.set_ref(f"refs/heads/{ABANDONED}/{slug}/{stamp}-origin/batch", remote)
            archive = state_root(layout.location) / "_abandoned" / f"{slug}-{stamp}"
            archive.parent.mkdir(exist_ok=True)
            layout.state.rename(archive)
    return Abandoned(renamed, str(archive))


def _branches(repository: Repository, layout: Layout) -> list[str]:
    refs = repository.refs(layout.ref, layout.audit_ref, layout.lane_refs)
    return [ref.removeprefix("refs/heads/") for ref in refs]


def _rename_branches(repository: Repository, layout: Layout, folder: str) -> dict[str, str]:
    repository.clear_ref_locks(layout.ref, layout.audit_ref, layout.lane_refs)
    renamed, places = {}, {layout.branch: "batch", audit_branch(layout.slug): "audit"}
    for name in _branches(repository, layout):
        place = places.get(name) or f"lanes/{name.rpartition('/')[2]}"
        renamed[name] = f"{folder}/{place}"
        if lane := repository.checked_out_at(name):
            Worktree.open(repository, lane)  # After a kill, this gives the lane its own git back.
    repository.rename_branches(renamed)
    return renamed
