"""An agent's answer: the form that it must fit, the plan file made from it, and what is wrong with that."""

import json
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit
from pydantic import ConfigDict, Field
from tomlkit.items import Array, Item

from coordinator.fields import RiskName
from coordinator.input_faults import Faults, shown
from coordinator.plan import Plan
from coordinator.preparation.check_warnings import cannot_fail
from coordinator.readers.templates import Lister
from coordinator.readers.toml_plan import read_toml_plan
from coordinator.readers.validation import Table, read_reply
from coordinator.refusal import Reason
from kernel.policy import Policy
from kernel.scope import Entry, InvalidScope
from lanes.asking import require_every_key
from lanes.text import one_line, printable

_WIDTH = 100
_FOLD = re.compile(rf"(?=.{{{_WIDTH + 1}}}).{{,{_WIDTH - 3}}}\S (?=\S)")


class _Part(Table):
    model_config = ConfigDict(json_schema_extra=require_every_key)


class CheckTable(_Part):
    run: str
    assertion: str = ""
    timeout: int | None = None


class Task(_Part):
    id: str
    goal: str
    scope: list[str]
    checks: list[CheckTable]
    blocked_by: list[str] = Field(default_factory=list)
    supersedes: list[str] = Field(default_factory=list)
    risk: RiskName = "routine"
    prove: bool = True
    for_each: list[str] = Field(default_factory=list)
    matching: str | None = None


class Answer(_Part):
    title: str
    tasks: list[Task]
    notes: list[str] = Field(default_factory=list)


class _DecidedTask(Task):
    decisions: list[str] = Field(default_factory=list)


class _DecidedAnswer(Answer):
    tasks: list[_DecidedTask]  # type: ignore[assignment]


SCHEMA = json.dumps(Answer.model_json_schema())
SCHEMA_WITH_DECISIONS = json.dumps(_DecidedAnswer.model_json_schema())


@dataclass(frozen=True)
class Decision:
    """A person's answer to one of the drafter's questions."""

    id: str
    question: str
    answer: str


@dataclass(frozen=True)
class Draft:
    text: str
    """The content of the plan's file."""
    plan: Plan
    notes: tuple[str, ...]


def read_answer(
    answer: str, file: Path, policy: Policy, decisions: Sequence[Decision] = (), lister: Lister | None = None
) -> Draft:
    """The plan is written to the scratch file `file`, to be read. Raises `Refusal` with all faults."""
    parsed, faults = read_reply(_DecidedAnswer if decisions else Answer, answer), Faults()
    if isinstance(parsed, _DecidedAnswer):
        parsed = _with_decisions(parsed, decisions, faults)
    return draft_of(parsed, file, policy, faults, lister)


def draft_of(
    answer: Answer, file: Path, policy: Policy, faults: Faults, lister: Lister | None = None
) -> Draft:
    """Raises `Refusal` with `faults` and those of the plan, if there are any."""
    text = _plan_text(answer, notes_of(answer))
    file.write_text(text, "utf-8")
    plan = read_toml_plan(file.parent, file.name, file.stem, faults, lister)
    for task in answer.tasks:
        check_agent_rules(task, f"{file.name}: task {shown(task.id)}", policy, faults)
    if plan and not faults:
        return Draft(text, plan, notes_of(answer))
    raise faults.refusal(Reason.PLAN_INVALID, "")


def notes_of(answer: Answer) -> tuple[str, ...]:
    return tuple(line for note in answer.notes if (line := one_line(note, 2000)))


def _with_decisions(answer: _DecidedAnswer, decisions: Sequence[Decision], faults: Faults) -> Answer:
    """Each goal ends with its decisions in the person's own words, so no retelling can lose one."""
    tasks: list[Task] = []
    for task in answer.tasks:
        for unknown in sorted(set(task.decisions) - {decision.id for decision in decisions}):
            faults.add(f"task {shown(task.id)}", f"decisions: there is no decision {shown(unknown)}")
        own = [
            f"- {decision.question}\n  {decision.answer}"
            for decision in decisions
            if decision.id in task.decisions
        ]
        parts = [task.goal.strip(), "The person who asked for this has decided:", *own]
        tasks.append(task.model_copy(update={"goal": "\n\n".join(parts)}) if own and parts[0] else task)
    for decision in decisions:
        if not any(decision.id in task.decisions for task in answer.tasks):
            faults.add(f"decision {decision.id}", f"reaches no task: {shown(decision.question)}")
    return Answer(title=answer.title, tasks=tasks, notes=answer.notes)


def check_agent_rules(task: Task, where: str, policy: Policy, faults: Faults) -> None:
    """Adds a fault for what a person may write on purpose, and an agent may not."""
    for text in task.scope:
        with suppress(InvalidScope):  # The plan reader has said so.
            entry = Entry.parse(printable(text).strip())
            if set(entry.segments) <= {"*", "**"} and "**" in entry.segments:
                faults.add(where, f"scope: {shown(entry.text)} is too wide; name the files or their folders")
            elif not entry.is_glob and policy.is_forbidden(entry.path):
                faults.add(where, f"scope: no task may change {shown(entry.text)}")
    for check in (printable(table.run).strip() for table in task.checks):
        if cannot_fail(check):
            faults.add(where, f"checks: {shown(check)} passes whether or not the task is done")


def _plan_text(answer: Answer, notes: tuple[str, ...]) -> str:
    document = tomlkit.document()
    for note in notes:
        for line in textwrap.wrap(note, _WIDTH - 2, initial_indent="Note: ", break_on_hyphens=False):
            document.add(tomlkit.comment(line))
    if notes:
        document.add(tomlkit.nl())
    document["title"] = _string(one_line(answer.title))
    document["task"] = [_task_table(task) for task in answer.tasks]
    return tomlkit.dumps(document)


def _task_table(task: Task) -> dict[str, object]:
    table: dict[str, object] = {
        "id": _string(task.id),
        "goal": _string(task.goal, fold=True),
        "scope": _array(list(map(_string, task.scope))),
        "checks": _array(list(map(_check, task.checks))),
    }
    for key, names in (("blocked_by", task.blocked_by), ("supersedes", task.supersedes)):
        if names:
            table[key] = _array(list(map(_string, names)))
    if task.for_each:
        table["for_each"] = _array(list(map(_string, task.for_each)))
    if task.matching:
        table["matching"] = task.matching
    if task.risk != "routine":
        table["risk"] = task.risk
    if not task.prove:
        table["prove"] = False
    return table


def _check(check: CheckTable) -> Item:
    table = tomlkit.inline_table()
    table["run"] = run = _string(check.run)
    if check.assertion.strip():
        table["assertion"] = _string(one_line(check.assertion, 2000))
    if check.timeout is not None:
        table["timeout"] = check.timeout
    return table if len(table) > 1 else run


def _array(items: list[Item]) -> Array:
    array = tomlkit.array()
    array.extend(items)
    return array.multiline(len(array.as_string()) > _WIDTH - len("blocked_by = "))


def _string(text: str, *, fold: bool = False) -> Item:
    """With the quotes that need the fewest escapes, since a person is to read it."""
    text = printable(text).strip()
    if "\n" in text or (fold and len(text) > _WIDTH):
        # TOML drops a line break that follows the opening quotes, or a backslash.
        quoted = tomlkit.string(text, multiline=True).as_string().replace('"""', '"""\n', 1)
        return tomlkit.value(_FOLD.sub("\\g<0>\\\\\n", quoted) if fold else quoted)
    return tomlkit.string(text, literal="'" not in text and bool({'"', "\\"} & set(text)))
