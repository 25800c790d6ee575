"""Choosing `grow_into`, `union_paths` and `prove` from the files that a repository tracks."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from coordinator.input_faults import Fault
from coordinator.preparation.file_kinds import CHANGELOG, CI, FOR_AGENTS, HOOKS, SECRETS
from coordinator.starter.catalog import CHANGELOG_TOOLS
from coordinator.starter.folder import Folder
from kernel.scope import Entry, InvalidScope, Scope
from lanes.suite import TEST_DATA, TESTS

# Hidden names at the root configure tools. The folders hold CI scripts, or other people's code.
_NOT_ORDINARY = re.compile(r"\.(?!gitignore$)|(ci|vendor|third[-_]party|node_modules)/", re.IGNORECASE)
_CODE_AT_THE_ROOT = (".go", ".c", ".h")
"""In other languages, a new file at the root is mostly one that configures a tool."""


@dataclass(frozen=True)
class PathSettings:
    grow_into: list[str]
    union_paths: list[str]
    left_out: list[str]
    """The files that are not in `grow_into`, although a reader would expect them there."""


def choose_paths(root: Path, tracked: Collection[str]) -> PathSettings:
    held = {path for path in tracked if any(kind.search(path) for kind in (CI, HOOKS, FOR_AGENTS, SECRETS))}
    # CLAUDE.md is often a link, and the instructions are in its target.
    links = (root / path for path in held if (root / path).is_symlink())
    targets = tuple(f"{os.path.relpath(os.path.realpath(link), root)}/" for link in links)
    held |= {path for path in tracked if f"{path}/".startswith(targets)}
    ordinary = sorted(path for path in tracked if not _NOT_ORDINARY.match(path))
    changelogs = [p for p in ordinary if CHANGELOG.fullmatch(p) and p not in held and _is_literal(p)]
    entries = [entry for entry in dict.fromkeys(_entries("", ordinary, held)) if entry not in changelogs]
    scope = Scope((*entries, *changelogs))
    left_out = [path for path in ordinary if not scope.covers(path) and ("/" in path or path not in held)]
    if note_folders := _changelog_tools(Folder(root, tracked)):
        return PathSettings([*entries, *filter(None, note_folders)], [], left_out)
    return PathSettings(entries, changelogs, left_out)


def _changelog_tools(root: Folder) -> list[str | None]:
    """Return the folder for notes, or None, of each tool that writes the changelog."""
    found = []
    for sign, folder in CHANGELOG_TOOLS:
        with suppress(Fault):  # The search for toolchains names the file.
            found += [folder] if root.shows(sign) else []
    return found


def find_tests(tracked: Collection[str]) -> list[str]:
    """Scope entries for the tests and their data, or none if there are no tests."""
    rest, found = [path for path in tracked if not _NOT_ORDINARY.match(path)], []
    for entry in map(Entry.parse, (*TESTS, *TEST_DATA)):
        word = max(re.split(r"[*?/]+", entry.text), key=len)  # Much quicker to look for than the pattern.
        if covered := {path for path in rest if word in path and entry.covers(path)}:
            found.append(entry.text)
            rest = [path for path in rest if path not in covered]
    return found if found and found[0] in TESTS else []


def _entries(folder: str, paths: list[str], held: set[str]) -> Iterator[str]:
    """Entries that cover `paths`, which are in `folder`, and nothing in `held`. Some are repeated."""
    groups = defaultdict(list)
    for path in paths:
        name, slash, _ = path.removeprefix(folder).partition("/")
        groups[folder + name + slash].append(path)
    held_suffixes = {path.rpartition(".")[2].casefold() for path in groups if path in held}
    for entry, members in groups.items():
        if not _is_literal(entry) or held.issuperset(members):
            continue
        suffix = PurePosixPath(entry).suffix
        if not held.isdisjoint(members):
            yield from _entries(entry, members, held)
        elif (
            (suffix if folder else suffix in _CODE_AT_THE_ROOT)
            and [entry] == members
            and suffix[1:].casefold() not in held_suffixes
        ):
            yield f"{folder}*{suffix}"  # So that a task can add a file beside these.
        else:
            yield entry


def _is_literal(path: str) -> bool:
    """Whether the path, as a scope entry, names itself alone. Entries cannot escape a wildcard."""
    try:
        return path.isprintable() and path == path.strip() and not Entry.parse(path).is_glob
    except InvalidScope:
        return False
