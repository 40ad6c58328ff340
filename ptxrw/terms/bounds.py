"""The range of values that a term can take."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from ptxrw.terms.operators import Operator, mask
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms


class Interval(NamedTuple):
    """Integers from `low` to `high`, both included."""

    low: int
    high: int

    @property
    def span(self) -> int:
        return self.high - self.low

    def plus(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def times(self, other: Interval) -> Interval:
        corners = [mine * theirs for mine in self for theirs in other]
        return Interval(min(corners), max(corners))

    def scaled(self, factor: int) -> Interval:
        return self.times(Interval(factor, factor))

    def hull(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))


class Bounds(NamedTuple):
    """An interval modulo two to the width. It may wrap around, so it serves signed and unsigned readings alike."""

    low: int
    high: int
    width: int

    @staticmethod
    def of(low: int, high: int, width: int) -> Bounds:
        if high - low >= mask(width):
            return unbounded(width)
        start = low & mask(width)
        return Bounds(start, start + high - low, width)

    @property
    def span(self) -> int:
        return self.high - self.low

    @property
    def value(self) -> int | None:
        """The only value, if there is but one."""
        return self.low if self.low == self.high else None

    @property
    def unsigned(self) -> Interval:
        return Interval(0, mask(self.width)) if self.high >> self.width else Interval(self.low, self.high)

    @property
    def signed(self) -> Interval:
        half = 1 << self.width - 1
        low, high = Bounds.of(self.low + half, self.high + half, self.width).unsigned
        return Interval(low - half, high - half)

    def read(self, *, signed: bool) -> Interval:
        return self.signed if signed else self.unsigned

    def admits(self, value: int) -> bool:
        return (value - self.low) & mask(self.width) <= self.span

    def meets(self, other: Bounds) -> bool:
        return self.admits(other.low) or other.admits(self.low)

    def within(self, other: Bounds) -> Bounds:
        """Bounds for the values that both admit."""
        turn = 1 << self.width
        overlaps = [
            Interval(max(self.low, other.low + shift), min(self.high, other.high + shift)) for shift in (-turn, 0, turn)
        ]
        overlaps = [overlap for overlap in overlaps if overlap.span >= 0]
        return Bounds.of(*overlaps[0], self.width) if len(overlaps) == 1 else min(self, other, key=_span)


@cache
def unbounded(width: int) -> Bounds:
    return Bounds(0, mask(width), width)


def _span(bounds: Bounds) -> int:
    return bounds.span


def _in_the_better_reading(combine: Callable[[Interval, Interval], Interval], a: Bounds, b: Bounds) -> Bounds:
    readings = [combine(a.unsigned, b.unsigned)]
    if (a.high | b.high) >> a.width - 1:
        readings.append(combine(a.signed, b.signed))
    return min((Bounds.of(*reading, a.width) for reading in readings), key=_span)


def _of_choice(term: Term, if_true: Bounds, if_false: Bounds) -> Bounds:
    condition, *arms = term.operands
    if condition.operator not in (Operator.LESS, Operator.SIGNED_LESS) or set(condition.operands) != set(arms):
        return _in_the_better_reading(Interval.hull, if_true, if_false)
    signed = condition.operator is Operator.SIGNED_LESS
    extreme = min if condition.operands[0] is arms[0] else max
    a, b = if_true.read(signed=signed), if_false.read(signed=signed)
    return Bounds.of(extreme(a.low, b.low), extreme(a.high, b.high), term.width)


def _of_concat(parts: list[Bounds]) -> Bounds:
    low = high = offset = 0
    for part in parts[:-1]:
        least, most = part.unsigned
        low, high, offset = low | least << offset, high | most << offset, offset + part.width
    top = parts[-1]
    return Bounds.of(low | top.low << offset, high | top.high << offset, offset + top.width)


def _of_unsigned_operation(operator: Operator, a: Interval, b: Interval) -> tuple[int, int] | None:
    match operator:
        case Operator.AND:
            return 0, min(a.high, b.high)
        case Operator.OR | Operator.XOR:
            return 0, mask(max(a.high, b.high).bit_length())
        case Operator.DIVIDE if b.low > 0:
            return a.low // b.high, a.high // b.low
        case Operator.REMAINDER:
            return 0, min(a.high, b.high - 1) if b.low > 0 else a.high
        case Operator.SHIFT_RIGHT:
            return a.low >> b.high, a.high >> b.low
    return None


def _of_binary(term: Term, a: Bounds, b: Bounds) -> Bounds:
    width = term.width
    match term.operator:
        case Operator.ADD:
            return Bounds.of(a.low + b.low, a.high + b.high, width)
        case Operator.SUBTRACT:
            return Bounds.of(a.low - b.high, a.high - b.low, width)
        case Operator.MULTIPLY:
            return _in_the_better_reading(Interval.times, a, b)
        case Operator.SHIFT_LEFT if b.unsigned.high < width:
            return Bounds.of(a.unsigned.low << b.unsigned.low, a.unsigned.high << b.unsigned.high, width)
    interval = _of_unsigned_operation(term.operator, a.unsigned, b.unsigned)
    return unbounded(width) if interval is None else Bounds.of(*interval, width)


def _from_operands(term: Term, operands: list[Bounds]) -> Bounds:
    match term.operator:
        case Operator.CONSTANT:
            return Bounds(term.attribute, term.attribute, term.width)
        case Operator.SYMBOL | Operator.UNDEFINED | Operator.APPLY:
            return unbounded(term.width)
        case Operator.EXTRACT:
            return Bounds.of(operands[0].low >> term.attribute, operands[0].high >> term.attribute, term.width)
        case Operator.CONCAT:
            return _of_concat(operands)
        case Operator.SIGN_EXTEND:
            return Bounds.of(*operands[0].signed, term.width)
        case Operator.SELECT:
            return _of_choice(term, operands[1], operands[2])
        case Operator.NOT:
            return Bounds.of(~operands[0].high, ~operands[0].low, term.width)
    return _of_binary(term, *operands)


class Ranges:
    """The bounds of terms, given those that are `known` of some."""

    def __init__(self, known: Mapping[Term, Bounds] | None = None) -> None:
        self._known = known or {}
        self._bounds: dict[Term, Bounds] = {}

    def __call__(self, root: Term) -> Bounds:
        found = self._bounds
        if root not in found:
            is_next = all(map(found.__contains__, root.operands))
            for term in (root,) if is_next else subterms([root], known=found):
                bounds = _from_operands(term, [found[operand] for operand in term.operands])
                found[term] = bounds.within(self._known[term]) if term in self._known else bounds
        return found[root]

    def restrict(self, term: Term, bounds: Bounds) -> None:
        self._bounds[term] = self(term).within(bounds)
