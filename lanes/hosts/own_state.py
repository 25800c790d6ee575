"""Where agent programs keep their sessions and logins, which a confined agent must be able to write."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanes.hosts.edit_guard import guard_variables
from lanes.processes.confinement.mechanisms import confining_shells
from lanes.processes.confinement.rules import Access, Confinement


@dataclass(frozen=True)
class _State:
    folders: tuple[tuple[str, str, str], ...]
    """Each is a variable that moves a folder, its usual place in the home folder, and a path within it.

    The login is in the last, or beside it.
    """
    settings: str = ""
    """The names in the first folder that decide what runs in the user's next conversation."""
    logins: tuple[str, ...] = ()
    """Variables that are withheld from other jobs. The program uses the first one that is set."""
    for_shells: tuple[str, ...] = ()
    """The folders in the first folder that the program has a shell write."""
    bash_variable: str = ""
    """What chooses its bash, if it takes BASH_ENV from its shells."""


_OPENCODE = (
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("XDG_CONFIG_HOME", ".config"),
)
_STATES = {
    "claude": _State(
        (("CLAUDE_CONFIG_DIR", ".claude", ""),),
        "settings.json settings.local.json CLAUDE.md hooks/ skills/ commands/ agents/ rules/ plugins/",
        for_shells=("shell-snapshots",),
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
        bash_variable="COPILOT_BASH_PATH",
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
    """Return `confinement` with the state of each agent program that `command` names. Blocking.

    The program must be able to replace its login, so only its model's tools are kept from that.
    """
    if confinement is None:
        return None
    home = Path(os.path.realpath(env.get("HOME") or Path.home()))
    given, names, own = confinement.rules, _programs_in(command), dict[Path, Access]()
    states = [_STATES[name] for name in names if name in _STATES]
    for state in states:
        places = (home / (env.get(variable) or usual) / within for variable, usual, within in state.folders)
        real = (Path(os.path.realpath(place)) for place in places)
        folders = [path for path in real if not home.is_relative_to(path)]
        settings = [(folder, name) for folder in folders[:1] for name in state.settings.split()]
        for_shells = [folder / name for folder in folders[:1] for name in state.for_shells]
        # Only what exists can be protected, and an empty folder of hooks or skills means nothing.
        for folder in (*folders, *for_shells, *(at / name for at, name in settings if name.endswith("/"))):
            with suppress(OSError):
                folder.mkdir(mode=0o700, parents=True)
        paths = (Path(os.path.realpath(at / name)) for at, name in settings)
        kept = [path for path in paths if path not in confinement.rules]  # `writable` may name one.
        login = [name for name in state.logins if env.get(name)][:1]
        own |= dict.fromkeys(folders, Access.READ) | dict.fromkeys(for_shells, Access.WRITE)
        confinement = replace(
            confinement.allowing(Access.WRITE, folders),
            withheld=confinement.withheld.difference(login),
            state=(
                *confinement.state,
                *(folder for folder in folders if folder.parent == folders[-1].parent),
            ),
        )
        if confinement.mechanism.nests_rules:
            confinement = confinement.allowing(Access.READ, kept)
    # `writable` may name a state folder, or something in it.
    writable = (path for path, access in given.items() if access is Access.WRITE)
    own |= {path: Access.WRITE for path in writable if any(map(path.is_relative_to, own))}
    variables = {**confinement.variables, **(guard_variables(own) if own else {})}
    confinement = replace(confinement, for_commands=own, variables=variables)
    return confining_shells(confinement, env, filter(None, (state.bash_variable for state in states)))


def _programs_in(command: Iterable[str]) -> list[str]:
    """A program may be named by its path or its package, as in `npx @google/gemini-cli@1`."""
    words = re.findall(r"[^\s;&|()'\"]+", " ".join(command))
    names = (re.match(r"[a-z]*(?=$|[-@\d])", word.rpartition("/")[2]) for word in words)
    return list(dict.fromkeys(match[0] for match in names if match))
