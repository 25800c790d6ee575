"""The guard: deliveries in, checked commits out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import trio

from integration_guard.branch import Branch
from integration_guard.candidate import Conflict
from integration_guard.examiner import Examiner
from integration_guard.halts import BaseBroken
from integration_guard.ledger import Ledger
from integration_guard.notices import CandidateBuilt, ChildLanded, HeadAdopted, Notice
from integration_guard.train import Build, Car, Train
from kernel.descriptor import Descriptor
from kernel.failure import Cause, Failure
from lanes.delivery import Delivery
from lanes.text import listed


@dataclass(eq=False)
class _Ticket:
    delivery: Delivery
    candidate: str | None = None
    checking: trio.CancelScope = field(default_factory=trio.CancelScope)
    done: trio.Event = field(default_factory=trio.Event)
    eviction: Failure | None = None


_Fault = Failure | BaseBroken
_Car = Car[_Ticket, _Fault]


class Guard:
    def __init__(
        self, branch: Branch, ledger: Ledger, examiner: Examiner, notify: Callable[[Notice], None]
    ) -> None:
        self._branch = branch
        self._ledger = ledger
        self._examiner = examiner
        self._notify = notify
        self._train: Train[_Ticket, _Fault] = Train()
        self._changed = trio.Event()
        self._moving = trio.Lock()
        """Held while the branch and the ledger may disagree."""

    async def integrate(self, delivery: Delivery) -> Failure | None:
        """Land `delivery`, or say why not. Cancelled, it leaves the train.

        A landing that is under way cannot be called back, and is told of before the cancellation is raised.
        """
        ticket = _Ticket(delivery)
        car = self._train.join(ticket)
        self._changed.set()
        try:
            await ticket.done.wait()
        finally:
            self._train.leave(car)
            self._changed.set()
            if not ticket.done.is_set():
                with trio.CancelScope(shield=True):
                    async with self._moving:
                        pass
            self._discard_candidate(ticket)
        return ticket.eviction

    async def head(self) -> str:
        """The batch's head, with any commits of a person's adopted. Raises `LineageBroken`."""
        async with self._moving:
            if tip := await self._branch.moved_to(self._ledger.head):
                self._advance(HeadAdopted(tip))
                self._changed.set()
            return self._ledger.head

    async def run(self) -> NoReturn:
        """Drive the train until cancelled. Raises what is in `halts`."""
        async with trio.open_nursery() as checks:
            while True:
                head = self._ledger.head
                for stale in self._train.realign(head):
                    self._discard_candidate(stale.load)
                if car := self._train.decided(head):
                    await (self._land(car) if car.passed else self._blame(car))
                elif build := self._train.next_build(head):
                    await self._build(build, checks)
                else:
                    self._changed = trio.Event()
                    await self._changed.wait()
        raise AssertionError("unreachable")

    async def _build(self, build: Build[_Ticket, _Fault], nursery: trio.Nursery) -> None:
        car, delivery = build.car, build.car.load.delivery
        ahead = [ticket.delivery.intent for ticket in build.ahead]
        files = delivery.snapshot
        checks = self._ledger.checks_for(delivery.intent, files.base, files.paths, ahead)
        built = await self._branch.build(delivery, build.parent, checks)
        if car not in self._train.cars:
            return
        car.parent = build.parent
        if isinstance(built, Conflict):
            detail = f"It conflicts with what landed since its lane began, in {listed(built.paths)}"
            car.fault = Failure(Cause.INTEGRATION_CONFLICT, detail)
            return
        car.commit = car.load.candidate = built
        car.load.checking = trio.CancelScope()
        self._notify(CandidateBuilt(delivery.task_id, built, build.parent, len(checks)))
        nursery.start_soon(self._check, car, car.load.checking, built, build.parent, checks)

    async def _check(
        self, car: _Car, scope: trio.CancelScope, commit: str, parent: str, checks: tuple[Descriptor, ...]
    ) -> None:
        with scope:
            fault = await self._find_fault(car.load.delivery, commit, parent, checks)
            if not scope.cancel_called:  # A verdict that crossed with the cancellation is for an old build.
                car.passed, car.fault = fault is None, fault
                self._changed.set()

    async def _find_fault(
        self, delivery: Delivery, commit: str, parent: str, checks: tuple[Descriptor, ...]
    ) -> _Fault | None:
        failures = await self._examiner.failures(commit, checks, delivery.task_id, first_only=True)
        if not failures:
            return None
        descriptor, verdict = failures[0].descriptor, failures[0].verdict
        is_own = descriptor in delivery.intent.descriptors
        if not is_own or verdict.setup_failed:
            # Afresh, since what broke it may lie outside the repository, and be newer than the parent's pass.
            before = await self._examiner.examine(parent, descriptor, delivery.task_id, afresh=True)
            # Its own check is meant to fail without it, and so may that check's `prepare`.
            if not before.passed and (not is_own or (before.setup_failed and not descriptor.prepare)):
                return BaseBroken(parent, before.detail)
        where = (
            "a clean checkout"
            if parent == delivery.snapshot.base
            else "top of what landed since its lane began"
        )
        summary, _, output = verdict.detail.partition("\n")
        detail = f"{summary.removesuffix('.')} on {where}.\n{output}".strip()
        return Failure(Cause.INTEGRATION_CHECK_FAILED, detail, verdict.log)

    async def _land(self, car: _Car) -> None:
        await self._branch.wait_until_free()
        async with self._moving:
            if self._train.decided(self._ledger.head) is not car:
                return
            assert car.commit and car.parent
            if await self._branch.fast_forward(car.parent, car.commit):
                self._advance(ChildLanded(car.load.delivery.task_id, car.commit), car.load.delivery)
                self._release(car)
                return
        await self.head()

    async def _blame(self, car: _Car) -> None:
        # A person may have mended the fault since, and then the car is built again.
        if self._train.decided(await self.head()) is not car:
            return
        if isinstance(car.fault, BaseBroken):
            raise car.fault
        car.load.eviction = car.fault
        self._release(car)

    def _advance(self, step: ChildLanded | HeadAdopted, delivery: Delivery | None = None) -> None:
        self._examiner.forget(self._ledger.head)
        self._ledger.advance(step.commit, delivery.intent if delivery else None)
        self._notify(step)

    def _discard_candidate(self, ticket: _Ticket) -> None:
        ticket.checking.cancel()
        if ticket.candidate and ticket.candidate != self._ledger.head:
            self._examiner.forget(ticket.candidate)

    def _release(self, car: _Car) -> None:
        self._train.leave(car)
        car.load.done.set()
