"""Adds the edges that barriers, fences, flags, mbarriers and waits make."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import (
    Access,
    Async,
    Atomic,
    Barrier,
    Commit,
    Exchange,
    Fence,
    MbarrierTest,
    MbarrierUpdate,
    Queue,
    Step,
    Wait,
)
from ptxrw.ir.tensor_memory import TmemFence
from ptxrw.machine.domain import Purpose
from ptxrw.machine.happens_before.clocks import (
    PROXY_LAYERS,
    GridReleases,
    HappensBefore,
    ScopeLevel,
    Snapshots,
    ThreadNumbering,
    ThreadView,
    joined,
)
from ptxrw.machine.happens_before.completions import WorkCompletions, WorkInFlight
from ptxrw.machine.happens_before.messages import (
    ACQUIRING,
    RELEASING,
    FlagReads,
    ReleaseSequence,
    coherence_order,
    released_by,
)
from ptxrw.machine.happens_before.tmem_fences import TmemFences
from ptxrw.machine.lanes import Flags, Indices, grouped, run_starts
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.terms.term import Term

_MESSAGE_WORK = 100


@dataclass
class SignalsSeen:
    """The reads that have found a release. The edges that they gave may hold under this schedule alone."""

    last_read: Operation | None = None
    tests: dict[Operation, ControlFlow] = field(default_factory=dict)  # of mbarriers
    between_warps: bool = False  # a flag has linked warps of one cluster, or an mbarrier's phases may shift
    between_clusters: bool = False
    by_convergence: bool = False  # a warp barrier has had a mask that may come from `activemask`
    has_restricted_fences: bool = False
    unordered: set[str] = field(default_factory=set)  # the regions where a load has found a write that it may miss


class CheckedMemory(NamedTuple):
    """Global memory, or the shared memory of the blocks with one rank in their cluster."""

    space: str
    rank: int = 0

    def holds(self, threads: Threads, region: Region, offsets: Indices) -> Flags:
        if region.space == self.space == "shared":
            return np.asarray(offsets // region.stride % threads.geometry.cluster.volume == self.rank)
        return np.full(len(offsets), region.space == self.space)


class GridOrder:
    """The part of the relation that the batches of a run share.

    A fence that is restricted to shared memory orders only some accesses. With a `memory`, the relation is that of the
    accesses to it. With none, such a fence counts for all.
    """

    def __init__(self, threads: Threads, memory: CheckedMemory | None = None) -> None:
        self.memory = memory
        self.numbering = ThreadNumbering(threads)
        self.releases = GridReleases()
        self.completions = WorkCompletions()
        self.flags: dict[Region, dict[int, ReleaseSequence]] = defaultdict(dict)  # in global memory, by offset
        self.seen = SignalsSeen()
        self.reads = FlagReads()


class _Arrivals:
    """The views with which lanes have arrived in one phase of a barrier."""

    def __init__(self, ordering: HappensBefore) -> None:
        self._ordering = ordering
        self.snapshots = ordering.new_snapshots()
        self._is_relaxed: Flags = np.zeros(len(self.snapshots.rows), np.bool_)

    def add(self, lanes: Indices, *, is_relaxed: bool = False) -> None:
        self._ordering.take_snapshot(self.snapshots, lanes)
        self._is_relaxed[lanes] = is_relaxed

    def released(self, lanes: Indices) -> Iterator[ThreadView]:
        is_relaxed = self._is_relaxed[lanes]
        if not is_relaxed.all():
            yield self._ordering.view_of(lanes[~is_relaxed], self.snapshots)
        if is_relaxed.any():
            view = self._ordering.view_of(lanes[is_relaxed], self.snapshots)
            yield released_by(view, "relaxed", ScopeLevel.CLUSTER)[ScopeLevel.CLUSTER]


class Synchronisation:
    """The relation as it stands in one batch. Without a `GridOrder`, it knows of no other."""

    def __init__(self, threads: Threads, grid: GridOrder | None = None) -> None:
        self._threads = threads
        self.grid = grid = grid or GridOrder(threads)
        self.ordering = ordering = HappensBefore(threads, grid.numbering, grid.releases)
        self.work = WorkInFlight(ordering, grid.completions, threads.count)
        self.tmem_fences = TmemFences(ordering, threads)
        # A lane that does not wait may arrive again before the first barrier completes: at a block's barrier of another
        # number, or in the next phase of the cluster's. So each number, and each parity, has its own views.
        self._block_arrivals: dict[int, _Arrivals] = defaultdict(lambda: _Arrivals(ordering))
        self._cluster_arrivals = _Arrivals(ordering), _Arrivals(ordering)
        self._exits = _Arrivals(ordering)
        self._flags: dict[Region, dict[int, ReleaseSequence]] = defaultdict(dict)  # in shared memory
        self._phases: dict[Mbarrier, dict[int, ReleaseSequence]] = {}
        self._signals: dict[tuple[Region | Queue, int], int] = {}  # columns, by mbarrier or by queue and warp
        # All that a cluster has done up to this time, other than asynchronous work, happens before its next accesses.
        self.settled_at = 0
        self._has_read_active_lanes = False
        self.last_barrier: Operation | None = None
        self.relaxed_arrival: Operation | None = None  # the last arrival at the cluster barrier, if it was relaxed
        self.last_waits: dict[Queue, tuple[Operation, Wait]] = {}
        # When each lane last passed a barrier of that level or a wider one, even a relaxed barrier.
        self.met_at = {level: np.zeros(threads.count, np.int64) for level in ("block", "cluster")}
        # The last phase of the cluster barrier in which each lane has arrived, and for which it has waited.
        self.arrived_in, self.waited_for = np.zeros((2, threads.count), np.int64)

    def step(self, view: InstructionView, step: Step) -> None:
        self.ordering.now = view.time
        self.work.running = outer.queue if isinstance(outer := view.current_step, Async) else None
        match step:
            case Barrier(level="block"):
                for number, rows in grouped(view.integers(step.number, Purpose.COUNT)):
                    self._block_arrivals[number].add(view.lanes[rows])
            case Barrier(arrives=True):
                self._arrive_in_cluster(view.lanes, is_relaxed=not step.orders_memory)
                self.arrived_in[view.lanes] += 1
                self.relaxed_arrival = None if step.orders_memory else view.operation
            case Fence():
                self._fence(view.lanes, step)
            case TmemFence(releases):
                (self.tmem_fences.release if releases else self.tmem_fences.acquire)(view.lanes)
            case Async():
                self.work.start(view.operation, view.lanes, step)
            case Commit(signal=None):
                self.work.commit(view.lanes, step.queue)
            case Wait():
                (self._await_products if step.queue is Queue.MATRIX else self.work.wait)(view.lanes, step)
                self.last_waits[step.queue] = view.operation, step

    def _await_products(self, lanes: Indices, step: Wait) -> None:
        """One thread's wait counts for its whole warpgroup. If the warps have diverged, it completes all their work."""
        threads = self._threads
        for warpgroup, rows in grouped(threads.warpgroup[lanes]):
            members = np.flatnonzero(threads.warpgroup == warpgroup)
            self.work.wait(members, step if len(rows) == len(members) else replace(step, pending=-1))
            self.ordering.acquire(lanes[rows], self.ordering.view_of(members[::WARP_SIZE]))

    def _fence(self, lanes: Indices, step: Fence) -> None:
        if step.proxy is not None:
            for space in PROXY_LAYERS:
                if step.proxy.startswith("async") and (step.limit is None or space in step.limit):
                    self.ordering.fence_proxies(lanes, space)
        elif step.limit != "mbarrier_init" and len(lanes := self._covering(lanes, step)):
            if step.order in ACQUIRING:
                self.ordering.acquire_observed(lanes, ScopeLevel.of(step.scope))
            if step.order in RELEASING:
                self.ordering.fence_releases(lanes, ScopeLevel.of(step.scope))

    def _covering(self, lanes: Indices, step: Fence) -> Indices:
        """Returns the lanes whose fence covers the memory that the relation is about."""
        self.grid.seen.has_restricted_fences |= step.limit is not None
        if step.limit is None or (memory := self.grid.memory) is None:
            return lanes
        if memory.space != "shared":
            return lanes[:0]
        return lanes[self._threads.rank[lanes] == memory.rank] if step.limit.endswith("cta") else lanes

    def exit(self, lanes: Indices, levels: Sequence[str] = ("block", "cluster")) -> None:
        if "block" in levels:
            self._exits.add(lanes)
        if "cluster" in levels:
            self._arrive_in_cluster(lanes, is_relaxed=False)

    def _arrive_in_cluster(self, lanes: Indices, *, is_relaxed: bool) -> None:
        for parity, rows in grouped((self.arrived_in[lanes] + 1) % 2):
            self._cluster_arrivals[parity].add(lanes[rows], is_relaxed=is_relaxed)

    def barrier(self, views: Sequence[InstructionView], step: Barrier) -> None:
        waiting = [view for view in views if _waits(view)]
        if not waiting:
            return
        waiters, self.last_barrier = np.concatenate([view.lanes for view in waiting]), waiting[-1].operation
        if step.level == "block":
            self._complete_in_blocks(views, waiters)
        else:
            self._complete_in_clusters(waiters)
        self.met_at["block"][waiters] = self.met_at[step.level][waiters] = self.ordering.now

    def _complete_in_blocks(self, views: Sequence[InstructionView], waiters: Indices) -> None:
        threads = self._threads
        is_for_all = np.ones(threads.block_count, np.bool_)
        for view in filter(_waits, views):
            if isinstance(step := view.current_step, Barrier) and step.count is not None:
                counts = view.integers(step.count, Purpose.COUNT)
                is_for_all[threads.block[view.lanes]] = (counts == 0) | (counts >= threads.per_block)
        has_arrived = lanes_among(views)
        has_exited, numbers = ~threads.is_live & ~has_arrived & is_for_all[threads.block], barrier_numbers(views)
        all_wait = len(waiters) == np.count_nonzero(threads.is_live | has_arrived)
        if all_wait and is_for_all.all() and threads.geometry.cluster.volume == 1:
            self.settled_at = self.ordering.now
            is_regular = len(waiters) == threads.count and len(set(numbers.values())) == 1
            if is_regular and self.ordering.join_clusters(self.arrivals_at(numbers[0])):
                return
        for block, rows in grouped(threads.block[waiters]):
            members = threads.all[block * threads.per_block :][: threads.per_block]
            released = [*self._block_arrivals[numbers[block]].released(members[has_arrived[members]])]
            released += self._exits.released(members[has_exited[members]])
            self.ordering.acquire(waiters[rows], joined(released))

    def _complete_in_clusters(self, waiters: Indices) -> None:
        size, phases = self.grid.numbering.per_cluster, self.arrived_in[waiters]
        self.waited_for[waiters] = phases
        for key, rows in grouped(2 * self._threads.cluster[waiters] + phases % 2):
            members = self._threads.all[key // 2 * size :][:size]
            self.ordering.acquire(waiters[rows], joined(self._cluster_arrivals[key % 2].released(members)))

    def arrivals_at(self, number: int) -> Snapshots:
        """Returns the view with which each lane last arrived at that barrier of its block."""
        return self._block_arrivals[number].snapshots

    def exchange(self, views: Sequence[InstructionView], step: Exchange) -> None:
        self._has_read_active_lanes |= step.depends_on_schedule
        if step.orders_memory and step.members is not None and step.members.value is None:
            self.grid.seen.by_convergence |= self._has_read_active_lanes
        if not (step.orders_memory or (step.reads and self._has_split_views(views))):
            return
        lanes = np.concatenate([view.lanes for view in views])
        masks = np.concatenate([view.integers(_present(view), Purpose.LANE) for view in views])
        for _, members in grouped(self._threads.warp[lanes] << WARP_SIZE | masks):
            if step.orders_memory:
                self.ordering.acquire(lanes[members], self.ordering.view_of(lanes[members]))
            else:
                self.ordering.share_acquired(lanes[members])

    def _has_split_views(self, views: Sequence[InstructionView]) -> bool:
        """Says whether a flag or an mbarrier may have told some lanes of a warp more than others."""
        if self.grid.seen.last_read is None:
            return False
        lanes = np.sort(np.concatenate([view.lanes for view in views]))
        return bool(np.diff(self.ordering.current.rows[lanes])[np.diff(self._threads.warp[lanes]) == 0].any())

    def access(self, view: InstructionView, event: MemoryAccess) -> None:
        """A strong write leaves a release at its address, and a strong read that is heeded takes it from there."""
        access, flags = event.access, (self.grid.flags if event.region.space == "global" else self._flags)[event.region]
        if event.read and access.order in ACQUIRING:
            self.ordering.acquire_observed(event.lanes, ScopeLevel.of(access.scope))
        may_release = bool(event.written) and access.order != "weak" and self._may_release(event.lanes, access)
        may_release = may_release and self.grid.reads.may_occur(view.flow)
        if not (flags or may_release):
            return
        if not event.read:
            self._store(event, flags, may_release=may_release)
        elif access.order != "weak":
            self._read_or_update(view, event, flags, may_release=may_release)

    def _may_release(self, lanes: Indices, access: Access) -> bool:
        return access.order in RELEASING or bool(self.ordering.has_fenced[lanes].any())

    def _store(self, event: MemoryAccess, flags: dict[int, ReleaseSequence], *, may_release: bool) -> None:
        """A store ends the release sequence of other threads. Of lanes that collide, a reader follows just one."""
        writers = dict(zip(event.offsets.tolist(), event.lanes.tolist(), strict=True))
        for offset in writers.keys() if may_release else writers.keys() & flags.keys():
            lane = writers[offset]
            if offset in flags and self.ordering.first + lane not in flags[offset].releasers:
                del flags[offset]
            if may_release:
                self._release(np.array([lane]), event.access, flags.setdefault(offset, ReleaseSequence()), event.region)

    def _read_or_update(
        self, view: InstructionView, event: MemoryAccess, flags: dict[int, ReleaseSequence], *, may_release: bool
    ) -> None:
        """Atomics go warp by warp, each taking only from those before it. One that changes nothing only reads."""
        is_heeded, reading = self.grid.reads.heeds(view.flow, view.operation), np.ones(len(event.lanes), np.bool_)
        if may_release and isinstance(event.step, Atomic):
            order = coherence_order(event)
            changing = np.flatnonzero(event.read[0] != event.written[0]) if order is None else order
            reading[changing] = order is None
            for offset, lanes in self._by_address_and_warp(event, changing):
                sequence = flags.setdefault(offset, ReleaseSequence())
                self._release(lanes, event.access, sequence, event.region)
                if is_heeded and order is not None:
                    self._read_flag(view, lanes, event.access, sequence)
        rows = np.flatnonzero(reading) if is_heeded else event.lanes[:0]
        for offset, lanes in self._by_address_and_warp(event, rows[np.argsort(event.offsets[rows], kind="stable")]):
            if offset in flags:
                self._read_flag(view, lanes, event.access, flags[offset])

    def _by_address_and_warp(self, event: MemoryAccess, rows: Indices) -> Iterator[tuple[int, Indices]]:
        lanes = event.lanes[rows]
        entries = zip(event.offsets[rows].tolist(), self._threads.warp[lanes].tolist(), lanes.tolist(), strict=True)
        for (offset, _), run in groupby(entries, key=lambda entry: entry[:2]):
            yield offset, np.array([lane for _, _, lane in run])

    def _read_flag(self, view: InstructionView, lanes: Indices, read: Access, sequence: ReleaseSequence) -> None:
        """The lanes are of one warp."""
        seen, cluster = self.grid.seen, self.ordering.cluster_of(int(lanes[0]))
        seen.last_read = view.operation
        seen.between_warps |= not sequence.warps.get(cluster, set()) <= {self._threads.warp[lanes[0]]}
        seen.between_clusters |= len(sequence.warps) > (cluster in sequence.warps)
        self._acquire(lanes, read, sequence)

    def _groups_of(self, lane: int) -> tuple[int, int]:
        """Returns the numbers, within the run, of the lane's block and cluster."""
        return (self.ordering.first + lane) // self._threads.per_block, self.ordering.cluster_of(lane)

    def _release(self, lanes: Indices, write: Access, sequence: ReleaseSequence, region: Region) -> None:
        """The lanes are of one block."""
        if not self._may_release(lanes, write):
            return
        self.grid.releases.work += _MESSAGE_WORK
        (block, cluster), geometry = self._groups_of(int(lanes[0])), self._threads.geometry
        parts = released_by(self.ordering.view_of(lanes), write.order, ScopeLevel.of(write.scope))
        sequence.release_to_block(block, parts[ScopeLevel.BLOCK])
        sequence.warps.setdefault(cluster, set()).add(int(self._threads.warp[lanes[0]]))
        if geometry.cluster.volume > 1:
            sequence.release_to_cluster(cluster, parts[ScopeLevel.CLUSTER])
        if region.space == "global" and geometry.clusters.volume > 1:
            sequence.to_grid |= self.grid.releases.add(cluster, parts[ScopeLevel.GRID].current)
        if write.order in RELEASING:
            sequence.releasers.update((self.ordering.first + lanes).tolist())

    def _acquire(self, lanes: Indices, read: Access, sequence: ReleaseSequence) -> None:
        """The lanes are of one block."""
        self.grid.releases.work += _MESSAGE_WORK
        self.ordering.acquire(lanes, sequence.gain_of(read, *self._groups_of(int(lanes[0]))))

    def signal(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        step, phases = view.current_step, self._phases.setdefault(mbarrier, {})
        if mbarrier.phase not in phases:
            phases[mbarrier.phase] = phases.get(mbarrier.phase - 1, ReleaseSequence()).continued()
            phases.pop(mbarrier.phase - 2, None)
        sequence, (owner, cluster) = phases[mbarrier.phase], self._groups_of(mbarrier.initialised_in)
        match step:
            case Async(signal=MbarrierUpdate(access)):
                self.work.signal_latest(lanes, column := self._column((mbarrier.region, mbarrier.offset), cluster))
                sequence.release_to_block(owner, ThreadView(self.ordering.clock_of_signal(column)))
                if access.order in RELEASING:
                    sequence.release_to_block(owner, self.ordering.view_of(lanes))
            case Commit(queue, MbarrierUpdate(access)):
                # A column for each warp, so that every later signal covers the work too, whichever mbarrier it goes to.
                for warp, rows in grouped(self._threads.warp[lanes]):
                    self.work.signal_earlier(lanes[rows], queue, column := self._column((queue, warp), cluster))
                    sequence.release_to_block(owner, ThreadView(self.ordering.clock_of_signal(column)))
                if access.order in RELEASING:
                    sequence.release_to_block(owner, self.ordering.view_of(lanes))
            case MbarrierUpdate(access):
                for _, rows in grouped(self._threads.block[lanes]):
                    self._release(lanes[rows], access, sequence, mbarrier.region)

    def _column(self, source: tuple[Region | Queue, int], cluster: int) -> int:
        if source not in self._signals:
            self._signals[source] = self.ordering.new_signal(cluster)
        return self._signals[source]

    def phase_seen(self, view: InstructionView, mbarrier: Mbarrier, lanes: Indices) -> None:
        step, sequence = view.current_step, self._phases.get(mbarrier, {}).get(mbarrier.phase - 1)
        if not isinstance(step, MbarrierTest):
            return
        if step.access.order in ACQUIRING:
            self.ordering.acquire_observed(lanes, ScopeLevel.of(step.access.scope))
        if sequence is not None and self.grid.reads.heeds(view.flow, view.operation):
            self.grid.seen.tests[view.operation], self.grid.seen.last_read = view.flow, view.operation
            for _, rows in grouped(self._threads.block[lanes]):
                self._acquire(lanes[rows], step.access, sequence)


def _waits(view: InstructionView) -> bool:
    return isinstance(step := view.current_step, Barrier) and step.waits


def _present(view: InstructionView) -> Term:
    step = view.current_step
    assert isinstance(step, Exchange)
    return step.present


def lanes_among(views: Sequence[InstructionView]) -> Flags:
    """Marks the lanes of the batch that are in any of the views."""
    is_present = np.zeros(views[0].threads.count, np.bool_)
    for view in views:
        is_present[view.lanes] = True
    return is_present


def barrier_numbers(views: Sequence[InstructionView]) -> dict[int, int]:
    """Returns the number of the barrier that has completed, for each block among the views.

    Lanes that only arrived may have run on and changed their registers, so only the last of them is asked.
    """
    numbers: dict[int, int] = {}
    for view in [view for view in views if _waits(view)] or views[-1:]:
        if isinstance(step := view.current_step, Barrier):
            blocks, own = view.threads.block[view.threads.index(view.lanes)], view.integers(step.number, Purpose.COUNT)
            is_first = run_starts(blocks)
            numbers.update(zip(blocks[is_first].tolist(), own[is_first].tolist(), strict=True))
    return numbers
