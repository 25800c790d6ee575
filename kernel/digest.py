"""One canonical form for frozen values, so that equal values have equal hashes."""

import dataclasses
import hashlib
import json
from enum import Enum
from typing import Any, TypeAlias

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"


def plain(value: object, *, only_compared: bool = False) -> Json:
    """Return `value` as JSON data.

    A field that holds its default is left out, so that a release which adds a field changes no stored hash.
    """
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return [plain(item, only_compared=only_compared) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item, only_compared=only_compared) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {
            field.name: plain(item, only_compared=only_compared)
            for field in dataclasses.fields(value)
            if (item := getattr(value, field.name)) != field.default and (field.compare or not only_compared)
        }
    raise TypeError(f"{type(value).__name__} has no canonical form")


def fields_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields. In a value that was read from a store, `vars` lacks those with defaults."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def digest(value: object) -> str:
    text = json.dumps(plain(value, only_compared=True), sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()
