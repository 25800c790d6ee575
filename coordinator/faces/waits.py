"""Why a child waits, as the scheduler sees it."""

from collections.abc import Mapping
from functools import cached_property

from coordinator.batch.state import AT_WORK, BatchState, ChildState
from coordinator.scheduler import Clash, Scheduler
from kernel.policy import Policy
from lanes.text import listed, one_line


def describe_clash(clash: Clash) -> str:
    if clash.entry == clash.other_entry:
        return f"{clash.other}, which also has {clash.entry}"
    return f"{clash.other}, whose {clash.other_entry} overlaps {clash.entry}"


class Waits:
    """For the plan that `state` has now."""

    def __init__(self, state: BatchState) -> None:
        self.plan = state.plan
        self._state = state

    def reasons(self, standings: Mapping[str, ChildState], limit: int) -> dict[str, str]:
        """For the first `limit` children that wait. Those that are nearest to starting come first."""
        waiting = [each for each in self._state.children if standings[each] is ChildState.PENDING]
        if not waiting:
            return {}
        scheduler, running = self._scheduler, [each for each in standings if standings[each] in AT_WORK]
        missing = {each: scheduler.missing_dependencies(each, standings) for each in waiting}

        def distance(task_id: str) -> tuple[int, int]:
            unstarted = any(standings[each] not in AT_WORK for each in missing[task_id])
            return bool(missing[task_id]) + unstarted, -scheduler.chains[task_id]

        return {
            each: self._why(each, missing[each], running) for each in sorted(waiting, key=distance)[:limit]
        }

    def _why(self, task_id: str, missing: list[str], running: list[str]) -> str:
        if missing:
            return f"needs {listed(missing, 3)}"
        if clash := next(filter(None, (self._scheduler.clash(task_id, each) for each in running)), None):
            return one_line(f"after {describe_clash(clash)}")
        run = self._state.run
        if run and run.external_steward and not self._state.children[task_id].lane:
            return "needs a lane from the steward"
        return "needs a free slot" if run and len(running) >= run.max_parallel else "ready"

    @cached_property
    def _scheduler(self) -> Scheduler:
        return Scheduler(self.plan.tasks, Policy(self._state.shared_paths, forbidden=self.plan.sources))
