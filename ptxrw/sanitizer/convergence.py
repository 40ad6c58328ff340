"""Finds barriers, warp operations and warpgroup products that only some of the expected lanes reach.

A barrier or a warp operation does not wait for lanes that have exited, which is right for an early return. But lanes
that skip the instruction, and run the code after it before they exit, have most likely diverged by mistake.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

import networkx as nx
import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.dimensions import WARP_SIZE
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Exchange
from ptxrw.machine.domain import Purpose
from ptxrw.machine.happens_before.synchronisation import lanes_among
from ptxrw.machine.lanes import Flags, Indices, first, lane_list, lowest
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.terms.operators import mask


class ConvergenceChecker(Observer):
    def __init__(self) -> None:
        self._found: dict[Operation, Defect] = {}
        self._writers: list[Operation] = []
        self._last_writes: dict[Threads, Indices] = {}  # each lane's last write since its last barrier, in `_writers`
        self._reaches = cache(_reaches)
        self.absent_reads: dict[Operation, Defect] = {}  # harmless, unless what was read is used

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, threads: Threads) -> None:
        self._last_writes[threads] = np.full(threads.count, -1)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        del self._last_writes[threads]

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        if event.written and event.region.space != "local":
            self._last_writes[view.threads][event.lanes] = len(self._writers)
            self._writers.append(view.operation)

    def barrier_completed(self, views: Sequence[InstructionView], step: Barrier) -> None:
        threads = views[0].threads
        if len(views) > 1 or not threads.is_live.all():
            self._check_barrier(views)
        for view in views:
            self._last_writes[threads][threads.index(view.lanes)] = -1

    def _check_barrier(self, views: Sequence[InstructionView]) -> None:
        threads = views[0].threads
        places: dict[Operation, Indices] = {}
        for view in views:
            places[view.operation] = places.get(view.operation, 0) | threads.masks_of(view.lanes)
        for view in views:
            if isinstance(own := view.current_step, Barrier) and own.aligned:
                self._check_aligned(view, places)
                is_for_block = own.level == "block" and own.count is None
                units = threads.block if is_for_block else threads.warp
                is_missing = np.isin(units, units[view.lanes]) & ~lanes_among(views)
                self._check_exited_lanes(view, is_missing, DefectKind.DIVERGENT_BARRIER)
                if is_for_block:
                    self._check_pairing(view, views, units, DefectKind.DIVERGENT_BARRIER)

    def _check_aligned(self, view: InstructionView, places: dict[Operation, Indices]) -> None:
        threads = view.threads
        for other, masks in places.items():
            is_split = masks[threads.warp[view.lanes]] != 0
            if other is not view.operation and other not in self._found and is_split.any():
                lane = int(view.lanes[first(is_split)])
                message = (
                    f"a warp is split between this barrier and another. While {threads.identify(lane)} is here, lanes "
                    f"{lane_list(int(masks[threads.warp[lane]]))} of its warp are at line {other.line}; "
                    "an aligned barrier is undefined unless the whole warp runs the same instruction."
                )
                related = ((other, "the rest of the warp is here"),)
                self._found[view.operation] = Defect(DefectKind.DIVERGENT_BARRIER, view.operation, message, related)

    def exchanged(self, views: Sequence[InstructionView], step: Exchange) -> None:
        threads = views[0].threads
        for view in views:
            if isinstance(own := view.current_step, Exchange):
                self._check_sources(view, own)
                self._check_pairing(view, views, threads.warp, DefectKind.MEMBER_MASK)
                if own.members is not None and not threads.is_live.all():
                    named = np.zeros(threads.warp_count, np.int64)
                    np.bitwise_or.at(named, threads.warp[view.lanes], view.integers(own.members, Purpose.LANE))
                    self._check_exited_lanes(view, named[threads.warp] & threads.bit != 0, DefectKind.MEMBER_MASK)

    def _check_exited_lanes(self, view: InstructionView, is_expected: Flags, kind: DefectKind) -> None:
        threads, last_writes = view.threads, self._last_writes[view.threads]
        exited = np.flatnonzero(~threads.is_live & is_expected & (last_writes >= 0))
        for index, row in zip(*np.unique(last_writes[exited], return_index=True), strict=True):
            write = self._writers[index]
            if any(self._reaches(flow, place, write, via_loops=False) for flow, place in _call_stack(view)):
                example = f"{threads.identify(int(exited[row]))} goes on to line {write.line} without it"
                self._report_skip(view, kind, f"{example}, and the others get past only because it then exits", write)

    def _check_pairing(
        self, view: InstructionView, views: Sequence[InstructionView], units: Indices, kind: DefectKind
    ) -> None:
        """Lanes may pair up across the arms of a branch, but pairing with a later instruction is a mistake."""
        for other in views:
            if other.operation is not view.operation and self._is_later(view, other.operation):
                for lane in other.lanes[np.isin(units[other.lanes], units[view.lanes])][:1].tolist():
                    example = f"{view.threads.identify(lane)} goes on to line {other.operation.line}"
                    self._report_skip(
                        view, kind, f"{example}, and that is paired with this one instead", other.operation
                    )

    def _is_later(self, view: InstructionView, other: Operation) -> bool:
        flow, own = view.flow, view.operation
        if own.guard is not None and other.guard is not None:  # the arms of a branch, as predicated code
            return False
        if self._reaches(flow, own, other, via_loops=False):
            return True
        return self._reaches(flow, own, other, via_loops=True) and not self._reaches(flow, other, own, via_loops=True)

    def _report_skip(self, view: InstructionView, kind: DefectKind, example: str, instead: Operation) -> None:
        is_barrier = kind is DefectKind.DIVERGENT_BARRIER
        headline = "some threads skip this barrier" if is_barrier else "the member mask names lanes that skip this"
        related = ((instead, "those that skipped it come here"),)
        defect = Defect(kind, view.operation, f"{headline}. For one, {example}.", related, is_certain=False)
        self._found.setdefault(view.operation, defect)

    def _check_sources(self, view: InstructionView, step: Exchange) -> None:
        if len(step.reads) != 1 or view.operation in self.absent_reads:
            return
        present = view.integers(step.present, Purpose.LANE)
        if lowest(present) == mask(WARP_SIZE):
            return
        sources = view.integers(step.reads[0].lane, Purpose.LANE)
        if (absent := present >> sources & 1 == 0).any():
            row = first(absent)
            message = (
                f"this reads a lane that takes no part, and the undefined result changes what the kernel stores. "
                f"For one, {view.threads.identify(int(view.lanes[row]))} reads lane {sources[row]}, while only "
                f"lanes {lane_list(int(present[row]))} are in the mask and have not exited."
            )
            self.absent_reads[view.operation] = Defect(DefectKind.MEMBER_MASK, view.operation, message)


def _call_stack(view: InstructionView) -> Iterator[tuple[ControlFlow, Operation]]:
    """Yields the operation, and then the calls that led to it."""
    place: InstructionView | None = view
    while place is not None:
        yield place.flow, place.operation
        place = place.caller


def _reaches(flow: ControlFlow, earlier: Operation, later: Operation, *, via_loops: bool) -> bool:
    """Says whether a path leads from one operation to the other. It takes back edges only with `via_loops`."""
    if later not in flow.routine.operations:
        return False
    start, goal = flow.block_of(earlier), flow.block_of(later)
    if start is goal and earlier.position < later.position:
        return True
    graph = nx.subgraph_view(flow.graph, filter_edge=lambda source, to: via_loops or not flow.is_back_edge(source, to))
    return any(nx.has_path(graph, successor, goal) for successor in graph.successors(start))
