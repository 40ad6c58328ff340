"""The past accesses of a run, and the search among them for those that conflict with a new one and are unordered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Atomic, Queue
from ptxrw.machine.happens_before.clocks import ClockLayer
from ptxrw.machine.happens_before.messages import coherence_order
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import MemoryAccess
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.sanitizer.shadow_memory import ACCESSOR, SLOTS, STAMP, THREAD, LoggedStore, Records, ShadowMemory
from ptxrw.terms.evaluation import Lanes

_CONFLICTING = {"read": ("write", "update"), "update": ("write", "read"), "write": ("write", "update", "read")}
_MOST_CELLS = 1 << 21  # of one region of global memory
_MOST_LOOKUPS = 32


@record
class CellAccesses:
    """The accesses of one instruction, with a row for each cell that a lane covers."""

    shadow: ShadowMemory
    kind: str
    cells: Indices
    lanes: Indices
    records: Records
    values: Lanes

    def where(self, rows: Flags | Indices) -> CellAccesses:
        return replace(
            self, cells=self.cells[rows], lanes=self.lanes[rows], records=self.records[rows], values=self.values[rows]
        )

    @property
    def changes(self) -> Flags:
        return np.asarray(~self.shadow.has_value[self.cells] | (self.shadow.values[self.cells] != self.values))

    @property
    def replicates(self) -> Flags:
        """For stores that change nothing, whether more than one thread will have stored the value."""
        last = self.shadow.records_of("write")[self.cells, 0]
        by_another = (last[:, STAMP] != 0) & (last[:, THREAD] != self.records[:, THREAD])
        return np.asarray(self.shadow.is_replicated[self.cells] | by_another)

    def without_silent_stores(self, kind: str) -> CellAccesses:
        """Drops the stores that cannot race with an access of this kind, because they leave the value unchanged.

        A thread that overwrites its own value with an equal one still races with readers: the equality is chance.
        """
        if self.kind != "write":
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


@dataclass
class GlobalHistory:
    """The shadows of the regions of global memory that outlive a batch.

    `sharing` says, for each region that the grid writes, whether two clusters meet in it. Without it, any may.
    """

    sharing: Mapping[str, bool] | None = None
    shadows: dict[Region, ShadowMemory] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)  # of the cells of each region that has been written
    forgotten: set[Region] = field(default_factory=set)  # their shadows grew too large, and were started afresh

    def is_watched(self, event: MemoryAccess) -> bool:
        name = event.region.name
        return self.sharing is None or name in self.sharing or name in self.widths or bool(event.written)

    def outlives_batch(self, region: Region) -> bool:
        return self.sharing is None or self.sharing.get(region.name, True)


class AccessHistory:
    """Remembers the past accesses that a batch can conflict with, to find those that race with a new one."""

    def __init__(self, threads: Threads, synchronisation: Synchronisation, lasting: GlobalHistory) -> None:
        self.synchronisation = synchronisation
        self._threads = threads
        self._lasting = lasting
        self._shadows: dict[Region, ShadowMemory] = {}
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

    def accesses(self, event: MemoryAccess, kind: str, accessors: Indices) -> CellAccesses:
        """`accessors` has a number for each lane, or one for all."""
        shadow, ordering = self._shadow_of(event.region), self.synchronisation.ordering
        cells, each = shadow.cells(event.offsets, event.size), event.size // shadow.width
        lanes, records = event.lanes.repeat(each), np.empty((len(cells), 3), np.int32)
        records[:, THREAD], records[:, STAMP] = lanes + ordering.first, ordering.now
        records[:, ACCESSOR] = accessors if len(accessors) == 1 else accessors.repeat(each)
        if event.queue is not None:
            records[:, STAMP] = -self.synchronisation.copies.tickets(lanes, writing=kind != "read")
        if event.region.space == "global" and (event.written or event.region.name in self._lasting.widths):
            self._lasting.widths[event.region.name] = shadow.width
        return CellAccesses(shadow, kind, cells, lanes, records, shadow.split(event.written or event.read, event.size))

    def is_ordered(self, earlier: Records, lanes: Indices, layer: ClockLayer = ClockLayer.CAUSAL) -> Flags:
        """Says whether each recorded access happens before the next access of its lane."""
        stamps = earlier[:, STAMP]
        ordered = self.synchronisation.ordering.knows(lanes, earlier[:, THREAD], stamps, layer=layer)
        if (copied := stamps < 0).any():
            copies = self.synchronisation.copies
            ordered[copied] = copies.completed_for(lanes[copied], earlier[copied, THREAD], -stamps[copied], layer=layer)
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
            if kind in new.shadow.records:
                pairs = self._unordered(new.without_silent_stores(kind), kind)
                if len(pairs.earlier) and (kind, new.kind) == ("write", "read"):
                    pairs = pairs.where(~self._follows_an_equal_store(pairs.later))
                if len(pairs.earlier):
                    yield pairs

    def _unordered(self, accesses: CellAccesses, kind: str) -> UnorderedPairs:
        earlier = accesses.shadow.records_of(kind).take(accesses.cells, axis=0).reshape(-1, 3)
        used = np.flatnonzero(earlier[:, STAMP])
        unordered = used[~self.is_ordered(earlier.take(used, axis=0), accesses.lanes[used // SLOTS])]
        return UnorderedPairs(earlier[unordered], accesses.where(unordered // SLOTS))

    def repeated_stores(self, stores: CellAccesses) -> Records | None:
        """Returns the earlier stores, if these ones may be free of races only because they store the same values."""
        if (is_silent := ~stores.changes).all() and stores.replicates.all():
            return np.asarray(stores.shadow.records_of("write")[stores.cells, 0])
        earlier = self._unordered(stores.where(is_silent), "write").earlier if is_silent.any() else None
        return earlier if earlier is not None and len(earlier) else None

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
            rows, slots = np.nonzero((table[pairs.later.cells] == pairs.earlier[:, None]).all(axis=2))
            table[pairs.later.cells[rows], slots] = 0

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
        table, cells, per_block = shadow.records_of(accesses.kind), accesses.cells, self._threads.per_block
        for slot, order in enumerate((slice(None, None, -1), slice(None))):
            displaced = table[cells, slot]
            if len(kept := np.flatnonzero(displaced[:, STAMP])):
                kept = kept[~self.is_ordered(displaced[kept], accesses.lanes[kept])]
                table[cells[kept], slot + 2] = displaced[kept]
                foreign = kept[displaced[kept, THREAD] // per_block != accesses.records[kept, THREAD] // per_block]
                table[cells[foreign], SLOTS - 1] = displaced[foreign]
            table[cells[order], slot] = accesses.records[order]
        return collides

    def record_remote_accesses(self, operation: Operation, event: MemoryAccess) -> None:
        threads, synchronisation = self._threads, self.synchronisation
        if (
            event.region.space != "shared"
            or threads.geometry.cluster.volume == 1
            or event.queue not in (None, Queue.REMOTE)
        ):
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


def _record_values(stores: CellAccesses) -> bool:
    shadow = stores.shadow
    shadow.store_count += 1
    changed = stores.cells[stores.changes]
    shadow.is_replicated[stores.cells] = stores.replicates
    for records in shadow.records.values():
        records[changed] = 0
    distinct, counts = np.unique(changed, return_counts=True)
    shadow.is_replicated[distinct], shadow.changed_at[distinct] = counts > 1, shadow.store_count
    shadow.values[stores.cells], shadow.has_value[stores.cells] = stores.values, True
    shadow.stores.append(LoggedStore(shadow.store_count, stores.cells, stores.records))
    return len(distinct) < len(stores.cells)


def _without_observed_updates(updates: CellAccesses, event: MemoryAccess) -> CellAccesses:
    """Each atomic observes those before it, so whatever follows the last one follows them all."""
    order, rows = coherence_order(event), np.arange(len(updates.cells)).reshape(len(event.lanes), -1)
    is_kept = np.asarray(event.read[0] == event.written[0])
    updates.shadow.records_of("update")[updates.cells[rows[~is_kept]]] = 0
    if order is not None and len(order):
        is_kept[order[np.diff(event.offsets[order], append=-1) != 0]] = True
    return updates.where(rows[is_kept].ravel())


def _collisions(accesses: CellAccesses, keys: Lanes | Indices) -> Iterator[UnorderedPairs]:
    """Yields the lanes of one instruction that meet in a cell with different keys."""
    order = np.argsort(accesses.cells, kind="stable")
    before, after = order[:-1], order[1:]
    differ = (accesses.cells[before] == accesses.cells[after]) & (keys[before] != keys[after])
    if differ.any():
        yield UnorderedPairs(accesses.records[before[differ]], accesses.where(after[differ]))
