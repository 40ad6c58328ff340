"""Immutable values that are quick to define.

Before Python 3.13, `dataclass` compiles each method of each class by itself, which takes a fifth of a short run.
"""

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, cast, dataclass_transform

_Record = TypeVar("_Record")


@dataclass_transform(frozen_default=True, field_specifiers=(Field, field))
def record(kind: type[_Record]) -> type[_Record]:
    """As `@dataclass(frozen=True, slots=True)`, with an equality, a hash and a `repr` that need no compiling."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # or else `dataclass` would work a signature out
    made: Any = dataclass(frozen=True, slots=True, eq=False, repr=False)(kind)
    compared = _getter([each.name for each in fields(made) if each.compare])
    hashed = _getter([each.name for each in fields(made) if (each.compare if each.hash is None else each.hash)])
    methods = {
        "__eq__": lambda this, that: compared(this) == compared(that) if type(that) is type(this) else NotImplemented,
        "__hash__": lambda self: hash(hashed(self)),
        "__repr__": _shown,
    }
    for name, method in methods.items():
        if vars(made).get(name) is None:  # a class's own stands
            setattr(made, name, method)
    return cast("type[_Record]", made)


def _getter(names: list[str]) -> Callable[[object], tuple[object, ...]]:
    """Gives those fields as a tuple, which `attrgetter` does only for two or more."""
    if len(names) > 1:
        return attrgetter(*names)
    if not names:
        return lambda _: ()
    (name,) = names
    return lambda value: (getattr(value, name),)


def _shown(value: Any) -> str:
    parts = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(parts)})"
