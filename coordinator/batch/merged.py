"""Whether the branch that a batch began from has its work, by the rule that `sync` uses. Blocking."""

from collections.abc import Sequence
from dataclasses import replace

from coordinator.batch.base_branch import began_from, branch_named, tip_of
from coordinator.batch.layout import Layout
from coordinator.batch.report import Report
from coordinator.batch.state import BatchState
from coordinator.refusal import State
from lanes.git.errors import GitError
from lanes.git.repository import Commit, Repository
from lanes.text import printable


def bases_of(repository: Repository, layout: Layout, state: BatchState) -> dict[str, str]:
    """Return the branches into which the batch may have been merged, with their commits.

    These are the branch that it began from, and that one's upstream, which may be fetched and not yet pulled.
    """
    is_there = state.base_ref and repository.resolve(state.base_ref)
    base = state.base_ref if is_there else began_from(repository, layout)
    names = [base, branch_named(repository, f"{base}@{{upstream}}")] if base else []
    others = (name for name in names if name and not is_own_branch(layout, name))
    return {name: commit for name in others if (commit := tip_of(repository, name))}


def own_branches(layout: Layout) -> tuple[str, ...]:
    """Return the names at or beneath which the batch has its branches, here and on a remote."""
    audit = layout.audit_ref.removeprefix("refs/heads/")
    return layout.branch, audit, layout.lane_branches, f"imm-stack/{layout.slug}"


def is_own_branch(layout: Layout, name: str) -> bool:
    return any(f"/{branch}/" in f"/{name}/" for branch in own_branches(layout))


def lacking(
    repository: Repository, state: BatchState, base: str, tip: str, known: Sequence[str] = ()
) -> list[Commit]:
    """Return the commits of `tip` whose change `base` lacks, or has reverted.

    The commits `known` and their ancestors are left out.
    """
    fork = repository.merge_base(state.base_head, base)
    commits = repository.log("--first-parent", tip, *(f"^{commit}" for commit in (fork, *known) if commit))
    if not (commits and fork) or fork == base or not commits[0].parents:
        return commits
    from integration_guard.new_base import NewBase  # Slow to import, and needed only if the base has moved.

    present = NewBase(repository, fork, base, state.policy.is_union).taken(commits, tip).present
    tree_of = repository.objects.tree_of
    absent = [commit for commit in commits if commit.id not in present]
    changing = [commit for commit in absent if tree_of(commit.id) != tree_of(commit.parents[0])]
    return changing if present else absent  # A squash leaves no trace of an empty commit.


def merged_into(layout: Layout, state: BatchState) -> str | None:
    """Return the branch that has all the work of a completed batch, if git can tell."""
    is_completed = state.ending and state.ending.state is State.COMPLETED and not state.has_open_rebuild
    if not (is_completed and state.line):
        return None
    repository = layout.open_repository()
    try:
        tip = repository.resolve(layout.ref) or state.head
        bases = bases_of(repository, layout, state).items()
        return next((name for name, base in bases if not lacking(repository, state, base, tip)), None)
    except (GitError, OSError):
        return None


def clean_command(slug: str) -> str:
    return f"laneway clean {slug}"


def with_merge(layout: Layout, state: BatchState, report: Report) -> Report:
    """If the batch is merged, return the report that says so, with `laneway clean` as its next step."""
    if not (report.state is State.COMPLETED and (base := merged_into(layout, state))):
        return report
    detail = report.detail or f"It is merged into {printable(base)}."
    return replace(report, detail=detail, recovery_action=clean_command(layout.slug))
