"""The agent programs that can be chosen by name."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from lanes.hosts.claude_code import ClaudeCode
from lanes.hosts.codex import Codex
from lanes.hosts.pi import Pi
from lanes.hosts.program import Program
from lanes.hosts.protocol import Host, HostChoice, HostUnavailable, InvalidChoice

PROGRAMS: Mapping[str, Program] = {program.name: program for program in (ClaudeCode(), Pi(), Codex())}
HOST_NAMES: tuple[str, ...] = tuple(PROGRAMS)


def check_choice(choice: HostChoice) -> None:
    """Raises `InvalidChoice` for an unknown host, or a model or effort that it would not honour."""
    if choice.name not in PROGRAMS:
        raise InvalidChoice(f"There is no host {choice.name!r}. Use one of: {', '.join(HOST_NAMES)}.")
    PROGRAMS[choice.name].check(choice)


def open_host(choice: HostChoice, env: Mapping[str, str]) -> Host:
    """Raises `InvalidChoice`, or `HostUnavailable` if the program is not on `env`'s PATH."""
    from lanes.hosts.driver import ProgramHost  # Checking a choice and reading a log need no trio.

    check_choice(choice)
    program = PROGRAMS[choice.name]
    found = shutil.which(program.executable, path=env.get("PATH", os.defpath))
    if found is None:
        raise HostUnavailable(
            f"The host {program.name} needs the program `{program.executable}`, which is not on PATH.",
            f"Install it with `npm install -g {program.package}`, then run `{program.executable}` to log in.",
        )
    # Links stay unresolved: version managers tell by the link's name which program is meant.
    return ProgramHost(program, Path(found).absolute(), choice)
