"""Finds tensor stores that write past the end of a row, and maps that are used without the fences that publish them.

A map that the kernel has written is published by a release of the tensormap proxy, and then an acquire of its address
in the block that uses it. Only the order of the run is looked at here. That a barrier or a flag enforces this order
is for the race detector, which sees each copy read its map.
"""

from collections.abc import Hashable

import numpy as np

from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Fence, Step, TensorCopy
from ptxrw.ir.tensors import MAP_PROXY
from ptxrw.launch.tensor_maps import MAP_ALIGNMENT, UNIT
from ptxrw.machine.domain import Purpose
from ptxrw.machine.lanes import Indices, first
from ptxrw.machine.memory.pages import PagedBytes
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.observer import InstructionView, MemoryAccess, Observer
from ptxrw.machine.tensors.boxes import units_of
from ptxrw.machine.tensors.requests import InvalidCopyError, TensorRequest, fetches_map, requests_of
from ptxrw.sanitizer.defects import Defect, DefectKind

_STAMP_SIZE = 8


class TensorMapChecker(Observer):
    """Stamps number the writes and fences of a run, from 1."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Defect] = {}
        self._writers: list[Operation] = []  # by stamp, less one
        self._stamps: dict[Region, PagedBytes] = {}  # of the last write to each half of a possible map
        self._released = 0  # the last write that a release has followed
        self._acquired: dict[Hashable, int] = {}  # by block and address: what was released at its last acquire

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def stepping(self, view: InstructionView, step: Step) -> None:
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
        if region.space != "global" or event.queue is not None:
            return
        places = event.offsets // MAP_ALIGNMENT * _STAMP_SIZE
        if event.written:
            if region not in self._stamps:
                size = (region.size // MAP_ALIGNMENT + 1) * _STAMP_SIZE
                self._stamps[region] = PagedBytes(size, lambda start, stop: np.zeros(0, np.uint8))
            self._writers.append(view.operation)
            self._stamps[region].store(places, _STAMP_SIZE, np.full(len(places), len(self._writers), np.uint64))
        elif region in self._stamps and fetches_map(view, event):
            halves = (self._stamps[region].load(places + each, _STAMP_SIZE) for each in (0, _STAMP_SIZE))
            self._check_fences(view, event, np.maximum(*halves).tolist())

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
