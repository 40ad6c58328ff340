"""Finds tensor stores that overrun a row, and maps that are used unpublished or are changed while a copy reads them.

A map that the kernel has written is published by a release of the tensormap proxy, and then an acquire of its address
in the block that uses it. Only the order of the run is looked at here. That a barrier or a flag enforces this order
is for the race detector, which sees each copy read its map.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Fence, Queue, Step, TensorCopy, Wait
from ptxrw.ir.tensors import MAP_PROXY
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, MAP_SIZE, UNIT
from ptxrw.machine.domain import Purpose
from ptxrw.machine.happens_before.synchronisation import Synchronisation
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.tensors.boxes import units_of
from ptxrw.machine.tensors.requests import InvalidCopyError, TensorRequest, fetches_map, requests_of
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.defects import Defect, DefectKind

_STAMP_SIZE = 8


@dataclass
class _MapUse:
    """The last copy that one lane has made through a map in global memory, with one operation."""

    ticket: int
    is_load: bool
    drained_at: int = 0  # when the lane has next waited for all its bulk groups


class TensorMapChecker(Observer):
    """Stamps number the writes and fences of a run, from 1."""

    def __init__(self, synchronisation_of: Callable[[Threads], Synchronisation]) -> None:
        self._synchronisation_of = synchronisation_of
        self._fetched: dict[int, tuple[Region, int]] = {}  # the place of the map of each lane of the current copy
        self._uses: dict[Threads, dict[Region, dict[tuple[int, Operation, int], _MapUse]]] = {}  # by offset and lane
        self._found: dict[Hashable, Defect] = {}
        self._writers: list[Operation] = []  # by stamp, less one
        self._stamps: dict[Region, PagedBytes] = {}  # of the last write to each half of a possible map
        self._released = 0  # the last write that a release has followed
        self._acquired: dict[Hashable, int] = {}  # by block and address: what was released at its last acquire

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, threads: Threads) -> None:
        self._uses[threads] = {}

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        del self._uses[threads]

    def stepping(self, view: InstructionView, step: Step) -> None:
        if isinstance(step, TensorCopy):
            self._note_uses(view, step)
        elif isinstance(step, Wait) and step.queue is Queue.BULK and not step.pending:
            self._note_drained(view)
        if isinstance(step, TensorCopy) and not step.is_load:
            try:
                for request in requests_of(view, step):
                    self._check_overhang(view, step, request)
            except InvalidCopyError:
                return  # the executor is about to report it
        elif isinstance(step, Fence) and step.proxy == MAP_PROXY:
            if step.address is None:
                self._released = len(self._writers)
            else:
                places = _places(view, view.lanes, view.integers(step.address, Purpose.ADDRESS))
                self._acquired.update(dict.fromkeys(places, self._released))

    def accessed(self, view: InstructionView, event: MemoryAccess) -> None:
        region = event.region
        if fetches_map(view, event):
            fetched = zip(event.lanes.tolist(), event.offsets.tolist(), strict=True)
            self._fetched.update((lane, (region, offset)) for lane, offset in fetched)
        if region.space != "global" or event.queue is not None:
            return
        places = event.offsets // MAP_ALIGNMENT * _STAMP_SIZE
        if event.written:
            self._check_unused(view, event)
            if region not in self._stamps:
                size = (region.size // MAP_ALIGNMENT + 1) * _STAMP_SIZE
                self._stamps[region] = PagedBytes(size, lambda start, stop: np.zeros(0, np.uint8))
            self._writers.append(view.operation)
            self._stamps[region].store(places, _STAMP_SIZE, np.full(len(places), len(self._writers), np.uint64))
        elif region in self._stamps and fetches_map(view, event):
            halves = (self._stamps[region].load(places + each, _STAMP_SIZE) for each in (0, _STAMP_SIZE))
            self._check_fences(view, event, np.maximum(*halves).tolist())

    def _note_uses(self, view: InstructionView, step: TensorCopy) -> None:
        tickets = self._synchronisation_of(view.threads).work.tickets(view.lanes, writing=False)
        for lane, ticket in zip(view.lanes.tolist(), tickets.tolist(), strict=True):
            region, offset = self._fetched[lane]
            if region.space == "global":
                uses = self._uses[view.threads].setdefault(region, {})
                uses[offset, view.operation, lane] = _MapUse(ticket, step.is_load)

    def _note_drained(self, view: InstructionView) -> None:
        """A load belongs to no group, but CUTLASS relies on such a wait for its read of the map too."""
        lanes = set(view.lanes.tolist())
        for uses in self._uses[view.threads].values():
            for (_, _, lane), use in uses.items():
                if use.is_load and not use.drained_at and lane in lanes:
                    use.drained_at = view.time

    def _check_unused(self, view: InstructionView, event: MemoryAccess) -> None:
        """A write that does not even follow the issue of a copy is left to the race detector."""
        synchronisation = self._synchronisation_of(view.threads)
        ordering, work = synchronisation.ordering, synchronisation.work
        for (offset, copy, lane), use in self._uses[view.threads].get(event.region, {}).items():
            writers = event.lanes[(event.offsets < offset + MAP_SIZE) & (offset < event.offsets + event.size)]
            if not len(writers):
                continue
            issuers, tickets = np.full_like(writers, ordering.first + lane), np.full_like(writers, use.ticket)
            is_early = ordering.knows(writers, issuers, work.issued_at(tickets))
            is_early &= ~work.completed_for(writers, issuers, tickets)
            if use.drained_at:
                is_early &= ~ordering.knows(writers, issuers, np.full_like(writers, use.drained_at))
            if is_early.any():
                message = (
                    "this changes a tensor map that a copy may still be reading. When "
                    f"{view.threads.identify(int(writers[first(is_early)]))} writes the map in {event.region}, no wait "
                    f"has covered the copy at line {copy.line}."
                )
                related = ((copy, "the copy starts here"),)
                self._report(Defect(DefectKind.COPY_RACE, view.operation, message, related, is_certain=False))

    def _check_fences(self, view: InstructionView, event: MemoryAccess, stamps: list[int]) -> None:
        places = _places(view, event.lanes, event.region.base + event.offsets)
        for lane, place, stamp in zip(event.lanes.tolist(), places, stamps, strict=True):
            if stamp > self._acquired.get(place, 0):
                missing = (
                    f"no `fence.proxy.{MAP_PROXY}.release` has followed the write"
                    if stamp > self._released
                    else f"its block has run no `fence.proxy.{MAP_PROXY}.acquire` on the map since it was released"
                )
                message = (
                    "this copy may use a stale tensor map. The kernel has changed the map in "
                    f"{event.region}, and when {view.threads.identify(lane)} uses it, {missing}."
                )
                related = ((self._writers[stamp - 1], "the map is written here"),)
                self._report(Defect(DefectKind.MISSING_MAP_FENCE, view.operation, message, related))
                return

    def _check_overhang(self, view: InstructionView, step: TensorCopy, request: TensorRequest) -> None:
        layout = request.layout
        if not (excess := -layout.row_size % UNIT) or layout.type.is_padded:
            return
        sizes = units_of(layout, step.mode, request.coordinates, request.offsets).sizes
        if (overhangs := (sizes == UNIT - excess).any(axis=1)).any():
            culprit = view.threads.identify(int(view.lanes[request.rows[first(overhangs)]]))
            message = (
                f"this store writes past the end of each row of its tensor. A row has {layout.shape[0]} elements, or "
                f"{layout.row_size} bytes, and a store is clipped in units of {UNIT} bytes. So in {culprit} it also "
                f"overwrites the {excess} bytes that follow."
            )
            self._report(Defect(DefectKind.TENSOR_OVERHANG, view.operation, message, is_certain=False))

    def _report(self, defect: Defect) -> None:
        self._found.setdefault(defect.key, defect)


def _places(view: InstructionView, lanes: Indices, addresses: Indices) -> list[Hashable]:
    blocks = view.threads.block[lanes].tolist()
    return [(view.threads, block, address) for block, address in zip(blocks, addresses.tolist(), strict=True)]
