"""Checks that the four warps of a warpgroup act as one.

They meet at each product, so that is checked there. At its fences, commits and waits they need not meet, and a compiler
may give each its own copy of the instruction that resizes their registers. So those steps are counted for each warp,
and the counts are compared at the end.
"""

from collections.abc import Collection

import numpy as np

from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.matrices import MatMul
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Commit, Queue, RegisterFence, ResizeRegisters, Step, Wait
from ptxrw.ir.structure import terms_in
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import WARPGROUP_WARPS, Threads
from ptxrw.sanitizer.defects import Defect, DefectKind

_WARPGROUP_SIZE = WARPGROUP_WARPS * WARP_SIZE


class WarpgroupChecker(Observer):
    access_price = 0.0

    def __init__(self) -> None:
        self._found: dict[Operation, Defect] = {}
        self._counts: dict[Threads, dict[Step, tuple[Operation, Indices]]] = {}  # how often each warp has taken each
        self._has_partial_product = False

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def stepping(self, view: InstructionView, step: Step) -> None:
        match step:
            case MatMul() if step.result.layout.threads == _WARPGROUP_SIZE:
                self._check_product(view, step)
            case RegisterFence() | ResizeRegisters() | Commit(Queue.MATRIX) | Wait(Queue.MATRIX):
                threads, counts = view.threads, self._counts.setdefault(view.threads, {})
                if step not in counts:
                    counts[step] = view.operation, np.zeros(threads.warp_count, np.int64)
                counts[step][1][threads.warp[view.lanes[threads.in_warp[view.lanes] == 0]]] += 1

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        warpgroups = threads.warpgroup[threads.in_warp == 0]
        for step, (operation, counts) in self._counts.pop(threads, {}).items():
            most = np.zeros(threads.warp_count, np.int64)
            np.maximum.at(most, warpgroups, counts)
            taking_part = np.bincount(warpgroups[counts == most[warpgroups]], minlength=len(most))
            # A block may end in a short warpgroup, which can still give its registers back.
            wanted = (
                np.bincount(warpgroups, minlength=len(most)) if isinstance(step, ResizeRegisters) else WARPGROUP_WARPS
            )
            if (is_partial := (most > 0) & (taking_part < wanted)).any() and not self._has_partial_product:
                group = first(is_partial)
                self._report_partial(threads, operation, "this", group, WARP_SIZE * int(taking_part[group]))

    def _check_product(self, view: InstructionView, step: MatMul) -> None:
        threads, operation = view.threads, view.operation
        groups = threads.warpgroup[view.lanes]
        sizes = np.bincount(groups)
        if (is_partial := sizes % _WARPGROUP_SIZE != 0).any():
            self._has_partial_product = True
            self._report_partial(threads, operation, "this product", first(is_partial), int(sizes[first(is_partial)]))
            return
        *descriptors, accumulates = (*(term for _, term in terms_in(tuple(step.shared_tiles))), step.accumulates)
        for noun, terms in (("its descriptors", descriptors), ("whether it accumulates", [accumulates])):
            for values in (each for each in map(view.value, terms) if len(each) > 1):
                by_warp = values[::WARP_SIZE].reshape(-1, WARPGROUP_WARPS)
                if (differs := (by_warp != by_warp[:, :1]).ravel()).any():
                    culprit = threads.identify(int(view.lanes[first(differs) * WARP_SIZE]))
                    demand = f"the warps of a warpgroup agree on {noun}"
                    message = f"{operation.kind} requires that {demand}. It is undefined in {culprit}."
                    self._found.setdefault(operation, Defect(DefectKind.PRECONDITION, operation, message))

    def _report_partial(self, threads: Threads, operation: Operation, noun: str, group: int, count: int) -> None:
        leader = threads.identify(first(threads.warp == group))
        message = (
            f"only part of a warpgroup runs {noun}. In the one that starts at {leader}, {count} "
            f"of {_WARPGROUP_SIZE} threads do, and it is undefined unless all four warps run the same instruction."
        )
        self._found.setdefault(operation, Defect(DefectKind.DIVERGENT_BARRIER, operation, message))
