"""For `sync`, `drop` and `revise`: the last commit that stays, and what lands again. Blocking."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from coordinator.batch.events import OldCommit, RebuildStarted, TaskFound
from coordinator.batch.state import BatchState, Step
from integration_guard.audit import Mismatch, has_batch_trailer, is_in_style, read_audit, trailer
from integration_guard.audit_branch import AuditBranches
from integration_guard.candidate import Batch
from integration_guard.errors import LineageBroken
from integration_guard.events import HeadAdopted, TaskLanded
from integration_guard.lineage import trace
from integration_guard.new_base import NewBase
from integration_guard.old_commits import (
    by_hand,
    commit_named,
    is_in_task_list,
    is_rebased,
    paths_of,
    title_of,
)
from lanes.commit_message import TASK_TRAILER
from lanes.git.repository import AGENT_EMAIL, Commit, Repository
from lanes.text import listed


@dataclass(frozen=True)
class RebuildPlanner:
    repository: Repository
    batch: Batch
    state: BatchState
    returning: Collection[OldCommit]
    """What an earlier rebuild has taken off the line, less what was dropped."""
    warnings: set[str] = field(default_factory=set)

    def plan(self) -> RebuildStarted:
        """Return the rebuild that serves all requests. Raises `LineageBroken`."""
        state, line, tip = self.state, self.state.line, self.repository.resolve(self.batch.ref)
        syncs = [request for request in state.rebuilds if request.onto]
        base = state.next_base or state.base_head
        base_ref = next((request.onto_ref for request in reversed(syncs) if request.onto_ref), state.base_ref)
        is_rewritten = self._is_rewritten(tip)
        kept = self._kept(restyle=bool(syncs)) if base == state.base_head and not is_rewritten else 0
        head = line[kept - 1].commit if kept else base
        # What the old base had, a newer one has too.
        stays_found = self.repository.is_ancestor(state.base_head, base)
        found = [
            replace(step, commit=head)
            for step in line[kept:]
            if isinstance(step, TaskFound) and step.commit == state.base_head and stays_found
            if step.task_id in state.tasks
        ]
        gone = {item.task_id for item in found}
        old = list(self._old_commits(kept, base))
        in_old_base = [item for item in old if item.task_id in gone]
        old = [item for item in old if item.task_id not in gone]
        lacking: list[OldCommit] = []
        if tip and is_rewritten:
            old, lacking = self._as_rewritten([*old, *state.reopened] if state.rebuild else old, tip, base)
            old += lacking
        has_place = {item.task_id or item.commit for item in old}
        old += [old for old in state.reopened if (old.task_id or old.commit) not in has_place]
        if tip and state.branch_head not in (tip, None) and not is_rewritten:
            added = self._own_commits(tip, base, [state.branch_head or tip])
            old += [self._old(commit, None) for commit in added]
        if base != state.base_head:
            old = in_old_base + old
            had = self._in_new_base(old, in_old_base, base)
            reverted = {old.task_id for old in in_old_base if old not in had}
            found = [item for item in found if item.task_id not in reverted]
            found += [
                TaskFound(old.task_id, head, old.commit)
                for old in had
                if old.task_id and old.task_id not in gone
            ]
            old = [item for item in old if item not in had]
        names = {request.dropped for request in state.rebuilds if request.dropped}
        dropped = tuple(self._dropped(old, kept, names))
        old = [item for item in old if item.commit not in state.leaving]
        if back := {item.task_id or "" for item in lacking if item in old} - state.leaving:
            self.warnings.add(
                f"The rewritten branch lacked these tasks, and they land again: {listed(sorted(back))}."
                " `laneway drop` takes one out."
            )
        steps = len(state.rebuilds), kept, tuple(found), tuple(old), dropped
        return RebuildStarted(tip, head, base, base_ref, *steps, is_staged=True)

    def _is_rewritten(self, tip: str | None) -> bool:
        """Return whether a person has done more to the branch than add commits. Only `sync` accepts that."""
        known = self.state.branch_head
        if known is None:
            return tip is not None
        try:
            steps = trace(self.repository, self.batch, known, tip)
        except LineageBroken:
            if self.state.next_base:
                return True
            raise
        return any(not isinstance(step, HeadAdopted) for step in steps)

    def _dropped(self, old: Sequence[OldCommit], kept: int, names: set[str]) -> Iterator[OldCommit]:
        yield from (item for item in old if names & {item.task_id, item.commit})
        for step in self.state.line[kept:]:
            if isinstance(step, TaskLanded) and step.task_id not in self.state.tasks:
                yield self._old(commit_named(self.repository, step.commit), step.task_id)

    def _in_new_base(
        self, old: Sequence[OldCommit], in_old_base: Collection[OldCommit], base: str
    ) -> list[OldCommit]:
        """Return those of `old` that `base` has. Warn of what a person would not expect."""
        state, had = self.state, []
        commits = [commit_named(self.repository, item.commit) for item in old]
        new_base = NewBase(self.repository, state.base_head, base, state.policy.is_union)
        taken = new_base.taken(commits, state.branch_head or state.head, [old.commit for old in in_old_base])
        landing = {item.commit for item in old} - {old.commit for old in state.reopened}
        landing |= {old.commit for old in self.returning}
        squashed = defaultdict(list)
        for other, commit in zip(old, commits, strict=True):
            name = other.task_id or f"a person's commit {title_of(commit)}"
            if (by := taken.present.get(commit.id)) and not other.is_revised:
                had.append(other)
                if by not in (commit.id, state.base_head):
                    squashed[by].append(name)
            elif commit.id not in landing or state.leaving & {other.task_id, commit.id}:
                continue
            elif by := taken.reverted.get(commit.id):
                self.warnings.add(
                    f"The new base had the change of {name}, and {by[:12]} undid it. It lands again."
                    f" `laneway drop {state.plan.slug} {other.task_id or 'COMMIT'}` takes it out."
                )
            elif paths := [
                path for path in new_base.overlap(commit) if not is_in_task_list(path, state.plan.task_list)
            ]:
                self.warnings.add(
                    f"The new base has made part of the change of {name} too, in {listed(paths)}."
                    " That part is there only once. Check that this is right, as for a version number."
                )
        for by, names in squashed.items():
            self.warnings.add(
                f"Left out, since {by[:12]} on the new base has the same change: {listed(names, len(names))}."
            )
        return had

    def _kept(self, *, restyle: bool) -> int:
        line, leaving, records = self.state.line, self.state.leaving, AuditBranches(self.repository)

        def has_to_go(place: int, step: Step) -> bool:
            if isinstance(step, TaskLanded):
                return step.task_id in leaving or (restyle and not self._is_in_style(step, records))
            return any(commit.id in leaving for commit in self._added_by(place, self.state.base_head))

        kept = next((place for place, step in enumerate(line) if has_to_go(place, step)), len(line))
        # The branch may not rest on a commit whose checks ran only on the last of its rollup.
        while kept and isinstance(last := line[kept - 1], TaskLanded) and last.is_inside_rollup:
            kept -= 1
        return kept

    def _is_in_style(self, step: TaskLanded, records: AuditBranches) -> bool:
        repository, task = self.repository, self.state.tasks.get(step.task_id)
        commit, style = commit_named(repository, step.commit), self.state.policy.style
        with suppress(Mismatch):
            audited = read_audit(repository, commit, records)
            return bool(task and is_in_style(repository, self.batch, commit, audited, task.intent, style))
        return False

    def _old_commits(self, kept: int, base: str) -> Iterator[OldCommit]:
        line = self.state.line
        first_to_go = next((step.commit for step in line[kept:] if isinstance(step, TaskLanded)), None)
        for place, step in enumerate(line[kept:], kept):
            if not isinstance(step, TaskLanded | TaskFound):
                yield from (self._old(commit, None) for commit in self._added_by(place, base, first_to_go))
                continue
            commit = step.commit if isinstance(step, TaskLanded) else step.old_commit
            if commit and step.task_id in self.state.tasks:
                yield self._old(commit_named(self.repository, commit), step.task_id)

    def _added_by(self, place: int, base: str, first_to_go: str | None = None) -> list[Commit]:
        line = self.state.line
        return self._own_commits(
            line[place].commit, base, [line[place - 1].commit] if place else [], first_to_go
        )

    def _own_commits(
        self, tip: str, base: str, since: Sequence[str] = (), first_to_go: str | None = None
    ) -> list[Commit]:
        """Without those of either base.

        A merge that only brought in the new base, or that would bring back `first_to_go`, is taken apart.
        """
        commits, is_ancestor = [], self.repository.is_ancestor
        others = (f"^{commit}" for commit in (*since, base, self.state.base_head))
        for commit in self.repository.log("--first-parent", tip, *others):
            sides = [parent for parent in commit.parents[1:] if not is_ancestor(parent, base)]
            is_off_the_batch = first_to_go and any(is_ancestor(first_to_go, side) for side in sides)
            if len(commit.parents) == 1 or (sides and not is_off_the_batch):
                commits.append(commit)
                continue
            for place, side in enumerate(sides):
                commits += self._own_commits(
                    side, base, (*since, commit.parents[0], *sides[:place]), first_to_go
                )
            rest, conflicts = by_hand(self.repository, commit)
            commits += [rest] if rest else []
            if conflicts:
                self.warnings.add(
                    f"The merge {commit.id[:12]} is left out, and with it how it resolved the conflicts in"
                    f" {listed(conflicts)}. `git show {commit.id[:12]}` still has that."
                )
        return commits

    def _as_rewritten(
        self, old: Sequence[OldCommit], tip: str, base: str
    ) -> tuple[list[OldCommit], list[OldCommit]]:
        """The branch as a person has left it, and the tasks that it lacks. Only `drop` gives those up."""
        tasks, rewritten = {item.task_id: item for item in old if item.task_id}, []
        for commit in self._own_commits(tip, base):
            if commit.committer_email == AGENT_EMAIL:
                detail = f"{commit.id[:12]} on {self.batch.branch} is an agent's unchecked work."
                raise LineageBroken(detail, self.state.head)
            task_id = trailer(commit, TASK_TRAILER) if has_batch_trailer(commit, self.batch) else None
            before = tasks.pop(task_id or "", None)
            if before and self._is_rebased(before, commit):
                rewritten.append(before)
            else:
                rewritten.append(self._old(commit, before.task_id if before else None))
        return rewritten, [*tasks.values()]

    def _is_rebased(self, old: OldCommit, new: Commit) -> bool:
        repository, task_list, policy = self.repository, self.state.plan.task_list, self.state.policy
        return is_rebased(repository, commit_named(repository, old.commit), new, task_list, policy.is_union)

    def _old(self, commit: Commit, task_id: str | None) -> OldCommit:
        is_revised = any(request.revised == task_id for request in self.state.rebuilds if request.revised)
        paths = (
            path
            for path in paths_of(self.repository, commit)
            if not is_in_task_list(path, self.state.plan.task_list)
        )
        return OldCommit(commit.id, task_id, tuple(paths), is_revised)
