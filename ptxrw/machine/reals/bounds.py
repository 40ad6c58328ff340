"""Bounds on the size of the expression behind a value, and the chance of error that follows from them.

The package's docstring derives the formulas. One bound covers all lanes of an instruction, so it costs little.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from ptxrw.machine.reals.field import HASH_BITS, SAFE_PRIMES

_SAMPLE_SPACE = 2.0 ** (HASH_BITS - 2)  # no value of a variable, modulo p or q, is likelier than one in so many


class PolynomialBounds(NamedTuple):
    """Upper bounds on a polynomial with rational coefficients."""

    degree: float = 0
    magnitude: float = 0  # log2 of the sum of the coefficients' magnitudes, or 0 if that is less
    scale: float = 0  # log2 of the power of two in the coefficients' common denominator
    divisions: float = 0  # by an odd constant, in any one term

    def plus(self, other: PolynomialBounds) -> PolynomialBounds:
        low, high = (self[1], other[1]) if self[1] < other[1] else (other[1], self[1])
        magnitude = high + math.log2(1 + 2 ** (low - high))
        return PolynomialBounds(max(self[0], other[0]), magnitude, max(self[2], other[2]), max(self[3], other[3]))

    def times(self, other: PolynomialBounds) -> PolynomialBounds:
        if other is _ONE or self is _ONE:
            return self if other is _ONE else other
        return PolynomialBounds(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3])

    def join(self, other: PolynomialBounds) -> PolynomialBounds:
        return self if self is other else PolynomialBounds(*map(max, self, other))


_ONE = PolynomialBounds()


class ValueBounds(NamedTuple):
    """What is known of a quotient of polynomials in inputs, exponentials and atoms."""

    numerator: PolynomialBounds = _ONE
    denominator: PolynomialBounds = _ONE
    atoms: float = 0  # how often one occurs, not counting those within another's operands
    depth: int = 0  # to which atoms are nested
    members: float = 1.0  # of any maximum among its atoms
    extreme: str = ""  # "max" or "min" if the value is one, so that a further one of that kind adds no depth
    is_hashed_once: bool = False  # some atom in it is keyed by residues modulo p alone
    is_input: bool = False  # so it is held exactly
    has_exponential: bool = False  # outside its atoms. If so, it has no residue modulo q
    is_positive: bool = False  # in the lanes that are no constants; and those are not negative
    is_reduced: bool = False  # it is a sum with the integer that `expf` splits off its operand

    @property
    def character(self) -> tuple[object, ...]:
        """All but the counts, which a `join` hardly changes."""
        laws = (self.extreme, self.is_input, self.has_exponential, self.is_positive, self.is_reduced)
        return self.numerator.degree, self.denominator.degree, self.depth, self.is_hashed_once, *laws

    def plus(self, other: ValueBounds) -> ValueBounds:
        numerator = self.numerator.times(other.denominator).plus(other.numerator.times(self.denominator))
        return self._with(other, numerator, self.denominator.times(other.denominator))

    def times(self, other: ValueBounds) -> ValueBounds:
        return self._with(other, self.numerator.times(other.numerator), self.denominator.times(other.denominator))

    def inverse(self) -> ValueBounds:
        return self._replace(numerator=self.denominator, denominator=self.numerator)

    def summed(self, count: int) -> ValueBounds:
        """Returns the bounds of a sum of so many such values."""
        total = self
        for _ in range((count - 1).bit_length()):
            total = total.plus(total)
        return total

    def _with(self, other: ValueBounds, numerator: PolynomialBounds, denominator: PolynomialBounds) -> ValueBounds:
        return ValueBounds(
            numerator,
            denominator,
            self.atoms + other.atoms,
            max(self.depth, other.depth),
            max(self.members, other.members),
            is_hashed_once=self.is_hashed_once or other.is_hashed_once,
            has_exponential=self.has_exponential or other.has_exponential,
            is_positive=self.is_positive and other.is_positive,
            is_reduced=self.is_reduced or other.is_reduced,
        )

    def join(self, other: ValueBounds) -> ValueBounds:
        """Returns bounds that hold for both."""
        if self is NOTHING or other is NOTHING or self is other:
            return other if self is NOTHING else self
        joined = self._with(other, self.numerator.join(other.numerator), self.denominator.join(other.denominator))
        return joined._replace(
            atoms=max(self.atoms, other.atoms),
            extreme=self.extreme if self.extreme == other.extreme else "",
            is_input=self.is_input and other.is_input,
        )


INPUT = ValueBounds(PolynomialBounds(degree=1.0), is_input=True)
NOTHING = ValueBounds(is_input=True, is_positive=True)  # the bounds of zero, and the unit of `join`


def joined(bounds: Iterable[ValueBounds]) -> ValueBounds:
    return reduce(ValueBounds.join, bounds, NOTHING)


@dataclass
class Complexity:
    """What the chance of error depends on, for all values of a run."""

    results: ValueBounds = NOTHING
    exponents: ValueBounds = NOTHING
    operands: dict[int, ValueBounds] = field(default_factory=dict)  # of the atoms, by their own depth
    atoms: float = 0  # that any one result may depend on
    cluster_atoms: float = 0  # that any one cluster of the running batch has made
    cluster_share: float = 1  # the most of the running lanes that belong to one cluster, as a fraction
    hashes: int = 0  # instructions that hash, which bounds the length of any chain of them
    divisors: set[int] = field(default_factory=set)  # the odd constants that something is divided by

    def count(self, lanes: int) -> None:
        """Records that so many lanes each make an atom."""
        self.atoms += lanes
        self.cluster_atoms += lanes * self.cluster_share

    def atom(self, operands: ValueBounds, lanes: int, *, is_hashed_once: bool) -> ValueBounds:
        """Records that a random function is applied, and returns the bounds of its result."""
        operands = operands._replace(is_hashed_once=is_hashed_once)
        self.operands[operands.depth] = self.operands.get(operands.depth, NOTHING).join(operands)
        self.count(lanes)
        self.hashes += 1
        return ValueBounds(INPUT.numerator, atoms=1.0, depth=operands.depth + 1, is_hashed_once=is_hashed_once)


def chance_of_error(runs: Iterable[Complexity]) -> float:
    """Bounds the chance that two of the runs, in one trial, give equal fingerprints to results that differ."""
    runs = list(runs)
    divisor_bits = sum(map(math.log2, set().union(*(run.divisors for run in runs))))
    hashing = (1 + sum(run.hashes for run in runs)) / 2.0**HASH_BITS

    def vanishes(bounds: ValueBounds, points: int = 1) -> float:
        degree, magnitude, scale, divisions = bounds.plus(bounds).numerator
        large_factors = (magnitude + scale + divisions * divisor_bits) // (HASH_BITS - 1)
        return min((degree + 1) / _SAMPLE_SPACE, 1) ** points + large_factors / SAFE_PRIMES

    def pairs(bounds: ValueBounds) -> float:
        return bounds.plus(bounds).numerator.degree * 2 * bounds.atoms * 2 * bounds.members

    def operands_vanish(bounds: ValueBounds) -> float:
        return vanishes(bounds, points=1 if bounds.is_hashed_once else 2)

    results, operands, atoms_collide = joined(run.results for run in runs), NOTHING, 0.0
    for depth in range(results.depth):
        operands = joined([operands, *(run.operands.get(depth, NOTHING) for run in runs)])
        chains = hashing if operands.is_hashed_once else 0
        atoms_collide = min(operands_vanish(operands) + chains + pairs(operands) * atoms_collide, 1)
    any_pair = sum(run.atoms for run in runs) ** 2 / 2 * operands_vanish(operands)
    chance = vanishes(results) + min(any_pair, pairs(results) * atoms_collide) + hashing
    chance += vanishes(joined(run.exponents for run in runs))
    return chance if chance < 1 else 1.0  # a bound that has overflowed is no number
