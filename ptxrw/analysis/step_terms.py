"""The terms inside a step, whatever its kind."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from ptxrw.ir import steps
from ptxrw.terms.term import Term

Part = TypeVar("Part")


def map_terms(part: Part, change: Callable[[Term], Term]) -> Part:
    """A step, or a part of one, with every term changed."""
    changed: Any = part
    if isinstance(part, Term):
        changed = change(part)
    elif isinstance(part, tuple):
        changed = tuple(map_terms(item, change) for item in part)
    elif type(part).__module__ == steps.__name__:
        changed = type(changed)(*[map_terms(getattr(part, name), change) for name in changed.__match_args__])
    return cast("Part", changed)
