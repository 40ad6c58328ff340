"""Evaluates terms on many inputs at once, one in each numpy lane."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ptxrw.deadline import NEVER, Deadline
from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import ON_INTEGERS, Operator, mask
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input, subterms

# Unsigned values that fit their width: uint64 up to 64 bits, Python integers beyond. One lane stands for all.
Lanes: TypeAlias = npt.NDArray[Any]

WORD = 64


def lanes_of(values: Iterable[int], width: int) -> Lanes:
    return np.array(list(values), dtype=_storage(width))


def _storage(width: int) -> type:
    return np.uint64 if width <= WORD else object


def signed_lanes(lanes: Lanes, width: int) -> Lanes:
    """The values as int64, for a width up to 64."""
    spare = WORD - width
    return (lanes << spare).view(np.int64) >> spare


def _magnitude(lanes: Lanes, width: int) -> Lanes:
    magnitude: Lanes = np.abs(signed_lanes(lanes, width)).view(np.uint64)
    return magnitude


def _divide(a: Lanes, b: Lanes, width: int) -> Lanes:
    return np.where(b == 0, np.uint64(mask(width)), a // np.maximum(b, 1))


def _signed_divide(a: Lanes, b: Lanes, width: int) -> Lanes:
    magnitude = _divide(_magnitude(a, width), _magnitude(b, width), width)
    return np.where((a ^ b) >> (width - 1), -magnitude, magnitude)


_ON_WORDS: dict[Operator, Callable[[Lanes, Lanes, int], Lanes]] = {
    Operator.AND: lambda a, b, _: a & b,
    Operator.OR: lambda a, b, _: a | b,
    Operator.XOR: lambda a, b, _: a ^ b,
    Operator.ADD: lambda a, b, _: a + b,
    Operator.SUBTRACT: lambda a, b, _: a - b,
    Operator.MULTIPLY: lambda a, b, _: a * b,
    Operator.DIVIDE: _divide,
    Operator.SIGNED_DIVIDE: _signed_divide,
    Operator.REMAINDER: lambda a, b, width: a - _divide(a, b, width) * b,
    Operator.SIGNED_REMAINDER: lambda a, b, width: a - _signed_divide(a, b, width) * b,
    Operator.SHIFT_LEFT: lambda a, b, _: a << b,
    Operator.SHIFT_RIGHT: lambda a, b, _: a >> b,
    Operator.SIGNED_SHIFT_RIGHT: lambda a, b, width: signed_lanes(a, width) >> np.minimum(b, WORD - 1).view(np.int64),
    Operator.EQUAL: lambda a, b, _: a == b,
    Operator.LESS: lambda a, b, _: a < b,
    Operator.SIGNED_LESS: lambda a, b, width: signed_lanes(a, width) < signed_lanes(b, width),
}


def _binary(term: Term, a: Lanes, b: Lanes) -> Lanes:
    width = term.operands[0].width
    if width <= WORD:
        return _ON_WORDS[term.operator](a, b, width).astype(np.uint64, copy=False)
    return np.asarray(np.frompyfunc(ON_INTEGERS[term.operator], 3, 1)(a, b, width))


def _concat(term: Term, parts: list[Lanes]) -> Lanes:
    whole, offset = lanes_of([0], term.width), 0
    for operand, part in zip(term.operands, parts, strict=True):
        if operand.value != 0:
            whole = whole | part.astype(whole.dtype, copy=False) << offset
        offset += operand.width
    return whole


def _unwrapped(term: Term, operands: list[Lanes]) -> Lanes:
    match term.operator:
        case Operator.CONSTANT:
            return lanes_of([term.attribute], term.width)
        case Operator.EXTRACT:
            return operands[0] >> int(term.attribute)
        case Operator.APPLY:
            applied: Lanes = term.attribute.on_lanes(operands)
            return applied
        case Operator.CONCAT:
            return _concat(term, operands)
        case Operator.SIGN_EXTEND:
            sign = 1 << (term.operands[0].width - 1)
            return (operands[0].astype(_storage(term.width), copy=False) ^ sign) - sign
        case Operator.SELECT:
            return np.where(*operands)
        case Operator.NOT:
            return ~operands[0]
    return _binary(term, *operands)


class Evaluation:
    """The values of terms, given those of their inputs and free functions. Shared subterms are computed once."""

    def __init__(
        self,
        value_of: Callable[[Term], Lanes],
        result_of: Callable[[Term, list[Lanes]], Lanes] = _unwrapped,
        deadline: Deadline = NEVER,
    ) -> None:
        self._value_of = value_of
        self._result_of = result_of
        self._deadline = deadline
        self._values: dict[Term, Lanes] = {}

    def __call__(self, root: Term) -> Lanes:
        values = self._values
        for term in subterms([root], known=values):
            self._deadline.check()
            if is_input(term):
                values[term] = self._value_of(term)
            else:
                compute = self._result_of if is_free_application(term) else _unwrapped
                lanes = compute(term, [values[operand] for operand in term.operands])
                values[term] = (lanes & mask(term.width)).astype(_storage(term.width), copy=False)
        return values[root]
