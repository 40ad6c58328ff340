"""Stands in for the stored values in a run without data, where the race detector asks only whether two are equal."""

from collections.abc import Collection

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.machine.lanes import Indices
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.threads import Threads
from ptxrw.terms.evaluation import Lanes

_COUNT_BITS = 40
_FIRST_NUMBER = 1 << 62  # above what is left of a number when its cell is split


class StoreNumbers:
    """Two stores get one number only if their values are equal for all data.

    That is known of the `replicated` stores: the threads of a cluster that run one for the n-th time, on one address,
    store one value.
    """

    def __init__(self, replicated: Collection[Operation]) -> None:
        self._firsts = {each: _FIRST_NUMBER + (index << _COUNT_BITS) for index, each in enumerate(replicated)}
        self._next = _FIRST_NUMBER + (len(replicated) << _COUNT_BITS)
        self._numbers: dict[tuple[Threads, Operation], Indices] = {}  # each lane's last

    def __call__(self, view: InstructionView, event: MemoryAccess) -> Lanes:
        """Returns a number for each lane of a store."""
        if (first := self._firsts.get(view.operation)) is None:
            self._next += len(event.lanes)
            return np.arange(self._next - len(event.lanes), self._next, dtype=np.uint64)
        numbers = self._numbers.setdefault((view.threads, view.operation), np.full(view.threads.count, first))
        numbers[event.lanes] += 1
        return numbers[event.lanes].view(np.uint64)
