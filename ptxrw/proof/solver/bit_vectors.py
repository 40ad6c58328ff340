"""Lowers terms to Z3's bit-vectors."""

import operator
from collections.abc import Callable

import z3

from ptxrw.budget import Budget
from ptxrw.proof.solver.exact_floats import lower
from ptxrw.proof.solver.smt import Expression, Lowering
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term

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
    """Without `exact_floats` it spells out only minima and maxima, which are cheap."""

    def __init__(self, budget: Budget, *, exact_floats: bool = False) -> None:
        super().__init__(budget)
        self._exact_floats = exact_floats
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
        spelled = lower(term.attribute, operands) if self._exact_floats or term.attribute.semilattice else None
        return self._uninterpreted(term, operands) if spelled is None else spelled
