"""Finds conflicting accesses that happens-before does not order, among the threads of a batch.

Shadow memory keeps a few recent accesses of each cell, and each new access is checked against them. So a race can be
missed, but not invented, and the order in which the executor happened to run the threads plays no part.

Two kinds of benign race are left out. Threads that store one and the same value do not conflict with each other, nor
with readers that come after any of them. Nor does a global load count in a thread that drops its result: Triton lets
spare threads repeat the loads of others, and masks only their stores.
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
    Race,
    RacingAccess,
    data_race,
    early_use,
    exited_owner,
    is_intended,
    stale_read,
    unfenced_copy,
    with_conflict,
)
from ptxrw.terms.evaluation import Lanes

# A record is a lane, a stamp and an accessor's number. The stamp is a time, a copy's ticket negated, or 0 if empty.
_LANE, _STAMP, _ACCESSOR = range(3)
# A cell has four records of each kind: for the lowest and highest lane of the last access, and two that they displaced.
_SLOTS = 4

_NUMBER_SIZE = 4
_WIDEST_CELL = 4
_LOGGED_STORES = 256


@record
class _LoggedStore:
    time: int
    cells: Indices
    records: Indices


class _ShadowMemory:
    """The recent accesses to each cell of a region, and its value. A cell is as wide as the narrowest access so far.

    Only the cells that have been accessed take up memory. They are numbered in the order of their first access.
    """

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
        self.stores: deque[_LoggedStore] = deque(maxlen=_LOGGED_STORES)

    def _new_numbers(self) -> PagedBytes:
        return PagedBytes((self._size // self.width + 1) * _NUMBER_SIZE, lambda start, stop: np.zeros(0, np.uint8))

    def records_of(self, kind: str) -> Indices:
        if kind not in self.records:
            self.records[kind] = np.zeros((len(self.offsets), _SLOTS, 3), np.int64)
        return self.records[kind]

    def cells(self, offsets: Indices, size: int) -> Indices:
        """Returns the numbers of the cells that the accesses cover, one access after another."""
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
        """Makes each cell a copy of the cell that `sources` names for it."""
        self.offsets, self.values, self.has_value = self.offsets[sources], self.values[sources], self.has_value[sources]
        self.changed_at, self.is_replicated = self.changed_at[sources], self.is_replicated[sources]
        self.records = {kind: records[sources] for kind, records in self.records.items()}

    def _refine(self, width: int) -> None:
        """Splits every cell into narrower ones."""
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
        """Cuts the accessed values into one for each cell. A value that is wider than a machine word is hashed."""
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
_MOST_CELLS = 1 << 20  # in one region. Its history is then dropped, which can only hide a race
_MOST_LOOKUPS = 32


@record
class _CellAccesses:
    """The accesses of one instruction, with a row for each cell that a lane covers."""

    shadow: _ShadowMemory
    kind: str
    cells: Indices
    records: Indices
    values: Lanes

    def where(self, holds: Flags) -> _CellAccesses:
        return replace(self, cells=self.cells[holds], records=self.records[holds], values=self.values[holds])

    @property
    def changes(self) -> Flags:
        return np.asarray(~self.shadow.has_value[self.cells] | (self.shadow.values[self.cells] != self.values))

    @property
    def replicates(self) -> Flags:
        """For stores that change nothing, whether more than one thread will have stored the value."""
        last = self.shadow.records_of("write")[self.cells, 0]
        by_another = (last[:, _STAMP] != 0) & (last[:, _LANE] != self.records[:, _LANE])
        return np.asarray(self.shadow.is_replicated[self.cells] | by_another)

    def without_silent_stores(self, kind: str) -> _CellAccesses:
        """Drops the stores that cannot race with an access of this kind, because they leave the value unchanged.

        A thread that overwrites its own value with an equal one still races with readers: the equality is chance.
        """
        if self.kind != "write":
            return self
        return self.where(self.changes if kind == "write" else self.changes | ~self.replicates)


class _AccessHistory:
    """Remembers the past accesses of one batch, to find those that race with a new one."""

    def __init__(self, threads: Threads) -> None:
        self.synchronisation = Synchronisation(threads)
        self._threads = threads
        self._remote_accesses: dict[
            tuple[Operation, int], Indices
        ] = {}  # when each lane last used another block's memory
        self._shadows: dict[Region, _ShadowMemory] = {}
        self._last_loads: dict[Operation, tuple[Indices, Indices]] = {}  # from global memory: offsets and records
        self.writing_lanes: dict[Operation, Flags] = defaultdict(lambda: np.zeros(threads.count, np.bool_))

    def accesses(self, event: MemoryAccess, kind: str, number: int) -> _CellAccesses:
        region = event.region
        if region not in self._shadows or self._shadows[region].count > _MOST_CELLS:
            self._shadows[region] = _ShadowMemory(
                region.stride * (self._threads.block_count if region.space == "shared" else 1)
            )
        shadow = self._shadows[region]
        cells = shadow.cells(event.offsets, event.size)
        records = np.empty((len(cells), 3), np.int64)
        records[:, _LANE] = lanes = event.lanes.repeat(event.size // shadow.width)
        records[:, _ACCESSOR], records[:, _STAMP] = number, self.synchronisation.ordering.now
        if isinstance(event.step, Copy):
            records[:, _STAMP] = -self.synchronisation.copies.tickets(lanes, writing=kind == "write")
        return _CellAccesses(shadow, kind, cells, records, shadow.split(event.written or event.read, event.size))

    def _is_ordered(self, earlier: Indices, lanes: Indices) -> Flags:
        stamps = earlier[:, _STAMP]
        ordered = self.synchronisation.ordering.knows(lanes, earlier[:, _LANE], stamps)
        if (copied := stamps < 0).any():
            copies = self.synchronisation.copies
            ordered[copied] = copies.completed_for(lanes[copied], earlier[copied, _LANE], -stamps[copied])
        return ordered

    def conflicts(self, new: _CellAccesses) -> Iterator[tuple[Indices, Indices, Indices]]:
        """Yields the unordered pairs of accesses: the earlier records, the new ones, and their cells."""
        shadow = new.shadow
        if new.kind == "write":
            yield from _collisions(new)
        for kind in _CONFLICTING[new.kind]:
            if kind in shadow.records:
                accesses = new.without_silent_stores(kind)
                earlier = shadow.records[kind][accesses.cells].reshape(-1, 3)
                unordered = np.flatnonzero(~self._is_ordered(earlier, accesses.records[:, _LANE].repeat(_SLOTS)))
                rows = unordered // _SLOTS
                if len(rows) and (kind, accesses.kind) == ("write", "read"):
                    is_real = ~self._follows_an_equal_store(shadow, accesses.cells[rows], accesses.records[rows, _LANE])
                    unordered, rows = unordered[is_real], rows[is_real]
                if len(rows):
                    yield earlier[unordered], accesses.records[rows], accesses.cells[rows]

    def _follows_an_equal_store(self, shadow: _ShadowMemory, cells: Indices, readers: Indices) -> Flags:
        """Where many threads store one value, a reader may follow any of them. Without a log, assumes it does."""
        seen = shadow.is_replicated[cells]
        logged = seen & (shadow.changed_at[cells] >= (shadow.stores[0].time if shadow.stores else np.inf))
        candidates = np.flatnonzero(logged)
        for row in candidates[:: len(candidates) // _MOST_LOOKUPS + 1]:
            stores = [store for store in shadow.stores if store.time >= shadow.changed_at[cells[row]]]
            writes = np.concatenate([store.records[store.cells == cells[row]] for store in stores])
            seen[row] = self._is_ordered(writes, readers[row].repeat(len(writes))).any()
        return seen

    def record(self, accesses: _CellAccesses, region: Region) -> None:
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
            is_kept = ~self._is_ordered(displaced, accesses.records[:, _LANE])
            table[cells[is_kept], slot + _SLOTS // 2] = displaced[is_kept]
            table[cells[order], slot] = accesses.records[order]

    def record_lanes(self, operation: Operation, event: MemoryAccess, accesses: _CellAccesses) -> None:
        """Records every lane of the access, since shadow memory keeps only a few for each cell."""
        if event.written:
            self.writing_lanes[operation][event.lanes] = True
        elif event.region.space == "global":
            self._last_loads[operation] = (accesses.shadow.offsets[accesses.cells], accesses.records)

    def unordered_readers(self, load: Operation, offsets: Indices, writers: Indices) -> Indices:
        """Returns the lanes whose last run of the load read one of the offsets, unordered with the writer there."""
        read, records = self._last_loads[load]
        order = np.argsort(offsets)
        rows = order[np.searchsorted(offsets, read, sorter=order).clip(max=len(offsets) - 1)]
        return np.asarray(records[(offsets[rows] == read) & ~self._is_ordered(records, writers[rows]), _LANE])

    def record_remote_accesses(self, operation: Operation, event: MemoryAccess) -> None:
        if event.region.space != "shared" or self._threads.block_count == 1 or isinstance(event.step, Copy):
            return
        owners = event.offsets // event.region.stride
        is_remote = owners != self._threads.block[event.lanes]
        for owner in np.unique(owners[is_remote]).tolist():
            times = self._remote_accesses.setdefault((operation, owner), np.zeros(self._threads.count, np.int64))
            times[event.lanes[is_remote & (owners == owner)]] = self.synchronisation.ordering.now

    def accesses_to_exited_blocks(self) -> Iterator[tuple[Operation, int, int]]:
        """Yields each remote access that no thread of the owning block waited for, with a lane and that block."""
        ordering, met_at = self.synchronisation.ordering, self.synchronisation.met_at["cluster"]
        for (operation, owner), times in self._remote_accesses.items():
            residents = np.flatnonzero(self._threads.block == owner)
            late = np.flatnonzero(times > met_at[residents].max())
            if (unknown := ~ordering.knows(residents[:, None], late, times[late]).any(axis=0)).any():
                yield operation, int(late[unknown][0]), owner

    def _record_values(self, accesses: _CellAccesses) -> None:
        shadow, now = accesses.shadow, self.synchronisation.ordering.now
        changed = accesses.cells[accesses.changes]
        shadow.is_replicated[accesses.cells] = accesses.replicates
        for records in shadow.records.values():
            records[changed] = 0
        distinct, counts = np.unique(changed, return_counts=True)
        shadow.is_replicated[distinct], shadow.changed_at[distinct] = counts > 1, now
        shadow.values[accesses.cells], shadow.has_value[accesses.cells] = accesses.values, True
        shadow.stores.append(_LoggedStore(now, accesses.cells, accesses.records))


def _collisions(stores: _CellAccesses) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Yields the lanes of one instruction that store different values to one cell."""
    order = np.argsort(stores.cells, kind="stable")
    before, after = order[:-1], order[1:]
    differ = (stores.cells[before] == stores.cells[after]) & (stores.values[before] != stores.values[after])
    if differ.any():
        yield stores.records[before[differ]], stores.records[after[differ]], stores.cells[after[differ]]


@dataclass
class _PendingRace:
    """A race that counts only if one of the readers runs a store that depends on what it read."""

    cause: Hashable
    race: Race
    defect: Defect
    uses: frozenset[Operation]
    readers: list[int] = field(default_factory=list)


class RaceDetector(Observer):
    """Its cost grows with the square of the threads in a batch, so run it with a small `batch_threads`."""

    def __init__(self) -> None:
        self._histories: dict[Threads, _AccessHistory] = {}
        self._found: dict[Hashable, Defect] = {}
        self._pending: dict[Threads, dict[tuple[int, int], _PendingRace]] = {}
        self._accessors: list[Accessor] = []
        self._numbers: dict[tuple[Operation, str], int] = {}
        self._handled: set[tuple[int, int]] = set()  # pairs of accessors whose race is reported, or intended

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, threads: Threads) -> None:
        self._histories[threads] = _AccessHistory(threads)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        history = self._histories.pop(threads)
        for pending in self._pending.pop(threads, {}).values():
            if any(history.writing_lanes[use][pending.readers].any() for use in pending.uses):
                self._add(pending.cause, pending.race, pending.defect)
        for operation, lane, block in history.accesses_to_exited_blocks():
            self._found.setdefault(operation, exited_owner(operation, threads, lane, block))

    def stepping(self, view: InstructionView, step: Step) -> None:
        self._histories[view.threads].synchronisation.step(view, step)

    def exited(self, view: InstructionView) -> None:
        self._histories[view.threads].synchronisation.exit(view.lanes)

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        self._histories[views[0].threads].synchronisation.barrier(views, step)

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        self._histories[views[0].threads].synchronisation.exchange(views, step)

    def signalled(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(view, mbarrier, lanes)
        self._histories[view.threads].synchronisation.signal(view, mbarrier, lanes)

    def awaited(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(view, mbarrier, lanes)
        self._histories[view.threads].synchronisation.phase_seen(view, mbarrier, lanes)

    def _check_initialised(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Any barrier orders the initialisation, since even a relaxed one does after `fence.mbarrier_init`."""
        threads, synchronisation = view.threads, self._histories[view.threads].synchronisation
        owner, time = np.array([mbarrier.initialised_in]), np.array([mbarrier.initialised_at])
        in_block, in_cluster = (synchronisation.met_at[level][lanes] for level in ("block", "cluster"))
        has_met = np.where(threads.block[lanes] == threads.block[owner], in_block, in_cluster) >= time
        if (early := ~has_met & ~synchronisation.ordering.knows(lanes, owner, time)).any():
            self._found.setdefault(mbarrier.initialised_by, early_use(view, mbarrier, int(lanes[early][-1])))

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.region.space not in ("shared", "global"):
            return
        history = self._histories[view.threads]
        kind = "write" if not event.read else "update" if event.written else "read"
        accesses = history.accesses(event, kind, self._number_of(view, event, kind))
        for earlier, later, cells in history.conflicts(accesses):
            self._report(view, event, earlier, later, accesses.shadow.offsets[cells])
        if isinstance(event.step, Copy) and event.step.queue is not Queue.COPY and kind == "read":
            self._check_proxies(view, event, accesses)
        if not event.access.is_coherent:
            self._check_non_coherent_load(view, event, accesses)
        history.record_lanes(view.operation, event, accesses)
        history.record(accesses, event.region)
        history.record_remote_accesses(view.operation, event)
        history.synchronisation.access(view, event)

    def _number_of(self, view: InstructionView, event: MemoryAccess, kind: str) -> int:
        if (view.operation, kind) not in self._numbers:
            self._numbers[view.operation, kind] = len(self._accessors)
            self._accessors.append(Accessor(view.operation, view.flow, kind, event.access.order, event.step))
        return self._numbers[view.operation, kind]

    def _race(self, view: InstructionView, event: MemoryAccess, earlier: Indices, later: Indices, offset: int) -> Race:
        pair = (
            RacingAccess(self._accessors[record[_ACCESSOR]], int(record[_LANE]), max(-int(record[_STAMP]), 0))
            for record in (earlier, later)
        )
        return Race(view.threads, event.region, offset, next(pair), next(pair))

    def _report(
        self, view: InstructionView, event: MemoryAccess, earlier: Indices, later: Indices, offsets: Indices
    ) -> None:
        """Races that follow the same barrier in the same region are taken to have one cause."""
        history = self._histories[view.threads]
        synchronisation = history.synchronisation
        for number in np.unique(earlier[:, _ACCESSOR]).tolist():
            if (pair := (number, int(later[0, _ACCESSOR]))) in self._handled:
                continue
            rows = np.flatnonzero(earlier[:, _ACCESSOR] == number)
            row = rows[np.abs(earlier[rows, _LANE] - later[rows, _LANE]).argmax()]
            race = self._race(view, event, earlier[row], later[row], int(offsets[row]))
            defect = data_race(race, synchronisation)
            cause = (defect.kind, event.region.name, synchronisation.last_barrier)
            reader = race.later if race.later.accessor.kind == "read" else race.earlier
            if is_intended(race.earlier.accessor, race.later.accessor):
                self._handled.update([pair, pair[::-1]])
            elif event.region.space == "global" and (uses := reader.accessor.guarded_uses):
                readers = later[rows, _LANE]
                if reader is race.earlier:
                    readers = history.unordered_readers(reader.operation, offsets[rows], later[rows, _LANE])
                    readers = np.concatenate([readers, earlier[rows, _LANE]])
                pending = self._pending.setdefault(view.threads, {})
                pending.setdefault(pair, _PendingRace(cause, race, defect, uses)).readers += readers.tolist()
            else:
                self._handled.update([pair, pair[::-1]])
                self._add(cause, race, defect)

    def _add(self, cause: Hashable, race: Race, defect: Defect) -> None:
        self._found[cause] = with_conflict(self._found[cause], race) if cause in self._found else defect

    def _check_non_coherent_load(self, view: InstructionView, event: MemoryAccess, accesses: _CellAccesses) -> None:
        """Only stores that are ordered before the load count here, as the others are plain races."""
        ordering = self._histories[view.threads].synchronisation.ordering
        writes = accesses.shadow.records_of("write")[accesses.cells, 0]
        is_stale = (writes[:, _STAMP] > 0) & ordering.knows(
            accesses.records[:, _LANE], writes[:, _LANE], writes[:, _STAMP]
        )
        if is_stale.any():
            self._found.setdefault(
                view.operation, stale_read(self._first_race(view, event, accesses, writes, is_stale))
            )

    def _first_race(
        self, view: InstructionView, event: MemoryAccess, accesses: _CellAccesses, earlier: Indices, races: Flags
    ) -> Race:
        row = first(races)
        offset = int(accesses.shadow.offsets[accesses.cells[row]])
        return self._race(view, event, earlier[row], accesses.records[row], offset)

    def _check_proxies(self, view: InstructionView, event: MemoryAccess, accesses: _CellAccesses) -> None:
        ordering, lanes = self._histories[view.threads].synchronisation.ordering, accesses.records[:, _LANE]
        for kind in ("write", "update"):
            writes = accesses.shadow.records_of(kind)[accesses.cells, 0]
            writers, times = writes[:, _LANE], writes[:, _STAMP]
            unfenced = (times > 0) & ordering.knows(lanes, writers, times)
            unfenced &= ~ordering.knows_across_proxies(lanes, writers, times, event.region.space)
            if (unfenced := unfenced & ~accesses.shadow.is_replicated[accesses.cells]).any():
                race = self._first_race(view, event, accesses, writes, unfenced)
                self._found.setdefault((DefectKind.MISSING_PROXY_FENCE, event.region.name), unfenced_copy(race))
