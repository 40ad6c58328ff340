"""A kernel under a launch, cut down to its slice."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ptxrw.analysis.slicing import AccessSlice, spins_until_done, subject_of
from ptxrw.dimensions import Dimensions
from ptxrw.ir import steps
from ptxrw.ir.program import Operation
from ptxrw.ir.specials import Varies, entry_of
from ptxrw.ir.structure import accesses_in
from ptxrw.ir.symbols import Special
from ptxrw.machine.context import BatchState, Frame, Registers
from ptxrw.machine.grid import Grid
from ptxrw.machine.happens_before.messages import FlagReads
from ptxrw.machine.lanes import Indices, broadcast
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.specials import steady_value
from ptxrw.machine.symmetry.values import GridValue
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.term import TRUE, Term
from ptxrw.undecided import UndecidedError


@record
class SlicedOperation:
    """What the slice keeps of an operation."""

    operation: Operation
    successor: int  # the position of the lanes that it does not divert
    guard: Term = TRUE
    effects: tuple[steps.Step, ...] = ()
    assignments: tuple[steps.Assign, ...] = ()
    requirements: tuple[steps.Require, ...] = ()  # other than those that the check of each access covers


class SlicedKernel:
    """All that the groups have in common. Lanes stop at the `watched` operations too, though nothing is run.

    In a walk that is `for_proof`, the reads of every region must move as one, and no undefined bits enter the slice.
    """

    def __init__(
        self, grid: Grid, access_slice: AccessSlice, watched: Collection[Operation], *, for_proof: bool = False
    ) -> None:
        self.for_proof = for_proof
        self.code = grid.decoded_routine(grid.kernel)
        self.threads = Threads(grid.geometry, np.zeros(1, np.int64))
        self.state = BatchState(grid.program, grid.settings, grid.memory, self.threads)
        self.flag_reads = FlagReads()
        self.spins = cache(partial(spins_until_done, flow=self.code.flow))
        self.written: set[Region] = set()
        self.passed_over: set[Region] = set()  # they were read while they were not known to be written
        self.consulted: set[Region] = set()  # their contents have entered the slice
        self.access_slice, self._watched = access_slice, watched
        self._frame = Frame(self.code, Registers(grid.domain, self.threads.count), self.threads.count)
        self._sliced: dict[int, SlicedOperation | None] = {}
        self._next_kept: dict[int, int] = {}

    @property
    def lacks_reads(self) -> bool:
        """Whether the walk must be made again, as it has passed over reads of a region that is written."""
        return bool(self.written & self.passed_over)

    def at(self, position: int) -> SlicedOperation | None:
        """Returns None for an operation that may be skipped."""
        if position not in self._sliced:
            operation = self.code.routine.operations[position]
            if operation in self.access_slice.operations:
                self._sliced[position] = self._cut(operation)
            elif operation.targets or operation in self._watched:
                self._sliced[position] = SlicedOperation(operation, self.access_slice.successor(operation))
            else:
                self._sliced[position] = None
        return self._sliced[position]

    def next_kept(self, position: int) -> int:
        """Returns the first position after this one at which something is run, or at which other lanes may join."""
        if position not in self._next_kept:
            block, onwards = self.code.flow.block_at(position), position + 1
            while onwards < block.start + len(block.operations) and self.at(onwards) is None:
                onwards += 1
            self._next_kept[position] = onwards
        return self._next_kept[position]

    def _cut(self, operation: Operation) -> SlicedOperation:
        decoded = self.code.decoded_at(operation.position)
        if decoded.effects is None:
            raise UndecidedError("the operation is opaque", operation.line)
        checked = [access for step in decoded.effects for access in accesses_in(step)]
        kept = operation.writes if operation in self.access_slice.conditions else self.access_slice.registers
        return SlicedOperation(
            operation,
            operation.position + 1,
            decoded.guard,
            decoded.effects,
            tuple(each for each in decoded.assignments if each.register in kept),
            tuple(each for each in decoded.requirements if each.access not in checked and subject_of(each) is not TRUE),
        )

    def fixed_value(self, term: Term, clusters: Indices) -> GridValue:
        """Returns the value of a special register or of an address."""
        lanes, key = self.state.fixed_value(term, self._frame), term.attribute
        if not (isinstance(key, Special) and entry_of(key).varies in (Varies.BY_CLUSTER, Varies.BY_BLOCK)):
            return GridValue(term.width, lanes)
        geometry = self.threads.geometry
        leaders = Threads(replace(geometry, launch=replace(geometry.launch, block=Dimensions(1))), clusters)
        places = steady_value(key.name, leaders)
        assert places is not None
        places = broadcast(places, leaders.count)[:: geometry.cluster.volume].view(np.uint64)
        return GridValue.shifted(term.width, lanes - lanes[0] + places[0], places - places[0])
