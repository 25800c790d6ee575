"""Verifying a batch's branch against its audit records. It needs no plan, no settings and no state."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from coordinator.batch.journal import read_state
from coordinator.batch.layout import Layout
from coordinator.batch.lookup import find_layout
from coordinator.errors import refusing
from coordinator.preparation.prepared_run import NEVER_IN_SCOPE
from coordinator.readers.rules import read_floors, read_no_touch
from coordinator.refusal import Reason, Refusal
from integration_guard.audit_trail import AuditedCommit, CommitVerdict, batch_of, verify_commits
from integration_guard.lineage import lacks_records, where_records_are
from kernel.eventlog import StoreCorrupt
from kernel.policy import Policy
from lanes.git.repository import Repository


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    verified: bool = False
    initiative: str
    ref: str
    head: str
    batch_id: str | None = None
    base_head: str | None = None
    detail: str | None = None
    """Why it is not verified."""
    commits: tuple[AuditedCommit, ...] = ()


def verify_audit(slug: str, ref: str | None = None, *, cwd: Path | None = None) -> AuditReport:
    """Verify `ref`: by default the batch's branch, or origin's if there is no local one. Raises `Refusal`."""
    with refusing(slug):
        layout = find_layout(slug, cwd)
        repository = layout.open_repository()
        ref, tip = find_commit(repository, layout, ref)
        if ref == layout.branch and _is_all_in_base(layout, tip):
            detail = "Its base has all that has landed, so it has no commit of its own to verify."
            return AuditReport(initiative=slug, ref=ref, head=tip, detail=detail)
        batch = batch_of(repository, slug, layout.branch, tip)
        hint = f" {where_records_are(slug)}" if lacks_records(repository, tip) else ""
        if batch is None:
            detail = f"No commit has an audit record of the plan {slug}, so there is nothing to verify.{hint}"
            return AuditReport(initiative=slug, ref=ref, head=tip, detail=detail)
        report = partial(
            AuditReport, initiative=slug, ref=ref, head=tip, batch_id=batch.id, base_head=batch.base
        )
        if not repository.is_ancestor(batch.base, tip):
            if repository.is_shallow:
                detail = "This clone is shallow, and does not reach back to the batch's base."
                raise Refusal(Reason.REPOSITORY_UNSUPPORTED, detail, "git fetch --unshallow")
            detail = f"It does not descend from {batch.base[:12]}, the base that its records name."
            return report(detail=detail)
        read = partial(repository.read_file, batch.base)
        rules = Policy(forbidden=(*NEVER_IN_SCOPE, *read_no_touch(read)), floors=read_floors(read))
        links = tuple(verify_commits(repository, batch, tip, rules))
    if faults := sum(link.verdict is CommitVerdict.FAULT for link in links):
        return report(commits=links, detail=f"Commits at fault: {faults} of {len(links)}.{hint}")
    if not any(link.verdict is CommitVerdict.VERIFIED for link in links):
        return report(commits=links, detail="No commit since the base that its records name is the batch's.")
    return report(commits=links, verified=True)


def _is_all_in_base(layout: Layout, tip: str) -> bool:
    """Then no record names the new base, and its own commits would be judged as if they were the batch's."""
    with suppress(StoreCorrupt):
        state = read_state(layout)
        return bool(state and state.old_base and state.landed and state.base_head == tip)
    return False


def find_commit(repository: Repository, layout: Layout, ref: str | None) -> tuple[str, str]:
    """`ref`, or else the batch's branch, here or on origin; and its commit. Raises `Refusal`."""
    branches = (layout.ref, layout.origin_ref)
    for name in branches if ref is None else (ref,):
        if commit := repository.resolve(name):
            return name.removeprefix("refs/heads/").removeprefix("refs/remotes/"), commit
    if ref is not None:
        action = "Name a branch, a tag or a commit."
        raise Refusal(Reason.INVALID_REQUEST, f"{ref!r} names no commit.", action)
    raise Refusal(
        Reason.INVALID_REQUEST,
        f"There is no branch {layout.branch}, here or among those fetched from origin.",
        f"Fetch it with `git fetch origin {layout.branch}:{layout.branch}`, or name a commit.",
    )
