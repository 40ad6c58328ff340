"""Float instructions that round nothing: signs, minima and maxima, and tests of a number's class."""

from functools import partial, reduce

from ptxrw.ir.effects import Trait
from ptxrw.isa.float_modifiers import BF16_STORAGE, format_of, gives_float, lane_by_lane
from ptxrw.isa.forms import Form, Spelling
from ptxrw.isa.table import computes, opaque, trait
from ptxrw.terms.floats import arithmetic, bits
from ptxrw.terms.floats.formats import Format
from ptxrw.terms.term import Term, any_of, select


def _sign_forms(opcode: str, halves_since: str) -> list[Form]:
    return [
        Form(f"{opcode} {{ftz}} f32", "T = T"),
        Form(f"{opcode} f64", "T = T"),
        Form(f"{opcode} {{ftz}} f16|f16x2", "T = T", halves_since),
        Form(f"{opcode} bf16|bf16x2", "T = T", BF16_STORAGE),
    ]


@computes(*_sign_forms("neg", "6.0 sm_53"))
@lane_by_lane
def negate(_: Spelling, form: Format, a: Term) -> Term:
    return bits.negate(form, a)


@computes(*_sign_forms("abs", "6.5 sm_53"))
@lane_by_lane
def absolute(_: Spelling, form: Format, a: Term) -> Term:
    return bits.absolute(form, a)


@computes(Form("copysign f32|f64", "T = T, T"))
def copy_sign(spelling: Spelling, a: Term, b: Term) -> Term:
    return bits.copy_sign(format_of(spelling.type), a, b)


def _xorsign_constraint(spelling: Spelling) -> str | None:
    if ("xorsign" in spelling) != ("abs" in spelling):
        return "with two sources, .xorsign and .abs come only together"
    return None


def _extreme_forms(opcode: str) -> list[Form]:
    paired = partial(
        Form, minimum_versions={"NaN": "7.0 sm_80", "xorsign": "7.2 sm_86"}, constraint=_xorsign_constraint
    )
    return [
        paired(f"{opcode} {{ftz}} {{NaN}} {{xorsign}} {{abs}} f32", "T = T, T"),
        Form(f"{opcode} f64", "T = T, T"),
        paired(f"{opcode} {{ftz}} {{NaN}} {{xorsign}} {{abs}} f16|f16x2", "T = T, T", "7.0 sm_80"),
        paired(f"{opcode} {{NaN}} {{xorsign}} {{abs}} bf16|bf16x2", "T = T, T", BF16_STORAGE),
        Form(f"{opcode} {{ftz}} {{NaN}} {{abs}} f32", "T = T, T, T", "8.8 sm_100"),
    ]


@computes(*_extreme_forms("min"), *_extreme_forms("max"))
@lane_by_lane
def extreme(spelling: Spelling, form: Format, *operands: Term) -> Term:
    choose = partial(arithmetic.minimum if spelling.opcode == "min" else arithmetic.maximum, form)
    chosen = reduce(choose, (bits.absolute(form, operand) if "abs" in spelling else operand for operand in operands))
    if "xorsign" in spelling:
        a, b = operands
        chosen = select(bits.is_nan(form, chosen), chosen, bits.with_sign(a.sign ^ b.sign, chosen))
    if "NaN" in spelling:
        return select(~any_of(bits.is_nan(form, operand) for operand in operands), chosen, form.nan)
    return chosen


_CLASSES = {
    "finite": bits.is_finite,
    "infinite": bits.is_infinite,
    "number": lambda form, a: ~bits.is_nan(form, a),
    "notanumber": bits.is_nan,
    "normal": lambda form, a: bits.is_finite(form, a) & ~bits.is_subnormal(form, a),  # zero too
    "subnormal": bits.is_subnormal,
}


@computes(Form(f"testp {'|'.join(_CLASSES)} f32|f64", "pred = T"))
def is_of_class(spelling: Spelling, a: Term) -> Term:
    (belongs,) = (test for name, test in _CLASSES.items() if name in spelling)
    return belongs(format_of(spelling.type), a)


# ptxas takes it without a class, which the ISA does not.
opaque(Form("testp f32|f64", "pred = T"))


trait(Trait.COMPUTES_FLOAT, "neg|abs|min|max", where=gives_float)
