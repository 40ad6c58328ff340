"""A taint analysis: which inputs of a launch can decide whether an operation runs, and where it accesses memory.

It follows data and control dependences, and is flow-insensitive. So it may name too many inputs, but never too few.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import Flag, auto
from functools import cached_property

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.machine_pointers import parameter_uses
from ptxrw.analysis.pointers import ParameterUses
from ptxrw.analysis.slicing import shaping_terms
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.matrices import MatMul, Redistribute
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.specials import is_steady
from ptxrw.ir.steps import Assign, Async, Copy, Exchange, MbarrierTest, MbarrierUpdate, MemoryStep, MemoryStore, Result
from ptxrw.ir.structure import accesses_in, flattened, terms_in
from ptxrw.ir.symbols import Register, Special, Variable
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.idioms import is_plain_write
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs


class LaunchInput(Flag):
    NONE = 0
    SCALARS = auto()
    CONTENTS = auto()
    GRID = auto()


_ANY_INPUT = ~LaunchInput.NONE
DIVERGENCES = (DefectKind.DIVERGENT_BARRIER, DefectKind.MEMBER_MASK)
_ACCESS_FAULTS = (DefectKind.OUT_OF_BOUNDS, DefectKind.MISALIGNED, DefectKind.WRONG_SPACE, DefectKind.INDEX_OVERFLOW)
_GRID_SPECIALS = ("%ctaid", "%nctaid", "%clusterid", "%nclusterid", "%dynamic_smem_size")


class Influences:
    """Any input may influence an operation of another routine. Without `follows_control`, only data flow counts."""

    def __init__(self, kernel: Routine, *, follows_control: bool = True) -> None:
        self._follows_control = follows_control
        self._flow = ControlFlow(kernel)
        parameters = parameter_uses(kernel)
        self._loaded = {operation: _loaded_by(operation, parameters) for operation in self._flow.operations}
        self._on_registers: dict[Register, LaunchInput] = defaultdict(lambda: LaunchInput.NONE)
        self._on_blocks = dict.fromkeys(self._flow.order, LaunchInput.NONE)
        while self._propagate():
            pass

    def behind(self, defect: Defect) -> LaunchInput:
        """Returns the inputs that may decide whether the defect shows."""
        inputs = LaunchInput.NONE if defect.kind in _ACCESS_FAULTS else self.on_synchronisation
        if defect.kind is DefectKind.UNINITIALISED_READ:
            inputs |= self.on_writes
        racing = [operation for pair in defect.conflicts[:1] for operation in (pair.earlier, pair.later)]
        for operation in racing or defect.operations:
            # A divergence names a write only to show which way the missing threads went.
            marks_a_path = defect.kind in DIVERGENCES and is_plain_write(operation)
            inputs |= self.on_running(operation) if marks_a_path else self.on_place(operation)
        if racing and all(_stores(operation) for operation in racing):
            # Two stores race only if their values differ.
            inputs |= self.on_data(racing[0]) | self.on_data(racing[1])
        return inputs

    def on_running(self, operation: Operation) -> LaunchInput:
        """Returns the inputs that may decide whether the operation runs."""
        if operation not in self._loaded:
            return _ANY_INPUT
        guard = (leaf.attribute for leaf in inputs([operation.condition()]))
        return self._on_symbols(guard) | self._on_blocks[self._flow.block_of(operation)]

    def on_place(self, operation: Operation) -> LaunchInput:
        return self.on_operands(operation) | self.on_running(operation)

    def on_operands(self, operation: Operation) -> LaunchInput:
        """Returns the inputs behind all its sources but the data that it stores or exchanges."""
        if operation not in self._loaded:
            return _ANY_INPUT
        symbols = _placing_symbols(operation)
        if symbols is None:
            symbols = [*operation.sources, *(each for each in operation.symbols() if not isinstance(each, Register))]
        return self._on_symbols(symbols)

    def on_data(self, operation: Operation) -> LaunchInput:
        """Returns the inputs behind every register that the operation reads."""
        if operation not in self._loaded:
            return _ANY_INPUT
        specials = (symbol for symbol in operation.symbols() if isinstance(symbol, Special))
        return self._on_symbols((*operation.reads, *specials))

    @cached_property
    def on_synchronisation(self) -> LaunchInput:
        """The inputs that may decide how the threads synchronise."""
        found = LaunchInput.NONE
        for operation in self._flow.operations:
            if Effect.SYNCHRONISES in operation.effects and Trait.MATRIX_PRODUCT not in operation.traits:
                found |= self.on_place(operation)
        return found

    @cached_property
    def on_writes(self) -> LaunchInput:
        """The inputs that may decide which bytes of memory are written."""
        found = LaunchInput.NONE
        for operation in self._flow.operations:
            if Effect.WRITES_MEMORY in operation.effects:
                found |= _ANY_INPUT if Trait.CALLS in operation.traits else self.on_place(operation)
        return found

    def _propagate(self) -> bool:
        """Makes one pass over the kernel, and returns whether it changed anything."""
        before, dependences = (dict(self._on_registers), dict(self._on_blocks)), self._flow.control_dependences
        for block in self._flow.order:
            for branching in dependences[block] if self._follows_control else ():
                self._on_blocks[block] |= self._on_blocks[branching] | self.on_data(branching.operations[-1])
            for operation in block.operations:
                found = self._on_blocks[block] | self.on_data(operation) | self._loaded[operation]
                for register in operation.writes:
                    self._on_registers[register] |= found
        return before != (self._on_registers, self._on_blocks)

    def _on_symbols(self, symbols: Iterable[object]) -> LaunchInput:
        found = LaunchInput.NONE
        for symbol in symbols:
            if isinstance(symbol, Register):
                found |= self._on_registers[symbol]
            elif isinstance(symbol, Special) and (symbol.name.startswith(_GRID_SPECIALS) or not is_steady(symbol)):
                found |= LaunchInput.GRID
            elif isinstance(symbol, Variable) and symbol.space == "param":
                found |= LaunchInput.SCALARS
        return found


def _stores(operation: Operation) -> bool:
    return any(isinstance(step, MemoryStore) for step in flattened(operation.steps()))


def _loaded_by(operation: Operation, parameters: ParameterUses) -> LaunchInput:
    """Returns the inputs that reach the operation's results other than through its operands."""
    if (fields := parameters.reads.get(operation)) is not None:
        return LaunchInput.NONE if all(each in parameters.pointees for each in fields) else LaunchInput.SCALARS
    if not operation.writes:
        return LaunchInput.NONE
    if (steps := operation.steps()) is None:
        return _ANY_INPUT
    # An mbarrier holds only counts, but any other memory may have been stored from anything.
    is_mbarrier = any(isinstance(step, MbarrierUpdate | MbarrierTest) for step in steps)
    return _ANY_INPUT if Effect.READS_MEMORY in operation.effects and not is_mbarrier else LaunchInput.NONE


def _placing_symbols(operation: Operation) -> list[object] | None:
    """Returns the symbols in its addresses, masks, lanes and counts, or None if any source may matter."""
    terms: list[Term] = []
    exchanged: dict[Term, Term] = {}
    for step in flattened(operation.steps()):
        if isinstance(step, MemoryStep):
            terms += (step.access.address, step.access.when)
        elif isinstance(step, MbarrierUpdate):
            terms += (step.access.address, step.access.when, step.expected_bytes, step.dropped, step.arrivals)
        elif isinstance(step, Exchange):
            terms += (read.lane for read in step.reads)
            terms += () if step.members is None else (step.members,)
            exchanged |= {read.result: read.value for read in step.reads}
        elif isinstance(step, MatMul):
            terms += (term for _, term in terms_in(tuple(step.shared_tiles)))
        elif isinstance(step, Copy):
            terms += (term for access in accesses_in(step) for term in (access.address, access.when))
            terms += shaping_terms(step)
        elif not isinstance(step, Assign | Async | Redistribute):
            return None
    # An address may come from another lane, as in a load of a matrix.
    symbols = [leaf.attribute for leaf in inputs(exchanged.get(leaf, leaf) for leaf in inputs(terms))]
    return symbols if terms and not any(isinstance(symbol, Result) for symbol in symbols) else None
