"""The past accesses of a run, and the search among them for those that conflict with a new one and are unordered.

Most reads of shared memory are never looked at cell by cell. A barrier for whole blocks *settles* all that they have
done to it, so a read of bytes with no write since then conflicts with nothing. Nor is it recorded until a write comes
near it, and if the next such barrier comes first, it never is.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic
from ptxrw.machine.happens_before.clocks import ClockLayer, Snapshots
from ptxrw.machine.happens_before.messages import coherence_order
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Flags, Indices, run_starts
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import MemoryAccess
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.sanitizer.shadow_memory import (
    ACCESSOR,
    DISPLACED_HIGHEST,
    DISPLACED_LOWEST,
    FOREIGN,
    HIGHEST,
    LOWEST,
    STAMP,
    THREAD,
    LoggedStore,
    Records,
    RecordTable,
    ShadowMemory,
    overlap,
)
from ptxrw.terms.evaluation import Lanes

_CONFLICTING = {"read": ("write", "update"), "update": ("write", "read"), "write": ("write", "update", "read")}
_MOST_CELLS = 1 << 21  # of one region of global memory
_MOST_LOOKUPS = 32
_MOST_DEFERRED = 1 << 22  # lanes, over the reads of one region
_MANY_BYTES = 1 << 15  # of reads, before which a region is not taken for read-only
_ROWS_WORK, _ROW_WORK = 150, 0.06  # of checking or recording an access, and of each of its cells
_FEW_ROWS = 256
_NO_VALUES = np.zeros(1, np.uint64)
# Each slot, that for the records which it loses, and the order of the rows that leaves the right lane in it.
_LANE_SLOTS = ((LOWEST, DISPLACED_LOWEST, slice(None, None, -1)), (HIGHEST, DISPLACED_HIGHEST, slice(None)))


@dataclass(eq=False)
class CellAccesses:
    """The accesses of one instruction, with a row for each cell that a lane covers."""

    shadow: ShadowMemory
    kind: str
    cells: Indices
    lanes: Indices
    records: Records
    values: Lanes  # none are kept for reads of shared memory
    span: range
    settled: int  # the time up to which earlier accesses to the region happen before these

    def where(self, rows: Flags | Indices) -> CellAccesses:
        if rows.dtype == np.bool_ and np.count_nonzero(rows) == len(rows):
            return self
        kept = rows.nonzero()[0] if rows.dtype == np.bool_ else rows.astype(np.int64, copy=False)
        cells, lanes, records = self.cells[kept], self.lanes[kept], _rows_of(self.records, kept)
        values = self.values if self.values is _NO_VALUES else self.values[kept]
        return CellAccesses(self.shadow, self.kind, cells, lanes, records, values, self.span, self.settled)

    @cached_property
    def collides(self) -> bool:
        """Whether two lanes meet in a cell."""
        return self.shadow.has_repeats(self.cells)

    @cached_property
    def changes(self) -> Flags:
        """Which stores change their cell. Like `replicates`, it must be asked before they are recorded."""
        return np.asarray(~self.shadow.has_value[self.cells] | (self.shadow.values[self.cells] != self.values))

    @cached_property
    def replicates(self) -> Flags:
        """For stores that change nothing, whether more than one thread will have stored the value."""
        last = self.shadow.records_of("write").get(self.cells)
        by_another = (last[:, STAMP] != 0) & (last[:, THREAD] != self.records[:, THREAD])
        return np.asarray(self.shadow.is_replicated[self.cells] | by_another)

    def without_silent_stores(self, kind: str) -> CellAccesses:
        """Drops the stores that cannot race with an access of this kind, because they leave the value unchanged.

        A thread that overwrites its own value with an equal one still races with readers: the equality is chance.
        """
        if self.kind != "write" or self.changes.all():
            return self
        return self.where(self.changes if kind == "write" else self.changes | ~self.replicates)


@record
class UnorderedPairs:
    """Conflicting accesses that nothing orders, a pair to a row."""

    earlier: Records
    later: CellAccesses

    def where(self, rows: Flags | Indices) -> UnorderedPairs:
        return UnorderedPairs(self.earlier[rows], self.later.where(rows))

    @property
    def offsets(self) -> Indices:
        return self.later.shadow.offsets[self.later.cells]


@record
class _DeferredRead:
    """A read that is not recorded yet, with what its lanes knew when they made it."""

    lanes: Indices
    offsets: Indices
    size: int
    span: range
    accessors: Indices
    time: int
    views: Snapshots


class SpeculationError(Exception):
    """A region that was taken for read-only is written. The run must be repeated, with all reads recorded."""


@dataclass
class GlobalHistory:
    """The shadows of the regions of global memory that outlive a batch.

    `sharing` says, for each region that the grid writes, whether two clusters meet in it. Without it, any may. A
    history that `speculates` then takes a region for read-only once a load comes back to it after many reads and no
    write. It stops recording them, and raises `SpeculationError` if a write comes after all.
    """

    sharing: Mapping[str, bool] | None = None
    shadows: dict[Region, ShadowMemory] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)  # of the cells of each region that has been written
    forgotten: set[Region] = field(default_factory=set)  # their shadows grew too large, and were started afresh
    speculates: bool = False
    _loads: set[tuple[Operation, Region]] = field(default_factory=set)
    _bytes_read: Counter[Region] = field(default_factory=Counter)
    _read_only: set[Region] = field(default_factory=set)

    def is_watched(self, operation: Operation, event: MemoryAccess) -> bool:
        """Says whether the access must be checked and recorded. It is asked once of each."""
        region = event.region
        if event.written and region in self._read_only:
            raise SpeculationError
        if event.written or region.name in self.widths:
            return True
        if self.sharing is not None:
            return region.name in self.sharing
        if not self.speculates or event.access.order != "weak":
            return True
        if self._bytes_read[region] >= _MANY_BYTES and (operation, region) in self._loads:
            self._read_only.add(region)
        self._loads.add((operation, region))
        self._bytes_read[region] += len(event.lanes) * event.size
        return region not in self._read_only

    def outlives_batch(self, region: Region) -> bool:
        return self.sharing is None or self.sharing.get(region.name, True)


class AccessHistory:
    """Remembers the past accesses that a batch can conflict with, to find those that race with a new one."""

    def __init__(self, threads: Threads, synchronisation: Synchronisation, lasting: GlobalHistory) -> None:
        self.synchronisation = synchronisation
        self.work = 0.0  # since it was last charged for
        self._threads = threads
        self._lasting = lasting
        self._shadows: dict[Region, ShadowMemory] = {}
        self._deferred: dict[Region, deque[_DeferredRead]] = defaultdict(deque)
        # The last phase of the cluster barrier before which each lane used the memory of another block.
        self._remote_accesses: dict[tuple[Operation, int], tuple[Indices, Indices]] = {}
        self._waits: dict[Mbarrier, Indices] = defaultdict(lambda: np.zeros_like(threads.all))  # each lane's last
        self.accesses_to_unstarted_blocks: dict[Operation, tuple[int, int]] = {}  # each with a lane and that block

    def _shadow_of(self, region: Region) -> ShadowMemory:
        is_global = region.space == "global"
        shadows = self._lasting.shadows if is_global and self._lasting.outlives_batch(region) else self._shadows
        if is_global and region in shadows and shadows[region].count > _MOST_CELLS:
            self._lasting.forgotten.add(region)
            del shadows[region]
        if region not in shadows:
            shadows[region] = ShadowMemory(region.stride * (1 if is_global else self._threads.block_count))
        return shadows[region]

    def _settled(self, region: Region) -> int:
        """Returns the time up to which the accesses to the region happen before all that are yet to come."""
        return self.synchronisation.settled_at if region.space == "shared" else 0

    def _can_defer(self, event: MemoryAccess) -> bool:
        """What is known of a ticket has no snapshot, so a read that may displace one is recorded at once."""
        if event.written or event.queue is not None or event.region.space != "shared":
            return False
        reads = self._shadow_of(event.region).records.get("read")
        return reads is None or not reads.has_tickets

    def is_harmless(self, event: MemoryAccess) -> bool:
        """Says whether this is a read that conflicts with nothing, and can be deferred."""
        if not self._can_defer(event):
            return False
        tables, settled = self._shadow_of(event.region).records.items(), self._settled(event.region)
        return not any(kind != "read" and table.may_race(event.span, settled) for kind, table in tables)

    def defer(self, event: MemoryAccess, accessors: Indices) -> None:
        """Keeps a read that has been checked, to record it only if that turns out to be needed."""
        self._shadow_of(event.region).fit(event.size)
        reads, ordering = self._unsettled_reads(event.region), self.synchronisation.ordering
        reads.append(
            _DeferredRead(event.lanes, event.offsets, event.size, event.span, accessors, ordering.now, ordering.frozen)
        )
        # A snapshot keeps all its clocks in memory, so the reads that hold an older one are recorded.
        while reads[0].views is not reads[-1].views or len(reads) > 1 + _MOST_DEFERRED // self._threads.count:
            self._record_deferred(event.region, 1)

    def _unsettled_reads(self, region: Region) -> deque[_DeferredRead]:
        """Drops the deferred reads that a barrier has settled, and returns the others."""
        reads, settled = self._deferred[region], self._settled(region)
        while reads and reads[0].time <= settled:
            reads.popleft()
        return reads

    def _record_deferred(self, region: Region, count: int) -> None:
        """Records that many of the oldest."""
        shadow, settled = self._shadow_of(region), self._settled(region)
        for _ in range(count):
            read = self._deferred[region].popleft()
            cells, lanes, records = self._rows(shadow, read, read.accessors, read.time)
            self._enter(CellAccesses(shadow, "read", cells, lanes, records, _NO_VALUES, read.span, settled), read.views)

    def _rows(
        self, shadow: ShadowMemory, access: MemoryAccess | _DeferredRead, accessors: Indices, stamps: Indices | int
    ) -> tuple[Indices, Indices, Records]:
        """Returns the cell, the lane and the record of each row. `stamps` and `accessors` may be one for all lanes."""
        cells = shadow.cells(access.offsets, access.size)
        self.work += _ROWS_WORK + len(cells) * _ROW_WORK
        each, fields = access.size // shadow.width, np.empty((3, len(access.lanes)), np.int32)
        fields[THREAD], fields[STAMP] = access.lanes + self.synchronisation.ordering.first, stamps
        fields[ACCESSOR] = accessors
        if each == 1:
            return cells, access.lanes, fields.T
        return cells, access.lanes.repeat(each), fields.repeat(each, axis=1).T

    def accesses(self, event: MemoryAccess, kind: str, accessors: Indices, numbers: Lanes | None) -> CellAccesses:
        """`accessors` has a number for each lane, or one for all. Any `numbers` stand for the lanes' values."""
        region, shadow = event.region, self._shadow_of(event.region)
        if self._deferred.get(region) and not self._can_defer(event):
            reads = enumerate(self._unsettled_reads(region), 1)
            near = (count for count, read in reads if overlap(read.span, event.span))
            self._record_deferred(region, max(near, default=0))
        stamps: Indices | int = self.synchronisation.ordering.now
        if event.queue is not None:
            stamps = -self.synchronisation.work.tickets(event.lanes, writing=kind != "read")
        cells, lanes, records = self._rows(shadow, event, accessors, stamps)
        if region.space == "global" and (event.written or region.name in self._lasting.widths):
            self._lasting.widths[region.name] = shadow.width
        values = _NO_VALUES
        if numbers is not None:
            values = numbers.repeat(event.size // shadow.width)
        elif event.written or region.space == "global":
            values = shadow.split(event.written or event.read, event.size)
        return CellAccesses(shadow, kind, cells, lanes, records, values, event.span, self._settled(region))

    def is_ordered(self, earlier: Records, lanes: Indices, layer: ClockLayer = ClockLayer.CAUSAL) -> Flags:
        """Says whether each recorded access happens before the next access of its lane."""
        threads, stamps = earlier[:, THREAD], earlier[:, STAMP]
        if len(lanes) > _FEW_ROWS:  # the cells of a wide access or of a tile mostly ask the same, one after another
            starts = run_starts(lanes, threads, stamps).nonzero()[0]
            if 2 * len(starts) <= len(lanes):
                answers = self._knows(lanes[starts], threads[starts], stamps[starts], layer)
                return answers.repeat(np.diff(starts, append=len(lanes)))
        return self._knows(lanes, threads, stamps, layer)

    def _knows(self, lanes: Indices, threads: Records, stamps: Records, layer: ClockLayer) -> Flags:
        ordering, work = self.synchronisation.ordering, self.synchronisation.work
        tickets = np.count_nonzero(copied := stamps < 0)
        if tickets and tickets == len(stamps):
            return work.completed_for(lanes, threads, -stamps, layer=layer)
        ordered = ordering.knows(lanes, threads, stamps, layer=layer)
        if tickets:
            ordered[copied] = work.completed_for(lanes[copied], threads[copied], -stamps[copied], layer=layer)
        return ordered

    def is_observed(self, earlier: Records, lanes: Indices) -> Flags:
        """Says whether a fence of its lane would order each recorded access."""
        return self.synchronisation.ordering.observes(lanes, earlier[:, THREAD], earlier[:, STAMP])

    def conflicts(self, new: CellAccesses, *, among_updates: bool) -> Iterator[UnorderedPairs]:
        """Atomics are compared with each other only if `among_updates` says that some scope may be too narrow."""
        kinds = _CONFLICTING[new.kind]
        if new.kind == "write":
            yield from _collisions(new, new.values)
        elif new.kind == "update" and among_updates:
            yield from _collisions(new, self._threads.block[new.lanes])
            kinds += ("update",)
        for kind in kinds:
            if kind in new.shadow.records and new.shadow.records[kind].may_race(new.span, new.settled):
                pairs = self._unordered(new.without_silent_stores(kind), kind)
                if len(pairs.earlier) and (kind, new.kind) == ("write", "read"):
                    pairs = pairs.where(~self._follows_an_equal_store(pairs.later))
                if len(pairs.earlier):
                    yield pairs

    def _unordered(self, accesses: CellAccesses, kind: str) -> UnorderedPairs:
        table, found = accesses.shadow.records_of(kind), []
        for slot in sorted(table.slots):
            rows, earlier = self._unordered_in(table, slot, accesses)
            found += [(rows, earlier)] if len(rows) else []
        if not found:
            return UnorderedPairs(earlier, accesses.where(rows))
        rows, earlier = (np.concatenate(parts) for parts in zip(*found, strict=True))
        order = np.argsort(rows, kind="stable")
        return UnorderedPairs(earlier[order], accesses.where(rows[order]))

    def _unordered_in(
        self, table: RecordTable, slot: int, accesses: CellAccesses, views: Snapshots | None = None
    ) -> tuple[Indices, Records]:
        """Returns the rows whose lanes know nothing of the record in that slot, or did not in `views`, and those."""
        rows, earlier = table.unsettled(accesses.cells, slot, accesses.settled)
        if not len(rows):
            return rows, earlier
        lanes, ordering = accesses.lanes[rows], self.synchronisation.ordering
        if views is None:
            is_ordered = self.is_ordered(earlier, lanes)
        else:
            is_ordered = ordering.knows(lanes, earlier[:, THREAD], earlier[:, STAMP], snapshots=views)
        unordered = (~is_ordered).nonzero()[0]
        return rows[unordered], _rows_of(earlier, unordered)

    def repeated_stores(self, stores: CellAccesses) -> Records | None:
        """Returns the earlier stores, if these ones may be free of races only because they store the same values."""
        if not np.count_nonzero(is_silent := ~stores.changes):
            return None
        if is_silent.all() and stores.replicates.all():
            return stores.shadow.records_of("write").get(stores.cells)
        earlier = self._unordered(stores.where(is_silent), "write").earlier
        return earlier if len(earlier) else None

    def _follows_an_equal_store(self, reads: CellAccesses) -> Flags:
        """Where many threads store one value, a reader may follow any of them. Without a log, assumes it does."""
        shadow, cells = reads.shadow, reads.cells
        seen = shadow.is_replicated[cells]
        logged = seen & (shadow.changed_at[cells] >= (shadow.stores[0].number if shadow.stores else np.inf))
        candidates = np.flatnonzero(logged)
        for row in candidates[:: len(candidates) // _MOST_LOOKUPS + 1]:
            stores = [store for store in shadow.stores if store.number >= shadow.changed_at[cells[row]]]
            writes = np.concatenate([store.records[store.cells == cells[row]] for store in stores])
            seen[row] = self.is_ordered(writes, reads.lanes[row].repeat(len(writes))).any()
        return seen

    def forget_observed(self, pairs: UnorderedPairs) -> None:
        """Drops the writes that these strong reads have observed.

        Whatever follows such a read follows the write too, and a write that does not follow it races with the read.
        """
        for kind in ("write", "update"):
            table = pairs.later.shadow.records_of(kind)
            for slot in table.slots:
                cells = pairs.later.cells[(table.get(pairs.later.cells, slot) == pairs.earlier).all(axis=1)]
                table.put(cells, slot, np.zeros((1, 3), np.int32))

    def record(self, accesses: CellAccesses, event: MemoryAccess, *, is_heeded: bool) -> bool:
        """Returns whether lanes of this access have stored to one cell."""
        shadow, cells, collides = accesses.shadow, accesses.cells, False
        if accesses.kind == "write":
            collides = _record_values(accesses)
        elif accesses.kind == "update":
            shadow.has_value[cells] = False
            if is_heeded and isinstance(event.step, Atomic):
                accesses = _without_observed_updates(accesses, event)
        elif event.region.space == "global":  # shared memory holds junk until it is written
            unknown = ~shadow.has_value[cells]
            shadow.values[cells[unknown]], shadow.has_value[cells] = accesses.values[unknown], True
        if self._can_defer(event):
            self.defer(event, accesses.records[:1, ACCESSOR].astype(np.int64))
        elif len(accesses.cells):
            self._enter(accesses)
        return collides

    def _enter(self, accesses: CellAccesses, views: Snapshots | None = None) -> None:
        """Puts the records into their slots. One that they displace is kept, unless their lanes know of it."""
        table, cells, records = accesses.shadow.records_of(accesses.kind), accesses.cells, accesses.records
        stamp, per_block = int(records[0, STAMP]), self._threads.per_block
        table.cover(accesses.span, stamp if stamp > 0 else math.inf, accesses.settled)
        if HIGHEST not in table.slots and accesses.collides:
            table.tell_lanes_apart()
        for slot, spare, order in _LANE_SLOTS if HIGHEST in table.slots else _LANE_SLOTS[:1]:
            rows, displaced = self._unordered_in(table, slot, accesses, views)
            if len(rows):
                table.put(cells[rows], spare, displaced)
                is_foreign = displaced[:, THREAD] // per_block != records[:, THREAD][rows] // per_block
                if np.count_nonzero(is_foreign):
                    table.put(cells[rows[is_foreign]], FOREIGN, displaced[is_foreign])
            table.put(cells[order], slot, records[order])

    def record_remote_accesses(self, operation: Operation, event: MemoryAccess) -> None:
        threads, synchronisation = self._threads, self.synchronisation
        if event.region.space != "shared" or threads.geometry.cluster.volume == 1 or event.queue is not None:
            return
        owners = event.offsets // event.region.stride
        is_remote = owners != threads.block[event.lanes]
        for owner in np.unique(owners[is_remote]).tolist():
            if (operation, owner) not in self._remote_accesses:
                self._remote_accesses[operation, owner] = np.zeros_like(threads.all), np.zeros_like(threads.all)
            (times, phases), lanes = self._remote_accesses[operation, owner], event.lanes[is_remote & (owners == owner)]
            times[lanes], phases[lanes] = synchronisation.ordering.now, synchronisation.arrived_in[lanes] + 1
            if len(early := self._unaware_of(owner, lanes)):
                self.accesses_to_unstarted_blocks.setdefault(operation, (int(early[0]), owner))

    def _unaware_of(self, block: int, lanes: Indices) -> Indices:
        """Returns the lanes to which nothing has shown that the block is running."""
        ordering, lanes = self.synchronisation.ordering, lanes[self.synchronisation.waited_for[lanes] == 0]
        residents = np.flatnonzero(self._threads.block == block) + ordering.first
        is_known = ordering.knows(lanes[:, None], residents, np.ones_like(residents), layer=ClockLayer.UNSCOPED)
        return np.asarray(lanes[~is_known.any(axis=1)])

    def record_wait(self, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._waits[mbarrier][lanes] = self.synchronisation.ordering.now

    def possible_waiters(self, mbarrier: Mbarrier, lane: int) -> Indices:
        """Returns the lanes that may still be waiting on the mbarrier, as far as this one knows.

        One lane often answers for its warp, so a warp is left out if any of its lanes is known to be done.
        """
        ordering, times = self.synchronisation.ordering, self._waits[mbarrier]
        waiters = np.flatnonzero(times)
        asking, warps = np.full_like(waiters, lane), self._threads.warp[waiters]
        is_done = ordering.knows(asking, waiters + ordering.first, times[waiters], layer=ClockLayer.UNSCOPED)
        return waiters[~np.isin(warps, warps[is_done])]

    def accesses_to_exited_blocks(self) -> Iterator[tuple[Operation, int, int]]:
        """Yields each remote access that no thread of the owning block waited for, with a lane and that block."""
        ordering, waited_for = self.synchronisation.ordering, self.synchronisation.waited_for
        for (operation, owner), (times, phases) in self._remote_accesses.items():
            residents = np.flatnonzero(self._threads.block == owner)
            late = np.flatnonzero(phases > waited_for[residents].max())
            is_known = ordering.knows(residents[:, None], late + ordering.first, times[late], layer=ClockLayer.UNSCOPED)
            if (unknown := ~is_known.any(axis=0)).any():
                yield operation, int(late[unknown][0]), owner


def _rows_of(records: Records, rows: Indices) -> Records:
    """Keeps each field contiguous, as a `RecordTable` has it."""
    return records.T.take(rows, axis=1).T


def _record_values(stores: CellAccesses) -> bool:
    shadow, changed = stores.shadow, stores.where(stores.changes)
    shadow.store_count += 1
    if changed is not stores:
        shadow.is_replicated[stores.cells] = stores.replicates
    for table in shadow.records.values():
        table.clear(changed.cells)
    shadow.is_replicated[changed.cells], shadow.changed_at[changed.cells] = False, shadow.store_count
    if changed.collides:
        ordered = np.sort(changed.cells)
        shadow.is_replicated[ordered[~run_starts(ordered)]] = True
    shadow.values[stores.cells], shadow.has_value[stores.cells] = stores.values, True
    shadow.stores.append(LoggedStore(shadow.store_count, stores.cells, stores.records))
    return changed is not stores or changed.collides


def _without_observed_updates(updates: CellAccesses, event: MemoryAccess) -> CellAccesses:
    """Each atomic observes those before it, so whatever follows the last one follows them all."""
    order, rows = coherence_order(event), np.arange(len(updates.cells)).reshape(len(event.lanes), -1)
    is_kept = np.asarray(event.read[0] == event.written[0])
    updates.shadow.records_of("update").clear(updates.cells[rows[~is_kept]])
    if order is not None and len(order):
        is_kept[order[np.diff(event.offsets[order], append=-1) != 0]] = True
    return updates.where(rows[is_kept].ravel())


def _collisions(accesses: CellAccesses, keys: Lanes | Indices) -> Iterator[UnorderedPairs]:
    """Yields the lanes of one instruction that meet in a cell with different keys."""
    if not accesses.collides:
        return
    order = np.argsort(accesses.cells, kind="stable")
    before, after = order[:-1], order[1:]
    differ = (accesses.cells[before] == accesses.cells[after]) & (keys[before] != keys[after])
    if differ.any():
        yield UnorderedPairs(accesses.records[before[differ]], accesses.where(after[differ]))
