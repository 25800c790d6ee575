"""Running a check under bubblewrap: no network, a bare environment, and little that is writable."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

_ISOLATION = (
    *("--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    # A read-only mount does not stop a connection to a Unix socket, and the system's daemons listen here.
    *("--tmpfs", "/run"),
)
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ")


def why_no_sandbox(env: Mapping[str, str]) -> str | None:
    """None if the sandbox can be enforced on this machine."""
    program = shutil.which("bwrap", path=env.get("PATH"))
    if program is None:
        return "bubblewrap (bwrap) is not on PATH"
    trial = subprocess.run([program, *_ISOLATION, "true"], capture_output=True, text=True, env=env)
    return None if trial.returncode == 0 else f"bubblewrap cannot start: {trial.stderr.strip()}"


def bare(env: Mapping[str, str], tmp: Path) -> dict[str, str]:
    return {name: env[name] for name in _PASSED_ON if name in env} | {"HOME": str(tmp)}


def sandboxed(
    argv: Sequence[str], env: Mapping[str, str], checkout: Path, tmp: Path, writable: Sequence[str] | None
) -> list[str]:
    """`argv` as it is run in the sandbox. `env` is the user's, so that no checkout supplies `bwrap`."""
    checkout = checkout.resolve()
    folders = [checkout] if writable is None else [(checkout / path).resolve() for path in writable]
    mounts = ["--ro-bind", str(checkout), str(checkout), "--bind", str(tmp), str(tmp)]
    for folder in folders:
        if folder.is_relative_to(checkout):  # A link that leads out of it grants nothing.
            if not folder.exists():
                folder.mkdir(parents=True)
            mounts += ["--bind", str(folder), str(folder)]
    program = shutil.which("bwrap", path=env.get("PATH")) or "bwrap"
    return [program, *_ISOLATION, *mounts, "--remount-ro", "/run", "--", *argv]
