"""Evaluates terms on many inputs at once, one in each numpy lane."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.terms.free import is_free_application
from ptxrw.terms.operators import COMPARISONS, ON_INTEGERS, Operator, mask
from ptxrw.terms.term import Term
from ptxrw.terms.walk import is_input, subterms

# Unsigned values that fit their width: uint64 up to 64 bits, Python integers beyond. One lane stands for all.
Lanes: TypeAlias = npt.NDArray[Any]
Computation: TypeAlias = Callable[..., Lanes]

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


_UFUNCS: dict[Operator, Computation] = {
    Operator.AND: np.bitwise_and,
    Operator.OR: np.bitwise_or,
    Operator.XOR: np.bitwise_xor,
    Operator.ADD: np.add,
    Operator.SUBTRACT: np.subtract,
    Operator.MULTIPLY: np.multiply,
    Operator.SHIFT_LEFT: np.left_shift,
    Operator.SHIFT_RIGHT: np.right_shift,
}
_ON_WORDS: dict[Operator, Callable[[Lanes, Lanes, int], Lanes]] = {
    Operator.DIVIDE: _divide,
    Operator.SIGNED_DIVIDE: _signed_divide,
    Operator.REMAINDER: lambda a, b, width: a - _divide(a, b, width) * b,
    Operator.SIGNED_REMAINDER: lambda a, b, width: a - _signed_divide(a, b, width) * b,
    Operator.SIGNED_SHIFT_RIGHT: lambda a, b, width: signed_lanes(a, width) >> np.minimum(b, WORD - 1).view(np.int64),
    Operator.EQUAL: lambda a, b, _: a == b,
    Operator.LESS: lambda a, b, _: a < b,
    Operator.SIGNED_LESS: lambda a, b, width: (a << WORD - width).view(np.int64) < (b << WORD - width).view(np.int64),
}


_STAYING_IN_RANGE = frozenset(
    {Operator.AND, Operator.OR, Operator.XOR, Operator.DIVIDE, Operator.SHIFT_RIGHT, Operator.SELECT}
    | {Operator.CONSTANT, Operator.CONCAT}
    | COMPARISONS
)


def _binary(operator: Operator, width: int) -> Computation:
    if width <= WORD and operator in _UFUNCS:
        return _UFUNCS[operator]
    if width <= WORD:
        on_words = _ON_WORDS[operator]
        return lambda a, b: on_words(a, b, width).astype(np.uint64, copy=False)
    on_integers = np.frompyfunc(ON_INTEGERS[operator], 3, 1)
    return lambda a, b: np.asarray(on_integers(a, b, width))


def _concat(term: Term) -> Computation:
    storage = _storage(term.width)
    offsets = list(accumulate((part.width for part in term.operands), initial=0))
    places = [(index, offsets[index]) for index, part in enumerate(term.operands) if part.value != 0]

    def concat(*parts: Lanes) -> Lanes:
        whole = None
        for index, offset in places:
            part: Lanes = parts[index].astype(storage, copy=False)
            part = part << offset if offset else part
            whole = part if whole is None else whole | part
        return cast("Lanes", whole)

    return concat


def _unwrapped(term: Term) -> Computation:
    attribute = term.attribute
    match term.operator:
        case Operator.CONSTANT:
            lanes = lanes_of([attribute], term.width)
            return lambda: lanes
        case Operator.EXTRACT:
            return (lambda whole: whole >> attribute) if attribute else (lambda whole: whole)
        case Operator.APPLY:
            return lambda *operands: attribute.on_lanes(operands)
        case Operator.CONCAT:
            return _concat(term)
        case Operator.SIGN_EXTEND:
            sign, storage = 1 << (term.operands[0].width - 1), _storage(term.width)
            return lambda narrow: (narrow.astype(storage, copy=False) ^ sign) - sign
        case Operator.SELECT:
            return np.where
        case Operator.NOT:
            return np.invert
    return _binary(term.operator, term.operands[0].width)


def computation(term: Term) -> Computation:
    """How a term's lanes follow from those of its operands, which it never changes."""
    compute, ones, storage = _unwrapped(term), mask(term.width), _storage(term.width)
    if term.operator is Operator.APPLY or any(part.width > WORD for part in (term, *term.operands)):
        return lambda *operands: (compute(*operands) & ones).astype(storage, copy=False)
    is_top_slice = term.operator is Operator.EXTRACT and term.attribute + term.width == term.operands[0].width
    if term.width == WORD or term.operator in _STAYING_IN_RANGE or is_top_slice:
        return compute
    word_of_ones = np.array(ones, np.uint64)
    return lambda *operands: compute(*operands) & word_of_ones


def _only_widens(term: Term) -> bool:
    """Whether the term extends its first operand with zeros, so that both have the same lanes."""
    is_concat = term.operator is Operator.CONCAT and term.width <= WORD
    return is_concat and all(part.value == 0 for part in term.operands[1:])


class Formula:
    """Terms prepared for evaluating many times. A result may be an input or a constant, so it must not be changed."""

    def __init__(self, roots: Iterable[Term]) -> None:
        roots = list(roots)
        terms = subterms(roots)
        self.inputs = tuple(filter(is_input, terms))
        self.primitive_count = sum(term.operator is Operator.APPLY for term in terms)
        constants = [term for term in terms if term.operator is Operator.CONSTANT]
        slots = {term: slot for slot, term in enumerate((*self.inputs, *constants))}
        self._constants = [lanes_of([term.attribute], term.width) for term in constants]
        self._steps: list[tuple[Computation, Callable[[list[Lanes]], Sequence[Lanes]]]] = []
        for term in terms:
            if _only_widens(term):
                slots[term] = slots[term.operands[0]]
            elif term not in slots:
                slots[term] = len(self.inputs) + len(constants) + len(self._steps)
                self._steps.append((computation(term), _picker([slots[operand] for operand in term.operands])))
        self.step_count = len(self._steps)
        self._results = _picker([slots[root] for root in roots])

    def __call__(self, input_values: Iterable[Lanes]) -> list[Lanes]:
        values = [*input_values, *self._constants]
        for compute, operands_in in self._steps:
            values.append(compute(*operands_in(values)))
        return list(self._results(values))


def _picker(slots: list[int]) -> Callable[[list[Lanes]], Sequence[Lanes]]:
    """Returns a function that picks those items of a list, which `itemgetter` does only for two or more."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _computed(term: Term, operands: list[Lanes]) -> Lanes:
    return computation(term)(*operands)


class Evaluation:
    """The values of terms, given those of their inputs and free functions. Shared subterms are computed once."""

    def __init__(
        self,
        value_of: Callable[[Term], Lanes],
        result_of: Callable[[Term, list[Lanes]], Lanes] = _computed,
        budget: Budget = UNLIMITED,
    ) -> None:
        self._value_of = value_of
        self._result_of = result_of
        self._budget = budget
        self._values: dict[Term, Lanes] = {}

    def __call__(self, root: Term) -> Lanes:
        values = self._values
        if root not in values:
            for term in subterms([root], known=values):
                self._budget.check()
                if is_input(term):
                    values[term] = self._value_of(term)
                else:
                    compute = self._result_of if is_free_application(term) else _computed
                    values[term] = compute(term, [values[operand] for operand in term.operands])
        return values[root]
