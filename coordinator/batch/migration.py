"""Upgrading a batch that an older release stored. Blocking.

In format 1, skips and decisions waited in the journal. In format 2, a rebuild moved the branch back first.

Each store is backed up beside itself first. The journal's version is raised last, so after a kill the next
command does the rest.
"""

from collections import defaultdict
from contextlib import closing, suppress
from typing import get_args

from coordinator.batch import events
from coordinator.batch.journal import read_state
from coordinator.batch.layout import Layout
from coordinator.batch.state import RUNNING, BatchState, BatchTask, ChildState
from coordinator.batch.tasks import open_store, open_to_skip
from kernel.eventlog import FORMAT_VERSION, EventLog, StoreCorrupt
from kernel.events import Decided, Decision, Event, Started, Verb
from kernel.store import open_log


def migrate(layout: Layout) -> None:
    """The runner's lock must be held. A damaged store stays as it is, and is refused when it is needed."""
    with closing(EventLog[events.Event](layout.journal, get_args(events.Event))) as journal:
        if journal.version == FORMAT_VERSION:
            return
        journal.back_up()
        for path in layout.state.glob(f"tasks/*/{layout.store('*').name}"):
            with suppress(StoreCorrupt), closing(open_log(path)) as log:
                log.back_up()
                log.raise_version()
        state = read_state(layout) or BatchState()
        if journal.version == 1:
            _move_decisions(layout, state)
        if state.rewinding and layout.open_repository().resolve(layout.ref) == state.rewinding.head:
            journal.append(events.BranchRewound())  # Its run was killed just after it had moved the branch.
        journal.raise_version()


def _move_decisions(layout: Layout, state: BatchState) -> None:
    decisions = _decisions_in(layout)
    for task in state.tasks.values():
        if not task.commit:
            opener = open_to_skip if task.shown_state is ChildState.SKIPPED else open_store
            with suppress(StoreCorrupt), closing(opener(layout, task)) as store:
                if missing := _missing_events(layout, task, decisions):
                    store.apply(*missing)


def _decisions_in(layout: Layout) -> dict[str, list[Decided]]:
    """Those in a journal of format 1, by task, numbered as that format did."""
    decisions, serial = defaultdict[str, list[Decided]](list), 0
    with closing(EventLog[events.Event](layout.journal, get_args(events.Event))) as journal:
        for entry in journal.read():
            if isinstance(event := entry.event, events.PersonDecided):
                serial = max(serial + 1, int(entry.at * 1e6))
                decisions[event.task_id].append(Decided(event.decision, serial))
    return decisions


def _missing_events(layout: Layout, task: BatchTask, decisions: dict[str, list[Decided]]) -> list[Event]:
    """What a journal of format 1 knows of `task`, and its store does not."""
    path, applied = layout.store(task.id), [0]
    if path.exists():
        with closing(open_log(path)) as log:
            applied += (entry.event.serial for entry in log.read() if isinstance(entry.event, Decided))
    missing: list[Event] = [decided for decided in decisions[task.id] if decided.serial > max(applied)]
    if task.shown_state is ChildState.SKIPPED:
        return [*missing, Decided(Decision(Verb.SKIP))]
    return [*missing, Started()] if task.shown_state in RUNNING else missing
