"""Definedness that understands predicates: a quick test, without a solver, that guards keep undefined bits in."""

from collections.abc import Iterable
from typing import TypeAlias

from ptxrw.analysis.definedness import Taint
from ptxrw.analysis.values import LoopPhi, OperationResult, Values
from ptxrw.ir.effects import Effect
from ptxrw.ir.symbols import Register
from ptxrw.isa.operands import atoms
from ptxrw.isa.program import PtxOperation
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import rebuilt, subterms

# Conditions that all hold. A term shows undefined bits only where one of its cases does; with no case it never does.
Case: TypeAlias = frozenset[Term]

_ALWAYS: frozenset[Case] = frozenset({frozenset()})
_NEVER: frozenset[Case] = frozenset()
_MOST_CASES = 48


def _implied(condition: Term) -> Case:
    """The condition and all that plainly follows from it."""
    found, pending = set(), [condition]
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            if term.operator is Operator.AND:
                pending += term.operands
            elif (~term).operator is Operator.OR:
                pending += (~operand for operand in (~term).operands)
    return frozenset(found - {TRUE})


def chosen_where(value: Term, condition: Term) -> Term:
    """The value without the choices that the condition plainly settles."""
    known, forms = _implied(condition), dict[Term, Term]()
    for term in subterms([value]):
        operands = [forms[operand] for operand in term.operands]
        if term.operator is Operator.SELECT and not known.isdisjoint([term.operands[0], ~term.operands[0]]):
            forms[term] = operands[1 if term.operands[0] in known else 2]
        else:
            forms[term] = rebuilt(term, operands)
    return forms[value]


class Exposure:
    """Speaks of registers that were never written, up to the first iteration of each loop."""

    def __init__(self, values: Values, taint: Taint) -> None:
        self._values = values
        self._taint = taint
        self._cases: dict[Term, frozenset[Case]] = {}

    def may_be_undefined(self, operation: PtxOperation, registers: Iterable[Register]) -> bool:
        """Whether the operation's guard, or where that holds one of the registers, may show undefined bits."""
        values = self._values
        tainted = self._taint.registers.intersection([*registers, *atoms(operation.guard)])
        if not tainted:
            return False
        guard = values.guard(operation)
        read = [case for register in tainted for case in self._cases_of(values.before(operation, register))]
        cases = [*self._cases_of(guard), *_under(guard, read)]
        return bool(cases and _under(values.reaches(values.flow.block_of(operation)), cases))

    def _cases_of(self, root: Term) -> frozenset[Case]:
        for term in subterms([root], known=self._cases):
            self._cases[term] = self._of_operation(term) if term.operands else self._of_input(term)
        return self._cases[root]

    def _of_input(self, leaf: Term) -> frozenset[Case]:
        key = leaf.attribute
        if isinstance(key, LoopPhi):
            return self._on_entry(key)
        exchanged = isinstance(key, OperationResult) and Effect.EXCHANGES in key.operation.effects
        is_source = key.operation in self._taint.operations if exchanged else leaf.operator is Operator.UNDEFINED
        return _ALWAYS if is_source else _NEVER

    def _on_entry(self, carried: LoopPhi) -> frozenset[Case]:
        if carried.register not in self._taint.registers:
            return _NEVER
        entering = self._values.entering(carried)
        if any(isinstance(term.attribute, LoopPhi) for term in subterms([entering], known=self._cases)):
            return _ALWAYS  # rather than recurse once for each loop on the way
        return self._cases_of(entering)

    def _of_operation(self, term: Term) -> frozenset[Case]:
        operands = [self._cases[operand] for operand in term.operands]
        if not any(operands):
            return _NEVER
        if term.operator is Operator.SELECT:
            condition = term.operands[0]
            cases = {*operands[0], *_under(condition, operands[1]), *_under(~condition, operands[2])}
        elif term.width == 1 and term.operator in (Operator.AND, Operator.OR) and not all(operands):
            defined = term.operands[1] if operands[0] else term.operands[0]
            cases = _under(defined if term.operator is Operator.AND else ~defined, operands[0] or operands[1])
        else:
            exposed = set(filter(None, operands))
            if len(exposed) == 1:
                return exposed.pop()  # shared, not copied: most terms just pass the bits on
            cases = set().union(*exposed)
        return frozenset(cases if len(cases) <= _MOST_CASES else [frozenset.intersection(*cases)])


def _under(condition: Term, cases: Iterable[Case]) -> set[Case]:
    """The cases that can hold with the condition, and with it added."""
    cases = list(cases)
    added = _implied(condition) if cases else frozenset()
    return {case | added for case in cases if not any(~known in added for known in case)}
