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

from ptxrw.isa.program import Operation
from ptxrw.isa.steps import Barrier, Copy, Exchange, Step
from ptxrw.machine.frames import Activation, first
from ptxrw.machine.hazards.idioms import Accessor, may_overlap
from ptxrw.machine.hazards.race_reports import (
    Party,
    Race,
    departed_host,
    early_use,
    sighting_of,
    stale_read,
    unfenced_copy,
    with_conflict,
)
from ptxrw.machine.hazards.shadow import LANE, OPERATION, STAMP
from ptxrw.machine.hazards.sightings import Hazard, Sighting
from ptxrw.machine.hazards.watch import Accesses, Watch
from ptxrw.machine.mbarriers import Mbarrier
from ptxrw.machine.observer import Observer, Touch
from ptxrw.machine.threads import Flags, Indices

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch


@dataclass
class _Doubt:
    """A race that counts only if one of the readers runs a store that depends on what it read."""

    cause: Hashable
    race: Race
    sighting: Sighting
    outlets: frozenset[Operation]
    readers: list[int] = field(default_factory=list)


class RaceDetector(Observer):
    """Run it with `batch_threads=1`, as its cost grows with the square of a batch."""

    def __init__(self) -> None:
        self._watches: dict[Batch, Watch] = {}
        self._found: dict[Hashable, Sighting] = {}
        self._doubts: dict[Batch, dict[tuple[int, int], _Doubt]] = {}
        self._accessors: list[Accessor] = []
        self._numbers: dict[tuple[Operation, str], int] = {}
        self._settled: set[tuple[int, int]] = set()  # pairs of accessors that are reported, or meant

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._found.values())

    def started(self, batch: Batch) -> None:
        self._watches[batch] = Watch(batch.threads)

    def ended(self, batch: Batch) -> None:
        watch = self._watches.pop(batch)
        for doubt in self._doubts.pop(batch, {}).values():
            if any(watch.storers[outlet][doubt.readers].any() for outlet in doubt.outlets):
                self._note(doubt.cause, doubt.race, doubt.sighting)
        for operation, lane, block in watch.visits_to_departed_blocks():
            self._found.setdefault(operation, departed_host(operation, batch.threads, lane, block))

    def stepping(self, site: Activation, step: Step) -> None:
        self._watches[site.batch].synchronisation.step(site, step)

    def exited(self, site: Activation) -> None:
        self._watches[site.batch].synchronisation.exit(site.lanes)

    def met(self, sites: Sequence[Activation], step: Barrier) -> None:
        self._watches[sites[0].batch].synchronisation.barrier(sites, step)

    def exchanged(self, sites: Sequence[Activation], step: Exchange) -> None:
        self._watches[sites[0].batch].synchronisation.exchange(sites, step)

    def signalled(self, site: Activation, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(site, mbarrier, lanes)
        self._watches[site.batch].synchronisation.signal(site, mbarrier, lanes)

    def awaited(self, site: Activation, mbarrier: Mbarrier, lanes: Indices) -> None:
        self._check_initialised(site, mbarrier, lanes)
        self._watches[site.batch].synchronisation.phase_seen(site, mbarrier, lanes)

    def _check_initialised(self, site: Activation, mbarrier: Mbarrier, lanes: Indices) -> None:
        """Any barrier will do, as a relaxed one after `fence.mbarrier_init` does."""
        threads, synchronisation = site.batch.threads, self._watches[site.batch].synchronisation
        owner, time = np.array([mbarrier.initialised_in]), np.array([mbarrier.initialised_at])
        in_block, in_cluster = (synchronisation.met_at[level][lanes] for level in ("block", "cluster"))
        has_met = np.where(threads.block[lanes] == threads.block[owner], in_block, in_cluster) >= time
        if (early := ~has_met & ~synchronisation.ordering.knows(lanes, owner, time)).any():
            self._found.setdefault(mbarrier.initialised_by, early_use(site, mbarrier, int(lanes[early][-1])))

    def touched(self, site: Activation, touch: Touch) -> None:
        if touch.region.space not in ("shared", "global"):
            return
        watch = self._watches[site.batch]
        kind = "write" if not touch.read else "update" if touch.written else "read"
        accesses = watch.accesses(touch, kind, self._number_of(site, touch, kind))
        for earlier, later, cells in watch.conflicts(accesses):
            self._report(site, touch, earlier, later, accesses.shadow.offsets[cells])
        if isinstance(touch.step, Copy) and touch.step.bulk and kind == "read":
            self._check_proxies(site, touch, accesses)
        if "nc" in site.operation.spelling:
            self._check_unwritten(site, touch, accesses)
        watch.record_lanes(site.operation, touch, accesses)
        watch.record(accesses, touch.region)
        watch.record_visits(site.operation, touch)
        watch.synchronisation.access(site, touch)

    def _number_of(self, site: Activation, touch: Touch, kind: str) -> int:
        if (site.operation, kind) not in self._numbers:
            self._numbers[site.operation, kind] = len(self._accessors)
            self._accessors.append(Accessor(site.operation, site.frame.code.flow, kind, touch.access.order))
        return self._numbers[site.operation, kind]

    def _race(self, site: Activation, touch: Touch, earlier: Indices, later: Indices, offset: int) -> Race:
        parties = (
            Party(self._accessors[record[OPERATION]], int(record[LANE]), max(-int(record[STAMP]), 0))
            for record in (earlier, later)
        )
        return Race(site.batch.threads, touch.region, offset, next(parties), next(parties))

    def _report(self, site: Activation, touch: Touch, earlier: Indices, later: Indices, offsets: Indices) -> None:
        """Races that follow the same barrier in the same region are taken to have one cause."""
        watch = self._watches[site.batch]
        synchronisation = watch.synchronisation
        for number in np.unique(earlier[:, OPERATION]).tolist():
            if (pair := (number, int(later[0, OPERATION]))) in self._settled:
                continue
            rows = np.flatnonzero(earlier[:, OPERATION] == number)
            row = rows[np.abs(earlier[rows, LANE] - later[rows, LANE]).argmax()]
            race = self._race(site, touch, earlier[row], later[row], int(offsets[row]))
            sighting = sighting_of(race, synchronisation)
            cause = (sighting.hazard, touch.region.name, synchronisation.last_meeting)
            reader = race.later if race.later.accessor.kind == "read" else race.earlier
            if may_overlap(race.earlier.accessor, race.later.accessor):
                self._settled.update([pair, pair[::-1]])
            elif touch.region.space == "global" and (outlets := reader.accessor.guarded_outlets):
                readers = later[rows, LANE]
                if reader is race.earlier:
                    readers = watch.unordered_readers(reader.operation, offsets[rows], later[rows, LANE])
                    readers = np.concatenate([readers, earlier[rows, LANE]])
                doubts = self._doubts.setdefault(site.batch, {})
                doubts.setdefault(pair, _Doubt(cause, race, sighting, outlets)).readers += readers.tolist()
            else:
                self._settled.update([pair, pair[::-1]])
                self._note(cause, race, sighting)

    def _note(self, cause: Hashable, race: Race, sighting: Sighting) -> None:
        self._found[cause] = with_conflict(self._found[cause], race) if cause in self._found else sighting

    def _check_unwritten(self, site: Activation, touch: Touch, accesses: Accesses) -> None:
        """Only stores that are ordered before the load count here, as the others are plain races."""
        ordering = self._watches[site.batch].synchronisation.ordering
        writes = accesses.shadow.records_of("write")[accesses.cells, 0]
        is_stale = (writes[:, STAMP] > 0) & ordering.knows(accesses.records[:, LANE], writes[:, LANE], writes[:, STAMP])
        if is_stale.any():
            self._found.setdefault(
                site.operation, stale_read(self._first_race(site, touch, accesses, writes, is_stale))
            )

    def _first_race(self, site: Activation, touch: Touch, accesses: Accesses, earlier: Indices, races: Flags) -> Race:
        row = first(races)
        offset = int(accesses.shadow.offsets[accesses.cells[row]])
        return self._race(site, touch, earlier[row], accesses.records[row], offset)

    def _check_proxies(self, site: Activation, touch: Touch, accesses: Accesses) -> None:
        ordering, lanes = self._watches[site.batch].synchronisation.ordering, accesses.records[:, LANE]
        for kind in ("write", "update"):
            writes = accesses.shadow.records_of(kind)[accesses.cells, 0]
            writers, times = writes[:, LANE], writes[:, STAMP]
            unfenced = (times > 0) & ordering.knows(lanes, writers, times)
            unfenced &= ~ordering.knows_across_proxies(lanes, writers, times, touch.region.space)
            if (unfenced := unfenced & ~accesses.shadow.is_replicated[accesses.cells]).any():
                race = self._first_race(site, touch, accesses, writes, unfenced)
                self._found.setdefault((Hazard.MISSING_PROXY_FENCE, touch.region.name), unfenced_copy(race))
