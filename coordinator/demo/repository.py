"""The scratch repository in which the demo runs."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from coordinator.demo.script import Script
from lanes.git.program import Git
from lanes.processes.confinement.mechanisms import find_mechanism
from lanes.processes.confinement.rules import CannotConfine

_KEPT = ("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "LANG", "LC_ALL", "LC_CTYPE", "TMPDIR", "TZ")


def environment(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """An environment without the user's settings, hosts or signing keys. Its `python3` is Laneway's."""
    path = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", os.defpath)])
    own = {"PATH": path, "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    return {name: env[name] for name in _KEPT if name in env} | own


def build(folder: Path, pace: float, env: Mapping[str, str]) -> Path:
    """Make the repository in `folder`, and return its root."""
    root = folder / "expenses"
    agent = [sys.executable, "-I", "-m", "coordinator.demo.script", str(pace), str(root)]
    try:
        find_mechanism(env)
        can_confine = True
    except CannotConfine:
        can_confine = False  # The agents are Laneway's own script, so they may run unconfined.
    settings = {
        "host_command": shlex.join(agent + ["--confined"] * can_confine),
        "confine": can_confine,
        "max_parallel": 3,
        "run_ahead": True,
        "lanes_dir": "../lanes",
        "grow_into": ["*.py"],
        "prove": ["test_*.py"],
    }
    root.mkdir(parents=True)
    Git.at(root, env).run("init", "--initial-branch=main")
    commit(root, Script.load().files | {"laneway.toml": tomlkit.dumps(settings)}, "Sum expenses", env)
    return root


def commit(root: Path, files: Mapping[str, str], subject: str, env: Mapping[str, str]) -> None:
    """Write `files`, and commit them to the branch that is checked out."""
    for name, text in files.items():
        (root / name).write_text(text)
    git = Git.at(root, env)
    git.run("add", "--", *files)
    git.run("-c", "user.name=Laneway", "-c", "user.email=demo@laneway.invalid", "commit", "-m", subject)
