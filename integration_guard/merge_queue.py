"""The merge queue: changes in, checked commits out. Nothing else moves the batch's branch."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import NoReturn

import trio

from integration_guard.blame import BrokenEarlier, Candidate, Fault, FixedSince, Suspected, find_fault
from integration_guard.branch import Branch, Picked
from integration_guard.candidate import Conflict, Merged
from integration_guard.change import AlreadyThere, Change, Landed, Outcome, SentBack
from integration_guard.check_plan import Built, CheckPlan, DueChecks
from integration_guard.check_runner import CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector, Landing
from integration_guard.errors import BaseBroken
from integration_guard.events import (
    CandidateBuilt,
    CheckSuspended,
    CommitsLanded,
    HeadAdopted,
    LineEvent,
    Notice,
    RollupFailed,
    TaskLanded,
)
from integration_guard.slots import going_first
from integration_guard.train import Build, QueueEntry, Role, Train
from kernel.coverage import NO_CAVEATS, Caveats
from kernel.digest import digest
from kernel.failure import Cause, Failure
from kernel.intent import Check, Intent
from kernel.policy import Policy


@dataclass(eq=False)
class Ticket:
    """A change's place in the queue."""

    change: Change
    failed: set[str]
    """The hashes of the checks that it has failed, or is suspected of failing."""
    candidate: Built | None = None
    events: tuple[LineEvent, ...] = ()
    """What to record if that lands."""
    left_out: tuple[str, ...] = ()
    caveats: Caveats = NO_CAVEATS
    """What its next candidate's records say of how its checks passed."""
    checking: trio.CancelScope = field(default_factory=trio.CancelScope)
    outcome: Outcome | None = None
    done: trio.Event = field(default_factory=trio.Event)


_Fault = Fault | AlreadyThere
_Entry = QueueEntry[Ticket, _Fault]


class MergeQueue:
    def __init__(
        self,
        branch: Branch,
        selector: CheckSelector,
        check_runner: CheckRunner,
        notify: Callable[[Notice], None],
        record: Callable[..., Awaitable[None]],
        *,
        rolls_up: bool = False,
    ) -> None:
        """`notify` gets progress. `record` stores the `LineEvent`s of a landing, and is not cancelled."""
        self.selector = selector
        self.check_runner = check_runner
        self._branch = branch
        self._notify, self._record = notify, record
        self._train: Train[Ticket, _Fault] = Train(rolls_up=rolls_up)
        self._rolls_up = rolls_up
        self._entries: dict[str, _Entry] = {}
        self._changed = trio.Event()
        self._moving = trio.Lock()
        """Held while the branch, the selector and the journal may disagree."""
        self._suspended: set[Check] = set()
        self._to_fix: set[str] = set()
        self._expects_warm = False
        """Records in the tree are written before the checks. After one warm pass, all later ones are marked
    as warm beforehand, so that their commits need not be built again."""
        self._working = 0
        self._rollup_since = 0.0
        self._rollup_wait = 0.0
        """How long a rollup waits to grow: as long as the last took to check, which is what it can save."""

    @property
    def branch(self) -> Branch:
        return self._branch

    @property
    def names(self) -> list[str]:
        """The names of the changes in the queue, in order."""
        return list(self._entries)

    def submit(self, change: Change) -> Ticket:
        """Put `change` at the end of the queue, and return at once. The caller must await its `outcome`."""
        ticket = Ticket(change, set(change.delivery.failed_checks if change.delivery else ()))
        if not self._entries:
            self._rollup_since = trio.current_time()
        needs = [self._entries[name] for name in change.needs]
        self._entries[change.name] = self._train.join(ticket, needs, stands_alone=change.delivery is None)
        self._changed.set()
        return ticket

    async def outcome(self, ticket: Ticket) -> Outcome:
        """Wait until the change has landed or been turned down. Cancelling this withdraws it.

        A landing that is under way cannot be called back, and is recorded before the cancellation is raised.
        """
        try:
            await ticket.done.wait()
        finally:
            if not ticket.done.is_set():
                self._release(self._entries[ticket.change.name], SentBack())
                with trio.CancelScope(shield=True):
                    async with self._moving:
                        pass
            self._discard_candidate(ticket)
        assert ticket.outcome
        return ticket.outcome

    def due_checks(self, intent: Intent, first_base: str, paths: Sequence[str]) -> tuple[Check, ...]:
        """Return the checks that a task's change is sure to run, if it lands next."""
        required, guard_checks = (
            self.selector.checks_for(intent, first_base, paths),
            self.selector.guard_checks,
        )
        due = DueChecks(required, {*intent.descriptors, *guard_checks}, paths, self._suspended)
        return (due.inside_rollup() if self._rolls_up else due.closing((), ())).checks

    def last_commit(self, names: Collection[str]) -> str | None:
        """Return what the head will be once these changes have landed, if all of that is built."""
        if not self._entries and len(names) == 1:
            return self._branch.draft_on(self.selector.head, *names)
        entries = self._train.entries
        is_whole = (
            entries and self._entries.keys() == set(names) and all(entry.fault is None for entry in entries)
        )
        return entries[-1].commit if is_whole else None

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Tell the queue that a task works during this block, so that a rollup may wait for it."""
        self._working += 1
        try:
            yield
        finally:
            self._working -= 1
            self._changed.set()

    async def head(self) -> str:
        """Return the head, with any commits of a person's adopted. Raises `LineageBroken`."""
        async with self._moving:
            if tip := await self._branch.moved_to(self.selector.head):
                self._advance(tip)
                await self._record(HeadAdopted(tip))
                self._changed.set()
            return self.selector.head

    async def try_guard_checks(self) -> list[FailedCheck]:
        """Return the guard checks that fail on the head. A task that has one as its own may then fix it."""
        checks = self.selector.guard_checks
        failed = await self.check_runner.failures(self.selector.head, checks, confirm=checks)
        self._to_fix = {str(check.descriptor) for check in failed}
        return failed

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Land nothing during this block, in which `follow` may be called."""
        async with self._moving:
            yield

    def follow(self, branch: Branch, line: Iterable[Landing | str]) -> None:
        """Build on `branch` from now on. `line` is what it has: tasks' landings, and people's commits."""
        self._branch = branch
        self.selector.restart(branch.batch.base)
        for step in line:
            if isinstance(step, str):
                self.selector.advance(step)
            else:
                self.selector.advance(step.commit, step.intent, step.grown)
        self._suspended.clear()
        self._changed.set()

    def use_policy(self, policy: Policy) -> None:
        """Take up new rules. If they or the guard checks differ, every candidate is built again."""
        self._branch = replace(self._branch, policy=policy)
        self._changed.set()

    async def run(self) -> NoReturn:
        """Build, check and land until cancelled. Raises what is in `errors`."""
        rules = self._branch.policy, self.selector.guard_checks
        async with trio.open_nursery() as checks:
            while True:
                head = self.selector.head
                if rules != (rules := (self._branch.policy, self.selector.guard_checks)):
                    for entry in self._train.entries:
                        self._discard_candidate(entry.ticket)
                        entry.reset()
                for stale in self._train.realign(head):
                    self._discard_candidate(stale.ticket)
                until = self._rollup_since + self._rollup_wait
                waits_for_more = self._working > 0 and trio.current_time() < until
                if entries := self._train.decided(head):
                    await (self._land(entries) if entries[0].fault is None else self._blame(entries[0]))
                elif build := self._train.next_build(head, waits_for_more=waits_for_more):
                    await self._build(build, checks)
                else:
                    self._changed = trio.Event()
                    with trio.move_on_at(until if waits_for_more else math.inf):
                        await self._changed.wait()
        raise AssertionError("unreachable")

    async def _build(self, build: Build[Ticket, _Fault], nursery: trio.Nursery) -> None:
        entry, ticket, parent = build.entry, build.entry.ticket, build.parent
        change, delivery = ticket.change, ticket.change.delivery
        ahead = tuple(other.ticket.candidate.landing for other in build.ahead if other.ticket.candidate)
        merged = await (
            self._branch.merge(delivery, parent) if delivery else self._branch.pick(change.commits, parent)
        )
        if fault := _fault_in_merge(change, merged):
            entry.parent, entry.fault = parent, fault
            return
        assert not isinstance(merged, Conflict | Failure)
        if (plan := self._plan_checks(ticket, build.role, merged.paths, ahead, build.deferring)) is None:
            entry.waits = True
            return
        landing = await self._commit(ticket, merged, plan)
        if entry not in self._train.entries:
            return
        entry.parent, entry.commit, entry.defers = parent, landing.commit, plan.deferred is not None
        ticket.candidate, ticket.checking = Built(landing, parent, plan), trio.CancelScope()
        if delivery:
            self._notify(CandidateBuilt(change.name, landing.commit, parent, len(plan.checks)))
        own_paths = delivery.snapshot.paths if delivery else () if change.has_landed_before else merged.paths
        candidate = Candidate(delivery, landing.commit, parent, plan, ahead, frozenset(own_paths))
        nursery.start_soon(self._check, entry, ticket.checking, candidate, build.deferring)

    def _plan_checks(
        self,
        ticket: Ticket,
        role: Role,
        paths: Sequence[str],
        ahead: Sequence[Landing],
        entries: Sequence[_Entry],
    ) -> CheckPlan | None:
        """Return the checks that this candidate must run, or None if it should wait for a rollup."""
        change, selector = ticket.change, self.selector
        delivery, intent = change.delivery, change.intent
        deferring = [entry.ticket.candidate for entry in entries if entry.ticket.candidate]
        changed = sorted({*(delivery.snapshot.paths if delivery else ()), *paths})
        if delivery or not change.has_landed_before:
            first_base = delivery.first_base if delivery else None
            required = selector.checks_for(intent, first_base, changed, ahead, ticket.failed)
        else:
            required = selector.guard_checks
        failed = (check for check in required if ticket.failed and digest(check) in ticket.failed)
        # Whoever has a suspended check as its own fixes it, and from there on it must pass.
        fixers = (intent, *(built.landing.intent for built in deferring))
        suspended = self._suspended.difference(*(fixer.descriptors for fixer in fixers))
        due = DueChecks(required, {*intent.descriptors, *selector.guard_checks, *failed}, changed, suspended)
        if role is Role.DEFER and not due.needs_no_extra_run(due.closing((), ())):
            return due.inside_rollup()
        closing = due.closing(deferring, selector.retired(intent, ahead) if deferring else ())
        if role is Role.CLOSE or due.needs_no_extra_run(closing):
            return closing
        return due.inside_rollup() if role is Role.DEFER else None

    async def _commit(self, ticket: Ticket, merged: Merged | Picked, plan: CheckPlan) -> Landing:
        change = ticket.change
        if isinstance(merged, Picked):
            ticket.events = HeadAdopted(merged.commit), CommitsLanded(change.name, change.commits)
            ticket.left_out = merged.left_out
            return Landing(change.intent, merged.commit)
        assert change.delivery
        if self._expects_warm:
            ticket.caveats |= Caveats(warm=tuple(map(digest, plan.checks)))
        delivery, is_inside_rollup = change.delivery, plan.deferred is not None
        commit = await self._branch.commit(delivery, merged, plan.checks, plan.coverage, ticket.caveats)
        ticket.events = (
            TaskLanded.of(delivery.audit, commit, merged.grown, merged.combined, is_inside_rollup),
        )
        return Landing(change.intent, commit, merged.grown)

    async def _check(
        self, entry: _Entry, scope: trio.CancelScope, candidate: Candidate, deferring: Sequence[_Entry]
    ) -> None:
        started = trio.current_time()
        with scope, going_first():
            fault = await find_fault(self.check_runner, self.selector, candidate, self._to_fix)
            if scope.cancel_called:  # A verdict that crossed with the cancellation is for an old build.
                return
            if (
                fault is None
                and candidate.delivery
                and not self._record_caveats(entry.ticket, candidate.commit)
            ):
                self._discard_candidate(entry.ticket)
                entry.reset()
                self._changed.set()
                return
            match fault:
                case Suspected(check, place):
                    entry = deferring[place]
                    entry.ticket.failed.add(digest(check))
                    suspect = candidate.plan.deferring[place].landing
                    self._notify(RollupFailed(suspect.intent.task_id, str(check), suspect.commit))
                case FixedSince() if candidate.plan.deferring:
                    entry = deferring[0]  # It was fixed ahead of them all.
                case Failure():
                    entry.ticket.failed.update(fault.checks)
                case None if not entry.defers:
                    self._rollup_wait = trio.current_time() - started
            if entry.fault is None:
                entry.passed, entry.fault = fault is None, fault
            entry.ticket.checking.cancel()
            self._changed.set()

    def _record_caveats(self, ticket: Ticket, commit: str) -> bool:
        """Have the records say how the checks passed. Returns False if that takes a new candidate."""
        caveats = ticket.caveats | self.check_runner.caveats(commit)
        if caveats == ticket.caveats or self._branch.add_caveats(commit, caveats):
            return True
        ticket.caveats = caveats
        self._expects_warm |= bool(caveats.warm)
        return False

    async def _land(self, entries: Sequence[_Entry]) -> None:
        await self._branch.wait_until_free()
        async with self._moving:
            if self._train.decided(self.selector.head) != entries or entries[0].fault is not None:
                return
            assert entries[-1].commit
            if await self._branch.fast_forward(self.selector.head, entries[-1].commit):
                for ticket in (entry.ticket for entry in entries):
                    assert ticket.candidate
                    landing = ticket.candidate.landing
                    self._advance(landing.commit, landing.intent if ticket.change.delivery else None, landing)
                await self._record(*(event for entry in entries for event in entry.ticket.events))
                for entry in entries:
                    self._release(entry, Landed(entry.ticket.left_out))
                self._to_fix, self._rollup_since = set(), trio.current_time()
                return
        await self.head()

    async def _blame(self, entry: _Entry) -> None:
        # A person may have fixed the fault since, and then the entry is built again.
        if self._train.decided(await self.head()) != [entry]:
            return
        match fault := entry.fault:
            case BaseBroken():
                raise fault
            case Failure() | AlreadyThere():
                self._release(entry, fault)
                return
            case FixedSince(check):
                self._suspended.discard(check)
            case BrokenEarlier(check):
                if check not in self._suspended:
                    self._suspended.add(check)
                    self._notify(CheckSuspended(str(check), self.selector.head))
                if check in entry.ticket.change.intent.descriptors:
                    self._release(entry, fault)
                    return
        self._discard_candidate(entry.ticket)
        entry.reset()

    def _advance(self, commit: str, intent: Intent | None = None, landing: Landing | None = None) -> None:
        self.check_runner.forget(self.selector.head)
        self.selector.advance(commit, intent, landing.grown if landing else ())

    def _discard_candidate(self, ticket: Ticket) -> None:
        ticket.checking.cancel()
        if ticket.candidate and ticket.candidate.landing.commit != self.selector.head:
            self.check_runner.forget(ticket.candidate.landing.commit)

    def _release(self, entry: _Entry, outcome: Outcome) -> None:
        """Take `entry` out of the queue. Unless it has landed, those that need it leave too."""
        if entry.ticket.done.is_set():
            return
        for gone in self._train.leave(entry, has_landed=isinstance(outcome, Landed)):
            gone.ticket.outcome = outcome if gone is entry else SentBack()
            gone.ticket.done.set()
            del self._entries[gone.ticket.change.name]
        self._changed.set()


def _fault_in_merge(change: Change, merged: Merged | Picked | Conflict | Failure) -> _Fault | None:
    match merged:
        case Conflict():
            return Failure(Cause.INTEGRATION_CONFLICT, merged.detail, paths=merged.paths)
        case Failure():
            return merged
        case Picked() if merged.commit == merged.parent:
            return AlreadyThere(merged.left_out)
        case Merged() if change.has_landed_before and change.delivery and change.delivery.snapshot.changes:
            return None if merged.changes else AlreadyThere()
    return None
