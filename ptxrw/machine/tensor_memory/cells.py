"""The storage of tensor memory, and the check that each access lies in allocated columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ptxrw.ir.spaces import ADDRESS_WIDTH
from ptxrw.ir.steps import Access, Step
from ptxrw.ir.tensor_memory import COLUMNS, LANE_STRIDE, LANES
from ptxrw.machine.context import BatchState, InstructionContext
from ptxrw.machine.domain import Storage
from ptxrw.machine.faults import FaultKind
from ptxrw.machine.lanes import Flags, Indices, first
from ptxrw.machine.memory.access import ResolvedAccess
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.transfers import account_for
from ptxrw.terms.evaluation import Lanes
from ptxrw.terms.term import constant

CELL_SIZE = 4
_COLUMN_SIZE = LANES * CELL_SIZE  # a column's cells are neighbours in storage, so an allocation is one run of bytes
_REGION = Region("tensor memory", "tensor", 0, COLUMNS * _COLUMN_SIZE)
_ACCESS = Access("tensor", constant(0, ADDRESS_WIDTH), 0, CELL_SIZE)
_FREED = 0xFEEEFEEE  # what observers see a free write. It is no likely result, so it conflicts with any store


class Cells(NamedTuple):
    """Some cells of tensor memory. The arrays broadcast against each other."""

    rows: Indices  # of the context, for the threads that access them
    blocks: Indices  # of the batch
    addresses: Indices
    byte: Indices | int = 0  # at which the access starts within its cell

    def flat(self) -> list[Indices]:
        return [each.ravel() for each in np.broadcast_arrays(*self)]

    def where(self, chosen: Flags) -> "Cells":
        return Cells(*(each[chosen.ravel()] for each in self.flat()))


class TensorMemory:
    """The tensor memory of the blocks of a batch."""

    def __init__(self, state: BatchState) -> None:
        self._domain, self._blocks = state.domain, state.threads.block_count

    @cached_property
    def allocated_at(self) -> Indices:
        """For each block and column: the line that has allocated it, minus the line that has freed it, or else zero."""
        return np.zeros((self._blocks, COLUMNS), np.int64)

    @cached_property
    def _is_used(self) -> Flags:
        return np.zeros((self._blocks, COLUMNS), np.bool_)

    @cached_property
    def _storage(self) -> Storage:
        return self._new_storage()

    def _new_storage(self) -> Storage:
        return self._domain.storage(_REGION, _REGION.size * self._blocks)

    def read(self, context: InstructionContext, step: Step, cells: Cells, size: int = CELL_SIZE) -> Lanes:
        """Returns values in the shape of the cells."""
        readers, target = self._resolved(context, cells, "reads")
        values = self._storage.load(target.offsets, size)
        account_for(readers, step, _ACCESS, size, target, read=[values])
        return values.reshape(np.broadcast(*cells).shape)

    def write(
        self, context: InstructionContext, step: Step, cells: Cells, values: Lanes, size: int = CELL_SIZE
    ) -> None:
        writers, target = self._resolved(context, cells, "writes")
        values = np.broadcast_to(values, np.broadcast(*cells).shape).ravel()
        self._storage.store(target.offsets, size, values)
        context.note_change()
        account_for(writers, step, _ACCESS, size, target, written=[values])

    def free(self, context: InstructionContext, step: Step, row: int, columns: range) -> None:
        """Makes the columns undefined again. Observers see a write to those in use, which nothing may race with."""
        block, span = context.threads.block[context.lanes[row]], slice(columns.start, columns.stop)
        if len(used := np.flatnonzero(self._is_used[block, span]) + columns.start):
            cells = Cells(np.array(row), block, used[:, None] + np.arange(LANES) * LANE_STRIDE)
            writers, target = self._resolved(context, cells, "frees")
            self._storage.store(target.offsets, CELL_SIZE, self._new_storage().load(target.offsets, CELL_SIZE))
            marks = context.domain.of_numbers(np.full(len(target.offsets), _FREED, np.uint64), 8 * CELL_SIZE)
            account_for(writers, step, _ACCESS, CELL_SIZE, target, written=[marks])
        self.allocated_at[block, span], self._is_used[block, span] = -context.operation.line, False

    def _resolved(
        self, context: InstructionContext, cells: Cells, verb: str
    ) -> tuple[InstructionContext, ResolvedAccess]:
        rows, blocks, addresses, byte = cells.flat()
        lanes, columns = np.divmod(addresses, LANE_STRIDE)
        if (is_outside := (lanes >= LANES) | (columns >= COLUMNS)).any():
            stray = first(is_outside)
            message = f"{verb} lane {lanes[stray]}, column {columns[stray]}, and there are {LANES} by {COLUMNS}"
            raise context.fault(FaultKind.TENSOR_MEMORY, rows[stray], message)
        places = blocks * COLUMNS + columns
        if (is_missing := self.allocated_at.take(places) <= 0).any():
            stray = first(is_missing)
            is_own = blocks[stray] == context.threads.block[context.lanes[rows[stray]]]
            column = self.describe(int(blocks[stray]), int(columns[stray]), "" if is_own else " of its peer")
            raise context.fault(FaultKind.TENSOR_MEMORY, rows[stray], f"{verb} {column}")
        self._is_used.put(places, True)
        offsets = places * _COLUMN_SIZE + lanes * CELL_SIZE + byte
        return context.narrowed(rows), ResolvedAccess(_REGION, self._storage, None, offsets, range(_REGION.size))

    def describe(self, block: int, column: int, owner: str = "") -> str:
        """Words a column that is not allocated."""
        line = -self.allocated_at[block, column]
        return f"column {column}{owner}, which " + (f"was freed at line {line}" if line else "is not allocated")


def cell_name(offset: int) -> str:
    """Words the cell at an offset in the storage."""
    column, within = divmod(offset % _REGION.size, _COLUMN_SIZE)
    return f"lane {within // CELL_SIZE}, column {column} of tensor memory"


def blocks_of(context: InstructionContext, count: int) -> Indices:
    """Returns a row for each lane: its own block, or both blocks of its pair."""
    threads = context.threads
    blocks, ranks = threads.block[context.lanes], threads.rank[context.lanes]
    if count == 1:
        return blocks[:, None]
    if (is_alone := ranks | 1 >= threads.geometry.cluster.volume).any():
        message = "works on a pair of blocks, and its block has no peer in the cluster"
        raise context.fault(FaultKind.TENSOR_MEMORY, first(is_alone), message)
    return np.asarray((blocks - ranks % 2)[:, None] + np.arange(2))
