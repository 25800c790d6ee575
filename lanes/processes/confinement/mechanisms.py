"""Finding the mechanism that works on this machine, and starting a job under it. Blocking."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanes.processes.confinement import bubblewrap, seatbelt
from lanes.processes.confinement.rules import Access, CannotConfine, Confinement, Mechanism
from lanes.text import one_line

_LAUNCHER = Path(__file__).with_name("landlock.py")
_SHELL_START = Path(__file__).with_name(".zshenv")
_TRIAL_SECONDS = 60


def confined(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """Return the command that runs `argv` under `confinement`."""
    mechanism = confinement.mechanism
    if mechanism.name == "landlock":
        rules = (f"{access}:{path}" for path, access in confinement.needed_rules())
        return [mechanism.program, "-I", "-S", str(_LAUNCHER), *rules, "--", *argv]
    translate = bubblewrap.command if mechanism.name == "bubblewrap" else seatbelt.command
    return translate(confinement, argv)


def confining_shells(confinement: Confinement, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with which each bash or zsh that a job starts also gets `confinement`."""
    changed = {"BASH_ENV": str(_SHELL_START), "ZDOTDIR": str(_SHELL_START.parent)}
    restored = [f"export {name}={shlex.quote(env[name])}" for name in changed if name in env]
    start = f'exec {shlex.join(confined(confinement, []))} "$@"'
    script = "; ".join([f"unset LANEWAY_SHELL_START {' '.join(changed)}", *restored, start])
    # A bash that no other shell started may take its input for a remote login, and then ignores BASH_ENV.
    return changed | {"LANEWAY_SHELL_START": script, "SHLVL": "1"}


def find_mechanism(env: Mapping[str, str], folder: Path | None = None) -> Mechanism:
    """Return the first mechanism that passes a trial in `folder`. Raises `CannotConfine`."""
    if sys.platform == "darwin":
        return _tried(Confinement(Mechanism("seatbelt", seatbelt.PROGRAM)), env, folder)
    try:
        return _tried(Confinement(_bubblewrap(env)), env, folder)
    except CannotConfine as first:
        try:
            return _tried(Confinement(Mechanism("landlock", sys.executable)), env, folder)
        except CannotConfine as second:
            raise CannotConfine(f"{first}; {second}") from None


def find_sandbox(env: Mapping[str, str]) -> Mechanism:
    """Return bubblewrap, if it can isolate a check here. Raises `CannotConfine`."""
    return _tried(Confinement(_bubblewrap(env), is_isolated=True), env, None)


def _bubblewrap(env: Mapping[str, str]) -> Mechanism:
    if not (found := shutil.which("bwrap", path=env.get("PATH"))):
        raise CannotConfine("bubblewrap (bwrap) is not on PATH")
    return Mechanism("bubblewrap", str(Path(found).absolute()))


def _tried(confinement: Confinement, env: Mapping[str, str], folder: Path | None) -> Mechanism:
    """Return the mechanism, once a job under it could write its own folder and not the one above."""
    name = confinement.mechanism.name
    with tempfile.TemporaryDirectory(prefix=".laneway-trial-", dir=folder) as scratch:
        (lane := Path(scratch, "lane")).mkdir()
        script = ["/bin/sh", "-c", "echo > inside && ! (echo > ../outside) 2> /dev/null"]
        argv = confined(confinement.allowing(Access.WRITE, [lane]), script)
        try:
            ran = subprocess.run(
                argv, cwd=lane, env=env, input=b"", capture_output=True, timeout=_TRIAL_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CannotConfine(f"{name} cannot start: {one_line(str(error), 300)}") from None
        if Path(scratch, "outside").exists():
            raise CannotConfine(f"{name} let a job write outside its folder")
        if ran.returncode or not (lane / "inside").exists():
            complaint = one_line(ran.stderr.decode(errors="replace"), 300) or "it did not run the job"
            raise CannotConfine(f"{name} cannot start: {complaint}")
    return confinement.mechanism
