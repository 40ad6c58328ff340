"""Builds float arithmetic in f16, bf16, f32 and f64, with the NaNs of sm_90."""

from ptxrw.terms.floats.bits import is_nan, negate, propagated_nan
from ptxrw.terms.floats.cores import Arithmetic, Extreme
from ptxrw.terms.floats.formats import Format, Rounding
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, constant, select

NEAREST = Rounding.NEAREST_EVEN


def _with_payload(form: Format, result: Term, *by_precedence: Term) -> Term:
    """In f64, the first of these operands that is a NaN is the result."""
    if form.keeps_payloads:
        for operand in reversed(by_precedence):
            result = select(is_nan(form, operand), propagated_nan(form, operand), result)
    return result


def without_payloads(form: Format, result: Term) -> Term:
    """Returns the result of an arithmetic instruction without its choice among the NaNs of its operands."""
    while form.keeps_payloads and result.operator is Operator.SELECT:
        _, nan, number = result.operands
        if nan.operator is not Operator.OR or nan is not propagated_nan(form, nan.operands[0]):
            break
        result = number
    return result


def add(form: Format, a: Term, b: Term, rounding: Rounding = NEAREST) -> Term:
    return _with_payload(form, Arithmetic("add", form, rounding)(a, b), b, a)


def subtract(form: Format, a: Term, b: Term, rounding: Rounding = NEAREST) -> Term:
    return add(form, a, negate(form, b), rounding)


def multiply(form: Format, a: Term, b: Term, rounding: Rounding = NEAREST, *, flushes: bool = False) -> Term:
    return _with_payload(form, Arithmetic("mul", form, rounding, flushes)(a, b), b, a)


def fma(form: Format, a: Term, b: Term, c: Term, rounding: Rounding = NEAREST, *, flushes: bool = False) -> Term:
    return _with_payload(form, Arithmetic("fma", form, rounding, flushes)(a, b, c), b, c, a)


def divide(form: Format, a: Term, b: Term, rounding: Rounding = NEAREST, *, flushes: bool = False) -> Term:
    return _with_payload(form, Arithmetic("div", form, rounding, flushes)(a, b), a, b)


def reciprocal(form: Format, a: Term, rounding: Rounding = NEAREST) -> Term:
    return divide(form, constant(form.one, form.width), a, rounding)


def square_root(form: Format, a: Term, rounding: Rounding = NEAREST) -> Term:
    return _with_payload(form, Arithmetic("sqrt", form, rounding)(a), a)


def round_to_integral(form: Format, a: Term, rounding: Rounding = NEAREST) -> Term:
    return _with_payload(form, Arithmetic("round", form, rounding)(a), a)


def _extreme(core: Extreme, a: Term, b: Term) -> Term:
    form, chosen = core.format, core(a, b)
    return select(is_nan(form, a) & is_nan(form, b), propagated_nan(form, b), chosen) if form.keeps_payloads else chosen


def minimum(form: Format, a: Term, b: Term) -> Term:
    return _extreme(Extreme("min", form), a, b)


def maximum(form: Format, a: Term, b: Term) -> Term:
    return _extreme(Extreme("max", form), a, b)
