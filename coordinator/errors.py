"""Turning the errors of the lower packages into refusals, each with its next step."""

import errno
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from coordinator.plan import batch_branch, run_command
from coordinator.refusal import Reason, Refusal, State
from integration_guard.errors import (
    BaseBroken,
    BranchCheckedOut,
    ClusterUnavailable,
    HookBroken,
    LineageBroken,
)
from kernel.eventlog import StoreCorrupt
from lanes.git.errors import GitError, ObjectMissing, RefsLocked, RepositoryMoved, SigningFailed
from lanes.git.location import UnsupportedRepository
from lanes.hosts.protocol import HostUnavailable
from lanes.processes.confinement.rules import CannotConfine


def explain(error: BaseException, slug: str, again: str = "the same command again") -> Refusal | None:
    """None for an error that nobody expected, which is a fault of Laneway's. `again` is what to run next."""
    branch, stopped = batch_branch(slug), State.NEEDS_HUMAN
    match error:
        case BaseExceptionGroup():
            found = [explain(exception, slug, again) for exception in error.exceptions]
            return None if None in found else found[0]
        case Refusal():
            return error
        case UnsupportedRepository():
            return Refusal(Reason.REPOSITORY_UNSUPPORTED, str(error), error.remedy)
        case LineageBroken():
            action = (
                f"If you rebased it, `laneway sync {slug} --run` checks it again as it is."
                f" Or put it back with `git branch -f {branch} {error.head}`, and run {again}."
                f" Or start again after `laneway abandon {slug}`."
            )
            return Refusal(Reason.LINEAGE_BROKEN, str(error), action, state=stopped)
        case BranchCheckedOut():
            leave = f"git -C {shlex.quote(str(error.path))} switch --detach"
            action = f"Leave the branch, say with `{leave}`, and run {again}."
            if not error.path.exists():
                action = f"That folder has gone: run `git worktree prune`, and then {again}."
            return Refusal(Reason.BRANCH_CHECKED_OUT, str(error), action, state=stopped)
        case BaseBroken():
            action = (
                f"{how_to_commit(branch)}, or to HEAD if no task has started, and run {again}."
                " Or correct guard_checks or setup, or add a task that fixes the failing checks and has them"
                f" as its own, and run `{run_command(slug)} --yes`."
            )
            return Refusal(Reason.BASE_BROKEN, str(error), action, state=stopped)
        case HookBroken():
            action = f"Have `setup` install what it needs, or set `hooks = false`. Then run {again}."
            return Refusal(Reason.BASE_BROKEN, str(error), action, state=stopped)
        case HostUnavailable():
            action = f"{error.remedy.rstrip('.')}. Then run {again}."
            return Refusal(Reason.HOST_UNAVAILABLE, str(error), action, state=stopped)
        case ClusterUnavailable():
            action = f"{error.remedy}. Then run {again}. With `--check-cluster local`, checks run here."
            return Refusal(Reason.CLUSTER_UNAVAILABLE, error.detail, action, state=stopped)
        case StoreCorrupt():
            first = "Upgrade Laneway, or run" if error.newer else "Run"
            if error.path.name == "kernel.sqlite" and not error.newer:
                skip = f"laneway skip {slug} {error.path.parent.name}"
                first = (
                    f"Give up its task with `{skip}`, which puts the store aside. The rest goes on. Or run"
                )
            action = (
                f"{first} `laneway abandon {slug}`."
                " It keeps every branch and lane, and says how to carry on from what has landed."
            )
            return Refusal(Reason.STATE_CORRUPT, str(error), action, state=State.FAILED)
        case SigningFailed():
            action = (
                f"Make `git commit -S` work with no prompt, or turn commit.gpgsign off; then run {again}."
            )
            detail = f"A commit could not be signed: {error}"
            return Refusal(Reason.IO_ERROR, detail, action, state=State.FAILED)
        case CannotConfine():
            return cannot_confine(error)
        case OSError() | GitError():
            action = f"{_remedy(error)}; then run {again}. No work is lost."
            return Refusal(Reason.IO_ERROR, str(error), action, state=State.FAILED)
    return None


def cannot_confine(error: CannotConfine) -> Refusal:
    detail = f"Agents, `setup` and checks cannot be confined here: {error}"
    action = f"{error.remedy}. Or pass --no-confine, and they can change whatever you can."
    return Refusal(Reason.SETTINGS_INVALID, detail, action)


def _remedy(error: OSError | GitError) -> str:
    match error:
        case RepositoryMoved():
            return "Change to the repository's new folder"
        case ObjectMissing():
            return "An object is missing: let any `git gc --prune=now` end, or else see `git fsck`"
        case RefsLocked():
            return f"If no git is running in this repository, run `rm {shlex.quote(str(error.lock))}`"
        case OSError(errno=errno.EMFILE | errno.ENFILE):
            return "Allow more open files with `ulimit -n`, or pass a lower --max-parallel"
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return "Free some disk space"
    return "Fix what the message names, or free some disk space if that is short"


def how_to_commit(branch: str) -> str:
    return f"Commit a fix to the batch (`git switch {branch}`, commit, `git switch -`)"


@contextmanager
def refusing(slug: str = "SLUG") -> Iterator[None]:
    """Inside this block, every expected error becomes a `Refusal`."""
    try:
        yield
    except Exception as error:
        refusal = explain(error, slug)
        if refusal is None or refusal is error:
            raise
        raise refusal from error
