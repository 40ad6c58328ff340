"""The reasons for which a GPU may rightly give other bits than the executor."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from ptxrw.ir.effects import FUSIBLE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Sample
from ptxrw.ir.structure import map_terms
from ptxrw.ir.symbols import Special
from ptxrw.machine.code import DecodedOperation
from ptxrw.machine.specials import PLACEMENT
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term
from ptxrw.terms.walk import subterms


class Nondeterminism(StrEnum):
    INEXACT = "its result is not specified to the bit"
    FUSIBLE = "ptxas may fuse a mul and an add that have no rounding modifier"
    FLOAT_ATOMIC = "a sum of floats depends on the order of the atomics"
    ATOMIC_ORDER = "what an atomic returns or leaves depends on the order of the threads"
    CLOCK = "it reads a clock or a counter"
    PLACEMENT = "it reads where the thread runs"


def nondeterminism_in(actions: Iterable[DecodedOperation]) -> dict[Nondeterminism, Operation]:
    """Each with the first operation that gives rise to it. Fusion takes both a product and a sum."""
    caveats: dict[Nondeterminism, Operation] = {}
    unrounded: dict[str, Operation] = {}
    for action in actions:
        operation = action.operation
        for caveat in _caveats(action):
            caveats.setdefault(caveat, operation)
        if operation.traits & FUSIBLE:
            unrounded.setdefault(operation.opcode, operation)
    if "mul" in unrounded and unrounded.keys() & {"add", "sub"}:
        caveats[Nondeterminism.FUSIBLE] = unrounded["mul"]
    return caveats


def _caveats(action: DecodedOperation) -> Iterator[Nondeterminism]:
    roots: list[Term] = []

    def collected(term: Term) -> Term:
        roots.append(term)
        return term

    for step in (*(action.effects or ()), *action.assignments):
        map_terms(step, collected)
        if isinstance(step, Sample):
            yield Nondeterminism.PLACEMENT if step.special.name in PLACEMENT else Nondeterminism.CLOCK
        if isinstance(step, Atomic) and step.operation == "add" and action.operation.spelling.is_float:
            yield Nondeterminism.FLOAT_ATOMIC
        if isinstance(step, Atomic) and (action.assignments or step.operation in ("exch", "cas")):
            yield Nondeterminism.ATOMIC_ORDER
    for term in subterms(roots):
        if term.operator is Operator.APPLY and not term.attribute.exact:
            yield Nondeterminism.INEXACT
        if isinstance(term.attribute, Special) and term.attribute.name in PLACEMENT:
            yield Nondeterminism.PLACEMENT
