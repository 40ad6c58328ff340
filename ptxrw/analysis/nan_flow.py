"""Finds the float results whose NaNs could cancel, because their bits meet in integer arithmetic.

It follows bits through registers by their definitions, and through memory from each store to every load of a state
space that may be the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.dataflow import reachable
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import Assign, Atomic, MemoryLoad, MemoryStore
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.ir.types import TypeKind
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import Term

_OF_MEMORY = Effect.READS_MEMORY | Effect.WRITES_MEMORY
_WRITABLE = frozenset({"global", "shared", "local"})
_PASSED = "param"  # arguments and results count as this state space, even in registers
_NARROWEST_FLOAT = 16


class NanFlow:
    """Follows the bits of the `origins`, which are operations that may give any NaN.

    Unless the routines are all that a kernel reaches, bits that leave them are taken to meet others.
    """

    def __init__(self, routines: Sequence[Routine], origins: Sequence[Operation], *, is_whole: bool) -> None:
        self._all_definitions = [Definitions(ControlFlow(routine)) for routine in routines]
        self._definitions = {each: own for own in self._all_definitions for each in own.flow.operations}
        self._origins: list[Operation | str] = [each for each in origins if each in self._definitions]
        self._has_company = not is_whole and any(
            not own.flow.routine.is_kernel or own.flow.operations_where(_calls) for own in self._all_definitions
        )
        self._carriers: dict[Operation, set[Register]] = defaultdict(set)  # the sources that may hold such bits
        self._feeders: dict[Operation | str, set[Operation | str]] = defaultdict(set)  # a string is a state space

    @cached_property
    def meeting(self) -> set[Operation]:
        """The origins whose bits may meet those of another result, be it one of another lane or iteration."""
        reached = list(reachable(self._origins, self._onward))  # this fills the carriers and the feeders
        places = [each for each in reached if self._is_meeting_place(each)]
        feeders = set(reachable(places, self._feeders.__getitem__))
        return {each for each in self._origins if isinstance(each, Operation) and each in feeders}

    def _onward(self, node: Operation | str) -> Iterator[Operation | str]:
        for successor in self._loads_from(node) if isinstance(node, str) else self._takers(node):
            self._feeders[successor].add(node)
            yield successor

    def _takers(self, operation: Operation) -> Iterator[Operation | str]:
        definitions = self._definitions[operation]
        for register in operation.writes:
            yield from self._taking(definitions.users(operation, register), register)
        if _calls(operation) or not set(definitions.flow.routine.results).isdisjoint(operation.writes):
            yield _PASSED
        elif Effect.WRITES_MEMORY in operation.effects:
            yield from _spaces(operation, MemoryStore)

    def _taking(self, users: Iterable[Operation], register: Register) -> Iterator[Operation]:
        for user in filter(_passes_bits_on, users):
            self._carriers[user].add(register)
            yield user

    def _loads_from(self, space: str) -> Iterator[Operation]:
        """Yields the operations that may take bits from that state space. A kernel's own parameters hold none."""
        for definitions in self._all_definitions:
            routine = definitions.flow.routine
            arguments = set(routine.parameters if routine.is_kernel else ())
            for operation in definitions.flow.operations_where(lambda each: Effect.READS_MEMORY in each.effects):
                if _calls(operation):
                    yield from [operation] if space == _PASSED and set(operation.writes) - {CARRY} else ()
                elif space in _spaces(operation, MemoryLoad) and arguments.isdisjoint(operation.symbols()):
                    yield operation
            for register in definitions.parameters if space == _PASSED else ():
                yield from self._taking(definitions.readers[register], register)

    def _is_meeting_place(self, node: Operation | str) -> bool:
        if isinstance(node, str):
            return self._has_company
        if _calls(node):
            return False
        if _OF_MEMORY in node.effects:  # an atomic combines its operand with what is there
            return node in self._carriers and not _reads_floats(node)
        moves_data = node.loads_its_results or node.effects & (Effect.WRITES_MEMORY | Effect.EXCHANGES)
        is_arithmetic = Trait.REPACKS not in node.traits and not moves_data
        return is_arithmetic and len(self._carriers[node]) > 1 and not self._packs(node)

    def _packs(self, operation: Operation) -> bool:
        """Whether it only joins two halves, of which one has been shifted out of the other's way."""
        writers = (self._definitions[operation].sole_writer(operation, each) for each in self._carriers[operation])
        joins = any(each.operator in (Operator.OR, Operator.ADD) for each in _results(operation))
        return joins and any(writer and _clears_low_half(writer) for writer in writers)


def _calls(operation: Operation) -> bool:
    return Trait.CALLS in operation.traits


def _reads_floats(operation: Operation) -> bool:
    return any(each.kind is TypeKind.FLOAT for each in operation.types[-1:])


def _passes_bits_on(user: Operation) -> bool:
    """Whether a NaN's payload may show in what it gives. Float arithmetic treats all NaNs alike."""
    if user.effects & _OF_MEMORY:
        return Effect.WRITES_MEMORY in user.effects
    return Trait.REPACKS in user.traits or not (_reads_floats(user) or Trait.MATRIX_PRODUCT in user.traits)


def _spaces(operation: Operation, kind: type[MemoryLoad | MemoryStore]) -> set[str]:
    """Returns the state spaces that it may access in that way. Only loads that can see the kernel's stores count."""
    steps = operation.steps() or ()
    accesses = [step.access for step in steps if isinstance(step, kind | Atomic)]
    if not accesses:  # a copy, or an opaque operation
        return set(_WRITABLE)
    spaces = {access.space for access in accesses if access.is_coherent}
    return {*spaces, *_WRITABLE} if "generic" in spaces else {*spaces}


def _results(operation: Operation) -> Iterator[Term]:
    return (step.value for step in operation.steps() or () if isinstance(step, Assign))


def _clears_low_half(operation: Operation) -> bool:
    return any(
        each.width > _NARROWEST_FLOAT and each.bits(0, _NARROWEST_FLOAT).value == 0 for each in _results(operation)
    )
