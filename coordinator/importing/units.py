"""Cutting a list into units that can each pass alone, in the list's own order. Pure.

A *step* is an open item with nothing open beneath it. Each step is in one unit.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from coordinator.importing.graph import AcyclicGraph
from coordinator.importing.kinds import (
    BY_HAND,
    OPTIONAL,
    Kind,
    is_a_trial,
    kind_of,
    kind_of_task,
    lists_criteria,
    only_commits,
    says_criteria,
    why_for_a_person,
)
from coordinator.importing.mentions import PathFinder, commands, declared_files, details_of
from coordinator.importing.source import Source
from coordinator.importing.stated_order import StatedOrder, is_under_task_heading, story_of
from coordinator.importing.tests_first import passing_items
from integration_guard.task_list import Form, Item, Section

_MOST_WORK = 8
"""For one unit, in steps of one line."""
_CHARACTERS_OF_A_STEP = 150
_PRIORITIES = {"critical": 0, "high": 1, "low": 3}
_NUMBERED = re.compile(
    r"\W*(?:(?i:phase|step|task|stage|part|milestone|user story|阶段|フェーズ) ?(?:\d|[A-Z]\b)"
    r"|(?:[^\W\d]+ ?)?\d+(?:\.\d+)*(?:[.):] | [\u2013\u2014-] )|[^\W\d]+ \d+$|\d+\.\d+ )"
)
_IS_CRITERION = "it is a condition for the whole list, and no piece of work"


@dataclass(eq=False)
class Unit:
    steps: list[Item]
    for_a_person: str | None = None
    """Why no agent should be given it."""


def root_of(item: Item) -> Item:
    return root_of(item.parent) if item.parent else item


def rank_of(step: Item) -> int:
    return _PRIORITIES.get(str(root_of(step).fields.get("priority")), 2)


def phase_of(section: Section) -> Section:
    """The outermost numbered heading above a section."""
    return next((other for other in section.path if _is_numbered(other)), section)


def _is_numbered(section: Section) -> bool:
    return bool(_NUMBERED.match(section.title))


class Units:
    def __init__(self, source: Source, finder: PathFinder) -> None:
        items, self._is_ordered = source.items, source.is_ordered
        self._places = {item: index for index, item in enumerate(items)}
        self._finder = finder
        self._stated = StatedOrder(items, source.sections)
        self._phases = {item: phase_of(root_of(item).section) for item in items}
        ends = [item for item in items if not any(descendant.is_open for descendant in item.descendants)]
        self.kinds = {item: kind_of(item, finder.paths(item)) for item in ends}
        self._numbered = {item.section for item in items if item.id}
        roots = [item for item in items if not item.parent]
        self._has_ids = sum(bool(item.id) for item in roots) > 1 or any(map(is_under_task_heading, roots))
        self._has_work = not all(lists_criteria(item.section) for item in roots)
        reasons = {item: why for item in ends if item.is_open and (why := self._why_for_a_person(item))}
        for before, step in pairwise(ends):
            # "Test it on a phone. Test it offline." are one session.
            is_sibling = (before.section, before.parent) == (step.section, step.parent)
            follows = reasons.get(before) is BY_HAND and is_sibling and step.is_open
            if follows and is_a_trial(step) and not (finder.paths(step) or any(commands(step))):
                reasons.setdefault(step, BY_HAND)
        self.left_to_a_person: dict[Item, str] = {}
        """The steps under a task's heading that its agent is not to do, and why."""
        for heading in (item for item in roots if item.form is Form.HEADING and item.is_open):
            self._judge_whole(heading, reasons)
        reasons = {step: reasons[step] for step in ends if step in reasons}
        loose = [item for item in ends if item not in reasons and not is_under_task_heading(item)]
        self.test_first = passing_items(loose, self.kinds, self._phases)
        steps = [
            item for item in ends if item.is_open and item not in reasons and item not in self.test_first
        ]

        self._waits: dict[Unit, list[Unit]] = {}
        """What the list's layout implies."""
        if waves := self._stated.waves():
            self._cut_by_waves(steps, waves)
        else:
            self._cut_by_phases(steps)
        self._set_apart(reasons)
        self.unit_of = {step: unit for unit in self._waits for step in unit.steps}
        for test, needed in self.test_first.items():
            self.unit_of[needed[-1]].steps.append(test)
            self.unit_of[test] = self.unit_of[needed[-1]]
        for unit in self._waits:
            unit.steps.sort(key=self._places.__getitem__)
        self.units = sorted(self._waits, key=lambda unit: self._places[unit.steps[0]])
        self.graph = AcyclicGraph(self.units)
        self.cycles: list[tuple[Item, Item]] = []
        """Dependencies that Taskmaster's list states, and that cannot hold."""
        self._link()

    def _why_for_a_person(self, step: Item) -> str | None:
        is_criterion = (
            (self._has_ids or (self._has_work and says_criteria(step.section)))
            and step.section not in self._numbered
            and lists_criteria(step.section)
            and not (step.fields or is_under_task_heading(step))
        )
        return _IS_CRITERION if is_criterion else why_for_a_person(step)

    def _judge_whole(self, heading: Item, reasons: dict[Item, str]) -> None:
        """Give the steps under a task's heading one kind, and give all of them to a person or none."""
        steps = [item for item in (heading, *heading.descendants) if item.is_open and item in self.kinds]
        work = [step for step in steps if not only_commits(step)] or steps
        if not work:
            return
        if all(step in reasons for step in work):
            reasons |= dict.fromkeys(steps, reasons[work[0]])
        else:
            theirs = {step: reasons.pop(step) for step in steps if step in reasons}
            self.left_to_a_person |= {step: why for step, why in theirs.items() if step in work}
        paths = self._finder.paths(heading)
        kind = kind_of_task(heading, paths)
        kinds = {self.kinds[step] for step in work if step not in self.left_to_a_person}
        if kinds == {Kind.CHECK} or (declared_files(heading) is not None and not paths):
            kind = Kind.CHECK
        self.kinds |= dict.fromkeys(steps, kind)

    def _add(self, steps: Iterable[Item], waits: Iterable[Unit], why: str | None = None) -> Unit:
        blockers = list(waits)
        self._waits[unit := Unit(list(steps), why)] = blockers
        return unit

    def _cut_by_waves(self, steps: Sequence[Item], waves: dict[Item, int]) -> None:
        def named(step: Item) -> Item:
            return next((item for item in (step, *reversed(step.ancestors)) if item in waves), step)

        groups = {item: list(group) for item, group in groupby(steps, named)}
        for _, wave in groupby(sorted(waves.keys() & groups, key=waves.__getitem__), waves.get):
            earlier = list(self._waits)
            for item in wave:
                self._add(groups[item], earlier)
        for item in (item for item in groups if item not in waves):  # Checkpoints, as a rule.
            self._add(groups[item], self._before(item, self._waits))

    def _cut_by_phases(self, steps: Sequence[Item]) -> None:
        for phase, group in groupby(steps, self._phases.__getitem__):
            members = list(group)
            stage, is_first = self._before_phase(members[0]), True
            for runs in self._stages(members):
                is_ordered = self._is_ordered or root_of(runs[0][0]).is_numbered or _is_numbered(phase)
                if not is_ordered or runs[0][0].fields:
                    self._chain(runs[0], [])
                elif len(runs) == len(stage) == 1 and not is_first and all(map(self._is_checkpoint, runs[0])):
                    stage[0].steps += runs[0]
                else:
                    stage, is_first = [unit for run in runs for unit in self._chain(run, stage)], False

    def _is_checkpoint(self, step: Item) -> bool:
        return self.kinds[step] is Kind.CHECK and not (step.children or is_under_task_heading(step))

    def _before_phase(self, step: Item) -> list[Unit]:
        """User stories wait for the other phases before them, but not for each other."""
        story = story_of(step)
        earlier = (unit for unit in self._before(step, self._waits) if not unit.for_a_person)
        return [unit for unit in earlier if not story or story_of(unit.steps[0]) in (None, story)]

    def _before(self, step: Item, units: Iterable[Unit]) -> list[Unit]:
        return [unit for unit in units if self._places[unit.steps[0]] < self._places[step]]

    def _stages(self, steps: Sequence[Item]) -> Iterator[list[list[Item]]]:
        """One stage follows another. The runs of steps in a stage can be done side by side."""
        tiny: list[Item] = []
        for (_, is_parallel), group in groupby(
            steps, lambda step: (root_of(step).section, "[P]" in root_of(step).line)
        ):
            runs = [list(run) for _, run in groupby(group, self._file_of if is_parallel else root_of)]
            for stage in [runs] if is_parallel else ([run] for run in runs):
                joins = len(stage) == 1 and self._is_tiny(stage[0][0])
                if tiny and not (joins and tiny[0].section is stage[0][0].section):
                    yield [tiny]
                    tiny = []
                if joins:
                    tiny += stage[0]
                else:
                    yield stage
        if tiny:
            yield [tiny]

    def _file_of(self, step: Item) -> object:
        """Steps in one and the same file gain nothing by being marked parallel."""
        paths = self._finder.paths(step)
        return paths[0] if len(paths) == 1 and self._is_tiny(step) and paths[0][-1] != "/" else root_of(step)

    def _is_tiny(self, step: Item) -> bool:
        """Whether the list means it as one step among others, and not as a task."""
        if step.parent or step.form is not Form.BOX:
            return False
        if step.id:
            return step.id.startswith("T") or ("." in step.id and not step.details)
        return _is_numbered(self._phases[step])

    def _chain(self, run: list[Item], waits: list[Unit]) -> list[Unit]:
        """Adds the units for a run of steps, each after the one before, and returns the last."""
        if is_under_task_heading(run[0]):
            return [self._add(run, waits)]
        needs = [(step, item) for step in run if step.fields for item in self._stated.needed_by(step)]
        is_stated = any(step.parent and item.parent is step.parent for step, item in needs)
        looks_ahead = any(item in run and self._places[item] > self._places[step] for step, item in needs)
        for steps in ([step] for step in run) if looks_ahead else self._packs(run):
            waits = [self._add(steps, [] if is_stated else waits)]
        return waits

    def _packs(self, run: list[Item]) -> Iterator[list[Item]]:
        """Parts of about equal size. Tests and checks stay with the work before them."""

        def size(step: Item) -> float:
            if self.kinds[step] in (Kind.TEST, Kind.CHECK):
                return 0
            one = 1 if step.id or not step.parent else 0.5
            return one + sum(map(len, details_of(step))) / _CHARACTERS_OF_A_STEP

        total = sum(map(size, run))
        share = total / max(math.ceil(total / _MOST_WORK), 1)
        pack: list[Item] = []
        for _, group in groupby(run, lambda step: [*step.ancestors, step][:2]):
            steps = list(group)
            have, more = sum(map(size, pack)), sum(map(size, steps))
            if have and more and have + more / 2 > share:
                yield pack
                pack = []
            pack += steps
        yield pack

    def _set_apart(self, reasons: dict[Item, str]) -> None:
        """A person's steps come after the work before them, and the agents' work does not wait for them."""
        groups: dict[object, list[Item]] = defaultdict(list)
        for step, why in reasons.items():
            own: object = self._phases[step] if self._is_tiny(step) else root_of(step)
            if why is OPTIONAL and not is_under_task_heading(step):
                own = (step.section, root_of(step).id.partition(".")[0] or root_of(step))
            groups[why if why is _IS_CRITERION else own].append(step)
        for_agents = list(self._waits)
        for key, steps in groups.items():
            waits = for_agents if key is _IS_CRITERION else self._before_phase(steps[-1])
            if steps[0].fields:
                waits = [unit for unit in waits if root_of(unit.steps[0]) is key]
            self._add(steps, waits, reasons[steps[0]])

    def _link(self) -> None:
        finder = self._finder
        in_place = self.unit_of.keys() - self.test_first.keys()

        def units(items: Iterable[Item]) -> list[Unit]:
            steps = (other for item in items for other in (item, *item.descendants))
            return list(dict.fromkeys(self.unit_of[item] for item in steps if item in in_place))

        for unit, waits in self._waits.items():
            self.graph.link(unit, waits)
        for items, needed in filter(all, self._stated.needs()):
            # To need a story or a range of items is to need its work, not what a person then tries by hand.
            is_exact = len(needed) == 1 or items[0].fields
            blockers = [unit for unit in units(needed) if is_exact or not unit.for_a_person]
            for unit in units(items):
                refused = self.graph.link(unit, blockers)
                self.cycles += [(items[0], unit.steps[0]) for unit in refused if items[0].fields]
        for needed in self.test_first.values():
            self.graph.link(self.unit_of[needed[-1]], units(needed))
        creators: dict[str, Unit] = {}
        for unit in (unit for unit in self.units if not unit.for_a_person):
            paths = (path for step in unit.steps for path in finder.paths(step) if finder.is_new_file(path))
            self.graph.link(unit, [creators.setdefault(path, unit) for path in paths])
