"""Lets strong loads return stale values, as they may on a GPU and never do where threads are only interleaved.

A load may miss the latest strong writes to its location, unless one of them happens before it, or a `fence.sc` on each
side lies between them. That is the store buffering that breaks Dekker's lock. Once another thread has read a write, all
threads see it, and a thread that reads again gets the new value. So every such run is one that the ISA allows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from ptxrw.ir.steps import Fence, MemoryLoad, Step
from ptxrw.machine.happens_before.clocks import ClockLayer, ScopeLevel
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import WORD, Lanes

_MOST_BUFFERED = 8  # writes to one location; the older ones are visible to all


@record
class _Write:
    """The writes of one instruction to one location."""

    threads: Indices
    time: int
    overwritten: int
    fences_before: int  # how many of the run's fences precede it


@record
class _Fence:
    threads: Indices
    time: int
    scope: ScopeLevel


@dataclass
class _Location:
    size: int
    writes: list[_Write] = field(default_factory=list)
    served: set[int] = field(default_factory=set)  # the threads that have read a stale value since the last write


class StaleLoads(Observer):
    """Watches one run, whose `Settings.stale_loads` is `stale_values`. Only the named regions get stale."""

    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation], names: Collection[str]) -> None:
        self._synchronisation_of, self._names = synchronisation_of, names
        self._locations: dict[tuple[Region, Threads | None], dict[int, _Location]] = defaultdict(dict)
        self._fences: list[_Fence] = []

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, Fence) and step.order == "sc":
            threads = view.lanes + self._synchronisation_of(view.threads).ordering.first
            self._fences.append(_Fence(threads, view.time, ScopeLevel.of(step.scope)))

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.region.name not in self._names:
            return
        locations = self._locations_in(event.region, view.threads)
        before = event.overwritten or (event.read if event.written else ())
        is_buffered = event.access.order != "weak" and len(before) == 1 and event.size <= WORD // 8
        if not (locations or is_buffered):
            return
        threads = event.lanes + self._synchronisation_of(view.threads).ordering.first
        for offset, rows in grouped(event.offsets):
            own = locations.get(offset)
            if own and not event.written and np.isin(threads[rows], own.writes[-1].threads).all():
                continue  # a thread that reads its own write shows it to no other
            for start in range(offset - WORD // 8 + 1, offset + event.size):
                if start in locations and start + locations[start].size > offset:
                    del locations[start]
            # The lanes of an atomic find each other's values, of which only the first was there before.
            olds = np.unique(before[0][rows]) if is_buffered else rows[:0]
            if len(olds) == 1 and (not event.read or (event.written[0][rows] != olds[0]).any()):
                earlier = own.writes[1 - _MOST_BUFFERED :] if own and own.size == event.size else []
                write = _Write(threads[rows], view.time, int(olds[0]), len(self._fences))
                locations[offset] = _Location(event.size, [*earlier, write])

    def stale_values(
        self, view: InstructionView, step: MemoryLoad, region: Region, offsets: Indices
    ) -> tuple[Flags, Lanes]:
        """Says which lanes miss a write, and returns the oldest value that each of those may read."""
        is_stale, values = np.zeros(len(offsets), np.bool_), np.zeros(len(offsets), np.uint64)
        locations = self._locations_in(region, view.threads)
        synchronisation = self._synchronisation_of(view.threads)
        for offset, group in grouped(offsets) if locations else ():
            if (location := locations.get(offset)) and location.size == step.access.size:
                threads = view.lanes + synchronisation.ordering.first
                rows = np.arange(len(offsets))[group]
                rows = rows[np.isin(threads[rows], list(location.served), invert=True)]
                for write in reversed(location.writes):
                    rows = rows[~self._must_see(synchronisation, view.lanes[rows], write)] if len(rows) else rows
                    is_stale[rows], values[rows] = True, write.overwritten
                    location.served.update(threads[rows].tolist())
        return is_stale, values

    def _locations_in(self, region: Region, threads: Threads) -> dict[int, _Location]:
        return self._locations[region, None if region.space == "global" else threads]

    def _must_see(self, synchronisation: Synchronisation, lanes: Indices, write: _Write) -> Flags:
        """A release that a lane has seen counts even if it is not acquired, as it does for `volatile` data."""
        ordering, numbering = synchronisation.ordering, synchronisation.grid.numbering

        def know_any(threads: Indices, time: int) -> Flags:
            times = np.full(len(threads), time)
            return np.asarray(ordering.knows(lanes[:, None], threads, times, layer=ClockLayer.UNSCOPED).any(axis=1))

        readers, sees = lanes + ordering.first, know_any(write.threads, write.time)
        distance = numbering.scope_between(readers, np.full_like(readers, write.threads[0]))
        is_fenced_by_another = np.zeros(len(lanes), np.bool_)
        for fence in self._fences[write.fences_before :]:
            reaches = distance <= fence.scope
            is_fenced_by_another |= reaches & ((len(fence.threads) > 1) | (readers != fence.threads[0]))
            sees |= reaches & is_fenced_by_another & know_any(fence.threads, fence.time)
        return sees
