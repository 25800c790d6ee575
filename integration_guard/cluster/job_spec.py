"""What one run asks of a cluster."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from kernel.intent import Check
from lanes.git.location import Location
from lanes.workspaces.confining import DEFAULT_CONFINEMENT, ConfinementSpec
from lanes.workspaces.setup import SetupSpec


@dataclass(frozen=True)
class JobSpec:
    address: str
    patience: float
    """Seconds to wait for a cluster that is silent, or that has lost every node on which a check fits."""
    checks: tuple[Check, ...]
    """Those that are known beforehand. Each must fit on a node."""
    location: Location
    setup_spec: SetupSpec
    sandbox: bool
    confinement_spec: ConfinementSpec = DEFAULT_CONFINEMENT


def host_and_port(address: str) -> tuple[str, int] | None:
    """None for anything but HOST:PORT. With other forms, Ray guesses or starts a cluster."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and parts.hostname and parts.port and parts.username is None:
            return parts.hostname.encode("idna").decode(), parts.port
    except ValueError:
        pass
    return None
