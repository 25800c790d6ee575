"""A batch made only of events at chosen times, for testing the views."""

from pathlib import Path

from coordinator.batch import events
from coordinator.batch.layout import Layout
from coordinator.batch.report import batch_report
from coordinator.batch.state import BatchState
from coordinator.plan import Plan, Task
from coordinator.refusal import Reason, State
from coordinator.views.documents.report_data import ReportData, TaskSection
from coordinator.views.history import History
from integration_guard.events import CandidateBuilt, TaskLanded
from kernel.digest import digest
from kernel.eventlog import Entry
from kernel.failure import Cause, Failure
from kernel.intent import Acceptance, Check, Command, Intent
from kernel.usage import Usage
from lanes.events import CheckEnded, Spent, Step, StepEntered
from lanes.git.location import Location

DAWN = 1_800_000_000.0
CHECK = "make test"


def task(task_id, *blocked_by, scope=None, goal="Do the work."):
    acceptance = (Acceptance("A1", Check(Command.shell(CHECK))),)
    return Task(Intent(task_id, goal, (scope or f"{task_id}.txt",), acceptance), blocked_by)


def commit_of(task_id):
    return digest(task_id)[-40:]


class Chronicle:
    def __init__(self, tasks, slots=4, title="Some work"):
        self.state, self.history, self.entries, self.now = BatchState(), History(), [], DAWN
        self.run_started = events.RunStarted(slots, "{}", "/lanes")
        plan = events.PlanAuthorized(Plan("work", title, tuple(tasks)), "sha256:0")
        self.tell(events.BatchOpened("batch-1", "b" * 40), plan, self.run_started)

    def tell(self, *told, after=0):
        self.now += after
        for event in told:
            self.entries.append(entry := Entry(len(self.entries) + 1, self.now, event))
            self.state.apply(entry)
            self.history.on_event(entry, self.state)

    def start(self, *task_ids):
        for each in task_ids:
            self.tell(events.TaskStarted(each), events.LaneAssigned(each, f"/lanes/{each}"))
            self.tell(StepEntered(each, Step.AGENT, 1))

    def settle(self, task_id, after=0):
        commit = commit_of(task_id)
        self.tell(Spent(task_id, Usage(0.25, 1000, 100)), events.TaskSettled(task_id, commit), after=after)
        self.tell(StepEntered(task_id, Step.QUEUE, 1), CandidateBuilt(task_id, commit, self.state.head, 1))

    def land(self, task_id, after=0):
        passed = CheckEnded(task_id, CHECK, True, after, None, commit_of(task_id))
        self.tell(passed, TaskLanded(task_id, commit_of(task_id)), after=after)

    def park(self, task_id, detail="It failed.\nthe end of its output", cause=Cause.QA_FAILED, after=0):
        self.tell(events.TaskParked(task_id, Failure(cause, detail, f"/logs/{task_id}.log")), after=after)

    def end(self, state=State.NEEDS_HUMAN, reason=Reason.CHILDREN_PARKED, detail=None):
        self.tell(events.RunEnded(state, reason, detail))

    @property
    def report(self):
        layout = Layout(Location(Path("/repo"), Path("/repo/.git")), "work")
        return batch_report(layout, self.state, is_running=self.state.ending is None)

    @property
    def report_data(self):
        """With no diffs, since there is no repository."""
        report, history = self.report, self.history
        sections = [
            TaskSection(each, self.state.tasks[i], history.timelines[i], history.seconds_of(i), None, [])
            for each in report.children
            for i in [each.task_id]
        ]
        return ReportData(report, history, sections)


def large_batch(size, **failure):
    """Finished. Every fifth task needs the one before it, and every fiftieth is parked."""
    names = [f"port-module-{number}" for number in range(size)]
    batch = Chronicle([task(name, *names[n - 1 : n] * (n % 5 == 4)) for n, name in enumerate(names)], slots=8)
    runnable = [name for number, name in enumerate(names) if number % 50 != 4]
    for first in range(0, len(runnable), 8):
        batch.start(*(wave := runnable[first : first + 8]))
        for name in wave:
            if names.index(name) % 50 == 3:
                batch.park(name, after=5, **failure)
            else:
                batch.settle(name, after=20)
                batch.land(name, after=2)
    batch.end()
    return batch
