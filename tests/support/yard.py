"""A real merge queue on a real repository, whose checks a test holds and releases one by one.

It works with any `Checker`: a released check goes to that one, and its verdict is the real one.
"""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trio
import trio.testing

from integration_guard.branch import Branch
from integration_guard.candidate import Batch
from integration_guard.change import Change, Landed
from integration_guard.check_runner import CheckRunner
from integration_guard.check_selection import CheckSelector
from integration_guard.events import CandidateBuilt
from integration_guard.merge_queue import MergeQueue
from kernel.audit import AuditRecord, Delivery
from kernel.digest import digest
from kernel.evidence import Binding, CheckEvidence, Snapshot, TreeEntry
from kernel.intent import Acceptance, Check, Command, Intent
from kernel.policy import CommitStyle, Policy
from lanes.git.location import locate
from lanes.git.objects import FILE, diff, edit
from lanes.workspaces.confining import ConfinementSpec
from lanes.workspaces.context import open_context
from lanes.workspaces.setup import SetupSpec
from tests.support.project import BRANCH, CAN_CONFINE, PATIENCE, SLUG


def check(script, prepare=None, inputs=None):
    return Check(Command.shell(script), prepare and Command.shell(prepare), inputs=inputs)


def intent(task_id, *scripts, scope=None, inputs=None, **fields):
    checks = (check(script, inputs=inputs) for script in scripts or [task_id])
    acceptance = (Acceptance(f"A{n}", each) for n, each in enumerate(checks))
    return Intent(task_id, f"Do {task_id}.", tuple(scope or [task_id]), tuple(acceptance), **fields)


def context_of(project, setup_spec=None):
    key = digest(str(project.folder))[-10:]
    location = locate(project.root, project.env)
    return open_context(
        location,
        project.env,
        key,
        setup_spec or SetupSpec(),
        sandbox=False,
        confinement_spec=ConfinementSpec(confine=CAN_CONFINE),
    )


def commit_on(repository, parent, files):
    """A commit with these files changed, and no work tree. A file whose text is None is deleted."""
    objects = repository.objects
    nodes = {
        path: text and TreeEntry(FILE, objects.write_blob(text.encode())) for path, text in files.items()
    }
    return repository.commit_unchecked(edit(objects, objects.tree_of(parent), nodes), parent, "Work\n")


async def until(condition):
    with trio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.002)


@dataclass(eq=False)
class Held:
    commit: str
    script: str
    released: trio.Event = field(default_factory=trio.Event)


class Yard:
    def __init__(self, project, repository, checker, guard_checks, *, rolls_up=False, audit_branch=False):
        self.project, self.repository, self._checker = project, repository, checker
        self.base = project.git("rev-parse", "HEAD")
        project.git("branch", BRANCH)
        self.notices, self.outcomes, self.ran = [], {}, []
        self.held, self._open, self._holding, self._running = [], set(), True, 0
        self._scopes, self.nursery, self.halt = {}, None, None
        policy = Policy(style=CommitStyle(audit_branch=audit_branch))
        self.branch = Branch(repository, Batch("b1", SLUG, BRANCH, self.base), policy)
        check_runner = CheckRunner(self, project.folder / "logs", self.notices.append)
        selector = CheckSelector(self.base, map(check, guard_checks))
        parts = self.branch, selector, check_runner, self.notices.append, self._record
        self.queue = MergeQueue(*parts, rolls_up=rolls_up)

    async def _record(self, *events):
        self.notices += events

    async def check(self, commit, descriptor, log):
        if self._holding and (commit, str(descriptor)) not in self._open:
            self.held.append(held := Held(commit, str(descriptor)))
            try:
                await held.released.wait()
            finally:
                self.held.remove(held)
        self.ran.append((commit, str(descriptor)))
        self._running += 1
        try:
            return await self._checker.check(commit, descriptor, log)
        finally:
            self._running -= 1

    async def deliver(
        self, task_id, script=None, files=None, base=None, shared=(), first_base=None, needs=(), **fields
    ):
        """By default it writes the file `task_id`, and its check wants that. Returns once it is in line."""
        files, base = files or {task_id: "done\n"}, base or self.base
        wish = intent(task_id, script or f"test -f {task_id}", scope=list(files), **fields)
        objects, commit = self.repository.objects, commit_on(self.repository, base, files)
        tree = objects.tree_of(commit)
        snapshot = Snapshot(base, commit, tree, diff(objects, objects.tree_of(base), tree))
        checks = tuple(map(digest, wish.descriptors))
        qa = CheckEvidence(Binding.of(wish, snapshot), checks)
        facts = wish.hash, wish.scope, checks, wish.risk, 1, base, tree, snapshot.changes, qa, shared
        delivery = Delivery(wish, snapshot, AuditRecord(task_id, *facts), first_base or base)
        self.nursery.start_soon(self._integrate, delivery, needs)
        await self.settle()

    async def withdraw(self, task_id):
        self._scopes[task_id].cancel()
        await self.settle()

    async def release(self, task_id=None):
        """Let the checks of this task's present candidate run; with no task, all, now and later.

        What follows from them runs too: a second try, and a try on the parent.
        """
        commit = task_id and self.candidate(task_id)
        chosen = [held for held in self.held if commit in (None, held.commit)]
        assert chosen or not task_id, f"no check of {task_id} is held"
        self._holding = task_id is not None
        commits = (commit, self.builds(task_id)[-1].parent) if task_id else ()
        self._open = {(each, held.script) for each in commits for held in chosen}
        for held in chosen:
            held.released.set()
        await self.settle()
        self._open = set()

    def hold(self):
        """Hold checks again, after `release` has let them all run."""
        self._holding = True

    async def settle(self):
        """Until nothing more happens without the test."""
        while True:
            await trio.testing.wait_all_threads_completed()
            await trio.testing.wait_all_tasks_blocked()
            if not (self._running or trio.testing.active_thread_count()):
                return
            await until(lambda: not self._running)

    @property
    def in_line(self):
        return set(self._scopes)

    def builds(self, task_id):
        return [each for each in self.notices if isinstance(each, CandidateBuilt) and each.task_id == task_id]

    def candidate(self, task_id):
        return self.builds(task_id)[-1].commit

    def waiting(self):
        """For each candidate with a check held, the files that it adds, as one word."""
        return sorted({self.contents(each.commit) for each in self.held})

    def contents(self, commit):
        return "".join(name for name in self.repository.tracked_files(commit) if len(name) == 1)

    async def run_guard(self):
        try:
            await self.queue.run()
        except* Exception as halts:
            (self.halt,) = halts.exceptions

    async def _integrate(self, delivery, needs):
        with trio.CancelScope() as self._scopes[delivery.task_id]:
            outcome = await self.queue.outcome(
                self.queue.submit(Change(delivery.task_id, delivery, needs=needs))
            )
            self.outcomes[delivery.task_id] = "landed" if outcome == Landed() else outcome
        del self._scopes[delivery.task_id]


@asynccontextmanager
async def open_yard(project, repository, checker, guard_checks=(), **options):
    yard = Yard(project, repository, checker, guard_checks, **options)
    async with trio.open_nursery() as yard.nursery:
        yard.nursery.start_soon(yard.run_guard)
        yield yard
        yard.nursery.cancel_scope.cancel()
