"""A pull request's body: Laneway's part, between two markers, and whatever people wrote. Pure."""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate

from coordinator.github.pulls import MAX_BODY
from coordinator.views.attention import TOLD

_BEGIN = "<!-- laneway:begin "
_END = "<!-- laneway:end -->"
_PART = re.compile(
    r"(?P<before>.*)^<!-- laneway:begin handled=(?P<handled>[\w,]*) lines=(?P<lines>\S*) --> *\n"
    rf"(?P<part>.*?)^{_END} *$(?P<after>.*)",
    re.DOTALL | re.MULTILINE,
)
_FENCED = re.compile(r"^(`{3,}).*?^\1$", re.DOTALL | re.MULTILINE)
_EARLIER = f"### {TOLD} earlier"
_TOLD_LIST = re.compile(rf"^(?:### {TOLD}|{_EARLIER})\n\n((?:- .*\n)+)", re.MULTILINE)
_TOLD_WORDS = re.compile(r"- (?!And \d+ more: )(?:`[^:]*: )?(.{0,80})")
"""Without the tasks that heard them, and without the end, which a shorter report cuts off."""
_TOO_LONG = "The report does not fit here. `laneway report` writes it."


@dataclass(frozen=True)
class Body:
    before: str = ""
    after: str = ""
    handled: frozenset[str] = frozenset()
    """The ids of the feedback that has been acted on, for clones other than the one that did so."""
    told: tuple[str, ...] = ()
    """The report's lines on what people told the agents. Only the clone in which they did so has these."""

    @classmethod
    def parse(cls, text: str) -> "Body":
        """The first marker lists a checksum of each of Laneway's lines. Any other line is a person's."""
        text = text.replace("\r\n", "\n")  # As a browser saves it.
        if not (found := _PART.fullmatch(text)):
            return cls(f"{text.rstrip()}\n\n" if text.strip() else "")
        own = set(re.findall("....", found["lines"]))
        lines = (line for line in found["part"].split("\n") if not line.strip() or _checksum(line) not in own)
        added = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n")
        after = f"\n\n{added}\n{found['after']}" if added.strip() else found["after"]
        lists = _TOLD_LIST.findall(_FENCED.sub("", found["part"]))  # A log in a fence may quote the heading.
        told = (line for line in "".join(lists).splitlines() if _checksum(line) in own)
        return cls(found["before"], after, frozenset(filter(None, found["handled"].split(","))), tuple(told))

    @staticmethod
    def has_report(text: str | None) -> bool:
        """Return whether Laneway has written to this body."""
        return _BEGIN in (text or "")

    def around(
        self, report: Callable[[int], str], closes: Sequence[str], handled: Collection[str]
    ) -> str | None:
        """The whole text. `report` gets the bytes that it may use. None if people's text leaves no room."""

        def with_part(text: str) -> str:
            part = "\n".join([text.rstrip(), "", *self._told_earlier(text), *closes])
            # A log in the report may quote a marker.
            part = part.replace("<!-- laneway:", "<!--  laneway:").strip()
            lines = "".join(dict.fromkeys(_checksum(line) for line in part.split("\n") if line.strip()))
            begin = (
                f"<!-- laneway:begin handled={','.join(sorted({*self.handled, *handled}))} lines={lines} -->"
            )
            return f"{self.before}{begin}\n\n{part}\n\n{_END}{self.after}"

        # An eighth is for the checksums, and for what people add later.
        room = (MAX_BODY - len(with_part("").encode())) * 7 // 8
        texts = (with_part(report(limit) if limit > 0 else _TOO_LONG) for limit in (room, room // 2, 0))
        return next((text for text in texts if len(text) <= MAX_BODY), None)

    def _told_earlier(self, report: str) -> list[str]:
        """Return a section with the lines of `told` that `report` lacks, within an eighth of the body."""
        lost = [line for line in self.told if (said := _TOLD_WORDS.match(line)) and said[1] not in report]
        sizes = accumulate(len(line.encode()) for line in lost)
        kept = [line for line, size in zip(lost, sizes, strict=True) if size <= MAX_BODY // 8]
        return [_EARLIER, "", *kept, ""] if kept else []


def _checksum(line: str) -> str:
    """It has no hyphen, so it cannot end the comment that holds it."""
    return base64.b64encode(hashlib.sha256(line.strip().encode()).digest()[:3]).decode()
