"""A prepared run as text: all that a person authorizes, and what to expect of it.

Every task is there in full. The overview has a bounded length, and comes last to stay on the screen.
"""

import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import reduce
from itertools import islice

from coordinator.plan import MAX_PARALLEL, Plan, Task, Template
from coordinator.plan_graph import Clash
from coordinator.preparation.changed_settings import changed_settings
from coordinator.preparation.hosts import describe_reviewer
from coordinator.preparation.prepared_run import PreparedRun
from coordinator.readers.settings import flag_of
from coordinator.settings import BUDGETS, JOINED
from coordinator.views.forecast import Forecast, TaskForecast, forecast_of
from coordinator.views.graph_layout import Graph
from coordinator.views.styles import Line, Styled, Tone, paragraphs
from coordinator.views.wording import count
from kernel.intent import DEFAULT_TIMEOUT, Acceptance, Risk
from lanes.processes.confinement.rules import CannotConfine
from lanes.text import listed

_WIDTH = 79
_LABEL_WIDTH = 7
_TREE_LINES = 30
_TREE_DEPTH = 10
_ROUNDS = 12
_WARNINGS = 20
_UNORDERED = (
    *("guard_checks", "final_checks", "shared_paths", "union_paths", "grow_into", "protect", "prove"),
    *("setup_inputs", "copy", "keep", *JOINED),
)
_RISKS = {
    Risk.ROUTINE: Styled("routine", Tone.FAINT),
    Risk.MATERIAL: Styled("material: is reviewed", Tone.WARNING),
    Risk.CRITICAL: Styled("critical: waits for `laneway approve`, and is reviewed", Tone.BAD),
}
_MANUAL = Styled("manual: waits for a person, and no agent is given it", Tone.WARNING)


def plan_text(prepared: PreparedRun, *, colour: bool = False) -> str:
    """Blocking."""
    forecast = forecast_of(prepared)
    sections: list[Iterable[Line]] = [
        [[Styled(forecast.initiative, Tone.STRONG), f": {_visible(forecast.title)}"]],
        [_heading("Context", ": for every task"), *_field("", forecast.context)] if forecast.context else [],
        *_tasks(prepared.plan, forecast, prepared.plan.by_id.keys()),
        _dependencies(Graph(prepared.plan.as_written())),
        _rounds(forecast),
        _bottlenecks(forecast),
        _meetings(forecast),
        _strictness(prepared, forecast),
        _warnings(forecast),
        _terms(forecast, prepared.layout.branch),
    ]
    return paragraphs(sections, colour=colour)


def changes_text(prepared: PreparedRun, *, colour: bool = False) -> str | None:
    """Return what differs from the last authorization, or None if that is not known. Blocking."""
    settings, plan = changed_settings(prepared), prepared.plan
    if settings is None or prepared.recorded is None:
        return None
    old, forecast = prepared.recorded.plan, forecast_of(prepared)
    edited = {
        task.id
        for task in plan.tasks
        if task.id not in old.by_id or replace(old.by_id[task.id], issue=task.issue) != task
    }
    removed = [name for name in old.by_id if name not in plan.by_id]
    is_reordered = [n for n in old.by_id if n in plan.by_id] != [n for n in plan.by_id if n in old.by_id]
    sections: list[Iterable[Line]] = [
        [[Styled(plan.slug, Tone.STRONG), ": what has changed since it was authorized"]],
        [_heading("Context"), *_field("", plan.context or "(none)")] if plan.context != old.context else [],
        *_tasks(plan, forecast, edited),
        [_heading("Removed"), *_field("", _folded(", ".join(removed)))] if removed else [],
        [["The tasks are in another order."]] if is_reordered else [],
        *(_setting(key, *values) for key, values in settings.items()),
        _warnings(forecast),
        [
            [f"Unchanged: {count(len(plan.tasks) - len(edited), 'task')}. See `laneway plan`."],
            *_field("digest", forecast.plan_digest),
        ],
    ]
    return paragraphs(sections, colour=colour)


def _setting(key: str, old: object, new: object) -> Iterator[Line]:
    def text(value: object) -> str:
        if isinstance(value, str):
            return value
        return "(none)" if value is None else json.dumps(value, ensure_ascii=False)

    yield _heading(key)
    entries = [("was", old), ("now", new)]
    if key in _UNORDERED and isinstance(old, list) and isinstance(new, list):
        lost, gained = (
            [entry for entry in one if entry not in other] for one, other in ((old, new), (new, old))
        )
        entries = [*(("lost", entry) for entry in lost), *(("gained", entry) for entry in gained)] or entries
    for label, value in entries:
        yield from _field(label, text(value))


def _heading(title: str, note: str = "") -> Line:
    return [Styled(title, Tone.STRONG), Styled(note, Tone.FAINT)] if note else [Styled(title, Tone.STRONG)]


def _visible(text: str) -> str:
    """Escape what a terminal would hide or obey. To drop it would hide a part of a command."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _field(label: str, text: str, width: int = _LABEL_WIDTH) -> Iterator[Line]:
    """Further lines of `text` are marked, so that none can pass for a field of its own."""
    for number, line in enumerate(text.rstrip("\n").split("\n")):
        margin = f"  {'│':>{width - 1}} " if number else f"  {label:{width}}"
        yield [Styled(margin, Tone.FAINT), _visible(line)]


def _folded(text: str) -> str:
    width = _WIDTH - _LABEL_WIDTH - 2
    if len(text) <= width:
        return text
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.split("\n")))


def _tasks(plan: Plan, forecast: Forecast, shown: Set[str]) -> Iterator[Iterable[Line]]:
    """Yield a section for each of the tasks `shown`. Those of one template share a section."""
    expected = {task.task_id: task for task in forecast.children}
    templates = {template.written.id: template for template in plan.templates}
    for task in plan.as_written():
        template = templates.get(task.id)
        if not shown.isdisjoint(template.task_ids if template else [task.id]):
            yield _template(template, expected) if template else _task(task, expected[task.id])


def _task(task: Task, expected: TaskForecast) -> Iterator[Line]:
    tone = Tone.GOOD if expected.standing == "landed" else Tone.WARNING
    standing = [Styled(f"  {expected.standing}", tone)] if expected.standing else []
    kind = _MANUAL if task.intent.manual else _RISKS[expected.risk]
    yield [Styled(task.id, Tone.STRONG), "  ", kind, *standing]
    yield from _text_of(task)
    yield from _overlaps("after", expected.clashes, expected.clash_count)
    yield from _overlaps("meets", expected.meets, expected.meet_count)


def _template(template: Template, expected: Mapping[str, TaskForecast]) -> Iterator[Line]:
    tasks = [expected[name] for name in template.task_ids]
    risk = reduce(Risk.at_least, (task.risk for task in tasks))
    standings = Counter(task.standing for task in tasks if task.standing)
    progress = "".join(f"  {number:,} {standing}" for standing, number in standings.items())
    head = Styled(template.written.id, Tone.STRONG)
    yield [head, f"  {count(len(tasks), 'task')}  ", _RISKS[risk], Styled(progress, Tone.WARNING)]
    having = f", if it has {template.matching}" if template.matching else ""
    yield from _field("each", f"file of {', '.join(template.for_each)}{having}")
    yield from _field("files", _some(list(template.paths), _WIDTH - _LABEL_WIDTH - 2))
    yield from _text_of(template.written)
    if waiting := sum(bool(task.clashes) for task in tasks):
        yield from _field("after", f"{waiting:,} of them wait for a task whose scope overlaps their own")


def _text_of(task: Task) -> Iterator[Line]:
    yield from _field("goal", _folded(task.intent.goal))
    none = "none" if task.intent.manual else "none: it relies on grow_into"
    yield from _field("scope", _folded(", ".join(task.intent.scope)) or none)
    for item in task.intent.acceptance:
        yield from _check(item)
    agent = {"host": task.host, "model": task.model, "effort": task.effort}
    notes = [f"{key} {value}" for key, value in agent.items() if value]
    notes += ["may land with no change"] if task.intent.allow_empty else []
    notes += [] if task.intent.prove or task.intent.manual else ["needs no proof (prove = false)"]
    notes += [] if task.intent.grow else ["is held to its scope (grow = false)"]
    notes += [f"retires the checks of {', '.join(task.intent.supersedes)}"] if task.intent.supersedes else []
    if notes:
        yield from _field("also", _folded("; ".join(notes)))
    if task.intent.subject:
        yield from _field("commit", task.intent.subject)
    if ticks := task.intent.ticks:
        yield from _field("ticks", f"{count(len(ticks.items), 'item')} in {ticks.path}")
    if task.blocked_by:
        yield from _field("needs", _folded(", ".join(task.blocked_by)))


def _overlaps(label: str, named: Sequence[Clash], total: int) -> Iterator[Line]:
    for clash in named:
        yield from _field(label, str(clash))
    if more := total - len(named):
        yield from _field(label, f"{more:,} more whose scopes overlap its own")


def _check(item: Acceptance) -> Iterator[Line]:
    descriptor = item.descriptor
    if descriptor.prepare:
        yield from _field("first", str(descriptor.prepare))
    yield from _field("check", str(descriptor))
    if item.assertion:
        yield from _field("shows", _folded(item.assertion))
    timeout, writable = descriptor.command.timeout, descriptor.writable_paths
    limits = [f"{timeout:g} s"] if timeout != DEFAULT_TIMEOUT else []
    limits += [f"{descriptor.cpus:g} CPUs"] if descriptor.cpus else []
    limits += [f"{descriptor.memory_mb} MB"] if descriptor.memory_mb else []
    limits += [f"the inputs {', '.join(descriptor.inputs)}"] if descriptor.inputs else []
    limits += [f"a sandbox that can write {', '.join(writable)}"] if writable else []
    if limits:
        yield from _field("within", "; ".join(limits))


def _dependencies(graph: Graph) -> Iterator[Line]:
    if not graph.roots:
        return
    yield _heading("Dependencies")
    yield from islice(_tree(graph), _TREE_LINES)
    if (more := len(graph.depths) - len(graph.loose) - _TREE_LINES) > 0:
        yield [Styled(f"  and {more:,} more: --mermaid draws them all", Tone.FAINT)]
    if graph.loose:
        yield [Styled("  on their own: ", Tone.FAINT), _some(graph.loose, _WIDTH - 16)]


def _tree(graph: Graph) -> Iterator[Line]:
    indents: dict[str, str] = {}
    for task_id in (member for root in graph.roots for member in graph.walk(root)):
        parent, branch = graph.parents.get(task_id), ""
        indents[task_id], needs = "", list(graph.blockers[task_id])
        if parent and len(indents[parent]) < 3 * _TREE_DEPTH:
            is_last = graph.beneath[parent][-1] == task_id
            branch = indents[parent] + ("└─ " if is_last else "├─ ")
            indents[task_id] = indents[parent] + ("   " if is_last else "│  ")
            needs.remove(parent)
        note = f"  {'also ' if branch else ''}needs {listed(needs, 3)}" if needs else ""
        yield ["  ", Styled(branch, Tone.FAINT), task_id, Styled(note, Tone.FAINT)]


def _some(task_ids: list[str], width: int) -> str:
    """As many of `task_ids` as fit in `width`."""
    limits = range(min(len(task_ids), 20), 0, -1)
    return next((text for n in limits if len(text := listed(task_ids, n)) <= width), listed(task_ids, 1))


def _rounds(forecast: Forecast) -> Iterator[Line]:
    yield _heading("What can run together", ", if all tasks took equally long")
    for number, task_ids in enumerate(forecast.rounds[:_ROUNDS], 1):
        yield [Styled(f"  {number:>2}  ", Tone.FAINT), _some(list(task_ids), _WIDTH - 6)]
    if (more := len(forecast.rounds) - _ROUNDS) > 0:
        yield [Styled(f"  and {count(more, 'more round')}", Tone.FAINT)]
    expected, tasks = forecast.parallelism, len(forecast.children)

    def pace(slots: int, rounds: int) -> str:
        average = tasks / rounds
        return f"--max-parallel {slots}: {count(rounds, 'round')}, {average:.1f} tasks at once on average"

    yield ["  With ", pace(expected.max_parallel, expected.rounds)]
    if expected.widest > MAX_PARALLEL:
        text = f"  Up to {expected.widest:,} tasks can run at once: every further slot helps"
        yield [Styled(text, Tone.GOOD)]
    elif expected.fewest_rounds < expected.rounds:
        yield ["  With ", Styled(pace(expected.widest, expected.fewest_rounds), Tone.GOOD)]
    if merging := forecast.parallelism_with_merge:
        slots, rounds, saved = merging.max_parallel, merging.rounds, expected.rounds - merging.rounds
        if saved <= 0 and merging.widest <= MAX_PARALLEL:  # It may only lack the slots.
            slots, rounds = merging.widest, merging.fewest_rounds
            saved = expected.fewest_rounds - rounds
        if saved > 0:
            text = f'overlap = "merge" would save {count(saved, "round")} of {rounds + saved:,}'
            yield ["  ", Styled(f"{text} with --max-parallel {slots}", Tone.GOOD)]


def _bottlenecks(forecast: Forecast) -> Iterator[Line]:
    if forecast.bottlenecks:
        yield _heading("Paths that hold tasks back", ": narrow them, or use shared_paths")
    for bottleneck in forecast.bottlenecks:
        yield [
            f"  {_visible(bottleneck.path)}",
            Styled(f"  delays {count(bottleneck.delayed_tasks, 'task')}", Tone.WARNING),
        ]


def _meetings(forecast: Forecast) -> Iterator[Line]:
    if forecast.meetings:
        yield _heading("Paths in which tasks may meet", ": after a conflict, an agent runs again")
    for meeting in forecast.meetings:
        path = f"  {_visible(meeting.path)}  "
        yield [path, Styled(_some(list(meeting.task_ids), _WIDTH - len(path)), Tone.FAINT)]


def _strictness(prepared: PreparedRun, forecast: Forecast) -> Iterator[Line]:
    settings, pairs = prepared.settings, zip(prepared.plan.tasks, forecast.children, strict=True)
    to_do = [(task, expected.risk) for task, expected in pairs if expected.standing != "landed"]
    reviewers = dict.fromkeys(filter(None, (describe_reviewer(settings, task) for task, _ in to_do)))
    risky = sum(risk is not Risk.ROUTINE for _, risk in to_do)
    by = f"by {listed(reviewers, 3)}" if reviewers else "and no reviewer is set"
    sandbox = "in a sandbox" if settings.sandbox else "with no sandbox"
    rechecked = "every earlier check" if settings.recheck == "all" else "the affected checks"
    where = "once for each rollup" if settings.recheck == "rollup" else "on each commit"
    attempts = f"{count(settings.qa_failure_limit, 'attempt')} of up to {settings.host_timeout:g} s"
    budgets = ((flag_of(key), getattr(settings, key)) for key in sorted(BUDGETS))
    yield _heading("How strictly it is judged")
    yield from _field("jobs", _confinement(prepared))
    yield from _field("checks", f"run {sandbox}; recheck: {rechecked} {where}")
    if may_grow := any(prepared.policy.may_grow(task.intent) for task, _ in to_do):
        growth = f"may each grow by {count(settings.max_growth, 'file')} in the paths of grow_into"
        yield from _field("scopes", growth)
    grown = " and any that grows" if may_grow and reviewers and risky < len(to_do) else ""
    yield from _field("review", f"for {risky:,} of {count(len(to_do), 'task')}{grown}, {by}")
    yield from _field("angles", _folded(", ".join(settings.angles)))
    if settings.review_directive:
        yield from _field("focus", _folded(settings.review_directive))
    again = ", and again after each escalation" if settings.escalation else ""
    repairs = count(settings.repair_rounds, "repair round")
    yield from _field("limits", f"{attempts} and {repairs} for each task{again}")
    yield from _field("budget", ", ".join(f"{flag} {n:g}" for flag, n in budgets if n is not None) or "none")


def _confinement(prepared: PreparedRun) -> str:
    try:
        name = prepared.confinement
    except CannotConfine:
        return "cannot be confined here"
    if name is None:
        return "not confined: they can change whatever you can"
    more = (("write", "writable"), ("read", "readable"), ("get", "pass_env"))
    lists = ((verb, prepared.settings.joined(key)) for verb, key in more)
    return "; ".join(
        [f"confined by {name}", *(f"also {verb} {', '.join(entries)}" for verb, entries in lists if entries)]
    )


def _warnings(forecast: Forecast) -> Iterator[Line]:
    for warning in forecast.warnings[:_WARNINGS]:
        yield [Styled("warning: ", Tone.WARNING), _visible(warning)]
    if (more := len(forecast.warnings) - _WARNINGS) > 0:
        yield [Styled(f"and {count(more, 'more warning')}: --json has them all", Tone.WARNING)]


def _terms(forecast: Forecast, branch: str) -> Iterator[Line]:
    yield [Styled(f"{count(len(forecast.children), 'task')} for the branch {branch}", Tone.STRONG)]
    kept = ", ".join(map(flag_of, forecast.recorded_flags))
    if kept:
        yield from _field("kept", _folded(f"from an earlier run, until --unset: {kept}"))
    terms = {**forecast.settings, "base": forecast.base_head, "digest": forecast.plan_digest}
    widest = max((len(key) + 1 for key in forecast.settings), default=0)
    for key, value in terms.items():
        # The digest must fit on a line of 80 columns, to be copied whole.
        width = max(_LABEL_WIDTH, widest if key in forecast.settings else 0)
        for entry in (value or ["(none)"]) if isinstance(value, list) else [value]:
            yield from _field(
                key, json.dumps(entry, ensure_ascii=False) if isinstance(entry, dict) else str(entry), width
            )
