"""Normal forms of sums and products: the one term that stands for each polynomial modulo a power of two.

An atom stands for its unsigned value, whatever its width. Only its low bits matter where its coefficient is even, so
there it is widened as far as it goes: that is what makes `x << 2` and `4 * x` one monomial.
"""

import math
import operator
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

from ptxrw.terms.bounds import Interval
from ptxrw.terms.normal.chains import Chains
from ptxrw.terms.normal.rules import Addend, RuleSet
from ptxrw.terms.operators import Operator, mask, to_signed, trailing_zeros
from ptxrw.terms.term import Term, constant, sign_extend

# Scaling a sum copies it. A longer one stays an atom, which keeps Horner chains from taking quadratic time.
_LONGEST_SCALED = 48
_LONGEST_COPIED = 1 << 14
_HIGHEST_DEGREE = 6
# Rules that look at every monomial are for short sums, such as addresses.
_LONGEST_SHORT_SUM = 16


class Polynomial(NamedTuple):
    chain: Term | None  # the monomials
    constant: int


class Polynomials:
    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._chains = Chains(operator.add, self._collided, lambda leaf: self._monomials[leaf][0].serial)
        self._monomials: dict[Term, Addend] = {}
        self._factors: dict[Term, list[Term]] = {}
        self._expansions: dict[tuple[Term, int, int], Polynomial] = {}
        self.sums: dict[Term, Polynomial] = {}

    def size(self, polynomial: Polynomial) -> int:
        return self._chains.size(polynomial.chain)

    def monomials(self, polynomial: Polynomial) -> list[Addend]:
        return [self._monomials[leaf] for leaf in self._chains.leaves(polynomial.chain)]

    def is_product(self, term: Term) -> bool:
        return term in self._factors

    def is_atom(self, term: Term) -> bool:
        return self._monomials.get(term) == (term, 1)

    def partition(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial, Polynomial]:
        """The monomials that both have, and the rest of each."""
        common, only_a, only_b = self._chains.partition(a.chain, b.chain)
        return Polynomial(common, 0), Polynomial(only_a, a.constant), Polynomial(only_b, b.constant)

    def of(self, addends: Iterable[Addend], width: int, constant: int = 0) -> Polynomial:
        chain = None
        for term, coefficient in addends:
            addend = self._scaled(term, coefficient & mask(width), width)
            chain, constant = self._chains.merged(chain, addend.chain), constant + addend.constant
        return Polynomial(chain, constant & mask(width))

    def product_atom(self, atoms: Iterable[Term], coefficient: int, width: int) -> Term:
        """An atom that, times the coefficient, is the product of the atoms times it."""
        needed = width - trailing_zeros(coefficient, width)
        atoms = list(atoms)
        factors = [factor for atom in atoms for factor in self._factors_of(atom, needed)]
        if len(factors) > _HIGHEST_DEGREE:
            factors = atoms
        factors = sorted((self._fitted(factor, needed, width) for factor in factors), key=lambda term: term.serial)
        product_width = max(min(width, self._greatest_product(factors).bit_length()), 1)
        product = reduce(operator.mul, [factor.resized(product_width) for factor in factors])
        if product.operator is Operator.MULTIPLY and all(factor.value is None for factor in factors):
            self._factors.setdefault(product, factors)
        return product

    def unwrapped(self, term: Term, width: int, *, signed: bool) -> tuple[list[Addend], int] | None:
        """Addends and a constant that make the extension of a sum to that width, if its range shows no wrap."""
        polynomial = self.sums.get(term)
        if polynomial is None or self.size(polynomial) > _LONGEST_SCALED:
            return None
        monomials = self.monomials(polynomial)
        readings = [self._tighter_reading(monomial, term.width, width) for monomial in monomials]
        plain = [coefficient for _, coefficient in monomials]
        start = polynomial.constant + (1 << term.width - 1 if signed else 0)
        for coefficients in ([-to_signed(-value & mask(term.width), term.width) for value in plain], plain):
            total = Interval(start, start)
            for (_, interval), coefficient in zip(readings, coefficients, strict=True):
                total = total.plus(interval.scaled(coefficient))
            turns = total.low >> term.width
            if turns == total.high >> term.width:
                addends = [(atom, value) for (atom, _), value in zip(readings, coefficients, strict=True)]
                return addends, polynomial.constant - (turns << term.width)
        return None

    def _tighter_reading(self, monomial: Addend, sum_width: int, width: int) -> tuple[Term, Interval]:
        """The atom as an integer. It may be read as signed where the sum is too narrow to tell the difference."""
        atom, coefficient = monomial
        bounds = self._rules.ranges(atom)
        if bounds.signed.span < bounds.unsigned.span and (coefficient << atom.width) & mask(sum_width) == 0:
            return sign_extend(atom, width), bounds.signed
        return atom, bounds.unsigned

    def _scaled(self, term: Term, coefficient: int, width: int) -> Polynomial:
        if coefficient == 0 or term.operator is Operator.CONSTANT:
            return Polynomial(None, coefficient * (term.value or 0))
        if coefficient == 1 and term.width == width and term in self.sums:
            return self.sums[term]
        key = term, coefficient, width
        if key not in self._expansions:
            expansion = None
            if term.operands and not self._rules.nesting.exhausted:
                with self._rules.nesting:
                    expansion = self._expanded(term, coefficient, width)
            self._expansions[key] = expansion or Polynomial(self._leaf(term, coefficient, width), 0)
        return self._expansions[key]

    def _expanded(self, term: Term, coefficient: int, width: int) -> Polynomial | None:
        needed = width - trailing_zeros(coefficient, width)
        if (inner := self._addends(term, coefficient, needed, width)) is not None:
            addends, constant = inner
            return self.of([(atom, value * coefficient) for atom, value in addends], width, constant * coefficient)
        if term in self._factors:
            fitted = self.product_atom([term], coefficient, width) if term.width >= needed else term
        else:
            fitted = self._fitted(term, needed, width)
        return None if fitted is term else self._scaled(fitted, coefficient, width)

    def _addends(self, term: Term, coefficient: int, needed: int, width: int) -> tuple[list[Addend], int] | None:
        """What the term is the sum of, in its `needed` low bits."""
        if term in self.sums:
            polynomial = self.sums[term]
            if term.width < needed:
                return self.unwrapped(term, width, signed=False)
            longest = _LONGEST_COPIED if coefficient in (1, mask(width)) else _LONGEST_SCALED
            return (self.monomials(polynomial), polynomial.constant) if self.size(polynomial) <= longest else None
        if term.operator is Operator.NOT:
            return [(term.operands[0], -1)], mask(term.width)
        if term.operator is Operator.CONCAT:
            addends, offset = [], 0
            for part in term.operands:
                addends.append((part, 1 << offset))
                offset += part.width
            return addends, 0
        return None

    def _fitted(self, atom: Term, needed: int, width: int) -> Term:
        """The widest term, up to the width, that agrees with the atom in its `needed` low bits."""
        if atom.width < needed or atom.width == width:
            return atom
        slices = self._rules.slices
        if atom.operator is Operator.SIGN_EXTEND:
            narrow = atom.operands[0]
            return sign_extend(narrow, width) if narrow.width < needed else narrow
        if atom.width > width:
            return (
                atom.bits(0, width)
                if atom.operator in (Operator.ADD, Operator.MULTIPLY)
                else slices.slice(atom, 0, width)
            )
        for whole, low in slices.origins(atom)[:1]:
            wider = slices.slice(whole, low, min(width, whole.width - low))
            if wider.operator is not Operator.CONCAT:
                return wider
        return atom

    def _factors_of(self, atom: Term, needed: int) -> list[Term]:
        factors = self._factors.get(atom, [atom])
        return factors if atom.width >= needed or self._greatest_product(factors) >> atom.width == 0 else [atom]

    def _greatest_product(self, factors: list[Term]) -> int:
        return math.prod(self._rules.ranges(factor).unsigned.high for factor in factors)

    def _leaf(self, atom: Term, coefficient: int, width: int) -> Term:
        atom = atom.bits(0, min(atom.width, width))
        leaf = atom.resized(width) * coefficient
        self._monomials.setdefault(leaf, (atom, coefficient))
        return leaf

    def _collided(self, leaf: Term, other: Term) -> Term | None:
        atom, coefficient = self._monomials[leaf]
        total = (coefficient + self._monomials[other][1]) & mask(leaf.width)
        return self._leaf(atom, total, leaf.width) if total else None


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
    def __init__(self, rules: RuleSet) -> None:
        self._rules = rules
        self._polynomials = Polynomials(rules)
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
            return self._rules.logic.both(a, b)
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
            if self._polynomials.size(polynomial) <= _LONGEST_SHORT_SUM and not self._rules.nesting.exhausted:
                with self._rules.nesting:
                    term = self._as_no_sum(self._polynomials.monomials(polynomial), polynomial.constant, width)
            if term is None:
                term = polynomial.chain + polynomial.constant
                if term.operator in (Operator.ADD, Operator.MULTIPLY) and not self._polynomials.is_atom(term):
                    self._polynomials.sums.setdefault(term, polynomial)
            self._terms[key] = self._rules.tightened(term)
        return self._terms[key]

    def _as_no_sum(self, monomials: list[Addend], offset: int, width: int) -> Term | None:
        rules = self._rules
        if width == 1:
            xor = partial(rules.logic.bitwise, Operator.XOR)
            return reduce(xor, [atom for atom, _ in monomials], constant(offset, 1))
        match monomials:
            case [(atom, 1)] if offset == 0:
                return atom.resized(width)
            case [(atom, coefficient)] if coefficient == offset == mask(width):
                return ~atom if atom.width == width else rules.logic.inverted(atom.resized(width))
        if (joined := _with_slices_joined(monomials, width)) is not None:
            return self.total(joined, width, offset)
        return self._as_fields(monomials, offset, width)

    def _as_fields(self, monomials: list[Addend], offset: int, width: int) -> Term | None:
        """Splits the sum at the lowest bit that no carry can reach."""
        places = [trailing_zeros(coefficient, width) for _, coefficient in monomials]
        for seam in sorted({*places, trailing_zeros(offset, width)} - {0, width}):
            low = [monomial for monomial, place in zip(monomials, places, strict=True) if place < seam]
            greatest = sum(coefficient * self._rules.ranges(atom).unsigned.high for atom, coefficient in low)
            if greatest + (offset & mask(seam)) >> seam == 0:
                high = [(atom, value >> seam) for atom, value in monomials if value & mask(seam) == 0]
                fields = self.total(low, seam, offset), self.total(high, width - seam, offset >> seam)
                return self._rules.slices.concat(fields)
        return None
