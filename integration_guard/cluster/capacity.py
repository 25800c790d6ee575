"""What a check asks for, and whether any node has that much. Pure."""

from collections.abc import Collection
from dataclasses import dataclass

from kernel.intent import Check
from lanes.text import listed, one_line

MB = 2**20
_LEAST_CPUS = 0.001  # Ray cannot count much finer.


@dataclass(frozen=True, order=True)
class Resources:
    cpus: float
    memory_mb: int

    @classmethod
    def needed_by(cls, check: Check) -> "Resources":
        return cls(max(check.cpus or 1, _LEAST_CPUS), check.memory_mb or 0)

    def covers(self, other: "Resources") -> bool:
        return self.cpus >= other.cpus and self.memory_mb >= other.memory_mb

    def __str__(self) -> str:
        cpus = f"{self.cpus:g} CPU{'' if self.cpus == 1 else 's'}"
        return f"{cpus} with {self.memory_mb} MB" if self.memory_mb else cpus


def why_too_large(check: Check, nodes: Collection[Resources]) -> str | None:
    """None if one of `nodes` could run the check when idle."""
    wanted = Resources.needed_by(check)
    if any(node.covers(wanted) for node in nodes):
        return None
    if not nodes:
        return "The cluster has no node with a CPU."
    sizes = listed([str(node) for node in sorted(set(nodes), reverse=True)], 5)
    return f"The check `{one_line(str(check))}` asks for {wanted}, and the cluster's nodes have {sizes}."
