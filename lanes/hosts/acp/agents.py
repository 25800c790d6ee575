"""The commands of common ACP agents, and what each needs beyond the protocol."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from lanes.hosts.acp.connection import fields
from lanes.hosts.edit_guard import OPENCODE_PLUGIN
from lanes.hosts.events import decode
from lanes.hosts.protocol import InvalidChoice

ACP = "acp"
READER = "laneway-reader"
"""The agent that Laneway adds to OpenCode's, which offers each agent as a mode."""
_OPENCODE_SETTINGS = "OPENCODE_CONFIG_CONTENT"


@dataclass(frozen=True)
class KnownAgent:
    command: tuple[str, ...]
    resume: tuple[str, ...] = ()
    """The arguments that open a session for a person. `{}` is its id."""
    reader_args: tuple[str, ...] = ()
    """For a reviewer. The protocol lets a client refuse only what the agent asks about."""
    reader_env: Callable[[Mapping[str, str]], Mapping[str, str]] = dict
    """Returns a reviewer's environment, given the inherited one. Raises `InvalidChoice`."""
    vets_commands: bool = False
    """It runs a shell command without asking only if it knows that the command just reads."""
    reports_cost: bool = False


def _opencode_settings(env: Mapping[str, str]) -> dict[str, object]:
    """Return the settings that the user has in the variable to which Laneway adds. Raises `InvalidChoice`."""
    if not isinstance(own := decode(env.get(_OPENCODE_SETTINGS) or "{}"), dict):
        raise InvalidChoice(
            f"Laneway cannot add its restrictions to {_OPENCODE_SETTINGS}, which is no plain JSON object."
            " Take out its comments and trailing commas, or move it to a file that OPENCODE_CONFIG names."
        )
    return own


def with_opencode_plugin(env: Mapping[str, str]) -> Mapping[str, str]:
    """Return `env` with settings under which OpenCode 2 cannot edit its own state. Raises `InvalidChoice`."""
    own = _opencode_settings(env)
    plugins = theirs if isinstance(theirs := own.get("plugins"), list) else []
    return {**env, _OPENCODE_SETTINGS: json.dumps(own | {"plugins": [*plugins, OPENCODE_PLUGIN]})}


def _with_opencode_reader(env: Mapping[str, str]) -> Mapping[str, str]:
    """Return `env` with settings under which OpenCode 1 and 2 have only the tools that read."""
    own = _opencode_settings(env)
    rules = {"permission": {"*": "deny"} | dict.fromkeys(("read", "grep", "glob", "list"), "allow")}
    # An agent's rules outrank the general ones, and the user or the checkout may have some for any other.
    agents = {**fields(own.get("agent")), READER: {"mode": "primary", **rules}}
    return {**env, _OPENCODE_SETTINGS: json.dumps(own | rules | {"agent": agents, "default_agent": READER})}


# In the order in which `init` chooses: those that were tested come first.
KNOWN_AGENTS = (
    KnownAgent(
        ("opencode", "acp"),
        resume=("--session", "{}"),
        reader_env=_with_opencode_reader,
        reports_cost=True,
    ),
    KnownAgent(
        ("copilot", "--acp"), resume=("--resume={}",), reader_args=("--deny-tool=shell", "--deny-tool=write")
    ),
    KnownAgent(
        ("qwen", "--acp"), resume=("--resume", "{}"), reader_args=("--safe-mode",), vets_commands=True
    ),
    KnownAgent(("kimi", "acp"), resume=("--session", "{}")),
    KnownAgent(("gemini", "--acp")),
    KnownAgent(("auggie", "--acp")),
    KnownAgent(("vibe-acp",)),
)


def known_agent(command: Sequence[str]) -> KnownAgent | None:
    """By the name of its program, so not behind `npx` or a script."""
    return next((agent for agent in KNOWN_AGENTS if agent.command[0] == PurePath(command[0]).name), None)


def agent_for(command: tuple[str, ...]) -> KnownAgent:
    """Return what `command` needs. An unknown one may start OpenCode, whose settings others ignore."""
    return known_agent(command) or KnownAgent(command, reader_env=_with_opencode_reader)
