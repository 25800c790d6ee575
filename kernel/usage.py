"""What an agent has used, and the conversation that it can resume."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    cost_usd: float | None = None
    """None where the host reports no cost."""
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            sum(costs) if costs else None,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
        )


@dataclass(frozen=True)
class Session:
    host: str
    id: str
    usage: Usage
    """The running total that the host last reported, for hosts that count across resumes."""
    command: tuple[str, ...] = ()
    """Opens it for a person, when run in the lane. Empty if the host has no such command."""
    owner: str = ""
    """Tells the agents of `fallback` and `escalation` apart. Empty for the executor."""
