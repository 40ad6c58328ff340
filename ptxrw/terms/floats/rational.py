"""The cores on single values, in exact rational arithmetic: slow, plain, and the reference for the faster ways."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from ptxrw.terms.floats.formats import Format, Integers, Rounding
from ptxrw.terms.operators import mask

# A float stands for what a fraction cannot: a signed zero, an infinity or a NaN. Every operand fits in one.
Number = Fraction | float

_TO_INTEGER: dict[Rounding, Callable[[Number], int]] = {
    Rounding.NEAREST_EVEN: round,
    Rounding.TOWARD_ZERO: math.trunc,
    Rounding.DOWN: math.floor,
    Rounding.UP: math.ceil,
}

# A root is found to this many binary places: more than the smallest root of an f64 needs.
_ROOT_PLACES = 640


def _is_negative(value: Number) -> bool:
    return value < 0 if value else math.copysign(1, value) < 0


def encode(value: Number, target: Format, rounding: Rounding = Rounding.NEAREST_EVEN) -> int:
    """Rounds a number to a format, which must have infinities."""
    if isinstance(value, float) and math.isnan(value):
        return target.nan
    negative = _is_negative(value)
    sign = target.sign_bit * negative
    if value == 0 or abs(value) == math.inf:
        return sign | (target.infinity if value else 0)
    exact = Fraction(value)
    exponent = max(_floor_log2(abs(exact)), 1 - target.bias)
    significand = abs(_TO_INTEGER[rounding](exact * Fraction(2) ** (target.fraction_bits - exponent)))
    magnitude = target.power_of_two(exponent - 1) + significand
    return sign | min(magnitude, target.largest if rounding.truncates(negative=negative) else target.infinity)


def _floor_log2(value: Fraction) -> int:
    estimate = value.numerator.bit_length() - value.denominator.bit_length()
    return estimate - (value < Fraction(2) ** estimate)


def _product(a: float, b: float) -> Number:
    if a and b and math.isfinite(a) and math.isfinite(b):
        return Fraction(a) * Fraction(b)
    return a * b


def _sum(a: Number, b: float, rounding: Rounding) -> Number:
    if isinstance(a, float) and not math.isfinite(a):
        return a + b
    if not math.isfinite(b):
        return b
    if total := Fraction(a) + Fraction(b):
        return total
    negatives = [_is_negative(a), _is_negative(b)]
    return -0.0 if (any(negatives) if rounding is Rounding.DOWN else all(negatives)) else 0.0


def _quotient(a: float, b: float) -> Number:
    if b == 0:
        return a * math.copysign(math.inf, b)
    if a and math.isfinite(a) and math.isfinite(b):
        return Fraction(a) / Fraction(b)
    return a / b


def _root(a: float) -> Number:
    if a < 0:
        return math.nan
    if a == 0 or not math.isfinite(a):
        return a
    scaled = int(Fraction(a) * 4**_ROOT_PLACES)
    root = math.isqrt(scaled)
    # Half a place more stands for whatever was left over: it rounds as the true root does.
    return Fraction(2 * root + (root * root != scaled), 2 << _ROOT_PLACES)


def _unrounded(operation: str, rounding: Rounding, a: float, b: float = 0.0, c: float = 0.0) -> Number:
    match operation:
        case "add":
            return _sum(a, b, rounding)
        case "mul":
            return _product(a, b)
        case "fma":
            return _sum(_product(a, b), c, rounding)
        case "div":
            return _quotient(a, b)
        case "sqrt":
            return _root(a)
        case "round":
            return math.copysign(_TO_INTEGER[rounding](a), a) if math.isfinite(a) else a
    raise ValueError(f"{operation} is not an exact float operation")


def arithmetic(operation: str, target: Format, rounding: Rounding, operands: Sequence[int], *, flushes: bool) -> int:
    exact = _unrounded(operation, rounding, *map(target.decode, operands))
    result = encode(exact, target, rounding)
    if flushes and encode(2 * exact, target, rounding) & ~target.sign_bit < 2 * target.smallest_normal:
        return result & target.sign_bit
    return result


def conversion(source: Format | Integers, target: Format | Integers, rounding: Rounding, operand: int) -> int:
    value = source.decode(operand)
    if not isinstance(target, Integers):
        return encode(value, target, rounding)
    if math.isnan(value):
        return 0
    return _TO_INTEGER[rounding](min(max(value, target.lowest), target.highest)) & mask(target.width)
