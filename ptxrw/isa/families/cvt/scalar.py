"""Conversions between the integer types, f16, bf16, f32 and f64."""

from functools import partial

from ptxrw.ir.arithmetic import maximum, minimum
from ptxrw.ir.effects import Trait
from ptxrw.ir.types import Type, TypeKind
from ptxrw.isa.float_modifiers import (
    BF16_ARITHMETIC,
    BF16_STORAGE,
    INTEGER_ROUNDINGS,
    ROUNDINGS,
    clamped,
    format_of,
    gives_float,
    rounding_of,
)
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, trait
from ptxrw.terms.floats import arithmetic, bits, conversion
from ptxrw.terms.floats.formats import F32, F64, Integers, Rounding
from ptxrw.terms.term import Term, concat, constant, select
from ptxrw.wording import either

ANY_ROUNDING = f"{ROUNDINGS}|{INTEGER_ROUNDINGS}"


def integers_of(integer_type: Type) -> Integers:
    return Integers(integer_type.width, integer_type.signed)


def _listed(choices: str) -> str:
    return either(f".{choice}" for choice in choices.split("|"))


def _rounding_constraint(spelling: Spelling) -> str | None:
    target, source = spelling.types
    conversion = f"a conversion from {source} to {target}"
    rounding = spelling.choice(ANY_ROUNDING)
    if target.kind is not TypeKind.FLOAT and source.kind is not TypeKind.FLOAT:
        return rounding and f"{conversion} rounds nothing, so it takes no .{rounding}"
    if target is source:
        wrong = spelling.choice(ROUNDINGS)
        return wrong and f"{conversion} can only round to an integral value, with {_listed(INTEGER_ROUNDINGS)}"
    if target.kind is not TypeKind.FLOAT:
        return None if spelling.choice(INTEGER_ROUNDINGS) else f"{conversion} needs {_listed(INTEGER_ROUNDINGS)}"
    if source.kind is not TypeKind.FLOAT or target.width < source.width:
        return None if spelling.choice(ROUNDINGS) else f"{conversion} needs {_listed(ROUNDINGS)}"
    if "bf16" in spelling:
        return spelling.choice(INTEGER_ROUNDINGS) and f"{conversion} takes {_listed(ROUNDINGS)}, not .{rounding}"
    return rounding and f"{conversion} is exact, so it takes no .{rounding}"


def _saturation_constraint(spelling: Spelling) -> str | None:
    target, source = spelling.types
    if target.name == "bf16":
        return ".sat does not apply to a .bf16 result"
    if source.name == "bf16":
        return "ptxas refuses .sat on a conversion from .bf16, although the ISA allows it"
    if TypeKind.FLOAT in (target.kind, source.kind):
        return None
    given, wanted = integers_of(source), integers_of(target)
    if wanted.lowest <= given.lowest and given.highest <= wanted.highest:
        return f"{target} holds every {source}, so .sat has nothing to clamp"
    return None


def constraint(spelling: Spelling) -> str | None:
    if "ftz" in spelling and "f32" not in spelling:
        return ".ftz needs .f32 as the source or the result"
    if "sat" in spelling and (reason := _saturation_constraint(spelling)):
        return reason
    return _rounding_constraint(spelling)


_MODIFIERS = f"{{{ANY_ROUNDING}}} {{ftz}} {{sat}}"
_INTEGERS = "u8|u16|u32|u64|s8|s16|s32|s64"
_FUNDAMENTAL = f"{_INTEGERS}|f16|f32|f64"

_form = partial(Form, constraint=constraint)
_beside_bf16 = partial(_form, operands="T = T1")


def _saturated(value: Term, source: Type, target: Type) -> Term:
    given, wanted = integers_of(source), integers_of(target)
    if wanted.highest < given.highest:
        value = minimum(value, constant(wanted.highest, value.width), signed=source.signed)
    if wanted.lowest > given.lowest:
        value = maximum(value, constant(wanted.lowest, value.width), signed=True)
    return value.resized(target.width, signed=source.signed)


def _flushed_source(spelling: Spelling, a: Term) -> Term:
    """ptxas flushes by arithmetic, which makes a NaN canonical. On the way to f16 it does not flush at all."""
    target, source = spelling.types
    if "ftz" in spelling and source.name == "f32" and target.name != "f16":
        return bits.canonical(F32, bits.flush(F32, a))
    return a


def _least_normal_double(rounding: Rounding, *, negative: bool) -> Term:
    """The least magnitude of an f64 that would round to a normal f32 if the exponent had no bound."""
    normal = F64.power_of_two(1 - F32.bias)
    unit = 1 << F64.fraction_bits - F32.fraction_bits  # the last place of an f32, in the bits of an f64
    if rounding is Rounding.NEAREST_EVEN:
        return constant(normal - unit // 2, F64.magnitude_bits)
    return constant(normal if rounding.truncates(negative=negative) else normal - unit + 1, F64.magnitude_bits)


def _flushed_result(spelling: Spelling, a: Term, single: Term) -> Term:
    if spelling.types[1].name != "f64":
        return bits.canonical(F32, bits.flush(F32, single))
    least_normal = partial(_least_normal_double, rounding_of(spelling))
    least = select(a.sign, least_normal(negative=True), least_normal(negative=False))
    return select(bits.magnitude(F64, a).less(least), single & F32.sign_bit, single)


def _float_result(spelling: Spelling, a: Term) -> Term:
    target, source = spelling.types
    form, rounding = format_of(target), rounding_of(spelling)
    if source.kind is not TypeKind.FLOAT:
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
    _form(f"cvt {{{ANY_ROUNDING}}} {{sat}} f32 f64", "~T = ~T1"),
    _form("cvt rn ftz {sat} f32 f64", "~T = ~T1"),
    _form("cvt rz|rm|rp ftz {sat} f32 f64", "T = ~T1"),
    _beside_bf16(f"cvt {_MODIFIERS} bf16 f32", since=BF16_STORAGE),
    _beside_bf16(f"cvt {_MODIFIERS} f32 bf16", since="7.1 sm_80", minimum_versions={"ftz": BF16_ARITHMETIC}),
    _beside_bf16(f"cvt {_MODIFIERS} bf16 {_INTEGERS}|f16|bf16|f64", since=BF16_ARITHMETIC),
    _beside_bf16(f"cvt {_MODIFIERS} {_INTEGERS}|f16|f64 bf16", since=BF16_ARITHMETIC),
)
def convert(spelling: Spelling, a: Term) -> Term:
    target, source = spelling.types
    a = _flushed_source(spelling, a)
    if target.kind is TypeKind.FLOAT:
        return clamped(spelling, format_of(target), _float_result(spelling, a))
    if source.kind is TypeKind.FLOAT:
        return conversion.to_integer(format_of(source), integers_of(target), a, rounding_of(spelling))
    return _saturated(a, source, target) if "sat" in spelling else a.resized(target.width, signed=source.signed)


@computes(
    Form("cvt pack sat u16|s16 s32", "~u32 = ~T1, ~T1", "6.5 sm_72"),
    Form("cvt pack sat u2|s2|u4|s4|u8|s8 s32 b32", "~u32 = ~T1, ~T1, ~T2", "6.5 sm_72", {"u2|s2|u4|s4": "6.5 sm_75"}),
)
def convert_and_pack(spelling: Spelling, a: Term, b: Term, *c: Term) -> Term:
    target, source = spelling.types[:2]
    return concat([_saturated(b, source, target), _saturated(a, source, target), *c]).resized(32)


trait(Trait.COMPUTES_FLOAT, "cvt", where=gives_float)
trait(Trait.STOPS_PRODUCTS, "cvt", where=lambda spelling: "f32" in spelling and "f64" in spelling)
