"""The float operations that are plain bit logic, as ordinary terms."""

from ptxrw.terms.floats.formats import Format, Specials
from ptxrw.terms.floats.operations import float_operation
from ptxrw.terms.term import FALSE, Term, concat, constant, select


def magnitude(form: Format, value: Term) -> Term:
    return value.bits(0, form.magnitude_bits)


def exponent(form: Format, value: Term) -> Term:
    return value.bits(form.fraction_bits, form.exponent_bits)


def with_sign(sign: Term, value: Term) -> Term:
    return concat([value.bits(0, value.width - 1), sign])


@float_operation
def copy_sign(form: Format, signed: Term, value: Term) -> Term:
    return with_sign(signed.sign, value)


@float_operation
def is_nan(form: Format, value: Term) -> Term:
    if form.specials is Specials.INFINITY_AND_NANS:
        return magnitude(form, value).greater(form.infinity)
    return magnitude(form, value).equals(form.nan) if form.specials is Specials.ONE_NAN else FALSE


@float_operation
def is_infinite(form: Format, value: Term) -> Term:
    return magnitude(form, value).equals(form.infinity) if form.specials is Specials.INFINITY_AND_NANS else FALSE


@float_operation
def is_finite(form: Format, value: Term) -> Term:
    return ~magnitude(form, value).greater(form.largest)


def is_zero(form: Format, value: Term) -> Term:
    return magnitude(form, value).equals(0)


def is_subnormal(form: Format, value: Term) -> Term:
    return exponent(form, value).equals(0) & ~is_zero(form, value)


def propagated_nan(form: Format, nan: Term) -> Term:
    """Returns the NaN that arithmetic gives for this NaN operand."""
    return nan | form.quiet_bit if form.keeps_payloads else constant(form.nan, form.width)


@float_operation
def canonical(form: Format, value: Term) -> Term:
    """The value after arithmetic that changes no number."""
    return select(is_nan(form, value), propagated_nan(form, value), value)


@float_operation
def negate(form: Format, value: Term) -> Term:
    return select(is_nan(form, value), propagated_nan(form, value), value ^ form.sign_bit)


@float_operation
def absolute(form: Format, value: Term) -> Term:
    return select(is_nan(form, value), propagated_nan(form, value), with_sign(FALSE, value))


@float_operation
def flush(form: Format, value: Term) -> Term:
    """`.ftz`: a subnormal becomes the zero of its sign."""
    return select(exponent(form, value).equals(0), value & form.sign_bit, value)


@float_operation
def saturate(form: Format, value: Term) -> Term:
    """`.sat`: clamps to [+0, 1], and a NaN becomes zero."""
    at_most_one = select(value.less(form.one), value, form.one)
    return select(~value.greater(form.infinity), at_most_one, 0)


@float_operation
def rectify(form: Format, value: Term) -> Term:
    """`.relu`: what is negative becomes +0."""
    return select(is_nan(form, value), constant(form.nan, form.width), select(~value.sign, value, 0))


@float_operation
def clamp_to_finite(form: Format, value: Term) -> Term:
    """`.satfinite`: an infinity becomes the largest number of its sign."""
    return select(is_infinite(form, value), value - 1, value)


@float_operation
def without_negative_zero(form: Format, value: Term) -> Term:
    """`.pzo`."""
    return select(~is_zero(form, value), value, 0)


def unordered(form: Format, a: Term, b: Term) -> Term:
    return is_nan(form, a) | is_nan(form, b)


def precedes(a: Term, b: Term) -> Term:
    """The order of numbers, with -0 before +0."""
    return select(a.sign | b.sign, b.less(a), a.less(b))


def _both_zero(form: Format, a: Term, b: Term) -> Term:
    return is_zero(form, a) & is_zero(form, b)


@float_operation
def less(form: Format, a: Term, b: Term) -> Term:
    return precedes(a, b) & ~(unordered(form, a, b) | _both_zero(form, a, b))


@float_operation
def equal(form: Format, a: Term, b: Term) -> Term:
    return (a.equals(b) | _both_zero(form, a, b)) & ~unordered(form, a, b)
