"""Rounds f32 and f64 in bit logic: to the formats that no solver has a theory of, and with random bits."""

from ptxrw.terms.floats.bits import exponent, is_finite, is_nan, magnitude
from ptxrw.terms.floats.formats import Format, Rounding
from ptxrw.terms.operators import mask
from ptxrw.terms.term import FALSE, Term, concat, constant, select


def narrow(source: Format, target: Format, value: Term, rounding: Rounding | Term, *, finite: bool = False) -> Term:
    """A term for `rounding` holds random bits, which are added to the top of those that are dropped.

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
