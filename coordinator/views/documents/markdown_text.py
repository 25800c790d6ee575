"""Users' text in Markdown, where GitHub must neither format, link, mention nor close anything."""

import re
from collections.abc import Sequence
from itertools import product

from lanes.text import listed, one_line

_SPAN = r"(?<!`)(?P<ticks>`+)(?!`)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)"
_ARGUMENTS = r"(?<=\w)\((?:[^()`]|\([^()`]*\))*\)"
_WORD = re.compile(rf"(?:{_SPAN}|{_ARGUMENTS}|\S)+")
_OPENING, _CLOSING = "('\"“\u2018", ",.;:!?)'\"…”\u2019"
_IN_SENTENCE = re.compile(rf"([{_OPENING}]{{0,4}})(.+?)([{_CLOSING}]{{0,6}})")
_PLAIN = re.compile(r"[^\W_]+(?:['\u2019./_-][^\W_]+)*|[\u2013—→…]")
_LINKED = re.compile(r"www\.|gh-\d|:[\w/-]", re.IGNORECASE)


def words(text: str, width: int = 300) -> str:
    """Prose stays prose. A word that is anything more becomes code, as does what was between backticks."""
    return _WORD.sub(lambda found: _word(found[0]), _shortened(text, width))


def next_step(text: str) -> str:
    """A command, or a sentence that quotes some."""
    return words(text, 600) if "`" in text else _span(one_line(text, 600))


def code(text: str) -> str:
    """Whole, since a command that is cut cannot be run."""
    return _span(one_line(text, len(text)))


def paths(names: Sequence[str], limit: int) -> str:
    """Each as code, whatever it holds."""
    return listed([_span(one_line(name, 300)) for name in names], limit)


def _span(line: str) -> str:
    """A span of code, the one place in which GitHub leaves everything alone."""
    ticks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"`{line}`" if ticks == "`" and line else f"{ticks} {line} {ticks}"


def _shortened(text: str, width: int) -> str:
    """A span of code that is cut still gets its closing backticks."""
    whole, line = one_line(text, 10 * width), one_line(text, width)
    for span in re.finditer(_SPAN, whole) if line != whole else ():
        if span.start() < width - 1 < span.end():
            kept = whole[span.start("code") : min(width - 1, span.end("code"))]
            return whole[: span.start()] + _span(f"{kept}…")
    return line


def _word(word: str) -> str:
    pieces = re.split(_SPAN, word)
    around, quoted = pieces[::3], [piece.strip() for piece in pieces[2::3]]
    if not quoted:
        opening, middle, closing = _parts(word)
        is_plain = _PLAIN.fullmatch(middle) and not _LINKED.search(middle)
        return word if is_plain else opening + _span(middle) + closing
    if all(map(_may_touch_code, around)):
        return "".join(text + _span(code) for text, code in zip(around, quoted, strict=False)) + around[-1]
    # Two spans side by side would be read as one with backticks in it.
    opening, middle, closing = _parts("".join(map("".join, zip(around, [*quoted, ""], strict=True))))
    return opening + _span(middle) + closing


def _may_touch_code(text: str) -> bool:
    bare = text.strip(f"{_OPENING}{_CLOSING}/-")
    return not _LINKED.search(text) and (not bare or bool(_PLAIN.fullmatch(bare)))


def _parts(word: str) -> tuple[str, str, str]:
    """The sentence's punctuation on either side, and the word with its own brackets and quotes."""
    found = _IN_SENTENCE.fullmatch(word)
    assert found
    first, last = found.span(2)
    if not _PLAIN.fullmatch(found[2]):
        cuts = sorted(product(range(first + 1), range(last, len(word) + 1)), key=lambda cut: cut[1] - cut[0])
        first, last = next((cut for cut in cuts if _is_balanced(word[slice(*cut)])), (first, last))
    return word[:first], word[first:last], word[last:]


def _is_balanced(text: str) -> bool:
    return text.count("(") == text.count(")") and not any(text.count(quote) % 2 for quote in "'\"")
