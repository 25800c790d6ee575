"""`laneway land`: putting branches that were made elsewhere in line for the merge queue."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from coordinator.actions.decisions import open_for_decisions
from coordinator.batch.base_branch import began_from, branch_named, tip_of
from coordinator.batch.events import BatchOpened, BranchOffered, PlanAuthorized
from coordinator.batch.journal import Journal, read_state
from coordinator.batch.layout import Layout, new_batch_id
from coordinator.batch.lookup import current_report, find_layout
from coordinator.batch.report import Report
from coordinator.batch.runner_lock import runner_lock
from coordinator.batch.state import BatchState
from coordinator.errors import refusing
from coordinator.plan import run_command
from coordinator.preparation.preflight import check_branch_names
from coordinator.preparation.prepared_run import prepare_run, setup_and_secrets
from coordinator.refusal import Reason, Refusal
from lanes import objections
from lanes.git.repository import Repository
from lanes.secrets import Secrets, first_leak
from lanes.text import one_line


def land(slug: str, branches: Sequence[str], *, cwd: Path | None = None) -> Report:
    """Have the running batch, or the next run, land `branches` as they are now. Raises `Refusal`.

    If there is no such batch, one without tasks begins at HEAD.
    """
    with refusing(slug):
        layout = find_layout(slug, cwd)
        repository = layout.open_repository()
        tips = {name: _offered_tip(repository, layout, name) for name in branches}
        if read_state(layout) is None:
            _begin_batch(slug, cwd, tips)
    with open_for_decisions(slug, cwd) as journal:
        state = journal.state
        offers = [BranchOffered(name, _commits(repository, layout, state, name, tips)) for name in tips]
        secrets = setup_and_secrets(repository, state)[1]
        known = _not_in_batch_or_main(repository, state, tips)
        for name, tip in tips.items():
            if unfit := _unfit_to_push(repository, secrets, tip, *known):
                detail = f"{one_line(name)} has {unfit}."
                action = "Take it out of that commit, as with `git rebase --interactive`, and run this again."
                raise Refusal(Reason.INVALID_REQUEST, detail, action)
        for commit in (offer.commits[-1] for offer in offers):
            repository.set_ref(layout.pins(f"_offered/{commit[:12]}"), commit)  # The branch may move on.
        journal.append(*offers)
        return current_report(journal)


def _offered_tip(repository: Repository, layout: Layout, name: str) -> str:
    action = f"Name a branch, as in `laneway land {layout.slug} my-feature`."
    if not (tip := tip_of(repository, name)):
        raise Refusal(Reason.INVALID_REQUEST, f"git knows no branch {one_line(name)}.", action)
    branch = branch_named(repository, name) or ""
    if branch.endswith(layout.branch) or f"{layout.lane_branches}/" in branch:
        raise Refusal(Reason.INVALID_REQUEST, f"{branch} is one of the batch's own branches.", action)
    if not repository.merge_base(tip, "HEAD"):
        raise Refusal(Reason.INVALID_REQUEST, f"{one_line(name)} has no history in common with HEAD.", action)
    return tip


def _unfit_to_push(repository: Repository, secrets: Secrets, *revisions: str) -> str | None:
    """Return in words the secret or the huge file that one of these commits adds, if any does."""
    limit = objections.MAX_FILE_BYTES
    listing = ("rev-list", "--objects", "--quiet", "--filter-print-omitted", "--missing=allow-any")
    if large := repository.git.text(*listing, f"--filter=blob:limit={limit + 1}", *revisions, "--"):
        where = (
            "log",
            "-m",
            "--reverse",
            "--format=%h",
            "--name-only",
            f"--find-object={large.split()[0][1:]}",
        )
        commit, _, path, *_ = repository.git.text(*where, *revisions, "--").split("\n")
        return f"a file of more than {limit // 2**20} MiB, which is too large to push: {path} in {commit}"
    leak = first_leak(repository, secrets, *revisions)
    return leak and f"a secret from the environment, `.env` or a `copy` file: {leak}"


def _begin_batch(slug: str, cwd: Path | None, tips: dict[str, str]) -> None:
    """Open a batch without tasks. It starts no agent, so this command is all the authorization it needs."""
    prepared = prepare_run(slug, None, cwd, has_plan=False)
    layout, repository = prepared.layout, prepared.repository
    if prepared.tip:
        detail = f"The branch {layout.branch} exists, and this clone has no state for it."
        action = f"Resume it first with `{run_command(slug)}`, or give the batch another name."
        raise Refusal(Reason.BRANCH_EXISTS, detail, action)
    check_branch_names(prepared)
    for name in (name for name, tip in tips.items() if repository.is_ancestor(tip, prepared.head)):
        detail = f"The batch would begin at HEAD, which has all of {one_line(name)} already."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Switch to the branch that it is to land on top of.")
    with runner_lock(layout), closing(Journal(layout)) as journal:
        journal.catch_up()
        if not journal.state.batch_id:
            journal.append(
                BatchOpened(new_batch_id(), prepared.head, began_from(repository, layout)),
                PlanAuthorized(prepared.plan, prepared.digest, policy=prepared.policy),
            )


def _not_in_batch_or_main(repository: Repository, state: BatchState, offered: Collection[str]) -> list[str]:
    """Return the revisions that leave those commits out of `git log`, unless main itself is offered."""
    main = tip_of(repository, state.base_ref) if state.base_ref and state.base_ref not in offered else None
    return [f"^{commit}" for commit in (state.head, main) if commit]


def _commits(
    repository: Repository, layout: Layout, state: BatchState, name: str, tips: Mapping[str, str]
) -> tuple[str, ...]:
    """Return the commits to rebase. A branch with merges is merged, since a rebase would lose their work."""
    tip = tips[name]
    lacking = tip, *_not_in_batch_or_main(repository, state, tips)
    # What an earlier form of the batch had is no part of a branch's work, unless it was dropped from there.
    old_heads = (f"^{head}" for head in repository.refs(layout.pins("_old")).values())
    ranges = [
        (*lacking, *old_heads),
        *((old.commit, f"^{old.commit}^") for old in state.dropped if not old.task_id),
    ]
    wanted = {commit.id for revisions in ranges for commit in repository.log(*revisions)}
    own = [commit for commit in repository.log(*lacking) if commit.id in wanted]
    if not own:
        if repository.is_ancestor(tip, state.head):
            return (tip,)  # The same command again.
        detail = (
            f"{one_line(name)} has no commit of its own: the base's branch or the batch has had them all."
        )
        raise Refusal(Reason.INVALID_REQUEST, detail, "Take in a newer base with `laneway sync`.")
    if all(len(commit.parents) == 1 for commit in own):
        return tuple(commit.id for commit in own)
    fork, tree = repository.git.text("merge-base", state.head, tip), repository.objects.tree_of(tip)
    return (repository.commit(tree, [fork, tip], f"Merge branch '{name}'\n"),)
