"""A batch with the real loops, scheduler, records and guard, and no git, disk, agent or process.

Whatever would take time stops at a gate, and a test opens the gates in any order. The world knows what each
check really says of each commit, and asserts the promises at the moment at which they could be broken. It
keeps its own account of what each task owes, from what happened to it, and never asks Laneway.
"""

from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import trio

from coordinator.batch import events
from coordinator.batch.tasks import copy_for_views
from coordinator.plan import Plan, Task
from coordinator.running.batch_loop import BatchLoop
from coordinator.settings import Settings
from integration_guard.candidate import Conflict
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.errors import BaseBroken
from integration_guard.guard import Guard
from kernel import events as task
from kernel.audit import Delivery
from kernel.digest import digest
from kernel.evidence import Change, QaEvidence, Snapshot
from kernel.failure import Cause, Failure
from kernel.policy import Policy
from kernel.record import Phase, TaskRecord, or_escalated
from lanes.roster import Roster
from lanes.verdict import Verdict
from lanes.workspaces.setup import SetupSpec
from tests.support.in_memory import (
    MemoryJournal,
    MemoryStore,
    NoLanes,
    SimulatedReplay,
    SimulatedRewinder,
    SimulatedTaskRunner,
)
from tests.support.yard import check, intent

LINT = "lint"
"""The guard check. Every other check is named after its task, and wants that task's change."""


@dataclass(frozen=True)
class Job:
    id: str
    folder: str
    """Its scope. The folders `x` and `x/y` overlap."""
    after: tuple[str, ...] = ()
    supersedes: tuple[str, ...] = ()
    breaks: frozenset[str] = frozenset()
    """The checks that fail wherever its change is, until it is repaired."""
    is_stubborn: bool = False
    """No repair changes what it breaks."""
    edits_news: bool = False
    """Two such changes conflict, unless one was made on top of the other."""
    grows_into: str | None = None
    """A folder, perhaps outside its scope, in which it also changes a file."""
    is_hot: bool = False
    """The file that it changes in a folder is the one that all hot jobs change there, at the same line."""


@dataclass(frozen=True)
class Commit:
    tasks: tuple[str, ...] = ()
    broken: frozenset[str] = frozenset()
    parent: str | None = None
    delivery: object = None
    breaks: frozenset[str] = frozenset()

    def passes(self, name):
        return name not in self.broken and (name == LINT or name in self.tasks)


@dataclass(eq=False)
class Gate:
    kind: str
    opened: trio.Event = field(default_factory=trio.Event)
    goes_wrong: bool = False


class World:
    """It stands in for the lanes, the guard's `Branch` and the check runner's `Checker`."""

    def __init__(self, jobs, slots, recheck_all, slow_git, overlap, rolls_up, rungs=0):
        self.jobs, self._slots = {job.id: job for job in jobs}, slots
        self._recheck_all, self.slow_git, self._rolls_up = recheck_all and not rolls_up, slow_git, rolls_up
        self._rebuilds, self._needs_no_agent = 0, set()
        self.rungs, self.decisions, self.tried_by = rungs, Counter(), defaultdict(set)
        self.by_hand, self._taken, self._unheard = set(), set(), set()
        self.commits, self._tips, self.gates = {"0": Commit()}, ["0"], []
        self.running, self.in_line, self.ending = set(), [], None
        self._passed, self._claimed, self._conflicts = set(), {}, []
        self._there_before, self._failed, self._lost_bets = {}, defaultdict(set), Counter()
        self.policy = Policy(shared=("NEWS",), grow_into=("x", "y"), overlap=overlap)
        tasks = tuple(
            Task(intent(j.id, scope=[j.folder, j.id], supersedes=j.supersedes), j.after) for j in jobs
        )
        self.stored = {each.id: TaskRecord(each.intent) for each in tasks}
        self.setup_spec = SetupSpec()
        self.journal = journal = MemoryJournal()
        journal.append(
            events.BatchOpened("b1", "0"),
            events.PlanAuthorized(Plan("work", "", tasks), "", policy=self.policy),
        )
        self.selector = CheckSelector("0", [check(LINT)], recheck_all=self._recheck_all)
        check_runner = CheckRunner(self, Path(), journal.append)
        self._guard = Guard(self, self.selector, check_runner, journal.append, rolls_up=rolls_up)
        guard = SimpleNamespace(
            run=self._run_guard,
            head=self._guard.head,
            try_guard_checks=self._guard.try_guard_checks,
            integrate=self._integrate,
            expecting=self._guard.expecting,
            held=self._guard.held,
            branch=self,
        )
        settings = Settings(max_parallel=slots, escalation=[{"host_command": "stronger"}] * rungs)
        parts = guard, self.selector, check_runner
        children = SimulatedTaskRunner(
            journal, settings, self, *parts, NoLanes(), Roster(0, journal.append), None
        )
        replay = SimulatedReplay(children, SimulatedRewinder(journal, settings, self, *parts))
        no_edits = SimpleNamespace(look=trio.lowlevel.checkpoint)
        self._runner = BatchLoop(journal, settings, children, self.selector, check_runner, replay, no_edits)

    async def run_batch(self):
        try:
            self.ending = await self._runner.run()
        except* BaseBroken:
            self.ending = BaseBroken
            assert LINT in self.commits[self.selector.head].broken, "it stopped although others could land"

    async def _run_guard(self):
        self._whole_run = trio.lowlevel.current_task().parent_nursery.cancel_scope
        await self._guard.run()

    @property
    def is_ending(self):
        """The run has had its last look, and only waits for git. What people do now is for the next run."""
        return self._whole_run.cancel_called

    def commit_as_a_person(self, breaks):
        """It fixes whatever was broken before."""
        self.tip = self._add(Commit(self.commits[self.tip].tasks, breaks, self.tip))

    def live_checks(self, commit):
        tasks = self.commits[commit].tasks
        return {LINT, *tasks} - {old for each in tasks for old in self.jobs[each].supersedes}

    def decide(self, task_id, verb, as_is=False):
        """As a person's command does, if it is not refused."""
        child, record = self.journal.state.children[task_id], self.stored[task_id]
        is_replayed = record.is_reopened and any(
            old.task_id == task_id for old in self.journal.state.reopened
        )
        is_open = not (record.skipped or is_replayed)
        is_possible = {
            task.Verb.SKIP: True,
            task.Verb.RETRY: (record.skipped or record.parked_for) and (not as_is or record.snapshot),
            task.Verb.TELL: is_open and task_id not in self._taken,
            task.Verb.TAKE: is_open and record.snapshot,
        }
        if child.commit or task_id in self.commits[self.tip].tasks or not is_possible[verb]:
            return
        self._note(task_id, verb, as_is)
        store = MemoryStore(self.stored, task_id, lambda _, *news: self._tell(child, *news))
        store.write(task.Decided(task.Decision(verb, "Teal." * (verb is task.Verb.TELL), as_is=as_is)))

    def _note(self, task_id, verb, as_is):
        """Whose the files are now, and what must happen before they land."""
        self.decisions[task_id] += 1
        if verb is task.Verb.SKIP:
            return
        is_late = any(gate.kind == "landing" for gate in self.gates)
        gives_back = verb is task.Verb.TELL or (self.stored[task_id].parked_for and not as_is)
        self._needs_no_agent.discard(task_id)
        self._taken.discard(task_id)
        if verb is task.Verb.TAKE or as_is:
            self.by_hand.add(task_id)
            self._unheard.discard(task_id)
        elif gives_back:
            self.by_hand.discard(task_id)
        if verb is task.Verb.TAKE:
            self._taken.add(task_id)
        if verb in (task.Verb.TELL, task.Verb.TAKE) and not is_late:
            self._unheard.add(task_id)

    def ask_for_rebuild(self, deed, task_id):
        """As `sync`, `drop` and `revise` do, if they are not refused."""
        state = self.journal.state
        if deed == "sync":
            request = events.RebuildAsked(self._add(Commit()))
        elif not state.children[task_id].commit or task_id in state.leaving:
            return
        elif deed == "drop":
            request = events.RebuildAsked(dropped=task_id)
        else:
            request = events.RebuildAsked(revised=task_id, note=f"Note {len(self.commits)}")
            self._needs_no_agent.discard(task_id)
        self._rebuilds += 1
        self.journal.append(request)

    def _tell(self, child, changes, record):
        self.journal.append(*copy_for_views(child, changes, record, self.policy))

    # Lanes

    @contextmanager
    def slot_of(self, task_id):
        job = self.jobs[task_id]
        rivals = [each for each in self.running if _overlap(job, self.jobs[each])]
        assert self.policy.overlap or not rivals, "overlapping children run"
        assert len(self.running) < self._slots, "too many children run"
        self.running.add(task_id)
        try:
            yield
        finally:
            self.running.remove(task_id)

    async def work(self, store):
        """Like a real lane, it is moved onto the head for each repair and retry."""
        job, base = self.jobs[store.task_id], await self._guard.head()
        has_all = set(job.after) <= set(self.commits[base].tasks)
        assert has_all or self._rebuilds, "a dependent started early"
        assert job.id not in self._needs_no_agent, "an agent ran for a commit that still merges and passes"
        self._there_before.setdefault(job.id, self.commits[base].tasks)
        is_again = store.record.failure is not None
        breaks = job.breaks if job.is_stubborn or not is_again else frozenset()
        name = "hot" if job.is_hot else job.id
        paths = list({f"{folder}/{name}": None for folder in (job.folder, job.grows_into) if folder})
        # After a failed check it changes another file, so that no scope tells which check that was.
        paths = [job.id] if self._failed[job.id] else paths
        changes = tuple(Change(path, None, None) for path in paths + ["NEWS"] * job.edits_news)
        files = Snapshot(base, self._add(self._with(base, job, breaks)), "", changes)
        store.write(task.Moved(files), task.Restored())
        if store.record.phase is Phase.WORKING:
            store.write(task.AttemptStarted())
            assert job.id not in self.by_hand, "an agent got a person's files"
            self._unheard.discard(job.id)
            self.tried_by[job.id].add(store.record.rung)
        if await self._gate("agent"):
            store.write(*or_escalated(store.record, task.Failed(Failure(Cause.QA_FAILED, ""), 1), self.rungs))
        else:
            evidence = QaEvidence(store.record.binding, tuple(map(digest, store.record.intent.descriptors)))
            ended = [task.AttemptEnded(True)] if store.record.phase is Phase.WORKING else []
            store.write(*ended, task.Checked(evidence), task.Settled())

    async def _integrate(self, delivery):
        self.in_line.append(delivery.task_id)
        try:
            failure = await self._guard.integrate(delivery)
        finally:
            self.in_line.remove(delivery.task_id)
        if failure:
            assert self._is_at_fault(delivery), "a child was blamed, but not for a fault of its own"
            self._failed[delivery.task_id] |= {name for name in self.jobs if f"`{name}`" in failure.detail}
            self._needs_no_agent.discard(delivery.task_id)
            is_bet = any(path != "NEWS" for path in failure.paths) and not self._rebuilds
            self._lost_bets[delivery.task_id] += is_bet
            assert self._lost_bets[delivery.task_id] <= 1, "a child paid twice for overlap or growth"
        return failure

    def _is_at_fault(self, delivery):
        head = self.commits[self.tip]
        return (delivery, self.tip) in self._conflicts or any(
            not commit.passes(name) and (name == delivery.task_id or head.passes(name))
            for commit_id, commit in self.commits.items()
            if commit.delivery is delivery and commit.parent == self.tip
            for name in self.live_checks(commit_id)
        )

    def _with(self, parent, job, breaks, delivery=None):
        under = self.commits[parent]
        return Commit((*under.tasks, job.id), under.broken | breaks, parent, delivery, breaks)

    # The branch

    async def merge(self, delivery, parent):
        await self.git()
        seen, paths = self.commits[delivery.snapshot.base].tasks, delivery.snapshot.paths
        theirs = {path for each, changed in self._changed_by(parent) if each not in seen for path in changed}
        if conflicts := theirs.intersection(paths):
            self._conflicts.append((delivery, parent))
            return Conflict(tuple(sorted(conflicts)))
        return SimpleNamespace(parent=parent, paths=paths, grown=delivery.audit.grown, combined=())

    def _changed_by(self, commit):
        while commit:
            if delivery := self.commits[commit].delivery:
                yield delivery.task_id, delivery.snapshot.paths
            commit = self.commits[commit].parent

    async def commit(self, delivery, merged, checks, coverage, caveats):
        await self.git()
        breaks = self.commits[delivery.snapshot.commit].breaks
        commit = self._add(self._with(merged.parent, self.jobs[delivery.task_id], breaks, delivery))
        self._claimed[commit] = set(map(str, checks))
        return commit

    def add_caveats(self, commit, caveats):
        return True

    async def changed_paths(self, head):
        return set()

    async def moved_to(self, head):
        await self.git()
        return None if self.tip == head else self.tip

    async def wait_until_free(self):
        await self.git("landing")

    async def fast_forward(self, head, commit):
        await self.git("landing")
        if self.tip != head:
            return False
        line = [commit]
        while (parent := self.commits[line[0]].parent) != head:
            assert parent and self._rolls_up, "that is no fast-forward by one commit"
            line.insert(0, parent)
        for each in line:
            self._assert_may_land(each, head, commit)
        self.tip = commit
        return True

    def _assert_may_land(self, commit, head, last):
        landing = self.commits[commit]
        *earlier, task_id = landing.tasks
        assert task_id not in earlier, "a child landed twice"
        assert set(self.jobs[task_id].after) <= set(earlier), "a child landed without its dependency"
        assert task_id not in self._unheard, "a child landed although a person had stepped in"
        self.by_hand.discard(task_id)
        self._taken.discard(task_id)
        is_old = self.stored[task_id].landed_as
        assert is_old or task_id in self.running, "a child landed after it had given up its scope"
        assert {(commit, name) for name in self._claimed[commit]} <= self._passed, "its record is untrue"
        for name in self._owed(commit):
            is_own = name in (LINT, task_id)
            is_excused = not (self.commits[head].passes(name) and name in self.live_checks(last))
            is_covered = not is_own and ((last, name) in self._passed or is_excused)
            assert is_covered or (commit, name) in self._passed, f"it landed without the check of {name}"
        if not any(each.revised == task_id for each in self.journal.state.rebuilds):
            self._needs_no_agent.add(task_id)

    async def rewind(self, old, new):
        await self.git("landing")
        assert self.journal.state.rebuilds, "the branch went back unasked"
        if self.tip != old:
            return False
        assert new in self._tips or not self.commits[new].tasks, "it went back to a commit that never passed"
        self.tip = new
        return True

    def old_commit(self, step):
        return events.OldCommit(step.commit, step.task_id, self.commits[step.commit].delivery.snapshot.paths)

    def reopening(self, old):
        commit = self.commits[old.commit]
        return [
            task.Reopened(
                old.commit, replace(commit.delivery.snapshot, base=commit.parent, commit=old.commit)
            )
        ]

    async def old_delivery(self, record, head):
        await self.git()
        self._there_before[record.intent.task_id] = self.commits[head].tasks
        audit = self.commits[record.landed_as].delivery.audit
        return Delivery(record.intent, record.files, audit, head, record.failed_checks)

    def _owed(self, commit):
        """The promise: all since it first began, all whose scope or files it changes, all that it failed."""
        delivery = self.commits[commit].delivery
        older = () if self._recheck_all else self._there_before[delivery.task_id]
        changed, paths = dict(self._changed_by(commit)), set(delivery.snapshot.paths) - {"NEWS"}
        apart = {
            each
            for each in changed.keys() & older
            if paths.isdisjoint(changed[each])
            and not any(path.startswith(f"{self.jobs[each].folder}/") for path in paths)
        }
        return self.live_checks(commit) - (apart - self._failed[delivery.task_id])

    # The checker

    async def check(self, commit, descriptor, log):
        flakes = await self._gate("check") and not log.stem.endswith("again")
        if passed := self.commits[commit].passes(str(descriptor)) and not flakes:
            self._passed.add((commit, str(descriptor)))
        return Verdict(passed, "" if passed else f"`{descriptor}` failed.")

    async def git(self, kind="git"):
        await trio.lowlevel.checkpoint()
        if self.slow_git:
            with trio.CancelScope(shield=True):  # As the thread that runs git is.
                await self._gate(kind)

    async def _gate(self, kind):
        self.gates.append(gate := Gate(kind))
        try:
            await gate.opened.wait()
        finally:
            self.gates.remove(gate)
        return gate.goes_wrong

    @property
    def tip(self):
        return self._tips[-1]

    @tip.setter
    def tip(self, commit):
        self._tips.append(commit)

    def _add(self, commit):
        self.commits[commit_id := str(len(self.commits))] = commit
        return commit_id


def _overlap(one, other):
    return f"{one.folder}/".startswith(f"{other.folder}/") or f"{other.folder}/".startswith(f"{one.folder}/")
