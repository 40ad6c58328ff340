"""Identities that hold to the bit, by which compilers write one operation as another."""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.terms.floats.bits import is_nan
from ptxrw.terms.floats.cores import Arithmetic, Conversion
from ptxrw.terms.floats.formats import BF16, F16, F32, Format, Integers, Rounding
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, select


def _unless_nan(form: Format, operand: Term, result: Term) -> Term:
    return select(is_nan(form, operand), constant(form.nan, form.width), result)


def _beside(value: int, a: Term, b: Term) -> Term | None:
    """The other operand, if one is that constant."""
    if b.value == value:
        return a
    return b if a.value == value else None


def _neutral_zero(core: Arithmetic) -> int:
    return 0 if core.rounding is Rounding.DOWN else core.format.sign_bit


def of_arithmetic(core: Arithmetic, operands: Sequence[Term]) -> Term | None:
    if all(operand.value is None for operand in operands):
        return None
    form = core.format
    match core.operation, operands:
        case "fma", (a, b, c) if c.value == _neutral_zero(core):
            return replace(core, operation="mul")(a, b)
        case "fma", (a, b, c) if not core.flushes and (other := _beside(form.one, a, b)) is not None:
            return replace(core, operation="add")(other, c)
        case "div", (a, b) if (reciprocal := _exact_reciprocal(form, b)) is not None:
            return replace(core, operation="mul")(a, reciprocal)
        case "add", (a, b) if not core.flushes and (other := _beside(_neutral_zero(core), a, b)) is not None:
            return _unless_nan(form, other, other)
        case "mul", (a, b) if not core.flushes:
            return _of_product(core, a, b)
    return None


def _exact_reciprocal(form: Format, divisor: Term) -> Term | None:
    if divisor.value is None:
        return None
    sign = divisor.value & form.sign_bit
    field, fraction = divmod(divisor.value ^ sign, form.smallest_normal)
    if fraction or abs(field - form.bias) >= form.bias:
        return None
    return constant(sign | form.power_of_two(form.bias - field), form.width)


def _of_product(core: Arithmetic, a: Term, b: Term) -> Term | None:
    form = core.format
    for sign in (0, form.sign_bit):
        if (other := _beside(form.one | sign, a, b)) is not None:
            return _unless_nan(form, other, other ^ sign)
    if (other := _beside(form.power_of_two(1), a, b)) is not None:
        return replace(core, operation="add")(other, other)
    return None


def _before_widening(half: Format | Integers, single: Term) -> Term | None:
    if half is BF16 and single.bits(0, BF16.width).value == 0:
        return single.bits(BF16.width, BF16.width)
    if half is F16 and single.operator is Operator.APPLY and single.attribute == _WIDEN_F16:
        return single.operands[0]
    return None


_WIDEN_F16 = Conversion(F16, F32, Rounding.NEAREST_EVEN)


def of_conversion(core: Conversion, single: Term) -> Term | None:
    """An f32 has over twice the precision of a half, so a sum or product of halves may be rounded there first."""
    half = core.target
    if core.source is not F32 or not isinstance(half, Format):
        return None
    if (original := _before_widening(half, single)) is not None:
        return _unless_nan(half, original, original)
    inner = single.attribute
    if not isinstance(inner, Arithmetic) or inner.operation not in ("add", "mul") or inner.flushes:
        return None
    halves = [original for operand in single.operands if (original := _before_widening(half, operand)) is not None]
    return replace(inner, format=half)(*halves) if len(halves) == 2 and inner.rounding is core.rounding else None
