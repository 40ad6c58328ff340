"""The past accesses of one batch, and which of them a new one conflicts with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Copy
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import MemoryAccess
from ptxrw.machine.ordering.synchronisation import Synchronisation
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.sanitizer.shadow import LANE, OPERATION, SLOTS, STAMP, LoggedStore, Shadow
from ptxrw.terms.evaluation import Lanes

_CONFLICTING = {"read": ("write", "update"), "update": ("write", "read"), "write": ("write", "update", "read")}
_MOST_CELLS = 1 << 20  # of one region; its past is then forgotten, which can only hide a race
_MOST_LOOKUPS = 32


@record
class Accesses:
    """One touch, cell by cell."""

    shadow: Shadow
    kind: str
    cells: Indices
    records: Indices
    values: Lanes

    def where(self, holds: Flags) -> Accesses:
        return replace(self, cells=self.cells[holds], records=self.records[holds], values=self.values[holds])

    @property
    def changes(self) -> Flags:
        return np.asarray(~self.shadow.has_value[self.cells] | (self.shadow.values[self.cells] != self.values))

    @property
    def replicates(self) -> Flags:
        """Of stores that change nothing: whether more than one thread has then stored the value."""
        last = self.shadow.records_of("write")[self.cells, 0]
        by_another = (last[:, STAMP] != 0) & (last[:, LANE] != self.records[:, LANE])
        return np.asarray(self.shadow.is_replicated[self.cells] | by_another)

    def disturbing(self, kind: str) -> Accesses:
        """Those that can conflict with that kind. Where one thread stores a value twice, that is chance."""
        if self.kind != "write":
            return self
        return self.where(self.changes if kind == "write" else self.changes | ~self.replicates)


class AccessHistory:
    """The state of one batch."""

    def __init__(self, threads: Threads) -> None:
        self.synchronisation = Synchronisation(threads)
        self._threads = threads
        self._visits: dict[tuple[Operation, int], Indices] = {}  # when each lane last used another block's memory
        self._shadows: dict[Region, Shadow] = {}
        self._last_loads: dict[Operation, tuple[Indices, Indices]] = {}  # from global memory: offsets and records
        self.storers: dict[Operation, Flags] = defaultdict(lambda: np.zeros(threads.count, np.bool_))

    def accesses(self, touch: MemoryAccess, kind: str, number: int) -> Accesses:
        region = touch.region
        if region not in self._shadows or self._shadows[region].count > _MOST_CELLS:
            self._shadows[region] = Shadow(
                region.stride * (self._threads.block_count if region.space == "shared" else 1)
            )
        shadow = self._shadows[region]
        cells = shadow.cells(touch.offsets, touch.size)
        records = np.empty((len(cells), 3), np.int64)
        records[:, LANE] = lanes = touch.lanes.repeat(touch.size // shadow.width)
        records[:, OPERATION], records[:, STAMP] = number, self.synchronisation.ordering.now
        if isinstance(touch.step, Copy):
            records[:, STAMP] = -self.synchronisation.copies.tickets(lanes, writing=kind == "write")
        return Accesses(shadow, kind, cells, records, shadow.split(touch.written or touch.read, touch.size))

    def _is_ordered(self, earlier: Indices, lanes: Indices) -> Flags:
        stamps = earlier[:, STAMP]
        ordered = self.synchronisation.ordering.knows(lanes, earlier[:, LANE], stamps)
        if (copied := stamps < 0).any():
            copies = self.synchronisation.copies
            ordered[copied] = copies.are_over_for(lanes[copied], earlier[copied, LANE], -stamps[copied])
        return ordered

    def conflicts(self, whole: Accesses) -> Iterator[tuple[Indices, Indices, Indices]]:
        """The earlier records, the later ones, and their cells."""
        shadow = whole.shadow
        if whole.kind == "write":
            yield from _collisions(whole)
        for kind in _CONFLICTING[whole.kind]:
            if kind in shadow.records:
                accesses = whole.disturbing(kind)
                earlier = shadow.records[kind][accesses.cells].reshape(-1, 3)
                unordered = np.flatnonzero(~self._is_ordered(earlier, accesses.records[:, LANE].repeat(SLOTS)))
                rows = unordered // SLOTS
                if len(rows) and (kind, accesses.kind) == ("write", "read"):
                    is_real = ~self._has_seen_a_replica(shadow, accesses.cells[rows], accesses.records[rows, LANE])
                    unordered, rows = unordered[is_real], rows[is_real]
                if len(rows):
                    yield earlier[unordered], accesses.records[rows], accesses.cells[rows]

    def _has_seen_a_replica(self, shadow: Shadow, cells: Indices, readers: Indices) -> Flags:
        """Where many threads store one value, a reader need only come after any of them. In doubt, it does."""
        seen = shadow.is_replicated[cells]
        logged = seen & (shadow.changed_at[cells] >= (shadow.stores[0].time if shadow.stores else np.inf))
        candidates = np.flatnonzero(logged)
        for row in candidates[:: len(candidates) // _MOST_LOOKUPS + 1]:
            stores = [store for store in shadow.stores if store.time >= shadow.changed_at[cells[row]]]
            writes = np.concatenate([store.records[store.cells == cells[row]] for store in stores])
            seen[row] = self._is_ordered(writes, readers[row].repeat(len(writes))).any()
        return seen

    def record(self, accesses: Accesses, region: Region) -> None:
        shadow, cells = accesses.shadow, accesses.cells
        if accesses.kind == "write":
            self._record_values(accesses)
        elif accesses.kind == "update":
            shadow.has_value[cells] = False
        elif region.space == "global":  # shared memory holds junk until it is written
            unknown = ~shadow.has_value[cells]
            shadow.values[cells[unknown]], shadow.has_value[cells] = accesses.values[unknown], True
        table = shadow.records_of(accesses.kind)
        for slot, order in enumerate((slice(None, None, -1), slice(None))):
            displaced = table[cells, slot]
            is_kept = ~self._is_ordered(displaced, accesses.records[:, LANE])
            table[cells[is_kept], slot + SLOTS // 2] = displaced[is_kept]
            table[cells[order], slot] = accesses.records[order]

    def record_lanes(self, operation: Operation, touch: MemoryAccess, accesses: Accesses) -> None:
        """The shadow keeps only a few of the lanes that access a cell."""
        if touch.written:
            self.storers[operation][touch.lanes] = True
        elif touch.region.space == "global":
            self._last_loads[operation] = (accesses.shadow.offsets[accesses.cells], accesses.records)

    def unordered_readers(self, load: Operation, offsets: Indices, writers: Indices) -> Indices:
        """The lanes for which the load last read one of the offsets, unknown to the lane that now writes there."""
        read, records = self._last_loads[load]
        order = np.argsort(offsets)
        rows = order[np.searchsorted(offsets, read, sorter=order).clip(max=len(offsets) - 1)]
        return np.asarray(records[(offsets[rows] == read) & ~self._is_ordered(records, writers[rows]), LANE])

    def record_visits(self, operation: Operation, touch: MemoryAccess) -> None:
        if touch.region.space != "shared" or self._threads.block_count == 1 or isinstance(touch.step, Copy):
            return
        hosts = touch.offsets // touch.region.stride
        is_remote = hosts != self._threads.block[touch.lanes]
        for host in np.unique(hosts[is_remote]).tolist():
            times = self._visits.setdefault((operation, host), np.zeros(self._threads.count, np.int64))
            times[touch.lanes[is_remote & (hosts == host)]] = self.synchronisation.ordering.now

    def visits_to_departed_blocks(self) -> Iterator[tuple[Operation, int, int]]:
        """At the end: accesses that no thread of the owning block had waited for, each with a lane and that block."""
        ordering, met_at = self.synchronisation.ordering, self.synchronisation.met_at["cluster"]
        for (operation, host), times in self._visits.items():
            owners = np.flatnonzero(self._threads.block == host)
            late = np.flatnonzero(times > met_at[owners].max())
            if (unknown := ~ordering.knows(owners[:, None], late, times[late]).any(axis=0)).any():
                yield operation, int(late[unknown][0]), host

    def _record_values(self, accesses: Accesses) -> None:
        shadow, now = accesses.shadow, self.synchronisation.ordering.now
        changed = accesses.cells[accesses.changes]
        shadow.is_replicated[accesses.cells] = accesses.replicates
        for records in shadow.records.values():
            records[changed] = 0
        distinct, counts = np.unique(changed, return_counts=True)
        shadow.is_replicated[distinct], shadow.changed_at[distinct] = counts > 1, now
        shadow.values[accesses.cells], shadow.has_value[accesses.cells] = accesses.values, True
        shadow.stores.append(LoggedStore(now, accesses.cells, accesses.records))


def _collisions(stores: Accesses) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Lanes of one instruction that store different values to one cell."""
    order = np.argsort(stores.cells, kind="stable")
    before, after = order[:-1], order[1:]
    differ = (stores.cells[before] == stores.cells[after]) & (stores.values[before] != stores.values[after])
    if differ.any():
        yield stores.records[before[differ]], stores.records[after[differ]], stores.cells[after[differ]]
