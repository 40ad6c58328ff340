"""Who last wrote each byte of global memory, and what was read."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import ThreadId, Threads
from ptxrw.records import record
from ptxrw.sanitizer.execution import Cell


@record
class Writer:
    operation: Operation
    thread: ThreadId
    time: int  # counts the run's stores
    is_atomic: bool


@record
class _Accesses:
    operation: Operation
    threads: Threads
    lanes: Indices
    offsets: Indices
    size: int
    time: int
    is_atomic: bool


class Traffic(Observer):
    def __init__(self) -> None:
        self.has_atomics = False  # in global memory
        self._stores: dict[str, list[_Accesses]] = defaultdict(list)
        self._loads: dict[str, list[_Accesses]] = defaultdict(list)
        self._time = 0

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        if touch.region.space != "global":
            return
        self._time += 1
        is_atomic = isinstance(touch.step, Atomic)
        self.has_atomics |= is_atomic
        accesses = _Accesses(
            view.operation, view.threads, touch.lanes, touch.offsets, touch.size, self._time, is_atomic
        )
        if touch.written:
            self._stores[touch.region.name].append(accesses)
        if touch.read:
            self._loads[touch.region.name].append(accesses)

    def writer_of(self, cell: Cell) -> Writer | None:
        end = cell.offset + cell.output.type.size
        for stores in reversed(self._stores[cell.output.name]):
            rows = np.flatnonzero((stores.offsets < end) & (stores.offsets + stores.size > cell.offset))
            if len(rows):
                thread = stores.threads.identify(int(stores.lanes[rows[-1]]))
                return Writer(stores.operation, thread, stores.time, stores.is_atomic)
        return None

    def written(self, name: str, element_size: int) -> Indices:
        """The indices of the elements."""
        return _covered([(each.offsets, each.size) for each in self._stores[name]], element_size)

    def read(self, name: str, element_size: int, thread: ThreadId | None = None) -> Indices:
        """The indices of the elements that this thread has read, or that any has."""
        spans = [
            (each.offsets if thread is None else each.offsets[each.lanes == lane_of(each.threads, thread)], each.size)
            for each in self._loads[name]
        ]
        return _covered(spans, element_size)


def lane_of(threads: Threads, thread: ThreadId) -> int:
    """-1 if it is in another batch."""
    blocks = np.flatnonzero((np.array(thread.block) == threads.block_places.T).all(axis=1))
    shape, (x, y, z) = threads.geometry.launch.block, thread.thread
    return int(blocks[0]) * threads.per_block + x + shape.x * (y + shape.y * z) if len(blocks) else -1


def _covered(spans: list[tuple[Indices, int]], element_size: int) -> Indices:
    parts = [(offsets[:, None] + np.arange(0, size, element_size)).ravel() // element_size for offsets, size in spans]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *parts]))
