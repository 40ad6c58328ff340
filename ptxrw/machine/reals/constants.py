"""The real numbers that known bits stand for.

A float is the fraction that it encodes, with one exception. Compilers turn a division by n into a product with the
float nearest to 1/n, so that float is read as 1/n.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Flags
from ptxrw.machine.reals.bounds import NOTHING, PolynomialBounds, ValueBounds
from ptxrw.machine.reals.field import PrimeField, Residues
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.floats import F32, F64, Format
from ptxrw.terms.operators import mask

_LARGEST_DIVISOR = 1 << 16  # far larger ones would claim every small float
_SHORT_SIGNIFICAND = 1 << 12  # a constant with less may come from a half, and is never taken for a rounded one


@dataclass(frozen=True)
class Constants:
    """Each lane is `numerators / divisors`, or zero where it is not finite."""

    numerators: NDArray[np.float64]
    divisors: Residues
    is_finite: Flags

    @property
    def reciprocals(self) -> set[int]:
        return set(np.unique(self.divisors[self.divisors > 1]).tolist())

    def residues(self, field: PrimeField) -> Residues:
        residues = field.of_doubles(self.numerators)
        return field.multiply(residues, field.inverse(self.divisors)) if (self.divisors > 1).any() else residues

    @property
    def bounds(self) -> ValueBounds:
        numbers = self.numerators[self.numerators != 0]
        if not numbers.size:
            return NOTHING
        magnitude, scale = math.log2(np.abs(numbers).max()), -int(_odd_parts(numbers)[1].min())
        polynomial = PolynomialBounds(0, max(magnitude, 0), max(scale, 0), int((self.divisors > 1).any()))
        return ValueBounds(polynomial, is_input=True, is_positive=bool((numbers > 0).all()))

    def inverse_bounds(self, divisors: set[int]) -> ValueBounds:
        """Returns the bounds of the reciprocals as constants, and adds their odd divisors to the set."""
        numbers = (self.numerators / self.divisors)[self.numerators != 0]
        odd, exponents = _odd_parts(numbers)
        divisors.update(np.unique(odd).tolist())
        magnitude, scale = -math.log2(np.abs(numbers).min(initial=1)), int(exponents.max(initial=0))
        return ValueBounds(
            PolynomialBounds(0, magnitude, scale, int((odd > 1).any())), is_positive=bool((numbers > 0).all())
        )


def constants_of(form: Format, bits: Lanes) -> Constants:
    numbers = _decoded(form, bits)
    is_finite = np.isfinite(numbers)
    numbers = np.where(is_finite, numbers, 0)
    magnitudes = np.abs(numbers)
    divisors = np.rint(1 / np.clip(magnitudes, 1 / _LARGEST_DIVISOR, 1))
    is_nearest = (magnitudes == 1 / divisors) | (magnitudes == (1 / divisors).astype(np.float32))
    is_rounded = is_nearest & (_odd_parts(numbers)[0] > _SHORT_SIGNIFICAND)
    divisors = np.where(is_rounded, divisors, 1).astype(np.int64)
    return Constants(np.where(is_rounded, np.sign(numbers), numbers), divisors, is_finite)


def _odd_parts(numbers: NDArray[np.float64]) -> tuple[Residues, Residues]:
    """Writes each magnitude as an odd integer, or zero, times two to a power."""
    fractions, exponents = np.frexp(np.abs(numbers))
    significands = np.ldexp(fractions, 53).astype(np.int64)
    zeros = np.bitwise_count((significands & -significands) - 1)
    return significands >> zeros, exponents + zeros.astype(np.int64) - 53


def _decoded(form: Format, bits: Lanes) -> NDArray[np.float64]:
    if form is F64:
        return bits.astype(np.uint64).view(np.float64)
    if form is F32:
        with np.errstate(invalid="ignore"):
            return bits.astype(np.uint32).view(np.float32).astype(np.float64)
    numbers: NDArray[np.float64] = _table(form)[bits & mask(form.width)]
    return numbers


@cache
def _table(form: Format) -> NDArray[np.float64]:
    return np.array([form.decode(bits) for bits in range(1 << form.width)])
