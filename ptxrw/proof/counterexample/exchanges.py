"""Finds the outputs that may depend on which thread wins an atomic exchange. A few schedules try only a few winners.

This is a taint analysis: through registers by their definitions, and through memory by the regions that one run uses.
"""

from collections import defaultdict
from functools import cached_property

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Step
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.sanitizer.execution import Cell, KernelRuns, region_of


class _RegionUses(Observer):
    """Records the regions that each operation uses, and those in which threads exchange unlike values at once."""

    def __init__(self) -> None:
        self.readers: dict[str, set[Operation]] = defaultdict(set)
        self.written: dict[Operation, set[str]] = defaultdict(set)
        self.contended: set[str] = set()

    def accessed(self, view: InstructionView, access: MemoryAccess) -> None:
        if access.read:
            self.readers[access.region.name].add(view.operation)
        if access.written:
            self.written[view.operation].add(access.region.name)
        if _is_exchange(access.step):
            order = np.argsort(access.offsets)
            offsets, values = access.offsets[order], np.broadcast_to(access.written[0], order.shape)[order]
            if ((offsets[1:] == offsets[:-1]) & (values[1:] != values[:-1])).any():
                self.contended.add(access.region.name)


class ExchangeWinners:
    """Says which cells of one side no winner of an exchange can change."""

    def __init__(self, runs: KernelRuns) -> None:
        self._runs = runs

    def leave_alone(self, cell: Cell) -> bool:
        return self._tainted is not None and region_of(self._runs.plain.grid, cell.output).name not in self._tainted

    @cached_property
    def _tainted(self) -> set[str] | None:
        """The names of the regions that may depend on a winner, or None if all may."""
        runs = self._runs
        if not any(_is_exchange(step) for each in runs.reached for step in each.effects or ()):
            return set()
        runs.run(uses := _RegionUses())
        definitions, tainted, new = Definitions(ControlFlow(runs.kernel)), set[str](), uses.contended
        while new:
            tainted |= new
            readers = {reader for name in new for reader in uses.readers[name]}
            if not readers.issubset(runs.kernel.operations):
                return None
            affected = readers | definitions.downstream(readers)
            stores = [each for each in affected if Effect.WRITES_MEMORY in each.effects]
            if any(Effect.CONTROL in each.effects for each in affected) or not all(map(uses.written.get, stores)):
                return None
            new = {name for store in stores for name in uses.written[store]} - tainted
        return tainted


def _is_exchange(step: Step) -> bool:
    return isinstance(step, Atomic) and step.operation == "exch"
