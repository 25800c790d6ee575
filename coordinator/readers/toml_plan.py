"""Reading Laneway's own plan format: `docs/initiatives/<slug>.toml`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from coordinator.fields import MAX_TASKS
from coordinator.input_faults import Fault, Faults, shown
from coordinator.plan import Plan, Task, Template
from coordinator.readers.dependencies import TaskLinks, check_graph, repeated
from coordinator.readers.files import MIB, parse_toml, read_text
from coordinator.readers.plan_tables import DefaultsTable, PlanFile, TaskTable
from coordinator.readers.templates import Lister, filled, task_ids
from coordinator.readers.validation import Location, dotted, validate

MAX_PLAN_BYTES = 8 * MIB
MAX_LINKS = 1_000_000
"""Two templates can have as many dependencies as the product of their files."""


def read_toml_plan(
    root: Path, source: str, slug: str, faults: Faults, lister: Lister | None = None
) -> Plan | None:
    with faults.at(source):
        return parse_toml_plan(read_text(root / source, MAX_PLAN_BYTES), source, slug, faults, lister)
    return None


def parse_toml_plan(
    text: str, source: str, slug: str, faults: Faults, lister: Lister | None = None
) -> Plan | None:
    """Raises `Fault`, or adds to `faults`."""
    data, before = parse_toml(text), len(faults)
    tables, defaults = data.get("task", []), data.get("defaults", {})
    if not isinstance(tables, list):
        raise Fault("task: must be a list of tables; start each with [[task]], in double brackets")
    if len(tables) > MAX_TASKS:
        raise Fault(f"has {len(tables)} tasks, more than the limit of {MAX_TASKS}")
    if defaults != {}:
        # A fault here would be repeated for each task.
        if not validate(DefaultsTable, defaults, faults, f"{source}: [defaults]"):
            return None
        assert isinstance(defaults, dict)
        tables[:] = [
            _with_defaults(table, defaults) if isinstance(table, dict) else table for table in tables
        ]
    file = validate(PlanFile, data, faults, source, lambda location: _place(tables, location))
    templates = _templates(file, source, faults, lister) if file else {}
    written = {name: template.written.id for template in templates.values() for name in template.task_ids}
    check_graph([links for table in tables if (links := _links(source, table, written))], faults)
    if file is None or len(faults) > before:
        return None
    _check_origins(file)
    return Plan(
        slug,
        file.title or slug,
        _tasks(file, templates, source, faults),
        (source,),
        github_repository=file.github_repository,
        templates=(*templates.values(),),
        task_list=file.task_list,
        context=file.context.strip(),
    )


def _check_origins(file: PlanFile) -> None:
    """Raises `Fault` unless the plan says where the items and the issues that its tasks name are."""
    for table in file.task:
        if table.ticks and not file.task_list:
            raise Fault("task_list: is missing, and `ticks` needs it")
        if table.ticks_in and not table.ticks_in.startswith(f"{file.task_list}/"):
            raise Fault(f"task {shown(table.id)}: ticks_in: must be a file in the folder `task_list`")
        if table.issue and not file.github_repository:
            raise Fault("github_repository: is missing, and `issue` needs it")
    if twice := repeated(str(table.issue) for table in file.task if table.issue):
        raise Fault(f"two tasks have the issue {twice[0]}; give it to the one that finishes it")


def _with_defaults(table: dict[str, object], defaults: dict[str, object]) -> dict[str, object]:
    given = dict(defaults)
    if isinstance(blockers := given.get("blocked_by"), list):
        given["blocked_by"] = [name for name in blockers if name != table.get("id")]
    if "for_each" not in table.keys() | given.keys():
        given.pop("matching", None)
    return given | table


def _templates(file: PlanFile, source: str, faults: Faults, lister: Lister | None) -> dict[str, Template]:
    templates = {}
    taken = {table.id.lower() for table in file.task if not table.for_each}
    for table in (table for table in file.task if table.for_each):
        with faults.at(f"{source}: task {shown(table.id)}"):
            if lister is None:
                raise Fault("for_each: cannot be used here; write a task for each file")
            for_each = tuple(table.for_each or ())
            listing, paths = lister(for_each, table.matching, (source, *filter(None, [file.task_list])))
            if len(taken) + len(paths) > MAX_TASKS:
                raise Fault(
                    f"for_each: finds {len(paths):,} files, which makes more than the limit of {MAX_TASKS}"
                    " tasks; narrow it, or add `matching`"
                )
            ids = task_ids(table.id, paths, taken)
            templates[table.id] = Template(table.task(), for_each, table.matching, listing, paths, ids)
    return templates


def _tasks(
    file: PlanFile, templates: Mapping[str, Template], source: str, faults: Faults
) -> tuple[Task, ...]:
    def size(name: str) -> int:
        return len(templates[name].task_ids) if name in templates else 1

    @cache
    def expanded(names: tuple[str, ...]) -> tuple[str, ...]:
        groups = (templates[name].task_ids if name in templates else (name,) for name in names)
        return tuple(dict.fromkeys(name for group in groups for name in group))

    links = sum(size(table.id) * sum(map(size, table.blocked_by + table.supersedes)) for table in file.task)
    if links > MAX_LINKS:
        raise Fault(
            f"has {links:,} dependencies, more than the limit of {MAX_LINKS:,}; put one task between two"
            " templates, in place of letting the one wait for the other"
        )
    listings = tuple(dict.fromkeys(template.listing for template in templates.values()))
    tasks = []
    for table in file.task:
        template, where = templates.get(table.id), f"{source}: task {shown(table.id)}"
        for other in _for_each_file(table, template, where, faults) if template else [table]:
            task = other.task(file.task_list, listings)
            if templates:
                intent = replace(task.intent, supersedes=expanded(task.intent.supersedes))
                task = replace(task, intent=intent, blocked_by=expanded(task.blocked_by))
            tasks.append(task)
    return tuple(tasks)


def _for_each_file(table: TaskTable, template: Template, where: str, faults: Faults) -> Sequence[TaskTable]:
    written, tables = table.model_dump(exclude_unset=True, exclude={"for_each", "matching"}), []
    for name, path in zip(template.task_ids, template.paths, strict=True):
        with faults.at(here := f"{where}: for {shown(path)}"):
            data = filled(written, path) | {"id": name}
            tables.append(validate(TaskTable, data, faults, here))
    return list(filter(None, tables))


def _place(tables: list[object], location: Location) -> str:
    match location:
        case ("task", int(index), *rest):
            match tables[index]:
                case {"id": str(name)}:
                    task = f"task {shown(name)}"
                case _:
                    task = f"task number {index + 1}"
            return f"{task}: {dotted(tuple(rest))}" if rest else task
        case ("task",):
            return "[[task]]"
    return dotted(location)


def _links(source: str, table: object, written: Mapping[str, str]) -> TaskLinks | None:
    """A template is one node of the graph. `written` has its id for each of its tasks."""
    if not isinstance(table, dict) or not isinstance(name := table.get("id"), str):
        return None

    def names(key: str) -> tuple[str, ...]:
        """Whatever is no list of strings has been reported as a fault."""
        found = value if isinstance(value := table.get(key), list) else ()
        return tuple(dict.fromkeys(written.get(name, name) for name in found if isinstance(name, str)))

    return TaskLinks(name, f"{source}: task {shown(name)}", names("blocked_by"), names("supersedes"))
