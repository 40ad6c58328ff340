"""Finds barriers and warp operations that only some of the lanes they count on have reached.

Lanes that exit are excused from both. That is right for an early return. But if they go round the instruction and on
through the code after it, they have left by mistake.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Barrier, Exchange
from ptxrw.machine.domain import Purpose
from ptxrw.machine.frames import InstructionContext, first
from ptxrw.machine.observer import MemoryAccess, Observer
from ptxrw.machine.stalls import lane_list
from ptxrw.machine.threads import Flags, Indices
from ptxrw.sanitizer.defects import Defect, DefectKind

if TYPE_CHECKING:
    from ptxrw.machine.batch import Batch


class ConvergenceChecker(Observer):
    def __init__(self) -> None:
        self._found: dict[Operation, Defect] = {}
        self._writers: list[Operation] = []
        self._last_writes: dict[Batch, Indices] = {}  # for each lane, since it last met others: an index into those
        self._leads = cache(_leads)
        self.absent_reads: dict[Operation, Defect] = {}  # harmless, unless what was read is used

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, batch: Batch) -> None:
        self._last_writes[batch] = np.full(batch.threads.count, -1)

    def ended(self, batch: Batch) -> None:
        del self._last_writes[batch]

    def accessed(self, context: InstructionContext, touch: MemoryAccess) -> None:
        if touch.written and touch.region.space != "local":
            self._last_writes[context.batch][touch.lanes] = len(self._writers)
            self._writers.append(context.operation)

    def met(self, contexts: Sequence[InstructionContext], step: Barrier) -> None:
        threads = contexts[0].batch.threads
        places: dict[Operation, Indices] = {}
        for context in contexts:
            places[context.operation] = places.get(context.operation, 0) | threads.masks_of(context.lanes)
        for context in contexts:
            if isinstance(visit := context.current_step, Barrier) and visit.aligned:
                self._check_aligned(context, places)
                is_for_block = visit.level == "block" and visit.count is None
                units = threads.block if is_for_block else threads.warp
                self._check_leavers(context, np.isin(units, units[context.lanes]), DefectKind.DIVERGENT_BARRIER)
                if is_for_block:
                    self._check_partners(context, contexts, units, DefectKind.DIVERGENT_BARRIER)
        for context in contexts:
            self._last_writes[context.batch][context.lanes] = -1

    def _check_aligned(self, context: InstructionContext, places: dict[Operation, Indices]) -> None:
        threads = context.batch.threads
        for other, masks in places.items():
            is_split = masks[threads.warp[context.lanes]] != 0
            if other is not context.operation and other not in self._found and is_split.any():
                lane = int(context.lanes[first(is_split)])
                message = (
                    f"a warp is split between this barrier and another. While {threads.identify(lane)} is here, lanes "
                    f"{lane_list(int(masks[threads.warp[lane]]))} of its warp are at line {other.line}; "
                    "an aligned barrier is undefined unless the whole warp runs the same instruction."
                )
                related = ((other, "the rest of the warp is here"),)
                self._found[context.operation] = Defect(
                    DefectKind.DIVERGENT_BARRIER, context.operation, message, related
                )

    def exchanged(self, contexts: Sequence[InstructionContext], step: Exchange) -> None:
        threads = contexts[0].batch.threads
        for context in contexts:
            if isinstance(own := context.current_step, Exchange):
                self._check_sources(context, own)
                self._check_partners(context, contexts, threads.warp, DefectKind.MEMBER_MASK)
                if own.members is not None and not threads.is_live.all():
                    named = np.zeros(threads.warp_count, np.int64)
                    np.bitwise_or.at(named, threads.warp[context.lanes], context.integers(own.members, Purpose.LANE))
                    self._check_leavers(context, named[threads.warp] & threads.bit != 0, DefectKind.MEMBER_MASK)

    def _check_leavers(self, context: InstructionContext, is_expected: Flags, hazard: DefectKind) -> None:
        threads, last_writes = context.batch.threads, self._last_writes[context.batch]
        leavers = np.flatnonzero(~threads.is_live & is_expected & (last_writes >= 0))
        for index, row in zip(*np.unique(last_writes[leavers], return_index=True), strict=True):
            write = self._writers[index]
            if any(self._leads(flow, place, write, repeating=False) for flow, place in _nested_places(context)):
                story = f"{threads.identify(int(leavers[row]))} goes on to line {write.line} without it"
                self._note_skip(context, hazard, f"{story}, and the others get past only because it then exits", write)

    def _check_partners(
        self, context: InstructionContext, contexts: Sequence[InstructionContext], units: Indices, hazard: DefectKind
    ) -> None:
        """Meeting across the arms of a branch is fine. Meeting a later instruction is a slip."""
        for other in contexts:
            if other.operation is not context.operation and self._is_later(context, other.operation):
                for lane in other.lanes[np.isin(units[other.lanes], units[context.lanes])][:1].tolist():
                    story = f"{context.batch.threads.identify(lane)} goes on to line {other.operation.line}"
                    self._note_skip(
                        context, hazard, f"{story}, and that is paired with this one instead", other.operation
                    )

    def _is_later(self, context: InstructionContext, other: Operation) -> bool:
        flow, own = context.frame.code.flow, context.operation
        if own.guard is not None and other.guard is not None:  # the arms of a branch, as predicated code
            return False
        if self._leads(flow, own, other, repeating=False):
            return True
        return self._leads(flow, own, other, repeating=True) and not self._leads(flow, other, own, repeating=True)

    def _note_skip(self, context: InstructionContext, hazard: DefectKind, story: str, instead: Operation) -> None:
        is_barrier = hazard is DefectKind.DIVERGENT_BARRIER
        headline = "some threads skip this barrier" if is_barrier else "the member mask names lanes that skip this"
        related = ((instead, "those that skipped it come here"),)
        defect = Defect(hazard, context.operation, f"{headline}. For one, {story}.", related, is_certain=False)
        self._found.setdefault(context.operation, defect)

    def _check_sources(self, context: InstructionContext, step: Exchange) -> None:
        if len(step.reads) != 1 or context.operation in self.absent_reads:
            return
        sources = context.integers(step.reads[0].lane, Purpose.LANE)
        present = context.integers(step.present, Purpose.LANE)
        if (absent := present >> sources & 1 == 0).any():
            row = first(absent)
            message = (
                f"this reads a lane that takes no part, and the undefined result changes what the kernel stores. "
                f"For one, {context.batch.threads.identify(int(context.lanes[row]))} reads lane {sources[row]}, while only "
                f"lanes {lane_list(int(present[row]))} are in the mask and have not exited."
            )
            self.absent_reads[context.operation] = Defect(DefectKind.MEMBER_MASK, context.operation, message)


def _nested_places(context: InstructionContext) -> Iterator[tuple[ControlFlow, Operation]]:
    """The operation, and the calls that lead to it."""
    place: InstructionContext | None = context
    while place is not None:
        yield place.frame.code.flow, place.operation
        place = place.frame.caller


def _leads(flow: ControlFlow, earlier: Operation, later: Operation, *, repeating: bool) -> bool:
    """Whether some path goes from one to the other; with `repeating`, it may go round loops."""
    if later not in flow.routine.operations:
        return False
    start, goal = flow.block_of(earlier), flow.block_of(later)
    if start is goal and earlier.position < later.position:
        return True
    graph = nx.subgraph_view(flow.graph, filter_edge=lambda source, to: repeating or not flow.is_back_edge(source, to))
    return any(nx.has_path(graph, successor, goal) for successor in graph.successors(start))
