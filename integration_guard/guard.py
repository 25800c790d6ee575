"""The guard: deliveries in, checked commits out."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import NoReturn

import trio

from integration_guard.blame import BrokenEarlier, Candidate, Fault, FixedSince, Suspected, find_fault
from integration_guard.branch import Branch
from integration_guard.candidate import Conflict, Merged
from integration_guard.check_runner import CheckRunner, FailedCheck
from integration_guard.check_selection import CheckSelector, Landing
from integration_guard.duties import Debts, Duties, Rider
from integration_guard.errors import BaseBroken
from integration_guard.events import (
    CandidateBuilt,
    CheckSuspended,
    ChildLanded,
    HeadAdopted,
    Notice,
    RollupFailed,
)
from integration_guard.train import Build, Car, Role, Train
from kernel.audit import Delivery
from kernel.coverage import NO_CAVEATS, Caveats
from kernel.digest import digest
from kernel.failure import Cause, Failure
from kernel.intent import Descriptor, Intent


@dataclass(eq=False)
class _Request:
    delivery: Delivery
    failed: set[str]
    """The hashes of the checks that it has failed, or is suspected of failing."""
    landing: ChildLanded | None = None
    """Its latest candidate."""
    rider: Rider | None = None
    """The same, as the candidates behind it see it."""
    checking: trio.CancelScope = field(default_factory=trio.CancelScope)
    done: trio.Event = field(default_factory=trio.Event)
    outcome: Failure | BrokenEarlier | None = None
    caveats: Caveats = NO_CAVEATS
    """What its next candidate's records say of how its checks passed."""


_Car = Car[_Request, Fault]


class Guard:
    def __init__(
        self,
        branch: Branch,
        selector: CheckSelector,
        check_runner: CheckRunner,
        notify: Callable[[Notice], None],
        *,
        rolls_up: bool = False,
    ) -> None:
        self.branch = branch
        self._selector = selector
        self._check_runner = check_runner
        self._notify = notify
        self._train: Train[_Request, Fault] = Train(rolls_up=rolls_up)
        self._changed = trio.Event()
        self._moving = trio.Lock()
        """Held while the branch and the selector may disagree."""
        self._suspended: set[Descriptor] = set()
        self._to_fix: set[str] = set()
        self._expects_warm = False
        """Records in the tree are written before the checks. After one warm pass, they say so of all."""
        self._expected = 0
        self._gathering_since = 0.0
        self._patience = 0.0
        """How long a rollup waits to grow: as long as the last took to check, which is what it can save."""

    async def try_guard_checks(self) -> list[FailedCheck]:
        """Those that fail on the head. A task that has one as its own check is then expected to fix it."""
        failed = await self._check_runner.failures(self._selector.head, self._selector.guard_checks)
        self._to_fix = {str(each.descriptor) for each in failed}
        return failed

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """A task works in its lane during this block, so a rollup may be worth holding for it."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1
            self._changed.set()

    async def integrate(self, delivery: Delivery) -> Failure | BrokenEarlier | None:
        """Land `delivery`, or say why not. Cancelled, it leaves the train.

        With `BrokenEarlier`, it cannot land until someone fixes that check, which is its own too.
        A landing that is under way cannot be called back, and is told of before the cancellation is raised.
        """
        request = _Request(delivery, set(delivery.failed_checks))
        if not self._train.cars:
            self._gathering_since = trio.current_time()
        car = self._train.join(request)
        self._changed.set()
        try:
            await request.done.wait()
        finally:
            self._train.leave(car)
            self._changed.set()
            if not request.done.is_set():
                with trio.CancelScope(shield=True):
                    async with self._moving:
                        pass
            self._discard_candidate(request)
        return request.outcome

    async def head(self) -> str:
        """The batch's head, with any commits of a person's adopted. Raises `LineageBroken`."""
        async with self._moving:
            if tip := await self.branch.moved_to(self._selector.head):
                self._advance(HeadAdopted(tip))
                self._changed.set()
            return self._selector.head

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Nothing lands in this block. It may move or replace `branch`, and restart the selector."""
        async with self._moving:
            yield
            self._suspended.clear()
            self._changed.set()

    async def run(self) -> NoReturn:
        """Drive the train until cancelled. Raises what is in `errors`."""
        async with trio.open_nursery() as checks:
            while True:
                head = self._selector.head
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

    async def _build(self, build: Build[_Request, Fault], nursery: trio.Nursery) -> None:
        car, delivery, riders = build.car, build.car.load.delivery, build.riders
        ahead = tuple(each.load.rider.landing for each in build.ahead if each.load.rider)
        merged = await self.branch.merge(delivery, build.parent)
        if isinstance(merged, Conflict):
            conflict = Failure(Cause.INTEGRATION_CONFLICT, merged.detail, paths=merged.paths)
            car.parent, car.fault = build.parent, conflict
            return
        duties = self._duties(car.load, build.role, merged, ahead, riders)
        if duties is None:
            car.waits = True
            return
        if self._expects_warm:
            car.load.caveats |= Caveats(warm=tuple(map(digest, duties.checks)))
        commit = await self.branch.commit(delivery, merged, duties.checks, duties.coverage, car.load.caveats)
        if car not in self._train.cars:
            return
        car.parent, car.commit, car.rides = build.parent, commit, duties.deferred is not None
        car.load.landing = ChildLanded.of(delivery.audit, commit, merged.grown, merged.combined, car.rides)
        car.load.rider = Rider(Landing(delivery.intent, commit, merged.grown), build.parent, duties)
        car.load.checking = trio.CancelScope()
        self._notify(CandidateBuilt(delivery.task_id, commit, build.parent, len(duties.checks)))
        candidate = Candidate(delivery, commit, build.parent, duties, ahead)
        nursery.start_soon(self._check, car, car.load.checking, candidate, riders)

    def _duties(
        self, request: _Request, role: Role, merged: Merged, ahead: Sequence[Landing], cars: Sequence[_Car]
    ) -> Duties | None:
        """None if it had better wait. `cars` ride ahead of it."""
        delivery, intent, selector = request.delivery, request.delivery.intent, self._selector
        riders = [each.load.rider for each in cars if each.load.rider]
        changed = sorted({*delivery.snapshot.paths, *merged.paths})
        owed = selector.checks_for(intent, delivery.first_base, changed, ahead, request.failed)
        failed = (each for each in owed if request.failed and digest(each) in request.failed)
        # Whoever has a suspended check as its own fixes it, and from there on it must pass.
        fixers = (intent, *(each.landing.intent for each in riders))
        suspended = self._suspended.difference(*(each.descriptors for each in fixers))
        debts = Debts(owed, {*intent.descriptors, *selector.guard_checks, *failed}, changed, suspended)
        if role is Role.RIDE and not debts.is_free(debts.closing((), ())):
            return debts.riding()
        closing = debts.closing(riders, selector.retired(intent, ahead) if riders else ())
        if role is Role.CLOSE or debts.is_free(closing):
            return closing
        return debts.riding() if role is Role.RIDE else None

    async def _check(
        self, car: _Car, scope: trio.CancelScope, candidate: Candidate, riders: Sequence[_Car]
    ) -> None:
        started = trio.current_time()
        with scope:
            fault = await find_fault(self._check_runner, self._selector, candidate, self._to_fix)
            if scope.cancel_called:  # A verdict that crossed with the cancellation is for an old build.
                return
            if fault is None and not self._record_caveats(car.load, candidate.commit):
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

    def _record_caveats(self, request: _Request, commit: str) -> bool:
        """Have the records say how the checks passed. Returns False if that takes a new candidate."""
        caveats = request.caveats | self._check_runner.caveats(commit)
        if caveats == request.caveats or self.branch.add_caveats(commit, caveats):
            return True
        request.caveats = caveats
        self._expects_warm |= bool(caveats.warm)
        return False

    async def _land(self, cars: Sequence[_Car]) -> None:
        await self.branch.wait_until_free()
        async with self._moving:
            if self._train.decided(self._selector.head) != cars or cars[0].fault is not None:
                return
            assert cars[-1].commit
            if await self.branch.fast_forward(self._selector.head, cars[-1].commit):
                for car in cars:
                    assert car.load.landing
                    self._advance(car.load.landing, car.load.delivery.intent, car.load.landing.grown)
                    self._release(car)
                self._to_fix, self._gathering_since = set(), trio.current_time()
                return
        await self.head()

    async def _blame(self, car: _Car) -> None:
        # A person may have fixed the fault since, and then the car is built again.
        if self._train.decided(await self.head()) != [car]:
            return
        match car.fault:
            case BaseBroken():
                raise car.fault
            case FixedSince(check):
                self._suspended.discard(check)
            case BrokenEarlier(check):
                if check not in self._suspended:
                    self._suspended.add(check)
                    self._notify(CheckSuspended(str(check), self._selector.head))
        fault, own = car.fault, car.load.delivery.intent.descriptors
        if isinstance(fault, Failure) or (isinstance(fault, BrokenEarlier) and fault.check in own):
            car.load.outcome = fault
            self._release(car)
        else:
            self._discard_candidate(car.load)
            car.reset()

    def _advance(
        self, step: ChildLanded | HeadAdopted, intent: Intent | None = None, grown: tuple[str, ...] = ()
    ) -> None:
        self._check_runner.forget(self._selector.head)
        self._selector.advance(step.commit, intent, grown)
        self._notify(step)

    def _discard_candidate(self, request: _Request) -> None:
        request.checking.cancel()
        if request.landing and request.landing.commit != self._selector.head:
            self._check_runner.forget(request.landing.commit)

    def _release(self, car: _Car) -> None:
        self._train.leave(car)
        car.load.done.set()
