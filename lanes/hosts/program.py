"""What differs between agent programs: their arguments, and the format of their streams."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from lanes.hosts.events import Event
from lanes.hosts.protocol import Assignment, HostChoice, InvalidChoice

MAX_HOST_RETRIES = 1
"""A program may retry a short fault, or renew a token, by itself. Longer waits are the batch's."""
MAX_HOST_DELAY_MS = 10_000


class Program(ABC):
    name: str
    executable: str
    package: str
    """On npm."""
    efforts: tuple[str, ...]
    reports_cost: bool
    takes_schema: bool
    """If not, the schema of an answer is added to the prompt."""
    event_types: frozenset[str]
    """Every `type` in its stream, so that a log can tell its noise from other programs' JSON."""
    delta_types: tuple[str, ...] = ()
    """Those that have a few characters of a message, which a later line has whole."""

    def check(self, choice: HostChoice) -> None:
        """Raises `InvalidChoice` for what the program would ignore or misread."""
        if choice.effort is not None and choice.effort not in self.efforts:
            detail = f"{self.name} has no effort {choice.effort!r}. Use one of: {', '.join(self.efforts)}."
            raise InvalidChoice(detail)
        model = choice.model
        if model is not None and (model.split() != [model] or model[0] == "-" or not model.isprintable()):
            detail = f"{model!r} is not a model's name. Use one that `{self.executable} --model` takes."
            raise InvalidChoice(detail)

    def environment(self, choice: HostChoice, inherited: Mapping[str, str]) -> Mapping[str, str]:
        return inherited

    def passing_on(self, variables: Mapping[str, str], env: Mapping[str, str], args: list[str]) -> list[str]:
        """Return `args` such that its shell commands have Laneway's `variables`, whatever its settings."""
        return args

    @abstractmethod
    def executor_args(self, choice: HostChoice, session_id: str | None, assignment: Assignment) -> list[str]:
        """The prompt comes on standard input. The agent must be able to write in `assignment.outbox`."""

    @abstractmethod
    def conversation_args(self, choice: HostChoice, session_id: str) -> list[str]:
        """They open an executor's session for a person at a terminal."""

    @abstractmethod
    def answerer_args(self, choice: HostChoice, schema: Path, assignment: Assignment) -> list[str]:
        """The agent may only read. `schema` is a file that holds the JSON Schema of its answer."""

    @abstractmethod
    def read(self, record: object) -> Iterator[Event]:
        """The meaning of one decoded line. What is not understood means nothing."""


def option(flag: str, value: object) -> list[str]:
    return [] if value is None else [flag, str(value)]
