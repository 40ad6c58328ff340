"""Finds accesses to the same bytes that nothing orders, among the threads of a batch.

The order in which the executor happened to run them plays no part. Threads that store one and the same value do
not conflict with each other, nor with readers that come after any of them. Nor does a global load count in a thread
that drops its result: Triton lets spare threads repeat the loads of others, and masks only their stores.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Copy, Exchange, Queue, Step
from ptxrw.machine.lanes import Flags, Indices, first
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.access_history import Accesses, AccessHistory
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.sanitizer.idioms import Accessor, may_overlap
from ptxrw.sanitizer.race_reports import (
    Party,
    Race,
    defect_of,
    departed_host,
    early_use,
    stale_read,
    unfenced_copy,
    with_conflict,
)
from ptxrw.sanitizer.shadow import LANE, OPERATION, STAMP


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
            cause = (defect.hazard, touch.region.name, synchronisation.last_meeting)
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
