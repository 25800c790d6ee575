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
from integration_guard.check_runner import CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector, Landing
from integration_guard.duties import Debts, Duties, Rider
from integration_guard.errors import BaseBroken
from integration_guard.events import (
    CandidateBuilt,
    CheckSuspended,
    ChildLanded,
    CommitsLanded,
    HeadAdopted,
    LineEvent,
    Notice,
    RollupFailed,
)
from integration_guard.hooks import Hooks
from integration_guard.pool import going_first
from integration_guard.train import Build, Car, Role, Train
from kernel.coverage import NO_CAVEATS, Caveats
from kernel.digest import digest
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor, Intent
from kernel.policy import Policy


@dataclass(eq=False)
class Ticket:
    """A change's place in the queue."""

    change: Change
    failed: set[str]
    """The hashes of the checks that it has failed, or is suspected of failing."""
    candidate: Rider | None = None
    """Its latest candidate, as the candidates behind it see it."""
    events: tuple[LineEvent, ...] = ()
    """What to record if that lands."""
    left_out: tuple[str, ...] = ()
    caveats: Caveats = NO_CAVEATS
    """What its next candidate's records say of how its checks passed."""
    checking: trio.CancelScope = field(default_factory=trio.CancelScope)
    outcome: Outcome | None = None
    done: trio.Event = field(default_factory=trio.Event)


_Fault = Fault | AlreadyThere
_Car = Car[Ticket, _Fault]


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
        hooks: Hooks | None = None,
    ) -> None:
        """`notify` gets progress. `record` stores the `LineEvent`s of a landing, and is not cancelled."""
        self.hooks = hooks
        self.selector = selector
        self.check_runner = check_runner
        self._branch = branch
        self._notify, self._record = notify, record
        self._train: Train[Ticket, _Fault] = Train(rolls_up=rolls_up)
        self._rolls_up = rolls_up
        self._cars: dict[str, _Car] = {}
        self._changed = trio.Event()
        self._moving = trio.Lock()
        """Held while the branch, the selector and the journal may disagree."""
        self._suspended: set[Descriptor] = set()
        self._to_fix: set[str] = set()
        self._expects_warm = False
        """Records in the tree are written before the checks. After one warm pass, they say so of all."""
        self._expected = 0
        self._gathering_since = 0.0
        self._patience = 0.0
        """How long a rollup waits to grow: as long as the last took to check, which is what it can save."""

    @property
    def branch(self) -> Branch:
        return self._branch

    @property
    def names(self) -> list[str]:
        """The names of the changes in the queue, in order."""
        return list(self._cars)

    def submit(self, change: Change) -> Ticket:
        """Put `change` at the end of the queue, and return at once. The caller must await its `outcome`."""
        ticket = Ticket(change, set(change.delivery.failed_checks if change.delivery else ()))
        if not self._cars:
            self._gathering_since = trio.current_time()
        needs = [self._cars[name] for name in change.needs]
        self._cars[change.name] = self._train.join(ticket, needs, stands_alone=change.delivery is None)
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
                self._release(self._cars[ticket.change.name], SentBack())
                with trio.CancelScope(shield=True):
                    async with self._moving:
                        pass
            self._discard_candidate(ticket)
        assert ticket.outcome
        return ticket.outcome

    def due_checks(self, intent: Intent, first_base: str, paths: Sequence[str]) -> tuple[Descriptor, ...]:
        """Return the checks that a task's change is sure to run, if it lands next."""
        owed, guard_checks = self.selector.checks_for(intent, first_base, paths), self.selector.guard_checks
        debts = Debts(owed, {*intent.descriptors, *guard_checks}, paths, self._suspended)
        return (debts.riding() if self._rolls_up else debts.closing((), ())).checks

    def last_commit(self, names: Collection[str]) -> str | None:
        """Return what the head will be once these changes have landed, if all of that is built."""
        if not self._cars and len(names) == 1:
            return self._branch.draft_on(self.selector.head, *names)
        cars = self._train.cars
        is_whole = cars and self._cars.keys() == set(names) and all(car.fault is None for car in cars)
        return cars[-1].commit if is_whole else None

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Tell the queue that a task works during this block, so that a rollup may wait for it."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1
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
        self._branch = replace(self._branch, policy=policy)

    async def run(self) -> NoReturn:
        """Build, check and land until cancelled. Raises what is in `errors`."""
        async with trio.open_nursery() as checks:
            while True:
                head = self.selector.head
                for stale in self._train.realign(head):
                    self._discard_candidate(stale.load)
                until = self._gathering_since + self._patience
                gathers = self._expected > 0 and trio.current_time() < until
                if cars := self._train.decided(head):
                    await (self._land(cars) if cars[0].fault is None else self._blame(cars[0]))
                elif build := self._train.next_build(head, gathers=gathers):
                    await self._build(build, checks)
                else:
                    self._changed = trio.Event()
                    with trio.move_on_at(until if gathers else math.inf):
                        await self._changed.wait()
        raise AssertionError("unreachable")

    async def _build(self, build: Build[Ticket, _Fault], nursery: trio.Nursery) -> None:
        car, ticket, parent = build.car, build.car.load, build.parent
        change, delivery = ticket.change, ticket.change.delivery
        ahead = tuple(other.load.candidate.landing for other in build.ahead if other.load.candidate)
        merged = await (
            self._branch.merge(delivery, parent) if delivery else self._branch.pick(change.commits, parent)
        )
        if fault := _fault_in_merge(change, merged):
            car.parent, car.fault = parent, fault
            return
        assert not isinstance(merged, Conflict | Failure)
        if (duties := self._duties(ticket, build.role, merged.paths, ahead, build.riders)) is None:
            car.waits = True
            return
        landing = await self._commit(ticket, merged, duties)
        if car not in self._train.cars:
            return
        car.parent, car.commit, car.rides = parent, landing.commit, duties.deferred is not None
        ticket.candidate, ticket.checking = Rider(landing, parent, duties), trio.CancelScope()
        if delivery:
            self._notify(CandidateBuilt(change.name, landing.commit, parent, len(duties.checks)))
        candidate = Candidate(delivery, landing.commit, parent, duties, ahead)
        nursery.start_soon(self._check, car, ticket.checking, candidate, build.riders)

    def _duties(
        self, ticket: Ticket, role: Role, paths: Sequence[str], ahead: Sequence[Landing], cars: Sequence[_Car]
    ) -> Duties | None:
        """Return the checks that this candidate must run, or None if it should wait for a rollup."""
        change, selector = ticket.change, self.selector
        delivery, intent = change.delivery, change.intent
        riders = [car.load.candidate for car in cars if car.load.candidate]
        changed = sorted({*(delivery.snapshot.paths if delivery else ()), *paths})
        if delivery or not change.has_landed_before:
            first_base = delivery.first_base if delivery else selector.base
            owed = selector.checks_for(intent, first_base, changed, ahead, ticket.failed)
        else:
            owed = selector.guard_checks
        failed = (check for check in owed if ticket.failed and digest(check) in ticket.failed)
        # Whoever has a suspended check as its own fixes it, and from there on it must pass.
        fixers = (intent, *(rider.landing.intent for rider in riders))
        suspended = self._suspended.difference(*(fixer.descriptors for fixer in fixers))
        debts = Debts(owed, {*intent.descriptors, *selector.guard_checks, *failed}, changed, suspended)
        if role is Role.RIDE and not debts.is_free(debts.closing((), ())):
            return debts.riding()
        closing = debts.closing(riders, selector.retired(intent, ahead) if riders else ())
        if role is Role.CLOSE or debts.is_free(closing):
            return closing
        return debts.riding() if role is Role.RIDE else None

    async def _commit(self, ticket: Ticket, merged: Merged | Picked, duties: Duties) -> Landing:
        change = ticket.change
        if isinstance(merged, Picked):
            ticket.events = HeadAdopted(merged.commit), CommitsLanded(change.name, change.commits)
            ticket.left_out = merged.left_out
            return Landing(change.intent, merged.commit)
        assert change.delivery
        if self._expects_warm:
            ticket.caveats |= Caveats(warm=tuple(map(digest, duties.checks)))
        delivery, is_inside_rollup = change.delivery, duties.deferred is not None
        commit = await self._branch.commit(delivery, merged, duties.checks, duties.coverage, ticket.caveats)
        ticket.events = (
            ChildLanded.of(delivery.audit, commit, merged.grown, merged.combined, is_inside_rollup),
        )
        return Landing(change.intent, commit, merged.grown)

    async def _check(
        self, car: _Car, scope: trio.CancelScope, candidate: Candidate, riders: Sequence[_Car]
    ) -> None:
        started = trio.current_time()
        with scope, going_first():
            fault = await find_fault(self.check_runner, self.selector, candidate, self._to_fix)
            if scope.cancel_called:  # A verdict that crossed with the cancellation is for an old build.
                return
            if fault is None and candidate.delivery and not self._record_caveats(car.load, candidate.commit):
                self._discard_candidate(car.load)
                car.reset()
                self._changed.set()
                return
            match fault:
                case Suspected(check, place):
                    car = riders[place]
                    car.load.failed.add(digest(check))
                    suspect = candidate.duties.riders[place].landing
                    self._notify(RollupFailed(suspect.intent.task_id, str(check), suspect.commit))
                case FixedSince() if candidate.duties.riders:
                    car = riders[0]  # It was fixed ahead of them all.
                case Failure():
                    car.load.failed.update(fault.checks)
                case None if not car.rides:
                    self._patience = trio.current_time() - started
            if car.fault is None:
                car.passed, car.fault = fault is None, fault
            car.load.checking.cancel()
            self._changed.set()

    def _record_caveats(self, ticket: Ticket, commit: str) -> bool:
        """Have the records say how the checks passed. Returns False if that takes a new candidate."""
        caveats = ticket.caveats | self.check_runner.caveats(commit)
        if caveats == ticket.caveats or self._branch.add_caveats(commit, caveats):
            return True
        ticket.caveats = caveats
        self._expects_warm |= bool(caveats.warm)
        return False

    async def _land(self, cars: Sequence[_Car]) -> None:
        await self._branch.wait_until_free()
        async with self._moving:
            if self._train.decided(self.selector.head) != cars or cars[0].fault is not None:
                return
            assert cars[-1].commit
            if await self._branch.fast_forward(self.selector.head, cars[-1].commit):
                for ticket in (car.load for car in cars):
                    assert ticket.candidate
                    landing = ticket.candidate.landing
                    self._advance(landing.commit, landing.intent if ticket.change.delivery else None, landing)
                await self._record(*(event for car in cars for event in car.load.events))
                for car in cars:
                    self._release(car, Landed(car.load.left_out))
                self._to_fix, self._gathering_since = set(), trio.current_time()
                return
        await self.head()

    async def _blame(self, car: _Car) -> None:
        # A person may have fixed the fault since, and then the car is built again.
        if self._train.decided(await self.head()) != [car]:
            return
        match fault := car.fault:
            case BaseBroken():
                raise fault
            case Failure() | AlreadyThere():
                self._release(car, fault)
                return
            case FixedSince(check):
                self._suspended.discard(check)
            case BrokenEarlier(check):
                if check not in self._suspended:
                    self._suspended.add(check)
                    self._notify(CheckSuspended(str(check), self.selector.head))
                if check in car.load.change.intent.descriptors:
                    self._release(car, fault)
                    return
        self._discard_candidate(car.load)
        car.reset()

    def _advance(self, commit: str, intent: Intent | None = None, landing: Landing | None = None) -> None:
        self.check_runner.forget(self.selector.head)
        self.selector.advance(commit, intent, landing.grown if landing else ())

    def _discard_candidate(self, ticket: Ticket) -> None:
        ticket.checking.cancel()
        if ticket.candidate and ticket.candidate.landing.commit != self.selector.head:
            self.check_runner.forget(ticket.candidate.landing.commit)

    def _release(self, car: _Car, outcome: Outcome) -> None:
        """Take `car` out of the queue. Unless it has landed, those that need it leave too."""
        if car.load.done.is_set():
            return
        for gone in self._train.leave(car, has_landed=isinstance(outcome, Landed)):
            gone.load.outcome = outcome if gone is car else SentBack()
            gone.load.done.set()
            del self._cars[gone.load.change.name]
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
