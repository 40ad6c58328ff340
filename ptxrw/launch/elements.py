"""The types of buffer elements and scalars, and the way between numbers and their bits."""

import math
from typing import TypeAlias

from ptxrw.records import record


@record
class Bits:
    """An exact bit pattern, whatever the type: `"0x7fc00001"` in a launch file."""

    pattern: int

    def __str__(self) -> str:
        return hex(self.pattern)


Value: TypeAlias = int | float | Bits


@record
class ElementType:
    """An integer or untyped bits. Floats are the subclass `FloatType`."""

    name: str
    width: int

    @property
    def size(self) -> int:
        return self.width // 8

    @property
    def sign_bit(self) -> int:
        return 1 << (self.width - 1)

    @property
    def is_signed(self) -> bool:
        return self.name.startswith("s")

    @property
    def bits_dtype(self) -> str:
        return f"<u{self.size}"

    @property
    def dtype(self) -> str:
        """The numpy type that results have."""
        return f"<i{self.size}" if self.is_signed else self.bits_dtype

    def encode(self, value: Value) -> int:
        """The bits of a value. Raises `ValueError`, with the cause, if the type cannot hold it."""
        if not isinstance(value, Bits):
            return self._encode_number(value)
        if value.pattern >> self.width:
            raise ValueError(f"{value} has more than the {self.width} bits of {self.name}")
        return value.pattern

    def decode(self, bits: int) -> int | float:
        return bits - 2 * (bits & self.sign_bit) if self.is_signed else bits

    def value_of(self, bits: int) -> Value:
        """The most readable value that encodes to exactly these bits."""
        return Bits(bits) if self.name.startswith("b") else self.decode(bits)

    def _encode_number(self, number: int | float) -> int:
        if isinstance(number, float):
            if self.name.startswith("b") and (floats := ELEMENT_TYPES.get(f"f{self.width}")):
                return floats.encode(number)
            if not number.is_integer():
                raise ValueError(f"{number} is not an integer, as {self.name} needs")
        # Compilers declare a signed parameter as unsigned, so either reading of the bits is accepted.
        if not -self.sign_bit <= number < 2 * self.sign_bit:
            raise ValueError(f"{number} does not fit in {self.name}")
        return int(number) % (2 * self.sign_bit)


@record
class FloatType(ElementType):
    fraction_width: int
    has_infinity: bool = True

    @property
    def dtype(self) -> str:
        """The numpy type that results have: their bits, where numpy lacks the format."""
        return f"<f{self.size}" if self.name.startswith("f") else self.bits_dtype

    @property
    def bias(self) -> int:
        return (self.sign_bit >> (self.fraction_width + 1)) - 1

    @property
    def nan(self) -> int:
        """The bits of the NaN that the hardware makes."""
        return self.sign_bit - 1

    @property
    def largest(self) -> int:
        """The bits of the largest finite value. Infinity, if there is one, is next; all above are NaN."""
        return self.nan - (1 << self.fraction_width if self.has_infinity else 1)

    @property
    def last_number(self) -> int:
        """The largest magnitude, as bits, that is not a NaN."""
        return self.largest + self.has_infinity

    def decode(self, bits: int) -> float:
        magnitude = bits & ~self.sign_bit
        sign = -1.0 if bits & self.sign_bit else 1.0
        if magnitude > self.largest:
            return math.nan if magnitude > self.last_number else sign * math.inf
        exponent = max(magnitude >> self.fraction_width, 1)
        significand = magnitude - ((exponent - 1) << self.fraction_width)
        return sign * math.ldexp(significand, exponent - self.bias - self.fraction_width)

    def value_of(self, bits: int) -> Value:
        number = self.decode(bits)
        if math.isnan(number):
            return number if bits == self.nan else Bits(bits)
        if math.isinf(number):
            return number
        # Large values are left whole: 65504 reads better than 65500, which has the same bits in f16.
        shortened = (float(f"{number:.{digits}g}") for digits in range(5 if abs(number) >= 1 else 1, 17))
        magnitude = bits & ~self.sign_bit
        return next((short for short in shortened if self._round(abs(short)) == magnitude), number)

    def _encode_number(self, number: int | float) -> int:
        if isinstance(number, float) and math.isnan(number):
            return self.nan
        magnitude = self._round(abs(number))
        if magnitude > self.largest and not (abs(number) == math.inf and self.has_infinity):
            raise ValueError(f"{number} does not fit in {self.name}, which ends at {self.decode(self.largest):g}")
        return magnitude | (self.sign_bit if math.copysign(1, number) < 0 else 0)

    def _round(self, magnitude: int | float) -> int:
        """The bits of the nearest value, ties to even; those after `largest` on overflow."""
        if magnitude == 0:
            return 0
        if magnitude >= 2**1024 - 2**970:  # rounds to infinity even as a Python float
            return self.largest + 1
        exponent = max(math.frexp(magnitude)[1] - 1 + self.bias, 1)
        significand = round(math.ldexp(magnitude, self.fraction_width + self.bias - exponent))
        return min(((exponent - 1) << self.fraction_width) + significand, self.largest + 1)


ELEMENT_TYPES: dict[str, ElementType] = {
    element.name: element
    for element in (
        *(ElementType(f"{kind}{width}", width) for kind in "usb" for width in (8, 16, 32, 64)),
        FloatType("f16", 16, 10),
        FloatType("bf16", 16, 7),
        FloatType("f32", 32, 23),
        FloatType("f64", 64, 52),
        FloatType("e4m3", 8, 3, has_infinity=False),
        FloatType("e5m2", 8, 2),
    )
}
