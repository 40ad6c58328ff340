"""Lowers terms to Z3's integers, where products and quotients by constants are linear."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import z3

from ptxrw.budget import Budget
from ptxrw.proof.solver.smt import Expression, Lowering
from ptxrw.terms.bounds import Bounds, Interval, unbounded
from ptxrw.terms.operators import DIVISIONS, Operator, mask, to_signed
from ptxrw.terms.term import Term


class Congruent(NamedTuple):
    """An integer that equals a term modulo two to its width. It is wrapped only where a user needs that."""

    expression: Expression
    interval: Interval

    def plus(self, other: Congruent) -> Congruent:
        return Congruent(self.expression + other.expression, self.interval.plus(other.interval))

    def scaled(self, factor: int) -> Congruent:
        return Congruent(self.expression * factor, self.interval.scaled(factor))

    def shifted(self, offset: int) -> Congruent:
        return Congruent(self.expression + offset, self.interval.plus(Interval(offset, offset))) if offset else self

    def wrapped(self, width: int, *, signed: bool = False) -> Congruent:
        least = -(1 << width - 1) if signed else 0
        first_period, last_period = ((end - least) >> width for end in self.interval)
        whole_range = Interval(least, least + mask(width))
        if last_period - first_period > 1:
            return Congruent(self.shifted(-least).expression % (1 << width) + least, whole_range)
        reduced = self.shifted(-first_period << width)
        if first_period == last_period:
            return reduced
        value = reduced.expression
        return Congruent(z3.If(value > whole_range.high, value - (1 << width), value), whole_range)


def _truth(condition: Expression) -> Congruent:
    return Congruent(z3.If(condition, 1, 0, condition.ctx), Interval(0, 1))


def _holds(bit: Congruent) -> Expression:
    return bit.wrapped(1).expression == 1


def _magnitude(number: Congruent) -> Expression:
    value = number.expression
    return value if number.interval.low >= 0 else z3.If(value < 0, -value, value)


class IntegerLowering(Lowering[Congruent]):
    """Leaves wide bitwise operators and shifts by a variable uninterpreted."""

    def __init__(self, budget: Budget, bounds: Mapping[Term, Bounds]) -> None:
        super().__init__(budget)
        self._bounds = bounds

    def unsigned(self, term: Term) -> Expression:
        return self(term).wrapped(term.width).expression

    def _sort(self, width: int) -> Expression:
        return z3.IntSort(self.context)

    def _lower(self, term: Term, operands: list[Congruent]) -> Congruent:
        match term.operator:
            case Operator.CONSTANT:
                value = to_signed(term.attribute, term.width) if term.width > 1 else term.attribute
                return Congruent(z3.IntVal(value, self.context), Interval(value, value))
            case Operator.SYMBOL | Operator.UNDEFINED:
                return self._in_range(self._input(term), self._bounds.get(term, unbounded(term.width)))
            case Operator.EXTRACT:
                whole, low = operands[0], term.attribute
                quotient = whole.expression / (1 << low) if low else whole.expression
                return Congruent(quotient, Interval(whole.interval.low >> low, whole.interval.high >> low))
            case Operator.CONCAT:
                return self._concat(term, operands)
            case Operator.SIGN_EXTEND:
                return operands[0].wrapped(term.operands[0].width, signed=True)
            case Operator.SELECT:
                condition, if_true, if_false = operands
                chosen = z3.If(_holds(condition), if_true.expression, if_false.expression)
                return Congruent(chosen, if_true.interval.hull(if_false.interval))
            case Operator.NOT if term.width == 1:
                return _truth(z3.Not(_holds(operands[0])))
            case Operator.NOT:
                return operands[0].scaled(-1).shifted(mask(term.width))
            case Operator.APPLY:
                return self._opaque(term)
        return self._binary(term, *operands)

    def _binary(self, term: Term, a: Congruent, b: Congruent) -> Congruent:
        width = term.operands[0].width
        match term.operator:
            case Operator.ADD:
                return a.plus(b)
            case Operator.SUBTRACT:
                return a.plus(b.scaled(-1))
            case Operator.MULTIPLY:
                return Congruent(a.expression * b.expression, a.interval.times(b.interval))
            case Operator.EQUAL:
                return _truth(a.wrapped(width).expression == b.wrapped(width).expression)
            case Operator.LESS | Operator.SIGNED_LESS:
                signed = term.operator is Operator.SIGNED_LESS
                return _truth(a.wrapped(width, signed=signed).expression < b.wrapped(width, signed=signed).expression)
            case Operator.AND | Operator.OR | Operator.XOR if width == 1:
                connective = {Operator.AND: z3.And, Operator.OR: z3.Or, Operator.XOR: z3.Xor}[term.operator]
                return _truth(connective(_holds(a), _holds(b)))
            case division if division in DIVISIONS:
                signed = division in (Operator.SIGNED_DIVIDE, Operator.SIGNED_REMAINDER)
                return self._division(term, a.wrapped(width, signed=signed), b.wrapped(width, signed=signed))
        return self._opaque(term)

    def _division(self, term: Term, a: Congruent, b: Congruent) -> Congruent:
        dividend, divisor = _magnitude(a), z3.simplify(_magnitude(b))
        largest = max(-a.interval.low, a.interval.high)
        if term.operator in (Operator.REMAINDER, Operator.SIGNED_REMAINDER):
            magnitude, negative = z3.If(divisor == 0, dividend, dividend % divisor), a.expression < 0
        else:
            by_zero = mask(term.width)
            magnitude = z3.If(divisor == 0, by_zero, dividend / divisor)
            negative = z3.Xor(a.expression < 0, b.expression < 0)
            largest = by_zero if b.interval.low <= 0 <= b.interval.high else largest // min(map(abs, b.interval))
        if min(a.interval.low, b.interval.low) >= 0:
            return Congruent(magnitude, Interval(0, largest))
        return Congruent(z3.If(negative, -magnitude, magnitude), Interval(-largest, largest))

    def _concat(self, term: Term, parts: list[Congruent]) -> Congruent:
        whole = parts[-1]
        for operand, part in zip(reversed(term.operands[:-1]), reversed(parts[:-1]), strict=True):
            whole = whole.scaled(1 << operand.width).plus(part.wrapped(operand.width))
        return whole

    def _opaque(self, term: Term) -> Congruent:
        result = self._uninterpreted(term, list(map(self.unsigned, term.operands)))
        return self._in_range(result, unbounded(term.width))

    def _in_range(self, expression: Expression, bounds: Bounds) -> Congruent:
        low, high, _ = bounds
        self._side_conditions += [expression >= low, expression <= high]
        return Congruent(expression, Interval(low, high))
