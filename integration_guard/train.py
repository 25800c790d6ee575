"""The train: deliveries in line, each stacked on those ahead and checked at the same time. Pure.

One rule decides everything. A car belongs on the nearest car ahead that has not failed, or else on the
batch's head, and its result counts only while it is built on that parent.

In a train that rolls up, a car may *ride*: it lands only together with the next car that does not.
"""

from dataclasses import dataclass
from enum import Enum, auto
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

    def join(self, load: Load) -> Car[Load, Fault]:
        self.cars.append(Car(load))
        return self.cars[-1]

    def leave(self, car: Car[Load, Fault]) -> None:
        if car in self.cars:
            self.cars.remove(car)

    def realign(self, head: str) -> list[Car[Load, Fault]]:
        """Reset the cars that are built on the wrong parent, or ride with nobody, and return them."""
        parent: str | None = head
        stale = []
        for car in self.cars:
            if car.parent is not None and car.parent != parent:
                car.reset()
                stale.append(car)
            if car.fault is None:
                parent = car.commit
        if (live := self._live()) and all(car.rides for car in live):
            # For good, or it would ride with the failed cars behind it, which are now tried again.
            live[-1].must_close = True
            live[-1].reset()
            stale += [live[-1], *self.realign(head)]
        return stale

    def decided(self, head: str) -> list[Car[Load, Fault]]:
        """The first car if it has failed on top of `head`, or else the first cars if they can land there."""
        landing: list[Car[Load, Fault]] = []
        for car in self.cars:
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
        return [car for car in self.cars if car.fault is None]

    def _role(self, car: Car[Load, Fault], live: list[Car[Load, Fault]], gathers: bool) -> Role:
        if car.must_close or not self._rolls_up:
            return Role.CLOSE
        if car is not live[-1]:
            return Role.RIDE
        return Role.CLOSE if not gathers and all(each.rides for each in live[:-1]) else Role.WAIT
