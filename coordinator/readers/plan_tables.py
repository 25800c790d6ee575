"""The tables of Laneway's own plan format, which are also its JSON Schema."""

import re
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    field_validator,
    model_validator,
)

from coordinator.fields import (
    MAX_CHECKS,
    MAX_SCOPE_ENTRIES,
    MAX_TASKS,
    MAX_TEXT,
    NAME_PATTERN,
    LiteralPath,
    Name,
    RiskName,
    ScopeEntries,
    ScopeEntry,
    Text,
    WritablePaths,
    check_argument,
    check_name,
    check_one_line,
    check_text,
)
from coordinator.input_faults import Fault, shown
from coordinator.plan import Task
from coordinator.readers.dependencies import repeated
from coordinator.readers.places import Places, has_place
from coordinator.readers.validation import Table
from kernel.intent import DEFAULT_TIMEOUT, Acceptance, Check, Command, Intent, Listing, Risk, Ticks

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


def _check_as_table(value: object) -> object:
    if not isinstance(value, str | dict):
        raise Fault(
            f"must be a command as a string, or a table such as {{ run = [...] }}, not {shown(value)}"
        )
    return {"run": value} if isinstance(value, str) else value


class CheckTable(Table):
    """A command whose exit status decides whether the task is done."""

    run: Annotated[str | list[str], PlainValidator(_run, json_schema_input_type=str | list[str])] = Field(
        description="A command for `sh -c`, or a list of a program and its arguments."
    )
    id: Name | None = Field(None, description="Names the check in findings. By default A1, A2, and so on.")
    assertion: str = Field("", max_length=MAX_TEXT, description="What a pass shows, for agents to read.")
    cwd: LiteralPath = Field(".", description="The folder to run in, from the repository's root.")
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0, le=MAX_TIMEOUT, description="Seconds that it may take.")
    cpus: float | None = Field(None, gt=0, le=4096, description="CPUs to reserve on a cluster.")
    memory_mb: int | None = Field(None, gt=0, le=2**26, description="Megabytes to reserve on a cluster.")
    writable_paths: WritablePaths | None = Field(
        None, description="Where it may write in the sandbox, without wildcards. By default, its checkout."
    )
    inputs: ScopeEntries | None = Field(
        None,
        description="All that it reads from the repository. It runs again only for a commit that changes one"
        " of these. By default, everything.",
    )

    def descriptor(self) -> Check:
        if isinstance(self.run, str):
            command = Command.shell(self.run, cwd=self.cwd, timeout=self.timeout)
        else:
            command = Command(tuple(self.run), self.cwd, self.timeout)
        writable = None if self.writable_paths is None else tuple(self.writable_paths)
        inputs = None if self.inputs is None else _distinct(self.inputs)
        return Check(command, None, writable, self.cpus, self.memory_mb, inputs)


_Check = Annotated[CheckTable, BeforeValidator(_check_as_table, json_schema_input_type=str | CheckTable)]


def _check_ids(checks: list[CheckTable]) -> list[str]:
    return [check.id or f"A{number}" for number, check in enumerate(checks, 1)]


def _task_id(text: str) -> str:
    check_name(Places("a").in_text(text))
    return text


def _regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise Fault(f"{shown(text)} is not a regular expression: {error}") from None
    return text


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


_ID_PATTERN = rf"^(?:{NAME_PATTERN}|[A-Za-z0-9._-]*(?:\{{(?:path|dir|name|stem)\}}[A-Za-z0-9._-]*)+)$"
_Scope = Annotated[
    list[ScopeEntry],
    Field(
        max_length=MAX_SCOPE_ENTRIES,
        description="The files, folders and globs that the task may change. It may be empty if the task says"
        " grow = true, and so relies on the setting grow_into, or manual = true.",
    ),
]
_Checks = Annotated[
    list[_Check],
    Field(min_length=1, max_length=MAX_CHECKS, description="The task is done when all of these exit with 0."),
]
_ForEach = Annotated[ScopeEntries, BeforeValidator(_as_list, json_schema_input_type=str | ScopeEntries)]


class _Identity(Table):
    id: Annotated[str, AfterValidator(_task_id)] = Field(
        description="The task's name, which must be unique in the plan. With for_each it has a"
        " placeholder, such as {stem}.",
        json_schema_extra={"pattern": _ID_PATTERN},
    )
    goal: Text = Field(description="What the agent is to do.")


class DefaultsTable(Table):
    """Keys for each task that lacks them."""

    scope: _Scope = Field(default_factory=list)
    checks: _Checks = Field(default_factory=list)
    for_each: _ForEach | None = Field(
        None,
        description="Make one task for each file that these scope entries cover. The task can use the"
        " placeholders {path}, {dir}, {name} and {stem}. Put no quotes around them in a shell command.",
    )
    matching: Annotated[Text, AfterValidator(_regular_expression)] | None = Field(
        None, description="With for_each: only the files whose text matches this Python regular expression."
    )
    blocked_by: list[str] = Field(
        [],
        max_length=MAX_TASKS,
        description="Tasks that must land first. A template's id, as written, means all of its tasks.",
    )
    risk: RiskName = Field(
        "routine", description="A material task is reviewed. A critical one also needs approval."
    )
    allow_empty: bool = Field(False, description="Let the task land without changing a file.")
    grow: bool = Field(True, description="With false, the task is held to its scope whatever grow_into says.")
    prove: bool = Field(
        True, description="With false, the task needs no proof. That suits a refactoring, or docs."
    )
    old_tests: bool | None = Field(
        None, description="With false, it may rewrite old tests with no review. By default, the setting."
    )
    subject: Annotated[Text, AfterValidator(check_one_line)] | None = Field(
        None, description="The first line of its commit, instead of what the setting commit_subject gives."
    )
    ticks: list[Text] = Field(
        [],
        max_length=MAX_TASKS,
        description="The items of task_list that its commit marks as done, named by id or by title.",
    )
    manual: bool = Field(
        False,
        description="It is for a person. No agent gets it, and it parks until `retry --as-is` or `skip`.",
    )
    supersedes: list[str] = Field(
        [],
        max_length=MAX_TASKS,
        description="Tasks whose checks stop counting once this task lands. It must depend on them.",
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


class TaskTable(DefaultsTable, _Identity):
    """One unit of work, which lands as one commit."""

    # [defaults] may give the others, which the plan's schema says.
    model_config = ConfigDict(json_schema_extra={"required": ["id", "goal"]})

    scope: _Scope
    checks: _Checks
    ticks_in: LiteralPath | None = Field(
        None, description="Where task_list is a folder: the file in it that has the items of ticks."
    )
    issue: int | None = Field(
        None, gt=0, lt=2**31, description="The issue of github_repository that the pull request closes."
    )

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if not (self.scope or self.manual or (self.grow and "grow" in self.model_fields_set)):
            raise Fault("scope: must not be empty")
        if self.for_each and self.ticks:
            raise Fault("ticks: cannot go with for_each, since each of its tasks would tick the same items")
        if self.for_each and self.issue:
            raise Fault("issue: cannot go with for_each, since its first task to land would close the issue")
        if not self.for_each and self.matching:
            raise Fault("matching: needs for_each")
        if not self.for_each and has_place(self.id):
            raise Fault("id: has a place, which only a task with for_each can fill")
        return self

    def task(self, task_list: str | None = None, listings: tuple[Listing, ...] = ()) -> Task:
        acceptance = tuple(
            Acceptance(name, check.descriptor(), check.assertion)
            for name, check in zip(_check_ids(self.checks), self.checks, strict=True)
        )
        ticked_file = self.ticks_in or task_list
        intent = Intent(
            task_id=self.id,
            goal=self.goal,
            scope=_distinct(self.scope),
            acceptance=acceptance,
            risk=Risk(self.risk),
            allow_empty=self.allow_empty or self.manual,
            grow=self.grow,
            prove=self.prove,
            old_tests=self.old_tests,
            subject=self.subject,
            ticks=Ticks(ticked_file, _distinct(self.ticks)) if ticked_file and self.ticks else None,
            manual=self.manual,
            listings=listings,
            supersedes=_distinct(self.supersedes),
        )
        return Task(intent, _distinct(self.blocked_by), self.host, self.model, self.effort, self.issue)


class PlanFile(Table):
    """The tasks of one plan, in docs/initiatives/<slug>.toml."""

    model_config = ConfigDict(
        title="Laneway plan",
        json_schema_extra={
            "allOf": [
                {
                    "if": {"required": ["defaults"], "properties": {"defaults": {"required": [key]}}},
                    "else": {"properties": {"task": {"items": {"required": [key]}}}},
                }
                for key in ("scope", "checks")
            ]
        },
    )

    title: Text | None = Field(None, description="What the plan achieves. By default, its slug.")
    context: Annotated[str, AfterValidator(check_argument)] = Field(
        "", max_length=MAX_TEXT, description="Text for the agent and the reviewers of every task."
    )
    github_repository: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9_-]+/[A-Za-z0-9_.-]*[A-Za-z0-9_-][A-Za-z0-9_.-]*$",
        description="The repository that has the tasks' issues, as owner/name.",
    )
    task_list: LiteralPath | None = Field(
        None, description="The task list in which Laneway ticks what has landed. No task may change it."
    )
    defaults: DefaultsTable | None = Field(None, description="Values for the keys that a task leaves out.")
    task: list[TaskTable] = Field(
        min_length=1, max_length=MAX_TASKS, description="The tasks, each in a [[task]] table."
    )


def _distinct(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
