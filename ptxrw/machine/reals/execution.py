"""The executor's grid and batches, with the two things that the domain adds: if-conversion and superwords."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ptxrw.ir.program import Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.batch import Batch
from ptxrw.machine.context import BatchState, InstructionContext
from ptxrw.machine.decoding import DecodedRoutine
from ptxrw.machine.grid import Grid
from ptxrw.machine.reals.branches import IfConversion
from ptxrw.machine.reals.domain import RealDomain
from ptxrw.machine.reals.superwords import SuperwordRun, end_of_run
from ptxrw.machine.reals.values import as_pieces
from ptxrw.machine.runtime import Runtime
from ptxrw.machine.settings import Settings
from ptxrw.terms.term import TRUE
from ptxrw.undecided import UndecidedError

_MOST_PACKED_LANES = 2048  # with more, an instruction's fixed cost hardly counts
_SHORTEST_RUN = 4  # operations

_Runs: TypeAlias = dict[tuple[DecodedRoutine, int, bool], SuperwordRun | None]


class RealGrid(Grid):
    def __init__(
        self, program: Program, kernel: Routine, launch: Launch, settings: Settings, domain: RealDomain
    ) -> None:
        super().__init__(program, kernel, launch, settings, domain)
        self._domain = domain
        self._runs: _Runs = {}
        self._most_cluster_atoms = 0.0

    def new_batch(self, state: BatchState) -> Batch:
        complexity = self._domain.algebra.complexity
        self._most_cluster_atoms = max(self._most_cluster_atoms, complexity.cluster_atoms)
        complexity.cluster_atoms = 0
        return _RealBatch(state, self.kernel, self.decoded_routine, self.runtime, self._domain, self._runs)

    def run(self) -> None:
        super().run()
        if self._domain.has_conditional_loads and self.rereads:
            raise UndecidedError("a load that depends on a condition on data may race with a store")
        if not self.rereads:  # so a result depends on the atoms of one cluster
            complexity = self._domain.algebra.complexity
            complexity.atoms = max(self._most_cluster_atoms, complexity.cluster_atoms)

    @property
    def rereads(self) -> bool:
        """Whether the run may have read global memory that it has written."""
        extents = (extent for region, extent in self.memory.extents.items() if region.space == "global")
        return self._domain.has_atomics or any(extent.read and extent.written for extent in extents)


class _RealBatch(Batch):
    def __init__(
        self,
        state: BatchState,
        kernel: Routine,
        decode: Callable[[Routine], DecodedRoutine],
        runtime: Runtime,
        domain: RealDomain,
        runs: _Runs,
    ) -> None:
        super().__init__(state, kernel, decode, runtime)
        self._domain, self._runs = domain, runs
        self._most_packed_lanes = 0 if state.settings.observers else _MOST_PACKED_LANES  # packs reorder accesses
        self._cluster_size = state.threads.count // (int(state.threads.cluster.max()) + 1)

    def issue(self, context: InstructionContext) -> None:
        domain, guard, lanes = self._domain, context.decoded.guard, len(context.lanes)
        domain.reals.line = context.decoded.line
        domain.algebra.complexity.cluster_share = min(self._cluster_size / lanes, 1)
        if guard is not TRUE and as_pieces(context.value(guard)).numbers() is None:
            self.go_to(context, IfConversion(self, domain, context).run())
        elif guard is not TRUE or lanes > self._most_packed_lanes or not self._has_run_packed(context):
            super().issue(context)

    def _has_run_packed(self, context: InstructionContext) -> bool:
        code, start = context.frame.code, context.operation.position
        for has_stores in (True, False):  # stores make a run longer, but may keep it from running
            if (run := self._run_at(code, start, has_stores=has_stores)) and run.is_worthwhile and run.run(context):
                self.scheduler.move(context.frame, run.end - 1, run.end, context.lanes)
                return True
        return False

    def _run_at(self, code: DecodedRoutine, start: int, *, has_stores: bool) -> SuperwordRun | None:
        if (code, start, has_stores) not in self._runs:
            end = end_of_run(code, start, has_stores=has_stores)
            self._runs |= {(code, position, has_stores): None for position in range(start, max(end, start + 1))}
            if end - start >= _SHORTEST_RUN:
                self._runs[code, start, has_stores] = SuperwordRun(self._domain, code, start, end)
        return self._runs[code, start, has_stores]
