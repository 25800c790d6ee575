"""What in a batch's work needs a person's eye. `status`, the page and the pull request all show this."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from coordinator.batch.state import BatchState, Child, ChildState
from coordinator.views.branch_facts import BranchFacts
from coordinator.views.wording import ChildOutcome
from lanes.commit_message import harmless
from lanes.text import one_line, printable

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
    children = [child for name, child in state.children.items() if states[name] is not ChildState.SKIPPED]
    landed = [child for child in children if child.commit and not child.is_found]
    topics = {
        "Done only in part": (
            Point(
                (child.task.intent.planned_id,),
                f"What remains is {following}, which is {ChildOutcome.of(states[following])}: {child.rest}",
            )
            for child in children
            if child.commit and (following := child.continued_in) and not state.children[following].commit
        ),
        "Notes from the agents": (point for child in children for point in _notes(state.plan.slug, child)),
        "What a person told the agents": _told(children),
        "Existing tests that were changed": _old_tests([each for each in landed if each.changed_tests]),
        "New dependencies": (Point((path,), "", names) for path, names in facts.new_dependencies.items()),
        "Not proven or not reviewed": _gaps(landed),
    }
    return [Topic(heading, listed) for heading, points in topics.items() if (listed := list(points))]


def _notes(slug: str, child: Child) -> Iterator[Point]:
    items = [" ".join(each.split()) for each in _NEW_ITEM.split(printable(child.notes)) if each.strip()]
    # One agent's long list must not crowd out the others' notes.
    for item in filter(None, [*items[:_MOST_ITEMS], " / ".join(items[_MOST_ITEMS:])]):
        # The goal is one quoted word, and `--` keeps it from being an option.
        goal = one_line(harmless(found[1]), 500) if (found := _FOLLOW_UP.fullmatch(item)) else ""
        words = ["laneway", "add", slug, *["--"] * goal.startswith("-"), goal]
        if goal:
            yield Point((child.task.id,), "Proposes a follow-up:", command=shlex.join(words))
        else:
            yield Point((child.task.id,), item)


def _told(children: Iterable[Child]) -> Iterator[Point]:
    hearers: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for child in children:
        for exchange in child.told:
            hearers[exchange][child.task.id] = None
    for (question, note), task_ids in hearers.items():
        yield Point(
            tuple(task_ids), f"It asked: {one_line(question, 400)} — The answer: {note}" if question else note
        )


def _old_tests(editors: Sequence[Child]) -> Iterator[Point]:
    """Yield each edit that changed a result, and then all the others as one: most only add a test."""
    for child in (each for each in editors if each.old_tests_fail):
        text = "A check fails with these as they were, and that was accepted:"
        yield Point((child.task.id,), text, child.changed_tests)
    if others := [each for each in editors if not each.old_tests_fail]:
        paths = tuple(sorted({path for each in others for path in each.changed_tests}))
        yield Point(tuple(each.task.id for each in others), "No check fails with these as they were:", paths)


def _gaps(landed: Iterable[Child]) -> Iterator[Point]:
    texts = {
        (
            False,
            False,
        ): "Passed its checks. No check was seen to fail without the change, and nobody reviewed it.",
        (False, True): "Reviewed. No check was seen to fail without the change.",
        (True, False): "A check fails without the change. Nobody reviewed it.",
    }
    known = [child for child in landed if child.is_reviewed is not None]
    for evidence, text in texts.items():
        if task_ids := [
            each.task.id for each in known if (bool(each.proven_by), each.is_reviewed) == evidence
        ]:
            yield Point(tuple(task_ids), text)
