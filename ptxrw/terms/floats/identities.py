"""Identities that hold to the bit, by which compilers write one operation as another."""

from collections.abc import Sequence
from dataclasses import replace

from ptxrw.terms.floats.bits import handed_on, is_nan
from ptxrw.terms.floats.cores import Arithmetic, Conversion
from ptxrw.terms.floats.formats import BF16, F16, F32, Format, Rounding
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, select

_WIDEN_F16 = Conversion(F16, F32, Rounding.NEAREST_EVEN)


def _canonical(form: Format, result: Term) -> Term:
    tested, _ = _split_sign_flip(form, result)
    return select(is_nan(form, tested), constant(form.nan, form.width), result)


def _beside(value: int, a: Term, b: Term) -> Term | None:
    """The other operand, if one is that constant."""
    if b.value == value:
        return a
    return b if a.value == value else None


def _neutral_zero(core: Arithmetic) -> int:
    return 0 if core.rounding is Rounding.DOWN else core.format.sign_bit


def _split_sign_flip(form: Format, value: Term) -> tuple[Term, bool]:
    if value.operator is Operator.XOR and value.operands[1].value == form.sign_bit:
        return value.operands[0], True
    return value, False


def _with_any_nan(form: Format, operand: Term) -> Term:
    """No core tells one NaN from another, so its operand need not choose one as `neg` and `abs` do."""
    if operand.operator is not Operator.SELECT:
        return operand
    condition, nan, number = operand.operands
    tested, _ = _split_sign_flip(form, number)
    return number if condition is is_nan(form, tested) and nan is handed_on(form, tested) else operand


def of_arithmetic(core: Arithmetic, operands: Sequence[Term]) -> Term | None:
    plain = [_with_any_nan(core.format, operand) for operand in operands]
    if plain != list(operands):
        return core(*plain)
    return _with_a_constant(core, operands) if any(operand.value is not None for operand in operands) else None


def _with_a_constant(core: Arithmetic, operands: Sequence[Term]) -> Term | None:
    form = core.format
    match core.operation, operands:
        case "fma", (a, b, c) if c.value == _neutral_zero(core):
            return replace(core, operation="mul")(a, b)
        case "fma", (a, b, c) if not core.flushes and (product := _times_unit(form, a, b)) is not None:
            return replace(core, operation="add")(product, c)
        case "div", (a, b) if (reciprocal := _exact_reciprocal(form, b)) is not None:
            return replace(core, operation="mul")(a, reciprocal)
        case "add", (a, b) if not core.flushes and (other := _beside(_neutral_zero(core), a, b)) is not None:
            return _canonical(form, other)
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


def _times_unit(form: Format, a: Term, b: Term) -> Term | None:
    """The product, but for the bits of a NaN, if a factor is 1 or -1."""
    for sign in (0, form.sign_bit):
        if (other := _beside(form.one | sign, a, b)) is not None:
            return other ^ sign
    return None


def _of_product(core: Arithmetic, a: Term, b: Term) -> Term | None:
    form = core.format
    if (product := _times_unit(form, a, b)) is not None:
        return _canonical(form, product)
    if (other := _beside(form.power_of_two(1), a, b)) is not None:
        return replace(core, operation="add")(other, other)
    return None


def _before_widening(half: Format, single: Term) -> Term | None:
    """The half that has this very value."""
    widened, flipped = _split_sign_flip(F32, single)
    if half is BF16 and widened.bits(0, BF16.width).value == 0:
        return widened.bits(BF16.width, BF16.width) ^ half.sign_bit * flipped
    if half is F16 and widened.operator is Operator.APPLY and widened.attribute == _WIDEN_F16:
        return widened.operands[0] ^ half.sign_bit * flipped
    return None


def of_conversion(core: Conversion, operand: Term) -> Term | None:
    if isinstance(core.source, Format) and (plain := _with_any_nan(core.source, operand)) is not operand:
        return core(plain)
    if core.source is F32 and isinstance(core.target, Format):
        return _of_narrowing(core.target, core.rounding, operand)
    return None


def _of_narrowing(half: Format, rounding: Rounding, single: Term) -> Term | None:
    """An f32 has over twice the precision of a half, so a sum or product of halves may be rounded there first."""
    if (original := _before_widening(half, single)) is not None:
        return _canonical(half, original)
    inner = single.attribute
    if not isinstance(inner, Arithmetic) or inner.operation not in ("add", "mul") or inner.flushes:
        return None
    halves = [original for operand in single.operands if (original := _before_widening(half, operand)) is not None]
    return replace(inner, format=half)(*halves) if len(halves) == 2 and inner.rounding is rounding else None
