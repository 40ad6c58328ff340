"""Sorts the clusters of a launch into classes that make the same accesses, in the same order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import field

import numpy as np

from ptxrw.analysis.slicing import AccessSlice, launch_conditions
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.launch import Launch
from ptxrw.machine.concrete import ConcreteDomain
from ptxrw.machine.grid import Grid
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.settings import Settings
from ptxrw.machine.symmetry.footprints import Footprints
from ptxrw.machine.symmetry.interpreter import ClusterFaultError
from ptxrw.machine.symmetry.replicas import ReplicatedStores
from ptxrw.machine.symmetry.sliced import SlicedKernel
from ptxrw.machine.symmetry.walk import SliceWalk
from ptxrw.records import record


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


def classify(
    program: Program,
    kernel: Routine,
    launch: Launch,
    settings: Settings,
    *,
    by_conditions: bool = False,
    least_gain: int = 1,
) -> ClusterClasses:
    """Sorts the clusters by their accesses. With `by_conditions`, those of a class agree on `launch_conditions` too.

    Raises `UndecidedError` if the slice depends on what it may not, or exceeds the limits in the settings, or if
    the classes are many and have fewer than `least_gain` clusters on average.
    """
    grid = Grid(program, kernel, launch, settings, ConcreteDomain(settings))
    flow = grid.decoded_routine(kernel).flow
    access_slice = AccessSlice(flow, launch_conditions(flow) if by_conditions else ())
    written: set[Region] = set()
    colliding: set[Operation] = set()
    while True:
        replicas = ReplicatedStores(flow, access_slice, colliding)
        sliced = SlicedKernel(grid, access_slice, replicas.operations)
        sliced.written |= written
        try:
            if classes := _attempt(sliced, replicas, least_gain):
                return classes
        except ClusterFaultError as fault:
            return ClusterClasses(access_slice, faulting=fault.cluster)
        written, colliding = sliced.written, colliding | replicas.colliding


def _attempt(kernel: SlicedKernel, replicas: ReplicatedStores, least_gain: int) -> ClusterClasses | None:
    """Returns None as soon as it shows to lack the reads of a region, or the values of a store, that matter."""
    examined = replicas.proved
    alike: dict[bytes, list[Indices]] = defaultdict(list)
    footprints: dict[Region, Footprints] = defaultdict(Footprints)
    for group in SliceWalk(kernel, replicas.follow, least_gain).finished_groups():
        if kernel.lacks_reads or not replicas.colliding <= examined:
            return None
        alike[group.trace.digest()].append(group.clusters)
        group.add_footprints_to(footprints)
    members = sorted((np.sort(np.concatenate(parts)) for parts in alike.values()), key=len)
    meetings = {region.name: each.meeting(kernel.state.settings.deadline) for region, each in footprints.items()}
    met = {name: pair for name, pair in meetings.items() if pair}
    return ClusterClasses(kernel.access_slice, tuple(members), frozenset(meetings), met, replicas.proved)
