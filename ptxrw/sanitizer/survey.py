"""A cheap pass over the whole grid, which says which clusters the checkers must run.

It finds the regions of global memory in which clusters meet, and sorts the clusters by their behaviour. Two behave
alike if each thread runs the same steps, on the same addresses of shared and local memory, with the same barriers, lane
masks and counts. Their addresses in a region that the grid writes must differ by one constant, and their stores must
agree in the equalities that excuse a race. If no clusters meet, what the checkers show for one holds for all like it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ptxrw.analysis.slicing import shaping_terms
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.steps import (
    Async,
    Atomic,
    Barrier,
    Commit,
    Exchange,
    MbarrierInit,
    MbarrierTest,
    MbarrierUpdate,
    Step,
)
from ptxrw.ir.symbols import content
from ptxrw.machine.happens_before.clocks import ScopeLevel
from ptxrw.machine.happens_before.messages import FlagReads
from ptxrw.machine.lanes import Indices, broadcast, collisions, first, hashed
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.records import record
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.operators import mask
from ptxrw.terms.term import Term

_OWNER_SIZE = 4
_NOBODY, _SEVERAL = 0, mask(8 * _OWNER_SIZE)  # any other owner is a cluster's number plus one
_WIDEST_CELL = 4


@record
class SurveyFocus:
    """What runs under the checkers have shown to matter. A survey is too coarse if they later show more."""

    widths: Mapping[str, int] = field(default_factory=dict)  # of the narrowest access to each region that is written
    colliding_stores: frozenset[Operation] = frozenset()
    repeating_stores: frozenset[Operation] = frozenset()
    conditions: frozenset[Operation] = frozenset()  # their predicates may decide whether undefined bits are used

    @property
    def stores(self) -> tuple[frozenset[Operation], frozenset[Operation]]:
        return self.colliding_stores, self.repeating_stores

    def hashes_the_values_of(self, other: "SurveyFocus") -> bool:
        return (self.stores, self.conditions) == (other.stores, other.conditions)

    def __or__(self, other: "SurveyFocus") -> "SurveyFocus":
        return SurveyFocus(
            {**other.widths, **self.widths},
            self.colliding_stores | other.colliding_stores,
            self.repeating_stores | other.repeating_stores,
            self.conditions | other.conditions,
        )


class _Owners:
    """Says for each cell of a region which cluster has read it, written it, or reduced into it."""

    def __init__(self, region: Region, width: int) -> None:
        self._width = width
        self._size = (region.size // width + 1) * _OWNER_SIZE
        self._tables: dict[str, PagedBytes] = {}

    def meetings(self, kind: str, event: MemoryAccess, clusters: Indices) -> Iterator[tuple[str, int, int]]:
        """Enters the access. Yields the kind of an access by another cluster that conflicts, and both clusters."""
        starts = np.arange(0, event.size, self._width)
        places = ((event.offsets[:, None] + starts) // self._width * _OWNER_SIZE).ravel()
        owners = (clusters + 1).astype(np.uint64).repeat(len(starts))
        if kind not in self._tables:
            self._tables[kind] = PagedBytes(self._size, lambda start, stop: np.zeros(0, np.uint8))
        for other_kind, table in self._tables.items():
            others = table.load(places, _OWNER_SIZE)
            if other_kind == kind:
                table.store(places, _OWNER_SIZE, owners)
                is_own = (others == _NOBODY) | (others == owners)
                others = np.where(is_own, table.load(places, _OWNER_SIZE), others)
            if (is_met := (others != _NOBODY) & (others != owners)).any():
                if other_kind == kind:
                    table.store(places[is_met], _OWNER_SIZE, np.full(is_met.sum(), _SEVERAL, np.uint64))
                if other_kind != kind or kind not in ("read", "reduce"):
                    own, other = int(owners[first(is_met)]), int(others[first(is_met)])
                    yield other_kind, own - 1, (own if other == _SEVERAL else other) - 1


@dataclass
class _Traces:
    """Hashes of what each lane of a batch has done."""

    steps: NDArray[np.uint64]
    details: NDArray[np.uint64]  # a sum of terms, each of which is mixed with the steps so far
    origins: dict[Region, Indices] = field(default_factory=dict)  # each cluster's first offset in a region, or -1

    def add(self, lanes: Indices, details: Lanes | Indices) -> None:
        np.add.at(self.details, lanes, hashed(self.steps[lanes] + details.astype(np.uint64)))


class GridSurvey(Observer):
    def __init__(self, focus: SurveyFocus) -> None:
        self.widths = dict(focus.widths)
        self.is_complete = True  # if not, a region was found to be written only after reads of it had been passed over
        self.meetings: dict[str, tuple[int, int]] = {}  # for each region in which clusters conflict, two of them
        self.meets_only_in_atomics = True
        self.behaviours: dict[int, int] = {}  # a hash for each cluster that has ended, by its number
        self._focus = focus
        self._traces: dict[Threads, _Traces] = {}
        self._owners: dict[Region, _Owners] = {}
        self._passed_over: set[Region] = set()
        self._flag_reads = FlagReads()
        self._users_of_held_registers = cache(_users_of_held_registers)
        self._operations: dict[Operation, int] = defaultdict(lambda: len(self._operations) + 1)

    @property
    def sharing(self) -> dict[str, bool]:
        """Says for each region that is written whether clusters meet in it."""
        return {name: name in self.meetings for name in self.widths}

    def unlike(self, clusters: Collection[int]) -> list[int]:
        """Returns one cluster for each behaviour that none of these has."""
        known = {self.behaviours[cluster] for cluster in clusters}
        firsts = {behaviour: cluster for cluster, behaviour in reversed(self.behaviours.items())}
        return [cluster for behaviour, cluster in firsts.items() if behaviour not in known]

    def started(self, threads: Threads) -> None:
        self._traces[threads] = _Traces(*np.zeros((2, threads.count), np.uint64))

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        traces = self._traces.pop(threads)
        lanes = (traces.steps + traces.details).reshape(len(threads.cluster_numbers), -1)
        hashes = hashed(lanes + hashed(np.arange(lanes.shape[1], dtype=np.uint64))).sum(axis=1)
        self.behaviours.update(zip(threads.cluster_numbers.tolist(), hashes.tolist(), strict=True))

    def stepping(self, view: InstructionView, step: Step) -> None:
        self._count(view)
        for term in _synchronising_terms(step):
            if term.value is None:
                self._add_value(view, term)

    def completed(self, view: InstructionView) -> None:
        operation = view.operation
        if operation in self._focus.conditions:
            self._count(view)
            for register in operation.writes:
                self._add_value(view, content(register))
        elif operation.guard is not None and operation in self._users_of_held_registers(view.flow.routine):
            self._count(view)

    def _count(self, view: InstructionView) -> None:
        traces = self._traces[view.threads]
        lanes = slice(None) if len(view.lanes) == view.threads.count else view.lanes
        traces.steps[lanes] = hashed(traces.steps[lanes] + np.uint64(self._operations[view.operation]))

    def _add_value(self, view: InstructionView, term: Term) -> None:
        self._traces[view.threads].add(view.lanes, broadcast(view.value(term), len(view.lanes)))

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        for view in views:
            if isinstance(own := view.current_step, Exchange) and len(own.reads) == 1:
                self._add_value(view, own.reads[0].lane)

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        threads, region, traces = view.threads, event.region, self._traces[view.threads]
        if region.space == "global" and self._is_written(event):
            self._find_meetings(view, event)
            traces.add(event.lanes, event.offsets - self._origins(threads, event))
        elif region.space in ("shared", "tensor"):
            blocks_before = threads.block[event.lanes] - threads.rank[event.lanes]
            traces.add(event.lanes, event.offsets - blocks_before * region.stride)
        elif region.space == "local":
            traces.add(event.lanes, event.offsets - event.lanes * region.stride)
        if view.operation in self._focus.repeating_stores and event.written:
            traces.add(event.lanes, _digests(event.written))
        elif view.operation in self._focus.colliding_stores and event.written:
            order, _ = collisions(event.offsets)
            offsets, values = event.offsets[order], _digests(event.written)[order]
            differing = event.lanes[order[1:][(offsets[1:] == offsets[:-1]) & (values[1:] != values[:-1])]]
            traces.add(differing, np.ones_like(differing))

    def _is_written(self, event: MemoryAccess) -> bool:
        region = event.region
        if region.name not in self.widths:
            if not event.written:
                self._passed_over.add(region)
                return False
            self.widths[region.name] = min(event.size, _WIDEST_CELL)
            self.is_complete &= region not in self._passed_over
        return True

    def _origins(self, threads: Threads, event: MemoryAccess) -> Indices:
        origins = self._traces[threads].origins.setdefault(event.region, np.full(len(threads.cluster_numbers), -1))
        clusters = threads.cluster[event.lanes]
        if (is_new := origins[clusters] < 0).any():
            origins[clusters[is_new][::-1]] = event.offsets[is_new][::-1]
        return origins[clusters]

    def _find_meetings(self, view: InstructionView, event: MemoryAccess) -> None:
        """A *reduction* is an atomic that is one for the whole grid, and from which no thread learns anything."""
        region, threads = event.region, view.threads
        if region.name in self.meetings and not self.meets_only_in_atomics:
            return
        kind = "write" if event.written else "read"
        if isinstance(event.step, Atomic) and ScopeLevel.of(event.access.scope) is ScopeLevel.GRID:
            kind = "update" if self._flag_reads.heeds(view.flow, view.operation) else "reduce"
        if region not in self._owners:
            self._owners[region] = _Owners(region, self.widths[region.name])
        clusters = threads.cluster_numbers[threads.cluster[event.lanes]]
        for other_kind, one, other in self._owners[region].meetings(kind, event, clusters):
            self.meetings.setdefault(region.name, (one, other))
            self.meets_only_in_atomics &= {kind, other_kind} <= {"update", "reduce"}


def _users_of_held_registers(routine: Routine) -> frozenset[Operation]:
    held = routine.held_registers
    return frozenset(each for each in routine.operations if not held.isdisjoint((*each.reads, *each.writes)))


def _synchronising_terms(step: Step) -> list[Term]:
    """Returns the terms that decide whom a step synchronises with."""
    match step:
        case Barrier() | MbarrierInit() | MbarrierUpdate() | MbarrierTest():
            return shaping_terms(step)
        case Exchange(members=Term() as members):
            return [members]
        case Async(signal=MbarrierUpdate(access)) | Commit(signal=MbarrierUpdate(access)):
            return [access.address, access.when]
    return []


def _digests(elements: Sequence[Lanes]) -> NDArray[np.uint64]:
    """Returns a hash of each lane's elements."""
    digests = np.zeros(len(elements[0]), np.uint64)
    for element in elements:
        words = (element ^ element >> WORD) & mask(WORD) if element.dtype == object else element
        digests = hashed(digests + words.astype(np.uint64))
    return digests
