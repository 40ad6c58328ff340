"""Finds atomic accesses and fences whose scope leaves out threads that they are to order."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Fence, Step
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import Threads


class _Visit(NamedTuple):
    operation: Operation
    touch: MemoryAccess
    threads: Threads

    def places(self, scope: str) -> Indices:
        """A row for each lane: the offset, and the coordinates of the lane's block or cluster."""
        threads, lanes = self.threads, self.touch.lanes
        if scope == "cta":
            return np.vstack([self.touch.offsets, threads.block_places[:, threads.block[lanes]]]).T
        return np.vstack([self.touch.offsets, threads.cluster_places[:, threads.cluster[lanes]]]).T


class ScopeChecker(Observer):
    """It takes no notice of barriers, so what it finds is a doubt and no finding."""

    def __init__(self) -> None:
        self._visits: dict[tuple[Region, Threads | None], list[_Visit]] = defaultdict(list)
        self._fences: dict[str | None, Operation] = {}  # by scope

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, Fence) and step.proxy is None and step.limit is None:
            self._fences.setdefault(step.scope, view.operation)

    def accessed(self, view: InstructionView, touch: MemoryAccess) -> None:
        if touch.access.order != "weak" and touch.region.space in ("global", "shared"):
            threads = view.threads
            storage = touch.region, threads if touch.region.space == "shared" else None
            self._visits[storage].append(_Visit(view.operation, touch, threads))

    def too_narrow(self) -> Operation | None:
        """After the run: one whose scope leaves out a thread that comes to the same written place."""
        for visits in self._visits.values():
            for scope in ("cta", "cluster"):
                suspects = [(visit, blamed) for visit in visits if (blamed := self._narrowed_by(visit, scope))]
                contested = _contested(visits, scope) if suspects else ()
                for visit, blamed in suspects:
                    if np.isin(visit.touch.offsets, contested).any():
                        return blamed
        return None

    def _narrowed_by(self, visit: _Visit, scope: str) -> Operation | None:
        """What is read into a register may be a flag, and any fence may be the one that goes with it."""
        if visit.touch.access.scope == scope:
            return visit.operation
        return self._fences.get(scope) if visit.operation.writes else None


def _contested(visits: list[_Visit], scope: str) -> Indices:
    """The offsets that are written, and that threads of more than one such scope come to."""
    places = np.unique(np.concatenate([visit.places(scope) for visit in visits]), axis=0)
    offsets, counts = np.unique(places[:, 0], return_counts=True)
    written = [visit.touch.offsets for visit in visits if visit.touch.written]
    return np.intersect1d(offsets[counts > 1], np.concatenate([offsets[:0], *written]))
