"""How numbers are encoded, and the ways of rounding to an encoding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, TypeVar

from ptxrw.terms.operators import mask, to_signed

Encodings = TypeVar("Encodings", bound=Any)  # an integer, or a numpy array of uint64


class Rounding(StrEnum):
    NEAREST_EVEN = "rn"
    TOWARD_ZERO = "rz"
    DOWN = "rm"
    UP = "rp"

    def truncates(self, *, negative: bool) -> bool:
        """Whether every number of that sign is rounded toward zero."""
        return self is Rounding.TOWARD_ZERO or self is (Rounding.UP if negative else Rounding.DOWN)


class Specials(Enum):
    """What the highest encodings stand for."""

    INFINITY_AND_NANS = auto()
    ONE_NAN = auto()
    NUMBERS = auto()


@dataclass(frozen=True, eq=False, repr=False)
class Format:
    """A binary floating-point format. Its constants are encodings, with the sign clear."""

    name: str
    exponent_bits: int
    fraction_bits: int
    specials: Specials = Specials.INFINITY_AND_NANS
    signed: bool = True
    has_zero: bool = True  # and subnormals

    def __repr__(self) -> str:
        return self.name

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits

    @property
    def width(self) -> int:
        return self.magnitude_bits + self.signed

    @property
    def bias(self) -> int:
        return mask(self.exponent_bits - 1)

    @property
    def sign_bit(self) -> int:
        return self.signed << self.magnitude_bits

    @property
    def smallest_normal(self) -> int:
        return 1 << self.fraction_bits

    @property
    def one(self) -> int:
        return self.power_of_two(0)

    @property
    def largest(self) -> int:
        if self.specials is Specials.INFINITY_AND_NANS:
            return self.infinity - 1
        return mask(self.magnitude_bits) - (self.specials is Specials.ONE_NAN)

    @property
    def infinity(self) -> int:
        """The encoding of infinity, or of the NaN in a format that overflows to that."""
        if self.specials is Specials.INFINITY_AND_NANS:
            return mask(self.exponent_bits) << self.fraction_bits
        return mask(self.magnitude_bits)

    @property
    def quiet_bit(self) -> int:
        return self.smallest_normal >> 1

    @property
    def nan(self) -> int:
        """What sm_90 gives for an invalid operation; the largest number, in a format that has no NaN."""
        return self.sign_bit | self.infinity | self.quiet_bit if self.keeps_payloads else mask(self.magnitude_bits)

    @property
    def keeps_payloads(self) -> bool:
        """Whether arithmetic propagates the payload of a NaN operand, where other formats give `nan`."""
        return self.width == 64

    def power_of_two(self, exponent: int) -> int:
        return exponent + self.bias << self.fraction_bits

    def holds(self, other: Format | Integers) -> bool:
        """Whether every number of the other format is one of this format."""
        if isinstance(other, Integers):
            return other.width <= self.fraction_bits + 1
        return other.exponent_bits <= self.exponent_bits and other.fraction_bits <= self.fraction_bits

    def decode(self, bits: int) -> float:
        magnitude = bits & mask(self.magnitude_bits)
        exponent, fraction = divmod(magnitude, self.smallest_normal)
        if magnitude > self.largest:
            infinite = self.specials is Specials.INFINITY_AND_NANS and fraction == 0
            value = math.inf if infinite else math.nan
        elif exponent == 0 and self.has_zero:
            value = math.ldexp(fraction, 1 - self.bias - self.fraction_bits)
        else:
            value = math.ldexp(self.smallest_normal | fraction, exponent - self.bias - self.fraction_bits)
        return -value if bits & self.sign_bit else value

    def nearest(self, magnitude: float) -> int:
        """Encodes a non-negative number, with ties to even, in a format with a zero. Overflow gives `largest + 1`."""
        if magnitude == 0:
            return 0
        if magnitude >= 2**1024 - 2**970:  # rounds to infinity even as a Python float
            return self.largest + 1
        exponent = max(math.frexp(magnitude)[1] - 1 + self.bias, 1)
        significand = round(math.ldexp(magnitude, self.fraction_bits + self.bias - exponent))
        return min((exponent - 1 << self.fraction_bits) + significand, self.largest + 1)

    def rank(self, bits: Encodings) -> Encodings:
        """Numbers the encodings in the order of their values, one apart. The two zeros have one rank."""
        magnitude, is_negative = bits & mask(self.magnitude_bits), bits >> self.magnitude_bits
        rank: Encodings = magnitude + self.sign_bit - 2 * magnitude * is_negative
        return rank

    def ulp_distance(self, first: int, second: int) -> int:
        """Counts the steps from one encoded number to the other."""
        return abs(self.rank(first) - self.rank(second))


@dataclass(frozen=True, repr=False)
class Integers:
    """The integer side of a conversion."""

    width: int
    signed: bool

    def __repr__(self) -> str:
        return f"{'s' if self.signed else 'u'}{self.width}"

    @property
    def lowest(self) -> int:
        return -(1 << self.width - 1) if self.signed else 0

    @property
    def highest(self) -> int:
        return mask(self.width - self.signed)

    def decode(self, bits: int) -> int:
        return to_signed(bits, self.width) if self.signed else bits


F16 = Format("f16", 5, 10)
BF16 = Format("bf16", 8, 7)
TF32 = Format("tf32", 8, 10)  # in the top 19 bits of a register
F32 = Format("f32", 8, 23)
F64 = Format("f64", 11, 52)
E5M2 = Format("e5m2", 5, 2)
E4M3 = Format("e4m3", 4, 3, Specials.ONE_NAN)
E3M2 = Format("e3m2", 3, 2, Specials.NUMBERS)
E2M3 = Format("e2m3", 2, 3, Specials.NUMBERS)
E2M1 = Format("e2m1", 2, 1, Specials.NUMBERS)
UE4M3 = Format("ue4m3", 4, 3, Specials.ONE_NAN, signed=False)
UE5M3 = Format("ue5m3", 5, 3, Specials.ONE_NAN, signed=False)
UE8M0 = Format("ue8m0", 8, 0, Specials.ONE_NAN, signed=False, has_zero=False)

FORMATS = {each.name: each for each in (F16, BF16, TF32, F32, F64, E5M2, E4M3, E3M2, E2M3, E2M1, UE4M3, UE5M3, UE8M0)}
