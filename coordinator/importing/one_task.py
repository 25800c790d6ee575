"""`laneway add`: appending one task to a plan. It authorizes nothing. Blocking."""

import codecs
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from coordinator.errors import refusing
from coordinator.fields import check_argument
from coordinator.importing.plan_file import toml_array, toml_string
from coordinator.input_faults import Fault, Faults
from coordinator.new_files import replace_file
from coordinator.preparation.listings import Listings
from coordinator.preparation.prepared_run import NEVER_IN_SCOPE, PreparedRun, prepare_run
from coordinator.readers.files import parse_toml, read_text
from coordinator.readers.initiative import FOLDER, files_like
from coordinator.readers.places import id_part
from coordinator.readers.toml_plan import MAX_PLAN_BYTES, parse_toml_plan
from coordinator.refusal import Reason, Refusal
from coordinator.starter.toolchains import Detector
from kernel.locks import file_lock
from lanes.git.user_checkout import indexed
from lanes.text import printable

_ID_WORDS, _ID_LENGTH = 5, 40
_NOT_ADDED = "Nothing was added. Correct this, and add the task again."


@dataclass(frozen=True)
class Added:
    initiative: str
    task_id: str
    path: str
    checks: tuple[str, ...]
    """Empty if the plan's [defaults] gives them."""
    has_batch: bool
    """Whether the plan's batch has been started, so that `apply` authorizes the task."""
    appended: str
    """The text that the file has gained. Empty if it had this very task already."""


def add(
    slug: str,
    goal: str,
    *,
    task_id: str | None = None,
    scope: Sequence[str] = (),
    checks: Sequence[str] = (),
    after: Sequence[str] = (),
    cwd: Path | None = None,
) -> Added:
    """Append a task to the plan, or make the plan. The file's other bytes stay. Raises `Refusal`."""
    with refusing(slug):
        prepared = prepare_run(slug, None, cwd, has_plan=False)
        source = f"{FOLDER}/{slug}.toml"
        with _editing(prepared), _refusing_faults(source) as faults:
            old = _old_text(prepared, source)
            data: dict[str, Any] = parse_toml(old.removeprefix("\ufeff"))
            if data.get("task"):
                _validate(prepared, source, old, faults)
            elif not isinstance(data.get("defaults", {}), dict):
                raise Fault("defaults: must be a table")
            tables, defaults = data.get("task") or [], data.get("defaults", {})
            table = _table(prepared, defaults, goal, scope, checks, after)
            same = (old for old in tables if old == {"id": task_id or old["id"], **table})
            name, appended = next((old["id"] for old in same), None), ""
            if name is None:
                taken = [old["id"] for old in tables] + list(
                    prepared.recorded.tasks if prepared.recorded else ()
                )
                name = _new_id(goal, taken) if task_id is None else task_id
                appended = _appendix(old, {"id": name, **table})
                _check_appendable(old, appended)
                _validate(prepared, source, old + appended, faults)
                replace_file(prepared.repository.root / source, old + appended)
        return Added(slug, name, source, tuple(table.get("checks", ())), bool(prepared.recorded), appended)


def take_back(added: Added, cwd: Path | None = None) -> bool:
    """Remove what `add` appended. Return False if there is none, or someone has edited it since."""
    prepared = prepare_run(added.initiative, None, cwd, has_plan=False)
    with _editing(prepared), _refusing_faults(added.path):
        path, text = prepared.repository.root / added.path, _old_text(prepared, added.path)
        if not (added.appended and text.endswith(added.appended)):
            return False
        if rest := text.removesuffix(added.appended):
            replace_file(path, rest)
        else:
            path.unlink()
        return True


@contextmanager
def _editing(prepared: PreparedRun) -> Iterator[None]:
    """Keep two commands from overwriting each other's task. The file is replaced, so it cannot be locked."""
    with file_lock(prepared.repository.common_dir / "objects"):
        yield


@contextmanager
def _refusing_faults(source: str) -> Iterator[Faults]:
    faults = Faults()
    with faults.at(source):
        yield faults
    faults.raise_any(Reason.PLAN_INVALID, _NOT_ADDED)


def _old_text(prepared: PreparedRun, source: str) -> str:
    """Return the plan's text with its BOM, or nothing if there is no plan yet."""
    root, slug = prepared.repository.root, prepared.layout.slug
    if others := [name for name in files_like(root, slug) if name != source]:
        detail = f"{others[0]} has that slug, and `add` writes only {source}."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Add the task there by hand, or choose another slug.")
    if os.path.lexists(root / source):
        text = read_text(root / source, MAX_PLAN_BYTES)
        return "\ufeff" * (root / source).read_bytes().startswith(codecs.BOM_UTF8) + text
    if prepared.recorded and prepared.recorded.plan.tasks:
        detail = f"The batch {slug} has been started, and this checkout has no {source}."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Bring its plan back, or choose another slug.")
    if prepared.settings.carrier == "github":
        detail = f"Plans are read from GitHub here, and a new {source} would hide one of that name."
        raise Refusal(Reason.INVALID_REQUEST, detail, "Add the task on GitHub, or first make that file.")
    return ""


def _table(
    prepared: PreparedRun,
    defaults: Mapping[str, Any],
    goal: str,
    scope: Sequence[str],
    checks: Sequence[str],
    after: Sequence[str],
) -> dict[str, Any]:
    """Return the task's keys, without its id and without those that [defaults] gives."""
    if "for_each" in defaults:
        raise Fault(
            "[defaults] has for_each, which would repeat the task for each file; move it to its tasks"
        )
    table: dict[str, Any] = {"goal": goal}
    if scope:
        table["scope"] = list(scope)
    elif not defaults.get("scope"):
        if not prepared.settings.grow_into:
            detail = "The task has no scope, and the setting grow_into names no path that it could grow into."
            action = (
                "Give the paths that it may change with --scope, or set grow_into, as `laneway init` does."
            )
            raise Refusal(Reason.INVALID_REQUEST, detail, action)
        table |= {"scope": [], "grow": True}
    if checks or "checks" not in defaults:
        table["checks"] = list(checks or _suite(prepared))
    if after:
        table["blocked_by"] = list(dict.fromkeys([*defaults.get("blocked_by", ()), *after]))
    return table


def _suite(prepared: PreparedRun) -> Sequence[str]:
    """Return the commands that test the project. What a person has set counts before what is detected."""
    settings, repository = prepared.settings, prepared.repository
    toolchains = Detector(repository.root, indexed(repository.git)).toolchains()
    detected = [toolchain.suite for toolchain in toolchains if toolchain.suite]
    if suite := settings.final_checks or detected or settings.guard_checks:
        return suite
    action = "Give the command that decides whether the task is done: --check 'make test'."
    raise Refusal(Reason.INVALID_REQUEST, "Laneway finds no test command here.", action)


def _new_id(goal: str, taken: Collection[str]) -> str:
    words = id_part(goal.replace(".", " ").replace("_", " ")).lower().split("-")
    stem = "-".join(words[:_ID_WORDS])[:_ID_LENGTH].rstrip("-") or "task"
    used = {name.lower() for name in taken}
    return next(name for name in chain([stem], (f"{stem}-{n}" for n in count(2))) if name not in used)


def _appendix(old: str, table: Mapping[str, Any]) -> str:
    """Return the text that adds `table` to `old` after an empty line, with the line ends of `old`."""
    lines = ["[[task]]"]
    for key, value in table.items():
        if isinstance(value, list):
            lines.append(toml_array(key, map(_exact_string, value)))
        else:
            lines.append(f"{key} = {'true' if value is True else _exact_string(value)}")
    plain = old.removeprefix("\ufeff").replace("\r\n", "\n")
    gap = "" if not plain or plain.endswith("\n\n") else "\n" if plain.endswith("\n") else "\n\n"
    line_end = "\r\n" if 2 * old.count("\r\n") > old.count("\n") else "\n"
    return (gap + "\n".join(lines) + "\n").replace("\n", line_end)


def _exact_string(text: str) -> str:
    if printable(check_argument(text)) == text:
        return toml_string(text)
    # JSON's escapes are TOML's too, except for its surrogate pairs.
    escaped = (json.dumps(c)[1:-1] if ord(c) < 0x7F else f"\\U{ord(c):08X}" for c in text)
    return f'"{"".join(escaped)}"'


def _check_appendable(old: str, appended: str) -> None:
    try:
        parse_toml(old.removeprefix("\ufeff") + appended)
    except Fault:
        raise Fault(
            "has its tasks in `task = [...]`, which cannot be added to; write each as [[task]]"
        ) from None


def _validate(prepared: PreparedRun, source: str, text: str, faults: Faults) -> None:
    """Raises `Refusal` or `Fault`."""
    if len(text.encode()) > MAX_PLAN_BYTES:
        raise Fault("would be larger than the limit for a plan; start another")
    templates = prepared.recorded.plan.templates if prepared.recorded else ()
    lister = Listings(prepared.repository, prepared.base, NEVER_IN_SCOPE, templates)
    parse_toml_plan(text.removeprefix("\ufeff"), source, prepared.layout.slug, faults, lister)
    faults.raise_any(Reason.PLAN_INVALID, _NOT_ADDED)
