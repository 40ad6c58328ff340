"""Finds accesses to the same bytes that nothing orders, among the threads of a batch.

The order in which the executor happened to run them plays no part. Threads that store one and the same value do
not conflict with each other, nor with readers that come after any of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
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
    unfenced_copy,
    with_conflict,
)
from ptxrw.machine.hazards.shadow import LANE, OPERATION, STAMP
from ptxrw.machine.hazards.sightings import Sighting
from ptxrw.machine.hazards.watch import Accesses, Watch
from ptxrw.machine.mbarriers import Mbarrier
from ptxrw.machine.observer import Observer, Touch
from ptxrw.machine.threads import Indices

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch


class RaceDetector(Observer):
    """Run it with `batch_threads=1`, as its cost grows with the square of a batch."""

    def __init__(self) -> None:
        self._watches: dict[Batch, Watch] = {}
        self._found: dict[Hashable, Sighting] = {}
        self._accessors: list[Accessor] = []
        self._numbers: dict[tuple[Operation, str], int] = {}
        self._settled: set[tuple[int, int]] = set()  # pairs of accessors that are reported, or meant

    @property
    def sightings(self) -> list[Sighting]:
        return list(self._found.values())

    def started(self, batch: Batch) -> None:
        self._watches[batch] = Watch(batch.threads)

    def ended(self, batch: Batch) -> None:
        for operation, lane, block in self._watches.pop(batch).visits_to_departed_blocks():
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
        synchronisation = self._watches[site.batch].synchronisation
        for number in np.unique(earlier[:, OPERATION]).tolist():
            if (pair := (number, int(later[0, OPERATION]))) in self._settled:
                continue
            self._settled.update([pair, pair[::-1]])
            rows = np.flatnonzero(earlier[:, OPERATION] == number)
            row = rows[np.abs(earlier[rows, LANE] - later[rows, LANE]).argmax()]
            race = self._race(site, touch, earlier[row], later[row], int(offsets[row]))
            if not may_overlap(race.earlier.accessor, race.later.accessor):
                sighting = sighting_of(race, synchronisation)
                cause = (sighting.hazard, touch.region.name, synchronisation.last_meeting)
                self._found[cause] = with_conflict(self._found[cause], race) if cause in self._found else sighting

    def _check_proxies(self, site: Activation, touch: Touch, accesses: Accesses) -> None:
        ordering, lanes = self._watches[site.batch].synchronisation.ordering, accesses.records[:, LANE]
        for kind in ("write", "update"):
            writes = accesses.shadow.records_of(kind)[accesses.cells, 0]
            writers, times = writes[:, LANE], writes[:, STAMP]
            unfenced = (times > 0) & ordering.knows(lanes, writers, times)
            unfenced &= ~ordering.knows_across_proxies(lanes, writers, times, touch.region.space)
            if (unfenced := unfenced & ~accesses.shadow.is_replicated[accesses.cells]).any():
                row = first(unfenced)
                offset = int(accesses.shadow.offsets[accesses.cells[row]])
                race = self._race(site, touch, writes[row], accesses.records[row], offset)
                self._found.setdefault(site.operation, unfenced_copy(race))
