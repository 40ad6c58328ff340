"""Lowers terms to Z3's bit-vectors."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import z3

from ptxrw.deadline import Deadline
from ptxrw.proof.smt import Expression, Lowering
from ptxrw.terms.functions import Function
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term

# Spells a function out for those operands, or leaves it uninterpreted with None.
Interpretation: TypeAlias = Callable[[Function, Sequence[Expression]], Expression | None]

_ARITHMETIC: dict[Operator, Callable[..., Expression]] = {
    Operator.NOT: operator.invert,
    Operator.AND: operator.and_,
    Operator.OR: operator.or_,
    Operator.XOR: operator.xor,
    Operator.ADD: operator.add,
    Operator.SUBTRACT: operator.sub,
    Operator.MULTIPLY: operator.mul,
    Operator.DIVIDE: z3.UDiv,
    Operator.SIGNED_DIVIDE: operator.truediv,
    Operator.REMAINDER: z3.URem,
    Operator.SIGNED_REMAINDER: z3.SRem,
    Operator.SHIFT_LEFT: operator.lshift,
    Operator.SHIFT_RIGHT: z3.LShR,
    Operator.SIGNED_SHIFT_RIGHT: operator.rshift,
}
_COMPARISONS: dict[Operator, Callable[..., Expression]] = {
    Operator.EQUAL: operator.eq,
    Operator.LESS: z3.ULT,
    Operator.SIGNED_LESS: operator.lt,
}


class BitVectorLowering(Lowering[Expression]):
    def __init__(self, deadline: Deadline, interpretation: Interpretation | None = None) -> None:
        super().__init__(deadline)
        self._interpretation = interpretation
        self._true, self._false = z3.BitVecVal(1, 1, self.context), z3.BitVecVal(0, 1, self.context)

    def unsigned(self, term: Term) -> Expression:
        return self(term)

    def _sort(self, width: int) -> Expression:
        return z3.BitVecSort(width, self.context)

    def _lower(self, term: Term, operands: list[Expression]) -> Expression:
        match term.operator:
            case Operator.CONSTANT:
                return z3.BitVecVal(term.attribute, term.width, self.context)
            case Operator.SYMBOL | Operator.UNDEFINED:
                return self._input(term)
            case Operator.EXTRACT:
                return z3.Extract(term.attribute + term.width - 1, term.attribute, operands[0])
            case Operator.CONCAT:
                return z3.Concat(*reversed(operands))
            case Operator.SIGN_EXTEND:
                return z3.SignExt(term.width - term.operands[0].width, operands[0])
            case Operator.SELECT:
                return z3.If(operands[0] == self._true, operands[1], operands[2])
            case Operator.APPLY:
                return self._application(term, operands)
            case comparison if comparison in _COMPARISONS:
                return z3.If(_COMPARISONS[comparison](*operands), self._true, self._false)
        return _ARITHMETIC[term.operator](*operands)

    def _application(self, term: Term, operands: list[Expression]) -> Expression:
        spelled = self._interpretation(term.attribute, operands) if self._interpretation else None
        return self._uninterpreted(term, operands) if spelled is None else spelled
