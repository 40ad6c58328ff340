"""Reads records back from JSON. Unlike a pickle, an entry in a shared cache cannot run code."""

from dataclasses import is_dataclass
from enum import Enum
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints


def from_json(kind: Any, value: Any) -> Any:
    """Undoes `asdict` and JSON."""
    if value is None:
        return None
    if get_origin(kind) is UnionType:
        return from_json(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(from_json(get_args(kind)[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        kinds = get_type_hints(kind)
        return kind(**{name: from_json(kinds[name], item) for name, item in value.items()})
    return kind(value) if isinstance(kind, type) and issubclass(kind, Enum) else value
