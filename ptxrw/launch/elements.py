"""The types of buffer elements and scalars, and the conversions between their values and their bits."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from ptxrw.records import record

if TYPE_CHECKING:
    from ptxrw.terms.floats.formats import Format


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
        """Returns the bits of a value. Raises `ValueError`, with the cause, if the type cannot hold it."""
        if not isinstance(value, Bits):
            return self._encode_number(value)
        if value.pattern >> self.width:
            raise ValueError(f"{value} has more than the {self.width} bits of {self.name}")
        return value.pattern

    def decode(self, bits: int) -> int | float:
        return bits - 2 * (bits & self.sign_bit) if self.is_signed else bits

    def value_of(self, bits: int) -> Value:
        """Returns the most readable value that encodes to exactly these bits."""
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


@cache
def _format_named(name: str) -> Format:
    from ptxrw.terms.floats.formats import FORMATS  # its package is slow to import

    return FORMATS[name]


@record
class FloatType(ElementType):
    @property
    def format(self) -> Format:
        return _format_named(self.name)

    @property
    def fraction_width(self) -> int:
        return self.format.fraction_bits

    @property
    def dtype(self) -> str:
        """The numpy type that results have: their bits, where numpy lacks the format."""
        return f"<f{self.size}" if self.name.startswith("f") else self.bits_dtype

    @property
    def nan(self) -> int:
        """The bits that `nan` stands for in a launch."""
        return self.sign_bit - 1

    @property
    def largest(self) -> int:
        """The bits of the largest finite value. Infinity, if there is one, is next; all above are NaN."""
        return self.format.largest

    @property
    def last_number(self) -> int:
        """The largest magnitude, as bits, that is not a NaN."""
        return self.largest + (self.format.infinity != self.nan)

    def decode(self, bits: int) -> float:
        return self.format.decode(bits)

    def value_of(self, bits: int) -> Value:
        number = self.decode(bits)
        if math.isnan(number):
            return number if bits == self.nan else Bits(bits)
        if math.isinf(number):
            return number
        # Large values are left whole: 65504 reads better than 65500, which has the same bits in f16.
        shortened = (float(f"{number:.{digits}g}") for digits in range(5 if abs(number) >= 1 else 1, 17))
        magnitude = bits & ~self.sign_bit
        return next((short for short in shortened if self.format.nearest(abs(short)) == magnitude), number)

    def _encode_number(self, number: int | float) -> int:
        if isinstance(number, float) and math.isnan(number):
            return self.nan
        magnitude = self.format.nearest(abs(number))
        if magnitude > self.largest and not (abs(number) == math.inf and magnitude == self.last_number):
            raise ValueError(f"{number} does not fit in {self.name}, which ends at {self.decode(self.largest):g}")
        return magnitude | (self.sign_bit if math.copysign(1, number) < 0 else 0)


ELEMENT_TYPES: dict[str, ElementType] = {
    element.name: element
    for element in (
        *(ElementType(f"{kind}{width}", width) for kind in "usb" for width in (8, 16, 32, 64)),
        FloatType("f16", 16),
        FloatType("bf16", 16),
        FloatType("f32", 32),
        FloatType("f64", 64),
        FloatType("e4m3", 8),
        FloatType("e5m2", 8),
    )
}
