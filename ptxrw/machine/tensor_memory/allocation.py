"""Hands out the columns of tensor memory, and checks that each block gives all of them back."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.tensor_memory import COLUMNS, TmemAllocate, TmemFree, TmemRelinquish
from ptxrw.machine.context import BatchState, InstructionContext
from ptxrw.machine.domain import Purpose
from ptxrw.machine.faults import Fault, FaultError, FaultKind
from ptxrw.machine.lanes import first, grouped
from ptxrw.machine.memory.regions import Arrangement
from ptxrw.machine.tensor_memory.cells import TensorMemory, blocks_of
from ptxrw.records import record


@record
class _Allocation:
    operation: Operation
    lane: int
    columns: range
    blocks: int


class ColumnAllocator:
    """Each block has a tensor memory to itself, as if it were alone on its SM."""

    def __init__(self, state: BatchState) -> None:
        self.memory = TensorMemory(state)
        self.waiting: list[InstructionContext] = []  # one for each warp
        self._threads = state.threads
        self._from_the_top = state.settings.arrangement is Arrangement.HIGH
        self._history: dict[int, list[_Allocation]] = defaultdict(list)  # by block, with those that have been freed
        self._relinquished: dict[int, Operation] = {}

    def allocate(self, context: InstructionContext, step: TmemAllocate) -> bool:
        """The warps go on when `release` returns them."""
        blocks_of(context, step.blocks)
        self.waiting += (context.narrowed(rows) for _, rows in grouped(self._threads.warp[context.lanes]))
        return False

    def release(self) -> list[InstructionContext]:
        """Gives columns to the waiting warps for which there is room, and returns those."""
        granted = [warp for warp in self.waiting if self._is_granted(warp)]
        self.waiting = [warp for warp in self.waiting if warp not in granted]
        return granted

    def _is_granted(self, warp: InstructionContext) -> bool:
        step, lane = warp.current_step, int(warp.lanes[0])
        assert isinstance(step, TmemAllocate)
        block, count = int(self._threads.block[lane]), int(warp.integers(step.columns, Purpose.COUNT)[0])
        if block in self._relinquished:
            message = f"allocates, although its block has given up that right at line {self._relinquished[block].line}"
            raise warp.fault(FaultKind.TENSOR_MEMORY, 0, message)
        if not 0 < count <= COLUMNS:
            raise warp.fault(FaultKind.TENSOR_MEMORY, 0, f"allocates {count} columns, and there are {COLUMNS}")
        lines = self.memory.allocated_at[block]
        starts = range(0, COLUMNS - count + 1, count)[:: -1 if self._from_the_top else 1]
        if (start := next((start for start in starts if lines[start : start + count].max() <= 0), None)) is None:
            return False
        lines[start : start + count] = warp.operation.line
        self._history[block].append(_Allocation(warp.operation, lane, range(start, start + count), step.blocks))
        warp.give(step.address, np.array([start]))
        warp.note_change()
        return True

    def describe(self, warp: InstructionContext) -> str:
        """Says what the warp is waiting for."""
        held = np.count_nonzero(self.memory.allocated_at[self._threads.block[warp.lanes[0]]] > 0)
        return f"waiting for tensor memory, of whose {COLUMNS} columns the block itself holds {held}"

    def free(self, context: InstructionContext, step: TmemFree) -> bool:
        starts, counts = context.integers(step.address, Purpose.ADDRESS), context.integers(step.columns, Purpose.COUNT)
        for _, (row, *_) in grouped(self._threads.warp[context.lanes]):
            block, start = int(self._threads.block[context.lanes[row]]), int(starts[row])
            columns = range(start, start + int(counts[row]))
            if cause := self._why_not_freed(block, columns):
                raise context.fault(FaultKind.TENSOR_MEMORY, row, f"frees {cause}")
            self.memory.free(context, step, row, columns)
        context.note_change()
        return True

    def _why_not_freed(self, block: int, columns: range) -> str | None:
        latest = next((each for each in reversed(self._history[block]) if columns.start in each.columns), None)
        if latest is None or latest.columns.start != columns.start:
            return f"the address {columns.start:#x}, which no allocation has given"
        if self.memory.allocated_at[block, columns.start] <= 0:
            return self.memory.describe(block, columns.start)
        if columns != latest.columns:
            return f"{len(columns)} columns, but line {latest.operation.line} has allocated {len(latest.columns)} there"
        return None

    def relinquish(self, context: InstructionContext, step: TmemRelinquish) -> bool:
        self._relinquished |= dict.fromkeys(self._threads.block[context.lanes].tolist(), context.operation)
        return True

    def check_at_exit(self) -> None:
        """Raises `FaultError`. All threads have exited."""
        for allocation, message in self._unfinished():
            culprit = self._threads.identify(allocation.lane)
            raise FaultError(Fault(FaultKind.TENSOR_MEMORY, allocation.operation, culprit, message))

    def _unfinished(self) -> Iterator[tuple[_Allocation, str]]:
        for block, allocations in self._history.items():
            peer = block + 1 - 2 * int(self._threads.rank[block * self._threads.per_block] % 2)
            of_peer = [len(each.columns) for each in self._history.get(peer, ())]
            for index, each in enumerate(allocations):
                if each.blocks == 2 and of_peer[index : index + 1] != [len(each.columns)]:
                    yield each, f"allocates {len(each.columns)} columns for a pair, and its peer does not do the same"
            if (is_held := self.memory.allocated_at[block] > 0).any():
                leaked = next(each for each in reversed(allocations) if first(is_held) in each.columns)
                yield leaked, f"allocates {len(leaked.columns)} columns, and its block exits without freeing them"
