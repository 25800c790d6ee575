"""Ends with the status 2 and a reason if a tool call would edit an agent's own state.

Started as `python -I -S check.py ACCESS:PATH...`, with the call on standard input as Codex gives it to a
hook. It imports little, since every call waits for it.
"""

import contextlib
import json
import os
import re
import sys

_PATCHED = re.compile(r"^[ \t]*\*\*\* (?:Add File|Update File|Delete File|Move to):(.+)", re.MULTILINE)
_CD = re.compile(r"""\s*cd\s+(["']?)(.+?)\1\s*&&""")
"""Codex takes `cd FOLDER && apply_patch` from a shell command, and applies the patch itself."""


def _is_kept(path: str, rules: dict[str, str]) -> bool:
    """Return whether the deepest rule above `path` forbids a write."""
    above = [folder for folder in rules if f"{path}/".startswith(f"{folder}/")]
    return bool(above) and rules[max(above, key=len)] != "write"


def _places(path: str) -> list[str]:
    """Return what an edit of `path` may change.

    A tool may take `..` before or after a link, and may write through a link or replace it.
    """
    forms = (os.path.split(form) for form in (path, os.path.normpath(path)))
    entries = [f"{os.path.realpath(folder)}/{name}" for folder, name in forms]
    return [*entries, *map(os.path.realpath, entries)]


def main() -> int:
    # Under bubblewrap, the state has another real path inside the job.
    words = (argument.partition(":") for argument in sys.argv[1:])
    rules = {os.path.realpath(path): access for access, _, path in words}
    call = json.load(sys.stdin.buffer)
    command = call["tool_input"].get("command", "")
    folder = found[2] if (found := _CD.match(command)) else ""
    for name in (*call["tool_input"].get("paths", ()), *map(str.strip, _PATCHED.findall(command))):
        path = os.path.join(call["cwd"], folder, name)  # noqa: PTH118
        with contextlib.suppress(ValueError):  # No file can have this name, and the tool will say so.
            if any(_is_kept(place, rules) for place in _places(path)):
                print(f"Laneway does not let an agent edit its own state: {path}", file=sys.stderr)
                return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
