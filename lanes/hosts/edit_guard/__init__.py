"""Keeping an agent's file tools from its own state, through the hooks that its program offers.

The program must be able to write its login, so no mechanism can do this. Every hook asks `check.py`.
"""

import hashlib
import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from lanes.processes.confinement.rules import Access

_HERE = Path(__file__).parent
PI_ARGS = ("--extension", str(_HERE / "pi.js"))
OPENCODE_PLUGIN = str(_HERE / "opencode")


def guard_variables(rules: Mapping[Path, Access]) -> dict[str, str]:
    """Return the variable that holds the command which every hook runs."""
    words = (f"{access}:{path}" for path, access in rules.items())
    return {"LANEWAY_EDIT_GUARD": shlex.join([sys.executable, "-I", "-S", str(_HERE / "check.py"), *words])}


def codex_args() -> list[str]:
    """Return the arguments that add a hook to the user's own, and trust that one alone."""
    matcher, command, seconds = "^(apply_patch|Bash)$", '/bin/sh -c "$LANEWAY_EDIT_GUARD"', 600
    handler = {"type": "command", "command": command, "timeout": seconds, "async": False}
    # Codex trusts a hook by the hash of this form of it, and silently skips any other.
    form = {"event_name": "pre_tool_use", "matcher": matcher, "hooks": [handler]}
    digest = hashlib.sha256(json.dumps(form, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    hook = f"{{matcher='{matcher}',hooks=[{{type='command',command='{command}',timeout={seconds}}}]}}"
    trust = f"'/<session-flags>/config.toml:pre_tool_use:0:0'={{trusted_hash='sha256:{digest}'}}"
    return ["-c", f"hooks.PreToolUse=[{hook}]", "-c", f"hooks.state={{{trust}}}"]
