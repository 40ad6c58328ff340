"""Happens-before between the threads of a batch, by vector clocks.

Time is the count of instructions issued. A thread's *knowledge* says, for every other thread, up to which time that
one's accesses are ordered before its own. Threads that have synchronised know the same, and share one row of a pool.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.records import record
from ptxrw.undecided import UndecidedError

VectorClock: TypeAlias = NDArray[np.int32]

# The layers of knowledge: plain order, and order by way of a proxy fence that covers each state space.
_PLAIN = 0
PROXY_LAYERS = {"shared": 1, "global": 2}
_LAYERS = 3
_MOST_THREADS = 1 << 14
_MOST_SIGNALS = 512


@record
class Marks:
    """A moment in the life of each thread: the row of what it knew, and the time. Row 0 is empty."""

    rows: Indices
    times: Indices


class HappensBefore:
    def __init__(self, thread_count: int) -> None:
        if thread_count > _MOST_THREADS:
            raise UndecidedError(f"races are not looked for among more than {_MOST_THREADS} threads")
        self.now = 1
        self._thread_count = self._columns = thread_count
        self._pool: VectorClock = np.zeros((8, _LAYERS, thread_count + _MOST_SIGNALS), np.int32)
        self._free = list(range(len(self._pool) - 1, 0, -1))
        self._all_marks: list[Marks] = []
        self._proxy_fences = np.zeros((_LAYERS, thread_count), np.int64)  # when each thread last ran one
        self.present = self.new_marks()

    def new_marks(self) -> Marks:
        self._all_marks.append(Marks(*np.zeros((2, self._thread_count), np.int64)))
        return self._all_marks[-1]

    def new_signal(self) -> int:
        """A column for something other than a thread that can be known to have happened."""
        if self._columns == self._pool.shape[-1]:
            raise UndecidedError(f"races are not looked for among more than {_MOST_SIGNALS} mbarriers")
        self._columns += 1
        return self._columns - 1

    def knows(self, lanes: Indices, others: Indices, times: Indices) -> Flags:
        """Whether what the others did at those times is ordered before the lanes' present."""
        known: Flags = (lanes == others) | (self._pool[self.present.rows[lanes], _PLAIN, others] >= times)
        return known

    def knows_across_proxies(self, lanes: Indices, others: Indices, times: Indices, space: str) -> Flags:
        layer = PROXY_LAYERS[space]
        by_own_fence = (lanes == others) & (self._proxy_fences[layer, lanes] >= times)
        known: Flags = by_own_fence | (self._pool[self.present.rows[lanes], layer, others] >= times)
        return known

    def mark(self, marks: Marks, lanes: Indices, source: Marks | None = None) -> None:
        """Records the present moment, or else the one in `source`."""
        marks.rows[lanes] = (source or self.present).rows[lanes]
        marks.times[lanes] = self.now if source is None else source.times[lanes]

    def nothing(self) -> VectorClock:
        return np.zeros(self._pool.shape[1:], np.int32)

    def of_signal(self, column: int) -> VectorClock:
        knowledge = self.nothing()
        knowledge[_PLAIN, column] = self.now
        return knowledge

    def released_by(self, lanes: Indices, marks: Marks | None = None) -> VectorClock:
        """All that the lanes had done and known at their marks, or have now."""
        knowledge: VectorClock = self._pool[np.unique((marks or self.present).rows[lanes])].max(axis=0)
        times = np.minimum(self._proxy_fences[:, lanes], self.now if marks is None else marks.times[lanes])
        times[_PLAIN] = self.now if marks is None else marks.times[lanes]
        knowledge[:, lanes] = np.maximum(knowledge[:, lanes], times)
        return knowledge

    def learn(self, lanes: Indices, knowledge: VectorClock, marks: Marks | None = None) -> None:
        rows = (marks or self.present).rows
        for row, members in grouped(rows[lanes]):
            rows[lanes[members]] = self._row_for(np.maximum(self._pool[row], knowledge))

    def catch_up(self, lanes: Indices, marks: Marks) -> None:
        """The lanes learn what their marks hold."""
        for row, members in grouped(marks.rows[lanes]):
            if row:
                self.learn(lanes[members], self._pool[row].copy())

    def fence_proxies(self, lanes: Indices, space: str) -> None:
        layer = PROXY_LAYERS[space]
        self._proxy_fences[layer, lanes] = self.now
        for row, members in grouped(self.present.rows[lanes]):
            knowledge = self._pool[row].copy()
            knowledge[layer] = knowledge[_PLAIN]
            self.present.rows[lanes[members]] = self._row_for(knowledge)

    def _row_for(self, knowledge: VectorClock) -> int:
        if not self._free:
            self._collect()
        row = self._free.pop()
        self._pool[row] = knowledge
        return row

    def _collect(self) -> None:
        used = np.unique(np.concatenate([[0], *(marks.rows for marks in self._all_marks)]))
        if 2 * len(used) > len(self._pool):
            self._pool = np.concatenate([self._pool, np.zeros_like(self._pool)])
        self._free = np.setdiff1d(np.arange(len(self._pool)), used)[::-1].tolist()
