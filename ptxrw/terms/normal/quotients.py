"""Normal forms of divisions and shifts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, binary, constant

if TYPE_CHECKING:
    from ptxrw.terms.normal.builder import Builder

_UNSIGNED = {Operator.SIGNED_DIVIDE: Operator.DIVIDE, Operator.SIGNED_REMAINDER: Operator.REMAINDER}


def shift(builder: Builder, operator: Operator, term: Term, amount: Term) -> Term:
    width, slices = term.width, builder.slices
    if operator is Operator.SIGNED_SHIFT_RIGHT and builder.ranges(term).signed.low >= 0:
        operator = Operator.SHIFT_RIGHT
    if amount.value is None:
        return binary(operator, term, amount)
    if operator is Operator.SIGNED_SHIFT_RIGHT:
        dropped = min(amount.value, width - 1)
        return slices.sign_extended(slices.slice(term, dropped, width - dropped), width)
    dropped = min(amount.value, width)
    if operator is Operator.SHIFT_LEFT:
        return slices.concat([constant(0, dropped), slices.slice(term, 0, width - dropped)])
    return slices.slice(term, dropped, width - dropped).resized(width)


def quotient_or_remainder(builder: Builder, operator: Operator, a: Term, b: Term) -> Term:
    dividend, divisor = builder.ranges(a), builder.ranges(b)
    if operator in _UNSIGNED and (dividend.signed.low < 0 or divisor.signed.low < 0):
        return binary(operator, a, b)
    operator = _UNSIGNED.get(operator, operator)
    width, slices = a.width, builder.slices
    if dividend.unsigned.high < divisor.unsigned.low:
        return a if operator is Operator.REMAINDER else constant(0, width)
    if b.value is not None and b.value.bit_count() == 1:
        exponent = b.value.bit_length() - 1
        low, kept = (0, exponent) if operator is Operator.REMAINDER else (exponent, width - exponent)
        return slices.slice(a, low, kept).resized(width)
    if operator is Operator.DIVIDE and divisor.admits(0):
        return binary(operator, a, b)
    needed = max(dividend.unsigned.high, divisor.unsigned.high, 1).bit_length()
    return binary(operator, slices.slice(a, 0, needed), slices.slice(b, 0, needed)).resized(width)
