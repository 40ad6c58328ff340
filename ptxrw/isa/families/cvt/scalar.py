"""Conversions between the integer types, f16, bf16, f32 and f64."""

from functools import partial

from ptxrw.isa.families.cvt.scalar_rules import integers_of, objection
from ptxrw.isa.float_modifiers import (
    BF16_ARITHMETIC,
    BF16_STORAGE,
    INTEGER_ROUNDINGS,
    ROUNDINGS,
    clamped,
    flushed,
    format_of,
    rounding_of,
)
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes
from ptxrw.isa.types import Kind, Type
from ptxrw.terms.floats import arithmetic, bits, conversion
from ptxrw.terms.floats.formats import F32, F64
from ptxrw.terms.term import Term, concat, constant, select

_MODIFIERS = f"{{{ROUNDINGS}|{INTEGER_ROUNDINGS}}} {{ftz}} {{sat}}"
_INTEGERS = "u8|u16|u32|u64|s8|s16|s32|s64"
_FUNDAMENTAL = f"{_INTEGERS}|f16|f32|f64"

# The least f64 that rounds to the smallest normal f32, were there no subnormals.
_ROUNDS_TO_NORMAL_SINGLE = F64.power_of_two(1 - F32.bias) - (1 << F64.fraction_bits - F32.fraction_bits - 1)

_form = partial(Form, objection=objection)
_beside_bf16 = partial(_form, operands="T = T1")


def _saturated(value: Term, source: Type, target: Type) -> Term:
    given, wanted = integers_of(source), integers_of(target)
    result = value.resized(target.width, signed=source.signed)
    if wanted.highest < given.highest:
        too_high = value.greater(wanted.highest, signed=source.signed)
        result = select(too_high, constant(wanted.highest, target.width), result)
    if wanted.lowest > given.lowest:
        result = select(value.less(wanted.lowest, signed=True), constant(wanted.lowest, target.width), result)
    return result


def _flushed_source(spelling: Spelling, a: Term) -> Term:
    """ptxas flushes by arithmetic, which makes a NaN canonical. On the way to f16 it does not flush at all."""
    target, source = spelling.types
    if "ftz" in spelling and source.name == "f32" and target.name != "f16":
        return bits.canonical(F32, bits.flush(F32, a))
    return a


def _flushed_result(spelling: Spelling, a: Term, single: Term) -> Term:
    source = format_of(spelling.types[1])
    if source is not F64:
        return bits.canonical(F32, bits.flush(F32, single))
    if "rn" in spelling:
        return select(bits.magnitude(F64, a).less(_ROUNDS_TO_NORMAL_SINGLE), single & F32.sign_bit, single)
    return bits.flush(F32, single)


def _float_result(spelling: Spelling, a: Term) -> Term:
    target, source = spelling.types
    form, rounding = format_of(target), rounding_of(spelling)
    if source.kind is not Kind.FLOAT:
        return conversion.from_integer(form, a, rounding, signed=source.signed)
    if spelling.choice(INTEGER_ROUNDINGS):
        return arithmetic.round_to_integral(form, a, rounding)
    if target is source:
        return bits.canonical(form, a) if target.width == 16 else a
    converted = conversion.convert(format_of(source), form, a, rounding)
    return _flushed_result(spelling, a, converted) if "ftz" in spelling and form is F32 else converted


@computes(
    _form(f"cvt {_MODIFIERS} {_INTEGERS}|f16|f64 {_FUNDAMENTAL}", "~T = ~T1"),
    _form(f"cvt {_MODIFIERS} f32 {_INTEGERS}|f16|f32", "~T = ~T1"),
    _form(f"cvt {{{ROUNDINGS}|{INTEGER_ROUNDINGS}}} {{sat}} f32 f64", "~T = ~T1"),
    _form("cvt rn ftz {sat} f32 f64", "~T = ~T1"),
    _form("cvt rz|rm|rp ftz {sat} f32 f64", "T = ~T1"),
    _beside_bf16(f"cvt {_MODIFIERS} bf16 f32", since=BF16_STORAGE, floors={"rm|rp|ftz": BF16_ARITHMETIC}),
    _beside_bf16(f"cvt {_MODIFIERS} f32 bf16", since="7.1 sm_80", floors={"ftz": BF16_ARITHMETIC}),
    _beside_bf16(f"cvt {_MODIFIERS} bf16 {_INTEGERS}|f16|bf16|f64", since=BF16_ARITHMETIC),
    _beside_bf16(f"cvt {_MODIFIERS} {_INTEGERS}|f16|f64 bf16", since=BF16_ARITHMETIC),
)
def convert(spelling: Spelling, a: Term) -> Term:
    target, source = spelling.types
    a = _flushed_source(spelling, a)
    if target.kind is Kind.FLOAT:
        return clamped(spelling, format_of(target), _float_result(spelling, a))
    if source.kind is Kind.FLOAT:
        return conversion.to_integer(format_of(source), integers_of(target), a, rounding_of(spelling))
    return _saturated(a, source, target) if "sat" in spelling else a.resized(target.width, signed=source.signed)


@computes(
    Form("cvt pack sat u16|s16 s32", "~u32 = ~T1, ~T1", "6.5 sm_72"),
    Form("cvt pack sat u2|s2|u4|s4|u8|s8 s32 b32", "~u32 = ~T1, ~T1, ~T2", "6.5 sm_72", {"u2|s2|u4|s4": "6.5 sm_75"}),
)
def convert_and_pack(spelling: Spelling, a: Term, b: Term, *c: Term) -> Term:
    target, source = spelling.types[:2]
    return concat([_saturated(b, source, target), _saturated(a, source, target), *c]).resized(32)
