"""A batch with the real loop, queue, rebuilds, journal, stores, commands and git, and no agent or process.

Only the two seams are played: `Lanes` and `Checker`. Each attempt and each check stops at a gate, and a test
opens the gates in any order. The oracle reads the branch's reflog and the files, and never asks Laneway.

Every task writes a file of its own name, which its check wants. A file `X.breaks` names the checks that fail
wherever it is.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio
import trio.testing

from coordinator.actions import decisions, rebuild, retry, stepping_in
from coordinator.actions.decisions import decide, open_for_decisions
from coordinator.actions.land import land
from coordinator.batch import events
from coordinator.batch.layout import Layout
from coordinator.errors import explain
from coordinator.plan import Plan, Task
from coordinator.preparation.prepared_run import policy_of
from coordinator.refusal import Reason, Refusal, State
from coordinator.running.batch_loop import BatchLoop
from coordinator.running.journal_writer import open_journal
from coordinator.running.rebuild import batch_of
from coordinator.settings import Settings
from integration_guard.branch import Branch
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.drafts import Drafts
from integration_guard.lineage import trace
from integration_guard.merge_queue import MergeQueue
from kernel import events as task
from kernel.digest import digest
from kernel.evidence import CheckEvidence, Snapshot, TreeEntry
from kernel.failure import Cause, Failure
from kernel.record import Phase, or_escalated
from lanes.events import Step, StepEntered
from lanes.git.location import locate
from lanes.git.objects import FILE, diff, edit
from lanes.git.repository import Repository
from lanes.verdict import Verdict
from tests.support.project import BRANCH, PATIENCE, SLUG
from tests.support.yard import check, intent

LINT, FINAL = "lint", "final"
REF = f"refs/heads/{BRANCH}"


@dataclass(frozen=True)
class Job:
    id: str
    after: tuple[str, ...] = ()
    breaks: tuple[str, ...] = ()
    is_stubborn: bool = False
    """No repair changes what it breaks."""
    is_hot: bool = False
    """It adds a line to the file `hot`, where two such changes conflict."""


@dataclass(eq=False)
class Gate:
    opened: trio.Event = field(default_factory=trio.Event)
    goes_wrong: bool = False


def _taking(record):
    is_open = record.snapshot and not (record.skipped or record.landed_as or record.parked_for is Cause.TAKEN)
    return [task.Decision(task.Verb.TAKE)] if is_open and record.phase is not Phase.SETTLED else []


class World:
    def __init__(self, project, jobs, settings: Settings):
        self.project, self.jobs, self.settings = project, {job.id: job for job in jobs}, settings
        self.layout = Layout(locate(project.root, project.env), SLUG)
        self.repository = Repository(self.layout.location, project.env)
        self.gates, self.ending, self.states, self.log = [], None, {}, []
        self._bases, self._passed, self._working = [self._ref("refs/heads/main")], set(), set()
        self._attempts, self._excuses, self._may_go_back = Counter(), Counter(), 0
        self._people, self._offered, self._moves_seen, self._scope = [], [], 1, None
        project.git("branch", BRANCH)

    # Runs

    async def run(self):
        """Run the batch as `laneway run` does, until it ends or `stop` cuts it short."""
        self.ending, settings = None, self.settings
        with trio.CancelScope() as self._scope:
            async with open_journal(self.layout) as journal:
                await self._open(journal)
                selector = CheckSelector(
                    journal.state.base_head,
                    [check(LINT)],
                    [check(FINAL)],
                    recheck_all=settings.recheck == "all",
                )
                branch = Branch(self.repository, batch_of(journal), journal.state.policy)
                parts = selector, CheckRunner(self, Path(), journal.append), journal.append, journal.record
                queue = MergeQueue(branch, *parts, rolls_up=settings.recheck == "rollup")
                self._journal, self._drafts = journal, Drafts(queue)
                loop = BatchLoop(journal, settings, queue, self, "", trio.lowlevel.checkpoint)
                try:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(journal.follow)
                        ending = await loop.run()
                        nursery.cancel_scope.cancel()
                except BaseExceptionGroup as group:
                    errors = group.split(trio.Cancelled)[1]  # A stop may cross with an ending.
                    if not (errors and (refusal := explain(errors, SLUG))):
                        raise
                    await trio.lowlevel.checkpoint_if_cancelled()
                    ending = events.RunEnded(refusal.state, refusal.reason, refusal.detail)
                await journal.record(ending)
                self.states = journal.state.shown_states()
            self.ending = ending

    def stop(self):
        self._excuses.update(self._working)
        self._scope.cancel()

    async def _open(self, journal):
        state = journal.state
        if not state.batch_id:
            scopes = {j.id: [j.id, f"{j.id}.breaks", *["hot"] * j.is_hot] for j in self.jobs.values()}
            plan = Plan(
                SLUG, "", tuple(Task(intent(j.id, scope=scopes[j.id]), j.after) for j in self.jobs.values())
            )
            policy = policy_of(self.settings, plan, lambda _: None)
            opened = events.BatchOpened("b1", self._bases[0], "main")
            await journal.record(opened, events.PlanAuthorized(plan, "", policy=policy))
        await journal.record(events.RunStarted(self.settings.max_parallel, "{}", ""))
        if not state.rebuild:
            await journal.record(*trace(self.repository, batch_of(journal), state.head, self.tip))

    async def settle(self):
        """Wait until the run has ended, or only waits at gates."""
        with trio.fail_after(PATIENCE):
            while True:
                await trio.testing.wait_all_threads_completed()
                await trio.testing.wait_all_tasks_blocked()
                if not trio.testing.active_thread_count() and (self.gates or self.ending):
                    return
                await trio.sleep(0.001)

    # People

    def act(self, deed, task_id, is_harmful):
        """Do what a person might, with the real command. A refusal changes nothing."""
        self.log.append((deed, task_id, is_harmful))
        cwd, name = self.project.root, f"person{len(self.log)}"
        files = {name: "x\n"} | ({f"{name}.breaks": task_id} if is_harmful else {})
        with suppress(Refusal):
            match deed:
                case "commit":
                    self.project.call(
                        "git", "update-ref", REF, self._commit(tip := self.tip, files, name), tip
                    )
                    self._people += [name] if name in self._files(self.tip) else []
                case "land":
                    self.repository.set_ref(f"refs/heads/{name}", self._commit(self._bases[0], files, name))
                    land(SLUG, [name], cwd=cwd)
                    self._offered += [] if is_harmful else [name]
                case "sync":
                    files = {"hot": f"{name}\n", "main.breaks": LINT if is_harmful else None}
                    self._bases.append(self._commit(self._bases[-1], files, name))
                    self.repository.set_ref("refs/heads/upstream", self._bases[-1])
                    rebuild.sync(SLUG, "upstream", cwd=cwd)
                case "drop":
                    rebuild.drop(SLUG, task_id, with_dependents=True, cwd=cwd)
                case "revise":
                    rebuild.revise(SLUG, task_id, note=name, cwd=cwd)
                case "skip":
                    decisions.skip(SLUG, task_id, cwd=cwd)
                case "retry":
                    retry.retry(SLUG, task_id, cwd=cwd)
                case "take":  # The command would go on to wait for a lane, and there is none here.
                    with open_for_decisions(SLUG, cwd) as journal:
                        decide(journal, task_id, _taking)
                case "tell":
                    stepping_in.tell(SLUG, task_id, name, cwd=cwd)
        self._may_go_back += deed in ("sync", "drop", "revise")
        if deed == "skip":  # An agent that has run ahead of it is ended.
            self._excuses.update(name for name in self._working if self.jobs[name].after)
        self._excuses[task_id] += deed in ("revise", "skip", "retry", "tell", "take")

    @property
    def is_main_red(self):
        return not self.passes(self._bases[-1], LINT)

    # Lanes

    async def work(self, planned, store, base, slot):
        job, needs_agent = self.jobs[planned.id], store.record.phase is Phase.WORKING
        if needs_agent and not slot.is_held:
            return
        for name in self._files(base) & set(self.jobs) - {job.id, *job.after * store.record.is_ahead}:
            assert any(passed == name for _, passed in self._passed), f"{job.id} stands on {name}, unchecked"
        with self._in_slot(job) if slot.is_held else nullcontext():
            await store.apply(task.Moved(self._change(job, store.record, base)), task.Restored())
            if needs_agent := store.record.phase is Phase.WORKING and slot.is_held:
                await store.apply(task.AttemptStarted())
                self._attempts[job.id] += 1
            if (needs_agent or not self.settings.run_ahead) and await self._gate():
                self._excuses[job.id] += 1
                failure = Failure(Cause.HOST_FAILED, "It gave up.")
                parked = or_escalated(store.record, task.Parked(failure), len(self.settings.escalation))
                await store.apply(*[task.Failed(failure, 1)] if store.record.is_ahead else parked)
                return
            await store.apply(*[task.AttemptEnded(True)] * needs_agent)
        if store.record.phase is Phase.JUDGING:
            slot.agent_has_finished(store.record)
            if not store.record.is_ahead:
                await self._judge(store)

    @contextmanager
    def _in_slot(self, job):
        assert len(self._working) < self.settings.max_parallel, "too many agents work"
        for other in map(self.jobs.get, self._working):
            may_meet = self.settings.run_ahead and (job.id in other.after or other.id in job.after)
            is_rival = job.is_hot and other.is_hot and not may_meet
            assert self.settings.overlap == "merge" or not is_rival, "tasks with the same scope work at once"
        self._working.add(job.id)
        try:
            yield
        finally:
            self._working.remove(job.id)

    def _change(self, job, record, base):
        files = {job.id: f"{record.notes}\n"}
        if job.breaks and (job.is_stubborn or not record.failed_checks):
            files[f"{job.id}.breaks"] = " ".join(job.breaks)
        if job.is_hot:
            files["hot"] = (self.repository.read_file(base, "hot") or b"").decode() + f"{job.id}\n"
        objects, tree = self.repository.objects, self._tree(base, files)
        commit = self.repository.commit_unchecked(tree, base, "Work\n")
        return Snapshot(base, commit, tree, diff(objects, objects.tree_of(base), tree))

    async def _judge(self, store):
        """Every task settles, so that it is the queue that meets the faults. A pass is passed on to it."""
        record, drafts = store.record, self._drafts
        commit, (own,) = await drafts.commit_to_check(record), record.intent.descriptors
        self._journal.append(StepEntered(record.intent.task_id, Step.CHECK, record.attempts))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(drafts.check_early, record, commit)
            if (verdict := await self.check(commit, own, Path("lane"))).passed:
                drafts.count_pass(commit, own, verdict)
        await store.apply(task.Checked(CheckEvidence(record.binding, (digest(own),))), task.Settled())

    def can_provide(self, record):
        return True

    async def has_lost_files(self, planned, record):
        return False

    def without_agent(self, records):
        return set()

    # The checker

    async def check(self, commit, descriptor, log):
        """A check whose gate goes wrong fails once, and passes when it is repeated."""
        is_repeat = "again" in log.stem or "-run-" in log.stem
        flakes = not is_repeat and await self._gate()
        if passed := self.passes(commit, str(descriptor)) and not flakes:
            self._passed.add((commit, str(descriptor)))
        return Verdict(passed, "" if passed else f"`{descriptor}` failed.")

    def passes(self, commit, name):
        return not self._breakers(commit, name) and (name in (LINT, FINAL) or name in self._files(commit))

    # The promises

    def assert_the_branch_moved_as_promised(self):
        moves = [
            line.split(" ", 1) for line in self.project.git("reflog", "--format=%H %gs", REF).splitlines()
        ]
        moves.reverse()
        for place in range(self._moves_seen, len(moves)):
            (old, *_), (new, *by) = moves[place - 1], moves[place]
            if by == ["laneway"]:
                self._assert_move(old, new, earlier={move[0] for move in moves[:place]})
        self._moves_seen = len(moves)

    def _assert_move(self, old, new, earlier):
        was_checked = (new, LINT) in self._passed or (new in self._bases and self.passes(new, LINT))
        assert was_checked or new in earlier, "the branch moved to a commit that has not passed"
        on_branch = []
        for commit in self.repository.log(new, *(f"^{base}" for base in self._bases)):
            if "Laneway-Task: " in commit.message:
                name = commit.message.split("Laneway-Task: ")[1].split()[0]
                assert (commit.id, name) in self._passed, "a task landed without passing its own check"
                assert name not in on_branch, "a task landed twice"
                assert set(self.jobs[name].after) <= set(on_branch), "a task landed without its dependency"
                on_branch.append(name)
        assert {name for name in self._files(old) if name in self._people} <= self._files(new), (
            "a person's commit was taken off"
        )
        if not self.repository.is_ancestor(old, new):
            assert old in self.repository.refs(self.layout.pins("_old")).values(), "the old head is not kept"
            if not any(f"{name}.breaks" in self._files(old) for name in self.jobs):
                self._may_go_back -= 1
                assert self._may_go_back >= 0, "the branch went back unasked, or twice for one request"

    def assert_the_ending_is_true(self):
        tip, ending, files = self.tip, self.ending, self._files(self.tip)
        checks = [LINT, FINAL, *(name for name in self.jobs if name in files)]
        breakers = {name for each in checks for name in self._breakers(tip, each)}
        if ending.reason is Reason.FINAL_CHECK_FAILED:
            assert breakers - set(self.jobs), "it ended on a red head of its own making"
            return
        assert ending.reason in (None, Reason.CHILDREN_PARKED, Reason.BRANCH_NOT_LANDED), ending
        assert not breakers, "it ended well on a red head"
        assert self.repository.is_ancestor(self._bases[-1], tip), "a sync was not served"
        assert {*self._people, *self._offered} <= files, "a person's harmless work is missing"
        assert {name for name, state in self.states.items() if state == "committed"} == files & set(self.jobs)
        assert ending.state is not State.COMPLETED or set(self.states.values()) <= {"committed", "skipped"}
        broken = {name for job in self.jobs.values() for name in job.breaks}
        broken |= {name for _, name, is_harmful in self.log if is_harmful}
        for job in self.jobs.values():
            if not (job.breaks or job.is_hot or job.id in broken):
                assert self._attempts[job.id] <= 1 + self._excuses[job.id], (
                    f"{job.id} paid for another's fault"
                )
                assert self.states[job.id] != "needs_human" or self._excuses[job.id], f"{job.id} was blamed"

    @property
    def tip(self):
        return self._ref(REF)

    def _breakers(self, commit, name):
        paths = (path for path in self._files(commit) if path.endswith(".breaks"))
        found = (path for path in paths if name in self.repository.read_file(commit, path).decode().split())
        return [path.removesuffix(".breaks") for path in found]

    def _files(self, commit):
        objects = self.repository.objects
        return {entry.path for entry in objects.compare(None, objects.tree_of(commit))}

    def _ref(self, name):
        return self.repository.objects.read_ref(name)

    def _tree(self, parent, files):
        objects = self.repository.objects
        entries = {
            path: text and TreeEntry(FILE, objects.write_blob(text.encode())) for path, text in files.items()
        }
        return edit(objects, objects.tree_of(parent), entries)

    def _commit(self, parent, files, subject):
        return self.repository.commit(self._tree(parent, files), parent, f"{subject}\n")

    async def _gate(self):
        self.gates.append(gate := Gate())
        try:
            await gate.opened.wait()
        finally:
            self.gates.remove(gate)
        return gate.goes_wrong
