"""Float operations on ranges of doubles, each of which contains the exact result. A NaN at an end is no knowledge."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from ptxrw.machine.intervals.values import Enclosure
from ptxrw.machine.lanes import Flags
from ptxrw.machine.products import TileProduct, Tiles
from ptxrw.terms.dot_formats import stored_width
from ptxrw.terms.dot_product_lanes import unpacked
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.evaluation import Formula, Lanes
from ptxrw.terms.floats.conversion import narrow
from ptxrw.terms.floats.doubles import Floats, sum_to_odd
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, TF32, Format, Rounding
from ptxrw.terms.floats.lanes import decode, encode
from ptxrw.terms.operators import mask
from ptxrw.terms.term import symbol

_ERROR_OF_DOUBLES = 2.0**-44  # relative; more than that of numpy's functions, or of a sum of 256 products
_LARGEST = np.finfo(np.float64).max
_LEAST = 2.0**-1000  # for what underflows even as a double

_RISING: dict[str, Callable[[Floats], Floats]] = {"ex2": np.exp2, "lg2": np.log2, "tanh": np.tanh, "sqrt": np.sqrt}
_WAVES: dict[str, Callable[[Floats], Floats]] = {"sin": np.sin, "cos": np.cos}


class Range(NamedTuple):
    low: Floats
    high: Floats

    @classmethod
    def around(cls, *values: Floats) -> "Range":
        return cls(reduce(np.minimum, values), reduce(np.maximum, values))

    @classmethod
    def of(cls, interval: Enclosure, form: Format) -> "Range":
        one = decode(interval.one, form)
        if interval.unknown.any():
            one = np.where(interval.unknown != 0, np.nan, one)
        return cls.around(one, decode(interval.other, form))

    def padded(self) -> "Range":
        """Allows for the error of computing in doubles. A zero stays, and an infinity may be an overflow."""
        smaller, larger = 1 - _ERROR_OF_DOUBLES, 1 + _ERROR_OF_DOUBLES
        low, high = np.minimum(self.low, _LARGEST), np.maximum(self.high, -_LARGEST)
        return Range(np.minimum(low * smaller, low * larger), np.maximum(high * smaller, high * larger))

    def rounded_outwards(self, form: Format) -> Enclosure:
        is_unknown = np.isnan(self.low) | np.isnan(self.high)
        if form in (F16, BF16, F32, F64):
            ends = _directed(self.low, form, Rounding.DOWN), _directed(self.high, form, Rounding.UP)
        else:  # these formats may lack an infinity or a sign
            largest = float(np.finfo(np.float32).max) if form is TF32 else form.decode(form.largest)
            is_unknown |= (self.high > largest) | (self.low < -largest * form.signed)
            ends = _narrowed(self.low, form, Rounding.DOWN), _narrowed(self.high, form, Rounding.UP)
        return Enclosure(*ends, is_unknown * np.uint64(mask(form.width)))


def _directed(values: Floats, form: Format, rounding: Rounding) -> Lanes:
    """Rounds up or down, by a step from the nearest number, which is several times as quick as `encode`."""
    bits = encode(values, form)
    nearest, is_negative = decode(bits, form), np.signbit(values)
    has_overshot = nearest > values if rounding is Rounding.DOWN else nearest < values
    grows = is_negative if rounding is Rounding.DOWN else ~is_negative
    return np.asarray(bits + (has_overshot & grows) - (has_overshot & ~grows))


def _narrowed(values: Floats, form: Format, rounding: Rounding) -> Lanes:
    return _narrowing(form, rounding)([encode(values, F64)])[0]


@cache
def _narrowing(form: Format, rounding: Rounding) -> Formula:
    return Formula([narrow(F64, form, symbol("value", F64.width), rounding)])


def as_operand(interval: Enclosure, form: Format) -> Range:
    """Widens a number by an ulp if it may be a rounded constant: it is no integer, and has a long fraction."""
    plain = Range.of(interval, form)
    is_long = interval.one & np.uint64(mask(form.fraction_bits // 2)) != 0
    is_rounded = is_long & (plain.low == plain.high) & (plain.low != np.rint(plain.low))
    if not is_rounded.any():
        return plain
    return Range.of(Enclosure(interval.one - is_rounded, interval.other + is_rounded, interval.unknown), form)


def calculated(operation: str, form: Format, operands: Sequence[Range]) -> Range:
    """Applies an arithmetic or an approximate operation, by its name in the cores."""
    match operation, operands:
        case "add", (a, b):
            total = Range(sum_to_odd(a.low, b.low), sum_to_odd(a.high, b.high))
            return total.padded() if form is F64 else total
        case "mul", (a, b):  # a double holds the product of two narrower floats
            product = Range.around(*(x * y for x in a for y in b))
            return _inexact(product, may_underflow=(a.low != 0) | (a.high != 0)) if form is F64 else product
        case "fma", (a, b, c):
            return calculated("add", form, [calculated("mul", form, [a, b]), c])
        case "div" | "div.full", (a, b):
            pole = np.where((b.low <= 0) & (b.high >= 0), np.nan, 0)
            quotient = Range.around(*(x / y + pole for x in a for y in b))
            return _inexact(quotient, may_underflow=(a.low != 0) | (a.high != 0)) if form is F64 else quotient
        case "rcp", (a,):
            return calculated("div", form, [Range.around(np.ones(1)), a])
        case "rsqrt", (a,):
            return calculated("rcp", form, [calculated("sqrt", form, [a])]).padded()
        case "ex2", (a,):
            power = _inexact(Range(*map(np.exp2, a)), may_underflow=a.high > -np.inf)
            return Range(np.where(a.low == np.inf, np.inf, np.maximum(power.low, 0)), power.high)
        case "sin.2pi" | "cos.2pi", (a,):
            return calculated(operation.removesuffix(".2pi"), form, [Range(*(2 * np.pi * end for end in a)).padded()])
        case "sin" | "cos", (a,):
            centre, radius = _WAVES[operation](a.low), a.high - a.low + _ERROR_OF_DOUBLES
            return Range(centre - radius, centre + radius)
    return Range(*map(_RISING[operation], operands[0])).padded()


def is_singular(operation: str, operands: Sequence[Range]) -> Flags:
    """Marks the lanes in which a result that is no number is due to the operands themselves, not to their widths."""
    first, last = operands[0], operands[-1]
    are_points = np.asarray(reduce(np.logical_and, (each.low == each.high for each in operands)))
    if operation in ("div", "div.full", "rcp"):
        is_zero = (last.low == 0) & (last.high == 0)
        return np.asarray(are_points | is_zero & ((first.low > 0) | (first.high < 0)))
    return first.high < 0 if operation in ("sqrt", "rsqrt", "lg2") else are_points


def _inexact(result: Range, *, may_underflow: Lanes) -> Range:
    low, high = result.padded()
    return Range(low - may_underflow * _LEAST, high + may_underflow * _LEAST)


def tile_product(product: TileProduct, dot: DotProduct) -> Enclosure:
    """Multiplies dense tiles of floats, as midpoints and radii."""
    (a, a_radius), (b, b_radius) = _ball(product.left, dot.left), _ball(product.right, dot.right)
    b, b_radius = b.swapaxes(1, 2), b_radius.swapaxes(1, 2)
    centre, radius = (-a if product.negates else a) @ b, (a_radius + _ERROR_OF_DOUBLES * abs(a)) @ (abs(b) + b_radius)
    if b_radius.any():
        radius += abs(a) @ b_radius
    addend = Range.of(Enclosure.of(product.addend.cells), dot.result)
    return Range(addend.low + (centre - radius), addend.high + (centre + radius)).padded().rounded_outwards(dot.result)


def _ball(tiles: Tiles, form: Format) -> tuple[Floats, Floats]:
    elements = Enclosure(*(unpacked(bits, tiles.width, stored_width(form)) for bits in Enclosure.of(tiles.cells)))
    low, high = Range.of(elements, F32 if form is TF32 else form)
    return (low + high) / 2, (high - low) / 2
