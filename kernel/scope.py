"""Scopes: the paths that a task may change, and whether two tasks can change the same one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product

from kernel.wildcards import Lookup, Patterns, fits, meet

MAX_ENTRY_LENGTH = 1024
MAX_ENTRY_WILDCARDS = 32

_WILDCARD = re.compile(r"[*?]")
_ESCAPE = re.compile(r"\\u\{([0-9a-fA-F]{1,4})\}")
_NEEDS_ESCAPE = re.compile(r"[*?\\\x01-\x1f\x7f-\x9f]|^\s|\s$")
# In segments, a real `*` or `?` is a surrogate that no decoded path has, so it cannot pass for a wildcard.
_LITERALS = str.maketrans("*?", "\ud800\ud801")
_ROOTED = re.compile(r"(~|[A-Za-z]:)?/")
_ANY_SEGMENTS = "**"
_FEW = 4  # Globs that it is quicker to try one by one than to index.

_Pattern = tuple[str, ...]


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
        if why := _why_invalid(text):
            raise InvalidScope(f"{text[:200]!r} {why}")
        segments = _segments(_ESCAPE.sub(lambda found: _character(found).translate(_LITERALS), text))
        if text.endswith("/") or not _WILDCARD.search(text):
            segments.append(_ANY_SEGMENTS)
        return cls(text, tuple(segments))

    @cached_property
    def is_glob(self) -> bool:
        return bool(_WILDCARD.search(self.text))

    @cached_property
    def path(self) -> str:
        """The entry without `./`, doubled slashes or a trailing slash, and with its escapes decoded."""
        return "/".join(_segments(_ESCAPE.sub(_character, self.text)))

    @cached_property
    def foldings(self) -> frozenset[_Pattern]:
        """The segments without letter case. `ß` is one letter to `?`, and `ss` to some file systems."""
        if self.text.isascii():
            return frozenset({tuple(map(str.lower, self.segments))})
        return frozenset(tuple(map(fold, self.segments)) for fold in (_fold_each_letter, _fold_fully))

    @cached_property
    def prefix(self) -> str:
        """What all its foldings start with. Two entries overlap only if one's prefix starts the other's."""
        pattern, *others = self.foldings
        return "" if others else _literal_prefix(pattern)

    def covers(self, path: str) -> bool:
        names = _compose(path).translate(_LITERALS).split("/")
        return fits(self.segments, names, _ANY_SEGMENTS, _segment_fits)

    def overlaps(self, other: "Entry") -> bool:
        """Exact, except that letter case and Unicode composition are ignored, as some file systems do."""
        return any(_patterns_meet(a, b) for a in self.foldings for b in other.foldings)


def escaped(name: str) -> str:
    """Return the text that stands for exactly this path, or part of one, in an entry."""
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{{{ord(found[0]):x}}}", name)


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
        for a, b in product(self.entries, other.entries):
            if (a.prefix.startswith(b.prefix) or b.prefix.startswith(a.prefix)) and a.overlaps(b):
                return a, b
        return None


def overlap_masks(scopes: Sequence[Scope]) -> list[int]:
    """For each scope, the others that it overlaps: bit `n` stands for `scopes[n]`.

    A large plan is not compared pair by pair. Most entries are plain paths, which are looked up in a tree.
    """
    tree = _PathTree()
    globs: dict[_Pattern, int] = defaultdict(int)
    for index, scope in enumerate(scopes):
        for entry in scope.entries:
            for pattern in entry.foldings:
                if entry.is_glob:
                    globs[pattern] |= 1 << index
                else:
                    tree.add(pattern[:-1], 1 << index)
    reach = _reach_among(globs)
    # A glob finds the paths that it reaches, but they do not find it, so it is added to their masks.
    finders: dict[int, int] = defaultdict(int)
    for pattern, owners in globs.items():
        found = tree.reached_by(pattern)
        reach[pattern] |= found
        finders[found] |= owners
    masks = [0] * len(scopes)
    for found, owners in finders.items():
        for index in _bits(found):
            masks[index] |= owners
    for index, scope in enumerate(scopes):
        for entry in scope.entries:
            for pattern in entry.foldings:
                masks[index] |= reach[pattern] if entry.is_glob else tree.reached_by(pattern)
    return [mask & ~(1 << index) for index, mask in enumerate(masks)]


class _PathTree:
    """Plain paths by segment, with the masks of the scopes that name them.

    The folders that a wildcard matches are merged into one, once for all the globs that pass through them.
    """

    def __init__(self, parts: Sequence["_PathTree"] = ()) -> None:
        self._parts = parts
        self._here = self._here_or_beneath = 0
        for part in parts:
            self._here |= part._here
            self._here_or_beneath |= part._here_or_beneath
        if not parts:
            self._children = {}

    def add(self, path: Sequence[str], owner: int) -> None:
        node = self
        for name in path:
            node._here_or_beneath |= owner
            node = node._children.get(name) or node._children.setdefault(name, _PathTree())
        node._here_or_beneath |= owner
        node._here |= owner

    def reached_by(self, pattern: _Pattern) -> int:
        mask, node = self._here, self
        for segment in pattern:
            if segment == _ANY_SEGMENTS:
                # Each path may be a folder, in which the rest of the pattern can match.
                return mask | node._here_or_beneath
            if segment in node._children:
                node = node._children[segment]
            elif node._children and _WILDCARD.search(segment):
                node = node._matching(segment)
            else:
                break
            mask |= node._here
        return mask

    @cached_property
    def _children(self) -> dict[str, "_PathTree"]:
        by_name = defaultdict(list)
        for part in self._parts:
            for name, task in part._children.items():
                by_name[name].append(task)
        return {name: _PathTree(parts) if parts[1:] else parts[0] for name, parts in by_name.items()}

    @cached_property
    def _matching(self) -> Callable[[str], "_PathTree"]:
        tasks = list(self._children.values())
        names = _segment_lookup({name: 1 << index for index, name in enumerate(self._children)})
        merged = cache(lambda found: _PathTree([tasks[index] for index in _bits(found)]))
        return lambda segment: merged(names(segment))


class _GlobGroup:
    """The globs that have the same text before their first wildcard. Bit `n` stands for `patterns[n]`."""

    def __init__(self, prefix: str, globs: Mapping[_Pattern, int]) -> None:
        self.prefix, self.patterns, self._owners = prefix, list(globs), list(globs.values())
        self._known: dict[tuple[int, int], int] = {}

    def meeting(self, pattern: _Pattern) -> int:
        if len(self.patterns) <= _FEW:
            return sum(1 << index for index, own in enumerate(self.patterns) if _patterns_meet(pattern, own))
        return self._index.meeting(pattern)

    def owners(self, found: int, start: int = 0) -> int:
        """Half by half, so that masks which are nearly the same share most of the work."""
        top = found.bit_length() - 1
        if found.bit_count() <= 1:
            return found and self._owners[start + top]
        if (found, start) not in self._known:
            half = 1 << (top.bit_length() - 1)
            low, high = found & ((1 << half) - 1), found >> half
            self._known[found, start] = self.owners(low, start) | self.owners(high, start + half)
        return self._known[found, start]

    @cached_property
    def _index(self) -> Patterns:
        bits = {pattern: 1 << index for index, pattern in enumerate(self.patterns)}
        return Patterns(bits.items(), _ANY_SEGMENTS, _segment_lookup)


def _reach_among(globs: dict[_Pattern, int]) -> dict[_Pattern, int]:
    """For each glob, the owners of the globs that it meets.

    Two can meet only if the text before one's first wildcard starts the other's. In sorted order those are
    the groups on a stack.
    """
    by_prefix: dict[str, dict[_Pattern, int]] = defaultdict(dict)
    for pattern, owners in globs.items():
        by_prefix[_literal_prefix(pattern)][pattern] = owners
    reach = dict(globs)
    finders: dict[tuple[_GlobGroup, int], int] = defaultdict(int)
    stack: list[_GlobGroup] = []
    for prefix in sorted(by_prefix):
        while stack and not prefix.startswith(stack[-1].prefix):
            stack.pop()
        stack.append(own := _GlobGroup(prefix, by_prefix[prefix]))
        for pattern, group in product(own.patterns, stack if own.patterns[1:] else stack[:-1]):
            found = group.meeting(pattern)
            reach[pattern] |= group.owners(found)
            if group is not own:
                finders[group, found] |= globs[pattern]
    for (group, found), owners in finders.items():
        for index in _bits(found):
            reach[group.patterns[index]] |= owners
    return reach


def _segment_lookup(segments: Mapping[str, int]) -> Lookup:
    # Bounded, since each answer is as long as the list of all patterns.
    return lru_cache(maxsize=1024)(Patterns(segments.items(), "*", _character_lookup).meeting)


def _character_lookup(characters: Mapping[str, int]) -> Lookup:
    every, wild = sum(characters.values()), characters.get("?", 0)
    return lambda character: every if character == "?" else characters.get(character, 0) | wild


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (index := mask.bit_length() - 1)
        mask ^= 1 << index


def _why_invalid(text: str) -> str | None:
    parts = text.split("/")
    if not text.strip():
        return "is empty"
    if len(text) > MAX_ENTRY_LENGTH:
        return f"is longer than {MAX_ENTRY_LENGTH} characters"
    if text.count("*") + text.count("?") > MAX_ENTRY_WILDCARDS:
        return f"has more than {MAX_ENTRY_WILDCARDS} wildcards"
    # Any other escape could spell a `/` or a `..` that the rules below do not see.
    if "\\" in _ESCAPE.sub(lambda found: "" if _NEEDS_ESCAPE.match(_character(found)) else found[0], text):
        return "has a backslash; separate folders with /"
    if not text.isprintable() and any(unicodedata.category(character) == "Cc" for character in text):
        return "has a control character"
    if _ROOTED.match(text) or ".." in parts:
        return "leaves the repository; give a path from its root"
    if ".git" in map(str.lower, parts):
        return "is inside .git"
    return None


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16))


def _segments(text: str) -> list[str]:
    return [part for part in _compose(text).split("/") if part not in ("", ".")]


def _literal_prefix(glob: _Pattern) -> str:
    """The text before the first wildcard. Before `**`, a slash may not be there."""
    return _WILDCARD.split("/".join(glob), maxsplit=1)[0].removesuffix("/")


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _fold_each_letter(text: str) -> str:
    return "".join(folded if len(folded := char.casefold()) == 1 else char.lower()[0] for char in text)


def _fold_fully(text: str) -> str:
    return _compose(unicodedata.normalize("NFD", text).casefold())


def _patterns_meet(a: _Pattern, b: _Pattern) -> bool:
    return meet(a, b, _ANY_SEGMENTS, _segments_meet)


def _segment_fits(pattern: str, name: str) -> bool:
    return pattern == name or fits(pattern, name, "*", lambda wanted, found: wanted in ("?", found))


def _segments_meet(a: str, b: str) -> bool:
    return a == b or meet(a, b, "*", lambda x, y: x == y or "?" in (x, y))
