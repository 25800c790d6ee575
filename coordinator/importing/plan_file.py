"""The text of an imported plan, and what a person has changed in it since.

The file ends with hashes of the tasks and items as they were imported. A task that no longer has its hash was
edited, and an item that is in no task any more was taken out.
"""

import json
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Table

from coordinator.fields import NAME_PATTERN
from coordinator.importing.source import Source, issue_key
from coordinator.importing.tasks import EVERYTHING, ImportedTask
from coordinator.input_faults import Fault, shown
from coordinator.readers.dependencies import repeated
from coordinator.readers.files import parse_toml
from integration_guard.task_list import name_key
from kernel.digest import digest
from lanes.text import one_line, printable

_WIDTH = 100
_FOOTER = "# `laneway import` tells your edits from its own by these lines. Leave them as they are."
_FOOTER_LINE = re.compile(rf"^(?:{re.escape(_FOOTER)}|# import: (.*))\n?", re.MULTILINE)


@dataclass(frozen=True)
class OldTask:
    id: str
    table: Table
    keys: tuple[str, ...]
    """Of the items that it ticks, or of its issue."""
    is_edited: bool

    @property
    def blocked_by(self) -> list[str]:
        return _strings(self.table.get("blocked_by"))

    def has_items_of(self, task: ImportedTask) -> bool:
        """Return whether it has the same items as `task`, and the same text for them."""
        return (self.table.get("goal"), self.keys) == (printable(task.goal), keys_of(task.ticks, task.issue))

    def text(self, known: Collection[str]) -> str:
        """As it was, except that it no longer waits for a task that has left the plan."""
        if left := [name for name in self.blocked_by if name not in known]:
            self.table["blocked_by"] = [name for name in self.blocked_by if name not in left]
        return _text_of(self.table)


@dataclass(frozen=True)
class OldPlan:
    head: str | None = None
    """All but the tasks and the context, if a person has changed it."""
    context: str | None = None
    """If a person has changed it. Empty if they have taken it out."""
    task_list: object = None
    github_repository: object = None
    tasks: Sequence[OldTask] = ()
    hashes: frozenset[str] = frozenset()
    options: dict[str, list[str]] = field(default_factory=dict)
    """What the last import was given."""


def read_old_plan(text: str) -> OldPlan:
    """Raises `Fault`."""
    data = parse_toml(text)
    text = text.replace("\r\n", "\n")
    notes = list(filter(None, _FOOTER_LINE.findall(text)))
    hashes = frozenset(word for note in notes if "=" not in note for word in note.split())
    try:
        document = tomlkit.parse(_FOOTER_LINE.sub("", text))
        options = {key: json.loads(value) for key, has, value in (n.partition(" = ") for n in notes) if has}
    except (TOMLKitError, ValueError) as error:
        raise Fault(f"cannot be read again: {error}") from None
    tables = document.pop("task", AoT([]))
    if not isinstance(tables, AoT):
        raise Fault("task: must be a list of tables; start each with [[task]], in double brackets")
    tasks = [
        OldTask(str(table.get("id")), table, keys, _hash(_text_of(table)) not in hashes)
        for table in tables
        for keys in [keys_of(_strings(table.get("ticks")), table.get("issue"))]
    ]
    if twice := repeated(task.id for task in tasks):  # Only one of them would be kept.
        raise Fault(f"two tasks have the id {shown(twice[0])}")
    given = {key: _strings(value) for key, value in options.items()}
    if not isinstance(context := document.pop("context", ""), str):
        raise Fault("context: must be a string")
    head = document.as_string().strip()
    return OldPlan(
        head=None if _hash(head) in hashes else head,
        context=None if context_hash(context) == given.get("context", []) else str(context),
        task_list=data.get("task_list"),
        github_repository=data.get("github_repository"),
        tasks=tasks,
        hashes=hashes,
        options=given,
    )


def keys_of(ticks: Iterable[str], issue: object) -> tuple[str, ...]:
    return (*map(name_key, ticks), *([issue_key(int(issue))] if isinstance(issue, int) else []))


def context_hash(context: str) -> list[str]:
    return [_hash(printable(context))] if context else []


def head_text(source: Source, slug: str) -> str:
    origin = (
        ("task_list", source.task_list)
        if source.task_list
        else ("github_repository", source.github_repository)
    )
    return (
        f"# Imported from {'a task list' if source.task_list else 'issues'}. Edit it as you like: importing"
        " again keeps your changes.\n"
        f"# `laneway plan {slug} --rehearse` shows what will run, and tries the checks.\n"
        f"title = {toml_string(one_line(source.title) or slug)}\n{origin[0]} = {toml_string(origin[1] or '')}"
    )


def with_context(head: str, context: str) -> str:
    """Return `head` with the key `context`, which must come before any table such as [defaults]."""
    if not context:
        return head
    document = tomlkit.parse(f"{head}\n")
    tables = [key for key, value in document.items() if isinstance(value, Table)]
    start = re.search(rf"^[ \t]*\[[ \t]*[\"']?{re.escape(tables[0])}\b", head, re.M) if tables else None
    keys, rest = (head[: start.start()], head[start.start() :]) if start else (f"{head}\n", "")
    return f"{keys}context = {toml_string(context)}\n{rest}".strip()


def task_text(task: ImportedTask) -> str:
    lines = ["[[task]]", f"id = {toml_string(task.id)}"]
    for comment in task.comments:
        lines += textwrap.wrap(
            one_line(comment, 2000),
            _WIDTH,
            initial_indent="# ",
            subsequent_indent="#   ",
            break_on_hyphens=False,
        )
    if task.for_a_person:
        lines += [
            f"# For a person: {task.for_a_person}. Without the next line, an agent gets it.",
            "manual = true",
        ]
    lines += [f"goal = {toml_string(task.goal)}", toml_array("scope", map(toml_string, task.scope))]
    if task.scope == [EVERYTHING]:
        lines[-1] += "  # The list names no path, and grow_into covers no code. Narrow it if you can."
    elif not task.scope:
        lines.append("grow = true  # The list names no path, so it relies on the setting grow_into.")
    named = (
        f"{{ run = {toml_string(run)}, assertion = {toml_string(why)} }}" if why else toml_string(run)
        for run, why in (task.named_checks | task.proposed_checks).items()
    )
    lines.append(toml_array("checks", [*map(toml_string, task.checks), *named]))
    if task.blocked_by:
        lines.append(toml_array("blocked_by", map(toml_string, task.blocked_by)))
    if not task.prove:
        lines.append("prove = false  # It seems to change no behaviour.")
    if task.allow_empty:
        lines.append("allow_empty = true  # It confirms other work, and may find nothing to change.")
    if task.issue:
        return "\n".join([*lines, f"issue = {task.issue}"])
    if task.ticks_in:
        lines.append(f"ticks_in = {toml_string(task.ticks_in)}")
    return "\n".join([*lines, toml_array("ticks", map(toml_string, task.ticks), is_dense=True)])


def plan_text(
    parts: Iterable[str], unedited: Iterable[str], keys: Iterable[str], options: dict[str, list[str]]
) -> str:
    """`parts` are the head and the tasks. `keys` are those of the items that were imported."""
    hashes = " ".join(sorted({*map(_hash, unedited), *keys}))
    notes = [f"{key} = {json.dumps(value)}" for key, value in options.items() if value]
    footer = [_FOOTER, *(f"# import: {line}" for line in (*notes, *textwrap.wrap(hashes, _WIDTH - 10)))]
    return "\n\n".join([*parts, "\n".join(footer)]) + "\n"


def _text_of(table: Table) -> str:
    tables = tomlkit.document()
    tables["task"] = AoT([table], parsed=True)
    return tables.as_string().strip()


def _hash(text: str) -> str:
    return digest(text)[-8:]


def _strings(value: object) -> list[str]:
    return [str(item) for item in value if isinstance(item, str)] if isinstance(value, list) else []


def toml_array(key: str, values: Iterable[str], *, is_dense: bool = False) -> str:
    items = list(values)
    if len(line := f"{key} = [{', '.join(items)}]") <= _WIDTH:
        return line
    rows = [""]
    for item in items:
        if rows[-1] and not (is_dense and len(rows[-1]) + len(item) < _WIDTH - 4):
            rows.append("")
        rows[-1] += f" {item},"
    return "\n".join([f"{key} = [", *(f"   {row}" for row in rows), "]"])


def toml_string(text: str) -> str:
    """With the quotes that need the fewest escapes, since a person is to read it."""
    if re.fullmatch(NAME_PATTERN, text):  # A plan can have very many of these, and tomlkit is slow.
        return f'"{text}"'
    text = printable(text)
    if "\n" not in text:
        return tomlkit.string(text, literal="'" not in text and bool({'"', "\\"} & set(text))).as_string()
    # A line of the list must not pass for one of the footer's.
    if "'''" not in f"{text}''" and not _FOOTER_LINE.search(text):
        return f"'''\n{text}'''"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n#", "\n\\u0023")
    return f'"""\n{escaped}"""'
