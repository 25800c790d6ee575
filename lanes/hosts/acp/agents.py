"""The commands of common ACP agents, and what each needs beyond the protocol."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

ACP = "acp"


@dataclass(frozen=True)
class KnownAgent:
    command: tuple[str, ...]
    resume: tuple[str, ...] = ()
    """The arguments that open a session for a person. `{}` is its id."""
    reader_args: tuple[str, ...] = ()
    """For a reviewer. The protocol lets a client refuse only what the agent asks about."""
    reader_env: Mapping[str, str] = field(default_factory=dict)
    reports_cost: bool = False


_ONLY_READING = {"*": "deny"} | dict.fromkeys(("read", "grep", "glob", "list"), "allow")

# In the order in which `init` chooses: those that were tested come first.
KNOWN_AGENTS = (
    KnownAgent(
        ("opencode", "acp"),
        resume=("--session", "{}"),
        reader_env={"OPENCODE_PERMISSION": json.dumps(_ONLY_READING)},
        reports_cost=True,
    ),
    KnownAgent(
        ("copilot", "--acp"), resume=("--resume={}",), reader_args=("--deny-tool=shell", "--deny-tool=write")
    ),
    KnownAgent(("qwen", "--acp"), resume=("--resume", "{}"), reader_args=("--safe-mode",)),
    KnownAgent(("kimi", "acp"), resume=("--session", "{}")),
    KnownAgent(("gemini", "--acp")),
    KnownAgent(("auggie", "--acp")),
    KnownAgent(("vibe-acp",)),
)


def known_agent(command: Sequence[str]) -> KnownAgent | None:
    """By the name of its program, so not behind `npx` or a script."""
    return next((each for each in KNOWN_AGENTS if each.command[0] == PurePath(command[0]).name), None)
