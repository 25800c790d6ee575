"""Scopes: the paths that a task may change, and whether two tasks can change the same one."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernel.wildcards import fits, meet

MAX_ENTRY_LENGTH = 1024
MAX_ENTRY_WILDCARDS = 32

_WILDCARD = re.compile(r"[*?]")
_ANY_SEGMENTS = "**"


class InvalidScope(ValueError):
    """A scope entry that names no place in a repository. The message says why."""


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a glob. An entry without wildcards covers itself and all that is beneath it."""

    text: str
    segments: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """Raises `InvalidScope`."""
        if fault := _fault(text):
            raise InvalidScope(f"{text[:200]!r} {fault}")
        segments = _segments(text)
        if text.endswith("/") or not _WILDCARD.search(text):
            segments.append(_ANY_SEGMENTS)
        return cls(text, tuple(segments))

    @cached_property
    def is_glob(self) -> bool:
        return bool(_WILDCARD.search(self.text))

    @cached_property
    def path(self) -> str:
        """The entry without `./`, doubled slashes or a trailing slash."""
        return "/".join(_segments(self.text))

    @cached_property
    def folded(self) -> tuple[str, ...]:
        return tuple(map(_fold, self.segments))

    def covers(self, path: str) -> bool:
        return fits(self.segments, _compose(path).split("/"), _ANY_SEGMENTS, _segment_fits)

    def overlaps(self, other: "Entry") -> bool:
        """Exact, except that letter case and Unicode composition are ignored, as some file systems do."""
        return meet(self.folded, other.folded, _ANY_SEGMENTS, _segments_meet)


class Scope:
    def __init__(self, entries: Iterable[str] = ()) -> None:
        """Raises `InvalidScope`."""
        self.entries = tuple(map(Entry.parse, entries))
        self._paths = frozenset(entry.path for entry in self.entries if not entry.is_glob)
        self._globs = tuple(entry for entry in self.entries if entry.is_glob)

    def covers(self, path: str) -> bool:
        prefix = _compose(path)
        while prefix not in self._paths:
            if not prefix:
                return any(glob.covers(path) for glob in self._globs)
            prefix = prefix.rpartition("/")[0]
        return True

    def overlap(self, other: "Scope") -> tuple[Entry, Entry] | None:
        """An entry of each scope under which one path can fall, or None if the scopes are disjoint."""
        return next(((a, b) for a in self.entries for b in other.entries if a.overlaps(b)), None)


def overlap_masks(scopes: Sequence[Scope]) -> list[int]:
    """For each scope, the others that it overlaps: bit `n` stands for `scopes[n]`.

    Two entries can meet only if the text before one's first wildcard starts the other's. In sorted order
    those are the entries on a stack, so that a large plan is not compared pair by pair.
    """
    owners: dict[tuple[str, ...], int] = {}
    for index, scope in enumerate(scopes):
        for entry in scope.entries:
            owners[entry.folded] = owners.get(entry.folded, 0) | 1 << index
    reach = dict(owners)
    stack: list[tuple[str, tuple[str, ...]]] = []
    for lead, pattern in sorted((_lead(pattern), pattern) for pattern in owners):
        while stack and not lead.startswith(stack[-1][0]):
            stack.pop()
        for _, other in stack:
            if meet(pattern, other, _ANY_SEGMENTS, _segments_meet):
                reach[pattern] |= owners[other]
                reach[other] |= owners[pattern]
        stack.append((lead, pattern))
    masks = []
    for index, scope in enumerate(scopes):
        mask = 0
        for entry in scope.entries:
            mask |= reach[entry.folded]
        masks.append(mask & ~(1 << index))
    return masks


def _fault(text: str) -> str | None:
    parts = text.split("/")
    if not text.strip():
        return "is empty"
    if len(text) > MAX_ENTRY_LENGTH:
        return f"is longer than {MAX_ENTRY_LENGTH} characters"
    if text.count("*") + text.count("?") > MAX_ENTRY_WILDCARDS:
        return f"has more than {MAX_ENTRY_WILDCARDS} wildcards"
    if "\\" in text:
        return "has a backslash; separate folders with /"
    if not text.isprintable() and any(unicodedata.category(character) == "Cc" for character in text):
        return "has a control character"
    if text.startswith(("/", "~/")) or ".." in parts:
        return "leaves the repository; give a path from its root"
    if ".git" in map(str.lower, parts):
        return "is inside .git"
    return None


def _segments(text: str) -> list[str]:
    return [part for part in _compose(text).split("/") if part not in ("", ".")]


def _lead(pattern: tuple[str, ...]) -> str:
    return _WILDCARD.split("/".join(pattern), maxsplit=1)[0]


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _fold(text: str) -> str:
    # One character stays one character, or `?` would mean something else after folding.
    if text.isascii():
        return text.lower()
    return "".join(folded if len(folded := each.casefold()) == 1 else each.lower()[0] for each in text)


def _segment_fits(pattern: str, name: str) -> bool:
    return pattern == name or fits(pattern, name, "*", lambda wanted, found: wanted in ("?", found))


def _segments_meet(a: str, b: str) -> bool:
    return a == b or meet(a, b, "*", lambda x, y: x == y or "?" in (x, y))
