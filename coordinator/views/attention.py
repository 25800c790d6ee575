"""What in a batch's work needs a person's eye. `status`, the page and the pull request all show this."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from coordinator.batch.state import BatchState, BatchTask, ChildState
from coordinator.views.branch_facts import BranchFacts
from coordinator.views.wording import TaskOutcome
from lanes.commit_message import harmless
from lanes.text import one_line, printable

TOLD = "What a person told the agents"
_MOST_ITEMS = 5
_NEW_ITEM = re.compile(r"\n\s*\n|(?:^|\n)[ \t]*(?:[-*] +|(?=follow-up:))", re.IGNORECASE)
_FOLLOW_UP = re.compile(r"follow-up:\s*(\S.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Point:
    """One item of a list. Each view shows the fields in this order, and all of them as text."""

    about: tuple[str, ...]
    """Tasks, or a file."""
    text: str
    names: tuple[str, ...] = ()
    command: str = ""


@dataclass(frozen=True)
class Topic:
    heading: str
    points: Sequence[Point]


def topics_of(state: BatchState, facts: BranchFacts) -> list[Topic]:
    """Return those that have something to say, the most urgent first."""
    states = state.shown_states()
    tasks = [task for name, task in state.tasks.items() if states[name] is not ChildState.SKIPPED]
    landed = [task for task in tasks if task.commit and not task.is_found]
    judged = [task for task in landed if task.is_reviewed is not None]  # Older journals do not say.
    unproven = (task for task in judged if not task.proven_by)
    unreviewed = (task for task in judged if not task.is_reviewed)
    topics = {
        "Done only in part": (
            Point(
                (part.intent.planned_id,),
                f"What remains is {following}, which is {TaskOutcome.of(states[following])}: {part.rest}",
            )
            for part in tasks
            if part.commit and (following := part.continued_in) and not state.tasks[following].commit
        ),
        "Notes from the agents": (point for task in tasks for point in _notes(state.plan.slug, task)),
        TOLD: _told(tasks),
        "Changes to tests and checks": _old_tests([task for task in landed if task.changed_tests]),
        "New dependencies": (Point((path,), "", names) for path, names in facts.new_dependencies.items()),
        "Not proven": _one_point(unproven, "No check was seen to fail without the change."),
        "Not reviewed": _one_point(unreviewed, "No reviewer has read the change."),
    }
    return [Topic(heading, listed) for heading, points in topics.items() if (listed := list(points))]


def _notes(slug: str, task: BatchTask) -> Iterator[Point]:
    items = [" ".join(item.split()) for item in _NEW_ITEM.split(printable(task.notes)) if item.strip()]
    # One agent's long list must not crowd out the others' notes.
    for item in filter(None, [*items[:_MOST_ITEMS], " / ".join(items[_MOST_ITEMS:])]):
        # The goal is one quoted word, and `--` keeps it from being an option.
        goal = one_line(harmless(found[1]), 500) if (found := _FOLLOW_UP.fullmatch(item)) else ""
        words = ["laneway", "add", slug, *["--"] * goal.startswith("-"), goal]
        if goal:
            yield Point((task.id,), "Proposes a follow-up:", command=shlex.join(words))
        else:
            yield Point((task.id,), item)


def _told(tasks: Iterable[BatchTask]) -> Iterator[Point]:
    hearers: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for task in tasks:
        for exchange in task.told:
            hearers[exchange][task.id] = None
    for (question, note), task_ids in hearers.items():
        yield Point(
            tuple(task_ids), f"It asked: {one_line(question, 400)} — The answer: {note}" if question else note
        )


def _old_tests(editors: Sequence[BatchTask]) -> Iterator[Point]:
    """Yield each edit that changed a result, and then all the others as one: most only add a test."""
    for task in (task for task in editors if task.old_tests_fail):
        text = "A check fails with these as they were, and that was accepted:"
        yield Point((task.id,), text, task.changed_tests)
    if others := [task for task in editors if not task.old_tests_fail]:
        paths = tuple(sorted({path for task in others for path in task.changed_tests}))
        yield Point(tuple(task.id for task in others), "No check fails with these as they were:", paths)


def _one_point(tasks: Iterable[BatchTask], text: str) -> Iterator[Point]:
    if task_ids := tuple(task.id for task in tasks):
        yield Point(task_ids, text)
