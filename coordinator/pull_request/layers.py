"""The batch's commits as the layers of a stack, and the text of each one's pull request."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from coordinator.github.pulls import MAX_TITLE
from coordinator.pull_request.body import Body
from coordinator.views import wording
from coordinator.views.attention import Topic
from coordinator.views.documents.markdown_text import code, paths, words
from coordinator.views.documents.report_data import ReportData, TaskSection
from integration_guard.events import ChildLanded, HeadAdopted
from lanes.git.repository import Repository
from lanes.templating import templates_in
from lanes.text import one_line, printable

_TEMPLATES = templates_in("coordinator.pull_request")
_TEMPLATES.filters |= {"code": code, "paths": paths, "words": words}


@dataclass(frozen=True)
class Layer:
    """What one pull request of a stack holds: a task's commit, or a run of people's commits."""

    name: str
    """The task's id. That of people's commits starts with `_`, as no task's does."""
    commit: str
    title: str
    section: TaskSection | None = None
    subjects: tuple[str, ...] = ()
    """Of people's commits."""
    checked_at: str | None = None
    """Inside a rollup, the layer on which the other tasks' checks ran."""


def layers_of(repository: Repository, data: ReportData) -> list[Layer]:
    """Return them from the bottom up."""
    state, layers = data.history.state, list[Layer]()
    sections = {section.id: section for section in data.sections}
    steps = [step for step in state.line if isinstance(step, ChildLanded | HeadAdopted)]
    for is_persons, group in groupby(steps, lambda step: isinstance(step, HeadAdopted)):
        run = list(group)
        if is_persons:
            below = layers[-1].commit if layers else state.base_head
            layers += _persons_layer(repository, below, run[-1].commit)
        landings = [step for step in run if isinstance(step, ChildLanded)]
        for place, step in enumerate(landings):
            section = sections.get(step.task_id)
            title = wording.title_of(section.state, data.facts.subjects) if section else step.task_id
            last = next((each for each in landings[place:] if not each.is_inside_rollup), step)
            layer = Layer(step.task_id, step.commit, one_line(title, MAX_TITLE), section)
            layers.append(layer if last is step else replace(layer, checked_at=last.task_id))
    return layers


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
            "section": layer.section,
            "below": links[names[place - 1]] if place else None,
            "above": links[names[place + 1]] if place + 1 < len(names) else None,
            "checked_at": links.get(layer.checked_at or ""),
            "topics": list(self._topics(layer.section)) if layer.section else [],
        }

        def report(limit: int) -> str:
            for rows in (200, 50, 10, 1):
                text = self.alert + printable(_TEMPLATES.get_template("layer.md").render(facts, rows=rows))
                if len(text.encode()) <= limit:
                    break
            return text

        closes = [self.closes[layer.name]] if layer.name in self.closes else []
        return Body.parse(old).around(report, closes, self.handled)

    def last_body(self, name: str, old: str) -> str:
        """Return `old` with the reason why its pull request is closed."""
        child = self.data.history.state.children.get(name)
        why = "The base has this change already." if child and child.is_found else "It has left the batch."
        return Body.parse(old).around(lambda _: f"Closed by `laneway pr`. {why}", (), self.handled) or old

    def _topics(self, section: TaskSection) -> Iterator[Topic]:
        """A point is about tasks, or about a file."""
        task = section.state.task
        own = {task.id, task.intent.planned_id, *(file.path for file in section.files)}
        for topic in self.data.topics:
            if points := [point for point in topic.points if not own.isdisjoint(point.about)]:
                yield Topic(topic.heading, points)
