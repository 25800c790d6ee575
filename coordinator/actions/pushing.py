"""Pushing a batch's branches, so that nobody else's push is overwritten. Blocking.

A remote-tracking branch is no lease: any `git fetch` moves it, and nobody has looked at what that brought.
"""

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from coordinator.batch.events import Event, RebuildStarted
from coordinator.batch.journal import read_state
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState
from coordinator.plan import run_command
from coordinator.preparation.prepared_run import setup_and_secrets
from coordinator.refusal import Reason, Refusal, State
from integration_guard import audit_branch
from kernel.eventlog import Entry
from lanes.git.transfer import PushDeclined, RefUpdate, Remote, TransferFailed
from lanes.secrets import first_leak
from lanes.text import one_line

STACK_BRANCHES = "imm-stack"
_MOST_SHOWN = 10


@dataclass
class FormerHeads:
    """Collects each head that the batch has had. What a rebuild left out of one, a person asked it to."""

    commits: set[str] = field(default_factory=set)

    def on_event(self, entry: Entry[Event], state: BatchState) -> None:
        if isinstance(entry.event, RebuildStarted) and entry.event.old_head:
            self.commits.add(entry.event.old_head)  # `sync` has taken it in, whoever wrote it.
        if state.line:
            self.commits.add(state.head)


@dataclass(frozen=True)
class Lease:
    """What Laneway knows of the batch branch, or of one branch of its stack, on one remote."""

    layout: Layout
    remote: Remote
    former_heads: Collection[str]
    layer: str | None = None
    """The last part of the name of a stack's branch. None for the batch branch."""

    @property
    def branch(self) -> str:
        if self.layer is None:
            return self.layout.branch
        return f"{STACK_BRANCHES}/{self.layout.slug}/{self.layer}"

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    def pin(self, label: Literal["pushed", "pushing", "overwritten"]) -> str:
        """`pushing` is set before a push, so that Laneway knows its own work after a kill."""
        name = f"{label}/{quote(self.remote.name, safe='')}"
        return self.layout.pins(f"_{name}" if self.layer is None else f"_stack/{name}/{self.layer}")

    def is_known(self, theirs: str, ours: str) -> bool:
        """Whether `ours` can replace `theirs`, which is here, without undoing what someone else did."""
        repository = self.remote.repository
        pushed, pushing = map(repository.resolve, (self.pin("pushed"), self.pin("pushing")))
        if theirs in (ours, pushed, pushing):
            return True
        if pushed and repository.is_ancestor(theirs, pushed):
            return False  # Someone took commits off.
        return theirs in self.former_heads or repository.is_ancestor(theirs, ours)

    def can_follow(self, theirs: str, ours: str) -> bool:
        """Whether moving up to `theirs` loses nothing, and brings back nothing that was dropped here."""
        repository = self.remote.repository
        pushed = repository.resolve(self.pin("pushed")) or ours
        return repository.is_ancestor(pushed, ours) and repository.is_ancestor(ours, theirs)


@dataclass(frozen=True)
class Push:
    """A push of the audit branch, and then of other branches together, that the leases allow."""

    moves: Sequence[tuple[Lease, RefUpdate]]
    their_records: str | None

    @classmethod
    def prepare(cls, wanted: Sequence[tuple[Lease, str]], overwrite: Sequence[str]) -> "Push":
        """Check that each branch may move to its commit. It changes nothing there. Raises `Refusal`.

        `overwrite` has the commits of other people's pushes that a person agrees to replace.
        """
        layout, remote = wanted[0][0].layout, wanted[0][0].remote
        with _refusing():
            tips = remote.tips(layout.audit_ref, *(lease.ref for lease, _ in wanted))
            for lease, ours in wanted:
                if (theirs := tips.get(lease.ref)) and theirs != ours:
                    _check(lease, theirs, ours, overwrite)
        _check_no_secret(layout, remote, [ours for _, ours in wanted], tips.values())
        moves = [(lease, RefUpdate(lease.ref, ours, tips.get(lease.ref))) for lease, ours in wanted]
        return cls(moves, tips.get(layout.audit_ref))

    def send(self) -> list[str]:
        """Push, and return the branches that moved. Raises `Refusal`."""
        layout, remote = self.moves[0][0].layout, self.moves[0][0].remote
        repository = remote.repository
        changed = [(lease, update) for lease, update in self.moves if update.commit != update.expected]
        with _refusing():
            moved = _push_records(layout, remote, self.their_records)
            for lease, update in changed:
                if update.expected and update.expected == repository.resolve(lease.pin("pushing")):
                    repository.set_ref(lease.pin("pushed"), update.expected)
                repository.set_ref(lease.pin("pushing"), update.commit)
            if changed:
                _push_branches(remote, *(update for _, update in changed))
        for lease, update in self.moves:
            repository.set_ref(lease.pin("pushed"), update.commit)
            repository.set_ref(lease.pin("pushing"), update.commit)
        return [*moved, *(lease.branch for lease, _ in changed)]


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except TransferFailed as error:
        action = "Fix what git's message names, and run the same command again. Nothing was overwritten."
        raise Refusal(Reason.IO_ERROR, str(error), action, state=State.FAILED) from None


def _check_no_secret(layout: Layout, remote: Remote, ours: Sequence[str], theirs: Iterable[str]) -> None:
    """Raises `Refusal` if a commit that the remote lacks adds a secret, whoever made it."""
    repository, state = remote.repository, read_state(layout)
    assert state
    secrets = setup_and_secrets(repository, state)[1]
    tips = [*ours, *repository.refs(layout.audit_ref).values()]
    known = [*filter(None, map(repository.resolve, theirs)), f"--remotes={remote.name}"]
    # A fork that was never fetched has the base's history too, as far as another remote has it.
    if others := set(repository.refs("refs/remotes").values()):
        known += repository.git.text("merge-base", "--all", state.base_head, *others, ok=(0, 1)).split()
    if leak := first_leak(repository, secrets, *tips, "--not", *known):
        detail = f"A secret from the environment, `.env` or a `copy` file is in {leak}. Nothing was pushed."
        action = (
            f"Take that commit out with `laneway drop {layout.slug} COMMIT`, or rewrite it with `git rebase`"
            f" and run `laneway sync {layout.slug} --run`. Then run this again."
        )
        raise Refusal(Reason.INVALID_REQUEST, detail, action, state=State.NEEDS_HUMAN)


def _push_records(layout: Layout, remote: Remote, theirs: str | None) -> list[str]:
    """The audit branch only grows. What another clone has pushed to it is joined with what is here."""
    repository, branch = remote.repository, layout.audit_ref.removeprefix("refs/heads/")
    if theirs:
        if not repository.resolve(theirs):
            remote.fetch(layout.audit_ref)
        repository.set_ref(f"refs/remotes/{remote.name}/{branch}", theirs)
    tips = repository.refs(layout.audit_ref, f"refs/remotes/**/{branch}")
    if all(theirs and repository.is_ancestor(tip, theirs) for tip in tips.values()):
        return []
    ours = tips.get(layout.audit_ref)
    if not (ours and all(repository.is_ancestor(tip, ours) for tip in tips.values())):
        audit_branch.append(repository, layout.slug, [])
    ours = repository.refs(layout.audit_ref)[layout.audit_ref]
    _push_branches(remote, RefUpdate(layout.audit_ref, ours, theirs))
    return [branch]


def _push_branches(remote: Remote, *updates: RefUpdate) -> None:
    """Raises `Refusal` if the remote's rules forbid it, and otherwise `TransferFailed`."""
    try:
        remote.push(*updates)
    except PushDeclined as error:
        detail, is_ancestor = str(error), remote.repository.is_ancestor
        by_branch = {update.ref.removeprefix("refs/heads/"): update for update in updates}
        patterns = dict.fromkeys(f"{branch.partition('/')[0]}/*" for branch in by_branch)
        exempt = f"have {' and '.join(patterns)} exempted from that rule"
        action = f"Fix what the message of {remote.name} names, or {exempt}. Then run the same command again."
        forced = {
            branch: update.expected
            for branch, update in by_branch.items()
            if update.expected and not is_ancestor(update.expected, update.commit)
        }
        if forced:
            detail = f"{next(iter(forced))} was rebuilt, so it needs a force push. {detail}"
            leases = (f"--force-with-lease={branch}:{theirs}" for branch, theirs in forced.items())
            delete = shlex.join(["git", "push", *leases, remote.name, *(f":{branch}" for branch in forced)])
            action = (
                f"Do not merge the old branch in. If {remote.name} forbids force pushes, {exempt}, or delete"
                f" the branch there with `{delete}`, which closes its pull request. Otherwise fix what its"
                " message names. Then run the same command again."
            )
        raise Refusal(Reason.IO_ERROR, detail, action, state=State.FAILED) from None


def _check(lease: Lease, theirs: str, ours: str, overwrite: Sequence[str]) -> None:
    repository = lease.remote.repository
    if not repository.resolve(theirs):
        lease.remote.fetch(lease.ref)
    if lease.is_known(theirs, ours):
        return
    # By its id only. A name such as origin/BRANCH would stand for whatever was fetched last.
    if not any(len(prefix) >= 7 and theirs.startswith(prefix.lower()) for prefix in overwrite):
        raise _someone_pushed(lease, theirs, ours, overwrite)
    repository.set_ref(f"{lease.pin('overwritten')}/{theirs}", theirs)


def _someone_pushed(lease: Lease, theirs: str, ours: str, agreed: Sequence[str]) -> Refusal:
    repository, slug, branch = lease.remote.repository, lease.layout.slug, lease.layout.branch
    remote, pushed = lease.remote.name, repository.resolve(lease.pin("pushed"))
    new = repository.log("--first-parent", theirs, *(f"^{commit}" for commit in (ours, pushed) if commit))
    lines = [f"Someone else has moved {lease.branch} on {remote} to {theirs[:12]}, so nothing was pushed."]
    lacking = [] if new else repository.log("--first-parent", pushed or ours, f"^{theirs}")
    lines += [] if new else ["They took commits off it:"]
    for commit in (new or lacking)[-_MOST_SHOWN:]:
        lines.append(f"  {commit.id[:12]} {one_line(commit.subject, 80)}")
    again = f"laneway pr {slug}" + ("" if remote == "origin" else f" --remote {shlex.quote(remote)}")
    if lease.layer is not None:
        # People may have pushed to several of its branches, which move only together.
        again += " --stack" + "".join(f" --overwrite {shlex.quote(commit)}" for commit in agreed)
    overwrite, run = f"`{again} --overwrite {theirs[:12]}`", f"`{run_command(slug)}`"
    follow, sync = f"`git branch -f {branch} {theirs[:12]}`", f"`laneway sync {slug} --run`"
    picks = " ".join(commit.id[:12] for commit in new if len(commit.parents) == 1)
    if not new:
        action = f"Take those tasks out with `laneway drop`, or push them again with {overwrite}."
    elif lease.layer is None and lease.can_follow(theirs, ours):
        action = f"Take their commits in with {follow} and {run}. Then run `{again}`."
    elif lease.layer is not None and not repository.is_ancestor(pushed or ours, theirs):
        action = f"They rewrote it. Pass on what they changed with `laneway revise`. Then run {overwrite}."
    elif lease.layer is None and not (pushed and repository.is_ancestor(pushed, theirs)):
        action = f"Go on from their version with {follow} and {sync}, or replace it with {overwrite}."
    elif picks:
        add = f"`git switch {branch} && git cherry-pick {picks} && git switch -`"
        action = f"Add their commits with {add} and {run}. Then run {overwrite}."
    else:
        action = f"They only merged another branch into it. Follow that with {sync}. Then run {overwrite}."
    return Refusal(Reason.LINEAGE_BROKEN, "\n".join(lines), action, state=State.NEEDS_HUMAN)
