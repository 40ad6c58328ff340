"""Builds conversions between any two formats, with the NaNs of sm_90.

Rounding with random bits, or to a format that no solver has a theory of, is spelled out in bit logic.
"""

from ptxrw.terms.floats.arithmetic import NEAREST, multiply
from ptxrw.terms.floats.bits import exponent, is_finite, is_infinite, is_nan, magnitude, with_sign
from ptxrw.terms.floats.cores import Conversion
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, TF32, UE8M0, Format, Integers, Rounding
from ptxrw.terms.floats.operations import float_operation
from ptxrw.terms.operators import mask
from ptxrw.terms.term import FALSE, Term, concat, constant, select

_CORE_FORMATS = (F16, BF16, F32, F64)
_LONG = Integers(64, signed=True)


def convert(source: Format, target: Format, value: Term, rounding: Rounding = NEAREST) -> Term:
    """The source may be padded, as fp6 is, to a wider term; tf32 is taken from the top of one. The result is not."""
    if source is target:
        return value
    if source is not F64 and source is not F32 and not (source is F16 and target is F64):
        return convert(F32, target, _as_single(source, value), rounding)
    if target not in _CORE_FORMATS:
        return narrow(source, target, value, rounding)
    converted = Conversion(source, target, NEAREST if target.holds(source) else rounding)(value)
    if source.keeps_payloads or target.keeps_payloads:
        return select(is_nan(source, value), _payload_in(target, source, value), converted)
    return converted


def top_aligned(bits: Term, width: int) -> Term:
    if bits.width >= width:
        return bits.bits(bits.width - width, width)
    return concat([constant(0, width - bits.width), bits])


def _payload_in(target: Format, source: Format, nan: Term) -> Term:
    payload = top_aligned(nan.bits(0, source.fraction_bits - 1), target.fraction_bits - 1)
    return concat([payload, constant(-1, target.exponent_bits + 1), nan.sign])


def _as_single(source: Format, value: Term) -> Term:
    if source is F16:
        return Conversion(F16, F32, NEAREST)(value)
    if source is BF16 or source is TF32:
        return top_aligned(top_aligned(value, source.width), F32.width)
    return widen_minifloat(source, value)


@float_operation
def widen_minifloat(source: Format, value: Term) -> Term:
    """Converts to f32 from a format of at most eight bits."""
    sign = value.bit(source.magnitude_bits) if source.signed else FALSE
    number = select(is_infinite(source, value), constant(F32.infinity, F32.width), _single_magnitude(source, value))
    return select(~is_nan(source, value), with_sign(sign, number), F32.nan)


def _single_magnitude(source: Format, value: Term) -> Term:
    in_place = magnitude(source, value).resized(F32.width) << F32.fraction_bits - source.fraction_bits
    if source is UE8M0:
        return select(~exponent(source, value).equals(0), in_place, F32.smallest_normal >> 1)
    # Read as an f32, the fields stand for a far smaller number, and subnormals for subnormals.
    return multiply(F32, in_place, constant(F32.power_of_two(F32.bias - source.bias), F32.width))


def from_integer(target: Format, value: Term, rounding: Rounding = NEAREST, *, signed: bool) -> Term:
    """Every source that fits goes through s64, so that a conversion equals that of the extended integer."""
    source = Integers(value.width, signed)
    wide = _LONG if source.highest <= _LONG.highest else source
    return Conversion(wide, target, NEAREST if target.holds(source) else rounding)(value.resized(64, signed=signed))


def to_integer(source: Format, target: Integers, value: Term, rounding: Rounding = NEAREST) -> Term:
    """Saturates. A NaN gives the top bit alone where either side has 64 bits, and else zero."""
    converted = Conversion(source, target, rounding)(value)
    if 64 in (source.width, target.width):
        return select(~is_nan(source, value), converted, 1 << target.width - 1)
    return converted


@float_operation
def narrow(source: Format, target: Format, value: Term, rounding: Rounding | Term, *, finite: bool = False) -> Term:
    """Rounds an f32 or f64 to a narrower format, in bit logic.

    A term for `rounding` holds random bits, which are added to the top of those that are dropped.
    What overflows becomes the largest number if `finite`. A target without a sign takes the magnitude.
    """
    dropped = source.fraction_bits - target.fraction_bits
    unrounded, sticky = _in_units_of(target, source, value)
    sign = value.sign if target.signed else FALSE
    if isinstance(rounding, Term):
        spare = dropped - rounding.width
        random = rounding.resized(source.width)
        increment, truncates = (random << spare if spare >= 0 else random >> -spare), FALSE
    else:
        unrounded |= sticky.resized(source.width)
        truncates = select(sign, _truncates(rounding, negative=True), _truncates(rounding, negative=False))
        increment = _increment(rounding, truncates, unrounded, dropped)
    rounded = unrounded + increment >> dropped
    overflow = constant(target.largest, target.magnitude_bits)
    if not finite:
        overflow = select(truncates & is_finite(source, value), overflow, target.infinity)
    number = select(rounded.greater(target.largest), overflow, rounded.resized(target.magnitude_bits))
    return select(~is_nan(source, value), concat([number, sign]).resized(target.width), target.nan)


@float_operation
def round_to_tf32(value: Term, rounding: Rounding | None, *, finite: bool) -> Term:
    """Rounds an f32 in place. With no `rounding`, ties go away from zero.

    ptxas spells that in integers, which cut a NaN's payload short and let `.satfinite` take one off it.
    """
    dropped = F32.width - TF32.width
    if rounding is not None:
        return concat([constant(0, dropped), narrow(F32, TF32, value, rounding, finite=finite)])
    rounded = select(is_finite(F32, value), value + (1 << dropped - 1), value).bits(dropped, TF32.width)
    if finite:
        rounded = select(is_finite(TF32, rounded), rounded, rounded - 1)
    return concat([constant(0, dropped), rounded])


def _truncates(rounding: Rounding, *, negative: bool) -> Term:
    return constant(rounding.truncates(negative=negative), 1)


def _increment(rounding: Rounding, truncates: Term, unrounded: Term, dropped: int) -> Term:
    if rounding is Rounding.NEAREST_EVEN:
        return unrounded.bit(dropped).resized(unrounded.width) + mask(dropped - 1)
    return select(truncates, constant(0, unrounded.width), mask(dropped))


def _in_units_of(target: Format, source: Format, value: Term) -> tuple[Term, Term]:
    """The target's encoding of the magnitude with the source's length of fraction, and whether ones fell off it."""
    whole = magnitude(source, value).resized(source.width)
    rebias = source.bias - target.bias
    if not target.has_zero:
        # Its lowest exponent is a number of its own, which all that is smaller becomes.
        return select(whole.greater(source.smallest_normal >> 1), whole, 0), FALSE
    if rebias == 0:
        return whole, FALSE
    field = exponent(source, value).resized(source.width)
    significand = concat([value.bits(0, source.fraction_bits), ~field.equals(0)]).resized(source.width)
    shift = constant(rebias + 1, source.width) - field
    subnormal = significand >> shift
    is_normal = field.greater(rebias)
    sticky = ~is_normal & ~(subnormal << shift).equals(significand)
    return select(is_normal, whole - (rebias << source.fraction_bits), subnormal), sticky
