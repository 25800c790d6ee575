"""Immune-Brain's preferences: settings in a section of the files that instruct agents."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from coordinator.input_faults import Fault, Faults, shown
from coordinator.plan import MAX_PARALLEL
from coordinator.readers.files import MIB, read_text

MAX_INSTRUCTIONS_BYTES = 4 * MIB

_HEADING = re.compile(r"immune\Wbrain\s+preferences", re.IGNORECASE)
_KEYS = {
    "initiative carrier default": "carrier",
    "lane max parallel": "max_parallel",
    "lane executor host": "host",
    "lane executor model": "model",
    "lane executor effort": "effort",
}
_CHOICES = {"carrier": ("local", "github"), "host": ("claude-code", "pi", "codex")}
# Each host's variable for its own folder, that folder's default under the home folder, and the file in it.
_USER_FILES = (
    ("CLAUDE_CONFIG_DIR", ".claude", "CLAUDE.md"),
    ("PI_CODING_AGENT_DIR", ".pi/agent", "AGENTS.md"),
    ("CODEX_HOME", ".codex", "AGENTS.md"),
)


@dataclass(frozen=True)
class Preference:
    file: str
    line: int
    label: str
    value: str | int

    @property
    def key(self) -> str:
        """The setting that it stands for."""
        return _KEYS[self.label]


def repository_files(root: Path) -> dict[str, Path]:
    return {name: root / name for name in ("AGENTS.md", "CLAUDE.md")}


def user_files(env: Mapping[str, str]) -> dict[str, Path]:
    paths = []
    for variable, default, name in _USER_FILES:
        if folder := env.get(variable):
            paths.append(Path(folder, name))
        elif home := env.get("HOME"):
            paths.append(Path(home, default, name))
    return {str(path): path for path in paths}


def read_preferences(files: Mapping[str, Path], faults: Faults) -> list[Preference]:
    """`files` maps the name that a fault gives a file to its path."""
    preferences, seen = [], set()
    for name, path in files.items():
        # CLAUDE.md is often a link to AGENTS.md. Unlike pathlib, os.path takes a closed folder for no file.
        if not os.path.isfile(path) or path.resolve() in seen:  # noqa: PTH113
            continue
        seen.add(path.resolve())
        with faults.at(name):
            # The rest of the file is prose for agents, and a stray byte there does not matter to Laneway.
            for line, label, text in _section(read_text(path, MAX_INSTRUCTIONS_BYTES, errors="replace")):
                with faults.at(f"{name}:{line}: {label}"):
                    preferences.append(Preference(name, line, label, _value(label, text)))
    return preferences


def agreed(preferences: Iterable[Preference], faults: Faults) -> dict[str, object]:
    """The settings of one level. Where two lines disagree, neither is guessed to be right."""
    first: dict[str, Preference] = {}
    for preference in preferences:
        earlier = first.setdefault(preference.key, preference)
        if earlier.value != preference.value:
            faults.add(
                f"{preference.file}:{preference.line}: {preference.label}",
                f"{shown(preference.value)} disagrees with {shown(earlier.value)}"
                f" at {earlier.file}:{earlier.line}",
            )
    return {key: preference.value for key, preference in first.items()}


def _section(text: str) -> Iterator[tuple[int, str, str]]:
    if not _HEADING.search(text):
        return
    from coordinator.readers.markdown import lines

    level = 0
    for line in lines(text):
        if line.level and _HEADING.fullmatch(line.text.strip("#*: ")):
            level = line.level
        elif line.level:
            # A first-level heading may also be a `# comment`, but Markdown says that it ends the section.
            level = level if line.level > level else 0
        elif level and (pair := line.labelled()) and _nearest(pair[0]):
            yield line.number, *pair


def _nearest(label: str) -> str | None:
    """The section also holds preferences that are not Laneway's. Only a near miss is taken for a typo."""
    return next(iter(difflib.get_close_matches(label, _KEYS, n=1, cutoff=0.85)), None)


def _value(label: str, text: str) -> str | int:
    if (key := _KEYS.get(label)) is None:
        raise Fault(f"is not a known preference; did you mean {_nearest(label)!r}?")
    value = re.split(r"(?:^|\s)#", text, maxsplit=1)[0].strip().strip("`\"'")
    if key == "max_parallel":
        if not re.fullmatch(r"[0-9]{1,9}", value) or not 1 <= int(value) <= MAX_PARALLEL:
            raise Fault(f"must be a whole number from 1 to {MAX_PARALLEL}, not {shown(value)}")
        return int(value)
    if choices := _CHOICES.get(key):
        if value.lower() not in choices:
            raise Fault(f"must be {' or '.join(choices)}, not {shown(value)}")
        return value.lower()
    if not re.fullmatch(r"[^\s<>\ufffd]{1,200}", value):
        raise Fault(f"must be one word that names the {key}, not {shown(value)}")
    return value
