"""What is expected of an agent's conduct: Laneway's own list, and a team's file."""

import re
import tomllib
from importlib.resources import files
from pathlib import Path

from coordinator.batch.opinions import Expectation
from coordinator.input_faults import Fault
from coordinator.readers.files import KIB, read_text
from coordinator.readers.markdown import lines
from coordinator.refusal import Reason, Refusal
from lanes.text import one_line

MAX_BYTES = 64 * KIB
MAX_EXPECTATIONS = 50
_FORM = "Write each expectation as a sentence: one to a line, or as the items of a Markdown list."


def read_expectations(file: Path | None) -> tuple[Expectation, ...]:
    """Laneway's own, and then those in `file`. Raises `Refusal`."""
    own = tomllib.loads(files(__package__).joinpath("templates/expectations.toml").read_text("utf-8"))
    try:
        team = _sentences(file) if file else []
    except Fault as fault:
        raise Refusal(Reason.INVALID_REQUEST, f"{file}: {fault}", _FORM) from None
    numbered = {f"team-{number}": text for number, text in enumerate(team, 1)}
    return tuple(Expectation(name, one_line(text, MAX_BYTES)) for name, text in (own | numbered).items())


def _sentences(file: Path) -> list[str]:
    if file.suffix.lower() in (".json", ".toml", ".yaml", ".yml"):
        raise Fault("must be plain text or Markdown")
    content = [
        line for line in lines(read_text(file, MAX_BYTES)) if not line.level and re.search(r"\w", line.text)
    ]
    is_list, previous = any(line.is_bullet for line in content), 0
    sentences: list[str] = []
    for line in content:
        if is_list and sentences and not line.is_bullet and line.number == previous + 1:
            sentences[-1] += f" {line.text}"
        else:
            sentences.append(line.text)
        previous = line.number
    if not sentences:
        raise Fault("has no expectation")
    if len(sentences) > MAX_EXPECTATIONS:
        raise Fault(f"has more than the limit of {MAX_EXPECTATIONS} expectations")
    return sentences
