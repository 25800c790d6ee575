"""The kinds of value that several formats share: names, text and paths."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from coordinator.input_faults import Fault, shown
from kernel.scope import Entry

MAX_TEXT = 65_536
MAX_TASKS = 10_000
MAX_SCOPE_ENTRIES = 1_000
MAX_CHECKS = 200
MAX_WRITABLE_PATHS = 32

NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
_NAME = re.compile(NAME_PATTERN)
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell half of a pair.


def check_name(name: str) -> str:
    """Slugs and task ids become parts of paths and of git refs."""
    if not _NAME.fullmatch(name):
        raise Fault(
            f"{shown(name)} must be 1 to 128 ASCII letters, digits, '.', '_' or '-', "
            "and start with a letter or digit"
        )
    if ".." in name or name.lower().endswith((".", ".lock")):
        raise Fault(f"{shown(name)} cannot name a git branch: it has '..', or ends in '.' or '.lock'")
    return name


def check_argument(text: str) -> str:
    if "\0" in text:
        raise Fault(f"{shown(text)} has a NUL character")
    if _SURROGATE.search(text):
        raise Fault(f"{shown(text)} is not valid Unicode")
    return text


def check_text(text: str) -> str:
    if not text.strip():
        raise Fault("must not be empty")
    return check_argument(text)


def check_one_line(text: str) -> str:
    if len(text.strip().splitlines()) > 1:
        raise Fault("must be one line")
    return text.strip()


def _check_subject(template: str) -> str:
    for name in re.findall(r"\{\w+\}", check_one_line(template)):
        if name not in ("{task}", "{goal}", "{summary}"):
            raise Fault(f"{shown(name)} stands for nothing; use {{task}}, {{goal}} or {{summary}}")
    return template


def _entry(text: str) -> Entry:
    entry = Entry.parse(check_argument(text))
    # It would match nothing, and a rule that matches nothing protects nothing.
    if text != text.strip():
        raise Fault(f"{shown(text)} starts or ends with a space")
    return entry


def literal_path(text: str) -> str:
    """A path from the repository's root, without `./` or a trailing slash. The root itself is `.`."""
    entry = _entry(text)
    if entry.is_glob:
        raise Fault(f"{shown(text)} has a wildcard; give a plain path")
    return entry.path or "."


Name = Annotated[str, AfterValidator(check_name), Field(json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT), AfterValidator(check_text)]
SubjectTemplate = Annotated[Text, AfterValidator(_check_subject)]
RiskName = Literal["routine", "material", "critical"]
LiteralPath = Annotated[str, AfterValidator(literal_path)]
WritablePaths = Annotated[list[LiteralPath], Field(max_length=MAX_WRITABLE_PATHS)]
ScopeEntry = Annotated[str, AfterValidator(lambda text: _entry(text).text)]
ScopeEntries = Annotated[list[ScopeEntry], Field(min_length=1, max_length=MAX_SCOPE_ENTRIES)]
