"""The batch's commits as the layers of a stack, and the text of each one's pull request."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from coordinator.github.pulls import MAX_TITLE
from coordinator.pull_request.body import Body
from coordinator.views import wording
from coordinator.views.attention import Topic
from coordinator.views.documents.markdown_text import code, paths, words
from coordinator.views.documents.report_data import ReportData, TaskSection
from integration_guard.events import HeadAdopted, TaskLanded
from lanes.git.repository import Repository
from lanes.templating import templates_in
from lanes.text import one_line, printable

_TEMPLATES = templates_in("coordinator.pull_request")
_TEMPLATES.filters |= {"code": code, "paths": paths, "words": words}


@dataclass(frozen=True)
class Layer:
    """What one pull request of a stack holds: a task's commit, a rollup, or a run of people's commits.

    It ends at a commit that has passed all its checks, so that it can be merged alone.
    """

    name: str
    """The task's id. The other kinds' names start with `_`, as no task's does."""
    commit: str
    title: str
    sections: tuple[TaskSection, ...] = ()
    subjects: tuple[str, ...] = ()
    """Of people's commits."""


def layers_of(repository: Repository, data: ReportData) -> list[Layer]:
    """Return them from the bottom up."""
    state, layers = data.history.state, list[Layer]()
    steps = [step for step in state.line if isinstance(step, TaskLanded | HeadAdopted)]
    for is_persons, group in groupby(steps, lambda step: isinstance(step, HeadAdopted)):
        run, together = list(group), list[TaskLanded]()
        if is_persons:
            below = layers[-1].commit if layers else state.base_head
            layers += _persons_layer(repository, below, run[-1].commit)
        for step in (step for step in run if isinstance(step, TaskLanded)):
            together.append(step)
            if not step.is_inside_rollup or step is run[-1]:
                layers.append(_tasks_layer(data, together))
                together = []
    return layers


def _tasks_layer(data: ReportData, landings: Sequence[TaskLanded]) -> Layer:
    first, *others = task_ids = [step.task_id for step in landings]
    sections = tuple(section for section in data.sections if section.id in task_ids)
    title = wording.title_of(sections[0].state, data.facts.subjects) if sections else first
    more = f" (and {len(others)} more)" if others else ""
    name = f"_rollup-{first}" if others else first
    return Layer(name, landings[-1].commit, one_line(title, MAX_TITLE - len(more)) + more, sections)


def _persons_layer(repository: Repository, below: str, commit: str) -> Iterator[Layer]:
    """Only the last commit of such a run was checked, so they stay together."""
    options = ("-z", "--first-parent", "--reverse", "--no-show-signature", "--format=%at %ae %s")
    if lines := repository.git.fields("log", *options, commit, f"^{below}", "--"):
        # A rebuild keeps the date, the author and the subject, so the pull request outlives it.
        name = hashlib.sha256(lines[0].encode(errors="replace")).hexdigest()[:8]
        subjects = tuple(line.split(" ", 2)[2] for line in lines)
        yield Layer(f"_commits-{name}", commit, one_line(subjects[0], MAX_TITLE) or name, subjects=subjects)


@dataclass(frozen=True)
class Descriptions:
    """Writes the bodies of a stack's pull requests."""

    data: ReportData
    alert: str
    closes: Mapping[str, str]
    """By task, the line that closes its issue."""
    handled: Collection[str]

    def body(self, layer: Layer, old: str, links: Mapping[str, str]) -> str | None:
        """Return `old` with the layer's report, or None if people's text leaves no room.

        `links` has the layers that are not merged yet, from the bottom up, each with a link or its branch.
        """
        names = list(links)
        place = names.index(layer.name)
        facts = {
            "data": self.data,
            "layer": layer,
            "below": links[names[place - 1]] if place else None,
            "above": links[names[place + 1]] if place + 1 < len(names) else None,
            "topics": {section.id: list(self._topics(section)) for section in layer.sections},
        }

        def report(limit: int) -> str:
            for rows in (200, 50, 10, 1):
                text = self.alert + printable(_TEMPLATES.get_template("layer.md").render(facts, rows=rows))
                if len(text.encode()) <= limit:
                    break
            return text

        closes = [self.closes[section.id] for section in layer.sections if section.id in self.closes]
        return Body.parse(old).around(report, closes, self.handled)

    def last_body(self, name: str, old: str) -> str:
        """Return `old` with the reason why its pull request is closed."""
        task = self.data.history.state.tasks.get(name)
        why = "The base has this change already." if task and task.is_found else "It has left the stack."
        return Body.parse(old).around(lambda _: f"Closed by `laneway pr`. {why}", (), self.handled) or old

    def _topics(self, section: TaskSection) -> Iterator[Topic]:
        """A point is about tasks, or about a file."""
        own = {section.id, *(file.path for file in section.files)}
        for topic in self.data.topics:
            if points := [point for point in topic.points if not own.isdisjoint(point.about)]:
                yield Topic(topic.heading, points)
