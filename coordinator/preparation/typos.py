"""Scope entries that look like a misspelling of a tracked path. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernel.intent import Intent
from kernel.scope import Entry

_WORD = re.compile(r"[^\W\d_]+")
_ALTERNATIVES = re.compile(r"\{[^{}]*,[^{}]*\}")
_SHORTEST_WORD = 4  # `api` and `app` are two words; `parser` and `parsor` are one.


class TypoFinder:
    def __init__(self, tracked: Iterable[str]) -> None:
        self._names: dict[str, set[str]] = defaultdict(set)
        for path in tracked:
            folder, _, name = path.rpartition("/")
            while name and name not in self._names[folder]:
                self._names[folder].add(name)
                folder, _, name = folder.rpartition("/")
        self._indexes: dict[str, dict[str, str]] = {}

    def warnings(self, intent: Intent) -> Iterator[str]:
        named = {entry.path for entry in intent.paths.entries}
        for entry in intent.paths.entries:
            if _ALTERNATIVES.search(entry.text):
                yield f"{entry.text} has braces, which are ordinary characters in a scope. List each path."
            # A task that names both spellings renames the one to the other.
            elif (meant := self._meant(entry)) and meant not in named:
                slash = "/" * entry.text.endswith("/")
                yield f"{entry.text} is not in the repository. Did you mean {meant}{slash}?"

    def _meant(self, entry: Entry) -> str | None:
        parts = entry.path.split("/")
        for index, name in enumerate(parts):
            folder = "/".join(parts[:index])
            if "*" in name or "?" in name or folder not in self._names:
                return None
            if name not in self._names[folder]:
                known = self._index(folder)
                near = next((known[key] for key in _keys(name) if key in known), None)
                return near and "/".join([*parts[:index], near, *parts[index + 1 :]])
        return None

    def _index(self, folder: str) -> dict[str, str]:
        """The names in `folder`, by key. Similar names share a key, so none is compared with all."""
        if folder not in self._indexes:
            names = sorted(self._names[folder])
            self._indexes[folder] = {key: name for name in names for key in _keys(name)}
            self._indexes[folder] |= {_plain(name): name for name in names}
        return self._indexes[folder]


def _plain(name: str) -> str:
    return name.casefold().replace("-", "_")


def _keys(name: str) -> Iterator[str]:
    """The name whatever its case, with one letter left out, and with each word's letters in any order."""
    yield (name := _plain(name))
    for word in _WORD.finditer(name):
        if len(word[0]) >= _SHORTEST_WORD:
            yield from (name[:place] + name[place + 1 :] for place in range(*word.span()))
    yield "/" + _WORD.sub(lambda word: "".join(sorted(word[0])), name)
