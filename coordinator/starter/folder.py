"""A folder of the repository as `init` reads it: its files, and the values in its manifests."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coordinator.input_faults import Fault
from coordinator.readers.files import MIB, parse_json, parse_toml, read_text
from kernel.scope import Entry, InvalidScope

_MAX_MANIFEST_BYTES = 4 * MIB


def _parse_yaml(text: str) -> object:
    import yaml  # Only now, since few repositories need it.

    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise Fault("is not valid YAML") from None


_PARSERS: Mapping[str, Callable[[str], object]] = {
    ".json": parse_json,
    ".yaml": _parse_yaml,
    ".toml": parse_toml,
    "Pipfile": parse_toml,
}


@dataclass(frozen=True)
class Sign:
    """A file that shows what a project uses."""

    file: str
    key: str = ""
    """A dotted key that the file must have."""
    text: str = ""
    """A regular expression to find in that key's value, or without a key in the file."""


@dataclass(frozen=True)
class Folder:
    """Reading a file raises `Fault`, with the file's path."""

    root: Path
    tracked: Collection[str]
    """All of the repository's files."""
    path: str = ""
    """From the root, with a slash at its end. The root's own is empty."""

    @cached_property
    def files(self) -> list[str]:
        """The tracked files at any depth, by their paths from here."""
        return [name.removeprefix(self.path) for name in self.tracked if name.startswith(self.path)]

    def beneath(self, path: str) -> "Folder":
        return Folder(self.root, self.tracked, posixpath.join(self.path, path, ""))

    def holders_of(self, name: str) -> list["Folder"]:
        """Return the folders beneath this one that have a tracked file of this name."""
        found = (path for path in self.files if path.endswith(f"/{name}") and path.isprintable())
        return [self.beneath(posixpath.dirname(path)) for path in sorted(found)]

    def matching(self, name: str, patterns: Iterable[str]) -> list["Folder"]:
        """Return those of `holders_of(name)` that a workspace's globs take in. A `!` leaves out."""
        globs: dict[bool, list[Entry]] = {False: [], True: []}
        for pattern in patterns:
            with suppress(InvalidScope):  # It leads out of the folder.
                path = posixpath.normpath(posixpath.join(pattern.removeprefix("!"), name))
                globs[pattern.startswith("!")].append(Entry.parse(path))

        def fits(folder: Folder, entries: list[Entry]) -> bool:
            return any(entry.covers(folder.path.removeprefix(self.path) + name) for entry in entries)

        return [
            folder
            for folder in self.holders_of(name)
            if fits(folder, globs[False]) and not fits(folder, globs[True])
        ]

    def has(self, *names: str) -> bool:
        return any((self.root / self.path / name).exists() for name in names)

    def tracks(self, *names: str) -> bool:
        return any(self.path + name in self.tracked for name in names)

    def shows(self, sign: Sign) -> bool:
        if not self.has(sign.file):
            return False
        if sign.key:
            found = value_at(self.manifest(sign.file), sign.key)
            return found is not None and bool(re.search(sign.text, str(found)))
        return not sign.text or bool(re.search(sign.text, self.text(sign.file), re.MULTILINE))

    def text(self, name: str) -> str:
        """Return the file's text, which is empty if there is no such file."""
        try:
            path = self.root / self.path / name
            return read_text(path, _MAX_MANIFEST_BYTES, "replace") if self.has(name) else ""
        except Fault as fault:
            raise Fault(f"{self.path}{name}: {fault}") from None

    def manifest(self, name: str) -> dict[str, object]:
        """Return the file's table, which is empty if there is no such file."""
        if not self.has(name):
            return {}
        text = self.text(name)
        try:
            return table_at(_PARSERS[Path(name).suffix or name](text))
        except Fault as fault:
            raise Fault(f"{self.path}{name}: {fault}") from None


def value_at(table: object, dotted_key: str) -> object:
    """Return the value under the key, or None."""
    for key in filter(None, dotted_key.split(".")):
        table = table.get(key) if isinstance(table, dict) else None
    return table


def table_at(table: object, dotted_key: str = "") -> dict[str, object]:
    """Return the table under the key. It is for the tool itself to complain of anything else there."""
    found = value_at(table, dotted_key)
    return found if isinstance(found, dict) else {}


def strings_at(table: object, dotted_key: str = "") -> list[str]:
    """Return the strings of the list under the key, or the keys of the table there."""
    found = value_at(table, dotted_key)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list | dict) else []
