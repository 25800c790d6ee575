"""Finding the mechanism that works on this machine, and starting a job under it. Blocking."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from lanes.processes.confinement import bubblewrap, landlock, seatbelt
from lanes.processes.confinement.rules import Access, CannotConfine, Confinement, Mechanism
from lanes.text import one_line

_LAUNCHER = Path(__file__).with_name("landlock.py")
_SHELL_START = Path(__file__).with_name(".zshenv")
_BASH = Path(__file__).with_name("bash")
_LANDLOCK = Mechanism("landlock", sys.executable)
_ALL_WRITABLE = {Path("/"): Access.WRITE}
_TRIAL_SECONDS = 60


def confined(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """Return the command that runs `argv` under `confinement`."""
    mechanism = confinement.mechanism
    if mechanism.name == "seatbelt":
        return seatbelt.command(confinement, argv)
    options = [landlock.OWN_SIGNALS] * mechanism.scopes_signals
    if mechanism.name == "landlock":
        options += [f"{access}:{path}" for path, access in confinement.needed_rules()] or ["read:/"]
    elif mechanism.scopes_inside:
        scope = Confinement(replace(_LANDLOCK, scopes_signals=True), _ALL_WRITABLE)
        return bubblewrap.command(confinement, confined(scope, argv))
    else:  # A namespace of its own for processes would give the jobs of all lanes the same ids.
        argv = bubblewrap.command(confinement, argv)
    return [sys.executable, "-I", "-S", str(_LAUNCHER), *options, "--", *argv] if options else [*argv]


def confining_shells(
    confinement: Confinement, env: Mapping[str, str], bash_variables: Iterable[str]
) -> Confinement:
    """Return `confinement` such that each bash or zsh of its agent starts again under its `for_commands`.

    This process must start the job. `bash_variables` choose the bash of a program that takes BASH_ENV from
    its shells.
    """
    rules = confinement.for_commands
    if Access.READ not in rules.values() or not (inner := _nesting_in(confinement.mechanism)):
        return confinement
    if (outer := confinement.mechanism).name == "bubblewrap":
        rules = dict(zip(bubblewrap.real_paths(confinement, rules), rules.values(), strict=True))
        # Below a Landlock with no rule for files, one that has some cannot move a file to another folder.
        outer = replace(outer, scopes_inside=outer.scopes_signals and inner is _LANDLOCK)
    changed = {"BASH_ENV": str(_SHELL_START), "ZDOTDIR": str(_SHELL_START.parent)}
    added = {
        f"LANEWAY_USERS_{name}": env[name] for name in changed if env.get(name) not in (None, changed[name])
    }
    # A bash that no other shell started may take its input for a remote login, and then ignores BASH_ENV.
    added |= {"SHLVL": "1", "LANEWAY_SUPERVISOR": str(os.getpid())}
    if bash := shutil.which("bash", path=env.get("PATH")):
        if Path(env.get("SHELL", "bash")).name not in ("bash", "zsh"):
            changed["SHELL"] = bash
        for name in bash_variables:
            changed[name], added["LANEWAY_BASH"] = str(_BASH), env.get(name) or bash
    folder = next(path for path, access in rules.items() if access is Access.READ)
    script = [
        f"unset LANEWAY_SHELL_START {' '.join(changed)}",
        *(f"export {name}={shlex.quote(env[name])}" for name in changed if name in env),
        # Inside the program's own sandbox there is nothing left to protect, and ours may not start.
        f'[ -w {shlex.quote(str(folder))} ] || exec "$@"',
        f'exec {shlex.join(confined(Confinement(inner, {**_ALL_WRITABLE, **rules}), []))} "$@"',
    ]
    variables = {**confinement.variables, **added, **changed, "LANEWAY_SHELL_START": "; ".join(script)}
    return replace(confinement, mechanism=outer, variables=variables)


@cache
def _nesting_in(outer: Mechanism) -> Mechanism | None:
    """Return a mechanism that starts inside `outer`. AppArmor may allow bubblewrap only at the top."""
    if outer.name != "bubblewrap":  # Seatbelt does not nest. Its profile tells programs apart instead.
        return _LANDLOCK if outer.name == "landlock" else None
    # One of an agent's commands may end what an earlier one has started.
    for inner in (Mechanism(outer.name, outer.program), _LANDLOCK):
        nested = confined(Confinement(inner, _ALL_WRITABLE), ["/bin/sh", "-c", ":"])
        argv = confined(Confinement(outer), nested)
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(argv, cwd="/", input=b"", capture_output=True, timeout=_TRIAL_SECONDS, check=True)
            return inner
    return None


def find_mechanism(env: Mapping[str, str], folder: Path | None = None) -> Mechanism:
    """Return the first mechanism that passes a trial in `folder`. Raises `CannotConfine`."""
    if sys.platform == "darwin":
        return _tried(Confinement(Mechanism("seatbelt", seatbelt.PROGRAM)), env, folder)
    can_scope = landlock.can_scope_signals()
    try:
        found = replace(_bubblewrap(env), scopes_signals=can_scope)
        with suppress(CannotConfine):  # A setuid bubblewrap does not start inside Landlock.
            if can_scope:
                return _tried(Confinement(found), env, folder)
        return _tried(Confinement(replace(found, scopes_inside=can_scope)), env, folder)
    except CannotConfine as first:
        try:
            return _tried(Confinement(replace(_LANDLOCK, scopes_signals=can_scope)), env, folder)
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
