"""What the rules about undefined registers share: a quick test that needs no solver, and the fix."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definedness import Taint, taint_of
from ptxrw.analysis.values import LoopPhi, OperationResult, Values
from ptxrw.ir.effects import Effect
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.isa.operands import Negated, atoms
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Remedy, Subject
from ptxrw.syntax import tree
from ptxrw.syntax.edits import insert_after
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, TRUE, Term, constant
from ptxrw.terms.walk import rebuilt, subterms

from ._async_work import multiplies


def taint(subject: Subject) -> Taint[PtxOperation]:
    return taint_of(subject.definitions)


def accumulates(values: Values[PtxOperation], product: PtxOperation) -> Term:
    """Returns the condition under which a product adds to its accumulator."""
    match product.operands[5 if "sp" in product.spelling else 3] if multiplies(product) else None:
        case None:
            return TRUE
        case tree.Integer(value):
            return constant(value != 0, 1)
        case Register() as flag:
            return values.before(product, flag)
        case Negated(Register() as flag):
            return ~values.before(product, flag)
    return FALSE


def zeroing_remedies(subject: Subject, registers: Iterable[Register], *, safe: bool) -> tuple[Remedy, ...]:
    """Zeroes the registers at their declarations. Doing so at a load would lose an earlier iteration's value."""
    declared = sorted(set(registers) - {CARRY}, key=lambda register: register.index)
    anchors = subject.shared(_ends_of_declarations)
    edits = tuple(
        insert_after(subject.source, anchors[declaration.start], _zero(register))
        for register in declared
        if (declaration := subject.routine.declarations[register.index]) and declaration.start in anchors
    )
    names = ", ".join(register.name for register in declared)
    return (Remedy(f"set {names} to zero at the start", edits, safe),) if edits else ()


def _zero(register: Register) -> str:
    width = register.type.width
    if width == 8:
        return f"cvt.u8.u16 {register.name}, 0;"  # there is no mov.b8
    if width == 128:
        return f"mov.b128 {register.name}, {{0, 0}};"
    return f"mov.{'pred' if width == 1 else f'b{width}'} {register.name}, 0;"


def _ends_of_declarations(subject: Subject) -> dict[int, tree.Declaration]:
    """Maps the offset of each declaration to the last of the consecutive declarations around it."""
    ends = {}
    for scope in _scopes(subject.routine.function.body):
        last = None
        for statement in reversed(scope.statements):
            last = (last or statement) if isinstance(statement, tree.Declaration) else None
            if last is not None:
                ends[statement.start] = last
    return ends


def _scopes(statement: tree.Statement | None) -> Iterator[tree.Scope]:
    if isinstance(statement, tree.Scope):
        yield statement
        for inner in statement.statements:
            yield from _scopes(inner)


# A conjunction of conditions. A term has undefined bits only where one of its cases holds, and with no case never.
_Case: TypeAlias = frozenset[Term]

_ALWAYS: frozenset[_Case] = frozenset({frozenset()})
_NEVER: frozenset[_Case] = frozenset()
_MOST_CASES = 48


def _implied(condition: Term) -> _Case:
    """Returns the condition with all its conjuncts."""
    return frozenset(reachable([condition], _conjuncts)) - {TRUE}


def _conjuncts(term: Term) -> Iterable[Term]:
    if term.operator is Operator.AND:
        return term.operands
    return [~operand for operand in (~term).operands] if (~term).operator is Operator.OR else ()


def simplified_under(value: Term, condition: Term) -> Term:
    """Returns the value without the selects that the condition's conjuncts decide."""
    known, forms = _implied(condition), dict[Term, Term]()
    for term in subterms([value]):
        operands = [forms[operand] for operand in term.operands]
        if term.operator is Operator.SELECT and not known.isdisjoint([term.operands[0], ~term.operands[0]]):
            forms[term] = operands[1 if term.operands[0] in known else 2]
        else:
            forms[term] = rebuilt(term, operands)
    return forms[value]


class GuardedDefinedness:
    """Tests whether guards mask the registers that were never written, in the first iteration of each loop."""

    def __init__(self, values: Values, taint: Taint[PtxOperation]) -> None:
        self._values = values
        self._taint = taint
        self._cases: dict[Term, frozenset[_Case]] = {}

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

    def _cases_of(self, root: Term) -> frozenset[_Case]:
        for term in subterms([root], known=self._cases):
            self._cases[term] = self._of_operation(term) if term.operands else self._of_input(term)
        return self._cases[root]

    def _of_input(self, leaf: Term) -> frozenset[_Case]:
        key = leaf.attribute
        if isinstance(key, LoopPhi):
            return self._on_entry(key)
        exchanged = isinstance(key, OperationResult) and Effect.EXCHANGES in key.operation.effects
        is_source = key.operation in self._taint.operations if exchanged else leaf.operator is Operator.UNDEFINED
        return _ALWAYS if is_source else _NEVER

    def _on_entry(self, phi: LoopPhi) -> frozenset[_Case]:
        if phi.register not in self._taint.registers:
            return _NEVER
        entering = self._values.entering(phi)
        if any(isinstance(term.attribute, LoopPhi) for term in subterms([entering], known=self._cases)):
            return _ALWAYS  # rather than recurse once for each loop on the way
        return self._cases_of(entering)

    def _of_operation(self, term: Term) -> frozenset[_Case]:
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


def _under(condition: Term, cases: Iterable[_Case]) -> set[_Case]:
    """Adds the condition to each case, and drops the cases that contradict it."""
    cases = list(cases)
    added = _implied(condition) if cases else frozenset()
    return {case | added for case in cases if not any(~known in added for known in case)}
