"""The rule `undefined-accumulator`."""

from collections.abc import Iterator

from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definedness import undefined_when
from ptxrw.analysis.values import LoopPhi, Values
from ptxrw.findings import Category, Severity
from ptxrw.ir.effects import Effect
from ptxrw.ir.symbols import Register
from ptxrw.isa.matching import registers_in
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Subject, rule
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import TRUE, Term
from ptxrw.terms.walk import Substitution, inputs

from ._async_work import multiplies
from ._undefined import accumulates, taint


@rule("undefined-accumulator", Category.HAZARD)
def undefined_accumulator(subject: Subject) -> Iterator[Diagnosis]:
    """A matrix product adds to an accumulator that was never written, and the sum is stored.

        .reg .f32 %f<4>;                // needs zeroing, or a scale-d of 0 in the first product
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %rd1, %rd2, 1, 1, 1, 0, 0;

    The registers hold what an earlier kernel left, which is often zero, so tests may pass. It is a warning when, the
    first time that an `mma`, a `wmma.mma` or a `wgmma` runs, no path has written the register and scale-d is true.
    """
    products = subject.routine.operations_where(_is_product)
    if not products or not subject.flow.is_reducible:
        return
    reported: set[Register] = set()
    for product in filter(subject.shared(taint).operations.__contains__, products):
        for addend, result in _accumulators(product):
            is_suspect = addend in subject.shared(taint).registers and addend not in reported
            if is_suspect and _adds_undefined(subject.values, product, addend) and _is_stored(subject, result):
                message = f"this adds to the accumulator {addend}, which has not been written, and the sum is stored."
                yield Diagnosis(Severity.WARNING, product, message)
                reported.update(each for each, _ in _accumulators(product))


def _is_product(operation: PtxOperation) -> bool:
    is_synchronous = operation.opcode == "mma" or (operation.opcode == "wmma" and "mma" in operation.spelling)
    return multiplies(operation) or (is_synchronous and operation.is_known)


def _accumulators(product: PtxOperation) -> list[tuple[Register, Register]]:
    """Pairs each register that is added with the one that gets the sum. There are none if their types differ."""
    addends, results = (registers_in([product.operands[index]]) for index in (0 if multiplies(product) else 3, 0))
    return list(zip(addends, results, strict=True)) if len(addends) == len(results) else []


def _adds_undefined(values: Values[PtxOperation], product: PtxOperation, addend: Register) -> bool:
    """Whether that is so in the first iteration of each loop around the product, and no loop can skip it then."""
    headers = {loop.header for loop in values.flow.loops_around(values.flow.block_of(product))}

    def is_carried(leaf: Term) -> bool:
        return isinstance(leaf.attribute, LoopPhi) and leaf.attribute.header in headers

    def on_entry(leaf: Term) -> Term:
        return at_first(values.entering(leaf.attribute)) if is_carried(leaf) else leaf

    at_first: Substitution = Substitution(on_entry)
    if undefined_when(at_first(values.before(product, addend))) is not TRUE:
        return False
    conjuncts = reachable([values.runs(product)], lambda term: term.operands if term.operator is Operator.AND else ())
    tests = (term for term in conjuncts if term.operator is not Operator.AND and any(map(is_carried, inputs([term]))))
    return all(at_first(test) is TRUE for test in (*tests, accumulates(values, product)))


def _is_stored(subject: Subject, result: Register) -> bool:
    readers = subject.definitions.readers

    def derived(register: Register) -> Iterator[Register]:
        for reader in readers[register]:
            pairs = _accumulators(reader) if _is_product(reader) else []
            yield from [total for addend, total in pairs if addend is register] or reader.writes

    users = (reader for register in reachable([result], derived) for reader in readers[register])
    return any(Effect.WRITES_MEMORY in user.effects for user in users)
