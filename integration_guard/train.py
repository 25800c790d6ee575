"""The train: changes in line, each stacked on those ahead and checked at the same time. Pure.

One rule decides everything. A car belongs on the nearest car ahead that has not failed, or else on the
batch's head, and its result counts only while it is built on that parent.

In a train that rolls up, a car may *ride*: it lands only together with the next car that does not.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import Generic, TypeVar

Load = TypeVar("Load")
Fault = TypeVar("Fault")


class Role(Enum):
    CLOSE = auto()
    """Pass all that is owed, so that the branch may point to it."""
    RIDE = auto()
    """Leave what it can to a car behind."""
    WAIT = auto()
    """It is the last, and others may yet join and let it ride."""


@dataclass(eq=False)
class Car(Generic[Load, Fault]):
    load: Load
    needs: list["Car[Load, Fault]"] = field(default_factory=list)
    """Cars ahead. While one of them has failed, this one is not built."""
    stands_alone: bool = False
    """It is part of no rollup, since it has no receipt that could say what it covers."""
    parent: str | None = None
    """What it was built on. None while it is to be built."""
    commit: str | None = None
    passed: bool = False
    fault: Fault | None = None
    rides: bool = False
    waits: bool = False
    """It has something to gain from `Role.WAIT`, and so is not built in that role."""
    must_close: bool = False

    def reset(self) -> None:
        """It is to be built again."""
        self.parent, self.commit, self.passed, self.fault, self.rides = None, None, False, None, False


@dataclass(frozen=True)
class Build(Generic[Load, Fault]):
    car: Car[Load, Fault]
    parent: str
    ahead: tuple[Car[Load, Fault], ...]
    """What `parent` holds that has not landed."""
    role: Role

    @property
    def riders(self) -> tuple[Car[Load, Fault], ...]:
        """Those of `ahead` that no other car takes along."""
        closed = max((place for place, car in enumerate(self.ahead, 1) if not car.rides), default=0)
        return self.ahead[closed:]


class Train(Generic[Load, Fault]):
    def __init__(self, *, rolls_up: bool = False) -> None:
        self.cars: list[Car[Load, Fault]] = []
        self._rolls_up = rolls_up

    def join(
        self, load: Load, needs: Iterable[Car[Load, Fault]] = (), *, stands_alone: bool = False
    ) -> Car[Load, Fault]:
        self.cars.append(Car(load, list(needs), stands_alone))
        return self.cars[-1]

    def leave(self, car: Car[Load, Fault], *, has_landed: bool = False) -> list[Car[Load, Fault]]:
        """Remove `car` and, unless it has landed, the cars that need it. Returns them all."""
        gone = [car]
        for other in self.cars if not has_landed else ():
            if any(needed in gone for needed in other.needs):
                gone.append(other)
        self.cars = [other for other in self.cars if other not in gone]
        for other in self.cars:
            other.needs = [needed for needed in other.needs if needed is not car]
        return gone

    def realign(self, head: str) -> list[Car[Load, Fault]]:
        """Reset the cars that are built on the wrong parent, or ride with nobody, and return them."""
        parent: str | None = head
        stale, blocked = [], self._blocked()
        for car in self.cars:
            if car.parent is not None and (car.parent != parent or car in blocked):
                car.reset()
                stale.append(car)
            if car.fault is None and car not in blocked:
                parent = car.commit
        if blocked != self._blocked():  # A car that had failed is to be built again.
            return [*stale, *self.realign(head)]
        live = self._live()
        stranded = [car for car, behind in pairwise(live) if car.rides and behind.stands_alone]
        for car in stranded[:1] or (live[-1:] if all(car.rides for car in live) else ()):
            # For good, or it would ride with the failed cars behind it, which are now tried again.
            car.must_close = True
            car.reset()
            stale += [car, *self.realign(head)]
        return stale

    def decided(self, head: str) -> list[Car[Load, Fault]]:
        """The first car if it has failed on top of `head`, or else the first cars if they can land there."""
        landing: list[Car[Load, Fault]] = []
        blocked = self._blocked()
        for car in (car for car in self.cars if car not in blocked):
            if car.parent != (landing[-1].commit if landing else head):
                break
            if car.fault is not None:
                if not landing:
                    return [car]
            elif not car.passed:
                break
            else:
                landing.append(car)
                if not car.rides:
                    return landing
        return []

    def next_build(self, head: str, *, gathers: bool = False) -> Build[Load, Fault] | None:
        """The first car that is to be built. Call `realign` first. With `gathers`, no rollup closes."""
        parent, live = head, self._live()
        for place, car in enumerate(live):
            if car.commit is None:
                role = self._role(car, live, gathers)
                return None if role is Role.WAIT and car.waits else Build(car, parent, (*live[:place],), role)
            parent = car.commit
        return None

    def _live(self) -> list[Car[Load, Fault]]:
        blocked = self._blocked()
        return [car for car in self.cars if car.fault is None and car not in blocked]

    def _blocked(self) -> set[Car[Load, Fault]]:
        """Return the cars that need one that has failed, however indirectly."""
        blocked: set[Car[Load, Fault]] = set()
        for car in self.cars:
            if any(needed.fault is not None or needed in blocked for needed in car.needs):
                blocked.add(car)
        return blocked

    def _role(self, car: Car[Load, Fault], live: list[Car[Load, Fault]], gathers: bool) -> Role:
        if car.must_close or car.stands_alone or not self._rolls_up:
            return Role.CLOSE
        if car is not live[-1]:
            return Role.RIDE
        return Role.CLOSE if not gathers and all(each.rides for each in live[:-1]) else Role.WAIT
