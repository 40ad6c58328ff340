"""Stands in for a host that sets a flag which the kernel polls.

The host, or another device, may write global memory while a kernel runs, and `volatile` or the `.sys` scope is how a
kernel waits for that. Such a loop is no deadlock. To check the code after it, the flag is given one value after
another, from among those that the loop compares it with.
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Access, Assign
from ptxrw.ir.symbols import content
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.access import GridMemory
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import WORD
from ptxrw.terms.operators import mask
from ptxrw.terms.walk import subterms

_MOST_STORES = 64
_SEVERAL = -1  # in place of the one thread that stores to a place


@record
class _Poll:
    view: InstructionView
    event: MemoryAccess


class HostFlags(Observer):
    """Watches one run, whose `Settings.host` is `store`."""

    access_price = 0.0

    def __init__(self) -> None:
        self.answered: list[Operation] = []  # the reads that have been given a made-up value
        self.unanswered: Operation | None = None  # a read at which the grid still waits for the host
        self._polls: dict[Threads, dict[Operation, _Poll]] = defaultdict(dict)  # since the grid last stalled
        self._has_stalled = False
        self._stores: dict[Operation, int] = defaultdict(int)  # how many the host has made for each read
        # For each strong write of the kernel: its offsets, and its threads, or `_SEVERAL` for an atomic.
        self._writes: dict[Region, dict[tuple[Operation, int], tuple[Indices, Indices]]] = defaultdict(dict)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        self._polls.pop(threads, None)

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.region.space != "global" or event.access.order == "weak":
            return
        if event.read and _is_system_wide(event.access):
            self._polls[view.threads][view.operation] = _Poll(view, event)
        elif event.written:
            writers = np.full(len(event.lanes), _SEVERAL) if event.read else _numbers(view.threads, event.lanes)
            self._writes[event.region][view.operation, int(view.threads.cluster_numbers[0])] = event.offsets, writers

    def store(self, memory: GridMemory) -> bool:
        """Gives each flag that is being polled its next value, and says whether the grid should run again."""
        polls = [poll for batch in self._polls.values() for poll in batch.values()]
        self._polls.clear()
        if not self._has_stalled:  # one more round shows which of the reads are being repeated
            self._has_stalled = True
            return bool(polls)
        self.unanswered, self._has_stalled = None, False
        for poll in polls:
            operation, event = poll.view.operation, poll.event
            if len(offsets := self._left_to_the_host(poll, polls)) and event.size <= WORD // 8:
                if self._stores[operation] == _MOST_STORES:
                    self.unanswered = operation
                    continue
                values = _candidates(poll)
                value = values[self._stores[operation] % len(values)] & mask(8 * event.size)
                memory.storage(event.region).store(offsets, event.size, np.full(len(offsets), value, np.uint64))
                self._stores[operation] += 1
                self.answered += [] if operation in self.answered else [operation]
                return True
        return False

    def _left_to_the_host(self, poll: _Poll, polls: list[_Poll]) -> Indices:
        """Returns the polled offsets, less those through which the kernel's own threads signal each other."""
        offsets = np.unique(poll.event.offsets)
        alike = (each for each in polls if each.event.region is poll.event.region)
        pollers = np.concatenate([_numbers(each.view.threads, each.event.lanes) for each in alike])
        for written, writers in self._writes[poll.event.region].values():
            offsets = np.setdiff1d(offsets, written[~np.isin(writers, pollers)])
        return offsets


def _is_system_wide(access: Access) -> bool:
    return access.order == "volatile" or access.scope == "sys"


def _numbers(threads: Threads, lanes: Indices) -> Indices:
    """Returns numbers that are unique in the grid."""
    size = threads.per_block * threads.geometry.cluster.volume
    return np.asarray(threads.cluster_numbers[threads.cluster[lanes]] * size + lanes % size)


def _candidates(poll: _Poll) -> list[int]:
    """Returns the operands of the loop's computations on the flag, their neighbours, and some usual values."""
    flow, read = poll.view.flow, poll.view.operation
    loops = flow.loops_around(flow.block_of(read))
    users = Definitions(flow).downstream([read])
    operands: list[int] = []
    for user in flow.operations:
        if user in users and (not loops or flow.block_of(user) in loops[-1].blocks):
            terms = subterms(step.value for step in user.steps() or () if isinstance(step, Assign))
            operands += [term.value for term in terms if term.value is not None]
            operands += [int(poll.view.value(content(register))[0]) for register in user.sources]
    return list(dict.fromkeys([*(value + step for step in (0, 1, -1) for value in operands), 1, 0, -1]))
