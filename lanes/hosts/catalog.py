"""The agent programs that can be chosen by name."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from lanes.hosts.acp.agents import ACP, KNOWN_AGENTS, known_agent
from lanes.hosts.claude_code import ClaudeCode
from lanes.hosts.codex import Codex
from lanes.hosts.pi import Pi
from lanes.hosts.program import Program
from lanes.hosts.protocol import Host, HostChoice, HostUnavailable, InvalidChoice
from lanes.text import one_line

PROGRAMS: Mapping[str, Program] = {program.name: program for program in (ClaudeCode(), Pi(), Codex())}
HOST_NAMES: tuple[str, ...] = tuple(PROGRAMS)
VERSION_SECONDS = 30


def installed_choices(env: Mapping[str, str]) -> list[HostChoice]:
    """Each known agent that is on PATH: first those that Laneway drives itself, then those that speak ACP."""
    choices = [*map(HostChoice, PROGRAMS), *(HostChoice(ACP, args=agent.command) for agent in KNOWN_AGENTS)]
    return [choice for choice in choices if _which(_executable(choice), env)]


def describe_installed(choice: HostChoice, env: Mapping[str, str]) -> str:
    """Its name and version. Raises `InvalidChoice` or `HostUnavailable`. Blocking."""
    path = str(_locate(choice, env))
    if choice.name != ACP:
        return f"{choice.name}: {_version_of(choice.name, path, env)}"
    # Any other program might take --version for something else.
    version = _version_of(choice.name, path, env) if known_agent(choice.args) else path
    return f"{ACP}, `{one_line(shlex.join(choice.args))}`: {version}"


def _version_of(name: str, path: str, env: Mapping[str, str]) -> str:
    """The version that the program at `path` prints. Raises `HostUnavailable`. Blocking."""
    try:
        ran = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env,
            errors="replace",
            timeout=VERSION_SECONDS,
        )
        if ran.returncode == 0:
            return one_line(ran.stdout.strip().partition("\n")[0].rstrip("."), 60)
        fault = f"exited with {ran.returncode}: {one_line(ran.stderr or ran.stdout, 400)}"
    except subprocess.TimeoutExpired:
        fault = f"did not finish within {VERSION_SECONDS} s."
    except OSError as error:
        fault = f"cannot be started: {error.strerror}"
    how = f" with `npm install -g {PROGRAMS[name].package}`" if name in PROGRAMS else ""
    remedy = f"Fix what it names, or install it again{how}."
    raise HostUnavailable(f"`{path} --version` {fault}", remedy)


def check_choice(choice: HostChoice) -> None:
    """Raises `InvalidChoice` for an unknown host, or a model or effort that it would not honour."""
    if choice.name in PROGRAMS:
        PROGRAMS[choice.name].check(choice)
    elif choice.name != ACP:
        known = known_agent([choice.name])
        remedy = f"Use one of: {', '.join((*HOST_NAMES, ACP))}."
        if known:
            remedy = f'Use host = "{ACP}", with host_args = {json.dumps(known.command)}.'
        raise InvalidChoice(f"There is no host {choice.name!r}. {remedy}")
    elif not choice.args:
        raise InvalidChoice(
            f"The host {ACP} needs the agent's command in host_args, or for a reviewer in reviewer_args,"
            f" such as {json.dumps(KNOWN_AGENTS[0].command)}."
        )
    elif (known := known_agent(choice.args)) and len(choice.args) == 1 < len(known.command):
        raise InvalidChoice(f"{choice.args[0]} speaks ACP only when started as {json.dumps(known.command)}.")


def open_host(choice: HostChoice, env: Mapping[str, str]) -> Host:
    """Raises `InvalidChoice`, or `HostUnavailable` if the program is not on `env`'s PATH."""
    # Checking a choice and reading a log need no trio.
    from lanes.hosts.acp.host import AcpHost
    from lanes.hosts.driver import ProgramHost

    path = _locate(choice, env)
    if choice.name == ACP:
        return AcpHost(path, choice)
    return ProgramHost(PROGRAMS[choice.name], path, choice, frozenset(env))


def _locate(choice: HostChoice, env: Mapping[str, str]) -> Path:
    check_choice(choice)
    executable = _executable(choice)
    if found := _which(executable, env):
        # Links stay unresolved: version managers tell by the link's name which program is meant.
        return Path(found).absolute()
    if choice.name == ACP:
        remedy = "Install it and log in, or correct the command. Each of its words is an entry of its own."
    else:
        package = PROGRAMS[choice.name].package
        remedy = f"Install it with `npm install -g {package}`, then run `{executable}` to log in."
    raise HostUnavailable(
        f"The host {choice.name} needs the program `{executable}`, which is not on PATH.", remedy
    )


def _executable(choice: HostChoice) -> str:
    return choice.args[0] if choice.name == ACP else PROGRAMS[choice.name].executable


def _which(executable: str, env: Mapping[str, str]) -> str | None:
    return shutil.which(executable, path=env.get("PATH", os.defpath))
