"""Finds the products and sums that the assembler may fuse into an fma, by following each product to its readers.

ptxas fuses the two when neither names a rounding and the product reaches the sum unchanged but for its sign. It sees
through moves, negations, packs, integer identities, a factor of one and local memory, and it inlines calls. So a
product is followed through all that does not round, and its *residue*, the part that rounding takes from it, goes along
in the same bits. It is not followed through shared or global memory, or to another lane, and neither does ptxas.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definition, Definitions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Access, Assign, Call, MemoryLoad, MemoryStore
from ptxrw.ir.symbols import Register, registers_of
from ptxrw.records import record
from ptxrw.terms.floats.arithmetic import without_payloads
from ptxrw.terms.floats.bits import is_finite
from ptxrw.terms.floats.cores import Arithmetic, Extreme, chooses_nan
from ptxrw.terms.floats.formats import BF16, F16, F32, F64
from ptxrw.terms.floats.fusion import Residue
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term, concat, constant, select, symbol
from ptxrw.terms.walk import Substitution, inputs, subterms

PRODUCTS = Trait.FUSIBLE_PRODUCT | Trait.ENDS_IN_PRODUCT


@record
class ResidueOf:
    """The key of a symbol for the residue that a register holds. It is zero in the bits of any other value."""

    register: Register


class ProductRead(NamedTuple):
    """A read of a register that may hold a product."""

    operation: Operation
    register: Register


def has_trait(routine: Routine, traits: Trait) -> bool:
    return bool(routine.signatures_where(lambda operation: operation.traits & traits))


def assignments_of(operation: Operation) -> list[Assign]:
    return [step for step in operation.steps() or () if isinstance(step, Assign)]


def cores_in(operation: Operation) -> list[Term]:
    """Returns the rounded sums or products that an operation computes, one for each of its lanes."""
    terms = subterms(step.value for step in assignments_of(operation))
    return [term for term in terms if isinstance(term.attribute, Arithmetic)]


def copied_by(definition: Definition[Operation]) -> Term | None:
    """Returns the register or the constant that a definition copies, if it is a move with no guard."""
    if not isinstance(definition, Operation) or definition.guard is not None or Trait.REPACKS not in definition.traits:
        return None
    match definition.steps():
        case (Assign(_, value),) if value.value is not None or isinstance(value.attribute, Register):
            return value
    return None


class ProductFlow:
    """Follows the products of one routine.

    One that is stored to the thread's own memory, passed to a function or returned *escapes*. If one does, here or
    `elsewhere`, then each load of such memory, each result of a call and each parameter may be a product too.
    """

    def __init__(self, definitions: Definitions, *, elsewhere: bool) -> None:
        self.definitions = definitions
        self._routine = definitions.flow.routine
        self._elsewhere = elsewhere
        self._results = frozenset(registers_of(self._routine.results))
        self.reads_of = cache(self._reads_of)
        self.residues_after = cache(self._residues_after)
        self.residues_in = cache(self._residues_in)
        self._onward = cache(self._reads_of_results)

    @cached_property
    def _has_local_memory(self) -> bool:
        """Whether a generic address may be a local one. What `alloca` gives has no variable, but needs a `cvta`."""
        spaces = (*(each.space for each in self._routine.variables), *self._routine.address_conversions.values())
        return not self._routine.is_kernel or "local" in spaces

    @cached_property
    def products(self) -> list[Operation]:
        return self._reachable_where(lambda operation: operation.traits & PRODUCTS)

    @cached_property
    def escaping(self) -> list[Operation]:
        """The products that may escape."""
        return [product for product in self.products if self._escapes(product)]

    @cached_property
    def origins(self) -> list[Definition[Operation]]:
        """The products, and the definitions that may bring back one that has escaped."""
        return [*self.products, *self.bringing_back]

    @cached_property
    def bringing_back(self) -> list[Definition[Operation]]:
        if not (self._elsewhere or self.escaping):
            return []
        loading = self._reachable_where(lambda each: Effect.READS_MEMORY in each.effects or Trait.CALLS in each.traits)
        return [*filter(self._may_bring_back, loading), self.definitions.flow.entry]

    @cached_property
    def open_sums(self) -> dict[Operation, list[Definition[Operation]]]:
        """Maps each sum that may be fused to the origins of the products that reach it."""
        found: dict[Operation, list[Definition[Operation]]] = {}
        for origin in self.origins if has_trait(self._routine, Trait.FUSIBLE_SUM) else ():
            for total in self.sums_of(origin):
                found.setdefault(total, []).append(origin)
        return dict(sorted(found.items(), key=lambda item: item[0].position))

    def sums_of(self, origin: Definition[Operation]) -> set[Operation]:
        return {
            operation
            for operation, register in self.reads_of(origin)
            if Trait.FUSIBLE_SUM in operation.traits
            and any(_mentions(residue, register) for pair in self.residues_in(operation).values() for residue in pair)
        }

    def _escapes(self, product: Operation) -> bool:
        is_returned = not self._results.isdisjoint(product.writes)
        return is_returned or any(self._lets_escape(operation) for operation, _ in self.reads_of(product))

    def _reachable_where(self, test: Callable[[Operation], object]) -> list[Operation]:
        return list(filter(self.definitions.flow.is_reachable, self._routine.operations_where(test)))

    def _reads_of(self, origin: Definition[Operation]) -> frozenset[ProductRead]:
        """Returns the reads that a product may reach from its origin."""
        if isinstance(origin, Operation):
            first = [read for register in origin.writes for read in self._readers(origin, register)]
        else:
            first = [read for register in self.definitions.parameters for read in self._readers(origin, register)]
        return frozenset(reachable(first, self._onward))

    def _readers(self, definition: Definition[Operation], register: Register) -> Iterator[ProductRead]:
        for reader in self.definitions.readers[register]:
            if definition in self.definitions.reaching(reader, register):
                yield ProductRead(reader, register)

    def _reads_of_results(self, read: ProductRead) -> list[ProductRead]:
        residues = self.residues_after(read.operation)
        carrying = (written for written, residue in residues.items() if _mentions(residue, read.register))
        return [onward for written in carrying for onward in self._readers(read.operation, written)]

    def _residues_after(self, operation: Operation) -> dict[Register, Term]:
        """Returns the residue of each register that an operation writes, over those that it reads."""
        if Trait.ENDS_IN_PRODUCT in operation.traits:
            return {register: constant(-1, register.type.width) for register in operation.writes}
        if Trait.STOPS_PRODUCTS in operation.traits:
            return {register: constant(0, register.type.width) for register in operation.writes}
        seen = self._as_the_assembler_sees(operation)
        is_product = Trait.FUSIBLE_PRODUCT in operation.traits
        return {step.register: _residue(seen(step.value), is_product=is_product) for step in assignments_of(operation)}

    def _residues_in(self, total: Operation) -> dict[Term, list[Term]]:
        """Returns the residues of both operands of each core of a sum."""
        return {core: [_residue(operand, is_product=False) for operand in core.operands] for core in cores_in(total)}

    def _as_the_assembler_sees(self, operation: Operation) -> Substitution:
        """Puts constants in place of registers, and one register in place of its copies, so that identities show."""
        registers: dict[object, Term] = {}

        def value_of(leaf: Term) -> Term:
            if not isinstance(register := leaf.attribute, Register):
                return leaf
            definition = self.definitions.before(operation, register)
            while isinstance(definition, Operation) and (source := copied_by(definition)) is not None:
                if source.value is not None:
                    return source
                register = source.attribute
                definition = self.definitions.before(definition, register)
            return registers.setdefault((definition, register), leaf)

        return Substitution(value_of)

    def _is_private(self, access: Access) -> bool:
        if access.space == "param":
            named = {leaf.attribute for leaf in inputs([access.address])}
            return not self._routine.is_kernel or not named.isdisjoint(self._routine.variables)
        return access.space == "local" or (access.space == "generic" and self._has_local_memory)

    def _lets_escape(self, reader: Operation) -> bool:
        if Trait.CALLS in reader.traits:
            return True
        if Effect.WRITES_MEMORY in reader.effects:
            return any(isinstance(step, MemoryStore) and self._is_private(step.access) for step in reader.steps() or ())
        return not self._results.isdisjoint(reader.writes)

    def _may_bring_back(self, operation: Operation) -> bool:
        return any(
            isinstance(step, Call) or (isinstance(step, MemoryLoad) and self._is_private(step.access))
            for step in operation.steps() or ()
        )


def _mentions(residue: Term, register: Register) -> bool:
    return residue.value is None and symbol(ResidueOf(register), register.type.width) in inputs([residue])


def _residue(value: Term, *, is_product: bool) -> Term:
    """Returns the residue of a term over registers. It moves with their bits, and what rounds has none."""
    residues: dict[Term, Term] = {}
    for term in subterms([value]):
        residues[term] = _residue_of_term(term, residues, is_product=is_product)
    return residues[value]


def _residue_of_term(term: Term, residues: dict[Term, Term], *, is_product: bool) -> Term:
    key, operands = term.attribute, [residues[operand] for operand in term.operands]
    none = constant(0, term.width)
    match term.operator:
        case _ if term.width == 1:
            return none
        case Operator.SYMBOL if isinstance(key, Register):
            return symbol(ResidueOf(key), term.width)
        case Operator.EXTRACT:
            return operands[0].bits(key, term.width)
        case Operator.CONCAT:
            return concat(operands)
        case Operator.SELECT:
            return operands[2] if _only_chooses_nan(term) else select(term.operands[0], *operands[1:])
        case Operator.APPLY if is_product and isinstance(key, Arithmetic):
            return Residue(key)(*term.operands)
        case Operator.APPLY if not _may_be_identity(term):
            return none
    for operand in operands:
        none |= operand.resized(term.width)
    return none


def _only_chooses_nan(choice: Term) -> bool:
    formats = [each for each in (F16, BF16, F32, F64) if each.width == choice.width]
    return any(choice is not without_payloads(form, choice) or chooses_nan(form, choice) for form in formats)


def _may_be_identity(application: Term) -> bool:
    if not isinstance(core := application.attribute, Extreme):
        return False
    a, b = application.operands
    return a is b or any(is_finite(core.format, operand).value == 0 for operand in (a, b))
