"""Collecting all the faults of a user's input, so that one refusal names them all."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from coordinator.refusal import Reason, Refusal
from lanes.text import one_line, shortened

MAX_SHOWN = 50
_MAX_COMPARISONS = 20_000


class Fault(ValueError):
    """One fault. The message follows the name of the place where it was found."""


class Faults:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._compared = 0

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, where: str, message: str) -> None:
        self._lines.append(f"{where}: {message}" if where else message)

    @contextmanager
    def at(self, where: str) -> Iterator[None]:
        """Record a `Fault` that the block raises, and go on after the block."""
        try:
            yield
        except Fault as fault:
            self.add(where, str(fault))

    def hint(self, word: str, known: Collection[str]) -> str:
        """`; did you mean 'x'?`, or nothing."""
        # Thousands of wrong names among thousands of right ones would take minutes to compare.
        if self._compared > _MAX_COMPARISONS:
            return ""
        self._compared += len(known)
        names = {name.lower(): name for name in known}
        close = difflib.get_close_matches(word[:200].lower(), names, n=1, cutoff=0.7)
        return f"; did you mean {names[close[0]]!r}?" if close else ""

    def raise_any(self, reason: Reason, recovery_action: str = "") -> None:
        """Raise one `Refusal` with all the faults, if there are any."""
        if self:
            raise self.refusal(reason, recovery_action)

    def refusal(self, reason: Reason, recovery_action: str) -> Refusal:
        lines = [one_line(line, 1000) for line in self._lines[:MAX_SHOWN]]
        if len(self) > MAX_SHOWN:
            lines.append(f"and {len(self) - MAX_SHOWN} more faults")
        return Refusal(reason, "\n".join(lines), recovery_action)


def shown(value: object) -> str:
    """A value from a file, short and in the file's own terms."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case str():
            return repr(shortened(value, 200))
        case dict():
            return "a table"
        case list() | tuple():
            return "a list"
        case int() if value.bit_length() > 128:
            return "a huge number"
    return str(value)
