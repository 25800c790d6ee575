"""Sequences in which one element, the star, stands for any run of elements.

A path segment is such a sequence of characters, and a path is such a sequence of segments, so these two
functions serve both levels. Neither takes longer than the product of the two lengths.
"""

from collections.abc import Callable, Sequence

Agree = Callable[[str, str], bool]


def fits(pattern: Sequence[str], subject: Sequence[str], star: str, agree: Agree) -> bool:
    """Whether `pattern` matches `subject`, in which no element counts as a star."""
    at = position = 0
    last_star: tuple[int, int] | None = None
    while position < len(subject):
        if at < len(pattern) and pattern[at] == star:
            at += 1
            last_star = at, position
        elif at < len(pattern) and agree(pattern[at], subject[position]):
            at += 1
            position += 1
        elif last_star:
            # Only the latest star ever needs to grow: it can take whatever an earlier one could have.
            at, position = last_star = last_star[0], last_star[1] + 1
        else:
            return False
    return all(element == star for element in pattern[at:])


def meet(a: Sequence[str], b: Sequence[str], star: str, agree: Agree) -> bool:
    """Whether some sequence matches both patterns. `agree` says the same of two single elements."""
    if star not in b:
        return fits(a, b, star, agree)
    if star not in a:
        return fits(b, a, star, agree)
    # Each pattern's star can take all of the other's middle, so only the two ends can disagree.
    return _starts_agree(a, b, star, agree) and _starts_agree(a[::-1], b[::-1], star, agree)


def _starts_agree(a: Sequence[str], b: Sequence[str], star: str, agree: Agree) -> bool:
    length = min(a.index(star), b.index(star))
    return all(map(agree, a[:length], b[:length]))
