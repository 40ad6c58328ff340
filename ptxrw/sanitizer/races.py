"""Finds accesses to the same bytes that nothing orders, among the threads of a batch.

The order in which the executor happened to run them plays no part. Threads that store one and the same value do
not conflict with each other, nor with readers that come after any of them. Nor does a global load count in a thread
that drops its result: Triton lets spare threads repeat the loads of others, and masks only their stores.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Copy, Exchange, Step
from ptxrw.machine.frames import InstructionContext, first
from ptxrw.machine.mbarriers import Mbarrier
from ptxrw.machine.observer import MemoryAccess, Observer
from ptxrw.machine.threads import Flags, Indices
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

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch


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
        self._watches: dict[Batch, AccessHistory] = {}
        self._found: dict[Hashable, Defect] = {}
        self._doubts: dict[Batch, dict[tuple[int, int], _Doubt]] = {}
        self._accessors: list[Accessor] = []
        self._numbers: dict[tuple[Operation, str], int] = {}
        self._settled: set[tuple[int, int]] = set()  # pairs of accessors that are reported, or meant

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, batch: Batch) -> None:
        self._watches[batch] = AccessHistory(batch.threads)

    def ended(self, batch: Batch) -> None:
        watch = self._watches.pop(batch)
        for doubt in self._doubts.pop(batch, {}).values():
            if any(watch.storers[outlet][doubt.readers].any() for outlet in doubt.outlets):
                self._note(doubt.cause, doubt.race, doubt.defect)
        for operation, lane, block in watch.visits_to_departed_blocks():
            self._found.setdefault(operation, departed_host(operation, batch.threads, lane, block))

    def stepping(self, context: InstructionContext, step: Step) -> None:
        self._watches[context.batch].synchronisation.step(context, step)

    def exited(self, context: InstructionContext) -> None:
        self._watches[context.batch].synchronisation.exit(context.lanes)

    def met(self, contexts: Sequence[InstructionContext], step: Barrier) -> None:
        self._watches[contexts[0].batch].synchronisation.barrier(contexts, step)

    def exchanged(self, contexts: Sequence[InstructionContext], step: Exchange) -> None:
        self._watches[contexts[0].batch].synchronisation.exchange(contexts, step)

    def signalled(self, context: InstructionContext, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(context, mbarrier, lanes)
        self._watches[context.batch].synchronisation.signal(context, mbarrier, lanes)

    def awaited(self, context: InstructionContext, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(context, mbarrier, lanes)
        self._watches[context.batch].synchronisation.phase_seen(context, mbarrier, lanes)

    def _check_initialised(self, context: InstructionContext, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Any barrier will do, as a relaxed one after `fence.mbarrier_init` does."""
        threads, synchronisation = context.batch.threads, self._watches[context.batch].synchronisation
        owner, time = np.array([mbarrier.initialised_in]), np.array([mbarrier.initialised_at])
        in_block, in_cluster = (synchronisation.met_at[level][lanes] for level in ("block", "cluster"))
        has_met = np.where(threads.block[lanes] == threads.block[owner], in_block, in_cluster) >= time
        if (early := ~has_met & ~synchronisation.ordering.knows(lanes, owner, time)).any():
            self._found.setdefault(mbarrier.initialised_by, early_use(context, mbarrier, int(lanes[early][-1])))

    def accessed(self, context: InstructionContext, touch: MemoryAccess) -> None:
        if touch.region.space not in ("shared", "global"):
            return
        watch = self._watches[context.batch]
        kind = "write" if not touch.read else "update" if touch.written else "read"
        accesses = watch.accesses(touch, kind, self._number_of(context, touch, kind))
        for earlier, later, cells in watch.conflicts(accesses):
            self._report(context, touch, earlier, later, accesses.shadow.offsets[cells])
        if isinstance(touch.step, Copy) and touch.step.bulk and kind == "read":
            self._check_proxies(context, touch, accesses)
        if "nc" in context.operation.spelling:
            self._check_unwritten(context, touch, accesses)
        watch.record_lanes(context.operation, touch, accesses)
        watch.record(accesses, touch.region)
        watch.record_visits(context.operation, touch)
        watch.synchronisation.access(context, touch)

    def _number_of(self, context: InstructionContext, touch: MemoryAccess, kind: str) -> int:
        if (context.operation, kind) not in self._numbers:
            self._numbers[context.operation, kind] = len(self._accessors)
            self._accessors.append(Accessor(context.operation, context.frame.code.flow, kind, touch.access.order))
        return self._numbers[context.operation, kind]

    def _race(
        self, context: InstructionContext, touch: MemoryAccess, earlier: Indices, later: Indices, offset: int
    ) -> Race:
        parties = (
            Party(self._accessors[record[OPERATION]], int(record[LANE]), max(-int(record[STAMP]), 0))
            for record in (earlier, later)
        )
        return Race(context.batch.threads, touch.region, offset, next(parties), next(parties))

    def _report(
        self, context: InstructionContext, touch: MemoryAccess, earlier: Indices, later: Indices, offsets: Indices
    ) -> None:
        """Races that follow the same barrier in the same region are taken to have one cause."""
        watch = self._watches[context.batch]
        synchronisation = watch.synchronisation
        for number in np.unique(earlier[:, OPERATION]).tolist():
            if (pair := (number, int(later[0, OPERATION]))) in self._settled:
                continue
            rows = np.flatnonzero(earlier[:, OPERATION] == number)
            row = rows[np.abs(earlier[rows, LANE] - later[rows, LANE]).argmax()]
            race = self._race(context, touch, earlier[row], later[row], int(offsets[row]))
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
                doubts = self._doubts.setdefault(context.batch, {})
                doubts.setdefault(pair, _Doubt(cause, race, defect, outlets)).readers += readers.tolist()
            else:
                self._settled.update([pair, pair[::-1]])
                self._note(cause, race, defect)

    def _note(self, cause: Hashable, race: Race, defect: Defect) -> None:
        self._found[cause] = with_conflict(self._found[cause], race) if cause in self._found else defect

    def _check_unwritten(self, context: InstructionContext, touch: MemoryAccess, accesses: Accesses) -> None:
        """Only stores that are ordered before the load count here, as the others are plain races."""
        ordering = self._watches[context.batch].synchronisation.ordering
        writes = accesses.shadow.records_of("write")[accesses.cells, 0]
        is_stale = (writes[:, STAMP] > 0) & ordering.knows(accesses.records[:, LANE], writes[:, LANE], writes[:, STAMP])
        if is_stale.any():
            self._found.setdefault(
                context.operation, stale_read(self._first_race(context, touch, accesses, writes, is_stale))
            )

    def _first_race(
        self, context: InstructionContext, touch: MemoryAccess, accesses: Accesses, earlier: Indices, races: Flags
    ) -> Race:
        row = first(races)
        offset = int(accesses.shadow.offsets[accesses.cells[row]])
        return self._race(context, touch, earlier[row], accesses.records[row], offset)

    def _check_proxies(self, context: InstructionContext, touch: MemoryAccess, accesses: Accesses) -> None:
        ordering, lanes = self._watches[context.batch].synchronisation.ordering, accesses.records[:, LANE]
        for kind in ("write", "update"):
            writes = accesses.shadow.records_of(kind)[accesses.cells, 0]
            writers, times = writes[:, LANE], writes[:, STAMP]
            unfenced = (times > 0) & ordering.knows(lanes, writers, times)
            unfenced &= ~ordering.knows_across_proxies(lanes, writers, times, touch.region.space)
            if (unfenced := unfenced & ~accesses.shadow.is_replicated[accesses.cells]).any():
                race = self._first_race(context, touch, accesses, writes, unfenced)
                self._found.setdefault((DefectKind.MISSING_PROXY_FENCE, touch.region.name), unfenced_copy(race))
