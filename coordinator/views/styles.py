"""Styled lines for a terminal. `pieces_of` removes control characters from what users wrote."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, TextIO

import click

from lanes.text import printable


class Tone(StrEnum):
    """The values are rich's names for these styles."""

    PLAIN = "none"
    STRONG = "bold"
    FAINT = "dim"
    GOOD = "green"
    BAD = "red"
    WARNING = "yellow"
    BUSY = "cyan"


class Styled(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


Line = Sequence[str | Styled]


def pieces_of(line: Line) -> list[Styled]:
    pieces = (Styled(piece) if isinstance(piece, str) else piece for piece in line)
    return [Styled(printable(text), tone) for text, tone in pieces]


def render(lines: Iterable[Line], *, colour: bool = False) -> str:
    return "\n".join(
        "".join(_coloured(piece) if colour else piece.text for piece in pieces_of(line)).rstrip()
        for line in lines
    )


def paragraphs(sections: Iterable[Iterable[Line]], *, colour: bool) -> str:
    """Render the sections that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, (render(section, colour=colour) for section in sections)))


def wrapped(line: Line, width: int, indent: int) -> Iterator[Line]:
    """Break `line` between words, and indent the further lines. Not for a command that people copy."""
    row: list[Styled] = []
    used = 0
    for text, tone in pieces_of(line):
        for word in re.findall(r"\s*\S+|\s+", text):
            if used + len(word) > width and used > indent and word.strip():
                yield row
                row, used = [Styled(" " * indent + word.lstrip(), tone)], indent + len(word.lstrip())
            else:
                row, used = [*row, Styled(word, tone)], used + len(word)
    yield row


def understands_escapes(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


def wants_colour(stream: TextIO) -> bool:
    return understands_escapes(stream) and not os.environ.get("NO_COLOR")


def _coloured(piece: Styled) -> str:
    text, tone = piece
    if tone in (Tone.STRONG, Tone.FAINT):
        return click.style(text, bold=True) if tone is Tone.STRONG else click.style(text, dim=True)
    return text if tone is Tone.PLAIN else click.style(text, fg=tone.value)
