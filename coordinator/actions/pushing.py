"""Pushing a batch's branches, so that nobody else's push is overwritten. Blocking.

A remote-tracking branch is no lease: any `git fetch` moves it, and nobody has looked at what that brought.
"""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from coordinator.batch.events import Event, RebuildStarted
from coordinator.batch.layout import Layout
from coordinator.batch.state import BatchState
from coordinator.plan import run_command
from coordinator.refusal import Reason, Refusal, State
from integration_guard import audit_branch
from kernel.eventlog import Entry
from lanes.git.transfer import PushDeclined, Remote, TransferFailed
from lanes.text import one_line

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
    """What Laneway knows of the batch branch on one remote."""

    layout: Layout
    remote: Remote
    former_heads: Collection[str]

    def pin(self, label: Literal["pushed", "pushing", "overwritten"]) -> str:
        """`pushing` is set before a push, so that Laneway knows its own work after a kill."""
        return self.layout.pins(f"_{label}/{quote(self.remote.name, safe='')}")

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


def push(lease: Lease, ours: str, overwrite: str | None = None) -> list[str]:
    """Push the audit branch, then the commit `ours`. Returns the branches that moved. Raises `Refusal`.

    `overwrite` is the commit of someone else's push, which a person agrees to replace.
    """
    layout, remote, repository = lease.layout, lease.remote, lease.remote.repository
    try:
        tips = remote.tips(layout.ref, layout.audit_ref)
        if theirs := tips.get(layout.ref):
            _check(lease, theirs, ours, overwrite)
        moved = _push_records(layout, remote, tips.get(layout.audit_ref))
        if theirs != ours:
            if theirs and theirs == repository.resolve(lease.pin("pushing")):
                repository.set_ref(lease.pin("pushed"), theirs)
            repository.set_ref(lease.pin("pushing"), ours)
            _push_branch(remote, ours, layout.ref, theirs)
            moved.append(layout.branch)
    except TransferFailed as error:
        action = "Fix what git's message names, and run the same command again. Nothing was overwritten."
        raise Refusal(Reason.IO_ERROR, str(error), action, state=State.FAILED) from None
    repository.set_ref(lease.pin("pushed"), ours)
    repository.set_ref(lease.pin("pushing"), ours)
    return moved


def _push_records(layout: Layout, remote: Remote, theirs: str | None) -> list[str]:
    """The audit branch only grows. What another clone has pushed to it is joined with what is here."""
    repository, branch = remote.repository, layout.audit_ref.removeprefix("refs/heads/")
    if theirs:
        if not repository.resolve(theirs):
            remote.fetch(layout.audit_ref)
        repository.set_ref(f"refs/remotes/{remote.name}/{branch}", theirs)
    tips = repository.refs(layout.audit_ref, f"refs/remotes/**/{branch}")
    if all(theirs and repository.is_ancestor(each, theirs) for each in tips.values()):
        return []
    ours = tips.get(layout.audit_ref)
    if not (ours and all(repository.is_ancestor(each, ours) for each in tips.values())):
        audit_branch.append(repository, layout.slug, [])
    _push_branch(remote, repository.refs(layout.audit_ref)[layout.audit_ref], layout.audit_ref, theirs)
    return [branch]


def _push_branch(remote: Remote, ours: str, ref: str, theirs: str | None) -> None:
    """Raises `Refusal` if the remote's rules forbid it, and otherwise `TransferFailed`."""
    try:
        remote.push(ours, ref, expected=theirs)
    except PushDeclined as error:
        branch, detail = ref.removeprefix("refs/heads/"), str(error)
        exempt = f"have {branch.partition('/')[0]}/* exempted from that rule"
        action = f"Fix what the message of {remote.name} names, or {exempt}. Then run the same command again."
        if theirs and not remote.repository.is_ancestor(theirs, ours):
            detail = f"{branch} was rebuilt, so it needs a force push. {detail}"
            delete = f"git push --force-with-lease={branch}:{theirs} {shlex.quote(remote.name)} :{branch}"
            action = (
                f"Do not merge the old branch in. If {remote.name} forbids force pushes, {exempt}, or delete"
                f" the branch there with `{delete}`, which closes its pull request. Otherwise fix what its"
                " message names. Then run the same command again."
            )
        raise Refusal(Reason.IO_ERROR, detail, action, state=State.FAILED) from None


def _check(lease: Lease, theirs: str, ours: str, overwrite: str | None) -> None:
    repository = lease.remote.repository
    if not repository.resolve(theirs):
        lease.remote.fetch(lease.layout.ref)
    if lease.is_known(theirs, ours):
        return
    # By its id only. A name such as origin/BRANCH would stand for whatever was fetched last.
    if not (overwrite and len(overwrite) >= 7 and theirs.startswith(overwrite.lower())):
        raise _someone_pushed(lease, theirs, ours)
    repository.set_ref(f"{lease.pin('overwritten')}/{theirs}", theirs)


def _someone_pushed(lease: Lease, theirs: str, ours: str) -> Refusal:
    repository, slug, branch = lease.remote.repository, lease.layout.slug, lease.layout.branch
    remote, pushed = lease.remote.name, repository.resolve(lease.pin("pushed"))
    new = repository.log("--first-parent", theirs, *(f"^{each}" for each in (ours, pushed) if each))
    lines = [f"Someone else has moved {branch} on {remote} to {theirs[:12]}, so nothing was pushed."]
    lacking = [] if new else repository.log("--first-parent", pushed or ours, f"^{theirs}")
    lines += [] if new else ["They took commits off it:"]
    for each in (new or lacking)[-_MOST_SHOWN:]:
        subject = each.message.partition("\n")[0]
        lines.append(f"  {each.id[:12]} {one_line(subject, 80)}")
    again = f"laneway pr {slug}" + ("" if remote == "origin" else f" --remote {shlex.quote(remote)}")
    overwrite, run = f"`{again} --overwrite {theirs[:12]}`", f"`{run_command(slug)}`"
    follow, sync = f"`git branch -f {branch} {theirs[:12]}`", f"`laneway sync {slug} --run`"
    picks = " ".join(each.id[:12] for each in new if len(each.parents) == 1)
    if not new:
        action = f"Take those tasks out with `laneway drop`, or push them again with {overwrite}."
    elif lease.can_follow(theirs, ours):
        action = f"Take their commits in with {follow} and {run}. Then run `{again}`."
    elif not (pushed and repository.is_ancestor(pushed, theirs)):
        action = f"Go on from their version with {follow} and {sync}, or replace it with {overwrite}."
    elif picks:
        add = f"`git switch {branch} && git cherry-pick {picks} && git switch -`"
        action = f"Add their commits with {add} and {run}. Then run {overwrite}."
    else:
        action = f"They only merged another branch into it. Follow that with {sync}. Then run {overwrite}."
    return Refusal(Reason.LINEAGE_BROKEN, "\n".join(lines), action, state=State.NEEDS_HUMAN)
