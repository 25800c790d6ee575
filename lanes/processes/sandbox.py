"""Running a check under bubblewrap: no network, a bare environment, and little that is writable."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_ISOLATION = (
    *("--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    # A read-only mount does not stop a connection to a Unix socket, and the system's daemons listen here.
    *("--tmpfs", "/run"),
)
_KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ")
_TOOL_HOMES = {"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo"}
"""With another HOME, cargo would find neither its compiler nor what `setup` fetched. They stay read-only."""


def why_no_sandbox(env: Mapping[str, str]) -> str | None:
    """None if the sandbox can be enforced on this machine."""
    program = _program(env)
    if program is None:
        return "bubblewrap (bwrap) is not on PATH"
    try:
        probe = subprocess.run([program, *_ISOLATION, "true"], capture_output=True, env=env)
    except OSError as error:
        return f"bubblewrap cannot start: {error}"
    complaint = probe.stderr.decode(errors="replace").strip()
    return None if probe.returncode == 0 else f"bubblewrap cannot start: {complaint}"


def minimal_environment(env: Mapping[str, str], tmp: Path) -> dict[str, str]:
    homes = {name: Path(env.get(name) or Path(env.get("HOME", "/"), at)) for name, at in _TOOL_HOMES.items()}
    kept = {name: env[name] for name in _KEPT_VARIABLES if name in env}
    return kept | {name: str(home) for name, home in homes.items() if home.is_dir()} | {"HOME": str(tmp)}


def sandboxed(
    argv: Sequence[str], env: Mapping[str, str], checkout: Path, tmp: Path, writable: Sequence[str] | None
) -> list[str]:
    """`argv` as it is run in the sandbox. `env` is the user's, so that no checkout supplies `bwrap`."""
    checkout = checkout.resolve()
    mounts = ["--ro-bind", str(checkout), str(checkout)]
    for path in (tmp.resolve(), *_writable_paths(checkout, ["."] if writable is None else writable)):
        mounts += ["--bind", str(path), str(path)]
    # Through the shell, a program that is not there ends with 127, as it does outside the sandbox.
    start = ("/bin/sh", "-c", 'exec "$@"', "sh")
    program = _program(env) or "/usr/bin/bwrap"
    return [program, *_ISOLATION, *mounts, "--remount-ro", "/run", "--", *start, *argv]


def _writable_paths(checkout: Path, writable: Sequence[str]) -> Iterator[Path]:
    """Those of `writable` that exist or can be made. A link that leads out of the checkout is left out."""
    for name in writable:
        path = Path(os.path.realpath(checkout / name))
        if path.is_relative_to(checkout):
            with suppress(OSError):
                path.mkdir(parents=True)
            if path.exists():
                yield path


def _program(env: Mapping[str, str]) -> str | None:
    found = shutil.which("bwrap", path=env.get("PATH"))
    return found and str(Path(found).absolute())
