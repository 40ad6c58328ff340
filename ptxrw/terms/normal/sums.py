"""Normal forms of sums and products: the one term that stands for each polynomial."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import TYPE_CHECKING

from ptxrw.terms.normal.polynomials import Addend, Polynomial, Polynomials
from ptxrw.terms.operators import Operator, mask, to_signed, trailing_zeros
from ptxrw.terms.term import Term, constant, sign_extend

if TYPE_CHECKING:
    from ptxrw.terms.normal.builder import Builder

# Rules that look at every monomial are for short sums, such as addresses.
_LONGEST_SHORT_SUM = 16


def _with_slices_joined(monomials: list[Addend], width: int) -> list[Addend] | None:
    """Joins two neighbouring slices of one term whose coefficients are those of their places in it."""
    slices = [monomial for monomial in monomials if monomial[0].operator is Operator.EXTRACT]
    starts = {(atom.operands[0], atom.attribute, coefficient): atom for atom, coefficient in slices}
    for low, coefficient in slices:
        whole = low.operands[0]
        high = starts.get((whole, low.attribute + low.width, coefficient << low.width & mask(width)))
        if high is not None:
            rest = [monomial for monomial in monomials if monomial[0] not in (low, high)]
            return [*rest, (whole.bits(low.attribute, low.width + high.width), coefficient)]
    return None


class Sums:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._polynomials = Polynomials(builder)
        self._terms: dict[tuple[Polynomial, int], Term] = {}

    def is_sum(self, term: Term) -> bool:
        return term in self._polynomials.sums

    def is_long(self, term: Term) -> bool:
        return self.is_sum(term) and self._polynomials.size(self._polynomials.sums[term]) > _LONGEST_SHORT_SUM

    def total(self, addends: Iterable[Addend], width: int, offset: int = 0) -> Term:
        return self._term(self._polynomials.of(addends, width, offset), width)

    def truncated(self, term: Term, width: int) -> Term | None:
        return self.total([(term, 1)], width) if self.is_sum(term) or self._polynomials.is_product(term) else None

    def sign_extended(self, term: Term, width: int) -> Term:
        unwrapped = self._polynomials.unwrapped(term, width, signed=True)
        return sign_extend(term, width) if unwrapped is None else self.total(unwrapped[0], width, unwrapped[1])

    def product(self, a: Term, b: Term) -> Term:
        width, polynomials = a.width, self._polynomials
        if a.value is not None or b.value is not None:
            return self.total([(b, a.value) if a.value is not None else (a, b.attribute)], width)
        if width == 1:
            return self._builder.logic.both(a, b)
        left, right = polynomials.of([(a, 1)], width), polynomials.of([(b, 1)], width)
        if polynomials.size(left) * polynomials.size(right) > _LONGEST_SHORT_SUM:
            return a * b
        addends = [(a, right.constant), (b, left.constant)]
        for left_atom, left_coefficient in polynomials.monomials(left):
            for right_atom, right_coefficient in polynomials.monomials(right):
                if coefficient := left_coefficient * right_coefficient & mask(width):
                    addends.append((polynomials.product_atom([left_atom, right_atom], coefficient, width), coefficient))
        return self.total(addends, width, -left.constant * right.constant)

    def balanced(self, a: Term, b: Term) -> tuple[Term, Term]:
        """The sides of an equation less their shared addends and odd factor, with no negative coefficient on either."""
        if not any(self.is_sum(part) for side in (a, b) for part in (side, *side.operands)):
            return a, b
        width = a.width
        difference = self._polynomials.of([(a, 1), (b, -1)], width)
        monomials = [(atom, to_signed(value, width)) for atom, value in self._polynomials.monomials(difference)]
        if not monomials:
            return constant(difference.constant, width), constant(0, width)
        divisor = math.gcd(*(value for _, value in monomials))
        divisor >>= trailing_zeros(divisor, width)
        divisor *= -1 if monomials[0][1] < 0 else 1
        left = [(atom, value // divisor) for atom, value in monomials if value // divisor > 0]
        right = [(atom, -value // divisor) for atom, value in monomials if value // divisor < 0]
        offset = -difference.constant * pow(divisor, -1, 1 << width)
        return self.total(left, width), self.total(right, width, offset)

    def shared_addends(self, a: Term, b: Term) -> tuple[Term, Term, Term] | None:
        """The sum of the monomials that both have, and what is left of each."""
        if not (self.is_sum(a) or self.is_sum(b)):
            return None
        width, polynomials = a.width, self._polynomials
        sides = polynomials.of([(a, 1)], width), polynomials.of([(b, 1)], width)
        common, *rests = polynomials.partition(*sides)
        if common.chain is None:
            return None
        return self._term(common, width), self._term(rests[0], width), self._term(rests[1], width)

    def _term(self, polynomial: Polynomial, width: int) -> Term:
        if polynomial.chain is None:
            return constant(polynomial.constant, width)
        key = polynomial, width
        if key not in self._terms:
            term = None
            if self._polynomials.size(polynomial) <= _LONGEST_SHORT_SUM and not self._builder.nesting.exhausted:
                with self._builder.nesting:
                    term = self._as_no_sum(self._polynomials.monomials(polynomial), polynomial.constant, width)
            if term is None:
                term = polynomial.chain + polynomial.constant
                if term.operator in (Operator.ADD, Operator.MULTIPLY) and not self._polynomials.is_atom(term):
                    self._polynomials.sums.setdefault(term, polynomial)
            self._terms[key] = self._builder.tightened(term)
        return self._terms[key]

    def _as_no_sum(self, monomials: list[Addend], offset: int, width: int) -> Term | None:
        builder = self._builder
        if width == 1:
            xor = partial(builder.logic.bitwise, Operator.XOR)
            return reduce(xor, [atom for atom, _ in monomials], constant(offset, 1))
        match monomials:
            case [(atom, 1)] if offset == 0:
                return atom.resized(width)
            case [(atom, coefficient)] if coefficient == offset == mask(width):
                return ~atom if atom.width == width else builder.logic.inverted(atom.resized(width))
        if (joined := _with_slices_joined(monomials, width)) is not None:
            return self.total(joined, width, offset)
        return self._as_fields(monomials, offset, width)

    def _as_fields(self, monomials: list[Addend], offset: int, width: int) -> Term | None:
        """Splits the sum at the lowest bit that no carry can reach."""
        places = [trailing_zeros(coefficient, width) for _, coefficient in monomials]
        for seam in sorted({*places, trailing_zeros(offset, width)} - {0, width}):
            low = [monomial for monomial, place in zip(monomials, places, strict=True) if place < seam]
            greatest = sum(coefficient * self._builder.ranges(atom).unsigned.high for atom, coefficient in low)
            if greatest + (offset & mask(seam)) >> seam == 0:
                high = [(atom, value >> seam) for atom, value in monomials if value & mask(seam) == 0]
                fields = self.total(low, seam, offset), self.total(high, width - seam, offset >> seam)
                return self._builder.slices.concat(fields)
        return None
