"""The term type, and the constructors that fold constants and trivial identities as they build it.

Every value is a bit-vector: a predicate has one bit, and a float is its encoding. Equal terms are one object,
so `is` compares them. Division, remainder and shifts are those of SMT-LIB.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakValueDictionary

from ptxrw.terms.operators import COMMUTATIVE, COMPARISONS, ON_INTEGERS, Operator, mask, to_signed

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Term:
    """A node of the shared graph. Build it with this module's functions and with operators; integers are coerced."""

    __slots__ = ("__weakref__", "attribute", "operands", "operator", "serial", "value", "width")

    def __init__(self, operator: Operator, width: int, operands: tuple[Term, ...], attribute: Any) -> None:
        self.operator = operator
        self.width = width
        self.operands = operands
        self.attribute = attribute  # see Operator
        self.serial = next(_serials)  # greater than that of every operand
        self.value: int | None = attribute if operator is Operator.CONSTANT else None  # unsigned

    def bits(self, low: int, width: int) -> Term:
        return extract(self, low, width)

    def bit(self, index: int) -> Term:
        return extract(self, index, 1)

    @property
    def sign(self) -> Term:
        return self.bit(self.width - 1)

    def split(self, width: int) -> list[Term]:
        """The lanes of that width, lowest first."""
        return [self.bits(low, width) for low in range(0, self.width, width)]

    def resized(self, width: int, *, signed: bool = False) -> Term:
        """Truncated or extended."""
        if width <= self.width:
            return self.bits(0, width)
        return sign_extend(self, width) if signed else concat([self, constant(0, width - self.width)])

    def equals(self, other: Term | int) -> Term:
        return binary(Operator.EQUAL, self, other)

    def less(self, other: Term | int, *, signed: bool = False) -> Term:
        return binary(Operator.SIGNED_LESS if signed else Operator.LESS, self, other)

    def greater(self, other: Term | int, *, signed: bool = False) -> Term:
        return _coerced(other, self.width).less(self, signed=signed)

    def shifted_right(self, amount: Term | int, *, signed: bool = False) -> Term:
        return binary(Operator.SIGNED_SHIFT_RIGHT if signed else Operator.SHIFT_RIGHT, self, amount)

    def quotient(self, other: Term | int, *, signed: bool = False) -> Term:
        return binary(Operator.SIGNED_DIVIDE if signed else Operator.DIVIDE, self, other)

    def remainder(self, other: Term | int, *, signed: bool = False) -> Term:
        return binary(Operator.SIGNED_REMAINDER if signed else Operator.REMAINDER, self, other)

    def __and__(self, other: Term | int) -> Term:
        return binary(Operator.AND, self, other)

    def __or__(self, other: Term | int) -> Term:
        return binary(Operator.OR, self, other)

    def __xor__(self, other: Term | int) -> Term:
        return binary(Operator.XOR, self, other)

    def __add__(self, other: Term | int) -> Term:
        return binary(Operator.ADD, self, other)

    def __sub__(self, other: Term | int) -> Term:
        return binary(Operator.SUBTRACT, self, other)

    def __mul__(self, other: Term | int) -> Term:
        return binary(Operator.MULTIPLY, self, other)

    def __lshift__(self, amount: Term | int) -> Term:
        return binary(Operator.SHIFT_LEFT, self, amount)

    def __rshift__(self, amount: Term | int) -> Term:
        return self.shifted_right(amount)

    def __neg__(self) -> Term:
        return constant(0, self.width) - self

    def __invert__(self) -> Term:
        if self.operator is Operator.CONSTANT:
            return constant(~self.attribute, self.width)
        return self.operands[0] if self.operator is Operator.NOT else _shared(Operator.NOT, self.width, (self,))

    def __bool__(self) -> NoReturn:
        raise TypeError("a term has no truth value: use select(), or compare it with TRUE")

    def __repr__(self) -> str:
        return _described(self, depth=4)


class Primitive(ABC):
    """A pure function of bit-vectors that the operators do not spell out, such as float arithmetic.

    Subclasses are hashable values. A solver may leave any of them uninterpreted.
    """

    @property
    def exact(self) -> bool:
        """Whether `on_lanes` gives the hardware's exact bits, and not only a close result."""
        return True

    @property
    def commutative(self) -> bool:
        """Whether the first two operands may change places, NaN payloads included."""
        return False

    @property
    def semilattice(self) -> bool:
        """Whether a chain of this binary function depends only on the set of its operands, as a maximum does."""
        return False

    @abstractmethod
    def on_lanes(self, operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Computes the results for numpy arrays of operands, which broadcast together."""

    def fold(self, operands: Sequence[int]) -> int | None:
        """Returns the result for constant operands, or None to keep the application as a term."""
        return None

    def simplified(self, operands: Sequence[Term]) -> Term | None:
        """Returns an equal term that is the canonical way to write this application, if there is one."""
        return None


_serials = itertools.count()
_terms: WeakValueDictionary[tuple[Operator, int, tuple[Term, ...], Hashable], Term] = WeakValueDictionary()


def _shared(operator: Operator, width: int, operands: tuple[Term, ...] = (), attribute: Hashable = None) -> Term:
    key = (operator, width, operands, attribute)
    term = _terms.get(key)
    return _terms.setdefault(key, Term(*key)) if term is None else term


def _described(term: Term, depth: int) -> str:
    if term.operator is Operator.CONSTANT:
        return f"{term.attribute:#x}:{term.width}"
    if term.operator is Operator.SYMBOL:
        return f"{term.attribute}:{term.width}"
    parts = [_described(operand, depth - 1) if depth else "..." for operand in term.operands]
    attribute = "" if term.attribute is None else f"[{term.attribute}]"
    return f"{term.operator.name.lower()}{attribute}:{term.width}({', '.join(parts)})"


def constant(value: int, width: int) -> Term:
    return _shared(Operator.CONSTANT, width, (), value & mask(width))


def symbol(key: Hashable, width: int) -> Term:
    """An input."""
    return _shared(Operator.SYMBOL, width, (), key)


def undefined(key: Hashable, width: int) -> Term:
    """Bits that the ISA leaves open. They are the same bits wherever the key is the same."""
    return _shared(Operator.UNDEFINED, width, (), key)


TRUE = constant(1, 1)
FALSE = constant(0, 1)


def _coerced(value: Term | int, width: int) -> Term:
    if isinstance(value, int):
        return constant(value, width)
    if value.width != width:
        raise TypeError(f"{value!r} is used where {width} bits are needed")
    return value


def binary(operator: Operator, left: Term, other: Term | int) -> Term:
    right = _coerced(other, left.width)
    width = 1 if operator in COMPARISONS else left.width
    if left.value is not None and right.value is not None:
        return constant(ON_INTEGERS[operator](left.value, right.value, left.width), width)
    if operator in COMMUTATIVE and right.value is None and (left.value is not None or right.serial < left.serial):
        left, right = right, left
    folded = _with_itself(operator, left) if left is right else _with_constant(operator, left, right.value)
    return _shared(operator, width, (left, right)) if folded is None else folded


def _with_itself(operator: Operator, term: Term) -> Term | None:
    match operator:
        case Operator.AND | Operator.OR:
            return term
        case Operator.XOR | Operator.SUBTRACT:
            return constant(0, term.width)
        case Operator.EQUAL | Operator.LESS | Operator.SIGNED_LESS:
            return TRUE if operator is Operator.EQUAL else FALSE
    return None


def _with_constant(operator: Operator, term: Term, value: int | None) -> Term | None:
    width = term.width
    match operator, value:
        case _, None:
            return None
        case Operator.SHIFT_LEFT, int(amount):
            kept = max(width - amount, 0)
            return concat([constant(0, width - kept), term.bits(0, kept)])
        case Operator.SHIFT_RIGHT, int(amount):
            return term.bits(min(amount, width), max(width - amount, 0)).resized(width)
        case Operator.SIGNED_SHIFT_RIGHT, int(amount):
            return term.bits(min(amount, width - 1), max(width - amount, 1)).resized(width, signed=True)
        case ((Operator.OR | Operator.XOR | Operator.ADD | Operator.SUBTRACT), 0) | (Operator.MULTIPLY, 1):
            return term
        case ((Operator.AND | Operator.MULTIPLY), 0):
            return constant(0, width)
        case ((Operator.AND | Operator.OR), ones) if ones == mask(width):
            return term if operator is Operator.AND else constant(-1, width)
        case Operator.EQUAL, truth if width == 1:
            return term if truth else ~term
    return None


def extract(term: Term, low: int, width: int) -> Term:
    if low < 0 or low + width > term.width:
        raise TypeError(f"{term!r} has no bits {low} to {low + width - 1}")
    if width == term.width:
        return term
    if width == 0 or term.operator is Operator.CONSTANT:
        return constant((term.value or 0) >> low, width)
    if term.operator is Operator.EXTRACT:
        return extract(term.operands[0], term.attribute + low, width)
    if term.operator is Operator.SIGN_EXTEND and low + width <= term.operands[0].width:
        return extract(term.operands[0], low, width)
    if term.operator is Operator.CONCAT:
        return concat(_parts_within(term, low, low + width))
    return _shared(Operator.EXTRACT, width, (term,), low)


def _parts_within(whole: Term, low: int, end: int) -> Iterable[Term]:
    offset = 0
    for part in whole.operands:
        first, last = max(low - offset, 0), min(end - offset, part.width)
        if first < last:
            yield extract(part, first, last - first)
        offset += part.width


def concat(parts: Iterable[Term]) -> Term:
    """The parts side by side, the first in the lowest bits, as in `mov.b32 d, {low, high}`."""
    flat: list[Term] = []
    for part in parts:
        for piece in part.operands if part.operator is Operator.CONCAT else (part,):
            if flat and (joined := _joined(flat[-1], piece)) is not None:
                flat[-1] = joined
            elif piece.width:
                flat.append(piece)
    return flat[0] if len(flat) == 1 else _shared(Operator.CONCAT, sum(piece.width for piece in flat), tuple(flat))


def _joined(low: Term, high: Term) -> Term | None:
    width = low.width + high.width
    if low.value is not None and high.value is not None:
        return constant(low.value | high.value << low.width, width)
    slices_of_one_term = low.operator is high.operator is Operator.EXTRACT and low.operands == high.operands
    if slices_of_one_term and high.attribute == low.attribute + low.width:
        return extract(low.operands[0], low.attribute, width)
    return None


def sign_extend(term: Term, width: int) -> Term:
    if term.value is not None:
        return constant(to_signed(term.value, term.width), width)
    narrowest = term.operands[0] if term.operator is Operator.SIGN_EXTEND else term
    return term if width == term.width else _shared(Operator.SIGN_EXTEND, width, (narrowest,))


def select(condition: Term, if_true: Term, otherwise: Term | int) -> Term:
    if_false = _coerced(otherwise, if_true.width)
    if _coerced(condition, 1) is TRUE or if_true is if_false:
        return if_true
    if condition is FALSE:
        return if_false
    if condition.operator is Operator.NOT:
        return select(~condition, if_false, if_true)
    if if_true.width == 1 and if_true.value is not None and if_false.value is not None:
        return condition if if_true is TRUE else ~condition
    return _shared(Operator.SELECT, if_true.width, (condition, if_true, if_false))


def apply(function: Primitive, width: int, *operands: Term) -> Term:
    values = [operand.value for operand in operands if operand.value is not None]
    if len(values) == len(operands) and (folded := function.fold(values)) is not None:
        return constant(folded, width)
    if (simpler := function.simplified(operands)) is not None:
        return simpler
    if function.commutative and operands[1].serial < operands[0].serial:
        operands = (operands[1], operands[0], *operands[2:])
    return _shared(Operator.APPLY, width, operands, function)


def all_of(conditions: Iterable[Term]) -> Term:
    conjunction = TRUE
    for condition in conditions:
        conjunction &= condition
    return conjunction


def any_of(conditions: Iterable[Term]) -> Term:
    disjunction = FALSE
    for condition in conditions:
        disjunction |= condition
    return disjunction
