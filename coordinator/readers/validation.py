"""Validating data with a pydantic model, with faults in the words of the file rather than of Python."""

from collections.abc import Callable, Iterator
from typing import TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from coordinator.input_faults import Faults, shown
from coordinator.readers.files import parse_json
from coordinator.refusal import Reason

Model = TypeVar("Model", bound=BaseModel)
Location = tuple[int | str, ...]

_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "string_type": "a string",
    "string_unicode": "valid Unicode",
    "list_type": "a list",
    "tuple_type": "a list",
    "model_type": "a table of keys and values",
    "literal_error": "{expected}",
    "greater_than": "more than {gt:.0f}",
    "greater_than_equal": "at least {ge:.0f}",
    "less_than_equal": "at most {le:.0f}",
    "string_pattern_mismatch": "text that matches {pattern}",
}
_MESSAGES = {
    "missing": "is missing",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "too_long": "has more than the limit of {max_length} entries",
    "string_too_long": "is longer than the limit of {max_length} characters",
    "value_error": "{error}",
}


class Table(BaseModel):
    """A part of a user's file. It has no unknown keys, and no value is converted."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def dotted(location: Location) -> str:
    """`checks[2].run`, counting from 1 as people do."""
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part[:200]}" for part in location)
    return "".join(parts).removeprefix(".")


def validate(
    model: type[Model], data: object, faults: Faults, where: str, name: Callable[[Location], str] = dotted
) -> Model | None:
    """`data` as a `model`, or None if it has faults, which are added to `faults`."""
    try:
        return model.model_validate(data, strict=True, by_alias=True, by_name=False)
    except ValidationError as invalid:
        for error in invalid.errors(include_url=False):
            location = error["loc"]
            if error["type"] == "extra_forbidden":
                message = "is not a known key" + faults.hint(str(location[-1]), _keys(model, location[:-1]))
            else:
                message = _message(error)
            faults.add(where, f"{name(location)}: {message}" if location else message)
        return None


def read_reply(model: type[Model], reply: str) -> Model:
    """An agent's JSON as a `model`. Raises `Refusal` with all faults."""
    faults = Faults()
    with faults.at("the reply"):
        if parsed := validate(model, parse_json(reply), faults, "the reply"):
            return parsed
    raise faults.refusal(Reason.PLAN_INVALID, "")


def _message(error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind].format_map(context)}, not {shown(error['input'])}"
    return _MESSAGES[kind].format_map(context) if kind in _MESSAGES else error["msg"]


def _keys(model: type[BaseModel], location: Location) -> list[str]:
    """The keys of the table at `location`."""
    for part in location:
        if isinstance(part, str):
            model = next(_models(model.model_fields[part].annotation))
    return [field.alias or key for key, field in model.model_fields.items()]


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
