"""The stricter confinement of checks: no network, a bare environment, and little that is writable."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lanes.processes.confinement.mechanisms import find_sandbox
from lanes.processes.confinement.rules import Access, CannotConfine, Confinement, Mechanism

_KEPT_IN_SANDBOX = ("PATH", "LANG", "LC_ALL", "TZ")
_TOOL_HOMES = {"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo"}
"""With another HOME, cargo would find neither its compiler nor what `setup` fetched. They stay read-only."""


def why_no_sandbox(env: Mapping[str, str]) -> str | None:
    """Return None if the sandbox can be enforced on this machine."""
    try:
        find_sandbox(env)
    except CannotConfine as error:
        return str(error)
    return None


def sandboxed(mechanism: Mechanism, checkout: Path, tmp: Path, writable: Sequence[str] | None) -> Confinement:
    """Return the stricter confinement of `sandbox`. `writable` are paths in `checkout`, by default all."""
    checkout = checkout.resolve()
    # A link that leads out of the checkout is left out.
    named = (Path(os.path.realpath(checkout / name)) for name in (["."] if writable is None else writable))
    inside = [path for path in named if path.is_relative_to(checkout)]
    for path in inside:
        with suppress(OSError):
            path.mkdir(parents=True)
    granted = [tmp, *filter(os.path.exists, inside)]
    return Confinement(mechanism, is_isolated=True).allowing(Access.WRITE, granted)


def minimal_environment(env: Mapping[str, str], tmp: Path) -> dict[str, str]:
    """Return the environment of a check in the sandbox."""
    homes = {name: Path(env.get(name) or Path(env.get("HOME", "/"), at)) for name, at in _TOOL_HOMES.items()}
    kept = {name: env[name] for name in _KEPT_IN_SANDBOX if name in env}
    return kept | {name: str(home) for name, home in homes.items() if home.is_dir()} | {"HOME": str(tmp)}
