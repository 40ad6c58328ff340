"""Takes all clusters of a launch through the slice, and gathers the classes that they end in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import field

import numpy as np

from ptxrw.analysis.slicing import AccessSlice
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Flags, Indices, grouped
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.settings import Settings
from ptxrw.machine.symmetry.footprints import Footprints, Intervals
from ptxrw.machine.symmetry.groups import ClusterGroup
from ptxrw.machine.symmetry.interpreter import ClusterFaultError, GroupStep
from ptxrw.machine.symmetry.replicas import ReplicatedStores
from ptxrw.machine.symmetry.sliced import SlicedKernel
from ptxrw.machine.symmetry.values import GroupSplit
from ptxrw.records import record
from ptxrw.undecided import Cause, UndecidedError

_LARGEST_GROUP = 1 << 20  # clusters
_MOST_PARTS = 256  # of one group; with more there is too little symmetry to gain from
_PERIOD = 256  # back edges, after which the state is compared with that at the next
_OPERATION_WORK, _EFFECT_WORK, _NODE_WORK, _ENTRY_WORK, _REGISTER_WORK = 15, 50, 5, 0.006, 8


@record
class ClusterClasses:
    """The clusters of a launch by their behaviour. If one of them faults, `faulting` is all that is known."""

    access_slice: AccessSlice
    members: tuple[Indices, ...] = ()  # the numbers of the clusters of each class, with the smallest class first
    written: frozenset[str] = frozenset()  # the regions of global memory that the grid writes
    meetings: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # two clusters that may conflict, by region
    replicated_stores: frozenset[Operation] = frozenset()  # their lanes collide, but only with equal values
    faulting: int | None = None

    @property
    def representatives(self) -> list[int]:
        return [int(each[0]) for each in self.members]


def classify(program: Program, kernel: Routine, launch: Launch, settings: Settings) -> ClusterClasses:
    """Raises `UndecidedError` if the slice depends on what it may not, or exceeds the limits in the settings."""
    grid = Grid(program, kernel, launch, settings, ConcreteDomain(settings))
    flow = grid.decoded_routine(kernel).flow
    access_slice = AccessSlice(flow)
    written: set[Region] = set()
    colliding: set[Operation] = set()
    while True:
        replicas = ReplicatedStores(flow, access_slice, colliding)
        sliced = SlicedKernel(grid, access_slice, replicas.operations)
        sliced.written |= written
        if classes := _Pass(sliced, replicas, settings).over(grid.geometry.cluster_numbers):
            return classes
        written, colliding = sliced.written, colliding | replicas.colliding


class _Pass:
    """One attempt. It lacks the reads of a region, and the values of a store, that it did not know to matter."""

    def __init__(self, kernel: SlicedKernel, replicas: ReplicatedStores, settings: Settings) -> None:
        self._kernel, self._code, self._replicas = kernel, kernel.code, replicas
        self._budget, self._step_limit = settings.deadline, settings.step_limit
        self._members: dict[bytes, list[Indices]] = defaultdict(list)
        self._footprints: dict[Region, Footprints] = defaultdict(Footprints)

    def over(self, numbers: range | list[int]) -> ClusterClasses | None:
        """Returns None as soon as a group shows that it lacks something."""
        kernel, examined = self._kernel, self._replicas.proved
        for start in range(0, len(numbers), _LARGEST_GROUP):
            pending = [self._new_group(numbers[start : start + _LARGEST_GROUP])]
            while pending:
                group = pending.pop()
                try:
                    self._finish(group)
                except GroupSplit as split:
                    pending += self._parts(group, split)
                    continue
                except ClusterFaultError:
                    return ClusterClasses(kernel.access_slice, faulting=int(group.clusters[0]))
                if kernel.written & kernel.consulted:
                    raise UndecidedError("the kernel's accesses depend on memory that it writes")
                if kernel.written & kernel.passed_over or not self._replicas.colliding <= examined:
                    return None
        members = sorted((np.sort(np.concatenate(parts)) for parts in self._members.values()), key=len)
        meetings = {region.name: each.meeting(self._budget) for region, each in self._footprints.items()}
        met = {name: pair for name, pair in meetings.items() if pair}
        return ClusterClasses(kernel.access_slice, tuple(members), frozenset(meetings), met, self._replicas.proved)

    def _new_group(self, numbers: range | list[int]) -> ClusterGroup:
        clusters = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.array(numbers)
        return ClusterGroup(clusters, {self._code.turns[0]: (0, np.ones(self._kernel.threads.count, np.bool_))})

    def _parts(self, group: ClusterGroup, split: GroupSplit) -> list[ClusterGroup]:
        if len(np.unique(split.labels)) > _MOST_PARTS:
            raise UndecidedError("the blocks behave in too many ways", kind=Cause.WORK_LIMIT)
        parts = sorted((rows for _, rows in grouped(split.labels)), key=lambda rows: -rows[0])
        work = len(parts) * _REGISTER_WORK + len(group.clusters) * _ENTRY_WORK
        self._budget.check(work=work * (1 + len(group.registers)))
        return [group.part(rows) for rows in parts]

    def _finish(self, group: ClusterGroup) -> None:
        while group.ready:
            self._advance(group, min(group.ready))
        self._members[group.trace.digest()].append(group.clusters)
        for (region, kind), parts in group.footprints.items():
            origins = np.broadcast_to(group.origins[region].table()[:, 0], len(group.clusters)).view(np.int64)
            self._footprints[region].add(kind, group.clusters, origins, Intervals.union(parts))

    def _advance(self, group: ClusterGroup, turn: int) -> None:
        """Runs the next operation of the slice in the lanes that have this turn."""
        position, lanes = group.ready[turn]
        onwards: list[tuple[int, Flags]] = []
        if position < self._code.end and (sliced := self._kernel.at(position)):
            step = GroupStep(self._kernel, group, sliced, lanes)
            onwards = step.prepare()
            self._replicas.follow(step)
            step.commit()
            self._charge(group, _EFFECT_WORK if sliced.effects else _OPERATION_WORK)
        elif position < self._code.end:
            onwards = [(self._kernel.next_kept(position), lanes)]
        del group.ready[turn]
        for target, movers in onwards:
            if movers is lanes or movers.any():
                self._move(group, position, target, movers)

    def _move(self, group: ClusterGroup, source: int, target: int, lanes: Flags) -> None:
        is_forwards = self._code.turns[target] > self._code.turns[source]
        turn = self._code.turns[target] if is_forwards else self._code.repeat_turn(target)
        group.ready[turn] = (target, lanes | group.ready[turn][1] if turn in group.ready else lanes)
        if not is_forwards:
            group.back_edges += 1
            if group.back_edges >= _PERIOD and group.back_edges % _PERIOD < 2:
                if group.snapshot == (snapshot := _snapshot(group)):
                    raise UndecidedError("a loop never ends")
                group.snapshot = snapshot

    def _charge(self, group: ClusterGroup, work: float) -> None:
        arithmetic = group.arithmetic
        self._budget.check(work=work + arithmetic.nodes * _NODE_WORK + arithmetic.entries * _ENTRY_WORK)
        arithmetic.nodes = arithmetic.entries = 0
        group.time += 1
        if group.time > self._step_limit:
            raise UndecidedError("the kernel runs for too long", kind=Cause.WORK_LIMIT)


def _snapshot(group: ClusterGroup) -> Hashable:
    """Returns the state of the first cluster."""
    places = [(position, lanes.tobytes()) for position, lanes in group.ready.values()]
    return *places, *(value.of_first_cluster.tobytes() for value, _ in group.registers.values())
