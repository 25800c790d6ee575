"""Laneway's own plan format: `docs/initiatives/<slug>.toml`."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainValidator, field_validator

from coordinator.fields import (
    MAX_CHECKS,
    MAX_TASKS,
    MAX_TEXT,
    LiteralPath,
    Name,
    RiskName,
    ScopeEntries,
    Text,
    WritablePaths,
    check_argument,
    check_text,
)
from coordinator.input_faults import Fault, Faults, shown
from coordinator.plan import Plan, Task
from coordinator.readers.dependencies import TaskLinks, check_graph, repeated
from coordinator.readers.files import MIB, parse_toml, read_text
from coordinator.readers.validation import Location, Table, dotted, validate
from kernel.intent import DEFAULT_TIMEOUT, Acceptance, Command, Descriptor, Intent, Risk

MAX_PLAN_BYTES = 8 * MIB
MAX_TIMEOUT = 7 * 24 * 3600


def _run(value: object) -> str | list[str]:
    parts = []
    for part in value if isinstance(value, list) else [value]:
        if not isinstance(part, str):
            raise Fault(f"must be a string or a list of strings; found {shown(part)}")
        parts.append(check_argument(part))
    check_text(parts[0] if parts else "")
    if sum(map(len, parts)) > MAX_TEXT:
        raise Fault(f"is longer than the limit of {MAX_TEXT} characters; put it in a script")
    return value if isinstance(value, str) else parts


def _one_line(text: str) -> str:
    if len(text.strip().splitlines()) > 1:
        raise Fault("must be one line")
    return text.strip()


def _check_as_table(value: object) -> object:
    if not isinstance(value, str | dict):
        raise Fault(
            f"must be a command as a string, or a table such as {{ run = [...] }}, not {shown(value)}"
        )
    return {"run": value} if isinstance(value, str) else value


class CheckTable(Table):
    """A command whose exit status decides whether the task is done."""

    run: Annotated[str | list[str], PlainValidator(_run, json_schema_input_type=str | list[str])] = Field(
        description="A script for `sh -c`, or a program and its arguments."
    )
    id: Name | None = Field(None, description="Names the check in findings. By default A1, A2, and so on.")
    assertion: str = Field("", max_length=MAX_TEXT, description="What a pass shows, in words.")
    cwd: LiteralPath = Field(".", description="The folder to run in, from the repository's root.")
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0, le=MAX_TIMEOUT, description="Seconds until it fails.")
    cpus: float | None = Field(None, gt=0, le=4096, description="CPUs to reserve on a cluster.")
    memory_mb: int | None = Field(None, gt=0, le=2**26, description="Megabytes to reserve on a cluster.")
    writable_paths: WritablePaths | None = Field(
        None, description="Where it may write when sandboxed. By default, its whole checkout."
    )
    inputs: ScopeEntries | None = Field(
        None,
        description="All that it reads from the repository. It runs again for any candidate that changes one"
        " of these, and for no other.",
    )

    def descriptor(self) -> Descriptor:
        if isinstance(self.run, str):
            command = Command.shell(self.run, cwd=self.cwd, timeout=self.timeout)
        else:
            command = Command(tuple(self.run), self.cwd, self.timeout)
        writable = None if self.writable_paths is None else tuple(self.writable_paths)
        inputs = None if self.inputs is None else _distinct(self.inputs)
        return Descriptor(command, None, writable, self.cpus, self.memory_mb, inputs)


_Check = Annotated[CheckTable, BeforeValidator(_check_as_table, json_schema_input_type=str | CheckTable)]


def _check_ids(checks: list[CheckTable]) -> list[str]:
    return [check.id or f"A{number}" for number, check in enumerate(checks, 1)]


class TaskTable(Table):
    """One unit of work, which lands as one commit."""

    id: Name = Field(description="Unique in the plan, and usable in the name of a git branch.")
    goal: Text = Field(description="What the agent is to do. Its start becomes the commit's subject.")
    scope: ScopeEntries = Field(description="The files, folders and globs that the task may change.")
    checks: list[_Check] = Field(
        min_length=1, max_length=MAX_CHECKS, description="The task is done when all of these exit with 0."
    )
    blocked_by: list[str] = Field([], max_length=MAX_TASKS, description="Tasks that must land first.")
    risk: RiskName = Field(
        "routine", description="routine: checks alone. material: a review too. critical: an approval first."
    )
    allow_empty: bool = Field(False, description="Let the task land without changing a file.")
    grow: bool = Field(True, description="With false, the task is held to its scope whatever grow_into says.")
    prove: bool = Field(
        True, description="With false, the setting prove asks no proof of this task: a refactoring, or docs."
    )
    subject: Annotated[Text, AfterValidator(_one_line)] | None = Field(
        None, description="The first line of its commit, instead of what the setting commit_subject gives."
    )
    supersedes: list[str] = Field(
        [], max_length=MAX_TASKS, description="Tasks that this one depends on, whose checks it retires."
    )
    host: Text | None = Field(None, description="The agent program for this task, instead of the batch's.")
    model: Text | None = Field(None, description="The model for this task, instead of the batch's.")
    effort: Text | None = Field(
        None, description="The reasoning effort for this task, instead of the batch's."
    )

    @field_validator("checks")
    @classmethod
    def _ids_are_unique(cls, checks: list[CheckTable]) -> list[CheckTable]:
        if twice := repeated(_check_ids(checks)):
            raise Fault(f"two checks have the id {twice[0]!r}")
        return checks

    def task(self) -> Task:
        acceptance = tuple(
            Acceptance(name, check.descriptor(), check.assertion)
            for name, check in zip(_check_ids(self.checks), self.checks, strict=True)
        )
        intent = Intent(
            task_id=self.id,
            goal=self.goal,
            scope=_distinct(self.scope),
            acceptance=acceptance,
            risk=Risk(self.risk),
            allow_empty=self.allow_empty,
            grow=self.grow,
            prove=self.prove,
            subject=self.subject,
            supersedes=_distinct(self.supersedes),
        )
        return Task(intent, _distinct(self.blocked_by), self.host, self.model, self.effort)


class PlanFile(Table):
    """The tasks of one initiative, in docs/initiatives/<slug>.toml."""

    model_config = ConfigDict(title="Laneway plan")

    title: Text | None = Field(None, description="What the plan achieves. By default, its slug.")
    task: list[TaskTable] = Field(min_length=1, max_length=MAX_TASKS, description="One [[task]] table each.")


def read_toml_plan(root: Path, source: str, slug: str, faults: Faults) -> Plan | None:
    with faults.at(source):
        data = parse_toml(read_text(root / source, MAX_PLAN_BYTES))
        tables = data.get("task", [])
        if not isinstance(tables, list):
            raise Fault("task: must be a list of tables; start each with [[task]], in double brackets")
        if len(tables) > MAX_TASKS:
            raise Fault(f"has {len(tables)} tasks, more than the limit of {MAX_TASKS}")
        file = validate(PlanFile, data, faults, source, lambda location: _place(tables, location))
        check_graph([links for table in tables if (links := _links(source, table))], faults)
        if file:
            return Plan(slug, file.title or slug, tuple(table.task() for table in file.task), (source,))
    return None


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


def _links(source: str, table: object) -> TaskLinks | None:
    if not isinstance(table, dict) or not isinstance(name := table.get("id"), str):
        return None
    where = f"{source}: task {shown(name)}"
    return TaskLinks(name, where, _distinct(table.get("blocked_by")), _distinct(table.get("supersedes")))


def _distinct(names: object) -> tuple[str, ...]:
    """The strings of a list, once each. Whatever else is there has been reported as a fault."""
    if not isinstance(names, list):
        return ()
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))
