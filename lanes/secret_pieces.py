"""Recognising a secret that was cut short or cut in two, by any long enough piece of its secret part."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise

_RANDOM_PIECE = 12
"""pytest shows this many characters of each end of a long string."""
_ANY_PIECE = 24
"""For a piece of words or numbers. It is longer than the prefixes that vendors give their keys."""
_LONG_KEY = 80
"""From this length on, a key is often an encoded structure, which begins like all others of its kind."""

_PUBLIC = re.compile(
    rb"(?<![\w+])[\w+]+://[^/?#\s]*"  # The host of an address. Its password is a secret by itself.
    rb"|eyJ[\w-]*+\."  # The header and the claims of a JSON Web Token.
    rb"|^(?:MI[IG]|MH[cQ]|MC4C)[\w+/]{0,47}"  # The header of a private key in DER.
    rb"|^(?:b3BlbnNzaC1r|LS0tLS1CRUdJTi)[\w+/]{0,100}"  # That of OpenSSH, or of PEM in base64.
)
_WORD = re.compile(rb"(?<![^\W_])(?:(?:[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*|[A-Z]+)\d*|\d+)(?![^\W_])")
_NAME = re.compile(rb"[\w-]+")


class Pieces:
    def __init__(self, masks: Mapping[bytes, bytes]) -> None:
        """`masks` has what takes the place of each secret."""
        self._values = masks

    def found_in(self, data: bytes) -> set[bytes]:
        """Return the pieces that `data` has. The time that this takes hardly depends on their number."""
        if not (by_number := self._by_number):
            return set()
        # Read as 8-byte numbers from offsets 0 and 4, `data` has a number that lies inside each such piece.
        parts = (memoryview(data)[offset:] for offset in (0, 4))
        numbers = (part[: len(part) // 8 * 8].cast("Q") for part in parts)
        hits = {number for part in numbers for number in self._numbers.intersection(part)}
        return {piece for piece in {piece for number in hits for piece in by_number[number]} if piece in data}

    def mask(self, data: bytes) -> bytes:
        parts, end = list[bytes](), 0
        for start, piece in self._places(data):
            if start >= end:
                parts += data[end:start], self._masks[piece]
            end = max(end, start + len(piece))
        return b"".join((*parts, data[end:]))

    def safe_end(self, data: bytes, end: int) -> int:
        """Return where to cut a stream, at `end` or before it, so that the cut is in no piece."""
        starts = range(max(len(data) - _ANY_PIECE, 0), end) if self._masks else ()
        end = next((start for start in starts if any(data[start:] in value for value in self._values)), end)
        for start, piece in reversed(self._places(data) if end < len(data) else ()):
            end = start if start < end < start + len(piece) else end
        return end

    def _places(self, data: bytes) -> list[tuple[int, bytes]]:
        places = []
        for piece in self.found_in(data):
            start = -1
            while (start := data.find(piece, start + 1)) >= 0:
                places.append((start, piece))
        return sorted(places)

    @cached_property
    def _masks(self) -> dict[bytes, bytes]:
        return {piece: mask for value, mask in self._values.items() for piece in _pieces_of(value)}

    @cached_property
    def _by_number(self) -> dict[int, list[bytes]]:
        found = defaultdict(list)
        for piece in self._masks:
            for offset in range(4):
                found[memoryview(piece)[offset : offset + 8].cast("Q")[0]].append(piece)
        return found

    @cached_property
    def _numbers(self) -> frozenset[int]:
        return frozenset(self._by_number)


def _pieces_of(value: bytes) -> Iterator[bytes]:
    """Yield the shortest pieces that cannot turn up by chance, nor in another key of the same kind."""
    first = _ANY_PIECE + 1 - _RANDOM_PIECE if len(value) >= _LONG_KEY else 0
    value = _PUBLIC.sub(lambda found: b" " * len(found[0]), value)
    without_words = _WORD.sub(lambda found: b" " * len(found[0]), value)
    for start in range(len(value) - _RANDOM_PIECE + 1):
        short, long = value[start : start + _RANDOM_PIECE], value[start : start + _ANY_PIECE]
        is_random = without_words.count(b" ", start, start + _RANDOM_PIECE) <= 2 and b" " not in short
        # An alphabet or a run of one character has few different steps.
        if is_random and start >= first and len({b - a for a, b in pairwise(short)}) > 4:
            yield short
        elif len(long) == _ANY_PIECE and len(set(long)) >= 8 and _NAME.fullmatch(long):
            yield long
