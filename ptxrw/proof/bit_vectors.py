"""Lowers terms to Z3's bit-vectors."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import z3

from ptxrw.deadline import NEVER, Deadline
from ptxrw.proof.smt import Expression
from ptxrw.terms.functions import Function
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms

# Spells a function out for the operands and the width of its result, or leaves it uninterpreted with None.
Interpretation: TypeAlias = Callable[[Function, Sequence[Expression], int], Expression | None]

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


class BitVectorLowering:
    """Each lowering has a Z3 context of its own, so threads share none and no query sways the next."""

    def __init__(self, interpretation: Interpretation | None = None, deadline: Deadline = NEVER) -> None:
        self.context = z3.Context()
        self.side_conditions: list[Expression] = []
        self._interpretation = interpretation
        self._deadline = deadline
        self._lowered: dict[Term, Expression] = {}
        self._declarations: dict[tuple[Function, tuple[int, ...]], Expression] = {}
        self._true, self._false = z3.BitVecVal(1, 1, self.context), z3.BitVecVal(0, 1, self.context)

    def __call__(self, root: Term) -> Expression:
        lowered = self._lowered
        for term in subterms([root], known=lowered):
            self._deadline.check()
            lowered[term] = self._expression(term, [lowered[operand] for operand in term.operands])
        return lowered[root]

    def holds(self, condition: Term) -> Expression:
        return self(condition) == self._true

    def _expression(self, term: Term, operands: list[Expression]) -> Expression:
        match term.operator:
            case Operator.CONSTANT:
                return z3.BitVecVal(term.attribute, term.width, self.context)
            case Operator.SYMBOL | Operator.UNDEFINED:
                return z3.BitVec(f"input{len(self._lowered)}", term.width, self.context)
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
        function: Function = term.attribute
        if self._interpretation and (spelled := self._interpretation(function, operands, term.width)) is not None:
            return spelled
        signature = function, tuple(part.width for part in (*term.operands, term))
        if signature not in self._declarations:
            sorts = [z3.BitVecSort(width, self.context) for width in signature[1]]
            self._declarations[signature] = z3.Function(f"function{len(self._declarations)}", *sorts)
        declaration = self._declarations[signature]
        result = declaration(*operands)
        if function.commutative:
            self.side_conditions.append(result == declaration(operands[1], operands[0], *operands[2:]))
        return result
