"""The settings that an imported plan needs: `prove`, and `grow_into` for the paths that no item names."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from coordinator.new_files import edit_file
from coordinator.readers.settings import SETTINGS_FILE
from coordinator.settings import Settings
from coordinator.starter.paths import choose_paths, find_tests
from kernel.scope import Scope

_NO_CODE = re.compile(
    r"(?i)(^|/)(\.[^/]*(/.*)?|licen[cs]e[^/]*|laneway\.toml|tasks\.json)$|\.(md|rst|txt)$|^docs/"
)
_WHY = {
    "grow_into": "A task may change these although they are not in its scope.",
    "prove": "The tests. A task must have a check that fails when its other changes are taken away.",
}


@dataclass(frozen=True)
class Needs:
    values: dict[str, list[str]]
    """For the settings that nobody has set."""
    can_grow: bool
    """Whether growth lets a task that names no path reach the code."""
    tests: list[str]
    """Where a task that cannot grow may put the test that proves it."""
    uncovered: list[str]
    """Folders in which the list works, and into which no task may grow."""


def needs_of(root: Path, settings: Settings, tracked: Collection[str], named: Iterable[str]) -> Needs:
    code = [path for path in tracked if not _NO_CODE.search(path)]
    tops = {path.partition("/")[0] for path in tracked}
    new = [path for path in named if "/" in path and path.partition("/")[0] not in tops]
    # In a new project the folders exist only in the list, and `init` would not know of them.
    planned = [] if code else [f"{path}file" if path.endswith("/") else path for path in new]
    grow_into = choose_paths(root, [*tracked, *planned]).grow_into if code or planned else []
    wanted = {"grow_into": grow_into, "prove": find_tests(tracked)}
    values = {key: value for key, value in wanted.items() if value and key not in settings.model_fields_set}
    growth = Scope(values.get("grow_into", settings.grow_into))
    uncovered = {
        f"{path.partition('/')[0]}/" for path in planned if path[0] != "." and not growth.covers(path)
    }
    can_grow = bool(settings.max_growth) and any(map(growth.covers, code))
    tests = [] if can_grow else list(values.get("prove", settings.prove))
    return Needs(values, can_grow, tests, sorted(uncovered))


def add_settings(root: Path, values: dict[str, list[str]]) -> None:
    """Sets these in `laneway.toml`, and changes nothing else there. Raises `Refusal`."""
    edit_file(root / SETTINGS_FILE, lambda text: _with_values(text, values))


def _with_values(text: str, values: dict[str, list[str]]) -> str:
    document = tomlkit.parse(text)
    for key, entries in values.items():
        array = tomlkit.array()
        array.extend(entries)
        if key not in document:
            array.comment(_WHY[key])
        document[key] = array.multiline(len(str(entries)) > 80)
    return document.as_string()
