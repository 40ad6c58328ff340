"""Remembers which float operation a piece of bit logic spells out.

Solvers and the executor want `neg`, `.ftz` or a comparison as bit logic. A reading of floats as real numbers wants the
operation. A term and its operation have the same bits for all operands, so either may stand for the other.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec
from weakref import WeakKeyDictionary

from ptxrw.terms.term import Term

Arguments = ParamSpec("Arguments")


class FloatOperation(NamedTuple):
    """A call of a builder."""

    builder: Callable[..., Term]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


_operations: WeakKeyDictionary[Term, FloatOperation] = WeakKeyDictionary()


def float_operation(build: Callable[Arguments, Term]) -> Callable[Arguments, Term]:
    """Marks a builder whose results `operation_of` knows."""

    @wraps(build)
    def builder(*arguments: Arguments.args, **options: Arguments.kwargs) -> Term:
        result = build(*arguments, **options)
        # A result that is no newer than an operand has been simplified to a part of it.
        if result.operands and all(each.serial < result.serial for each in arguments if isinstance(each, Term)):
            _operations.setdefault(result, FloatOperation(builder, arguments, options))
        return result

    return builder


def operation_of(term: Term) -> FloatOperation | None:
    return _operations.get(term)
