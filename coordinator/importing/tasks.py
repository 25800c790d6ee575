"""Writing a unit as a task that a person would like to read: its id, goal, scope and checks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from coordinator.fields import MAX_SCOPE_ENTRIES, MAX_TEXT
from coordinator.importing.kinds import Kind, is_one_task, plain_title
from coordinator.importing.mentions import PathFinder, commands, details_of, runs_tests
from coordinator.importing.units import Unit, Units, phase_of, root_of
from coordinator.readers.places import id_part
from integration_guard.task_list import Item
from kernel.policy import Policy
from kernel.scope import Scope
from lanes.text import one_line

EVERYTHING = "**"
_PURPOSE = re.compile(r"\*\*(Goal|Purpose|Independent Test|目标|目的)\W{2,5}\w.*")
_FILLERS = frozenset("a an and at for in of on the to with".split())  # noqa: SIM905
_VERBS = ("add", "build", "create", "develop", "implement", "write")
_MOST_COMMANDS = 10


@dataclass
class ImportedTask:
    id: str
    goal: str
    scope: list[str]
    checks: list[str]
    """Those that the person gave, or that `init` finds."""
    named_checks: dict[str, str]
    """Commands from the list's text, each with the words that say so."""
    ticks: list[str]
    for_a_person: str | None
    prove: bool
    allow_empty: bool
    blocked_by: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TaskWriter:
    units: Units
    finder: PathFinder
    list_path: str
    documents: Sequence[str]
    """The specifications beside the list."""
    checks: Sequence[str]
    rules: Policy
    can_grow: bool
    told: set[Item] = field(default_factory=set)
    """The items whose text is in a goal already. A parent's is in that of its first step."""

    def task(self, unit: Unit, steps: list[Item]) -> ImportedTask:
        """`steps` are those of `unit` that no other task has."""
        family = list(dict.fromkeys(each for step in steps for each in (*step.ancestors, step)))
        shown = [each for each in family if each not in self.told]
        self.told.update(shown)
        kinds = {self.units.kinds[step] for step in steps}
        named = {} if unit.for_a_person else self._named_checks(shown)
        label, headline, titled = self._headline(unit, steps)
        return ImportedTask(
            id=_task_id(label, headline),
            goal=self._goal(headline, shown, family, is_first_item=titled is shown[0]),
            scope=self._scope(shown, family, is_manual=bool(unit.for_a_person)),
            checks=[] if any(map(runs_tests, named)) else list(self.checks),
            named_checks=named,
            ticks=[each.name for each in family if each.is_open],
            for_a_person=unit.for_a_person,
            prove=Kind.WORK in kinds or bool(unit.for_a_person),
            allow_empty=kinds == {Kind.CHECK} and not unit.for_a_person,
        )

    def _headline(self, unit: Unit, steps: list[Item]) -> tuple[str, str, Item | None]:
        """A number, the goal's first line, and the item whose title that is."""
        kinds, unit_of = self.units.kinds, self.units.unit_of
        main = [step for step in steps if kinds[step] in (Kind.WORK, Kind.CHORE) and not unit.for_a_person]
        main = main or steps

        def is_alone_in(items: Iterable[Item]) -> bool:
            others = (unit_of[each] for each in items if each in unit_of)
            return all(each is unit or (each.for_a_person and not unit.for_a_person) for each in others)

        lines = [[*step.ancestors, step] for step in main]
        common = [each for each in lines[0] if all(each in line for line in lines)]
        whole = [each for each in common if each.is_open and is_alone_in(each.descendants)]
        if whole or (common and is_alone_in(common[-1].descendants)):
            item = whole[0] if whole else common[-1]
            if len(steps) == 1 and not all(each.is_open for each in item.descendants):
                item = steps[0]  # It is what is left of something larger.
            return item.id or root_of(item).id, item.title, item
        heading = phase_of(main[0].section)
        if is_one_task(main[0].section) and main[0].section is main[-1].section:
            heading = main[0].section
        elif main[-1].section not in (heading, main[0].section) or not heading.level:
            heading = next(
                (each for each in main[0].section.path[::-1] if each in main[-1].section.path), heading
            )
        if common or (heading.level < 2 and not is_one_task(heading)):
            return main[0].id, f"{one_line(main[0].title, 120)} (and {len(steps) - 1} more)", None
        title, first, last = plain_title(heading.title), steps[0].id, steps[-1].id
        label = re.findall(r"\d+(?:\.\d+)*|$", heading.title[:12])[0]
        if unit.for_a_person:
            title = f"By hand: {title}"
        elif not is_alone_in(each for each in unit_of if heading in each.section.path):
            title += f" ({first} to {last})" if first and last else f" (from {one_line(main[0].title, 40)})"
            label = first or label
        return first if first.startswith("T") else label, title, None

    def _goal(self, headline: str, shown: list[Item], family: list[Item], *, is_first_item: bool) -> str:
        first, rest = (shown[0], shown[1:]) if is_first_item else (None, shown)
        lines = [headline, "", *(details_of(first) if first else ()), ""]
        for item in rest:
            margin = "  " * sum(each in rest for each in item.ancestors)
            lines += [f"{margin}- {item.line}", *(f"{margin}  {line}" for line in details_of(item))]
        if is_one_task(section := shown[0].section):
            lines += ["", *section.prose]
        body = re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, lines))).strip()
        context = "\n".join(self._context(family))
        if len(body) > (room := MAX_TEXT - len(context) - 100):
            body = f"{body[:room]}\n(The rest is in the list.)"
        return f"{body}\n\n{context}"

    def _context(self, family: list[Item]) -> Iterator[str]:
        roots = list(dict.fromkeys(map(root_of, family)))
        phase = phase_of(roots[-1].section)
        is_part = any(each.is_open and each not in family for root in roots for each in root.descendants)
        where = f', under "{one_line(plain_title(phase.title))}"' if phase.level > 1 else ""
        yield f"This is from `{self.list_path}`{where}."
        if is_part:
            whole = f"item {roots[0].id}" if roots[0].id else "a larger item"
            yield f"It is a part of {whole}, on which the list says more. Other tasks do the other parts."
        if family[-1].children:
            yield "The list has all of its parts as done. Confirm that, and add only what is missing."
        if phase.level > 1 and not is_one_task(phase):
            purposes = filter(_PURPOSE.fullmatch, phase.prose)
            yield from (f"That section's {one_line(each.replace('**', ''), 500)}" for each in purposes)
        if any(each in self.units.test_first for each in family):
            yield "Write the tests first. They must pass by the end of this task."
        if self.documents:
            yield f"Read first: {', '.join(f'`{each}`' for each in self.documents)}."

    def _scope(self, shown: list[Item], family: list[Item], *, is_manual: bool) -> list[str]:
        own, inherited = (
            [path for item in each for path in self.finder.paths(item)] for each in (shown, family)
        )
        named = dict.fromkeys(own or inherited)
        paths = [path for path in named if not self.rules.is_forbidden(path.rstrip("/"))]
        folders = [path for path in paths if path.endswith("/")]
        paths = [path for path in paths if not Scope(each for each in folders if each != path).covers(path)]
        return paths[:MAX_SCOPE_ENTRIES] or ([] if self.can_grow or is_manual else [EVERYTHING])

    def _named_checks(self, items: list[Item]) -> dict[str, str]:
        # A list says `pytest`, where a lane has it only inside the project's environment.
        runner = next((each[: each.index(" pytest") + 1] for each in self.checks if " pytest" in each), "")
        runner = runner if re.fullmatch(r"[\w ./-]*", runner) else ""
        found: dict[str, str] = {}
        for item in items:
            for command in commands(item):
                source = item.id or f'"{one_line(item.title, 40)}"'
                words = f"This command was taken from the text of item {source} of the list."
                found.setdefault(runner + command if command.startswith("pytest") else command, words)
        return {key: words for key, words in list(found.items())[:_MOST_COMMANDS] if key not in self.checks}


def _task_id(label: str, headline: str) -> str:
    # Of a path, the file's stem says the most.
    text = re.sub(r"(?:[\w.-]+/)*([\w-]+)\.[a-z]{1,4}\b| \([^()]*\)$", r"\1", headline[:300], flags=re.ASCII)
    words = [word for word in re.split(r"[-._]+", id_part(text).lower()) if word and word not in _FILLERS]
    words = words[1:] if words[1:] and words[0] in _VERBS else words
    number = re.sub(r"\.+", ".", id_part(label).lower())[:20]
    if not words:
        return f"item-{number}".rstrip("-.")
    return "-".join(filter(None, (number, *words[:4])))[:60].rstrip("-")
