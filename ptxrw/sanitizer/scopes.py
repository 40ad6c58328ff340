"""Finds atomic accesses and fences whose scope leaves out threads that they are to order."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Fence, Step
from ptxrw.machine.lanes import Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.threads import Threads


class _StrongAccess(NamedTuple):
    operation: Operation
    event: MemoryAccess
    threads: Threads

    def places(self, scope: str) -> Indices:
        """Returns a row for each lane: the offset, and the coordinates of the lane's block or cluster."""
        threads, lanes = self.threads, self.event.lanes
        if scope == "cta":
            return np.vstack([self.event.offsets, threads.block_places[:, threads.block[lanes]]]).T
        return np.vstack([self.event.offsets, threads.cluster_places[:, threads.cluster[lanes]]]).T


class ScopeChecker(Observer):
    """Ignores barriers, so what it finds is a reason to withhold a verdict, and not a defect."""

    def __init__(self) -> None:
        self._accesses: dict[tuple[Region, Threads | None], list[_StrongAccess]] = defaultdict(list)
        self._fences: dict[str | None, Operation] = {}  # by scope

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, Fence) and step.proxy is None and step.limit is None:
            self._fences.setdefault(step.scope, view.operation)

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.access.order != "weak" and event.region.space in ("global", "shared"):
            threads = view.threads
            storage = event.region, threads if event.region.space == "shared" else None
            self._accesses[storage].append(_StrongAccess(view.operation, event, threads))

    def too_narrow(self) -> Operation | None:
        """Returns an operation whose scope leaves out a thread that accesses the same written location."""
        for accesses in self._accesses.values():
            for scope in ("cta", "cluster"):
                suspects = [(access, blamed) for access in accesses if (blamed := self._narrowed_by(access, scope))]
                contested = _contested(accesses, scope) if suspects else ()
                for access, blamed in suspects:
                    if np.isin(access.event.offsets, contested).any():
                        return blamed
        return None

    def _narrowed_by(self, access: _StrongAccess, scope: str) -> Operation | None:
        """A value that is read into a register may be a flag, and any fence may be the one that acquires it."""
        if access.event.access.scope == scope:
            return access.operation
        return self._fences.get(scope) if access.operation.writes else None


def _contested(accesses: list[_StrongAccess], scope: str) -> Indices:
    """Returns the offsets that are written, and that threads of more than one block or cluster access."""
    places = np.unique(np.concatenate([access.places(scope) for access in accesses]), axis=0)
    offsets, counts = np.unique(places[:, 0], return_counts=True)
    written = [access.event.offsets for access in accesses if access.event.written]
    return np.intersect1d(offsets[counts > 1], np.concatenate([offsets[:0], *written]))
