"""Where agent programs keep their sessions and logins, which a confined agent must be able to write."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanes.processes.confinement.rules import Access, Confinement


@dataclass(frozen=True)
class _State:
    folders: tuple[tuple[str, str, str], ...]
    """Each is a variable that moves a folder, its usual place in the home folder, and a path within it."""
    settings: str = ""
    """The names in the first folder that decide what runs in the user's next conversation."""
    logins: tuple[str, ...] = ()
    """Variables that are withheld from other jobs. The program uses the first one that is set."""


_OPENCODE = (
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CONFIG_HOME", ".config"),
)
_STATES = {
    "claude": _State(
        (("CLAUDE_CONFIG_DIR", ".claude", ""),),
        "settings.json settings.local.json CLAUDE.md hooks/ skills/ commands/ agents/ rules/ plugins/",
    ),
    "codex": _State(
        (("CODEX_HOME", ".codex", ""),),
        "config.toml hooks.json AGENTS.md AGENTS.override.md hooks/ rules/ prompts/ skills plugins",
    ),
    "pi": _State(
        (("PI_CODING_AGENT_DIR", ".pi/agent", ""),),
        "settings.json models.json mcp.json AGENTS.md SYSTEM.md APPEND_SYSTEM.md"
        " extensions/ skills/ prompts/",
    ),
    "opencode": _State(
        tuple((variable, usual, "opencode") for variable, usual in reversed(_OPENCODE)),
        "opencode.json opencode.jsonc config.json AGENTS.md agent agents command commands plugin plugins"
        " skill skills tool tools",
    ),
    "copilot": _State(
        (("COPILOT_HOME", ".copilot", ""),),
        "settings.json mcp-config.json copilot-instructions.md hooks agents skills",
        ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"),
    ),
    "kimi": _State(
        (("KIMI_CODE_HOME", ".kimi-code", ""), ("KIMI_SHARE_DIR", ".kimi", "")),
        "config.toml mcp.json AGENTS.md skills plugins",
    ),
    "qwen": _State((("QWEN_HOME", ".qwen", ""),), "settings.json QWEN.md commands extensions skills"),
    "gemini": _State((("GEMINI_CLI_HOME", "", ".gemini"),), "settings.json GEMINI.md commands extensions"),
    "auggie": _State((("", ".augment", ""),), "settings.json rules commands"),
    "vibe": _State((("VIBE_HOME", ".vibe", ""),), "config.toml agents prompts tools"),
    "aider": _State((("", ".aider", ""),)),
}


def with_own_state(
    confinement: Confinement | None, command: Iterable[str], env: Mapping[str, str]
) -> Confinement | None:
    """Return `confinement` with the state of each agent program that `command` names. Blocking."""
    if confinement is None:
        return None
    home = Path(os.path.realpath(env.get("HOME") or Path.home()))
    for state in _named_in(command):
        places = (home / (env.get(variable) or usual) / within for variable, usual, within in state.folders)
        real = (Path(os.path.realpath(each)) for each in places)
        folders = [each for each in real if not home.is_relative_to(each)]
        settings = [(folder, name) for folder in folders[:1] for name in state.settings.split()]
        # Only what exists can be protected, and an empty folder of hooks or skills means nothing.
        for folder in (*folders, *(folder / name for folder, name in settings if name.endswith("/"))):
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True)
        paths = (Path(os.path.realpath(folder / name)) for folder, name in settings)
        kept = [each for each in paths if each not in confinement.rules]  # `writable` may name one.
        login = [name for name in state.logins if env.get(name)][:1]
        confinement = replace(
            confinement.allowing(Access.WRITE, folders).allowing(Access.READ, kept),
            withheld=confinement.withheld.difference(login),
            state=(*confinement.state, *folders),
        )
    return confinement


def _named_in(command: Iterable[str]) -> Iterator[_State]:
    """A program may be named by its path or its package, as in `npx @google/gemini-cli@1`."""
    words = re.findall(r"[^\s;&|()'\"]+", " ".join(command))
    names = (re.match(r"[a-z]*(?=$|[-@\d])", word.rpartition("/")[2]) for word in words)
    return (_STATES[name] for name in dict.fromkeys(each[0] for each in names if each) if name in _STATES)
