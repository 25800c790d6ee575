"""An agent table: one entry of `fallback` or `escalation`."""

import tomllib
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from coordinator.fields import Text
from coordinator.input_faults import Fault, shown

MAX_AGENTS = 16


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


class AgentTable(BaseModel):
    """An agent: a host with its model, or a command."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    host: Text | None = None
    """The agent program."""
    model: Text | None = None
    """Its model."""
    effort: Text | None = None
    """Its reasoning effort."""
    host_args: Annotated[tuple[Text, ...], BeforeValidator(_as_tuple)] = ()
    """More arguments for the program."""
    host_command: Text | None = None
    """Any program as the agent, run by `sh -c`."""

    @model_validator(mode="after")
    def _names_one_program(self) -> Self:
        if self.host and self.host_command:
            raise Fault("host and host_command both name the program; give only one")
        if not (self.host or self.host_command):
            raise Fault("needs a host or a host_command")
        if self.host_command and (self.model or self.effort or self.host_args):
            raise Fault("a host_command takes no model, effort or host_args; put them into the command")
        return self


def _from_text(value: object) -> object:
    """A flag can only give text: a host's name, or an inline table as `laneway.toml` has it."""
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith("{"):
        return {"host": value}
    try:
        return tomllib.loads(f"agent = {value}")["agent"]
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Fault(f'{shown(value)} is not a table such as {{host = "pi", model = "sonnet"}}') from error


AgentTables = Annotated[
    tuple[Annotated[AgentTable, BeforeValidator(_from_text, json_schema_input_type=AgentTable | str)], ...],
    Field(max_length=MAX_AGENTS),
]
