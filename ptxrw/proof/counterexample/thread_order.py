"""Finds the elements that the order of the threads cannot change. A few schedules try only a few orders.

This is a taint analysis: through registers by their definitions, and through memory by the regions that one run uses.
"""

from collections import defaultdict
from functools import cache, cached_property

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, MbarrierTest, MemoryStep, Step
from ptxrw.machine.happens_before.messages import FlagReads
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import ThreadId
from ptxrw.sanitizer.execution import Cell, KernelRuns, needs_convergence, region_of
from ptxrw.terms.walk import inputs


class _RegionUses(Observer):
    """Records where each operation reads and writes, and where it matters which thread wins an `exch` or a `cas`."""

    def __init__(self) -> None:
        self.readers: dict[str, set[Operation]] = defaultdict(set)
        self.written: dict[Operation, dict[str, list[Indices]]] = defaultdict(dict)  # the offsets of the bytes
        self.strong_writers: set[Operation] = set()
        self.contending: set[Operation] = set()
        self._reads = FlagReads()
        self._ends_a_loop = cache(_ends_a_loop)
        self._first: dict[tuple[Region, int], tuple[ThreadId, int, Operation]] = {}  # exchange at each address

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if access.read:
            self.readers[access.region.name].add(view.operation)
        if access.written:
            offsets = np.add.outer(access.offsets, np.arange(access.size)).ravel()
            self.written[view.operation].setdefault(access.region.name, []).append(offsets)
            if access.access.order != "weak":
                self.strong_writers.add(view.operation)
        if _is_exchange(access.step) and view.operation not in self.contending:
            self._find_rivals(view, access)

    def _find_rivals(self, view: InstructionView, access: MemoryAccess) -> None:
        """Two threads contend for an address unless they exchange one value and ignore what they get."""
        assert isinstance(access.step, Atomic)
        is_swap, is_retried = access.step.operation == "cas", self._is_retried(view)
        if is_swap and is_retried:
            return
        always_matters = is_swap or (not is_retried and self._reads.heeds(view.flow, view.operation))
        columns = (each.tolist() for each in (access.lanes, access.offsets, *access.written))
        for lane, offset, value in zip(*columns, strict=True):
            thread = view.threads.identify(lane)
            rival, offered, other = self._first.setdefault((access.region, offset), (thread, value, view.operation))
            if rival != thread and (always_matters or value != offered):
                self.contending |= {view.operation, other}
                return

    def _is_retried(self, view: InstructionView) -> bool:
        """Whether the exchange, or a call that has led to it, is repeated until it succeeds, so that all get a turn."""
        caller = view.caller
        return self._ends_a_loop(view.flow, view.operation) or (caller is not None and self._is_retried(caller))


class OrderTaint:
    """Says which cells of one side the order of its threads leaves alone."""

    def __init__(self, runs: KernelRuns) -> None:
        self._runs = runs

    def survives_any_winner(self, cell: Cell) -> bool:
        """Whether no winner of an exchange can change the cell."""
        return self._spares(cell, self._after_exchanges)

    def survives_any_order(self, cell: Cell) -> bool:
        """Whether no order of the strong accesses can change the cell."""
        return self._spares(cell, self._after_strong_writes)

    @cached_property
    def _uses(self) -> _RegionUses:
        self._runs.run(uses := _RegionUses())
        return uses

    @cached_property
    def _after_exchanges(self) -> set[Operation] | None:
        has_exchanges = any(_is_exchange(step) for each in self._runs.reached for step in each.effects or ())
        return self._affected_by(self._uses.contending) if has_exchanges else set()

    @cached_property
    def _after_strong_writes(self) -> set[Operation] | None:
        reached = self._runs.reached
        has_tests = any(isinstance(step, MbarrierTest) for each in reached for step in each.effects or ())
        return (
            None if has_tests or any(map(needs_convergence, reached)) else self._affected_by(self._uses.strong_writers)
        )

    def _affected_by(self, writers: set[Operation]) -> set[Operation] | None:
        """Returns the operations whose values may depend on those of the writers, or None if all may."""
        kernel, uses = self._runs.kernel, self._uses
        definitions, affected, stores = Definitions(ControlFlow(kernel)), set[Operation](), set(writers)
        while not stores <= affected:
            affected |= stores
            readers = {reader for store in stores for name in uses.written[store] for reader in uses.readers[name]}
            if not readers.issubset(kernel.operations):
                return None
            reached = readers | definitions.downstream(readers)
            # The address of a load may be affected, and then so is its result.
            while loads := {each for each in reached - readers if Effect.READS_MEMORY in each.effects}:
                readers |= loads
                reached |= definitions.downstream(loads)
            stores = {each for each in reached if Effect.WRITES_MEMORY in each.effects}
            if any(Effect.CONTROL in each.effects for each in reached) or not all(map(uses.written.get, stores)):
                return None
            affected |= reached - stores
        return affected

    def _spares(self, cell: Cell, affected: set[Operation] | None) -> bool:
        if not affected:
            return affected is not None
        name = region_of(self._runs.plain.grid, cell.output).name
        own = np.arange(cell.output.type.size) + cell.offset
        stores = {each: offsets for each in affected if (offsets := self._uses.written[each].get(name))}
        registers = {register for each in affected for register in each.writes}
        return not any(
            not registers.isdisjoint(_placing_symbols(store)) or np.isin(own, np.concatenate(offsets)).any()
            for store, offsets in stores.items()
        )


def _placing_symbols(store: Operation) -> list[object]:
    """Returns what decides whether the operation writes, and where."""
    accesses = [step.access for step in store.steps() or () if isinstance(step, MemoryStep)]
    terms = [store.condition(), *(term for access in accesses for term in (access.address, access.when))]
    return [leaf.attribute for leaf in inputs(terms)] if accesses else list(store.reads)


def _ends_a_loop(flow: ControlFlow, operation: Operation) -> bool:
    """Whether its result decides when the loop around it ends. That of a call is loaded by what follows it."""
    count = 2 if Trait.CALLS in operation.traits else 1
    users = Definitions(flow).downstream(flow.routine.operations[operation.position :][:count])
    loops = flow.loops_around(flow.block_of(operation))[-1:]
    exits = (each for loop in loops for each in loop.blocks if not loop.blocks.issuperset(flow.graph[each]))
    return any(each.operations[-1] in users for each in exits)


def _is_exchange(step: Step) -> bool:
    return isinstance(step, Atomic) and step.operation in ("exch", "cas")
