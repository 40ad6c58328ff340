"""What a packed conversion does to one lane."""

from ptxrw.isa.float_modifiers import clamped, format_of, rounding_of
from ptxrw.isa.forms import Spelling
from ptxrw.terms.floats import arithmetic, bits
from ptxrw.terms.floats.conversion import convert, from_integer, narrow, to_integer
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, TF32, UE8M0, Format, Integers
from ptxrw.terms.term import Term, concat, constant, select

# An s2f6 is a signed byte that counts sixty-fourths.
_FIXED_POINT_TYPE = "s2f6x2"
_BYTE = Integers(8, signed=True)
_FIXED_POINT_PLACES = 6


def narrowed(spelling: Spelling, value: Term, scale: Term | None = None) -> Term:
    source = format_of(spelling.types[1])
    if spelling.type.name == _FIXED_POINT_TYPE:
        return _to_fixed_point(spelling, _divided(source, value, scale))
    target, rounding, finite = format_of(spelling.type), rounding_of(spelling), "satfinite" in spelling
    if "rna" in spelling:
        return _to_tf32_ties_away(value, finite=finite)
    if target is F16 or target is BF16:
        result = convert(source, target, value, rounding)
        result = bits.clamp_to_finite(target, result) if finite else result
    elif scale is None:
        result = narrow(F32, target, convert(source, F32, value), rounding, finite=finite)
    else:
        result = narrow(F64, target, _divided(source, bits.flush(source, value), scale), rounding, finite=finite)
    return _filling_lane(spelling, result)


def narrowed_at_random(spelling: Spelling, value: Term, random: Term) -> Term:
    return _filling_lane(spelling, narrow(F32, format_of(spelling.type), value, random, finite="satfinite" in spelling))


def _filling_lane(spelling: Spelling, result: Term) -> Term:
    """A tf32 stands in the high bits of its lane, and all other formats in the low ones."""
    target = format_of(spelling.type)
    lane = clamped(spelling, target, result).resized(spelling.type.lane_width)
    return lane << lane.width - target.width if target is TF32 else lane


def _to_tf32_ties_away(value: Term, *, finite: bool) -> Term:
    """ptxas spells this in integers, which cut a NaN's payload short and let `.satfinite` take one off it."""
    dropped = F32.width - TF32.width
    rounded = select(bits.is_finite(F32, value), value + (1 << dropped - 1), value).bits(dropped, TF32.width)
    if finite:
        rounded = select(bits.is_finite(TF32, rounded), rounded, rounded - 1)
    return concat([constant(0, dropped), rounded])


def _divided(source: Format, value: Term, scale: Term | None) -> Term:
    """In f64, where it is exact."""
    double = convert(source, F64, value)
    return double if scale is None else arithmetic.divide(F64, double, convert(UE8M0, F64, scale))


def _times_power_of_two(form: Format, value: Term, exponent: int) -> Term:
    return arithmetic.multiply(form, value, constant(form.power_of_two(exponent), form.width))


def _to_fixed_point(spelling: Spelling, double: Term) -> Term:
    units = to_integer(F64, _BYTE, _times_power_of_two(F64, double, _FIXED_POINT_PLACES), rounding_of(spelling))
    lowest = 0 if "relu" in spelling else -_BYTE.highest
    in_range = select(units.greater(lowest, signed=True), units, lowest)
    return select(~bits.is_nan(F64, double), in_range, _BYTE.highest)


def widened(spelling: Spelling, value: Term, scale: Term | None) -> Term:
    target, source = format_of(spelling.type), spelling.types[1]
    if source.name == _FIXED_POINT_TYPE:
        result = _times_power_of_two(target, from_integer(target, value, signed=True), -_FIXED_POINT_PLACES)
    else:
        result = convert(format_of(source), target, value)
    if scale is not None:
        result = arithmetic.multiply(target, result, convert(UE8M0, target, scale))
    if "satfinite" in spelling:
        result = bits.clamp_to_finite(target, result)
    return clamped(spelling, target, result)
