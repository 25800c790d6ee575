"""Writes the manual's reference tables, and `schemas/`, from the code.

From the repository's root: uv run python -m docs.reference

A page asks for a table with `<!-- generated: NAME -->`, and the table ends at `<!-- end -->`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from enum import EnumType
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import click

from coordinator.actions.audit import AuditReport
from coordinator.actions.check import CheckReport
from coordinator.actions.clean import Cleaned
from coordinator.actions.steward import LaneReport
from coordinator.cli.doctor import DoctorReport
from coordinator.cli.draft import DraftReport
from coordinator.cli.finding import FindingList
from coordinator.cli.flags import SETTING_TOPICS
from coordinator.cli.logs import ShownLogs
from coordinator.cli.main import laneway_group, steward_group
from coordinator.importing.importer import Imported
from coordinator.importing.one_task import Added
from coordinator.pull_request.publish import Published
from coordinator.settings import AUTHORIZED, LIVE
from coordinator.views.forecast import Forecast
from coordinator.views.machine.event_lines import SHAPES
from coordinator.views.machine.schemas import NAMES, schema_text

Schema = dict[str, Any]

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
# What is code already, or else a flag or a name with an underscore, which should be set as code.
_CODE = re.compile(r"(`[^`]*`)|((?<![\w-])--[a-z][a-z-]*|\b[a-z]+(?:_[a-z]+)+\b)")
_DOCUMENTS: dict[str, type] = {
    "plan": Forecast,
    "import": Imported,
    "add": Added,
    "draft": DraftReport,
    "pr": Published,
    "clean": Cleaned,
    "check": CheckReport,
    "audit verify": AuditReport,
    "finding": FindingList,
    "logs": ShownLogs,
    "doctor": DoctorReport,
    "lane-steward list": LaneReport,
}
_MOST_VALUES = 5


def _schema(name: str, definition: str | None = None) -> Schema:
    schema: Schema = json.loads(schema_text(name))
    return schema["$defs"][definition] if definition else schema


def _markdown(text: str) -> str:
    return _CODE.sub(lambda found: found[1] or f"`{found[2]}`", " ".join(text.split()))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _meaning(field: Schema) -> str:
    choices = f" Values: {_as_code(field['enum'])}." if "enum" in field else ""
    return _markdown(field["description"]) + choices


def _default(field: Schema) -> str:
    return "" if field.get("default") in (None, [], "") else f"`{json.dumps(field['default'])}`"


def _settings() -> str:
    fields = _schema("settings")["properties"]

    def row(key: str) -> list[str]:
        marks = [mark for mark, keys in (("digest", AUTHORIZED), ("live", LIVE)) if key in keys]
        return [f"`{key}`", _default(fields[key]), _meaning(fields[key]), ", ".join(marks)]

    return "\n\n".join(
        f"### {topic}\n\n" + _table(["Key", "Default", "Meaning", "Marks"], map(row, keys.split()))
        for topic, keys in SETTING_TOPICS.items()
    )


def _plan_keys(definition: str | None = None) -> str:
    table = _schema("plan", definition)
    rows = (
        [f"`{key}`", _default(field) if "default" in field else "required", _meaning(field)]
        for key, field in table["properties"].items()
    )
    return _table(["Key", "Default", "Meaning"], rows)


def _report() -> str:
    report = _schema("report")

    def tables(schema: Schema) -> Iterator[str]:
        fields = schema["properties"]
        yield _table(["Key", "Meaning"], ([f"`{key}`", _meaning(field)] for key, field in fields.items()))
        for key, field in fields.items():
            for name in re.findall(r"#/\$defs/(\w+)", json.dumps(field)):
                if "properties" in report["$defs"][name]:
                    yield f"### {'Each of' if 'items' in field else 'In'} `{key}`"
                    yield from tables(report["$defs"][name])

    return "\n\n".join(tables(report))


def _types_in(hint: object) -> list[object]:
    """Return the types that an annotation names, without the containers and unions around them."""
    inner = () if get_origin(hint) is Literal else get_args(hint)
    return [kind for argument in inner for kind in _types_in(argument)] or [hint]


def _key(name: str, hint: object) -> str:
    """Return a key with the values that it can have, if they are few."""
    kind = _types_in(hint)[0]
    values = list(kind.__members__.values()) if isinstance(kind, EnumType) else get_args(kind)
    return f"`{name}` ({_as_code(values)})" if 0 < len(values) <= _MOST_VALUES else f"`{name}`"


def _object_rows(command: str, kind: type, paths: Sequence[str] = ()) -> Iterator[list[str]]:
    hints = get_type_hints(kind)
    yield [f"`{command}`", _as_code(paths), ", ".join(_key(name, hint) for name, hint in hints.items())]
    inner: dict[type, list[str]] = {}
    for name, hint in hints.items():
        for part in _types_in(hint):
            if isinstance(part, type) and is_dataclass(part):
                inner.setdefault(part, []).append(".".join([*paths[:1], name]))
    for part, places in inner.items():
        yield from _object_rows(command, part, places)


def _documents() -> str:
    rows = (row for command, kind in _DOCUMENTS.items() for row in _object_rows(command, kind))
    return _table(["`--json` of", "Inside", "Keys"], rows)


def _events() -> str:
    rows = ([f"`{name}`", _as_code(keys.split()), meaning] for name, keys, meaning in SHAPES.values())
    return _table(["Event", "Further keys", "When"], rows)


def _command_sections(command: click.Command, name: str, settings: Schema) -> Iterator[str]:
    context = click.Context(command)
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            inner = command.get_command(context, word)
            assert inner
            yield from _command_sections(inner, f"{name} {word}", settings)
        return
    own, shared = [], []
    for option in command.params:
        if not (isinstance(option, click.Option) and (record := option.get_help_record(context))):
            continue
        setting = settings.get(option.name)
        if setting and record[1].startswith(setting["description"]):
            shared.append(option.opts[0])
        elif option.name not in ("verbose", "as_json"):
            own.append([f"`{record[0]}`", _markdown(record[1])])
    usage = [name, *command.collect_usage_pieces(context)[1:]]
    usage += ["[--json]"] * any(option.name == "as_json" for option in command.params)
    yield f"### {name}"
    yield f"`{' '.join(usage)}`"
    yield from map(_markdown, re.split(r"\n\s*\n", (command.help or "").strip()))
    if own:
        yield _table(["Flag", "Meaning"], own)
    if len(shared) == len(settings):
        yield "It takes every [setting](settings.md) as a flag."
    elif shared:
        yield f"It takes these [settings](settings.md) as flags: {_as_code(shared)}."


def _commands() -> str:
    settings = _schema("settings")["properties"]
    programs = laneway_group(), steward_group()
    return "\n\n".join(
        section for program in programs for section in _command_sections(program, str(program.name), settings)
    )


_TABLES: dict[str, Callable[[], str]] = {
    "commands": _commands,
    "settings": _settings,
    "report": _report,
    "documents": _documents,
    "events": _events,
    "plan": _plan_keys,
    "task": lambda: _plan_keys("TaskTable"),
    "check": lambda: _plan_keys("CheckTable"),
}


def current_text(page: Path) -> str:
    """Return the text of `page`, with its generated tables as the code has them now."""
    return _BLOCK.sub(lambda found: f"{found[1]}\n{_TABLES[found[2]]()}\n\n", page.read_text())


def main() -> None:
    for page in ROOT.glob("docs/*.md"):
        page.write_text(current_text(page))
    for name in NAMES:
        (ROOT / f"schemas/{name}.schema.json").write_text(schema_text(name))


if __name__ == "__main__":
    main()
