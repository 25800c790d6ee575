"""A batch's warnings, gathered from its journal's events for the report and the views. Pure."""

from collections import defaultdict
from collections.abc import Collection

from coordinator.batch import events
from integration_guard.events import CheckSuspended, TaskLanded
from lanes.events import CheckEnded
from lanes.text import listed, one_line, printable


def describe_modification(command: str, files: Collection[str]) -> str:
    return (
        f"The check `{one_line(command, 300)}` changed {listed(sorted(files), 5)}."
        " What a check changes is undone. Make it only check."
    )


def describe_flake(event: CheckEnded) -> str:
    if event.may_be_stale_cache:
        return f"flaky check, or one with a stale cache, passed only in a new checkout: {event.command}"
    return f"flaky check passed only the second time: {event.command}"


def describe_suspension(event: CheckSuspended) -> str:
    return (
        f"The check `{one_line(event.command, 300)}` of an earlier task already failed on"
        f" {event.commit[:12]}. The queue goes on without it, and the final sweep runs it again."
    )


class Warnings:
    def __init__(self) -> None:
        self.suspended: dict[str, CheckSuspended] = {}
        """By command, since the last sweep that passed."""
        self._given: dict[events.Warned, None] = {}
        self._flaky: dict[str, None] = {}
        self._modified: dict[str, set[str]] = defaultdict(set)
        self._old_tests: dict[str, TaskLanded] = {}

    def apply(self, event: events.Event) -> None:
        match event:
            case events.Warned():
                self._given[event] = None
            case events.RunStarted():
                self._given = {warned: None for warned in self._given if not warned.is_repeated}
            case CheckSuspended(command):
                self.suspended.setdefault(command, event)
            case events.SweepPassed():
                self.suspended.clear()
            case CheckEnded():
                if event.flaky:
                    self._flaky[f"A {describe_flake(event)}"] = None
                if event.modified:
                    self._modified[event.command].update(event.modified)
            case TaskLanded(task_id):
                self._old_tests[task_id] = event

    def texts(self, landed: Collection[str]) -> list[str]:
        """Return them all. `landed` are the tasks that are on the branch now."""
        accepted = (
            test for test in self._old_tests.values() if test.old_tests_fail and test.task_id in landed
        )
        texts = (
            *(
                f"{landed.task_id} changes {listed(landed.changed_tests, 10)}, and fails a check"
                " with those files as they were. A reviewer or a person has accepted that."
                for landed in accepted
            ),
            *(describe_modification(command, files) for command, files in self._modified.items()),
            *map(describe_suspension, self.suspended.values()),
            *(warned.text for warned in self._given),
            *self._flaky,
        )
        return list(map(printable, texts))
