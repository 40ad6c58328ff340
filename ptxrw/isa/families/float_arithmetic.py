"""Correctly rounded arithmetic on f16, bf16, f32 and f64, alone and in pairs."""

from ptxrw.ir.effects import Trait
from ptxrw.isa.float_modifiers import BF16_ARITHMETIC, BF16_STORAGE, ROUNDINGS, gives_float, lane_by_lane, rounding_of
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, trait
from ptxrw.terms.floats import arithmetic, bits
from ptxrw.terms.floats.conversion import convert
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, Format, Rounding
from ptxrw.terms.term import Term, select

_HALVES = "4.2 sm_53"
_PAIRS_OF_SINGLES = "8.6 sm_100"

# What a tensor copy writes for an element that is out of bounds, in f16 and bf16 alike.
_OUT_OF_BOUNDS_NAN = 0x7FF7


def _binary_forms(opcode: str) -> list[Form]:
    return [
        Form(f"{opcode} {{{ROUNDINGS}}} {{ftz}} {{sat}} f32", "T = T, T"),
        Form(f"{opcode} {{{ROUNDINGS}}} f64", "T = T, T"),
        Form(f"{opcode} {{rn}} {{ftz}} {{sat}} f16|f16x2", "T = T, T", _HALVES),
        Form(f"{opcode} {{rn}} bf16|bf16x2", "T = T, T", BF16_ARITHMETIC),
        Form(f"{opcode} {{{ROUNDINGS}}} {{ftz}} f32x2", "T = T, T", _PAIRS_OF_SINGLES),
    ]


@computes(*_binary_forms("add"))
@lane_by_lane
def add(spelling: Spelling, form: Format, a: Term, b: Term) -> Term:
    return arithmetic.add(form, a, b, rounding_of(spelling))


@computes(*_binary_forms("sub"))
@lane_by_lane
def subtract(spelling: Spelling, form: Format, a: Term, b: Term) -> Term:
    return arithmetic.subtract(form, a, b, rounding_of(spelling))


@computes(*_binary_forms("mul"))
@lane_by_lane
def multiply(spelling: Spelling, form: Format, a: Term, b: Term) -> Term:
    return arithmetic.multiply(form, a, b, rounding_of(spelling), flushes="ftz" in spelling)


_HALF_FMA_MINIMUM_VERSIONS = {"relu": BF16_STORAGE, "oob": "8.1 sm_90"}


@computes(
    *(Form(f"{opcode} {ROUNDINGS} {{ftz}} {{sat}} f32", "T = T, T, T") for opcode in ("fma", "mad")),
    *(Form(f"{opcode} {ROUNDINGS} f64", "T = T, T, T") for opcode in ("fma", "mad")),
    Form("fma rn {ftz|oob} {sat|relu} f16|f16x2", "T = T, T, T", _HALVES, _HALF_FMA_MINIMUM_VERSIONS),
    Form("fma rn {oob} {relu} bf16", "T = T, T, T", BF16_STORAGE, _HALF_FMA_MINIMUM_VERSIONS),
    Form(f"fma {ROUNDINGS} {{oob}} {{relu}} bf16x2", "T = T, T, T", BF16_STORAGE, _HALF_FMA_MINIMUM_VERSIONS),
    Form(f"fma {ROUNDINGS} {{ftz}} f32x2", "T = T, T, T", _PAIRS_OF_SINGLES),
)
@lane_by_lane
def fused_multiply_add(spelling: Spelling, form: Format, a: Term, b: Term, c: Term) -> Term:
    """On bf16 the ISA has only `.rn`. For a pair, ptxas takes the other roundings too, and ignores them."""
    rounding = Rounding.NEAREST_EVEN if form is BF16 else rounding_of(spelling)
    result = arithmetic.fma(form, a, b, c, rounding, flushes="ftz" in spelling)
    if "oob" not in spelling:
        return result
    a_is_out, b_is_out = (bits.magnitude(form, factor).equals(_OUT_OF_BOUNDS_NAN) for factor in (a, b))
    return select(~(a_is_out | b_is_out), result, 0)


@computes(Form("fma rz|rm|rp {oob} {relu} bf16", "T = T, T, T", BF16_STORAGE, _HALF_FMA_MINIMUM_VERSIONS))
def directed_bf16_fma(spelling: Spelling, *operands: Term) -> Term:
    """No instruction of the ISA. ptxas takes it, reads and writes f16 instead, and drops `.relu` and `.oob`."""
    a, b, c = (convert(F16, F32, operand) for operand in operands)
    return convert(F32, F16, arithmetic.fma(F32, a, b, c, rounding_of(spelling)))


@computes(Form(f"div {ROUNDINGS} {{ftz}} f32", "T = T, T"), Form(f"div {ROUNDINGS} f64", "T = T, T"))
@lane_by_lane
def divide(spelling: Spelling, form: Format, a: Term, b: Term) -> Term:
    return arithmetic.divide(form, a, b, rounding_of(spelling), flushes="ftz" in spelling)


@computes(Form(f"rcp {ROUNDINGS} {{ftz}} f32", "T = T"))
@lane_by_lane
def reciprocal(spelling: Spelling, form: Format, a: Term) -> Term:
    return arithmetic.reciprocal(form, a, rounding_of(spelling))


@computes(Form(f"rcp {ROUNDINGS} {{ftz}} f64", "T = T"))
def double_reciprocal(spelling: Spelling, a: Term) -> Term:
    """ptxas takes `.ftz` here, which the ISA does not list, and ignores it."""
    return arithmetic.reciprocal(F64, a, rounding_of(spelling))


@computes(Form(f"sqrt {ROUNDINGS} {{ftz}} f32", "T = T"), Form(f"sqrt {ROUNDINGS} f64", "T = T"))
@lane_by_lane
def square_root(spelling: Spelling, form: Format, a: Term) -> Term:
    return arithmetic.square_root(form, a, rounding_of(spelling))


def _is_unrounded(spelling: Spelling) -> bool:
    return spelling.is_float and not spelling.choice(ROUNDINGS)


trait(Trait.FUSIBLE_PRODUCT, "mul", where=_is_unrounded)
trait(Trait.ROUNDED_PRODUCT, "mul", where=lambda spelling: spelling.choice(ROUNDINGS))
trait(Trait.FUSIBLE_SUM, "add|sub", where=_is_unrounded)
trait(Trait.STOPS_PRODUCTS, "add|sub|fma|mad|div", where=gives_float)
trait(Trait.COMPUTES_FLOAT, "add|sub|mul|fma|mad|div|rcp|sqrt", where=gives_float)
