"""The reasons for which a GPU may rightly give other bits than the executor."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from ptxrw.ir.effects import FUSIBLE, Trait
from ptxrw.ir.matrices import MatMul
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Sample, TensorCopy
from ptxrw.ir.structure import flattened, terms_in
from ptxrw.ir.symbols import Special
from ptxrw.ir.tensor_memory import ProductKind, TmemMatMul
from ptxrw.ir.types import TypeKind
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.specials import PLACEMENT
from ptxrw.terms.dot_products import DotProduct
from ptxrw.terms.operators import Operator
from ptxrw.terms.walk import subterms


class Nondeterminism(StrEnum):
    INEXACT = "its result is not specified to the bit"
    FUSIBLE = "ptxas may fuse a mul and an add that have no rounding modifier"
    FLOAT_ATOMIC = "a sum of floats depends on the order of the atomics"
    ATOMIC_ORDER = "what an atomic returns or leaves depends on the order of the threads"
    CLOCK = "it reads a clock or a counter"
    PLACEMENT = "it reads where the thread runs"


def nondeterminism_in(reached: Iterable[DecodedOperation]) -> dict[Nondeterminism, Operation]:
    """Maps each source of nondeterminism to the first operation that has it. Fusion takes a product and a sum."""
    found: dict[Nondeterminism, Operation] = {}
    fusible: dict[Trait, Operation] = {}
    for decoded in reached:
        operation = decoded.operation
        for source in _sources(decoded):
            found.setdefault(source, operation)
        fusible.setdefault(operation.traits & FUSIBLE, operation)
    if Trait.FUSIBLE_PRODUCT in fusible and Trait.FUSIBLE_SUM in fusible:
        found[Nondeterminism.FUSIBLE] = fusible[Trait.FUSIBLE_PRODUCT]
    return found


def _sources(decoded: DecodedOperation) -> Iterator[Nondeterminism]:
    steps = (*flattened(decoded.effects), *decoded.assignments)
    for step in steps:
        if isinstance(step, Sample):
            yield Nondeterminism.PLACEMENT if step.special.name in PLACEMENT else Nondeterminism.CLOCK
        if isinstance(step, MatMul) and isinstance(step.dot, DotProduct):
            yield Nondeterminism.INEXACT
        if isinstance(step, TmemMatMul) and step.kind is not ProductKind.I8:
            yield Nondeterminism.INEXACT
        if isinstance(step, Atomic) and step.operation == "add" and decoded.operation.types[0].kind is TypeKind.FLOAT:
            yield Nondeterminism.FLOAT_ATOMIC
        if isinstance(step, TensorCopy) and step.reduction in ("add", "inc", "dec"):  # only its map has the type
            yield Nondeterminism.FLOAT_ATOMIC if step.reduction == "add" else Nondeterminism.ATOMIC_ORDER
        if isinstance(step, Atomic) and (decoded.assignments or step.operation in ("exch", "cas")):
            yield Nondeterminism.ATOMIC_ORDER
    for term in subterms(term for _, term in terms_in(steps)):
        if term.operator is Operator.APPLY and not term.attribute.exact:
            yield Nondeterminism.INEXACT
        if isinstance(term.attribute, Special) and term.attribute.name in PLACEMENT:
            yield Nondeterminism.PLACEMENT
