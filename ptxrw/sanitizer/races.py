"""Finds accesses to the same bytes that nothing orders, among the threads of a batch.

The order in which the executor happened to run them plays no part. Threads that store one and the same value do
not conflict with each other, nor with readers that come after any of them. Nor does a global load count in a thread
that drops its result: Triton lets spare threads repeat the loads of others, and masks only their stores.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Copy, Exchange, Queue, Step
from ptxrw.machine.happens_before import Synchronisation
from ptxrw.machine.lanes import Flags, Indices, first
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.race_reports import (
    Accessor,
    Party,
    Race,
    defect_of,
    departed_host,
    early_use,
    may_overlap,
    stale_read,
    unfenced_copy,
    with_conflict,
)
from ptxrw.terms.evaluation import Lanes

# A record is a lane, a stamp and an operation's number. The stamp is a time, minus a copy's ticket, or 0 for nothing.
LANE, STAMP, OPERATION = range(3)
# A cell has four records of each kind: of the last access's lowest and highest lane, and two that those displaced.
SLOTS = 4

_NUMBER_SIZE = 4
_WIDEST_CELL = 4
_LOGGED_STORES = 256


@record
class LoggedStore:
    time: int
    cells: Indices
    records: Indices


class Shadow:
    """A cell is as wide as the narrowest access so far."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.width = _WIDEST_CELL
        self.count = 1  # cell 0 stands for none
        self._numbers = self._new_numbers()
        self.offsets: Indices = np.zeros(1, np.int64)
        self.values: Lanes = np.zeros(1, np.uint64)
        self.has_value: Flags = np.zeros(1, np.bool_)
        self.changed_at: Indices = np.zeros(1, np.int64)
        self.is_replicated: Flags = np.zeros(1, np.bool_)  # its value has been stored by more than one thread
        self.records: dict[str, Indices] = {}  # by kind of access
        self.stores: deque[LoggedStore] = deque(maxlen=_LOGGED_STORES)

    def _new_numbers(self) -> PagedBytes:
        return PagedBytes((self._size // self.width + 1) * _NUMBER_SIZE, lambda start, stop: np.zeros(0, np.uint8))

    def records_of(self, kind: str) -> Indices:
        if kind not in self.records:
            self.records[kind] = np.zeros((len(self.offsets), SLOTS, 3), np.int64)
        return self.records[kind]

    def cells(self, offsets: Indices, size: int) -> Indices:
        """Those of the first access, then those of the second, and so on."""
        if size < self.width:
            self._refine(size)
        covered = (offsets[:, None] + np.arange(0, size, self.width)).ravel()
        places = covered // self.width * _NUMBER_SIZE
        cells = self._numbers.load(places, _NUMBER_SIZE)
        if not cells.all():
            self._add(np.unique(covered[cells == 0]))
            cells = self._numbers.load(places, _NUMBER_SIZE)
        return cells.view(np.int64)

    def _add(self, offsets: Indices) -> None:
        first, self.count = self.count, self.count + len(offsets)
        if self.count > len(self.offsets):
            self._rearrange(np.concatenate([np.arange(first), np.zeros(2 * self.count - first, np.int64)]))
        self.offsets[first : self.count] = offsets
        self._number(first)

    def _number(self, first: int) -> None:
        places = self.offsets[first : self.count] // self.width * _NUMBER_SIZE
        self._numbers.store(places, _NUMBER_SIZE, np.arange(first, self.count))

    def _rearrange(self, sources: Indices) -> None:
        """Each cell becomes a copy of the one at its index in `sources`."""
        self.offsets, self.values, self.has_value = self.offsets[sources], self.values[sources], self.has_value[sources]
        self.changed_at, self.is_replicated = self.changed_at[sources], self.is_replicated[sources]
        self.records = {kind: records[sources] for kind, records in self.records.items()}

    def _refine(self, width: int) -> None:
        parts = self.width // width
        values = self.values[1 : self.count].astype(f"<u{self.width}").view(f"<u{width}")
        self._rearrange(np.concatenate([[0], np.arange(1, self.count).repeat(parts)]))
        self.width, self.count = width, len(self.offsets)
        self._numbers = self._new_numbers()
        self.values[1:] = values
        self.offsets[1:] += np.arange(self.count - 1) % parts * width
        self._number(1)
        self.stores.clear()

    def split(self, elements: Sequence[Lanes], size: int) -> Lanes:
        """The value of each cell of accesses of that size. Values that are no machine words are told apart by hash."""
        element_size = size // len(elements)
        if elements[0].dtype != object:
            return (
                np.stack(elements, axis=1).astype(f"<u{element_size}").view(f"<u{self.width}").ravel().astype(np.uint64)
            )
        starts = range(0, size, self.width)
        hashes = [
            hash((start % element_size, *values[start // element_size : -(-(start + self.width) // element_size)]))
            for values in zip(*elements, strict=True)
            for start in starts
        ]
        return np.array(hashes, np.int64).view(np.uint64)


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


@dataclass
class _Doubt:
    """A race that counts only if one of the readers runs a store that depends on what it read."""

    cause: Hashable
    race: Race
    defect: Defect
    outlets: frozenset[Operation]
    readers: list[int] = field(default_factory=list)


class RaceDetector(Observer):
    """Run it with `batch_threads=1`, as its cost grows with the square of a batch."""

    def __init__(self) -> None:
        self._watches: dict[Threads, AccessHistory] = {}
        self._found: dict[Hashable, Defect] = {}
        self._doubts: dict[Threads, dict[tuple[int, int], _Doubt]] = {}
        self._accessors: list[Accessor] = []
        self._numbers: dict[tuple[Operation, str], int] = {}
        self._settled: set[tuple[int, int]] = set()  # pairs of accessors that are reported, or meant

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, threads: Threads) -> None:
        self._watches[threads] = AccessHistory(threads)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        watch = self._watches.pop(threads)
        for doubt in self._doubts.pop(threads, {}).values():
            if any(watch.storers[outlet][doubt.readers].any() for outlet in doubt.outlets):
                self._note(doubt.cause, doubt.race, doubt.defect)
        for operation, lane, block in watch.visits_to_departed_blocks():
            self._found.setdefault(operation, departed_host(operation, threads, lane, block))

    def stepping(self, view: InstructionView, step: Step) -> None:
        self._watches[view.threads].synchronisation.step(view, step)

    def exited(self, view: InstructionView) -> None:
        self._watches[view.threads].synchronisation.exit(view.lanes)

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        self._watches[views[0].threads].synchronisation.barrier(views, step)

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        self._watches[views[0].threads].synchronisation.exchange(views, step)

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(view, mbarrier, lanes)
        self._watches[view.threads].synchronisation.signal(view, mbarrier, lanes)

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(view, mbarrier, lanes)
        self._watches[view.threads].synchronisation.phase_seen(view, mbarrier, lanes)

    def _check_initialised(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Any barrier will do, as a relaxed one after `fence.mbarrier_init` does."""
        threads, synchronisation = view.threads, self._watches[view.threads].synchronisation
        owner, time = np.array([mbarrier.initialised_in]), np.array([mbarrier.initialised_at])
        in_block, in_cluster = (synchronisation.met_at[level][lanes] for level in ("block", "cluster"))
        has_met = np.where(threads.block[lanes] == threads.block[owner], in_block, in_cluster) >= time
        if (early := ~has_met & ~synchronisation.ordering.knows(lanes, owner, time)).any():
            self._found.setdefault(mbarrier.initialised_by, early_use(view, mbarrier, int(lanes[early][-1])))

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        if touch.region.space not in ("shared", "global"):
            return
        watch = self._watches[view.threads]
        kind = "write" if not touch.read else "update" if touch.written else "read"
        accesses = watch.accesses(touch, kind, self._number_of(view, touch, kind))
        for earlier, later, cells in watch.conflicts(accesses):
            self._report(view, touch, earlier, later, accesses.shadow.offsets[cells])
        if isinstance(touch.step, Copy) and touch.step.queue is not Queue.COPY and kind == "read":
            self._check_proxies(view, touch, accesses)
        if "nc" in view.operation.spelling:
            self._check_unwritten(view, touch, accesses)
        watch.record_lanes(view.operation, touch, accesses)
        watch.record(accesses, touch.region)
        watch.record_visits(view.operation, touch)
        watch.synchronisation.access(view, touch)

    def _number_of(self, view: InstructionView, touch: MemoryAccess, kind: str) -> int:
        if (view.operation, kind) not in self._numbers:
            self._numbers[view.operation, kind] = len(self._accessors)
            self._accessors.append(Accessor(view.operation, view.flow, kind, touch.access.order))
        return self._numbers[view.operation, kind]

    def _race(self, view: InstructionView, touch: MemoryAccess, earlier: Indices, later: Indices, offset: int) -> Race:
        parties = (
            Party(self._accessors[record[OPERATION]], int(record[LANE]), max(-int(record[STAMP]), 0))
            for record in (earlier, later)
        )
        return Race(view.threads, touch.region, offset, next(parties), next(parties))

    def _report(
        self, view: InstructionView, touch: MemoryAccess, earlier: Indices, later: Indices, offsets: Indices
    ) -> None:
        """Races that follow the same barrier in the same region are taken to have one cause."""
        watch = self._watches[view.threads]
        synchronisation = watch.synchronisation
        for number in np.unique(earlier[:, OPERATION]).tolist():
            if (pair := (number, int(later[0, OPERATION]))) in self._settled:
                continue
            rows = np.flatnonzero(earlier[:, OPERATION] == number)
            row = rows[np.abs(earlier[rows, LANE] - later[rows, LANE]).argmax()]
            race = self._race(view, touch, earlier[row], later[row], int(offsets[row]))
            defect = defect_of(race, synchronisation)
            cause = (defect.kind, touch.region.name, synchronisation.last_meeting)
            reader = race.later if race.later.accessor.kind == "read" else race.earlier
            if may_overlap(race.earlier.accessor, race.later.accessor):
                self._settled.update([pair, pair[::-1]])
            elif touch.region.space == "global" and (outlets := reader.accessor.guarded_outlets):
                readers = later[rows, LANE]
                if reader is race.earlier:
                    readers = watch.unordered_readers(reader.operation, offsets[rows], later[rows, LANE])
                    readers = np.concatenate([readers, earlier[rows, LANE]])
                doubts = self._doubts.setdefault(view.threads, {})
                doubts.setdefault(pair, _Doubt(cause, race, defect, outlets)).readers += readers.tolist()
            else:
                self._settled.update([pair, pair[::-1]])
                self._note(cause, race, defect)

    def _note(self, cause: Hashable, race: Race, defect: Defect) -> None:
        self._found[cause] = with_conflict(self._found[cause], race) if cause in self._found else defect

    def _check_unwritten(self, view: InstructionView, touch: MemoryAccess, accesses: Accesses) -> None:
        """Only stores that are ordered before the load count here, as the others are plain races."""
        ordering = self._watches[view.threads].synchronisation.ordering
        writes = accesses.shadow.records_of("write")[accesses.cells, 0]
        is_stale = (writes[:, STAMP] > 0) & ordering.knows(accesses.records[:, LANE], writes[:, LANE], writes[:, STAMP])
        if is_stale.any():
            self._found.setdefault(
                view.operation, stale_read(self._first_race(view, touch, accesses, writes, is_stale))
            )

    def _first_race(
        self, view: InstructionView, touch: MemoryAccess, accesses: Accesses, earlier: Indices, races: Flags
    ) -> Race:
        row = first(races)
        offset = int(accesses.shadow.offsets[accesses.cells[row]])
        return self._race(view, touch, earlier[row], accesses.records[row], offset)

    def _check_proxies(self, view: InstructionView, touch: MemoryAccess, accesses: Accesses) -> None:
        ordering, lanes = self._watches[view.threads].synchronisation.ordering, accesses.records[:, LANE]
        for kind in ("write", "update"):
            writes = accesses.shadow.records_of(kind)[accesses.cells, 0]
            writers, times = writes[:, LANE], writes[:, STAMP]
            unfenced = (times > 0) & ordering.knows(lanes, writers, times)
            unfenced &= ~ordering.knows_across_proxies(lanes, writers, times, touch.region.space)
            if (unfenced := unfenced & ~accesses.shadow.is_replicated[accesses.cells]).any():
                race = self._first_race(view, touch, accesses, writes, unfenced)
                self._found.setdefault((DefectKind.MISSING_PROXY_FENCE, touch.region.name), unfenced_copy(race))
